"""Weights, groups and scikit-learn's configuration reach nested estimators."""

import joblib
import numpy as np
import pytest
import sklearn
from sklearn import ensemble
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_selection import RFECV, SequentialFeatureSelector
from sklearn.linear_model import LassoCV, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stabviz
from stabviz.resampling import executor
from stabviz.sklearn_adapter.fitting import fit_clone

DATA = stabviz.datasets.simulate(72, 3, rng=1)
X = DATA.drop(columns="y").to_numpy()
Y = DATA.y.to_numpy()
CLUSTERS = np.arange(72) // 4
WEIGHTS = np.random.default_rng(0).uniform(0.2, 3, 72)
ROW_BY_RESPONSE = {value: row for row, value in enumerate(Y)}
FITS = []
SPLITS = []


class RecordingRidge(Ridge):
    def fit(self, X, y, sample_weight=None):
        FITS.append(([ROW_BY_RESPONSE.get(value) for value in y], sample_weight))
        return super().fit(X, y, sample_weight)


class RecordingGroupKFold(GroupKFold):
    def split(self, X, y=None, groups=None):
        SPLITS.append(([ROW_BY_RESPONSE[value] for value in y], groups))
        return super().split(X, y, groups)


class KeywordWrapper(RegressorMixin, BaseEstimator):
    """A third-party wrapper that declares no routes."""

    def fit(self, X, y, **keywords):
        self.model_ = RecordingRidge().fit(X, y, **keywords)
        return self

    def predict(self, X):
        return self.model_.predict(X)


class ConfiguredRidge(Ridge):
    def fit(self, X, y):
        return super().fit(X, y * (sklearn.get_config()["working_memory"] == 77))


@pytest.fixture(params=[False, True], ids=["routing off", "routing on"])
def routing(request):
    FITS.clear()
    SPLITS.clear()
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield request.param


def run_method(method, estimator, weights=None, clusters=None):
    options = {"rng": 1, "n_jobs": 1, "clusters": clusters}
    if method == "importance":
        return stabviz.importance(
            estimator, X, Y, sample_weight=weights, n_resamples=2, redundant=False, **options
        )
    design = stabviz.design("y ~ .", DATA, weights=weights)
    return stabviz.compare(design, candidates={"candidate": estimator}, cv=2, n_repeats=1, **options)


def create_selector(**options):
    return SequentialFeatureSelector(RecordingRidge(), n_features_to_select=1, **options)


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("method", ["compare", "importance"])
@pytest.mark.parametrize(
    "estimator",
    [
        RecordingRidge(),
        make_pipeline(StandardScaler(), RecordingRidge()),
        GridSearchCV(make_pipeline(StandardScaler(), RecordingRidge()), {}, cv=2),
        make_pipeline(create_selector(cv=2), RecordingRidge()),
        make_pipeline(RFECV(RecordingRidge(), cv=2), RidgeCV()),
        ensemble.VotingRegressor([("a", make_pipeline(StandardScaler(), RecordingRidge()))]),
        ensemble.StackingRegressor([("a", RecordingRidge())], RecordingRidge(), cv=2),
        TransformedTargetRegressor(RecordingRidge()),
        make_pipeline(StandardScaler(), KeywordWrapper()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_every_fit_gets_the_weights_of_its_rows(method, estimator):
    assert run_method(method, estimator, WEIGHTS).diagnostics.n_failed == 0
    assert FITS
    for rows, weights in FITS:
        np.testing.assert_allclose(weights / weights.mean(), WEIGHTS[rows] / WEIGHTS[rows].mean())


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize(("method", "weights"), [("compare", WEIGHTS), ("importance", None)])
@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(Ridge(), {}, cv=RecordingGroupKFold(2)),
        GridSearchCV(ensemble.AdaBoostRegressor(n_estimators=2), {}, cv=RecordingGroupKFold(2)),
        make_pipeline(StandardScaler(), LassoCV(alphas=3, cv=RecordingGroupKFold(2))),
        make_pipeline(create_selector(cv=RecordingGroupKFold(2)), Ridge()),
        ensemble.StackingRegressor([("a", Ridge())], cv=RecordingGroupKFold(2)),
        GridSearchCV(LassoCV(alphas=3, cv=RecordingGroupKFold(2)), {}, cv=RecordingGroupKFold(2)),
        make_pipeline(make_column_transformer((create_selector(cv=RecordingGroupKFold(2)), [0, 1])), Ridge()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_every_splitter_gets_the_clusters_of_its_rows(method, weights, estimator):
    assert run_method(method, estimator, weights, CLUSTERS).diagnostics.n_failed == 0
    assert SPLITS
    for rows, groups in SPLITS:
        np.testing.assert_array_equal(groups[:, None] == groups, CLUSTERS[rows, None] == CLUSTERS[rows])


def test_scaler_is_weighted_only_under_routing(routing):
    search = GridSearchCV(make_pipeline(StandardScaler(), Ridge()), {}, cv=2)
    scaler = fit_clone(search, np.random.default_rng(0), X, Y, WEIGHTS).best_estimator_[0]
    np.testing.assert_allclose(scaler.mean_, np.average(X, axis=0, weights=WEIGHTS if routing else None))


@pytest.mark.parametrize("request_value", [True, "precision"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_explicit_requests_and_aliases_are_followed(request_value, is_nested):
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = Ridge().set_fit_request(sample_weight=request_value)
        if is_nested:
            estimator = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), estimator)
        actual = fit_clone(estimator, np.random.default_rng(0), X, Y, WEIGHTS).predict(X)
    inputs = StandardScaler().fit_transform(X) if is_nested else X
    np.testing.assert_allclose(actual, Ridge().fit(inputs, Y, WEIGHTS).predict(inputs))


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("method", ["compare", "importance"])
def test_unusable_metadata_is_rejected_by_name(method):
    with pytest.raises(ValueError, match="KNeighborsRegressor cannot be fitted with weights"):
        run_method(method, ensemble.VotingRegressor([("a", Ridge()), ("b", KNeighborsRegressor())]), WEIGHTS)
    with pytest.raises(ValueError, match="GroupKFold needs .*clusters="):
        run_method(method, GridSearchCV(Ridge(), {}, cv=GroupKFold(2)))


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_configuration_reaches_workers(backend, monkeypatch):
    monkeypatch.setattr(executor, "_PROCESS_STARTUP_SECONDS", 0.0)
    estimator = ConfiguredRidge()
    with sklearn.config_context(working_memory=77), joblib.parallel_config(backend=backend):
        comparison = stabviz.compare(
            "y ~ .", DATA, candidates={"candidate": estimator}, cv=KFold(4), n_jobs=2
        )
        importances = stabviz.importance(clone(estimator), X, Y, n_resamples=4, rng=1, n_jobs=2)
    np.testing.assert_allclose(
        comparison.scores().query("metric == 'r2'").value, cross_val_score(Ridge(), X, Y, cv=4)
    )
    expected = stabviz.importance(Ridge(), X, Y, n_resamples=4, rng=1, n_jobs=1)
    np.testing.assert_allclose(importances.table().importance, expected.table().importance)
