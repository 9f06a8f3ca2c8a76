"""Forward selection and backward elimination, at every penalty at once."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stabviz.fitting.glm_fitter import GlmFitter
from stabviz.fitting.model_fitter import ModelFitter
from stabviz.fitting.orthogonal_design import pack_models, unpack_models
from stabviz.kernels import newton
from stabviz.kernels.subsets import local_search
from stabviz.kernels.subsets.model_space import ModelSpace
from stabviz.resampling import raise_if_cancelled
from stabviz.search.selection_intervals import SelectionIntervals
from stabviz.utils.arrays import FloatArray, IndexArray, PackedModels

# Takes a model, some terms, and the models that result from adding or dropping each of them. Returns the
# deviance of the model, followed by those of its neighbours.
type Scorer = Callable[[PackedModels, IndexArray, PackedModels], FloatArray]


def create_linear_scorer(space: ModelSpace, gram_factor: FloatArray) -> Scorer:
    """Return a `Scorer` that updates one least-squares fit."""
    sweeper = local_search.create_sweep_state(gram_factor, space)
    neighbor_deviances = np.empty(len(space.term_start) - 1)

    def score_neighbors(model: PackedModels, terms: IndexArray, neighbors: PackedModels) -> FloatArray:
        deviance = local_search.compute_neighbour_rss(sweeper, space, model, neighbor_deviances)
        return np.concatenate([[deviance], neighbor_deviances[terms]])

    return score_neighbors


def create_glm_scorer(
    fitter: GlmFitter, workspace: newton.GlmWorkspace, weights: FloatArray | None
) -> Scorer:
    """Return a `Scorer` that refits each model."""
    return lambda model, terms, neighbors: fitter.compute_deviances(
        np.vstack([model, neighbors]), weights, workspace
    )


def run_stepwise_search(
    fitter: ModelFitter, scorer: Scorer, forward: bool
) -> tuple[PackedModels, FloatArray, SelectionIntervals]:
    """Return the models visited, their deviances, and the model at which the procedure stops, by penalty.

    If terms differ in their number of columns, the best step depends on the penalty, so the path can branch.
    """
    problem = fitter.problem
    space = problem.space
    n_terms = len(problem.free_terms)
    term_bits = pack_models(np.eye(n_terms, dtype=bool))
    size_changes = np.diff(space.term_start) * (1 if forward else -1)
    initial_model = pack_models(np.full(n_terms, not forward))
    stack = [(initial_model, 0 if forward else problem.n_free, 0.0, np.inf)]
    visited = []
    deviances = []
    stops = []
    while stack:
        raise_if_cancelled()
        model, size, low, high = stack.pop()
        breaks_hierarchy = (space.ancestor_mask & ~model if forward else space.descendant_mask & model).any(
            axis=1
        )
        is_within_size = size + size_changes <= problem.max_free if forward else True
        terms = np.flatnonzero(
            (unpack_models(model, n_terms) != forward) & ~breaks_hierarchy & is_within_size
        )
        scores = scorer(model, terms, model ^ term_bits[terms])
        visited.append(model)
        deviances.append(scores[0] if not np.isnan(scores).any() else np.nan)
        if np.isnan(deviances[-1]):
            break
        loss = fitter.compute_loss(scores)
        sizes = size + np.concatenate([[0], size_changes[terms]])
        if size > problem.max_free:
            loss[0] = np.inf
        for candidate, start, end in _partition_penalties(loss, sizes, low, high):
            if candidate:
                stack.append((model ^ term_bits[terms[candidate - 1]], sizes[candidate], start, end))
            else:
                stops.append((start, end, model))
    lows, highs, models = (np.array([stop[field] for stop in stops]) for field in range(3))
    intervals = SelectionIntervals(
        np.zeros(len(stops), np.intp), lows, highs, models.reshape(-1, len(initial_model)).astype(np.int64)
    )
    return np.array(visited), np.array(deviances), intervals


def _partition_penalties(
    loss: FloatArray, sizes: NDArray[np.int64], low: float, high: float
) -> list[tuple[int, float, float]]:
    """Split the penalties from `low` to `high` by the candidate that minimises ``loss + penalty * size``.

    Return the candidate's index, the start and the end of each part.
    """
    parts = []
    current = int(np.lexsort([sizes, loss + low * sizes])[0])
    while low < high:
        smaller = np.flatnonzero(sizes < sizes[current])
        critical_penalties = (loss[smaller] - loss[current]) / (sizes[current] - sizes[smaller])
        end = min(max(critical_penalties.min(initial=np.inf), low), high)
        if end > low:
            parts.append((current, low, end))
        if end < high:
            current = int(smaller[critical_penalties.argmin()])
        low = end
    return parts
