"""The adaptive fence chart: the selection probability curve, colored by leading model, with labeled peaks."""

from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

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
from stabviz.charts.text import (
    estimate_text_width,
    format_model_label,
    format_truncated_list,
    truncate_model_terms,
)

WIDTH = 560
HEIGHT = 270
_N_POINTS = 700
_LABEL_SPACING = 15
# The number of pixels by which labels may extend past the panel's right edge.
_MAX_LABEL_OVERFLOW = 110
_CHOSEN_PEAK_PREFIXES = {True: "Chosen: ", False: "Chosen peak, but not the selected model: "}


class _Model(NamedTuple):
    """A model's terms, and whether it also contains the redundant variable."""

    terms: tuple[str, ...]
    contains_redundant: bool


def build_fence_chart(
    curve: pd.DataFrame, peaks: pd.DataFrame, *, notes: Sequence[str] = (), highlight: Sequence[str] = ()
) -> Chart:
    """Build the chart of the leading model's selection probability against the cutoff.

    Parameters
    ----------
    curve : DataFrame
        One row per step of the curve, by increasing cutoff. Columns: cutoff, probability, terms (of the
        leading model) and holds_noise (whether it contains the redundant variable).
    peaks : DataFrame
        One row per peak. The columns of `curve`, and the booleans chosen (this peak sets the cutoff) and
        selected (its model is the selected one).
    """
    # The last step is unbounded, so the axis extends 5% past its start.
    max_cutoff = max(float(np.expm1(1.05 * np.log1p(curve["cutoff"].max()))), 1.0)
    colors = _assign_peak_colors(peaks, highlight)
    points = _sample_curve(curve, peaks, max_cutoff)
    points["colour"] = [_get_model_color(model, colors) for model in _extract_models(points)]
    scale = {"type": "symlog", "domain": [0, max_cutoff], "nice": False}
    x_axis = theme.build_axis(
        "Cutoff: log-likelihood given up (log scale)",
        grid=False,
        values=[0, *theme.compute_log_ticks(1, max_cutoff)],
        format=",~f",
    )
    position = {
        "x": encode_number("cutoff", scale=scale, axis=x_axis),
        "y": theme.encode_probability("probability", "Simulations that pick the leading model"),
    }
    run_encoding = position | {"detail": encode_category("run"), "color": encode_color("colour")}
    run_data = embed_data(_split_color_runs(points))
    tooltip = [
        encode_category("model", title="Leading model"),
        encode_number("cutoff", title="Cutoff", format=",.2f"),
        encode_number("probability", title="Probability", format=".1%"),
    ]
    hover_points = points[::3].assign(
        model=[_format_model(model, 200) for model in _extract_models(points[::3])]
    )
    last_step = curve.iloc[-1]
    end_label = "(forced terms)" if last_step["terms"] else format_model_label(())
    layers = [
        build_layer(
            "area", run_encoding | {"y": position["y"] | {"stack": None}}, run_data, opacity=0.13, aria=False
        ),
        build_layer("line", run_encoding, run_data, strokeWidth=1.8, strokeJoin="round", aria=False),
        build_layer(
            "rule",
            position | {"y": {"value": 0}, "y2": {"value": "height"}, "tooltip": tooltip},
            embed_data(hover_points[["cutoff", "probability", "model"]]),
            strokeWidth=3,
            opacity=0,
            aria=False,
        ),
        build_layer(
            "text",
            position | {"text": encode_category("name")},
            embed_data([{"cutoff": max_cutoff, "probability": last_step["probability"], "name": end_label}]),
            align="left",
            dx=5,
            color=theme.NEUTRAL_COLOR,
        ),
        *_build_peak_layers(peaks, colors, max_cutoff, position, tooltip),
    ]
    legend_note = "Light grey: the leading model holds the noise column. Dark grey: it has no peak."
    if highlight:
        legend_note = f"In colour: the peaks whose model holds {format_truncated_list(highlight)}."
    title = theme.build_title("Adaptive fence", [*notes, legend_note], WIDTH + 60)
    return build_chart(theme.build_panel(layers, WIDTH, HEIGHT, title=title))


def _extract_models(table: pd.DataFrame) -> list[_Model]:
    """Return the model of each row of `table`, from its columns terms and holds_noise."""
    return list(map(_Model, table["terms"], table["holds_noise"].tolist(), strict=True))


def _assign_peak_colors(peaks: pd.DataFrame, highlight: Sequence[str]) -> dict[_Model, str]:
    """Assign palette colors, in order, to the models of `peaks` that lack the redundant variable.

    `peaks` has the columns terms and holds_noise. Models that lack a term of `highlight` are omitted.
    """
    eligible_models = dict.fromkeys(model for model in _extract_models(peaks) if not model.contains_redundant)
    colors = zip(eligible_models, cycle(theme.PALETTE))
    return {model: color for model, color in colors if set(highlight) <= set(model.terms)}


def _get_model_color(model: _Model, colors: dict[_Model, str]) -> str:
    """Return the color of a peak's model, or else gray: light if `model` contains the redundant variable."""
    return colors.get(model, theme.MUTED_COLOR if model.contains_redundant else theme.NEUTRAL_COLOR)


def _sample_curve(curve: pd.DataFrame, peaks: pd.DataFrame, max_cutoff: float) -> pd.DataFrame:
    """Sample `curve`, which can have a million steps, at each peak and about every pixel up to `max_cutoff`.

    `curve` and `peaks` both have the column cutoff. The result has the columns of `curve`.
    """
    cutoffs = np.union1d(np.expm1(np.linspace(0, np.log1p(max_cutoff), _N_POINTS)), peaks["cutoff"])
    cutoffs = cutoffs[cutoffs >= curve["cutoff"].iloc[0]]
    step_indices = np.searchsorted(curve["cutoff"], cutoffs, side="right") - 1
    return curve.iloc[step_indices].assign(cutoff=cutoffs).reset_index(drop=True)


def _split_color_runs(points: pd.DataFrame) -> pd.DataFrame:
    """Number the runs of equal color in the column run, and extend each run to the start of the next.

    `points` has the columns cutoff, probability and colour.
    """
    is_run_start = points["colour"] != points["colour"].shift()
    runs = points[["cutoff", "probability", "colour"]].assign(run=is_run_start.cumsum())
    run_ends = runs.assign(colour=runs["colour"].shift(), run=runs["run"] - 1)[is_run_start][1:]
    return pd.concat([runs, run_ends])


def _format_model(model: _Model, max_length: int) -> str:
    """Format `model` as a sum of terms in about `max_length` characters, plus any redundant variable."""
    terms, contains_redundant = model
    if contains_redundant:
        return f"{format_model_label(terms, max_length)} + {theme.RV_LABEL}" if terms else theme.RV_LABEL
    return format_model_label(terms, max_length)


def _format_peak_label(model: _Model, previous: _Model | None, max_width: float) -> str:
    """Format `model` within `max_width` pixels: in full, else relative to `previous`, else truncated."""
    full_label = _format_model(model, 10_000)
    max_length = int(max_width / 5.8)
    if estimate_text_width([full_label]) <= max_width:
        return full_label
    if previous is not None and not model.contains_redundant and set(model.terms) < set(previous.terms):
        dropped_terms = [term for term in previous.terms if term not in model.terms]
        if previous.contains_redundant:
            dropped_terms.append(theme.RV_LABEL)
        return f"as above, without {format_truncated_list(dropped_terms, max_length - 30)}"
    return _format_model(model, max_length - (25 if model.contains_redundant else 12))


def _build_peak_layers(
    peaks: pd.DataFrame, colors: dict[_Model, str], max_cutoff: float, position: Spec, tooltip: list[Spec]
) -> list[Spec]:
    """Return the layers that mark and label `peaks`, whose columns are as in `build_fence_chart`.

    Each label is one line below the previous one, so that it overlaps no other label or leader line.
    """
    rows = []
    models = _extract_models(peaks)
    terms = truncate_model_terms(peaks["terms"], set().union(*peaks["terms"]))
    truncated_models = list(map(_Model, terms, peaks["holds_noise"].tolist(), strict=True))
    for index, (peak, model) in enumerate(zip(peaks.to_dict("records"), models, strict=True)):
        prefix = _CHOSEN_PEAK_PREFIXES[peak["selected"]] if peak["chosen"] else ""
        max_width = (
            WIDTH * (1 - np.log1p(peak["cutoff"]) / np.log1p(max_cutoff))
            + _MAX_LABEL_OVERFLOW
            - 7 * len(prefix)
        )
        color = _get_model_color(model, colors)
        previous = truncated_models[index - 1] if index else None
        rows.append(
            {field: peak[field] for field in ("cutoff", "probability", "chosen")}
            | {
                "label": prefix + _format_peak_label(truncated_models[index], previous, max_width),
                "model": _format_model(model, 10_000),
                "top": -_LABEL_SPACING * (len(models) - index) - 5,
                "colour": color,
                "ink": theme.compute_text_color(color),
            }
        )
    if not rows:
        return []
    peak_data = embed_data(rows)
    label_encoding = {"x": position["x"], "text": encode_category("label"), "color": encode_color("ink")}
    point_encoding = position | {"color": encode_color("colour"), "tooltip": tooltip}
    chosen_data = embed_data([row for row in rows if row["chosen"]])
    return [
        build_layer(
            "rule", point_encoding, peak_data, y2={"expr": "datum.top"}, strokeDash=[2, 2], aria=False
        ),
        build_layer("circle", point_encoding, peak_data, size=45, opacity=1),
        build_layer("point", position | {"tooltip": tooltip}, chosen_data, **theme.RING_STYLE),
        build_layer(
            "text",
            label_encoding | {"tooltip": tooltip},
            peak_data,
            y={"expr": "datum.top"},
            align="left",
            baseline="top",
            dx=4,
            fontWeight={"expr": "datum.chosen ? 'bold' : 'normal'"},
        ),
    ]
