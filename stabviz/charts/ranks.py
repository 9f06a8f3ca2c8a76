"""Rank stability charts: terms ordered by mean rank, with the rank distribution as intervals or points."""

import math
from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from stabviz.charts import theme
from stabviz.charts.bars import ROW_HEIGHT, build_row_label_layer, encode_row_position, select_ranked_rows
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

_MAX_FREQUENCY_ROWS = 30
_RANK_COLUMNS = ["mean_rank", "lower", "upper", "lower_quartile", "upper_quartile"]


def _encode_rank_axis(field: str, max_rank: float, title: str) -> Spec:
    """Encode `field` on an axis of ranks from 1, the strongest, to `max_rank`."""
    ticks = (
        range(1, int(max_rank) + 1)
        if max_rank <= 20
        else [1, *range(0, int(max_rank) + 1, 5 * math.ceil(max_rank / 60))[1:]]
    )
    return encode_number(
        field,
        scale={"domain": [1, max(max_rank, 2)], "nice": False, "zero": False, "padding": 14},
        axis=theme.build_axis(f"{title} (1 is the strongest)", format="d", values=list(ticks)),
    )


def build_rank_interval_chart(
    table: pd.DataFrame, *, colors: Mapping[str, str], notes: Sequence[str], highlight: Collection[str] = ()
) -> Chart:
    """Build a chart of each term's mean rank, with its central 50% and 95% intervals.

    Parameters
    ----------
    table : DataFrame
        One row per term; the strongest term has the highest rank. Columns: term, mean_rank, sd_rank, lower,
        upper, lower_quartile and upper_quartile.
    """
    notes = [*notes, "Dot: the mean. Thick line: the middle 50% of resamples. Thin line: the middle 95%."]
    rows, notes = select_ranked_rows(table.round(2), "mean_rank", colors, highlight, notes)
    # The strongest term has the highest rank in `table`, but rank 1 in the chart.
    rows[_RANK_COLUMNS] = len(table) + 1 - rows[_RANK_COLUMNS]
    x = _encode_rank_axis("mean_rank", len(table), "Place by p-value in the full model")
    tooltip = [
        encode_category("term", title="Term"),
        encode_number("mean_rank", title="Mean place", format=".1f"),
        encode_number("sd_rank", title="SD", format=".1f"),
    ]
    common_encoding: Spec = {"y": encode_row_position(len(rows), rows["label"].tolist()), "tooltip": tooltip}
    layers = [
        build_layer(
            "rule",
            common_encoding
            | {"x": x | {"field": lower_field}, "x2": {"field": upper_field}, "color": encode_color("fill")},
            strokeWidth=stroke_width,
        )
        for lower_field, upper_field, stroke_width in (
            ("lower", "upper", 1.5),
            ("lower_quartile", "upper_quartile", 7),
        )
    ]
    layers += [
        build_layer("point", common_encoding | {"x": x}, None, **theme.OPEN_POINT_STYLE),
        build_row_label_layer(common_encoding["y"], tooltip=tooltip),
    ]
    title = theme.build_title("Rank stability", notes)
    return build_chart(
        theme.build_panel(layers, height=ROW_HEIGHT * len(rows), data=embed_data(rows), title=title)
    )


def build_rank_frequency_chart(
    table: pd.DataFrame,
    resamples: pd.DataFrame,
    *,
    colors: Mapping[str, str],
    notes: Sequence[str] = (),
    highlight: Sequence[str] = (),
) -> Chart:
    """Build a chart of how often each term has each rank, with rank 1 as the strongest.

    Parameters
    ----------
    table : DataFrame
        One row per term. Columns: term, mean_rank, baseline_upper and above_baseline.
    resamples : DataFrame
        One row per term and resample. Columns: term and rank (highest for the strongest term).
    """
    notes = [*notes, "The area of a dot is the share of half-samples. Tied terms share their mean place."]
    if table["baseline_upper"].notna().any() and not highlight:
        notes.append("In colour: terms above noise.")
    rows, notes = select_ranked_rows(table, "mean_rank", colors, highlight, notes, _MAX_FREQUENCY_ROWS)
    rows = rows[["term", "rank", "label", "fill", "ink"]]
    display_ranks = (len(table) + 1 - resamples["rank"]).rename("place")
    frequencies = display_ranks.groupby(resamples["term"]).value_counts(normalize=True)
    points = frequencies.rename("share").reset_index()
    points = points.merge(rows)
    y = encode_row_position(len(rows), rows["label"].tolist())
    encoding = {
        "x": _encode_rank_axis("place", points["place"].max(), "Place in the ranking"),
        "y": y,
        "size": encode_number("share", scale={"domain": [0, 1], "range": [0, ROW_HEIGHT**2]}, legend=None),
        "color": encode_color("fill"),
        "tooltip": [
            encode_category("term", title="Term"),
            encode_number("place", title="Place"),
            encode_number("share", title="Share of half-samples", format=theme.PERCENT_FORMAT),
        ],
    }
    layers = [
        build_layer("circle", encoding, embed_data(points), opacity=0.9),
        build_row_label_layer(y, embed_data(rows)),
    ]
    return build_chart(
        theme.build_panel(
            layers, height=ROW_HEIGHT * len(rows), title=theme.build_title("Rank stability", notes)
        )
    )
