"""Time and peak memory as a problem grows tenfold, and the rejection of requests that exceed a size limit."""

import re
import resource
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LinearRegression

import stabviz
from benchmarks.methods import METHODS
from benchmarks.problems import LOGISTIC, simulate_data
from benchmarks.tables import Table, format_duration, format_ratio, format_target_status
from benchmarks.timing import ALL_CORES, run_in_new_process, time_call


def _time_method(name: str, n: int, p: int, family: str = "gaussian", **options: Any) -> float:
    """Return the CPU time from a data frame to the main table."""
    data = simulate_data(n, p, family=family)
    method = METHODS[name]
    return time_call(
        lambda: method.compute_main_table(
            stabviz.design("y ~ .", data, family=family), **options, **ALL_CORES
        ),
        time.process_time,
    )[0]


def _load_kernels(name: str, size: dict[str, Any]) -> None:
    # The lasso has separate kernels for wide data.
    _time_method(name, **size | {"n": 50, "p": 60 if size["p"] > size["n"] else 3})


def _measure_time_and_memory(name: str, size: dict[str, Any]) -> tuple[float, float]:
    """Return the CPU time, and this process's peak memory in bytes."""
    warnings.simplefilter("ignore", stabviz.StabvizWarning)
    _load_kernels(name, size)
    seconds = _time_method(name, **size)
    # getrusage would count the parent's peak too.
    return seconds, 1024 * float(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _measure_growth(name: str, parameter: str, **small_size: Any) -> list[str]:
    """Return the cells for the method `name` at `small_size`, and with `parameter` ten times as large."""
    large_size = small_size | {parameter: 10 * small_size[parameter]}
    _load_kernels(name, small_size)  # Compilation would count in the new process's memory.
    small_seconds, small_bytes = run_in_new_process(_measure_time_and_memory, name, small_size)
    large_seconds, large_bytes = run_in_new_process(_measure_time_and_memory, name, large_size)
    max_bytes = 4 * 8 * large_size["n"] * large_size["p"] + 5e8
    return [
        f"{format_duration(small_seconds)} to {format_duration(large_seconds)}",
        format_ratio(large_seconds / small_seconds),
        format_target_status(large_seconds <= 12 * small_seconds),
        f"{small_bytes / 1e6:,.0f} to {large_bytes / 1e6:,.0f} MB",
        f"{format_target_status(large_bytes <= max_bytes)} ({max_bytes / 1e6:,.0f} MB)",
    ]


def _simulate_with_factor(n: int, level_count: int) -> pd.DataFrame:
    return simulate_data(n, 2).assign(g=pd.Categorical(np.arange(n) % level_count))


_OVERSIZED_CALLS: dict[str, Callable[[], Callable[[], Any]]] = {
    "vis, 1,100 columns": lambda: partial(stabviz.vis, "y ~ .", simulate_data(2_000, 1_100)),
    "bma, exact, 60 terms": lambda: partial(stabviz.bma, "y ~ .", simulate_data(500, 60), search="exact"),
    "vis, exact, 100 terms": lambda: partial(stabviz.vis, "y ~ .", simulate_data(500, 100), search="exact"),
    "vis, a billion resamples": lambda: partial(
        stabviz.vis, "y ~ .", simulate_data(500, 5), n_resamples=10**9
    ),
    "lasso, a billion penalties": lambda: partial(
        stabviz.bootstrap_lasso, "y ~ .", simulate_data(500, 5), penalties=10**9
    ),
    "a million rows, 10,000 levels": lambda: partial(
        stabviz.vis, "y ~ .", _simulate_with_factor(10**6, 10**4)
    ),
    "vis, 200,000 rows, 2,000 levels": lambda: partial(
        stabviz.vis, "y ~ .", _simulate_with_factor(200_000, 2_000)
    ),
    "fifth-order interactions of 60 variables": lambda: partial(
        stabviz.bootstrap_lasso, "y ~ (.)**5", simulate_data(500, 60)
    ),
    "sparse, 100,000 x 100,000": lambda: partial(
        stabviz.bootstrap_lasso, LinearRegression(), sparse.eye_array(10**5, format="csr"), np.arange(1e5)
    ),
}


def _measure_rejection(name: str) -> list[str]:
    """Return the cells for the oversized call `name`, run with 2 GB of address space."""
    call = _OVERSIZED_CALLS[name]()
    resource.setrlimit(resource.RLIMIT_AS, (2 * 2**30, 2 * 2**30))
    start_time = time.perf_counter()
    try:
        call()
        outcome = "not rejected"
        is_rejected = False
    except (ValueError, MemoryError) as error:
        outcome = f"{type(error).__name__}: {str(error)[:70]}..."
        is_rejected = isinstance(error, ValueError)
    seconds = time.perf_counter() - start_time
    return [format_duration(seconds), format_target_status(is_rejected and seconds < 3), outcome]


_ROW_GROWTH: dict[str, Any] = {"parameter": "n", "n": 100_000, "p": 20}
_RESAMPLE_GROWTH: dict[str, Any] = {"parameter": "n_resamples", "n": 500, "p": 20, "n_resamples": 500}

TABLES = [
    Table(
        "Growth",
        "Each size runs in a new process, with the baseline and every core. Time is CPU time from the data "
        "frame to the main table, and should grow at most twelvefold. Memory is the peak of the whole "
        "process, with the data, and should stay under four times the design matrix plus 0.5 GB. Unless "
        "stated, rows grow from 100,000 to 1,000,000 x 20 with 20 resamples, and resamples from 500 to 5,000 "
        "on 500 x 20.",
        ("Dimension", "Time", "Growth", "Time target", "Peak memory", "Memory target"),
        {
            "rows, vis": partial(_measure_growth, "vis", **_ROW_GROWTH, n_resamples=20),
            "rows, vis, logistic": partial(_measure_growth, "vis", **_ROW_GROWTH, n_resamples=20, **LOGISTIC),
            "rows, lasso": partial(_measure_growth, "lasso", **_ROW_GROWTH, n_resamples=20),
            "rows, lasso, logistic": partial(
                _measure_growth, "lasso", **_ROW_GROWTH, n_resamples=20, **LOGISTIC
            ),
            "rows, bma": partial(_measure_growth, "bma", **_ROW_GROWTH),
            "rows, fence": partial(_measure_growth, "fence", **_ROW_GROWTH, n_resamples=20),
            "rows, importance, 2 halves": partial(
                _measure_growth, "importance", **_ROW_GROWTH, n_resamples=2
            ),
            "rows, compare, all terms, 2 folds": partial(
                _measure_growth,
                "compare",
                **_ROW_GROWTH,
                candidates={"linear": LinearRegression()},
                cv=2,
                n_repeats=1,
            ),
            "resamples, vis": partial(_measure_growth, "vis", **_RESAMPLE_GROWTH),
            "resamples, lasso": partial(_measure_growth, "lasso", **_RESAMPLE_GROWTH),
            "resamples, fence": partial(_measure_growth, "fence", **_RESAMPLE_GROWTH),
            "resamples, importance, 10 to 100": partial(
                _measure_growth, "importance", **_RESAMPLE_GROWTH | {"n_resamples": 10}
            ),
            "columns, lasso, 200 x 1,000 to 10,000, 20 resamples": partial(
                _measure_growth, "lasso", "p", n=200, p=1_000, n_resamples=20
            ),
        },
    ),
    Table(
        "Size limits",
        "Requests that exceed a limit, each in a new process with 2 GB of address space. Each should raise a "
        "ValueError within three seconds.",
        ("Request", "Time", "Result", "Outcome"),
        {
            f"size limit, {name}": partial(run_in_new_process, _measure_rejection, name)
            for name in _OVERSIZED_CALLS
        },
    ),
]
