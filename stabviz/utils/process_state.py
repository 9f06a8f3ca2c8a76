"""Temporary changes to process-wide state that stay correct when calls overlap in several threads."""

import functools
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from re import Pattern
from typing import cast

from threadpoolctl import LibController, OpenBLASController

# An entry of `warnings.filters`: action, message, category, module and line number.
type _Filter = tuple[
    str, Pattern[str] | None, type[Warning] | tuple[type[Warning], ...], Pattern[str] | None, int
]

_lock = threading.RLock()

_warning_log: ContextVar[list[Warning] | None] = ContextVar("warning_log", default=None)
_active_thread_ids: list[int] = []
_original_filters: list[_Filter] = []
_needs_restore = False
_overlap_snapshot: list[_Filter] | None = None

_limit_counts: Counter[str] = Counter()
_original_thread_counts: dict[str, int] = {}


class _CapturedWarningType(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _warning_log.get() is not None


class _CapturedWarning(Warning, metaclass=_CapturedWarningType):
    """A filter category that matches every warning inside `capture_warnings`, and none outside it."""


class _WarningDispatcher:
    """A ``warnings.showwarning`` that logs inside `capture_warnings`, and calls `fallback` outside it."""

    def __init__(self, fallback: Callable[..., None]) -> None:
        self.fallback = fallback

    def __call__(self, message: Warning | str, *arguments: object, **keywords: object) -> None:
        log = _warning_log.get()
        if log is None:
            self.fallback(message, *arguments, **keywords)
        else:
            log.append(cast(Warning, message))


class _MarkerWarning(Warning):
    """The category of `_MARKER_FILTER`. It is never raised."""


# Distinguishes a copy of `_original_filters` from an older list that the user's catch_warnings has restored.
_MARKER_FILTER = ("default", None, _MarkerWarning, None, 0)


@contextmanager
def _preserve_warning_state() -> Iterator[None]:
    """Reinstate the original list of filters when the last thread exits.

    pandas and scikit-learn call ``warnings.catch_warnings``, which installs a copy of the list, and leaves a
    copy installed if two threads exit out of order. They can then add their filter to the original list
    too, so changes to it are kept only until calls overlap.
    """
    global _original_filters, _needs_restore, _overlap_snapshot
    thread_id = threading.get_ident()
    with _lock:
        if not _active_thread_ids or _MARKER_FILTER not in warnings.filters:
            _remove_marker()
            _original_filters = cast(list[_Filter], warnings.filters)
            _original_filters.append(_MARKER_FILTER)
            _overlap_snapshot = None
        _active_thread_ids.append(thread_id)
        if _overlap_snapshot is None and len(set(_active_thread_ids)) > 1:
            _overlap_snapshot = list(_original_filters)
            _needs_restore = True
    try:
        yield
    finally:
        with _lock:
            _active_thread_ids.remove(thread_id)
            if not _active_thread_ids:
                if _needs_restore and _MARKER_FILTER in warnings.filters:
                    warnings.filters = _original_filters
                if _overlap_snapshot is not None:
                    _original_filters[:] = _overlap_snapshot
                _needs_restore = False
                _remove_marker()
                if isinstance(warnings.showwarning, _WarningDispatcher):
                    warnings.showwarning = warnings.showwarning.fallback


def _remove_marker() -> None:
    while _MARKER_FILTER in _original_filters:
        _original_filters.remove(_MARKER_FILTER)


def preserve_warning_filters[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a public function, so that calls that overlap leave the warning filters as they were."""

    @functools.wraps(function)
    def call_function(*arguments: P.args, **keywords: P.kwargs) -> T:
        with _preserve_warning_state():
            return function(*arguments, **keywords)

    return call_function


@contextmanager
def capture_warnings() -> Iterator[list[Warning]]:
    """Collect the current thread's warnings in the yielded list, instead of showing or raising them.

    Use this instead of ``warnings.catch_warnings``, which also captures the warnings of other threads.
    """
    global _needs_restore
    with _preserve_warning_state():
        with _lock:
            _needs_restore = True
            if warnings.filters is _original_filters:
                warnings.filters = list(_original_filters)
            warnings.simplefilter("always", _CapturedWarning)
            if not isinstance(warnings.showwarning, _WarningDispatcher):
                warnings.showwarning = _WarningDispatcher(warnings.showwarning)
        log: list[Warning] = []
        with _warning_log.set(log):
            yield log


@contextmanager
def limit_thread_pools(libraries: Sequence[LibController]) -> Iterator[None]:
    """Limit each of `libraries` to one thread. A process-wide limit lasts until the last thread exits."""
    with ExitStack() as stack:
        for library in libraries:
            if _has_thread_local_limit(library):
                stack.callback(library.set_num_threads, library.num_threads)
                library.set_num_threads(1)
            else:
                _acquire_shared_limit(library)
                stack.callback(_release_shared_limit, library)
        yield


def _has_thread_local_limit(library: LibController) -> bool:
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp"
    return library.internal_api in ("openmp", "mkl")


def _acquire_shared_limit(library: LibController) -> None:
    with _lock:
        if _limit_counts[library.filepath] == 0:
            _original_thread_counts[library.filepath] = library.num_threads
        _limit_counts[library.filepath] += 1
        _set_shared_limit(library, 1)


def _release_shared_limit(library: LibController) -> None:
    with _lock:
        _limit_counts[library.filepath] -= 1
        if _limit_counts[library.filepath] == 0:
            _set_shared_limit(library, _original_thread_counts[library.filepath])


def _set_shared_limit(library: LibController, thread_count: int) -> None:
    library.set_num_threads(thread_count)
    # Until this call, threadpoolctl ignores every other thread, including the one that restores the limit.
    OpenBLASController.clear_controlling_thread()
