"""The binomial loss with the probit link."""

import math

import numpy as np

from stabviz.kernels.algebra import Array
from stabviz.kernels.compilation import inline
from stabviz.kernels.objectives.base import Objective, RowDerivatives
from stabviz.kernels.objectives.logistic import compute_binomial_saturated_loss


@inline
def _evaluate_row(y: float, trials: float, parameter: float, eta: float) -> RowDerivatives:
    z = min(abs(eta), 35.0)
    agreement = y if eta > 0 else 1 - y  # The proportion of outcomes in the more probable class.
    tail = 0.5 * math.erfc(z * math.sqrt(0.5))
    density = math.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)
    bulk_ratio = density / (1 - tail)
    tail_ratio = density / tail
    loss = -agreement * math.log1p(-tail) - (1 - agreement) * (math.log(tail) - 0.5 * (eta * eta - z * z))
    score = agreement * bulk_ratio - (1 - agreement) * tail_ratio
    curvature = agreement * bulk_ratio * (bulk_ratio + z) + (1 - agreement) * tail_ratio * (tail_ratio - z)
    return loss, score if eta > 0 else -score, curvature


def _compute_score_limits(y: Array, trials: Array) -> tuple[Array, Array] | None:
    if not np.all((y == 0) | (y == 1)):
        return None
    return np.where(y, 0, -np.inf), np.where(y, np.inf, 0)


OBJECTIVE = Objective(
    evaluate_row=_evaluate_row,
    compute_saturated_loss=compute_binomial_saturated_loss,
    has_unknown_dispersion=False,
    can_separate=True,
    compute_score_limits=_compute_score_limits,
)
