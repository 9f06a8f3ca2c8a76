"""The coefficients chart: each resampling distribution, above the full and selected models' estimates."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from stabviz.charts import theme
from stabviz.charts.panels import build_grid_chart, build_titled_panel, encode_value_axis
from stabviz.charts.spec import Chart, Spec, build_layer, embed_data, encode_category, encode_number
from stabviz.charts.text import truncate_labels

MAX_PANELS = 18
_HEIGHT = 120
# The y positions of the intervals, below the histogram and on the scale of its heights.
_INTERVAL_POSITIONS = {"Resampled": -0.2, "Full": -0.39, "Selected": -0.58}


def build_coefficients_chart(
    table: pd.DataFrame,
    histograms: Sequence[pd.DataFrame],
    intervals: Sequence[pd.DataFrame],
    *,
    colors: Mapping[str, str],
    title: str,
    notes: Sequence[str],
) -> Chart:
    """Build a chart with a panel for each coefficient.

    Parameters
    ----------
    table : DataFrame
        One row per coefficient. Columns: column, term, probability, at_zero (the fraction of resamples in
        which it is zero), rmsd_ratio and n_not_finite.
    histograms : sequence of DataFrame
        One per coefficient, with a row per bin. Columns: start, stop and share (the fraction of resamples).
    intervals : sequence of DataFrame
        One per coefficient, with three rows: the resamples, the full model and the selected model. Columns:
        estimate, lower and upper.
    """
    labels = truncate_labels(list(table["column"]))
    panels = [
        _build_coefficient_panel(row, label, bins, coefficient_intervals, colors[row["term"]])
        for row, label, bins, coefficient_intervals in zip(
            table.to_dict("records"), labels, histograms, intervals, strict=True
        )
    ]
    legend_notes = [
        "Spike: the share of resamples at zero. Histogram: the other resamples, as tall as their share.",
        "Lines: the resamples' median and middle 95%; each fit's estimate ± 1.96 standard errors.",
    ]
    return build_grid_chart(panels, title, [*notes, *legend_notes])


def _build_coefficient_panel(
    row: Spec, label: str, bins: pd.DataFrame, intervals: pd.DataFrame, color: str
) -> Spec:
    """Return one coefficient's panel. `build_coefficients_chart` lists the columns of the arguments."""
    values = np.r_[bins["start"], bins["stop"], intervals.to_numpy().ravel()]
    x = encode_value_axis(values[np.isfinite(values)])
    tick_labels = {0: "0%", 0.5: "50%", 1: "100%"} | {
        position: name for name, position in _INTERVAL_POSITIONS.items()
    }
    tick_options = {
        "values": list(tick_labels),
        "labelExpr": f"{list(tick_labels.values())}[indexof({list(tick_labels)}, datum.value)]",
    }
    axis_style = {
        "domain": False,
        "ticks": False,
        "labelPadding": 4,
        "labelFontSize": 9,
        "labelOverlap": False,
    }
    y = encode_number(
        "height",
        scale={"domain": [-0.72, 1], "nice": False},
        axis=theme.build_axis(None, **tick_options, **axis_style),
    )

    bars = bins.assign(value=bins["start"], height=bins["share"] * bins["share"].sum() / bins["share"].max())
    fraction_tooltip = [encode_number("share", title="Share of resamples", format=".1%")]
    histogram_encoding = {
        "x": x,
        "x2": {"field": "stop"},
        "y": y,
        "y2": {"datum": 0},
        "tooltip": fraction_tooltip,
    }
    zero_data = embed_data([{"value": 0, "height": row["at_zero"], "share": row["at_zero"]}])

    # An infinite limit is clipped to the axis domain, and an infinite estimate has no point.
    clipped = intervals.clip(*x["scale"]["domain"]).set_axis(["value", "start", "stop"], axis=1)
    formatted = intervals.map(lambda value: "none" if np.isnan(value) else f"{value:.4g}")
    interval_rows = pd.concat([clipped, formatted], axis=1).assign(
        name=list(_INTERVAL_POSITIONS), height=list(_INTERVAL_POSITIONS.values())
    )
    tooltip = [
        encode_category("name", title="Source"),
        *(encode_category(field, title=field.title()) for field in formatted),
    ]
    interval_encoding = {"x": x, "y": y, "tooltip": tooltip}
    interval_data = embed_data(interval_rows.dropna())
    estimate_data = embed_data(interval_rows[np.isfinite(intervals["estimate"])])
    layers = [
        build_layer("rule", {"x": x}, zero_data, color=theme.MUTED_COLOR, aria=False),
        build_layer("rect", histogram_encoding, embed_data(bars), color=color, opacity=0.75),
        build_layer(
            "rule",
            {"x": x, "y": y, "y2": {"datum": 0}, "tooltip": fraction_tooltip},
            zero_data,
            color=theme.TEXT_COLOR,
            strokeWidth=3.5,
        ),
        build_layer(
            "rule",
            interval_encoding | {"x": encode_number("start"), "x2": {"field": "stop"}},
            interval_data,
            color=theme.NEUTRAL_COLOR,
            strokeWidth=1.5,
        ),
        build_layer("circle", interval_encoding, estimate_data, color=theme.TEXT_COLOR, size=28, opacity=1),
    ]
    subtitle = f"In {row['probability']:.0%}"
    if np.isfinite(row["rmsd_ratio"]):
        subtitle += f"; RMSD ratio {row['rmsd_ratio']:.2f}"
    if row["n_not_finite"]:
        subtitle += f"; {row['n_not_finite']:,} not finite"
    return build_titled_panel(layers, label, subtitle) | {"height": _HEIGHT}
