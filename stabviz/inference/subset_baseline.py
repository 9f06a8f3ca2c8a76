"""The critical penalties of redundant variables in a subset search. `baseline` defines the terms."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stabviz.fitting.glm_fitter import GlmFitter
from stabviz.fitting.model_fitter import Linearization, ModelFitter
from stabviz.fitting.orthogonal_design import unpack_models
from stabviz.inference import baseline
from stabviz.kernels.least_squares import create_basis
from stabviz.kernels.subsets.redundant import compute_critical_penalties, create_redundant_workspace
from stabviz.search.subset_search import SearchResult
from stabviz.utils.arrays import FloatArray

# In a resample a null variable reduces the loss by about 2 * chi-squared(1), above this once in 10,000.
_MAX_NULL_GAIN = 30.0
_AIC_PENALTY = 2.0


@dataclass(frozen=True, eq=False)
class RedundantVariables:
    """The redundant variables of a subset search, and the score variances of its terms.

    Attributes
    ----------
    variables, squared_variables : float32 arrays, shape (n_rows, N_REDUNDANT)
        The variables, multiplied by the square roots of the relative row weights, and their squares. Both
        are None if the baseline uses the large-sample distribution.
    max_gain
        The loss of the model that BIC selects on the original data, minus that of an exact fit.
    """

    fitter: ModelFitter
    score_variances: baseline.ScoreVariances
    variables: NDArray[np.float32] | None
    squared_variables: NDArray[np.float32] | None
    max_gain: float = np.inf

    def compute_critical_penalties(
        self, search_result: SearchResult, weights: FloatArray, linearization: Linearization | None
    ) -> FloatArray:
        """Return the critical penalties in a batch's successful resamples, shape (n_kept, N_REDUNDANT).

        Parameters
        ----------
        search_result
            The best model of each size in each resample.
        weights : float array, shape (n_resamples, n_rows)
            The resampling weights.
        linearization
            The batch's least-squares problems. None for a GLM, which is linearized at each resample's
            reference model and so gets a score test.
        """
        deviance = search_result.deviance[..., 0].copy()
        models = search_result.model[:, :, 0].copy()
        is_kept = ~np.isnan(deviance[:, 0])
        if linearization is not None:
            return self._compute_from_linearization(linearization, deviance, models)[is_kept]
        fitter = self.fitter
        assert isinstance(fitter, GlmFitter)
        workspace = fitter.glm.create_workspace(1e-3)
        critical_penalties = np.empty((len(weights), baseline.N_REDUNDANT))
        for resample in np.flatnonzero(is_kept):
            model = models[resample, _find_reference_size(fitter, deviance[resample])]
            linearization = fitter.compute_linearization(model, weights[resample], workspace)
            critical_penalties[resample] = self._compute_from_linearization(
                linearization, deviance[resample : resample + 1], models[resample : resample + 1]
            )
        if fitter.can_separate:
            critical_penalties[is_kept] = np.maximum(
                critical_penalties[is_kept],
                self._compute_separation_penalties(deviance[is_kept], models[is_kept], weights[is_kept]),
            )
        return critical_penalties[is_kept]

    def _compute_separation_penalties(
        self, deviance: FloatArray, models: NDArray[np.int64], weights: FloatArray
    ) -> FloatArray:
        """Return the critical penalty of each variable that completes a separation, and zero for others.

        A model that nearly separates the response often does so with any further column. The score test
        understates that gain, so the largest best subset that is not exact is refitted with each variable.

        Parameters
        ----------
        deviance : float array, shape (n_resamples, n_sizes)
            The deviance of the best model of each size.
        models : int array, shape (n_resamples, n_sizes, n_words)
            Those models, as packed bits.
        weights : float array, shape (n_resamples, n_rows)
            The resampling weights.
        """
        fitter = self.fitter
        critical_penalties = np.zeros((len(weights), baseline.N_REDUNDANT))
        is_exact = deviance <= fitter.exact_fit_deviance
        cache: dict[bytes, NDArray[np.bool_]] = {}
        for resample in np.flatnonzero(is_exact.any(axis=1) & ~is_exact[:, 0]):
            sizes = np.flatnonzero(deviance[resample, : is_exact[resample].argmax()] < np.inf)
            gains = fitter.compute_loss(deviance[resample, sizes]) - fitter.min_loss
            penalty = np.min(gains / (sizes[-1] + 1 - sizes))
            if penalty > _AIC_PENALTY and deviance[resample, sizes[-1]] < _MAX_NULL_GAIN:
                model = models[resample, sizes[-1]]
                is_present = weights[resample] > 0  # Separation depends only on which rows have weight.
                key = model.tobytes() + is_present.tobytes()
                if key not in cache:
                    cache[key] = self._find_separating_variables(model, is_present)
                critical_penalties[resample] = penalty * cache[key]
        return critical_penalties

    def _find_separating_variables(
        self, model: NDArray[np.int64], is_present: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """Return which redundant variables, each added to `model`, fit the present rows exactly."""
        assert isinstance(self.fitter, GlmFitter)
        problem = self.fitter.problem
        data = self.fitter.glm
        assert self.variables is not None
        is_free_column = unpack_models(model, len(problem.free_terms))[problem.space.column_term_index]
        columns = np.r_[np.ones(problem.n_fixed, bool), is_free_column]
        extended = replace(
            data,
            Xt=np.ascontiguousarray(np.vstack([data.Xt[columns], self.variables.T]), float),
            cold_start=np.r_[data.cold_start[columns], np.zeros(baseline.N_REDUNDANT)],
        )
        added_columns = np.eye(baseline.N_REDUNDANT, dtype=bool)
        return (
            extended.fit_cold(problem.rows.weights * is_present, added_columns)[0] <= data.exact_fit_deviance
        )

    def _compute_from_linearization(
        self, linearization: Linearization, deviance: FloatArray, models: NDArray[np.int64]
    ) -> FloatArray:
        """Return the critical penalties in the weighted least-squares problems of `linearization`.

        The result has shape (n_resamples, N_REDUNDANT). `deviance` and `models` are as in
        `_compute_separation_penalties`.
        """
        assert self.variables is not None
        assert self.squared_variables is not None
        fitter = self.fitter
        problem = linearization.problem
        rank, n_rows = problem.Qt.shape
        # Single precision is sufficient for percentiles, and halves the cost of the largest product.
        weights = linearization.weights.astype(np.float32)
        weighted = weights[:, None] * problem.Qt.astype(np.float32)
        products = (weighted.reshape(-1, n_rows) @ self.variables).reshape(len(weights), rank, -1)
        critical_penalties = np.empty((len(weights), baseline.N_REDUNDANT))
        compute_critical_penalties(
            create_basis(linearization.gram_factors),
            create_redundant_workspace(rank, problem.n_free, baseline.N_REDUNDANT),
            problem.space,
            problem.Rt[problem.n_fixed :],
            linearization.gram_factors,
            linearization.cholesky_factors,
            products,
            weights @ self.squared_variables,
            models,
            fitter.compute_loss(deviance),
            fitter.compute_loss_slope(deviance) * linearization.scale,
            1 / problem.rows.n_obs if fitter.profiles_dispersion else 0.0,
            fitter.min_loss,
            problem.max_free - (problem.max_free < problem.n_free),
            critical_penalties,
        )
        return critical_penalties


def _find_bic_size(fitter: ModelFitter, deviance: FloatArray) -> int:
    """Return the model size that minimises BIC, given the best `deviance` of each size."""
    return int(
        np.argmin(
            fitter.compute_loss(deviance) + np.log(fitter.problem.rows.n_obs) * np.arange(len(deviance))
        )
    )


def _find_reference_size(fitter: ModelFitter, deviance: FloatArray) -> int:
    """Return the size of the BIC model or, if it fits exactly, the largest smaller size that does not.

    An exact fit has no residuals, and under separation no curvature, so a score test is undefined there.
    """
    candidates = deviance[: _find_bic_size(fitter, deviance) + 1]
    return int(
        np.flatnonzero((fitter.exact_fit_deviance < candidates) & (candidates < np.inf)).max(initial=0)
    )


def compute_model_score_variances(
    fitter: ModelFitter, model: NDArray[np.int64], deviance: FloatArray
) -> tuple[baseline.ScoreVariances, Callable[[], FloatArray]]:
    """Return the free terms' score variances at a model's fit, and a function for the rows' scores there.

    Parameters
    ----------
    model : int array, shape (n_words,)
        The reference model, as packed bits.
    deviance : float array
        Its first element is the model's deviance on the original data.
    """
    linearization = fitter.compute_linearization(model)
    problem = linearization.problem
    rows = problem.rows
    space = problem.space
    curvature = linearization.weights[0]
    inclusion_mask = problem.compute_inclusion_mask(model)[list(problem.free_terms)]
    reference_mask = np.r_[np.ones(problem.n_fixed, bool), inclusion_mask[space.column_term_index]]
    start = problem.n_fixed + space.term_start
    sqrt_curvature = np.sqrt(curvature)
    columns = baseline.LazyMatrixProduct(problem.Rt[:-1], problem.Qt)
    response = problem.Rt[-1] @ problem.Qt * sqrt_curvature
    score_variances = baseline.compute_score_variances(
        columns,
        sqrt_curvature,
        response,
        reference_mask,
        [range(first, stop) for first, stop in zip(start[:-1], start[1:], strict=True)],
        rows,
        weights=curvature * rows.weights,
        dispersion=1 / (fitter.compute_loss_slope(deviance)[0] * linearization.scale),
    )

    def compute_row_scores() -> FloatArray:
        X = (columns[reference_mask] * sqrt_curvature).T
        residuals = response - X @ np.linalg.lstsq(X, response)[0]
        return residuals * np.sqrt(curvature * rows.weights)

    return score_variances, compute_row_scores


def create_redundant_variables(fitter: ModelFitter, original: SearchResult, seed: int) -> RedundantVariables:
    """Estimate the score variances at the original data's BIC model, and generate the variables."""
    problem = fitter.problem
    rows = problem.rows
    deviance = original.deviance[0, :, 0]
    size = _find_reference_size(fitter, deviance)
    score_variances, compute_row_scores = compute_model_score_variances(
        fitter, original.model[0, size, 0], original.deviance[0, size]
    )
    if baseline.uses_asymptotic_baseline(rows, problem.max_size):
        max_gain = fitter.compute_loss(deviance)[_find_bic_size(fitter, deviance)] - fitter.min_loss
        return RedundantVariables(fitter, score_variances, None, None, max_gain)
    variables = baseline.generate_redundant_variables(seed, compute_row_scores())
    variables *= np.sqrt(rows.weights / rows.weights.mean()).astype(np.float32)[:, None]
    return RedundantVariables(fitter, score_variances, variables, variables**2)
