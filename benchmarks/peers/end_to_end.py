"""Complete analyses as a user runs them: with the defaults, on every core."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import statsmodels.formula.api as smf

import stabviz
from benchmarks import problems
from benchmarks.peers.runner import COLUMNS, format_comparison, run_peer
from benchmarks.problems import simulate_data
from benchmarks.tables import Table
from benchmarks.timing import ALL_CORES, time_call, time_repeatedly


@functools.cache
def _time_mplot(function: str) -> float:
    return run_peer("mplot", function, problems.load_diabetes())[0]


def _compare_on_diabetes(function: str, target: float, analyse: Callable[[Any], Any]) -> list[str]:
    data = problems.load_diabetes()
    peer_seconds = _time_mplot(function)
    fit = smf.ols("y ~ " + " + ".join(data.columns[:-1]), data).fit()
    return format_comparison(
        time_repeatedly(lambda: analyse(fit))[0], f"mplot `{function}`", peer_seconds, target
    )


def _save_report(fit: Any) -> None:
    with tempfile.TemporaryDirectory() as output_directory:
        stabviz.report(fit, **ALL_CORES).save(Path(output_directory, "report.html"))


def _compare_large_search() -> list[str]:
    peer_seconds, _ = run_peer(
        "lmSubsets", "gaussian", simulate_data(500, 50), weights=problems.draw_weights(4, 500)
    )
    data = simulate_data(10_000, 27)
    exposures = list(data.columns[:20])
    confounders = list(data.columns[20:27])
    formula = f"y ~ {problems.build_second_order_terms(exposures)} + {' + '.join(confounders)}"
    seconds, _ = time_call(lambda: stabviz.vis(formula, data, force_in=confounders, **ALL_CORES).inclusion())
    return format_comparison(
        seconds,
        "lmSubsets, 100 resamples at p = 50",
        25 * peer_seconds,
        1,
        "stabviz is approximate; the peer time is scaled from 4 resamples",
    )


TABLE = Table(
    "Complete analyses",
    "Elapsed time with the defaults, the baseline and every core, from the call to its main table.",
    COLUMNS,
    {
        "vis, diabetes, 100 resamples": lambda: _compare_on_diabetes(
            "vis", 300, lambda fit: stabviz.vis(fit, n_resamples=100, **ALL_CORES).inclusion()
        ),
        "lasso, diabetes, 100 resamples": lambda: _compare_on_diabetes(
            "bglmnet", 100, lambda fit: stabviz.bootstrap_lasso(fit, n_resamples=100, **ALL_CORES).inclusion()
        ),
        "fence, diabetes, 60 simulations": lambda: _compare_on_diabetes(
            "af", 300, lambda fit: stabviz.adaptive_fence(fit, n_resamples=60, **ALL_CORES).curve()
        ),
        "report, diabetes, saved": lambda: _compare_on_diabetes("vis", 3, _save_report),
        "vis, 230 terms, 10,000 rows": _compare_large_search,
    },
)
