"""The space of models, and the table of the models of lowest deviance at each size."""

from typing import NamedTuple

import numpy as np

from stabviz.kernels.algebra import Array, copy_array
from stabviz.kernels.compilation import inline, step


class ModelSpace(NamedTuple):
    """The terms that a search may drop. A model is allowed if it contains every ancestor of its terms."""

    term_start: Array  # (n_terms + 1,) each term's first column, and then n_columns
    column_term_index: Array  # (n_columns,) each column's term
    ancestor_mask: Array  # (n_terms, n_words) the terms that each term requires
    descendant_mask: Array  # (n_terms, n_words) the terms that require each term


class TopModels(NamedTuple):
    """The `top_k` best models of each size so far, in ascending order of deviance."""

    deviance: Array  # (n_resamples, n_sizes, top_k) infinite where the entry is empty
    model: Array  # (n_resamples, n_sizes, top_k, n_words) inclusion masks
    is_unexpanded: Array  # (n_resamples, n_sizes, top_k) set on insertion, cleared by the beam search


def create_top_models(n_resamples: int, max_size: int, top_k: int, space: ModelSpace) -> TopModels:
    """Return an empty table for the sizes from 0 to `max_size`."""
    shape = (n_resamples, max_size + 1, top_k)
    models = np.zeros((*shape, space.ancestor_mask.shape[1]), np.int64)
    return TopModels(np.full(shape, np.inf), models, np.zeros(shape, bool))


@inline
def contains_term(model: Array, term: int) -> bool:
    """Return whether the inclusion mask `model` has the bit of `term` set."""
    return (model[term >> 6] >> (term & 63)) & 1 != 0


@inline
def toggle_term(model: Array, term: int) -> None:
    """Flip the bit of `term` in the inclusion mask `model`."""
    model[term >> 6] ^= 1 << (term & 63)


@inline
def count_terms(space: ModelSpace) -> int:
    """Return the number of terms in `space`."""
    return space.term_start.size - 1


@inline
def get_term_width(space: ModelSpace, term: int) -> int:
    """Return the number of columns in `term`."""
    return space.term_start[term + 1] - space.term_start[term]


@step
def insert_model(top_models: TopModels, resample: int, size: int, deviance: float, model: Array) -> None:
    """Insert `model` in sorted order; `deviance` must be below that of the last entry of its size.

    If the table already contains `model`, its entry is replaced only if `deviance` is lower beyond rounding.
    """
    deviances = top_models.deviance[resample, size]
    models = top_models.model[resample, size]
    is_unexpanded = top_models.is_unexpanded[resample, size]
    index = deviances.size - 1
    for other in range(deviances.size):
        difference = 0
        for word in range(model.size):
            difference |= models[other, word] ^ model[word]
        if difference == 0 and deviances[other] < 1e300:
            if deviance > deviances[other] * (1 - 1e-6):
                return
            index = other
    while index > 0 and deviances[index - 1] > deviance:
        deviances[index] = deviances[index - 1]
        is_unexpanded[index] = is_unexpanded[index - 1]
        copy_array(models[index - 1], models[index])
        index -= 1
    deviances[index] = deviance
    is_unexpanded[index] = True
    copy_array(model, models[index])
