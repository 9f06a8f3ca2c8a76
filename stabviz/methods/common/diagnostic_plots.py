"""Prepare the data of the coefficient and pair charts of `vis` and `bootstrap_lasso`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
lazy from scipy.cluster.hierarchy import leaves_list, linkage

from stabviz.charts.coefficients import MAX_PANELS, build_coefficients_chart
from stabviz.charts.pairs import MAX_TERMS, build_pairs_chart
from stabviz.charts.spec import Chart
from stabviz.charts.theme import MUTED_COLOR
from stabviz.inference.pairs import build_pair_table
from stabviz.methods.common.captions import ChartContext
from stabviz.methods.common.selection_result import SelectionResult
from stabviz.methods.common.settings import Penalty
from stabviz.results.disclosure import build_withheld_notes, find_withheld_columns, find_withheld_terms
from stabviz.utils.arrays import FloatArray

SINGLE_PENALTY_KINDS = ("coefficients", "pairs")
_N_BINS = 20
_MAX_SUBSTITUTE_PAIRS = 6
_MAX_UNSELECTED_LEVELS = 2


def check_penalty_applies(kind: str, penalty: Penalty | None) -> None:
    """Raise if `penalty` is given for a `kind` of chart that would ignore it."""
    if penalty is not None and kind not in SINGLE_PENALTY_KINDS:
        raise ValueError(
            f"penalty applies to the 'coefficients' and 'pairs' charts, not to {kind!r}. Leave it out."
        )


def plot_at_penalty(
    result: SelectionResult,
    kind: str,
    penalty: Penalty | None,
    context: ChartContext,
) -> Chart:
    """Draw one of `SINGLE_PENALTY_KINDS`, by default at the first named penalty, with any highlights."""
    highlighted_terms, colors, notes = context
    named_penalties = result.named_penalties
    value = next(iter(named_penalties.values())) if penalty is None else result.resolve_penalty(penalty)
    names = [name for name, named_value in named_penalties.items() if named_value == value]
    penalty_label = f"{' and '.join(names)} (λ = {value:.3g})" if names else f"λ = {value:.3g}"
    if kind == "pairs":
        return _plot_pairs(result, value, highlighted_terms, f"Joint inclusion at {penalty_label}", notes)
    if highlighted_terms:
        colors = dict.fromkeys(colors, MUTED_COLOR) | {term: colors[term] for term in highlighted_terms}
    return _plot_coefficients(
        result, value, highlighted_terms, colors, f"Coefficient stability at {penalty_label}", notes
    )


def _plot_coefficients(
    result: SelectionResult,
    penalty: float,
    highlighted_terms: list[str],
    colors: Mapping[str, str],
    title: str,
    notes: list[str],
) -> Chart:
    """Draw the resampling distribution of up to `MAX_PANELS` coefficients, highlighted terms first."""
    table = result.coefficients(penalty)
    fits = result.get_resample_fits(penalty)
    withheld = find_withheld_columns(result.design)
    notes += build_withheld_notes(result.design, withheld)
    table = table[~withheld]
    rows = table.iloc[np.lexsort([-table["probability"], ~table["term"].isin(highlighted_terms)])]
    # A factor that is never selected would fill the chart with empty panels.
    is_unselected = (rows["probability"] == 0) & ~rows["term"].isin(highlighted_terms)
    rows = rows[~is_unselected | (rows.groupby("term").cumcount() < _MAX_UNSELECTED_LEVELS)][:MAX_PANELS]
    if len(rows) < len(table):
        notes.append(
            f"Showing {len(rows)} of {len(table):,} coefficients: the most selected, and any highlighted."
        )
    if "penalised" in table:
        notes.append("The resampled estimates are shrunk by the lasso; the full and selected models are not.")
    estimates = fits.estimates
    samples = [estimates[:, fits.columns == column].ravel() for column in rows.index]
    intervals = [
        pd.DataFrame(
            [
                [row.median, row.lower, row.upper],
                _compute_wald_interval(row.full, row.full_se),
                _compute_wald_interval(row.selected, row.selected_se),
            ],
            columns=["estimate", "lower", "upper"],
        )
        for row in rows.itertuples()
    ]
    rows = rows.assign(at_zero=[np.mean(values == 0) if len(values) else 1.0 for values in samples])
    return build_coefficients_chart(
        rows, list(map(_compute_histogram, samples)), intervals, colors=colors, title=title, notes=notes
    )


def _compute_wald_interval(estimate: float, standard_error: float) -> list[float]:
    """Return `estimate` and the limits of its 95% normal confidence interval."""
    return [estimate, estimate - 1.96 * standard_error, estimate + 1.96 * standard_error]


def _compute_histogram(estimates: FloatArray) -> pd.DataFrame:
    """Return the non-empty bins of the finite, nonzero `estimates`, without the outer 0.5% of each tail."""
    nonzero = estimates[np.isfinite(estimates) & (estimates != 0)]
    if not len(nonzero):
        return pd.DataFrame(columns=["start", "stop", "share"], dtype=float)
    low, high = np.quantile(nonzero, [0.005, 0.995], method="nearest")
    padding = 0.01 * max(abs(low), abs(high)) if high - low < 1e-9 * abs(high) else 0.0
    counts, edges = np.histogram(nonzero, _N_BINS, (low - padding, high + padding))
    bins = pd.DataFrame({"start": edges[:-1], "stop": edges[1:], "share": counts / len(estimates)})
    return bins[counts > 0]


def _plot_pairs(
    result: SelectionResult, penalty: float, highlighted_terms: list[str], title: str, notes: list[str]
) -> Chart:
    """Draw the joint inclusion of up to `MAX_TERMS` terms, ordered by hierarchical clustering."""
    design = result.design
    probability = result.selection_record.compute_probabilities(np.array([penalty]))[0]
    names = pd.Index(design.term_names)
    substitutes = (
        result.find_substitutes(penalty).head(_MAX_SUBSTITUTE_PAIRS)[["first", "second"]].to_numpy().ravel()
    )
    order = np.lexsort(
        [
            -probability,
            names.isin(result.settings.force_in),
            ~names.isin(substitutes),
            ~names.isin(highlighted_terms),
        ]
    )
    terms = np.sort(order[:MAX_TERMS])
    if len(terms) < len(names):
        notes.append(
            f"Showing {len(terms)} of {len(names):,} terms: "
            "the most selected, and any that are highlighted or split the vote."
        )
    if len(terms) > 1 and any(len(design.terms[term].columns) > 1 for term in terms):
        notes.append(
            "For a term of several columns the correlation is the first canonical one, which has no sign."
        )
    table = build_pair_table(design, result.selection_record, result.baseline_comparison, penalty, terms)
    withheld = find_withheld_columns(design)
    withheld_terms = find_withheld_terms(design, withheld)
    notes += build_withheld_notes(design, withheld, "Correlations")
    # The correlation with the dummy of one row is that row's standardised value of the other term.
    table.loc[table[["first", "second"]].isin(withheld_terms).any(axis=1), "correlation"] = np.nan
    if len(terms) > 2:
        correlations = table["correlation"].fillna(0)
        # Association dominates the distance; correlation orders the terms that are always or never selected.
        distances = 1 - 0.8 * table["association"].fillna(0).abs() - 0.19 * correlations.abs()
        terms = terms[leaves_list(linkage(distances, "average", optimal_ordering=True))]
    probability_by_term = dict(zip(names[terms], probability[terms], strict=True))
    return build_pairs_chart(
        table, probability_by_term, title=title, notes=notes, highlight=highlighted_terms
    )
