"""The example data sets and the simulator."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from stabviz import datasets, design
from stabviz.fitting.refit import refit


def test_diabetes_is_in_original_units():
    first = datasets.diabetes().iloc[0]
    assert first[["age", "bmi", "glu", "progression"]].tolist() == [59, 32.1, 87, 151]


def test_affairs_has_factors():
    model_design = design("affair ~ .", datasets.affairs(), family="binomial")
    assert [len(term.columns) for term in model_design.terms] == [1, 1, 1, 1, 1, 3, 5, 5]


def test_loyalty_matters_for_claims_only_without_the_offset():
    data = datasets.claims()

    def compute_p_values(offset):
        model_design = design("claims ~ . - years", data, family="poisson", offset=offset)
        return refit(model_design, model_design.term_names).pvalues

    assert compute_p_values(None)["loyalty"] < 1e-6
    assert compute_p_values(np.log(data["years"]))["loyalty"] > 0.1
    assert compute_p_values(np.log(data["years"]))[["driver_age", "power"]].max() < 0.001


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "negative_binomial", "gamma"])
def test_simulated_data_follow_their_coefficients(family):
    data = datasets.simulate(3000, 8, family=family, rng=1)
    assert_frame_equal(data, datasets.simulate(3000, 8, family=family, rng=1))
    model_design = design("y ~ .", data, family=family)
    fit = refit(model_design, model_design.term_names)
    expected = [data.attrs["coefficients"].get(name, 0) for name in fit.params.index]
    assert (np.abs(fit.params - expected) < 4 * fit.bse).all()


@pytest.mark.parametrize(("structure", "expected"), [("autoregressive", 0.49), ("equal", 0.7)])
def test_simulated_correlation(structure, expected):
    data = datasets.simulate(20_000, 4, correlation=0.7, structure=structure, n_active=0, rng=2)
    assert data["x1"].corr(data["x3"]) == pytest.approx(expected, abs=0.02)
