"""The model that each resample selects at every penalty, with no grid of penalties."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stabviz.utils.arrays import FloatArray, IndexArray, PackedModels


class SelectionIntervals(NamedTuple):
    """Parallel arrays: ``resample[i]`` selects ``model[i]`` where ``low[i] <= penalty < high[i]``."""

    resample: IndexArray
    low: FloatArray
    high: FloatArray
    model: PackedModels

    def contains_penalty(self, penalty: float) -> NDArray[np.bool_]:
        """Return which intervals contain `penalty`: one for each resample that did not fail, in order."""
        return (self.low <= penalty) & (penalty < self.high)

    def drop_resamples(self, is_dropped: NDArray[np.bool_]) -> SelectionIntervals:
        """Return the intervals of the other resamples. `is_dropped` has shape (n_resamples,)."""
        is_kept = ~is_dropped[self.resample]
        return SelectionIntervals(
            self.resample[is_kept], self.low[is_kept], self.high[is_kept], self.model[is_kept]
        )

    def count_inclusions(self, penalties: FloatArray, inclusion_mask: NDArray[np.bool_]) -> FloatArray:
        """Return, by penalty and term, how many resamples select the term.

        Parameters
        ----------
        penalties : array, shape (n_penalties,)
            In increasing order.
        inclusion_mask : bool array, shape (n_intervals, n_terms)
            True where the model selected on an interval includes the term.
        """
        starts = np.searchsorted(penalties, self.low)
        stops = np.searchsorted(penalties, self.high)
        n_bins = len(penalties) + 1
        changes = [
            np.bincount(starts, is_included, n_bins) - np.bincount(stops, is_included, n_bins)
            for is_included in inclusion_mask.T
        ]
        return np.cumsum(np.reshape(changes, (inclusion_mask.shape[1], n_bins)), axis=1)[:, :-1].T


def concatenate_intervals(batches: Sequence[SelectionIntervals]) -> SelectionIntervals:
    """Return the intervals of several batches as one."""
    return SelectionIntervals(*(np.concatenate(field) for field in zip(*batches, strict=True)))


def _compute_penalty_limits(loss: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the penalties between which each size is selected; `loss` has shape (n_resamples, n_sizes).

    A tie goes to the smaller size. For a size that is never selected, ``low < high`` is false.
    """
    low = np.zeros_like(loss)
    high = np.full_like(loss, np.inf)
    with np.errstate(invalid="ignore"):
        for step in range(1, loss.shape[1]):
            critical_penalty = (loss[:, :-step] - loss[:, step:]) / step
            np.fmax(low[:, :-step], critical_penalty, out=low[:, :-step])
            np.fmin(high[:, step:], critical_penalty, out=high[:, step:])
    return np.where(loss < np.inf, low, np.nan), high


def compute_selection_intervals(loss: FloatArray, models: PackedModels) -> SelectionIntervals:
    """Return the intervals on which the best model of each size minimises ``loss + penalty * size``.

    `loss` has shape (n_resamples, n_sizes), and `models` has shape (n_resamples, n_sizes, n_words).
    """
    low, high = _compute_penalty_limits(loss)
    is_selected = low < high
    return SelectionIntervals(
        np.nonzero(is_selected)[0], low[is_selected], high[is_selected], models[is_selected]
    )
