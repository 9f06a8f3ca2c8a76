"""A Metropolis sampler over models.

Proposals are symmetric, so one is accepted with probability min(1, r), where r is the ratio of its posterior
weight to the current model's. A proposal that toggles one term also gives that term's inclusion probability
conditional on the others: r / (1 + r) if it adds the term. The mean of those is a Rao-Blackwellised estimate
of the inclusion probability.

A proposal's deviance comes from updating a triangular factor (`LinearChainState`), or from Newton's method
behind a cache (`GlmChainState`).
"""

import math
from typing import NamedTuple

import numpy as np

from stabviz.kernels import newton
from stabviz.kernels.algebra import Array, add_multiple, copy_array, dot
from stabviz.kernels.averaging.enumeration import MIN_PIVOT, rotate_rows
from stabviz.kernels.averaging.posterior import (
    NO_DATA,
    Evidence,
    ModelPrior,
    compute_log_evidence,
    compute_log_prior,
    contains_ancestors,
)
from stabviz.kernels.compilation import inline, kernel, register_implementation, step
from stabviz.kernels.least_squares import Basis, create_basis, update_basis
from stabviz.kernels.subsets.model_space import (
    ModelSpace,
    contains_term,
    count_terms,
    get_term_width,
    toggle_term,
)

# An update from the Gram matrix leaves a relative error of about 1e-16 / (smallest pivot * RSS) in the
# residual sum of squares (RSS). Below this value of that product, the factor is recomputed.
_MIN_PIVOT_TIMES_RSS = 1e-8
_CACHE_BITS = 16
# Entries of `cursor`: the index of the current model's factor, the sizes of the current and the proposed
# model, and the number of levels in `basis`.
_CURRENT, _CURRENT_SIZE, _PROPOSED_SIZE, _N_LEVELS = range(4)


class Moves(NamedTuple):
    """Proposals drawn independently of the chain's state. Each is its own inverse, so they are symmetric."""

    terms: Array  # (n_steps, 3) the terms to toggle, padded with -1
    permutation_index: Array  # (n_steps,) -1, or the row of `permutations` to apply instead
    log_uniform: Array  # (n_steps,) the logarithm of a uniform variate, for the acceptance test
    permutations: Array  # (n_permutations, n_terms) each swaps disjoint pairs of terms
    toggled: Array  # (n_terms,) scratch for the terms that the current step toggles


class ChainTrace(NamedTuple):
    """The output of a run of steps. The saved models are evenly spaced over the steps."""

    probability_sums: Array  # (n_terms,) the sum of each term's conditional inclusion probabilities
    probability_counts: Array  # (n_terms,) the number of summands
    models: Array  # (n_saved, n_words)
    deviances: Array  # (n_saved,)
    log_weights: Array  # (n_saved,) the unnormalised log posterior


class LinearChainState(NamedTuple):
    """Triangular factors, as in `enumeration.py`, of the current and the proposed model and the response.

    For a model of k columns the response has index k, so entry (k, k) of its factor is the RSS.
    """

    gram_factor: Array  # (n_columns + 1, rank) see `least_squares.py`
    gram: Array  # (n_columns + 1, n_columns + 1)
    basis: Basis  # for recomputing a factor
    factors: Array  # (2, n_columns + 1, n_columns + 1)
    columns: Array  # (2, n_columns + 1) the column at each index of each factor
    cursor: Array  # (4,) the entries above
    scratch: Array  # (n_columns + 1,)
    operation_count: Array  # (1,)


class GlmChainState(NamedTuple):
    """A generalised linear model, and a direct-mapped cache of deviances by model."""

    glm: newton.GlmWorkspace
    weights: Array  # (n_rows,) prior weights
    quadratic: Array  # (n_columns + 1, n_columns) of the full model; see `newton.py`
    warm_start: bool  # whether `quadratic` is valid
    models: Array  # (n_slots, n_words) the cache's keys
    deviances: Array  # (n_slots,) its values; NaN where the fit failed
    operation_count: Array  # (1,) the same array as in `glm`


type ChainState = LinearChainState | GlmChainState


def create_linear_chain_state(gram_factor: Array) -> LinearChainState:
    """Return the workspace of one chain over linear models."""
    dimension = len(gram_factor)
    return LinearChainState(
        gram_factor=gram_factor,
        gram=gram_factor @ gram_factor.T,
        basis=create_basis(gram_factor[None]),
        factors=np.zeros((2, dimension, dimension)),
        columns=np.zeros((2, dimension), np.int64),
        cursor=np.zeros(4, np.int64),
        scratch=np.zeros(dimension),
        operation_count=np.zeros(1),
    )


def create_glm_chain_state(
    glm: newton.GlmWorkspace, weights: Array, quadratic: Array | None, n_words: int
) -> GlmChainState:
    """Return the workspace of one chain over GLMs; `quadratic` is None if the full model has no fit."""
    return GlmChainState(
        glm=glm,
        weights=weights,
        quadratic=np.zeros((1, 1)) if quadratic is None else quadratic,
        warm_start=quadratic is not None,
        models=np.full((2**_CACHE_BITS, n_words), -1),
        deviances=np.zeros(2**_CACHE_BITS),
        operation_count=glm.operation_count,
    )


def compute_deviance(state: ChainState, space: ModelSpace, model: Array, terms: Array) -> float:
    """Return the deviance of `model`, which differs from the current one in `terms`; NaN if it has no fit.

    If `terms` is empty, initialise `state` for `model`.
    """
    raise NotImplementedError


def accept_proposal(state: ChainState) -> None:
    """Make the last model passed to `compute_deviance` the current one."""
    raise NotImplementedError


@kernel
def run_chain(
    state: ChainState,
    space: ModelSpace,
    evidence: Evidence,
    prior: ModelPrior,
    max_size: int,
    model: Array,
    moves: Moves,
    trace: ChainTrace,
) -> None:
    """Take a Metropolis step for each of `moves`, from `model`, which is updated in place; fill `trace`."""
    size = n_included = n_saved = 0
    for term in range(count_terms(space)):
        size += contains_term(model, term) * get_term_width(space, term)
        n_included += contains_term(model, term)
    deviance = np.nan
    log_weight = -np.inf
    n_steps = moves.log_uniform.size
    # Step -1 toggles nothing, and only evaluates the starting model.
    for index in range(-1, n_steps):
        terms = moves.toggled[: _list_toggled_terms(moves, index, model) if index >= 0 else 0]
        size_change, term_change = _toggle_terms(space, model, terms)
        proposed_log_weight = -np.inf
        proposed_deviance = 1.0
        if (
            (index < 0 or terms.size > 0)
            and size + size_change <= max_size
            and _is_allowed(space, model, terms)
        ):
            if evidence.kind != NO_DATA:
                proposed_deviance = compute_deviance(state, space, model, terms)
            if proposed_deviance < np.inf:
                proposed_log_weight = compute_log_evidence(evidence, proposed_deviance, size + size_change)
                proposed_log_weight += compute_log_prior(prior, space, model, n_included + term_change)
        log_ratio = proposed_log_weight - log_weight if proposed_log_weight > -np.inf else -np.inf
        if terms.size == 1:
            trace.probability_sums[terms[0]] += 1 / (1 + math.exp(-log_ratio * term_change))
            trace.probability_counts[terms[0]] += 1
        if index < 0 or log_ratio > moves.log_uniform[index]:
            accept_proposal(state)
            size += size_change
            n_included += term_change
            deviance = proposed_deviance
            log_weight = proposed_log_weight
        else:
            _toggle_terms(space, model, terms)
        while (n_saved + 1) * n_steps <= (index + 1) * trace.deviances.size:
            copy_array(model, trace.models[n_saved])
            trace.deviances[n_saved] = deviance
            trace.log_weights[n_saved] = log_weight
            n_saved += 1
    state.operation_count[0] += n_steps * (70 + prior.terms_by_order.size - prior.order_start[1])


@inline
def _list_toggled_terms(moves: Moves, index: int, model: Array) -> int:
    """Write the terms that step `index` toggles in `model` to ``moves.toggled``, and return their number."""
    n_toggled = 0
    row = moves.permutation_index[index]
    for a in range(3 if row < 0 else moves.toggled.size):
        term = moves.terms[index, a] if row < 0 else a
        if term >= 0 and (
            row < 0 or contains_term(model, term) != contains_term(model, moves.permutations[row, term])
        ):
            moves.toggled[n_toggled] = term
            n_toggled += 1
    return n_toggled


@inline
def _toggle_terms(space: ModelSpace, model: Array, terms: Array) -> tuple[int, int]:
    """Toggle `terms` in `model`, and return the changes in its numbers of columns and of terms."""
    size_change = term_change = 0
    for term in terms:
        toggle_term(model, term)
        sign = 2 * contains_term(model, term) - 1
        size_change += sign * get_term_width(space, term)
        term_change += sign
    return size_change, term_change


@inline
def _is_allowed(space: ModelSpace, model: Array, terms: Array) -> bool:
    """Return whether `model` is allowed, given that it was before `terms` were toggled."""
    conflicts = 0
    for term in terms:
        if contains_term(model, term):
            conflicts |= not contains_ancestors(space, model, term)
        else:
            for word in range(model.size):
                conflicts |= space.descendant_mask[term, word] & model[word]
    return conflicts == 0


@register_implementation(compute_deviance, GlmChainState)
def _compute_glm_deviance(state: GlmChainState, space: ModelSpace, model: Array, terms: Array) -> float:
    """Look `model` up by a multiplicative hash, and fit it on a cache miss."""
    glm = state.glm
    if terms.size == 0:
        newton.prepare_fits(glm, state.weights)
    key = 0
    for word in model:
        key = (key ^ word ^ (word >> 31)) * 0x2545F4914F6CDD1D
    slot = (key >> (64 - _CACHE_BITS)) & (state.deviances.size - 1)
    difference = 0
    for word in range(model.size):
        difference |= state.models[slot, word] ^ model[word]
    if difference != 0:
        columns = glm.columns[: newton.list_columns(glm, space, model)]
        deviance = newton.fit_columns(glm, state.weights, columns, state.quadratic, state.warm_start)
        state.deviances[slot] = deviance
        copy_array(model, state.models[slot])
    return state.deviances[slot]


@register_implementation(accept_proposal, GlmChainState)
def _accept_glm_proposal(state: GlmChainState) -> None:
    """Do nothing: the cache does not depend on the current model."""


@register_implementation(accept_proposal, LinearChainState)
def _accept_linear_proposal(state: LinearChainState) -> None:
    """Swap the roles of the two factors."""
    state.cursor[_CURRENT] = 1 - state.cursor[_CURRENT]
    state.cursor[_CURRENT_SIZE] = state.cursor[_PROPOSED_SIZE]


@register_implementation(compute_deviance, LinearChainState)
def _compute_linear_deviance(state: LinearChainState, space: ModelSpace, model: Array, terms: Array) -> float:
    """Derive the proposal's factor from the current one, at O(k²) a column, and return its RSS."""
    source = state.cursor[_CURRENT]
    target = 1 - source
    k = state.cursor[_CURRENT_SIZE]
    U = state.factors[target]
    columns = state.columns[target]
    copy_array(state.columns[source], columns[:k])
    for term in terms:
        if not contains_term(model, term):
            for column in range(space.term_start[term], space.term_start[term + 1]):
                _drop_column(state.factors[source], columns, k, column, state.scratch, U)
                source = target
                k -= 1
    for term in terms:
        if contains_term(model, term):
            for column in range(space.term_start[term], space.term_start[term + 1]):
                _add_column(state.factors[source], columns, k, column, state.gram, state.scratch, U)
                source = target
                k += 1
    min_pivot = 1.0
    for a in range(k):
        min_pivot = min(min_pivot, U[a, a])
    state.cursor[_PROPOSED_SIZE] = k
    state.operation_count[0] += terms.size * (12 * k + 0.15 * k * k)
    if terms.size > 0 and min_pivot > 0 and min_pivot * U[k, k] > _MIN_PIVOT_TIMES_RSS:
        return U[k, k]
    return _factorise_model(state, space, model, U, columns)


@step
def _drop_column(U: Array, columns: Array, k: int, column: int, merged_row: Array, out: Array) -> None:
    """Write the factor `U` of ``columns[:k]`` without `column` to `out`, which may be `U`.

    `column` is removed from `columns` in place. `merged_row` is scratch.
    """
    index = 0
    while columns[index] != column:
        index += 1
    for a in range(index):
        copy_array(U[a, a:], out[a, a:index])
        copy_array(U[a, index + 1 :], out[a, index:k])
    weight = U[index, index]
    copy_array(U[index, index + 1 :], merged_row[index:k])
    for a in range(index, k - 1):
        weight = rotate_rows(U[a + 1, a + 1 :], weight, merged_row[a:], out[a, a:k])
        columns[a] = columns[a + 1]
    out[k - 1, k - 1] = U[k, k] + weight * merged_row[k - 1] ** 2


@step
def _add_column(U: Array, columns: Array, k: int, column: int, gram: Array, x: Array, out: Array) -> None:
    """Write the factor `U` of ``columns[:k]`` with `column` appended to `out`, which may be `U`.

    The new entries come from forward substitution, in the scratch `x`, on that column of `gram`.
    """
    for a in range(k):
        x[a] = gram[column, columns[a]]
    x[k] = gram[column, -1]
    pivot = gram[column, column]
    rss = U[k, k]
    for a in range(k):
        add_multiple(-x[a], U[a, a + 1 :], x[a + 1 : k + 1])
        new_entry = x[a] / U[a, a]
        response_entry = U[a, k]
        pivot -= new_entry * x[a]
        copy_array(U[a, a:], out[a, a:k])
        out[a, k] = new_entry
        out[a, k + 1] = response_entry
    columns[k] = column
    out[k, k] = pivot
    out[k, k + 1] = x[k] / pivot
    out[k + 1, k + 1] = rss - x[k] * x[k] / pivot


@step
def _factorise_model(
    state: LinearChainState, space: ModelSpace, model: Array, U: Array, columns: Array
) -> float:
    """Write the factor `U` and the `columns` of `model`, and return its RSS; NaN if it is rank deficient.

    It orthogonalises the Gram factor, which is accurate however small the pivots are.
    """
    basis = state.basis
    n_reused, k = update_basis(basis, state.gram_factor, space, state.cursor[_N_LEVELS], model)
    state.cursor[_PROPOSED_SIZE] = state.cursor[_N_LEVELS] = k
    state.operation_count[0] += (k * k - n_reused * n_reused + 6) * (8 + 0.1 * state.gram_factor.shape[1])
    has_full_rank = True
    for a in range(k):
        norm = basis.factor[a, a]
        columns[a] = basis.columns[a]
        U[a, a] = norm * norm
        U[a, k] = basis.effects[a] / norm
        has_full_rank &= U[a, a] >= MIN_PIVOT
        for b in range(a + 1, k):
            U[a, b] = basis.factor[b, a] / norm
    U[k, k] = dot(basis.residuals[k], basis.residuals[k])
    return U[k, k] if has_full_rank else np.nan
