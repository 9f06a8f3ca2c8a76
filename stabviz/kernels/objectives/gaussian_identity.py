"""The Gaussian loss with the identity link: least squares."""

import numpy as np

from stabviz.kernels.algebra import Array
from stabviz.kernels.compilation import inline
from stabviz.kernels.objectives.base import Objective, RowDerivatives


@inline
def _evaluate_row(y: float, trials: float, parameter: float, eta: float) -> RowDerivatives:
    return 0.5 * (y - eta) ** 2, y - eta, 1.0


def compute_gaussian_saturated_loss(y: Array, trials: Array, parameter: float) -> Array:
    """Return each row's loss at the mean `y`, which is zero for every link."""
    return np.zeros_like(y)


OBJECTIVE = Objective(
    evaluate_row=_evaluate_row,
    compute_saturated_loss=compute_gaussian_saturated_loss,
    has_unknown_dispersion=True,
    can_separate=False,
    has_cancellation=False,
    is_least_squares=True,
)
