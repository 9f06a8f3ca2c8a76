"""`fence` and `adaptive_fence` against brute-force refits, and on degenerate input."""

import pickle
import warnings
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import reference
import statsmodels.formula.api as smf

import stabviz
from stabviz.fitting.factory import create_fitter
from stabviz.fitting.orthogonal_design import build_orthogonal_design
from stabviz.inputs.model import Term
from stabviz.methods.common.settings import resolve_forced_terms
from stabviz.methods.fence import engine
from stabviz.methods.fence.simulation import LinearSimulations, create_simulations

FORMULA = "progression ~ ."


@pytest.fixture(scope="module")
def diabetes():
    return stabviz.datasets.diabetes()


@pytest.fixture(scope="module")
def result(diabetes):
    return stabviz.adaptive_fence(FORMULA, diabetes, rng=1)


def simulate_independent_data(t_statistics, n_predictors, n_rows=500, seed=0):
    """Return data whose first predictors have these expected t statistics."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, n_predictors))).add_prefix("x")
    return X.assign(
        y=X.to_numpy()[:, : len(t_statistics)] @ np.array(t_statistics) / n_rows**0.5
        + rng.normal(size=n_rows)
    )


def build_reference_fence(design, **constraints):
    """Return a function from a cutoff to the selected model and the count of its size that pass."""
    sizes = reference.list_allowed_models(design, **constraints)
    full_loss = reference.compute_loss(design, design.term_names)
    loglik_differences = {names: (reference.compute_loss(design, names) - full_loss) / 2 for names in sizes}

    def select_model(cutoff):
        passing = sorted(
            (sizes[names], difference, names)
            for names, difference in loglik_differences.items()
            if difference <= cutoff
        )
        return (passing[0][2], sum(size == passing[0][0] for size, *_ in passing)) if passing else (None, 0)

    return select_model


def generate_simulated_designs(design, n_simulations, seed, force_in=()):
    """Yield the engine's simulations as explicit designs, with the noise column as the last term."""
    problem = build_orthogonal_design(design, resolve_forced_terms(force_in, design))
    simulations = create_simulations(create_fitter(design, problem), None, seed)
    width = len(design.columns)
    sqrt_weights = np.sqrt(design.weights)
    for index in range(n_simulations):
        fitter = simulations.create_fitter(index)
        if design.family.is_linear:
            # A Gram factor determines the rows up to a rotation of the residual space.
            basis = np.linalg.qr(np.column_stack([problem.Qt.T, np.arange(design.n_rows)]))[0].T
            noise, y = fitter.problem.Rt[-2:] @ np.vstack([problem.Qt, basis[-1]]) / sqrt_weights
            y = y + problem.rows.offset
        else:
            noise = fitter.glm.Xt[-1]
            y = fitter.problem.rows.y
        terms = (*design.terms, Term("noise", range(width, width + 1)))
        yield replace(design, X=np.column_stack([design.X, noise]), y=y, terms=terms)


@pytest.mark.parametrize(
    ("seed", "family", "constraints"),
    [
        *((seed, "gaussian", {}) for seed in range(4)),
        (4, "gaussian", {"force_in": ["g"]}),
        (5, "gaussian", {"max_size": 3}),
        (6, "logit", {}),
        (7, "poisson", {"force_in": ["x0"]}),
        (8, "gamma_log", {"max_size": 4}),
        (9, "negative_binomial", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:The selected model")
def test_the_curve_matches_refitting_every_model_of_every_simulation(seed, family, constraints):
    design = reference.create_random_design(seed, family, n_numeric=2)
    n_simulations = 20 if family == "gaussian" else 4
    designs = generate_simulated_designs(design, n_simulations, seed, constraints.get("force_in", ()))
    fences = [build_reference_fence(simulated, **constraints) for simulated in designs]
    for best_only in (True, False):
        options = {"n_resamples": n_simulations, "best_only": best_only, "rng": seed}
        curve = stabviz.adaptive_fence(design, **options, **constraints).curve()
        for cutoff in np.geomspace(0.011, 200, 60):
            probabilities = Counter()
            for names, n_passing in (select_model(cutoff) for select_model in fences):
                probabilities[names] += (
                    1 / n_simulations / (1 if best_only else n_passing) if n_passing else 0
                )
            steps = curve[curve["cutoff"] <= cutoff]
            assert steps.empty == (max(probabilities.values()) == 0)
            for step in steps.tail(1).itertuples():
                assert step.probability == pytest.approx(max(probabilities.values()))
                terms = (*step.terms, "noise") if step.holds_noise else step.terms
                assert step.probability == pytest.approx(probabilities[terms])


@pytest.mark.parametrize(("seed", "family"), list(enumerate(["gaussian", "gaussian", "logit", "gamma_log"])))
def test_a_fixed_fence_matches_refitting_every_model(seed, family):
    design = reference.create_random_design(seed, family)
    select_model = build_reference_fence(design)
    for cutoff in (0.1, 1, 3, 10, 1000):
        assert stabviz.fence(design, cutoff).selected == select_model(cutoff)[0]
    assert stabviz.fence(design, 0).selected == design.term_names


def test_the_first_peak_is_chosen_although_a_later_one_is_higher(result, diabetes):
    peaks = result.peaks()
    assert list(peaks["terms"]) == [("sex", "bmi", "bp", "hdl", "ltg"), ("bmi", "ltg"), ("bmi",)]
    assert list(peaks["chosen"]) == [True, False, False]
    assert peaks["probability"].idxmax() == 1
    assert (result.selected, result.cutoff) == (peaks["terms"][0], peaks["cutoff"][0])
    expected = smf.ols("progression ~ sex + bmi + bp + hdl + ltg", diabetes).fit()
    assert result.refit().llf == pytest.approx(expected.llf)
    assert result.subsets().query("selected")["loss"].item() == pytest.approx(-2 * expected.llf)


def test_many_null_terms_do_not_exclude_non_null_terms():
    design = stabviz.design("y ~ .", simulate_independent_data([6, 6, 7, 7, 20], 30, seed=1))
    result = stabviz.adaptive_fence(design, rng=1)
    peak = result.peaks().query("chosen")["cutoff"].item()
    assert result.selected == design.term_names[:5] == stabviz.fence(design, result.cutoff).selected
    assert len(stabviz.fence(design, peak).selected) < 5
    assert "the cutoff is moved" in " ".join(repr(result).split())


def test_pure_noise_selects_no_model_and_reports_the_cause():
    result = stabviz.adaptive_fence("y ~ .", simulate_independent_data([], 6), rng=1)
    assert (result.selected, result.cutoff, result.best_by_bic) == (None, None, ())
    assert result.peaks().empty
    assert "no peak rises" in repr(result)
    with pytest.raises(ValueError, match="best_by_bic"):
        result.refit()
    assert list(result.refit(terms=result.best_by_bic).params.index) == ["Intercept"]


def test_the_only_allowed_model_is_selected():
    result = stabviz.adaptive_fence("y ~ .", simulate_independent_data([5], 2), force_in=["x0", "x1"], rng=1)
    assert result.selected == ("x0", "x1")


def test_a_large_bic_difference_warns(diabetes):
    with pytest.warns(stabviz.StabvizWarning, match="11.1 BIC units worse"):
        result = stabviz.adaptive_fence(FORMULA, diabetes, max_size=4, rng=1)
    assert result.selected == ("bmi", "ltg")
    assert len(result.diagnostics.warnings) == 1


def test_result_is_invariant_to_order_units_and_signs(result, diabetes):
    changed = diabetes.iloc[::-1, ::-1] * np.resize([-1e6, 1e-5, 3], diabetes.shape[1])
    other = stabviz.adaptive_fence(FORMULA, changed, rng=1)
    assert set(other.selected) == set(result.selected)
    pd.testing.assert_frame_equal(other.peaks().drop(columns="terms"), result.peaks().drop(columns="terms"))


@pytest.mark.parametrize("family", ["gaussian", "logit"])
def test_curve_is_invariant_to_batch_size_and_n_jobs(monkeypatch, family):
    design = reference.create_random_design(0, family)
    expected = stabviz.adaptive_fence(design, n_resamples=100, rng=1, n_jobs=1)
    monkeypatch.setattr(engine, "choose_batch_size", lambda cost, values: 23)
    actual = stabviz.adaptive_fence(design, n_resamples=100, rng=1, n_jobs=2)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(actual)).curve(), expected.curve())


def test_a_truncated_count_reports_a_valid_error_bound(monkeypatch):
    design = stabviz.design("y ~ .", simulate_independent_data([9, 9], 14))
    exact = stabviz.adaptive_fence(design, n_resamples=30, best_only=False, rng=1)
    monkeypatch.setattr(engine, "_MAX_COUNTING_COST", 0)
    truncated = stabviz.adaptive_fence(design, n_resamples=30, best_only=False, rng=1)
    assert "count stopped" not in repr(exact)
    assert "count stopped at 16" in repr(truncated)
    merged = pd.merge_asof(exact.curve(), truncated.curve(), on="cutoff")
    assert (merged["probability_y"] - merged["probability_x"]).between(-1e-9, 1 / 16).all()


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("search", ["approximate", "forward", "backward"])
def test_other_searches_agree_on_an_easy_problem_and_are_labelled(family, search):
    data = simulate_independent_data([16, 20], 4)
    data = data.assign(y=data["y"] > 0) if family == "binomial" else data
    result = stabviz.adaptive_fence("y ~ .", data, family=family, search=search, n_resamples=40, rng=1)
    exact = stabviz.adaptive_fence("y ~ .", data, family=family, n_resamples=40, rng=1)
    assert result.selected == exact.selected
    assert result.cutoff == pytest.approx(exact.cutoff, rel=1e-4)
    assert not result.diagnostics.exact
    assert f"{search} search" in repr(result)


def test_too_many_terms_for_an_exact_search_warns():
    with pytest.warns(stabviz.StabvizWarning, match="approximate"):
        result = stabviz.adaptive_fence(
            "y ~ .", simulate_independent_data([20, 25], 70), n_resamples=30, rng=1
        )
    assert result.selected == ("x0", "x1")


def test_separation_finishes_with_one_warning():
    data = simulate_independent_data([], 3, n_rows=100).assign(y=lambda frame: frame["x0"] > 0)
    with pytest.warns(stabviz.StabvizWarning, match="separation") as caught:
        result = stabviz.adaptive_fence("y ~ .", data, family="binomial", n_resamples=40, rng=1)
    assert (len(caught), result.selected) == (1, ("x0",))
    assert "the original data and 40 of 40 simulations" in str(caught[0].message)
    assert result.diagnostics.n_separated == 40


def test_a_null_factor_is_dropped_and_a_non_null_factor_is_selected():
    results = []
    for seed in range(10):
        data = simulate_independent_data([9, 7], 3, n_rows=200, seed=seed)
        rng = np.random.default_rng(seed + 100)
        data = data.assign(null=rng.choice(list("pqrstu"), 200), real=rng.choice(list("pqrs"), 200))
        data["y"] += 1.2 * (data["real"] == "q")
        with warnings.catch_warnings(action="ignore", category=stabviz.StabvizWarning):
            results.append(stabviz.adaptive_fence("y ~ .", data, n_resamples=200, rng=1))
        assert stabviz.fence("y ~ .", data, cutoff=results[-1].cutoff).selected == results[-1].selected
    assert sum(result.selected == ("x0", "x1", "real") for result in results) >= 8
    assert sum("null" not in result.peaks().query("chosen")["terms"].item() for result in results) >= 8
    assert any("also includes null" in " ".join(repr(result).split()) for result in results)


def test_failed_simulations_are_left_out_and_counted(monkeypatch):
    data = simulate_independent_data([9], 3, n_rows=100)
    search_batch = LinearSimulations.search_batch
    is_failed = np.arange(40) >= 30

    def search_with_failures(self, search, start, stop, top_k):
        loglik_differences, *rest = search_batch(self, search, start, stop, top_k)
        loglik_differences[is_failed[start:stop], 1] = np.nan
        return loglik_differences, *rest

    expected = stabviz.adaptive_fence("y ~ .", data, n_resamples=30, rng=1)
    monkeypatch.setattr(LinearSimulations, "search_batch", search_with_failures)
    with pytest.warns(stabviz.StabvizWarning, match="10 of 40 simulations are left out"):
        result = stabviz.adaptive_fence("y ~ .", data, n_resamples=40, rng=1)
    assert result.diagnostics.n_failed == 10
    pd.testing.assert_frame_equal(result.curve(), expected.curve())
    is_failed[:] = True
    with pytest.raises(ValueError, match="did not converge in any simulation"):
        stabviz.adaptive_fence("y ~ .", data, n_resamples=40, rng=1)


def test_errors_name_the_cause_and_an_alternative():
    data = simulate_independent_data([9], 4, n_rows=60)
    clustered = smf.ols("y ~ x0 + x1", data).fit(cov_type="cluster", cov_kwds={"groups": np.arange(60) // 3})
    counts = stabviz.design("y ~ .", data.assign(y=np.exp(data["y"]).round()), family="quasipoisson")
    for arguments, options, message in [
        ((clustered,), {}, "clusters.*stabviz.vis"),
        ((counts,), {}, "quasi-Poisson.*negative_binomial"),
        (("y ~ .", data[:6]), {}, "saturated.*bootstrap_lasso"),
        (("y ~ .", data.assign(y=data["x0"] - data["x1"])), {}, "fits y exactly"),
        (("y ~ .", data), {"best_only": False, "search": "forward"}, "search='auto'"),
    ]:
        with pytest.raises(ValueError, match=message):
            stabviz.adaptive_fence(*arguments, **options)
    assert stabviz.fence(counts, 0).selected == counts.term_names


@pytest.mark.parametrize("cutoff", [None, -1, np.nan, "bic", True])
def test_a_fixed_fence_rejects_an_invalid_cutoff(diabetes, cutoff):
    with pytest.raises(ValueError, match="cutoff must be a number"):
        stabviz.fence(FORMULA, diabetes, cutoff=cutoff)


def test_a_fixed_fence_reports_that_no_allowed_model_passes(diabetes):
    result = stabviz.fence(FORMULA, diabetes, cutoff=5, max_size=3)
    assert result.selected is None
    assert "below 25.21" in repr(result)
