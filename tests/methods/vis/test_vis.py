"""The public interface of `vis`: its tables, its printed summary, and degenerate input."""

import pickle
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pandas.testing import assert_frame_equal

import stabviz
from stabviz import StabvizWarning


@pytest.fixture(scope="module")
def diabetes():
    return stabviz.datasets.diabetes()


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(240, 3)), columns=list("xuv")).assign(
        g=rng.choice(list("abcd"), 240)
    )
    data["w"] = rng.uniform(0.5, 2, 240)
    data["trials"] = rng.integers(1, 8, 240)
    data["y"] = 0.3 * data["x"] + 0.12 * data["u"] + rng.normal(size=240)
    data["hits"] = rng.binomial(data["trials"], 1 / (1 + np.exp(-0.3 * data["x"] - 0.1 * data["u"])))
    data["misses"] = data["trials"] - data["hits"]
    data["event"] = (data["y"] > 0).astype(int)
    data["count"] = rng.poisson(data["w"] * np.exp(0.3 * data["x"]))
    return data


def compute_inclusion_curves(*arguments, **options):
    return stabviz.vis(*arguments, **{"n_resamples": 60, "rng": 1, **options}).inclusion()["probability"]


def test_printed_finding(diabetes):
    result = stabviz.vis("progression ~ .", diabetes, rng=1)
    text = repr(result)
    assert "Above noise at AIC: bmi, ltg, bp, sex, tc." in text
    assert "442 observations" in text
    assert len(text.splitlines()) < 30
    assert result.selected("BIC") == ("sex", "bmi", "bp", "hdl", "ltg")


def test_tables_agree_with_each_other(diabetes):
    result = stabviz.vis("progression ~ .", diabetes, n_resamples=80, rng=1)
    all_penalties = result.inclusion()
    at_bic = result.inclusion("bic")
    models = result.models("bic")
    assert_frame_equal(all_penalties[all_penalties["penalty"] == np.log(442)].reset_index(drop=True), at_bic)
    expected = [
        models["probability"][[term in terms for terms in models["terms"]]].sum() for term in at_bic["term"]
    ]
    assert list(at_bic["probability"]) == pytest.approx(expected)
    assert list(result.models().groupby("size")["probability"].sum()) == pytest.approx([1] * 11)
    assert_frame_equal(result.models(top=2), result.models().groupby("size").head(2).reset_index(drop=True))
    assert result.baseline().eval("lower <= median <= upper").all()


def test_subsets_match_statsmodels(data):
    full = smf.wls("y ~ x + u + g", data, weights=data["w"]).fit()
    reduced = smf.wls("y ~ x + g", data, weights=data["w"]).fit()
    row = (
        stabviz.vis(full, force_in="g", n_resamples=2).subsets().set_index("terms").loc[[("x", "g")]].iloc[0]
    )
    cp = reduced.ssr / full.scale + 2 * 5 - 240
    expected = [5, -2 * reduced.llf, reduced.aic, reduced.bic, reduced.rsquared, reduced.rsquared_adj, cp]
    assert list(row[["size", "loss", "aic", "bic", "r2", "adj_r2", "cp"]]) == pytest.approx(expected)


def test_loss_is_the_log_likelihood(data):
    binomial = sm.families.Binomial
    poisson = sm.families.Poisson
    for model in [
        smf.glm("hits + misses ~ x + g", data, family=binomial()),
        smf.glm("event ~ x + g", data, family=binomial(), freq_weights=data["trials"]),
        smf.glm("count ~ x + g", data, family=poisson(), exposure=data["w"].to_numpy()),
        smf.glm("count ~ x + g", data, family=sm.families.NegativeBinomial(alpha=0.3)),
        smf.glm("y ~ x + g", data, freq_weights=data["trials"]),
    ]:
        fit = model.fit()
        assert stabviz.vis(fit, n_resamples=2).subsets()["loss"].iloc[-1] == pytest.approx(-2 * fit.llf)


def test_quasi_loss_divides_by_the_full_dispersion(data):
    full, null = (
        smf.glm(f"count ~ {terms}", data, family=sm.families.Poisson()).fit() for terms in ("x + u", "1")
    )
    loss = stabviz.vis("count ~ x + u", data, family="quasipoisson", n_resamples=2).subsets()["loss"]
    dispersion = full.pearson_chi2 / full.df_resid
    assert loss.iloc[0] - loss.iloc[-1] == pytest.approx((null.deviance - full.deviance) / dispersion)


def test_equivalent_model_specifications_give_equal_curves(data):
    assert compute_inclusion_curves(smf.ols("y ~ x * g", data)).equals(
        compute_inclusion_curves(smf.glm("y ~ x * g", data))
    )
    assert compute_inclusion_curves("y ~ x * g", data).equals(
        compute_inclusion_curves("y ~ x * C(g, Treatment('c'))", data)
    )
    assert compute_inclusion_curves(smf.logit("event ~ x + u", data)).equals(
        compute_inclusion_curves("event ~ x + u", data, family="binomial")
    )
    weighted = [
        compute_inclusion_curves(smf.wls("y ~ x + u + g", data, weights=scale * data["w"]))
        for scale in (1, 1000)
    ]
    assert weighted[0].equals(weighted[1])
    assert len(stabviz.vis("y ~ x * g", data, n_resamples=2).subsets()) == 5


def test_counts_match_single_rows(data):
    rows = data.loc[data.index.repeat(data["trials"])]
    rows = rows.assign(event=(rows.groupby(level=0).cumcount() < rows["hits"]).astype(int))
    grouped, single = (
        stabviz.vis(f"{response} ~ x + u + v", frame, family="binomial", n_resamples=1500, rng=1)
        for response, frame in [("hits + misses", data), ("event", rows)]
    )
    assert grouped.diagnostics.n_obs == len(rows)
    for column in ("probability", "baseline_upper"):
        np.testing.assert_allclose(
            grouped.inclusion("aic")[column], single.inclusion("aic")[column], atol=0.06
        )
    assert "events per coefficient" in repr(grouped)


def test_forced_terms(data):
    result = stabviz.vis("y ~ x * g + u + v", data, force_in=["x:g", "v"], n_resamples=20, rng=1)
    table = result.inclusion(100).set_index("term")
    assert table["probability"].to_dict() == {"x": 1, "g": 1, "x:g": 1, "u": 0, "v": 1}
    assert list(table["above_baseline"].isna()) == list(table["probability"] == 1)
    assert (compute_inclusion_curves("y ~ x + g", data, force_in=["x", "g"]) == 1).all()
    with pytest.raises(ValueError, match="Did you mean 'x'"):
        stabviz.vis("y ~ x + g", data, force_in="X")


def test_the_baseline_changes_no_probability(data):
    result = stabviz.vis("y ~ x * u", data, redundant=False, n_resamples=60, rng=1)
    assert result.inclusion()["probability"].equals(compute_inclusion_curves("y ~ x * u", data))
    assert result.inclusion()["above_baseline"].isna().all()
    with pytest.raises(ValueError, match="redundant=False"):
        result.baseline()


def test_a_parent_is_judged_without_its_children(data):
    judged = stabviz.vis("y ~ x * v + u", data, n_resamples=60, rng=1).inclusion().query("term == 'v'")
    main_effects = stabviz.vis("y ~ x + v + u", data, n_resamples=60, rng=1).inclusion().query("term == 'v'")
    assert list(judged["judged_probability"]) == list(main_effects["probability"])
    assert (judged["probability"] > judged["judged_probability"]).any()


@pytest.mark.parametrize("search", ["exact", "approximate", "forward"])
def test_separation_finishes_with_one_warning(data, search):
    data["perfect"] = data["event"] + data["w"] / 10
    with pytest.warns(StabvizWarning, match="In 30 of 30 resamples") as caught:
        result = stabviz.vis(
            "event ~ x + g + perfect", data, family="binomial", search=search, n_resamples=30, rng=1
        )
    assert len(caught) == 1
    assert (result.diagnostics.n_separated, result.diagnostics.n_failed) == (30, 0)
    assert list(result.inclusion("aic")["probability"]) == [0, 0, 1]
    assert result.baseline("aic").notna().all(axis=None)


def test_a_perfect_fit_selects_the_smallest_model(data):
    with pytest.warns(StabvizWarning, match="exactly"):
        result = stabviz.vis("y ~ x + u + v", data.assign(y=2 * data["x"] + 1), n_resamples=20, rng=1)
    assert list(result.inclusion("aic")["probability"]) == [1, 0, 0]
    assert list(result.inclusion("aic")["above_baseline"]) == [True, False, False]


def test_bootstrap_resamples_without_a_rare_level_do_not_fail(data):
    data["rare"] = np.arange(240) < 1
    result = stabviz.vis("y ~ x + rare", data, resampling="bootstrap", n_resamples=50, rng=1)
    assert result.diagnostics.n_failed == 0
    assert result.inclusion(0.01)["probability"][1] < 0.8


def test_overdispersion_warns(data):
    data["count"] *= 3
    with pytest.warns(StabvizWarning, match="quasipoisson.*negative_binomial"):
        stabviz.vis("count ~ x", data, family="poisson", n_resamples=2)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_when_every_resample_fails_the_cause_is_raised(data, n_jobs):
    with pytest.raises(ValueError, match="too few rows"):
        stabviz.vis("y ~ x + u + v + w", data[:10], resampling="halves", n_jobs=n_jobs)


def test_failed_resamples_are_counted_and_left_out(data):
    with pytest.warns(StabvizWarning, match="left out of every table"):
        result = stabviz.vis("y ~ x + u + v + w", data[:9], resampling="bootstrap", n_resamples=40, rng=1)
    assert 0 < result.diagnostics.n_failed < 40
    assert (result.inclusion(0)["probability"] == 1).all()


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_wide_models_use_approximate_search_and_warn(family):
    data = stabviz.datasets.simulate(1_500, 70, family=family, rng=0)
    with pytest.warns(StabvizWarning, match="approximate") as caught:
        result = stabviz.vis("y ~ .", data, family=family, n_resamples=2, rng=1)
    assert len(caught) == 1
    assert not result.diagnostics.exact
    assert "approximate search" in repr(result)
    with pytest.raises(ValueError, match="at most 63 free terms"):
        stabviz.vis("y ~ .", data, family=family, search="exact")


@pytest.mark.parametrize(("family", "n_terms"), [("gaussian", 36), ("binomial", 16)])
def test_approximate_is_close_to_exact(family, n_terms):
    data = stabviz.datasets.simulate(400, n_terms, family=family, correlation=0.9, rng=1)
    exact, approximate = (
        compute_inclusion_curves("y ~ .", data, family=family, search=search)
        for search in ("exact", "approximate")
    )
    assert (exact - approximate).abs().max() < 0.035


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search": "stepwise"}, "search must be one of"),
        ({"n_resamples": 0}, "n_resamples must be between"),
        ({"n_resamples": 10**9}, "n_resamples must be between"),
        ({"n_resamples": 3, "resampling": "halves"}, "must be even"),
        ({"resampling": np.ones((3, 5))}, "240 rows"),
        ({"resampling": -np.ones((3, 240))}, "negative"),
        ({"max_size": 2, "force_in": "g"}, "already have 4 coefficients"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_invalid_keywords_raise(data, options, message):
    with pytest.raises(ValueError, match=message):
        stabviz.vis("y ~ x + g", data, **options)


def test_too_many_coefficients(data):
    with pytest.raises(ValueError, match="max_size.*bootstrap_lasso"):
        stabviz.vis("y ~ x + u + v", data[:4])
    with pytest.raises(ValueError, match="at most 1,000"):
        stabviz.vis("y ~ .", stabviz.datasets.simulate(20, 1_200, rng=0), max_size=3)


@pytest.mark.parametrize("method", [stabviz.vis, stabviz.bma, stabviz.adaptive_fence])
def test_a_huge_factor_is_rejected_before_its_columns_are_built(method):
    data = stabviz.datasets.simulate(40_000, 2, rng=0).assign(g=pd.Categorical(np.arange(40_000) % 2_000))
    tracemalloc.start()
    with pytest.raises(ValueError, match="at most 1,000.*bootstrap_lasso"):
        method("y ~ .", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * 2_000


def test_a_term_name_with_a_comma_is_quoted(diabetes):
    data = diabetes.rename(columns={"bmi": "mass, kg"})
    result = stabviz.vis("progression ~ `mass, kg` + bs(ltg, df=4)", data, n_resamples=20, rng=1)
    assert "“mass, kg”, bs(ltg, df=4)" in repr(result)


def test_a_result_pickles_without_its_caches(diabetes):
    result = stabviz.vis("progression ~ .", diabetes, n_resamples=20, rng=1)
    before = pickle.dumps(result)
    models = result.models()
    assert len(pickle.dumps(result)) < len(before) + 1_000
    assert_frame_equal(pickle.loads(before).models(), models)


@pytest.mark.skipif(sys.platform == "win32", reason="Sends SIGINT.")
def test_ctrl_c_stops_a_long_search():
    code = """
import stabviz
data = stabviz.datasets.simulate(2_000, 45, family="binomial", rng=0)
stabviz.vis("y ~ x0 + x1", data, family="binomial", n_resamples=2)
print("started", flush=True)
stabviz.vis("y ~ .", data, family="binomial", search="exact", n_resamples=100_000)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        try:
            process.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()
