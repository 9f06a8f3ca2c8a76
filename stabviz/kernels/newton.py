"""Fit a generalised linear model to some of the columns by a damped Newton method.

With weighted scores g and curvatures h by row, the information matrix is H = X' diag(h) X. The Newton step is
H⁻¹X'g, and the *Newton decrement* g'XH⁻¹X'g is the decrease in deviance that it predicts. A step is halved
until it achieves enough of that decrease, and the fit has converged when the decrement is within tolerance.

A *quadratic* is the second-order approximation of the deviance around a fit β, stored as an array of shape
(n_columns + 1, n_columns): H, and then the row Hβ. Its submatrices give a warm start for any subset of the
columns, and replace that subset's information matrix for as long as the iteration converges quickly.
"""

from typing import NamedTuple

import numpy as np

from stabviz.kernels.algebra import (
    Array,
    add_columns,
    add_multiple,
    compute_column_products,
    compute_weighted_gram,
    copy_array,
    dot,
    factor_cholesky,
    fill_array,
    solve_cholesky,
)
from stabviz.kernels.compilation import inline, kernel, step
from stabviz.kernels.objectives.likelihood import Likelihood, evaluate_likelihood, get_row_cost
from stabviz.kernels.subsets.model_space import ModelSpace, contains_term

_MAX_ITERATIONS = 200


class GlmWorkspace(NamedTuple):
    """A model's data, and one thread's workspace. n_columns includes the fixed columns, which come first."""

    likelihood: Likelihood
    Xt: Array  # (n_columns, n_rows)
    offset: Array  # (n_rows,)
    initial_coef: Array  # (n_columns,) the cold start, valid for every model; zero after the first entry
    tolerance: float  # on the deviance, in units of the dispersion
    min_deviance: float  # a fit whose deviance is at most this is exact
    eta: Array  # (n_rows,) the linear predictor of the last fit
    score: Array  # (n_rows,) its g
    curvature: Array  # (n_rows,) its h
    coef: Array  # (n_columns,) its coefficients, in the order of its columns
    direction: Array  # (n_columns,) the last Newton step, in the same order
    factor: Array  # (n_columns + 2, n_columns + 2) the Cholesky factor of H
    columns: Array  # (n_columns,) the output of `list_columns`
    initial_deviance: Array  # (1,) at `initial_coef`; a warm start must not be worse
    rounding_error: Array  # (1,) the absolute rounding error of a deviance
    separation_count: Array  # (1,) the number of fits whose maximum likelihood was at infinity
    operation_count: Array  # (1,)


def create_glm_workspace(
    likelihood: Likelihood,
    Xt: Array,
    offset: Array,
    initial_coef: Array,
    tolerance: float,
    min_deviance: float,
) -> GlmWorkspace:
    """Return a workspace that refers to the data without copying it. The arguments are its first fields."""
    n_columns, n_rows = Xt.shape
    return GlmWorkspace(
        likelihood=likelihood,
        Xt=Xt,
        offset=offset,
        initial_coef=initial_coef,
        tolerance=tolerance,
        min_deviance=min_deviance,
        eta=np.zeros(n_rows),
        score=np.zeros(n_rows),
        curvature=np.zeros(n_rows),
        coef=np.zeros(n_columns),
        direction=np.zeros(n_columns),
        factor=np.zeros((n_columns + 2, n_columns + 2)),
        columns=np.zeros(n_columns, np.uint32),
        initial_deviance=np.zeros(1),
        rounding_error=np.zeros(1),
        separation_count=np.zeros(1, np.int64),
        operation_count=np.zeros(1),
    )


@step
def prepare_fits(glm: GlmWorkspace, w: Array) -> None:
    """Set ``glm.initial_deviance`` and ``glm.rounding_error`` for new weights `w`, of shape (n_rows,)."""
    copy_array(glm.offset, glm.eta)
    add_multiple(glm.initial_coef[0], glm.Xt[0], glm.eta)
    glm.initial_deviance[0] = evaluate_likelihood(glm.likelihood, w, glm.eta, glm.score, glm.curvature)
    glm.rounding_error[0] = 1e-13 * abs(dot(w, glm.likelihood.saturated)) + 1e-15 * glm.initial_deviance[0]
    if glm.likelihood.has_unknown_dispersion:  # The saturated losses can cancel in the sum above.
        glm.rounding_error[0] += glm.min_deviance


@step
def list_columns(glm: GlmWorkspace, space: ModelSpace, model: Array) -> int:
    """Write the fixed columns and then those of `model` to ``glm.columns``, and return their number."""
    n_fixed = glm.initial_coef.size - space.column_term_index.size
    n_listed = 0
    for column in range(glm.initial_coef.size):
        if column < n_fixed or contains_term(model, space.column_term_index[column - n_fixed]):
            glm.columns[n_listed] = column
            n_listed += 1
    return n_listed


@step
def solve_quadratic(glm: GlmWorkspace, columns: Array, quadratic: Array) -> None:
    """Minimise `quadratic` over S = `columns`: solve H_SS b = (Hβ)_S into ``glm.coef`` and ``glm.factor``."""
    k = columns.size
    L = glm.factor
    coef = glm.coef[:k]
    for a in range(k):
        row = quadratic[columns[a]]
        for b in range(a + 1):
            L[a, b] = row[columns[b]]
        coef[a] = quadratic[-1, columns[a]]
    factor_cholesky(L, k)
    solve_cholesky(L, coef)
    glm.operation_count[0] += 200 + 5 * k * k + k**3 / 30


@step
def fit_columns(glm: GlmWorkspace, w: Array, columns: Array, quadratic: Array, warm_start: bool) -> float:
    """Return the minimum deviance over `columns`, or NaN if the fit did not converge.

    Parameters
    ----------
    w : array, shape (n_rows,)
        The row weights, which `prepare_fits` has been given.
    columns : array, shape (k,)
        Indices of columns, in ascending order.
    quadratic : array, shape (n_columns + 1, n_columns)
        With `warm_start`, the quadratic of a model that contains `columns`; otherwise unused.
    warm_start : bool
        Whether to start from the minimum of `quadratic`. A cold start follows if that fails.
    """
    for attempt in range(1 - warm_start, 2):
        if attempt == 0:
            solve_quadratic(glm, columns, quadratic)
        else:
            for a in range(columns.size):
                glm.coef[a] = glm.initial_coef[columns[a]]
        deviance = _iterate_newton(glm, w, columns, attempt == 0)
        if deviance < np.inf:
            return deviance
    return np.nan


@inline
def _iterate_newton(glm: GlmWorkspace, w: Array, columns: Array, has_factor: bool) -> float:
    """Iterate from ``glm.coef``, and return the minimum deviance; infinity on failure.

    With `has_factor`, ``glm.factor`` already approximates the factor of the information matrix.
    """
    k = columns.size
    n_rows = w.size
    coef = glm.coef[:k]
    direction = glm.direction[:k]
    deviance = glm.initial_deviance[0]
    decrement = np.inf
    step_length = 1.0
    # A new information matrix costs about k / 3 steps, so wider models accept slower convergence.
    max_decrement_ratio = min(0.004 * k, 0.3)
    for iteration in range(_MAX_ITERATIONS):
        copy_array(glm.offset, glm.eta)
        add_columns(glm.Xt, columns, coef, glm.eta)
        trial_deviance = evaluate_likelihood(glm.likelihood, w, glm.eta, glm.score, glm.curvature)
        glm.operation_count[0] += n_rows * (0.15 * k + get_row_cost(glm.likelihood))
        # The Armijo condition, with allowance for rounding error. It is negated so that NaN fails it.
        min_decrease = 0.2 * step_length * decrement if iteration else 0.0
        max_deviance = deviance * (1 + 1e-11) - min_decrease + glm.rounding_error[0]
        if not trial_deviance <= max_deviance or trial_deviance == np.inf:
            if iteration == 0:
                return np.inf
            for a in range(k):
                direction[a] *= 0.5
                coef[a] -= direction[a]
            step_length *= 0.5
            continue
        deviance = trial_deviance
        previous_decrement = decrement
        # Reuse the last factor, unless the last step was halved or the decrement is falling too slowly.
        reuses_factor = has_factor or iteration > 0
        for _ in range(2):
            if not reuses_factor:
                compute_weighted_gram(glm.Xt, columns, glm.curvature, glm.factor)
                factor_cholesky(glm.factor, k)
                glm.operation_count[0] += 0.05 * n_rows * k * k + 5 * k * k
            compute_column_products(glm.Xt, columns, glm.score, direction)
            decrement = solve_cholesky(glm.factor, direction)
            is_slow = step_length < 1 or decrement > max_decrement_ratio * previous_decrement
            if not (reuses_factor and is_slow):
                break
            reuses_factor = False
        step_length = 1.0
        add_multiple(1.0, direction, coef)
        if decrement <= _compute_tolerance(glm, deviance):
            if iteration > 5 and glm.likelihood.can_separate:
                glm.separation_count[0] += _detect_separation(glm, w, columns)
            return max(deviance - decrement, 0.0)
    return np.inf


@inline
def _compute_tolerance(glm: GlmWorkspace, deviance: float) -> float:
    """Return the Newton decrement at which a fit with this deviance has converged.

    Whatever ``glm.tolerance`` is, a deviance that tends to zero ends below ``glm.min_deviance``.
    """
    exact_fit_tolerance = 0.1 * glm.min_deviance
    if glm.likelihood.has_unknown_dispersion:
        return max(glm.tolerance * deviance / glm.eta.size, exact_fit_tolerance)
    return min(glm.tolerance * max(1.0, 1e-8 * deviance), max(1e-3 * deviance, exact_fit_tolerance))


@inline
def _detect_separation(glm: GlmWorkspace, w: Array, columns: Array) -> bool:
    """Return whether the converged step still changed a row's linear predictor. Overwrites ``glm.eta``."""
    fill_array(0.0, glm.eta)
    add_columns(glm.Xt, columns, glm.direction, glm.eta)
    max_change = 0.0
    for i in range(w.size):
        # Under separation a Newton step in η is 1 for the logit and log links, and 1 / η (above 0.1) for the
        # probit. An objective whose steps are shorter declares a factor.
        is_success = glm.likelihood.y[i] == 1 and glm.eta[i] > 0
        step_factor = glm.likelihood.success_step_factor if is_success else 1.0
        max_change = max(max_change, abs(glm.eta[i]) * step_factor if w[i] > 0 else 0.0)
    return max_change > 0.1


@step
def build_quadratic(glm: GlmWorkspace, columns: Array, quadratic: Array) -> None:
    """Write the quadratic around the last fit, which was of `columns`. It leaves H in ``glm.factor``."""
    k = columns.size
    H = glm.factor
    compute_weighted_gram(glm.Xt, columns, glm.curvature, H)
    for a in range(k):
        for b in range(a + 1):
            H[b, a] = H[a, b]
            quadratic[columns[a], columns[b]] = quadratic[columns[b], columns[a]] = H[a, b]
    for a in range(k):
        quadratic[-1, columns[a]] = dot(glm.coef[:k], H[a])
    glm.operation_count[0] += 0.05 * glm.eta.size * k * k + 2 * k * k


@kernel
def fit_models(
    glm: GlmWorkspace,
    w: Array,
    space: ModelSpace,
    models: Array,
    quadratic: Array,
    warm_start: bool,
    deviances: Array,
    coefs: Array,
) -> None:
    """Fit each of `models`.

    Parameters
    ----------
    w : array, shape (n_rows,)
        The row weights.
    models : array, shape (n_models, n_words)
        Inclusion masks.
    quadratic : array, shape (n_columns + 1, n_columns)
        With `warm_start`, every fit starts from it. Otherwise it receives the last model's quadratic.
    deviances : array, shape (n_models,)
        Output; NaN where the fit did not converge.
    coefs : array, shape (n_models, n_columns) or (1, n_columns)
        Output, zero for excluded columns. With one row, it receives the last model's.
    """
    prepare_fits(glm, w)
    for index in range(models.shape[0]):
        columns = glm.columns[: list_columns(glm, space, models[index])]
        deviances[index] = fit_columns(glm, w, columns, quadratic, warm_start)
        coef = coefs[min(index, coefs.shape[0] - 1)]
        fill_array(0.0, coef)
        for a in range(columns.size):
            coef[columns[a]] = glm.coef[a]
        if not warm_start and index == models.shape[0] - 1:
            build_quadratic(glm, columns, quadratic)
