"""The lasso's baseline: the band of the redundant variables, and each term's limit under the null.

Given the other terms' fit, the gradient of the loss in a null term's coefficient is normal. Its variance
depends on the term's sandwich variance, and on how much of the term the selected terms explain. Its mean is
not zero: shrinkage leaves part of each real effect in the residuals, which biases the gradient of every
correlated term.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import chdtri, chndtr, chndtrix, ndtr

from stabviz.inference.baseline import ScoreVariances, build_asymptotic_baseline, compute_score_variances
from stabviz.methods.lasso.path import Path
from stabviz.methods.lasso.redundant import compute_entry_z, find_reference_penalty_index
from stabviz.resampling import Resampler, raise_if_cancelled
from stabviz.utils.arrays import FloatArray

_LEVELS = (0.05, 0.5, 0.95)
_ROWS_PER_BLOCK = 2**14
_Z_GRID = np.linspace(0, 8, 401)


@dataclass(frozen=True, eq=False)
class LassoBaseline:
    """The baseline along the grid.

    Attributes
    ----------
    band : array, shape (3, n_penalties)
        The 5th, 50th and 95th percentiles of the redundant variables' inclusion probabilities.
    upper : array, shape (n_penalties, n_terms)
        The inclusion probability that 5% of null terms like each term exceed; NaN for a forced term.
    """

    band: FloatArray
    upper: FloatArray


def compute_lasso_baseline(
    original: Path,
    penalties: FloatArray,
    probabilities: FloatArray,
    redundant: FloatArray | None,
    resampler: Resampler,
) -> LassoBaseline:
    """Return the baseline of the path of the `original` data.

    Parameters
    ----------
    probabilities : array, shape (n_penalties, n_terms)
        The terms' inclusion probabilities.
    redundant : array, shape (n_penalties, N_REDUNDANT), or None
        The same for the redundant variables. If None, their large-sample limit is used.
    """
    lasso = original.lasso
    entry_z, gradient_sd = compute_entry_z(original, penalties)
    if redundant is None:
        band = build_asymptotic_baseline(1.0, ScoreVariances(1.0, ()), resampler).compute_band(entry_z**2)
    else:
        band = np.quantile(redundant, _LEVELS, axis=1, method="higher")
    # The z-score at which the large-sample formula gives the observed band.
    implied_z = np.interp(
        -band[2], -_compute_selection_probability(_compute_null_percentile(0.0), _Z_GRID), _Z_GRID
    )
    never_selected_z = np.interp(
        -0.5 / resampler.n_resamples,
        -_compute_selection_probability(_compute_null_percentile(0.0), _Z_GRID),
        _Z_GRID,
    )
    thresholds = np.where(band[2] > 0, implied_z, np.maximum(entry_z, never_selected_z))

    reference_masks = np.ones((len(penalties), len(lasso.Xt)), bool)
    first = int(lasso.intercept)
    reference_masks[:, first:] = (probabilities >= np.maximum(band[2], 0.5)[:, None])[
        :, lasso.column_term_index[first:]
    ]
    index = find_reference_penalty_index(entry_z)
    score, curvature = original.compute_derivatives(index)
    variance_ratios = _compute_variance_ratios(original, index, reference_masks[index], score, curvature)
    residual_variances, squared_biases = _compute_correlation_effects(original, reference_masks, curvature)
    # An adaptive weight grows as the term's residual variance falls, which offsets the loss of variance.
    residual_variances **= (1 - lasso.gamma) / (1 + lasso.gamma)

    totals = np.array([max(ratio.sum(), 1e-12) for ratio in variance_ratios])
    scales = np.array([max(ratio @ ratio, 1e-24) for ratio in variance_ratios]) / totals
    widths = np.array([len(ratio) for ratio in variance_ratios])
    variances = scales * residual_variances
    shifts = np.sqrt(squared_biases / variances) / gradient_sd[:, None]
    standardised_thresholds = thresholds[:, None] * np.sqrt(widths ** (1 / (1 + lasso.gamma)) / variances)
    upper = _compute_selection_probability(_compute_null_percentile(shifts), standardised_thresholds)
    if (is_grouped := widths > 1).any():
        upper[:, is_grouped] = _compute_group_limit(
            totals[is_grouped] / scales[is_grouped],
            shifts[:, is_grouped],
            standardised_thresholds[:, is_grouped],
        )
    upper[:, lasso.column_term_index[first:][lasso.l1_weight[first:] == 0]] = np.nan
    return LassoBaseline(band, _round_to_resamples(upper, probabilities, resampler.n_resamples))


def _round_to_resamples(upper: FloatArray, probabilities: FloatArray, n_resamples: int) -> FloatArray:
    """Round the limits to whole resamples, so that 100% does not exceed a limit of 99.99%.

    At small penalties even null terms are always selected. A term that ties with its limit at 100% keeps
    its verdict from the last penalty at which the limit was below 90%.
    """
    upper = np.round(upper * n_resamples) / n_resamples
    was_above = np.zeros(upper.shape[1], bool)
    for limits, observed in zip(upper, probabilities, strict=True):
        was_above = np.where(limits < 0.9, observed > limits, was_above)
        limits[was_above & (limits == 1)] -= 1 / n_resamples
    return upper


def _compute_null_percentile(shifts: FloatArray | float) -> FloatArray:
    """Return the 95th percentile of the absolute value of a z-score with mean `shifts`."""
    knots = _Z_GRID[:100:4]
    return shifts + np.interp(shifts, knots, np.sqrt(chndtrix(_LEVELS[2], 1, knots**2)) - knots)


def _compute_selection_probability(z: FloatArray, limits: FloatArray) -> FloatArray:
    """Return the probability that ``|z + e|`` exceeds `limits`, for standard normal resampling error e."""
    return ndtr(z - limits) + ndtr(-z - limits)


def _compute_group_limit(
    degrees_of_freedom: FloatArray, shifts: FloatArray, limits: FloatArray
) -> FloatArray:
    """Return the limit of terms with several columns, from a noncentral chi-squared statistic."""
    # Patnaik's central approximation gives the 95th percentile on the original data.
    mean = degrees_of_freedom + shifts**2
    scale = (mean + shifts**2) / mean
    percentile = scale * chdtri(mean / scale, 1 - _LEVELS[2])
    return 1 - chndtr(np.minimum(limits**2, 1e6), degrees_of_freedom, np.minimum(percentile, 1e6))


def _compute_variance_ratios(
    original: Path, index: int, reference: NDArray[np.bool_], score: FloatArray, curvature: FloatArray
) -> tuple[FloatArray, ...]:
    """Return the eigenvalues of each term's sandwich variance, as multiples of a redundant variable's."""
    lasso = original.lasso
    sqrt_curvature = np.sqrt(np.maximum(curvature, 1e-300))
    response = (
        sqrt_curvature * (original.compute_predictors(slice(index, index + 1))[0] - lasso.offset)
        + score / sqrt_curvature
    )
    term_starts = lasso.column_term_index.searchsorted(np.arange(lasso.n_terms + 1))
    terms = [range(*ends) for ends in zip(term_starts[:-1], term_starts[1:], strict=True)]
    variances = compute_score_variances(
        lasso.Xt, sqrt_curvature, response, reference, terms, lasso.rows, weights=curvature, dispersion=1.0
    )
    return variances.term_eigenvalues


def _compute_correlation_effects(
    original: Path, reference_masks: NDArray[np.bool_], curvature: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each term's residual variance given the reference terms, and its gradient's squared bias.

    Both have shape (n_penalties, n_terms). They exclude the expected effect of sample correlation, which
    the redundant variables have too. `reference_masks`, of shape (n_penalties, n_columns), marks the
    columns of the terms that are clearly selected.
    """
    lasso = original.lasso
    curvature = curvature / curvature.sum()
    candidates = np.flatnonzero(reference_masks.any(axis=0))
    n_obs = lasso.rows.n_obs
    gradients = np.concatenate([(scores @ lasso.Xt.T)[:, candidates] for scores in original.iter_scores()])
    products = np.zeros((len(candidates), len(lasso.Xt)))
    for start in range(0, len(curvature), _ROWS_PER_BLOCK):
        rows = slice(start, start + _ROWS_PER_BLOCK)
        products += (lasso.Xt[candidates, rows] * curvature[rows]) @ lasso.Xt[:, rows].T
    variances = np.einsum("ij,ij,j->i", lasso.Xt, lasso.Xt, curvature)
    widths = np.bincount(lasso.column_term_index + 1)[1:]
    term_bins = lasso.column_term_index + 1
    residual_variances, squared_biases = np.empty((2, len(reference_masks), lasso.n_terms))
    for k, reference in enumerate(reference_masks[:, candidates]):
        if k == 0 or (reference_masks[k] != reference_masks[k - 1]).any():
            raise_if_cancelled()
            active = candidates[reference]
            cross = products[reference]
            inverse = np.linalg.inv(cross[:, active] + 1e-8 * np.eye(len(active)))
            residual = variances - np.einsum("ij,ij->j", cross, inverse @ cross)
            residual[active] = 1 / inverse.diagonal()
            residual = np.minimum(residual / max(1 - len(active) / n_obs, 0.1), variances)
            by_term = np.maximum(np.bincount(term_bins, residual)[1:] / widths, 1e-6)
        gradient = gradients[k, reference]
        shrinkage = inverse @ gradient
        bias = shrinkage @ cross
        bias[active] = gradient - shrinkage / inverse.diagonal()
        null_bias = widths * (shrinkage @ gradient) / n_obs
        residual_variances[k] = by_term
        squared_biases[k] = np.maximum(np.bincount(term_bins, bias**2)[1:] - 2 * null_bias, 0.0)
    return residual_variances, squared_biases
