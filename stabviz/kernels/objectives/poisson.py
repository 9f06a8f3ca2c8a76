"""The Poisson loss with the log link."""

import numpy as np

from stabviz.kernels.algebra import Array
from stabviz.kernels.compilation import inline
from stabviz.kernels.objectives.base import Objective, RowDerivatives
from stabviz.kernels.objectives.elementary import compute_exp


@inline
def _evaluate_row(y: float, trials: float, parameter: float, eta: float) -> RowDerivatives:
    mean = compute_exp(min(eta, 600.0))
    return mean - y * eta, y - mean, mean


def _compute_saturated_loss(y: Array, trials: Array, parameter: float) -> Array:
    return y - y * np.log(np.where(y > 0, y, 1))


def _compute_score_limits(y: Array, trials: Array) -> tuple[Array, Array]:
    return np.full(y.size, -np.inf), y


OBJECTIVE = Objective(
    evaluate_row=_evaluate_row,
    compute_saturated_loss=_compute_saturated_loss,
    has_unknown_dispersion=False,
    can_separate=True,
    is_vectorized=True,
    compute_score_limits=_compute_score_limits,
    has_bounded_curvature_ratio=True,
)
