"""importance against reference refits, with every kind of estimator, and on noise."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble
from sklearn import feature_selection as selection
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import KNNImputer
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
    TargetEncoder,
)
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor

import stabviz
from stabviz import importance
from stabviz.exceptions import EstimatorWarning
from stabviz.methods.importance import permutation
from stabviz.resampling import executor


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 5)), columns=["strong", "M.F", "a[0]", "</script>", "RV"])
    return X, 2 * X["strong"] + X["M.F"] + rng.normal(size=200)


def compute_table(*arguments, **options):
    return (
        importance(*arguments, **{"n_resamples": 6, "rng": 1, "n_jobs": 1} | options)
        .table()
        .set_index("term")
    )


def create_k_best(k):
    return selection.SelectKBest(selection.f_regression, k=k)


class RecordingRegressor(RegressorMixin, BaseEstimator):
    """Records the arguments of every fit of its clones."""

    fits = []

    def fit(self, X, y, sample_weight=None):
        self.fits.append((np.array(X), y, sample_weight))
        self.model_ = LinearRegression().fit(X, y, sample_weight)
        return self

    def predict(self, X):
        return self.model_.predict(X)


@pytest.fixture
def fits():
    RecordingRegressor.fits.clear()
    return RecordingRegressor.fits


@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeRegressor(max_depth=4),
        ensemble.BaggingRegressor(n_estimators=4),
        ensemble.RandomForestRegressor(4),
        ensemble.GradientBoostingRegressor(n_estimators=8),
        ensemble.HistGradientBoostingRegressor(max_iter=8, monotonic_cst={"strong": 1}),
        create_k_best(2),
        selection.SelectKBest(selection.mutual_info_regression, k=1),
        selection.SequentialFeatureSelector(LinearRegression(), n_features_to_select=1, cv=2),
        selection.RFE(LinearRegression(), n_features_to_select=2, step=8),
        make_pipeline(StandardScaler(), selection.SelectFromModel(Lasso(0.3))),
        make_pipeline(PCA(), create_k_best(5), Ridge()),
        GridSearchCV(Ridge(), {"alpha": [1, 10]}, cv=2),
        stabviz.SelectionRegressor(search="forward"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_every_kind_of_estimator_finds_the_signal_and_is_not_modified(data, estimator):
    pickled_estimator = pickle.dumps(estimator)
    random_state_before = np.random.get_state()[1:3]
    table = compute_table(estimator, *data, n_resamples=2)
    assert table["importance"].idxmax() == "strong"
    assert table["above_baseline"]["strong"]
    assert pickle.dumps(estimator) == pickled_estimator
    np.testing.assert_equal(random_state_before, np.random.get_state()[1:3])


def test_importance_is_the_decrease_in_held_out_r2(data, fits):
    X = data[0].to_numpy()
    y = data[1].to_numpy()
    weights = np.arange(200) % 4 + 1.0
    table = compute_table(RecordingRegressor(), X, y, sample_weight=weights, redundant=False, n_resamples=60)
    decreases = []
    for _, train_y, train_weights in list(fits):
        train = np.isin(y, train_y)
        assert train.sum() == 100
        assert train_weights == pytest.approx(weights[train])
        model = LinearRegression().fit(X[train], y[train], train_weights)
        test_X = X[~train]
        residuals = y[~train] - model.predict(test_X)
        # The exact mean over all permutations: each row takes the value of every row.
        shifted = residuals[:, None, None] + model.coef_ * (test_X[:, None] - test_X[None])
        decreases.append(np.average((shifted**2).mean(axis=1) - residuals[:, None] ** 2, 0, weights[~train]))
    expected = np.mean(decreases, axis=0) / np.cov(y, aweights=weights, ddof=0)
    assert table["importance"].to_numpy() == pytest.approx(expected, rel=0.05, abs=0.002)
    assert table["above_baseline"].isna().all()


def test_a_scorer_and_any_container_give_the_same_numbers(data):
    X, y = data
    expected = compute_table(LinearRegression(), X, y)["importance"].to_numpy()
    with_scorer = compute_table(LinearRegression(), X, y, scoring="neg_mean_squared_error", n_resamples=6)[
        "importance"
    ]
    assert with_scorer.to_numpy() / np.var(y) == pytest.approx(expected)
    mixed = X.astype({"RV": "Float64"}).set_axis(np.arange(200)[::-1])
    design = stabviz.design(LinearRegression(), X, y)
    for arguments in [
        (mixed, list(y)),
        (X.to_numpy(), y),
        (sparse.coo_array(X), y),
        (X.assign(y=y), "y"),
        [design],
    ]:
        assert compute_table(LinearRegression(), *arguments)["importance"].to_numpy() == pytest.approx(
            expected, abs=1e-4
        )


def test_copies_do_not_change_selection_frequencies(data):
    table = compute_table(create_k_best(4), *data)
    assert table["importance"].sum() == pytest.approx(4)
    assert table["judged_importance"].sum() < 3.5
    assert table["importance"].equals(compute_table(create_k_best(4), *data, redundant=False)["importance"])


def test_copies_are_added_after_a_column_transformer(data, fits):
    X = data[0].assign(kind=["once", *["a", "b"] * 99, "a"])
    y = data[1]
    transformer = make_column_transformer((OneHotEncoder(), ["kind"]), (StandardScaler(), ["strong"]))
    table = compute_table(make_pipeline(transformer, RecordingRegressor()), X, y, n_resamples=2)
    assert sorted(columns.shape[1] for columns, *_ in fits) == [3, 4, 15, 20]
    assert table["baseline_upper"]["kind"] > 0
    assert table["importance"]["M.F"] == 0
    selection_frequencies = compute_table(
        make_pipeline(transformer, create_k_best(1)), X.tail(-1), y.tail(-1)
    )["importance"]
    assert selection_frequencies[selection_frequencies > 0].to_dict() == {"strong": 1}


def test_no_step_of_a_model_is_fitted_to_held_out_rows(data, fits):
    X = data[0].to_numpy()
    y = data[1].to_numpy()
    compute_table(make_pipeline(PCA(2), RecordingRegressor()), X, y, redundant=False)
    assert len(fits) == 6
    for columns, train_y, _ in fits:
        assert columns == pytest.approx(PCA(2).fit_transform(X[np.isin(y, train_y)]))


def test_undeclared_supervised_step_gets_the_response(data):
    class MaxCovarianceSelector(TransformerMixin, BaseEstimator):
        def fit(self, X, y=None):
            self.column_ = -1 if y is None else np.abs(y @ np.asarray(X)).argmax()
            return self

        def transform(self, X):
            return np.asarray(X)[:, [self.column_]]

    assert compute_table(make_pipeline(MaxCovarianceSelector(), Ridge()), *data)["importance"]["strong"] > 1


@pytest.mark.parametrize("encoder", [OneHotEncoder(drop="first"), OrdinalEncoder()])
def test_rare_level_causes_no_failed_fit(data, encoder):
    X = data[0].assign(rare=["once", *["a", "b"] * 99, "a"], kind=["a", "b"] * 100)
    transformer = make_column_transformer(
        (encoder, ["rare"]), (TargetEncoder(), ["kind"]), remainder="passthrough"
    )
    result = importance(
        make_pipeline(transformer, Ridge()), X, data[1], n_resamples=2, redundant=False, rng=1
    )
    assert not result.diagnostics.warnings


@pytest.mark.parametrize("is_array", [False, True])
def test_imputer_does_not_attribute_a_selection_to_other_variables(data, is_array):
    X = data[0].mask(np.random.default_rng(1).random((200, 5)) < 0.1)
    table = compute_table(
        make_pipeline(KNNImputer(add_indicator=True), create_k_best(1)), X.values if is_array else X, data[1]
    )
    assert table["importance"].tolist() == [1, 0, 0, 0, 0]


def test_selector_baseline_accounts_for_the_column_count_of_a_factor(data):
    X = pd.concat([data[0], pd.get_dummies(np.arange(200) % 6, prefix="level")], axis=1)
    result = importance(create_k_best(3), X, data[1], groups={"factor": X.columns[5:]}, n_resamples=20, rng=1)
    copy_frequencies = result._importances[:, 2:].mean(axis=0)
    limits = result.table().set_index("term")["baseline_upper"]
    # With 19 noise columns for each of the factor's 6, the factor has the maximum with probability 1/20.
    assert len(copy_frequencies) * 11 >= 19 * 6
    assert limits["factor"] == copy_frequencies.max() > limits["RV"]


def test_invalid_input_errors_name_the_cause(data):
    X, y = data
    with_text = X.assign(note=["red cat", "blue dog"] * 100)
    for estimator, columns, message in [
        (make_pipeline(PCA(), create_k_best(1)), X, "mixes 'strong', 'M.F'.* groups="),
        (selection.SelectKBest(k=1), X, "f_classif.* 200 values .*f_regression"),
        (Ridge(), X.assign(y=y), "'y' is also a column of X"),
        (Ridge(), X.assign(RV=X["RV"].mask(X.index < 3)), r"'RV' \(3 rows\)"),
        (Ridge(), with_text, "text in 'note'.*encoder"),
        (make_pipeline(TfidfVectorizer(), Ridge()), with_text["note"], "TfidfVectorizer.*ColumnTransformer"),
    ]:
        with pytest.raises(ValueError, match=message):
            compute_table(estimator, columns, y.rename("y"))


def test_learner_that_picks_columns_by_name_gets_a_baseline(data):
    X = data[0].assign(kind=["a", "b"] * 100)
    y = data[1]
    transformer = make_column_transformer((TargetEncoder(), ["kind"]), remainder="passthrough")
    result = importance(make_pipeline(transformer, Ridge()), X, y, n_resamples=2, rng=1)
    assert not result.settings.copies_added
    assert result.baseline()["upper"][0] > 0
    assert result.table()["above_baseline"][0]


def test_a_function_after_a_selector_keeps_its_columns(data):
    model = make_pipeline(create_k_best("all"), FunctionTransformer(lambda X: X[:, :1]), Ridge())
    assert compute_table(model, *data)["above_baseline"].tolist() == [True, False, False, False, False]


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC(), selection.SelectKBest(k=2)])
def test_multiclass_response_with_text_labels(data, estimator):
    table = compute_table(estimator, data[0], pd.qcut(data[1], 3, labels=["low", "middle", "high"]))
    assert set(table["importance"].nlargest(2).index) == {"strong", "M.F"}


@pytest.mark.parametrize("estimator", [Ridge(), create_k_best(10), DecisionTreeRegressor(max_depth=3)])
def test_false_positive_rate_is_below_ten_percent(estimator):
    noise = [stabviz.datasets.simulate(120, 50, n_active=0, rng=seed).to_numpy() for seed in range(8)]
    table = pd.concat(
        compute_table(estimator, rows[:, :-1], rows[:, -1], rng=seed) for seed, rows in enumerate(noise)
    )
    assert 0 < table["above_baseline"].mean() < 0.1


def test_clusters_are_not_split_and_groups_are_permuted_together(data, fits):
    X, y = data
    clusters = np.arange(200) % 20
    groups = {"both": ["strong", "M.F"]}
    table = compute_table(RecordingRegressor(), X, y, clusters=clusters, groups=groups)
    assert list(table.index) == ["both", "a[0]", "</script>", "RV"]
    assert all(set(np.bincount(clusters, np.isin(y, train_y))) == {0, 10} for _, train_y, _ in fits)


def test_fingerprint_equals_that_of_the_design():
    data = stabviz.datasets.affairs().iloc[::20]
    transformer = make_column_transformer((OneHotEncoder(), ["religious"]), (StandardScaler(), ["age"]))
    result = importance(make_pipeline(transformer, LogisticRegression()), data, "affair", n_resamples=2)
    assert result.fingerprint == stabviz.design("affair ~ .", data, family="binomial").fingerprint
    assert importance(selection.SelectKBest(k=1), data[["age"]], data["religious"]).fingerprint is None


def test_errors_and_warnings_are_reported_once_with_their_cause(data):
    X, y = data
    with pytest.raises(ValueError, match="KNeighborsRegressor failed in 6 of 6 .*n_neighbors"):
        compute_table(KNeighborsRegressor(150), X, y)
    with pytest.raises(ValueError, match="SelectKBest cannot be fitted with weights"):
        compute_table(make_pipeline(create_k_best(2), Ridge()), X, y, sample_weight=np.arange(200))
    with pytest.raises(TypeError, match="PCA neither predicts nor selects"):
        compute_table(PCA(), X, y)
    with pytest.raises(ValueError, match="missing or infinite"):
        compute_table(Ridge(), X, y.mask(y > 3))
    with pytest.warns(EstimatorWarning, match="warned in 6 of 6 half-samples. ConvergenceWarning") as caught:
        compute_table(LogisticRegression(max_iter=1), X, y > 0)
    assert len(caught) == 1


@pytest.mark.parametrize("estimator", [ensemble.ExtraTreesRegressor(2), create_k_best(3)])
def test_result_is_reproducible_picklable_printable_and_plottable(data, estimator, render, monkeypatch):
    result = importance(estimator, *data, n_resamples=4, n_jobs=1)
    monkeypatch.setattr(executor, "_PROCESS_STARTUP_SECONDS", 0.0)
    repeated = importance(clone(estimator), *data, n_resamples=4, n_jobs=2, rng=result.diagnostics.seed)
    pd.testing.assert_frame_equal(result.table(), pickle.loads(pickle.dumps(repeated)).table())
    assert "Above noise: strong" in str(result)
    bars = render(result.plot())
    ranks = render(result.plot("ranks", highlight="RV"))
    assert set(data[0]) <= set(bars.texts) & set(ranks.texts)
    assert len(bars.find_marks("symbol")) == 5
    assert len(ranks.find_marks("symbol")) == len(result.resamples().drop_duplicates(["term", "rank"]))


@pytest.mark.parametrize("weighted", [False, True])
def test_chunked_scores_match_unchunked_scores_on_sorted_rows(monkeypatch, weighted):
    rng = np.random.default_rng(2)
    X = np.column_stack([np.sort(rng.normal(size=20_000)), rng.normal(size=(20_000, 2))])
    y = X @ [1.0, 0.5, 0.0] + rng.normal(size=20_000)
    options = {"sample_weight": rng.uniform(1, 3, 20_000) if weighted else None, "redundant": False}
    unchunked = compute_table(Ridge(), X, y, **options).importance
    monkeypatch.setattr(permutation, "_CELLS_PER_PREDICTION", 3_500)
    chunked = compute_table(Ridge(), X, y, **options).importance
    assert not unchunked.equals(chunked)
    np.testing.assert_allclose(chunked, unchunked, rtol=0.03, atol=1e-4)


@pytest.mark.parametrize("container", ["frame", "matrix", "design", "grid"])
def test_force_in_keeps_its_variable_in_every_fit(data, container):
    X, y = data
    estimator = stabviz.SelectionRegressor(
        random_state=0, penalty=1e6, force_in="x1" if container == "matrix" else ["M.F"]
    )
    if container == "grid":
        estimator = GridSearchCV(
            stabviz.SelectionRegressor(random_state=0, penalty=1e6), {"force_in": [["M.F"]]}, cv=2
        )
    arguments = {"matrix": (X.to_numpy(), y), "design": (stabviz.design(Ridge(), X, y),)}.get(container, data)
    actual = compute_table(estimator, *arguments, n_resamples=2)
    only_forced = make_pipeline(make_column_transformer(("passthrough", ["M.F"])), LinearRegression())
    expected = compute_table(only_forced, X, y, n_resamples=2)
    np.testing.assert_allclose(actual["importance"], expected["importance"], atol=1e-12)
    assert actual["above_baseline"].tolist() == [False, True, False, False, False]
