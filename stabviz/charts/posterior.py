"""Charts of the posterior over models: inclusion probabilities, the most probable models, and model size."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from stabviz.charts import theme
from stabviz.charts.band import NOISE_LIMIT_NOTE, PARENT_TERM_NOTE
from stabviz.charts.bars import (
    ROW_HEIGHT,
    build_ranked_bar_panel,
    build_row_label_layer,
    build_row_value_layer,
    encode_row_position,
)
from stabviz.charts.model_space import SIZE_TITLE
from stabviz.charts.spec import (
    Chart,
    Spec,
    build_chart,
    build_layer,
    embed_data,
    encode_category,
    encode_color,
    encode_number,
)
from stabviz.charts.text import format_model_label, truncate_labels
from stabviz.utils.arrays import FloatArray

# The colors differ in lightness, so the signs are distinct in grayscale.
_SIGN_COLORS = {1: theme.ACCENT_COLOR, -1: theme.PALETTE[1], 0: "#55595f"}


def build_posterior_inclusion_chart(
    table: pd.DataFrame,
    baseline: pd.DataFrame | None,
    *,
    colors: Mapping[str, str],
    notes: Sequence[str],
    highlight: Collection[str],
) -> Chart:
    """Build a bar chart that ranks terms by posterior inclusion probability.

    Parameters
    ----------
    table : DataFrame
        One row per term. Columns: term, probability, prior, judged_probability, baseline_upper and
        above_baseline.
    baseline : DataFrame or None
        One row, with the column median: the redundant variables' median inclusion probability.
    """
    legend_notes = ["Circle: the prior probability."]
    tooltip_columns = {"prior": "Prior"}
    is_judged_separately = table["judged_probability"] != table["probability"]
    if baseline is not None:
        legend_notes += [f"Dashed: the median {theme.RV_LABEL}.", NOISE_LIMIT_NOTE]
        legend_notes.append(f"In colour: {'highlighted' if highlight else 'above it'}.")
    if is_judged_separately.any():
        legend_notes.append(PARENT_TERM_NOTE)
        tooltip_columns["judged_probability"] = "Without its interactions"
    panel = build_ranked_bar_panel(
        table.assign(alone=table["judged_probability"].where(is_judged_separately)),
        "probability",
        colors=colors,
        title="Posterior inclusion probabilities",
        axis_title="Posterior inclusion probability",
        notes=[*notes, *legend_notes],
        highlight=highlight,
        tooltip_columns=tooltip_columns,
    )
    if baseline is not None:
        median_encoding = {
            "x": encode_number("median"),
            "tooltip": encode_number("median", title=theme.RV_LABEL, format=".1%"),
        }
        panel["layer"].append(
            build_layer(
                "rule",
                median_encoding,
                embed_data(baseline),
                color=theme.TEXT_COLOR,
                strokeDash=theme.RV_DASH,
            )
        )
    point_shapes = {"prior": "circle"}
    if is_judged_separately.any():
        point_shapes["alone"] = "diamond"
    for field, shape in point_shapes.items():
        point_encoding = {
            "x": encode_number(field),
            "y": encode_number("rank"),
            "tooltip": encode_number(field, format=".1%"),
        }
        panel["layer"].append(
            build_layer("point", point_encoding, None, shape=shape, **theme.OPEN_POINT_STYLE)
        )
    return build_chart(panel)


def build_top_models_chart(
    models: pd.DataFrame,
    signs: pd.DataFrame,
    inclusion: pd.Series,
    *,
    notes: Sequence[str],
    highlight: Collection[str],
) -> Chart:
    """Build a chart with a column for each model, whose width is the model's posterior probability.

    Parameters
    ----------
    models : DataFrame
        One row per model, most probable first. Columns: terms and probability.
    signs : DataFrame, shape (n_models, n_terms)
        The coefficient's sign (1 or -1), 0 for a term without a single sign, and NaN for an excluded term.
        The columns are the term names.
    inclusion : Series
        The inclusion probabilities of the terms to draw, indexed by term from top to bottom.
    """
    edges = np.r_[0, models["probability"].cumsum()]
    columns = pd.DataFrame({"left": edges[:-1], "right": edges[1:], "probability": models["probability"]})
    columns["place"] = range(1, len(models) + 1)
    columns["model"] = [format_model_label(terms, 200) for terms in models["terms"]]
    columns["gap"] = np.minimum(0.2 * theme.WIDTH * models["probability"] / edges[-1], 1)
    separator_encoding = {"x": encode_number("right"), "strokeWidth": encode_number("gap", scale=None)}
    labels = truncate_labels(list(inclusion.index))
    text_colors = [
        theme.SECONDARY_TEXT_COLOR if highlight and term not in highlight else theme.TEXT_COLOR
        for term in inclusion.index
    ]
    rows = {"rank": range(1, len(labels) + 1), "label": labels, "ink": text_colors, "share": list(inclusion)}
    label_data = embed_data(pd.DataFrame(rows))

    y = encode_row_position(len(labels), labels)
    axis = theme.build_axis("Cumulative probability, best model first", format="~%", grid=False, tickCount=6)
    x = encode_number("left", scale={"domain": [0, edges[-1]], "nice": False}, axis=axis)
    span_encoding = {"x": x, "x2": {"field": "right"}}
    cell_encoding = span_encoding | {
        "y": y | {"field": "top"},
        "y2": {"field": "bottom"},
        "color": encode_color("fill"),
    }
    cell_encoding["opacity"] = encode_number("strength", scale=None)
    tooltip = [
        encode_number("place", title="Rank"),
        encode_number("probability", title="Probability", format=".2~%"),
    ]
    tooltip.append(encode_category("model", title="Terms"))
    layers = [
        build_layer(
            "rect", cell_encoding, embed_data(_build_sign_runs(signs[inclusion.index], edges, highlight))
        ),
        build_layer(
            "rule", separator_encoding, embed_data(columns[["right", "gap"]]), color="white", aria=False
        ),
        build_layer("rect", span_encoding | {"tooltip": tooltip}, embed_data(columns), opacity=0),
        build_row_label_layer(y, label_data),
        build_row_value_layer(y, encode_number("share", format=theme.PERCENT_FORMAT), label_data),
    ]
    unsigned_note = " Grey: several columns, or sign withheld." if (signs == 0).any(axis=None) else ""
    legend_notes = [
        f"Blue: positive. Orange: negative.{unsigned_note}",
        "On the right: inclusion probabilities.",
    ]
    title = theme.build_title("The most probable models", [*notes, *legend_notes])
    panel = theme.build_panel(layers, height=ROW_HEIGHT * len(labels), title=title)
    return build_chart(panel | {"view": {"stroke": None, "fill": "#f6f6f8"}})


def _build_sign_runs(signs: pd.DataFrame, edges: FloatArray, highlight: Collection[str]) -> list[Spec]:
    """Return a rectangle for each run of models with equal sign, which avoids seams between narrow columns.

    Parameters
    ----------
    signs : DataFrame, shape (n_models, n_terms)
        As in `build_top_models_chart`, with the terms in display order.
    edges : float array, shape (n_models + 1,)
        The cumulative probabilities at the boundaries of the models' columns.
    """
    cells = []
    for rank, (term, column) in enumerate(signs.items(), 1):
        fills = column.map(_SIGN_COLORS).fillna("").to_numpy()
        starts = np.flatnonzero(np.r_[True, fills[1:] != fills[:-1]])
        row = {"top": rank - 0.44, "bottom": rank + 0.44}
        row["strength"] = 0.35 if highlight and term not in highlight else 1
        cells += [
            row | {"left": edges[start], "right": edges[stop], "fill": fills[start]}
            for start, stop in pairwise([*starts, len(fills)])
            if fills[start]
        ]
    return cells


def build_model_size_chart(sizes: pd.DataFrame, *, notes: Sequence[str]) -> Chart:
    """Build a chart of the model size distribution, with the posterior as bars and the prior as points.

    Parameters
    ----------
    sizes : DataFrame
        One row per model size. Columns: size, prior and probability (the posterior).
    """
    means = [sizes["size"] @ sizes[column] for column in ("probability", "prior")]
    notes = [*notes, f"Bars: posterior, with mean {means[0]:.1f}. Circles: prior, with mean {means[1]:.1f}."]
    max_probable_size = sizes["size"][sizes["probability"] > 1e-4].max()
    if sizes["size"].max() > (max_size := max(2 * max_probable_size, 40)):
        omitted_prior = sizes["prior"][sizes["size"] > max_size].sum()
        notes.append(f"Not drawn: sizes above {max_size}, which have {omitted_prior:.0%} of the prior.")
        sizes = sizes[sizes["size"] <= max_size]
    rows = sizes.assign(left=sizes["size"] - 0.4, right=sizes["size"] + 0.4, fill=theme.ACCENT_COLOR)
    scale = {"domain": [rows["size"].min() - 0.6, rows["size"].max() + 0.6], "nice": False, "zero": False}
    tick_options = {"grid": False, "format": "d", "tickMinStep": 1, "tickCount": min(len(rows), 10)}
    x = encode_number("left", scale=scale, axis=theme.build_axis(SIZE_TITLE, **tick_options))
    y = encode_number("probability", axis=theme.build_axis("Probability", format="~%", tickCount=5))
    tooltip = [
        encode_number("size", title="Size"),
        encode_number("probability", title="Posterior", format=".1%"),
    ]
    tooltip.append(encode_number("prior", title="Prior", format=".1%"))
    bar_encoding = {
        "x": x,
        "x2": {"field": "right"},
        "y": y,
        "y2": {"datum": 0},
        "color": encode_color("fill"),
    }
    prior_encoding = {"x": encode_number("size"), "y": encode_number("prior")}
    layers = [
        build_layer("rect", bar_encoding | {"tooltip": tooltip}),
        build_layer("line", prior_encoding, color=theme.TEXT_COLOR, strokeWidth=0.8, aria=False),
        build_layer(
            "point",
            prior_encoding | {"tooltip": tooltip},
            None,
            **theme.OPEN_POINT_STYLE | {"size": min(34, 1_500 / len(rows))},
        ),
    ]
    return build_chart(
        theme.build_panel(
            layers, height=260, data=embed_data(rows), title=theme.build_title("Model size", notes)
        )
    )
