import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import stabviz
from stabviz.charts import theme
from stabviz.charts.agreement import MAX_ROWS

DATA = stabviz.datasets.diabetes()
MODEL = stabviz.design("progression ~ .", DATA)
OPTIONS = {"n_resamples": 100, "rng": 1}


@pytest.fixture(scope="module")
def results():
    return [
        stabviz.vis(MODEL, **OPTIONS),
        stabviz.bootstrap_lasso(MODEL, **OPTIONS),
        stabviz.bma(MODEL),
        stabviz.fence(MODEL, 8),
        stabviz.importance(LinearRegression(), DATA, "progression", n_resamples=10, rng=1),
    ]


def test_each_column_is_that_result_s_own_table(results):
    subsets, lasso, averaged, fence, importance = results
    agreement = stabviz.agreement(*results)
    sources = {
        "Subsets AIC": subsets.inclusion("aic"),
        "Subsets BIC": subsets.inclusion("bic"),
        "Lasso min": lasso.inclusion("min"),
        "Lasso 1se": lasso.inclusion("1se"),
        "Model averaging": averaged.inclusion(),
        "Importance": importance.table().rename(columns={"importance": "probability"}),
    }
    table = agreement.table().set_index("term")
    verdicts = agreement.verdicts().set_index(["method", "term"])
    for method, source in sources.items():
        for row in source.itertuples():
            cell = verdicts.loc[method, row.term]
            clear = "above noise" if row.above_baseline else "within noise"
            assert table.loc[row.term, method] == cell["value"] == row.probability
            assert cell["baseline_upper"] == row.baseline_upper
            assert cell["verdict"] == ("borderline" if row.borderline else clear)
    assert set(table.index[table["Fence"] == 1]) == set(fence.selected)


def test_support_counts_the_verdicts_and_orders_the_terms(results):
    agreement = stabviz.agreement(results)
    table = agreement.table()
    verdicts = agreement.verdicts()
    for row in table.itertuples():
        term_verdicts = verdicts["verdict"][verdicts["term"] == row.term].tolist()
        n_supporting = term_verdicts.count("above noise") + term_verdicts.count("selected")
        weak = "some" if n_supporting or "borderline" in term_verdicts else "none"
        assert (row.n_supporting, row.n_judging) == (n_supporting, 7)
        assert row.support == ("all" if n_supporting == 7 else "most" if n_supporting > 3 else weak)
    assert table["support"].map(["all", "most", "some", "none"].index).is_monotonic_increasing
    assert {"bmi", "ltg"} <= set(agreement.supported())
    assert "age" in agreement.supported("none")
    assert f"Supported by every method: {', '.join(agreement.supported())}." in repr(agreement)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(agreement)).table(), table)


def test_terms_are_matched_across_interfaces_orders_and_units():
    data = DATA.assign(group=np.tile(list("abc"), 148)[:442])
    fit = smf.ols("progression ~ bmi + C(group) + bp", data).fit()
    other = stabviz.bma("progression ~ bp + group + bmi", data.assign(bp=data["bp"] / 7))
    table = stabviz.agreement(stabviz.bma(fit), other).table()
    assert set(table["term"]) == {"bmi", "bp", "C(group)"}
    np.testing.assert_allclose(table["Model averaging (1)"], table["Model averaging (2)"])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (DATA[1:], "442 and 441 observations"),
        (DATA.drop(columns="age"), "only one of them has 'age'"),
        (DATA.assign(progression=np.log(DATA["progression"])), "the values"),
        (DATA.rename(columns={"bmi": "bp", "bp": "bmi"}), "'bmi' is not the same column"),
    ],
)
def test_results_from_different_data_are_rejected(results, data, cause):
    with pytest.raises(ValueError, match=f"Results 1 and 3 come from different data.*{cause}"):
        stabviz.agreement(*results[:2], stabviz.bma("progression ~ .", data))


def test_importance_beside_a_spline_pipeline_gets_a_remedy_that_works():
    pipeline = make_pipeline(SplineTransformer(include_bias=False), Ridge())
    X = DATA[["bmi", "bp"]]
    y = DATA.progression
    design = stabviz.design(pipeline, X, y)
    averaged = stabviz.bma(design)
    with pytest.raises(ValueError, match=re.escape("importance(pipeline[-1], design)")):
        stabviz.agreement(averaged, stabviz.importance(pipeline, X, y, n_resamples=3, rng=1))
    agreement = stabviz.agreement(averaged, stabviz.importance(pipeline[-1], design, n_resamples=10, rng=1))
    assert "bmi" in agreement.supported("all")


@pytest.mark.parametrize("arguments", [(), ([],), (MODEL,), ("progression ~ .", DATA)])
def test_what_is_not_a_result_is_rejected(arguments):
    with pytest.raises(TypeError, match=r"agreement\(stabviz.vis\(fit\)"):
        stabviz.agreement(*arguments)


def test_forced_and_unjudged_terms_get_no_vote(render):
    forced = stabviz.bma(MODEL, force_in="age")
    without_baseline = stabviz.bma(MODEL, redundant=False)
    agreement = stabviz.agreement(forced, without_baseline)
    assert stabviz.agreement(forced).supported("forced") == ("age",)
    assert agreement.supported("not judged") == ("age",)
    assert "Forced into every model" not in repr(agreement)
    assert set(agreement.table()["n_judging"]) == {0, 1}
    assert "forced" in render(agreement.plot()).texts
    assert set(stabviz.agreement(without_baseline).table()["support"]) == {"not judged"}


def test_a_fence_with_no_selection_is_no_vote_against(render):
    agreement = stabviz.agreement(stabviz.bma(MODEL), stabviz.fence(MODEL, 0, max_size=2))
    assert "bmi" in agreement.supported()
    assert render(agreement.plot()).texts.count("no pick") == 10


def test_the_chart_colours_the_tiles_that_support(results, render):
    agreement = stabviz.agreement(results)
    rendered = render(agreement.plot())
    fills = [tile.get("fill") for tile in rendered.find_marks("rect")[:70]]
    assert fills.count(theme.ACCENT_COLOR) == agreement.table()["n_supporting"].sum()
    assert [text for text in rendered.texts if text in MODEL.term_names] == agreement.table()["term"].tolist()


def test_a_parent_is_drawn_as_it_is_judged(render):
    result = stabviz.bma("progression ~ age * sex + bmi + bp + ltg", DATA)
    judged = result.inclusion().set_index("term").loc["age", "judged_probability"]
    assert f"{judged:.0%}‡" in render(stabviz.agreement(result).plot()).texts


def test_many_terms_are_truncated_but_a_highlighted_one_is_kept(render):
    result = stabviz.bootstrap_lasso("y ~ .", stabviz.datasets.simulate(100, 60, rng=1), **OPTIONS)
    agreement = stabviz.agreement(result)
    last = agreement.table()["term"].iloc[-1]
    rendered = render(agreement.plot(highlight=last))
    assert last in rendered.texts
    assert f"best supported {MAX_ROWS + 1} of 60" in rendered.text
    assert "about 3 would be above noise by chance" in repr(agreement)


def test_a_heading_covers_only_the_methods_with_a_vote(results, render):
    without_baseline = stabviz.vis(MODEL, redundant=False, **OPTIONS)
    fence = results[3]
    for given, heading in (
        ([without_baseline, fence], "Supported by the only method with a vote"),
        ([without_baseline, fence, results[2]], "Supported by every method with a vote"),
    ):
        agreement = stabviz.agreement(given)
        assert f"{heading}:" in repr(agreement)
        assert "Without a vote: Subsets (no noise baseline)." in repr(agreement)
        assert heading in render(agreement.plot()).texts


def test_one_method_is_not_called_agreement(results, render):
    agreement = stabviz.agreement(results[1])
    assert "method" not in repr(agreement) + render(agreement.plot()).text


def test_different_families_and_ignored_clusters_are_named(results):
    gamma = stabviz.bma("progression ~ .", DATA, family="gamma")
    assert "Subsets: linear; Model averaging: gamma" in repr(stabviz.agreement(results[0], gamma))
    clustered = stabviz.vis(MODEL, clusters=np.arange(442) // 3, **OPTIONS)
    assert "overstate the evidence: Model averaging." in repr(stabviz.agreement(results[2], clustered))
    assert "analyses" not in repr(stabviz.agreement(results))


def test_halves_are_rounded_as_in_the_result_s_own_chart(render):
    result = stabviz.vis(MODEL, n_resamples=8, rng=1)
    probabilities = (
        result.inclusion("aic")["probability"].tolist() + result.inclusion("bic")["probability"].tolist()
    )
    assert {0.125, 0.625} & set(probabilities)
    summary_html = stabviz.agreement(result)._repr_html_()
    assert not {"12%", "62%"} & set(re.findall(r"\d+%", summary_html))
    assert {"13%", "63%"} & set(render(result.plot()).texts) & set(re.findall(r"\d+%", summary_html))
