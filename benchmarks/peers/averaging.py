"""Model averaging against BAS and BMS."""

import time
from typing import Any

import numpy as np
import pandas as pd

import stabviz
from benchmarks.peers.runner import COLUMNS, format_agreement, format_comparison, run_peer
from benchmarks.problems import EQUICORRELATED, LOGISTIC, simulate_data
from benchmarks.tables import Table
from benchmarks.timing import ONE_CORE, time_call, time_repeatedly

_N_STEPS = 200_000
_N_RUNS = 4


def _compute_inclusion(data: pd.DataFrame, **options: Any) -> np.ndarray:
    return stabviz.bma("y ~ .", data, redundant=False, **ONE_CORE | options).inclusion()["probability"].values


def _compare_enumeration(peer: str, p: int, target: float, family: str = "gaussian") -> list[str]:
    data = simulate_data(500, p, family=family)
    peer_seconds, peer_probabilities = run_peer(peer, family, data)
    seconds, probabilities = time_repeatedly(
        lambda: _compute_inclusion(data, family=family, search="exact"), time.process_time
    )
    return format_comparison(
        seconds, peer, peer_seconds, target, format_agreement(probabilities, peer_probabilities)
    )


def _compare_mcmc(data: pd.DataFrame) -> list[str]:
    peer_seconds, peer_runs = run_peer("BAS", "mcmc", data, steps=_N_STEPS, runs=_N_RUNS)
    reference = _compute_inclusion(data, search="mcmc", mc_error=0.001, rng=_N_RUNS)
    seconds, runs = time_call(
        lambda: [_compute_inclusion(data, search="mcmc", rng=seed) for seed in range(_N_RUNS)],
        time.process_time,
    )
    error = np.sqrt(np.mean((np.array(runs) - reference) ** 2))
    peer_error = np.sqrt(np.mean((peer_runs.reshape(_N_RUNS, -1) - reference) ** 2))
    check = f"error {error:.4f}; BAS reached {peer_error:.4f} in {peer_seconds:.1f} s"
    scaled_peer_seconds = peer_seconds * (peer_error / error) ** 2
    return format_comparison(seconds / _N_RUNS, "BAS at equal error", scaled_peer_seconds, 10, check)


TABLE = Table(
    "Model averaging",
    "CPU time for `bma(...).inclusion()` with `n_jobs=1` and `redundant=False`, under the same priors; "
    f"n = 500. For MCMC the error is the root mean square, over {_N_RUNS} runs, from a long stabviz "
    "run, and the time of BAS is scaled to the error of stabviz by the square-root law.",
    COLUMNS,
    {
        "bma, all 2^20 linear models, BAS": lambda: _compare_enumeration("BAS", 20, 100),
        "bma, all 2^20 linear models, BMS": lambda: _compare_enumeration("BMS", 20, 200),
        "bma, all 2^12 logistic models": lambda: _compare_enumeration("BAS", 12, 10, **LOGISTIC),
        "bma, MCMC, p = 50": lambda: _compare_mcmc(simulate_data(500, 50)),
        "bma, MCMC, p = 50, equal correlation": lambda: _compare_mcmc(
            simulate_data(500, 50, **EQUICORRELATED)
        ),
    },
)
