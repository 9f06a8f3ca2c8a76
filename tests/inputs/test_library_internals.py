"""The private parts of other libraries. If a test fails after an upgrade, adapt the module that it names."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.transforms import TRANSFORMS
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import PolynomialFeatures

from stabviz.inputs import formulaic_internals, patsy_internals, sklearn_internals, statsmodels_internals
from stabviz.inputs.pickling import UserObject


def test_formulaic_internals_keep_the_term_order():
    terms = list(Formula("0 + a + a:b"))[::-1]
    assert list(formulaic_internals.create_ordered_formula(terms)) == terms


def test_formulaic_internals_expand_the_dot():
    context = formulaic_internals.create_parser_context(["y", "a", "b"])
    assert list(map(str, DefaultFormulaParser().get_terms("y ~ .", context=context).rhs)) == ["1", "a", "b"]


def test_formulaic_internals_recognize_a_rejected_bar():
    with pytest.raises(FormulaicError) as raised:
        DefaultFormulaParser().get_terms("y ~ x + (1 | g)")
    assert formulaic_internals.is_bar_operator_error(raised.value)


def test_formulaic_internals_unwrap_a_basis(frame):
    wrapped = formulaic_internals.call_with_state(TRANSFORMS["bs"], {}, frame.x, df=4)
    assert formulaic_internals.has_metadata(wrapped)
    value, metadata = formulaic_internals.unwrap_value(wrapped)
    assert not formulaic_internals.has_metadata(value)
    assert len(value) == 4
    assert metadata.kind.value == "numerical"


def test_formulaic_internals_reuse_the_state_of_a_transform():
    center = TRANSFORMS["center"]
    assert formulaic_internals.is_stateful_transform(center)
    assert not formulaic_internals.is_stateful_transform(np.log)
    state = {}
    formulaic_internals.call_with_state(center, state, np.array([1.0, 3.0]))
    assert formulaic_internals.call_with_state(center, state, np.array([7.0])) == [5.0]


def test_patsy_internals_give_the_trained_code_of_a_factor():
    (info,) = patsy.dmatrix("0 + center(np.abs(x))", {"x": [1.0, 3.0]}).design_info.factor_infos.values()
    code = patsy_internals.get_factor_code(info)
    assert patsy_internals.is_trained_transform(code)
    bindings = patsy_internals.look_up_factor_names(info, [code.partition(".")[0], "np"])
    assert eval(code, {**bindings, "x": np.array([-7.0])}) == [5.0]


def test_patsy_internals_unwrap_a_categorical(frame):
    column = frame["g"]
    assert patsy_internals.unwrap_categorical(patsy.builtins.C(column)) is column


def test_patsy_internals_pickle_a_stateful_transform(frame):
    assert patsy_internals.reduce_patsy_object(patsy.bs) is not None
    restored = pickle.loads(pickle.dumps(UserObject(patsy.bs))).load()
    np.testing.assert_array_equal(restored(frame.x, df=4), patsy.bs(frame.x, df=4))


def test_statsmodels_internals_reach_the_results_and_their_caches(frame):
    fit = smf.ols("y ~ x", frame).fit()
    results = statsmodels_internals.unwrap_results(fit)
    assert isinstance(results.params, np.ndarray)
    residuals = results.resid
    row_labels = results.model.data.row_labels
    results_cache, data_cache = statsmodels_internals.get_caches(results)
    assert results_cache["resid"] is residuals
    assert data_cache["row_labels"] is row_labels


@pytest.mark.parametrize("selector", [["z"], [1], [False, True], slice(1, 2), "z"])
def test_sklearn_internals_select_columns(frame, selector):
    selected = sklearn_internals.select_columns(frame[["x", "z"]], selector)
    np.testing.assert_array_equal(np.ravel(selected), frame["z"])


def test_sklearn_internals_accept_other_feature_names():
    step = SimpleImputer(add_indicator=True).fit(pd.DataFrame({"x": [1.0, np.nan]}))
    unnamed = sklearn_internals.copy_without_feature_names(step)
    assert list(unnamed.get_feature_names_out(["a"])) == ["a", "missingindicator_a"]
    assert list(step.get_feature_names_out()) == ["x", "missingindicator_x"]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_sklearn_internals_recognize_a_non_finite_value(value):
    with pytest.raises(ValueError, match="contains") as raised:
        PolynomialFeatures().fit([[value], [1.0]])
    assert sklearn_internals.is_non_finite_error(raised.value)
