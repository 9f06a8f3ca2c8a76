import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model as linear
from sklearn import preprocessing as pre
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from stabviz import design


def create_one_hot_step(remainder="passthrough", **options):
    return make_column_transformer((pre.OneHotEncoder(**options), ["g"]), remainder=remainder)


def create_dtype_step():
    numbers = make_pipeline(SimpleImputer(), pre.StandardScaler())
    levels = make_pipeline(SimpleImputer(strategy="most_frequent"), pre.OneHotEncoder())
    return make_column_transformer(
        (levels, make_column_selector(dtype_exclude="number")),
        (numbers, make_column_selector(dtype_include="number")),
    )


@pytest.mark.parametrize(
    ("steps", "right"),
    [
        ([], "x + g + z"),
        ([create_one_hot_step(pre.StandardScaler())], "x + g + z"),
        (
            [create_one_hot_step(drop="first", sparse_output=False).set_output(transform="pandas")],
            "x + g + z",
        ),
        ([create_dtype_step(), "passthrough"], "x + g + z"),
        ([make_column_transformer((pre.OneHotEncoder(), [1]))], "g"),
        ([create_one_hot_step(pre.FunctionTransformer(lambda X: np.asarray(X) * 2))], "x + g + z"),
        (
            [create_one_hot_step(), pre.PolynomialFeatures()],
            "x + g + z + I(x**2) + x:g + x:z + g:z + I(z**2)",
        ),
    ],
)
def test_a_pipeline_gives_the_formulas_terms(frame, assert_same_span, steps, right):
    X = frame[["x", "g", "z"]]
    model = make_pipeline(*steps, linear.Ridge())
    loaded = design(model, X, frame["y"])
    assert_same_span(loaded, design("y ~ " + right, frame))
    assert_allclose(pickle.loads(pickle.dumps(loaded)).encode(frame.iloc[:4]), loaded.X[:4])
    assert "Only the family and the intercept" in loaded.notes[0]
    assert not hasattr(model, "n_features_in_")


def test_names_that_are_prefixes_of_each_other_stay_apart(frame):
    X = frame[["g", "w"]].set_axis(["a", "a_b"], axis=1)
    loaded = design(make_pipeline(pre.OneHotEncoder(), linear.Lasso()), X, frame["y"])
    assert loaded.columns == ("a[T.b]", "a[T.c]", "a[T.d]", "a_b[T.2]", "a_b[T.3]", "a_b[T.4]")
    with pytest.raises(ValueError, match="'a' has the level 'e'"):
        loaded.encode(X.assign(a="e"))


@pytest.mark.parametrize(
    ("step", "terms"),
    [
        (pre.SplineTransformer(), ("x", "z")),
        (PCA(), ("pca0", "pca1")),
        (SimpleImputer(add_indicator=True), ("x", "z", "missingindicator_z")),
        (pre.FunctionTransformer(lambda X: X.assign(ratio=X["x"] / X["z"])), ("x", "z", "ratio")),
    ],
)
def test_other_steps(frame, step, terms):
    X = frame[["x", "z"]]
    X = X.assign(z=X["z"].mask(X["x"] > 1)) if isinstance(step, SimpleImputer) else X
    assert design(make_pipeline(step, linear.Ridge()), X, frame["y"]).term_names == terms


def test_two_branches_of_one_variable_are_one_term(frame):
    both = make_column_transformer((pre.FunctionTransformer(np.log), ["size"]), ("passthrough", ["size"]))
    loaded = design(make_pipeline(both, linear.Ridge()), frame, frame["y"])
    assert (loaded.term_names, loaded.columns) == (("size",), ("size", "size (2)"))


@pytest.mark.parametrize("scaled", [False, True])
def test_containers(frame, assert_same_span, scaled):
    model = make_pipeline(*[pre.MaxAbsScaler()] * scaled, linear.LinearRegression())
    X = frame[["x", "z"]].set_axis(["x0", "x1"], axis=1)
    y = frame["y"]
    plain = design(model, X, y)
    for data in (
        X.to_numpy(),
        X.to_numpy().tolist(),
        sparse.csr_array(X),
        pl.from_pandas(X),
        X.convert_dtypes(),
    ):
        loaded = design(model, data, y.to_numpy()[:, None])
        assert_same_span(plain, loaded)
        assert_allclose(loaded.encode(data), plain.X)
    assert_same_span(plain, design(model, X.assign(y=y), "y"))


@pytest.mark.parametrize(
    ("estimator", "label"),
    [
        (linear.LogisticRegressionCV(), "logistic"),
        (linear.PoissonRegressor(), "Poisson"),
        (linear.TweedieRegressor(power=1), "Poisson"),
        (linear.ElasticNet(fit_intercept=False), "linear"),
    ],
)
def test_family_and_intercept_are_read(frame, estimator, label):
    loaded = design(estimator, frame[["x", "z"]], frame["ill"])
    assert (loaded.family.label, loaded.intercept) == (label, estimator.fit_intercept)


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (RandomForestRegressor(), None, "RandomForestRegressor is not supported.*importance"),
        (linear.HuberRegressor(), None, "HuberRegressor is not supported"),
        (linear.TweedieRegressor(power=3), None, "power=3"),
        (linear.Ridge, None, "the class Ridge"),
        (make_pipeline(SelectKBest(k=1), linear.Ridge()), None, "SelectKBest learns from y"),
        (make_pipeline(pre.PolynomialFeatures(900), linear.Ridge()), None, "the limit is"),
        (linear.Ridge(), lambda X: X.mask(X > 9e9, 0).assign(z=np.nan), r"'z' \(120 rows\)"),
        (make_pipeline(PCA(), linear.Ridge()), lambda X: X.assign(z=np.nan), r"'z' \(120 rows\)"),
        (linear.Ridge(), lambda X: X.sort_index(), "different orders"),
        (linear.Ridge(), lambda X: X.iloc[1:], "y has 120 values"),
        (linear.Ridge(), lambda X: None, "keeps no data"),
    ],
)
def test_invalid_input_is_rejected(frame, model, change, message):
    X = frame[["x", "z"]] if change is None else change(frame[["x", "z"]])
    with pytest.raises((TypeError, ValueError), match=message):
        design(model, X, frame["y"])


@pytest.mark.parametrize("estimator", [linear.Lasso, linear.LinearRegression, linear.ElasticNetCV])
def test_sign_constraint_is_rejected(frame, estimator):
    model = make_pipeline(pre.StandardScaler(), estimator(positive=True))
    with pytest.raises(ValueError, match="positive=True"):
        design(model, frame[["x", "z"]], frame["y"])


def test_class_weight_is_reported_as_not_read(frame):
    loaded = design(linear.LogisticRegression(class_weight="balanced"), frame[["x", "z"]], frame["ill"])
    assert (loaded.weights == 1).all()
    assert "class_weight" in loaded.notes[0]


@pytest.mark.parametrize("container", ["frame", "matrix", "sparse"])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_row_order_does_not_change_the_terms(container, is_sorted):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(600) >= 300, rng.normal(size=600), np.arange(600) == 599])
    X[[0, 299, 300, 599], 1] = 0
    X = X if is_sorted else rng.permutation(X)
    X = {"frame": pd.DataFrame(X).add_prefix("x"), "matrix": X, "sparse": sparse.csr_array(X)}[container]

    def append_product(table):
        values = table.toarray() if sparse.issparse(table) else np.asarray(table)
        return np.column_stack([2 * values, values[:, 0] * values[:, 1]])

    model = make_pipeline(pre.FunctionTransformer(append_product), linear.Ridge())
    assert design(model, X, rng.normal(size=600)).term_names == ("x0", "x1", "x2", "functiontransformer3")


def test_function_of_a_single_series_keeps_its_name(frame):
    step = make_column_transformer((pre.FunctionTransformer(lambda x: x.abs().to_numpy()[:, None]), "x"))
    assert design(make_pipeline(step, linear.Ridge()), frame, frame["y"]).term_names == ("x",)
