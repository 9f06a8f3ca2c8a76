"""Separation, exact fits, failed fits and constant responses, in every method."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import stabviz
from stabviz.exceptions import ConvergenceError, UnsupportedModelError
from stabviz.fitting.factory import create_fitter
from stabviz.fitting.glm_fitter import GlmFitter
from stabviz.fitting.orthogonal_design import unpack_models

pytestmark = pytest.mark.filterwarnings("ignore::stabviz.StabvizWarning")

OPTIONS = {"rng": 1, "n_jobs": 1}
METHODS = {
    "vis": partial(stabviz.vis, n_resamples=20, **OPTIONS),
    "lasso": partial(stabviz.bootstrap_lasso, n_resamples=20, **OPTIONS),
    "bma": partial(stabviz.bma, **OPTIONS),
    "fence": partial(stabviz.fence, cutoff=2),
    "adaptive_fence": partial(stabviz.adaptive_fence, n_resamples=20, **OPTIONS),
}
# For each case: the family, and the response as a function of the perfect predictor.
PERFECT_RESPONSES = {
    "logit": ("binomial", lambda x: 1 * (x > 2)),
    "probit": ("probit", lambda x: 1 * (x > 2)),
    "cloglog": ("cloglog", lambda x: 1 * (x > 2)),
    "quasibinomial": ("quasibinomial", lambda x: 1 * (x > 2)),
    "linear": ("gaussian", lambda x: 3 - 2 * x),
    "gaussian_log": (sm.families.Gaussian(sm.families.links.Log()), np.exp),
    "gamma": ("gamma", np.exp),
    "gamma_unit_mean": ("gamma", lambda x: np.exp(x - x.mean() - 1)),
    "gamma_inverse": (sm.families.Gamma(), lambda x: 1 / x),
    "poisson": ("poisson", lambda x: np.rint(np.exp(x))),
    "quasipoisson": ("quasipoisson", lambda x: np.rint(np.exp(x))),
}


def simulate_predictors(row_count=120, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=list("abc"))
    return data.assign(site=rng.choice(list("pqr"), row_count), x=np.log(rng.integers(2, 30, row_count)))


def build_perfect_design(case, row_count=120):
    family, compute_response = PERFECT_RESPONSES[case]
    data = simulate_predictors(row_count)
    return stabviz.design("y ~ a + b + site + x", data.assign(y=compute_response(data.x)), family=family)


def find_named_terms(result):
    text = " ".join(result.diagnostics.warnings)
    return [name for name in result.design.term_names if repr(name) in text]


@pytest.mark.parametrize("search", ["exact", "approximate", "forward", "backward"])
@pytest.mark.parametrize("case", PERFECT_RESPONSES)
def test_vis_selects_only_the_perfect_predictor(case, search):
    result = METHODS["vis"](build_perfect_design(case), search=search)
    assert result.diagnostics.n_failed == 0
    assert find_named_terms(result) == ["x"]
    for penalty in ("aic", "bic"):
        assert list(result.inclusion(penalty).probability) == [0, 0, 0, 1]
        assert list(result.inclusion(penalty).above_baseline) == [False, False, False, True]
        assert result.baseline(penalty).upper.item() == 0


@pytest.mark.parametrize("case", ["logit", "linear", "gamma", "poisson"])
def test_large_sample_baseline_gains_nothing_beside_a_perfect_predictor(case):
    result = METHODS["vis"](build_perfect_design(case, row_count=2_000))
    assert list(result.inclusion("aic").above_baseline) == [False, False, False, True]
    assert result.baseline("aic").upper.item() == 0


@pytest.mark.parametrize("search", ["exact", "mcmc"])
@pytest.mark.parametrize("case", PERFECT_RESPONSES)
def test_bma_weights_exact_fits_by_their_size_alone(case, search):
    design = build_perfect_design(case)
    result = METHODS["bma"](design, prior="bic", model_prior="uniform", search=search)
    odds = design.n_obs ** (-np.array([1, 1, 2]) / 2)
    np.testing.assert_allclose(result.inclusion().probability, [*odds / (1 + odds), 1], atol=1e-4)
    assert list(result.inclusion().above_baseline) == [False, False, False, True]
    assert result.diagnostics.n_failed == 0
    assert find_named_terms(result) == ["x"]


@pytest.mark.parametrize("case", PERFECT_RESPONSES)
def test_lasso_finds_the_perfect_predictor_above_noise(case):
    result = METHODS["lasso"](build_perfect_design(case))
    assert result.diagnostics.n_failed == 0
    assert find_named_terms(result) == ["x"]
    assert result.inclusion("min").above_baseline.iloc[-1]


@pytest.mark.parametrize("case", PERFECT_RESPONSES)
def test_fence_selects_only_the_perfect_predictor(case):
    result = METHODS["fence"](build_perfect_design(case))
    assert result.selected == ("x",)
    assert find_named_terms(result) == ["x"]


@pytest.mark.parametrize("case", ["linear", "gaussian_log", "gamma", "gamma_inverse"])
def test_adaptive_fence_refuses_to_simulate_from_an_exact_fit(case):
    with pytest.raises(UnsupportedModelError, match=r"exactly.*'x'"):
        METHODS["adaptive_fence"](build_perfect_design(case))


@pytest.mark.parametrize("case", ["logit", "probit", "cloglog"])
def test_adaptive_fence_selects_only_the_separating_term(case):
    assert METHODS["adaptive_fence"](build_perfect_design(case)).selected == ("x",)


@pytest.mark.parametrize("case", ["gaussian_log", "gamma", "poisson"])
def test_coefficients_of_an_exact_fit_are_the_true_ones(case):
    result = METHODS["vis"](build_perfect_design(case))
    row = result.coefficients("bic").set_index("column").loc["x"]
    np.testing.assert_allclose(row[["lower", "upper"]].astype(float), 1, rtol=1e-6)
    assert row.n_not_finite == 0
    assert result.ranks().set_index("term").mean_rank["x"] == 4


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("formula", "compute_response", "expected"),
    [
        ("y ~ a + b + site", lambda data: (data.c > 0) & (data.site != "q"), ["site"]),
        ("y ~ a + b + c + site", lambda data: data.a + data.c > 0, ["a", "c"]),
        ("y ~ a * b + x", lambda data: data.a > 0, ["a"]),
        ("y ~ a * b + x", lambda data: data.a * data.b > 0, ["a:b"]),
        ("y ~ a + x + I(np.exp(x))", lambda data: data.x > 2, ["x", "I(np.exp(x))"]),
    ],
    ids=["level_without_events", "jointly", "parent", "interaction", "each_alone"],
)
def test_separation_warning_names_the_separating_terms(method, formula, compute_response, expected):
    data = simulate_predictors()
    result = METHODS[method](formula, data.assign(y=compute_response(data)), family="binomial")
    assert find_named_terms(result) == expected


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("family", ["binomial", "probit", "cloglog"])
@pytest.mark.parametrize("outcome", [False, True])
def test_separation_is_detected_in_both_tails_of_every_link(method, family, outcome):
    data = simulate_predictors()
    data["y"] = data.c > 0
    assert find_named_terms(METHODS[method]("y ~ a + site", data, family=family)) == []
    data.loc[data.site == "q", "y"] = outcome
    assert find_named_terms(METHODS[method]("y ~ a + site", data, family=family)) == ["site"]


@pytest.mark.parametrize("method", ["vis", "lasso"])
def test_separation_in_resamples_alone_is_named(method):
    data = simulate_predictors()
    data["y"] = (data.c > 0) & (data.site != "q")
    only_event = data.index[data.site == "q"][0]
    data.loc[only_event, "y"] = True
    weights = np.ones((6, 120))
    weights[[2, 4], only_event] = 0
    result = METHODS[method]("y ~ a + site", data, family="binomial", force_in="site", resampling=weights)
    assert result.diagnostics.n_separated == 2
    assert find_named_terms(result) == ["site"]


def test_noise_that_completes_a_separation_by_chance_stays_noise():
    is_above_baseline = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(60, 8))).add_prefix("x")
        data["y"] = 5 * (data.x0 + data.x1) + rng.logistic(size=60) > 0
        result = METHODS["vis"]("y ~ .", data, family="binomial")
        is_above_baseline.append(result.inclusion("bic").above_baseline[2:])
    assert np.mean(is_above_baseline) < 0.09


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_a_nearly_exact_fit_still_finds_a_tiny_effect(family):
    data = simulate_predictors()
    predictor = data.x + 1e-4 * (data.a + data.c)
    data["y"] = np.exp(predictor) if family == "gamma" else predictor
    result = METHODS["bma"]("y ~ a + b + x", data, family=family, prior="bic")
    linear = METHODS["bma"]("y ~ a + b + x", data.assign(y=data.a + data.c), prior="bic", force_in="x")
    assert not result.diagnostics.warnings
    assert result.inclusion().probability[0] > 0.999
    losses = METHODS["vis"](result.design).subsets().set_index("terms").loss
    expected = METHODS["vis"](linear.design).subsets().set_index("terms").loss
    models = [("x",), ("a", "x"), ("a", "b", "x")]
    np.testing.assert_allclose(np.diff(losses[models]), np.diff(expected[models]), atol=0.01)


@pytest.mark.parametrize("search", ["exact", "approximate", "forward", "backward", None])
@pytest.mark.parametrize("family", ["binomial", "poisson", "quasipoisson", "gaussian", "gamma"])
def test_a_resample_with_a_constant_response_fails(family, search):
    data = simulate_predictors(40)
    data["y"] = data.a.rank().isin([40, 39, 38, 34]) + (1 if family == "gamma" else 0)
    weights = np.random.default_rng(0).exponential(size=(12, 40))
    weights[:5, data.y > data.y.min()] = 0
    method = METHODS["lasso"] if search is None else partial(METHODS["vis"], search=search)
    result = method("y ~ a + b", data, family=family, resampling=weights)
    expected = method("y ~ a + b", data, family=family, resampling=weights[5:])
    assert result.diagnostics.n_failed == 5
    np.testing.assert_array_equal(result.inclusion().probability, expected.inclusion().probability)
    if search is not None:
        pd.testing.assert_frame_equal(result.ranks(), expected.ranks())


def test_a_simulation_with_one_class_fails():
    data = simulate_predictors(100).assign(y=np.arange(100) == 7)
    result = METHODS["adaptive_fence"]("y ~ a", data, family="binomial", n_resamples=300)
    # The fitted probabilities sum to 1, so the number of events is nearly Poisson with mean 1.
    assert result.diagnostics.n_failed / 300 == pytest.approx(np.exp(-1), abs=0.08)


@pytest.fixture
def counts():
    data = simulate_predictors()
    data["y"] = np.random.default_rng(1).poisson(np.exp(1 + 0.6 * data.a))
    return stabviz.design("y ~ a + b + c", data, family="poisson")


def inject_fit_failure(monkeypatch, failing_model):
    fit_models = GlmFitter.fit_models

    def fit_with_failure(self, workspace, models, weights, quadratic):
        deviances, coefficients, quadratic = fit_models(self, workspace, models, weights, quadratic)
        deviances[(unpack_models(models, 3) == failing_model).all(axis=1)] = np.nan
        return deviances, coefficients, quadratic

    monkeypatch.setattr(GlmFitter, "fit_models", fit_with_failure)


@pytest.mark.parametrize("failing_model", [[1, 1, 1], [1, 0, 0], [1, 0, 1]])
def test_bma_raises_if_a_model_that_could_matter_fails(counts, monkeypatch, failing_model):
    inject_fit_failure(monkeypatch, failing_model)
    with pytest.raises(ConvergenceError, match="did not converge"):
        METHODS["bma"](counts)


def test_bma_omits_a_failed_model_of_negligible_probability(counts, monkeypatch):
    expected = METHODS["bma"](counts).inclusion().probability
    inject_fit_failure(monkeypatch, [0, 1, 0])
    result = METHODS["bma"](counts)
    assert result.diagnostics.n_failed == 1
    np.testing.assert_allclose(result.inclusion().probability, expected)


@pytest.mark.parametrize("occam_window", [None, 20])
def test_sampler_raises_if_models_that_could_matter_fail(counts, monkeypatch, occam_window):
    def build_failing_fitter(design, problem):
        # Fits start from the full model's quadratic and fall back on the cold start. With a NaN in the
        # last column, both fail for every model that includes it.
        fitter = create_fitter(design, problem)
        Xt = fitter.glm.Xt.copy()
        Xt[-1, 0] = np.nan
        return replace(fitter, glm=replace(fitter.glm, Xt=Xt))

    monkeypatch.setattr("stabviz.methods.bma.api.create_fitter", build_failing_fitter)
    with pytest.raises(ConvergenceError, match="did not converge for"):
        METHODS["bma"](counts, search="mcmc", occam_window=occam_window)


@pytest.mark.parametrize("scale", [1 / 120, 0.5, 100])
def test_the_scale_of_given_weights_changes_nothing(counts, scale):
    weights = 120 * np.random.default_rng(1).dirichlet(np.ones(120), 20)
    actual = METHODS["vis"](counts, resampling=scale * weights).inclusion("bic")
    assert actual.probability[0] == 1
    pd.testing.assert_frame_equal(actual, METHODS["vis"](counts, resampling=weights).inclusion("bic"))


def has_overdispersion_warning(method, design):
    return any("overdispersed" in message for message in METHODS[method](design).diagnostics.warnings)


@pytest.mark.parametrize("method", ["vis", "lasso", "bma", "fence"])
@pytest.mark.parametrize("max_events", [1, 2])
def test_events_that_end_the_exposure_are_not_overdispersed(method, max_events):
    rng = np.random.default_rng(2)
    x = rng.normal(size=2_000)
    event_times = rng.exponential(np.exp(-0.5 * x), (max_events, 2_000)).cumsum(axis=0)
    data = {"x": x, "y": (event_times < 0.5).sum(axis=0), "time": np.minimum(event_times[-1], 0.5)}
    data["time"][np.argmax(data["y"] == 1)] = 1e-4
    design = stabviz.design("y ~ x", data, family="poisson", exposure="time")
    assert not has_overdispersion_warning(method, design)


@pytest.mark.parametrize("method", ["vis", "lasso", "bma", "fence"])
def test_sparse_counts_that_cluster_are_overdispersed(method):
    rng = np.random.default_rng(2)
    data = {"x": rng.normal(size=2_000), "y": rng.poisson(rng.gamma(0.2, 1, 2_000))}
    assert has_overdispersion_warning(method, stabviz.design("y ~ x", data, family="poisson"))
