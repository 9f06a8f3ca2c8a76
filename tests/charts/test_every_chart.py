"""Properties that the charts of all methods share."""

import altair as alt
import pytest
from sklearn.linear_model import Ridge

import stabviz

NAMES = {"x1": "constructor", "x2": "</script>", "x3": "__proto__", "y": "toString"}


@pytest.fixture(scope="module")
def charts():
    data = stabviz.datasets.simulate(120, 4, n_active=2, rng=1).rename(columns=NAMES)
    design = stabviz.design("toString ~ .", data)
    options = {"n_resamples": 20, "rng": 1, "n_jobs": 1}
    results = {
        "inclusion loss stability coefficients pairs ranks": stabviz.vis(design, **options),
        "inclusion stability path cv": stabviz.bootstrap_lasso(design, **options),
        "inclusion models size coefficients": stabviz.bma(design, rng=1),
        "curve": stabviz.adaptive_fence(design, **options),
        "importance ranks": stabviz.importance(
            Ridge(), data.drop(columns="toString"), data["toString"], **options
        ),
    }
    candidates = {"constructor": ["constructor"], "</script>": ["</script>"]}
    return [
        *(result.plot(kind) for kinds, result in results.items() for kind in kinds.split()),
        stabviz.compare(design, candidates=candidates, cv=3, rng=1, n_jobs=1).plot(),
        stabviz.agreement(*list(results.values())[:4]).plot(),
    ]


def test_all_charts_concatenate_and_use_the_configured_font(charts, open_page):
    page = open_page(stabviz.to_html(alt.vconcat(*charts).configure(font="serif")))
    assert page.locator("svg text", has_text="of toString: 120 observations").count() == len(charts)
    assert page.locator('svg text:not([font-family="serif"])').count() == 0
    assert page.locator("svg text", has_text="NaN").count() == 0


def test_value_labels_follow_the_right_edge_of_a_resized_chart(charts, render):
    (bar_chart,) = [chart for chart in charts if chart.title["text"] == "Posterior inclusion probabilities"]
    value_labels = [
        mark for mark in render(bar_chart.properties(width=700)).find_marks("text") if mark.text.endswith("%")
    ]
    assert {mark.get("transform").split(",")[0] for mark in value_labels} == {"translate(742"}
