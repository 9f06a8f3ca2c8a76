"""The coefficient path chart: the lasso's standardized coefficients against the penalty."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from stabviz.charts import theme
from stabviz.charts.curve_labels import build_margin_label_layers
from stabviz.charts.inclusion import MAX_CURVES
from stabviz.charts.penalties import build_static_preset_layers, encode_penalty_axis
from stabviz.charts.spec import (
    Chart,
    build_chart,
    build_layer,
    create_unique_name,
    embed_data,
    encode_category,
    encode_color,
    encode_number,
)
from stabviz.charts.text import truncate_labels

_MAX_LABELS = 15


def build_coefficient_path_chart(
    coefficients: pd.DataFrame,
    *,
    presets: Mapping[str, float],
    colors: Mapping[str, str],
    emphasized_terms: Collection[str],
    notes: Sequence[str] = (),
) -> Chart:
    """Build a chart with one curve per term, labeled at the smallest penalty, where they are furthest apart.

    Parameters
    ----------
    coefficients : DataFrame, shape (n_terms, n_penalties)
        Standardized coefficients. The index has the terms, strongest first; the columns are the penalties.
    presets
        The penalties to mark, by name.
    emphasized_terms
        The terms to draw in color.
    """
    shown = coefficients.head(MAX_CURVES)
    grid = coefficients.columns.to_numpy(float)
    terms = pd.DataFrame(
        {"term": shown.index, "key": range(len(shown)), "label": truncate_labels(list(shown.index))}
    )
    terms["strong"] = terms["term"].isin(emphasized_terms) & (terms["key"] < len(theme.PALETTE))
    terms["stroke"] = terms["term"].map(colors).where(terms["strong"], theme.MUTED_COLOR)
    labeled_terms = terms[
        terms["strong"] | (terms["key"] < (_MAX_LABELS if len(terms) <= _MAX_LABELS else 8))
    ]
    if len(labeled_terms) < len(coefficients):
        quantifier = f"{len(shown)} of the" if len(shown) < len(coefficients) else "all"
        notes = [
            *notes,
            f"Showing {quantifier} {len(coefficients):,} terms that enter, with {len(labeled_terms)} named.",
        ]

    low = shown.to_numpy().min(initial=0)
    high = shown.to_numpy().max(initial=0)
    margin = 0.04 * (high - low) or 1.0
    low -= margin
    high += margin
    scale = {"domain": [low, high], "nice": False}
    y = encode_number(
        "effect",
        scale=scale,
        axis=theme.build_axis(
            "Standardised coefficient", orient="right", **theme.build_tick_options(high - low)
        ),
    )
    hover_name = create_unique_name("hover")
    hover_opacity = {"condition": {"param": hover_name, "value": 1}, "value": 0.25}
    tooltip = [encode_category("term", title="Term")]
    position = {"x": encode_penalty_axis(np.sort(grid), log=True), "y": y, "detail": encode_category("key")}
    stroke_width = {"expr": "datum.strong ? 1.8 : 1"}
    lines = build_layer(
        "line",
        position | {"color": encode_color("stroke"), "opacity": hover_opacity},
        strokeWidth=stroke_width,
        aria=False,
    )
    hover_targets = build_layer("line", position | {"tooltip": tooltip}, strokeWidth=9, opacity=0, aria=False)
    hover_selection = {"type": "point", "fields": ["key"], "on": "pointerover", "clear": "pointerout"}
    curves = {
        # Lines are drawn in row order, so reversing the rows puts the strongest terms on top.
        "data": embed_data(terms.assign(effect=list(shown.to_numpy()), penalty=[grid] * len(terms))[::-1]),
        "transform": [{"flatten": ["penalty", "effect"]}],
        "layer": [lines, hover_targets | {"params": [{"name": hover_name, "select": hover_selection}]}],
    }

    labels = labeled_terms.assign(end=shown[grid.min()].to_numpy()[labeled_terms["key"]], tied=True)
    layers = [
        *build_static_preset_layers(presets, np.sort(grid)),
        curves,
        build_layer(
            "rule",
            {"y": {"datum": 0}},
            embed_data([{}]),
            color=theme.SECONDARY_TEXT_COLOR,
            strokeWidth=0.6,
            aria=False,
        ),
        *build_margin_label_layers(labels, grid.min(), -1, low, high, opacity=hover_opacity),
    ]
    return build_chart(theme.build_panel(layers, title=theme.build_title("Coefficient paths", notes)))
