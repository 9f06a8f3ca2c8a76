"""The tables, messages and promises of `bootstrap_lasso`."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pandas.testing import assert_frame_equal

import stabviz
from stabviz import StabvizWarning, bootstrap_lasso
from stabviz.methods.lasso.path import build_penalty_grid, fit_lasso_path
from stabviz.methods.lasso.redundant import find_selected_redundant_variables
from stabviz.methods.lasso.ridge import build_lasso
from stabviz.methods.lasso.stable_terms import find_threshold
from stabviz.methods.lasso.validation import fit_lasso


@pytest.fixture(scope="module")
def diabetes():
    return stabviz.datasets.diabetes()


def create_mixed_data(seed=0, n=150):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc")).assign(g=rng.choice(list("pqrs"), n))
    signal = data["a"] + (data["g"] == "q") * (1 + data["a"])
    return data.assign(y=signal + rng.normal(size=n), count=rng.poisson(np.exp(signal / 3)))


def get_curves(result):
    return result.inclusion().pivot(index="penalty", columns="term", values="probability").to_numpy()


def test_tables_equal_separate_fits_of_each_resample():
    data = create_mixed_data()
    weights = np.random.default_rng(1).exponential(size=(25, 150))
    grid = [0.4, 0.1, 0.03]
    result = bootstrap_lasso("y ~ a * g + b + c", data, resampling=weights, penalties=grid)
    designs = [stabviz.design("y ~ a * g + b + c", data, weights=w) for w in weights]
    names = result.design.term_names
    first_of_size = [{} for _ in weights]
    for penalty in grid:
        fits = [fit_lasso(design, penalty) for design in designs]
        models = [tuple(names[term] for term in fit.terms) for fit in fits]
        shares = [np.mean([name in model for model in models]) for name in names]
        np.testing.assert_allclose(result.inclusion(penalty)["probability"], shares)
        table = result.models(penalty)
        assert dict(zip(table["terms"], (25 * table["probability"]).round(), strict=True)) == Counter(models)
        for fit, replayed, seen, model in zip(
            fits, result._iter_resample_fits(penalty), first_of_size, models, strict=True
        ):
            np.testing.assert_allclose(replayed.coefficients, fit.coefficients, atol=1e-5)
            assert replayed.intercept == pytest.approx(fit.intercept, abs=1e-5)
            seen.setdefault(1 + sum(len(result.design.terms[term].columns) for term in fit.terms), model)
    table = result.models()
    found = zip(table["size"], table["terms"], table["probability"] * table["n_resamples"], strict=True)
    expected = Counter(pair for seen in first_of_size for pair in seen.items())
    assert {(size, terms): round(count) for size, terms, count in found} == expected


@pytest.mark.parametrize(("response", "family"), [("y", "Gaussian"), ("count", "Poisson")])
def test_losses_are_those_of_statsmodels(response, family):
    data = create_mixed_data()
    family = getattr(sm.families, family)
    result = bootstrap_lasso(
        smf.glm(f"{response} ~ a + b + c + g", data, family=family()), n_resamples=20, rng=1
    )
    for model in result.models().itertuples():
        fit = smf.glm(f"{response} ~ {' + '.join(model.terms) or 1}", data, family=family()).fit()
        assert (model.size, model.loss) == (len(fit.params), pytest.approx(-2 * fit.llf, abs=1e-6))


def test_the_path_ends_at_least_squares():
    fit = smf.ols("y ~ a * g + b", create_mixed_data()).fit()
    path = bootstrap_lasso(fit, penalties=[1, 1e-8], n_resamples=2).path().query("penalty < 1")
    np.testing.assert_allclose(path["coefficient"], fit.params[path["column"]], atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"adaptive": True, "l1_ratio": 0.5}])
@pytest.mark.parametrize(("response", "family"), [("y", None), ("count", "poisson")])
def test_units_coding_and_order_change_nothing(response, family, options):
    data = create_mixed_data()
    weights = np.random.default_rng(1).exponential(size=(30, 150))
    other = data.assign(a=1e8 * (2000 - data["a"]), b=1e-8 * data["b"], g=data["g"].replace("p", "z"))[::-1]
    options = options | {"family": family, "penalties": 20, "redundant": False}
    one = bootstrap_lasso(f"{response} ~ a * g + b + c + I(a**2)", data, resampling=weights, **options)
    two = bootstrap_lasso(
        f"{response} ~ c + b + I(a**2) + a * g", other, resampling=weights[:, ::-1], **options
    )
    np.testing.assert_allclose(one.penalties, two.penalties, rtol=1e-4)
    assert np.abs(get_curves(one) - get_curves(two)).sum() <= 1.01 / 30


def test_workers_and_pickling_change_nothing():
    data = stabviz.datasets.simulate(60, 300, rng=1)
    one, two = (bootstrap_lasso("y ~ .", data, n_resamples=100, rng=3, n_jobs=n_jobs) for n_jobs in (1, 2))
    two = pickle.loads(pickle.dumps(two))
    for table in ("inclusion", "baseline", "cv", "path"):
        assert_frame_equal(getattr(one, table)(), getattr(two, table)(), check_exact=True)
    assert repr(one) == repr(two)
    assert "would be above noise by chance" in repr(one)


def test_counts_give_the_answer_of_single_rows():
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(40, 3)), columns=list("abc")).assign(k=rng.integers(10, 50, 40))
    data["y"] = 0.1 * data["a"] + rng.normal(size=40)
    counted = stabviz.design("y ~ a + b + c", data, weights="k", weight_type="frequency")
    single = stabviz.design("y ~ a + b + c", data.loc[data.index.repeat(data["k"])])
    one, two = (bootstrap_lasso(design, penalties=[0.1, 0.05, 0.02], rng=1) for design in (counted, single))
    for column in ("probability", "baseline_upper"):
        np.testing.assert_allclose(one.inclusion()[column], two.inclusion()[column], atol=0.1)
    np.testing.assert_allclose(one.cv()["error"], two.cv()["error"], rtol=0.02)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_redundant_variable_enters_just_where_it_would_as_a_column(family):
    data = stabviz.datasets.simulate(80, 4, family=family, rng=1)
    rng = np.random.default_rng(4)
    noise = rng.normal(1, 2, size=(80, 8)).astype(np.float32)
    factors = rng.exponential(size=80)
    lasso = build_lasso(stabviz.design("y ~ .", data, family=family), l1_ratio=0.7)
    grid = build_penalty_grid(lasso, 40)
    found = find_selected_redundant_variables(fit_lasso_path(lasso, grid, factors), grid, noise)
    for column, entries in zip(noise.T, found.T, strict=True):
        wider = build_lasso(stabviz.design("y ~ .", data.assign(z=column), family=family), l1_ratio=0.7)
        terms, inclusion_mask = fit_lasso_path(wider, grid, factors).compute_inclusion_mask()
        np.testing.assert_array_equal(entries, inclusion_mask[:, terms == 4].any(axis=1))


@pytest.mark.parametrize("kind", ["correlated", "factor", "uneven", "clustered", "adaptive", "many rows"])
def test_few_noise_terms_of_any_kind_are_above_their_baseline(kind):
    above = []
    n = 2_500 if kind == "many rows" else 200
    for seed in range(50):
        rng = np.random.default_rng(seed)
        clusters = np.arange(n) // 5
        real = rng.normal(size=n)
        noise = rng.normal(size=(n, 6))
        errors = rng.normal(size=n)
        if kind == "correlated":
            noise += real[:, None]
        elif kind == "factor":
            noise = rng.choice(list("abcdef"), (n, 6))
        elif kind == "uneven":
            noise = 1.0 * (noise > 1.3)
            errors *= 1 + noise.sum(axis=1)
        elif kind == "clustered":
            noise = noise[clusters]
            errors = errors + rng.normal(size=n)[clusters]
        data = pd.DataFrame(noise).add_prefix("z").assign(x=real, y=real + errors)
        options = {"clusters": clusters if kind == "clustered" else None, "adaptive": kind == "adaptive"}
        grid = np.array([2, 1]) / n ** (1 if kind == "adaptive" else 0.5)
        table = bootstrap_lasso(
            "y ~ .", data, penalties=grid, n_resamples=60, rng=seed, **options
        ).inclusion()
        assert table.loc[table["term"] == "x", "probability"].min() == 1
        above += list(table.loc[table["term"] != "x", "above_baseline"])
    assert 0.015 < np.mean(above) < 0.1


def test_forced_terms_are_always_in_and_never_judged():
    result = bootstrap_lasso("y ~ a * g + b + c", create_mixed_data(), force_in="a:g", n_resamples=30, rng=1)
    table = result.inclusion().query("term in ['a', 'g', 'a:g']")
    assert (table["probability"] == 1).all()
    assert table["above_baseline"].isna().all()
    assert result.selected(1e9) == ("a", "g", "a:g")


def test_named_and_off_grid_penalties(diabetes):
    result = bootstrap_lasso("progression ~ .", diabetes, n_resamples=20, rng=1)
    assert "_validation" not in vars(result)
    cv = result.cv()
    best = cv.loc[cv["error"].idxmin()]
    assert result.inclusion("MIN")["penalty"][0] == best["penalty"]
    simplest = cv["penalty"][cv["error"] <= best["error"] + best["std_error"]].max()
    assert result.baseline("1se")["penalty"][0] == simplest
    assert result.inclusion(result.penalties[7] * 1.01)["penalty"][0] == result.penalties[7]
    with pytest.raises(ValueError, match="'min', '1se' or a number"):
        result.inclusion("aic")


def test_one_predictor_and_duplicates(diabetes):
    alone = bootstrap_lasso("progression ~ bmi", diabetes, n_resamples=30, rng=1)
    assert "Above noise at 1se: bmi." in repr(alone)
    plain = bootstrap_lasso("progression ~ .", diabetes, n_resamples=30, rng=1)
    twice = bootstrap_lasso(
        "progression ~ .", diabetes.assign(copy=-3 * diabetes["bmi"]), n_resamples=30, rng=1
    )
    np.testing.assert_allclose(twice.cv()["error"], plain.cv()["error"], rtol=1e-6)
    assert "bmi = copy" in repr(twice)


def test_a_rare_outcome_counts_resamples_without_it_as_failed():
    data = stabviz.datasets.simulate(80, 5, rng=1).assign(y=lambda frame: frame["x0"].rank() > 78)
    with pytest.warns(StabvizWarning, match="of 100 resamples are left out|separation") as caught:
        result = bootstrap_lasso(
            "y ~ .", data, family="binomial", resampling="bootstrap", n_resamples=100, rng=1
        )
    lacking = (result._resampler.draw_weights(0, 100) @ data["y"] == 0).sum()
    assert (len(caught), result.diagnostics.n_failed) == (2, lacking)
    assert result.diagnostics.n_separated == 100 - lacking
    assert result.inclusion(0).set_index("term")["probability"]["x0"] == 1
    assert len(list(result._iter_resample_fits("min"))) == 100 - lacking


def test_a_separating_or_dwarfed_predictor_stands_above_noise():
    data = stabviz.datasets.simulate(100, 5, n_active=0, rng=1)
    with pytest.warns(StabvizWarning, match="In 50 of 50 resamples some terms.*separation") as caught:
        separated = bootstrap_lasso(
            "y ~ .", data.assign(y=data["x0"] > 0), family="binomial", n_resamples=50, rng=1
        )
    assert (len(caught), separated.diagnostics.n_separated) == (1, 50)
    assert "Above noise at min: x0" in repr(separated)
    dwarfed = bootstrap_lasso("y ~ .", data.assign(y=data["y"] + 1e5 * data["x0"] + data["x3"]), rng=1)
    assert dwarfed.inclusion("1se")["above_baseline"][[0, 3]].all()


@pytest.mark.parametrize("family", ["binomial", "probit", "cloglog", "poisson"])
@pytest.mark.parametrize("level", [0, 1])
def test_separation_by_a_forced_term_is_counted_in_each_resample(family, level):
    data = create_mixed_data().assign(y=lambda frame: (frame["c"] + frame["y"] > 1).astype(int))
    alike = level * (family != "poisson")
    odd_one = data.index[data["g"] == "s"][0]
    data.loc[data["g"] == "s", "y"] = alike
    data.loc[odd_one, "y"] = 1 - alike
    weights = np.random.default_rng(0).exponential(size=(20, len(data)))
    options = {"family": family, "force_in": "g", "resampling": weights}
    assert bootstrap_lasso("y ~ g + b + c", data, **options).diagnostics.n_separated == 0
    weights[:7, odd_one] = 0
    with pytest.warns(StabvizWarning, match="In 7 of 20 resamples the terms of force_in") as caught:
        result = bootstrap_lasso("y ~ g + b + c", data, **options)
    assert (len(caught), result.diagnostics.n_separated, result.diagnostics.n_failed) == (1, 7, 0)


@pytest.mark.parametrize("n", [60, 5_000])
@pytest.mark.parametrize("intercept", ["1", "0"])
def test_losses_equal_weighted_refits_even_with_copies(n, intercept):
    data = create_mixed_data(n=n).assign(copy=lambda frame: frame["a"], w=lambda frame: np.exp(frame["c"]))
    design = stabviz.design(f"y ~ {intercept} + a + copy + b + c", data, weights="w")
    table = bootstrap_lasso(design, l1_ratio=0.5, n_resamples=20, rng=1).models()
    assert any({"a", "copy"} <= set(terms) for terms in table["terms"])
    for terms, loss in table.loc[table["size"] > 0, ["terms", "loss"]].values:
        distinct = {term.replace("copy", "a") for term in terms}
        fit = smf.wls(" + ".join([f"y ~ {intercept}", *distinct]), data, weights=data["w"]).fit()
        assert loss == pytest.approx(-2 * fit.llf)


def test_stable_terms_says_when_the_bound_allows_no_more():
    alone, among = (
        bootstrap_lasso("y ~ .", data.assign(y=data["y"] + data["x0"]), resampling="halves", rng=1)
        for data in (stabviz.datasets.simulate(100, p, n_active=0, rng=1) for p in (1, 20))
    )
    assert "allows no more" in repr(alone.stable_terms())
    assert "allows no more" not in repr(among.stable_terms())


def test_pure_noise_says_so():
    data = stabviz.datasets.simulate(200, 5, n_active=0, rng=2)
    assert "Nothing stands above noise." in repr(bootstrap_lasso("y ~ .", data, rng=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalties": 1}, "between 2 and 1,000"),
        ({"penalties": 0.5}, "a count, or a list"),
        ({"penalties": [1, 0]}, "contains 0.0"),
        ({"penalties": [np.nan]}, "contains nan"),
        ({"l1_ratio": 0}, "ridge regression keeps every term"),
        ({"adaptive": "yes"}, "True, False or an exponent"),
        ({"force_in": "BMI "}, "Did you mean 'bmi'"),
        ({"resampling": np.eye(442)[:3]}, "No resample's path"),
    ],
)
def test_bad_arguments_name_the_way_out(diabetes, options, message):
    with pytest.raises(ValueError, match=message):
        bootstrap_lasso("progression ~ .", diabetes, **options)


def test_thresholds_are_the_published_ones():
    assert find_threshold(10, 100, 1, "unimodal", 50) == 0.76
    assert find_threshold(30, 1_000, 1, "unimodal", 50) == 0.74
    assert find_threshold(30, 1_000, 1, "meinshausen-buhlmann", 50) == pytest.approx(0.95)
    assert find_threshold(40, 1_000, 1, "meinshausen-buhlmann", 50) is None


def test_stable_terms_refuses_what_it_cannot_bound(diabetes):
    with pytest.raises(ValueError, match="resampling='halves'"):
        bootstrap_lasso("progression ~ .", diabetes, n_resamples=10).stable_terms()
    halves = bootstrap_lasso("progression ~ .", diabetes, resampling="halves", penalties=[1], rng=1)
    with pytest.raises(ValueError, match="larger penalties"):
        halves.stable_terms()
    with pytest.raises(ValueError, match="Lower q"):
        halves.stable_terms(q=9)


@pytest.mark.parametrize("bound", ["unimodal", "meinshausen-buhlmann"])
def test_the_false_selection_bound_holds(bound):
    false = []
    found = []
    for seed in range(25):
        data = stabviz.datasets.simulate(100, 120, n_active=0, rng=seed)
        data["y"] += data["x0"] - data["x60"]
        result = bootstrap_lasso(
            "y ~ .", data, resampling="halves", n_resamples=60, penalties=30, redundant=False, rng=seed
        )
        stable = result.stable_terms(expected_false=1, bound=bound)
        assert stable.table()["probability"].sum() <= stable.q
        assert stable.threshold == pytest.approx(0.75)
        false.append(len(set(stable.terms) - {"x0", "x60"}))
        found.append(len(stable.terms) - false[-1])
    assert np.mean(false) < 1
    assert np.mean(found) > 1.9
