"""Coefficients and predictions, averaged over models. Columns are any intercept, then the design's."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtr, stdtr

from stabviz.fitting.cost import estimate_covariance_cost
from stabviz.fitting.glm_fitter import GlmFitter
from stabviz.kernels.averaging.estimates import compute_glm_estimates, compute_linear_estimates
from stabviz.kernels.averaging.posterior import EMPIRICAL_G, compute_g
from stabviz.kernels.least_squares import create_basis
from stabviz.methods.bma.accumulation import ModelSample
from stabviz.methods.bma.model_posterior import ModelPosterior
from stabviz.resampling import raise_if_cancelled
from stabviz.utils.arrays import FloatArray

_COST_PER_SLICE = 1e8
_VALUES_PER_SLICE = 2**18


class Estimates(NamedTuple):
    """Each model's posterior for each column: Student's t with this mean and standard deviation."""

    mean: FloatArray
    sd: FloatArray
    degrees_of_freedom: float

    @property
    def scale(self) -> FloatArray:
        """The t distribution's scale, kept above zero."""
        return np.maximum(self.sd * np.sqrt(1 - 2 / self.degrees_of_freedom), 1e-300)

    def compute_positive_probability(self) -> FloatArray:
        """Return the probability that each coefficient is positive."""
        t = self.mean / self.scale
        probability = np.full(self.mean.shape, 0.5)
        probability[t != 0] = (
            ndtr(t[t != 0])
            if self.degrees_of_freedom == np.inf
            else stdtr(self.degrees_of_freedom, t[t != 0])
        )
        return probability

    def compute_density(self, column: int, mass: FloatArray, n_points: int) -> tuple[FloatArray, FloatArray]:
        """Return a grid, and on it the density of a column's non-zero values, which integrates to one."""
        rows = np.flatnonzero((self.sd[:, column] > 0) & (mass > 0))
        if not len(rows):
            return np.empty(0), np.empty(0)
        mean = self.mean[rows, column]
        scale = self.scale[rows, column]
        mass = mass[rows]
        ends = np.r_[mean - 3.5 * scale, mean + 3.5 * scale], np.tile(mass, 2)
        low, high = np.quantile(ends[0], [0.005, 0.995], weights=ends[1], method="inverted_cdf")
        grid = np.linspace(low, high, n_points)
        degrees_of_freedom = min(self.degrees_of_freedom, 1e9)
        heights = np.exp(
            -(degrees_of_freedom + 1)
            / 2
            * np.log1p(((grid[:, None] - mean) / scale) ** 2 / degrees_of_freedom)
        ) @ (mass / scale)
        area = np.trapezoid(heights, grid)  # An exact fit's variance is lost in the rounding of its mean.
        return (grid, heights / area) if area > 0 else (np.empty(0), np.empty(0))


def iter_estimates(
    model_posterior: ModelPosterior, sample: ModelSample, *, with_sd: bool = True
) -> Iterator[tuple[ModelSample, Estimates]]:
    """Yield the sample's models a slice at a time, with their estimates."""
    problem = model_posterior.problem
    largest = problem.n_fixed + int(problem.count_free_columns(sample.models).max()) + 1
    cost = estimate_covariance_cost(problem, largest, model_posterior.rows_per_fit)
    step = int(min(_COST_PER_SLICE / cost, _VALUES_PER_SLICE / (problem.n_columns + 1))) + 1
    for start in range(0, len(sample.mass), step):
        raise_if_cancelled()
        part = sample.select_models(np.arange(start, min(start + step, len(sample.mass))))
        yield part, _compute_estimates(model_posterior, part, with_sd)


def collect_estimates(
    model_posterior: ModelPosterior, sample: ModelSample, *, with_sd: bool = True
) -> Estimates:
    """Return the estimates of all of a small sample's models."""
    means, sds, dfs = zip(
        *(part for _, part in iter_estimates(model_posterior, sample, with_sd=with_sd)), strict=True
    )
    return Estimates(np.concatenate(means), np.concatenate(sds), dfs[0])


def _compute_estimates(model_posterior: ModelPosterior, sample: ModelSample, with_sd: bool) -> Estimates:
    problem = model_posterior.problem
    fitter = model_posterior.fitter
    evidence = model_posterior.evidence
    to_user = np.ascontiguousarray(problem.transform.T)
    n_fixed = problem.n_fixed
    coefs = np.empty((len(sample.mass), problem.n_columns))
    scales = np.empty((len(coefs) * with_sd, problem.n_columns))
    sizes = model_posterior.problem.count_free_columns(sample.models)[:, None]
    deviances = sample.deviances[:, None]
    variance = deviances / (problem.rows.n_obs - n_fixed - sizes)
    shrinkage = 1.0
    degrees_of_freedom = np.inf
    if isinstance(fitter, GlmFitter):
        is_warm = fitter.quadratic is not None
        start = np.zeros((1, 1)) if fitter.quadratic is None else fitter.quadratic
        workspace = fitter.glm.create_workspace(1e-12)
        weights = problem.rows.weights
        compute_glm_estimates(
            workspace, weights, problem.space, sample.models, to_user, start, is_warm, coefs, scales
        )
        dispersion = variance if fitter.profiles_dispersion else evidence.dispersion
        return Estimates(coefs, np.sqrt(dispersion * scales) if with_sd else scales, degrees_of_freedom)
    gram_factor = problem.gram_factor
    scratch = np.empty(problem.n_free)
    compute_linear_estimates(
        create_basis(gram_factor[None]),
        gram_factor,
        problem.space,
        sample.models,
        to_user[n_fixed:],
        scratch,
        coefs,
        scales,
    )
    if not fitter.profiles_dispersion:
        variance = np.full_like(variance, evidence.dispersion)
    elif evidence.kind <= EMPIRICAL_G:
        g = compute_g(evidence, deviances, sizes)
        degrees_of_freedom = max(evidence.n, 3)
        shrinkage = g / (1 + g)
        variance = (1 + g * deviances) / (1 + g) / (degrees_of_freedom - 2)
    mean = problem.response_scale * shrinkage * coefs + problem.response_fixed @ to_user[:n_fixed]
    if with_sd:
        scales = problem.response_scale * np.sqrt(
            variance * (shrinkage * scales + (to_user[:n_fixed] ** 2).sum(axis=0))
        )
    return Estimates(mean, scales, degrees_of_freedom)


def compute_column_mask(
    model_posterior: ModelPosterior, sample: ModelSample, column_term_index: np.ndarray
) -> np.ndarray:
    """Return which coefficients each model has. `column_term_index` is -1 for the intercept."""
    return np.c_[
        model_posterior.problem.compute_inclusion_mask(sample.models), np.ones(len(sample.mass), bool)
    ][:, column_term_index]


def compute_moments(
    model_posterior: ModelPosterior, sample: ModelSample, column_term_index: np.ndarray, *, with_sd: bool
) -> FloatArray:
    """Return rows for each column's mean, variance and probability of a positive sign, if included."""
    sums = np.zeros((4, len(column_term_index)))
    shift_origin = None
    for part, part_estimates in iter_estimates(model_posterior, sample, with_sd=with_sd):
        mass = part.mass[:, None] * compute_column_mask(model_posterior, part, column_term_index)
        # Squares are taken about an estimate of the mean, to avoid cancellation.
        shift_origin = part_estimates.mean[part.mass.argmax()] if shift_origin is None else shift_origin
        sums[0] += mass.sum(axis=0)
        sums[1] += (mass * (part_estimates.mean - shift_origin)).sum(axis=0)
        if with_sd:
            sums[2] += (mass * ((part_estimates.mean - shift_origin) ** 2 + part_estimates.sd**2)).sum(axis=0)
            sums[3] += (mass * part_estimates.compute_positive_probability()).sum(axis=0)
    shift, square, positive = sums[1:] / np.where(sums[0] > 0, sums[0], np.nan)
    return np.array([shift_origin + shift, np.maximum(square - shift**2, 0), positive])


def predict_mean_response(
    model_posterior: ModelPosterior, coefs: FloatArray, mass: FloatArray, X: FloatArray, offset: FloatArray
) -> FloatArray:
    """Return the mean response of each row of X, averaged over models with these coefficients."""
    first = int(model_posterior.problem.intercept)
    family = model_posterior.problem.family
    out = np.empty(len(X))
    step = _VALUES_PER_SLICE // len(mass) + 1
    for start in range(0, len(X), step):
        rows = slice(start, start + step)
        out[rows] = (
            family.compute_mean(
                X[rows] @ coefs[:, first:].T + coefs[:, :first].sum(axis=1) + offset[rows, None]
            )
            @ mass
        )
    return out
