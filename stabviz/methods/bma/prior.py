"""The effective prior over the allowed models, under the hierarchy and a maximum size."""

from dataclasses import replace

import numpy as np

from stabviz.methods.bma.exploration import ExplorationOptions, average_models
from stabviz.methods.bma.model_posterior import ModelPosterior
from stabviz.utils.arrays import FloatArray


def compute_prior_inclusion(
    model_posterior: ModelPosterior, model_prior: str | float, options: ExplorationOptions
) -> FloatArray:
    """Return each free term's prior inclusion probability."""
    ancestor_mask = model_posterior.ancestor_mask
    if model_posterior.problem.max_free < model_posterior.problem.n_free or (
        model_prior == "uniform" and ancestor_mask.any()
    ):
        return compute_effective_prior(model_posterior, model_prior, options)[0]
    # A term is in if it and its ancestors are, and each order has its own inclusion probability.
    with_ancestors = ancestor_mask | np.eye(model_posterior.n_terms, dtype=bool)
    by_order = np.array([with_ancestors[:, terms].sum(axis=1) for terms in model_posterior.terms_by_order])
    if model_prior == "beta-binomial":
        return 1 / np.prod(by_order + 1.0, axis=0)
    return (0.5 if isinstance(model_prior, str) else model_prior) ** by_order.sum(axis=0)


def compute_effective_prior(
    model_posterior: ModelPosterior, model_prior: str | float, options: ExplorationOptions
) -> tuple[FloatArray, FloatArray]:
    """Return the prior probability of each free term, and of each number of free columns."""
    if len(model_posterior.terms_by_order) > 1:
        prior_options = replace(
            options, kind="auto", window=None, tolerance=0.005, progress=options.progress and None
        )
        prior = average_models(model_posterior.drop_data(), prior_options).posterior
        return prior.inclusion, prior.sizes
    # Terms enter independently given their inclusion probability, over which quadrature is exact.
    probabilities = np.array([0.5 if isinstance(model_prior, str) else model_prior])
    weights = np.ones(1)
    if model_prior == "beta-binomial":
        nodes, weights = np.polynomial.legendre.leggauss(model_posterior.n_terms // 2 + 1)
        probabilities = (nodes + 1) / 2

    def compute_size_distribution(widths: np.ndarray) -> FloatArray:
        distribution = np.zeros((model_posterior.problem.max_free + 1, len(probabilities)))
        distribution[0] = 1
        for width in widths:
            entered = probabilities * distribution[:-width]
            distribution *= 1 - probabilities
            distribution[width:] += entered
        return distribution

    widths = model_posterior.widths
    sizes = compute_size_distribution(model_posterior.widths) @ weights
    inclusion = np.zeros(model_posterior.n_terms)
    for width, first in zip(*np.unique(widths, return_index=True), strict=True):
        inclusion[widths == width] = compute_size_distribution(np.delete(widths, first))[:-width].sum(
            axis=0
        ) @ (probabilities * weights)
    return inclusion / sizes.sum(), sizes / sizes.sum()
