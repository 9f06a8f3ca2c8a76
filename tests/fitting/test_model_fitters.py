"""Each `ModelFitter` against independent refits, and a fitter defined outside the package."""

import numpy as np
import pytest
import reference
import statsmodels.api as sm

import stabviz
from stabviz.exceptions import ApproximateSearchWarning, PerfectPredictionWarning
from stabviz.fitting.estimates import estimate_coefficients
from stabviz.fitting.factory import create_fitter
from stabviz.fitting.least_squares_fitter import LeastSquaresFitter
from stabviz.fitting.orthogonal_design import build_full_model, build_orthogonal_design
from stabviz.search import planning
from stabviz.search.exact import list_models

FAMILIES = ["gaussian", "logit", "poisson", "gamma_log"]


class KnownDispersionFitter(LeastSquaresFitter):
    profiles_dispersion = False
    fixed_dispersion = 0.005
    estimates_dispersion = False
    has_f_tests = False

    def compute_loss(self, deviance):
        return deviance / self.fixed_dispersion

    def compute_loss_slope(self, deviance):
        return np.full_like(deviance, 1 / self.fixed_dispersion)


def get_term_names(design, problem, model):
    return tuple(np.array(design.term_names)[problem.compute_inclusion_mask(model)])


@pytest.mark.parametrize("family", FAMILIES)
def test_losses_match_refits(family):
    design = reference.create_random_design(1, family)
    problem = build_orthogonal_design(design)
    fitter = create_fitter(design, problem)
    weights = np.random.default_rng(0).exponential(size=design.n_rows)
    models = list_models(problem.space, problem.max_free, np.inf)
    deviances = fitter.compute_deviances(models, weights)
    expected = [
        reference.compute_loss(design, get_term_names(design, problem, model), weights) for model in models
    ]
    assert np.ptp(fitter.compute_loss(deviances) - expected) < 1e-5
    step = 1e-6 * deviances
    slopes = (fitter.compute_loss(deviances + step) - fitter.compute_loss(deviances - step)) / (2 * step)
    np.testing.assert_allclose(fitter.compute_loss_slope(deviances), slopes, rtol=1e-6)


@pytest.mark.parametrize("forced", [(), (0, 1)])
@pytest.mark.parametrize("family", FAMILIES)
def test_full_coefficients_match_statsmodels(family, forced):
    design = reference.create_random_design(1, family)
    problem = build_orthogonal_design(design, forced)
    fitter = create_fitter(design, problem)
    X = sm.add_constant(design.X)
    model = sm.GLM(design.y, X, design.family.to_statsmodels(), design.offset, var_weights=design.weights)
    expected = model.fit(tol=1e-12).params
    actual = problem.transform @ fitter.convert_to_response_scale(fitter.fit_full_coefficients())
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    slopes = estimate_coefficients(fitter, build_full_model(problem), np.ones((1, design.n_rows)))[0]
    np.testing.assert_allclose(slopes, expected[1:], atol=1e-5)


@pytest.mark.parametrize("search", ["exact", "approximate"])
def test_searches_use_the_loss_of_a_subclass(search):
    design = reference.create_random_design(3)
    problem = build_orthogonal_design(design)
    fitter = KnownDispersionFitter(problem, exact_fit_deviance=0.0, loss_offset=0.0)
    intervals = planning.plan_search(fitter, search, 1)[1].intervals
    sizes = reference.list_allowed_models(design)
    dispersion = fitter.fixed_dispersion * problem.response_scale**2
    losses = {names: reference.compute_deviance(design, names) / dispersion for names in sizes}
    for penalty in (0.1, 1.0, 4.0, 20.0):
        (model,) = intervals.model[intervals.contains_penalty(penalty)]
        assert get_term_names(design, problem, model) == reference.select_model(losses, sizes, penalty)


def test_estimator_warns_of_separation_with_the_column_name():
    X = np.random.default_rng(0).normal(size=(80, 2))
    with pytest.warns(PerfectPredictionWarning, match="'x1'"):
        stabviz.SelectionClassifier().fit(X, X[:, 1] > 0)


def test_compare_is_not_exact_after_an_approximate_search(monkeypatch):
    design = reference.create_random_design(0)
    options = {"candidates": {"BIC": stabviz.SelectionRegressor()}, "n_repeats": 1, "rng": 0, "n_jobs": 1}
    assert stabviz.compare(design, **options).diagnostics.exact
    monkeypatch.setattr(planning, "MAX_TERMS", 0)
    monkeypatch.setattr(planning, "_MAX_LISTED_MODELS", 0)
    with pytest.warns(ApproximateSearchWarning):
        assert not stabviz.compare(design, **options).diagnostics.exact
