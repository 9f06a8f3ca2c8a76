"""Which rows a formula drops, and how the loss is reported."""

import numpy as np
import pandas as pd  # noqa: F401  (a formula uses it)
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

import stabviz
from stabviz import StabvizWarning, design

ROUTES = [design, lambda formula, data: design(smf.ols(formula, data).fit())]


def assign_band(values):
    return np.where(values > 3, 1.0, 0.0)


def fill_with_zero(values):
    return values.fillna(0)


@pytest.fixture
def sparse_frame(frame):
    return frame.assign(size=frame["size"].mask(np.arange(120) < 10))


@pytest.mark.parametrize("read", ROUTES)
@pytest.mark.parametrize(
    "term",
    [
        "C(np.digitize(size, [2, 4]))",
        "I(size.between(2, 4))",
        "I(size.gt(3))",
        "np.fmax(size, 2)",
        "assign_band(size)",
        "I(np.log(size) > 1)",
        "C(np.where(size > 3, 'high', 'low'))",
        "I(size > 3) + size.fillna(0)",
    ],
)
def test_a_transform_cannot_turn_a_missing_value_into_data(sparse_frame, read, term):
    actual = read(f"y ~ x + {term}", sparse_frame)
    assert actual.missing_rows.variable_counts == {"size": 10}
    assert_array_equal(actual.X, read(f"y ~ x + {term}", sparse_frame.iloc[10:]).X)


@pytest.mark.parametrize(
    "term", ["I(size > np.median(size))", "size.astype(int)", "center(size)", "bs(size, df=4)"]
)
def test_code_that_fails_on_a_missing_value_gets_the_complete_rows(sparse_frame, term):
    assert_allclose(design(f"y ~ {term}", sparse_frame).X, design(f"y ~ {term}", sparse_frame.iloc[10:]).X)


@pytest.mark.parametrize("read", ROUTES)
@pytest.mark.parametrize(
    "term",
    [
        "size.fillna(0)",
        "np.nan_to_num(size)",
        "size.bfill()",
        "size.replace(np.nan, 0)",
        "fill_with_zero(size)",
        "np.where(size.isna(), 0, size)",
        "I(size > 3) + np.isnan(size)",
    ],
)
def test_a_filled_or_flagged_value_keeps_its_row(sparse_frame, read, term):
    assert read(f"y ~ x + {term}", sparse_frame).n_rows == 120


@pytest.mark.parametrize(
    ("function", "row_count"),
    [("size: float(size > 3)", 110), ("value: 0 if pd.isna(value) else value", 120)],
)
def test_a_lambda_follows_the_same_rule(sparse_frame, function, row_count):
    assert design(f"y ~ size.map(lambda {function})", sparse_frame).n_rows == row_count


def test_only_the_branch_that_is_taken_needs_a_value(sparse_frame):
    actual = design("y ~ np.where(ill == 1, size, 0)", sparse_frame)
    assert actual.n_dropped == sparse_frame.ill.iloc[:10].sum() < 10


def test_a_lag_keeps_its_alignment(sparse_frame):
    assert_array_equal(design("y ~ size.shift(-1)", sparse_frame).X[:, 0], sparse_frame["size"].iloc[10:])


@pytest.mark.parametrize("read", ROUTES)
def test_a_transformed_response_drops_its_missing_rows(sparse_frame, read):
    assert read("I(1 * (size > 3)) ~ x", sparse_frame).n_dropped == 10


@pytest.mark.parametrize("read", ROUTES)
def test_a_small_loss_is_attributed_in_a_note(sparse_frame, read):
    assert "'size' (10 rows)" in read("y ~ x + size", sparse_frame).notes[0]


@pytest.mark.parametrize(
    "run",
    [
        lambda model: stabviz.vis(model, n_resamples=20),
        lambda model: stabviz.bootstrap_lasso(model, n_resamples=20),
        stabviz.bma,
        lambda model: stabviz.fence(model, cutoff=5),
        lambda model: stabviz.compare(model, candidates={"x": ["x"]}),
        lambda model: stabviz.importance(Ridge(), model, n_resamples=4),
    ],
)
def test_a_large_loss_is_a_warning_in_every_method(frame, run):
    model = design("y ~ x + size", frame.assign(size=frame["size"].mask(np.arange(120) < 25)))
    with pytest.warns(StabvizWarning, match=r"25 of the 120 rows .* 'size'"):
        result = run(model)
    assert "'size' (25 rows)" in result.diagnostics.warnings[0]


@pytest.mark.parametrize("run", [stabviz.vis, stabviz.bma, stabviz.adaptive_fence])
@pytest.mark.parametrize("row_count", [2, 4])
def test_later_errors_mention_the_loss(frame, run, row_count):
    data = frame.assign(size=frame["size"].where(np.arange(120) < row_count))
    with pytest.raises(ValueError, match=rf"'size' \({120 - row_count} rows\)"):
        run("y ~ x + z + w + size", data)


def test_missing_weights_are_attributed(sparse_frame):
    assert design("y ~ x", sparse_frame, weights="size").missing_rows.variable_counts == {"weights": 10}


@pytest.mark.parametrize("read", ROUTES)
@pytest.mark.parametrize(
    ("response_rows", "predictor_rows", "ending"),
    [
        (slice(0), slice(40), "To keep those rows, leave out or fill the sparse variables."),
        (slice(40), slice(38, 45), "Leaving out or filling the sparse predictors would keep 5 of them."),
        (slice(40), slice(2), "'y' (40 rows), 'x' (2 rows)."),
    ],
)
def test_the_advice_counts_only_rows_that_have_a_response(frame, read, response_rows, predictor_rows, ending):
    frame.loc[frame.index[response_rows], "y"] = np.nan
    frame.loc[frame.index[predictor_rows], "x"] = np.nan
    (message,) = read("y ~ x + z", frame).missing_rows.build_warnings()
    assert message.endswith(ending)
