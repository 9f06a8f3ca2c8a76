"""The coefficients of given models under resample weights, and which of them are not identified."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stabviz.fitting.cost import estimate_coefficient_cost
from stabviz.fitting.model_fitter import ModelFitter
from stabviz.fitting.orthogonal_design import OrthogonalDesign
from stabviz.resampling import Resampler, choose_batch_size, run_batches
from stabviz.utils.arrays import FloatArray, IndexArray, PackedModels

type ModelStatistic = Callable[[ModelFitter, PackedModels, FloatArray], FloatArray]

# Below this fraction of its information under unit weights, a coefficient's information is rounding error.
_MIN_INFORMATION_FRACTION = 1e-6


def evaluate_on_resamples(
    statistic: ModelStatistic,
    fitter: ModelFitter,
    models: PackedModels,
    resampler: Resampler,
    resamples: IndexArray,
    n_jobs: int | None,
    progress: bool | None,
) -> FloatArray:
    """Return the row that `statistic` gives for each ``models[i]`` under the weights of ``resamples[i]``.

    `statistic` has the signature of `estimate_coefficients`.
    """
    problem = fitter.problem
    rank, n_rows = problem.Qt.shape
    cost = estimate_coefficient_cost(problem, fitter.costs)
    batches = run_batches(
        partial(_evaluate_batch, statistic, fitter, models, resampler, resamples),
        resampler.n_resamples,
        batch_size=choose_batch_size(cost, 4 * n_rows + 6 * rank * problem.n_columns),
        n_jobs=n_jobs,
        progress=progress,
    )
    return np.concatenate(list(batches))


def _evaluate_batch(
    statistic: ModelStatistic,
    fitter: ModelFitter,
    models: PackedModels,
    resampler: Resampler,
    resamples: IndexArray,
    start: int,
    stop: int,
) -> FloatArray:
    in_batch = (start <= resamples) & (resamples < stop)
    return statistic(
        fitter, models[in_batch], resampler.draw_weights(start, stop)[resamples[in_batch] - start]
    )


def estimate_coefficients(fitter: ModelFitter, models: PackedModels, weights: FloatArray) -> FloatArray:
    """Return the coefficients of ``Design.columns`` in each ``models[i]`` under ``weights[i]``.

    A coefficient is zero outside the model, infinite under separation, and NaN if the fit failed or the
    resample omits the rows that identify it.
    """
    return convert_to_estimates(fitter, models, weights, *fitter.fit_working_coefficients(models, weights))


def convert_to_estimates(
    fitter: ModelFitter,
    models: PackedModels,
    weights: FloatArray,
    coefficients: FloatArray,
    curvatures: FloatArray,
) -> FloatArray:
    """Turn the result of `ModelFitter.fit_working_coefficients` into that of `estimate_coefficients`."""
    problem = fitter.problem
    values = fitter.convert_to_response_scale(coefficients) @ problem.transform[int(problem.intercept) :].T
    if fitter.can_separate:
        is_infinite = _find_unidentified_coefficients(problem, models, curvatures)
        values = np.where(is_infinite, np.copysign(np.inf, values), values)
    values[_find_unidentified_coefficients(problem, models, weights)] = np.nan
    return values


def _find_unidentified_coefficients(
    problem: OrthogonalDesign, models: PackedModels, weights: FloatArray
) -> NDArray[np.bool_]:
    """Return, by model and column, whether the variance under `weights` far exceeds that under unit weights.

    With a fit's curvatures as `weights`, these are the coefficients that diverge. The solver's test, which
    `perfect_prediction` uses, tells whether a fit is separated, but not in which coefficients.
    """
    transform = problem.transform[int(problem.intercept) :]
    is_unidentified = np.zeros((len(models), len(transform)), bool)
    has_small_weight = weights.min(axis=1) < _MIN_INFORMATION_FRACTION
    if has_small_weight.any():
        variances = []
        for vectors in (problem.compute_weighted_columns(weights[has_small_weight]), problem.Rt[None]):
            vectors = np.broadcast_to(vectors, (int(has_small_weight.sum()), *problem.Rt.shape))
            columns, triangles, _ = problem.factor_models(models[has_small_weight], vectors)
            variances.append((np.linalg.solve(triangles.mT, transform.T[columns]) ** 2).sum(axis=1))
        is_unidentified[has_small_weight] = _MIN_INFORMATION_FRACTION * variances[0] > variances[1]
    return is_unidentified
