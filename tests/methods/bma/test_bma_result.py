"""`bma` as a user meets it: inputs, predictions, messages, printing and charts."""

import pickle

import altair as alt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import stabviz
from stabviz.methods.bma.plots import KINDS

ODD_NAMES = ["M.F", "a[0]", "it's", "größe", "RV", "constructor", "</script>"]


@pytest.fixture(scope="module")
def diabetes():
    return stabviz.datasets.diabetes()


@pytest.fixture(scope="module")
def sampled(diabetes):
    return stabviz.bma("progression ~ .", diabetes, search="mcmc", rng=1)


def index_by_term(result):
    return result.inclusion().set_index("term")[["probability", "baseline_upper"]].sort_index()


def test_order_units_and_signs_change_nothing(diabetes):
    changed = diabetes.sample(frac=1, random_state=0).iloc[:, ::-1].assign(bmi=-1e6 * diabetes.bmi + 3)
    one, other = (index_by_term(stabviz.bma("progression ~ .", data)) for data in (diabetes, changed))
    assert_frame_equal(one, other, rtol=1e-8)


def test_counts_equal_the_same_data_as_single_rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(3, size=(900, 3)), columns=list("abc"))
    rows["y"] = rng.binomial(1, 0.3 + 0.05 * rows.a)
    counted = rows.value_counts().reset_index()
    for family in ("gaussian", "binomial"):
        design = stabviz.design(
            "y ~ a + b + c", counted, family=family, weights="count", weight_type="frequency"
        )
        short = stabviz.bma(design)
        long = stabviz.bma("y ~ .", rows, family=family)
        assert_frame_equal(index_by_term(short), index_by_term(long), rtol=1e-3)
        assert_frame_equal(short.coefficients(), long.coefficients(), rtol=1e-5)


def test_with_every_term_forced_it_predicts_as_the_fit_does():
    claims = stabviz.datasets.claims()
    formula = "claims ~ np.log(power) + area"
    fit = smf.glm(formula, claims, family=sm.families.Poisson(), exposure=claims.years).fit()
    result = stabviz.bma(fit, force_in=["np.log(power)", "area"])
    new = claims.iloc[[9, 4, 7]]
    expected = fit.predict(new, exposure=new.years)
    for given in (
        {"exposure": "years"},
        {"exposure": new.years[::-1]},
        {"offset": np.log(new.years.to_numpy())},
    ):
        assert_allclose(result.predict(new.drop(columns="claims"), **given), expected, rtol=1e-7)
    assert_allclose(result.predict(new, exposure=1), expected / new.years, rtol=1e-7)
    assert_allclose(result.predict(), fit.fittedvalues, rtol=1e-7)
    with pytest.raises(ValueError, match="new rows need theirs"):
        result.predict(new)
    with pytest.raises(ValueError, match="positive number"):
        result.predict(new, exposure=[1, 0, 2])


def test_result_pickles_repeats_and_predicts(diabetes):
    result = stabviz.bma("progression ~ bmi * sex + np.log(ltg) + age", diabetes, search="mcmc")
    copy = pickle.loads(pickle.dumps(result))
    assert_allclose(copy.predict(diabetes.head()), result.predict()[:5])
    again = stabviz.bma(result.design, search="mcmc", rng=result.diagnostics.seed)
    assert_frame_equal(again.inclusion(), copy.inclusion(), check_exact=True)


def test_losses_are_those_of_statsmodels(diabetes, sampled):
    best = sampled.models().iloc[0]
    assert best.loss == pytest.approx(
        -2 * smf.ols(f"progression ~ {'+'.join(best.terms)}", diabetes).fit().llf
    )


def test_prints_its_finding(sampled):
    for text in (repr(sampled), sampled._repr_html_()):
        assert "Best model (probability" in text
        assert "Sampled by MCMC" in text
        assert "Above noise: " in text


@pytest.mark.parametrize("search", ["exact", "mcmc"])
def test_separation_gives_one_warning_and_no_false_verdict(search):
    data = stabviz.datasets.simulate(100, 5, rng=1)
    with pytest.warns(stabviz.StabvizWarning, match="separation") as caught:
        result = stabviz.bma("y ~ .", data.assign(y=data.x0 > 0), family="binomial", search=search, rng=1)
    assert len(caught) == 1
    assert list(result.inclusion().above_baseline) == [True, False, False, False, False]
    assert_allclose(result.predict(), data.x0 > 0, atol=1e-3)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("search", ["exact", "mcmc"])
def test_a_level_without_events_counts_as_separation(family, search):
    data = stabviz.datasets.simulate(120, 3, rng=1).assign(g=np.tile(list("pqr"), 40))
    data["y"] = (data.y > data.y.median()) * (data.g != "r") * 1
    with pytest.warns(stabviz.StabvizWarning, match="separation") as caught:
        result = stabviz.bma("y ~ .", data, family=family, search=search, rng=1)
    assert len(caught) == 1
    assert result.diagnostics.n_separated == 8 or search == "mcmc"


def test_a_sampler_caught_among_overfitted_models_names_the_way_out(monkeypatch):
    monkeypatch.setattr("stabviz.methods.bma.mcmc.MAX_COST", 1e8)
    data = stabviz.datasets.simulate(30, 100, n_active=0, rng=1)
    with pytest.warns(stabviz.StabvizWarning, match="fit by chance. Lower max_size.*benchmark"):
        stabviz.bma("y ~ .", data, max_size=12, model_prior="uniform", mc_error=0.001, rng=1)


def test_the_coefficients_of_an_exact_fit_can_be_drawn():
    data = stabviz.datasets.simulate(120, 2, rng=2)
    with pytest.warns(stabviz.StabvizWarning, match="exactly"):
        result = stabviz.bma("y ~ .", data.assign(y=2 * data.x0), force_in="x0")
    assert "NaN" not in result.plot("coefficients").to_json()
    assert result.coefficients()["mean"][0] == pytest.approx(2)


def test_an_overwhelming_predictor_does_not_hide_a_clear_one():
    data = stabviz.datasets.simulate(150, 4, n_active=0, rng=1)
    data["y"] += 1000 * data.x0 + data.x2
    with pytest.warns(stabviz.StabvizWarning, match="evidence for .*x2.* BIC weights are used"):
        result = stabviz.bma("y ~ .", data)
    assert_frame_equal(result.inclusion(), stabviz.bma("y ~ .", data, prior="bic").inclusion())
    assert result.settings.prior == "bic"
    assert result.inclusion().probability[2] > 0.99
    with pytest.warns(stabviz.StabvizWarning, match="Use prior='bic'"):
        assert stabviz.bma("y ~ .", data, prior="unit-information").inclusion().probability[2] < 0.5
    assert stabviz.bma("y ~ .", data.assign(y=data.y - data.x2)).settings.prior == "unit-information"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "hyper-g"}, "'unit-information'.*positive number g"),
        ({"prior": -1}, "positive number g"),
        ({"prior": "benchmark", "family": "gamma"}, "only linear models.*prior='bic'"),
        ({"model_prior": 1}, "between 0 and 1"),
        ({"occam_window": 0.5}, "occam_window must be a number from 1 up"),
        ({"mc_error": 0}, "mc_error must be"),
        ({"search": "forward"}, "'mcmc'"),
        ({"force_in": "bmy"}, "Did you mean 'bmi'"),
    ],
)
def test_bad_options_name_the_way_out(diabetes, options, message):
    with pytest.raises(ValueError, match=message):
        stabviz.bma("progression ~ .", diabetes, **options)


def test_refuses_clusters_and_saturated_models(diabetes):
    fit = smf.ols("progression ~ bmi + bp", diabetes).fit(
        cov_type="cluster", cov_kwds={"groups": diabetes.index // 5}
    )
    with pytest.raises(ValueError, match="independent rows.*stabviz.vis"):
        stabviz.bma(fit)
    with pytest.raises(ValueError, match="max_size"):
        stabviz.bma("progression ~ .", diabetes.head(11))


def test_charts_draw_their_marks(sampled, render):
    pictures = {kind: render(sampled.plot(kind)) for kind in KINDS}
    for kind in ("inclusion", "models", "coefficients", "convergence"):
        assert set(sampled.design.term_names) <= set(pictures[kind].texts)
    assert len(pictures["inclusion"].find_marks("symbol")) == 10
    assert {"#0072b2", "#e69f00"} <= {mark.get("fill") for mark in pictures["models"].find_marks("rect")}
    assert len(pictures["size"].find_marks("rect")) == 11
    assert len(pictures["coefficients"].find_marks("area")) == 10
    assert len(pictures["convergence"].find_marks("line")) == 80
    assert len(render(sampled.plot("coefficients", highlight=["tc", "ldl"])).find_marks("area")) == 2


def test_enumeration_has_no_chains_to_draw(diabetes):
    with pytest.raises(ValueError, match="search='mcmc'"):
        stabviz.bma("progression ~ bmi + age", diabetes).plot("convergence")


def test_odd_names_stay_text_in_a_browser(open_page):
    data = stabviz.datasets.simulate(80, 7, rng=2).set_axis([*ODD_NAMES, "y"], axis=1)
    result = stabviz.bma(sm.OLS(data.pop("y"), sm.add_constant(data)), force_in="RV", search="mcmc", rng=1)
    page = open_page(stabviz.to_html(result.plot("models"), alt.vconcat(*map(result.plot, KINDS))))
    assert set(ODD_NAMES) <= {
        text.replace("\u200b", "") for text in page.locator("svg text").all_text_contents()
    }
    page.locator(".vega-embed").first.locator(".mark-rect").last.locator("path").first.hover()
    assert "Rank" in page.locator("#vg-tooltip-element.visible").inner_text()
