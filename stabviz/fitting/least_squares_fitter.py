"""The fitter of linear models, which works on Gram factors rather than rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stabviz.fitting.cost import FitCosts, estimate_least_squares_costs
from stabviz.fitting.model_fitter import Linearization, ModelFitter, evaluate_in_slices
from stabviz.fitting.orthogonal_design import OrthogonalDesign, build_full_model
from stabviz.kernels import least_squares
from stabviz.utils.arrays import FloatArray, PackedModels


@dataclass(frozen=True, eq=False)
class LeastSquaresFitter(ModelFitter):
    """A `ModelFitter` whose deviance is the residual sum of squares of the working response.

    A subclass with a known dispersion sets the first four class attributes, and overrides `compute_loss` and
    `compute_loss_slope`. One that draws resamples in another way overrides `linearize_resamples`.
    """

    problem: OrthogonalDesign
    exact_fit_deviance: float
    loss_offset: float

    profiles_dispersion = True
    fixed_dispersion = 1.0
    estimates_dispersion = True
    has_f_tests = True
    can_separate = False
    has_full_fit = True

    @cached_property
    def costs(self) -> FitCosts:
        """The operation counts of least-squares fits."""
        return estimate_least_squares_costs(self.problem)

    def linearize_resamples(self, weights: FloatArray) -> Linearization:
        """Return the least-squares problems of resamples; `weights` has shape (n_resamples, n_rows)."""
        return Linearization(self.problem, weights, *self.problem.factor_resamples(weights))

    def compute_gram_factors(self, weights: FloatArray | None) -> FloatArray:
        """Return the Gram factor of each row of `weights`, or that of the original data as a batch of one."""
        return (
            self.problem.gram_factor[None]
            if weights is None
            else self.linearize_resamples(weights).gram_factors
        )

    def compute_residual_sums(self, models: PackedModels, gram_factor: FloatArray) -> FloatArray:
        """Return each model's deviance in the resample that has this Gram factor."""
        basis = least_squares.create_basis(gram_factor[None])

        def evaluate_models(batch: PackedModels) -> FloatArray:
            deviances = np.empty(len(batch))
            least_squares.compute_residual_sums(basis, gram_factor, self.problem.space, batch, deviances)
            return deviances

        return evaluate_in_slices(evaluate_models, models, self.costs.per_model)

    def compute_deviances(self, models: PackedModels, weights: FloatArray | None = None) -> FloatArray:
        """Return each model's residual sum of squares."""
        gram_factors = self.compute_gram_factors(None if weights is None else weights[None])
        return self.compute_residual_sums(models, gram_factors[0])

    def fit_working_coefficients(
        self, models: PackedModels, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Solve each model's triangular system. The curvatures are the weights."""
        problem = self.problem
        columns, triangles, effects = problem.factor_models(models, problem.compute_weighted_columns(weights))
        coefficients = np.zeros((len(models), problem.n_columns))
        solutions = np.linalg.solve(triangles, effects[..., None])[..., 0]
        np.put_along_axis(coefficients, columns, solutions, axis=1)
        return coefficients, weights

    def fit_full_coefficients(self) -> FloatArray:
        """Return the full model's working coefficients, which are zero for the fixed columns."""
        _, triangles, effects = self.problem.factor_models(
            build_full_model(self.problem), self.problem.Rt[None]
        )
        return np.linalg.solve(triangles[0], effects[0])

    def convert_to_response_scale(self, coefficients: FloatArray) -> FloatArray:
        """Undo the scaling of the response, and restore its projection on the fixed columns."""
        coefficients = coefficients * self.problem.response_scale
        coefficients[..., : self.problem.n_fixed] += self.problem.response_fixed
        return coefficients

    def compute_working_residuals(
        self, coefficients: FloatArray, weights: FloatArray, is_present: NDArray[np.bool_]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the residuals of the working response, and `weights` unchanged."""
        Rt = self.problem.Rt
        return (Rt[-1] - coefficients @ Rt[:-1]) @ self.problem.Qt, weights

    def compute_linearization(self, model: PackedModels) -> Linearization:
        """Return the fitter's problem, which is the same around every model."""
        rank, n_rows = self.problem.Qt.shape
        return Linearization(
            self.problem, np.ones((1, n_rows)), self.problem.gram_factor[None], np.eye(rank)[None]
        )

    def detect_separation(self) -> bool:
        """Return False: a residual sum of squares has a finite minimum."""
        return False

    def drop_separated_start(self) -> Self:
        """Return the same fitter: least squares has no starting values."""
        return self
