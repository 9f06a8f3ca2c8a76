"""The redundant variables against refits with each one added, and the 5% false positive rate."""

import numpy as np
import pandas as pd
import pytest
import reference

import stabviz
from stabviz.fitting.factory import create_fitter
from stabviz.fitting.model_fitter import Linearization
from stabviz.fitting.orthogonal_design import build_orthogonal_design
from stabviz.inference import baseline
from stabviz.inference.subset_baseline import create_redundant_variables
from stabviz.search.planning import plan_search


@pytest.mark.parametrize(("family", "tolerance"), [("gaussian", 0.002), ("logit", 0.25), ("poisson", 0.25)])
@pytest.mark.parametrize("seed", range(3))
def test_critical_penalties_match_refits(seed, family, tolerance):
    design = reference.create_random_design(seed, family, n=300)
    fitter = create_fitter(design, build_orthogonal_design(design, [2] if seed else []))
    problem = fitter.problem
    weights = np.random.default_rng(seed).exponential(size=(1, 300))
    search, original = plan_search(fitter, "exact", 1)
    redundant = create_redundant_variables(fitter, original, seed)
    search_result = search.search_resamples(weights)
    linearization = (
        Linearization(problem, weights, *problem.factor_resamples(weights)) if family == "gaussian" else None
    )
    critical_penalties = redundant.compute_critical_penalties(search_result, weights, linearization)[0]

    inclusion_mask = problem.compute_inclusion_mask(search_result.model[search_result.deviance < np.inf])
    best_subsets = [tuple(np.array(design.term_names)[row]) for row in inclusion_mask]
    sizes = np.array([reference.list_allowed_models(design)[names] for names in best_subsets])
    losses = np.array([reference.compute_loss(design, names, weights[0]) for names in best_subsets])
    penalties = np.arange(0, 30, 0.0005)[:, None]
    for variable in range(0, baseline.N_REDUNDANT, 40):
        extended_design = reference.append_column(
            design, "RV", redundant.variables[:, variable] / np.sqrt(design.weights)
        )
        extended_losses = np.array(
            [reference.compute_loss(extended_design, (*names, "RV"), weights[0]) for names in best_subsets]
        )
        is_selected = (extended_losses + penalties * (sizes + 1)).min(axis=1) < (
            losses + penalties * sizes
        ).min(axis=1)
        assert critical_penalties[variable] == pytest.approx(
            penalties[is_selected].max(initial=0), rel=tolerance, abs=tolerance
        )


def test_band_is_the_percentiles_of_the_curves():
    critical_penalties = np.random.default_rng(0).chisquare(1, (50, 200)) * np.linspace(0.5, 3, 200)
    penalties = np.linspace(0, 10, 21)
    curves = np.sort((critical_penalties[:, :, None] > penalties).mean(axis=0), axis=0)
    band = baseline.build_empirical_baseline(
        critical_penalties, baseline.ScoreVariances(1.0, ())
    ).compute_band(penalties)
    np.testing.assert_allclose(band, curves[[10, 100, 190]], atol=1e-12)


def simulate_null_design(kind, rng):
    """Return a design in which x has an effect and four other terms have none, and keywords for `vis`."""
    n_rows = 2_500 if kind == "many rows" else 200
    data = pd.DataFrame(rng.normal(size=(n_rows, 5)), columns=list("xabcd"))
    error = rng.normal(size=n_rows)
    formula = "y ~ x + a + b + c + d"
    design_options = {}
    options = {}
    null_terms = list("abcd")
    if kind == "factors":
        data[null_terms] = rng.choice(list("uvwz"), (n_rows, 4))
    elif kind == "heteroscedastic":
        data[null_terms] = rng.binomial(1, 0.2, (n_rows, 4))
        error *= 1 + data[null_terms].sum(axis=1)
    elif kind == "parents":
        formula += " + (a + b + c + d):x"
    elif kind == "clusters":
        options["clusters"] = clusters = np.arange(n_rows) % 50
        data[null_terms] = rng.normal(size=(50, 4))[clusters]
        error += rng.normal(size=50)[clusters]
    elif kind == "sampling weights":
        design_options = {"weights": rng.exponential(size=n_rows), "weight_type": "sampling"}
    elif kind in ("bootstrap", "halves"):
        options["resampling"] = kind
    data["y"] = 0.4 * data["x"] + error
    if kind == "overdispersed":
        data["y"] = rng.poisson(np.exp(1 + 0.4 * data["x"]) * rng.gamma(2, 0.5, n_rows))
        design_options = {"family": "poisson"}
    elif kind == "counts":
        data["y"] = rng.binomial(20, 1 / (1 + np.exp(-0.2 * data["x"])))
        data["z"] = 20 - data["y"]
        formula = "y + z ~ x + a + b + c + d"
        design_options = {"family": "binomial"}
    return stabviz.design(formula, data, **design_options), options


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
@pytest.mark.parametrize(
    "kind",
    [
        "homoscedastic",
        "many rows",
        "factors",
        "heteroscedastic",
        "parents",
        "clusters",
        "sampling weights",
        "bootstrap",
        "halves",
        "overdispersed",
        "counts",
    ],
)
def test_about_five_percent_of_noise_is_above_the_baseline(kind):
    false_positive_rates = []
    for seed in range(100):
        design, options = simulate_null_design(kind, np.random.default_rng(seed))
        result = stabviz.vis(design, n_resamples=60, rng=seed, n_jobs=1, **options)
        false_positive_rates.append(
            [result.inclusion(penalty)["above_baseline"][1:5].mean() for penalty in ("aic", "bic")]
        )
    assert np.mean(false_positive_rates, axis=0) == pytest.approx([0.055, 0.055], abs=0.035)


@pytest.mark.filterwarnings("ignore:.*separation")
def test_a_rare_exposure_with_no_events_is_not_a_false_positive():
    false_positive_rates = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        data = {f"rare{index}": rng.permutation(300) < 9 for index in range(5)} | {"x": rng.normal(size=300)}
        data["y"] = data["x"] + rng.logistic(size=300) > 2
        result = stabviz.vis("y ~ .", data, family="binomial", n_resamples=60, rng=seed, n_jobs=1)
        false_positive_rates.append(
            [result.inclusion(penalty)["above_baseline"][:5].mean() for penalty in ("aic", "bic")]
        )
    assert np.mean(false_positive_rates, axis=0).max() < 0.09


def test_few_clusters_get_a_warning():
    data = stabviz.datasets.diabetes()
    with pytest.warns(stabviz.StabvizWarning, match="only 4 clusters"):
        stabviz.vis("progression ~ bmi + bp", data, clusters=data.index % 4, n_resamples=10, rng=1)
