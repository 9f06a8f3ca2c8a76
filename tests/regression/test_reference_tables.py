"""Every method and family gives the seeded tables stored in ``tables/``.

After a change that is meant to move a number, rewrite them with ``STABVIZ_UPDATE_TABLES=1 pytest`` and review
the difference.
"""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression, Ridge

import stabviz

pytestmark = pytest.mark.filterwarnings("ignore::stabviz.StabvizWarning")

TABLE_DIRECTORY = Path(__file__).parent / "tables"
OPTIONS = {"rng": 1, "n_jobs": 1}
RIGHT_SIDE = " ~ a * b + c + d + g"
links = sm.families.links
MODELS = {
    "gaussian": ("continuous", {}),
    "gaussian_weighted": ("continuous", {"weights": "duration", "offset": "small_offset"}),
    "gaussian_clustered": ("continuous", {"clusters": "site"}),
    "gaussian_log": ("positive", {"family": sm.families.Gaussian(links.Log())}),
    "binomial": ("binary", {"family": "binomial"}),
    "binomial_trials": ("successes + failures", {"family": "binomial"}),
    "probit": ("binary", {"family": "probit"}),
    "cloglog": ("binary", {"family": "cloglog"}),
    "quasibinomial": ("successes + failures", {"family": "quasibinomial"}),
    "poisson": ("count", {"family": "poisson", "exposure": "duration"}),
    "poisson_frequencies": ("count", {"family": "poisson", "weights": "copies", "weight_type": "frequency"}),
    "quasipoisson": ("count", {"family": "quasipoisson"}),
    "negative_binomial": ("count", {"family": "negative_binomial"}),
    "gamma": ("positive", {"family": "gamma"}),
    "gamma_inverse": ("positive", {"family": sm.families.Gamma()}),
}


def create_data():
    rng = np.random.default_rng(12)
    row_count = 150
    values = rng.normal(size=(row_count, 4)) + 0.5 * rng.normal(size=(row_count, 1))
    data = pd.DataFrame(values, columns=list("abcd"))
    data["g"] = rng.choice(list("pqr"), row_count)
    data["site"] = rng.integers(0, 25, row_count)
    data["duration"] = rng.uniform(1, 3, row_count)
    data["copies"] = rng.integers(1, 9, row_count)
    data["small_offset"] = rng.normal(0, 0.1, row_count)
    predictor = 0.5 * data.a - 0.25 * data.c + 0.4 * (data.g == "r")
    data["continuous"] = predictor + rng.normal(size=row_count)
    data["positive"] = rng.gamma(8, np.exp(0.3 * predictor) / 8)
    data["binary"] = (2 * predictor + rng.logistic(size=row_count) > 0).astype(int)
    data["successes"] = rng.binomial(5, 1 / (1 + np.exp(-predictor)))
    data["failures"] = 5 - data.successes
    data["count"] = rng.poisson(data.duration * np.exp(0.6 * predictor) * rng.gamma(4, 0.25, row_count))
    return data


def create_design(model):
    response, options = MODELS[model]
    return stabviz.design(response + RIGHT_SIDE, create_data(), **options)


def compute_vis_tables(design):
    result = stabviz.vis(design, n_resamples=60, **OPTIONS)
    tables = {
        "aic": result.inclusion("aic"),
        "bic": result.inclusion("bic"),
        "baseline": result.baseline("aic"),
        "models": result.models("aic", top=5),
        "subsets": result.subsets().head(12),
        "coefficients": result.coefficients("aic"),
        "pairs": result.pairs("aic").head(5),
        "ranks": result.ranks(),
        "refit": result.refit("bic").params.reset_index(),
    }
    for search in ("approximate", "forward", "backward"):
        other = stabviz.vis(design, n_resamples=20, search=search, resampling="bootstrap", **OPTIONS)
        tables[search] = other.inclusion("aic")
    return tables


def compute_lasso_tables(design):
    result = stabviz.bootstrap_lasso(design, n_resamples=40, penalties=20, **OPTIONS)
    adaptive = stabviz.bootstrap_lasso(
        design, n_resamples=20, penalties=20, adaptive=True, l1_ratio=0.7, resampling="halves", **OPTIONS
    )
    return {
        "min": result.inclusion("min"),
        "1se": result.inclusion("1se"),
        "baseline": result.baseline("min"),
        "models": result.models("min", top=5),
        "path": result.path().iloc[::15],
        "cv": result.cv().iloc[::3],
        "coefficients": result.coefficients("min"),
        "adaptive": adaptive.inclusion("min"),
    }


def compute_bma_tables(design):
    result = stabviz.bma(design, **OPTIONS)
    return {
        "inclusion": result.inclusion(),
        "baseline": result.baseline(),
        "models": result.models(top=5),
        "sizes": result.sizes(),
        "coefficients": result.coefficients(),
        "predictions": pd.DataFrame({"mean": result.predict()[:5]}),
        "mcmc": stabviz.bma(design, search="mcmc", mc_error=0.02, **OPTIONS).inclusion(),
    }


def compute_fence_tables(design):
    tables = {"fixed": stabviz.fence(design, cutoff=4).subsets()}
    if "quasi" not in design.family.label:
        result = stabviz.adaptive_fence(design, n_resamples=60, **OPTIONS)
        tables |= {"curve": result.curve().iloc[::40], "peaks": result.peaks(), "subsets": result.subsets()}
    return tables


def compute_compare_tables(design):
    is_binomial = design.family.name == "binomial"
    selector = stabviz.SelectionClassifier if is_binomial else stabviz.SelectionRegressor
    candidates = {"none": [], "a": ["a"], "subset": selector(), "lasso": selector("lasso")}
    if design.clusters is None:
        candidates["bma"] = selector("bma")
    if not is_binomial:
        candidates["ridge"] = Ridge()
    result = stabviz.compare(design, candidates=candidates, cv=3, n_repeats=1, **OPTIONS)
    return {"summary": result.summary(), "scores": result.scores().iloc[::4]}


def compute_importance_tables(design):
    estimator = LogisticRegression() if design.family.name == "binomial" else Ridge()
    result = stabviz.importance(estimator, design, n_resamples=6, **OPTIONS)
    return {"table": result.table(), "baseline": result.baseline()}


def compute_agreement_tables(design):
    return {"table": stabviz.agreement(*stabviz.report(design, **OPTIONS).results).table()}


METHODS = {
    "vis": (compute_vis_tables, MODELS),
    "lasso": (compute_lasso_tables, MODELS),
    "bma": (compute_bma_tables, [model for model in MODELS if "clustered" not in model]),
    "fence": (compute_fence_tables, [model for model in MODELS if "clustered" not in model]),
    "compare": (compute_compare_tables, MODELS),
    "importance": (compute_importance_tables, ["gaussian", "gaussian_clustered", "binomial", "poisson"]),
    "agreement": (compute_agreement_tables, ["gaussian", "binomial"]),
}


def serialize_cell(value):
    if isinstance(value, float):
        return float(f"{value:.8g}") if np.isfinite(value) else str(value)
    return value if isinstance(value, bool | int) else str(value)


def serialize_tables(tables):
    return {
        f"{name}.{column}": [serialize_cell(value) for value in values.tolist()]
        for name, table in tables.items()
        for column, values in table.items()
    }


def approximate_cell(value):
    return pytest.approx(value, rel=1e-5, abs=1e-7) if isinstance(value, float) else value


@pytest.mark.parametrize(
    ("method", "model"), [(name, model) for name in METHODS for model in METHODS[name][1]]
)
def test_tables_are_unchanged(method, model):
    actual = serialize_tables(METHODS[method][0](create_design(model)))
    path = TABLE_DIRECTORY / f"{method}_{model}.json"
    if os.environ.get("STABVIZ_UPDATE_TABLES") == "1":
        lines = (f"{json.dumps(name)}: {json.dumps(values)}" for name, values in actual.items())
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    expected = json.loads(path.read_text())
    assert list(actual) == list(expected)
    for name, values in expected.items():
        assert actual[name] == list(map(approximate_cell, values)), name
