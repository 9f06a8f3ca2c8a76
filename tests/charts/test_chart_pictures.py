import itertools
import re

import chart_fixtures
import numpy as np
import pandas as pd
import pytest

from stabviz.charts import theme
from stabviz.charts.inclusion import build_inclusion_chart
from stabviz.charts.loss import build_loss_chart


def get_line_colors(rendered):
    """Return the stroke color of each visible line."""
    return [line.get("stroke") for line in rendered.find_marks("line") if line.get("opacity") != "0"]


@pytest.mark.parametrize("n_terms", [1, 3, 10, 60, 230])
def test_inclusion_draws_a_curve_per_term_or_reports_truncation(render, n_terms):
    rendered = render(chart_fixtures.plot_inclusion(chart_fixtures.create_term_names(n_terms)))
    assert len(get_line_colors(rendered)) == min(n_terms, 60) + 1
    assert len(rendered.find_marks("area")) == 1
    assert {"x0", "AIC", "BIC", theme.RV_LABEL, "At λ = 6.09 (BIC)"} <= set(rendered.texts)
    assert ("Showing" in rendered.text) == (n_terms > 20)
    assert ("60 of 230" in rendered.text) == (n_terms == 230)


def test_terms_above_noise_are_colored_unless_others_are_highlighted(render):
    terms = chart_fixtures.create_term_names(6)
    colors = theme.assign_term_colors(terms)
    neutral_colors = {theme.MUTED_COLOR, theme.TEXT_COLOR}
    assert set(get_line_colors(render(chart_fixtures.plot_inclusion(terms)))) - neutral_colors == {
        colors["x0"],
        colors["x3"],
    }
    assert set(
        get_line_colors(render(chart_fixtures.plot_inclusion(terms, highlight=["x4"])))
    ) - neutral_colors == {colors["x4"]}


def test_the_ranking_shows_the_probabilities_of_the_table(render):
    terms = chart_fixtures.create_term_names(4)
    rendered = render(chart_fixtures.plot_inclusion(terms))
    table = chart_fixtures.create_curve_table(terms)
    percentages = [
        mark.text for mark in rendered.find_marks("text") if re.fullmatch(r"\d+%", mark.text or "")
    ]
    expected = table[table["penalty"].isin(chart_fixtures.PRESETS.values())]["probability"]
    assert sorted(percentages) == sorted(f"{probability:.0%}" for probability in expected)


def test_a_dagger_follows_borderline_values_and_is_explained(render):
    terms = chart_fixtures.create_term_names(3)
    table = chart_fixtures.create_curve_table(terms).assign(borderline=lambda rows: rows["term"] == "x1")
    rendered = render(
        build_inclusion_chart(
            table,
            chart_fixtures.create_baseline_table(),
            presets=chart_fixtures.PRESETS,
            colors=theme.assign_term_colors(terms),
        )
    )
    assert rendered.texts.count("†") == 2
    assert "† Borderline" in rendered.text
    assert "†" not in render(chart_fixtures.plot_inclusion(terms)).text


def test_curves_that_end_at_zero_are_labeled_inline_at_an_anchor_point(render):
    terms = chart_fixtures.create_term_names(4)
    grid = chart_fixtures.PENALTY_GRID
    table = chart_fixtures.create_curve_table(terms).assign(above_baseline=True)
    midpoints = dict(zip(terms, [2, 4, 6, 8], strict=True))
    table["probability"] = 1 / (1 + np.exp(2 * (table["penalty"] - table["term"].map(midpoints))))
    colors = theme.assign_term_colors(terms)
    points = render(
        build_inclusion_chart(table, None, presets=chart_fixtures.PRESETS, colors=colors)
    ).find_marks("symbol")
    coordinates = {point.get("fill"): re.findall(r"[\d.]+", point.get("transform")) for point in points}
    for term in terms:
        x, y = map(float, coordinates[colors[term]])
        curve = table["probability"][table["term"] == term]
        assert 1 - y / theme.HEIGHT == pytest.approx(np.interp(12 * x / theme.WIDTH, grid, curve), abs=0.001)
        assert 0.1 < y / theme.HEIGHT < 0.9


def test_the_penalty_axis_has_plain_numbers(render):
    terms = chart_fixtures.create_term_names(2)
    grid = np.linspace(0, 10.6, 54)
    chart = build_inclusion_chart(
        chart_fixtures.create_curve_table(terms, grid),
        None,
        presets=chart_fixtures.PRESETS,
        colors=theme.assign_term_colors(terms),
    )
    assert "10" in render(chart).texts


def test_model_labels_are_not_truncated_ambiguously(render):
    terms = [f"Measurement number {term_index} of serum (mg/dL)" for term_index in range(4)]
    rendered = render(chart_fixtures.plot_stability(terms))
    assert "…" not in rendered.text
    assert {terms[0], f"as above + {terms[1]}"} <= set(rendered.texts)


def test_forced_terms_are_listed_instead_of_drawn(render):
    rendered = render(chart_fixtures.plot_inclusion(chart_fixtures.create_term_names(3), forced=["x0"]))
    assert len(get_line_colors(rendered)) == 3
    assert "not drawn: x0." in rendered.text


def test_a_log_axis_with_thousands_of_terms_and_no_baseline(render):
    terms = chart_fixtures.create_term_names(5_000)
    grid = np.geomspace(0.001, 10, 20)
    table = chart_fixtures.create_curve_table(terms, grid).assign(above_baseline=pd.NA, baseline_upper=np.nan)
    presets = {"min": grid[5], "1se": grid[5]}
    chart = build_inclusion_chart(
        table, None, presets=presets, colors=theme.assign_term_colors(terms), log=True
    )
    rendered = render(chart)
    assert len(get_line_colors(rendered)) == 60
    assert "60 of 5,000" in rendered.text
    assert "noise" not in rendered.text
    assert len(chart.to_json(indent=None)) < 100_000


@pytest.mark.parametrize("n_terms", [1, 10, 60])
def test_loss_and_stability_draw_every_model(render, n_terms):
    terms = chart_fixtures.create_term_names(n_terms)
    table = chart_fixtures.create_model_table(terms)
    loss = render(chart_fixtures.plot_loss(terms))
    stability = render(chart_fixtures.plot_stability(terms))
    n_rings = len({table["aic"].idxmin(), table["bic"].idxmin()})
    assert len(loss.find_marks("symbol")) == len(table) + n_rings
    assert f"BIC: {' + '.join(table['terms'][table['bic'].idxmin()])}" in loss.text
    assert len(stability.find_marks("symbol")) == len(table) + 3 + min(n_terms - 1, 10)
    assert stability.texts.count("80%") == min(n_terms - 1, 10)


def test_loss_keeps_the_best_models_of_each_size_and_reports_truncation(render):
    terms = chart_fixtures.create_term_names(13)
    subsets = [model_terms for size in range(14) for model_terms in itertools.combinations(terms, size)]
    table = pd.DataFrame({"terms": subsets, "size": [len(model_terms) + 1 for model_terms in subsets]})
    table["loss"] = table["aic"] = table["bic"] = np.random.default_rng(1).random(len(table))
    rendered = render(
        build_loss_chart(chart_fixtures.mark_selected_models(table), colors=theme.assign_term_colors(terms))
    )
    n_drawn = len(rendered.find_marks("symbol")) - 1
    assert 1_400 < n_drawn <= 1_500
    assert f"Showing {n_drawn:,} of 8,192 models" in rendered.text


@pytest.mark.parametrize("term_index", [0, 1, 2, 31, 59])
def test_any_term_of_a_wide_model_can_be_highlighted(render, term_index):
    terms = chart_fixtures.create_term_names(60)
    n_matching = sum(
        terms[term_index] in model_terms for model_terms in chart_fixtures.create_model_table(terms)["terms"]
    )
    points = render(chart_fixtures.plot_loss(terms, highlight=[terms[term_index]])).find_marks("symbol")
    assert sum(point.get("fill") in theme.PALETTE for point in points) == n_matching + 1


def test_several_highlighted_terms_color_the_models_that_contain_all_of_them(render):
    terms = chart_fixtures.create_term_names(5)
    rendered = render(chart_fixtures.plot_loss(terms, highlight=["x1", "x3"]))
    n_matching = sum(
        {"x1", "x3"} <= set(model_terms) for model_terms in chart_fixtures.create_model_table(terms)["terms"]
    )
    color = theme.assign_term_colors(terms)["x1"]
    assert sum(point.get("fill") == color for point in rendered.find_marks("symbol")) == n_matching + 1
    assert "Models with all of x1, x3" in rendered.texts
