"""The Tweedie family against statsmodels, and in every analysis."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

import stabviz
from stabviz.exceptions import UnsupportedModelError
from stabviz.families.tweedie import Tweedie
from stabviz.fitting.refit import refit
from stabviz.kernels.objectives.likelihood import evaluate_likelihood

POWER = 1.4
FAMILY = Tweedie(power=POWER)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 4)), columns=list("abcd"))
    mean = np.exp(0.5 + 0.6 * frame["a"] - 0.5 * frame["b"])
    return frame.assign(y=FAMILY.simulate(mean, rng, dispersion=2.0))


def fit_glm(data, terms="abcd"):
    formula = "y ~ " + " + ".join(["1", *terms])
    return smf.glm(formula, data, family=sm.families.Tweedie(var_power=POWER)).fit(tol=1e-12)


@pytest.fixture(scope="module")
def design(data):
    return stabviz.design(fit_glm(data))


def test_every_interface_gives_the_same_family(data, design):
    from_formula = stabviz.design("y ~ .", data, family=sm.families.Tweedie(var_power=POWER))
    from_sklearn = stabviz.design(TweedieRegressor(power=POWER), data, "y")
    assert design.family == from_formula.family == from_sklearn.family == FAMILY


def test_rejects_invalid_input(data):
    for power in (1, 2, 3):
        with pytest.raises(UnsupportedModelError, match="var_power"):
            stabviz.design("y ~ .", data, family=sm.families.Tweedie(var_power=power))
    with pytest.raises(ValueError, match=r"families\.Tweedie"):
        stabviz.design("y ~ .", data, family="tweedie")
    with pytest.raises(ValueError, match="out of range"):
        stabviz.design("y ~ .", data.assign(y=data["y"] - 1), family=FAMILY)


def test_objective_matches_the_deviance_and_its_finite_differences(data):
    y = data["y"].to_numpy()
    eta, weights = np.random.default_rng(1).uniform(0.1, 2, (2, len(y)))
    score, curvature = np.empty((2, len(y)))
    deviance = evaluate_likelihood(FAMILY.create_likelihood(y), weights, eta, score, curvature)
    expected = weights.sum() * mean_tweedie_deviance(y, np.exp(eta), sample_weight=weights, power=POWER)
    assert deviance == pytest.approx(expected, rel=1e-11)
    step = 1e-3
    below, center, above = (weights * FAMILY.unit_deviance(y, np.exp(eta + h)) / 2 for h in (-step, 0, step))
    assert_allclose(score, (below - above) / (2 * step), atol=1e-5)
    assert_allclose(curvature, (below - 2 * center + above) / step**2, rtol=1e-5)


def test_simulation_has_the_specified_moments_and_zeros():
    y = FAMILY.simulate(np.full(200_000, 0.4), np.random.default_rng(1), dispersion=3.0, weights=2)
    assert y.mean() == pytest.approx(0.4, rel=0.02)
    assert y.var() == pytest.approx(1.5 * 0.4**POWER, rel=0.03)
    assert np.mean(y == 0) == pytest.approx(np.exp(-(0.4 ** (2 - POWER)) / (1.5 * (2 - POWER))), rel=0.01)


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_vis_loss_is_the_scaled_deviance_in_any_unit(data, unit):
    result = stabviz.vis("y ~ .", data.assign(y=unit * data["y"]), family=FAMILY, n_resamples=10, rng=1)
    subsets = result.subsets()
    expected = [fit_glm(data, terms).deviance / fit_glm(data).scale for terms in subsets["terms"]]
    assert_allclose(subsets["loss"], expected, rtol=1e-5)


@pytest.mark.parametrize("method", [stabviz.bootstrap_lasso, stabviz.bma])
def test_inclusion_ranks_the_active_terms_first(design, method):
    probability = method(design, rng=1).inclusion().groupby("term")["probability"].mean()
    assert probability[["a", "b"]].min() > max(0.9, probability[["c", "d"]].max())


def test_fences_select_the_active_terms(design):
    assert stabviz.fence(design, cutoff=5).selected == ("a", "b")
    assert stabviz.adaptive_fence(design, rng=1).selected == ("a", "b")


def test_compare_ranks_by_deviance(design):
    result = stabviz.compare(design, cv=2, rng=1)
    deviance = result.summary("deviance").set_index("candidate")["value"]
    assert result.metrics[0] == "deviance"
    assert deviance[["all terms", "lasso", "random forest"]].max() < deviance["no terms"]


def test_report_names_the_family(design, tmp_path):
    stabviz.report(design, rng=1).save(tmp_path / "report.html")
    assert "Tweedie (power 1.4)" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_refit_matches_statsmodels(data, design):
    actual = refit(design, ["a", "b"])
    expected = fit_glm(data, "ab")
    assert_allclose(actual.params, expected.params, rtol=1e-5)
    assert_allclose(actual.bse, expected.bse, rtol=1e-5)
