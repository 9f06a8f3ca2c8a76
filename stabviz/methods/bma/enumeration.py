"""Model averaging by enumeration."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stabviz.fitting.cost import estimate_enumeration_cost
from stabviz.fitting.glm_fitter import GlmFitter
from stabviz.fitting.orthogonal_design import pack_models, unpack_models
from stabviz.kernels.averaging.enumeration import ModelBuffer, create_enumeration, fill_model_buffer
from stabviz.kernels.averaging.posterior import compute_log_evidence, sample_systematically
from stabviz.methods.bma.accumulation import Posterior, PosteriorAccumulator
from stabviz.methods.bma.model_posterior import ModelPosterior
from stabviz.resampling import raise_if_cancelled, run_batches

SAMPLE_SIZE = 4_096

_BUFFER_SIZE = 2**14
_COST_PER_BUFFER = 1e8
_COST_PER_PARTITION = 4e7
_MAX_SPLIT_TERMS = 12
_POPULATION = 2_048


def count_models(model_posterior: ModelPosterior) -> float:
    """Return the number of allowed models: exactly, unless there are constraints and thousands of models."""
    ancestor_mask = model_posterior.ancestor_mask
    widths = model_posterior.widths
    max_free = model_posterior.problem.max_free
    if not ancestor_mask.any() and max_free == widths.sum():
        return 2.0**model_posterior.n_terms
    # Knuth's estimate with a population: extend partial models term by term, and thin them when too many.
    is_parent = ancestor_mask.any(axis=0)
    inclusion_mask = np.zeros((1, is_parent.sum()), bool)
    sizes = np.zeros(1, np.int64)
    multiplicities = np.ones(1)
    for term, width in enumerate(widths):
        extendable = np.flatnonzero(
            inclusion_mask[:, ancestor_mask[term, is_parent]].all(axis=1) & (sizes + width <= max_free)
        )
        extended = inclusion_mask[extendable] | (np.flatnonzero(is_parent) == term)
        inclusion_mask = np.r_[inclusion_mask, extended]
        sizes = np.r_[sizes, sizes[extendable] + width]
        multiplicities = np.r_[multiplicities, multiplicities[extendable]]
        if len(multiplicities) > 2 * _POPULATION:
            order = np.argsort(sizes, kind="stable")
            spacing = multiplicities.sum() / _POPULATION
            indices = np.empty(len(multiplicities), np.int64)
            kept = order[indices[: sample_systematically(multiplicities[order], spacing, 0.5, indices)[0]]]
            inclusion_mask = inclusion_mask[kept]
            sizes = sizes[kept]
            multiplicities = np.maximum(multiplicities[kept], spacing)
    return float(multiplicities.sum())


def estimate_cost_per_model(model_posterior: ModelPosterior) -> float:
    """Return the operation count of one typical model's posterior weight."""
    return estimate_enumeration_cost(
        model_posterior.problem,
        int(model_posterior.ancestor_mask.any(axis=1).sum()),
        model_posterior.rows_per_fit,
    )


@dataclass(frozen=True, eq=False)
class _PartitionTask:
    """Enumerates partition i: the models whose first `n_split` terms are given by the bits of i."""

    model_posterior: ModelPosterior
    n_split: int
    sample_size: int
    min_log_weight: float

    def __call__(self, partition: int, stop: int) -> PosteriorAccumulator:
        model_posterior = self.model_posterior
        fitter = self.model_posterior.fitter
        accumulator = PosteriorAccumulator(self.model_posterior, self.sample_size)
        for models, sizes, deviances, log_weights in self._iter_buffers(partition):
            raise_if_cancelled()
            if isinstance(fitter, GlmFitter) and model_posterior.has_data:
                workspace = fitter.glm.create_workspace(1e-5)
                deviances = fitter.fit_models(workspace, models, None, fitter.quadratic)[0]
                accumulator.n_separated += int(workspace.separation_count[0])
            log_weights = log_weights + compute_log_evidence(model_posterior.evidence, deviances, sizes)
            if self.min_log_weight > -math.inf:
                log_weights[log_weights < self.min_log_weight] = -np.inf
            accumulator.add_models(models, sizes, deviances, log_weights)
        return accumulator

    def _iter_buffers(self, partition: int) -> Iterator[ModelBuffer]:
        model_posterior = self.model_posterior
        problem = self.model_posterior.problem
        start = pack_models(np.zeros((1, model_posterior.n_terms), bool))
        start[0, 0] = partition
        inclusion_mask = unpack_models(start, model_posterior.n_terms)
        sizes = inclusion_mask @ model_posterior.widths
        if not model_posterior.is_allowed(inclusion_mask)[0]:
            return
        enumeration, deviance = create_enumeration(
            model_posterior.gram_factor, problem.space, start[0], self.n_split, problem.max_free
        )
        deviances = np.array([deviance])
        yield ModelBuffer(
            start, sizes, deviances, model_posterior.drop_data().compute_log_weights(start, deviances)
        )
        length = int(np.clip(_COST_PER_BUFFER / estimate_cost_per_model(model_posterior), 1, _BUFFER_SIZE))
        out = ModelBuffer(
            np.empty((length, start.size), np.int64), np.empty(length, np.int64), *np.empty((2, length))
        )
        while count := fill_model_buffer(enumeration, problem.space, model_posterior.prior, out):
            yield ModelBuffer._make(part[:count] for part in out)


def enumerate_models(
    model_posterior: ModelPosterior,
    *,
    n_jobs: int | None,
    progress: bool | None,
    window: float | None = None,
    sample_size: int = SAMPLE_SIZE,
) -> Posterior:
    """Return the exact posterior, with a sample of about `sample_size` models; `window` is Occam's."""
    min_log_weight = -math.inf
    if window is not None:
        best = enumerate_models(model_posterior, n_jobs=n_jobs, progress=progress).best
        min_log_weight = best.log_weights[0] - math.log(window)
    n_partitions = max(
        count_models(model_posterior) * estimate_cost_per_model(model_posterior) / _COST_PER_PARTITION, 1
    )
    n_split = min(int(math.log2(n_partitions)), model_posterior.n_terms, _MAX_SPLIT_TERMS)
    accumulator = PosteriorAccumulator(model_posterior, sample_size)
    task = _PartitionTask(model_posterior, n_split, sample_size, min_log_weight)
    for part in run_batches(task, 2**n_split, batch_size=1, n_jobs=n_jobs, progress=progress, label="Models"):
        accumulator.merge_accumulator(part)
    return accumulator.build_posterior()
