"""Small multiples: a grid with one panel for each coefficient or term."""

from collections.abc import Sequence

from stabviz.charts import theme
from stabviz.charts.spec import Chart, Spec, build_chart, build_layer, embed_data, encode_number
from stabviz.charts.text import replace_minus_signs
from stabviz.utils.arrays import FloatArray

_WIDTH = 190
_HEIGHT = 90
_PANEL_SPACING = 58
_PANELS_PER_ROW = 3


def encode_value_axis(values: FloatArray) -> Spec:
    """Encode the field ``value`` on an axis that spans zero and `values`."""
    low = values.min(initial=0)
    high = values.max(initial=0)
    margin = 0.05 * (high - low) or 1
    tick_options = {"grid": False, "labelFlush": False, **theme.build_tick_options(20 * margin, 4)}
    scale = {"domain": [low - margin, high + margin], "nice": False}
    return encode_number("value", scale=scale, axis=theme.build_axis(None, **tick_options))


def build_titled_panel(layers: list[Spec], title: str, subtitle: str) -> Spec:
    """Return one panel of the grid, with its `title` and a one-line `subtitle` of statistics."""
    title_style = {
        "fontSize": 11,
        "offset": 6,
        "subtitlePadding": 2,
        "frame": "group",
        "limit": _WIDTH + _PANEL_SPACING - 8,
    }
    # Without the trailing space, Vega fails on a title that is a JavaScript object key, such as
    # "constructor".
    return theme.build_panel(
        layers,
        _WIDTH,
        _HEIGHT,
        title=theme.build_title(f"{title} ", [replace_minus_signs(subtitle)]) | title_style,
    )


def build_grid_chart(panels: list[Spec], title: str, notes: Sequence[str]) -> Chart:
    """Build a chart of `panels` arranged in rows, under one title."""
    # Flush bounds align the panels regardless of the widths of their labels.
    rows = [
        {"hconcat": panels[start : start + _PANELS_PER_ROW], "spacing": _PANEL_SPACING, "bounds": "flush"}
        for start in range(0, len(panels), _PANELS_PER_ROW)
    ]
    if not rows:  # Vega-Lite needs a view to put the title on.
        rows = [
            theme.build_panel(
                [build_layer("text", {}, embed_data([{}]), text="Nothing to show")], _WIDTH, _HEIGHT
            )
        ]
    return build_chart({"vconcat": rows, "spacing": 16, "title": theme.build_title(title, notes, 680)})
