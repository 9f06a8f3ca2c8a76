"""Layers and legend text for the baseline: the null distribution given by the redundant variables."""

from stabviz.charts.spec import Spec, build_layer, encode_number
from stabviz.charts.theme import BAND_COLOR, RV_DASH, SECONDARY_TEXT_COLOR, TEXT_COLOR

BAND_NOTE = "Grey band: where 90% of pure-noise variables fall."
NOISE_LIMIT_NOTE = "Tick: the term's noise limit, which about 5% of noise terms like it pass."
PARENT_TERM_NOTE = "Diamond: judged without its interactions."


def build_baseline_layers(rows: Spec, x: Spec) -> list[Spec]:
    """Return two layers along `x`: the baseline band and its dashed median line.

    `rows` is a data source with the fields lower, median and upper.
    """
    return [
        build_layer(
            "area",
            {"x": x, "y": encode_number("lower"), "y2": {"field": "upper"}},
            rows,
            color=BAND_COLOR,
            aria=False,
        ),
        build_layer(
            "line",
            {"x": x, "y": encode_number("median")},
            rows,
            color=TEXT_COLOR,
            strokeDash=RV_DASH,
            strokeWidth=1.2,
        ),
    ]


def build_noise_limit_layers(x: Spec, y: Spec, height: float) -> tuple[Spec, Spec]:
    """Return the layers that mark each row's noise limit `x`: a band behind its bar and a tick in front."""
    band = build_layer(
        "bar", {"x": x, "x2": {"datum": 0}, "y": y}, color=BAND_COLOR, size=height, orient="horizontal"
    )
    tick = build_layer(
        "tick",
        {"x": x, "y": y},
        color=SECONDARY_TEXT_COLOR,
        size=height,
        thickness=1,
        opacity=1,
        orient="vertical",
    )
    return band, tick
