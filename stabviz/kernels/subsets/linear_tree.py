"""The steps of branch and bound (`tree.py`) for least squares. RSS is the residual sum of squares.

A node stores two matrices over its free columns. A is their block of the inverse Gram matrix of its model,
and β is their coefficients. Dropping the set S raises the RSS by β_S' (A_SS)⁻¹ β_S. With t_j = β_j / A_jj,
dropping column j alone costs t_j β_j, and S costs at least the sum over its columns of

    (t_j β_j)² / Σ_k max(0, t_j t_k A_jk),

so the sum of the d smallest of these bounds every submodel with d fewer columns. The bound is loosest when
nearly every free column is dropped. So a node also stores G, the Gram matrix of the free columns and the
response with the kept columns partialled out, from which it enumerates every model that adds at most two
columns to the kept ones.

Dropping a column is a step of Gaussian elimination on A, and keeping one is the same step on G.
"""

from typing import NamedTuple

import numpy as np

from stabviz.kernels.algebra import Array, dot, invert_cholesky
from stabviz.kernels.compilation import inline, register_implementation, step
from stabviz.kernels.least_squares import Basis, append_column, create_basis
from stabviz.kernels.simd import (
    VECTOR_WIDTH,
    allocate_padded,
    broadcast_scalar,
    is_greater,
    load_vector,
    reduce_max,
    store_vector,
    take_max,
)
from stabviz.kernels.subsets import tree
from stabviz.kernels.subsets.model_space import (
    ModelSpace,
    TopModels,
    count_terms,
    get_term_width,
    insert_model,
)

# Columns have unit norm, so A_jj is a variance inflation factor, and eliminating j multiplies the rounding
# error by it. Above this value, A is recomputed from the Gram factor.
_MAX_VARIANCE_INFLATION = 1e6
# An RSS computed from G is a difference. G is used only if cancellation amplifies its error less than this.
_MAX_CANCELLATION = 1e7

# A matrix is stored with two more rows: its diagonal, and its products with the response (for A, β).
_DIAGONAL, _RESPONSE = -2, -1
# Indices of A with the RSS of the node's model, and of G with the RSS of its kept terms.
_MODEL, _KEPT = range(2)
# Rows of `vectors`: t, each column's bound or cost, and the ranks and sorted values of the bounds.
_T, _COSTS, _RANKS, _SORTED = range(4)
# Entries of `state`: the resample, whether G is accurate, and the inclusion mask of a model to insert.
_RESAMPLE, _IS_GRAM_ACCURATE, _CANDIDATE = range(3)
_ELEMENT_INDICES = np.arange(float(VECTOR_WIDTH))


class LinearFits(NamedTuple):
    """Least-squares fits for each level of the stack. Free columns have the first indices, in any order."""

    gram_factors: Array  # (n_resamples, n_columns + 1, rank) see `least_squares.py`
    basis: Basis
    matrices: Array  # (n_levels, 2, n_columns + 2, padded n_columns) A and G
    rss: Array  # (n_levels, 2) of the node's model, and of its kept terms
    columns: Array  # (n_levels, n_columns) the column at each index of A and G
    n_free: Array  # (n_levels,) the number of free columns
    state: Array  # (3,) the entries above
    vectors: Array  # (4, padded n_columns) the rows above
    term_sums: Array  # (n_terms + 1,) the output of `_sum_by_term`
    scratch: Array  # (n_columns, n_columns) for inverting a triangular factor
    indices: Array  # (n_columns,) 0, 1, 2, ...
    operation_count: Array  # (1,)


def create_linear_fits(gram_factors: Array, space: ModelSpace) -> LinearFits:
    """Return the state for searching a batch of resamples, given their Gram factors."""
    n_levels = count_terms(space) + 1
    n_columns = space.column_term_index.size
    return LinearFits(
        gram_factors=gram_factors,
        basis=create_basis(gram_factors),
        matrices=allocate_padded(n_levels, 2, n_columns + 2, n_columns),
        rss=np.zeros((n_levels, 2)),
        columns=np.zeros((n_levels, n_columns), np.uint32),
        n_free=np.zeros(n_levels, np.int64),
        state=np.zeros(3, np.int64),
        vectors=allocate_padded(4, n_columns),
        term_sums=np.zeros(n_levels),
        scratch=np.empty((n_columns, n_columns)),
        indices=np.arange(n_columns, dtype=np.uint32),
        operation_count=np.zeros(1),
    )


@register_implementation(tree.fit_full_model, LinearFits)
def _fit_full_model(fits: LinearFits, space: ModelSpace, resample: int, model: int) -> float:
    """Compute A and G with every column free, and decide whether G is accurate enough to use."""
    gram_factor = fits.gram_factors[resample]
    n_columns = space.column_term_index.size
    A = fits.matrices[0, _MODEL]
    G = fits.matrices[0, _KEPT]
    fits.state[_RESAMPLE] = resample
    fits.n_free[0] = n_columns
    for i in range(n_columns):
        fits.columns[0, i] = i
        for j in range(i + 1):
            G[i, j] = G[j, i] = dot(gram_factor[j, : j + 1], gram_factor[i])
        G[_DIAGONAL, i] = G[i, i]
        G[_RESPONSE, i] = dot(gram_factor[i], gram_factor[-1])
    fits.rss[0, _KEPT] = dot(gram_factor[-1], gram_factor[-1])
    rss = _refit_node(fits.basis, gram_factor, space, 0, fits.columns[0], fits.indices, fits.scratch, A)
    fits.rss[0, _MODEL] = rss
    max_inflation = 1.0
    for i in range(n_columns):
        max_inflation = max(max_inflation, A[i, i])
    fits.state[_IS_GRAM_ACCURATE] = max_inflation * fits.rss[0, _KEPT] < _MAX_CANCELLATION * rss
    fits.operation_count[0] += 1000 + 0.5 * n_columns**3
    return rss


@step
def _refit_node(
    basis: Basis,
    gram_factor: Array,
    space: ModelSpace,
    kept: int,
    free_columns: Array,
    indices: Array,
    scratch: Array,
    A: Array,
) -> float:
    """Write A and β by orthogonalising the `kept` terms and then `free_columns`, and return the RSS.

    The other arrays are the fields of `LinearFits` for one resample and level.
    """
    n_free = free_columns.size
    n_kept = 0
    for column in range(space.column_term_index.size):
        if (kept >> space.column_term_index[column]) & 1:
            append_column(basis, gram_factor, n_kept, column)
            n_kept += 1
    for a in range(n_free):
        append_column(basis, gram_factor, n_kept + a, np.int64(free_columns[a]))
    invert_cholesky(basis.factor, n_kept, indices[:n_free], scratch, A)
    for a in range(n_free):
        A[_DIAGONAL, a] = A[a, a]
        A[_RESPONSE, a] = dot(scratch[a, a:n_free], basis.effects[n_kept + a :])
    residual = basis.residuals[n_kept + n_free] if n_kept + n_free else gram_factor[-1]
    return dot(residual, residual)


@register_implementation(tree.push_node, LinearFits)
def _push_node(fits: LinearFits, space: ModelSpace, level: int, terms: int) -> None:
    """Eliminate `terms` from G. The model is unchanged, so the child's A is a block of its parent's."""
    n_free = fits.n_free[level]
    n_remaining = _move_terms_last(fits, space, level, terms)
    _copy_block(fits.matrices[level, _MODEL], n_remaining, fits.matrices[level + 1, _MODEL])
    G = fits.matrices[level, _KEPT]
    child_G = fits.matrices[level + 1, _KEPT]
    kept_rss = fits.rss[level, _KEPT]
    for last in range(n_free - 1, n_remaining - 1, -1):
        kept_rss -= _eliminate_column(G, last, child_G)
        G = child_G
    for index in range(n_remaining):
        fits.columns[level + 1, index] = fits.columns[level, index]
    fits.n_free[level + 1] = n_remaining
    fits.rss[level + 1, _MODEL] = fits.rss[level, _MODEL]
    fits.rss[level + 1, _KEPT] = kept_rss
    fits.operation_count[0] += 0.2 * n_free * n_free * (n_free - n_remaining)


@register_implementation(tree.drop_terms, LinearFits)
def _drop_terms(
    fits: LinearFits,
    space: ModelSpace,
    level: int,
    model: int,
    terms: int,
    incumbent: float,
    max_incumbent: float,
) -> float:
    """Eliminate `terms` from A. The kept terms are unchanged, so the new G is a block of the old one."""
    A = fits.matrices[level, _MODEL]
    n_free = fits.n_free[level]
    n_remaining = fits.n_free[level] = _move_terms_last(fits, space, level, terms)
    # Prune if dropping the last column alone, which costs β² / A_jj, reaches every incumbent.
    if A[_RESPONSE, n_free - 1] ** 2 >= (max_incumbent - fits.rss[level, _MODEL]) * A[_DIAGONAL, n_free - 1]:
        return np.inf
    needs_refit = False
    for last in range(n_free - 1, n_remaining - 1, -1):
        needs_refit |= A[_DIAGONAL, last] > _MAX_VARIANCE_INFLATION
        fits.rss[level, _MODEL] += _eliminate_column(A, last, A)
    if needs_refit:
        free_columns = fits.columns[level, :n_remaining]
        gram_factor = fits.gram_factors[fits.state[_RESAMPLE]]
        kept = model
        for column in free_columns:
            kept &= ~(1 << space.column_term_index[column])
        fits.rss[level, _MODEL] = _refit_node(
            fits.basis, gram_factor, space, kept, free_columns, fits.indices, fits.scratch, A
        )
        fits.operation_count[0] += 0.5 * space.column_term_index.size**3
    fits.operation_count[0] += 0.2 * n_free * n_free * (n_free - n_remaining)
    return fits.rss[level, _MODEL]


@inline
def _move_terms_last(fits: LinearFits, space: ModelSpace, level: int, terms: int) -> int:
    """Permute A and G so that the columns of `terms` are last, and return the number of columns before."""
    columns = fits.columns[level]
    n_free = fits.n_free[level]
    n_to_move = tree.count_columns(space, terms)
    boundary = n_free
    for index in range(n_free - 1, -1, -1):
        if (terms >> space.column_term_index[columns[index]]) & 1:
            boundary -= 1
            if index != boundary:
                columns[index], columns[boundary] = columns[boundary], columns[index]
                _swap_indices(fits.matrices[level, _MODEL], n_free, index, boundary)
                _swap_indices(fits.matrices[level, _KEPT], n_free, index, boundary)
            if n_free - boundary == n_to_move:
                break
    return boundary


@inline
def _swap_indices(M: Array, k: int, a: int, b: int) -> None:
    """Swap rows and columns `a` and `b` of the symmetric k x k matrix `M` (A or G)."""
    row_a = M[a]
    row_b = M[b]
    for j in range(0, k, VECTOR_WIDTH):
        saved = load_vector(row_a, j)
        store_vector(row_a, j, load_vector(row_b, j))
        store_vector(row_b, j, saved)
    row_a[a], row_a[b] = row_a[b], row_a[a]
    row_b[a], row_b[b] = row_b[b], row_b[a]
    for i in range(k):
        M[i, a], M[i, b] = row_a[i], row_b[i]  # Simultaneous: the rows are views of M.
    for i in (_DIAGONAL, _RESPONSE):
        M[i, a], M[i, b] = M[i, b], M[i, a]


@inline
def _copy_block(M: Array, k: int, out: Array) -> None:
    """Copy the leading k x k block of `M` (A or G), with its two extra rows, to `out`."""
    stride = M.shape[1]
    for j in range(0, k, VECTOR_WIDTH):
        for offset in range(j, j + k * stride, stride):
            store_vector(out, offset, load_vector(M, offset))
        for i in (_DIAGONAL, _RESPONSE):
            store_vector(out[i], j, load_vector(M[i], j))


@inline
def _eliminate_column(M: Array, last: int, out: Array) -> float:
    """Write the Schur complement M_ij - M_il M_lj / M_ll, for l = `last` and i, j < l, to `out`.

    `out` may be `M`. Returns the absolute change in the RSS: the squared response entry of l over M_ll.
    """
    stride = M.shape[1]
    scale = 1 / M[_DIAGONAL, last]
    response = M[_RESPONSE, last]
    pivot_row = M[last]
    for j in range(0, last, VECTOR_WIDTH):
        entries = load_vector(pivot_row, j)
        # Elements past the block contain stale values. They are masked so that they cannot overflow.
        is_in_block = is_greater(broadcast_scalar(last - j), load_vector(_ELEMENT_INDICES, 0))
        factor = entries * broadcast_scalar(scale) * is_in_block
        for i in range(last):
            offset = i * stride + j
            store_vector(out, offset, load_vector(M, offset) - factor * broadcast_scalar(pivot_row[i]))
        store_vector(out[_DIAGONAL], j, load_vector(M[_DIAGONAL], j) - factor * entries)
        store_vector(out[_RESPONSE], j, load_vector(M[_RESPONSE], j) - factor * broadcast_scalar(response))
    return response**2 * scale


@register_implementation(tree.compute_lower_bounds, LinearFits)
def _compute_lower_bounds(fits: LinearFits, space: ModelSpace, level: int, lower_bounds: Array) -> None:
    """Compute each column's bound by the formula in the module docstring, and sum the smallest d."""
    A = fits.matrices[level, _MODEL]
    n_free = fits.n_free[level]
    t = fits.vectors[_T]
    column_bounds = fits.vectors[_COSTS]
    zero = broadcast_scalar(0.0)
    stride = A.shape[1]
    for j in range(0, n_free, VECTOR_WIDTH):
        diagonal = take_max(load_vector(A[_DIAGONAL], j), broadcast_scalar(1e-30))
        store_vector(t, j, load_vector(A[_RESPONSE], j) / diagonal)
    for j in range(0, n_free, VECTOR_WIDTH):
        t_j = load_vector(t, j)
        # Two alternating accumulators halve the chain of dependent additions.
        even = broadcast_scalar(1e-300)
        odd = zero
        for i in range(n_free):
            summand = take_max(load_vector(A, i * stride + j) * broadcast_scalar(t[i]) * t_j, zero)
            even, odd = odd, even + summand
        cost = t_j * load_vector(A[_RESPONSE], j)
        store_vector(column_bounds, j, cost * cost / (even + odd))
    if tree.has_multicolumn_terms(space):
        # A term's columns are dropped together, so each gets their mean bound, perturbed to break the tie.
        _sum_by_term(space, fits.columns[level, :n_free], column_bounds, fits.term_sums)
        for index in range(n_free):
            term = space.column_term_index[fits.columns[level, index]]
            column_bounds[index] = fits.term_sums[term] / get_term_width(space, term) * (1 - 1e-13 * index)
    _accumulate_sorted(column_bounds[:n_free], fits.vectors[_RANKS], fits.vectors[_SORTED], lower_bounds)
    fits.operation_count[0] += 200 + 0.3 * n_free * n_free


@inline
def _accumulate_sorted(values: Array, ranks: Array, sorted_values: Array, out: Array) -> None:
    """Write the sum of the d smallest `values` to ``out[d]``; `ranks` and `sorted_values` are padded scratch.

    The sort is by rank, without branches. A tie leaves a zero in `sorted_values`, which only lowers a bound.
    """
    for j in range(0, values.size, VECTOR_WIDTH):
        block = load_vector(values, j)
        even = odd = broadcast_scalar(0.0)
        for value in values:
            even, odd = odd, even + is_greater(block, broadcast_scalar(value))
        store_vector(ranks, j, even + odd)
        store_vector(sorted_values, j, broadcast_scalar(0.0))
    for index in range(values.size):
        sorted_values[np.uint32(ranks[index])] = values[index]
    total = out[0] = 0.0
    for d in range(values.size):
        total = out[d + 1] = total + sorted_values[d]


@inline
def _sum_by_term(space: ModelSpace, columns: Array, values: Array, out: Array) -> None:
    """Sum `values`, which has an entry for each of `columns`, into `out`, which is indexed by term."""
    for column in columns:
        out[space.column_term_index[column]] = 0.0
    for index in range(columns.size):
        out[space.column_term_index[columns[index]]] += values[index]


@register_implementation(tree.select_branching_term, LinearFits)
def _select_branching_term(fits: LinearFits, space: ModelSpace, level: int, free: int) -> int:
    """Return the free term with the largest sum of t_j β_j over its columns."""
    columns = fits.columns[level, : fits.n_free[level]]
    costs = fits.vectors[_COSTS]
    coef = fits.matrices[level, _MODEL, _RESPONSE]
    for j in range(0, columns.size, VECTOR_WIDTH):  # `compute_lower_bounds` has just written t.
        store_vector(costs, j, load_vector(fits.vectors[_T], j) * load_vector(coef, j))
    if tree.has_multicolumn_terms(space):
        _sum_by_term(space, columns, costs, fits.term_sums)
        for index in range(columns.size):
            costs[index] = fits.term_sums[space.column_term_index[columns[index]]]
    best_index = 0
    max_cost = -1.0
    for index in range(columns.size):
        if costs[index] > max_cost:
            best_index = index
            max_cost = costs[index]
    return space.column_term_index[columns[best_index]]


@register_implementation(tree.try_enumeration, LinearFits)
def _try_enumeration(
    fits: LinearFits,
    space: ModelSpace,
    top_models: TopModels,
    resample: int,
    level: int,
    kept: int,
    size: int,
    n_added: int,
) -> bool:
    """Enumerate up to two added columns from G. Adding column i lowers the RSS by G_iy² / G_ii."""
    if n_added > 2 or not fits.state[_IS_GRAM_ACCURATE]:
        return False
    G = fits.matrices[level, _KEPT]
    kept_rss = fits.rss[level, _KEPT]
    columns = fits.columns[level]
    n_free = fits.n_free[level]
    top_rss = top_models.deviance[resample, size]
    diagonal = G[_DIAGONAL]
    cross = G[_RESPONSE]
    candidate = fits.state[_CANDIDATE:]
    if n_added == 0 and kept_rss < top_rss[-1]:
        _insert_if_allowed(top_models, space, resample, size, kept_rss, kept, kept, candidate)
    for i in range(n_free if n_added else 0):
        scale = 1 / diagonal[i]
        rss = kept_rss - cross[i] ** 2 * scale
        if n_added == 1 and rss < top_rss[-1]:
            added = 1 << space.column_term_index[columns[i]]
            _insert_if_allowed(top_models, space, resample, size, rss, kept, added, candidate)
        if n_added == 2 and _has_improving_pair(G, i, scale, rss - top_rss[-1]):
            for j in range(i):
                gain = (cross[j] - G[i, j] * cross[i] * scale) ** 2 / (diagonal[j] - G[i, j] ** 2 * scale)
                if rss - gain < top_rss[-1]:
                    added = (
                        1 << space.column_term_index[columns[i]] | 1 << space.column_term_index[columns[j]]
                    )
                    _insert_if_allowed(top_models, space, resample, size, rss - gain, kept, added, candidate)
    fits.operation_count[0] += 0.3 * n_free**n_added
    return True


@inline
def _has_improving_pair(G: Array, i: int, scale: float, min_gain: float) -> bool:
    """Return whether adding some j < i after column `i` lowers the RSS by more than `min_gain`.

    `scale` is 1 / G_ii. The test is (G_jy - G_ij G_iy / G_ii)² > min_gain (G_jj - G_ij² / G_ii).
    """
    max_excess = broadcast_scalar(0.0)
    coef_i = broadcast_scalar(G[_RESPONSE, i] * scale)
    for j in range(0, i, VECTOR_WIDTH):
        G_ij = load_vector(G[i], j)
        cross = load_vector(G[_RESPONSE], j) - G_ij * coef_i
        pivot = load_vector(G[_DIAGONAL], j) - G_ij * G_ij * broadcast_scalar(scale)
        excess = cross * cross - broadcast_scalar(min_gain) * pivot
        is_before_i = is_greater(broadcast_scalar(i - j), load_vector(_ELEMENT_INDICES, 0))
        max_excess = take_max(excess * is_before_i, max_excess)
    return reduce_max(max_excess) > 0


@step
def _insert_if_allowed(
    top_models: TopModels,
    space: ModelSpace,
    resample: int,
    size: int,
    rss: float,
    kept: int,
    added: int,
    model: Array,
) -> None:
    """Insert ``kept | added`` if it is allowed and has `size` columns; `model`, shape (1,), is scratch."""
    model[0] = kept | added
    while added:
        term, added = tree.split_first_term(added)
        if space.ancestor_mask[term, 0] & ~model[0]:
            return
    if tree.count_columns(space, model[0]) == size:
        insert_model(top_models, resample, size, rss, model)
