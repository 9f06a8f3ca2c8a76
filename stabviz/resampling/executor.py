"""Running a task over batches of indices, in parallel, with a progress bar and cancellation."""

import functools
import numbers
import sys
import threading
import time
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing

from threadpoolctl import ThreadpoolController
lazy from joblib import parallel_config
lazy from joblib.parallel import Parallel, delayed, get_active_backend
lazy from tqdm import tqdm

from stabviz.utils.process_state import limit_thread_pools
from stabviz.utils.validation import check_flag
lazy from stabviz.resampling.backend import ContextThreadingBackend

_PROGRESS_DELAY_SECONDS = 2.0
# The time that a worker process takes to start and to import scikit-learn.
_PROCESS_STARTUP_SECONDS = 2.0
# A unit of cost is about a nanosecond. A batch should take longer than joblib's 10 ms polling interval.
_COST_PER_BATCH = 25e6
_MAX_VALUES_PER_BATCH = 2**21
_THREAD_MEMORY_BUDGET_BYTES = 2**31

_cancelled_job_ids: set[str] = set()
_worker_state = threading.local()

type _Task[T] = Callable[[int, int], T]


class _JobCancelled(BaseException):
    """Ends a worker thread's batch after its job has been cancelled."""


def raise_if_cancelled() -> None:
    """Abort the current batch if its job was cancelled.

    Ctrl-C reaches only the main thread, so a long task must call this periodically.
    """
    if getattr(_worker_state, "job_id", None) in _cancelled_job_ids:
        raise _JobCancelled


@functools.lru_cache(maxsize=1)
def _get_threadpool_controller(module_count: int) -> ThreadpoolController:
    """Return a controller, cached by `module_count`: a scan takes milliseconds and only imports add pools."""
    return ThreadpoolController()


def limit_blas_threads() -> AbstractContextManager[None]:
    """Limit BLAS and OpenMP to one thread, for reproducible rounding and no oversubscription of cores."""
    return limit_thread_pools(_get_threadpool_controller(len(sys.modules)).lib_controllers)


def choose_batch_size(item_cost: float, values_per_item: int) -> int:
    """Return a batch size for items that take `item_cost` nanoseconds and store `values_per_item` numbers."""
    cost_limit = _COST_PER_BATCH / max(item_cost, 1)
    memory_limit = _MAX_VALUES_PER_BATCH / max(values_per_item, 1)
    return max(1, int(min(cost_limit, memory_limit)))


def choose_thread_limit(bytes_per_thread: int) -> int:
    """Return the number of threads that fit in the memory budget, and at least 2."""
    return max(_THREAD_MEMORY_BUDGET_BYTES // max(bytes_per_thread, 1), 2)


def check_parallel_options(n_jobs: object, progress: object) -> None:
    """Validate the `n_jobs` and `progress` arguments of a method."""
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a number of workers, or -1 for every core; got {n_jobs!r}.")
    if progress is not None:
        check_flag("progress", progress)


class _Job[T]:
    """A task with its data, as the one argument that all batches share, and an id for cancellation."""

    def __init__(self, task: _Task[T]) -> None:
        self.task = task
        self.id = uuid.uuid4().hex


def _run_batch[T](job: _Job[T], start: int, stop: int) -> T:
    """Run one batch in a worker. A nested job is cancelled with the outermost one."""
    outer_job_id = getattr(_worker_state, "job_id", None)
    _worker_state.job_id = outer_job_id or job.id
    try:
        with limit_blas_threads():
            return job.task(start, stop)
    finally:
        _worker_state.job_id = outer_job_id


def _dispatch_batches[T](
    job: _Job[T],
    batches: list[tuple[int, int]],
    n_jobs: int | None,
    max_threads: int,
    prefer: str = "threads",
) -> Generator[T]:
    """Return a generator of the results of `batches`, in order, computed by the active joblib backend."""
    if len(batches) == 1 or n_jobs == 1:
        return (job.task(start, stop) for start, stop in batches)
    backend = get_active_backend(prefer)[0]
    if getattr(backend, "uses_threads", False):
        n_jobs = min(backend.effective_n_jobs(n_jobs or 1), max_threads)
    # By default the Dask backend scatters the data to one worker, and the job fails if that worker dies.
    client = getattr(backend, "client", None)
    shared_job = job if client is None else client.scatter(job, broadcast=True, hash=False)
    parallel = Parallel(n_jobs=n_jobs, prefer=prefer, return_as="generator")
    return parallel(delayed(_run_batch)(shared_job, start, stop) for start, stop in batches)


def _run_with_local_backend[T](task: _Task[T], start: int, stop: int) -> T:
    """Run `task` with an estimator's joblib calls kept in this process; Dask would schedule each tree."""
    with parallel_config(backend=ContextThreadingBackend(), n_jobs=1):
        return task(start, stop)


def _dispatch_gil_bound_batches[T](
    job: _Job[T], batches: list[tuple[int, int]], n_jobs: int | None, max_threads: int
) -> Generator[T]:
    """Run `batches` serially until the estimated remaining time justifies starting worker processes."""
    durations: list[float] = []
    for index, (start, stop) in enumerate(batches):
        if index == 1:
            # The first duration includes imports, so it is reduced, and later ignored.
            seconds_per_batch = durations[0] - _PROCESS_STARTUP_SECONDS
        else:
            seconds_per_batch = sum(durations[1:]) / max(index - 1, 1)
        if seconds_per_batch * (len(batches) - index) > 2 * _PROCESS_STARTUP_SECONDS:
            yield from _dispatch_batches(job, batches[index:], n_jobs, max_threads, "processes")
            return
        start_time = time.monotonic()
        result = job.task(start, stop)
        durations.append(time.monotonic() - start_time)
        yield result


def run_batches[T](
    task: Callable[[int, int], T],
    n_items: int,
    *,
    batch_size: int,
    n_jobs: int | None,
    progress: bool | None,
    label: str = "Resamples",
    holds_gil: bool = False,
    max_threads: int = sys.maxsize,
) -> Iterator[T]:
    """Yield ``task(start, stop)`` for consecutive batches of ``range(n_items)``, in order.

    Parameters
    ----------
    task
        It must be picklable, and return its results instead of writing to shared arrays.
    batch_size
        It must not depend on `n_jobs`, so that the results do not either.
    progress, label
        Whether to show a progress bar, and its label. With None, the bar appears after two seconds.
    holds_gil
        False if the task releases the GIL while it computes, and so can run in threads. If True, it runs
        in worker processes, provided that it takes long enough to justify starting them.
    max_threads
        A limit on the threads of this process. It does not apply to the workers of other backends.
    """
    job = _Job(functools.partial(_run_with_local_backend, task) if holds_gil else task)
    progress_bar = None
    start_time = time.monotonic()
    batches = [(start, min(start + batch_size, n_items)) for start in range(0, n_items, batch_size)]
    dispatch = _dispatch_gil_bound_batches if holds_gil else _dispatch_batches
    try:
        with limit_blas_threads(), closing(dispatch(job, batches, n_jobs, max_threads)) as results:
            for (start, stop), result in zip(batches, results, strict=True):
                is_slow = stop < n_items and time.monotonic() - start_time > _PROGRESS_DELAY_SECONDS
                if progress_bar is None and (is_slow if progress is None else progress):
                    progress_bar = tqdm(
                        desc=label, total=n_items, initial=start, unit="", leave=bool(progress)
                    )
                if progress_bar is not None:
                    progress_bar.update(stop - start)
                yield result
    except BaseException:
        _cancelled_job_ids.add(job.id)
        raise
    finally:
        if progress_bar is not None:
            progress_bar.close()
