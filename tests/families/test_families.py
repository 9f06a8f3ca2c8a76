"""The family classes against statsmodels, and the registry."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import stabviz
from stabviz.exceptions import UnsupportedModelError
from stabviz.families.binomial import Binomial
from stabviz.families.dispersion import FixedDispersionFamily
from stabviz.families.gamma import Gamma
from stabviz.families.gaussian import Gaussian
from stabviz.families.negative_binomial import NegativeBinomial
from stabviz.families.poisson import Poisson
from stabviz.families.registry import resolve_family

FAMILIES = [
    *map(Gaussian, Gaussian.objectives),
    *map(Binomial, Binomial.objectives),
    Poisson(),
    NegativeBinomial(alpha=0.7),
    *map(Gamma, Gamma.objectives),
]
for_each_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.label)


@pytest.mark.filterwarnings("ignore:The .* link function does not respect")
@for_each_family
def test_agrees_with_statsmodels(family):
    rng = np.random.default_rng(0)
    mean, weights = rng.uniform(0.1, 0.9, (2, 50))
    y = family.simulate(mean, rng)
    expected = family.to_statsmodels()
    assert resolve_family(expected) == family
    assert_allclose(family.compute_linear_predictor(mean), expected.link(mean))
    assert_allclose(family.compute_mean(expected.link(mean)), mean)
    assert_allclose(family.unit_variance(mean), expected.variance(mean))
    assert_allclose(family.unit_variance_derivative(mean), expected.variance.deriv(mean), atol=1e-8)
    assert family.compute_deviance(y, mean, weights) == pytest.approx(expected.deviance(y, mean, weights))


@for_each_family
@pytest.mark.parametrize("dispersion", [1.0, 2.5])
def test_simulation_has_the_specified_mean_and_variance(family, dispersion):
    size = {"trials" if family.accepts_trials else "weights": 8}
    y = family.simulate(np.full(100_000, 0.4), np.random.default_rng(1), dispersion=dispersion, **size)
    assert y.mean() == pytest.approx(0.4, rel=0.02)
    assert y.var() == pytest.approx(dispersion * family.unit_variance(0.4) / 8, rel=0.03)


def test_resolves_names_and_aliases():
    assert resolve_family("Logistic") == resolve_family("BINOMIAL") == resolve_family(sm.families.Binomial)
    assert resolve_family("Quasi-Poisson") == Poisson(quasi=True)
    assert resolve_family("NegativeBinomial") == resolve_family("negative binomial") == resolve_family("nb")
    with pytest.raises(ValueError, match="Did you mean 'poisson'"):
        resolve_family("poison")


def test_families_are_hashable_comparable_and_picklable():
    copies = pickle.loads(pickle.dumps(FAMILIES))
    assert copies == FAMILIES
    assert len({*FAMILIES, *copies}) == len(FAMILIES)
    assert NegativeBinomial(alpha=0.5) != NegativeBinomial(alpha=0.7)
    assert [family.alpha for family in copies if family.alpha] == [0.7]


def test_rejects_a_subclass_without_its_methods():
    class Incomplete(FixedDispersionFamily):
        name = "incomplete"

    with pytest.raises(TypeError, match="unit_deviance"):
        Incomplete("log")


def test_rejects_a_subclass_without_a_class_attribute(monkeypatch):
    monkeypatch.delattr(Poisson, "metric_names")
    with pytest.raises(TypeError, match="metric_names"):
        Poisson()


def test_rejects_an_unsupported_link_or_quasi_variant():
    with pytest.raises(UnsupportedModelError, match="'logit' link"):
        Poisson("logit")
    with pytest.raises(UnsupportedModelError, match="quasi"):
        Gamma(quasi=True)


@pytest.mark.parametrize("has_outlier", [False, True])
def test_negative_binomial_alpha_maximizes_the_likelihood(has_outlier):
    rng = np.random.default_rng(2)
    x = rng.normal(size=200)
    y = NegativeBinomial(alpha=0.5).simulate(np.exp(1 + x), rng)
    if has_outlier:
        y[0] = 1e6

    def compute_loss(parameters):
        intercept, slope, log_alpha = parameters
        success_probability = 1 / (1 + np.exp(log_alpha + intercept + slope * x))
        return -stats.nbinom.logpmf(y, np.exp(-log_alpha), success_probability).sum()

    optimum = optimize.minimize(compute_loss, [5, 0, 0], method="Nelder-Mead", tol=1e-9)
    design = stabviz.design("y ~ x", pd.DataFrame({"x": x, "y": y}), family="negative_binomial")
    assert design.family.alpha == pytest.approx(np.exp(optimum.x[2]), rel=1e-4)
