"""Timings of every kind of input, and of every public function, table and chart."""

import functools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import statsmodels.formula.api as smf
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stabviz
from benchmarks import problems
from benchmarks.methods import METHODS, Method
from benchmarks.problems import EQUICORRELATED, LOGISTIC, PURE_NOISE, simulate_data
from benchmarks.tables import Table, format_duration
from benchmarks.timing import ALL_CORES, time_call, time_repeatedly


def _time_inputs(n: int, p: int, level_counts: list[int]) -> list[str]:
    data = problems.simulate_with_factors(n, p, level_counts)
    X = data.drop(columns="y")
    factors = list(data.columns[p:-1])
    fit_seconds, fit = time_call(lambda: smf.ols("y ~ " + " + ".join(X), data).fit())
    encoder = make_column_transformer((OneHotEncoder(), factors), remainder=StandardScaler())
    argument_lists = [(fit,), ("y ~ .", data), (make_pipeline(encoder, LinearRegression()), X, data["y"])]
    return [
        *(
            format_duration(time_repeatedly(partial(stabviz.design, *arguments))[0])
            for arguments in argument_lists
        ),
        format_duration(fit_seconds),
    ]


def _simulate_design(n: int, p: int, **options: Any) -> stabviz.Design:
    return stabviz.design("y ~ .", simulate_data(n, p, **options), family=options.get("family"))


def _simulate_rare_outcome() -> stabviz.Design:
    data = simulate_data(2_000, 10)
    return stabviz.design("y ~ .", data.assign(y=data["y"] > data["y"].quantile(0.98)), **LOGISTIC)


def _load_claims_design() -> stabviz.Design:
    data = stabviz.datasets.claims()
    return stabviz.design("claims ~ .", data, family="poisson", offset=np.log(data.pop("years")))


_PROBLEMS: dict[str, Callable[[], stabviz.Design]] = {
    "diabetes": lambda: stabviz.design("y ~ .", problems.load_diabetes()),
    "20,000 x 25, equal correlation": partial(_simulate_design, 20_000, 25, **EQUICORRELATED),
    "500 x 40, pure noise": partial(_simulate_design, 500, 40, **PURE_NOISE),
    "500 x 80": partial(_simulate_design, 500, 80),
    "factors of 50, 20 and 5 levels": lambda: stabviz.design(
        "y ~ .", problems.simulate_with_factors(2_000, 7, [50, 20, 5])
    ),
    "squares and pairs of 6": lambda: stabviz.design(
        "y ~ " + problems.build_second_order_terms([f"x{j}" for j in range(6)]), simulate_data(1_000, 6)
    ),
    "logistic, 40 events in 2,000": _simulate_rare_outcome,
    "Poisson with exposure": _load_claims_design,
}


def _time_each_call(calls: dict[str, Callable[[], Any]]) -> str:
    """Time each call once, in order, and list the milliseconds in descending order."""
    seconds = {name: time_call(call)[0] for name, call in calls.items()}
    return ", ".join(f"{name} {1000 * seconds[name]:,.0f}" for name in sorted(seconds, key=seconds.get)[::-1])


def _time_result_methods(method: Method, design: stabviz.Design, **options: Any) -> list[str]:
    """Return the cells for one call of `method`, and for every table and chart of its result."""
    seconds, result = time_call(lambda: method.run(design, **options, **ALL_CORES))
    tables = {name: partial(getattr(result, name), *arguments) for name, arguments in method.tables.items()}
    json_lengths: list[int] = []
    charts = {
        kind: lambda kind=kind: json_lengths.append(len(result.plot(kind).to_json(indent=None)))
        for kind in method.charts
    }
    return [
        format_duration(seconds),
        _time_each_call({"print": result.__repr__} | tables),
        _time_each_call(charts),
        f"{max(json_lengths) / 1e3:,.0f} kB",
    ]


@functools.cache
def _compile_kernels(name: str, family: str) -> None:
    design = _simulate_design(100, 3, family=family)
    searches = {"vis": ["exact", "approximate"], "bma": ["exact", "mcmc"], "fence": ["exact", "approximate"]}
    small_options = {"compare": {"cv": 2, "n_repeats": 1}, "bma": {}}.get(name, {"n_resamples": 10})
    for options in [{"search": search} for search in searches.get(name, [])] or [{}]:
        _time_result_methods(METHODS[name], design, **options, **small_options)


def _time_analysis(name: str, create_design: Callable[[], stabviz.Design]) -> list[str]:
    design = create_design()
    _compile_kernels(name, design.family.name)
    return _time_result_methods(METHODS[name], design)


def _time_diabetes_call(call: Callable[[stabviz.Design], Any]) -> list[str]:
    return [format_duration(time_repeatedly(partial(call, _PROBLEMS["diabetes"]()))[0])]


def _save_chart(design: stabviz.Design, suffix: str) -> None:
    with tempfile.TemporaryDirectory() as output_directory:
        stabviz.vis(design, **ALL_CORES).plot().save(Path(output_directory, f"chart.{suffix}"))


def _plot_agreement(design: stabviz.Design) -> None:
    results = [METHODS[name].run(design, **ALL_CORES) for name in ("vis", "lasso", "bma", "fence")]
    stabviz.agreement(*results).plot().to_dict()


_OTHER_CALLS: dict[str, Callable[[stabviz.Design], Any]] = {
    "fence at one cutoff, refitted": lambda design: stabviz.fence(design, 5).refit(),
    "lasso on halves, stable_terms": lambda design: stabviz.bootstrap_lasso(
        design, resampling="halves", **ALL_CORES
    ).stable_terms(),
    "bma by MCMC, convergence chart": lambda design: (
        stabviz.bma(design, search="mcmc", **ALL_CORES).plot("convergence").to_dict()
    ),
    "SelectionRegressor, fit and predict": lambda design: (
        stabviz.SelectionRegressor().fit(design.X, design.y).predict(design.X)
    ),
    "SelectionClassifier, fit and predict": lambda design: (
        stabviz.SelectionClassifier().fit(design.X, design.y > 140).predict(design.X)
    ),
    "four methods, agreement and its chart": _plot_agreement,
    "vis, to_html": lambda design: stabviz.to_html(stabviz.vis(design, **ALL_CORES).plot()),
    **{f"vis, saved as {suffix}": partial(_save_chart, suffix=suffix) for suffix in ("png", "svg", "pdf")},
}

TABLES = [
    Table(
        "Inputs",
        "Elapsed time of `design`, through which every method reads its input.",
        (
            "Data",
            "statsmodels fit",
            "Formula",
            "scikit-learn pipeline",
            "For scale: the statsmodels fit itself",
        ),
        {
            "input, 500 x 10": partial(_time_inputs, 500, 10, []),
            "input, 200,000 x 20": partial(_time_inputs, 200_000, 20, []),
            "input, 1,000 x 300": partial(_time_inputs, 1_000, 300, []),
            "input, 20,000 rows, factors of 200 and 20 levels": partial(_time_inputs, 20_000, 10, [200, 20]),
        },
    ),
    Table(
        "Results",
        "Elapsed time with the defaults and the baseline. Tables and charts are in ms, on first use: "
        "printing comes first, and shared computation counts in its first use. `importance` fits a ridge.",
        ("Analysis", "Call", "Tables", "Charts, to JSON", "Largest chart"),
        {
            f"{name}, {label}": partial(_time_analysis, name, create_design)
            for name in METHODS
            for label, create_design in _PROBLEMS.items()
            # Its forests and boosting take most of `compare`'s time, so two data sets are enough.
            if name != "compare" or label in ("diabetes", "Poisson with exposure")
        },
    ),
    Table(
        "Other calls",
        "Elapsed time on the diabetes data, with the analysis itself.",
        ("Call", "Time"),
        {name: partial(_time_diabetes_call, call) for name, call in _OTHER_CALLS.items()},
    ),
]
