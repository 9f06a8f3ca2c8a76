"""The lasso path by a proximal Newton method on the rows: for GLMs, and for more columns than rows.

It minimises deviance / 2 plus the penalty of `quadratic.py`. Only a *working set* of terms has a quadratic
approximation. Each iteration solves that penalised quadratic, halves the step until it is an improvement, and
recomputes the scores from the rows. The Hessian is recomputed only when convergence is slow. The scores are
always exact, so a solution is accepted only when every term, in the working set or not, meets its optimality
(KKT) condition.
"""

import math
from typing import NamedTuple

import numpy as np

from stabviz.kernels.algebra import (
    Array,
    add_columns,
    compute_column_products,
    compute_weighted_gram,
    copy_array,
    dot,
    fill_array,
)
from stabviz.kernels.compilation import inline, kernel, step
from stabviz.kernels.lasso.quadratic import (
    CALL_COST,
    CAPACITY_EXCEEDED,
    FAILED,
    MAX_CALL_COST,
    N_COLUMNS,
    N_SOLVED,
    PAUSED,
    SOLVED,
    PenalisedQuadratic,
    clear_factor,
    compute_kkt_violations,
    evaluate_penalty,
    solve_at_penalty,
)
from stabviz.kernels.objectives.likelihood import Likelihood, evaluate_likelihood

_MAX_ITERATIONS = 3_000
# A term's score is computed only if its upper bound exceeds this fraction of its entry threshold, λ a_t.
_SCREENING_FRACTION = 0.92
# Entries of `state`: the deviance of the accepted coefficients, and the number of iterations since the last
# Hessian, other than the first at each penalty, that did not converge.
_DEVIANCE, _EXTRA_ITERATIONS = range(2)


class RowWorkspace(NamedTuple):
    """One resample's data and workspace. `capacity` is that of the working set."""

    likelihood: Likelihood
    Zt: Array  # (n_columns, n_rows) the working columns, orthonormal under `w` within each term
    w: Array  # (n_rows,) positive weights that sum to one
    inverse_w: Array  # (n_rows,)
    offset: Array  # (n_rows,)
    l1_weight: Array  # (n_columns,) this and the next two are as in `PenalisedQuadratic`
    l2_weight: Array  # (n_columns,)
    term_width: Array  # (n_columns,)
    column_order: Array  # (n_columns,) the working set and then the other columns, each term's adjacent
    # Screening of the columns outside the working set.
    column_score: Array  # (n_columns,) Z'g, as of the last time that it was computed
    score_bound: Array  # (n_columns,) an upper bound on the norm of the term's score
    entry_penalty: Array  # (n_columns,) the λ below which the term is predicted to enter at the next solution
    screened_score: Array  # (n_rows,) g, as of the last update of `score_bound`
    # The current fit.
    eta: Array  # (n_rows,) the linear predictor
    score: Array  # (n_rows,) g, the weighted scores
    curvature: Array  # (n_rows,) the weighted curvatures
    hessian_curvature: Array  # (n_rows,) `curvature`, as of the last Hessian
    accepted_coef: Array  # (capacity,) the coefficients at the start of the step
    accepted_score: Array  # (capacity,) the quadratic's score there
    score_correction: Array  # (capacity,) the exact minus the quadratic's score, over the last step in λ
    state: Array  # (2,) the entries above
    # Scratch.
    column_list: Array  # (n_columns,)
    products: Array  # (n_columns,)
    weighted_column: Array  # (n_rows,)
    values: Array  # (capacity,)


def create_row_workspace(
    likelihood: Likelihood,
    Zt: Array,
    w: Array,
    offset: Array,
    penalty_arrays: tuple[Array, Array, Array],
    capacity: int,
) -> RowWorkspace:
    """Return the workspace of one path; `penalty_arrays` is (l1_weight, l2_weight, term_width)."""
    n_columns, n_rows = Zt.shape
    l1_weight, l2_weight, term_width = penalty_arrays
    return RowWorkspace(
        likelihood=likelihood,
        Zt=Zt,
        w=w,
        inverse_w=1 / w,
        offset=offset,
        l1_weight=l1_weight,
        l2_weight=l2_weight,
        term_width=term_width,
        column_order=np.arange(n_columns, dtype=np.uint32),
        column_score=np.zeros(n_columns),
        score_bound=np.zeros(n_columns),
        entry_penalty=np.zeros(n_columns),
        screened_score=np.zeros(n_rows),
        eta=np.zeros(n_rows),
        score=np.zeros(n_rows),
        curvature=np.zeros(n_rows),
        hessian_curvature=np.zeros(n_rows),
        accepted_coef=np.zeros(capacity),
        accepted_score=np.zeros(capacity),
        score_correction=np.zeros(capacity),
        state=np.zeros(2),
        column_list=np.empty(n_columns, np.uint32),
        products=np.zeros(n_columns),
        weighted_column=np.zeros(n_rows),
        values=np.zeros(capacity),
    )


@kernel
def standardise_columns(
    Xt: Array, w: Array, has_intercept: bool, means: Array, scales: Array, out: Array
) -> None:
    """Scale the columns to weighted mean square 1, after centring them if the first is an intercept.

    Parameters
    ----------
    Xt, out : array, shape (n_columns, n_rows)
        The input and the output, ``(Xt - means) * scales`` by column.
    w : array, shape (n_rows,)
        Weights that sum to one.
    means, scales : array, shape (n_columns,)
        Output. A column that is constant up to rounding error gets scale zero.
    """
    for j in range(Xt.shape[0]):
        x = Xt[j]
        z = out[j]
        mean = variance = 0.0
        for i in range(w.size if has_intercept and j > 0 else 0):
            mean += w[i] * x[i]
        for i in range(w.size):
            z[i] = x[i] - mean
            variance += w[i] * z[i] ** 2
        scale = 1 / math.sqrt(variance) if variance > 1e-26 * mean**2 else 0.0
        for i in range(w.size):
            z[i] *= scale
        means[j] = mean
        scales[j] = scale


@kernel
def evaluate_linear_predictors(
    likelihood: Likelihood, w: Array, etas: Array, deviances: Array, scores: Array, curvature: Array
) -> None:
    """Evaluate the likelihood at several linear predictors.

    Parameters
    ----------
    w : array, shape (n_rows,)
        The row weights.
    etas : array, shape (n_fits, n_rows)
        The linear predictors.
    deviances : array, shape (n_fits,)
        Output.
    scores : array, shape (n_fits, n_rows)
        Output: the weighted scores.
    curvature : array, shape (n_rows,)
        Output: the weighted curvatures of the last fit.
    """
    for index in range(etas.shape[0]):
        deviances[index] = evaluate_likelihood(likelihood, w, etas[index], scores[index], curvature)


@kernel
def fit_row_path(
    rows: RowWorkspace,
    q: PenalisedQuadratic,
    initial_intercept: float,
    penalties: Array,
    tolerances: Array,
    coefs: Array,
) -> int:
    """Solve at each penalty, starting from the previous solution. Call again while it returns PAUSED.

    It returns CAPACITY_EXCEEDED if the working set outgrows `q`.

    Parameters
    ----------
    initial_intercept : float
        The starting coefficient of the first column.
    penalties, tolerances : array, shape (n_penalties,)
        The values of λ in descending order, and the largest violation of the KKT conditions at each.
    coefs : array, shape (n_penalties, capacity - 2)
        Output, in the order of ``rows.column_order``. The first ``q.counts[N_SOLVED]`` rows are valid.
    """
    q.operation_counts[CALL_COST] = 0.0
    if q.counts[N_SOLVED] == 0:  # The working set starts with the unpenalised columns.
        for j in range(rows.entry_penalty.size):
            rows.entry_penalty[j] = 1.0 if rows.l1_weight[j] == 0 else 0.0
        _extend_working_set(rows, q, 0.5)
        q.coef[0] = initial_intercept
        rows.state[_DEVIANCE] = _update_scores(rows, q)
        _update_hessian(rows, q)
    for index in range(q.counts[N_SOLVED], penalties.size):
        penalty = penalties[index]
        previous_penalty = penalties[max(index - 1, 0)]
        next_penalty = penalties[min(index + 1, penalties.size - 1)]
        # The last step's score correction predicts this one's only if both steps in λ are short.
        reuses_correction = (
            index > 1 and penalty > 0.8 * previous_penalty and previous_penalty > 0.8 * penalties[index - 2]
        )
        step_ratio = min((penalty - next_penalty) / (previous_penalty - penalty), 1.0) if index else 0.0
        status = _run_proximal_newton(
            rows, q, penalty, tolerances[index], reuses_correction, next_penalty, step_ratio
        )
        if status != SOLVED:
            return status
        copy_array(q.coef, coefs[index, : q.counts[N_COLUMNS]])
        q.counts[N_SOLVED] = index + 1
        if q.operation_counts[CALL_COST] > MAX_CALL_COST:
            return PAUSED
    return SOLVED


@inline
def _run_proximal_newton(
    rows: RowWorkspace,
    q: PenalisedQuadratic,
    penalty: float,
    tolerance: float,
    reuses_correction: bool,
    next_penalty: float,
    step_ratio: float,
) -> int:
    """Solve at `penalty`, extend the working set in anticipation of `next_penalty`, and return a status."""
    is_linear = rows.likelihood.is_least_squares
    for j in range(q.counts[N_COLUMNS]):
        rows.score_correction[j] = rows.score_correction[j] if reuses_correction and not is_linear else 0.0
        q.score[j] += rows.score_correction[j]
    violation = np.inf
    for iteration in range(_MAX_ITERATIONS):
        size = q.counts[N_COLUMNS]
        objective = 0.5 * rows.state[_DEVIANCE] + penalty * evaluate_penalty(q, q.coef)
        copy_array(q.coef, rows.accepted_coef[:size])
        copy_array(q.score, rows.accepted_score[:size])
        if not solve_at_penalty(q, penalty, 0.5 * tolerance) and iteration > 10:
            return FAILED
        previous_violation = violation
        violation, was_halved = _run_line_search(
            rows, q, penalty, objective, violation if iteration else tolerance, iteration > 2
        )
        if violation == np.inf:
            return FAILED
        if violation > tolerance:
            rows.state[_EXTRA_ITERATIONS] += iteration > 0
            is_slow = (
                was_halved
                or violation > 0.6 * previous_violation
                or rows.state[_EXTRA_ITERATIONS] > 0.15 * size
            )
            if is_slow and not is_linear:
                _update_hessian(rows, q)
            continue
        is_optimal = _check_excluded_terms(rows, q, penalty, tolerance, step_ratio)
        if not _extend_working_set(rows, q, _choose_entry_threshold(rows, size, 0.99 * next_penalty)):
            return CAPACITY_EXCEEDED
        if is_optimal:
            return SOLVED
        violation = np.inf
    return FAILED


@inline
def _run_line_search(
    rows: RowWorkspace,
    q: PenalisedQuadratic,
    penalty: float,
    previous_objective: float,
    previous_violation: float,
    checks_overshoot: bool,
) -> tuple[float, bool]:
    """Halve the step to ``q.coef`` until it lowers the objective or halves the KKT violation.

    Returns the new violation, which is infinite on failure, and whether the step was halved.
    """
    expected_curvature = _compute_secant_curvature(rows, q)
    for n_halvings in range(60):
        deviance = _update_scores(rows, q)
        # If the quadratic underestimates the curvature, full steps oscillate around the solution.
        overshoots = (
            checks_overshoot
            and n_halvings == 0
            and _compute_secant_curvature(rows, q) > 1.5 * expected_curvature
        )
        active_violation, inactive_violation, _ = compute_kkt_violations(q, penalty)
        violation = max(active_violation, inactive_violation)
        objective = 0.5 * deviance + penalty * evaluate_penalty(q, q.coef)
        # Near the solution, rounding error hides the decrease in the objective but not in the violation.
        has_decreased = objective <= previous_objective * (
            1 + (1e-6 if violation < previous_violation else 1e-12)
        )
        if not has_decreased and rows.likelihood.has_cancellation:
            # These deviances are differences of losses, whose rounding error remains near an exact fit.
            rounding_error = 1e-14 * (1 + abs(dot(rows.w, rows.likelihood.saturated)))
            has_decreased = objective <= previous_objective + rounding_error
        if (has_decreased and not overshoots) or (
            violation <= 0.5 * previous_violation and deviance < np.inf
        ):
            rows.state[_DEVIANCE] = deviance
            return violation if deviance < np.inf else np.inf, n_halvings > 0
        for j in range(q.counts[N_COLUMNS]):
            q.coef[j] = 0.5 * (q.coef[j] + rows.accepted_coef[j])
    return np.inf, True


@inline
def _compute_secant_curvature(rows: RowWorkspace, q: PenalisedQuadratic) -> float:
    """Return d'Hd for the step d from the accepted coefficients, as d' times the decrease in the score."""
    total = 0.0
    for j in range(q.counts[N_COLUMNS]):
        total += (q.coef[j] - rows.accepted_coef[j]) * (rows.accepted_score[j] - q.score[j])
    return total


@step
def _update_scores(rows: RowWorkspace, q: PenalisedQuadratic) -> float:
    """Replace the quadratic's score by the exact Z'g at ``q.coef``, and return the deviance."""
    size = q.counts[N_COLUMNS]
    n_nonzero = 0
    for j in range(size):
        rows.column_list[n_nonzero] = rows.column_order[j]
        rows.values[n_nonzero] = q.coef[j]
        n_nonzero += q.coef[j] != 0
    copy_array(rows.offset, rows.eta)
    add_columns(rows.Zt, rows.column_list[:n_nonzero], rows.values, rows.eta)
    deviance = evaluate_likelihood(rows.likelihood, rows.w, rows.eta, rows.score, rows.curvature)
    compute_column_products(rows.Zt, rows.column_order[:size], rows.score, rows.values)
    for j in range(size):
        rows.score_correction[j] += rows.values[j] - q.score[j]
        q.score[j] = rows.values[j]
    q.operation_counts[CALL_COST] += rows.w.size * (0.3 * size + 5)
    return deviance


@step
def _update_hessian(rows: RowWorkspace, q: PenalisedQuadratic) -> None:
    """Recompute ``q.H`` as Z' diag(curvature) Z over the working set."""
    size = q.counts[N_COLUMNS]
    copy_array(rows.curvature, rows.hessian_curvature)
    compute_weighted_gram(rows.Zt, rows.column_order[:size], rows.hessian_curvature, q.H)
    for a in range(size):
        for b in range(a):
            q.H[b, a] = q.H[a, b]
    clear_factor(q)
    fill_array(0.0, rows.score_correction)
    rows.state[_EXTRA_ITERATIONS] = 0.0
    q.operation_counts[CALL_COST] += 0.05 * rows.w.size * size * size


@inline
def _check_excluded_terms(
    rows: RowWorkspace, q: PenalisedQuadratic, penalty: float, tolerance: float, step_ratio: float
) -> bool:
    """Return whether ‖s_t‖ ≤ λ a_t for every term outside the working set, and update `entry_penalty`.

    That prediction extrapolates ‖s_t‖ linearly; `step_ratio` is the next step in λ over the last one.
    """
    size = q.counts[N_COLUMNS]
    multiple, remainder_norm = _decompose_scores(rows)
    excluded = rows.column_order[size:]
    l1_weight = rows.l1_weight
    bound = rows.score_bound
    n_candidates = 0
    for a in range(excluded.size):
        # A term's columns are orthonormal, so the remainder adds at most its norm to that of the score.
        column = excluded[a]
        previous_bound = bound[column]
        bound[column] = multiple * previous_bound + remainder_norm
        rows.column_list[n_candidates] = column
        is_candidate = bound[column] > _SCREENING_FRACTION * penalty * l1_weight[column]
        rows.entry_penalty[column] = previous_bound * is_candidate  # Read, and replaced, in the loop below.
        n_candidates += is_candidate
    candidates = rows.column_list[:n_candidates]
    scores = rows.products
    compute_column_products(rows.Zt, candidates, rows.score, scores)
    q.operation_counts[CALL_COST] += 0.15 * rows.w.size * n_candidates
    is_optimal = True
    a = 0
    while a < n_candidates:
        first = candidates[a]
        norm = abs(scores[a])
        for b in range(1, rows.term_width[first]):
            norm = math.sqrt(norm**2 + scores[a + b] ** 2)
        # Adding a term to the working set just before it enters saves solving at that penalty twice.
        predicted_norm = norm + step_ratio * (norm - rows.entry_penalty[first])
        if norm > penalty * l1_weight[first] + tolerance:
            is_optimal = False
            predicted_norm = max(predicted_norm, norm)
        entry_penalty = predicted_norm / l1_weight[first]
        for b in range(a, a + rows.term_width[first]):
            rows.column_score[candidates[b]] = scores[b]
            bound[candidates[b]] = norm
            rows.entry_penalty[candidates[b]] = entry_penalty
        a += rows.term_width[first]
    return is_optimal


@inline
def _decompose_scores(rows: RowWorkspace) -> tuple[float, float]:
    """Express g as a non-negative multiple of `screened_score` plus a remainder, and then store g there.

    Returns the multiple, and the norm of the remainder under the weights 1 / w.
    """
    score = rows.score
    previous = rows.screened_score
    inverse_w = rows.inverse_w
    cross = previous_squared = remainder_squared = 0.0
    for i in range(score.size):
        cross += inverse_w[i] * previous[i] * score[i]
        previous_squared += inverse_w[i] * previous[i] ** 2
    multiple = cross / previous_squared if cross > 0 else 0.0
    for i in range(score.size):
        remainder_squared += inverse_w[i] * (score[i] - multiple * previous[i]) ** 2
        previous[i] = score[i]
    return multiple, math.sqrt(remainder_squared)


@inline
def _choose_entry_threshold(rows: RowWorkspace, size: int, min_threshold: float) -> float:
    """Return `min_threshold`, raised until about 20 + `size` / 2 entry penalties at most reach it."""
    excluded = rows.column_order[size:]
    threshold = min_threshold
    for _ in range(20):
        n_entering = 0
        total = 0.0
        for a in range(excluded.size):
            if rows.entry_penalty[excluded[a]] >= threshold:
                n_entering += 1
                total += rows.entry_penalty[excluded[a]]
        if n_entering <= 20 + size // 2:
            break
        threshold = total / n_entering * (1 - 1e-9)
    return threshold


@step
def _extend_working_set(rows: RowWorkspace, q: PenalisedQuadratic, threshold: float) -> bool:
    """Add the terms whose `entry_penalty` reaches `threshold` to `q`; return False if it lacks capacity."""
    old_size = q.counts[N_COLUMNS]
    order = rows.column_order
    n_excluded = 0
    size = old_size
    for a in range(old_size, order.size):
        column = order[a]
        if not rows.entry_penalty[column] >= threshold:
            rows.column_list[n_excluded] = column
            n_excluded += 1
            continue
        if size == q.coef.size - 2:  # The tiles of X'WX need two spare rows and columns.
            return False
        order[size] = column
        q.score[size] = rows.column_score[column]
        q.term_width[size] = rows.term_width[column]
        q.l1_weight[size] = rows.l1_weight[column]
        q.l2_weight[size] = rows.l2_weight[column]
        continues_term = size > old_size and q.term_start[size - 1] + q.term_width[size - 1] > size
        q.term_start[size] = q.term_start[size - 1] if continues_term else size
        size += 1
    copy_array(rows.column_list, order[size:])
    q.counts[N_COLUMNS] = size
    for a in range(old_size, size):
        z = rows.Zt[order[a]]
        for i in range(z.size):
            rows.weighted_column[i] = rows.hessian_curvature[i] * z[i]
        compute_column_products(rows.Zt, order[: a + 1], rows.weighted_column, q.H[a])
        for b in range(a):
            q.H[b, a] = q.H[a, b]
        q.operation_counts[CALL_COST] += 0.15 * z.size * a
    return True
