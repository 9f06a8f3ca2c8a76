"""Branch and bound for the best models of each size, for any deviance that dropping a term cannot lower.

A node is a model whose terms are either *kept* or *free*. It represents the submodels that contain all the
kept terms, and records the range of sizes at which one of them might still enter `TopModels`.

Bound: a submodel with d fewer columns has a deviance of at least the node's plus ``lower_bounds[d]``. A size
is pruned when that reaches its *incumbent*, the deviance of the last model of that size in `TopModels`.

Branch: take the free term whose removal raises the deviance most. The first branch keeps it and its
ancestors; the second drops it and its descendants. So each allowed model lies on exactly one path. The first
branch is pushed on a stack, and the second overwrites its parent.

Fitting is delegated to `fits`, a named tuple that has an `operation_count` and implements the generic steps
below (`linear_tree.py`, `glm_tree.py`). It stores a fit for each level of the stack. A set of terms is a bit
mask in one integer.
"""

from typing import NamedTuple, Protocol

import numpy as np

from stabviz.kernels.algebra import Array
from stabviz.kernels.compilation import inline, kernel
from stabviz.kernels.numba_internals import trailing_zeros
from stabviz.kernels.subsets.model_space import (
    ModelSpace,
    TopModels,
    count_terms,
    get_term_width,
    insert_model,
)

MAX_TERMS = 63
# The fields of a node: the masks of all its terms and of the free ones, the numbers of columns in all its
# terms and in the kept ones, the inclusive range of sizes not yet pruned, and the term that it branches on.
_MODEL, _FREE, _SIZE, _KEPT_SIZE, _MIN_SIZE, _MAX_SIZE, _BRANCHING_TERM = range(7)
_NOT_BRANCHED = -1


class NodeFits(Protocol):
    """A named tuple that implements the generic steps of this module."""

    @property
    def operation_count(self) -> Array:
        """The operation count so far, shape (1,)."""


class SearchStack(NamedTuple):
    """The path from the full model to the current node. Earlier nodes still have their second branch open."""

    nodes: Array  # (n_levels, 7) the fields above
    deviance: Array  # (n_levels,) each node's deviance, or a lower bound on it
    cursor: Array  # (2,) the resample and the level at which to resume; level -1 starts a resample
    lower_bounds: Array  # (n_columns + 1,) the output of `compute_lower_bounds`


def create_search_stack(space: ModelSpace) -> SearchStack:
    """Return an empty stack, positioned before the first resample."""
    n_levels = count_terms(space) + 1
    return SearchStack(
        nodes=np.zeros((n_levels, 7), np.int64),
        deviance=np.zeros(n_levels),
        cursor=np.array([0, -1]),
        lower_bounds=np.zeros(space.column_term_index.size + 1),
    )


def fit_full_model(fits: NodeFits, space: ModelSpace, resample: int, model: int) -> float:
    """Make the full model of `resample` the node at level 0, and return its deviance; NaN on failure."""
    raise NotImplementedError


def push_node(fits: NodeFits, space: ModelSpace, level: int, terms: int) -> None:
    """Copy the node at `level` to the next level, where the free `terms` become kept."""
    raise NotImplementedError


def drop_terms(
    fits: NodeFits,
    space: ModelSpace,
    level: int,
    model: int,
    terms: int,
    incumbent: float,
    max_incumbent: float,
) -> float:
    """Drop `terms` from the node at `level`, leaving `model`, and return its deviance; NaN on failure.

    It may return a lower bound that reaches `incumbent`, the incumbent at the size of `model`. It may return
    infinity if the deviance provably reaches `max_incumbent`, the highest at any size of the branch.
    """
    raise NotImplementedError


def compute_lower_bounds(fits: NodeFits, space: ModelSpace, level: int, lower_bounds: Array) -> None:
    """Write to ``lower_bounds[d]`` a lower bound on the increase in deviance from dropping d free columns."""
    raise NotImplementedError


def try_enumeration(
    fits: NodeFits,
    space: ModelSpace,
    top_models: TopModels,
    resample: int,
    level: int,
    kept: int,
    size: int,
    n_added: int,
) -> bool:
    """If it is cheap, evaluate every model of the `kept` terms and `n_added` free columns, and return True.

    Those models have `size` columns. The ones that improve on the incumbent are inserted in `top_models`.
    """
    raise NotImplementedError


def select_branching_term(fits: NodeFits, space: ModelSpace, level: int, free: int) -> int:
    """Return the term in `free` whose removal raises the deviance most. It affects only the speed."""
    raise NotImplementedError


@kernel
def run_branch_and_bound(
    stack: SearchStack, fits: NodeFits, space: ModelSpace, top_models: TopModels, operation_limit: float
) -> bool:
    """Search each resample depth first, up to `operation_limit`; return whether all are finished.

    If a fit fails, ``top_models.deviance[resample, 0, 0]`` is set to NaN and that resample is abandoned.
    """
    resample = stack.cursor[0]
    level = stack.cursor[1]
    while resample < top_models.deviance.shape[0] and fits.operation_count[0] < operation_limit:
        node = stack.nodes[max(level, 0)]
        # The model changes only at the start of a resample and on returning from a node's first branch.
        if level < 0 or node[_BRANCHING_TERM] != _NOT_BRANCHED:
            if level < 0:
                level = 0
                deviance = _start_resample(node, fits, space, top_models, resample)
            else:
                deviance = _take_drop_branch(
                    node, fits, space, top_models, resample, level, stack.deviance[level]
                )
            if np.isnan(deviance):
                top_models.deviance[resample, 0, 0] = np.nan
                resample += 1
                level = -1
                continue
            if node[_SIZE] <= node[_MAX_SIZE] and deviance < top_models.deviance[resample, node[_SIZE], -1]:
                insert_model(top_models, resample, node[_SIZE], deviance, node[_MODEL : _MODEL + 1])
            stack.deviance[level] = deviance
            node[_MAX_SIZE] = min(node[_MAX_SIZE], node[_SIZE] - 1)
        if _prune_sizes(stack, fits, space, top_models, resample, level):
            level += _take_keep_branch(stack, fits, space, level)
        else:
            level -= 1
            resample += level < 0
    stack.cursor[0] = resample
    stack.cursor[1] = level
    return resample == top_models.deviance.shape[0]


@inline
def _start_resample(
    node: Array, fits: NodeFits, space: ModelSpace, top_models: TopModels, resample: int
) -> float:
    """Set `node` to the full model with every term free, and return its deviance."""
    node[_MODEL] = node[_FREE] = ~(-1 << count_terms(space))
    node[_SIZE] = space.column_term_index.size
    node[_KEPT_SIZE] = 0
    node[_MIN_SIZE] = 0
    node[_MAX_SIZE] = top_models.deviance.shape[1] - 1
    return fit_full_model(fits, space, resample, node[_MODEL])


@inline
def _take_drop_branch(
    node: Array,
    fits: NodeFits,
    space: ModelSpace,
    top_models: TopModels,
    resample: int,
    level: int,
    deviance: float,
) -> float:
    """Drop the branching term and its descendants from `node`; return the new deviance, as `drop_terms`."""
    terms = (1 << node[_BRANCHING_TERM] | space.descendant_mask[node[_BRANCHING_TERM], 0]) & node[_FREE]
    node[_MODEL] &= ~terms
    node[_FREE] &= ~terms
    node[_SIZE] -= count_columns(space, terms)
    node[_MAX_SIZE] = min(node[_MAX_SIZE], node[_SIZE])
    subset_sums = _compute_subset_sums(space, node[_FREE])
    incumbents = top_models.deviance[resample, :, -1]
    max_incumbent = 0.0
    for size in range(node[_MIN_SIZE], node[_MAX_SIZE] + 1):
        if _is_attainable(subset_sums, node, size):
            max_incumbent = max(max_incumbent, incumbents[size])
    incumbent = incumbents[node[_SIZE]] if node[_SIZE] == node[_MAX_SIZE] else 0.0
    if max_incumbent > deviance:
        return drop_terms(fits, space, level, node[_MODEL], terms, incumbent, max_incumbent)
    return np.inf


@inline
def _take_keep_branch(stack: SearchStack, fits: NodeFits, space: ModelSpace, level: int) -> bool:
    """Select a node's branching term, and push the child that keeps it; return False if that is too large."""
    node = stack.nodes[level]
    child = stack.nodes[level + 1]
    term = node[_BRANCHING_TERM] = select_branching_term(fits, space, level, node[_FREE])
    terms = (1 << term | space.ancestor_mask[term, 0]) & node[_FREE]
    kept_size = node[_KEPT_SIZE] + count_columns(space, terms)
    if kept_size > node[_MAX_SIZE]:
        return False
    child[_MODEL] = node[_MODEL]
    child[_FREE] = node[_FREE] & ~terms
    child[_SIZE] = node[_SIZE]
    child[_KEPT_SIZE] = kept_size
    child[_MIN_SIZE] = max(node[_MIN_SIZE], kept_size)
    child[_MAX_SIZE] = node[_MAX_SIZE]
    child[_BRANCHING_TERM] = _NOT_BRANCHED
    stack.deviance[level + 1] = stack.deviance[level]
    push_node(fits, space, level, terms)
    return True


@inline
def _prune_sizes(
    stack: SearchStack, fits: NodeFits, space: ModelSpace, top_models: TopModels, resample: int, level: int
) -> bool:
    """Shrink a node's range of sizes from both ends, and return whether any size remains.

    A size is removed if its bound reaches the incumbent, if no submodel has it, or if it has been enumerated.
    """
    node = stack.nodes[level]
    deviance = stack.deviance[level]
    low = node[_MIN_SIZE]
    high = node[_MAX_SIZE]
    kept_size = node[_KEPT_SIZE]
    if low > high or deviance == np.inf:
        return False
    lower_bounds = stack.lower_bounds[: node[_SIZE] - kept_size + 1]
    incumbents = top_models.deviance[resample, :, -1]
    compute_lower_bounds(fits, space, level, lower_bounds)
    subset_sums = _compute_subset_sums(space, node[_FREE])
    kept = node[_MODEL] & ~node[_FREE]
    while low <= high:
        if (
            deviance + lower_bounds[node[_SIZE] - low] < incumbents[low]
            and _is_attainable(subset_sums, node, low)
            and not try_enumeration(fits, space, top_models, resample, level, kept, low, low - kept_size)
        ):
            break
        low += 1
    while low < high and not (
        deviance + lower_bounds[node[_SIZE] - high] < incumbents[high]
        and _is_attainable(subset_sums, node, high)
    ):
        high -= 1
    node[_MIN_SIZE] = low
    node[_MAX_SIZE] = high
    return low <= high


@inline
def count_columns(space: ModelSpace, terms: int) -> int:
    """Return the number of columns in the bit mask `terms`."""
    n_columns = 0
    while terms:
        term, terms = split_first_term(terms)
        n_columns += get_term_width(space, term)
    return n_columns


@inline
def split_first_term(terms: int) -> tuple[int, int]:
    """Return the lowest term of the bit mask `terms`, and the mask without it."""
    return trailing_zeros(terms), terms & (terms - 1)  # type: ignore[call-arg]


@inline
def has_multicolumn_terms(space: ModelSpace) -> bool:
    """Return whether any term has more than one column."""
    return space.column_term_index.size > count_terms(space)


@inline
def _compute_subset_sums(space: ModelSpace, terms: int) -> int:
    """Return an integer with bit d set if a subset of `terms` has exactly d columns."""
    if not has_multicolumn_terms(space):
        return -1
    subset_sums = 1
    while terms:
        term, terms = split_first_term(terms)
        subset_sums |= subset_sums << min(get_term_width(space, term), 63)
    return subset_sums


@inline
def _is_attainable(subset_sums: int, node: Array, size: int) -> bool:
    """Return False if no submodel of `node` has `size` columns, given its free terms' `subset_sums`."""
    # Adding a subset is dropping its complement. The smaller of the two is more likely to fit in 63 bits.
    n_columns = min(size - node[_KEPT_SIZE], node[_SIZE] - size)
    return n_columns > 62 or (subset_sums >> n_columns) & 1 != 0
