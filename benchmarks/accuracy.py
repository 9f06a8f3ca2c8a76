"""The error of the approximate search, and the false positive rate of the baseline."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.linear_model import Ridge

import stabviz
from benchmarks.problems import EQUICORRELATED, LOGISTIC, SEED, simulate_data
from benchmarks.tables import Table, format_target_status
from benchmarks.timing import ALL_CORES

_N_ROWS = 200
_N_DATA_SETS = 60
_N_RESAMPLES = 100
_NOISE_COLUMNS = list("abcdef")
_NOISE_KINDS = (
    "normal",
    "six-level factors",
    "binary, doubles the error SD",
    "cluster-level, 40 clusters",
    "parents of interactions",
    "interactions",
    "logistic",
    "overdispersed counts",
)


def _measure_search_error(p: int, n_resamples: int, **options: Any) -> list[str]:
    """Return the cells for the maximum difference between exact and approximate inclusion probabilities."""
    data = simulate_data(500, p, **options)
    run_vis = partial(stabviz.vis, "y ~ .", data, family=options.get("family"), redundant=False, **ALL_CORES)
    exact = run_vis(search="exact", n_resamples=n_resamples)
    approximate = run_vis(search="approximate", n_resamples=n_resamples)
    errors = [
        (exact.inclusion(penalty)["probability"] - approximate.inclusion(penalty)["probability"]).abs().max()
        for penalty in ("aic", "bic")
    ]
    return [
        str(n_resamples),
        *(f"{error:.3f}" for error in errors),
        format_target_status(round(max(errors), 9) <= 0.03),
    ]


def _simulate_noise_problem(
    kind: str, rng: np.random.Generator
) -> tuple[stabviz.Design, np.ndarray | None, list[str]]:
    """Return a design in which only `signal` has an effect, its clusters, and the noise terms to test."""
    data = pd.DataFrame(rng.normal(size=(_N_ROWS, 7)), columns=["signal", *_NOISE_COLUMNS])
    errors = rng.normal(size=_N_ROWS)
    formula = "y ~ ."
    family = None
    clusters = None
    noise_terms = _NOISE_COLUMNS
    if kind == "six-level factors":
        data[_NOISE_COLUMNS] = rng.choice(list("uvwxyz"), (_N_ROWS, 6))
    elif kind == "binary, doubles the error SD":
        data[_NOISE_COLUMNS] = 1.0 * (rng.random((_N_ROWS, 6)) < 0.2)
        errors = errors * (1 + data["a"]) * (1 + data["b"])
        noise_terms = ["a", "b"]
    elif kind == "cluster-level, 40 clusters":
        clusters = np.arange(_N_ROWS) % 40
        data[_NOISE_COLUMNS] = rng.normal(size=(40, 6))[clusters]
        errors = errors + rng.normal(size=40)[clusters]
    elif kind in ("parents of interactions", "interactions"):
        formula = "y ~ (signal + a + b + c)**2"
        noise_terms = ["a:b", "a:c", "b:c"] if kind == "interactions" else ["a", "b", "c"]
    data["y"] = 0.5 * data["signal"] + errors
    if kind == "logistic":
        data["y"] = 1.0 * (data["signal"] + rng.logistic(size=_N_ROWS) > 0)
        family = "binomial"
    elif kind == "overdispersed counts":
        data["y"] = rng.poisson(np.exp(1 + data["y"] / 2))
        family = "quasipoisson"
    return stabviz.design(formula, data, family=family), clusters, noise_terms


def _compute_false_positive_rates(kind: str, index: int) -> list[float]:
    """Return, by method, the fraction of one data set's noise terms above the baseline; NaN if not run."""
    design, clusters, noise_terms = _simulate_noise_problem(kind, np.random.default_rng([SEED, index]))
    run_options = {"rng": index, "n_jobs": 1, "progress": False}
    resampling_options = {"n_resamples": _N_RESAMPLES, "clusters": clusters, **run_options}
    vis_result = stabviz.vis(design, **resampling_options)
    tables = [
        vis_result.inclusion("aic"),
        vis_result.inclusion("bic"),
        stabviz.bootstrap_lasso(design, **resampling_options).inclusion("min"),
        stabviz.bma(design, **run_options).inclusion() if clusters is None else None,
        stabviz.importance(Ridge(), design, **resampling_options | {"n_resamples": 6}).table(),
    ]
    return [
        np.nan if table is None else table.set_index("term")["above_baseline"][noise_terms].mean()
        for table in tables
    ]


def _measure_calibration(kind: str) -> list[str]:
    """Return each method's false positive rate in percent, with its standard error."""
    jobs = (delayed(_compute_false_positive_rates)(kind, index) for index in range(_N_DATA_SETS))
    rates = np.array(Parallel(n_jobs=-1)(jobs))
    means = 100 * rates.mean(axis=0)
    standard_errors = 100 * rates.std(axis=0, ddof=1) / np.sqrt(_N_DATA_SETS)
    return [
        "" if np.isnan(mean) else f"{mean:.1f} ± {error:.1f}"
        for mean, error in zip(means, standard_errors, strict=True)
    ]


TABLES = [
    Table(
        "Approximate search",
        "The largest difference, over the terms, between approximate and exact inclusion probabilities on "
        "the same resamples; n = 500.",
        ("Problem", "Resamples", "At AIC", "At BIC", "Within 0.03"),
        {
            "linear, p = 30, correlation 0.5": partial(_measure_search_error, 30, 200),
            "linear, p = 30, correlation 0.9": partial(_measure_search_error, 30, 200, correlation=0.9),
            "linear, p = 40, correlation 0.5": partial(_measure_search_error, 40, 200),
            "linear, p = 40, correlation 0.9": partial(_measure_search_error, 40, 200, correlation=0.9),
            "linear, p = 40, equal correlation 0.9": partial(
                _measure_search_error, 40, 200, **EQUICORRELATED | {"correlation": 0.9}
            ),
            "logistic, p = 30, correlation 0.5": partial(_measure_search_error, 30, 40, **LOGISTIC),
            "logistic, p = 30, correlation 0.9": partial(
                _measure_search_error, 30, 40, correlation=0.9, **LOGISTIC
            ),
        },
    ),
    Table(
        "Noise above the baseline",
        f"The percentage of true noise terms that are `above_baseline`, which should be about 5, with its "
        f"standard error: {_N_DATA_SETS} data sets of {_N_ROWS} rows, {_N_RESAMPLES} resamples "
        "(6 for `importance`).",
        ("Noise term", "vis, AIC", "vis, BIC", "lasso, min", "bma", "importance, ridge"),
        {f"noise, {kind}": partial(_measure_calibration, kind) for kind in _NOISE_KINDS},
    ),
]
