"""Ranked bar charts of terms with their noise limits, and the row layout that other charts share."""

from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from stabviz.charts import theme
from stabviz.charts.band import build_noise_limit_layers
from stabviz.charts.spec import Spec, build_layer, embed_data, encode_category, encode_color, encode_number
from stabviz.charts.text import estimate_text_width, truncate_labels

ROW_HEIGHT = 20
MAX_ROWS = 40
_BAR_WIDTH = 380


def encode_row_position(n_rows: int, labels: Sequence[str]) -> Spec:
    """Encode the field ``rank``, with 1 at the top, and reserve a left margin for the widest of `labels`."""
    margin = estimate_text_width(labels) + 6
    hidden_axis = {"title": None, "labels": False, "ticks": False, "grid": False, "domain": False}
    return encode_number(
        "rank",
        scale={"domain": [n_rows + 0.5, 0.5], "nice": False, "zero": False},
        axis=hidden_axis | {"minExtent": margin, "maxExtent": margin},
    )


def build_row_label_layer(y: Spec, rows: Spec | None = None, **shared_encoding: Spec | list[Spec]) -> Spec:
    """Return a layer that writes the field ``label`` left of each row, in the color of the field ``ink``."""
    encoding = {
        "x": {"value": 0},
        "y": y,
        "text": encode_category("label"),
        "color": encode_color("ink"),
        **shared_encoding,
    }
    return build_layer("text", encoding, rows, align="right", dx=-6)


def build_row_value_layer(y: Spec, text: Spec, rows: Spec | None = None, offset: int = 42) -> Spec:
    """Return a layer with a column of values, right-aligned `offset` pixels to the right of the panel."""
    encoding = {"x": {"value": "width"}, "y": y, "text": text, "color": encode_color("ink")}
    return build_layer("text", encoding, rows, align="right", dx=offset)


def build_bar_layers(
    x: Spec, y: Spec, row_height: float, tooltip: list[Spec], **shared_encoding: Spec
) -> list[Spec]:
    """Return the noise band, bar, noise tick and label layers, in that order.

    The panel's data needs the fields label, fill (bar color), ink (text color) and noise (noise limit). The
    `shared_encoding` channels apply to the bars and the labels.
    """
    noise_band, noise_tick = build_noise_limit_layers(encode_number("noise", stack=None), y, row_height - 2)
    common_encoding = {"y": y, "tooltip": tooltip, **shared_encoding}
    bar_encoding = {"x": x | {"stack": None}, "x2": {"datum": 0}, "color": encode_color("fill")}
    return [
        noise_band,
        build_layer(
            "bar", common_encoding | bar_encoding, size=round(row_height * 0.55), orient="horizontal"
        ),
        noise_tick,
        build_row_label_layer(y, None, tooltip=tooltip, **shared_encoding),
    ]


def select_ranked_rows(
    table: pd.DataFrame,
    value_column: str,
    colors: Mapping[str, str],
    highlight: Collection[str],
    notes: Sequence[str],
    max_rows: int = MAX_ROWS,
) -> tuple[pd.DataFrame, Sequence[str]]:
    """Select the `max_rows` terms with the highest values, and any highlighted terms.

    Parameters
    ----------
    table : DataFrame
        One row per term. Columns: term, `value_column` and, optionally, above_baseline.

    Returns
    -------
    rows : DataFrame
        The selected rows in descending order, with the added columns rank, label, fill (mark color) and ink
        (text color).
    notes : sequence of str
        `notes`, and the number of terms shown if any are omitted.
    """
    ranked = table.sort_values(value_column, ascending=False, kind="stable", ignore_index=True)
    rows = ranked[(ranked.index < max_rows) | ranked["term"].isin(highlight)]
    if len(rows) < len(table):
        notes = [*notes, f"Showing the highest {len(rows)} of {len(table):,} terms."]
    is_emphasized = rows["term"].isin(highlight) | (not highlight)
    if not highlight and "above_baseline" in rows:
        is_emphasized = rows["above_baseline"].astype("boolean").fillna(True)
    rows = rows.assign(
        rank=range(1, len(rows) + 1),
        label=truncate_labels(rows["term"].tolist()),
        fill=rows["term"].map(colors).where(is_emphasized, theme.MUTED_COLOR),
    )
    rows["ink"] = [
        theme.TEXT_COLOR if emphasized else theme.SECONDARY_TEXT_COLOR for emphasized in is_emphasized
    ]
    return rows, notes


def build_ranked_bar_panel(
    table: pd.DataFrame,
    value_column: str,
    *,
    colors: Mapping[str, str],
    title: str,
    axis_title: str,
    notes: Sequence[str] = (),
    highlight: Collection[str] = (),
    number_format: str = theme.PERCENT_FORMAT,
    tooltip_columns: Mapping[str, str] | None = None,
) -> Spec:
    """Return a panel that ranks terms by `value_column`, to be passed to `build_chart`.

    Layers appended to ``panel["layer"]`` can use every column of `table`, and are positioned with
    ``"y": encode_number("rank")``.

    Parameters
    ----------
    table : DataFrame
        One row per term. Columns: term, `value_column` and above_baseline; optionally baseline_upper (drawn
        as the noise band), and lower and upper (drawn as an interval).
    tooltip_columns
        Tooltip titles of additional numeric columns, by column name.
    """
    rows, notes = select_ranked_rows(table, value_column, colors, highlight, notes)
    rows = rows.assign(noise=rows.get("baseline_upper"))
    tooltip_titles = {value_column: axis_title, **(tooltip_columns or {})}
    if rows["noise"].notna().any():
        tooltip_titles["noise"] = "Noise reaches"
    tooltip = [encode_category("term", title="Term")]
    tooltip += [
        encode_number(field, title=name, format=number_format) for field, name in tooltip_titles.items()
    ]
    if number_format.endswith("%"):
        x = theme.encode_probability(value_column, axis_title)
    else:
        x = encode_number(
            value_column,
            axis=theme.build_axis(
                axis_title, **theme.build_tick_options(rows[value_column].abs().max() or 1)
            ),
        )
    y = encode_row_position(len(rows), rows["label"].tolist())
    layers = build_bar_layers(x, y, ROW_HEIGHT, tooltip)
    if "lower" in rows:
        layers.append(
            build_layer(
                "rule",
                {"x": encode_number("lower"), "x2": {"field": "upper"}, "y": y},
                color=theme.TEXT_COLOR,
            )
        )
    layers.append(build_row_value_layer(y, encode_number(value_column, format=number_format)))
    return theme.build_panel(
        layers,
        _BAR_WIDTH,
        ROW_HEIGHT * len(rows),
        data=embed_data(rows),
        title=theme.build_title(title, notes),
    )
