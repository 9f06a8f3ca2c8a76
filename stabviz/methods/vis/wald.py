"""Rank the terms of the full model by their Wald p-values, in every resample."""

import numpy as np
lazy from scipy.special import chdtrc, fdtrc

from stabviz.fitting.estimates import convert_to_estimates
from stabviz.fitting.model_fitter import ModelFitter
from stabviz.fitting.orthogonal_design import pack_models
from stabviz.inference.baseline import aggregate_scores_by_unit
from stabviz.utils.arrays import FloatArray, PackedModels


def compute_significance(
    is_robust: bool, fitter: ModelFitter, models: PackedModels, weights: FloatArray
) -> FloatArray:
    """Return each term's ``-log(p)`` in the full model, in each resample to which it can be fitted.

    Parameters
    ----------
    is_robust
        Whether to use the sandwich covariance over observations or clusters.
    fitter
        Must have no forced terms and no hierarchy, so that its working terms are the design's terms.
    models : int array, shape (n_resamples, n_words)
        The packed full model, repeated for each resample.
    weights : float array, shape (n_resamples, n_rows)
        The resample weights.

    Returns
    -------
    float array, shape (n_fitted_resamples, n_terms)
    """
    problem = fitter.problem
    is_usable = ~fitter.find_degenerate_resamples(weights, problem.n_columns)
    models = models[is_usable]
    weights = weights[is_usable]
    coefs, curvatures = fitter.fit_working_coefficients(models, weights)
    is_fitted = ~np.isnan(coefs).any(axis=1)
    models = models[is_fitted]
    weights = weights[is_fitted]
    coefs = coefs[is_fitted]
    curvatures = curvatures[is_fitted]
    covariances, dispersions = _compute_covariances(fitter, weights, coefs, is_robust)

    term_widths = np.diff(problem.space.term_start)
    statistics = np.empty((len(weights), problem.n_terms))
    for width in np.unique(term_widths):
        column_indices = (
            problem.n_fixed + problem.space.term_start[:-1][term_widths == width, None] + np.arange(width)
        )
        blocks = covariances[:, column_indices[:, :, None], column_indices[:, None, :]]
        effects = coefs[:, column_indices]
        inverses = np.linalg.pinv(blocks, hermitian=True)
        statistics[:, term_widths == width] = np.einsum("bti,btij,btj->bt", effects, inverses, effects)

    if fitter.can_separate:
        # A Wald statistic tends to 0 as a coefficient diverges (Hauck-Donner), so use the likelihood ratio.
        is_infinite = np.isinf(convert_to_estimates(fitter, models, weights, coefs, curvatures))
        for index in np.flatnonzero(is_infinite.any(axis=1)):
            terms = np.unique(problem.space.column_term_index[is_infinite[index]])
            deviances = fitter.compute_deviances(
                pack_models(np.r_[-1, terms][:, None] != np.arange(len(term_widths))), weights[index]
            )
            statistics[index, terms] = np.round(deviances[1:] - deviances[0], 5) / dispersions[index]

    statistics = np.maximum(statistics, 0)
    residual_df = problem.rows.n_obs - problem.n_columns
    uses_f_test = fitter.has_f_tests and not is_robust
    p_values = (
        fdtrc(term_widths, residual_df, statistics / term_widths)
        if uses_f_test
        else chdtrc(term_widths, statistics)
    )
    # P-values that underflow are ordered by their statistics.
    return -np.log(np.maximum(p_values, 1e-300)) + statistics * (p_values < 1e-300)


def _compute_covariances(
    fitter: ModelFitter, weights: FloatArray, coefs: FloatArray, is_robust: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the covariance matrix of the working coefficients and the dispersion, for each resample.

    Parameters
    ----------
    weights : float array, shape (n_resamples, n_rows)
        The resample weights.
    coefs : float array, shape (n_resamples, n_columns)
        The full model's working coefficients under those weights.

    Returns
    -------
    covariances : float array, shape (n_resamples, n_columns, n_columns)
    dispersions : float array, shape (n_resamples,)
    """
    problem = fitter.problem
    rows = problem.rows
    # With a tiny positive weight on every row, a level absent from a resample gets a huge, finite variance.
    n_columns = problem.n_columns
    is_present = weights > 0
    weights = np.maximum(weights, 1e-11)
    residuals, information = fitter.compute_working_residuals(coefs, weights, is_present)
    mean_information = information.mean(axis=1, keepdims=True)
    dispersions = np.full(len(weights), fitter.fixed_dispersion)
    if fitter.estimates_dispersion:
        dispersions = np.maximum((information * residuals**2).sum(axis=1) / (rows.n_obs - n_columns), 1e-100)
    inverse_factors = np.linalg.inv(
        np.linalg.qr(
            problem.compute_weighted_columns(information / mean_information)[:, :n_columns].mT, mode="r"
        )
    )
    covariances = inverse_factors @ inverse_factors.mT / mean_information[..., None]
    if not is_robust:
        return covariances * dispersions[:, None, None], dispersions
    columns = problem.Rt[:n_columns] @ problem.Qt
    # A resample weight counts copies of a row or cluster, so it enters the variance once.
    scores = information * residuals / np.sqrt(weights)
    for covariance, score in zip(covariances, scores, strict=True):
        influence = aggregate_scores_by_unit(covariance @ columns * score, rows)
        covariance[:] = influence @ influence.T
    return covariances, dispersions
