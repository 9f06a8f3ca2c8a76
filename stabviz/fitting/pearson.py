"""The Pearson statistic, from which a fit's dispersion is estimated."""

import numpy as np

from stabviz.families.base import Family
from stabviz.inputs.observations import Observations
from stabviz.utils.arrays import FloatArray


def compute_pearson_statistic(family: Family, rows: Observations, predictor: FloatArray) -> float:
    """Return the sum of squared Pearson residuals around a linear predictor."""
    mean = family.compute_mean(predictor)
    return float(rows.weights @ ((rows.y - mean) ** 2 / np.maximum(family.unit_variance(mean), 1e-300)))
