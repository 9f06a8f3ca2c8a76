"""The lasso's charts, rendered to SVG and in a browser."""

import altair as alt
import pytest

import stabviz

KINDS = ("inclusion", "stability", "path", "cv")


@pytest.fixture(scope="module")
def result():
    data = stabviz.datasets.diabetes().rename(columns={"bmi": "</script>", "ltg": "a.b[0]"})
    return stabviz.bootstrap_lasso("progression ~ .", data, n_resamples=50, rng=1)


def test_each_kind_draws_its_marks(result, render):
    inclusion, stability, path, cv = (render(result.plot(kind)) for kind in KINDS)
    assert {"min", "1se", "</script>", "RV (noise)"} <= set(inclusion.texts)
    assert len(stability.find_marks("symbol")) >= len(result.models(top=1))
    assert {*result.design.term_names, "min", "1se"} <= set(path.texts)
    assert len(path.find_marks("line")) == 2 * 10
    assert (len(cv.find_marks("area")), len(cv.find_marks("line"))) == (1, 1)


def test_charts_concatenate(result, render):
    assert render(alt.vconcat(*map(result.plot, KINDS * 2))).texts.count("Coefficient paths") == 2


def test_charts_of_a_wide_design_show_the_active_and_highlighted_terms(render):
    data = stabviz.datasets.simulate(60, 2_000, n_active=0, rng=1)
    data["y"] += 2 * data["x1234"]
    wide_result = stabviz.bootstrap_lasso("y ~ .", data, n_resamples=30, penalties=20, rng=1)
    for kind in ("inclusion", "path"):
        rendered = render(wide_result.plot(kind))
        assert "x1234" in rendered.texts
        assert len(rendered.find_marks("line")) <= 2 * 60 + 1
    assert "x7" in render(wide_result.plot("path", highlight="x7")).texts


@pytest.mark.parametrize("penalties", [[1e6], [5, 1]])
def test_charts_render_with_one_or_two_penalties(penalties, render):
    short_grid_result = stabviz.bootstrap_lasso(
        "progression ~ .", stabviz.datasets.diabetes(), penalties=penalties, rng=1
    )
    assert all(render(short_grid_result.plot(kind)).find_marks() for kind in KINDS)


def test_hovering_over_a_path_dims_the_others(result, open_page):
    page = open_page(stabviz.to_html(result.plot("path")))
    dimmed = page.locator('.mark-line path[opacity="0.25"]')
    assert dimmed.count() == 0
    page.locator('.mark-line path[opacity="0"]').first.dispatch_event("pointerover")
    dimmed.first.wait_for(state="attached")
    assert dimmed.count() == 9
