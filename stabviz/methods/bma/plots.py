"""The charts of a `bma` result: which tables go into each, and their subtitles."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stabviz.charts.bars import MAX_ROWS
from stabviz.charts.posterior import (
    build_model_size_chart,
    build_posterior_inclusion_chart,
    build_top_models_chart,
)
from stabviz.charts.posterior_panels import MAX_PANELS, build_convergence_chart, build_densities_chart
from stabviz.charts.spec import Chart
from stabviz.charts.text import format_truncated_list
from stabviz.charts.theme import assign_term_colors
from stabviz.inputs.model import Design
from stabviz.methods.bma.enumeration import SAMPLE_SIZE
from stabviz.methods.bma.estimates import collect_estimates
from stabviz.methods.bma.exploration import Averaging
from stabviz.methods.common.captions import ChartContext, build_subtitle, resolve_highlighted_terms
from stabviz.methods.common.settings import Names
from stabviz.results.disclosure import build_withheld_notes, find_withheld_columns
from stabviz.results.summary import Diagnostics, Terms
from stabviz.utils.formatting import format_count

KINDS = ("inclusion", "models", "size", "coefficients", "convergence")
MAX_MODELS = 200
_N_POINTS = 160


def build_context(
    design: Design,
    diagnostics: Diagnostics,
    inclusion: pd.DataFrame,
    forced: Terms,
    kind: str,
    highlight: Names,
    run_notes: list[str],
) -> ChartContext:
    """Return the colours and subtitle of a `kind` of chart. `run_notes` describe the priors and sampler."""
    highlighted_terms = resolve_highlighted_terms(highlight, design)
    colors = assign_term_colors(
        design.term_names, _rank_terms(inclusion).index.drop(list(forced)), highlighted_terms
    )
    notes = [*build_subtitle(design, replace(diagnostics, exact=True), None), *run_notes]
    if forced and kind in ("inclusion", "models"):
        notes.append(f"Kept in every model: {format_truncated_list(forced)}.")
    return ChartContext(highlighted_terms, colors, notes)


def plot_inclusion(inclusion: pd.DataFrame, baseline: pd.DataFrame | None, context: ChartContext) -> Chart:
    """Draw the tables of `BmaResult.inclusion` and `BmaResult.baseline`."""
    highlighted_terms, colors, notes = context
    return build_posterior_inclusion_chart(
        inclusion, baseline, colors=colors, notes=notes, highlight=highlighted_terms
    )


def plot_sizes(sizes: pd.DataFrame, context: ChartContext) -> Chart:
    """Draw the table of `BmaResult.sizes`."""
    return build_model_size_chart(sizes, notes=context.notes)


def plot_coefficients(
    design: Design, averaging: Averaging, coefficients: pd.DataFrame, context: ChartContext
) -> Chart:
    """Draw the posterior densities of the rows of `BmaResult.coefficients`."""
    highlighted_terms, colors, notes = context
    withheld = find_withheld_columns(design)
    notes += build_withheld_notes(design, withheld)
    rows = _select_panels(
        coefficients[~withheld], "probability", highlighted_terms, notes, "coefficient", "most probable"
    )
    return build_densities_chart(
        rows, _compute_densities(design, averaging, rows.index), colors=colors, notes=notes
    )


def plot_convergence(
    running_estimates: pd.DataFrame, chain_summary: pd.DataFrame, context: ChartContext
) -> Chart:
    """Draw `running_estimates`, the table of `BmaResult.convergence`.

    `chain_summary` has each free ``term`` with its pooled ``probability``, ``mc_error`` and ``r_hat``.
    """
    highlighted_terms = [term for term in context.highlighted if term in set(chain_summary["term"])]
    rows = _select_panels(
        chain_summary, "mc_error", highlighted_terms, context.notes, "term", "least precise"
    )
    return build_convergence_chart(running_estimates, rows, colors=context.colors, notes=context.notes)


def _rank_terms(inclusion: pd.DataFrame) -> pd.Series:
    """Return the inclusion probabilities by term, in descending order."""
    return inclusion.set_index("term")["probability"].sort_values(ascending=False, kind="stable")


def _select_panels(
    table: pd.DataFrame, by: str, highlighted_terms: list[str], notes: list[str], noun: str, rule: str
) -> pd.DataFrame:
    """Return the rows that get a panel, the highlighted or else the highest, and note any left out."""
    ranked = table.sort_values(by, ascending=False, kind="stable")
    rows = ranked[ranked["term"].isin(highlighted_terms)] if highlighted_terms else ranked.head(MAX_PANELS)
    if len(rows) < len(table):
        notes.append(
            f"Showing the {len(rows)} {'highlighted' if highlighted_terms else rule} "
            f"of {format_count(len(table), noun)}."
        )
    return rows


def plot_models(
    design: Design, averaging: Averaging, inclusion: pd.DataFrame, models: pd.DataFrame, context: ChartContext
) -> Chart:
    """Draw the terms and signs of `models`, the first `MAX_MODELS` rows of `BmaResult.models`."""
    highlighted_terms, _, notes = context
    model_posterior = averaging.model_posterior
    ranked = _rank_terms(inclusion)
    models = models[models["probability"].cumsum() - models["probability"] < 0.99]
    best = averaging.posterior.best.select_models(np.arange(len(models)))
    means = collect_estimates(model_posterior, best, with_sd=False).mean[:, design.intercept :]
    withheld = find_withheld_columns(design)
    means = np.where(withheld, 0.0, means)
    notes += build_withheld_notes(design, withheld, "Signs")
    # The signs of a factor's columns depend on its coding, so it gets none.
    signs = np.array(
        [np.sign(means[:, term.columns[0]]) * (len(term.columns) == 1) for term in design.terms]
    ).T
    signs = np.where(model_posterior.problem.compute_inclusion_mask(best.models), signs, np.nan)
    shown = ranked[(np.arange(len(ranked)) < MAX_ROWS) | ranked.index.isin(highlighted_terms)]
    coverage = f"{100 * models['probability'].sum():.3g}%"
    notes.append(
        f"Showing the best {format_count(len(models), 'model')}, with {coverage} of the probability."
    )
    if len(shown) < len(ranked):
        notes.append(f"Showing the highest {len(shown)} of {len(ranked):,} terms.")
    return build_top_models_chart(
        models,
        pd.DataFrame(signs, columns=design.term_names),
        shown,
        notes=notes,
        highlight=highlighted_terms,
    )


def _compute_densities(design: Design, averaging: Averaging, columns: pd.Index) -> pd.DataFrame:
    sample = averaging.posterior.sample.draw_subsample(SAMPLE_SIZE // 2)
    estimates = collect_estimates(averaging.model_posterior, sample)
    curves = []
    for column in columns:
        values, density = estimates.compute_density(design.intercept + column, sample.mass, _N_POINTS)
        curves.append(pd.DataFrame({"column": design.columns[column], "value": values, "density": density}))
    return pd.concat(curves) if curves else pd.DataFrame(columns=["column", "value", "density"])
