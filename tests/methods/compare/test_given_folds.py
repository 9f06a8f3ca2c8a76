"""Folds that the user supplies follow the user's rows when rows are dropped or expanded."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.model_selection import KFold, PredefinedSplit, check_cv

import stabviz
from stabviz.methods.compare.folds import create_folds

FOLD_LABELS = np.arange(60) // 5 % 3
DROPPED_ROWS = [0, 1, 17]


class LabelSplitter:
    """A third-party splitter whose row labels are not among its attributes."""

    def get_n_splits(self, X=None, y=None, groups=None):
        return 3

    def split(self, X, y=None, groups=None):
        assert np.isfinite(X).all()
        return PredefinedSplit(FOLD_LABELS).split()


@pytest.fixture
def data():
    frame = stabviz.datasets.simulate(60, 2, rng=1).set_axis(np.arange(60)[::-1])
    frame.iloc[DROPPED_ROWS, 0] = np.nan
    return frame


def list_held_out_rows(design, cv):
    folds = create_folds(design, cv, None, seed=1)
    user_rows = design.origin.positions[folds.source_rows]
    return [sorted(set(user_rows[folds.compute_counts(index)[1] > 0])) for index in range(len(folds))]


@pytest.mark.parametrize(
    "cv",
    [
        PredefinedSplit(FOLD_LABELS),
        PredefinedSplit(np.delete(FOLD_LABELS, DROPPED_ROWS)),
        LabelSplitter(),
        check_cv(list(PredefinedSplit(FOLD_LABELS).split())),
        [(fold != FOLD_LABELS, fold == FOLD_LABELS) for fold in range(3)],
    ],
    ids=["predefined", "retained rows", "custom", "wrapped pairs", "masks"],
)
@pytest.mark.parametrize("cause", ["formula", "statsmodels", "zero weight with counts"])
def test_held_out_rows_are_the_users(data, cv, cause):
    if cause == "formula":
        design = stabviz.design("y ~ x0", data)
    elif cause == "statsmodels":
        design = stabviz.design(smf.ols("y ~ x0", data))
    else:
        counts = np.where(data.x0.isna(), 0, np.arange(60) % 3 + 1)
        design = stabviz.design("y ~ x1", data, weights=counts, weight_type="frequency")
    expected = [sorted(set(np.flatnonzero(fold == FOLD_LABELS)) - set(DROPPED_ROWS)) for fold in range(3)]
    assert list_held_out_rows(design, cv) == expected


def test_computed_folds_split_the_retained_rows(data):
    held_out = list_held_out_rows(stabviz.design("y ~ x0", data), KFold(3))
    assert list(map(len, held_out)) == [19, 19, 19]


def test_fold_of_dropped_rows_is_skipped(data):
    labels = pd.Series(FOLD_LABELS).mask(data.x0.isna().to_numpy(), 3)
    assert len(list_held_out_rows(stabviz.design("y ~ x0", data), PredefinedSplit(labels))) == 3


@pytest.mark.parametrize("cv", [PredefinedSplit(FOLD_LABELS[:40]), [([0, 5], [70])]])
def test_folds_for_other_data_are_rejected(data, cv):
    with pytest.raises(ValueError, match="cv .*60"):
        stabviz.compare("y ~ x0", data, cv=cv)
