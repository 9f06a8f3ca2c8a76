"""Enumerate every allowed linear model with its residual sum of squares (RSS), a buffer at a time.

The undecided columns and the response are stored as a square-root-free *triangular factor*: U'DU is their
Gram matrix with the current model partialled out, and D is stored on the unit diagonal of U. Including the
next column only drops the factor's first row and column. Excluding it merges its row into the others by
Givens rotations without square roots (Gentleman, 1973), which are as accurate as a new QR factorisation. Half
of all models have a factor of one column, so the mean cost of a model is a few operations.
"""

from typing import NamedTuple

import numpy as np

from stabviz.kernels.algebra import Array, copy_array
from stabviz.kernels.averaging.posterior import ModelPrior, compute_log_prior, contains_ancestors
from stabviz.kernels.compilation import inline, kernel
from stabviz.kernels.subsets.model_space import ModelSpace, count_terms, get_term_width, toggle_term

# A column whose squared distance from the span of the others is below this is linearly dependent on them.
MIN_PIVOT = 1e-26
# Entries of `cursor`: the depth, which is -1 at the end, and the current model's columns and terms.
_DEPTH, _SIZE, _N_INCLUDED = range(3)


class Enumeration(NamedTuple):
    """A depth-first traversal that adds terms in ascending order to a starting model, one for each depth."""

    max_size: int
    factors: Array  # (n_depths, n_columns + 1, n_columns + 1) triangular factors
    factor_index: Array  # (n_depths,) the factor in use: a lower depth's, until a term is excluded
    next_term: Array  # (n_depths,) the next term to include or exclude
    model: Array  # (n_words,) the current model
    cursor: Array  # (3,) the entries above
    merged_row: Array  # (n_columns + 1,) scratch for the row being merged


class ModelBuffer(NamedTuple):
    """A buffer of enumerated models."""

    models: Array  # (capacity, n_words)
    sizes: Array  # (capacity,)
    deviances: Array  # (capacity,) the RSS
    log_priors: Array  # (capacity,)


def create_enumeration(
    gram_factor: Array, space: ModelSpace, start_model: Array, first_term: int, max_size: int
) -> tuple[Enumeration, float]:
    """Return an enumeration of the terms from `first_term` on, and the RSS of `start_model`.

    `start_model`, of shape (n_words,), may contain only terms before `first_term`.
    """
    n_columns = space.column_term_index.size
    first_column = space.term_start[first_term]
    inclusion_mask = (start_model[0] >> np.arange(first_term)) & 1 == 1
    included_columns = np.flatnonzero(inclusion_mask[space.column_term_index[:first_column]])
    size = len(included_columns)
    columns = np.r_[included_columns, first_column : n_columns + 1]
    R = np.asarray(np.linalg.qr(gram_factor[columns].T, mode="r"))[size:, size:]
    n_depths = min(count_terms(space) - first_term, max_size) + 1
    factors = np.zeros((n_depths, n_columns + 1, n_columns + 1))
    U = factors[0, first_column:, first_column:]
    U[: len(R)] = R
    pivots = np.where(abs(U.diagonal()) > 1e-20, U.diagonal(), 1e-20)
    U /= pivots[:, None]
    np.fill_diagonal(U, pivots**2)
    enumeration = Enumeration(
        max_size=max_size,
        factors=factors,
        factor_index=np.zeros(n_depths, np.int64),
        next_term=np.full(n_depths, first_term),
        model=start_model.copy(),
        cursor=np.array([0, size, inclusion_mask.sum()]),
        merged_row=np.empty(n_columns + 1),
    )
    return enumeration, R[:, -1] @ R[:, -1]


@kernel
def fill_model_buffer(state: Enumeration, space: ModelSpace, prior: ModelPrior, out: ModelBuffer) -> int:
    """Fill `out` with the next models that extend the starting one, and return their number; 0 at the end."""
    n_terms = count_terms(space)
    model = state.model
    depth = state.cursor[_DEPTH]
    size = state.cursor[_SIZE]
    n_included = state.cursor[_N_INCLUDED]
    n_written = 0
    while n_written < out.sizes.size and depth >= 0:
        term = state.next_term[depth]
        if term == n_terms or size == state.max_size:  # Backtrack: remove the last term added.
            depth -= 1
            if depth < 0:
                break
            term = state.next_term[depth]
            toggle_term(model, term)
            size -= get_term_width(space, term)
            n_included -= 1
        elif _can_include(state, space, depth, term, size):
            toggle_term(model, term)
            size += get_term_width(space, term)
            n_included += 1
            copy_array(model, out.models[n_written])
            out.sizes[n_written] = size
            out.log_priors[n_written] = compute_log_prior(prior, space, model, n_included)
            U = state.factors[state.factor_index[depth]]
            out.deviances[n_written] = _compute_rss(U, space.term_start[term + 1])
            n_written += 1
            depth += 1
            state.next_term[depth] = term + 1
            state.factor_index[depth] = state.factor_index[depth - 1]
            continue
        state.next_term[depth] = term + 1
        if term + 1 < n_terms:
            for column in range(space.term_start[term], space.term_start[term + 1]):
                U = state.factors[state.factor_index[depth]]
                _exclude_column(U, column, state.merged_row, state.factors[depth])
                state.factor_index[depth] = depth
    state.cursor[_DEPTH] = depth
    state.cursor[_SIZE] = size
    state.cursor[_N_INCLUDED] = n_included
    return n_written


@inline
def _can_include(state: Enumeration, space: ModelSpace, depth: int, term: int, size: int) -> bool:
    """Return whether adding `term` gives an allowed model of full rank and at most `max_size` columns."""
    first = space.term_start[term]
    stop = space.term_start[term + 1]
    for column in range(first, stop):
        if state.factors[state.factor_index[depth], column, column] < MIN_PIVOT:
            return False
    return size + stop - first <= state.max_size and contains_ancestors(space, state.model, term)


@inline
def _compute_rss(U: Array, column: int) -> float:
    """Return the RSS of the model without the columns from `column` on: D_y + Σ D_j U_jy² over those."""
    last = U.shape[0] - 1
    rss = U[last, last]
    while column < last:
        rss += U[column, column] * U[column, last] ** 2
        column += 1
    return rss


@inline
def _exclude_column(U: Array, column: int, merged_row: Array, out: Array) -> None:
    """Merge row `column` of `U` into the later rows, and write those to `out`, which may be `U`."""
    last = U.shape[0] - 1
    weight = U[column, column]
    copy_array(U[column, column + 1 :], merged_row[column + 1 :])
    for i in range(column + 1, last):
        weight = rotate_rows(U[i, i:], weight, merged_row[i:], out[i, i:])
    out[last, last] = U[last, last] + weight * merged_row[last] ** 2


@inline
def rotate_rows(row: Array, weight: float, merged_row: Array, out: Array) -> float:
    """Apply the rotation that eliminates the first entry of `merged_row`, and return that row's new weight.

    Parameters
    ----------
    row : array, shape (m,)
        A row of U from the diagonal on, so that its first entry is that of D.
    weight : float
        The entry of D that belongs to `merged_row`.
    merged_row : array, shape (m,)
        Its entries after the first are updated in place.
    out : array, shape (m,)
        Receives the new `row`, and may be `row`.
    """
    leading = merged_row[0]
    pivot = row[0]
    out[0] = pivot + weight * leading * leading
    scale = 1.0 / out[0]
    cosine = pivot * scale  # This and the next are Gentleman's scaled cosine and sine.
    sine = weight * leading * scale
    for j in range(1, out.size):
        u = row[j]
        x = merged_row[j]
        out[j] = cosine * u + sine * x
        merged_row[j] = x - leading * u
    return weight * cosine
