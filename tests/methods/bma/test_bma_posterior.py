"""Enumeration against fresh fits of every model, and the sampler against enumeration."""

import bma_reference
import numpy as np
import pandas as pd
import pytest
import reference
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import stabviz
from stabviz.methods.bma import enumeration as enumeration
from stabviz.methods.bma import exploration, mcmc

PRIORS = ["unit-information", "benchmark", "empirical-bayes", 7.5, "bic"]
MODEL_PRIORS = ["beta-binomial", "uniform", 0.2]


def draw_options(seed):
    rng = np.random.default_rng(seed)
    return {
        "model_prior": MODEL_PRIORS[seed % 3],
        "force_in": [(), ("g",), ("x0", "x2")][rng.integers(3)],
        "max_size": [None, None, 5][rng.integers(3)],
        "hierarchy": rng.random() < 0.75,
    }


def get_numeric_columns(seed, n, p, correlation=0.5, effects=(0.3, -0.2, 0.15)):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.normal(size=(n, p)) + np.sqrt(correlation) * rng.normal(size=(n, 1))
    return pd.DataFrame(X).add_prefix("x").assign(y=X[:, : len(effects)] @ effects + rng.normal(size=n))


def assert_agree(sampled, exact):
    found = sampled.inclusion()
    truth = exact.inclusion()
    assert not sampled.diagnostics.exact
    assert (abs(found.probability - truth.probability) < 5 * found.mc_error + 1e-3).all()
    assert_allclose(sampled.sizes().probability, exact.sizes().probability, atol=0.03)
    best = dict(zip(*sampled.models()[["terms", "probability"]].to_numpy().T, strict=True))
    for terms, probability in exact.models(top=3)[["terms", "probability"]].to_numpy():
        assert best.get(terms, 0) == pytest.approx(probability, abs=0.01)


@pytest.mark.parametrize("seed", range(30))
def test_linear_enumeration_matches_fresh_fits(seed):
    design = reference.create_random_design(seed)
    options = draw_options(seed)
    prior = PRIORS[seed % 5]
    result = stabviz.bma(design, prior=prior, **options)
    expected = bma_reference.posterior(design, prior, **options)
    chances = bma_reference.priors(design, **options)
    models = result.models()
    assert result.diagnostics.n_models == len(models) == len(expected)
    assert_allclose(models.probability, [expected[terms] for terms in models.terms], rtol=1e-8)
    assert_allclose(result.inclusion().probability, bma_reference.inclusion(design, expected), atol=1e-10)
    assert_allclose(result.inclusion().prior, bma_reference.inclusion(design, chances), atol=1e-10)
    sizes = result.sizes().set_index("size")
    for column, source in (("prior", chances), ("probability", expected)):
        totals = models.terms.map(source.get).groupby(models["size"]).sum()
        assert_allclose(sizes[column], totals.reindex(sizes.index, fill_value=0), atol=1e-10)


@pytest.mark.parametrize(("seed", "family"), list(enumerate(reference.FAMILIES)))
def test_glm_enumeration_matches_fresh_fits(seed, family):
    design = reference.create_random_design(seed, family)
    options = draw_options(seed)
    found = stabviz.bma(design, prior="bic", **options).inclusion().probability
    assert_allclose(
        found, bma_reference.inclusion(design, bma_reference.posterior(design, "bic", **options)), atol=1e-5
    )


@pytest.mark.parametrize(
    ("seed", "family", "prior"),
    [(seed, "gaussian", prior) for seed in range(3) for prior in ("unit-information", 2.0, "bic")]
    + [(1, "logit", "bic"), (2, "poisson", "bic")],
)
def test_coefficients_and_predictions_match_fresh_fits(seed, family, prior):
    design = reference.create_random_design(seed, family, n=60)
    force_in = [(), ("x0",), ("g",)][seed]
    result = stabviz.bma(design, prior=prior, force_in=force_in)
    chances = bma_reference.posterior(design, prior, force_in=force_in)
    weights = np.array(list(chances.values()))
    means, sds, positive = np.stack(
        [bma_reference.estimates(design, names, prior, force_in) for names in chances], 1
    )
    table = result.coefficients()
    mean = weights @ means
    assert_allclose([result.intercept, *table["mean"]], mean, rtol=1e-4, atol=1e-7)
    assert_allclose(table.sd, np.sqrt(weights @ (sds**2 + means**2) - mean**2)[1:], rtol=1e-4)
    assert_allclose(table.p_positive, (weights @ positive / (weights @ (sds > 0)))[1:], atol=1e-5)
    eta = means @ sm.add_constant(design.X).T + (0 if design.offset is None else design.offset)
    assert_allclose(result.predict(), weights @ design.family.compute_mean(eta), rtol=1e-5)


def create_ill_conditioned_data(kind):
    data = get_numeric_columns(1, 80, 6)
    rng = np.random.default_rng(2)
    if kind == "units":
        return data * [1e-8, 1e12, 1, 1e-4, 1e6, 1, 1e-5]
    if kind == "year":
        return data.assign(x4=2000 + 5 * data.x4, x5=(2000 + 5 * data.x4) ** 2)
    if kind == "near-perfect":
        return data.assign(y=data.x0 - data.x3 + 1e-9 * rng.normal(size=80))
    gap = rng.normal(size=80)
    # In the last kind, two predictors matter only through their tiny difference.
    return data.assign(x5=data.x0 + 1e-6 * gap, y=data.y + (kind == "suppressor") * gap)


@pytest.mark.parametrize("kind", ["units", "year", "near-perfect", "near-duplicate", "suppressor"])
def test_ill_conditioned_designs_stay_right(kind):
    design = stabviz.design("y ~ .", create_ill_conditioned_data(kind))
    exact = stabviz.bma(design, prior="bic")
    assert_allclose(
        exact.inclusion().probability,
        bma_reference.inclusion(design, bma_reference.posterior(design, "bic")),
        atol=1e-5,
    )
    assert np.isfinite(exact.coefficients()[["mean", "sd"]]).all(axis=None)
    assert_agree(stabviz.bma(design, prior="bic", search="mcmc", rng=1), exact)


@pytest.mark.parametrize(("seed", "family"), list(enumerate(6 * ["gaussian"] + ["logit", "gamma_log"])))
def test_sampler_agrees_with_enumeration(seed, family):
    design = reference.create_random_design(seed, family, n_numeric=7)
    options = draw_options(seed)
    options["prior"] = PRIORS[seed % 5] if family == "gaussian" else None
    sampled = stabviz.bma(design, search="mcmc", rng=seed, **options)
    exact = stabviz.bma(design, **options)
    assert_agree(sampled, exact)
    assert sampled.diagnostics.mc_error <= 0.005
    assert sampled.diagnostics.r_hat < 1.01
    assert_allclose(sampled.coefficients()[["mean", "sd"]], exact.coefficients()[["mean", "sd"]], atol=0.02)


def test_sampler_moves_between_near_duplicate_parents():
    data = get_numeric_columns(3, 300, 6)
    data = data.assign(x5=data.x0 + 0.02 * data.x5, y=data.y + 2 * data.x0 + data.x0 * (data.x1 + data.x2))
    formula = "y ~ (x0 + x5) * (x1 + x2) + x2 * x3 * x4"
    assert_agree(stabviz.bma(formula, data, search="mcmc", rng=1), stabviz.bma(formula, data))


def test_more_terms_than_rows_under_max_size():
    data = get_numeric_columns(4, 40, 70, effects=(1.5, -1))
    exact = stabviz.bma("y ~ .", data, max_size=4)
    assert exact.diagnostics.n_models == 1 + 70 + 2_415 + 54_740
    assert_agree(stabviz.bma("y ~ .", data, max_size=4, search="mcmc", rng=1), exact)


def test_hundreds_of_terms_are_sampled_by_default():
    result = stabviz.bma("y ~ .", get_numeric_columns(5, 500, 200, effects=(0.6, -0.6, 0.6)), rng=1)
    table = result.inclusion()
    assert result.diagnostics.search == "mcmc"
    assert list(table.term[table.probability > 0.5]) == ["x0", "x1", "x2"]
    assert_allclose(result.sizes().prior, 1 / 201)
    with pytest.raises(ValueError, match="search='mcmc'"):
        stabviz.bma(result.design, search="exact")


@pytest.mark.parametrize("search", ["exact", "mcmc"])
def test_occams_window_keeps_the_models_near_the_best(search):
    design = stabviz.design("y ~ .", get_numeric_columns(6, 100, 9))
    chances = bma_reference.posterior(design, "bic", "uniform")
    inside = {
        names: np.log(chance) for names, chance in chances.items() if chance > max(chances.values()) / 20
    }
    result = stabviz.bma(design, prior="bic", model_prior="uniform", occam_window=20, search=search, rng=1)
    assert set(result.models().terms) == set(inside)
    assert_allclose(
        result.inclusion().probability,
        bma_reference.inclusion(design, bma_reference.normalised(inside)),
        atol=1e-9,
    )


@pytest.mark.parametrize("options", [{}, {"max_size": 6}, {"occam_window": 50}])
def test_pieces_and_buffers_change_nothing(monkeypatch, options):
    data = get_numeric_columns(7, 100, 8).assign(g=np.resize(list("abc"), 100))
    design = stabviz.design("y ~ g * x0 + x0 * x1 * x2 + x3 + x4 + x5 + x6 + x7", data)
    whole = stabviz.bma(design, redundant=False, **options)
    monkeypatch.setattr(enumeration, "_COST_PER_PARTITION", 500)
    monkeypatch.setattr(enumeration, "_BUFFER_SIZE", 7)
    split = stabviz.bma(design, redundant=False, **options)
    for table in ("inclusion", "models", "coefficients"):
        assert_frame_equal(getattr(split, table)(), getattr(whole, table)(), atol=1e-12)


def test_a_sample_of_models_stands_in_for_many(monkeypatch):
    design = stabviz.design("y ~ .", get_numeric_columns(8, 50, 16, effects=(0,)))
    every = stabviz.bma(design, model_prior="uniform").coefficients()
    monkeypatch.setattr(exploration, "_MAX_ESTIMATED_MODELS", 8_192)
    some = stabviz.bma(design, model_prior="uniform").coefficients()
    assert 0 < (abs(some["mean"] - every["mean"]) / every.sd).max() < 0.005
    assert_allclose(some.sd, every.sd, rtol=0.005)


@pytest.mark.parametrize(("p", "search"), [(22, "exact"), (40, "mcmc")])
def test_n_jobs_changes_nothing(p, search):
    design = stabviz.design("y ~ .", get_numeric_columns(9, 200, p))
    one, two = (stabviz.bma(design, search=search, rng=1, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert_frame_equal(one.inclusion(), two.inclusion(), check_exact=True)
    assert_frame_equal(one.models(), two.models(), check_exact=True)


def test_sampler_warns_when_its_budget_ends(monkeypatch):
    monkeypatch.setattr(mcmc, "MAX_COST", 1e8)
    with pytest.warns(stabviz.StabvizWarning, match="budget ended") as caught:
        result = stabviz.bma("y ~ .", get_numeric_columns(10, 100, 40), mc_error=1e-4, rng=1)
    assert result.diagnostics.warnings == (str(caught[0].message),)
    assert result.diagnostics.mc_error > 1e-4
