"""Accumulating the posterior over a stream of weighted models, with a bounded sample of them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stabviz.exceptions import ConvergenceError
from stabviz.kernels.averaging.posterior import accumulate_weights, sample_systematically
from stabviz.methods.bma.model_posterior import ModelPosterior
from stabviz.utils.arrays import FloatArray, PackedModels

N_BEST = 1_000

_BITS = (np.arange(256)[:, None] >> np.arange(8)) & 1
# Models this far below the best are lost in the rounding of any sum.
_NEGLIGIBLE = 1e-15
NO_MODEL_FITTED = (
    "No model could be fitted. Check that the response and any offset suit the family and its link."
)


class ModelSample(NamedTuple):
    """Distinct models. A model's `mass` is its weight, or more if it represents discarded lighter ones."""

    models: PackedModels
    deviances: FloatArray
    log_weights: FloatArray
    mass: FloatArray

    def select_models(self, index: np.ndarray) -> ModelSample:
        """Return some of the models."""
        return ModelSample._make(part[index] for part in self)

    def draw_subsample(self, count: int) -> ModelSample:
        """Return about `count` models: the heaviest as they are, and a systematic sample of the others."""
        kept = _sample_by_mass(self, _find_sampling_interval(self.mass, count), 0.5)[0]
        return kept._replace(mass=kept.mass / kept.mass.sum())


def concatenate_samples(samples: list[ModelSample]) -> ModelSample:
    """Concatenate several samples."""
    return ModelSample._make(map(np.concatenate, zip(*samples, strict=True)))


def _find_sampling_interval(mass: FloatArray, count: int) -> float:
    """Return the sampling interval at which `_sample_by_mass` keeps about `count` models."""
    min_spacing = _NEGLIGIBLE * mass.max(initial=1e-280)
    if len(mass) <= count:
        return min_spacing
    ordered = np.sort(mass)
    spacings = np.cumsum(ordered)[-count:] / np.arange(1, count + 1)
    return max(spacings[np.flatnonzero(ordered[-count:] <= spacings)[-1]], min_spacing)


def _sample_by_mass(sample: ModelSample, spacing: float, phase: float) -> tuple[ModelSample, float]:
    """Return a systematic sample by mass, and the `phase` at which the next one continues."""
    indices = np.empty(len(sample.mass), np.int64)
    count, phase = sample_systematically(sample.mass, spacing, phase, indices)
    kept = sample.select_models(indices[:count])
    return kept._replace(mass=np.maximum(kept.mass, spacing)), phase


@dataclass(frozen=True, eq=False)
class Posterior:
    """A distribution over models. Arrays over terms follow ``OrthogonalDesign.free_terms``.

    Attributes
    ----------
    sizes
        The probability of each number of free columns.
    sample
        Models whose mass sums to one.
    best
        The most probable models found, best first, each with its own probability as its mass.
    n_models
        Models whose weight was computed; for a sampler, the distinct ones that it recorded.
    n_failed, n_separated
        Fits that failed, which get no weight, and fits whose maximum lay at infinity.
    failed_models
        The models whose iterative fit did not converge.
    """

    inclusion: FloatArray
    sizes: FloatArray
    sample: ModelSample
    best: ModelSample
    n_models: int
    n_failed: int
    n_separated: int
    failed_models: PackedModels


class PosteriorAccumulator:
    """Accumulates models one buffer at a time. Each mass is relative to the largest weight so far."""

    def __init__(self, model_posterior: ModelPosterior, sample_size: int) -> None:
        self.n_terms = model_posterior.n_terms
        self.sample_size = sample_size
        self.by_byte = np.zeros((self.n_terms // 8 + 1, 256))
        self.by_size = np.zeros(model_posterior.problem.max_free + 1)
        self.max_log_weight = -1e300
        self.spacing = _NEGLIGIBLE
        self.phase = 0.5
        self.n_models = self.n_failed = self.n_separated = 0
        self.best = ModelSample(model_posterior.problem.space.ancestor_mask[:0], *np.empty((3, 0)))
        self.kept = [self.best]
        self.is_iterative = model_posterior.rows_per_fit > 0
        self.failed_models = [self.best.models]

    def add_models(
        self, models: PackedModels, sizes: np.ndarray, deviances: FloatArray, log_weights: FloatArray
    ) -> None:
        """Add a buffer of models. A weight that is NaN marks a failed fit."""
        if np.isnan(max_log_weight := log_weights.max()):
            self.n_failed += int(np.isnan(log_weights).sum())
            if self.is_iterative:
                self.failed_models.append(models[np.isnan(log_weights)])
            log_weights = np.where(np.isnan(log_weights), -np.inf, log_weights)
            max_log_weight = log_weights.max()
        self._rescale_masses(max_log_weight)
        self.n_models += len(models)
        # Clipping keeps exp clear of subnormal numbers, which are slow.
        weights = np.exp(np.maximum(log_weights - self.max_log_weight, -600))
        accumulate_weights(models, sizes, weights, self.by_byte, self.by_size)
        buffer = ModelSample(models, deviances, log_weights, weights)
        self._store_models(buffer, buffer)

    def merge_accumulator(self, other: PosteriorAccumulator) -> None:
        """Add the models of another accumulator."""
        self._rescale_masses(other.max_log_weight)
        other._rescale_masses(self.max_log_weight)
        self.by_byte += other.by_byte
        self.by_size += other.by_size
        self.n_models = self.n_models + other.n_models
        self.n_failed = self.n_failed + other.n_failed
        self.n_separated += other.n_separated
        self.failed_models += other.failed_models
        self._store_models(concatenate_samples(other.kept), other.best)

    def _rescale_masses(self, max_log_weight: float) -> None:
        """Rescale every mass if `max_log_weight` exceeds the current reference."""
        if max_log_weight > self.max_log_weight:
            scale = np.exp(self.max_log_weight - max_log_weight)
            self.max_log_weight = max_log_weight
            for sums in (self.by_byte, self.by_size, *(part.mass for part in self.kept)):
                sums *= scale
            self.spacing = max(self.spacing * scale, _NEGLIGIBLE)

    def _store_models(self, buffer: ModelSample, candidates: ModelSample) -> None:
        """Add a systematic sample of `buffer` to the stored one, and `candidates` to the best models."""
        kept, self.phase = _sample_by_mass(buffer, self.spacing, self.phase)
        self.kept.append(kept)
        if sum(len(part.mass) for part in self.kept) > 2 * self.sample_size:
            merged = concatenate_samples(self.kept)
            self.spacing = max(_find_sampling_interval(merged.mass, self.sample_size), self.spacing)
            self.kept = [_sample_by_mass(merged, self.spacing, 0.5)[0]]
        threshold = self.best.log_weights.min() if len(self.best.mass) == N_BEST else -np.inf
        self.best = concatenate_samples(
            [self.best, candidates.select_models(np.flatnonzero(candidates.log_weights > threshold))]
        )
        if len(self.best.mass) > N_BEST:
            self.best = self.best.select_models(np.argpartition(-self.best.log_weights, N_BEST)[:N_BEST])

    def build_posterior(self) -> Posterior:
        """Return the normalised posterior of the models added so far."""
        total = self.by_size.sum()
        sample = concatenate_samples(self.kept)
        if not len(sample.mass):
            raise ConvergenceError(NO_MODEL_FITTED)
        best = self.best.select_models(np.argsort(-self.best.log_weights, kind="stable"))
        inclusion = (self.by_byte @ _BITS).ravel()[: self.n_terms] / total
        return Posterior(
            inclusion=np.where(inclusion < 1e-200, 0, np.minimum(inclusion, 1)),
            sizes=self.by_size / total,
            sample=sample._replace(mass=sample.mass / sample.mass.sum()),
            best=best._replace(mass=np.exp(best.log_weights - self.max_log_weight) / total),
            n_models=self.n_models,
            n_failed=self.n_failed,
            n_separated=self.n_separated,
            failed_models=np.concatenate(self.failed_models),
        )
