"""What each resample selects at each penalty, whichever method selected it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from stabviz.search.selection_intervals import SelectionIntervals
from stabviz.utils.arrays import FloatArray, IndexArray

# Takes penalties and their inclusion probabilities. Returns the probabilities that verdicts are based on and
# the baseline's upper limits, which are NaN for a forced term. All three have shape (n_penalties, n_terms).
type BaselineComparison = Callable[[FloatArray, FloatArray], tuple[FloatArray, FloatArray]]


class SelectionRecord(Protocol):
    """The terms that each kept resample selects, by penalty. A resample is kept if none of its fits failed.

    A record on a grid of penalties takes only values of that grid.
    """

    @property
    def resample_indices(self) -> IndexArray:
        """The index of each kept resample among all resamples, ascending."""

    def compute_probabilities(self, penalties: FloatArray) -> FloatArray:
        """Return the inclusion probabilities at ascending `penalties`, shape (n_penalties, n_terms)."""

    def get_inclusion_mask(self, penalty: float, terms: IndexArray) -> NDArray[np.bool_]:
        """Return whether each kept resample selects each of `terms`, shape (n_kept, len(terms))."""


@dataclass(frozen=True, eq=False)
class IntervalRecord:
    """The `SelectionRecord` of a subset search, which is exact at every penalty.

    Attributes
    ----------
    intervals
        The selection intervals of the kept resamples, in order of resample.
    inclusion_mask : bool array, shape (n_intervals, n_terms)
        True where the model selected on an interval includes the term.
    """

    intervals: SelectionIntervals
    inclusion_mask: NDArray[np.bool_]

    @property
    def resample_indices(self) -> IndexArray:
        """See `SelectionRecord`."""
        # Exactly one interval of each resample contains any given penalty.
        return self.intervals.resample[self.intervals.contains_penalty(0.0)]

    def compute_probabilities(self, penalties: FloatArray) -> FloatArray:
        """See `SelectionRecord`."""
        return self.intervals.count_inclusions(penalties, self.inclusion_mask) / len(self.resample_indices)

    def get_inclusion_mask(self, penalty: float, terms: IndexArray) -> NDArray[np.bool_]:
        """See `SelectionRecord`."""
        return self.inclusion_mask[self.intervals.contains_penalty(penalty)][:, terms]
