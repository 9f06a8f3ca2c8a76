"""Resample weights, random streams, and the parallel batch executor that every method uses."""

from stabviz.resampling.executor import (
    check_parallel_options,
    choose_batch_size,
    choose_thread_limit,
    limit_blas_threads,
    raise_if_cancelled,
    run_batches,
)
from stabviz.resampling.streams import Seed, StreamId, create_generator, resolve_seed
from stabviz.resampling.weights import MAX_RESAMPLES, Resampler, create_resampler

__all__ = [
    "MAX_RESAMPLES",
    "StreamId",
    "Resampler",
    "Seed",
    "choose_batch_size",
    "check_parallel_options",
    "raise_if_cancelled",
    "limit_blas_threads",
    "create_resampler",
    "resolve_seed",
    "run_batches",
    "create_generator",
    "choose_thread_limit",
]
