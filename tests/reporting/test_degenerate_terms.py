"""The report names terms that predict perfectly, are constant or are linearly dependent."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import stabviz


def create_predictors(row_count, column_count):
    values = np.random.default_rng(1).normal(size=(row_count, column_count))
    return pd.DataFrame(values).add_prefix("x")


def format_report(frame, **options):
    result = stabviz.bootstrap_lasso("y ~ .", frame, n_resamples=100, rng=1, **options)
    return " ".join(str(stabviz.report([result])).split())


def test_exact_predictor_is_named_with_more_columns_than_rows():
    frame = create_predictors(20, 23)
    text = format_report(frame.assign(y=24 - frame["x3"]))
    assert "The term x3 predicts y perfectly" in text
    assert "no term can improve on a perfect prediction" in text
    assert "one may be small" not in text


@pytest.mark.filterwarnings("ignore:.*separation")
@pytest.mark.parametrize("is_complete", [True, False])
def test_only_complete_separation_is_called_perfect_prediction(is_complete):
    frame = create_predictors(60, 3).assign(y=np.repeat([0, 1], 30))
    frame["marker"] = np.arange(60) if is_complete else (np.arange(60) >= 40).astype(float)
    text = format_report(frame, family="binomial")
    assert ("The term marker predicts y perfectly" in text) == is_complete


def test_constant_term_is_not_described_as_a_small_effect():
    frame = create_predictors(60, 3).rename(columns={"x2": "y"}).assign(constant=1.0)
    text = format_report(frame.assign(y=frame["y"] + 2 * frame["x0"]))
    assert "The data say nothing about constant." in text
    assert "and constant" not in text
    assert "perfectly" not in text


def test_dispersion_uses_the_rank_of_linearly_dependent_columns():
    frame = create_predictors(40, 3)
    y = np.random.default_rng(2).negative_binomial(1, 0.1, size=40)
    reference = sm.GLM(y, sm.add_constant(frame), family=sm.families.Poisson()).fit()
    expected = reference.pearson_chi2 / reference.df_resid
    with pytest.warns(UserWarning, match=f"dispersion is {expected:.2f},"):
        format_report(frame.assign(total=frame["x0"] + frame["x1"], y=y), family="poisson")
