"""Curve labels: in the margin with leader lines, or inline where a curve is separated from the others."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from scipy.optimize import isotonic_regression

from stabviz.charts import theme
from stabviz.charts.spec import Spec, build_layer, embed_data, encode_category, encode_color, encode_number
from stabviz.charts.text import LINE_HEIGHT, estimate_text_width
from stabviz.utils.arrays import FloatArray

# The horizontal resolution of the overlap tests, in pixels.
_SEGMENT_WIDTH = 4
# Pixel offsets from a curve's anchor point to the near end and the vertical center of its label.
_LABEL_DX = 5
_LABEL_DY = 5
# The maximum total weight of the curves that a label overlaps. Colored curves weigh 1, muted ones less.
_MAX_OVERLAP = 2.5
_MUTED_WEIGHT = 0.2
# Pixels from an anchor point to the nearest other curve: the minimum, and the distance beyond which the cost
# no longer decreases.
_MIN_DISTANCE = 3
_MAX_DISTANCE = 20


def separate_positions(
    targets: Sequence[float], min_distance: float, low: float = 0.0, high: float = 1.0
) -> FloatArray:
    """Return the positions from `low` to `high`, `min_distance` apart, nearest `targets` in least squares.

    Of equal targets, the first gets the highest position.
    """
    values = np.asarray(targets, dtype=float)
    order = np.argsort(-values, kind="stable")[::-1]
    # Subtracting the minimum offsets reduces the problem to isotonic regression.
    offsets = min_distance * np.arange(len(order))
    fitted = isotonic_regression(values[order] - offsets).x
    positions = np.empty(len(order))
    positions[order] = np.clip(fitted, low, high - min_distance * (len(order) - 1)) + offsets
    return positions


def build_margin_label_layers(
    labels: pd.DataFrame, edge_penalty: float, side: int, low: float, high: float, **shared_encoding: Spec
) -> list[Spec]:
    """Return the leader line and text layers of non-overlapping labels in the margin.

    Parameters
    ----------
    labels : DataFrame
        One row per curve. Columns: term, label, stroke (its color), end (its y value at `edge_penalty`), tied
        (whether to draw a leader line) and, for a term's curve, key.
    edge_penalty
        The penalty at the panel's edge.
    side
        1 for the right margin, -1 for the left.
    low, high
        The domain of the y axis.
    """
    heights = separate_positions(list(labels["end"]), (high - low) * LINE_HEIGHT / theme.HEIGHT, low, high)
    rows = labels.assign(edge=edge_penalty, height=heights)
    rows["ink"] = labels["stroke"].map(theme.compute_text_color)
    position = {"x": encode_number("edge"), **shared_encoding}
    leader_encoding = {
        "x2": {"field": "edge"},
        "y": encode_number("end"),
        "y2": {"field": "height"},
        "color": encode_color("stroke"),
    }
    leader_style: Spec = {"xOffset": 3 * side, "x2Offset": 20 * side, "strokeWidth": 0.6, "aria": False}
    return [
        build_layer("rule", position | leader_encoding, embed_data(rows[rows["tied"]]), **leader_style),
        _build_label_layer(
            position | {"y": encode_number("height")},
            embed_data(rows),
            align="left" if side > 0 else "right",
            dx=23 * side,
        ),
    ]


def build_inline_label_layers(labels: pd.DataFrame, **shared_encoding: Spec) -> list[Spec]:
    """Return the layers of inline labels, each beside an anchor point on its curve.

    Parameters
    ----------
    labels : DataFrame
        One row per curve. Columns: key, term, label, stroke (its color), penalty and height (the anchor
        point), and side (see `find_inline_label_positions`).
    """
    labels = labels.copy()
    labels["ink"] = labels["stroke"].map(theme.compute_text_color)
    rows = embed_data(labels)
    position = {"x": encode_number("penalty"), "y": encode_number("height"), **shared_encoding}
    offset_style: Spec = {
        "align": {"expr": "datum.side > 0 ? 'left' : 'right'"},
        "dx": {"expr": f"{_LABEL_DX} * datum.side"},
        "dy": {"expr": f"{-_LABEL_DY} * datum.side"},
    }
    halo_style: Spec = {
        "stroke": "white",
        "strokeWidth": 2.5,
        "strokeOpacity": 0.8,
        "strokeJoin": "round",
        "aria": False,
    }
    return [
        _build_label_layer(position, rows, **offset_style, **halo_style),
        _build_label_layer(position, rows, **offset_style),
        build_layer(
            "circle", position | {"color": encode_color("stroke")}, rows, size=26, opacity=1, aria=False
        ),
    ]


def _build_label_layer(position: Spec, rows: Spec, **style: object) -> Spec:
    """Return a text layer of labels. A row without a term ``key``, such as the baseline's, is in italics."""
    text_encoding = {
        "text": encode_category("label"),
        "color": encode_color("ink"),
        "tooltip": encode_category("term"),
    }
    font_style = {"expr": "isValid(datum.key) ? 'normal' : 'italic'"}
    return build_layer("text", position | text_encoding, rows, fontStyle=font_style, **style)


def find_inline_label_positions(
    labels: Mapping[int, str],
    curves: FloatArray,
    is_emphasized: NDArray[np.bool_],
    penalty_x: FloatArray,
    rule_x: FloatArray,
) -> dict[int, tuple[int, int]]:
    """Position inline labels greedily, in the order of `labels`, avoiding curves and earlier labels.

    Parameters
    ----------
    labels
        The label text, by row index in `curves`.
    curves : float array, shape (n_curves, n_penalties)
        The probabilities of all drawn curves.
    is_emphasized : bool array, shape (n_curves,)
        True for the curves drawn in color.
    penalty_x : float array, shape (n_penalties,)
        The x position of each penalty, in pixels.
    rule_x : float array, shape (n_rules,)
        The x positions of vertical rules to avoid, in pixels.

    Returns
    -------
    dict of int to (int, int)
        The anchor's penalty index and the side, by curve index; a curve with no feasible position is omitted.
        Curves decrease, so side 1 is above and right of the anchor, and -1 is below and left.
    """
    sample_x = np.arange(0, theme.WIDTH + 1, _SEGMENT_WIDTH)
    heights = theme.HEIGHT * curves
    sample_y = np.array([np.interp(sample_x, penalty_x, curve_y) for curve_y in heights])
    segment_min, segment_max = np.sort([sample_y[:, :-1], sample_y[:, 1:]], axis=0)
    weights = np.where(is_emphasized, 1, _MUTED_WEIGHT)
    boxes = list[FloatArray]()
    positions = {}
    for curve_index, label in labels.items():
        width = estimate_text_width([label])
        anchor_y = heights[curve_index]
        sides = np.repeat([1, -1], len(anchor_y))
        x = np.tile(penalty_x, 2)
        y = np.tile(anchor_y, 2)
        left = x + sides * _LABEL_DX - width * (sides < 0)
        center = y + sides * _LABEL_DY
        bottom = center - LINE_HEIGHT / 2
        top = center + LINE_HEIGHT / 2
        # The bounding box that later labels must avoid includes the anchor point.
        box = np.array([np.minimum(left, x - 3), np.maximum(left + width, x + 3), bottom - 2, top + 2])
        is_feasible = (left > 2) & (left + width < theme.WIDTH) & (bottom > 2) & (top < theme.HEIGHT - 2)
        for other_box in boxes:
            is_feasible &= (
                (box[1] < other_box[0])
                | (other_box[1] < box[0])
                | (box[3] < other_box[2])
                | (other_box[3] < box[2])
            )

        # A curve overlaps a label unless it is above it, or below it, over the label's whole width.
        sample_indices = np.clip((left // _SEGMENT_WIDTH).astype(int), 0, len(sample_x) - 1)
        sample_indices = np.minimum(
            sample_indices[:, None] + np.arange(0, width // _SEGMENT_WIDTH + 2), len(sample_x) - 1
        )
        spanned_y = sample_y[:, sample_indices]
        overlap = weights @ ((spanned_y.max(axis=2) > bottom + 1) & (spanned_y.min(axis=2) < top - 1))

        # Vertical distance overstates the distance to a steep curve, so measure to the bounding box of each
        # segment.
        is_confusable = is_emphasized | ~is_emphasized[curve_index]
        is_confusable[curve_index] = False
        dy = np.maximum(
            segment_min[is_confusable, None] - anchor_y[:, None],
            anchor_y[:, None] - segment_max[is_confusable, None],
        ).clip(0)
        dx = (np.abs(sample_x[1:] - _SEGMENT_WIDTH / 2 - penalty_x[:, None]) - _SEGMENT_WIDTH / 2).clip(0)
        distance = np.tile(np.sqrt((dy**2 + dx**2).min(axis=(0, 2), initial=_MAX_DISTANCE**2)), 2)
        max_overlap = _MAX_OVERLAP if is_emphasized[curve_index] else _MUTED_WEIGHT
        is_feasible &= (distance >= _MIN_DISTANCE) & (overlap <= max_overlap)
        if is_feasible.any():
            cost = (
                overlap - distance / _MAX_DISTANCE + 0.3 * np.abs(y / theme.HEIGHT - 0.5) + 0.15 * (sides < 0)
            )
            cost += 0.6 * ((box[0] - 2 < rule_x[:, None]) & (rule_x[:, None] < box[1] + 2)).any(axis=0)
            best_index = int(np.where(is_feasible, cost, np.inf).argmin())
            positions[curve_index] = (best_index % len(anchor_y), int(sides[best_index]))
            boxes.append(box[:, best_index])
    return positions
