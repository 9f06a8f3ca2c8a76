"""The interactive controls of the inclusion chart: penalty slider, clickable presets and hover selection."""

from collections.abc import Mapping

import numpy as np

from stabviz.charts import theme
from stabviz.charts.penalties import PRESET_STYLE, build_preset_layers, encode_penalty_axis
from stabviz.charts.spec import (
    Spec,
    build_layer,
    create_unique_name,
    embed_data,
    encode_category,
    encode_number,
)
from stabviz.utils.arrays import FloatArray

_PRESET_TOOLTIP = [encode_number("penalty", title="Click to set λ to", format=".3~g")]


class PenaltyControls:
    """The Vega-Lite parameters of one inclusion chart, and the expressions that read them.

    Attributes
    ----------
    grid : float array, shape (n_penalties,)
        The penalties on the axis, in increasing order.
    preset_indices : dict of str to int
        The index in `grid` nearest to each preset penalty.
    chart_id : str
        The unique name that identifies this chart's data rows in pointer events.
    grid_parameter, index_parameter : str
        The names of the parameters that store `grid` and the index that the slider selects.
    is_hovered : str
        A Vega expression that is true for the rows of the term under the pointer.
    """

    def __init__(self, grid: FloatArray, presets: Mapping[str, float], log: bool) -> None:
        # A logarithmic axis cannot show a penalty of zero.
        self.grid = grid[grid > 0] if log else grid
        self.log = log
        self._last_index = len(self.grid) - 1
        self.preset_indices = {
            name: int(np.abs(self.grid - penalty).argmin()) for name, penalty in presets.items()
        }
        self.chart_id = create_unique_name("chart")
        self.index_parameter = f"{self.chart_id}_step"
        self.grid_parameter = f"{self.chart_id}_grid"
        self._slider_parameter = f"{self.chart_id}_slider"
        self._hover_parameter = f"{self.chart_id}_hover"
        self._slider_values = np.log10(self.grid) if log else self.grid
        self.is_hovered = (
            f"(isValid({self._hover_parameter}.key) && {self._hover_parameter}.key[0] === datum.key)"
        )

    def encode_penalty(self) -> Spec:
        """Encode the penalty axis."""
        return encode_penalty_axis(self.grid, self.log)

    def encode_hover_opacity(self) -> Spec:
        """Encode an opacity that dims all terms except the one under the pointer."""
        return {
            "condition": {
                "test": f"isValid({self._hover_parameter}.key) && !{self.is_hovered}",
                "value": 0.25,
            },
            "value": 1,
        }

    def build_variables(self) -> list[Spec]:
        """Return the variable parameters: the penalty grid, and the grid index nearest to the slider."""
        slider_value = f"{self._slider_parameter}_stop"
        midpoints = (self._slider_values[1:] + self._slider_values[:-1]) / 2
        nearest_index = "+".join(f"({slider_value}>{midpoint:.5g})" for midpoint in midpoints) or "0"
        # The slider has two decimals, and a preset's rounded value must still select the preset's index.
        preset_cases = "".join(
            f"{slider_value} == {self._get_slider_value(index)} ? {index} : "
            for index in self.preset_indices.values()
        )
        return [
            {"name": self.grid_parameter, "value": [float(f"{penalty:.10g}") for penalty in self.grid]},
            {"name": self.index_parameter, "expr": preset_cases + nearest_index},
        ]

    def build_layers(self) -> list[Spec]:
        """Return the layers of the preset rules, a rule at the slider's penalty, and the preset labels."""
        rules, labels = build_preset_layers(self._build_preset_rows(), self.grid, self.log, cursor="pointer")
        labels["encoding"]["tooltip"] = _PRESET_TOOLTIP
        position = {"x": encode_number("penalty")}
        slider_penalty = f"{self.grid_parameter}[{self.index_parameter}]"
        slider_rule = build_layer(
            "rule", position, embed_data([{}]), color=theme.TEXT_COLOR, strokeWidth=1.2, aria=False
        )
        slider_rule["transform"] = [{"calculate": slider_penalty, "as": "penalty"}]
        return [rules, slider_rule, labels | {"params": self._build_selections()}]

    def build_header_layers(self, start: float, column_width: float) -> list[Spec]:
        """Return the ranking panel's header layers: the slider's penalty, and a clickable name per preset.

        The preset columns begin at `start` and are `column_width` wide, in pixels.
        """
        preset_cases = "".join(
            f"{self.index_parameter} == {index} ? ' ({name})' : "
            for name, index in self.preset_indices.items()
        )
        text = {
            "expr": f"'At λ = ' + format({self.grid_parameter}[{self.index_parameter}], '.3~g') + "
            f"({preset_cases}'')"
        }
        header_position = {"x": {"value": 0}, "y": {"value": 0}}
        rows = [
            row | {"right": start + column * column_width}
            for column, row in enumerate(self._build_preset_rows(), 1)
        ]
        button_encoding = {"y": {"value": 0}, "text": encode_category("name"), "tooltip": _PRESET_TOOLTIP}
        button_style: Spec = {"align": "right", "x": {"expr": "datum.right"}, "cursor": "pointer"}
        return [
            build_layer("text", header_position, embed_data([{}]), text=text, align="left", **PRESET_STYLE),
            build_layer("text", button_encoding, embed_data(rows), **button_style, **PRESET_STYLE),
        ]

    def _get_slider_value(self, index: int) -> float:
        """Return the slider value of the penalty at grid `index`, rounded to the slider's resolution."""
        return round(float(self._slider_values[index]), 2)

    def _build_preset_rows(self) -> list[Spec]:
        """Return a data row for each preset, whose field ``stop`` is its slider value."""
        return [
            {
                "chart": self.chart_id,
                "name": name,
                "penalty": self.grid[index],
                "stop": self._get_slider_value(index),
            }
            for name, index in self.preset_indices.items()
        ]

    def _build_selections(self) -> list[Spec]:
        """Return the selection parameters of the slider and of the hovered term."""

        def build_event_stream(event_type: str, field: str) -> Spec:
            # Listen on the whole view, so that both panels respond, and filter out events of other charts.
            datum = "event.item.datum"
            conditions = [
                "event.item",
                datum,
                f"{datum}.chart == '{self.chart_id}'",
                f"isValid({datum}.{field})",
            ]
            return {"source": "view", "type": event_type, "filter": " && ".join(conditions)}

        point_selection = {"type": "point", "toggle": False}
        slider_range = {"min": self._get_slider_value(0), "max": self._get_slider_value(self._last_index)}
        slider_label = "log₁₀ of penalty λ " if self.log else "Penalty λ "
        pointer_out = {"source": "view", "type": "pointerout"}
        return [
            {
                "name": self._slider_parameter,
                "select": point_selection
                | {"fields": ["stop"], "on": build_event_stream("click", "stop"), "clear": False},
                "bind": {"input": "range", "step": 0.01, "name": slider_label, **slider_range},
                "value": [{"stop": self._get_slider_value(list(self.preset_indices.values())[-1])}],
            },
            {
                "name": self._hover_parameter,
                "select": point_selection
                | {"fields": ["key"], "on": build_event_stream("pointerover", "key"), "clear": pointer_out},
            },
        ]
