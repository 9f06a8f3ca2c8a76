"""The fence on the original data."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import chdtri

from stabviz.exceptions import ConvergenceError
from stabviz.fitting.model_fitter import CONVERGENCE_ADVICE, ModelFitter
from stabviz.fitting.orthogonal_design import build_full_model
from stabviz.methods.fence.curve import compute_interval_ends
from stabviz.methods.fence.simulation import compute_loglik_differences
from stabviz.search.planning import plan_search
from stabviz.utils.arrays import FloatArray

_SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class BestSubsets:
    """The best model of each size on the original data, smallest first.

    Attributes
    ----------
    inclusion_mask : bool array, shape (n_sizes, n_terms)
        True where the model includes the term.
    size, loss : array, shape (n_sizes,)
        Each model's number of coefficients and its loss.
    loglik_difference : float array, shape (n_sizes,)
        The full model's log-likelihood minus the model's: the minimum cutoff at which it passes the fence.
    full_deviance
        The deviance of the full model.
    search_name
        The search that was run, as in `Diagnostics.search`.
    is_separated
        Whether any fit was separated.
    """

    inclusion_mask: NDArray[np.bool_]
    size: NDArray[np.intp]
    loss: FloatArray
    loglik_difference: FloatArray
    full_deviance: float
    search_name: str
    is_separated: bool

    def select_size_index(self, cutoff: float) -> int | None:
        """Return the index of the smallest model that passes `cutoff`; None if `max_size` excludes all."""
        passes = self.loglik_difference <= cutoff
        return int(passes.argmax()) if passes.any() else None

    def drop_nonsignificant_terms(self, size: int, term_widths: NDArray[np.intp]) -> int:
        """Return `size` after dropping the multi-column terms that fail a likelihood-ratio test at 5%.

        A null term adds 1/2 per column to the expected log-likelihood. With several columns it therefore
        stays selected at larger cutoffs than the single noise column, and produces a spurious peak.
        `term_widths` has each term's number of columns.
        """
        index_by_size = {int(size): index for index, size in enumerate(self.size)}
        while (size_index := index_by_size.get(size)) is not None:
            candidates = []  # Pairs of the test statistic minus its critical value, and the reduced size.
            for term in np.flatnonzero(self.inclusion_mask[size_index] & (term_widths > 1)):
                reduced_size = size - term_widths[term]
                reduced_index = index_by_size.get(reduced_size)
                if reduced_index is not None and not self.inclusion_mask[reduced_index, term]:
                    statistic = self.loss[reduced_index] - self.loss[size_index]
                    candidates.append(
                        (statistic - chdtri(term_widths[term], _SIGNIFICANCE_LEVEL), reduced_size)
                    )
            if not candidates or min(candidates)[0] >= 0:
                break
            size = int(min(candidates)[1])
        return size

    def choose_cutoff(self, size: int, preferred_cutoff: float) -> float:
        """Return `preferred_cutoff` if it selects `size`, else the midpoint of the cutoffs that do.

        A size that no cutoff selects is replaced by the next larger selectable size, or else the largest.
        """
        ends = compute_interval_ends(self.loglik_difference)
        selectable = np.flatnonzero(self.loglik_difference < ends)
        size_index = selectable[min(int(np.searchsorted(self.size[selectable], size)), len(selectable) - 1)]
        low = self.loglik_difference[size_index]
        high = ends[size_index]
        if low <= preferred_cutoff < high:
            return preferred_cutoff
        return float((low + high) / 2 if high < np.inf else low)


def search_best_subsets(fitter: ModelFitter, search: str) -> BestSubsets:
    """Return the best model of each size on the original data."""
    problem = fitter.problem
    full_deviance = fitter.compute_deviances(build_full_model(problem))
    planned_search, result = plan_search(fitter, search, 1)
    loglik_differences = compute_loglik_differences(fitter, result.deviance, full_deviance)[0, :, 0]
    if np.isnan(result.deviance).any() or np.isnan(full_deviance[0]) or not fitter.has_full_fit:
        raise ConvergenceError(
            f"A {problem.family.label} fit to the original data did not converge. {CONVERGENCE_ADVICE}"
        )
    free_sizes = np.flatnonzero(result.deviance[0, :, 0] < np.inf)
    return BestSubsets(
        inclusion_mask=problem.compute_inclusion_mask(result.model[0, free_sizes, 0]),
        size=problem.n_fixed + free_sizes,
        loss=fitter.compute_loss(result.deviance[0, free_sizes, 0]),
        loglik_difference=loglik_differences[free_sizes],
        full_deviance=float(full_deviance[0]),
        search_name=planned_search.name,
        is_separated=bool(result.separated[0]),
    )
