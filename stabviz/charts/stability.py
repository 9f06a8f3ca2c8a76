"""The stability chart: loss against size, with each model's selection probability as a bubble."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from stabviz.charts import theme
from stabviz.charts.model_space import (
    LOSS_TITLE,
    WIDTH,
    TermMenu,
    encode_size_and_loss,
    select_top_models_by_size,
)
from stabviz.charts.spec import (
    Chart,
    Spec,
    build_chart,
    build_layer,
    embed_data,
    encode_category,
    encode_number,
)
from stabviz.charts.text import format_model_label, format_truncated_list, truncate_model_terms
from stabviz.utils.arrays import FloatArray

_MIN_DOMINANT_PROBABILITY = 0.3
_MAX_LABELS = 10
_LABEL_SPACING = 16
_MAX_LABEL_LENGTH = 60


def build_stability_chart(
    models: pd.DataFrame,
    *,
    colors: Mapping[str, str],
    notes: Sequence[str] = (),
    highlight: Sequence[str] = (),
    loss_title: str = LOSS_TITLE,
    probability_description: str = "how often a model is the best of its size",
) -> Chart:
    """Build a chart with a bubble for each model, whose area is proportional to its probability.

    Parameters
    ----------
    models : DataFrame
        One row per model. Columns: terms, size, probability and loss.
    colors
        The color of every term of the design.
    probability_description
        The definition of the probability, for the subtitle.
    """
    finite_models = models[np.isfinite(models["loss"])].sort_values(
        "probability", ascending=False, kind="stable"
    )
    if finite_models.empty:
        raise ValueError("No model has a finite loss on the original data, so there is nothing to draw.")
    shown = select_top_models_by_size(finite_models, "probability", ascending=False)
    # The smallest and the full model are the only ones of their sizes, so their probability is uninformative.
    has_competitors = (shown["size"] > shown["size"].min()) & (shown["terms"].map(len) < len(colors))
    dominant = shown[has_competitors & (shown["probability"] >= _MIN_DOMINANT_PROBABILITY)]
    labeled = dominant.head(_MAX_LABELS).sort_values(["size", "loss"], ascending=[True, False])
    count_text = (
        f"the top {len(labeled)} of {len(dominant)} models" if len(labeled) < len(dominant) else "models"
    )
    label_note = (
        f"Named: {count_text} with {_MIN_DOMINANT_PROBABILITY:.0%} or more."
        if len(labeled)
        else f"No model with rivals reaches {_MIN_DOMINANT_PROBABILITY:.0%}."
    )
    notes = [*notes, f"Bubble area: {probability_description}. {label_note}"]
    if len(shown) < len(models):
        notes.append(f"Showing {len(shown):,} of {len(models):,} models: the most frequent of each size.")

    diameter = float(np.clip(1.2 * WIDTH / (np.ptp(shown["size"]) + 1), 16, 34))
    low, high, heights = _compute_label_layout(shown, labeled, diameter / 2 + 8)
    menu = TermMenu(shown, colors, highlight)
    tooltip = [
        encode_category("model", title="Model"),
        encode_number("size", title="Size"),
        encode_number("probability", title="Share of resamples", format=".1%"),
        encode_number("loss", title="Loss", format=",.2f"),
    ]
    bubbles = build_layer(
        "circle",
        encode_size_and_loss(shown, low, high, loss_title) | {"tooltip": tooltip},
        embed_data(menu.build_rows(shown, "probability")),
        size={"expr": f"datum.probability * {diameter**2:.0f}"},
        fill={"expr": menu.color_expression},
        stroke={"expr": menu.color_expression},
        fillOpacity=0.45,
        strokeWidth=0.8,
        opacity=1,
        aria=False,
    )
    *labeled_terms, full_terms = truncate_model_terms([*labeled["terms"], tuple(colors)], colors)
    labels = [
        _format_callout(terms, previous_terms, full_terms)
        for previous_terms, terms in pairwise([(), *labeled_terms])
    ]
    callouts = menu.build_rows(labeled, "probability").assign(height=heights, model=labels)
    # Labels of one size share an x, right of both dodged columns, so that no leader line crosses them.
    start_transform = {"joinaggregate": [{"op": "max", "field": "x", "as": "start"}], "groupby": ["size"]}
    layers = [
        bubbles | {"transform": menu.dodge_transforms},
        {
            "data": embed_data(callouts),
            "transform": [*menu.dodge_transforms, start_transform],
            "layer": _build_callout_layers(),
        },
        *_build_size_legend(diameter),
        menu.build_legend(diameter / 2 + 4),
    ]
    title = theme.build_title("Model stability", notes, WIDTH + 40)
    return build_chart(theme.build_panel(layers, WIDTH, params=menu.build_parameters(), title=title))


def _compute_label_layout(
    shown: pd.DataFrame, labeled: pd.DataFrame, margin: float
) -> tuple[float, float, FloatArray]:
    """Compute the loss axis domain, and label positions above all bubbles to the right of each label.

    Labels descend from left to right, so that none overlaps another label or its leader line.

    Parameters
    ----------
    shown, labeled : DataFrame
        The drawn models, and those to label by increasing size. Columns: size and loss.
    margin
        The padding at each end of the axis, in pixels.

    Returns
    -------
    low, high : float
        The domain of the loss axis.
    heights : float array, shape (n_labeled,)
        The y position of each label, in units of loss.
    """
    min_loss = shown["loss"].min()
    available_height = theme.HEIGHT - 2 * margin
    max_losses = np.array([shown["loss"][shown["size"] >= size].max() for size in labeled["size"]])
    offsets = _LABEL_SPACING * np.arange(len(labeled))
    loss_per_pixel = (
        np.max(
            (max_losses - min_loss) / (available_height - offsets - 12),
            initial=np.ptp(shown["loss"]) / available_height,
        )
        or 0.01
    )
    label_bounds = np.maximum.accumulate((max_losses + loss_per_pixel * offsets)[::-1])[::-1]
    low = min_loss - margin * loss_per_pixel
    return low, low + theme.HEIGHT * loss_per_pixel, label_bounds + loss_per_pixel * (margin + 4 - offsets)


def _format_callout(terms: Sequence[str], previous_terms: Sequence[str], full_terms: Sequence[str]) -> str:
    """Format a model in full or, if that is long, as a difference from the full or the previous model."""
    excluded = [term for term in full_terms if term not in terms]
    added = [term for term in terms if term not in previous_terms]
    dropped = [term for term in previous_terms if term not in terms]
    if len(" + ".join(terms)) > _MAX_LABEL_LENGTH * 0.6 and len(terms) > 1:
        if len(excluded) <= min(2, len(terms) - 1):
            return f"all but {format_truncated_list(excluded, _MAX_LABEL_LENGTH, ' and ')}"
        if (
            len(" + ".join(terms)) > _MAX_LABEL_LENGTH
            and previous_terms
            and len(added) + len(dropped) <= len(terms)
        ):
            changes = [
                f"{sign} {format_truncated_list(changed_terms, _MAX_LABEL_LENGTH // 2, f' {sign} ')}"
                for sign, changed_terms in [("+", added), ("−", dropped)]
                if changed_terms
            ]
            return f"as above {' '.join(changes)}"
    return format_model_label(terms, _MAX_LABEL_LENGTH)


def _build_callout_layers() -> list[Spec]:
    """Return the layers that write each dominant model's probability and label above its bubble."""
    position = {"x": encode_number("start"), "y": encode_number("height")}
    leader_encoding = position | {"x2": {"field": "x"}, "y2": {"field": "loss"}}
    probability_encoding = position | {"text": encode_number("probability", format=theme.PERCENT_FORMAT)}
    return [
        build_layer(
            "rule", leader_encoding, yOffset=-5, color=theme.SECONDARY_TEXT_COLOR, strokeWidth=0.6, aria=False
        ),
        build_layer(
            "circle",
            {"x": encode_number("x"), "y": encode_number("loss")},
            size=9,
            color=theme.TEXT_COLOR,
            aria=False,
        ),
        build_layer(
            "text", probability_encoding, align="left", dx=4, fontWeight="bold", color=theme.TEXT_COLOR
        ),
        build_layer(
            "text", position | {"text": encode_category("model")}, align="left", dx=38, color=theme.TEXT_COLOR
        ),
    ]


def _build_size_legend(diameter: float) -> list[Spec]:
    """Return the bubble size legend, above the panel's right corner. `diameter` represents probability 1."""
    rows = embed_data(
        [{"share": probability, "gap": offset} for probability, offset in [(0.1, 170), (0.5, 115), (1, 48)]]
    )
    position = {"x": {"value": "width"}, "y": {"value": -diameter / 2 - 4}}
    style: Spec = {"color": theme.SECONDARY_TEXT_COLOR, "aria": False}
    area = {"expr": f"datum.share * {diameter**2:.0f}"}
    label_dx = {"expr": f"sqrt(datum.share) * {diameter / 2} + 3 - datum.gap"}
    return [
        build_layer(
            "point", position, rows, size=area, xOffset={"expr": "-datum.gap"}, strokeWidth=0.8, **style
        ),
        build_layer(
            "text",
            position | {"text": encode_number("share", format=theme.PERCENT_FORMAT)},
            rows,
            align="left",
            dx=label_dx,
            **style,
        ),
    ]
