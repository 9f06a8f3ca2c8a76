import copy
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels import formula as formulas

from stabviz import StabvizWarning, design
from stabviz.fitting.refit import refit

families = sm.families
links = sm.families.links
RIGHT_SIDE = " ~ x + g + z"


def fit_with_clusters(data):
    return {"cov_type": "cluster", "cov_kwds": {"groups": data["site"]}}


FITS = {
    "ols": lambda data: smf.ols("y" + RIGHT_SIDE, data).fit(),
    "no intercept": lambda data: smf.ols("y ~ 0 + x + z", data).fit(),
    "wls": lambda data: smf.wls("y" + RIGHT_SIDE, data, weights=data["size"]).fit(),
    "gls": lambda data: smf.gls("y" + RIGHT_SIDE, data, sigma=data["size"].to_numpy()).fit(),
    "gls matrix": lambda data: smf.gls("y" + RIGHT_SIDE, data, sigma=np.diag(data["size"])).fit(),
    "hc3": lambda data: smf.ols("y" + RIGHT_SIDE, data).fit(cov_type="HC3"),
    "cluster": lambda data: smf.ols("y" + RIGHT_SIDE, data).fit(**fit_with_clusters(data)),
    "logit cluster": lambda data: smf.logit("ill" + RIGHT_SIDE, data).fit(disp=0, **fit_with_clusters(data)),
    "logit": lambda data: smf.logit("ill" + RIGHT_SIDE, data, offset=data["z"].to_numpy() ** 2).fit(disp=0),
    "poisson": lambda data: smf.poisson("count" + RIGHT_SIDE, data, exposure=data["size"].to_numpy()).fit(
        disp=0
    ),
    "glm exposure": lambda data: smf.glm(
        "count" + RIGHT_SIDE,
        data,
        family=families.Poisson(),
        exposure=data["size"].to_numpy(),
        offset=data["w"] / 9,
    ).fit(),
    "quasi": lambda data: smf.glm("count" + RIGHT_SIDE, data, family=families.Poisson()).fit(scale="X2"),
    "frequencies": lambda data: smf.glm(
        "ill" + RIGHT_SIDE, data, family=families.Binomial(), freq_weights=data["w"]
    ).fit(),
    "cloglog": lambda data: smf.glm(
        "ill" + RIGHT_SIDE, data, family=families.Binomial(links.CLogLog())
    ).fit(),
    "trials": lambda data: smf.glm("wins + losses" + RIGHT_SIDE, data, family=families.Binomial()).fit(),
    "labels": lambda data: smf.glm(
        "sick" + RIGHT_SIDE,
        data.assign(sick=data["ill"].map({0: "no", 1: "yes"})),
        family=families.Binomial(),
    ).fit(),
    "gamma": lambda data: smf.glm(
        "size" + RIGHT_SIDE, data, family=families.Gamma(links.Log()), var_weights=data["w"]
    ).fit(),
    "nb": lambda data: smf.glm("count" + RIGHT_SIDE, data, family=families.NegativeBinomial(alpha=0.4)).fit(),
    "arrays": lambda data: sm.OLS(data["y"], sm.add_constant(data[["x", "z"]], prepend=False)).fit(),
}


@pytest.mark.parametrize("name", FITS)
def test_refitting_every_term_reproduces_the_fit(frame, name):
    fit = FITS[name](frame)
    loaded = design(fit)
    restored = refit(loaded, loaded.term_names)
    names = fit.params.rename({"const": "Intercept"}).index
    assert_allclose(restored.params[names], fit.params, rtol=1e-5)
    assert_allclose(restored.bse[names], fit.bse, rtol=1e-4)
    assert_allclose(restored.pvalues[names], fit.pvalues, rtol=1e-3, atol=1e-10)
    assert restored.llf == pytest.approx(fit.llf)
    assert restored.fittedvalues.index.equals(frame.index)


def test_refit_of_some_terms_keeps_the_full_fits_rows(frame):
    frame.loc[frame.index[:7], "z"] = np.nan
    fit = refit(design(smf.ols("y" + RIGHT_SIDE, frame)), ["x"])
    assert fit.llf == pytest.approx(smf.ols("y ~ x", frame.iloc[7:]).fit().llf)
    assert list(refit(design("ill ~ x", frame, family="probit"), []).params.index) == ["Intercept"]
    with pytest.raises(ValueError, match="Did you mean 'x'"):
        refit(design("y ~ x", frame), ["X"])


@pytest.mark.parametrize(("response", "family"), [("y", None), ("ill", "binomial")])
def test_refit_is_right_in_extreme_units(frame, response, family):
    plain = refit(design(response + RIGHT_SIDE, frame, family=family), ["x", "z"])
    scaled = frame.assign(x=frame["x"] * 1e-8, z=frame["z"] * 1e12)
    extreme = refit(design(response + RIGHT_SIDE, scaled, family=family), ["x", "z"])
    assert extreme.aic == pytest.approx(plain.aic)
    assert_allclose(extreme.tvalues, plain.tvalues, rtol=1e-5)


@pytest.mark.parametrize("engine", ["patsy", "formulaic"])
@pytest.mark.parametrize(
    "right",
    [
        "x + g + z",
        "x*g + z",
        "(z + g + x)**2 + size",
        "0 + C(g) + x",
        "x + I(x**2) + np.log(size) + C(g, Treatment('c'))",
        "z + x:g",
        "x:z + z + g + x",
        "g + bs(x, df=4)",
    ],
)
def test_statsmodels_and_formula_agree(frame, assert_same_span, monkeypatch, engine, right):
    if not hasattr(formulas, "options"):
        pytest.skip("This statsmodels has one formula engine.")
    monkeypatch.setattr(formulas.options, "formula_engine", engine)
    loaded = design(smf.ols("y ~ " + right, frame).fit())
    assert_same_span(loaded, design("y ~ " + right, frame))
    assert_allclose(loaded.encode(frame.iloc[5:8]), loaded.X[5:8])


def test_weights_and_clusters_stay_aligned_after_dropping_rows(frame):
    frame.loc[frame.index[[3, 9]], "x"] = frame.loc[frame.index[20], "z"] = np.nan
    frame.loc[frame.index[[30, 31]], "w"] = 0
    loaded = design(smf.wls("y" + RIGHT_SIDE, frame, weights=frame["w"]), clusters="site")
    kept = frame.dropna().query("w > 0")
    assert (loaded.n_dropped, loaded.n_fit_rows, loaded.n_rows) == (5, 117, 115)
    assert_array_equal(loaded.weights, kept["w"])
    assert_array_equal(loaded.clusters, pd.factorize(kept["site"])[0])
    assert_array_equal(frame.dropna()["y"].iloc[loaded.fit_rows], loaded.y)


def test_subset_and_dropped_columns(frame):
    model = smf.ols("y" + RIGHT_SIDE, frame, subset=frame["x"] > 0, drop_cols=["g[T.b]"])
    loaded = design(model, weights="w")
    assert loaded.columns == ("x", "g[T.c]", "g[T.d]", "z")
    assert_array_equal(loaded.weights, frame.query("x > 0")["w"])
    assert_allclose(loaded.encode(frame.query("x > 0")), loaded.X)


def test_array_model_with_dropped_rows(frame):
    frame.loc[frame.index[4], "x"] = np.nan
    X = frame[["x", "z"]].set_axis([0, 1], axis=1).assign(five=5)
    loaded = design(sm.OLS(frame["y"], X, missing="drop"), weights=frame["w"].sort_index())
    assert (loaded.term_names, loaded.intercept, loaded.n_dropped) == (("0", "1"), True, 1)
    assert_array_equal(loaded.weights, frame.dropna()["w"])
    for new_rows in (X.dropna(), X.dropna().to_numpy(), X.dropna().to_numpy()[:, :2]):
        assert_array_equal(loaded.encode(new_rows), loaded.X)


def test_polars_and_copies_of_a_model(frame, assert_same_span):
    plain = design("y" + RIGHT_SIDE, frame)
    assert_same_span(plain, design(copy.deepcopy(smf.ols("y" + RIGHT_SIDE, frame))))
    if hasattr(formulas, "options"):
        assert_same_span(plain, design(smf.ols("y" + RIGHT_SIDE, pl.from_pandas(frame))))


def test_the_users_objects_are_neither_shared_nor_changed(frame):
    X = frame[["x", "z"]].to_numpy(copy=True)
    y = frame[["wins", "losses"]].to_numpy()
    fit, reference = (sm.GLM(y, X, family=families.Binomial()).fit() for _ in range(2))
    loaded = design(fit)
    refit(loaded.take(range(50)), ["x1"])
    assert not np.shares_memory(loaded.X, X)
    assert X.flags.writeable
    assert not loaded.X.flags.writeable
    assert fit.llf == reference.llf


@pytest.mark.filterwarnings("ignore:unknown kwargs", "ignore:Weights are not supported")
def test_arguments_that_statsmodels_ignores_are_ignored(frame):
    loaded = design(smf.ols("y ~ x", frame, weights=frame["w"], offset=frame["z"]))
    assert (loaded.weights == 1).all()
    assert loaded.offset is None


def test_negative_binomial_alpha_is_the_maximum_likelihood_one(frame):
    model = smf.negativebinomial("count" + RIGHT_SIDE, frame, exposure=frame["size"].to_numpy())
    fit = model.fit(disp=0, maxiter=200, gtol=1e-8)
    assert design(fit).family.alpha == fit.params["alpha"]
    assert design(model).family.alpha == pytest.approx(fit.params["alpha"], rel=1e-4)
    assert "alpha" not in design(fit).columns


def test_proportions_with_whole_weights_are_trials(frame):
    frame["trials"] = frame["wins"] + frame["losses"]
    model = smf.glm("I(wins / trials) ~ x", frame, family=families.Binomial(), var_weights=frame["trials"])
    assert design(model).fingerprint == design("wins + losses ~ x", frame, family="binomial").fingerprint


def test_a_labelled_response_names_the_level_that_statsmodels_models(frame):
    loaded = design(FITS["labels"](frame))
    assert (loaded.response, loaded.event, loaded.trials) == ("sick", "no", None)


def test_serial_correlation_gets_a_warning(frame):
    fit = smf.ols("y ~ x", frame).fit(cov_type="HAC", cov_kwds={"maxlags": 3})
    with pytest.warns(StabvizWarning, match="clusters="):
        assert_allclose(refit(design(fit), ["x"]).bse, fit.bse)


def fit_and_remove_data(data):
    fit = smf.ols("y ~ x", data).fit()
    fit.remove_data()
    return fit


UNSUPPORTED = {
    "GEE": lambda data: smf.gee("y ~ x", "site", data),
    "MixedLM": lambda data: smf.mixedlm("y ~ x", data, groups=data["site"]),
    "PHReg": lambda data: smf.phreg("size ~ x", data),
    "MNLogit": lambda data: smf.mnlogit("w ~ x", data),
    "GLSAR": lambda data: smf.glsar("y ~ x", data),
    "RLM": lambda data: smf.rlm("y ~ x", data).fit(),
    "correlated": lambda data: smf.gls("y ~ x", data, sigma=np.eye(len(data)) + 0.1),
    "Tweedie": lambda data: smf.glm("size ~ x", data, family=families.Tweedie()),
    "LogLog": lambda data: smf.glm("ill ~ x", data, family=families.Binomial(links.LogLog())),
    "nb1": lambda data: smf.negativebinomial("count ~ x", data, loglike_method="nb1"),
    "fit_regularized": lambda data: smf.ols("y ~ x", data).fit_regularized(alpha=0.1),
    "regularized": lambda data: smf.logit("ill ~ x", data).fit_regularized(alpha=1, disp=0),
    "fit_constrained": lambda data: smf.glm("y ~ x + z", data).fit_constrained("x = z"),
    "constrained": lambda data: smf.poisson("count ~ x + z", data).fit_constrained("x = z", disp=0),
    "two ways": lambda data: smf.ols("y ~ x", data).fit(
        cov_type="cluster", cov_kwds={"groups": data[["site", "w"]]}
    ),
    "remove_data": fit_and_remove_data,
    "quasibinomial": lambda data: smf.logit("I(size / 5) ~ x", data),
    "Convert it to numbers": lambda data: smf.glm("flag ~ x", data.assign(flag=data["z"] > 0)),
    r"'y' \(2 rows\)": lambda data: sm.OLS(data["y"].mask(data.index < 102), data[["x"]]),
    "'code' is text": lambda data: smf.ols("y ~ code", data.assign(code=data["size"].round(1).astype(str))),
}


@pytest.mark.parametrize("message", UNSUPPORTED)
def test_unsupported_models_are_rejected_by_name(frame, message):
    model = UNSUPPORTED[message](frame)
    with pytest.raises((TypeError, ValueError), match=message):
        design(model)


def test_reading_a_fit_imports_no_new_library():
    script = """
import sys, numpy as np, stabviz
from statsmodels.regression.linear_model import OLS
X = np.random.default_rng(0).normal(size=(30, 3))
fit = OLS(X[:, 0], X[:, 1:]).fit()
before = set(sys.modules)
stabviz.design(fit)
assert "sklearn" not in sys.modules and set(sys.modules) == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
