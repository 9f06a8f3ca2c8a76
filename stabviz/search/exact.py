"""Exact searches for the best models of each size: branch and bound, or a list of every model."""

import math

import numpy as np

from stabviz.kernels.subsets import tree
from stabviz.kernels.subsets.glm_tree import GlmFits
from stabviz.kernels.subsets.linear_tree import LinearFits
from stabviz.kernels.subsets.model_space import ModelSpace, TopModels, create_top_models
from stabviz.resampling import raise_if_cancelled
from stabviz.utils.arrays import PackedModels

# The cost of the traversal between two checks for cancellation.
_COST_PER_SLICE = 3e7


def find_top_models(
    fits: LinearFits | GlmFits,
    space: ModelSpace,
    n_resamples: int,
    max_free: int,
    top_k: int = 1,
    max_cost: float = math.inf,
) -> TopModels | None:
    """Return the `top_k` models of each size in each resample of `fits`, by branch and bound.

    Return None if the operation count reaches `max_cost` first.
    """
    # An integer would make numba compile the traversal a second time.
    max_cost = float(max_cost)
    top_models = create_top_models(n_resamples, max_free, top_k, space)
    state = tree.create_search_stack(space)
    while not tree.run_branch_and_bound(
        state, fits, space, top_models, min(fits.operation_count[0] + _COST_PER_SLICE, max_cost)
    ):
        if fits.operation_count[0] >= max_cost:
            return None
        raise_if_cancelled()
    return top_models


def list_models(space: ModelSpace, max_free: int, max_count: float) -> PackedModels | None:
    """Return every allowed model of up to `max_free` free columns, or None if there are over `max_count`.

    Adjacent models have the same first terms, so most of a factorisation can be reused.
    """
    models = np.zeros((1, space.ancestor_mask.shape[1]), np.int64)
    sizes = np.zeros(1, np.int64)
    for term, width in enumerate(np.diff(space.term_start)):
        can_add = (sizes + width <= max_free) & ~(space.ancestor_mask[term] & ~models).any(axis=1)
        if len(models) + np.count_nonzero(can_add) > max_count:
            return None
        new_indices = np.cumsum(1 + can_add)[can_add] - 1
        models = np.repeat(models, 1 + can_add, axis=0)
        sizes = np.repeat(sizes, 1 + can_add)
        models[new_indices, term >> 6] |= np.int64(1) << (term & 63)
        sizes[new_indices] += width
    return models
