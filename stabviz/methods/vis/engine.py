"""Repeat a subset search on every resample."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stabviz.exceptions import ConvergenceError
from stabviz.fitting.cost import estimate_redundant_variable_cost, estimate_resample_cost
from stabviz.fitting.degeneracy import has_constant_response
from stabviz.fitting.least_squares_fitter import LeastSquaresFitter
from stabviz.fitting.model_fitter import CONVERGENCE_ADVICE, ModelFitter
from stabviz.inference import baseline
from stabviz.inference.subset_baseline import RedundantVariables, create_redundant_variables
from stabviz.resampling import Resampler, choose_batch_size, choose_thread_limit, run_batches
from stabviz.search.planning import plan_search
from stabviz.search.selection_intervals import SelectionIntervals, concatenate_intervals
from stabviz.search.subset_search import Method, Search
from stabviz.utils.arrays import FloatArray, IndexArray, PackedModels


@dataclass(frozen=True, eq=False)
class ResampledSubsets:
    """The models that a subset search selects on the original data and on the resamples.

    Attributes
    ----------
    method, search_name
        The search algorithm, and its name in `Diagnostics.search`.
    original_intervals, intervals
        The selection intervals of the original data, and of all resamples that did not fail.
    original_inclusion_mask, inclusion_mask : bool array, shape (n_intervals, n_terms)
        True where the model selected on an interval includes the term.
    best_models_by_size
        The best model of each size in each resample that did not fail, concatenated.
    n_kept
        The number of resamples that did not fail.
    separated_resamples
        The indices of the resamples that did not fail and in which some fit is separated.
    baseline
        The null distribution of inclusion probabilities; None under ``redundant=False``.
    """

    method: Method
    search_name: str
    original_intervals: SelectionIntervals
    original_inclusion_mask: NDArray[np.bool_]
    intervals: SelectionIntervals
    inclusion_mask: NDArray[np.bool_]
    best_models_by_size: PackedModels
    n_kept: int
    separated_resamples: IndexArray
    baseline: baseline.Baseline | None

    def compute_probabilities(self, penalties: FloatArray) -> FloatArray:
        """Return the inclusion probabilities at ascending `penalties`, shape (n_penalties, n_terms)."""
        return self.intervals.count_inclusions(penalties, self.inclusion_mask) / self.n_kept


class _BatchResult(NamedTuple):
    """One batch's part of `ResampledSubsets`, with the critical penalties of the redundant variables."""

    intervals: SelectionIntervals
    best_models_by_size: PackedModels
    n_kept: int
    separated_resamples: IndexArray
    critical_penalties: FloatArray


def _search_batch(
    search: Search, resampler: Resampler, redundant: RedundantVariables | None, start: int, stop: int
) -> _BatchResult:
    """Search the resamples with indices from `start` to `stop`, exclusive."""
    fitter = search.fitter
    weights = resampler.draw_weights(start, stop)
    linearization = fitter.linearize_resamples(weights) if isinstance(fitter, LeastSquaresFitter) else None
    result = search.search_resamples(weights, None if linearization is None else linearization.gram_factors)
    critical_penalties = np.empty((0, baseline.N_REDUNDANT))
    if redundant is not None and redundant.variables is not None and start < baseline.MAX_BASELINE_RESAMPLES:
        critical_penalties = redundant.compute_critical_penalties(result, weights, linearization)
    is_kept = ~np.isnan(result.deviance[:, 0, 0])
    return _BatchResult(
        intervals=result.intervals._replace(resample=result.intervals.resample + start),
        best_models_by_size=result.model[result.deviance < np.inf],
        n_kept=int(is_kept.sum()),
        separated_resamples=start + np.flatnonzero(result.separated & is_kept),
        critical_penalties=critical_penalties,
    )


def _describe_failure_cause(fitter: ModelFitter, resampler: Resampler) -> str:
    """Return why every resample failed, as diagnosed from the first one."""
    problem = fitter.problem
    weights = resampler.draw_weights(0, 1)[0]
    if fitter.profiles_dispersion and np.count_nonzero(weights) <= problem.max_size:
        return (
            f"each gives weight to too few rows for a model with {problem.max_size} coefficients. "
            "Set a lower max_size, or use resampling='exponential'."
        )
    if has_constant_response(problem.rows.y, weights):
        return "the response is constant in the rows that have weight. Use resampling='exponential'."
    return f"a {problem.family.label} fit did not converge in any. {CONVERGENCE_ADVICE}"


def resample_subsets(
    fitter: ModelFitter,
    search: str,
    resampler: Resampler,
    *,
    redundant: bool,
    n_jobs: int | None,
    progress: bool | None,
) -> ResampledSubsets:
    """Search the original data and every resample, with the baseline if `redundant`."""
    problem = fitter.problem
    rank, n_rows = problem.Qt.shape
    planned_search, original_result = plan_search(fitter, search, resampler.n_resamples)
    if np.isnan(original_result.deviance).any():
        raise ConvergenceError(
            f"A {problem.family.label} fit to the original data did not converge. {CONVERGENCE_ADVICE}"
        )
    redundant_set = create_redundant_variables(fitter, original_result, resampler.seed) if redundant else None

    cost = planned_search.cost + estimate_resample_cost(problem)
    values_per_resample = n_rows + 3 * rank**2
    if redundant_set is not None and redundant_set.variables is not None:
        cost += estimate_redundant_variable_cost(problem)
        values_per_resample += rank * (n_rows + baseline.N_REDUNDANT) // 2
    batch_iterator = run_batches(
        partial(_search_batch, planned_search, resampler, redundant_set),
        resampler.n_resamples,
        batch_size=choose_batch_size(cost, values_per_resample),
        n_jobs=n_jobs,
        progress=progress,
        max_threads=choose_thread_limit(
            2 * problem.Qt.nbytes if fitter.costs.rows_per_fit else 32 * values_per_resample
        ),
    )
    batches = list(batch_iterator)
    n_kept = sum(batch.n_kept for batch in batches)
    if not n_kept:
        raise ConvergenceError(f"Every resample failed: {_describe_failure_cause(fitter, resampler)}")

    null_distribution = None
    if redundant_set is not None and redundant_set.variables is None:
        null_distribution = baseline.build_asymptotic_baseline(
            redundant_set.score_variances.redundant_variance,
            redundant_set.score_variances,
            resampler,
            redundant_set.max_gain,
        )
    elif redundant_set is not None:
        critical_penalties = np.concatenate([batch.critical_penalties for batch in batches])
        null_distribution = baseline.build_empirical_baseline(
            critical_penalties, redundant_set.score_variances
        )
    intervals = concatenate_intervals([batch.intervals for batch in batches])
    return ResampledSubsets(
        method=planned_search.method,
        search_name=planned_search.name,
        original_intervals=original_result.intervals,
        original_inclusion_mask=problem.compute_inclusion_mask(original_result.intervals.model),
        intervals=intervals,
        inclusion_mask=problem.compute_inclusion_mask(intervals.model),
        best_models_by_size=np.concatenate([batch.best_models_by_size for batch in batches]),
        n_kept=n_kept,
        separated_resamples=np.concatenate([batch.separated_resamples for batch in batches]),
        baseline=null_distribution,
    )
