"""The charts of coefficients, pairs and ranks, rendered and in Chromium."""

import numpy as np
import pandas as pd
import pytest

import stabviz

KINDS = ["coefficients", "pairs", "ranks"]


@pytest.fixture(scope="module")
def result():
    return stabviz.vis("progression ~ .", stabviz.datasets.diabetes(), rng=1)


def get_aria_labels(picture, kind):
    return [mark.get("aria-label") for mark in picture.find_marks(kind) if mark.get("aria-label")]


def test_coefficient_panels_show_the_table(result, render):
    picture = render(result.plot("coefficients", penalty="bic"))
    table = result.coefficients("bic")
    assert "Coefficient stability at BIC (λ = 6.09)" in picture.texts
    assert "e+" not in picture.text
    for row in table.itertuples():
        assert row.column in map(str.strip, picture.texts)
        assert f"In {row.probability:.0%}; RMSD ratio {row.rmsd_ratio:.2f}" in picture.texts
        assert f"Estimate: {row.median:.4g}; Lower: {row.lower:.4g}" in "".join(
            get_aria_labels(picture, "symbol")
        )
    percentages = [
        float(label.split("resamples: ")[1].split("%")[0]) for label in get_aria_labels(picture, "rect")
    ]
    assert sum(percentages) / 100 == pytest.approx(table["probability"].sum(), rel=0.02)


def test_a_factor_that_is_never_selected_gets_few_panels_unless_highlighted(render):
    data = stabviz.datasets.simulate(900, 2, rng=0).assign(site=list("abcdefghijklmno") * 60)
    result = stabviz.vis("y ~ .", data, n_resamples=20, rng=1)
    for highlight, n_panels in [(None, 2), ("site", 14)]:
        texts = render(result.plot("coefficients", highlight=highlight, penalty=20)).texts
        assert sum(text.startswith("site[") for text in texts) == n_panels


def test_substitute_pairs_are_adjacent_and_outlined(result, render):
    picture = render(result.plot("pairs", penalty="bic"))
    order = list(dict.fromkeys(text for text in picture.texts if text in result.design.term_names))
    assert abs(order.index("tc") - order.index("hdl")) == 1
    assert len(picture.find_marks("rect")) == 2 * (100 + 2)


def test_ranks_are_in_descending_order(result, render):
    picture = render(result.plot("ranks"))
    order = [text for text in picture.texts if text in result.design.term_names]
    assert order == result.ranks().sort_values("mean_rank", ascending=False)["term"].tolist()
    assert len(picture.find_marks("symbol")) == 10


@pytest.mark.parametrize("kind", KINDS)
def test_truncated_charts_keep_the_highlighted_term(kind, render):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(3_000, 61))).add_prefix("x")
    data = data.rename(columns={"x60": "y"}).eval("y = y + x7")
    wide = stabviz.vis("y ~ .", data, search="forward", n_resamples=10, redundant=False, rng=1)
    weakest = wide.ranks().nsmallest(1, "mean_rank")["term"].item()
    chart = wide.plot(kind, highlight=weakest)
    picture = render(chart)
    assert {weakest, "x7"} <= set(map(str.strip, picture.texts))
    assert " of 60 " in picture.text
    assert len(chart.to_json(indent=None)) < 150_000


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["it's </script>", "constructor"])
def test_one_separating_term_with_a_special_name(kind, name, render):
    x = pd.DataFrame({name: np.linspace(-1, 1, 40)})
    with pytest.warns(stabviz.exceptions.StabvizWarning, match="separation"):
        result = stabviz.vis(
            "y ~ .", x.assign(y=np.arange(40) // 20), family="binomial", n_resamples=10, rng=1
        )
    picture = render(result.plot(kind))
    assert name in map(str.strip, picture.texts)
    assert ("10 not finite" in picture.text) == (kind == "coefficients")


@pytest.mark.parametrize("kind", KINDS[:2])
def test_lasso_results_draw_coefficients_and_pairs(kind, render):
    lasso = stabviz.bootstrap_lasso("progression ~ .", stabviz.datasets.diabetes(), n_resamples=20, rng=1)
    assert " at min (λ = " in render(lasso.plot(kind)).text
    assert set(lasso.design.term_names) <= set(render(lasso.plot(kind, penalty=1e9)).text.split())


def test_an_inapplicable_penalty_raises(result):
    with pytest.raises(ValueError, match="not to 'ranks'"):
        result.plot("ranks", penalty="bic")


def test_hovering_shows_tooltips(result, open_page):
    pairs = result.plot("pairs", penalty="bic")
    page = open_page(
        stabviz.to_html(pairs & result.plot("pairs") & result.plot("ranks") & result.plot("coefficients"))
    )
    for label, tooltip_text in [
        ("Term: tc; With: hdl", "At least one"),
        ("Term: bmi; Mean", "SD"),
        ("Source: Full", "Upper"),
    ]:
        page.locator(f'path[aria-label*="{label}"]').first.hover(force=True)
        page.locator("#vg-tooltip-element", has_text=tooltip_text).wait_for()
