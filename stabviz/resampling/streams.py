"""Random streams, each determined by a seed, a stream id and an index."""

import numbers
from enum import IntEnum

import numpy as np

type Seed = int | np.random.Generator | np.random.SeedSequence | np.random.BitGenerator | None


class StreamId(IntEnum):
    """The use of a random stream. Changing a value changes every seeded result that uses it."""

    WEIGHTS = 0
    REDUNDANT = 1
    FOLDS = 2
    CHAINS = 3
    SIMULATION = 4
    PERMUTATIONS = 5
    ESTIMATORS = 6


def resolve_seed(rng: Seed) -> int:
    """Return the integer seed that reproduces the run when passed as ``rng``."""
    try:
        generator = np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"rng must be a non-negative integer, a numpy Generator or None; got {rng!r}."
        ) from None
    return int(rng) if isinstance(rng, numbers.Integral) else int(generator.integers(2**32))


def create_generator(seed: int, stream_id: StreamId, index: int = 0) -> np.random.Generator:
    """Return a child generator of `seed`, independent of data that a user simulated from the same seed."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(stream_id, index))))
