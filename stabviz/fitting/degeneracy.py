"""The definition of a degenerate resample, which every method shares."""

import numpy as np
from numpy.typing import NDArray

from stabviz.families.base import Family
from stabviz.inputs.observations import Observations
from stabviz.utils.arrays import FloatArray


def has_constant_response(y: FloatArray, weights: FloatArray) -> NDArray[np.bool_]:
    """Return, along the last axis of `weights`, whether all rows with positive weight have the same `y`."""
    is_present = weights > 0
    first_value = y[is_present.argmax(axis=-1)]
    return np.asarray(~(is_present & (y != first_value[..., None])).any(axis=-1))


def find_degenerate_resamples(
    family: Family, rows: Observations, weights: FloatArray, coefficient_count: int
) -> NDArray[np.bool_]:
    """Return which resamples have too few distinct rows to compare models, and so count as failed.

    Either the response is constant, or the dispersion is free and any model of `coefficient_count`
    coefficients fits exactly. `weights` has shape (n_resamples, n_rows).
    """
    row_counts = np.count_nonzero(weights, axis=1)
    is_degenerate = row_counts < weights.shape[1]
    if is_degenerate.any():
        is_saturated = family.has_free_dispersion & (row_counts <= coefficient_count)
        is_degenerate &= is_saturated | has_constant_response(rows.y, weights)
    return is_degenerate
