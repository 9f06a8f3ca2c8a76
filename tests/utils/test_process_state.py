"""Calls that overlap in several threads restore the warning filters and the BLAS thread counts."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

import stabviz
from stabviz.exceptions import EstimatorWarning
from stabviz.resampling import limit_blas_threads
from stabviz.utils.process_state import capture_warnings, preserve_warning_filters

TIMEOUT_SECONDS = 60
OPTIONS = {"cv": 2, "n_repeats": 1, "rng": 1, "n_jobs": 1, "progress": False}


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    with threadpool_limits(2, user_api="blas"):
        OpenBLASController.clear_controlling_thread()
        yield


def run_overlapping(create_context, observe):
    """Enter in thread 1, enter in 2, exit in 1, and return the result of `observe` in 2 before it exits."""
    first = create_context()
    second = create_context()
    with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
        first_thread.submit(first.__enter__).result()
        value = second_thread.submit(second.__enter__).result()
        first_thread.submit(first.__exit__, None, None, None).result()
        observed = second_thread.submit(observe, value).result()
        second_thread.submit(second.__exit__, None, None, None).result()
    return observed


def test_blas_limit_lasts_until_the_last_thread_exits(two_blas_threads):
    assert run_overlapping(limit_blas_threads, lambda _: get_blas_thread_counts()) == {1}
    assert get_blas_thread_counts() == {2}


def test_warning_state_is_restored_when_threads_exit_out_of_order():
    def emit_warning(log):
        warnings.warn("second thread", stacklevel=1)
        return list(map(str, log))

    expected = (list(warnings.filters), warnings.showwarning)
    assert run_overlapping(capture_warnings, emit_warning) == ["second thread"]
    assert (warnings.filters, warnings.showwarning) == expected


@pytest.mark.parametrize("is_inside_call", [True, False], ids=["library", "user"])
def test_catch_warnings_around_or_inside_overlapping_calls_leaves_no_filter(is_inside_call):
    first_entered = threading.Event()
    second_entered = threading.Event()
    first_exited = threading.Event()

    def ignore_warnings(function):
        with warnings.catch_warnings(action="ignore"):
            function()

    def run_first():
        first_entered.set()
        assert second_entered.wait(TIMEOUT_SECONDS)

    def run_second():
        second_entered.set()
        assert first_exited.wait(TIMEOUT_SECONDS)

    expected = list(warnings.filters)
    with ThreadPoolExecutor(2) as threads:
        if is_inside_call:
            first = threads.submit(preserve_warning_filters(ignore_warnings), run_first)
            assert first_entered.wait(TIMEOUT_SECONDS)
            second = threads.submit(preserve_warning_filters(ignore_warnings), run_second)
        else:
            first = threads.submit(ignore_warnings, preserve_warning_filters(run_first))
            assert first_entered.wait(TIMEOUT_SECONDS)
            second = threads.submit(preserve_warning_filters(run_second))
        first.result()
        first_exited.set()
        second.result()
    assert warnings.filters == expected


def test_filter_that_the_user_adds_during_a_call_is_kept():
    expected = [("error", None, BytesWarning, None, 0), *warnings.filters]
    preserve_warning_filters(warnings.simplefilter)("error", BytesWarning)
    assert warnings.filters == expected


def test_other_threads_keep_their_warnings_and_filters():
    with warnings.catch_warnings(record=True, action="always") as shown, ThreadPoolExecutor(1) as thread:
        warnings.simplefilter("error", FutureWarning)
        with capture_warnings() as log:
            warnings.warn("captured", FutureWarning, stacklevel=1)
            thread.submit(warnings.warn, "shown").result()
            with pytest.raises(FutureWarning):
                thread.submit(warnings.warn, "raised", FutureWarning).result()
    assert [str(warning.message) for warning in shown] == ["shown"]
    assert list(map(str, log)) == ["captured"]


def test_overlapping_calls_of_compare_restore_the_process_state(two_blas_threads):
    data = stabviz.datasets.simulate(40, 3, rng=0)
    barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)

    class SynchronizedRidge(Ridge):
        def fit(self, X, y):
            barrier.wait()
            return super().fit(X, y)

    def run_compare(estimator):
        return stabviz.compare("y ~ .", data, candidates={"ridge": estimator}, **OPTIONS)

    run_compare(Ridge())  # Imports add filters of their own.
    expected = (list(warnings.filters), warnings.showwarning, get_blas_thread_counts())
    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(run_compare, [SynchronizedRidge(), SynchronizedRidge()]))
    assert [result.diagnostics.n_failed for result in results] == [0, 0]
    assert (warnings.filters, warnings.showwarning, get_blas_thread_counts()) == expected


def test_warnings_from_an_estimators_own_threads_are_captured():
    class WarningRidge(Ridge):
        def fit(self, X, y):
            warnings.warn("from a worker thread", stacklevel=1)
            return super().fit(X, y)

    search = GridSearchCV(WarningRidge(), {"alpha": [1, 2]}, n_jobs=2)
    data = stabviz.datasets.simulate(40, 3, rng=0)
    with warnings.catch_warnings(record=True, action="always") as shown:
        stabviz.compare("y ~ .", data, candidates={"search": search}, **OPTIONS)
    assert [warning.category for warning in shown] == [EstimatorWarning]
