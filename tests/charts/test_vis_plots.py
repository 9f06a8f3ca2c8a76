import json

import numpy as np
import pandas as pd
import pytest

import stabviz
from stabviz.charts import theme

KINDS = ["inclusion", "loss", "stability"]


@pytest.fixture(scope="module")
def table():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(80, 4)), columns=["age", "dose", "mass", "y"])
    return table.assign(y=table["y"] + table["age"] + table["dose"])


@pytest.fixture(scope="module")
def result(table):
    return stabviz.vis("y ~ .", table, n_resamples=50, rng=1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_term_has_the_same_color_in_every_chart(result, render, kind):
    elements = render(result.plot(kind, highlight="dose")).find_marks()
    used_colors = {
        mark.get(attribute) for mark in elements if mark.get("d") for attribute in ("fill", "stroke")
    }
    assert used_colors & set(theme.PALETTE) == {theme.PALETTE[1]}


def test_misspelled_names_raise_with_a_suggestion(result):
    with pytest.raises(ValueError, match="Did you mean 'stability'"):
        result.plot("stabilty")
    with pytest.raises(ValueError, match="Did you mean 'dose'"):
        result.plot(highlight=["age", "Dose"])


@pytest.mark.parametrize(
    ("search", "label"), [("forward", "forward stepwise"), ("approximate", "approximate")]
)
def test_an_inexact_search_is_labeled_on_every_chart(table, result, render, search, label):
    inexact = stabviz.vis("y ~ .", table, search=search, n_resamples=20, rng=1)
    for kind in KINDS:
        assert label in render(inexact.plot(kind)).text
        assert label not in result.plot(kind).to_json()


def test_the_loss_chart_marks_the_model_that_a_stepwise_search_selects(render):
    # Neither term reduces the loss without the other, so forward search stops before the best model.
    shared, first, second, noise = np.random.default_rng(1).normal(size=(4, 100))
    pair_data = pd.DataFrame(
        {"a": 50 * shared + first, "b": 50 * shared + second, "y": first - second + noise}
    )
    forward = stabviz.vis("y ~ a + b", pair_data, search="forward", n_resamples=10, rng=1)
    assert forward.selected("bic") == ()
    assert forward.subsets().nsmallest(1, "bic")["terms"].item() == ("a", "b")
    assert "BIC: (no terms)." in render(forward.plot("loss")).text


def test_no_baseline_and_a_forced_term(table, render):
    no_baseline_result = stabviz.vis("y ~ .", table, redundant=False, force_in="mass", n_resamples=20, rng=1)
    rendered = render(no_baseline_result.plot())
    assert rendered.find_marks("area") == []
    assert "not drawn: mass." in rendered.text
    for kind in KINDS[1:]:
        assert render(no_baseline_result.plot(kind)).text.count("mass") == 1


def test_a_wide_stability_chart_reports_the_omitted_sizes(render):
    wide_data = pd.DataFrame(np.random.default_rng(1).normal(size=(200, 46))).add_prefix("x")
    result = stabviz.vis("x0 ~ .", wide_data, search="approximate", n_resamples=40, rng=1, n_jobs=1)
    text = render(result.plot("stability")).text
    assert "sizes up to 31 of 46" in text
    assert "the 32 most frequent models of each size" in text


def test_a_parent_term_shows_its_probability_without_interactions(table, result, render):
    nested = stabviz.vis("y ~ age * mass + I(mass * dose)", table, n_resamples=50, rng=1)
    rendered = render(nested.plot())
    assert "without its interactions" in rendered.text
    assert 1 <= len(rendered.find_marks("symbol")) <= 2
    assert render(result.plot()).find_marks("symbol") == []


def test_diabetes_charts_are_small():
    result = stabviz.vis("progression ~ .", stabviz.datasets.diabetes(), rng=1)
    assert max(len(json.dumps(result.plot(kind).to_dict())) for kind in KINDS) < 150_000
