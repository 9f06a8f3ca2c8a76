import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import stabviz
from stabviz.fitting.refit import refit


def test_a_refit_predicts_from_the_original_columns():
    data = stabviz.datasets.diabetes()
    fit = refit(
        stabviz.design("progression ~ ltg + np.log(bmi) + C(sex) + age", data), ["np.log(bmi)", "C(sex)"]
    )
    reference = smf.ols("progression ~ np.log(bmi) + C(sex)", data).fit()
    new_rows = data.iloc[[7, 3], ::-1]
    assert fit.predict(new_rows).to_dict() == pytest.approx(reference.predict(new_rows).to_dict())
    np.testing.assert_allclose(
        fit.get_prediction(new_rows).conf_int(), reference.get_prediction(new_rows).conf_int()
    )
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fit)).predict(new_rows), reference.predict(new_rows))
    np.testing.assert_allclose(fit.predict(fit.model.data.orig_exog), fit.predict())
    with pytest.raises(ValueError, match="sex"):
        fit.predict(data[["bmi", "ltg", "age"]])


def test_an_exposure_reaches_the_refit():
    data = stabviz.datasets.claims()
    design = stabviz.design("claims ~ .", data, family="poisson", exposure="years")
    assert "years" not in design.term_names
    formula = "claims ~ " + " + ".join(design.term_names)
    reference = smf.glm(formula, data, family=sm.families.Poisson(), exposure=data["years"].to_numpy()).fit()
    np.testing.assert_allclose(
        refit(design, design.term_names).predict(data[:3], exposure=2),
        reference.predict(data[:3], exposure=2),
    )
    with pytest.raises(ValueError, match="log link"):
        stabviz.design("claims ~ .", data, exposure="years")


@pytest.mark.parametrize("which", [None, "mean"])
@pytest.mark.parametrize("argument", ["offset", "exposure"])
def test_predictions_of_the_training_rows_include_the_offset(frame, argument, which):
    fit = refit(stabviz.design("count ~ x", frame, family="poisson", **{argument: "size"}), ["x"])
    actual = fit.get_prediction(which=which)
    np.testing.assert_allclose(actual.predicted, fit.predict())
    np.testing.assert_allclose(actual.conf_int(), fit.get_prediction(frame, which=which).conf_int())


def test_a_list_of_dicts_is_read_as_rows(frame):
    design = stabviz.design("count ~ x + g", frame, family="poisson", exposure="size")
    records = frame[:3].to_dict("records")
    np.testing.assert_allclose(design.encode(records), design.X[:3])
    fit = refit(design, design.term_names)
    np.testing.assert_allclose(fit.predict(records), fit.predict()[:3])
