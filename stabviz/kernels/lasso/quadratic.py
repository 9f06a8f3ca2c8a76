"""Minimise a quadratic plus the group elastic-net penalty:

    β'Hβ / 2 - c'β + λ Σ_t (a_t ‖β_t‖ + r_t ‖β_t‖² / 2),

where β_t are the coefficients of term t, a_t is its L1 weight and r_t its L2 weight. With the score
s = c - Hβ, the optimality (KKT) conditions are

    s_t = λ (a_t / ‖β_t‖ + r_t) β_t    for an active (nonzero) term,
    ‖s_t‖ ≤ λ a_t                      for an inactive one.

Block coordinate descent decides which terms become active. Newton steps then solve the conditions of the
active terms, through a Cholesky factor that gains and loses rows along the path. For the plain lasso one such
step is exact, however correlated the columns are. With groups or an L2 penalty the Hessian depends on β and
λ, so the factor becomes stale. It is recomputed once the extra iterations have cost as much as that would.
"""

import math
from typing import NamedTuple

import numpy as np

from stabviz.kernels.algebra import (
    Array,
    add_columns,
    add_multiple,
    copy_array,
    dot,
    fill_array,
    solve_cholesky,
)
from stabviz.kernels.compilation import inline, kernel, step

# Entries of `counts`: the columns in the problem, the columns in the factor, and the penalties solved.
N_COLUMNS, N_FACTORED, N_SOLVED = range(3)
# Entries of `operation_counts`: the cost of this call, and the cost attributed to a stale factor.
CALL_COST, STALE_FACTOR_COST = range(2)
# The status that a path kernel returns.
SOLVED, PAUSED, FAILED, CAPACITY_EXCEEDED = range(4)
MAX_CALL_COST = 1e8

_MAX_ITERATIONS = 5_000
_MIN_RELATIVE_PIVOT = 1e-11


class PenalisedQuadratic(NamedTuple):
    """The problem and the solver's state. Each term's columns are adjacent, and repeat its values."""

    H: Array  # (capacity, capacity) the Hessian of the quadratic
    coef: Array  # (capacity,) β
    score: Array  # (capacity,) s, the negative gradient of the quadratic at β
    l1_weight: Array  # (capacity,) a_t; zero for an unpenalised term
    l2_weight: Array  # (capacity,) r_t
    term_width: Array  # (capacity,) the number of columns in the term
    term_start: Array  # (capacity,) the term's first column
    norm: Array  # (capacity,) ‖β_t‖, as of the last `compute_kkt_violations`
    kkt_residual: Array  # (capacity,) s minus the penalty's gradient, for active terms, likewise
    trial_coef: Array  # (capacity,) β at the end of the current Newton step
    direction: Array  # (capacity,) the Newton step, in the order of the factor
    step_columns: Array  # (capacity,) `factor_columns` at the start of that step
    scratch: Array  # (capacity,) H times that step, or a coordinate update before thresholding
    L: Array  # (capacity, padded capacity) the Cholesky factor of the active terms' penalised Hessian
    factor_columns: Array  # (capacity,) the column at each index of L
    is_factored: Array  # (capacity,) whether each column is in L
    counts: Array  # (3,) the entries above
    operation_counts: Array  # (2,) the entries above


def create_penalised_quadratic(H: Array) -> PenalisedQuadratic:
    """Return a problem with no columns yet, and with capacity for as many as `H` has."""
    capacity = len(H)
    return PenalisedQuadratic(
        H=H,
        coef=np.zeros(capacity),
        score=np.zeros(capacity),
        l1_weight=np.zeros(capacity),
        l2_weight=np.zeros(capacity),
        term_width=np.zeros(capacity, np.uint32),
        term_start=np.zeros(capacity, np.uint32),
        norm=np.zeros(capacity),
        kkt_residual=np.zeros(capacity),
        trial_coef=np.zeros(capacity),
        direction=np.zeros(capacity),
        step_columns=np.zeros(capacity, np.uint32),
        scratch=np.zeros(capacity),
        L=np.empty((capacity, capacity | 8)),
        factor_columns=np.zeros(capacity, np.uint32),
        is_factored=np.zeros(capacity, np.bool_),
        counts=np.zeros(3, np.int64),
        operation_counts=np.zeros(2),
    )


@kernel
def fit_quadratic_path(q: PenalisedQuadratic, penalties: Array, tolerances: Array, coefs: Array) -> int:
    """Solve at each penalty, starting from the previous solution. Call again while it returns PAUSED.

    Parameters
    ----------
    penalties, tolerances : array, shape (n_penalties,)
        The values of λ in descending order, and the largest violation of the KKT conditions at each.
    coefs : array, shape (n_penalties, n_columns)
        Output. The first ``q.counts[N_SOLVED]`` rows are valid.
    """
    q.operation_counts[CALL_COST] = 0.0
    for index in range(q.counts[N_SOLVED], penalties.size):
        if not solve_at_penalty(q, penalties[index], tolerances[index]):
            return FAILED
        copy_array(q.coef, coefs[index])
        q.counts[N_SOLVED] = index + 1
        if q.operation_counts[CALL_COST] > MAX_CALL_COST:
            return PAUSED
    return SOLVED


@step
def solve_at_penalty(q: PenalisedQuadratic, penalty: float, tolerance: float) -> bool:
    """Update β until no KKT condition is violated by more than `tolerance`; return whether it converged."""
    is_newton_due = True  # Every Newton step is followed by coordinate descent.
    for iteration in range(_MAX_ITERATIONS):
        active_violation, inactive_violation, is_newton_exact = compute_kkt_violations(q, penalty)
        if active_violation <= tolerance and inactive_violation <= tolerance:
            return True
        k = q.counts[N_FACTORED]
        iteration_cost = 0.2 * (k + 10) * q.counts[N_COLUMNS]
        q.operation_counts[CALL_COST] += iteration_cost
        if active_violation > tolerance and is_newton_due:
            if iteration > 3 and (not is_newton_exact or iteration > 50):
                q.operation_counts[STALE_FACTOR_COST] += iteration_cost
            if q.operation_counts[STALE_FACTOR_COST] > 0.04 * k * k * (k + 100):
                clear_factor(q)
            _update_factor(q, penalty)
            _take_newton_step(q, penalty, is_newton_exact and iteration <= 50)
            is_newton_due = False
        else:
            _run_coordinate_descent(q, penalty, tolerance, active_violation > tolerance)
            is_newton_due = True
    return False


@step
def compute_kkt_violations(q: PenalisedQuadratic, penalty: float) -> tuple[float, float, bool]:
    """Update ``q.norm`` and ``q.kkt_residual``, and measure the distance from optimality.

    Returns the largest violation among the active terms (infinite if a score is not finite), the largest
    among the inactive terms, and whether the penalty is locally linear, which makes a Newton step exact.
    """
    size = q.counts[N_COLUMNS]
    coef = q.coef
    score = q.score
    l1_weight = q.l1_weight
    l2_weight = q.l2_weight
    width = q.term_width
    norm = q.norm
    residual = q.kkt_residual
    active_violation = inactive_violation = penalty_curvature = score_sum = 0.0
    has_groups = False
    # The first two loops treat each column as a term, so that they vectorise. The third corrects the groups.
    for j in range(size):
        beta = coef[j]
        threshold = penalty * l1_weight[j]
        norm[j] = abs(beta)
        residual[j] = score[j] - penalty * l2_weight[j] * beta - math.copysign(threshold, beta)
        has_groups |= width[j] > 1
        penalty_curvature += l2_weight[j]
        score_sum += score[j]
    for j in range(size):
        if width[j] == 1:
            active_violation = max(active_violation, abs(residual[j]) if coef[j] != 0 else 0.0)
            inactive_violation = max(
                inactive_violation, abs(score[j]) - penalty * l1_weight[j] if coef[j] == 0 else 0.0
            )
    for j in range(size if has_groups else 0):
        if width[j] > 1 and q.term_start[j] == j:
            stop = j + width[j]
            threshold = penalty * l1_weight[j]
            term_norm = _compute_norm(coef[j:stop])
            fill_array(term_norm, norm[j:stop])
            if term_norm == 0:
                inactive_violation = max(inactive_violation, _compute_norm(score[j:stop]) - threshold)
                continue
            for i in range(j, stop):
                residual[i] = score[i] - (penalty * l2_weight[j] + threshold / term_norm) * coef[i]
            active_violation = max(active_violation, _compute_norm(residual[j:stop]))
            penalty_curvature = 1.0
    return active_violation if abs(score_sum) < np.inf else np.inf, inactive_violation, penalty_curvature == 0


@step
def evaluate_penalty(q: PenalisedQuadratic, coef: Array) -> float:
    """Return Σ_t (a_t ‖β_t‖ + r_t ‖β_t‖² / 2) at β = `coef`."""
    total = 0.0
    for j in range(q.counts[N_COLUMNS]):
        total += 0.5 * q.l2_weight[j] * coef[j] ** 2
        if q.term_width[j] == 1:
            total += q.l1_weight[j] * abs(coef[j])
        elif q.term_start[j] == j:
            total += q.l1_weight[j] * _compute_norm(coef[j : j + q.term_width[j]])
    return total


@inline
def _compute_norm(x: Array) -> float:
    """Return the Euclidean norm of `x`."""
    return math.sqrt(dot(x, x))


@inline
def clear_factor(q: PenalisedQuadratic) -> None:
    """Empty the Cholesky factor, so that the next Newton step recomputes it."""
    fill_array(False, q.is_factored)
    q.counts[N_FACTORED] = 0
    q.operation_counts[STALE_FACTOR_COST] = 0.0


@inline
def _run_coordinate_descent(
    q: PenalisedQuadratic, penalty: float, tolerance: float, include_active: bool
) -> None:
    """Update once each inactive term that violates its condition, and with `include_active` the active ones.

    With h at least the largest eigenvalue of H_tt and u = s_t + h β_t, the update is the group soft threshold
    β_t = max(0, 1 - λ a_t / ‖u‖) u / (h + λ r_t).
    """
    size = q.counts[N_COLUMNS]
    u = q.scratch
    for j in range(size):
        threshold = penalty * q.l1_weight[j]
        if (q.norm[j] > 0 and not include_active) or q.term_start[j] != j:
            continue
        if q.term_width[j] == 1 and q.norm[j] == 0 and abs(q.score[j]) <= threshold + tolerance:
            continue
        stop = j + q.term_width[j]
        curvature = 0.0
        for a in range(j, stop):
            # The largest absolute row sum bounds the eigenvalues, and equals them in a linear model.
            row_sum = 0.0
            for b in range(j, stop):
                row_sum += abs(q.H[a, b])
            curvature = max(curvature, row_sum)
        squared_norm = 0.0
        for a in range(j, stop):
            u[a] = q.score[a] + curvature * q.coef[a]
            squared_norm += u[a] ** 2
        u_norm = math.sqrt(squared_norm)
        if curvature == 0 or (q.norm[j] == 0 and u_norm <= threshold + tolerance):
            continue
        scale = (
            (1 - threshold / u_norm) / (curvature + penalty * q.l2_weight[j]) if u_norm > threshold else 0.0
        )
        for a in range(j, stop):
            add_multiple(q.coef[a] - scale * u[a], q.H[a], q.score[:size])
            q.coef[a] = scale * u[a]


@inline
def _update_factor(q: PenalisedQuadratic, penalty: float) -> None:
    """Remove the inactive terms from the Cholesky factor, and append the newly active ones.

    The factored matrix is H plus the penalty's Hessian, λ r_t I + λ a_t (I - β_t β_t' / ‖β_t‖²) / ‖β_t‖.
    """
    for index in range(q.counts[N_FACTORED] - 1, -1, -1):
        if q.norm[q.factor_columns[index]] == 0:
            _remove_from_factor(q, index)
    for j in range(q.counts[N_COLUMNS]):
        if q.is_factored[j] or q.norm[j] == 0:
            continue
        k = q.counts[N_FACTORED]
        q.factor_columns[k] = j
        q.is_factored[j] = True
        q.counts[N_FACTORED] = k + 1
        row = q.L[k]
        hessian_row = q.H[j]
        for a in range(k + 1):
            row[a] = hessian_row[q.factor_columns[a]]
        row[k] += penalty * q.l2_weight[j]
        if q.term_width[j] > 1:
            group_curvature = penalty * q.l1_weight[j] / q.norm[j]
            row[k] += group_curvature
            for offset in range(j - q.term_start[j] + 1):
                row[k - offset] -= group_curvature * q.coef[j] * q.coef[j - offset] / q.norm[j] ** 2
        for a in range(k):
            row[a] = (row[a] - dot(row[:a], q.L[a])) / q.L[a, a]
        # A column in the span of the others gets a tiny pivot. The step then follows the null direction
        # until a coefficient reaches zero, which swaps one active column for another, as the lasso requires.
        row[k] = math.sqrt(max(row[k] - dot(row[:k], row), _MIN_RELATIVE_PIVOT * row[k], 1e-300))
        q.operation_counts[CALL_COST] += 0.1 * k * k


@step
def _remove_from_factor(q: PenalisedQuadratic, index: int) -> None:
    """Delete row `index` of the Cholesky factor, and restore its triangular form by Givens rotations."""
    k = q.counts[N_FACTORED] - 1
    L = q.L
    q.is_factored[q.factor_columns[index]] = False
    q.counts[N_FACTORED] = k
    for a in range(index, k):
        q.factor_columns[a] = q.factor_columns[a + 1]
        copy_array(L[a + 1], L[a, : a + 2])
    for a in range(index, k):
        norm = math.sqrt(L[a, a] ** 2 + L[a, a + 1] ** 2)
        cosine = L[a, a] / norm
        sine = L[a, a + 1] / norm
        left = L[a:k, a]
        right = L[a:k, a + 1]
        for b in range(left.size):
            left[b], right[b] = cosine * left[b] + sine * right[b], cosine * right[b] - sine * left[b]


@inline
def _take_newton_step(q: PenalisedQuadratic, penalty: float, is_exact: bool) -> None:
    """Step towards the minimum over the active terms, deactivating each column that reaches zero on the way.

    Unless `is_exact`, a line search ensures that the objective decreases.
    """
    size = q.counts[N_COLUMNS]
    step_columns = q.step_columns[: q.counts[N_FACTORED]]
    trial_coef = q.trial_coef[:size]
    hessian_product = q.scratch[:size]
    copy_array(q.factor_columns, step_columns)
    copy_array(q.coef, trial_coef)
    residual_scale = 1.0  # A partial step scales the whole KKT residual by one factor.
    while True:
        direction = q.direction[: q.counts[N_FACTORED]]
        for a in range(direction.size):
            direction[a] = residual_scale * q.kkt_residual[q.factor_columns[a]]
        solve_cholesky(q.L, direction)
        step_length = 1.0
        blocking_index = -1  # The first penalised one-column term whose sign would change.
        for a in range(direction.size):
            j = q.factor_columns[a]
            changes_sign = trial_coef[j] * (trial_coef[j] + step_length * direction[a]) < 0
            if changes_sign and q.term_width[j] == 1 and q.l1_weight[j] > 0:
                step_length = -trial_coef[j] / direction[a]
                blocking_index = a
        for a in range(direction.size):
            trial_coef[q.factor_columns[a]] += step_length * direction[a]
        if blocking_index < 0:
            break
        trial_coef[q.factor_columns[blocking_index]] = 0.0
        residual_scale *= 1 - step_length
        _remove_from_factor(q, blocking_index)
    for a in range(step_columns.size):
        q.direction[a] = trial_coef[step_columns[a]] - q.coef[step_columns[a]]
    fill_array(0.0, hessian_product)
    add_columns(q.H, step_columns, q.direction, hessian_product)
    step_length = 1.0 if is_exact else _find_step_length(q, penalty, step_columns)
    if step_length > 0:
        copy_array(trial_coef, q.coef[:size])
        add_multiple(-step_length, hessian_product, q.score[:size])


@inline
def _find_step_length(q: PenalisedQuadratic, penalty: float, step_columns: Array) -> float:
    """Halve the step to ``q.trial_coef`` until the objective decreases; return its length, or 0 on failure.

    Along the direction d, a step of length α lowers the quadratic by α (d's - α d'Hd / 2).
    """
    linear_decrease = curvature = 0.0
    for a in range(step_columns.size):
        linear_decrease += q.direction[a] * q.score[step_columns[a]]
        curvature += q.direction[a] * q.scratch[step_columns[a]]
    initial_penalty = evaluate_penalty(q, q.coef)
    step_length = 1.0
    while step_length > 0.01:
        penalty_increase = penalty * (evaluate_penalty(q, q.trial_coef) - initial_penalty * (1 + 1e-14))
        if penalty_increase <= step_length * (linear_decrease - 0.5 * step_length * curvature):
            return step_length
        step_length *= 0.5
        for a in range(step_columns.size):
            q.trial_coef[step_columns[a]] = q.coef[step_columns[a]] + step_length * q.direction[a]
    return 0.0
