"""Where the sampler's chains start, and what they propose.

A sweep proposes to add or drop each term. Half of those proposals are followed by one to switch the term
together with another (a swap, if just one of them is in) or with its parents, or to exchange it and its
interactions for a near-duplicate and the matching interactions.
"""

from dataclasses import dataclass

import numpy as np

from stabviz.fitting.orthogonal_design import pack_models
from stabviz.kernels.averaging.sampler import Moves
from stabviz.methods.bma.model_posterior import ModelPosterior
from stabviz.utils.arrays import FloatArray, PackedModels

_MIN_RATE = 0.1
_NEAR_DUPLICATE = 0.5  # A squared correlation.


@dataclass(frozen=True, eq=False)
class Proposals:
    """Draws moves. `build_proposals` creates it.

    Attributes
    ----------
    rates
        The fraction of sweeps that visit each term.
    partners, parents
        The flattened cumulative sum of a matrix whose row i gives the probability of each second term
        in a joint move with term i.
    permutations, permutation_index
        Permutations that exchange near-duplicate terms, and each term's row among them, or -1.
    """

    rates: FloatArray
    partners: FloatArray
    parents: FloatArray
    has_parents: np.ndarray
    permutations: np.ndarray
    permutation_index: np.ndarray

    def draw_moves(self, rng: np.random.Generator, n_sweeps: int) -> Moves:
        """Return the moves of some sweeps."""
        n_terms = len(self.rates)
        # A term's visits are evenly spaced, so that every block of sweeps has some.
        counts = np.floor(np.arange(n_sweeps + 1)[:, None] * self.rates + rng.random(n_terms))
        first = np.nonzero(counts[1:] > counts[:-1])[1]
        is_joint = rng.random(len(first)) < 0.5 * (n_terms > 1)
        terms = np.full((len(first) + is_joint.sum(), 3), -1)
        terms[:, 0] = np.repeat(first, 1 + is_joint)
        move_indices = np.cumsum(1 + is_joint)[is_joint] - 1
        first = first[is_joint]
        terms[move_indices, 1] = self._draw_second_terms(rng, self.partners, first)
        with_parents = self.has_parents[first] & (rng.random(len(first)) < 0.5)
        one, other = (self._draw_second_terms(rng, self.parents, first[with_parents]) for _ in range(2))
        terms[move_indices[with_parents], 1] = one
        terms[move_indices[with_parents], 2] = np.where(one == other, -1, other)
        permutation = np.full(len(terms), -1)
        permutation[move_indices] = np.where(rng.random(len(first)) < 0.5, self.permutation_index[first], -1)
        return Moves(
            terms,
            permutation,
            -rng.standard_exponential(len(terms)),
            self.permutations,
            np.empty(n_terms, np.int64),
        )

    def _draw_second_terms(
        self, rng: np.random.Generator, cumulative: FloatArray, terms: np.ndarray
    ) -> np.ndarray:
        """Draw a second term for each of `terms`, from the rows of a flattened cumulative matrix."""
        return np.searchsorted(cumulative, terms + rng.uniform(1e-7, 1 - 1e-7, len(terms))) % len(self.rates)


def build_proposals(model_posterior: ModelPosterior, inclusion: FloatArray) -> Proposals:
    """Return proposals that visit uncertain terms most often, given approximate inclusion probabilities."""
    problem = model_posterior.problem
    starts = model_posterior.problem.space.term_start[:-1]
    rates = np.clip(3 * np.sqrt(inclusion * (1 - inclusion)), _MIN_RATE, 1)
    free = problem.Rt[problem.n_fixed : problem.n_columns]
    squared_correlation = np.add.reduceat(
        np.add.reduceat((free @ free.T) ** 2, starts, axis=0), starts, axis=1
    )
    # Partners are mostly correlated terms, and sometimes any with a high inclusion probability.
    off_diagonal = 1 - np.eye(len(starts))
    popularity = inclusion + 0.02
    similarity_weights = off_diagonal * squared_correlation**2 / (1.01 - np.minimum(squared_correlation, 1))
    partners = (
        similarity_weights / (similarity_weights.sum(axis=1, keepdims=True) + 0.01)
        + 0.4 * off_diagonal * popularity / popularity.sum()
    )
    ancestor_mask = model_posterior.ancestor_mask
    similarity = (
        off_diagonal * squared_correlation / np.maximum.outer(model_posterior.widths, model_posterior.widths)
    )
    duplicated = np.flatnonzero(ancestor_mask.any(axis=0) & (similarity.max(axis=1) > _NEAR_DUPLICATE))
    permutations = np.array(
        [
            _build_exchange_permutation(ancestor_mask, term, int(similarity[term].argmax()))
            for term in duplicated.tolist()
        ],
        np.int64,
    )
    permutation_index = np.full(len(starts), -1)
    permutation_index[duplicated] = range(len(duplicated))
    cumulative = _accumulate_rows(partners), _accumulate_rows(ancestor_mask), ancestor_mask.sum(axis=1) > 0
    return Proposals(rates, *cumulative, permutations.reshape(-1, len(starts)), permutation_index)


def _build_exchange_permutation(ancestor_mask: np.ndarray, one: int, other: int) -> np.ndarray:
    """Return the permutation that exchanges two terms, and each descendant of one for its match."""
    permutation = np.arange(len(ancestor_mask))
    permutation[[one, other]] = other, one
    for child in np.flatnonzero(ancestor_mask[:, one]):
        unpaired = permutation == np.arange(len(ancestor_mask))
        matches = np.flatnonzero(unpaired & (ancestor_mask == ancestor_mask[child, permutation]).all(axis=1))
        if unpaired[child] and len(matches):
            permutation[[child, matches[0]]] = matches[0], child
    return permutation


def _accumulate_rows(weights: np.ndarray) -> FloatArray:
    weights = weights + ~weights.any(axis=1, keepdims=True)
    return np.cumsum(weights / weights.sum(axis=1, keepdims=True))


def draw_starting_models(
    model_posterior: ModelPosterior, rng: np.random.Generator, n_chains: int
) -> PackedModels:
    """Return allowed models that run from the empty one to a large one, as overdispersed starting points."""
    inclusion_masks = []
    largest = min(model_posterior.problem.max_free, model_posterior.problem.rows.n_obs / 2)
    with_ancestors = model_posterior.ancestor_mask | np.eye(model_posterior.n_terms, dtype=bool)
    for fraction in np.linspace(0, 1, n_chains) ** 2:
        nested_models = np.logical_or.accumulate(rng.permutation(with_ancestors))
        inclusion_masks.append(
            nested_models[nested_models @ model_posterior.widths <= fraction * largest].any(axis=0)
        )
    return pack_models(np.array(inclusion_masks))
