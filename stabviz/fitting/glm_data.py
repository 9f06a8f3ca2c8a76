"""The arrays that the Newton solver of `kernels.newton` fits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stabviz.fitting.orthogonal_design import OrthogonalDesign, build_model_space, pack_models
from stabviz.kernels import newton
from stabviz.kernels.objectives.likelihood import Likelihood
from stabviz.resampling import raise_if_cancelled
from stabviz.utils.arrays import FloatArray

# With fewer rows, `GlmData.predictor_bound` is too loose to use.
_MIN_ROWS_FOR_BOUND = 2_000


@dataclass(frozen=True, eq=False)
class GlmData:
    """What all fits of a generalised linear model share.

    Attributes
    ----------
    Xt : array, shape (n_columns, n_rows)
        The unweighted working columns. Those that every model includes come first.
    cold_start : array, shape (n_columns,)
        Coefficients that give valid means in every model.
    predictor_bound : array, shape (rank, n_columns)
        No row's linear predictor exceeds the norm of ``predictor_bound @ coefficients``. It has no rows if
        there is no useful bound.
    exact_fit_deviance
        A fit whose deviance is at most this is exact.
    """

    likelihood: Likelihood
    Xt: FloatArray
    offset: FloatArray
    cold_start: FloatArray
    predictor_bound: FloatArray
    exact_fit_deviance: float

    def create_workspace(self, tolerance: float = 1e-6) -> newton.GlmWorkspace:
        """Return one thread's solver state. `tolerance` is on the deviance, in units of the dispersion."""
        return newton.create_glm_workspace(
            self.likelihood, self.Xt, self.offset, self.cold_start, tolerance, self.exact_fit_deviance
        )

    def compute_predictor(self, coefficients: FloatArray) -> FloatArray:
        """Return the linear predictor, with the offset, of coefficients along the last axis."""
        return coefficients @ self.Xt + self.offset

    def fit_cold(
        self, weights: FloatArray, inclusion_mask: NDArray[np.bool_], tolerance: float = 1e-8
    ) -> tuple[FloatArray, int, FloatArray]:
        """Fit models from the cold start.

        Parameters
        ----------
        weights : array, shape (n_rows,)
            They include the prior weights.
        inclusion_mask : bool array, shape (n_models, k)
            Selects among the last k columns. Every model has the other columns.

        Returns
        -------
        The deviances (NaN where a fit failed), the number of separated fits, and the last fit's coefficients.
        """
        raise_if_cancelled()
        model_count, free_count = inclusion_mask.shape
        column_count = len(self.Xt)
        space = build_model_space(np.ones(free_count, np.int64), np.zeros((free_count, free_count), bool))
        workspace = self.create_workspace(tolerance)
        deviances = np.empty(model_count)
        quadratic = np.empty((column_count + 1, column_count))
        coefficients = np.empty((1, column_count))
        newton.fit_models(
            workspace, weights, space, pack_models(inclusion_mask), quadratic, False, deviances, coefficients
        )
        return deviances, int(workspace.separation_count[0]), coefficients[0]


def build_glm_data(problem: OrthogonalDesign) -> GlmData:
    """Return the arrays of a problem that least squares cannot fit."""
    rows = problem.rows
    family = problem.family
    Xt = problem.Rt @ problem.Qt
    Xt /= np.sqrt(rows.weights)
    cold_start = np.zeros(len(Xt))
    intercept = family.compute_start_intercept(rows, problem.intercept)
    if problem.intercept:
        cold_start[0] = intercept / Xt[0, 0]
    max_leverage = np.max(np.einsum("ij,ij->j", problem.Qt, problem.Qt) / rows.weights)
    bound = np.ascontiguousarray(np.sqrt(max_leverage) * problem.Rt.T)
    return GlmData(
        likelihood=family.create_likelihood(rows.y),
        Xt=Xt,
        offset=rows.offset,
        cold_start=cold_start,
        predictor_bound=bound if len(rows.y) >= _MIN_ROWS_FOR_BOUND else bound[:0],
        exact_fit_deviance=family.compute_exact_fit_deviance(rows),
    )
