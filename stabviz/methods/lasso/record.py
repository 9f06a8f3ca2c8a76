"""The lasso's selections as a `SelectionRecord`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stabviz.methods.lasso.selections import Selections
from stabviz.utils.arrays import FloatArray, IndexArray


@dataclass(frozen=True, eq=False)
class GridRecord:
    """The `SelectionRecord` of lasso paths on the descending grid `penalties`."""

    selections: Selections
    penalties: FloatArray

    @property
    def resample_indices(self) -> IndexArray:
        """See `SelectionRecord`."""
        return self.selections.kept

    @cached_property
    def grid_probabilities(self) -> FloatArray:
        """The inclusion probabilities on the whole grid, shape (n_penalties, n_terms)."""
        return self.selections.compute_probabilities()

    def find_grid_indices(self, penalties: FloatArray) -> IndexArray:
        """Return the index in the grid of each of `penalties`."""
        return np.searchsorted(-self.penalties, -penalties)

    def compute_probabilities(self, penalties: FloatArray) -> FloatArray:
        """See `SelectionRecord`."""
        return self.grid_probabilities[self.find_grid_indices(penalties)]

    def get_inclusion_mask(self, penalty: float, terms: IndexArray) -> NDArray[np.bool_]:
        """See `SelectionRecord`."""
        selections = self.selections
        (index,) = self.find_grid_indices(np.array([penalty]))
        distinct, inverse = np.unique(terms, return_inverse=True)
        active = (selections.enter <= index) & (index < selections.leave) & np.isin(selections.term, distinct)
        mask = np.zeros((len(selections.kept), len(distinct)), bool)
        mask[selections.resample[active], np.searchsorted(distinct, selections.term[active])] = True
        return mask[:, inverse]
