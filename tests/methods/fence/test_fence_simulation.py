"""The reduced simulations have the same distribution as simulating every observation."""

import numpy as np
import pandas as pd
import pytest
import reference
from scipy.stats import ks_2samp

import stabviz
from stabviz.fitting.factory import create_fitter
from stabviz.fitting.orthogonal_design import build_orthogonal_design
from stabviz.methods.fence.simulation import create_simulations
from stabviz.search.planning import plan_search


def simulate_loglik_differences(design, n_simulations):
    fitter = create_fitter(design, build_orthogonal_design(design))
    simulations = create_simulations(fitter, None, seed=1)
    search = plan_search(simulations.create_fitter(0), "exact", n_simulations)[0]
    return simulations.search_batch(search, 0, n_simulations, 1).loglik_differences[:, :-1, 0]


def assert_same_distribution(first, second):
    assert min(ks_2samp(a, b, method="asymp").pvalue for a, b in zip(first.T, second.T, strict=True)) > 1e-3


def test_gram_factor_simulations_match_simulated_rows():
    rng = np.random.default_rng(0)
    n_rows = 9
    X = rng.normal(size=(n_rows, 2)) + rng.normal(size=(n_rows, 1))
    weights = rng.uniform(1, 9, n_rows)
    offset = rng.random(n_rows)
    data = pd.DataFrame(X, columns=["a", "b"]).assign(
        y=X[:, 0] + offset + rng.normal(size=n_rows) / weights**0.5
    )
    columns = np.column_stack([np.ones(n_rows), X]) * np.sqrt(weights)[:, None]
    coef, (rss,), *_ = np.linalg.lstsq(columns, (data["y"] - offset) * np.sqrt(weights))
    expected = []
    for _ in range(3000):
        y = columns @ coef + np.sqrt(rss / (n_rows - 3)) * rng.normal(size=n_rows)
        all_columns = np.column_stack([columns, rng.normal(size=n_rows)])
        subsets_by_size = [[()], [(1,), (2,), (3,)], [(1, 2), (1, 3), (2, 3)], [(1, 2, 3)]]
        min_rss = [
            min(np.linalg.lstsq(all_columns[:, [0, *subset]], y)[1][0] for subset in subsets)
            for subsets in subsets_by_size
        ]
        expected.append(n_rows / 2 * np.log(np.array(min_rss[:-1]) / min_rss[-1]))
    design = stabviz.design("y ~ a + b", data, weights=weights, offset=offset)
    assert_same_distribution(simulate_loglik_differences(design, 3000), np.array(expected))


@pytest.mark.parametrize(
    "family", ["gaussian", "logit", "probit", "poisson", "negative_binomial", "gamma_log", "gaussian_log"]
)
def test_counted_row_simulations_match_expanded_rows(family):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(12, 2)), columns=["a", "b"])
    if family in ("logit", "probit"):
        data["y"] = np.arange(12) % 2
    else:
        data["y"] = rng.poisson(np.exp(2 + 0.1 * data["a"])) + 1
    counts = rng.integers(40, 80, 12)
    family = reference.FAMILIES[family]()
    counted = stabviz.design("y ~ .", data, family=family, weights=counts, weight_type="frequency")
    expanded = stabviz.design("y ~ .", data.loc[data.index.repeat(counts)], family=family)
    assert_same_distribution(
        simulate_loglik_differences(counted, 400), simulate_loglik_differences(expanded, 400)
    )


@pytest.mark.parametrize("family", ["logit", "poisson", "negative_binomial", "gamma_log", "gaussian_log"])
def test_the_noise_column_likelihood_ratio_is_chi_squared(family):
    rng = np.random.default_rng(2)
    x, offset = rng.normal(size=(2, 400)) / 2
    y = rng.binomial(1, 1 / (1 + np.exp(-2 * x - offset)))
    y = y if family == "logit" else rng.poisson(np.exp(3 + x + offset)) + 1
    design = stabviz.design(
        "y ~ x", pd.DataFrame({"x": x, "y": y}), family=reference.FAMILIES[family](), offset=offset
    )
    assert_same_distribution(2 * simulate_loglik_differences(design, 400)[:, 1:], rng.chisquare(1, (4000, 1)))
