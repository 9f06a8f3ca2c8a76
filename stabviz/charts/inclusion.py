"""The inclusion chart: probability curves against the penalty, linked to a ranking at one penalty."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from stabviz.charts import theme
from stabviz.charts.band import BAND_NOTE, NOISE_LIMIT_NOTE, PARENT_TERM_NOTE, build_baseline_layers
from stabviz.charts.bars import build_bar_layers, encode_row_position
from stabviz.charts.controls import PenaltyControls
from stabviz.charts.curve_labels import (
    build_inline_label_layers,
    build_margin_label_layers,
    find_inline_label_positions,
)
from stabviz.charts.penalties import convert_penalties_to_pixels
from stabviz.charts.spec import (
    Chart,
    Spec,
    build_chart,
    build_layer,
    embed_data,
    encode_category,
    encode_number,
)
from stabviz.charts.text import format_truncated_list, truncate_labels
from stabviz.utils.arrays import FloatArray

MAX_CURVES = 60
_MAX_LABELS = 20
_BAR_WIDTH = 130
_COLUMN_WIDTH = 44
# Curves that end below this probability are indistinguishable at the right edge.
_MIN_END_PROBABILITY = 0.03
_VERDICTS = [
    "within noise",
    "within noise (borderline)",
    "above noise (borderline)",
    "above noise",
    "not judged",
]
# Verdict codes are indices into _VERDICTS.
_BORDERLINE_CODES = [1, 2]
_MIN_ABOVE_CODE = 2
_NO_VERDICT_CODE = 4


def rank_terms(curves: pd.DataFrame, presets: Mapping[str, float], min_probability: float = 0.0) -> pd.Series:
    """Rank the terms, strongest first, and flag those that are above the baseline at some preset penalty.

    Parameters
    ----------
    curves : DataFrame
        One row per term and penalty. Columns: term, penalty, probability and above_baseline.
    min_probability
        The inclusion probability that a flagged term must also reach at that preset.

    Returns
    -------
    Series of bool
        The flags, indexed by term in rank order. A missing verdict counts as above the baseline.
    """
    grid = np.unique(curves["penalty"])
    preset_rows = curves[
        curves["penalty"].isin([grid[np.abs(grid - penalty).argmin()] for penalty in presets.values()])
    ]
    is_above = preset_rows["above_baseline"].astype("boolean").fillna(True).astype(bool)
    is_above &= preset_rows["probability"] >= min_probability
    terms = pd.DataFrame(
        {
            "above": is_above.groupby(preset_rows["term"], sort=False).any(),
            "mean_at_presets": preset_rows.groupby("term", sort=False)["probability"].mean(),
            "mean_overall": curves.groupby("term", sort=False)["probability"].mean(),
        }
    )
    return terms.sort_values(["above", "mean_at_presets", "mean_overall"], ascending=False)["above"]


def build_inclusion_chart(
    curves: pd.DataFrame,
    baseline: pd.DataFrame | None,
    *,
    presets: Mapping[str, float],
    colors: Mapping[str, str],
    title: str = "Variable inclusion",
    notes: Sequence[str] = (),
    highlight: Collection[str] = (),
    forced: Collection[str] = (),
    log: bool = False,
    min_probability: float = 0.0,
) -> Chart:
    """Build the chart of each term's inclusion probability against the penalty.

    Parameters
    ----------
    curves : DataFrame
        One row per term and penalty, on a common grid. Columns: term, penalty, probability, baseline_upper
        and above_baseline; optionally borderline and judged_probability.
    baseline : DataFrame or None
        One row per penalty. Columns: penalty, lower, median and upper.
    presets
        The penalties to mark, by name; at least one. The slider starts at the last.
    forced
        The terms in every model. They are listed instead of drawn, unless highlighted or all are forced.
    log
        Whether the penalty axis is logarithmic.
    min_probability
        A curve is colored if at some preset it is above the baseline and reaches this probability.
    """
    is_above = rank_terms(curves, presets, min_probability)
    hidden_terms = [term for term in forced if term not in highlight] if len(forced) < len(is_above) else []
    is_above = is_above.drop(hidden_terms)
    shown_terms = [*highlight, *is_above.index.drop(list(highlight))][: max(MAX_CURVES, len(highlight))]
    emphasized_terms = list(highlight) or [term for term in shown_terms if is_above[term]][:_MAX_LABELS]
    labeled_terms = shown_terms if len(shown_terms) <= _MAX_LABELS else emphasized_terms[:_MAX_LABELS]

    controls = PenaltyControls(np.unique(curves["penalty"]), presets, log)
    terms = _build_term_rows(curves, shown_terms, controls)
    terms["strong"] = terms["term"].isin(emphasized_terms)
    terms["colour"] = terms["term"].map(colors)
    terms["stroke"] = terms["colour"].where(terms["strong"], theme.MUTED_COLOR)
    # Curves are drawn in row order, so reversing the rows puts the strongest terms on top.
    rows = embed_data(terms[::-1])

    notes = list(notes)
    if baseline is not None:
        color_criterion = "highlighted" if highlight else f"above noise at {' or '.join(presets)}"
        if not highlight and min_probability:
            color_criterion += f", and in {min_probability:.0%} of resamples there"
        if not highlight and is_above.sum() > len(emphasized_terms):
            color_criterion += f" (the strongest {len(emphasized_terms)} of {is_above.sum():,})"
        notes.append(f"{BAND_NOTE} In colour: terms {color_criterion}.")
        is_borderline = np.isin(
            np.stack(list(terms["verdicts"]))[:, list(controls.preset_indices.values())], _BORDERLINE_CODES
        )
        borderline_note = " † Borderline." if is_borderline.any() else ""
        notes.append(f"{NOISE_LIMIT_NOTE} Bold: above it.{borderline_note}")
    if terms["judged"].map(len).any():
        notes.append(PARENT_TERM_NOTE)
    if hidden_terms:
        notes.append(f"Kept in every model, and not drawn: {format_truncated_list(hidden_terms)}.")
    if len(labeled_terms) < len(is_above):
        count_text = (
            f"{len(shown_terms)} of {len(is_above):,}"
            if len(shown_terms) < len(is_above)
            else f"all {len(shown_terms)}"
        )
        notes.append(
            f"Showing {count_text} terms, with {len(labeled_terms)} named and the top {_MAX_LABELS} ranked."
        )
    curve_panel_layers = _build_curve_layers(rows, baseline, controls) + _build_label_layers(
        terms, len(labeled_terms), baseline, controls
    )
    return build_chart(
        {
            "hconcat": [
                theme.build_panel(curve_panel_layers),
                _build_ranking_panel(terms, rows, controls, bool(highlight), min_probability),
            ],
            "params": controls.build_variables(),
            "spacing": 18,
            "title": theme.build_title(title, notes, 760),
        }
    )


def _build_term_rows(curves: pd.DataFrame, shown_terms: list[str], controls: PenaltyControls) -> pd.DataFrame:
    """Pivot `curves` to one row per term with array cells, which is a tenth of the size of long format.

    Parameters
    ----------
    curves : DataFrame
        As in `build_inclusion_chart`.

    Returns
    -------
    DataFrame
        Columns: chart (its id), key (the row index), term and label; and, as arrays over the penalty grid,
        curve (probabilities), limits (noise limits), verdicts (codes) and judged (probabilities without the
        term's interactions, or empty if they equal curve).
    """
    long_table = curves[curves["term"].isin(shown_terms)].drop_duplicates(["term", "penalty"])
    long_table = long_table.set_index(["term", "penalty"]).reindex(
        pd.MultiIndex.from_product([shown_terms, controls.grid])
    )

    def build_matrix(column: str, fill_value: float = np.nan) -> FloatArray:
        cells = (
            long_table.reindex(columns=[column])[column]
            .astype("Float64")
            .to_numpy(float, na_value=fill_value)
        )
        return cells.reshape(len(shown_terms), -1).round(4)

    probabilities = build_matrix("probability")
    judged_probabilities = build_matrix("judged_probability")
    above = build_matrix("above_baseline")
    borderline = build_matrix("borderline", 0)
    verdicts = np.where(np.isnan(above), _NO_VERDICT_CODE, np.where(above == 1, 3 - borderline, borderline))
    return pd.DataFrame(
        {
            "chart": controls.chart_id,
            "key": range(len(shown_terms)),
            "term": shown_terms,
            "label": truncate_labels(shown_terms),
            "curve": list(probabilities),
            "limits": list(build_matrix("baseline_upper")),
            "verdicts": list(verdicts.astype(int)),
            "judged": [
                judged_curve if (np.abs(judged_curve - curve) > 0).any() else []
                for judged_curve, curve in zip(judged_probabilities, probabilities, strict=True)
            ],
        }
    )


def _build_preset_tooltip(controls: PenaltyControls) -> tuple[list[Spec], list[Spec]]:
    """Return the transforms and the tooltip that give a term's probability and verdict at each preset."""
    transforms = []
    tooltip = [encode_category("term", title="Term")]
    for name, index in controls.preset_indices.items():
        expression = (
            f"format(datum.curve[{index}], '{theme.PERCENT_FORMAT}') + ', ' "
            f"+ {_VERDICTS}[datum.verdicts[{index}]]"
        )
        transforms.append({"calculate": expression, "as": f"at_{index}"})
        tooltip.append(encode_category(f"at_{index}", title=name))
    return transforms, tooltip


def _build_curve_layers(rows: Spec, baseline: pd.DataFrame | None, controls: PenaltyControls) -> list[Spec]:
    """Return the layers of the baseline, the presets, the curves and their wide, transparent hover targets.

    `rows` is the embedded table of `_build_term_rows`. `baseline` has penalty, lower, median and upper.
    """
    tooltip_transforms, tooltip = _build_preset_tooltip(controls)
    flatten_transforms = [
        *tooltip_transforms,
        {"calculate": controls.grid_parameter, "as": "penalty"},
        {"flatten": ["penalty", "curve"], "as": ["penalty", "probability"]},
    ]
    position = {
        "x": controls.encode_penalty(),
        "y": theme.encode_probability("probability", "Inclusion probability"),
    }
    position["detail"] = encode_category("key")
    opacity_encoding = {"opacity": controls.encode_hover_opacity()}
    stroke = {"expr": f"{controls.is_hovered} ? datum.colour : datum.stroke"}
    muted_width = 1 if len(rows["values"]) <= _MAX_LABELS else 0.6
    stroke_width = {"expr": f"{controls.is_hovered} ? 3 : datum.strong ? 1.8 : {muted_width}"}
    lines = build_layer(
        "line",
        position | opacity_encoding,
        stroke=stroke,
        strokeWidth=stroke_width,
        strokeJoin="round",
        aria=False,
    )
    hover_targets = build_layer("line", position | {"tooltip": tooltip}, strokeWidth=9, opacity=0, aria=False)
    baseline_layers = []
    if baseline is not None:
        baseline_layers = build_baseline_layers(
            embed_data(
                baseline[["penalty", "lower", "median", "upper"]].round({"lower": 4, "median": 4, "upper": 4})
            ),
            encode_number("penalty"),
        )
    return [
        *baseline_layers[:1],
        *controls.build_layers(),
        {"data": rows, "transform": flatten_transforms, "layer": [lines, hover_targets]},
        *baseline_layers[1:],
    ]


def _build_label_layers(
    terms: pd.DataFrame, n_labels: int, baseline: pd.DataFrame | None, controls: PenaltyControls
) -> list[Spec]:
    """Label the first `n_labels` curves in the right margin or, if several end near zero, inline.

    Parameters
    ----------
    terms : DataFrame
        The columns of `_build_term_rows`, and strong (whether emphasized) and stroke (the curve's color).
    baseline : DataFrame or None
        Columns: penalty and median.
    """
    grid = controls.grid
    curves = np.stack(list(terms["curve"]))
    labels = terms[["chart", "key", "term", "label", "stroke"]].assign(end=curves[:, -1]).head(n_labels)
    ends_near_zero = labels["end"] < _MIN_END_PROBABILITY
    labels["tied"] = ~ends_near_zero | (ends_near_zero.sum() <= 2)
    is_emphasized = terms["strong"].to_numpy()
    inline_candidates = labels["label"][~labels["tied"]].to_dict()
    if baseline is not None:
        median = np.interp(grid, baseline["penalty"], baseline["median"])
        curves = np.vstack([curves, median])
        is_emphasized = np.r_[is_emphasized, True]
        description = "The median of many variables of pure noise"
        baseline_label = {
            "term": description,
            "label": theme.RV_LABEL,
            "stroke": theme.TEXT_COLOR,
            "end": median[-1],
            "tied": True,
        }
        labels = pd.concat([labels, pd.DataFrame([baseline_label])], ignore_index=True)
    layers = []
    penalty_x = convert_penalties_to_pixels(grid, grid, controls.log)
    if positions := find_inline_label_positions(
        inline_candidates, curves, is_emphasized, penalty_x, penalty_x[list(controls.preset_indices.values())]
    ):
        penalty_indices, sides = np.transpose(list(positions.values()))
        inline_labels = labels.loc[list(positions)].assign(
            penalty=grid[penalty_indices], height=curves[list(positions), penalty_indices], side=sides
        )
        layers = build_inline_label_layers(inline_labels, opacity=controls.encode_hover_opacity())
    return layers + build_margin_label_layers(
        labels.drop(list(positions)), grid[-1], 1, 0, 1, opacity=controls.encode_hover_opacity()
    )


def _build_ranking_panel(
    terms: pd.DataFrame, rows: Spec, controls: PenaltyControls, has_highlight: bool, min_probability: float
) -> Spec:
    """Return the panel that ranks terms at the slider's penalty, with a column of probabilities per preset.

    Parameters
    ----------
    terms : DataFrame
        The columns of `_build_term_rows`, and strong (whether emphasized) and colour.
    rows
        `terms` as an embedded data source.
    """
    n_rows = min(len(terms), _MAX_LABELS)
    slider_index = controls.index_parameter
    row_height = min(theme.HEIGHT / n_rows, 33)
    tooltip_transforms, tooltip = _build_preset_tooltip(controls)
    exceeds_thresholds = (
        f"datum.verdicts[{slider_index}] >= {_MIN_ABOVE_CODE} && "
        f"datum.curve[{slider_index}] >= {min_probability}"
    )
    is_colored = "datum.strong" if has_highlight else exceeds_thresholds
    fields = {
        "value": f"datum.curve[{slider_index}]",
        "noise": f"datum.limits[{slider_index}]",
        "alone": f"datum.judged[{slider_index}]",
        "verdict": f"{_VERDICTS}[datum.verdicts[{slider_index}]]",
        "fill": f"{is_colored} ? datum.colour : '{theme.MUTED_COLOR}'",
        "ink": f"{is_colored} ? '{theme.TEXT_COLOR}' : '{theme.SECONDARY_TEXT_COLOR}'",
    }
    ranking_transforms = [
        *tooltip_transforms,
        *({"calculate": expression, "as": field} for field, expression in fields.items()),
        {
            "window": [{"op": "row_number", "as": "rank"}],
            "sort": [{"field": "value", "order": "descending"}, {"field": "key"}],
        },
        {"filter": f"datum.rank <= {n_rows}"},
    ]
    tooltip.append(encode_number("value", title="At this penalty", format=theme.PERCENT_FORMAT))
    if np.any(np.stack(list(terms["verdicts"])) != _NO_VERDICT_CODE):
        tooltip += [
            encode_number("noise", title="Noise reaches", format=theme.PERCENT_FORMAT),
            encode_category("verdict", title="Verdict"),
        ]
    y = encode_row_position(n_rows, terms["label"].tolist())
    x = theme.encode_probability("value", "Inclusion probability", values=[0, 0.5, 1])
    layers = build_bar_layers(x, y, min(row_height, 22), tooltip, opacity=controls.encode_hover_opacity())
    if terms["judged"].map(len).any():
        diamond_encoding = {
            "x": encode_number("alone"),
            "y": y,
            "tooltip": encode_number("alone", format=theme.PERCENT_FORMAT),
        }
        layers.append(build_layer("point", diamond_encoding, None, shape="diamond", **theme.OPEN_POINT_STYLE))
    for column, preset_index in enumerate(controls.preset_indices.values(), 1):
        verdict = f"datum.verdicts[{preset_index}]"
        is_above = f"{verdict} >= {_MIN_ABOVE_CODE} && {verdict} != {_NO_VERDICT_CODE}"
        cell_encoding = {
            "x": {"value": _BAR_WIDTH + column * _COLUMN_WIDTH},
            "y": y,
            "opacity": controls.encode_hover_opacity(),
        }
        text_color = {
            "expr": f"{verdict} >= {_MIN_ABOVE_CODE} ? '{theme.TEXT_COLOR}' : '{theme.SECONDARY_TEXT_COLOR}'"
        }
        value_text = {"expr": f"format(datum.curve[{preset_index}], '{theme.PERCENT_FORMAT}')"}
        dagger = {"expr": f"indexof({_BORDERLINE_CODES}, {verdict}) >= 0 ? '†' : ''"}
        font_weight = {"expr": f"{is_above} ? 'bold' : 'normal'"}
        layers += [
            build_layer(
                "text",
                cell_encoding,
                text=value_text,
                fontWeight=font_weight,
                color=text_color,
                align="right",
            ),
            build_layer("text", cell_encoding, text=dagger, color=text_color, align="left", dx=1),
        ]
    body = {"data": rows, "transform": ranking_transforms, "layer": layers}
    return theme.build_panel(
        [body, *controls.build_header_layers(_BAR_WIDTH, _COLUMN_WIDTH)], _BAR_WIDTH, row_height * n_rows
    )
