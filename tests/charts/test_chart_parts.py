import json

import altair as alt
import chart_fixtures
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stabviz
from stabviz.charts import theme
from stabviz.charts.bars import build_ranked_bar_panel
from stabviz.charts.curve_labels import separate_positions
from stabviz.charts.spec import build_chart, embed_data
from stabviz.charts.text import escape_text, truncate_labels


def compute_isotonic_fit(values):
    """Return the isotonic regression of `values`, by the max-min formula over means of intervals."""
    n_values = len(values)
    return [
        max(
            min(values[start:stop].mean() for stop in range(index + 1, n_values + 1))
            for start in range(index + 1)
        )
        for index in range(n_values)
    ]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=15, unique=True))
def test_separated_positions_are_the_least_squares_solution(targets):
    offsets = 0.04 * np.arange(len(targets))
    expected = np.clip(compute_isotonic_fit(np.sort(targets) - offsets), 0, 1 - offsets[-1]) + offsets
    np.testing.assert_allclose(separate_positions(targets, 0.04)[np.argsort(targets)], expected, atol=1e-12)


def test_escaping_changes_only_text_that_could_close_a_script():
    assert escape_text("I(x<3)") == "I(x<3)"
    assert escape_text("</b><!--\x00") == "<\u200b/b><\u200b!-- "


def test_truncated_labels_stay_distinct():
    long_names = [f"{'a' * 30}{middle}{'z' * 30}" for middle in "12"]
    assert truncate_labels(long_names) == long_names
    assert len(truncate_labels(long_names[:1])[0]) == 36


def test_data_is_strict_json():
    table = pd.DataFrame({"a": [np.inf, np.nan], "b": pd.array([True, None]), "c": [np.arange(2), ()]})
    assert json.dumps(embed_data(table)["values"], allow_nan=False) == json.dumps(
        [{"a": None, "b": True, "c": [0, 1]}, {"a": None, "b": None, "c": []}]
    )


def test_colors_follow_the_term_index_unless_top_terms_would_collide():
    few_terms = chart_fixtures.create_term_names(10)
    many_terms = chart_fixtures.create_term_names(60)
    assert theme.assign_term_colors(few_terms, few_terms[::-1]) == theme.assign_term_colors(few_terms)
    colors = theme.assign_term_colors(many_terms, ["x20", "x0", "x10", "x1"])
    assert len({colors[term] for term in ["x20", "x0", "x10", "x1"]}) == 4
    assert (colors["x20"], colors["x1"]) == theme.PALETTE[:2]


def test_highlighting_changes_a_color_only_if_highlighted_terms_collide():
    many_terms = chart_fixtures.create_term_names(60)
    ranked_terms = ["x0", "x1", "x11"]
    default_colors = theme.assign_term_colors(many_terms, ranked_terms)
    assert theme.assign_term_colors(many_terms, ranked_terms, ["x11", "x20"]) == default_colors
    assert theme.assign_term_colors(many_terms, ranked_terms, ["x0", "x20"])["x20"] != default_colors["x0"]


def test_colored_text_meets_the_wcag_contrast_ratio():
    for color in (*theme.PALETTE, theme.MUTED_COLOR):
        channels = np.array(list(bytes.fromhex(theme.compute_text_color(color)[1:]))) / 255
        luminance = ((channels + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]
        assert 1.05 / (luminance + 0.05) >= 4.5, color


def test_ranked_bars_report_truncation_and_keep_a_highlighted_term(render):
    terms = chart_fixtures.create_term_names(60)
    table = chart_fixtures.create_curve_table(terms).query("penalty == 2")
    colors = theme.assign_term_colors(terms)
    spec = build_ranked_bar_panel(
        table, "probability", colors=colors, title="T", axis_title="P", highlight=["x59"]
    )
    rendered = render(build_chart(spec))
    assert "41 of 60" in rendered.text
    assert [text for text in rendered.texts if text in terms][::40] == ["x0", "x59"]
    assert sum(bar.get("fill") == colors["x59"] for bar in rendered.find_marks("rect")) == 1


def test_charts_accept_configuration_and_leave_altair_settings_unchanged(render):
    def get_altair_settings():
        return alt.theme.active, dict(alt.data_transformers.options), alt.utils.schemapi.DEBUG_MODE

    initial_settings = get_altair_settings()
    terms = chart_fixtures.create_term_names(4)
    for plot_terms in (
        chart_fixtures.plot_inclusion,
        chart_fixtures.plot_loss,
        chart_fixtures.plot_stability,
    ):
        chart = (
            plot_terms(terms)
            .properties(title="Mine")
            .configure(font="serif")
            .configure_axis(labelFontSize=17)
        )
        texts = [element for element in render(chart).root.iter() if element.tag.endswith("text")]
        assert {text.get("font-family") for text in texts} == {"serif"}
        assert "17px" in {text.get("font-size") for text in texts}
        assert "Mine" in {text.text for text in texts}
    assert get_altair_settings() == initial_settings


def test_to_html_embeds_vega_once_and_escapes_user_text():
    chart = alt.Chart({"values": [{"x": "</script>"}]}).mark_point().encode(x="x:N")
    one_chart_page = stabviz.to_html(chart)
    three_chart_page = stabviz.to_html(chart, chart, chart, title="</title>")
    assert len(three_chart_page) - len(one_chart_page) < 5_000
    assert (three_chart_page.count("</script>"), three_chart_page.count("</title>")) == (4, 1)
    assert stabviz.to_html(chart, fragment=True).startswith("<style>")


@pytest.mark.parametrize("charts", [(), ([1],)])
def test_to_html_rejects_missing_or_invalid_charts(charts):
    with pytest.raises(TypeError, match=r"result\.plot\(\)"):
        stabviz.to_html(*charts)
