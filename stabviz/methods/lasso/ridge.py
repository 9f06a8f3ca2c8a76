"""The ridge fit behind the adaptive lasso's weights."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from stabviz.inputs.model import Design
from stabviz.methods.lasso.problem import Lasso, build_untuned_lasso
from stabviz.utils.arrays import FloatArray

# Forced columns get this fraction of the penalty: too little to shrink them, but no system is singular.
_FORCED_FRACTION = 1e-7
_MAX_STEPS = 100


@dataclass(frozen=True, eq=False)
class Ridge:
    """A ridge fit of the working columns.

    Attributes
    ----------
    effective_hessian
        A further standardised column would get the coefficient ``gradient / effective_hessian``.
    """

    coef: FloatArray
    effective_hessian: float


def build_lasso(
    design: Design, forced: Iterable[int] = (), l1_ratio: float = 1.0, gamma: float = 0.0
) -> Lasso:
    """Return the lasso problem of a design, with the ridge penalty tuned if `gamma` makes it adaptive."""
    lasso = build_untuned_lasso(design, forced, l1_ratio, gamma)
    return replace(lasso, ridge_penalty=tune_ridge(lasso)) if gamma else lasso


def tune_ridge(lasso: Lasso) -> float:
    """Return the penalty with the highest marginal likelihood, in a GLM's first reweighted step.

    Unlike generalised cross-validation, that does not drift to zero when there are more columns than rows.
    """
    w = lasso.normalize_weights(1.0)
    is_forced = lasso.l1_weight == 0
    _, scores, curvature = lasso.evaluate_loss(w, lasso.offset[None] + lasso.start_intercept)
    sqrt_curvature = np.sqrt(np.maximum(curvature, 1e-300))
    At = np.vstack([lasso.Xt[~is_forced] * sqrt_curvature, scores[0] / sqrt_curvature])
    forced_columns = lasso.Xt[is_forced] * sqrt_curvature
    At -= (At @ np.linalg.pinv(forced_columns)) @ forced_columns
    At, response = At[:-1], At[-1]
    if lasso.is_wide:
        eigenvalues, eigenvectors = np.linalg.eigh(At.T @ At)
        explained = eigenvalues * (response @ eigenvectors) ** 2
    else:
        eigenvalues, eigenvectors = np.linalg.eigh(At @ At.T)
        explained = (At @ response @ eigenvectors) ** 2
    candidates = curvature.sum() * np.geomspace(1e-6, 1e3, 91)[:, None]
    residual_sums = np.maximum(
        response @ response - (explained / (eigenvalues + candidates)).sum(axis=1), 1e-300
    )
    residual_df = max(len(w) - is_forced.sum(), 1)
    return float(
        candidates[
            np.argmin(np.log1p(eigenvalues / candidates).sum(axis=1) + residual_df * np.log(residual_sums)), 0
        ]
    )


def _get_column_penalties(lasso: Lasso) -> FloatArray:
    return lasso.ridge_penalty * np.where(lasso.l1_weight > 0, 1.0, _FORCED_FRACTION)


def _compute_effective_hessian(lasso: Lasso, mean_curvature: float, model_df: float) -> float:
    """Return `Ridge.effective_hessian`: the penalty, plus the curvature that the fit leaves unused."""
    return lasso.ridge_penalty + mean_curvature * max(1 - model_df / lasso.rows.n_obs, 0.0)


def fit_ridge_from_gram(lasso: Lasso, H: FloatArray, gradient: FloatArray) -> Ridge:
    """Return the ridge fit of a linear model, from its Gram matrix `H` and `gradient` at zero."""
    penalties = _get_column_penalties(lasso)
    inverse = np.linalg.inv(H + np.diag(penalties))
    return Ridge(
        inverse @ gradient,
        _compute_effective_hessian(lasso, 1.0, len(H) - float(penalties @ inverse.diagonal())),
    )


def fit_ridge_from_rows(lasso: Lasso, Zt: FloatArray, w: FloatArray) -> Ridge:
    """Return the fit by Newton's method, through the smaller of the two Gram matrices.

    `kernels.newton` cannot do this: it has no penalty, and it factors a matrix of n_columns² entries, where
    the lasso may have far more columns than rows.
    """
    prior_sd = _get_column_penalties(lasso) ** -0.5
    coef = np.zeros(len(Zt))
    update = np.zeros(len(Zt))
    best_objective = np.inf
    coef[0] = lasso.start_intercept
    for _ in range(_MAX_STEPS):
        deviance, scores, curvature = lasso.evaluate_loss(w, (lasso.offset + coef @ Zt)[None])
        objective = deviance[0] + np.sum((coef / prior_sd) ** 2)
        if objective > best_objective * (1 + 1e-9):
            update /= 2
            coef -= update
            continue
        best_objective = objective
        At = Zt * prior_sd[:, None] * np.sqrt(curvature)
        gradient = prior_sd * (Zt @ scores[0]) - coef / prior_sd
        gram = At.T @ At if lasso.is_wide else At @ At.T
        inverse = np.linalg.inv(gram + np.eye(len(gram)))
        if lasso.is_wide:
            # In this form the forced columns' large prior variance is never subtracted from itself.
            working_response = scores[0] / np.sqrt(np.maximum(curvature, 1e-300)) + (coef / prior_sd) @ At
            step = At @ (inverse @ working_response) - coef / prior_sd
        else:
            step = inverse @ gradient
        update = prior_sd * step
        coef += update
        if lasso.is_linear or abs(gradient @ step) <= 1e-6 * objective:
            break
    return Ridge(coef, _compute_effective_hessian(lasso, curvature.sum(), len(gram) - inverse.trace()))


def compute_adaptive_weights(lasso: Lasso, norms: FloatArray, response_sd: float) -> FloatArray:
    """Return the multipliers of the L1 penalty for terms whose ridge coefficients have `norms`."""
    return (norms / response_sd + 1 / lasso.rows.n_obs) ** -lasso.gamma
