"""coefficients, pairs, ranks and refit against a statsmodels fit of every resample."""

import dataclasses
import itertools
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from reference import FAMILIES, compute_loss, create_random_design, list_allowed_models, select_model
from scipy import stats

import stabviz
from stabviz.fitting import estimates

pytestmark = pytest.mark.filterwarnings("ignore::stabviz.exceptions.StabvizWarning")
STATISTIC_COLUMNS = ["median", "lower", "upper", "p_positive", "rmsd_ratio", "conditional_bias"]


def run_analysis(model, *data, method=stabviz.vis, **options):
    return method(model, *data, **{"redundant": False, "rng": 1, "n_resamples": 40} | options)


def draw_exponential_weights(design, n_resamples=12):
    weights = np.random.default_rng(0).exponential(size=(n_resamples, design.n_rows))
    return weights / weights.mean(axis=1, keepdims=True)


def fit_reference(design, names, weights=1.0, **options):
    """Return a statsmodels fit, and its estimates and standard errors for every column of the design."""
    columns = [column for term in design.terms if term.name in names for column in term.columns]
    X = np.column_stack([np.ones((design.n_rows, int(design.intercept))), design.X[:, columns]])
    family = design.family.to_statsmodels()
    w = design.weights * weights
    with warnings.catch_warnings(action="ignore"):
        fit = sm.GLM(design.y, X, family, offset=design.offset, var_weights=w).fit(tol=1e-12, **options)
    estimate = np.zeros(len(design.columns))
    standard_error = np.full(len(design.columns), np.nan)
    estimate[columns] = fit.params[design.intercept :]
    standard_error[columns] = fit.bse[design.intercept :]
    return fit, estimate, standard_error


def compute_reference_statistics(resampled_estimates, full_estimates, full_errors):
    """Return `STATISTIC_COLUMNS`, from resampled estimates and the full model's estimates and errors."""
    probability = (resampled_estimates != 0).mean(axis=0)
    with np.errstate(invalid="ignore"):
        relative = (
            (resampled_estimates > 0).mean(axis=0) / probability,
            np.sqrt(((resampled_estimates - full_estimates) ** 2).mean(axis=0)) / full_errors,
            resampled_estimates.mean(axis=0) / (full_estimates * probability) - 1,
        )
    return np.column_stack([*np.percentile(resampled_estimates, [50, 2.5, 97.5], axis=0), *relative])


def assert_close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(np.asarray(actual, float), expected, rtol=tolerance, atol=tolerance / 100)


@pytest.fixture(scope="module")
def diabetes():
    return stabviz.datasets.diabetes()


@pytest.fixture(scope="module")
def rare():
    """Level c has three rows, and none of them is an event."""
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(120, 2)), columns=["x", "z"])
    data["g"] = ["c"] * 3 + ["a", "b", "a"] * 39
    data["event"] = (rng.random(120) < 1 / (1 + np.exp(-data["x"]))) * (data["g"] != "c") * 1
    return data.assign(y=data["x"] + 3 * (data["g"] == "c") + rng.normal(size=120))


@pytest.mark.parametrize(("seed", "family"), list(enumerate([*FAMILIES, "gaussian", "gaussian", "logit"])))
def test_coefficients_and_pairs_match_brute_force(seed, family):
    design = create_random_design(seed, family, n_numeric=2)
    forced = ["x1"] * (seed % 2)
    weights = draw_exponential_weights(design, 6)
    sizes = list_allowed_models(design, forced)
    result = run_analysis(design, resampling=weights, force_in=forced)
    selected, *selected_models = [
        select_model({m: compute_loss(design, m, w) for m in sizes}, sizes, 2) for w in [1.0, *weights]
    ]
    resampled_estimates = np.array(
        [fit_reference(design, names, w)[1] for names, w in zip(selected_models, weights, strict=True)]
    )
    full = fit_reference(design, design.term_names)[1:]
    table = result.coefficients("aic")
    assert tuple(table["column"]) == design.columns
    assert_close(table[["full", "full_se"]].T, full, 1e-3)
    assert_close(table[["selected", "selected_se"]].T, fit_reference(design, selected)[1:], 1e-3)
    assert_close(table["probability"], (resampled_estimates != 0).mean(axis=0))
    assert_close(table[STATISTIC_COLUMNS], compute_reference_statistics(resampled_estimates, *full), 2e-3)

    pairs = result.pairs("aic")
    assert [*map(tuple, pairs[["first", "second"]].values)] == list(
        itertools.combinations(design.term_names, 2)
    )
    for pair in pairs.itertuples():
        has_first, has_second = (
            np.array([term in names for names in selected_models]) for term in (pair.first, pair.second)
        )
        expected = [
            (has_first & has_second).mean(),
            (has_first | has_second).mean(),
            has_first.mean() * has_second.mean(),
        ]
        assert_close([pair.both, pair.either, pair.expected], expected)


def compute_wald_ranks(design, fits):
    def compute_log_p(fit, term):
        column_indices = np.array(term.columns) + design.intercept
        statistic = fit.params[column_indices] @ np.linalg.solve(
            fit.cov_params()[np.ix_(column_indices, column_indices)], fit.params[column_indices]
        )
        if design.family.is_linear and design.cov_type == "nonrobust":
            return stats.f.logsf(statistic / len(column_indices), len(column_indices), fit.df_resid)
        return stats.chi2.logsf(statistic, len(column_indices))

    ranks = stats.rankdata([[-compute_log_p(fit, term) for term in design.terms] for fit in fits], axis=1)
    return np.column_stack([ranks.mean(axis=0), ranks.std(axis=0, ddof=1)])


@pytest.mark.parametrize(("seed", "family"), list(enumerate([*FAMILIES, "gaussian", "gaussian"])))
def test_ranks_match_wald_tests(seed, family):
    design = create_random_design(seed, family)
    weights = draw_exponential_weights(design)
    ranks = run_analysis(design, resampling=weights, force_in=["x1"] * (seed % 2)).ranks()
    fits = [fit_reference(design, design.term_names, w)[0] for w in weights]
    assert_close(ranks[["mean_rank", "sd_rank"]], compute_wald_ranks(design, fits))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("cov_type", ["HC1", "cluster"])
def test_errors_and_ranks_follow_the_covariance_type(family, cov_type):
    rng = np.random.default_rng(2)
    groups = np.arange(200) // 5
    data = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("abc")).assign(d=rng.normal(size=40)[groups])
    data["y"] = rng.poisson(np.exp(0.4 * data["a"] + 0.5 * rng.normal(size=40)[groups]))

    def fit_model(formula, rows=slice(None), labels=groups):
        options = {"cov_kwds": {"groups": labels}} if cov_type == "cluster" else {}
        model = smf.ols if family == "gaussian" else smf.poisson
        return model(formula, data.iloc[rows]).fit(cov_type=cov_type, disp=0, **options)

    cluster_samples = rng.integers(40, size=(10, 40))
    counts = np.array(
        [np.bincount(cluster_sample, minlength=40)[groups] for cluster_sample in cluster_samples]
    )
    result = run_analysis(fit_model("y ~ a + b + c + d"), resampling=counts)
    table = result.coefficients("bic")
    selected = fit_model("y ~ " + " + ".join(result.selected("bic")))
    assert_close(table["full_se"], fit_model("y ~ a + b + c + d").bse[1:])
    assert_close(table["selected_se"].dropna(), selected.bse[1:])
    assert_close(result.refit("bic").bse, selected.bse)
    copies = [
        fit_model("y ~ a + b + c + d", (5 * cluster_sample[:, None] + np.arange(5)).ravel())
        for cluster_sample in cluster_samples
    ]
    assert_close(
        result.ranks()["mean_rank"],
        stats.rankdata([abs(resample_fit.tvalues[1:]) for resample_fit in copies], axis=1).mean(0),
    )


@pytest.mark.parametrize("kind", ["frequency", "trials", "quasi"])
@pytest.mark.parametrize("max_count", [4, 60])
def test_counted_rows(kind, max_count):
    rng = np.random.default_rng(5)
    X = pd.DataFrame(rng.normal(size=(60, 3)), columns=list("abc"))
    counts = rng.integers(1, max_count, 60)
    probability = 1 / (1 + np.exp(-X["a"]))
    successes = rng.binomial(counts, probability)
    exog = sm.add_constant(X)
    if kind == "frequency":
        fit = sm.GLM(rng.binomial(1, probability), exog, sm.families.Binomial(), freq_weights=counts).fit()
    elif kind == "trials":
        fit = sm.GLM(np.column_stack([successes, counts - successes]), exog, sm.families.Binomial()).fit()
    else:
        fit = sm.GLM(successes, exog, sm.families.Poisson(), exposure=counts).fit(scale="X2")
    result = run_analysis(fit, n_resamples=10)
    rows = result._fitter.problem.rows
    table = result.coefficients(0)
    fits = [
        sm.GLM(rows.y, exog.to_numpy()[rows.source], type(fit.family)(), rows.offset, var_weights=w).fit()
        for w in result._resampler.draw_weights(0, 10) * rows.weights
    ]
    full_estimates = fit.params.to_numpy()[1:]
    full_errors = fit.bse.to_numpy()[1:]
    assert_close(table[["full", "full_se"]].T, [full_estimates, full_errors])
    assert_close(
        table[STATISTIC_COLUMNS],
        compute_reference_statistics(
            np.array([resample_fit.params[1:] for resample_fit in fits]), full_estimates, full_errors
        ),
        1e-3,
    )
    assert_close(result.ranks()[["mean_rank", "sd_rank"]], compute_wald_ranks(result.design, fits))
    assert result.refit(0).deviance == pytest.approx(fit.deviance)


@pytest.mark.parametrize("formula", ["y ~ 0 + x + z", "y ~ x * g"])
def test_without_intercept_or_hierarchy(rare, formula):
    design = stabviz.design(formula, rare)
    weights = draw_exponential_weights(design)
    sizes = list_allowed_models(design, hierarchy=False)
    selected_models = [
        select_model({m: compute_loss(design, m, w) for m in sizes}, sizes, 2) for w in weights
    ]
    resampled_estimates = np.array(
        [fit_reference(design, names, w)[1] for names, w in zip(selected_models, weights, strict=True)]
    )
    table = run_analysis(design, resampling=weights, hierarchy=False).coefficients(2)
    assert_close(
        table[STATISTIC_COLUMNS],
        compute_reference_statistics(resampled_estimates, *fit_reference(design, design.term_names)[1:]),
    )


@pytest.mark.parametrize("response", ["y", "event"])
def test_tables_are_equivariant_to_units(rare, response):
    family = "gaussian" if response == "y" else "binomial"
    expected = run_analysis(f"{response} ~ x + z", rare, family=family)
    rescaled = run_analysis(
        f"{response} ~ x + z", rare.assign(x=rare["x"] * 1e-8, z=(rare["z"] + 1e4) * 1e12), family=family
    )
    scaled = ["full", "full_se", "selected", "selected_se", "lower", "upper"]
    unitless = STATISTIC_COLUMNS[3:]
    assert_close(rescaled.coefficients(1)[scaled].mul([1e-8, 1e12], axis=0), expected.coefficients(1)[scaled])
    assert_close(rescaled.coefficients(1)[unitless], expected.coefficients(1)[unitless])
    pd.testing.assert_frame_equal(rescaled.ranks(), expected.ranks())
    pd.testing.assert_frame_equal(rescaled.pairs(1), expected.pairs(1))


def test_a_level_absent_from_a_resample_has_no_estimate(rare):
    result = run_analysis("y ~ x + g", rare, resampling="halves", force_in="g", n_resamples=60)
    weights = result._resampler.draw_weights(0, 60)
    design = result.design
    present = weights[:, :3].any(axis=1)
    table = result.coefficients(0).set_index("column")
    column_index = next(index for index, name in enumerate(design.columns) if "c]" in name)
    assert table["n_not_finite"].sum() == table["n_not_finite"].iloc[column_index] == (~present).sum() > 0
    resampled_estimates = np.array(
        [fit_reference(design, design.term_names, w + 1e-12)[1] for w in weights[present]]
    )
    assert_close(
        table[STATISTIC_COLUMNS].iloc[column_index],
        compute_reference_statistics(resampled_estimates, *fit_reference(design, design.term_names)[1:])[
            column_index
        ],
    )


def test_separation_gives_infinite_percentiles_only_for_separated_columns(rare):
    result = run_analysis("event ~ x + z + g", rare, family="binomial", n_resamples=12)
    design = result.design
    table = result.coefficients(0)
    is_infinite = table["column"].str.contains("c]", regex=False).to_numpy()
    assert table.loc[is_infinite, ["full", "full_se", "selected", "rmsd_ratio"]].isna().all(axis=None)
    assert (table.loc[is_infinite, ["lower", "median", "upper"]] == -np.inf).all(axis=None)
    assert list(table["n_not_finite"]) == list(12 * is_infinite)
    assert result.coefficients(0, exponentiate=True).loc[is_infinite, "median"].item() == 0
    resampled_estimates = np.array(
        [fit_reference(design, design.term_names, w)[1] for w in result._resampler.draw_weights(0, 12)]
    )
    assert_close(
        table.loc[~is_infinite, STATISTIC_COLUMNS],
        compute_reference_statistics(resampled_estimates, *fit_reference(design, design.term_names)[1:])[
            ~is_infinite
        ],
        1e-3,
    )


def test_separation_in_some_resamples_is_counted(rare):
    data = rare.assign(event=np.r_[1, rare["event"][1:]])
    result = run_analysis("event ~ x + g", data, family="binomial", resampling="bootstrap", force_in="g")
    weights = result._resampler.draw_weights(0, 40)
    mixed = (weights[:, 0] > 0) & weights[:, 1:3].any(axis=1)
    row = result.coefficients(0).query("column.str.contains('c]', regex=False)").iloc[0]
    assert row["n_not_finite"] == (~mixed).sum()
    assert (row["lower"], row["upper"]) == (-np.inf, np.inf)
    assert np.isfinite(row[["full", "rmsd_ratio", "conditional_bias"]].astype(float)).all()


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_a_term_absent_from_a_resample_ranks_last(rare, cov_type):
    fit = smf.ols("y ~ x + z + I(1.0 * (g == 'c'))", rare).fit(cov_type=cov_type)
    weights = draw_exponential_weights(stabviz.design(fit)) * (rare["g"] != "c").to_numpy()
    assert run_analysis(fit, resampling=weights).ranks()["mean_rank"].tolist() == [3, 2, 1]


def test_a_perfect_predictor_ranks_first(rare):
    result = run_analysis("event ~ x + z + g", rare.assign(event=1 * (rare["z"] > 0)), family="binomial")
    assert result.ranks().set_index("term").loc["z", "mean_rank"] == 3
    row = result.coefficients("bic").set_index("column").loc["z"]
    assert row["lower"] == np.inf
    assert row["p_positive"] == 1
    assert np.isnan(row["full"])


def test_failed_resamples_are_left_out_of_every_table(rare, monkeypatch):
    monkeypatch.setattr(estimates, "choose_batch_size", lambda *_: 2)
    design = stabviz.design("y ~ x + z + g", rare)
    weights = draw_exponential_weights(design)
    weights_with_failures = np.insert(weights, [0, 0, 5], np.arange(120) < 4, axis=0)
    expected = run_analysis(design, resampling=weights, n_jobs=1)
    result = run_analysis(design, resampling=weights_with_failures, n_jobs=2)
    assert result.diagnostics.n_failed == 3
    pd.testing.assert_frame_equal(result.coefficients(2), expected.coefficients(2))
    pd.testing.assert_frame_equal(result.pairs(2), expected.pairs(2))


@pytest.mark.parametrize("family", ["gaussian", "logit", "poisson"])
def test_lasso_tables_match_a_lasso_of_each_resample(family):
    design = create_random_design(4, family)
    weights = draw_exponential_weights(design, 6)
    grid = np.array([0.2, 0.1, 0.03, 0.01])
    options = {"method": stabviz.bootstrap_lasso, "penalties": grid, "force_in": "x1"}
    result = run_analysis(design, resampling=weights, **options)
    single_fits = [
        run_analysis(dataclasses.replace(design, weights=design.weights * w), **options)
        for w in [1.0, *weights]
    ]
    original, *resampled_estimates = (
        single_fit.path().query("penalty == 0.03")["coefficient"].to_numpy() for single_fit in single_fits
    )
    table = result.coefficients(0.031)
    full = fit_reference(design, design.term_names)[1:]
    assert set(table["penalty"]) == {0.03}
    assert_close(table["penalised"], original)
    assert_close(table[["full", "full_se"]].T, full)
    assert_close(table[["selected", "selected_se"]].T, fit_reference(design, result.selected(0.03))[1:])
    assert_close(result.refit(0.03).params[1:], table.loc[table["selected"] != 0, "selected"])
    assert_close(
        table[STATISTIC_COLUMNS[:3]],
        compute_reference_statistics(np.array(resampled_estimates), *full)[:, :3],
        1e-2,
    )
    assert_close(
        table["rmsd_ratio"], compute_reference_statistics(np.array(resampled_estimates), *full)[:, 4], 1e-2
    )
    for pair in result.pairs(0.03).itertuples():
        assert pair.both == np.mean(
            [{pair.first, pair.second} <= {*single_fit.selected(0.03)} for single_fit in single_fits[1:]]
        )


def test_without_a_full_model(diabetes):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 1_100))).add_prefix("x")
    wide = wide.rename(columns={"x1099": "y"}).eval("y = y + 3 * x0")
    lasso = run_analysis("y ~ .", wide, method=stabviz.bootstrap_lasso, n_resamples=10)
    subsets = run_analysis("y ~ .", wide.iloc[:, [*range(40), -1]], max_size=2)
    for table in lasso.coefficients("1se"), subsets.coefficients("bic"):
        assert table[["full", "full_se", "rmsd_ratio", "conditional_bias"]].isna().all(axis=None)
        assert table.loc[0, "lower"] > 0
        assert table.loc[0, "selected_se"] > 0
    assert len(lasso.pairs("1se")) == 1_000 * 999 // 2
    with pytest.raises(ValueError, match="41 coefficients cannot all be tested"):
        subsets.ranks()
    with pytest.raises(ValueError, match="41 coefficients for 30 observations"):
        subsets.refit(terms=subsets.design.term_names)
    copies = run_analysis(
        "progression ~ .", diabetes.assign(bmi_copy=diabetes["bmi"], one=1), method=stabviz.bootstrap_lasso
    )
    assert copies.coefficients("min")["full"].isna().all()
    assert copies.pairs("min")["correlation"].max() == pytest.approx(1)


def test_correlations_are_weighted_and_canonical(rare):
    data = rare.assign(h=np.where(rare["x"] > 0.5, "p", np.where(rare["z"] > 0, "q", "r")))
    w = np.arange(120) % 3 + 1
    pairs = run_analysis(stabviz.design("y ~ x + z + g + h", data, weights=w)).pairs(2)
    correlations = {frozenset([pair.first, pair.second]): pair.correlation for pair in pairs.itertuples()}
    expanded = data.loc[data.index.repeat(w)]
    g, h = (
        np.linalg.qr(d - d.mean())[0]
        for d in (pd.get_dummies(expanded[f], drop_first=True) * 1.0 for f in "gh")
    )
    assert_close(correlations[frozenset("xz")], expanded["x"].corr(expanded["z"]))
    assert_close(correlations[frozenset("xh")], smf.ols("x ~ h", expanded).fit().rsquared ** 0.5)
    assert_close(correlations[frozenset("gh")], np.linalg.svd(g.T @ h)[1][0])


@pytest.mark.parametrize("method", ["vis", "bootstrap_lasso"])
def test_the_summary_names_substitutes_and_only_them(method):
    rng = np.random.default_rng(8)
    data = pd.DataFrame(rng.normal(size=(200, 5)), columns=list("abcde"))
    data["y"] = data["a"] + data["b"] + rng.normal(size=200)
    assert "Splitting" not in repr(
        run_analysis("y ~ .", data, method=getattr(stabviz, method), n_resamples=200)
    )
    # The two copies differ only in a direction orthogonal to the response.
    perturbation = 0.02 * sm.OLS(rng.normal(size=200), sm.add_constant(data)).fit().resid
    data = data.assign(left=data["a"] + perturbation, right=data["a"] - perturbation).drop(columns="a")
    result = run_analysis("y ~ .", data, method=getattr(stabviz, method), n_resamples=200)
    assert ": left or right (at least one in 100%)." in repr(result)
    split = result.pairs("bic" if method == "vis" else "1se").query("splits_vote")
    assert split[["first", "second"]].values.tolist() == [["left", "right"]]


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ (x0 + x1 + x2 + x3 + x4 + x5) ** 2"])
def test_noise_terms_are_rarely_reported_as_substitutes(formula):
    n_named = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(100, 10)) + 3 * rng.normal(size=(100, 1))).add_prefix("x")
        result = stabviz.vis(formula, data.assign(y=rng.normal(size=100)), n_resamples=100, rng=seed)
        n_named += "Splitting" in repr(result)
    assert n_named <= 2


def test_printing_imports_no_statsmodels():
    script = (
        "import sys, numpy, pandas, stabviz\n"
        "data = pandas.DataFrame(numpy.random.default_rng(0).normal(size=(50, 3)), columns=list('aby'))\n"
        "repr(stabviz.vis('y ~ .', data, n_resamples=20))\n"
        "assert 'statsmodels' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_options_and_pickling(diabetes):
    result = run_analysis("progression ~ .", diabetes)
    table = result.coefficients("bic")
    ratios = result.coefficients("bic", exponentiate=True)
    changed = ["full", "selected", "median", "lower", "upper"]
    assert_close(ratios[changed], np.exp(table[changed]))
    pd.testing.assert_frame_equal(ratios.drop(columns=changed), table.drop(columns=changed))
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).coefficients("bic"), table)
    assert_close(
        result.refit("bic", terms=["bp", "age"]).params,
        smf.ols("progression ~ age + bp", diabetes).fit().params,
    )
    assert_close(result.refit(terms=[]).params, [diabetes["progression"].mean()])
    empty = result.coefficients(1e6)
    assert (empty[["probability", "selected", "lower", "upper"]] == 0).all(axis=None)
    with pytest.raises(ValueError, match="Did you mean 'bmi'"):
        result.refit("bic", terms="BMI")
    for build_table in result.coefficients, result.pairs, result.refit:
        with pytest.raises(ValueError, match="penalty must be 'aic', 'bic' or a number"):
            build_table(None)
