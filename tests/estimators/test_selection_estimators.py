"""SelectionRegressor and SelectionClassifier as ordinary scikit-learn estimators."""

import itertools
import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from sklearn.linear_model import Lasso
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import stabviz
from stabviz import SelectionClassifier, SelectionRegressor


def simulate_data(family="gaussian", n_rows=150, n_columns=5):
    X = stabviz.datasets.simulate(n_rows, n_columns, family=family, n_active=2, rng=3)
    return X, X.pop("y")


@pytest.mark.filterwarnings("ignore::stabviz.StabvizWarning", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        *map(SelectionRegressor, ["subsets", "lasso", "bma", "fence"]),
        *map(SelectionClassifier, ["subsets", "lasso"]),
    ],
    ids=repr,
)
def test_passes_the_estimator_checks(estimator):
    results = check_estimator(estimator)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize(("family", "penalty"), [("gaussian", "aic"), ("binomial", "bic"), ("poisson", 1.0)])
def test_subsets_match_refitting_every_subset(family, penalty):
    X, y = simulate_data(family)
    penalty_per_term = {"aic": 2, "bic": np.log(len(y))}.get(penalty, penalty)
    distribution = getattr(sm.families, family.capitalize())
    fits = {
        terms: sm.GLM(y, X[list(terms)].assign(const=1.0), distribution()).fit()
        for size in range(6)
        for terms in itertools.combinations(X.columns, size)
    }
    expected_terms = min(fits, key=lambda terms: -2 * fits[terms].llf + penalty_per_term * len(terms))
    estimator_class = SelectionClassifier if family == "binomial" else SelectionRegressor
    model = estimator_class(penalty=penalty, family=family).fit(X, y)
    assert model.selected_ == expected_terms
    assert [*model.coef_[model.support_], model.intercept_] == pytest.approx(
        list(fits[expected_terms].params), abs=1e-5
    )
    predicted = model.predict_proba(X)[:, 1] if family == "binomial" else model.predict(X)
    assert predicted == pytest.approx(fits[expected_terms].fittedvalues.to_numpy(), abs=1e-5)


def test_lasso_matches_scikit_learn():
    X, y = simulate_data()
    reference = make_pipeline(StandardScaler(), Lasso(0.1, tol=1e-10)).fit(X, y)
    assert SelectionRegressor("lasso", penalty=0.1).fit(X, y).predict(X) == pytest.approx(
        reference.predict(X), abs=1e-3
    )


def test_averaging_and_the_fence_match_their_functions():
    X, y = simulate_data("binomial")
    bma_result = stabviz.bma("y ~ .", X.assign(y=y), family="binomial")
    model = SelectionClassifier("bma").fit(X, y.map({0: "no", 1: "yes"}))
    assert model.predict_proba(X)[:, 1] == pytest.approx(np.asarray(bma_result.predict(X)), abs=1e-4)
    assert set(model.predict(X)) == {"no", "yes"}
    X = stabviz.datasets.diabetes()
    expected_terms = stabviz.adaptive_fence("progression ~ .", X, rng=1).selected
    y = X.pop("progression")
    assert SelectionRegressor("fence", random_state=1).fit(X, y).selected_ == expected_terms


def test_is_tuned_inside_a_pipeline():
    X, y = simulate_data()
    grid = {"selectionregressor__penalty": [2, 1e6]}
    search = GridSearchCV(make_pipeline(StandardScaler(), SelectionRegressor()), grid).fit(X, y)
    assert search.best_params_ == {"selectionregressor__penalty": 2}


def test_repeated_and_constant_columns_change_nothing():
    X, y = simulate_data()
    original = SelectionRegressor(force_in="x4").fit(X, y)
    extended = SelectionRegressor(force_in="x4").fit(X.assign(duplicate=2 * X["x4"], constant=1.0), y)
    assert "x4" in original.selected_
    assert extended.selected_ == original.selected_


def test_variance_weights_are_scale_invariant():
    X, y = simulate_data()
    weights = np.arange(len(y)) % 3 + 1.0
    model = SelectionRegressor(weight_type="variance").fit(X, y, sample_weight=1000 * weights)
    assert model.selected_ == SelectionRegressor().fit(X, y, sample_weight=weights / 7).selected_
    reference = sm.WLS(y, sm.add_constant(X[list(model.selected_)]), weights).fit()
    assert model.predict(X) == pytest.approx(reference.fittedvalues.to_numpy())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "laso"}, "Did you mean 'lasso'"),
        ({"method": "bma", "penalty": "aic"}, "penalty has no meaning for method='bma'"),
        ({"method": "lasso", "penalty": "bic"}, "'min', '1se'"),
        ({"force_in": "X1"}, "Did you mean 'x1'"),
    ],
)
def test_invalid_parameters_raise_descriptive_errors(options, message):
    with pytest.raises(ValueError, match=message):
        SelectionRegressor(**options).fit(*simulate_data())


def test_scikit_learn_loads_on_first_use():
    code = (
        "import sys, stabviz; assert 'compare' in dir(stabviz) and not hasattr(stabviz, 'nothing');"
        "print('sklearn' in sys.modules); stabviz.SelectionRegressor; print('sklearn' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert output.stdout.split() == ["False", "True"]


def test_repeated_rows_do_not_make_the_lasso_keep_noise():
    tables = np.random.default_rng(0).integers(2, size=(12, 3000, 5))
    fits = [SelectionClassifier("lasso", random_state=0).fit(rows[:, 1:], rows[:, 0]) for rows in tables]
    assert np.mean([fit.support_ for fit in fits]) < 0.5


@pytest.mark.parametrize("method", ["subsets", "lasso", "bma", "fence"])
@pytest.mark.parametrize("family", ["binomial", "gamma"])
def test_pickle_contains_no_training_rows(method, family):
    X, y = simulate_data(family, n_columns=3)
    estimator_class = SelectionClassifier if family == "binomial" else SelectionRegressor
    model = estimator_class(method, family=family, random_state=0).fit(X, y)
    expected = model.predict(X)
    pickled = pickle.dumps(model)
    assert not any(value.tobytes() in pickled for value in X.to_numpy().ravel())
    assert len(pickled) < 2_000
    np.testing.assert_array_equal(pickle.loads(pickled).predict(X), expected)


@pytest.mark.parametrize(
    "remove_unused",
    [
        lambda X, used: X[used[::-1]],
        lambda X, used: X[used].reindex(columns=X.columns),
        lambda X, used: X.assign(**dict.fromkeys(X.columns.difference(used), "unknown")),
        lambda X, used: pl.from_pandas(X[used].reindex(columns=X.columns)),
    ],
    ids=["absent", "missing", "text", "polars"],
)
def test_prediction_needs_only_the_selected_columns(remove_unused):
    X, y = simulate_data()
    model = SelectionRegressor().fit(X, y)
    used = list(model.selected_)
    assert 0 < len(used) < X.shape[1]
    expected = sm.OLS(y, sm.add_constant(X[used])).fit().fittedvalues
    np.testing.assert_allclose(model.predict(remove_unused(X, used)), expected)


def test_prediction_names_a_selected_column_without_values():
    X, y = simulate_data()
    model = SelectionRegressor(force_in="x4").fit(X, y)
    for incomplete in (X.drop(columns="x4"), X.assign(x4=np.nan)):
        with pytest.raises(ValueError, match="'x4'"):
            model.predict(incomplete)
