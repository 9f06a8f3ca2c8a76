"""Resample weights, drawn on demand so that no (n_resamples, n_rows) array is stored."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stabviz.inputs.model import Design
from stabviz.inputs.observations import Observations
from stabviz.resampling.streams import StreamId, create_generator
from stabviz.utils.arrays import FloatArray, IndexArray
from stabviz.utils.validation import check_choice, check_count

MAX_RESAMPLES = 100_000
_SCHEMES = ("exponential", "bootstrap", "halves")
# Creating a generator costs as much as thousands of draws, so small resamples share a stream.
_DRAWS_PER_STREAM = 2**14


@dataclass(frozen=True, eq=False)
class Resampler:
    """A source of resample weights, which do not depend on how the resamples are batched.

    Attributes
    ----------
    scheme
        ``"exponential"``, ``"bootstrap"``, ``"halves"``, or ``"given"`` for an array from the user.
    counts, clusters
        As in `Observations`.
    user_weights : float array, shape (n_resamples, n_rows), or None
        The weights of the ``"given"`` scheme.
    """

    scheme: str
    n_resamples: int
    seed: int
    n_rows: int
    counts: FloatArray | None = None
    clusters: IndexArray | None = None
    user_weights: FloatArray | None = None

    def draw_weights(self, start: int, stop: int) -> FloatArray:
        """Return the multipliers of the row weights in resamples ``start:stop``, a row for each resample."""
        if self.user_weights is not None:
            return self.user_weights[start:stop].copy()
        block_size = max(_DRAWS_PER_STREAM // self.n_rows, 1)
        if self.scheme == "halves":
            block_size += block_size % 2
        first_block = start // block_size
        last_block = (stop - 1) // block_size
        blocks = np.empty((last_block + 1 - first_block, block_size, self.n_rows))
        for index, block in enumerate(blocks, first_block):
            self._draw_block(create_generator(self.seed, StreamId.WEIGHTS, index), block)
        offset = first_block * block_size
        weights = blocks.reshape(-1, self.n_rows)[start - offset : stop - offset]
        if self.scheme != "halves":
            weights *= 1 / np.average(weights, axis=1, weights=self.counts, keepdims=True)
        return weights

    def _draw_block(self, rng: np.random.Generator, out: FloatArray) -> None:
        """Fill `out`, of shape (block_size, n_rows), with unnormalised weights from one stream."""
        if self.clusters is not None:
            cluster_weights = np.empty((len(out), self.clusters.max() + 1))
            _draw_unit_weights(rng, self.scheme, cluster_weights)
            out[:] = cluster_weights[:, self.clusters]
        elif self.counts is not None:
            out[:] = (
                _draw_weight_totals(rng, self.scheme, self.counts.astype(np.int64), len(out)) / self.counts
            )
        else:
            _draw_unit_weights(rng, self.scheme, out)


def _draw_unit_weights(rng: np.random.Generator, scheme: str, out: FloatArray) -> None:
    """Fill `out`, of shape (n_resamples, n_units), with a weight for each sampling unit: a row or cluster."""
    n_units = out.shape[1]
    if scheme == "exponential":
        rng.standard_exponential(out=out)
    elif scheme == "bootstrap":
        flat_indices = rng.integers(n_units, size=out.shape) + n_units * np.arange(len(out))[:, None]
        out[:] = np.bincount(flat_indices.ravel(), minlength=out.size).reshape(out.shape)
    else:
        out[::2] = rng.permuted(np.tile(2.0 * (np.arange(n_units) % 2), (len(out) // 2, 1)), axis=1)
        out[1::2] = 2 - out[::2]


def _draw_weight_totals(
    rng: np.random.Generator, scheme: str, counts: NDArray[np.int64], n_resamples: int
) -> NDArray[np.number]:
    """Draw the total weight of each row's `counts` observations directly, in shape (n_resamples, n_rows)."""
    n_obs = int(counts.sum())
    if scheme == "exponential":
        return rng.standard_gamma(counts, size=(n_resamples, len(counts)))
    if scheme == "bootstrap":
        return rng.multinomial(n_obs, counts / n_obs, size=n_resamples)
    half_counts = rng.multivariate_hypergeometric(counts, n_obs // 2, size=n_resamples // 2)
    return 2 * np.stack([half_counts, counts - half_counts], axis=1).reshape(n_resamples, -1)


def create_resampler(
    design: Design, observations: Observations, resampling: object, n_resamples: int, seed: int
) -> Resampler:
    """Validate a method's `resampling` and `n_resamples` arguments, and return their `Resampler`."""
    n_rows = len(observations.y)
    if isinstance(resampling, str):
        scheme = check_choice("resampling", resampling, _SCHEMES)
        n_resamples = check_count("n_resamples", n_resamples, maximum=MAX_RESAMPLES)
        if scheme == "halves" and n_resamples % 2:
            raise ValueError(
                f"resampling='halves' draws pairs, so n_resamples must be even; got {n_resamples}."
            )
        return Resampler(scheme, n_resamples, seed, n_rows, observations.counts, observations.clusters)
    weights = np.ascontiguousarray(_validate_user_weights(resampling, design)[:, observations.source])
    # The total weight acts as the sample size, which sets the scale of the penalty.
    weights /= np.average(weights, axis=1, weights=observations.counts, keepdims=True)
    return Resampler("given", len(weights), seed, n_rows, observations.counts, observations.clusters, weights)


def _validate_user_weights(resampling: object, design: Design) -> FloatArray:
    """Return `resampling` as a new array of shape (n_resamples, design.n_rows)."""
    requirement = (
        f"resampling must be one of {', '.join(map(repr, _SCHEMES))}, or an array of weights with a row "
        f"for each resample and a column for each of the fit's {design.n_fit_rows:,} rows"
    )
    try:
        weights = np.array(resampling, dtype=float)
    except TypeError, ValueError:
        raise TypeError(f"{requirement}; got {type(resampling).__name__}.") from None
    if weights.ndim != 2 or not len(weights) or weights.shape[1] not in (design.n_fit_rows, design.n_rows):
        actual = f"shape {weights.shape}" if weights.ndim else repr(resampling)
        raise ValueError(f"{requirement}; got {actual}.")
    if weights.shape[1] != design.n_rows:
        weights = weights[:, design.fit_rows]
    if n_invalid := np.count_nonzero(~(np.isfinite(weights) & (weights >= 0))):
        raise ValueError(f"resampling contains {n_invalid:,} weights that are negative, infinite or missing.")
    if len(zero_rows := np.flatnonzero(~weights.any(axis=1))):
        raise ValueError(f"Row {zero_rows[0]} of resampling is all zeros; it needs a positive weight.")
    return weights
