"""compare against reference cross-validation loops, and on edge cases."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn import ensemble, metrics
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures
from sklearn.svm import LinearSVC

import stabviz
from stabviz import SelectionClassifier, SelectionRegressor, StabvizWarning
from stabviz.methods.compare.folds import create_folds
from stabviz.resampling import executor

CV = KFold(3, shuffle=True, random_state=0)


@pytest.fixture(scope="module")
def data():
    return stabviz.datasets.simulate(120, 5, n_active=2, rng=2)


def get_fold_scores(result, metric):
    return result.scores().query("metric == @metric").pivot(index="fold", columns="candidate", values="value")


def test_every_kind_of_estimator_matches_cross_validate(data):
    candidates = {
        "ridge": RidgeCV(),
        "principal components": make_pipeline(PCA(2), LinearRegression()),
        "partial least squares": PLSRegression(2),
        "forest": ensemble.RandomForestRegressor(5, random_state=0),
        "boosting": ensemble.GradientBoostingRegressor(n_estimators=10, random_state=0),
        "stacking": ensemble.StackingRegressor([("a", Ridge()), ("b", SelectionRegressor())], cv=2),
        "subsets": SelectionRegressor(penalty="aic"),
        "forward": SelectionRegressor(search="forward"),
        "backward": SelectionRegressor(search="backward", penalty=1.0),
        "lasso": SelectionRegressor("lasso", penalty=0.05),
        "averaging": SelectionRegressor("bma"),
    }
    result = stabviz.compare("y ~ .", data, candidates=candidates, cv=CV, n_jobs=1)
    scoring = {"rmse": "neg_root_mean_squared_error", "mae": "neg_mean_absolute_error", "r2": "r2"}
    for name, estimator in candidates.items():
        reference = cross_validate(
            estimator, data.drop(columns="y").to_numpy(), data["y"], cv=CV, scoring=scoring
        )
        for metric in scoring:
            expected = reference[f"test_{metric}"] * (1 if metric == "r2" else -1)
            assert get_fold_scores(result, metric)[name].to_numpy() == pytest.approx(expected, abs=1e-4), name


def test_weighted_binary_scores_match_scikit_learn():
    data = stabviz.datasets.simulate(150, 3, family="binomial", rng=1)
    X = data.drop(columns="y").to_numpy()
    y = data["y"].to_numpy()
    weights = np.arange(150) % 3 + 0.5
    tree = ensemble.RandomForestClassifier(2, max_depth=2, random_state=0)
    design = stabviz.design("y ~ .", data, family="binomial", weights=weights)
    result = stabviz.compare(design, candidates={"tree": tree}, cv=CV)
    scorers = {"log_loss": metrics.log_loss, "brier": metrics.brier_score_loss, "auc": metrics.roc_auc_score}
    for fold, (train, test) in enumerate(CV.split(X)):
        probability = tree.fit(X[train], y[train], sample_weight=weights[train]).predict_proba(X[test])[:, 1]
        for name, scorer in scorers.items():
            assert get_fold_scores(result, name)["tree"][fold] == pytest.approx(
                scorer(y[test], probability, sample_weight=weights[test])
            )


def test_the_offset_is_in_every_fit_and_score():
    data = stabviz.datasets.claims().head(400)
    fit = smf.glm("claims ~ power + area", data, family=sm.families.Poisson(), exposure=data["years"])
    candidates = {"terms": ["power", "area"], "sklearn": PoissonRegressor(alpha=0, solver="newton-cholesky")}
    scores = get_fold_scores(stabviz.compare(fit, candidates=candidates, cv=CV), "deviance")
    for fold, (train, test) in enumerate(CV.split(data)):
        reference = sm.GLM(
            fit.endog[train], fit.exog[train], sm.families.Poisson(), fit.exposure[train]
        ).fit()
        mean = reference.predict(fit.exog[test], offset=fit.exposure[test])
        expected = metrics.mean_poisson_deviance(fit.endog[test], mean)
        assert scores.loc[fold].to_numpy() == pytest.approx(expected, rel=1e-3)


def test_paired_differences_use_the_corrected_t_interval(data):
    result = stabviz.compare(
        "y ~ .", data, candidates={"none": [], "all": list(data)[:5]}, cv=4, n_repeats=2, rng=1
    )
    rmse = get_fold_scores(result, "rmse")
    differences = rmse["none"] - rmse["all"]
    row = result.summary("rmse").iloc[1]
    assert (result.best, row["candidate"], row["n_terms"]) == ("all", "none", 0)
    assert row["difference"] == pytest.approx(differences.mean())
    assert row["upper"] - differences.mean() == pytest.approx(
        2.3646 * differences.std() * np.sqrt(1 / 8 + 1 / 3), rel=1e-4
    )
    assert result.summary("r2")["candidate"][0] == "all"


def test_selection_on_pure_noise_has_negative_held_out_r2():
    candidates = {
        "forward": SelectionRegressor(search="forward", penalty="aic"),
        "lasso": SelectionRegressor("lasso"),
    }
    candidates |= {"subsets": SelectionRegressor(max_size=4), "bma": SelectionRegressor("bma", max_size=4)}
    scores = []
    for seed in range(4):
        noise = stabviz.datasets.simulate(100, 50, n_active=0, rng=seed)
        result = stabviz.compare("y ~ .", noise, candidates=candidates, cv=3, n_repeats=1, rng=seed)
        scores.append(get_fold_scores(result, "r2").mean())
    assert (pd.DataFrame(scores).mean() < 0).all()


def test_folds_stratify_and_keep_clusters_whole(data):
    rare = data.assign(y=np.arange(120) < 10, site=np.arange(120) % 15)
    design = stabviz.design("y ~ x0", rare, family="binomial")
    folds = create_folds(design, 5, 2, seed=1)
    assert [folds.compute_counts(index)[1] @ design.y for index in range(10)] == [2] * 10
    folds = create_folds(stabviz.design("y ~ x0", rare, family="binomial", clusters="site"), 5, 1, seed=1)
    held_out_counts = pd.DataFrame([folds.compute_counts(index)[1] for index in range(5)]).T
    assert (held_out_counts.groupby(rare["site"]).nunique() == 1).all().all()
    assert (held_out_counts.sum(axis=1) == 1).all()


def test_aggregated_counts_score_like_expanded_rows():
    cells = pd.DataFrame({"x": np.arange(8.0), "z": [0, 1] * 4, "yes": [20, 31, 35, 52, 48, 66, 71, 83]})
    cells["no"] = 100 - cells["yes"]
    expanded = pd.concat(
        [cells.loc[cells.index.repeat(cells[name])].assign(y=name) for name in ("yes", "no")]
    )
    candidates = {"fixed": ["x"], "subsets": SelectionClassifier(), "sklearn": LogisticRegression()}
    options = {"family": "binomial", "candidates": candidates, "rng": 1}
    aggregated_scores = get_fold_scores(stabviz.compare("yes + no ~ x + z", cells, **options), "log_loss")
    expanded_scores = get_fold_scores(
        stabviz.compare("y ~ x + z", expanded.reset_index(), **options), "log_loss"
    )
    assert aggregated_scores.mean().to_numpy() == pytest.approx(expanded_scores.mean().to_numpy(), abs=0.004)
    assert (aggregated_scores.std() / expanded_scores.std()).between(0.4, 2.5).all()


def test_a_level_missing_from_a_training_fold_does_not_fail(data):
    rare = data.assign(kind=["once", *["a", "b"] * 59, "a"])
    candidates = {
        name: SelectionRegressor(name, random_state=0) for name in ("subsets", "lasso", "bma", "fence")
    }
    candidates["fence"].set_params(force_in="kind")
    result = stabviz.compare(
        "y ~ x0 + x1 + x2 + x3 + kind", rare, candidates=candidates | {"kind": "kind"}, cv=CV
    )
    assert result.scores()["value"].notna().all()


def test_a_pipeline_that_encodes_gets_the_users_columns(data):
    frame = data.assign(kind=["a", "b", "c"] * 40).set_axis(np.arange(120)[::-1])
    frame.loc[7, "x0"] = np.nan
    encoder = make_column_transformer((OneHotEncoder(drop="first"), ["kind"]), remainder="passthrough")
    candidates = {"pipeline": make_pipeline(encoder, LinearRegression()), "terms": ["x0", "kind"]}
    scores = get_fold_scores(
        stabviz.compare("y ~ x0 + kind", frame, candidates=candidates, cv=list(CV.split(frame))), "rmse"
    )
    assert scores["pipeline"].to_numpy() == pytest.approx(scores["terms"].to_numpy())
    train, test = next(CV.split(frame))
    errors = frame["y"] - smf.ols("y ~ x0 + kind", frame.iloc[train]).fit().predict(frame)
    assert scores["terms"][0] == pytest.approx(np.sqrt((errors.iloc[test] ** 2).mean()))


def assert_matches_cross_validate(result, candidate, X, y):
    reference = cross_validate(candidate, X, y, cv=CV, error_score="raise")["test_score"]
    assert get_fold_scores(result, "r2")["model"].to_numpy() == pytest.approx(reference)


@pytest.mark.parametrize(
    ("model_step", "candidate_step", "missing_fraction"),
    [
        (PolynomialFeatures(), PolynomialFeatures(), 0),
        (PCA(2), PCA(3), 0),
        (SimpleImputer(), KNNImputer(), 0.1),
    ],
)
def test_a_candidate_pipeline_replaces_the_model_pipeline(data, model_step, candidate_step, missing_fraction):
    X = data.drop(columns="y").mask(np.random.default_rng(0).random((120, 5)) < missing_fraction)
    y = data["y"]
    design = stabviz.design(make_pipeline(model_step, Ridge()), X, y)
    candidate = make_pipeline(candidate_step, Ridge())
    assert_matches_cross_validate(
        stabviz.compare(design, candidates={"model": candidate}, cv=CV), candidate, X, y
    )


def test_a_pipeline_gets_the_columns_it_names_and_handles_a_rare_level(data):
    frame = data.assign(kind=["once", *["a", "b"] * 59, "a"], note=np.where(data["y"] > 0, "up", "down low"))

    def create_pipeline(**options):
        transformers = (OneHotEncoder(**options), ["kind"]), (CountVectorizer(), "note")
        return make_pipeline(make_column_transformer(*transformers, sparse_threshold=1), SelectionRegressor())

    result = stabviz.compare("y ~ x0", frame, candidates={"model": create_pipeline()}, cv=CV)
    assert_matches_cross_validate(result, create_pipeline(handle_unknown="ignore"), frame, frame["y"])


def test_leaving_one_out_gives_the_rmse_of_all_rows(data):
    press = smf.ols("y ~ x0", data[:20]).fit().get_influence().resid_press
    result = stabviz.compare("y ~ x0", data[:20], candidates={"model": ["x0"]}, cv=20)
    assert result.summary("rmse")["value"][0] == pytest.approx(np.sqrt(np.mean(press**2)))


@pytest.mark.parametrize("family", ["binomial", "probit"])
@pytest.mark.parametrize("separating", ["x0", "flag"])
def test_separation_gives_one_warning_with_a_count(data, family, separating):
    frame = data.assign(y=data["x0"] > 0, flag=data["x0"] > 0.5)
    with pytest.warns(StabvizWarning, match=f"3 of 3 folds.*separation.*'{separating}") as caught:
        stabviz.compare(
            f"y ~ {separating}", frame, family=family, candidates={"model": SelectionClassifier()}, cv=CV
        )
    assert len(caught) == 1


def test_a_group_splitter_requires_clusters(data):
    with pytest.raises(ValueError, match="GroupKFold needs .*clusters="):
        stabviz.compare("y ~ .", data, cv=GroupKFold(3))


def test_a_failing_candidate_is_named_with_its_error(data, render):
    candidates = {"valid": ["x0"], "invalid": PLSRegression(9)}
    with pytest.warns(StabvizWarning, match="'invalid' failed in 3 of 3 folds. ValueError: .*n_components"):
        result = stabviz.compare("y ~ .", data, candidates=candidates, cv=CV)
    assert (result.best, result.diagnostics.n_failed) == ("valid", 3)
    assert "invalid" in str(result)
    assert "failed" in render(result.plot()).texts
    weighted = stabviz.design("y ~ .", data, weights=np.arange(120) + 1)
    with pytest.raises(ValueError, match="'knn' .* KNeighborsRegressor cannot be fitted with weights"):
        stabviz.compare(weighted, candidates={"knn": KNeighborsRegressor()})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidates": {"a": ["X0"]}}, "Candidate 'a' names 'X0'.*Did you mean 'x0'"),
        ({"candidates": {"a": Ridge}}, r"Pass Ridge\(\) instead"),
        ({"candidates": {"a": LinearSVC()}}, "is a classifier, but this is a linear model"),
        ({"candidates": [Ridge()]}, "must map names"),
        ({"cv": 500}, "only 120 observations"),
        ({"cv": [([0, 1, 2], [2, 3])]}, "also trains on"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        stabviz.compare("y ~ .", data, **options)


def test_a_seed_repeats_the_run_in_other_processes(data, monkeypatch):
    candidates = {"forest": ensemble.RandomForestRegressor(3), "knn": KNeighborsRegressor()}
    state = np.random.get_state()[1:3]
    first = stabviz.compare("y ~ .", data, candidates=candidates, n_repeats=1, n_jobs=1)
    monkeypatch.setattr(executor, "_PROCESS_STARTUP_SECONDS", 0.0)
    repeated = stabviz.compare(
        "y ~ .", data, candidates=candidates, n_repeats=1, n_jobs=2, rng=first.diagnostics.seed
    )
    pd.testing.assert_frame_equal(
        first.scores(), pickle.loads(pickle.dumps(repeated)).scores(), check_exact=True
    )
    np.testing.assert_equal(state, np.random.get_state()[1:3])
    assert candidates["forest"].random_state is None


@pytest.mark.parametrize("family", ["gaussian", "binomial", "gamma"])
def test_the_default_candidates_are_scored_and_plotted(family, render):
    data = stabviz.datasets.simulate(80, 3, family=family, rng=1)
    result = stabviz.compare("y ~ .", data, family=family, cv=2, n_repeats=1, rng=1)
    assert {"no terms", "best subset (BIC)", "model averaging", "lasso", "boosting"} < set(result.candidates)
    assert np.isfinite(result.scores()["value"]).all()
    for chart in (result.plot(), result.plot("scores", "lasso", metric=result.metrics[-1])):
        rendered = render(chart)
        assert set(result.candidates) < set(rendered.texts)
        assert len(rendered.find_marks("symbol")) == 3 * len(result.candidates)


def test_nested_force_in_names_the_models_terms(data):
    frame = data.assign(site=["a", "b", "c"] * 40)
    search = GridSearchCV(SelectionRegressor(force_in="site"), {"penalty": [1e6]}, cv=2)
    result = stabviz.compare("y ~ .", frame, candidates={"search": search, "fixed": ["site"]}, cv=CV)
    rmse = get_fold_scores(result, "rmse")
    np.testing.assert_allclose(rmse["search"], rmse["fixed"])
