"""Timing of calls, and running code in a new process."""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from operator import itemgetter
from pathlib import Path
from typing import Any

Clock = Callable[[], float]

ONE_CORE: dict[str, Any] = {"n_jobs": 1, "progress": False, "rng": 1}
ALL_CORES: dict[str, Any] = {"progress": False, "rng": 1}


def time_call[T](call: Callable[[], T], clock: Clock = time.perf_counter) -> tuple[float, T]:
    """Return the seconds that one call takes, and its result."""
    start_time = clock()
    result = call()
    return clock() - start_time, result


def time_repeatedly[T](call: Callable[[], T], clock: Clock = time.perf_counter) -> tuple[float, T]:
    """Return the minimum time of two to five calls, and the last result. The first call may compile."""
    seconds = [time_call(call, clock)[0]]
    while True:
        call_seconds, result = time_call(call, clock)
        seconds.append(call_seconds)
        if len(seconds) == 5 or sum(seconds[1:]) > 0.5:
            return min(seconds), result


def time_interleaved[T](
    *calls: Callable[[], T], rounds: int, clock: Clock = time.perf_counter
) -> list[tuple[float, T]]:
    """Return each call's minimum time and its result. Interleaving exposes all calls to the same load."""
    runs = [[time_call(call, clock) for call in calls] for _ in range(rounds)]
    return [min(call_runs, key=itemgetter(0)) for call_runs in zip(*runs, strict=True)]


def run_in_new_process[T](function: Callable[..., T], *arguments: Any) -> T:
    """Return ``function(*arguments)``, computed in a newly spawned process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_python(code: str, **environment: str) -> str:
    """Run `code` in a new interpreter, with the extra `environment`, and return its standard output."""
    command = [sys.executable, "-c", code]
    return subprocess.check_output(
        command, cwd=Path(__file__).parents[1], env=os.environ | environment, text=True
    )
