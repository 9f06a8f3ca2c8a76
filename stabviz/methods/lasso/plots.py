"""The charts of a `bootstrap_lasso` result: which tables go into each, and their subtitles."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.charts.coefficient_path import build_coefficient_path_chart
from stabviz.charts.inclusion import build_inclusion_chart, rank_terms
from stabviz.charts.model_space import MAX_MODELS
from stabviz.charts.spec import Chart
from stabviz.charts.stability import build_stability_chart
from stabviz.charts.theme import TEXT_COLOR, assign_term_colors
from stabviz.charts.validation import build_cross_validation_chart
from stabviz.inputs.model import Design
from stabviz.methods.common.captions import ChartContext, build_subtitle, drop_forced_terms, get_loss_title
from stabviz.methods.common.diagnostic_plots import SINGLE_PENALTY_KINDS
from stabviz.methods.common.selection_result import SelectionResult
from stabviz.methods.lasso.path import Path
from stabviz.methods.lasso.summary import describe_expected_false_positives
from stabviz.methods.lasso.validation import N_FOLDS, RULES
from stabviz.results.disclosure import build_withheld_notes, find_withheld_columns
from stabviz.utils.arrays import FloatArray
from stabviz.utils.formatting import format_count

KINDS = ("inclusion", "stability", "path", "cv", *SINGLE_PENALTY_KINDS)
_MAX_SIZES = 30
_MAJORITY = 0.5
# Fractions of only a few resamples would draw large bubbles that mean nothing.
_MIN_RESAMPLE_FRACTION = 0.1


def build_notes(result: SelectionResult, kind: str, penalty_name: str) -> list[str]:
    """Return the subtitle of a `kind` of chart, with `penalty_name` unless that is the plain lasso."""
    notes = build_subtitle(result.design, result.diagnostics, None if kind in ("path", "cv") else "resample")
    if penalty_name != "lasso":
        notes[0] += f" {penalty_name.capitalize()}."
    return notes


def build_context(result: SelectionResult, highlighted_terms: list[str], notes: list[str]) -> ChartContext:
    """Return the context of a chart that colours terms."""
    marked = pd.concat(map(result.inclusion, RULES))
    leading = rank_terms(marked, result.named_penalties, _get_min_probability(result))
    leading = leading.drop(list(result.settings.force_in))
    colors = assign_term_colors(result.design.term_names, leading.index, highlighted_terms)
    return ChartContext(highlighted_terms, colors, notes)


def _get_min_probability(result: SelectionResult) -> float:
    """Return the inclusion probability that a term needs for a colour."""
    # Among many terms, a few per cent of them are false positives, and would clutter the chart.
    return _MAJORITY if describe_expected_false_positives(result) else 0.0


def plot_validation(result: SelectionResult, errors: pd.DataFrame, notes: list[str]) -> Chart:
    """Draw `errors`, the table of `LassoResult.cv`."""
    design = result.design
    sizes = ", ".join(f"{format_count(len(result.selected(rule)), 'term')} at {rule}" for rule in RULES)
    notes.append(f"{N_FOLDS} folds; the ribbon is one standard error. The lasso selects {sizes}.")
    title = design.family.mean_deviance_title
    return build_cross_validation_chart(
        errors, presets=result.named_penalties, error_title=title, notes=notes
    )


def plot_inclusion(result: SelectionResult, context: ChartContext) -> Chart:
    """Draw the inclusion curves."""
    return build_inclusion_chart(
        result.inclusion(),
        result.baseline() if result.settings.redundant else None,
        presets=result.named_penalties,
        colors=context.colors,
        title="Lasso inclusion",
        notes=context.notes + describe_expected_false_positives(result),
        highlight=context.highlighted,
        forced=result.settings.force_in,
        log=True,
        min_probability=_get_min_probability(result),
    )


def plot_stability(result: SelectionResult, models: pd.DataFrame, context: ChartContext) -> Chart:
    """Draw `models`, which are rows of `LassoResult.models`."""
    highlighted_terms, colors, notes = context
    models, colors = drop_forced_terms(models, colors, result.settings.force_in, highlighted_terms, notes)
    return build_stability_chart(
        models,
        colors=colors,
        notes=notes,
        highlight=highlighted_terms,
        loss_title=get_loss_title(result.design),
        probability_description="how often a model is the first of its size on the path",
    )


def plot_path(result: SelectionResult, path: Path, penalties: FloatArray, context: ChartContext) -> Chart:
    """Draw `path`, the solutions on the original data at the descending `penalties`."""
    highlighted_terms, colors, notes = context
    design = result.design
    forced = result.settings.force_in
    presets = result.named_penalties
    unhighlighted_forced = [term for term in forced if term not in highlighted_terms]
    withheld = find_withheld_columns(design)
    notes += build_withheld_notes(design, withheld)
    effects = _compute_term_effects(design, path, highlighted_terms, withheld).set_axis(penalties, axis=1)
    colors = colors | dict.fromkeys(unhighlighted_forced, TEXT_COLOR)
    notes.append(
        f"In colour: {'terms highlighted' if highlighted_terms else 'up to ten terms selected at min'}."
    )
    if unhighlighted_forced and not highlighted_terms:
        notes.append("In black: terms kept in every model.")
    if any(len(term.columns) > 1 for term in design.terms):
        notes.append("A term with several columns is drawn as the length of its coefficients.")
    return build_coefficient_path_chart(
        effects,
        presets=presets,
        colors=colors,
        emphasized_terms=highlighted_terms or result.selected("min"),
        notes=notes,
    )


def select_drawn_models(model_counts: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Return the rows of `model_counts` to fit and draw, and add to `notes` what is left out."""
    common = model_counts[
        model_counts["n_resamples"] >= _MIN_RESAMPLE_FRACTION * model_counts["n_resamples"].max()
    ]
    sizes = common["size"].unique()[:_MAX_SIZES]
    top = MAX_MODELS // len(sizes)
    shown = common[common["size"].isin(sizes)].groupby("size").head(top)
    if len(shown) < len(model_counts):
        notes.append(f"Showing the common sizes up to {sizes[-1]}, and at most {top} models of each.")
    return shown


def _compute_term_effects(
    design: Design, original: Path, highlighted_terms: list[str], withheld: NDArray[np.bool_]
) -> pd.DataFrame:
    """Return the standardised coefficients of the `highlighted_terms`, then of those that stay in longest."""
    names = np.array(design.term_names, object)
    first = int(design.intercept)
    by_column = pd.DataFrame(
        original.coefs[:, first:].T, names[original.lasso.column_term_index[original.columns[first:]]]
    )
    by_column = by_column[~withheld[original.columns[first:] - first]]
    withheld_terms = {term.name for term in design.terms if withheld[term.columns].all()}
    highlighted_terms = [term for term in highlighted_terms if term not in withheld_terms]
    effects = by_column.groupby(level=0, sort=False).first()
    is_grouped = by_column.index.duplicated(keep=False)
    effects.update(np.sqrt((by_column[is_grouped] ** 2).groupby(level=0).sum()))
    active_counts = (effects != 0).sum(axis=1).sort_values(ascending=False, kind="stable")
    order = list(dict.fromkeys([*highlighted_terms, *active_counts.index[active_counts > 0]]))
    return effects.reindex(order, fill_value=0.0)
