"""Predicting new rows, and what a pickle holds."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from formulaic.utils.stateful_transforms import stateful_transform
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler

import stabviz
from stabviz import design
from stabviz.fitting.refit import refit

FORMULA_ROUTES = [design, lambda formula, data: design(smf.ols(formula, data).fit())]


def read_pipeline(data):
    steps = make_column_transformer((StandardScaler(), ["x", "z"]), (OneHotEncoder(), ["g"]))
    return design(make_pipeline(steps, LinearRegression()), data[["x", "z", "g"]], data.y)


def subtract_mean(values):
    return values - values.mean()


def clip_largest(values):
    return values.clip(upper=values.quantile(0.99))


@pytest.mark.parametrize(
    "read",
    [
        lambda data: design("y ~ x + np.exp(z) + g", data),
        lambda data: design(smf.ols("y ~ x + np.exp(z) + g", data).fit()),
        lambda data: design(sm.OLS(data.y, sm.add_constant(data[["x", "z"]]))),
        lambda data: design(LinearRegression(), data[["x", "z", "g"]], data.y),
        read_pipeline,
    ],
)
def test_a_refit_needs_only_its_own_variables(frame, read):
    fit = refit(read(frame), ["x"])
    expected = smf.ols("y ~ x", frame).fit().fittedvalues.iloc[:1]
    row = frame.iloc[:1]
    for new_rows in (row[["x"]], row.assign(z=np.nan, g="new"), {"x": row.x.item()}, row.iloc[0], row.x):
        assert_allclose(fit.predict(new_rows), expected)


def test_a_step_that_mixes_its_inputs_needs_all_of_them(frame):
    fit = refit(design(make_pipeline(Normalizer(), LinearRegression()), frame[["x", "z"]], frame.y), ["x"])
    with pytest.raises(ValueError, match="no column 'z'"):
        fit.predict(frame[["x"]])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("count ~ x + offset(np.log(size)) + offset(z / 9)", {}),
        ("count ~ x", {"exposure": "size", "offset": "ninth"}),
    ],
)
def test_a_named_offset_is_read_from_new_rows(frame, formula, options):
    data = frame.assign(ninth=frame.z / 9)
    model = design(formula, data, family="poisson", **options)
    offset = (np.log(data["size"]) + data.ninth).to_numpy()
    expected = smf.glm("count ~ x", data, family=sm.families.Poisson(), offset=offset).fit().fittedvalues
    fit = refit(model, ["x"])
    assert_allclose(fit.predict(data.head(3)), expected.head(3))
    assert_allclose(fit.get_prediction(data.head(3)).predicted_mean, expected.head(3))
    with pytest.warns(stabviz.StabvizWarning, match="dispersion"):
        averaged = stabviz.bma(model, redundant=False)
    assert_allclose(averaged.predict(data.iloc[1]), averaged.predict()[1:2])
    with pytest.raises(ValueError, match="no column 'size'"):
        fit.predict(data[["x", "z", "ninth"]])


def test_an_exposure_given_as_values_must_be_given_again(frame):
    expected = smf.glm(
        "count ~ x", frame, family=sm.families.Poisson(), exposure=frame["size"].to_numpy()
    ).fit()
    fit = refit(design(expected), ["x"])
    for new_rows in (frame, fit.model.exog):
        with pytest.raises(ValueError, match="given as values"):
            fit.predict(new_rows)
    for exposure in ("size", frame["size"].sort_index(), frame["size"].to_numpy()):
        assert_allclose(fit.predict(frame, exposure=exposure), expected.fittedvalues)


@pytest.mark.parametrize("read", FORMULA_ROUTES)
@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I((x - np.mean(x)) / np.std(x))",
        "C(np.digitize(x, np.quantile(x, [0.3, 0.6])))",
        "g.map(x.groupby(g).mean())",
        "bs(x, knots=np.quantile(x, [0.5]))",
        "standardize(x)",
    ],
)
def test_a_summary_keeps_its_training_value(frame, read, term):
    model = pickle.loads(pickle.dumps(read(f"y ~ {term}", frame)))
    assert_allclose(model.encode(frame.iloc[3:5]), model.X[3:5], atol=1e-12)


@pytest.mark.parametrize("read", FORMULA_ROUTES)
@pytest.mark.parametrize(
    "term",
    ["pd.qcut(x, 3)", "x.rank()", "I(x.groupby(g).transform('mean'))", "subtract_mean(x)", "clip_largest(x)"],
)
def test_a_term_that_depends_on_other_rows_is_rejected(frame, read, term):
    model = read(f"y ~ z + {term}", frame)
    with pytest.raises(ValueError, match="center") as raised:
        model.encode(frame.head(20))
    assert term in str(raised.value)
    assert_allclose(model.encode(frame, ["z"])[:, 0], frame.z)


def test_a_summary_of_a_frame_that_changed_after_the_fit_is_rejected(frame):
    fit = smf.ols("y ~ I(x - x.mean())", frame).fit()
    fit.model.data.frame["x"] += frame.z
    with pytest.raises(ValueError, match="cannot be computed for new rows"):
        design(fit).encode(frame)


@pytest.mark.parametrize("read", FORMULA_ROUTES)
@pytest.mark.parametrize("term", ["C(g.str.upper())", "I(g + '!')", "x:C(g.str[0])"])
def test_an_unseen_level_of_a_computed_factor_is_rejected(frame, read, term):
    with pytest.raises(ValueError, match="(?i)has the level 'z"):
        read(f"y ~ {term}", frame).encode(frame.head(1).assign(g="z"))


def test_a_level_whose_rows_have_no_weight_is_unseen(frame):
    model = design("y ~ g", frame, weights=(frame.g != "d") * 1.0)
    with pytest.raises(ValueError, match="has the level 'd'"):
        model.encode({"g": "d"})


@pytest.mark.parametrize("by_statsmodels", [False, True])
@pytest.mark.parametrize("term", ["I(x - data.z.mean())", "subtract_z_mean(x)"])
def test_a_pickle_holds_no_unused_column_or_dropped_label(frame, by_statsmodels, term):
    data = frame.assign(note="secret note").set_axis([f"id{index}" for index in range(120)])
    dropped = data.head(1).assign(y=np.nan, g="secret level", z=np.nan).set_axis(["secret id"])
    rows = pd.concat([dropped, data])

    def subtract_z_mean(values):
        return values - data.z.mean()

    formula = f"y ~ g + {term}"
    model = design(smf.ols(formula, rows)) if by_statsmodels else design(formula, rows)
    pickled = pickle.dumps(model)
    assert b"secret" not in pickled
    assert_allclose(pickle.loads(pickled).encode(data.head(2)), model.X[:2])


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("y", {}),
        ("y", {"weights": "size", "clusters": "site"}),
        ("count", {"family": "poisson", "exposure": "size"}),
        ("wins + losses", {"family": "binomial", "weights": "size", "weight_type": "sampling"}),
    ],
)
def test_a_refit_saved_without_data_holds_no_row(frame, response, options):
    data = frame.set_axis([f"patient{index}" for index in range(120)])
    fit = refit(design(f"{response} ~ x + z", data, **options), ["x"])
    expected = fit.predict(data)
    fit.summary()
    buffer = io.BytesIO()
    fit.save(buffer, remove_data=True)
    pickled = buffer.getvalue()
    values = np.r_[data[["x", "z", "y", "size"]].to_numpy().ravel(), expected]
    assert b"patient" not in pickled
    assert not any(value.tobytes() in pickled for value in values)
    assert_allclose(pickle.loads(pickled).predict(data), expected)


@pytest.mark.parametrize("term", ["cr(x, df=4)", "cs(x, df=4)", "cc(x, df=4)", "bs(x, df=4)", "poly(x, 2)"])
def test_a_pickled_design_encodes_each_formulaic_basis(term):
    training_rows = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["x", "y"])
    original = design(f"y ~ {term}", training_rows)
    restored = pickle.loads(pickle.dumps(original))
    assert_allclose(restored.encode(training_rows.head(5)), original.X[:5], atol=1e-12)


def test_a_pickled_design_keeps_the_state_of_a_user_defined_transform():
    @stateful_transform
    def subtract_training_mean(values, _state=None):
        return values - _state.setdefault("mean", values.mean())

    training_rows = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["x", "y"])
    restored = pickle.loads(pickle.dumps(design("y ~ subtract_training_mean(x)", training_rows)))
    assert_allclose(restored.encode({"x": 3.0}), [[3.0 - training_rows.x.mean()]])
