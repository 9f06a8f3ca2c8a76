"""The fitter of generalised linear models, by Newton's method on the rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stabviz.fitting.cost import FitCosts, estimate_glm_costs
from stabviz.fitting.glm_data import GlmData
from stabviz.fitting.model_fitter import Linearization, ModelFitter, evaluate_in_slices
from stabviz.fitting.orthogonal_design import OrthogonalDesign, build_full_model
from stabviz.kernels import newton
from stabviz.resampling import raise_if_cancelled
from stabviz.utils.arrays import FloatArray, PackedModels


@dataclass(frozen=True, eq=False)
class GlmFitter(ModelFitter):
    """A `ModelFitter` whose deviance is its family's.

    A `workspace` argument comes from `GlmData.create_workspace`. It sets the tolerance, counts separated
    fits, and retains the scores and curvatures of the last fit.

    Attributes
    ----------
    quadratic : array, shape (n_columns + 1, n_columns)
        The expansion around the full fit, as in `kernels.newton`, from which other fits start. If it is None,
        they start from `GlmData.cold_start`.
    pearson_dispersion
        The full fit's Pearson statistic over its degrees of freedom.
    """

    problem: OrthogonalDesign
    glm: GlmData
    exact_fit_deviance: float
    loss_offset: float
    quadratic: FloatArray | None = None
    full_coefficients: FloatArray | None = None
    pearson_dispersion: float = 1.0

    has_f_tests = False

    @property
    def profiles_dispersion(self) -> bool:
        """Whether the family's dispersion is free."""
        return self.problem.family.has_free_dispersion

    @property
    def fixed_dispersion(self) -> float:
        """The full fit's dispersion for a quasi family, and otherwise 1."""
        return self.problem.family.get_deviance_scale(self.pearson_dispersion)

    @property
    def estimates_dispersion(self) -> bool:
        """Whether the family's dispersion is free or it is a quasi family."""
        return self.problem.family.estimates_dispersion

    @property
    def can_separate(self) -> bool:
        """Whether the response can lie on the boundary of the mean's range, as zero counts do."""
        return self.problem.family.can_separate

    @property
    def has_full_fit(self) -> bool:
        """Whether the full model has residual degrees of freedom and its fit converged."""
        return self.full_coefficients is not None

    @cached_property
    def costs(self) -> FitCosts:
        """The operation counts of Newton fits."""
        return estimate_glm_costs(self.problem)

    def fit_models(
        self,
        workspace: newton.GlmWorkspace,
        models: PackedModels,
        weights: FloatArray | None,
        quadratic: FloatArray | None,
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the models' deviances and working coefficients, and the `quadratic` they started from.

        If `quadratic` is None they start cold, and the expansion around the last fit is returned.
        """
        problem = self.problem
        is_warm = quadratic is not None
        row_weights = problem.rows.weights if weights is None else problem.rows.weights * weights
        if quadratic is None:
            quadratic = np.zeros((problem.n_columns + 1, problem.n_columns))
        deviances = np.empty(len(models))
        coefficients = np.empty((len(models), problem.n_columns))
        newton.fit_models(
            workspace, row_weights, problem.space, models, quadratic, is_warm, deviances, coefficients
        )
        return deviances, coefficients, quadratic

    def compute_deviances(
        self,
        models: PackedModels,
        weights: FloatArray | None = None,
        workspace: newton.GlmWorkspace | None = None,
        quadratic: FloatArray | None = None,
    ) -> FloatArray:
        """Return each model's deviance. The fits start from `quadratic`, by default the full fit's."""
        if workspace is None:
            workspace = self.glm.create_workspace(1e-8)
        if quadratic is None:
            quadratic = self.quadratic
        return evaluate_in_slices(
            lambda batch: self.fit_models(workspace, batch, weights, quadratic)[0],
            models,
            self.costs.per_model,
        )

    def fit_working_coefficients(
        self, models: PackedModels, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Fit each model to a tolerance that suits coefficients rather than deviances."""
        prior_weights = self.problem.rows.weights
        workspace = self.glm.create_workspace(1e-11)
        coefficients = np.full((len(models), self.problem.n_columns), np.nan)
        curvatures = weights.copy()
        # Under complete separation every curvature vanishes, so their mean alone cannot set the scale.
        min_scale = 1 / self.problem.rows.n_obs if self.can_separate else 0.0
        for index, (model, resample_weights) in enumerate(zip(models, weights, strict=True)):
            raise_if_cancelled()
            deviance, solution, _ = self.fit_models(workspace, model[None], resample_weights, self.quadratic)
            if np.isfinite(deviance[0]):
                scale = max(workspace.curvature.sum() / prior_weights.sum(), min_scale)
                coefficients[index] = solution[0]
                curvatures[index] = workspace.curvature / (prior_weights * scale)
        return coefficients, curvatures

    def fit_full_coefficients(self) -> FloatArray | None:
        """Return the stored full fit."""
        return self.full_coefficients

    def convert_to_response_scale(self, coefficients: FloatArray) -> FloatArray:
        """Return `coefficients` unchanged, since a GLM's response is not scaled."""
        return coefficients

    def compute_working_residuals(
        self, coefficients: FloatArray, weights: FloatArray, is_present: NDArray[np.bool_]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the residuals and weights of iteratively reweighted least squares."""
        rows = self.problem.rows
        family = self.problem.family
        means = np.where(
            is_present, family.compute_mean(self.glm.compute_predictor(coefficients)), rows.y.mean()
        )
        statsmodels_family = family.to_statsmodels()
        residuals = np.sqrt(rows.weights) * (rows.y - means) * statsmodels_family.link.deriv(means)
        return residuals, weights * statsmodels_family.weights(means)

    def compute_linearization(
        self,
        model: PackedModels,
        weights: FloatArray | None = None,
        workspace: newton.GlmWorkspace | None = None,
    ) -> Linearization:
        """Return the second-order expansion of the deviance under `weights` around the fit of `model`."""
        problem = self.problem
        prior_weights = problem.rows.weights
        if workspace is None:
            workspace = self.glm.create_workspace()
        coefficients = self.fit_models(workspace, model[None], weights, self.quadratic)[1][0]
        curvature = workspace.curvature / prior_weights
        mean_curvature = curvature.mean()
        curvature = curvature / mean_curvature + 1e-12
        residuals = workspace.score / (mean_curvature * curvature * prior_weights)
        response = (coefficients @ workspace.Xt + residuals) * np.sqrt(prior_weights)
        norm = np.sqrt(curvature @ response**2) + 1e-300
        Rt = np.zeros((problem.n_columns + 1, len(problem.Qt) + 1))
        Rt[:-1, :-1] = problem.Rt
        Rt[-1, -1] = 1.0
        linear_problem = replace(problem, Qt=np.vstack([problem.Qt, response / norm]), Rt=Rt)
        gram_factors, cholesky_factors = linear_problem.factor_resamples(curvature[None])
        columns = Rt @ cholesky_factors[0]
        quadratic = mean_curvature * columns @ columns[:-1].T
        quadratic[-1] *= norm
        scale = mean_curvature * norm**2
        return Linearization(
            linear_problem, curvature[None], gram_factors, cholesky_factors, scale, quadratic
        )

    def detect_separation(self) -> bool:
        """Refit the full model from a cold start, and return the solver's test for separation."""
        workspace = self.glm.create_workspace()
        self.fit_models(workspace, build_full_model(self.problem), None, None)
        return bool(workspace.separation_count[0])

    def drop_separated_start(self) -> Self:
        """Return a fitter that starts cold if the full fit is separated."""
        if self.quadratic is not None and self.detect_separation():
            return replace(self, quadratic=None)
        return self
