"""Ambiguous input gives the intended model."""

import formulaic
import numpy as np
import pandas as pd
import patsy
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from stabviz import design


def test_a_caret_is_a_power(frame):
    loaded = design("y ~ w + I(w^2) + I(size^-1) + `a^2`", frame.assign(**{"a^2": frame.z}))
    assert loaded.term_names == ("w", "I(w^2)", "I(size^-1)", "a^2")
    assert loaded.terms[1].parents == (0,)
    assert_allclose(loaded.X, np.c_[frame.w, frame.w**2, 1 / frame["size"], frame.z])


def test_whole_numbers_and_booleans_compute_as_floats(frame):
    data = frame.assign(big=frame.w * 10**10, sales=frame.site * 10**10, u=frame.x > 0, v=frame.z > 0)
    formula = "I(big * sales) ~ big:sales + I(big**3) + I(w**-1) + I(u + v)"
    loaded = design(formula, data)
    clean = design(formula, data.drop(columns="g").astype(float))
    assert_array_equal(loaded.X, clean.X)
    assert_array_equal(loaded.y, clean.y)
    assert_array_equal(loaded.encode(data), clean.X)


def test_a_missing_value_in_a_comparison_stays_missing(frame):
    data = frame.assign(x=frame.x.mask(frame.site == 0), g=frame.g.mask(frame.site == 1))
    formula = "I(g == 'a') ~ I(x > 0) + z"
    loaded = design(formula, data, family="binomial")
    assert loaded.fingerprint == design(formula, data.dropna(), family="binomial").fingerprint
    assert loaded.event == "True"
    with pytest.raises(ValueError, match="missing values in 'x'"):
        loaded.encode(data)
    assert design("y ~ I(x > 0) + I(x.isna())", data).n_dropped == 0


def test_rows_that_a_transform_loses_are_noted(frame):
    assert design("y ~ np.log(x)", frame).missing_rows.variable_counts == {"np.log(x)": (frame.x < 0).sum()}


def test_an_offset_in_the_formula(frame):
    data = frame[["count", "x", "size", "z"]].assign(size=frame["size"].mask(frame.site == 0))
    loaded = design("count ~ . + offset(log(size)) + offset(z)", data, family="poisson")
    given = design("count ~ x", data, family="poisson", offset=np.log(data["size"]) + data.z)
    assert loaded.term_names == ("x",)
    assert_array_equal(loaded.offset, given.offset)


def test_a_formula_may_say_how_a_date_enters(frame):
    data = frame.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.w * 40, "D"))
    loaded = design("y ~ C(day) + x:I(day.dt.month)", data)
    assert_allclose(loaded.X, np.c_[pd.get_dummies(frame.w, drop_first=True), frame.x * data.day.dt.month])
    assert_allclose(loaded.encode(data.head(2)), loaded.X[:2])
    with pytest.raises(TypeError, match="holds datetime"):
        design("y ~ x + day", data)
    with pytest.raises(ValueError, match="durations"):
        design("y ~ I(day - day.min())", data)


def test_a_frame_reordered_after_the_fit_is_not_trusted(frame):
    data = frame.reset_index(drop=True)
    fit = smf.ols("y ~ x + z", data).fit()
    data["x"] *= 2
    assert_array_equal(design(fit, clusters="site").clusters, pd.factorize(frame.site)[0])
    for name in data:
        data[name] = data[name].to_numpy()[::-1]
    with pytest.raises(ValueError, match="changed since the fit"):
        design(fit, clusters="site")


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas])
def test_a_column_given_by_value_is_no_part_of_the_dot(frame, container):
    data = container(frame[["y", "x", "site"]])
    assert design("y ~ .", data, clusters=data["site"]).term_names == ("x",)
    assert design("y ~ .", data, clusters=data["site"] // 2).term_names == ("x", "site")


def test_clusters_set_the_covariance_unless_a_fit_has_its_own(frame):
    assert design(design("y ~ x", frame), clusters="site").cov_type == "cluster"
    assert design(design(smf.ols("y ~ x", frame).fit()), clusters="site").cov_type == "nonrobust"


@pytest.mark.parametrize(
    "build",
    [
        patsy.dmatrices,
        lambda *given: patsy.dmatrices(*given, return_type="dataframe"),
        formulaic.model_matrix,
    ],
)
def test_a_formulas_matrix_keeps_its_terms(frame, build, assert_same_span):
    y, X = build("y ~ g * x", frame)
    loaded = design(sm.OLS(y, X).fit())
    assert_same_span(loaded, design("y ~ g * x", frame))
    assert_allclose(loaded.encode(np.asarray(X)), loaded.X)


@pytest.mark.parametrize("weight_type", ["variance", "frequency"])
@pytest.mark.parametrize("stored", ["share", "share.round(2)", "share.astype('float32')"])
def test_proportions_with_their_trials_are_counts(frame, stored, weight_type):
    data = frame.assign(trials=frame.wins + frame.losses).eval("share = wins / trials")
    loaded = design(f"I({stored}) ~ x", data, family="binomial", weights="trials", weight_type=weight_type)
    assert loaded.fingerprint == design("wins + losses ~ x", data, family="binomial").fingerprint


def test_large_weights_on_a_binary_response_are_noted(frame):
    assert "'sampling'" in design("ill ~ x", frame, family="binomial", weights="size").notes[0]
    assert not design("ill ~ x", frame, family="binomial", weights="size", weight_type="sampling").notes


def test_a_text_response_is_ordered_as_numbers_and_never_blank(frame):
    assert design("y ~ x", frame.assign(y=frame.ill.map({0: "9", 1: "10"})), family="binomial").event == "10"
    with pytest.raises(ValueError, match="blank in"):
        design("y ~ x", frame.assign(y=frame.ill.map({0: " ", 1: "yes"})), family="binomial")


def test_the_response_is_rejected_among_the_predictors(frame):
    with pytest.raises(ValueError, match="also a column of X"):
        design(LinearRegression(), frame[["x", "y"]], frame.y)


def test_a_pipeline_gets_a_matrix_as_a_matrix(frame):
    X = frame[["x", "size"]].to_numpy()
    pipeline = make_pipeline(FunctionTransformer(lambda values: np.log(values[:, 1:])), LinearRegression())
    loaded = design(pipeline, X, frame.y)
    assert loaded.term_names == ("x1",)
    assert_allclose(loaded.encode(X), np.log(X[:, 1:]))
