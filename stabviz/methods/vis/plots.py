"""The charts of a `vis` result: which tables go into each, and the subtitle."""

import pandas as pd

from stabviz.charts.inclusion import build_inclusion_chart, rank_terms
from stabviz.charts.loss import build_loss_chart
from stabviz.charts.model_space import MAX_MODELS
from stabviz.charts.ranks import build_rank_interval_chart
from stabviz.charts.spec import Chart
from stabviz.charts.stability import build_stability_chart
from stabviz.charts.theme import assign_term_colors
from stabviz.methods.common.captions import (
    ChartContext,
    build_subtitle,
    drop_forced_terms,
    get_loss_title,
    resolve_highlighted_terms,
)
from stabviz.methods.common.diagnostic_plots import SINGLE_PENALTY_KINDS
from stabviz.methods.common.selection_result import SelectionResult
from stabviz.methods.common.settings import Names
from stabviz.utils.formatting import format_count

KINDS = ("inclusion", "loss", "stability", *SINGLE_PENALTY_KINDS, "ranks")
_MIN_SIZE_RANGE = 30


def build_context(result: SelectionResult, curves: pd.DataFrame, kind: str, highlight: Names) -> ChartContext:
    """Return the colours and subtitle of a `kind` of chart. `curves` is the whole inclusion table."""
    design = result.design
    highlighted_terms = resolve_highlighted_terms(highlight, design)
    forced = result.settings.force_in
    ranked_terms = [term for term in rank_terms(curves, result.named_penalties).index if term not in forced]
    colors = assign_term_colors(design.term_names, ranked_terms, highlighted_terms)
    notes = build_subtitle(design, result.diagnostics, None if kind == "loss" else "resample")
    if kind == "loss" and not highlighted_terms:  # The loss chart always groups the models by some term.
        highlighted_terms = ranked_terms[:1]
    return ChartContext(highlighted_terms, colors, notes)


def plot_inclusion(result: SelectionResult, curves: pd.DataFrame, context: ChartContext) -> Chart:
    """Draw `curves`, the whole inclusion table."""
    return build_inclusion_chart(
        curves,
        result.baseline() if result.settings.redundant else None,
        presets=result.named_penalties,
        colors=context.colors,
        notes=context.notes,
        highlight=context.highlighted,
        forced=result.settings.force_in,
    )


def plot_ranks(ranks: pd.DataFrame, context: ChartContext) -> Chart:
    """Draw the table of `VisResult.ranks`."""
    return build_rank_interval_chart(
        ranks, colors=context.colors, notes=context.notes, highlight=context.highlighted
    )


def plot_loss(
    result: SelectionResult, subsets: pd.DataFrame, selected: pd.DataFrame, context: ChartContext
) -> Chart:
    """Draw the loss of `subsets`, and of `selected`, which has a row for each named penalty.

    After an inexact search, `subsets` may lack a selected model.
    """
    presets = result.named_penalties
    criterion_names = pd.Series(list(presets)).groupby(selected["terms"], sort=False).agg(" and ".join)
    selected = selected.drop_duplicates("terms").assign(selected_by=list(criterion_names))
    table = pd.concat([selected, subsets], ignore_index=True).drop_duplicates("terms")
    table = table.assign(
        **{name.lower(): table["loss"] + penalty * table["size"] for name, penalty in presets.items()}
    )
    highlighted_terms, colors, notes = context
    models, colors = drop_forced_terms(table, colors, result.settings.force_in, highlighted_terms, notes)
    axis_title = get_loss_title(result.design)
    return build_loss_chart(
        models, colors=colors, notes=notes, highlight=highlighted_terms, loss_title=axis_title
    )


def plot_stability(result: SelectionResult, context: ChartContext) -> Chart:
    """Draw how often each model is the best of its size."""
    highlighted_terms, colors, notes = context
    table = _select_frequent_models(result, notes)
    models, colors = drop_forced_terms(table, colors, result.settings.force_in, highlighted_terms, notes)
    axis_title = get_loss_title(result.design)
    return build_stability_chart(
        models, colors=colors, notes=notes, highlight=highlighted_terms, loss_title=axis_title
    )


def _select_frequent_models(result: SelectionResult, notes: list[str]) -> pd.DataFrame:
    """Return the most frequent best models of each size, up to `MAX_MODELS`; append omissions to `notes`."""
    # Each model costs a fit, and a wide design can have 100,000 distinct best models.
    top = max(1, MAX_MODELS // (len(result.design.columns) + 1))
    models = result.models(top=top)
    probabilities = models.groupby("size")["probability"]
    if ((probabilities.size() == top) & (probabilities.sum() < 1 - 1e-9)).any():
        notes.append(f"Showing the {format_count(top, 'most frequent model')} of each size.")
    # No model is stable far above the size that BIC selects, and those sizes would compress the size axis.
    sizes = models["size"]
    bic = models["loss"] + result.resolve_penalty("bic") * sizes
    max_size = max(sizes.min() + _MIN_SIZE_RANGE, 2 * sizes[bic.idxmin()])
    if sizes.max() > max_size:
        notes.append(f"Showing sizes up to {max_size:,} of {sizes.max():,}.")
    return models[sizes <= max_size]
