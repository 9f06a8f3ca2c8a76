"""The Gaussian loss with the inverse link."""

from stabviz.kernels.compilation import inline
from stabviz.kernels.objectives.base import Objective, RowDerivatives
from stabviz.kernels.objectives.gaussian_identity import compute_gaussian_saturated_loss


@inline
def _evaluate_row(y: float, trials: float, parameter: float, eta: float) -> RowDerivatives:
    mean = 1 / eta
    slope = -(mean**2)
    return 0.5 * (y - mean) ** 2, (y - mean) * slope, slope**2


OBJECTIVE = Objective(
    evaluate_row=_evaluate_row,
    compute_saturated_loss=compute_gaussian_saturated_loss,
    has_unknown_dispersion=True,
    can_separate=False,
    has_cancellation=False,
)
