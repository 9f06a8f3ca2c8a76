"""The class of each error and warning that reading a model gives."""

import pytest
import statsmodels.formula.api as smf

from stabviz import design
from stabviz.exceptions import (
    DependenceWarning,
    MissingDataWarning,
    SingularDesignError,
    SizeLimitError,
    UnsupportedModelError,
    UnsupportedModelTypeError,
)
from stabviz.inputs.limits import MAX_COLUMNS, check_size
from stabviz.inputs.rank import check_independent


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (
            lambda data: check_independent(design("y ~ x + copy", data.assign(copy=data.x))),
            SingularDesignError,
        ),
        (lambda data: check_size(len(data), MAX_COLUMNS + 1), SizeLimitError),
        (lambda data: design(smf.rlm("y ~ x", data)), UnsupportedModelTypeError),
        (lambda data: design(smf.ols("y ~ x", data).fit_regularized()), UnsupportedModelError),
        (lambda data: design("y ~ x + (1 | g)", data), UnsupportedModelError),
    ],
)
def test_an_error_has_its_class(frame, run, expected):
    with pytest.raises(expected):
        run(frame)


def test_hac_errors_give_a_dependence_warning(frame):
    with pytest.warns(DependenceWarning):
        design(smf.ols("y ~ x", frame).fit(cov_type="HAC", cov_kwds={"maxlags": 2}))


def test_dropped_rows_give_a_missing_data_warning(frame):
    (message,) = design("y ~ x", frame.assign(x=frame.x.where(frame.z > 0))).missing_rows.build_warnings()
    assert message.category is MissingDataWarning
