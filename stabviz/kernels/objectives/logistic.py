"""The loss of `y` successes in `trials` with the logit link. The parameter is added to η."""

import numpy as np

from stabviz.kernels.algebra import Array
from stabviz.kernels.compilation import inline
from stabviz.kernels.objectives.base import Objective, RowDerivatives
from stabviz.kernels.objectives.elementary import compute_exp, compute_log1p


@inline
def _evaluate_row(y: float, trials: float, shift: float, eta: float) -> RowDerivatives:
    z = eta + shift
    odds = compute_exp(-abs(z))
    larger = 1.0 / (1.0 + odds)
    smaller = odds * larger
    loss = trials * compute_log1p(odds) + (trials - y if z > 0 else -y) * z
    score = (y - trials) + trials * smaller if z > 0 else y - trials * smaller
    return loss, score, trials * larger * smaller


def compute_binomial_saturated_loss(y: Array, trials: Array, parameter: float) -> Array:
    """Return each row's loss at the probability ``y / trials``, which is the same for every link."""
    proportion = y / trials
    success_loss = -y * np.log(np.where(y > 0, proportion, 1))
    return success_loss - (trials - y) * np.log1p(-np.where(proportion < 1, proportion, 0))


def _compute_score_limits(y: Array, trials: Array) -> tuple[Array, Array]:
    return y - trials, y


OBJECTIVE = Objective(
    evaluate_row=_evaluate_row,
    compute_saturated_loss=compute_binomial_saturated_loss,
    has_unknown_dispersion=False,
    can_separate=True,
    is_vectorized=True,
    compute_score_limits=_compute_score_limits,
    has_bounded_curvature_ratio=True,
)
