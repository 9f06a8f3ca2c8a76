"""The baseline: the null distribution of inclusion probabilities, estimated from redundant variables.

A redundant variable is random noise that stays fixed across resamples. Its *critical penalty* in a resample
is the largest penalty at which it would be selected. Penalties here are on the scale of a chi-squared
statistic: the penalty itself for a subset search, and its square for the lasso. The variable's inclusion
probability at a penalty is the fraction of resamples whose critical penalty is larger.

In large samples the critical penalty is ``v * (z + e)²``. Here z is the variable's z-score on the original
data, e is the standard normal error that resampling adds, and v is the ratio of the sandwich variance of its
score to the model-based variance. Percentiles over z give the baseline's band.

Under heteroscedasticity or clustering, a real term with no effect has a different v from a redundant
variable. `compute_score_variances` estimates the ratio, and `Baseline.compute_upper_limits` corrects for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import chdtri, chndtr, ndtri

from stabviz.inputs.observations import Observations
from stabviz.resampling import Resampler, StreamId, create_generator
from stabviz.utils.arrays import FloatArray, IndexArray

N_REDUNDANT = 200
# More resamples than this would not change the band visibly.
MAX_BASELINE_RESAMPLES = 2_000
_QUANTILE_LEVELS = np.array([0.05, 0.5, 0.95])
_VALUES_PER_BLOCK = 2**21
# The largest effect, in chi-squared per column, that is attributed to sampling error: two standard errors.
_MAX_NULL_CHI_SQUARED = 4.0
# The expected event count at which the lower bound on a term's variance ratio is one half.
_SPARSE_EVENT_COUNT = 10


def uses_asymptotic_baseline(rows: Observations, n_columns: int) -> bool:
    """Return whether the baseline uses the large-sample distribution instead of generated variables."""
    return rows.counts is not None or rows.n_obs >= min(max(2_000, 25 * n_columns), 50_000)


def _compute_null_z_scores() -> FloatArray:
    """Return `N_REDUNDANT` quantiles of ``|z|`` for a standard normal z, at equally spaced probabilities."""
    return ndtri(0.5 + 0.5 * (np.arange(N_REDUNDANT) + 0.5) / N_REDUNDANT)


def generate_redundant_variables(seed: int, score: FloatArray) -> NDArray[np.float32]:
    """Return Gaussian noise variables, shape (n_rows, N_REDUNDANT), with stratified z-scores.

    Each variable's component along `score` is set to a quantile of its null distribution, so that the band
    hardly depends on `seed`.

    Parameters
    ----------
    score : float array, shape (n_rows,)
        The derivative of the log-likelihood in each row's linear predictor, on the original data.
    """
    variables = create_generator(seed, StreamId.REDUNDANT).standard_normal(
        (len(score), N_REDUNDANT), np.float32
    )
    direction = (score / (np.linalg.norm(score) + 1e-300)).astype(np.float32)
    variables += np.outer(direction, _compute_null_z_scores().astype(np.float32) - direction @ variables)
    return variables


@dataclass(frozen=True, eq=False)
class ScoreVariances:
    """Sandwich (robust) variances of the score statistics of a redundant variable and of each term.

    Attributes
    ----------
    redundant_variance
        A redundant variable's, divided by the model-based variance. Near 1 for a correctly specified model.
    term_eigenvalues : tuple of float arrays, each of shape (n_term_columns,)
        The eigenvalues of each term's sandwich covariance, as multiples of `redundant_variance`.
    variance_inflation : float array, shape (n_terms,)
        The factor, at least 1, by which the lower bound for sparse events increased the sum of each term's
        eigenvalues. It is unrelated to the variance inflation factor of collinearity.
    """

    redundant_variance: float
    term_eigenvalues: tuple[FloatArray, ...]
    variance_inflation: FloatArray | float = 1.0


@dataclass(frozen=True, eq=False)
class LazyMatrixProduct:
    """The matrix ``left @ right``, whose rows are computed when they are indexed."""

    left: FloatArray
    right: FloatArray

    def __getitem__(self, rows: IndexArray | NDArray[np.bool_]) -> FloatArray:
        return self.left[rows] @ self.right


def compute_score_variances(
    Xt: FloatArray | LazyMatrixProduct,
    scale: FloatArray,
    response: FloatArray,
    reference_mask: NDArray[np.bool_],
    terms: Sequence[range],
    rows: Observations,
    *,
    weights: FloatArray,
    dispersion: float,
) -> ScoreVariances:
    """Return the sandwich variances of the terms' scores at the least-squares fit of a reference model.

    For a GLM, that fit is the last step of iteratively reweighted least squares. A column is residualised
    on the other reference columns and scaled to unit norm. Its score contributions are then its products
    with the residuals, and the sandwich variance is their sum of squares over the resampling units.

    Parameters
    ----------
    Xt : float array, shape (n_columns, n_rows)
        The transposed design matrix, including any intercept.
    scale : float array, shape (n_rows,)
        The factors for which ``Xt * scale`` is the design multiplied by ``sqrt(weights)``.
    response : float array, shape (n_rows,)
        The working response, multiplied by ``sqrt(weights)``.
    reference_mask : bool array, shape (n_columns,)
        True for the columns of the reference model, a sparse model whose residuals contain little signal.
    terms
        The indices in `Xt` of each term's columns.
    rows
        The response, and the clusters or counts that define the resampling units.
    weights : float array, shape (n_rows,)
        The working weights.
    dispersion
        The residual variance that the model's likelihood assumes.
    """
    reference = _normalise_rows(Xt[reference_mask], scale)
    inverse_gram = np.linalg.pinv(reference @ reference.T, rcond=1e-14, hermitian=True)
    residuals = response - (inverse_gram @ (reference @ response)) @ reference
    residuals -= (inverse_gram @ (reference @ residuals)) @ reference  # One step of iterative refinement.
    inverse_counts = 1.0 if rows.counts is None else 1 / rows.counts
    residual_variance = max(float((weights * inverse_counts) @ residuals**2 / weights.sum()), 1e-300)
    reference_index = np.cumsum(reference_mask) - 1
    max_effect = np.sqrt(_MAX_NULL_CHI_SQUARED * residual_variance)

    term_eigenvalues: list[FloatArray] = []
    variance_inflation = []
    for block in _split_into_blocks(terms, len(response)):
        columns = np.array([column for term in block for column in term])
        is_reference = reference_mask[columns]
        # A reference column's residual on the others is proportional to its dual basis vector.
        residualised = _normalise_rows(Xt[columns], scale)
        coefficients = -(residualised @ reference.T) @ inverse_gram
        residualised[is_reference] = 0.0
        coefficients[is_reference] = inverse_gram[reference_index[columns[is_reference]]]
        residualised += coefficients @ reference
        residualised = _normalise_rows(residualised, 1.0)
        stops = np.cumsum([len(term) for term in block])
        term_slices = [slice(stop - len(term), stop) for stop, term in zip(stops, block, strict=True)]

        # Under a term's null hypothesis its fitted effect is error, so it is added back to the residuals,
        # up to `max_effect` for each column.
        effects = np.where(is_reference, residualised @ response, 0.0)
        null_residuals = residuals + np.clip(effects, -max_effect, max_effect)[:, None] * residualised
        scores = residualised * null_residuals
        for term_slice in term_slices:
            if term_slice.stop - term_slice.start > 1:
                basis = np.linalg.qr(residualised[term_slice].T)[0].T
                effect = basis @ response * is_reference[term_slice.start]
                effect *= min(1.0, max_effect * np.sqrt(len(basis)) / max(np.linalg.norm(effect), 1e-300))
                scores[term_slice] = basis * (residuals + effect @ basis)
        scores = aggregate_scores_by_unit(scores, rows)
        column_variances = np.einsum("ij,ij->i", scores, scores) / residual_variance
        lower_bounds = _compute_variance_lower_bounds(residualised, rows)
        for term_slice in term_slices:
            if term_slice.stop - term_slice.start > 1:
                covariance = scores[term_slice] @ scores[term_slice].T
                eigenvalues = np.linalg.eigvalsh(covariance) / residual_variance
            else:
                eigenvalues = column_variances[term_slice]
            bounded = np.maximum(eigenvalues, lower_bounds[term_slice].max())
            term_eigenvalues.append(bounded)
            variance_inflation.append(max(bounded.sum(), 1e-12) / max(eigenvalues.sum(), 1e-12))
    return ScoreVariances(
        residual_variance / dispersion, tuple(term_eigenvalues), np.array(variance_inflation)
    )


def _compute_variance_lower_bounds(columns: FloatArray, rows: Observations) -> FloatArray:
    """Return a lower bound on each column's variance ratio: near 1 with few expected events, else near 0.

    A rare exposure often has no event by chance. Its residuals are then all small, and the sandwich
    estimator understates its variance. The bound applies if at least half of the responses equal their
    minimum or their maximum; an event is any other response.

    Parameters
    ----------
    columns : float array, shape (n_columns, n_rows)
        Residualised columns of unit norm.
    """
    modal_fraction = max(
        np.average(rows.y == extreme, weights=rows.counts) for extreme in (rows.y.min(), rows.y.max())
    )
    if modal_fraction < 0.5:
        return np.zeros(len(columns))
    squares = columns**2
    # The reciprocal of Kish's effective sample size, with the squared entries as weights.
    concentration = np.einsum("ij,ij->i", squares, squares if rows.counts is None else squares / rows.counts)
    expected_events = (1 - modal_fraction) / np.maximum(concentration, 1e-100)
    return 1 / (1 + (expected_events / _SPARSE_EVENT_COUNT) ** 2)


def _normalise_rows(vectors: FloatArray, scale: FloatArray | float) -> FloatArray:
    """Multiply `vectors` by `scale` and then give each row unit norm, in place. Return `vectors`."""
    vectors *= scale
    vectors /= np.sqrt(np.maximum(np.einsum("ij,ij->i", vectors, vectors), 1e-300))[:, None]
    return vectors


def _split_into_blocks(terms: Sequence[range], n_rows: int) -> list[Sequence[range]]:
    """Return consecutive groups of `terms` whose columns have about `_VALUES_PER_BLOCK` values at most."""
    block_size = max(_VALUES_PER_BLOCK // (n_rows * max(map(len, terms), default=1)), 1)
    return [terms[start : start + block_size] for start in range(0, len(terms), block_size)]


def aggregate_scores_by_unit(scores: FloatArray, rows: Observations) -> FloatArray:
    """Return scores, shape (n_columns, n_units), whose sum of squares is that over the resampling units.

    `scores` has shape (n_columns, n_rows). The rows of a cluster are summed, and a row that represents
    several observations is divided by the square root of their count.
    """
    if rows.clusters is not None:
        return np.array([np.bincount(rows.clusters, row) for row in scores])
    return scores if rows.counts is None else scores / np.sqrt(rows.counts)


@dataclass(frozen=True, eq=False)
class Baseline:
    """Percentiles of the null distribution of inclusion probabilities, as functions of the penalty.

    Attributes
    ----------
    critical_penalties : float array, shape (3, n_resamples)
        Each row is ascending. The fraction of a row above a penalty is the 5th, 50th or 95th percentile
        of the redundant variables' inclusion probabilities at that penalty.
    penalty_scale
        Half the mean critical penalty. It estimates v in ``v * (z + e)²``, whose mean is 2v.
    score_variances
        The variances that adapt the 95th percentile to each term.
    n_resamples
        The number of resamples that the critical penalties come from.
    """

    critical_penalties: FloatArray
    penalty_scale: float
    score_variances: ScoreVariances
    n_resamples: int

    def compute_band(self, penalties: FloatArray) -> FloatArray:
        """Return the 5th, 50th and 95th percentiles at `penalties`, shape (3, n_penalties)."""
        return np.array([_compute_fraction_above(row, penalties) for row in self.critical_penalties])

    def compute_upper_limits(self, penalties: FloatArray) -> FloatArray:
        """Return the 95th percentile of each term's inclusion probability if the term has no effect.

        The shape is (n_penalties, n_terms). A single column whose score has r times the variance of a
        redundant variable's gets the band's upper curve at ``penalty / r``.
        """
        term_eigenvalues = self.score_variances.term_eigenvalues
        traces = np.array([max(eigenvalues.sum(), 1e-12) for eigenvalues in term_eigenvalues])
        scaled_penalties = penalties[:, None] / traces
        # A null variable with z-score z passes the threshold t in a fraction Φ(z - t) of resamples. An
        # inflation k widens the distribution of z but not the resampling error, which makes that fraction
        # Φ((z - t) * sqrt(k)). For t < z, this equals lowering t by (z - t) * (sqrt(k) - 1).
        z_thresholds = np.sqrt(scaled_penalties)
        upper_z = np.sqrt(self.penalty_scale * chdtri(1, 1 - _QUANTILE_LEVELS[2]))
        excess_ratio = np.sqrt(self.score_variances.variance_inflation) - 1
        shifts = np.clip((upper_z - z_thresholds) * excess_ratio, 0, z_thresholds)
        adjusted_penalties = np.where(shifts > 0, (z_thresholds - shifts) ** 2, scaled_penalties)
        upper_limits = _compute_fraction_above(self.critical_penalties[2], adjusted_penalties)
        for term, eigenvalues in enumerate(term_eigenvalues):
            if len(eigenvalues) > 1:
                # Satterthwaite's approximation: a scaled chi-squared with the same mean and variance. Over
                # resamples it is noncentral, with the statistic on the original data as its noncentrality.
                scale = max(eigenvalues @ eigenvalues, 1e-24) / traces[term]
                degrees_of_freedom = traces[term] / scale
                noncentrality = chdtri(degrees_of_freedom, 1 - _QUANTILE_LEVELS[2])
                critical_values = np.minimum(penalties * len(eigenvalues) / (scale * self.penalty_scale), 1e6)
                probability = 1 - chndtr(critical_values, degrees_of_freedom, noncentrality)
                # This rounding is within one resample of the percentile that includes Monte Carlo error.
                upper_limits[:, term] = np.floor(probability * self.n_resamples + 0.75) / self.n_resamples
        return upper_limits


def _compute_fraction_above(sorted_values: FloatArray, thresholds: FloatArray) -> FloatArray:
    """Return the empirical survival function of the ascending `sorted_values` at `thresholds`."""
    return 1 - np.searchsorted(sorted_values, thresholds, side="right") / len(sorted_values)


def build_empirical_baseline(
    critical_penalties: NDArray[np.floating], score_variances: ScoreVariances
) -> Baseline:
    """Return the baseline of `critical_penalties`, which has shape (n_resamples, N_REDUNDANT)."""
    # A variable is selected in at least k resamples if its k-th largest critical penalty exceeds the penalty.
    # So percentiles of these order statistics give percentiles of the curves, at every penalty at once.
    quantile_indices = (_QUANTILE_LEVELS * critical_penalties.shape[1]).astype(int)
    quantiles = np.sort(np.sort(critical_penalties, axis=0), axis=1)[:, quantile_indices]
    penalty_scale = max(float(critical_penalties.mean()) / 2, 1e-100)
    return Baseline(np.array(quantiles.T, float), penalty_scale, score_variances, len(critical_penalties))


def build_asymptotic_baseline(
    penalty_scale: float, score_variances: ScoreVariances, resampler: Resampler, max_gain: float = np.inf
) -> Baseline:
    """Return the large-sample baseline, from simulated critical penalties ``penalty_scale * (z + e)²``.

    The standard deviation of e is 1, or the coefficient of variation of the user's resampling weights.
    Critical penalties are capped at `max_gain`, the largest reduction in loss that is possible.
    """
    weights = resampler.user_weights
    error_scale = 1.0 if weights is None else float(np.mean(weights.std(axis=1) / weights.mean(axis=1)))
    shape = (min(resampler.n_resamples, MAX_BASELINE_RESAMPLES), N_REDUNDANT)
    errors = create_generator(resampler.seed, StreamId.REDUNDANT).standard_normal(shape)
    critical_penalties = penalty_scale * (_compute_null_z_scores() + error_scale * errors) ** 2
    return build_empirical_baseline(np.minimum(critical_penalties, max_gain), score_variances)
