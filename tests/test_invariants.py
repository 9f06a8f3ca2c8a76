"""Invariants that every method satisfies."""

import dataclasses
import pickle
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pandas.testing import assert_frame_equal
from sklearn.linear_model import LinearRegression, LogisticRegression

import stabviz
from stabviz.resampling import executor

pytestmark = pytest.mark.filterwarnings("ignore:The selected model is")

N_ROWS = 160
WEIGHTS = np.random.default_rng(5).exponential(size=(30, N_ROWS))
ANALYSES = {
    "vis": (stabviz.vis, {"n_resamples": 30}, lambda result: result.inclusion()),
    "lasso": (
        stabviz.bootstrap_lasso,
        {"n_resamples": 30, "penalties": 20},
        lambda result: result.inclusion(),
    ),
    "bma": (stabviz.bma, {}, lambda result: result.inclusion()),
    "fence": (stabviz.adaptive_fence, {"n_resamples": 60}, lambda result: result.curve()),
    "compare": (
        stabviz.compare,
        {"candidates": {"a": ["a"], "ag": ["a", "g"]}},
        lambda result: result.scores(),
    ),
}
SELECTORS = ["vis", "lasso", "bma", "fence"]
every_method = pytest.mark.parametrize("method", ANALYSES)
every_family = pytest.mark.parametrize("family", ["gaussian", "binomial"])


def simulate_data(family="gaussian"):
    rng = np.random.default_rng(2)
    data = pd.DataFrame(
        rng.normal(size=(N_ROWS, 3)) + 0.5 * rng.normal(size=(N_ROWS, 1)), columns=list("abc")
    )
    data["g"] = rng.choice(["north", "south", "west"], N_ROWS)
    y = 0.6 * data["a"] - 0.25 * data["b"] + 0.4 * (data["g"] == "west") + rng.normal(size=N_ROWS)
    return data.assign(y=y if family == "gaussian" else (y > 0).astype(int))


def run_method(method, model, data=None, y=None, **options):
    function, defaults, _ = ANALYSES[method]
    return function(model, data, y, **{"rng": 1, **defaults, **options})


def compute_table(method, *arguments, **options):
    return ANALYSES[method][2](run_method(method, *arguments, **options))


@every_method
@every_family
def test_result_is_invariant_to_n_jobs_and_pickling(method, family, monkeypatch):
    monkeypatch.setattr(executor, "_COST_PER_BATCH", 1e5)
    serial, parallel = (
        run_method(method, "y ~ .", simulate_data(family), family=family, n_jobs=n_jobs) for n_jobs in (1, 2)
    )
    restored = pickle.loads(pickle.dumps(parallel))
    assert_frame_equal(ANALYSES[method][2](serial), ANALYSES[method][2](restored), check_exact=True)
    assert repr(restored) == repr(serial)
    assert restored.plot().to_dict()


def test_result_is_reproducible_in_a_new_process():
    code = """
import stabviz
data = stabviz.datasets.diabetes()
methods = stabviz.vis, stabviz.bootstrap_lasso, stabviz.bma, stabviz.adaptive_fence
text = "".join(repr(method("progression ~ .", data, rng=7)) for method in methods)
"""
    namespace = {}
    exec(code, namespace)
    process = subprocess.run(
        [sys.executable, "-c", code + "print(ascii(text))"], capture_output=True, check=True
    )
    assert process.stdout.decode().strip() == ascii(namespace["text"])


@every_method
def test_recorded_seed_reproduces_the_result(method):
    first = run_method(method, "y ~ .", simulate_data(), rng=None)
    assert_frame_equal(
        ANALYSES[method][2](first),
        compute_table(method, "y ~ .", simulate_data(), rng=first.diagnostics.seed),
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.diagnostics = None


@every_method
@every_family
def test_result_is_invariant_to_location_and_scale(method, family):
    data = simulate_data(family)
    transformed = data.assign(a=1e9 * data["a"], b=2000 + 1e-3 * data["b"])
    assert_frame_equal(
        compute_table(method, "y ~ .", data, family=family),
        compute_table(method, "y ~ .", transformed, family=family),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("method", ["vis", "lasso", "bma"])
@every_family
def test_probabilities_are_invariant_to_order_signs_and_coding(method, family):
    data = simulate_data(family)
    rows = np.random.default_rng(0).permutation(N_ROWS)
    transformed = data.assign(a=-data["a"], g=data["g"].replace("north", "zenith")).iloc[rows, ::-1]
    tables = [
        compute_table(
            method, "y ~ .", version, family=family, **({} if method == "bma" else {"resampling": weights})
        )
        for version, weights in [(data, WEIGHTS), (transformed, WEIGHTS[:, rows])]
    ]
    first, second = (table.sort_values("term", kind="stable")["probability"] for table in tables)
    np.testing.assert_allclose(first, second, atol=1e-5)


@every_method
@every_family
def test_every_interface_gives_the_same_table(method, family):
    data = simulate_data(family)
    fit = (smf.ols if family == "gaussian" else smf.logit)("y ~ a + b + c + g", data)
    expected = compute_table(method, "y ~ .", data, family=family)
    assert_frame_equal(compute_table(method, fit), expected)
    estimator = LinearRegression() if family == "gaussian" else LogisticRegression()
    assert_frame_equal(compute_table(method, estimator, data.drop(columns="y"), data["y"]), expected)


@every_method
def test_inputs_and_global_state_are_not_modified(method):
    data = simulate_data()
    data.loc[3, "b"] = np.nan
    original = data.copy()
    random_states = pickle.dumps((np.random.get_state(), random.getstate()))
    result = run_method(method, "y ~ .", data, rng=None)
    result.plot()
    assert_frame_equal(data, original)
    assert pickle.dumps((np.random.get_state(), random.getstate())) == random_states
    assert (result.diagnostics.n_obs, result.diagnostics.n_dropped) == (N_ROWS - 1, 1)
    assert "1 row dropped" in " ".join(repr(result).split())


@pytest.mark.parametrize("method", SELECTORS)
def test_forced_terms_are_in_every_model(method):
    result = run_method(method, "y ~ .", simulate_data(), force_in=["c", "g"])
    if method == "fence":
        assert all({"c", "g"} <= set(terms) for terms in result.curve()["terms"])
    else:
        forced = result.inclusion().query("term in ['c', 'g']")
        assert list(forced["probability"]) == pytest.approx([1] * len(forced))
        assert forced["above_baseline"].isna().all()
    with pytest.raises(ValueError, match="Did you mean 'g'"):
        run_method(method, "y ~ .", simulate_data(), force_in="G")


@pytest.mark.parametrize("method", SELECTORS)
def test_column_names_are_escaped_in_html(method):
    data = simulate_data().rename(columns={"a": "</script><b>", "b": "RV", "c": "constructor"})
    result = run_method(method, "y ~ .", data)
    assert "</script><b>" in repr(result)
    assert "<b>" not in result._repr_html_()
    assert "</script><b>" not in result.plot().to_html()


@every_method
def test_invalid_arguments_raise_consistent_errors(method):
    for invalid_model, pattern in [(simulate_data(), "DataFrame|data frame"), (None, "None")]:
        with pytest.raises(TypeError, match=pattern):
            run_method(method, invalid_model)
    for keyword, value in [("n_jobs", 0), ("rng", -1), ("family", "cox")]:
        with pytest.raises(ValueError, match=keyword):
            run_method(method, "y ~ .", simulate_data(), **{keyword: value})
    with pytest.raises(ValueError, match="kind must be one of"):
        run_method(method, "y ~ .", simulate_data()).plot("pie")
