"""`ResampleFits` against a weighted statsmodels fit of each resample."""

import numpy as np
import pytest
import statsmodels.api as sm

import stabviz
from stabviz.datasets import simulate

WEIGHTS = np.random.default_rng(0).exponential(size=(6, 120))
OPTIONS = {"resampling": WEIGHTS, "redundant": False, "n_jobs": 1}


@pytest.mark.parametrize("formula", ["y ~ x0 * x1 + x2", "y ~ 0 + x0 + x1 + x2"])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_subset_fits_match_weighted_statsmodels_fits(family, formula):
    data = simulate(120, 3, family=family, rng=1).assign(shift=np.linspace(-0.3, 0.3, 120))
    design = stabviz.design(formula, data, family=family, offset="shift")
    result = stabviz.vis(design, force_in="x0", **OPTIONS)
    fits = result.get_resample_fits("aic")
    masks = result.selection_record.get_inclusion_mask(fits.penalty, np.arange(len(design.terms)))
    predictions = fits.predict()
    n_intercepts = int(design.intercept)
    for index, (weights, mask) in enumerate(zip(WEIGHTS, masks, strict=True)):
        X = np.column_stack([np.ones((120, n_intercepts)), design.X[:, mask]])
        model = sm.GLM(design.y, X, design.family.to_statsmodels(), offset=design.offset, var_weights=weights)
        expected = model.fit(tol=1e-12)
        assert fits.intercepts[index] == pytest.approx(expected.params[:n_intercepts].sum(), abs=1e-6)
        np.testing.assert_allclose(fits.coefficients[index, mask], expected.params[n_intercepts:], atol=1e-6)
        np.testing.assert_allclose(fits.coefficients[index, ~mask], 0, atol=1e-12)
        np.testing.assert_allclose(predictions[index], expected.mu, rtol=1e-5)
    np.testing.assert_allclose(fits.predict(data[:5]), predictions[:, :5])


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_lasso_fits_at_a_negligible_penalty_match_weighted_statsmodels_fits(family):
    design = stabviz.design("y ~ .", simulate(120, 3, family=family, rng=1), family=family)
    fits = stabviz.bootstrap_lasso(design, penalties=[0.1, 1e-6], **OPTIONS).get_resample_fits(1e-6)
    for index, weights in enumerate(WEIGHTS):
        model = sm.GLM(
            design.y, sm.add_constant(design.X), design.family.to_statsmodels(), var_weights=weights
        )
        expected = model.fit()
        actual = [fits.intercepts[index], *fits.coefficients[index]]
        np.testing.assert_allclose(actual, expected.params, atol=1e-3)
        np.testing.assert_allclose(fits.predict()[index], expected.mu, atol=1e-3)


@pytest.mark.filterwarnings("ignore::stabviz.StabvizWarning")
def test_an_unidentified_slope_makes_the_intercept_and_predictions_missing():
    data = simulate(120, 2, rng=1).assign(rare=np.arange(120) < 3)
    weights = WEIGHTS.copy()
    weights[0, :3] = 0
    result = stabviz.vis("y ~ x0 + rare", data, force_in="rare", **OPTIONS | {"resampling": weights})
    fits = result.get_resample_fits(0)
    expected = np.arange(len(weights)) == 0
    np.testing.assert_array_equal(np.isnan(fits.coefficients).any(axis=1), expected)
    np.testing.assert_array_equal(np.isnan(fits.intercepts), expected)
    np.testing.assert_array_equal(np.isnan(fits.predict()).all(axis=1), expected)


@pytest.mark.filterwarnings("ignore::stabviz.StabvizWarning")
def test_separated_fits_have_infinite_estimates_and_finite_predictions():
    data = simulate(120, 2, family="binomial", rng=1)
    data["marker"] = data["y"] * (data.index % 4 == 0) * 1.0
    fits = stabviz.vis("y ~ x0 + marker", data, family="binomial", **OPTIONS).get_resample_fits(0)
    assert (fits.estimates[:, 1] == np.inf).all()
    assert np.isfinite(fits.predict()).all()
    np.testing.assert_allclose(fits.predict()[:, data["marker"] == 1], 1, atol=1e-4)
