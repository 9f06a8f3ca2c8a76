"""The penalty axis, and the presets (named penalties) that are marked on it."""

from collections.abc import Mapping

import numpy as np

from stabviz.charts import theme
from stabviz.charts.spec import Spec, build_layer, embed_data, encode_category, encode_number
from stabviz.charts.text import estimate_text_width
from stabviz.utils.arrays import FloatArray

PRESET_STYLE: Spec = {"dy": -10, "fontWeight": "bold", "color": theme.TEXT_COLOR}


def encode_penalty_axis(grid: FloatArray, log: bool) -> Spec:
    """Encode the field ``penalty`` on an axis that spans the increasing `grid`; logarithmic if `log`."""
    low, high = grid[[0, -1]].tolist()
    ticks = theme.compute_log_ticks(low, high) if log else []
    options: Spec = {"format": ",.6~g"} | theme.build_tick_options(high, 7)
    if len(ticks) > 1:
        options |= {"values": ticks, "tickCount": len(ticks)}
    axis = theme.build_axis("Penalty λ (log scale)" if log else "Penalty λ", grid=False, **options)
    scale = {"domain": [low, high], "nice": False, "type": "log" if log else "linear"}
    return encode_number("penalty", scale=scale, axis=axis)


def convert_penalties_to_pixels(penalties: FloatArray, grid: FloatArray, log: bool) -> FloatArray:
    """Convert penalties to x positions, in pixels from the left edge of the panel.

    Parameters
    ----------
    penalties : float array, shape (n_values,)
        The penalties to convert.
    grid : float array, shape (n_penalties,)
        The increasing penalties that the axis spans.
    log
        Whether the axis is logarithmic.
    """
    transform = np.log if log else np.asarray
    return np.interp(transform(penalties), transform(grid[[0, -1]]), [0, theme.WIDTH])


def build_preset_layers(rows: list[Spec], grid: FloatArray, log: bool, **style: str) -> tuple[Spec, Spec]:
    """Return a layer of dotted rules and a layer of labels for `rows`, which have name and penalty.

    Labels that would overlap are aligned away from each other.
    """
    rows = sorted(rows, key=lambda row: row["penalty"])
    pixel_range = np.ptp(convert_penalties_to_pixels(np.array([row["penalty"] for row in rows]), grid, log))
    alignments = ["center"] * len(rows)
    if len(rows) > 1 and pixel_range < estimate_text_width([row["name"] for row in rows]) + 10:
        alignments[0] = "right"
        alignments[-1] = "left"
    preset_data = embed_data([row | {"align": align} for row, align in zip(rows, alignments, strict=True)])
    position = {"x": encode_number("penalty")}
    label_encoding = position | {"y": {"value": 0}, "text": encode_category("name")}
    label_encoding["tooltip"] = encode_number("penalty", format=".3~g")
    alignment_style = {
        "align": {"expr": "datum.align"},
        "dx": {"expr": "datum.align == 'left' ? 3 : datum.align == 'right' ? -3 : 0"},
    }
    return (
        build_layer(
            "rule", position, preset_data, color=theme.SECONDARY_TEXT_COLOR, strokeDash=[1, 3], aria=False
        ),
        build_layer("text", label_encoding, preset_data, **PRESET_STYLE, **alignment_style, **style),
    )


def build_static_preset_layers(presets: Mapping[str, float], grid: FloatArray) -> tuple[Spec, Spec]:
    """Return the rule and label layers of `presets`, for a logarithmic axis without a slider."""
    return build_preset_layers(
        [{"name": name, "penalty": penalty} for name, penalty in presets.items()], grid, log=True
    )
