"""The gamma loss with the log link."""

import numpy as np

from stabviz.kernels.algebra import Array
from stabviz.kernels.compilation import inline
from stabviz.kernels.objectives.base import Objective, RowDerivatives
from stabviz.kernels.objectives.elementary import compute_exp


@inline
def _evaluate_row(y: float, trials: float, parameter: float, eta: float) -> RowDerivatives:
    ratio = y * compute_exp(min(-eta, 600.0))
    return ratio + eta, ratio - 1.0, ratio


def compute_gamma_saturated_loss(y: Array, trials: Array, parameter: float) -> Array:
    """Return each row's loss at the mean `y`, which is the same for every link."""
    return 1 + np.log(y)


def _compute_score_limits(y: Array, trials: Array) -> tuple[Array, Array]:
    return np.full(y.size, -1.0), np.full(y.size, np.inf)


OBJECTIVE = Objective(
    evaluate_row=_evaluate_row,
    compute_saturated_loss=compute_gamma_saturated_loss,
    has_unknown_dispersion=True,
    can_separate=False,
    is_vectorized=True,
    compute_score_limits=_compute_score_limits,
    has_bounded_curvature_ratio=True,
)
