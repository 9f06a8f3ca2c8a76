"""The binomial loss with the complementary log-log link."""

import math

import numpy as np

from stabviz.kernels.algebra import Array
from stabviz.kernels.compilation import inline
from stabviz.kernels.objectives.base import Objective, RowDerivatives
from stabviz.kernels.objectives.logistic import compute_binomial_saturated_loss


@inline
def _evaluate_row(y: float, trials: float, parameter: float, eta: float) -> RowDerivatives:
    z = min(max(eta, -600.0), 600.0)
    rate = math.exp(z)
    probability = -math.expm1(-rate)
    slope = math.exp(z - rate) / probability
    loss = (1 - y) * rate - y * (math.log(probability) + min(eta - z, 0.0))
    return loss, y * slope - (1 - y) * rate, y * slope * max(slope + rate - 1, 0.0) + (1 - y) * rate


def _compute_score_limits(y: Array, trials: Array) -> tuple[Array, Array] | None:
    if not np.all((y == 0) | (y == 1)):
        return None
    return np.where(y, 0, -np.inf), y


OBJECTIVE = Objective(
    evaluate_row=_evaluate_row,
    compute_saturated_loss=compute_binomial_saturated_loss,
    has_unknown_dispersion=False,
    can_separate=True,
    compute_score_limits=_compute_score_limits,
    # A success's Newton step is only 1 / exp(η), where exp(η) stays below 50 at any tolerance.
    success_step_factor=5.0,
)
