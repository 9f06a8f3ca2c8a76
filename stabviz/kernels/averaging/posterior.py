"""A model's posterior weight: its evidence (marginal likelihood) times its prior probability."""

from typing import Any, NamedTuple

import numpy as np

from stabviz.kernels.algebra import Array
from stabviz.kernels.compilation import inline, kernel, step
from stabviz.kernels.subsets.model_space import ModelSpace, contains_term

# Kinds of evidence. NO_DATA makes it constant, so that the posterior is the prior.
FIXED_G, EMPIRICAL_G, BIC_FREE_DISPERSION, BIC_FIXED_DISPERSION, NO_DATA = range(5)

# A number in a kernel, and a number or an array when Python calls the uncompiled function.
type ScalarOrArray = Any


class Evidence(NamedTuple):
    """The parameters that map a deviance to a marginal likelihood. A linear model's deviance is 1 - R²."""

    kind: int  # one of the constants above
    n: float  # the number of observations; under a g-prior, less the number of fixed columns
    g: float  # the scale of Zellner's g-prior, for FIXED_G
    dispersion: float  # for BIC_FIXED_DISPERSION
    min_deviance: float  # the deviance of an exact fit; lower ones are raised to it


class ModelPrior(NamedTuple):
    """The log prior of a model, as a sum over the orders of interaction (main effects first).

    A term is eligible if the model contains its ancestors. An order with k of its e eligible terms included
    adds ``log_included[k] + log_excluded[e - k] - log_normaliser[e]``. Each of these three tables has a spare
    entry for a redundant variable.
    """

    terms_by_order: Array  # (n_terms,) the terms, sorted by order
    order_start: Array  # (n_orders + 1,) the index at which each order starts
    log_included: Array  # (n_terms + 2,)
    log_excluded: Array  # (n_terms + 2,)
    log_normaliser: Array  # (n_terms + 2,)


@inline
def compute_g(evidence: Evidence, deviance: ScalarOrArray, size: ScalarOrArray) -> ScalarOrArray:
    """Return a model's g: the fixed one, or the local empirical Bayes estimate max(F - 1, 0)."""
    if evidence.kind == FIXED_G:
        return evidence.g
    unexplained = np.maximum(deviance, evidence.min_deviance)
    f_statistic = (1 - unexplained) * (evidence.n - size) / (unexplained * np.maximum(size, 1))
    return np.maximum(f_statistic - 1, 0.0)


@inline
def compute_log_evidence(evidence: Evidence, deviance: ScalarOrArray, size: ScalarOrArray) -> ScalarOrArray:
    """Return the log marginal likelihood of a model with `size` free columns, up to a constant.

    Under a g-prior the marginal likelihood is (1 + g)^((n - size) / 2) / (1 + g (1 - R²))^(n / 2), as in
    Liang et al. (2008). Otherwise it is exp(-BIC / 2).
    """
    n = evidence.n
    clipped = np.maximum(deviance, evidence.min_deviance)
    if evidence.kind <= EMPIRICAL_G:
        g = compute_g(evidence, deviance, size)
        return (n - size) * (0.5 * np.log(1 + g)) - 0.5 * n * np.log(1 + g * clipped)
    if evidence.kind == NO_DATA:
        return 0.0 * clipped
    loss = n * np.log(clipped) if evidence.kind == BIC_FREE_DISPERSION else clipped / evidence.dispersion
    return -0.5 * (loss + np.log(n) * size)


@inline
def contains_ancestors(space: ModelSpace, model: Array, term: int) -> bool:
    """Return whether `model` contains every term that `term` requires."""
    missing = 0
    for word in range(model.size):
        missing |= space.ancestor_mask[term, word] & ~model[word]
    return missing == 0


@inline
def compute_log_prior(prior: ModelPrior, space: ModelSpace, model: Array, n_included: int) -> float:
    """Return the log prior, up to a constant, of an allowed `model` that contains `n_included` terms."""
    interaction_total = 0.0
    n_main = n_included
    for order in range(1, prior.order_start.size - 1):
        k, n_eligible = _count_terms_of_order(prior, space, model, order)
        interaction_total += (
            prior.log_included[k] + prior.log_excluded[n_eligible - k] - prior.log_normaliser[n_eligible]
        )
        n_main -= k
    # Main effects are always eligible, so their normaliser is a constant.
    return interaction_total + prior.log_included[n_main] + prior.log_excluded[prior.order_start[1] - n_main]


@step
def _count_terms_of_order(prior: ModelPrior, space: ModelSpace, model: Array, order: int) -> tuple[int, int]:
    """Return the numbers of included and of eligible terms of one `order` in `model`."""
    n_included = n_eligible = 0
    for index in range(prior.order_start[order], prior.order_start[order + 1]):
        n_included += contains_term(model, prior.terms_by_order[index])
        n_eligible += contains_ancestors(space, model, prior.terms_by_order[index])
    return n_included, n_eligible


@kernel
def compute_log_priors(
    prior: ModelPrior, space: ModelSpace, models: Array, n_included: Array, out: Array
) -> None:
    """Write the log prior of each allowed model to `out`; `n_included` has each one's number of terms."""
    for index in range(out.size):
        out[index] = compute_log_prior(prior, space, models[index], n_included[index])


@kernel
def accumulate_weights(models: Array, sizes: Array, weights: Array, by_byte: Array, by_size: Array) -> None:
    """Add the weights of `models` to two histograms.

    Parameters
    ----------
    models : array, shape (n_models, n_words)
        Inclusion masks.
    sizes, weights : array, shape (n_models,)
        Each model's number of columns and unnormalised posterior weight.
    by_byte : array, shape (n_bytes, 256)
        The total weight at each value of each byte of the mask. It yields the inclusion probabilities,
        for one addition per eight terms.
    by_size : array, shape (n_sizes,)
        The total weight at each size.
    """
    for index in range(weights.size):
        by_size[sizes[index]] += weights[index]
        for byte in range(by_byte.shape[0]):
            by_byte[byte, (models[index, byte >> 3] >> (8 * (byte & 7))) & 255] += weights[index]


@kernel
def sample_systematically(weights: Array, spacing: float, phase: float, out: Array) -> tuple[int, float]:
    """Write the indices of a systematic sample of `weights` to `out`, which has the same shape.

    Every weight of at least `spacing` is selected. Of the rest, one is selected each time that their running
    sum, which starts at `phase` times `spacing`, passes a multiple of `spacing`.
    Returns the size of the sample, and the `phase` with which to continue on further weights.
    """
    n_selected = 0
    running_sum = phase * spacing
    for index in range(weights.size):
        if weights[index] < spacing:
            running_sum += weights[index]
            if running_sum < spacing:
                continue
            running_sum -= spacing
        out[n_selected] = index
        n_selected += 1
    return n_selected, running_sum / spacing
