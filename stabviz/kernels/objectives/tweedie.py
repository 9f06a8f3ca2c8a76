"""The Tweedie loss with the log link. The parameter is the variance power, between 1 and 2."""

from stabviz.kernels.algebra import Array
from stabviz.kernels.compilation import inline
from stabviz.kernels.objectives.base import Objective, RowDerivatives
from stabviz.kernels.objectives.elementary import compute_exp


@inline
def _evaluate_row(y: float, trials: float, power: float, eta: float) -> RowDerivatives:
    decreasing = y * compute_exp(min((1 - power) * eta, 600.0))
    increasing = compute_exp(min((2 - power) * eta, 600.0))
    loss = decreasing / (power - 1) + increasing / (2 - power)
    return loss, decreasing - increasing, (power - 1) * decreasing + (2 - power) * increasing


def _compute_saturated_loss(y: Array, trials: Array, power: float) -> Array:
    return y ** (2 - power) / ((power - 1) * (2 - power))


# No score limits: for y > 0 the score is unbounded both ways, yet the curvature has an interior minimum.
OBJECTIVE = Objective(
    evaluate_row=_evaluate_row,
    compute_saturated_loss=_compute_saturated_loss,
    has_unknown_dispersion=True,
    can_separate=True,
    is_vectorized=True,
)
