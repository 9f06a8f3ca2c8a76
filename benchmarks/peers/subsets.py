"""Exact subset search against a minimal loop over leaps, lmSubsets or bestglm."""

import functools
import time

import numpy as np
import pandas as pd

import stabviz
from benchmarks import problems
from benchmarks.peers.runner import COLUMNS, format_agreement, format_comparison, get_peer_version, run_peer
from benchmarks.problems import EQUICORRELATED, LOGISTIC, PURE_NOISE, simulate_data
from benchmarks.tables import Table
from benchmarks.timing import ONE_CORE, time_repeatedly

# R rounds the weights in a binomial likelihood, so the results can agree only for integer weights.
_INTEGER_WEIGHTS = problems.draw_weights(1, 500).round()


def _time_vis(data: pd.DataFrame, weights: np.ndarray, family: str = "gaussian") -> tuple[float, pd.Series]:
    """Return the CPU time per resample, and the inclusion probabilities at AIC."""
    options = {"family": family, "resampling": weights, "search": "exact", "redundant": False, **ONE_CORE}
    seconds, table = time_repeatedly(
        lambda: stabviz.vis("y ~ .", data, **options).inclusion("aic"), time.process_time
    )
    return seconds / len(weights), table["probability"]


def _compare_linear(peer: str, data: pd.DataFrame, n_resamples: int, target: float = 3) -> list[str]:
    # leaps replaces a missing peer only up to 30 variables; with more it would take minutes.
    if not get_peer_version(peer) and data.shape[1] <= 31:
        peer = "leaps"
        n_resamples = min(n_resamples, 30)
    weights = problems.draw_weights(n_resamples, len(data))
    peer_seconds, peer_probabilities = run_peer(peer, "gaussian", data, weights=weights)
    seconds, probabilities = _time_vis(data, weights)
    check = format_agreement(probabilities, peer_probabilities)
    return format_comparison(seconds, peer, peer_seconds / n_resamples, target, check)


@functools.cache
def _run_bestglm() -> tuple[float, np.ndarray]:
    return run_peer("bestglm", "binomial", simulate_data(500, 12, **LOGISTIC), weights=_INTEGER_WEIGHTS)


def _compare_logistic(p: int, n_resamples: int, target: float) -> list[str]:
    peer_seconds, peer_probabilities = _run_bestglm()
    data = simulate_data(500, p, **LOGISTIC)
    check = ""
    if p == 12:
        check = format_agreement(_time_vis(data, _INTEGER_WEIGHTS, "binomial")[1], peer_probabilities)
    seconds, _ = _time_vis(data, problems.draw_weights(n_resamples, 500), "binomial")
    return format_comparison(seconds, "bestglm at p = 12", peer_seconds, target, check)


TABLE = Table(
    "Subset search",
    "CPU time per resample for `vis(...).inclusion()` from a formula and a data frame, with `n_jobs=1` and "
    "`redundant=False`, against a minimal loop over the peer's solver on the same weights (one resample for "
    "bestglm). n = 500 unless stated. The check compares inclusion at AIC.",
    COLUMNS,
    {
        "vis, linear, diabetes": lambda: _compare_linear("leaps", problems.load_diabetes(), 500),
        "vis, linear, p = 10": lambda: _compare_linear("leaps", simulate_data(500, 10), 500),
        "vis, linear, p = 15": lambda: _compare_linear("leaps", simulate_data(500, 15), 500),
        "vis, linear, p = 20": lambda: _compare_linear("leaps", simulate_data(500, 20), 500),
        "vis, linear, p = 20, n = 100,000": lambda: _compare_linear(
            "leaps", simulate_data(100_000, 20), 50, 8
        ),
        "vis, linear, p = 30": lambda: _compare_linear("lmSubsets", simulate_data(500, 30), 100),
        "vis, linear, p = 30, equal correlation": lambda: _compare_linear(
            "lmSubsets", simulate_data(500, 30, **EQUICORRELATED), 100
        ),
        "vis, linear, p = 30, pure noise": lambda: _compare_linear(
            "lmSubsets", simulate_data(500, 30, **PURE_NOISE), 100
        ),
        "vis, linear, breast cancer, p = 30": lambda: _compare_linear(
            "lmSubsets", problems.load_breast_cancer(), 100
        ),
        "vis, linear, p = 40": lambda: _compare_linear("lmSubsets", simulate_data(500, 40), 30),
        "vis, linear, p = 50": lambda: _compare_linear("lmSubsets", simulate_data(500, 50), 8),
        "vis, logistic, p = 12": lambda: _compare_logistic(12, 200, 2_000),
        "vis, logistic, p = 20": lambda: _compare_logistic(20, 30, 100),
        "vis, logistic, p = 25": lambda: _compare_logistic(25, 10, 20),
    },
)
