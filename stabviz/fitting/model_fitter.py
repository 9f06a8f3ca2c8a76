"""The `ModelFitter` protocol: all that searches, samplers and tables need to know of a loss function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from stabviz.fitting.cost import COST_PER_SLICE, FitCosts
from stabviz.fitting.degeneracy import find_degenerate_resamples
from stabviz.fitting.orthogonal_design import OrthogonalDesign
from stabviz.resampling import raise_if_cancelled
from stabviz.utils.arrays import FloatArray, PackedModels

CONVERGENCE_ADVICE = "Check that the family and link suit the response; the log link is the most stable."


@dataclass(frozen=True, eq=False)
class Linearization:
    """A least-squares problem that stands for a fitter's deviance, under a batch of weights.

    Attributes
    ----------
    weights : array, shape (n_resamples, n_rows)
    gram_factors, cholesky_factors
        What `OrthogonalDesign.factor_resamples` returns for `weights`.
    scale
        A change in the residual sum of squares, times `scale`, is the change in deviance: exactly for least
        squares, and to second order for a GLM.
    quadratic
        For a GLM, the same approximation in the form that starts a fit in `kernels.newton`.
    """

    problem: OrthogonalDesign
    weights: FloatArray
    gram_factors: FloatArray
    cholesky_factors: FloatArray
    scale: float = 1.0
    quadratic: FloatArray | None = None


class ModelFitter(Protocol):
    """Fits the models of an `OrthogonalDesign` under any resample weights. `create_fitter` chooses one.

    Callers use these members alone, except to choose between the least-squares and the GLM kernel of a
    search, sampler or simulation. They make that choice with ``isinstance``.

    In every method, `models` has shape (n_models, n_words), as from `pack_models`. `weights` multiply the
    prior weights, and None stands for the original data.

    Attributes
    ----------
    exact_fit_deviance
        A fit whose deviance is at most this is exact, and has the loss of this deviance.
    loss_offset
        The constant that makes the loss on the original data minus twice the log-likelihood.
    """

    problem: OrthogonalDesign
    exact_fit_deviance: float
    loss_offset: float

    @property
    def profiles_dispersion(self) -> bool:
        """Whether each model estimates a dispersion, which makes the loss ``n_obs * log(deviance)``."""

    @property
    def fixed_dispersion(self) -> float:
        """The dispersion that divides every model's deviance, unless `profiles_dispersion`."""

    @property
    def estimates_dispersion(self) -> bool:
        """Whether the dispersion is estimated from the residuals, by each model or by the full model."""

    @property
    def has_f_tests(self) -> bool:
        """Whether a Wald statistic has an exact F distribution, rather than a chi-squared limit."""

    @property
    def can_separate(self) -> bool:
        """Whether a model's loss can have its minimum at infinite coefficients."""

    @property
    def has_full_fit(self) -> bool:
        """False if the fit of the full model to the original data failed or could not be attempted."""

    @property
    def costs(self) -> FitCosts:
        """The operation counts of this fitter's fits."""

    def compute_deviances(self, models: PackedModels, weights: FloatArray | None = None) -> FloatArray:
        """Return each model's deviance under `weights` of shape (n_rows,); NaN where the fit failed."""

    def fit_working_coefficients(
        self, models: PackedModels, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Fit ``models[i]`` under ``weights[i]``.

        Returns
        -------
        coefficients : array, shape (n_models, n_columns)
            Of the working columns, for the working response. NaN where the fit failed.
        curvatures : array, shape (n_models, n_rows)
            Each row's weight in the information matrix, relative to its prior weight, with a mean near 1.
        """

    def fit_full_coefficients(self) -> FloatArray | None:
        """Return the full model's working coefficients on the original data; None unless `has_full_fit`."""

    def convert_to_response_scale(self, coefficients: FloatArray) -> FloatArray:
        """Return working coefficients, along the last axis, in the units of the user's linear predictor."""

    def compute_working_residuals(
        self, coefficients: FloatArray, weights: FloatArray, is_present: NDArray[np.bool_]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the working residuals, times the square root of the prior weights, and the working weights.

        `coefficients` has shape (n_fits, n_columns). `weights`, the mask `is_present` of the rows that each
        fit used, and both results have shape (n_fits, n_rows).
        """

    def compute_linearization(self, model: PackedModels) -> Linearization:
        """Return the least-squares problem that matches the original data's deviance around `model`."""

    def detect_separation(self) -> bool:
        """Return whether the full model is separated on the original data."""

    def drop_separated_start(self) -> Self:
        """Return a fitter that does not start from a separated full fit.

        Fits that start there stop at once, and so their separation is not detected.
        """

    def compute_loss(self, deviance: FloatArray) -> FloatArray:
        """Return the losses of these deviances; on the original data, minus twice the log-likelihood."""
        deviance = np.maximum(deviance, self.exact_fit_deviance)
        problem = self.problem
        return (
            problem.family.compute_loss(deviance, problem.rows.n_obs, self.fixed_dispersion)
            + self.loss_offset
        )

    def compute_loss_slope(self, deviance: FloatArray) -> FloatArray:
        """Return the derivative of the loss with respect to the deviance."""
        deviance = np.maximum(deviance, self.exact_fit_deviance)
        problem = self.problem
        return problem.family.compute_loss_derivative(deviance, problem.rows.n_obs, self.fixed_dispersion)

    @property
    def min_loss(self) -> float:
        """The loss of an exact fit, which no model can improve on."""
        return float(self.compute_loss(np.zeros(1))[0])

    @property
    def cost_per_model(self) -> float:
        """The operation count of one model in `compute_deviances`."""
        return self.costs.per_model

    def find_degenerate_resamples(self, weights: FloatArray, size: int) -> NDArray[np.bool_]:
        """Return which rows of `weights` leave too little data to compare models of `size` coefficients."""
        return find_degenerate_resamples(self.problem.family, self.problem.rows, weights, size)


def evaluate_in_slices(
    evaluate: Callable[[PackedModels], FloatArray], models: PackedModels, cost_per_model: float
) -> FloatArray:
    """Return the value that `evaluate` gives each model, checking for cancellation between slices."""
    models = np.ascontiguousarray(models)
    values = np.empty(len(models))
    step = int(COST_PER_SLICE / cost_per_model) + 1
    for start in range(0, len(models), step):
        raise_if_cancelled()
        values[start : start + step] = evaluate(models[start : start + step])
    return values
