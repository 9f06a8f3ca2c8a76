"""Choose between enumeration and sampling, and apply Occam's window."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stabviz.exceptions import SizeLimitError
from stabviz.fitting.cost import estimate_averaged_model_cost, estimate_neighborhood_cost
from stabviz.fitting.orthogonal_design import pack_models, unpack_models
from stabviz.kernels.averaging.posterior import FIXED_G
from stabviz.methods.bma.accumulation import ModelSample, Posterior, PosteriorAccumulator
from stabviz.methods.bma.enumeration import (
    SAMPLE_SIZE,
    count_models,
    enumerate_models,
    estimate_cost_per_model,
)
from stabviz.methods.bma.mcmc import Chains, sample_models
from stabviz.methods.bma.model_posterior import ModelPosterior
from stabviz.utils.arrays import FloatArray, PackedModels

# Operation counts, at about a nanosecond a unit.
_COST_BUDGET = 5e9
_MAX_EXACT_COST = 4e12
_MAX_WINDOW_COST = 2e10
# Coefficients are averaged over up to this many models one by one, and beyond that over a sample.
_MAX_ESTIMATED_MODELS = 2**18
_MAX_ESTIMATED_GLMS = 2**15


@dataclass(frozen=True)
class ExplorationOptions:
    """How to explore the models. `window` is Occam's, and `tolerance` the sampler's standard error."""

    kind: str
    window: float | None
    tolerance: float
    seed: int
    n_jobs: int | None
    progress: bool | None


@dataclass(frozen=True, eq=False)
class Averaging:
    """A posterior and how it was computed. `chains` is None after enumeration."""

    model_posterior: ModelPosterior
    options: ExplorationOptions
    posterior: Posterior
    chains: Chains | None = None
    is_window_complete: bool = True

    @property
    def mc_error(self) -> FloatArray:
        """The standard error of each inclusion probability. Within Occam's window the weights are exact."""
        sampled = self.chains is not None and self.options.window is None
        return self.chains.mc_error if self.chains and sampled else np.zeros(self.model_posterior.n_terms)

    def get_estimation_sample(self) -> ModelSample:
        """Return the models to average coefficients over."""
        model_posterior = self.model_posterior
        options = self.options
        posterior = self.posterior
        if self.chains is None and not model_posterior.rows_per_fit and posterior.n_models > SAMPLE_SIZE:
            posterior = enumerate_models(
                model_posterior,
                n_jobs=options.n_jobs,
                progress=options.progress and None,
                window=options.window,
                sample_size=_MAX_ESTIMATED_MODELS,
            )
        best_size = model_posterior.problem.count_free_columns(posterior.best.models[:1])[0]
        max_count = _COST_BUDGET / estimate_averaged_model_cost(
            estimate_cost_per_model(model_posterior), best_size
        )
        return posterior.sample.draw_subsample(int(np.clip(max_count, 256, _MAX_ESTIMATED_MODELS)))


def average_models(model_posterior: ModelPosterior, options: ExplorationOptions) -> Averaging:
    """Return the posterior, by enumeration if that was asked for or is affordable."""
    n_models = count_models(model_posterior)
    cost = n_models * estimate_cost_per_model(model_posterior)
    if options.kind == "exact" and cost > _MAX_EXACT_COST:
        raise SizeLimitError(
            f"search='exact' would enumerate about {n_models:.1e} models, which would take hours or more. "
            "Use search='mcmc', or set max_size."
        )
    # The sampler fits some thousands of models itself, however few there are to choose from.
    is_affordable = cost <= _COST_BUDGET or n_models <= 2**13
    if options.kind == "exact" or (options.kind == "auto" and is_affordable) or n_models < 2:
        sample_size = _MAX_ESTIMATED_GLMS if model_posterior.rows_per_fit else SAMPLE_SIZE
        posterior = enumerate_models(
            model_posterior,
            n_jobs=options.n_jobs,
            progress=options.progress,
            window=options.window,
            sample_size=sample_size,
        )
        return Averaging(model_posterior, options, posterior)
    posterior, chains = sample_models(
        model_posterior,
        options.seed,
        tolerance=options.tolerance,
        n_jobs=options.n_jobs,
        progress=options.progress,
    )
    if options.window is None:
        return Averaging(model_posterior, options, posterior, chains)
    inside, is_complete = _search_occam_window(model_posterior, posterior.sample, math.log(options.window))
    failed_models = np.unique(np.concatenate([posterior.failed_models, inside.failed_models]), axis=0)
    inside = replace(
        inside, n_failed=len(failed_models), n_separated=posterior.n_separated, failed_models=failed_models
    )
    return Averaging(model_posterior, options, inside, chains, is_complete)


def _search_occam_window(
    model_posterior: ModelPosterior, visited: ModelSample, log_window: float
) -> tuple[Posterior, bool]:
    """Return the posterior within Occam's window, and whether the search for its models completed.

    The sampler finds each region of good models, and their neighbours are tried until none is new.
    """
    known = {model.tobytes(): values for model, *values in zip(*visited[:3], strict=True)}
    max_log_weight = visited.log_weights.max()
    cost = 0.0
    # Searching a little below the window's limit connects two models that differ by a swap.
    frontier = [(known[key][1], key) for key in known if known[key][1] > max_log_weight - log_window - 2]
    while frontier and cost < _MAX_WINDOW_COST:
        frontier.sort()
        batch = np.array([np.frombuffer(key, np.int64) for _, key in frontier[-64:]])
        new_neighbors = {
            model.tobytes(): model
            for model in _find_neighbors(model_posterior, batch)
            if model.tobytes() not in known
        }
        models = np.array(list(new_neighbors.values()), np.int64).reshape(-1, batch.shape[1])
        deviances = model_posterior.fitter.compute_deviances(models)
        log_weights = np.nan_to_num(model_posterior.compute_log_weights(models, deviances), nan=-np.inf)
        known.update(zip(new_neighbors, map(list, zip(deviances, log_weights, strict=True)), strict=True))
        max_log_weight = log_weights.max(initial=max_log_weight)
        frontier = [
            pair
            for pair in (*frontier[:-64], *zip(log_weights, new_neighbors, strict=True))
            if pair[0] > max_log_weight - log_window - 2
        ]
        cost += len(batch) * estimate_neighborhood_cost(
            estimate_cost_per_model(model_posterior), model_posterior.n_terms
        )
    inside = {key: values for key, values in known.items() if values[1] >= max_log_weight - log_window}
    # `Sums` records a model whose log weight is NaN as failed.
    inside |= {key: [np.nan, np.nan] for key, values in known.items() if np.isnan(values[0])}
    models = np.array([np.frombuffer(key, np.int64) for key in inside])
    sums = PosteriorAccumulator(model_posterior, len(models))
    sums.add_models(
        models, model_posterior.problem.count_free_columns(models), *np.array(list(inside.values())).T.copy()
    )
    return sums.build_posterior(), not any(
        log_weight >= max_log_weight - log_window for log_weight, _ in frontier
    )


def _find_neighbors(model_posterior: ModelPosterior, models: PackedModels) -> PackedModels:
    """Return the allowed models that are one term away from any of these."""
    inclusion_mask = (
        unpack_models(models, model_posterior.n_terms)[:, None] ^ np.eye(model_posterior.n_terms, dtype=bool)
    ).reshape(-1, model_posterior.n_terms)
    return pack_models(inclusion_mask[model_posterior.is_allowed(inclusion_mask)])


def find_terms_masked_by_g_prior(averaging: Averaging) -> list[int]:
    """Return the terms that clearly improve the best model, but that a fixed g-prior does not select.

    Its Bayes factors depend on the residual sum of squares only through ``1 + g (1 - R²)``. Once that is
    near 1, no improvement in fit outweighs the penalty for a column.
    """
    model_posterior = averaging.model_posterior
    best = averaging.posterior.best
    problem = model_posterior.problem
    evidence = model_posterior.evidence
    if evidence.kind != FIXED_G or evidence.g * best.deviances[0] > 1 or not model_posterior.n_terms:
        return []
    models = _find_neighbors(model_posterior, best.models[:1])
    added = unpack_models(models & ~best.models[0], model_posterior.n_terms)
    deviances = np.maximum(
        np.r_[best.deviances[0], model_posterior.fitter.compute_deviances(models)], evidence.min_deviance
    )
    gains = (evidence.n - problem.count_free_columns(models)) * np.log(deviances[0] / deviances[1:])
    # Very strong evidence by BIC, even allowing for the number of terms tried.
    is_clear = (
        gains
        > added @ model_posterior.widths * math.log(evidence.n) + 2 * math.log(model_posterior.n_terms) + 10
    )
    return [problem.free_terms[term] for term in np.flatnonzero(added[is_clear].any(axis=0))]
