"""A beam search for the best least-squares models of each size, by adding, dropping and swapping terms.

The search maintains S, the Gram matrix of the columns and the response y, with the sweep operator (Goodnight,
1979) applied to the columns of the current model. Adding or dropping column j then lowers the residual sum
of squares (RSS) by S_jy² / S_jj, where S_jj < 0 for a drop. For j in the model, S_jy is its coefficient.
"""

from typing import NamedTuple

import numpy as np

from stabviz.kernels.algebra import Array, add_multiple, copy_array, dot, factor_cholesky, solve_cholesky
from stabviz.kernels.compilation import inline, kernel, step
from stabviz.kernels.subsets.model_space import (
    ModelSpace,
    TopModels,
    contains_term,
    count_terms,
    get_term_width,
    insert_model,
    toggle_term,
)

# Columns have about unit norm. One whose squared residual norm is below this is collinear with the model.
_MIN_PIVOT = 1e-13
_SWEEPS_PER_COLUMN_BEFORE_RESTART = 8


class SweepState(NamedTuple):
    """The swept Gram matrix of one resample."""

    gram_factor: Array  # (n_columns + 1, rank) see `least_squares.py`
    gram: Array  # (n_columns + 1, n_columns + 1) S for the empty model
    swept: Array  # (n_columns + 1, n_columns + 1) S for `model`
    model: Array  # (n_words,) the current model
    rounding_error: Array  # (1,) accumulated in `swept`, in units of one well-conditioned sweep
    candidate: Array  # (n_words,) a neighbour of `model` to insert
    is_addable: Array  # (n_columns,) 1.0 for a one-column term that may be added, else 0.0
    block: Array  # (max_width, max_width) scratch for one term's block of S
    vector: Array  # (max(max_width, rank),) scratch
    operation_count: Array  # (1,)


def create_sweep_state(gram_factor: Array, space: ModelSpace) -> SweepState:
    """Return the state of the empty model."""
    gram = gram_factor @ gram_factor.T
    max_width = int(np.diff(space.term_start).max(initial=1))
    n_words = space.ancestor_mask.shape[1]
    return SweepState(
        gram_factor=gram_factor,
        gram=gram,
        swept=gram.copy(),
        model=np.zeros(n_words, np.int64),
        rounding_error=np.zeros(1),
        candidate=np.zeros(n_words, np.int64),
        is_addable=np.zeros(len(gram_factor) - 1),
        block=np.zeros((max_width, max_width)),
        vector=np.zeros(max(max_width, gram_factor.shape[1])),
        operation_count=np.zeros(1),
    )


@step
def _sweep_term(state: SweepState, space: ModelSpace, term: int) -> None:
    """Add `term` to the current model by sweeping its columns, or drop it by the reverse sweep."""
    S = state.swept
    sign = -1.0 if contains_term(state.model, term) else 1.0
    for k in range(space.term_start[term], space.term_start[term + 1]):
        pivot = sign * max(sign * S[k, k], _MIN_PIVOT)
        row = S[k]
        for i in range(row.size):
            if i != k:
                factor = row[i] / pivot
                add_multiple(-factor, row, S[i])
                S[i, k] = sign * factor
        for i in range(row.size):
            row[i] = S[i, k]
        row[k] = -1 / pivot
        # For a drop, -pivot is the column's variance inflation factor, which amplifies the error.
        state.rounding_error[0] += 1 + max(-pivot, 0.0) * 1e-3
        state.operation_count[0] += 0.15 * S.size + 5 * row.size
    toggle_term(state.model, term)


@step
def _sweep_to_model(state: SweepState, space: ModelSpace, model: Array) -> float:
    """Make `model` the current model, and return its RSS, computed from the residuals for accuracy."""
    S = state.swept
    for is_adding in range(2):
        for term in range(count_terms(space)):
            if contains_term(model, term) == is_adding and contains_term(state.model, term) != is_adding:
                _sweep_term(state, space, term)
        if not is_adding and state.rounding_error[0] > _SWEEPS_PER_COLUMN_BEFORE_RESTART * S.shape[0]:
            for i in range(S.shape[0]):
                copy_array(state.gram[i], S[i])
            for word in range(model.size):
                state.model[word] = 0
            state.rounding_error[0] = 0
    residual = state.vector[: state.gram_factor.shape[1]]
    copy_array(state.gram_factor[-1], residual)
    for column in range(space.column_term_index.size):
        if contains_term(model, space.column_term_index[column]):
            add_multiple(-S[-1, column], state.gram_factor[column], residual)
    state.operation_count[0] += 300 + 0.3 * S.size + 40 * S.shape[0]
    return dot(residual, residual)


@inline
def _can_toggle(space: ModelSpace, model: Array, term: int) -> bool:
    """Return whether `model` is still allowed after adding or dropping `term`."""
    is_included = contains_term(model, term)
    conflicts = 0
    for word in range(model.size):
        if is_included:
            conflicts |= space.descendant_mask[term, word] & model[word]
        else:
            conflicts |= space.ancestor_mask[term, word] & ~model[word]
    return conflicts == 0


@step
def _compute_rss_change(state: SweepState, space: ModelSpace, term: int) -> float:
    """Return -S_yT (S_TT)⁻¹ S_Ty, the change in RSS from toggling the columns T of `term`.

    It is infinite if the resulting model is not allowed, and zero if a column is collinear with the model.
    """
    S = state.swept
    first = space.term_start[term]
    sign = -1.0 if contains_term(state.model, term) else 1.0
    width = get_term_width(space, term)
    if not _can_toggle(space, state.model, term):
        return np.inf
    for a in range(width):
        if sign * S[first + a, first + a] < _MIN_PIVOT:
            return 0.0
        state.vector[a] = S[-1, first + a]
        for b in range(a + 1):
            state.block[a, b] = sign * S[first + a, first + b]
    if width == 1:
        return -(S[-1, first] ** 2) / S[first, first]
    factor_cholesky(state.block, width)
    return -sign * solve_cholesky(state.block, state.vector[:width])


@kernel
def compute_neighbour_rss(state: SweepState, space: ModelSpace, model: Array, out: Array) -> float:
    """Return the RSS of `model`, and write the RSS after toggling each term to `out`, (n_terms,)."""
    rss = _sweep_to_model(state, space, model)
    for term in range(out.size):
        out[term] = max(rss + _compute_rss_change(state, space, term), 0.0)
    return rss


@step
def _try_toggles(
    state: SweepState, space: ModelSpace, top_models: TopModels, resample: int, size: int, rss: float
) -> None:
    """Insert each improving model that differs in one term from the current one, of this `size` and `rss`."""
    copy_array(state.model, state.candidate)
    for term in range(count_terms(space)):
        width = get_term_width(space, term)
        new_size = size - width if contains_term(state.model, term) else size + width
        if new_size < top_models.deviance.shape[1]:
            new_rss = max(rss + _compute_rss_change(state, space, term), 0.0)
            if new_rss < top_models.deviance[resample, new_size, -1]:
                toggle_term(state.candidate, term)
                insert_model(top_models, resample, new_size, new_rss, state.candidate)
                toggle_term(state.candidate, term)


@inline
def _try_swaps(
    state: SweepState, space: ModelSpace, top_models: TopModels, resample: int, size: int, rss: float
) -> None:
    """Insert each improving swap of one-column terms; ``state.candidate`` must equal the current model."""
    S = state.swept
    is_addable = state.is_addable
    candidate = state.candidate
    n_columns = space.column_term_index.size
    cross = S[-1]
    for j in range(n_columns):
        term = space.column_term_index[j]
        is_addable[j] = (
            get_term_width(space, term) == 1
            and not contains_term(candidate, term)
            and _can_toggle(space, candidate, term)
        )
    for i in range(n_columns):
        dropped_term = space.column_term_index[i]
        if get_term_width(space, dropped_term) > 1 or not contains_term(candidate, dropped_term):
            continue
        if not _can_toggle(space, candidate, dropped_term):
            continue
        toggle_term(candidate, dropped_term)
        row = S[i]
        scale = 1 / S[i, i]
        dropped_rss = rss - cross[i] ** 2 * scale
        for j in range(n_columns):
            if is_addable[j]:
                # S_jj and S_jy² as they would be after sweeping column i out.
                pivot = S[j, j] - row[j] ** 2 * scale
                squared_cross = (cross[j] - row[j] * cross[i] * scale) ** 2
                min_gain = dropped_rss - top_models.deviance[resample, size, -1]
                improves = pivot > _MIN_PIVOT and squared_cross > min_gain * pivot
                if improves and _can_toggle(space, candidate, space.column_term_index[j]):
                    new_rss = max(dropped_rss - squared_cross / pivot, 0.0)
                    toggle_term(candidate, space.column_term_index[j])
                    insert_model(top_models, resample, size, new_rss, candidate)
                    toggle_term(candidate, space.column_term_index[j])
        toggle_term(candidate, dropped_term)
    state.operation_count[0] += size * n_columns


@inline
def _expand_model(
    state: SweepState, space: ModelSpace, top_models: TopModels, resample: int, size: int, index: int
) -> None:
    """Recompute the RSS of one entry of `top_models`, and insert its improving neighbours."""
    rss = _sweep_to_model(state, space, top_models.model[resample, size, index])
    top_models.deviance[resample, size, index] = rss
    _try_toggles(state, space, top_models, resample, size, rss)
    _try_swaps(state, space, top_models, resample, size, rss)
    # A swap that involves a multi-column term costs a sweep, so it is tried only for the best model.
    for term in range(count_terms(space)):
        width = get_term_width(space, term)
        if width > 1 and index == 0 and _can_toggle(space, state.model, term):
            new_size = size - width if contains_term(state.model, term) else size + width
            new_rss = rss + _compute_rss_change(state, space, term)
            _sweep_term(state, space, term)
            _try_toggles(state, space, top_models, resample, new_size, new_rss)
            _sweep_term(state, space, term)


@kernel
def run_beam_pass(
    state: SweepState,
    space: ModelSpace,
    top_models: TopModels,
    resample: int,
    descending: bool,
    operation_limit: float,
) -> int:
    """Expand the unexpanded models of each size in turn, up to `operation_limit`; return their number."""
    n_sizes, top_k = top_models.deviance.shape[1:]
    total_expanded = 0
    for size_index in range(n_sizes):
        size = n_sizes - 1 - size_index if descending else size_index
        index = 0
        n_expanded = 0
        while index < top_k and n_expanded < 10 * top_k and state.operation_count[0] < operation_limit:
            if top_models.is_unexpanded[resample, size, index]:
                top_models.is_unexpanded[resample, size, index] = False
                _expand_model(state, space, top_models, resample, size, index)
                index = 0  # Insertions may have reordered the entries.
                n_expanded += 1
            else:
                index += 1
        total_expanded += n_expanded
    return total_expanded
