"""Apply the fence to each simulation, at every cutoff."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stabviz.exceptions import ConvergenceError
from stabviz.fitting.cost import estimate_top_k_search_cost
from stabviz.fitting.model_fitter import CONVERGENCE_ADVICE
from stabviz.methods.fence.curve import (
    CutoffIntervals,
    SelectionCurve,
    compute_cutoff_intervals,
    compute_interval_ends,
    compute_selection_curve,
)
from stabviz.methods.fence.simulation import Simulations
from stabviz.resampling import choose_batch_size, run_batches
from stabviz.search.planning import plan_search
from stabviz.search.subset_search import Search

# To count the models that pass, `top_k` is quadrupled until it suffices or the operation count is too high.
_INITIAL_TOP_K = 16
_MAX_TOP_K = 1024
_MAX_COUNTING_COST = 3e10


class SimulationResult(NamedTuple):
    """The models that the fence selects in the simulations.

    Attributes
    ----------
    curve
        The maximum selection probability at every cutoff.
    inclusion_mask : bool array, shape (n_models, n_terms + 1)
        True where a model of ``curve.models`` includes the term. The last column is the noise column.
    size : int array, shape (n_models,)
        Each model's number of coefficients.
    search_name
        The search that was run, as in `Diagnostics.search`.
    n_kept, n_separated
        The number of simulations that did not fail, and of those with a separated fit.
    n_truncated, max_top_k
        In `n_truncated` simulations at least `max_top_k` models of a selected size passed, and counting
        stopped there.
    """

    curve: SelectionCurve
    inclusion_mask: NDArray[np.bool_]
    size: NDArray[np.int64]
    search_name: str
    n_kept: int
    n_separated: int
    n_truncated: int
    max_top_k: int


def _search_batch(
    simulations: Simulations, search: Search, max_top_k: int, start: int, stop: int
) -> tuple[CutoffIntervals, int, int, int]:
    """Return the selections of simulations `start` to `stop`, and `n_kept`, `n_separated`, `n_truncated`."""
    top_k = min(_INITIAL_TOP_K, max_top_k)
    while True:
        loglik_differences, models, is_separated = simulations.search_batch(search, start, stop, top_k)
        is_kept = ~np.isnan(loglik_differences).any(axis=(1, 2))
        loglik_differences = loglik_differences[is_kept]
        ends = compute_interval_ends(loglik_differences[..., 0])
        is_truncated = (loglik_differences[..., -1] < ends).any(axis=1) & (top_k > 1)
        if top_k == max_top_k or not is_truncated.any():
            intervals = compute_cutoff_intervals(loglik_differences, models[is_kept])
            return intervals, int(is_kept.sum()), int(is_separated[is_kept].sum()), int(is_truncated.sum())
        top_k = min(4 * top_k, max_top_k)


def _choose_max_top_k(search: Search, n_simulations: int) -> int:
    """Return how many models of each size a search can keep within `_MAX_COUNTING_COST`.

    Each kept model costs a fit, and a comparison with the other kept models.
    """
    n_sizes = search.fitter.problem.max_free + 1
    top_k = _INITIAL_TOP_K
    while top_k < _MAX_TOP_K and search.name == "exact":
        cost = estimate_top_k_search_cost(search.fitter.costs, search.cost, n_sizes, 4 * top_k)
        if n_simulations * cost > _MAX_COUNTING_COST:
            break
        top_k *= 4
    return top_k


def simulate_selections(
    simulations: Simulations,
    search: str,
    n_simulations: int,
    *,
    best_only: bool,
    n_jobs: int | None,
    progress: bool | None,
) -> SimulationResult:
    """Search each simulation once, and return the selection curve."""
    cost_factor = 1 if best_only else _INITIAL_TOP_K
    planned_search = plan_search(simulations.create_fitter(0), search, cost_factor * n_simulations)[0]
    fitter = planned_search.fitter
    problem = planned_search.fitter.problem
    max_top_k = 1 if best_only else _choose_max_top_k(planned_search, n_simulations)
    batches = run_batches(
        partial(_search_batch, simulations, planned_search, max_top_k),
        n_simulations,
        batch_size=choose_batch_size(
            fitter.costs.per_simulation + cost_factor * planned_search.cost,
            (problem.n_free + 1) * (problem.n_free + max_top_k),
        ),
        n_jobs=n_jobs,
        progress=progress,
        label="Simulations",
    )
    batch_intervals, *counts = zip(*batches, strict=True)
    n_kept, n_separated, n_truncated = map(sum, counts)
    if not n_kept:
        raise ConvergenceError(
            f"A {problem.family.label} fit did not converge in any simulation whose response varies. "
            f"{CONVERGENCE_ADVICE}"
        )
    intervals = CutoffIntervals(*map(np.concatenate, zip(*batch_intervals, strict=True)))
    curve = compute_selection_curve(intervals, n_kept)
    return SimulationResult(
        curve=curve,
        inclusion_mask=problem.compute_inclusion_mask(curve.models),
        size=problem.n_fixed + problem.count_free_columns(curve.models),
        search_name=planned_search.name,
        n_kept=n_kept,
        n_separated=n_separated,
        n_truncated=n_truncated,
        max_top_k=max_top_k,
    )
