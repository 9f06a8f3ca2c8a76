import itertools

import numpy as np
import pandas as pd
import pytest

import stabviz
from stabviz.charts import theme


@pytest.fixture(scope="module")
def result():
    return stabviz.adaptive_fence("progression ~ .", stabviz.datasets.diabetes(), rng=1)


def get_peak_colors(rendered):
    return {line.get("stroke") for line in rendered.find_marks("line")} - {
        theme.MUTED_COLOR,
        theme.NEUTRAL_COLOR,
    }


def test_every_peak_is_labeled_and_colored_and_the_chosen_one_has_a_ring(render, result):
    rendered = render(result.plot())
    assert {"Chosen: sex + bmi + bp + hdl + ltg", "bmi + ltg", "bmi", "(no terms)"} <= set(rendered.texts)
    assert len(get_peak_colors(rendered)) == 3
    assert len(rendered.find_marks("symbol")) == 3 + 1
    assert len(get_peak_colors(render(result.plot(highlight="ltg")))) == 2


def test_the_label_states_if_the_chosen_peak_is_not_the_selected_model(render):
    rng = np.random.default_rng(5)
    data = stabviz.datasets.simulate(900, 3, n_active=0, rng=0)
    data = data.assign(y=data["y"] + 0.05 * data["x0"], site=rng.choice(list("abcdefghijklmn"), 900))
    result = stabviz.adaptive_fence("y ~ x0 + site", data, rng=1)
    assert result.selected == ("x0",)
    assert "Chosen peak, but not the selected model: x0 + site" in render(result.plot()).texts


def test_a_curve_without_peaks_and_an_inexact_search_are_explained(render):
    data = stabviz.datasets.simulate(200, 4, n_active=0, rng=0)
    rendered = render(stabviz.adaptive_fence("y ~ .", data, search="approximate", rng=1).plot())
    assert rendered.find_marks("line")
    assert not rendered.find_marks("symbol")
    assert "No model is selected" in rendered.text
    assert "approximate" in rendered.text


def test_long_labels_are_escaped_do_not_overlap_and_appear_in_the_tooltip(open_page):
    rng = np.random.default_rng(0)
    names = [f"</script> a rather long name for measurement {index}" for index in range(10)]
    X = pd.DataFrame(rng.normal(size=(3000, 10)), columns=names)
    data = X.assign(y=X @ np.geomspace(0.3, 9, 10) + rng.normal(size=3000))
    result = stabviz.adaptive_fence("y ~ .", data, n_resamples=100, rng=1)
    page = open_page(stabviz.to_html(result.plot()))
    boxes = [label.bounding_box() for label in page.locator(".mark-text.role-mark text").all()]
    assert len(boxes) == len(result.peaks()) + 1 == 11
    for upper, lower in itertools.pairwise(sorted(boxes, key=lambda box: box["y"])):
        assert upper["y"] + upper["height"] <= lower["y"]
    page.locator(".mark-rule.role-mark line").nth(100).hover(force=True)
    assert names[0][:17] in page.locator("#vg-tooltip-element").inner_text().replace("\u200b", "")
