"""The gamma loss with the inverse link."""

import math

import numpy as np

from stabviz.kernels.compilation import inline
from stabviz.kernels.objectives.base import Objective, RowDerivatives
from stabviz.kernels.objectives.gamma_log import compute_gamma_saturated_loss


@inline
def _evaluate_row(y: float, trials: float, parameter: float, eta: float) -> RowDerivatives:
    if eta <= 0:
        return np.inf, 0.0, 0.0
    return y * eta - math.log(eta), 1 / eta - y, 1 / eta**2


OBJECTIVE = Objective(
    evaluate_row=_evaluate_row,
    compute_saturated_loss=compute_gamma_saturated_loss,
    has_unknown_dispersion=True,
    can_separate=False,
)
