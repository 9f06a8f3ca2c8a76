"""The agreement chart: a grid of terms by methods, with tiles colored by verdict."""

import textwrap
from collections.abc import Collection, Sequence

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
    encode_color,
    encode_number,
)
from stabviz.charts.text import LINE_HEIGHT, estimate_text_width, truncate_labels

MAX_ROWS = 30
_TILE_WIDTH = 74
_ROW_HEIGHT = 22
_GROUP_HEIGHT = 26
_TILE_SPACING = 2
# Each style is (fill color, text color). The fills differ in lightness, so they are distinct in grayscale.
_SUPPORTED_STYLE = (theme.ACCENT_COLOR, "#ffffff")
_BORDERLINE_STYLE = ("#b9dcf2", theme.TEXT_COLOR)
_UNSUPPORTED_STYLE = (theme.GRID_COLOR, theme.SECONDARY_TEXT_COLOR)
_VERDICT_STYLES = {
    "above noise": _SUPPORTED_STYLE,
    "selected": _SUPPORTED_STYLE,
    "borderline": _BORDERLINE_STYLE,
    "within noise": _UNSUPPORTED_STYLE,
    "left out": _UNSUPPORTED_STYLE,
}
_NO_VERDICT_STYLE = ("#ffffff", theme.SECONDARY_TEXT_COLOR)


def build_agreement_chart(
    cells: pd.DataFrame,
    headers: pd.DataFrame,
    groups: pd.Series,
    *,
    title: str,
    notes: Sequence[str] = (),
    highlight: Collection[str] = (),
) -> Chart:
    """Build a chart with a tile for each term and method.

    Parameters
    ----------
    cells : DataFrame
        One row per term and method. Columns, all strings: term, method, figure (the formatted statistic),
        limit (the formatted noise limit, or empty) and verdict.
    headers : DataFrame
        One row per method. Columns: method, name and penalty.
    groups : Series
        Each term's group heading, indexed by term in display order.
    """
    shown_groups = groups[(np.arange(len(groups)) < MAX_ROWS) | groups.index.isin(highlight)]
    notes = list(notes)
    if len(shown_groups) < len(groups):
        notes.append(f"Showing the best supported {len(shown_groups)} of {len(groups):,} terms.")
    is_group_start = (shown_groups != shown_groups.shift()).to_numpy()
    labels = truncate_labels(shown_groups.index.tolist())
    terms = pd.DataFrame({"term": shown_groups.index, "label": labels, "group": shown_groups.tolist()})
    header_lines = [
        [*textwrap.wrap(name, 11), penalty] for name, penalty in headers[["name", "penalty"]].values
    ]
    header_lines = [list(filter(None, lines)) for lines in header_lines]
    header_height = LINE_HEIGHT * max(map(len, header_lines))
    terms["y"] = (
        header_height + _ROW_HEIGHT * (np.arange(len(terms)) + 0.5) + _GROUP_HEIGHT * is_group_start.cumsum()
    )
    label_width = estimate_text_width(labels) + 10
    column_centers = pd.Series(label_width + _TILE_WIDTH * (np.arange(len(headers)) + 0.5), headers["method"])
    bottom = terms["y"].iloc[-1] + _ROW_HEIGHT / 2
    width = label_width + _TILE_WIDTH * len(headers)

    tiles = cells.merge(terms[["term", "y"]])
    tiles["x"] = tiles["method"].map(column_centers)
    tiles[["fill", "ink"]] = [_VERDICT_STYLES.get(verdict, _NO_VERDICT_STYLE) for verdict in tiles["verdict"]]
    tiles["opacity"] = np.where(tiles["term"].isin(highlight) | (not highlight), 1, 0.35)
    terms["ink"] = np.where(
        terms["term"].isin(highlight) | (not highlight), theme.TEXT_COLOR, theme.SECONDARY_TEXT_COLOR
    )
    header_rows = [
        {"x": x, "y": header_height - LINE_HEIGHT * (len(lines) - row - 0.5), "label": line}
        for x, lines in zip(column_centers, header_lines, strict=True)
        for row, line in enumerate(lines)
    ]
    group_headings = terms[is_group_start].assign(x=0, y=terms["y"] - _ROW_HEIGHT + 1, label=terms["group"])
    label_encoding = _encode_pixel_positions(
        text=encode_category("label"), color=encode_color("ink"), tooltip=encode_category("term")
    )
    layers = [
        {"data": embed_data(tiles), "layer": _build_tile_layers()},
        build_layer("text", label_encoding, embed_data(terms.assign(x=label_width - 8)), align="right"),
        _build_text_layer(header_rows, fontWeight="bold"),
        _build_text_layer(group_headings[["x", "y", "label"]], align="left", fontStyle="italic"),
        *_build_legend_layers(bottom + 22, set(tiles["verdict"])),
    ]
    title_spec = theme.build_title(title, notes, max(width, 380))
    return build_chart(theme.build_panel(layers, width, bottom + 30, title=title_spec))


def _encode_pixel_positions(**channels: Spec | list[Spec]) -> Spec:
    """Return `channels` with unscaled encodings of the fields x and y, which are in pixels."""
    return {
        "x": encode_number("x", scale=None, axis=None),
        "y": encode_number("y", scale=None, axis=None),
        **channels,
    }


def _build_text_layer(rows: pd.DataFrame | list[Spec], **style: str) -> Spec:
    """Return a text layer from `rows` with the columns x, y (in pixels) and label."""
    return build_layer(
        "text",
        _encode_pixel_positions(text=encode_category("label")),
        embed_data(rows),
        color=theme.TEXT_COLOR,
        **style,
    )


def _build_tile_layers() -> list[Spec]:
    """Return the layers of the tiles' rectangles, statistics and noise limits."""
    titles = {"term": "Term", "method": "Method", "figure": "Figure", "limit": "Noise reaches"}
    tooltip = [
        encode_category(field, title=title) for field, title in (titles | {"verdict": "Verdict"}).items()
    ]
    shared_encoding = _encode_pixel_positions(tooltip=tooltip, opacity=encode_number("opacity", scale=None))
    size: Spec = {"width": _TILE_WIDTH - _TILE_SPACING, "height": _ROW_HEIGHT - _TILE_SPACING}
    text_encoding = shared_encoding | {"color": encode_color("ink")}
    # A statistic without a noise limit is centered in its tile.
    alignment = {"align": {"expr": "datum.limit ? 'right' : 'center'"}, "dx": {"expr": "datum.limit ? 2 : 0"}}
    return [
        build_layer(
            "rect",
            shared_encoding | {"color": encode_color("fill")},
            stroke=theme.GRID_COLOR,
            strokeWidth=0.5,
            **size,
        ),
        build_layer(
            "text",
            text_encoding | {"text": encode_category("figure")},
            fontWeight="bold",
            aria=False,
            **alignment,
        ),
        build_layer(
            "text",
            text_encoding | {"text": encode_category("limit")},
            align="right",
            dx=32,
            fontSize=9,
            aria=False,
        ),
    ]


def _build_legend_layers(y: float, verdicts: set[str]) -> list[Spec]:
    """Return the legend's swatches and labels, `y` pixels from the top, worded for the given `verdicts`."""
    has_fence_verdicts = "selected" in verdicts or "left out" in verdicts
    entries = {
        "Above noise, or selected" if has_fence_verdicts else "Above noise": _SUPPORTED_STYLE,
        "Borderline": _BORDERLINE_STYLE,
        "Within noise, or left out" if has_fence_verdicts else "Within noise": _UNSUPPORTED_STYLE,
    }
    rows: list[Spec] = []
    x = 6.0
    for label, (fill, _) in entries.items():
        rows.append({"x": x, "y": y, "label": label, "fill": fill})
        x += estimate_text_width([label]) + 26
    swatches = build_layer(
        "rect",
        _encode_pixel_positions(color=encode_color("fill")),
        embed_data(rows),
        width=12,
        height=12,
        aria=False,
    )
    return [swatches, _build_text_layer([row | {"x": row["x"] + 11} for row in rows], align="left")]
