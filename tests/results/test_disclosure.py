"""A report or chart holds nothing from which a row can be read. Results in Python keep every value."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import vl_convert
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stabviz
from stabviz.reporting import running
from stabviz.results.disclosure import find_withheld_columns, pool_small_folds

OPTIONS = {"rng": 1, "n_jobs": 1, "progress": False}
OUTLIER = 987_654.0
pytestmark = pytest.mark.filterwarnings("ignore::stabviz.StabvizWarning")


def create_data(**level_sizes):
    """Return 60 rows. `site` has the given levels first, and p and q in the other rows."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 2)), columns=["a", "b"])
    labels = [label for label, size in level_sizes.items() for _ in range(size)]
    data["site"] = (labels + ["p", "q"] * 30)[:60]
    data["arm"] = ["control", "control", "drug", "drug"] * 15
    return data.assign(y=data["a"] + rng.normal(size=60))


def get_withheld_names(design):
    return {name for name, flag in zip(design.columns, find_withheld_columns(design), strict=True) if flag}


def get_field_values(spec, field):
    """Return every value of `field` in the data embedded in a chart's specification."""
    if isinstance(spec, list):
        return [value for item in spec for value in get_field_values(item, field)]
    if not isinstance(spec, dict):
        return []
    top_level_values = [spec[field]] if field in spec else []
    return top_level_values + get_field_values(list(spec.values()), field)


def render_svg(chart):
    return vl_convert.vegalite_to_svg(chart.to_json())


@pytest.mark.parametrize(
    ("formula", "level_sizes", "expected"),
    [
        ("a + site", {"rare": 4}, {"site[T.rare]"}),
        ("a + site", {"rare": 5}, set()),
        ("a + site", {"first": 4}, {"site[T.p]", "site[T.q]"}),
        ("a + site", {"first": 5}, set()),
        ("a + C(site, Sum)", {"rare": 1}, {"C(site, Sum)[S.p]", "C(site, Sum)[S.q]"}),
        ("a * site", {"rare": 3}, {"site[T.rare]", "a:site[T.rare]"}),
        ("a * site", {"first": 3}, {"site[T.p]", "site[T.q]", "a:site[T.p]", "a:site[T.q]"}),
        ("bs(a, df=4) + b + I(b ** 2) + site * arm", {}, set()),
    ],
)
def test_columns_of_small_levels_are_withheld(formula, level_sizes, expected):
    assert get_withheld_names(stabviz.design(f"y ~ {formula}", create_data(**level_sizes))) == expected


@pytest.mark.parametrize("site", ["p", "q"])
@pytest.mark.parametrize("arm", ["control", "drug"])
@pytest.mark.parametrize("formula", ["y ~ a + site * arm", "y ~ is_q + a + is_drug + product"])
def test_columns_that_move_with_a_small_interaction_cell_are_withheld(site, arm, formula):
    data = create_data()
    data = data.drop(data.query("site == @site and arm == @arm").index[2:])
    data = data.assign(is_q=1 * (data["site"] == "q"), is_drug=1 * (data["arm"] == "drug"))
    design = stabviz.design(formula, data.assign(product=data["is_q"] * data["is_drug"]))
    in_cell = (data["site"] == site) & (data["arm"] == arm)
    is_affected = np.abs(LinearRegression().fit(design.X, in_cell).coef_) > 1e-8
    withheld = find_withheld_columns(design)
    assert withheld[is_affected].all()
    assert not withheld[design.columns.index("a")]


@pytest.mark.parametrize(
    ("level_sizes", "drop_first", "expected"),
    [
        ({"rare": 1}, True, {"site_rare"}),
        ({"rare": 1}, False, {"site_rare"}),
        ({"first": 1}, True, {"site_p", "site_q"}),
        ({"first": 4}, True, {"site_p", "site_q"}),
        ({"first": 5}, True, set()),
    ],
)
def test_user_coded_dummies_are_withheld(level_sizes, drop_first, expected):
    data = pd.get_dummies(create_data(**level_sizes), drop_first=drop_first, dtype=float)
    assert get_withheld_names(stabviz.design("y ~ .", data)) == expected


@pytest.mark.parametrize(("level", "expected_count"), [("rare", 1), ("first", 2)])
def test_scaled_one_hot_columns_are_withheld(level, expected_count):
    data = create_data(**{level: 2})
    encoder = make_column_transformer((OneHotEncoder(drop="first"), ["site"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, StandardScaler(), LinearRegression())
    names = get_withheld_names(stabviz.design(pipeline, data[["a", "site"]], data["y"]))
    assert ["site" in name for name in names] == [True] * expected_count


def test_wide_binary_data_are_not_withheld():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(60, 200)).astype(float)
    assert not find_withheld_columns(stabviz.design(LinearRegression(), X, rng.normal(size=60))).any()


@pytest.mark.parametrize("level", ["rare", "first"])
def test_report_withholds_the_estimate_and_label_of_a_single_row_level(level):
    data = create_data(**{level: 1})
    data.loc[0, "y"] = OUTLIER
    report = stabviz.report("y ~ a + site", data, **OPTIONS)
    page = report.to_html()
    assert not any(text in page for text in ("98765", "9.877e", "site[T.rare]"))
    assert "under 5 rows are withheld" in page
    assert report.results[0].coefficients("bic")["full"].abs().max() == pytest.approx(OUTLIER, rel=1e-4)


def test_report_omits_the_label_of_a_small_level_from_its_text():
    data = create_data(rare=1)
    data["solo"] = 1.0 * (data.index == 0)
    result = stabviz.bootstrap_lasso("y ~ a + site + solo", data, n_resamples=10, **OPTIONS)
    message = "Separation on 'site[T.rare]', 'site[T.q]' and 'solo'."
    result = replace(result, diagnostics=replace(result.diagnostics, warnings=(message,)))
    assert message in repr(result)
    assert (
        "on &#39;site[…]&#39;, &#39;site[T.q]&#39; and &#39;solo&#39;." in stabviz.report([result]).to_html()
    )


@pytest.fixture(scope="module")
def dummy_results():
    data = create_data().assign(solo=lambda frame: 1.0 * (frame.index == 0))
    data.loc[0, "y"] = 30.0
    design = stabviz.design("y ~ a + b + solo", data)
    return {
        "vis": stabviz.vis(design, n_resamples=20, **OPTIONS),
        "lasso": stabviz.bootstrap_lasso(design, n_resamples=20, **OPTIONS),
        "bma": stabviz.bma(design, **OPTIONS),
    }


@pytest.mark.parametrize("highlight", [None, "solo"])
@pytest.mark.parametrize(
    ("method", "kind"),
    [("vis", "coefficients"), ("lasso", "coefficients"), ("lasso", "path"), ("bma", "coefficients")],
)
def test_charts_name_a_withheld_term_only_in_their_note(dummy_results, method, kind, highlight):
    chart = dummy_results[method].plot(kind, highlight=highlight)
    assert chart.to_json().count("solo") == 1
    assert "withheld" in render_svg(chart)


def test_pairs_chart_withholds_correlations_with_a_small_level(dummy_results):
    spec = dummy_results["vis"].plot("pairs").to_dict()
    expected = np.corrcoef(dummy_results["vis"].design.X.T)[0, 1].round(3)
    assert set(get_field_values(spec, "correlation")) - {None} == {expected}


def test_models_chart_does_not_depend_on_the_sign_of_a_small_level():
    data = create_data().assign(solo=lambda frame: 1.0 * (frame.index == 0))
    fills = []
    for value in (-30.0, 30.0):
        data.loc[0, "y"] = value
        chart = stabviz.bma("y ~ solo", data, **OPTIONS).plot("models")
        fills.append(get_field_values(chart.to_dict(), "fill"))
    assert fills[0] == fills[1]


def test_report_renders_when_every_estimate_is_withheld():
    report = stabviz.report("y ~ site", create_data(first=1), **OPTIONS)
    subsets, lasso, averaging = report.results[:3]
    charts = [subsets.plot("coefficients"), lasso.plot("path"), averaging.plot("coefficients")]
    assert all("withheld" in render_svg(chart) for chart in charts)


def test_leave_one_out_chart_shows_means_of_five_rows():
    data = create_data().head(23)
    result = stabviz.compare("y ~ a", data, candidates={"a": ["a"]}, cv=LeaveOneOut(), **OPTIONS)
    errors = result.scores().query("metric == 'mae'")["value"].to_numpy()
    spec = result.plot("scores", metric="mae").to_dict()
    expected = [part.mean() for part in np.split(errors, [5, 10, 15])] + [errors.mean()]
    shown = {value for value in get_field_values(spec, "at") if isinstance(value, float)}
    np.testing.assert_allclose(sorted(shown), sorted(expected), rtol=1e-3)
    assert len(errors) == 23


def test_pools_count_distinct_rows():
    rows = [np.array([0, other]) for other in range(1, 9)]
    pooled, notes = pool_small_folds(pd.DataFrame({"score": np.arange(8.0)}), rows)
    assert pooled["score"].tolist() == [1.5, 5.5]
    assert len(notes) == 1
    with pytest.raises(ValueError, match="4 rows"):
        pool_small_folds(pd.DataFrame({"score": np.arange(3.0)}), rows)


class DisclosingRidge(Ridge):
    """Warns in every fit, and fails if the largest response is in the training rows."""

    def fit(self, X, y):
        if np.max(y) == OUTLIER:
            raise KeyError("confidential <error>")
        warnings.warn("confidential <warning>", FutureWarning, stacklevel=1)
        return super().fit(X, y)


@pytest.mark.parametrize("method", ["compare", "importance"])
def test_report_gives_only_the_class_of_an_error_or_warning(method):
    data = create_data()
    data.loc[0, "y"] = OUTLIER
    if method == "compare":
        candidates = {"a": ["a"], "ridge": DisclosingRidge()}
        result = stabviz.compare("y ~ a + b", data, candidates=candidates, **OPTIONS)
    else:
        result = stabviz.importance(DisclosingRidge(), data[["a", "b"]], data["y"], n_resamples=6, **OPTIONS)
    result = pickle.loads(pickle.dumps(result))
    page = stabviz.report([result]).to_html()
    assert "confidential" not in page
    assert "KeyError (message withheld)" in page
    assert "FutureWarning (message withheld)" in page
    assert ["confidential" in message for message in result.diagnostics.warnings] == [True, True]


def test_report_gives_only_the_class_of_an_unsupported_model_error(monkeypatch):
    def raise_unsupported(*arguments, **keywords):
        raise stabviz.UnsupportedModelError("confidential value")

    monkeypatch.setitem(running._ANALYSES, "model averaging", raise_unsupported)
    report = stabviz.report("y ~ a + b", create_data(), **OPTIONS)
    assert "confidential" in report.left_out["model averaging"]
    assert "confidential" not in report.to_html()
    assert "UnsupportedModelError (message withheld)" in report.to_html()
