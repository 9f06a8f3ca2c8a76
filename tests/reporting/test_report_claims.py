"""The report's sentences claim no more than its numbers show, and its methods say what was done."""

import html
import re

import numpy as np
import pytest

import stabviz
from stabviz.charts.page import render_page_assets
from stabviz.datasets import diabetes, simulate

DATA = diabetes()
MODEL = stabviz.design("progression ~ .", DATA)
OPTIONS = {"n_resamples": 100, "rng": 1}


def extract_page_text(*results):
    """Return the words of the page, without its charts."""
    page = stabviz.report(results).to_html().replace(render_page_assets(), "")
    page = re.sub(r"<(script|style)>.*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub("<.*?>", " ", page)).split())


def test_results_without_a_baseline_neither_vote_nor_mention_noise():
    without_baseline = [
        analysis(MODEL, redundant=False, **options)
        for analysis, options in (
            (stabviz.vis, OPTIONS),
            (stabviz.bootstrap_lasso, OPTIONS),
            (stabviz.bma, {}),
        )
    ]
    text = extract_page_text(*without_baseline, stabviz.fence(MODEL, 8))
    assert "The only method with a vote (Fence) supports" in text
    assert "Without a vote: Subsets (no noise baseline), Lasso" in text
    assert "grey" not in text
    assert "pure-noise" not in text
    assert "No column has a vote" in extract_page_text(*without_baseline)


def test_a_fence_that_selects_no_model_is_not_counted_among_every_method():
    text = extract_page_text(
        stabviz.vis(MODEL, **OPTIONS), stabviz.bma(MODEL), stabviz.fence(MODEL, 0, max_size=2)
    )
    assert "Every method with a vote supports" in text
    assert "Without a vote: Fence (no model selected)." in text


def test_a_fence_alone_makes_no_claim_about_noise():
    text = extract_page_text(stabviz.fence(MODEL, 1e4))
    assert "The fence selects no term" in text
    assert "noise" not in text


def test_a_term_forced_in_one_analysis_is_not_said_to_be_in_every_model():
    text = extract_page_text(stabviz.bma(MODEL, force_in="age"), stabviz.bma(MODEL, redundant=False))
    assert "No check judges age." in text
    assert "Every model" not in text


def test_unlike_models_are_named_in_the_warnings_and_in_the_methods():
    clustered = stabviz.vis(MODEL, clusters=np.arange(442) // 3, **OPTIONS)
    text = extract_page_text(clustered, stabviz.bma("progression ~ .", DATA, family="gamma"))
    assert text.count("Subset selection: linear; Model averaging: gamma") == 2
    assert text.count("ignore the clusters, and so may overstate the evidence: Model averaging.") == 2


def test_the_parents_of_a_supported_interaction_are_not_dismissed():
    data = simulate(300, 3, n_active=0, rng=1).assign(y=lambda d: d["y"] + d["x0"] * d["x1"] / 2)
    result = stabviz.bma("y ~ x0 * x1 + x2", data)
    assert stabviz.agreement(result).supported() == ("x0:x1",)
    assert "no reason to drop x0 and x1. A model with x0:x1 needs" in extract_page_text(result)
    assert "no reason to drop" not in extract_page_text(stabviz.bma(MODEL))


def test_support_with_a_low_probability_says_so():
    result = stabviz.bma(MODEL)
    probabilities = result.inclusion().set_index("term")["probability"]
    low = [term for term in stabviz.agreement(result).supported() if probabilities[term] <= 0.5]
    assert low
    assert re.split(", | and ", re.search(r"50% or less for (.*?)\.", extract_page_text(result))[1]) == low


def test_among_many_terms_only_the_frequent_ones_are_called_supported():
    data = simulate(80, 300, n_active=3, rng=1).assign(y=lambda d: d["y"] + 2 * d["x0"])
    result = stabviz.bootstrap_lasso("y ~ .", data, **OPTIONS)
    text = extract_page_text(result)
    passing = stabviz.agreement(result).table().query("support == 'all'")
    frequent = passing[["Lasso min", "Lasso 1se"]].min(axis=1) > 0.5
    claims = {r"The analysis supports (.*?)\.": frequent, r"The support for (.*?) could be chance": ~frequent}
    for claim, rows in claims.items():
        assert re.split(", | and ", re.search(claim, text)[1]) == passing["term"][rows].tolist()
    assert "fence" not in text


def test_a_name_with_a_comma_reads_as_one():
    data = DATA.rename(columns={"bmi": "mass, kg"})
    assert "supports “mass, kg”, ltg" in extract_page_text(stabviz.bma("progression ~ .", data))


def test_the_guides_judge_a_term_by_its_own_limit_and_promise_no_coverage():
    text = extract_page_text(stabviz.vis(MODEL, **OPTIONS))
    assert "if its bar passes its own tick" in text
    assert "not a confidence interval" in text


def test_the_methods_describe_missing_values_weights_factors_and_the_grid():
    data = DATA.assign(site=np.resize(list("abcd"), 442), bp=DATA["bp"].mask(DATA.index < 7))
    model = stabviz.design("progression ~ bmi + bp + site", data, weights=data["age"], offset=data["glu"])
    text = extract_page_text(
        stabviz.bootstrap_lasso(model, penalties=np.array([5, 1, 0.1]), **OPTIONS),
        stabviz.adaptive_fence(model, **OPTIONS),
    )
    facts = ["left out 7 rows", "were weighted", "had an offset", "as a group", "likelihood-ratio test"]
    assert [fact for fact in facts if fact not in text] == []
    assert "a grid of 3 penalties (0.1 to 5)" in text
    assert "Tibshirani (1996)" in text
    plain = extract_page_text(
        stabviz.bootstrap_lasso(MODEL, **OPTIONS), stabviz.adaptive_fence(MODEL, **OPTIONS)
    )
    assert [fact for fact in facts if fact in plain] == []


@pytest.mark.filterwarnings("ignore::stabviz.StabvizWarning")
def test_the_methods_claim_no_peak_where_there_was_none():
    result = stabviz.adaptive_fence("y ~ .", simulate(100, 10, n_active=0, rng=3), rng=1)
    assert result.selected is None
    assert "from the full model, and selected no model." in extract_page_text(result)
