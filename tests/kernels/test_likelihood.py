"""The families' compiled derivatives against statsmodels and finite differences."""

import numba
import numpy as np
import pytest
import reference

from stabviz.families.binomial import Binomial
from stabviz.kernels.objectives.likelihood import evaluate_likelihood


@numba.njit
def compute_derivatives(likelihood, w, eta):
    score = np.empty(eta.size)
    curvature = np.empty(eta.size)
    return evaluate_likelihood(likelihood, w, eta, score, curvature), score, curvature


@pytest.mark.parametrize("name", reference.FAMILIES)
def test_deviance_and_derivatives(name):
    design = reference.create_random_design(0, name)
    rng = np.random.default_rng(1)
    family = design.family
    w = rng.exponential(size=design.n_rows)
    eta = rng.uniform(0.2 if family.link in ("inverse", "identity") else -3, 2, design.n_rows)
    likelihood = family.create_likelihood(design.y)
    deviance, score, curvature = compute_derivatives(likelihood, w, eta)

    def compute_row_deviances(eta):
        return w * family.to_statsmodels().resid_dev(design.y, family.compute_mean(eta)) ** 2

    step = 1e-4
    assert deviance == pytest.approx(compute_row_deviances(eta).sum(), rel=1e-11)
    np.testing.assert_allclose(
        score,
        (compute_row_deviances(eta - step) - compute_row_deviances(eta + step)) / (4 * step),
        1e-5,
        1e-7,
    )
    if name not in ("gamma_identity", "gaussian_log", "gaussian_inverse"):
        second_difference = (
            compute_row_deviances(eta - step)
            - 2 * compute_row_deviances(eta)
            + compute_row_deviances(eta + step)
        ) / (2 * step**2)
        np.testing.assert_allclose(curvature, second_difference, 1e-3, 1e-4)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_extreme_predictors_stay_finite(link):
    y = np.array([0.0, 1, 0, 1])
    eta = np.array([-900.0, 900, -40, 40])
    deviance, score, curvature = compute_derivatives(Binomial(link).create_likelihood(y), np.ones(4), eta)
    assert deviance == pytest.approx(0, abs=1e-12)
    assert np.isfinite([score, curvature]).all()
