"""The columns that a formula gives: external data, splines, unusual names and levels."""

import unicodedata

import numpy as np
import pandas as pd  # noqa: F401  (a formula uses it)
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from stabviz import design


@pytest.mark.parametrize("reorder", [lambda data: data.sort_values("z"), lambda data: data[data.z > 0]])
@pytest.mark.parametrize("is_computed_first", [False, True])
def test_external_data_are_aligned_by_index(frame, reorder, is_computed_first):
    whole = frame.reset_index(drop=True)
    data = reorder(whole)
    source = whole if is_computed_first else data
    group_mean = source.groupby("g").x.transform("mean")

    def scale_by_size(values):
        return values / source["size"]

    actual = design("y ~ I(x - group_mean) + scale_by_size(z) + group_mean", data)
    expected_mean = group_mean.loc[data.index]
    assert_allclose(actual.X, np.c_[data.x - expected_mean, data.z / data["size"], expected_mean])


def test_a_function_that_resets_the_index_is_matched_by_position(frame):
    data = frame.reset_index(drop=True).sort_values("z")
    assert_allclose(design("y ~ pd.Series(np.exp(x.to_numpy()))", data).X[:, 0], np.exp(data.x))


def test_a_series_with_other_labels_is_rejected(frame):
    other = frame.z.set_axis(range(1000, 1120))  # noqa: F841
    with pytest.raises(ValueError, match="other"):
        design("y ~ x + other", frame)


@pytest.mark.parametrize("read", [design, lambda formula, data: design(smf.ols(formula, data))])
@pytest.mark.parametrize(
    ("linear", "basis", "width"),
    [
        ("x", "bs(x, df=4)", 3),
        ("x", "cr(x, df=4)", 2),
        ("np.log(size)", "bs(np.log(size), df=5)", 4),
        ("w", "C(w)", 2),
    ],
)
def test_a_linear_term_is_the_parent_of_a_basis_that_spans_it(frame, read, linear, basis, width):
    actual = read(f"y ~ {basis} + {linear}", frame)
    assert [(term.name, len(term.columns), term.parents) for term in actual.terms] == [
        (linear, 1, ()),
        (basis, width, (0,)),
    ]
    fitted = sm.OLS(actual.y, sm.add_constant(actual.X)).fit().fittedvalues
    assert_allclose(fitted, smf.ols(f"y ~ {basis}", frame).fit().fittedvalues)
    assert_allclose(actual.encode(frame.head(3)), actual.X[:3], atol=1e-12)


def test_products_of_a_spline_inherit_its_parent(frame):
    actual = design("y ~ (x + bs(x, df=4)) * z", frame)
    assert (len(actual.terms[-1].columns), actual.terms[-1].parents) == (3, (0, 1, 2, 3))


def test_a_basis_that_does_not_span_the_linear_term_has_no_parent(frame):
    assert [term.parents for term in design("y ~ x + cc(x, df=4)", frame).terms] == [(), ()]


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (unicodedata.normalize("NFD", "é"), "Unicode"),
        ("é\u200b", "Unicode"),
        ("", "blank"),
        (" \xa0", "blank"),
    ],
)
def test_levels_that_are_near_duplicates_or_blank_are_rejected(frame, label, message):
    data = frame.replace({"g": {"a": "é", "b": label}})
    with pytest.raises(ValueError, match=f"'g'.*{message}"):
        design("y ~ g", data)
    assert len(design("y ~ C(g)", data).columns) == 3


def test_a_response_in_two_unicode_forms_is_one_class(frame):
    forms = np.where(frame.x > 0, "é", unicodedata.normalize("NFD", "é"))
    actual = design("t ~ x", frame.assign(t=np.where(frame.ill, forms, "a")), family="binomial")
    assert_allclose(actual.y, frame.ill)


def test_a_polars_categorical_with_digit_labels_is_a_factor(frame):
    data = pl.from_pandas(frame).with_columns(pl.col("site").cast(pl.String).cast(pl.Categorical))
    assert len(design("y ~ site", data).columns) == 14


@pytest.mark.parametrize("name", ["µg", "Sepal.Length", "np.size", "C"])
def test_non_identifier_names_work_inside_code(frame, name):
    data = frame[["y", "x", "g"]].rename(columns={"x": name})
    actual = design(f"y ~ {name} + np.exp({name}) + I({name}**2) + C(g)", data)
    assert actual.term_names[:3] == (name, f"np.exp({name})", f"I({name}**2)")
    assert actual.terms[2].parents == (0,)
    assert_allclose(actual.encode(data)[:, 1], np.exp(frame.x))
    assert design(f"np.exp({name}) ~ .", data).term_names == ("y", "g")


@pytest.mark.parametrize(
    "fit",
    [
        lambda data: smf.glm("y ~ x", data).fit(scale=4.0),
        lambda data: smf.glm("size ~ x", data, family=sm.families.Gamma(sm.families.links.Log())).fit(
            scale=1.0
        ),
        lambda data: smf.glm("count ~ x", data, family=sm.families.Poisson()).fit(scale=4.0),
        lambda data: smf.glm("count ~ x", data, family=sm.families.Poisson()).fit(scale="dev"),
        lambda data: smf.wls("y ~ x", data, weights=data.w).fit(cov_type="fixed scale"),
    ],
)
def test_a_fit_with_a_fixed_scale_is_rejected(frame, fit):
    with pytest.raises(ValueError, match="scale"):
        design(fit(frame))


@pytest.mark.parametrize(
    "term", ["np.log(size).clip(0.5, 1)", "(x + z).abs()", "g * (x + np.exp(z).round())"]
)
def test_a_method_chain_gets_advice_to_wrap_it(frame, term):
    with pytest.raises(ValueError, match=r"inside I\(\.\.\.\)"):
        design(f"y ~ {term}", frame)


def test_a_wrapped_method_chain_is_read(frame):
    formula = "y ~ I(np.log(size).clip(0.5, 1))"
    assert_allclose(design(formula, frame).X[:, 0], np.log(frame["size"]).clip(0.5, 1))
    with pytest.raises(ValueError, match="backticks"):
        design(f"{formula} + body mass", frame)
