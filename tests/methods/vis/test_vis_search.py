"""Every search against brute-force refits."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import reference

import stabviz
from stabviz.fitting.factory import create_fitter
from stabviz.fitting.orthogonal_design import build_orthogonal_design
from stabviz.kernels.subsets import glm_tree
from stabviz.search.exact import list_models
from stabviz.search.subset_search import Search

PENALTIES = [0.0, 0.4, 2.0, 5.0, 11.0]


def draw_weights(design, seed, n_resamples=3):
    weights = np.random.default_rng(seed).exponential(size=(n_resamples, design.n_rows))
    return weights / weights.mean(axis=1, keepdims=True)


def assert_matches_brute_force(design, weights, search="exact", **constraints):
    result = stabviz.vis(design, resampling=weights, search=search, rng=0, **constraints)
    sizes = reference.list_allowed_models(design, **constraints)
    losses = [
        {names: reference.compute_loss(design, names, row_weights) for names in sizes}
        for row_weights in weights
    ]
    for penalty in PENALTIES:
        expected = reference.compute_inclusion_probabilities(
            design, [reference.select_model(loss, sizes, penalty) for loss in losses]
        )
        assert list(result.inclusion(penalty)["probability"]) == pytest.approx(expected)
    best = Counter(
        min((names for names in sizes if sizes[names] == size), key=loss.get)
        for loss in losses
        for size in set(sizes.values())
    )
    models = result.models()
    actual = dict(zip(models["terms"], models["probability"] * len(weights), strict=True))
    assert actual == pytest.approx(dict(best))
    return result


@pytest.mark.parametrize("search", ["exact", "approximate"])
@pytest.mark.parametrize("seed", range(16))
def test_linear_search_matches_brute_force(seed, search):
    design = reference.create_random_design(seed, n=40, n_numeric=5)
    constraints = [{}, {"force_in": ("g",)}, {"max_size": 4}, {"hierarchy": False}][seed % 4]
    result = assert_matches_brute_force(design, draw_weights(design, seed), search, **constraints)
    subsets = result.subsets()
    assert dict(zip(subsets["terms"], subsets["size"], strict=True)) == reference.list_allowed_models(
        design, **constraints
    )
    assert (
        np.ptp(subsets["loss"] - [reference.compute_loss(design, names) for names in subsets["terms"]]) < 1e-8
    )


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("family", reference.FAMILIES)
def test_glm_search_matches_brute_force(family, seed):
    design = reference.create_random_design(seed + len(family), family)
    constraints = [{}, {"force_in": ("x2",)}][seed]
    subsets = assert_matches_brute_force(design, draw_weights(design, seed, 2), **constraints).subsets()
    assert (
        np.ptp(subsets["loss"] - [reference.compute_loss(design, names) for names in subsets["terms"]]) < 1e-5
    )


@pytest.mark.filterwarnings("ignore::stabviz.StabvizWarning")
@pytest.mark.parametrize("family", ["gaussian", "logit", "probit", "cloglog", "poisson", "gamma_log"])
@pytest.mark.parametrize("n", [45, 200, 1_000])
def test_branch_and_bound_matches_exhaustive_search(family, n, monkeypatch):
    monkeypatch.setattr(glm_tree, "_MAX_STORED_ROWS", 2_000)
    for seed in range(3 if n < 1_000 else 1):
        design = reference.create_random_design(seed, family, n=n, n_numeric=8)
        fitter = create_fitter(design, build_orthogonal_design(design))
        weights = draw_weights(design, seed, 4)
        models = list_models(fitter.problem.space, fitter.problem.max_free, np.inf)
        exhaustive = Search(fitter, "list", models=models).search_resamples(weights, top_k=2)
        for top_k in (1, 2):
            bounded = Search(fitter, "tree").search_resamples(weights, top_k=top_k)
            np.testing.assert_allclose(
                bounded.deviance, exhaustive.deviance[..., :top_k], atol=1e-3 * (family != "gaussian")
            )


@pytest.mark.parametrize("family", ["logit", "poisson", "negative_binomial", "gamma_log"])
@pytest.mark.parametrize("seed", range(2))
def test_predictor_bound_lowers_the_cost_and_keeps_the_result(family, seed):
    design = reference.create_random_design(seed, family, n=20_000, n_numeric=7)
    fitter = create_fitter(design, build_orthogonal_design(design))
    weights = draw_weights(design, seed, 2)
    without_bound = replace(fitter, glm=replace(fitter.glm, predictor_bound=fitter.glm.predictor_bound[:0]))
    (actual, cost), (expected, cost_without_bound) = (
        Search(candidate, "tree").run_branch_and_bound(weights, None, 2, np.inf)
        for candidate in (fitter, without_bound)
    )
    np.testing.assert_allclose(actual.deviance, expected.deviance, atol=1e-3)
    assert cost < cost_without_bound
    coefficients = np.random.default_rng(seed).normal(size=(50, len(fitter.glm.Xt)))
    max_predictor = np.abs(coefficients @ fitter.glm.Xt).max(axis=1)
    assert (max_predictor <= np.linalg.norm(coefficients @ fitter.glm.predictor_bound.T, axis=1)).all()


def run_reference_stepwise(losses, sizes, penalty, forward):
    current = (min if forward else max)(sizes, key=sizes.get)
    while True:
        neighbors = [
            names
            for names in sizes
            if len(set(names) ^ set(current)) == 1 and (len(names) > len(current)) == forward
        ]
        selected = reference.select_model(
            {names: losses[names] for names in [current, *neighbors]}, sizes, penalty
        )
        if selected == current:
            return current
        current = selected


@pytest.mark.parametrize("search", ["forward", "backward"])
@pytest.mark.parametrize(("family", "seed"), [*(("gaussian", seed) for seed in range(6)), ("logit", 1)])
def test_stepwise_search_matches_reference(family, seed, search):
    design = reference.create_random_design(seed, family)
    weights = draw_weights(design, seed)
    sizes = reference.list_allowed_models(design)
    result = stabviz.vis(design, resampling=weights, search=search, rng=0)
    losses = [
        {names: reference.compute_loss(design, names, row_weights) for names in sizes}
        for row_weights in weights
    ]
    for penalty in PENALTIES:
        selected_models = [
            run_reference_stepwise(loss, sizes, penalty, search == "forward") for loss in losses
        ]
        assert list(result.inclusion(penalty)["probability"]) == pytest.approx(
            reference.compute_inclusion_probabilities(design, selected_models)
        )
    assert not result.diagnostics.exact


def build_ill_conditioned_design(kind):
    rng = np.random.default_rng(3)
    X = pd.DataFrame(rng.normal(size=(60, 7)), columns=list("abcdefg"))
    y = X["a"] - 0.5 * X["c"] + rng.normal(size=60) * (1e-8 if kind == "near-perfect" else 1)
    if kind == "units":
        X *= np.logspace(-8, 12, 7)
    elif kind == "year":
        X["b"] = rng.integers(1990, 2021, 60)
        X["d"] = X["b"] ** 2
        X["e"] = X["b"] ** 3
    elif kind == "correlated":
        X["b"] = X["a"] + 0.01 * X["b"]
        X["d"] = X["a"] + 1e-5 * X["d"]
    return stabviz.design("y ~ .", X.assign(y=y))


@pytest.mark.parametrize("kind", ["units", "year", "correlated", "near-perfect"])
def test_ill_conditioned_designs(kind):
    design = build_ill_conditioned_design(kind)
    assert_matches_brute_force(design, draw_weights(design, 0, 6))


def test_more_columns_than_rows_with_max_size():
    design = reference.create_random_design(2, n=10, n_numeric=9)
    assert assert_matches_brute_force(design, draw_weights(design, 0), max_size=4).diagnostics.exact


def test_without_an_intercept():
    data = stabviz.datasets.diabetes()
    design = stabviz.design("progression ~ 0 + age + bmi + bp + hdl", data)
    assert assert_matches_brute_force(design, draw_weights(design, 0)).subsets()["size"].min() == 0


def test_large_models_list_the_best_of_each_size():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(80, 17))).add_prefix("x")
    design = stabviz.design("x0 ~ .", data)
    subsets = stabviz.vis(design, n_resamples=2, rng=0).subsets()
    pairs = sorted(
        (reference.compute_loss(design, names), names)
        for names, size in reference.list_allowed_models(design, max_size=3).items()
        if size == 3
    )
    assert list(subsets.loc[subsets["size"] == 3, "terms"]) == [names for _, names in pairs[:30]]


@pytest.mark.parametrize("seed", range(8))
def test_linear_bounds_with_many_factors_and_interactions(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(120, 6)) + rng.normal(size=(120, 1)), columns=list("abcdey"))
    data = data.assign(**{name: rng.integers(rng.integers(2, 6), size=120).astype(str) for name in "fgh"})
    data[list("fgh")] = "level " + data[list("fgh")]
    design = stabviz.design("y ~ (a + b + c)**2 + d * f + e + g + h + I(a**2) + a:b:c", data)
    fitter = create_fitter(design, build_orthogonal_design(design, hierarchy=seed % 2 == 0))
    models = list_models(fitter.problem.space, 100, np.inf)
    weights = draw_weights(design, seed)
    exhaustive = Search(fitter, "list", models=models).search_resamples(weights, top_k=3)
    np.testing.assert_allclose(
        Search(fitter, "tree").search_resamples(weights, top_k=3).deviance, exhaustive.deviance
    )


@pytest.mark.parametrize("family", ["negative_binomial", "quasipoisson", "gamma"])
def test_huge_responses_converge(family):
    design = reference.create_random_design(0, "negative_binomial")
    data = pd.DataFrame(design.X[:, :3], columns=list("abc")).assign(y=(design.y + 1) * 1e9)
    assert stabviz.vis("y ~ .", data, family=family, n_resamples=50, rng=0).diagnostics.n_failed == 0
