"""The steps of branch and bound (`tree.py`) for generalised linear models, on the exact likelihood.

A node is fitted only if a certified lower bound on its deviance does not suffice. The bound comes from a
*reference fit*, a fitted model that contains the node's, with weighted scores g and curvatures h by row.
In the quadratic approximation around that fit, dropping terms shifts the linear predictor by a vector s, and
raises the deviance by c = Σ h s². For any α, the scores g - α h s are orthogonal to the node's columns, so
they are feasible in the dual of its fit. Let q be |h s| as a fraction of the distance from g to the limit of
the score's range. If the curvature falls at most linearly towards that limit, the deviance rises by at least

    2αc - α²c - α³ Σ h s² q / 3 - 2α⁴ Σ h s² q² / 3,    for α up to 1 / max q.

In the logistic, Poisson and log-link gamma likelihoods q is at most |s|, and no row's |s| exceeds the norm
of s times the square root of its leverage. On tall data that gives a *leverage bound*, with no pass over
the rows.
"""

from typing import NamedTuple

import numpy as np

from stabviz.kernels import newton
from stabviz.kernels.algebra import (
    Array,
    add_columns,
    copy_array,
    dot,
    factor_cholesky,
    fill_array,
    invert_cholesky,
    solve_cholesky,
)
from stabviz.kernels.compilation import inline, register_implementation, step
from stabviz.kernels.objectives.likelihood import compute_score_limits, evaluate_likelihood
from stabviz.kernels.subsets import tree
from stabviz.kernels.subsets.model_space import ModelSpace, TopModels, count_terms

# The reference fit has converged only to a tolerance, so each bound on the increase is scaled by this.
_SAFETY_FACTOR = 0.9999
# The slack of a bound is its distance below the quadratic approximation, in units of deviance.
# A reference fit is replaced once the slack reaches this.
_MAX_SLACK = 0.25
# A leverage bound may be looser, because it saves a pass over the rows.
_MAX_LEVERAGE_BOUND_SLACK = 2.0
# The capacity of `derivatives`, in rows over all its slots.
_MAX_STORED_ROWS = 2**21
_NO_LEVEL = -1


class GlmFits(NamedTuple):
    """GLM fits for each level of the stack. Here n_columns includes the fixed columns."""

    glm: newton.GlmWorkspace
    n_fixed: int  # the number of fixed columns
    weights: Array  # (n_resamples, n_rows)
    is_separated: Array  # (n_resamples,) whether any fit detected separation
    min_score: Array  # (n_rows,) the lower limit of an unweighted score; empty if the family has no bound
    max_score: Array  # (n_rows,) the upper limit, likewise
    leverage_factor: Array  # (rank or 0, n_columns) the norm of its product with `shift` bounds every q
    # The node at each level.
    reference_level: Array  # (n_levels,) where its reference fit is; _NO_LEVEL if the last fit is to be it
    model: Array  # (n_levels,) its inclusion mask
    has_drop_costs: Array  # (n_levels,) whether `drop_costs` is up to date
    drop_costs: Array  # (n_levels, n_columns) each column's Wald statistic
    # The reference fit stored at each level. A last, extra level is scratch.
    reference_model: Array  # (n_levels,) its inclusion mask
    reference_deviance: Array  # (n_levels,)
    quadratic: Array  # (n_levels, n_columns + 1, n_columns) see `newton.py`
    covariance: Array  # (n_levels + 1, n_columns, n_columns) the inverse information, indexed by column
    coef: Array  # (n_levels + 1, n_columns) indexed by column
    derivatives: Array  # (n_slots, 2, n_rows) a cache of g and h, at slot `level % n_slots`
    slot_level: Array  # (n_slots,) the level whose derivatives each slot contains
    # Scratch.
    resample: Array  # (1,) the current resample
    mask: Array  # (1,) a model, in the array form that `newton.list_columns` takes
    shift: Array  # (n_columns,) the change in the coefficients that shifts the linear predictor by s
    block: Array  # (n_columns, n_columns) a block of `covariance`, or of its factor
    operation_count: Array  # (1,) the same array as in `glm`


def create_glm_fits(
    glm: newton.GlmWorkspace, weights: Array, space: ModelSpace, leverage_factor: Array
) -> GlmFits:
    """Return the state for searching a batch of resamples; `weights` include the prior weights."""
    n_columns, n_rows = glm.Xt.shape
    n_levels = count_terms(space) + 1
    min_score, max_score = compute_score_limits(glm.likelihood) or (np.empty(0), np.empty(0))
    n_slots = min(n_levels, max(_MAX_STORED_ROWS // n_rows, 1))
    has_leverage_bound = glm.likelihood.has_bounded_curvature_ratio
    return GlmFits(
        glm=glm,
        n_fixed=n_columns - space.column_term_index.size,
        weights=weights,
        is_separated=np.zeros(len(weights), bool),
        min_score=np.array(min_score, float),
        max_score=np.array(max_score, float),
        leverage_factor=leverage_factor if has_leverage_bound else leverage_factor[:0],
        reference_level=np.zeros(n_levels, np.int64),
        model=np.zeros(n_levels, np.int64),
        has_drop_costs=np.zeros(n_levels, bool),
        drop_costs=np.zeros((n_levels, n_columns)),
        reference_model=np.zeros(n_levels, np.int64),
        reference_deviance=np.zeros(n_levels),
        quadratic=np.empty((n_levels, n_columns + 1, n_columns)),
        covariance=np.zeros((n_levels + 1, n_columns, n_columns)),
        coef=np.empty((n_levels + 1, n_columns)),
        derivatives=np.empty((n_slots, 2, n_rows)),
        slot_level=np.full(n_slots, _NO_LEVEL),
        resample=np.zeros(1, np.int64),
        mask=np.zeros(1, np.int64),
        shift=np.empty(n_columns),
        block=np.empty((n_columns, n_columns)),
        operation_count=glm.operation_count,
    )


@register_implementation(tree.fit_full_model, GlmFits)
def _fit_full_model(fits: GlmFits, space: ModelSpace, resample: int, model: int) -> float:
    """Fit the full model from a cold start, as the first reference fit."""
    newton.prepare_fits(fits.glm, fits.weights[resample])
    fits.resample[0] = resample
    fits.reference_level[0] = 0
    fits.model[0] = model
    fits.has_drop_costs[0] = False
    return _fit_node(fits, space, 0, False, True)


@register_implementation(tree.push_node, GlmFits)
def _push_node(fits: GlmFits, space: ModelSpace, level: int, terms: int) -> None:
    """Copy the node. Keeping terms does not change its fit."""
    fits.reference_level[level + 1] = fits.reference_level[level]
    fits.model[level + 1] = fits.model[level]
    fits.has_drop_costs[level + 1] = True
    copy_array(fits.drop_costs[level], fits.drop_costs[level + 1])


@register_implementation(tree.drop_terms, GlmFits)
def _drop_terms(
    fits: GlmFits,
    space: ModelSpace,
    level: int,
    model: int,
    terms: int,
    incumbent: float,
    max_incumbent: float,
) -> float:
    """Try the leverage bound, then the bound from the rows, and fit `model` only if neither suffices."""
    if max_incumbent <= fits.glm.min_deviance:  # Exact fits tie, so no submodel can improve on one.
        return np.inf
    reference = fits.reference_level[level]
    slack = np.inf
    fits.model[level] = model
    fits.has_drop_costs[level] = False
    if fits.min_score.size:
        reference_deviance = fits.reference_deviance[reference]
        cost = _compute_shift(fits, space, reference, model)
        for uses_leverage in range(fits.leverage_factor.size > 0, -1, -1):
            if uses_leverage:
                increase = _compute_leverage_bound(fits, cost)
            else:
                increase = _compute_row_bound(fits, space, reference)
            lower_bound = reference_deviance + increase * _SAFETY_FACTOR
            slack = reference_deviance + cost - lower_bound
            if lower_bound >= max_incumbent:
                return np.inf
            max_slack = _MAX_LEVERAGE_BOUND_SLACK if uses_leverage else _MAX_SLACK
            if lower_bound >= incumbent and slack < max_slack:
                return lower_bound
    return _fit_node(fits, space, level, True, not slack < _MAX_SLACK)


@step
def _list_columns(fits: GlmFits, space: ModelSpace, model: int) -> int:
    """Call `newton.list_columns` on the integer mask `model`."""
    fits.mask[0] = model
    return newton.list_columns(fits.glm, space, fits.mask)


@step
def _fit_node(fits: GlmFits, space: ModelSpace, level: int, warm_start: bool, is_reference: bool) -> float:
    """Fit the node at `level` and return its deviance. With `is_reference`, mark it as a reference fit."""
    glm = fits.glm
    resample = fits.resample[0]
    columns = glm.columns[: _list_columns(fits, space, fits.model[level])]
    glm.separation_count[0] = 0
    quadratic = fits.quadratic[fits.reference_level[level]]
    deviance = newton.fit_columns(glm, fits.weights[resample], columns, quadratic, warm_start)
    fits.is_separated[resample] |= glm.separation_count[0] > 0
    if is_reference:
        fits.reference_level[level] = _NO_LEVEL
        fits.reference_deviance[level] = deviance
    return deviance


@register_implementation(tree.compute_lower_bounds, GlmFits)
def _compute_lower_bounds(fits: GlmFits, space: ModelSpace, level: int, lower_bounds: Array) -> None:
    """Write zeros: a GLM has no bound by size, so only the node's deviance prunes."""
    fill_array(0.0, lower_bounds)


@register_implementation(tree.try_enumeration, GlmFits)
def _try_enumeration(
    fits: GlmFits,
    space: ModelSpace,
    top_models: TopModels,
    resample: int,
    level: int,
    kept: int,
    size: int,
    n_added: int,
) -> bool:
    """Return False: each model would need an iterative fit."""
    return False


@register_implementation(tree.select_branching_term, GlmFits)
def _select_branching_term(fits: GlmFits, space: ModelSpace, level: int, free: int) -> int:
    """Return the free term with the largest sum of Wald statistics over its columns."""
    if not fits.has_drop_costs[level]:  # Computed lazily, because most nodes are leaves.
        _compute_drop_costs(fits, level, fits.glm.columns[: _list_columns(fits, space, fits.model[level])])
    best_term = -1
    max_cost = 0.0
    while free:
        term, free = tree.split_first_term(free)
        cost = 0.0
        for j in range(space.term_start[term], space.term_start[term + 1]):
            cost += fits.drop_costs[level, fits.n_fixed + j]
        if best_term < 0 or cost > max_cost:
            best_term = term
            max_cost = cost
    return best_term


@inline
def _compute_drop_costs(fits: GlmFits, level: int, columns: Array) -> None:
    """Write the Wald statistics of a node's `columns`, first storing its fit if that is a new reference."""
    glm = fits.glm
    target = fits.reference_level.size  # The scratch level.
    if fits.reference_level[level] == _NO_LEVEL:
        target = level
        slot = level % fits.slot_level.size
        fits.reference_level[level] = level
        fits.reference_model[level] = fits.model[level]
        fits.slot_level[slot] = level
        newton.build_quadratic(glm, columns, fits.quadratic[level])
        copy_array(glm.score, fits.derivatives[slot, 0])
        copy_array(glm.curvature, fits.derivatives[slot, 1])
        factor_cholesky(glm.factor, columns.size)
    else:
        newton.solve_quadratic(glm, columns, fits.quadratic[fits.reference_level[level]])
    invert_cholesky(glm.factor, 0, columns, fits.block, fits.covariance[target])
    for a, j in enumerate(columns):
        coef = glm.coef[a]
        fits.coef[target, j] = coef
        fits.drop_costs[level, j] = coef**2 / fits.covariance[target, j, j]
    fits.has_drop_costs[level] = True
    glm.operation_count[0] += 10 * columns.size**2


@inline
def _compute_shift(fits: GlmFits, space: ModelSpace, reference: int, model: int) -> float:
    """Write ``fits.shift``, which minimises the quadratic of `reference` over `model`, and return c.

    With covariance A, coefficients β and dropped columns S, let t = -(A_SS)⁻¹ β_S. The shift is A_·S t, and
    c = -β_S' t.
    """
    n_listed = _list_columns(fits, space, fits.reference_model[reference] & ~model)
    dropped = fits.glm.columns[fits.n_fixed : n_listed]
    A = fits.covariance[reference]
    t = fits.glm.direction[: dropped.size]
    for a in range(dropped.size):
        t[a] = -fits.coef[reference, dropped[a]]
        for b in range(a + 1):
            fits.block[a, b] = A[dropped[a], dropped[b]]
    factor_cholesky(fits.block, dropped.size)
    cost = solve_cholesky(fits.block, t)
    fill_array(0.0, fits.shift)
    for a in range(dropped.size):
        for j in range(fits.shift.size):
            fits.shift[j] += t[a] * A[dropped[a], j]
    return cost


@step
def _add_to_linear_predictor(glm: newton.GlmWorkspace, columns: Array, coef: Array) -> None:
    """Add `columns` times their entries of `coef`, which is indexed by column, to ``glm.eta``."""
    for a, j in enumerate(columns):
        glm.direction[a] = coef[j]
    add_columns(glm.Xt, columns, glm.direction, glm.eta)
    glm.operation_count[0] += glm.eta.size * (1 + 0.08 * columns.size)


@step
def _compute_row_bound(fits: GlmFits, space: ModelSpace, reference: int) -> float:
    """Return a lower bound on the increase in deviance over `reference`, from each row's s and q."""
    glm = fits.glm
    slot = reference % fits.slot_level.size
    w = fits.weights[fits.resample[0]]
    columns = glm.columns[: _list_columns(fits, space, fits.reference_model[reference])]
    s = glm.eta
    g = fits.derivatives[slot, 0]
    h = fits.derivatives[slot, 1]
    if fits.slot_level[slot] != reference:  # A cache miss: recompute g and h.
        fits.slot_level[slot] = reference
        copy_array(glm.offset, glm.eta)
        _add_to_linear_predictor(glm, columns, fits.coef[reference])
        evaluate_likelihood(glm.likelihood, w, glm.eta, g, h)
    fill_array(0.0, s)
    _add_to_linear_predictor(glm, columns, fits.shift)
    cost = cubic_sum = quartic_sum = 0.0
    n_out_of_range = 0
    for i in range(s.size):
        change = h[i] * s[i]
        distance = g[i] - w[i] * fits.min_score[i] if change > 0 else w[i] * fits.max_score[i] - g[i]
        q = abs(change) / max(distance, 1e-300) if w[i] > 0 else 0.0
        cost += change * s[i]
        cubic_sum += change * s[i] * q
        quartic_sum += change * s[i] * q * q
        s[i] = q  # Stored for the second pass, which is rarely needed.
        n_out_of_range += q > 1
    max_q = 1.0
    if n_out_of_range:
        for q in s:
            max_q = max(max_q, q)
    return _evaluate_dual_bound(cost, cubic_sum, quartic_sum, max_q)


@inline
def _compute_leverage_bound(fits: GlmFits, cost: float) -> float:
    """Return a lower bound on the increase in deviance, given c = `cost`, with every q at its upper bound."""
    q_squared = 0.0
    for row in fits.leverage_factor:
        q_squared += dot(row, fits.shift) ** 2
    fits.operation_count[0] += fits.leverage_factor.size
    return _evaluate_dual_bound(cost, cost * q_squared**0.5, cost * q_squared, max(q_squared**0.5, 1.0))


@inline
def _evaluate_dual_bound(cost: float, cubic_sum: float, quartic_sum: float, max_q: float) -> float:
    """Return the bound in the module docstring, given c, Σ h s² q, Σ h s² q² and max(q, 1)."""
    alpha = min(1 / (1 + (0.5 * cubic_sum + 0.8 * quartic_sum) / cost), 1 / max_q)  # Near the maximiser.
    return cost * alpha * (2 - alpha) - alpha**3 * cubic_sum / 3 - 2 * alpha**4 * quartic_sum / 3
