"""What the kernels need to know about the loss of one family and link."""

from collections.abc import Callable
from dataclasses import dataclass

from stabviz.kernels.algebra import Array

type RowDerivatives = tuple[float, float, float]


@dataclass(frozen=True, kw_only=True)
class Objective:
    """A row's *loss*: minus its log-likelihood at unit dispersion, without the terms that are free of η.

    Attributes
    ----------
    evaluate_row
        An inline step ``(y, trials, parameter, eta) -> (loss, score, curvature)``. The score is minus the
        loss's first derivative in η. The curvature is its second, or the expected value of that where it
        could be negative. The loss is infinite outside the link's range.
    compute_saturated_loss
        ``(y, trials, parameter)`` -> each row's minimum loss.
    has_unknown_dispersion
        Whether the deviance has an arbitrary scale, so that convergence tolerances are relative to it.
    can_separate
        Whether a response at the boundary of its range can put the minimum at infinite coefficients.
    is_vectorized
        Whether `evaluate_row` calls no library function and is finite at any η. It then gets a SIMD loop,
        which also visits rows of zero weight.
    is_least_squares
        Whether the loss is exactly quadratic in η.
    has_cancellation
        Whether the deviance is a difference of two losses, whose rounding error remains near an exact fit.
    compute_score_limits
        ``(y, trials)`` -> the lower and upper limit of each row's score, or None. Valid only if the
        curvature falls at most linearly towards those limits. Exact search derives lower bounds from them.
    has_bounded_curvature_ratio
        Whether the curvature is at most the score's distance to either limit, which gives a lower bound
        with no pass over the rows.
    success_step_factor
        Multiplies a positive Newton step on a row with y = 1 in the test for separation, for a loss whose
        steps towards infinity are short.
    """

    evaluate_row: Callable[[float, float, float, float], RowDerivatives]
    compute_saturated_loss: Callable[[Array, Array, float], Array]
    has_unknown_dispersion: bool
    can_separate: bool
    is_vectorized: bool = False
    is_least_squares: bool = False
    has_cancellation: bool = True
    compute_score_limits: Callable[[Array, Array], tuple[Array, Array] | None] | None = None
    has_bounded_curvature_ratio: bool = False
    success_step_factor: float = 1.0
