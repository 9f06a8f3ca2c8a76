"""Unpenalised fits of the models that the lasso selects."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
lazy from scipy.linalg import lstsq

from stabviz.families.base import Family
from stabviz.fitting.glm_data import GlmData
from stabviz.fitting.pearson import compute_pearson_statistic
from stabviz.inputs.model import Design
from stabviz.methods.lasso.path import Path
from stabviz.methods.lasso.problem import Lasso
from stabviz.methods.lasso.redundant import compute_entry_z, find_reference_penalty_index
from stabviz.resampling import raise_if_cancelled
from stabviz.utils.arrays import FloatArray, IndexArray
from stabviz.utils.linear_algebra import compute_triangular_factor

_ROWS_PER_BLOCK = 4_096
# With this many rows for each column, one pass over the rows costs less than a pass for each model.
_MIN_ROWS_PER_COLUMN_FOR_QR = 20


def _get_column_mask(lasso: Lasso, terms: IndexArray) -> NDArray[np.bool_]:
    """Return the mask of the working columns of `terms` and of the intercept."""
    is_included = np.zeros(lasso.n_terms + 1, bool)
    is_included[terms] = is_included[-1] = True
    return is_included[lasso.column_term_index]


def _fit_unpenalized(lasso: Lasso, terms: IndexArray, exact_fit_deviance: float) -> tuple[float, FloatArray]:
    """Return the deviance and linear predictor of the maximum-likelihood fit of some terms' working columns.

    The deviance is NaN if the fit failed, or if the model has no residual degrees of freedom.
    """
    columns = _get_column_mask(lasso, terms)
    # A model with no columns at all is fitted as one column of zeros.
    Xt = lasso.Xt[columns] if columns.any() else np.zeros_like(lasso.Xt[:1])
    if len(Xt) >= lasso.rows.n_obs:
        return np.nan, lasso.offset
    cold_start = np.zeros(len(Xt))
    cold_start[0] = lasso.start_intercept
    data = GlmData(lasso.likelihood, Xt, lasso.offset, cold_start, Xt[:0], exact_fit_deviance)
    deviances, _, coefficients = data.fit_cold(lasso.rows.weights, np.zeros((1, 0), bool))
    return deviances[0], data.compute_predictor(coefficients)


def supports_full_fit(lasso: Lasso) -> bool:
    """Return whether there are two rows for each column; with fewer, chance alone separates (Cover, 1965)."""
    return 2 * len(lasso.Xt) <= len(lasso.rows.y)


def compute_full_predictor(lasso: Lasso, family: Family) -> FloatArray | None:
    """Return the linear predictor of the unpenalised full model; None if it fails or has too few rows."""
    if not supports_full_fit(lasso):
        return None
    exact_fit_deviance = family.compute_exact_fit_deviance(lasso.rows)
    deviance, predictor = _fit_unpenalized(lasso, np.arange(lasso.n_terms), exact_fit_deviance)
    return None if np.isnan(deviance) else predictor


def _factor_weighted_columns(lasso: Lasso) -> FloatArray:
    """Return R in the QR factorisation of the weighted columns and, last, the response."""
    sqrt_weights = np.sqrt(lasso.rows.weights)

    def build_block(start: int) -> FloatArray:
        raise_if_cancelled()
        rows = slice(start, start + _ROWS_PER_BLOCK)
        return (np.vstack([lasso.Xt[:, rows], lasso.likelihood.y[rows]]) * sqrt_weights[rows]).T

    blocks = map(build_block, range(0, len(sqrt_weights), _ROWS_PER_BLOCK))
    return compute_triangular_factor(blocks, len(lasso.Xt) + 1)


def _compute_residual_sum(lasso: Lasso, factor: FloatArray, terms: IndexArray) -> float:
    X = factor[:, :-1][:, _get_column_mask(lasso, terms)]
    y = factor[:, -1]
    residuals = y - X @ lstsq(X, y, cond=1e-10, lapack_driver="gelsy")[0] if X.size else y
    return float(residuals @ residuals)


def compute_unpenalized_losses(
    design: Design, original: Path, penalties: FloatArray, models: Sequence[IndexArray]
) -> FloatArray:
    """Return each model's loss on the original data; NaN if its fit failed or is saturated."""
    lasso = original.lasso
    rows = original.lasso.rows
    family = design.family
    exact_fit_deviance = family.compute_exact_fit_deviance(rows)
    if lasso.is_linear and len(rows.y) >= _MIN_ROWS_PER_COLUMN_FOR_QR * len(lasso.Xt):
        factor = _factor_weighted_columns(lasso)
        model_deviances = [_compute_residual_sum(lasso, factor, terms) for terms in models]
    else:
        model_deviances = [_fit_unpenalized(lasso, terms, exact_fit_deviance)[0] for terms in models]
    deviances = np.maximum(model_deviances, exact_fit_deviance)
    dispersion = 1.0
    if family.quasi:
        predictor = compute_full_predictor(lasso, family)
        size = len(lasso.Xt)
        if predictor is None:
            index = find_reference_penalty_index(compute_entry_z(original, penalties)[0])
            predictor = original.compute_predictors(slice(index, index + 1))[0]
            size = int(np.sum(original.coefs[index] != 0))
        dispersion = max(compute_pearson_statistic(family, rows, predictor), exact_fit_deviance) / max(
            rows.n_obs - size, 1
        )
    return family.compute_loss(deviances, rows.n_obs, dispersion) + family.compute_loss_constant(design, rows)
