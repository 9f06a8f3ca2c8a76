"""Which terms the paths of many resamples select."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stabviz.exceptions import ConvergenceError
from stabviz.inference.baseline import MAX_BASELINE_RESAMPLES, N_REDUNDANT
from stabviz.methods.lasso.path import Path, fit_lasso_path
from stabviz.methods.lasso.problem import Lasso
from stabviz.methods.lasso.redundant import find_selected_redundant_variables
from stabviz.methods.lasso.validation import LassoFit, extract_fit
from stabviz.resampling import Resampler, choose_batch_size, run_batches
from stabviz.utils.arrays import FloatArray, IndexArray


@dataclass(frozen=True, eq=False)
class Selections:
    """The selections of all resamples, as *active intervals*: runs of the grid in which a term is in.

    Attributes
    ----------
    kept : array, shape (n_kept,)
        The resamples whose whole path was solved.
    resample, term, enter, leave : arrays, shape (n_intervals,)
        For each interval, in order of resample: its index in `kept`, its term, its first grid index, and
        the grid index after its last.
    """

    n_penalties: int
    n_terms: int
    kept: IndexArray
    resample: NDArray[np.int32]
    term: NDArray[np.int32]
    enter: NDArray[np.int32]
    leave: NDArray[np.int32]

    def _sum_active_intervals(self, index: NDArray, length: int, values: NDArray) -> NDArray:
        """Return the sum of `values` over the active intervals, by penalty and by their `index`."""
        steps = np.zeros((self.n_penalties + 1, length), values.dtype)
        np.add.at(steps, (self.enter, index), values)
        np.subtract.at(steps, (self.leave, index), values)
        return steps.cumsum(axis=0, out=steps)[:-1]

    def compute_probabilities(self) -> FloatArray:
        """Return the inclusion probabilities, by penalty and term."""
        return self._sum_active_intervals(self.term, self.n_terms, np.ones(len(self.term))) / len(self.kept)

    def sum_over_terms(self, by_term: NDArray) -> NDArray:
        """Return, by penalty and resample, the sum of some value over the selected terms."""
        return self._sum_active_intervals(self.resample, len(self.kept), by_term[self.term])

    def hash_models(self) -> NDArray[np.int64]:
        """Return, by penalty and resample, a 64-bit hash of the model."""
        keys = np.random.SeedSequence(0).generate_state(self.n_terms, np.uint64)
        return self.sum_over_terms(keys.view(np.int64))

    def get_terms(self, index: int, resample: int) -> IndexArray:
        """Return the terms that one resample selects at one grid index."""
        segment = slice(*self.resample.searchsorted(np.array([resample, resample + 1], np.int32)))
        return np.sort(self.term[segment][(self.enter[segment] <= index) & (index < self.leave[segment])])

    def find_first_entries(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Return the term and the grid index of each term's first active interval in each resample."""
        first = np.unique(self.resample.astype(np.int64) * self.n_terms + self.term, return_index=True)[1]
        return self.term[first], self.enter[first]


def _find_active_intervals(path: Path, resample: int) -> NDArray[np.int32]:
    """Return a path's active intervals as four rows: resample, term, first index and stop index."""
    terms, inclusion_mask = path.compute_inclusion_mask()
    padded = np.zeros((len(terms), len(inclusion_mask) + 2), bool)
    padded[:, 1:-1] = inclusion_mask.T
    term_rows, edges = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), len(inclusion_mask) + 1)
    intervals = np.empty((4, len(term_rows) // 2), np.int32)
    intervals[0] = resample
    intervals[1] = terms[term_rows[::2]]
    intervals[2] = edges[::2]
    intervals[3] = edges[1::2]
    return intervals


def _fit_batch(
    lasso: Lasso,
    penalties: FloatArray,
    resampler: Resampler,
    redundant_variables: NDArray | None,
    start: int,
    stop: int,
) -> tuple[list[int], list[NDArray[np.int32]], FloatArray]:
    """Return the solved resamples of a batch, their active intervals, and the redundant variables' counts."""
    kept = []
    intervals = []
    entry_counts = np.zeros((len(penalties), N_REDUNDANT))
    for resample, resample_weights in enumerate(resampler.draw_weights(start, stop), start):
        path = fit_lasso_path(lasso, penalties, resample_weights)
        if len(path.coefs) == len(penalties):
            kept.append(resample)
            intervals.append(_find_active_intervals(path, resample))
            if redundant_variables is not None and resample < MAX_BASELINE_RESAMPLES:
                entry_counts += find_selected_redundant_variables(path, penalties, redundant_variables)
    return kept, intervals, entry_counts


def resample_paths(
    lasso: Lasso,
    penalties: FloatArray,
    resampler: Resampler,
    redundant_variables: NDArray | None,
    n_jobs: int | None,
    progress: bool | None,
) -> tuple[Selections, FloatArray]:
    """Return the selections, and the inclusion probabilities of the `redundant_variables`."""
    task = partial(_fit_batch, lasso, penalties, resampler, redundant_variables)
    batch_size = choose_batch_size(lasso.cost, resampler.n_rows)
    kept = []
    intervals = []
    entry_counts = np.zeros((len(penalties), N_REDUNDANT))
    for batch in run_batches(
        task,
        resampler.n_resamples,
        batch_size=batch_size,
        n_jobs=n_jobs,
        progress=progress,
        max_threads=lasso.max_threads,
    ):
        kept += batch[0]
        intervals += batch[1]
        entry_counts += batch[2]
    if not kept:
        raise ConvergenceError(
            "No resample's path could be solved: its response was constant, or the fit did not converge "
            f"by penalty {penalties[-1]:.3g}. Check the weights and the link, or give larger penalties."
        )
    resample, term, enter, leave = np.concatenate(intervals, axis=1)
    kept_index = np.searchsorted(kept, resample).astype(np.int32)
    selections = Selections(len(penalties), lasso.n_terms, np.array(kept), kept_index, term, enter, leave)
    return selections, entry_counts / max(int(np.searchsorted(kept, MAX_BASELINE_RESAMPLES)), 1)


def refit_batch(
    lasso: Lasso,
    penalties: FloatArray,
    index: int,
    resampler: Resampler,
    kept: IndexArray,
    start: int,
    stop: int,
) -> list[LassoFit]:
    """Return the fits at one grid index of the resamples ``kept[start:stop]``."""
    first = kept[start]
    resample_weights = resampler.draw_weights(kept[start], kept[stop - 1] + 1)
    # The solver looks one penalty ahead, so including that one reproduces its solution exactly.
    paths = (
        fit_lasso_path(lasso, penalties[: index + 2], resample_weights[resample - first])
        for resample in kept[start:stop]
    )
    return [extract_fit(path, penalties, index) for path in paths]
