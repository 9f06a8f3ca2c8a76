"""The time of the import, and of each method's first call after install and in a new process."""

import functools
import tempfile

from benchmarks.tables import Table, format_duration
from benchmarks.timing import run_python

FIT_SCRIPT = """
import statsmodels.formula.api as smf
from sklearn.datasets import load_diabetes
data = load_diabetes(as_frame=True, scaled=False).frame
linear = smf.ols("target ~ " + " + ".join(data.columns[:-1]), data).fit()
"""
_LOGISTIC_FIT_SCRIPT = """
logistic = smf.logit(linear.model.formula, data.assign(target=1.0 * (data.target > 140))).fit(disp=0)
"""
_TIMER_TEMPLATE = """
from time import perf_counter
start_time = perf_counter()
{}
print(perf_counter() - start_time)
"""
_CALLS = {
    "vis": "vis(linear, progress=False).plot().to_dict()",
    "vis, logistic": "vis(logistic, progress=False).plot().to_dict()",
    "lasso": "bootstrap_lasso(linear, progress=False).plot().to_dict()",
    "lasso, logistic": "bootstrap_lasso(logistic, progress=False).plot().to_dict()",
    "bma": "bma(linear, progress=False).plot().to_dict()",
    "bma, MCMC": "bma(linear, search='mcmc', progress=False).plot().to_dict()",
    "fence": "adaptive_fence(linear, progress=False).plot().to_dict()",
    "importance": "importance(Ridge(), data, 'target', progress=False).plot().to_dict()",
    "compare": "compare(linear, candidates={'BIC': stabviz.SelectionRegressor()}, progress=False)"
    ".plot().to_dict()",
    "report": "report(linear, progress=False).to_html()",
}


def _time_import() -> list[str]:
    return ["", format_duration(float(run_python(_TIMER_TEMPLATE.format("import stabviz"))))]


def _time_first_calls(call: str) -> list[str]:
    """Time `call` with an empty compilation cache, and then twice in a process that reuses the cache."""
    setup = FIT_SCRIPT + _LOGISTIC_FIT_SCRIPT + "from sklearn.linear_model import Ridge\nimport stabviz"
    with tempfile.TemporaryDirectory() as cache_directory:
        cold_output = run_python(
            setup + _TIMER_TEMPLATE.format(f"stabviz.{call}"), NUMBA_CACHE_DIR=cache_directory
        )
        warm_output = run_python(
            setup + 2 * _TIMER_TEMPLATE.format(f"stabviz.{call}"), NUMBA_CACHE_DIR=cache_directory
        )
    return [format_duration(float(seconds)) for seconds in (cold_output + warm_output).split()]


TABLES = [
    Table(
        "Start-up",
        "Elapsed time of a call with its main chart, on the diabetes data, after the imports and the fit. "
        "Each row starts from an empty `NUMBA_CACHE_DIR`, so kernels that methods share count in each.",
        ("Call", "First after install", "First in a new process", "Second"),
        {"import stabviz": _time_import}
        | {name: functools.partial(_time_first_calls, call) for name, call in _CALLS.items()},
    )
]
