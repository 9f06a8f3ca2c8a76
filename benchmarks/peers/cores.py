"""The speedup of two cores over one."""

from collections.abc import Callable
from typing import Any

import pandas as pd

import stabviz
from benchmarks.peers.runner import COLUMNS, format_comparison
from benchmarks.problems import LOGISTIC, simulate_data
from benchmarks.tables import Table
from benchmarks.timing import ALL_CORES, time_interleaved


def _compare_core_counts(method: Callable[..., Any], data: pd.DataFrame, **options: Any) -> list[str]:
    def run_method(data: pd.DataFrame, n_jobs: int) -> pd.DataFrame:
        result = method("y ~ .", data, n_jobs=n_jobs, **options, **ALL_CORES)
        return result.curve() if method is stabviz.adaptive_fence else result.inclusion()

    run_method(data[[*data.columns[:12], "y"]], 2)  # Compile.
    (parallel_seconds, parallel_table), (serial_seconds, serial_table) = time_interleaved(
        lambda: run_method(data, 2), lambda: run_method(data, 1), rounds=3
    )
    return format_comparison(
        parallel_seconds,
        "one core",
        serial_seconds,
        1.7,
        "same table" if parallel_table.equals(serial_table) else "**tables differ**",
    )


TABLE = Table(
    "Two cores",
    "Elapsed time with the defaults and `n_jobs=2`, against `n_jobs=1`, each the fastest of three "
    "interleaved runs; n = 500 unless stated.",
    COLUMNS,
    {
        "two cores, vis, p = 48": lambda: _compare_core_counts(stabviz.vis, simulate_data(500, 48)),
        "two cores, vis, logistic, p = 18": lambda: _compare_core_counts(
            stabviz.vis, simulate_data(500, 18, **LOGISTIC), **LOGISTIC
        ),
        "two cores, lasso, 2,000 x 100": lambda: _compare_core_counts(
            stabviz.bootstrap_lasso, simulate_data(2_000, 100)
        ),
        "two cores, bma, p = 26": lambda: _compare_core_counts(
            stabviz.bma, simulate_data(500, 26), search="exact"
        ),
        "two cores, fence, p = 48": lambda: _compare_core_counts(
            stabviz.adaptive_fence, simulate_data(500, 48)
        ),
    },
)
