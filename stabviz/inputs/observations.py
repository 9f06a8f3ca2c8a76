"""A design's rows as units of resampling."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stabviz.inputs.model import Design

# Up to this many observations, a row with a count is expanded into that many rows. The search is still
# fast, and the baseline can draw a redundant value for each observation.
_MAX_EXPANDED_ROWS = 500


@dataclass(frozen=True, eq=False)
class Observations:
    """Rows that each stand for `counts` identical observations.

    A row of successes and failures becomes two, so that reweighting can change its proportion of successes.

    Attributes
    ----------
    source
        The index in the design of each row.
    weights
        Each row's weight in the deviance of the original data, with its count.
    counts
        None when every row is one observation.
    """

    source: NDArray[np.intp] | slice
    y: NDArray[np.float64]
    weights: NDArray[np.float64]
    offset: NDArray[np.float64]
    counts: NDArray[np.float64] | None
    clusters: NDArray[np.intp] | None
    n_obs: int


def build_observations(design: Design) -> Observations:
    """Return the rows that resample weights apply to."""
    source: NDArray[np.intp] | slice = slice(None)
    y = design.y
    weights = design.weights
    counts = design.frequencies
    if design.trials is not None and not design.family.counts_trials:
        weights = weights * design.trials
    elif design.trials is not None:
        successes = np.rint(y * design.trials)
        outcomes = np.column_stack([design.trials - successes, successes])
        source, outcome = np.nonzero(outcomes)
        y = outcome.astype(float)
        weights = weights[source]
        counts = outcomes[source, outcome] * (1 if counts is None else counts[source])
    if counts is not None and design.n_obs <= max(_MAX_EXPANDED_ROWS, len(counts)):
        repeated_indices = np.repeat(np.arange(len(counts)), counts.astype(np.intp))
        source = np.arange(design.n_rows)[source][repeated_indices]
        y = y[repeated_indices]
        weights = weights[repeated_indices]
        counts = None
    return Observations(
        source=source,
        y=np.array(y),
        weights=np.array(weights) if counts is None else weights * counts,
        offset=np.zeros(len(y)) if design.offset is None else np.array(design.offset[source]),
        counts=counts,
        clusters=None if design.clusters is None else design.clusters[source],
        n_obs=design.n_obs,
    )
