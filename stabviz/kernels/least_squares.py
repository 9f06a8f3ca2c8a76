"""Least squares on a resample's Gram factor, a small matrix that replaces its weighted data.

A Gram factor F has shape (n_columns + 1, rank): a row for each free column of X, then one for the response y.
It satisfies FF' = [X y]'W[X y], with the fixed columns partialled out. So regressing its last row on some
of the others gives the weighted fit of those columns, at a cost that does not depend on the number of rows.
"""

import math
from typing import NamedTuple

import numpy as np

from stabviz.kernels.algebra import (
    Array,
    add_multiple,
    compute_weighted_gram,
    copy_array,
    dot,
    factor_cholesky,
    fill_array,
)
from stabviz.kernels.compilation import kernel, step
from stabviz.kernels.subsets.model_space import ModelSpace, contains_term

# Equivalent to adding this weight to every row. A resample that omits a rare level then still has full rank.
_MIN_WEIGHT = 1e-11


class Basis(NamedTuple):
    """A modified Gram-Schmidt factorisation of some columns of the data, built one column (level) at a time.

    Invariant: ``gram_factor[columns[a]]`` is the sum over b <= a of ``factor[a, b] * vectors[b]``.
    """

    columns: Array  # (n_columns,) the column at each level
    vectors: Array  # (n_columns, rank) orthonormal
    residuals: Array  # (n_columns + 1, rank) row a is the response's residual on the first a vectors
    factor: Array  # (n_columns, n_columns) lower triangular
    effects: Array  # (n_columns,) the response's coordinate on each vector
    is_reused: Array  # (n_columns,) scratch for `update_basis`, indexed by column


def create_basis(gram_factors: Array) -> Basis:
    """Return an empty basis for any of `gram_factors`, of shape (n_resamples, n_columns + 1, rank)."""
    n_columns = gram_factors.shape[1] - 1
    rank = gram_factors.shape[2]
    return Basis(
        columns=np.empty(n_columns, np.uint32),
        vectors=np.empty((n_columns, rank)),
        residuals=np.empty((n_columns + 1, rank)),
        factor=np.empty((n_columns, n_columns)),
        effects=np.empty(n_columns),
        is_reused=np.empty(n_columns, np.bool_),
    )


@kernel
def factor_resamples(
    Qt: Array, Rt: Array, weights: Array, q_columns: Array, cholesky_factors: Array, gram_factors: Array
) -> None:
    """Write each resample's Gram factor R'L, where QR is the original data and LL' = Q'WQ.

    Q'WQ is close to the identity however ill-conditioned the data are, so the result is as accurate as a new
    QR factorisation. Omitting the leading entries of each row of R'L partials out the fixed columns.

    Parameters
    ----------
    Qt : array, shape (full_rank, n_rows)
        The transpose of Q; full_rank is rank plus the number of fixed columns.
    Rt : array, shape (n_columns + 1, full_rank)
        The rows of R' for the free columns and the response.
    weights : array, shape (n_resamples, n_rows)
        The diagonal of each resample's W.
    q_columns : array, shape (full_rank,)
        The indices 0, 1, 2, ...
    cholesky_factors : array, shape (n_resamples, full_rank + 2, full_rank + 2)
        Output: L.
    gram_factors : array, shape (n_resamples, n_columns + 1, rank)
        Output.
    """
    full_rank = Qt.shape[0]
    n_fixed = full_rank - gram_factors.shape[2]
    for resample in range(weights.shape[0]):
        L = cholesky_factors[resample]
        compute_weighted_gram(Qt, q_columns, weights[resample], L)
        for a in range(full_rank):
            L[a, a] += _MIN_WEIGHT
        factor_cholesky(L, full_rank)
        for j in range(gram_factors.shape[1]):
            out = gram_factors[resample, j]
            fill_array(0.0, out)
            for a in range(n_fixed, min(n_fixed + j + 1, full_rank)):
                add_multiple(Rt[j, a], L[a, n_fixed:], out[: a + 1 - n_fixed])


@step
def append_column(basis: Basis, gram_factor: Array, level: int, column: int | np.int64) -> None:
    """Orthogonalise `column` against the first `level` vectors and store it there, discarding later levels.

    A linearly dependent column gets a zero vector, so it leaves the residual unchanged.
    """
    vector = basis.vectors[level]
    copy_array(gram_factor[column], vector)
    if level == 0:
        copy_array(gram_factor[-1], basis.residuals[0])
    for a in range(level):
        basis.factor[level, a] = dot(basis.vectors[a], vector)
        add_multiple(-basis.factor[level, a], basis.vectors[a], vector)
    norm = math.sqrt(dot(vector, vector))
    scale = 1.0 / norm if norm > 1e-14 else 0.0
    for i in range(vector.size):
        vector[i] *= scale
    basis.columns[level] = column
    basis.factor[level, level] = max(norm, 1e-14)
    basis.effects[level] = dot(vector, basis.residuals[level])
    copy_array(basis.residuals[level], basis.residuals[level + 1])
    add_multiple(-basis.effects[level], vector, basis.residuals[level + 1])


@step
def update_basis(
    basis: Basis, gram_factor: Array, space: ModelSpace, n_levels: int, model: Array
) -> tuple[int, int]:
    """Make `basis` span `model`, reusing the longest prefix of its `n_levels` levels that `model` contains.

    Returns the number of reused levels and the new number of levels.
    """
    for column in range(basis.is_reused.size):
        basis.is_reused[column] = False
    n_reused = 0
    while n_reused < n_levels and contains_term(model, space.column_term_index[basis.columns[n_reused]]):
        basis.is_reused[basis.columns[n_reused]] = True
        n_reused += 1
    copy_array(gram_factor[-1], basis.residuals[0])
    level = n_reused
    for column in range(basis.is_reused.size):
        if contains_term(model, space.column_term_index[column]) and not basis.is_reused[column]:
            append_column(basis, gram_factor, level, column)
            level += 1
    return n_reused, level


@kernel
def compute_residual_sums(
    basis: Basis, gram_factor: Array, space: ModelSpace, models: Array, out: Array
) -> None:
    """Write the residual sum of squares of `models`, (n_models, n_words), to `out`, (n_models,).

    It is fastest when consecutive models have their first terms in common.
    """
    n_levels = 0
    for index in range(models.shape[0]):
        n_levels = update_basis(basis, gram_factor, space, n_levels, models[index])[1]
        out[index] = dot(basis.residuals[n_levels], basis.residuals[n_levels])
