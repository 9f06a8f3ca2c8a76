"""Random formulas give the rows, columns and predictions of statsmodels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels import formula as formulas

import stabviz
from stabviz.fitting.refit import refit

NUMERIC_TERMS = [
    "{0}",
    "np.log({0})",
    "I({0}**2)",
    "{0} + I({0}**2)",
    "np.minimum({0}, 3)",
    "I({0} - {0}.mean())",
    "I({0} / np.nanmax({0}))",
    "I({0} - center_value)",
    "apply_saturation({0})",
    "I(1 * ({0} > 3))",
    "I(1 * {0}.between(2, 4))",
    "C(np.digitize({0}, [2, 4]))",
    "{0}.fillna(1)",
]
FACTOR_TERMS = ["{0}", "C({0})", "C({0}, Sum)", "C({0}, Treatment('q'))", "C({0}.str.upper())"]
center_value = 2.5


def apply_saturation(values):
    return np.tanh(values / 3)


def create_case(seed):
    """Return a frame with missing values and a shuffled index, terms, and the variables that they need."""
    rng = np.random.default_rng(seed)
    row_count = 240
    data = pd.DataFrame(rng.uniform(1, 5, (row_count, 4)), columns=["a", "b", "c", "years"])
    data["g"] = rng.choice(list("pqr"), row_count)
    data["h"] = rng.choice(list("qs"), row_count)
    data["y"] = rng.poisson(data.years * np.exp(0.2 * data.a)).astype(float)
    data = data.mask(rng.random(data.shape) < 0.02).set_axis(rng.permutation(row_count) + seed % 2 * 1000)
    terms = {name: rng.choice(NUMERIC_TERMS).format(name) for name in "abc"}
    terms |= {name: rng.choice(FACTOR_TERMS).format(name) for name in "gh"}
    names = list(rng.permutation(list(terms))[: rng.integers(2, 6)])
    parts = [terms[name] for name in names]
    if rng.random() < 0.6:
        parts.append(f"({parts[0]}):({parts[1]})")
    required = [name for name in names if "fillna" not in terms[name]]
    return data, names, parts, ["y", "years", *required]


def fit_statsmodels(right_side, data, rows):
    """Return the Poisson fit on `rows`. Transforms see all the data, as they do in a plain fit."""
    masked = data.assign(y=data.y.where(rows))
    offset = np.log(data.years.fillna(1)).to_numpy()
    return smf.glm(f"y ~ {right_side}", masked, family=sm.families.Poisson(), offset=offset).fit(tol=1e-12)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("route", ["formula", "patsy", "formulaic"])
@pytest.mark.parametrize("seed", range(25))
def test_rows_columns_and_predictions_match_statsmodels(seed, route, monkeypatch):
    data, names, parts, required = create_case(seed)
    right_side = " + ".join(parts)
    rows = data[required].notna().all(axis=1)
    expected = fit_statsmodels(right_side, data, rows)
    expected_first = fit_statsmodels(parts[0], data, rows)
    new_rows = data[rows].iloc[::40].drop(columns="y")
    if route == "formula":
        design = stabviz.design(f"y ~ {right_side} + offset(np.log(years))", data, family="poisson")
    else:
        monkeypatch.setattr(formulas.options, "formula_engine", route)
        masked = data.assign(y=data.y.where(data.years.notna()))
        model = smf.glm(f"y ~ {right_side}", masked, family=sm.families.Poisson())
        design = stabviz.design(model, exposure="years")
    design = pickle.loads(pickle.dumps(design))

    assert_array_equal(design.origin.labels, data.index[rows])
    assert design.missing_rows.count == design.n_dropped == (~rows).sum()
    X = np.column_stack([np.ones(design.n_rows), design.X])
    rank = np.linalg.matrix_rank(expected.model.exog)
    assert X.shape[1] == rank == np.linalg.matrix_rank(np.column_stack([X, expected.model.exog]))
    assert_allclose(design.encode(new_rows), design.X[::40], atol=1e-12)
    actual = refit(design, design.term_names).predict(new_rows)
    assert_allclose(actual, expected.fittedvalues.iloc[::40], rtol=1e-5)
    first_terms = design.term_names[: parts[0].count(" + ") + 1]
    actual_first = refit(design, first_terms).predict(new_rows[[names[0], "years"]])
    assert_allclose(actual_first, expected_first.fittedvalues.iloc[::40], rtol=1e-5)
