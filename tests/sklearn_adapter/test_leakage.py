"""Estimators that would keep a fit to the held-out rows are rejected."""

import copy
from functools import partial

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.feature_selection import SelectFromModel, SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import stabviz

DATA = stabviz.datasets.simulate(40, 3, rng=1)
X = DATA.drop(columns="y").to_numpy()
MODEL = Ridge().fit(X, DATA.y)
SELECTOR = SelectKBest(f_regression, k=1).fit(X, DATA.y)


class StatefulRidge(Ridge):
    def __sklearn_clone__(self):
        return copy.deepcopy(self)


def build_function_pipeline(function):
    return make_pipeline(FunctionTransformer(function), Ridge())


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (FrozenEstimator(MODEL), "FrozenEstimator of Ridge"),
        (make_pipeline(FrozenEstimator(SELECTOR), Ridge()), "FrozenEstimator of SelectKBest"),
        (VotingRegressor([("a", Ridge()), ("b", FrozenEstimator(MODEL))]), "FrozenEstimator"),
        (GridSearchCV(make_pipeline(Ridge()), {"ridge": [FrozenEstimator(MODEL)]}), "FrozenEstimator"),
        (make_pipeline(SelectFromModel(MODEL, prefit=True), Ridge()), "prefit=True"),
        (StackingRegressor([("a", MODEL)], cv="prefit"), "cv='prefit'"),
        (StatefulRidge().fit(X, DATA.y), "StatefulRidge that stays fitted"),
        (build_function_pipeline(SELECTOR.transform), "fitted SelectKBest"),
        (build_function_pipeline(partial(SELECTOR.transform)), "fitted SelectKBest"),
        (build_function_pipeline(lambda rows: MODEL.predict(rows)[:, None]), "fitted Ridge"),
        (GridSearchCV(Ridge(), {}, cv=PredefinedSplit(np.arange(40) % 2)), "fixed row indices"),
        (GridSearchCV(Ridge(), {}, cv=list(KFold(2).split(X))), "fixed row indices"),
    ],
)
def test_retained_state_is_rejected(estimator, message):
    with pytest.raises(ValueError, match=f"Candidate 'leaky'.*{message}"):
        stabviz.compare("y ~ .", DATA, candidates={"leaky": estimator, "none": []})
    with pytest.raises(ValueError, match=message):
        stabviz.importance(estimator, X, DATA.y)


def test_fitted_estimator_scores_as_its_unfitted_clone():
    unfitted = make_pipeline(FunctionTransformer(lambda rows: np.tanh(rows)), StandardScaler(), Ridge())
    candidates = {"unfitted": unfitted, "fitted": copy.deepcopy(unfitted).fit(X, DATA.y)}
    scores = stabviz.compare("y ~ .", DATA, candidates=candidates, cv=2, rng=1).summary("rmse")
    assert scores.value[0] == scores.value[1]


@pytest.mark.parametrize(
    "step",
    [
        FrozenEstimator(make_pipeline(StandardScaler(), SelectKBest(f_regression, k=1)).fit(X, DATA.y)),
        make_column_transformer((FrozenEstimator(SELECTOR), [0, 1, 2])),
        FunctionTransformer(SELECTOR.transform),
    ],
)
def test_design_rejects_a_step_that_was_fitted_to_the_response(step):
    with pytest.raises(ValueError, match="learns from y"):
        stabviz.design(make_pipeline(step, Ridge()), X, DATA.y)
