"""`importance` and `compare` against the equivalent scikit-learn loops."""

import time
from typing import Any

from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LassoCV, LinearRegression, Ridge
from sklearn.model_selection import RepeatedKFold, cross_validate

import stabviz
from benchmarks import problems
from benchmarks.peers.runner import COLUMNS, format_comparison
from benchmarks.tables import Table, format_duration
from benchmarks.timing import ONE_CORE, time_call, time_interleaved

_FOREST = RandomForestRegressor(20, random_state=0)


def _time_importance(estimator: Any, n_resamples: int) -> list[str]:
    X = problems.load_diabetes()
    y = X.pop("y")

    def run_sklearn_loop() -> None:
        for train, test in RepeatedKFold(n_splits=2, n_repeats=n_resamples // 2, random_state=0).split(X):
            model = clone(estimator).fit(X.iloc[train], y.iloc[train])
            permutation_importance(model, X.iloc[test], y.iloc[test], n_repeats=1, random_state=0)

    def run_importance(redundant: bool) -> None:
        stabviz.importance(estimator, X, y, n_resamples=n_resamples, redundant=redundant, **ONE_CORE).table()

    (seconds, _), (peer_seconds, _) = time_interleaved(
        lambda: run_importance(False), run_sklearn_loop, rounds=10, clock=time.process_time
    )
    check = (
        f"{format_duration(time_call(lambda: run_importance(True), time.process_time)[0])} with the baseline"
    )
    return format_comparison(seconds, "`permutation_importance`", peer_seconds, None, check)


def _time_compare(candidates: dict[str, Any], peers: list[Any]) -> list[str]:
    data = problems.load_diabetes()
    folds = RepeatedKFold(n_splits=5, n_repeats=2, random_state=0)
    X = data.drop(columns="y").to_numpy()
    y = data["y"].to_numpy()
    (seconds, _), (peer_seconds, _) = time_interleaved(
        lambda: stabviz.compare("y ~ .", data, candidates=candidates, cv=folds, **ONE_CORE).summary(),
        lambda: [cross_validate(peer, X, y, cv=folds) for peer in peers],
        rounds=10,
        clock=time.process_time,
    )
    return format_comparison(seconds, "`cross_validate`", peer_seconds, None)


TABLE = Table(
    "scikit-learn loops",
    "CPU time on the diabetes data with `n_jobs=1`, for the same fits; the fastest of ten interleaved runs.",
    COLUMNS,
    {
        "importance, ridge, 50 halves": lambda: _time_importance(Ridge(), 50),
        "importance, forest, 6 halves": lambda: _time_importance(_FOREST, 6),
        "compare, least squares and a forest": lambda: _time_compare(
            {"linear": LinearRegression(), "forest": _FOREST}, [LinearRegression(), _FOREST]
        ),
        "compare, the stabviz lasso against LassoCV": lambda: _time_compare(
            {"lasso": stabviz.SelectionRegressor(method="lasso")}, [LassoCV(cv=10)]
        ),
    },
)
