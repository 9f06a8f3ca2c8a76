"""The pairs chart: heat maps of the terms' joint inclusion and of their correlation."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from stabviz.charts import theme
from stabviz.charts.spec import (
    Chart,
    Spec,
    build_chart,
    build_layer,
    embed_data,
    encode_category,
    encode_number,
)
from stabviz.charts.text import truncate_labels

MAX_TERMS = 24
_TARGET_PANEL_SIZE = 260
_MAX_CELL_SIZE = 52
_MIN_CELL_SIZE = 16
_PROBABILITY_TITLES = {"both": "Both", "expected": "Both, if independent", "either": "At least one"}


def build_pairs_chart(
    pairs: pd.DataFrame,
    probabilities: Mapping[str, float],
    *,
    title: str,
    notes: Sequence[str],
    highlight: Collection[str] = (),
) -> Chart:
    """Build two heat maps: joint inclusion minus its expectation under independence, and correlation.

    Parameters
    ----------
    pairs : DataFrame
        One row per unordered pair of terms. Columns: first, second, the probabilities both, expected and
        either, correlation, and splits_vote.
    probabilities
        The inclusion probability of each term to draw, in display order.
    """
    term_indices = {term: index for index, term in enumerate(probabilities)}
    cell_size = int(np.clip(_TARGET_PANEL_SIZE / len(term_indices), _MIN_CELL_SIZE, _MAX_CELL_SIZE))
    panel_size = cell_size * len(term_indices)
    terms = pd.DataFrame(
        {
            "term": list(term_indices),
            "share": list(probabilities.values()),
            "row": list(term_indices.values()),
        }
    )
    terms = terms.assign(
        column=terms["row"], label=truncate_labels(list(term_indices)), bold=terms["term"].isin(highlight)
    )
    cells = pairs[["first", "second", *_PROBABILITY_TITLES, "correlation", "splits_vote"]].assign(
        excess=pairs["both"] - pairs["expected"],
        row=pairs["first"].map(term_indices),
        column=pairs["second"].map(term_indices),
    )
    # Each pair is stored once, and drawn on both sides of the diagonal.
    mirror_transforms = [
        {"fold": ["row", "column"], "as": ["side", "down"]},
        {"calculate": "datum.row + datum.column - datum.down", "as": "column"},
        {"calculate": "datum.down", "as": "row"},
    ]
    cell_source = {"data": embed_data(cells.round(3)), "transform": mirror_transforms}

    scale = {"type": "band", "domain": list(term_indices.values()), "padding": 0}
    x, y = ({"field": field, "type": "ordinal", "scale": scale, "axis": None} for field in ("column", "row"))
    tooltip = [encode_category("first", title="Term"), encode_category("second", title="With")]
    tooltip += [
        encode_number(field, title=name, format=theme.PERCENT_FORMAT)
        for field, name in _PROBABILITY_TITLES.items()
    ]
    tooltip.append(encode_number("correlation", title="Correlation", format=".2f"))
    position = {"x": x, "y": y}
    diagonal_data = embed_data(terms)
    diagonal_encoding = position | {
        "tooltip": [
            encode_category("term", title="Term"),
            encode_number("share", title="Selected", format=theme.PERCENT_FORMAT),
        ]
    }

    def build_heat_map(
        field: str, limit: float, legend_format: str, panel_title: str, extra_layers: list[Spec]
    ) -> Spec:
        """Return a heat map of `field` on a diverging color scale from -`limit` to `limit`."""
        color_scale = {
            "domain": [-limit, 0, limit],
            "range": [theme.CONTRAST_COLOR, "#fafafa", theme.ACCENT_COLOR],
            "interpolate": "lab",
        }
        legend = {
            "title": None,
            "orient": "top",
            "format": legend_format,
            "values": color_scale["domain"],
            "gradientThickness": 8,
            "gradientLength": 150,
            "offset": 8,
        }
        fill_encoding = {"color": encode_number(field, scale=color_scale, legend=legend), "tooltip": tooltip}
        outline = build_layer(
            "rect", position, filled=False, stroke=theme.TEXT_COLOR, strokeWidth=1.5, aria=False
        )
        layers = [
            build_layer("rect", position | fill_encoding, stroke="white", strokeWidth=1) | cell_source,
            build_layer(
                "rect",
                diagonal_encoding,
                diagonal_data,
                color=theme.BAND_COLOR,
                stroke="white",
                strokeWidth=1,
            ),
            outline | cell_source | {"transform": [{"filter": "datum.splits_vote"}, *mirror_transforms]},
            _build_label_layer({"x": x, "y": {"value": panel_size + 5}}, diagonal_data, angle=270),
            *extra_layers,
        ]
        title_spec = theme.build_title(panel_title) | {"fontSize": 11, "offset": 4, "frame": "group"}
        return theme.build_panel(layers, panel_size, panel_size, title=title_spec)

    value_style = {
        "text": {"expr": "round(100 * datum.share)"},
        "fontSize": 10 if cell_size > 20 else 8,
        "color": theme.TEXT_COLOR,
    }
    left_panel_layers = [
        _build_label_layer({"x": {"value": -5}, "y": y}, diagonal_data),
        build_layer("text", diagonal_encoding, diagonal_data, **value_style),
    ]
    panels = [
        build_heat_map(
            "excess", 0.25, theme.PERCENT_FORMAT, "Both selected, against independence", left_panel_layers
        ),
        build_heat_map("correlation", 1, ".0f", "Correlation in the data", []),
    ]
    legend_notes = [
        "Left: orange pairs compete for selection, and blue ones come together.",
        "Diagonal: % selected.",
    ]
    if pairs["splits_vote"].any():
        legend_notes.append("Outlined pairs split the vote.")
    title_spec = theme.build_title(title, [*notes, *legend_notes], max(2 * panel_size, theme.WIDTH) + 60)
    return build_chart(
        {
            "hconcat": panels,
            "spacing": 28,
            "title": title_spec,
            "resolve": {"scale": {"color": "independent"}},
        }
    )


def _build_label_layer(position: Spec, rows: Spec, **style: float) -> Spec:
    """Return a text layer of term labels, in bold where the field ``bold`` is true."""
    font_weight = {"expr": "datum.bold ? 'bold' : 'normal'"}
    encoding = position | {"text": encode_category("label")}
    return build_layer(
        "text", encoding, rows, align="right", color=theme.TEXT_COLOR, fontWeight=font_weight, **style
    )
