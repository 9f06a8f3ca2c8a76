import io

import altair as alt
import chart_fixtures
import pytest
from playwright.sync_api import expect

from stabviz import to_html
from stabviz.charts import theme

TERMS = chart_fixtures.create_term_names(6)
COLORS = theme.assign_term_colors(TERMS)


def locate_text(page, content):
    return page.locator("svg").get_by_text(content, exact=True)


def locate_penalty_headers(page):
    return page.locator("svg text", has_text="At λ")


def test_the_slider_and_the_presets_update_the_ranking(open_page):
    page = open_page(to_html(chart_fixtures.plot_inclusion(TERMS)))
    slider = page.locator("input[type=range]")
    bar = page.locator(f".mark-rect path[fill='{COLORS['x3']}']")
    width_at_bic = bar.bounding_box()["width"]
    locate_text(page, "AIC").first.click()
    expect(locate_penalty_headers(page)).to_have_text("At λ = 2 (AIC)")
    expect(slider).to_have_value("2")
    assert bar.bounding_box()["width"] > width_at_bic
    slider.fill("10")
    expect(locate_penalty_headers(page)).to_have_text("At λ = 10")
    assert bar.bounding_box()["width"] < width_at_bic
    locate_text(page, "x0").first.dblclick()
    expect(slider).to_have_value("10")
    locate_text(page, "BIC").last.click()
    expect(locate_penalty_headers(page)).to_have_text("At λ = 6.09 (BIC)")


def test_hovering_over_a_curve_or_a_label_highlights_the_term(open_page):
    page = open_page(to_html(chart_fixtures.plot_inclusion(TERMS)))
    faded = page.locator(".mark-line path[opacity='0.25']")
    curve = page.locator(f".mark-line path[stroke='{COLORS['x0']}']")
    end_point_script = """path => {
        const {x, y} = path.getPointAtLength(path.getTotalLength() - 20).matrixTransform(path.getScreenCTM());
        return {x, y};
    }"""
    point = curve.evaluate(end_point_script)
    page.mouse.move(point["x"], point["y"] - 2)
    expect(faded).to_have_count(5)
    expect(page.locator("#vg-tooltip-element")).to_contain_text("95%, above noise")
    page.mouse.move(0, 0)
    locate_text(page, "x4").last.hover()
    expect(page.locator(f".mark-line path[stroke='{COLORS['x4']}'][stroke-width='3']")).to_have_count(1)
    page.mouse.move(0, 0)
    locate_text(page, "AIC").first.hover()
    expect(faded).to_have_count(0)


@pytest.mark.parametrize("plot_terms", [chart_fixtures.plot_loss, chart_fixtures.plot_stability])
def test_the_menu_colors_the_models_that_contain_a_term(open_page, plot_terms):
    page = open_page(to_html(plot_terms(TERMS)))
    page.locator("select").select_option(label="x1")
    n_matching = sum("x1" in terms for terms in chart_fixtures.create_model_table(TERMS)["terms"])
    points = page.locator(f".mark-symbol path[fill='{COLORS['x1']}']")
    expect(points).to_have_count(n_matching + 1)
    expect(locate_text(page, "Models with x1")).to_be_visible()
    points.first.hover(force=True)
    expect(page.locator("#vg-tooltip-element")).to_contain_text("x0 + x1")


def test_the_loss_chart_zooms(open_page):
    page = open_page(to_html(chart_fixtures.plot_loss(TERMS)))
    expect(locate_text(page, "300")).to_have_count(1)
    page.locator(".mark-symbol path").nth(6).hover(force=True)
    page.mouse.wheel(0, -900)
    expect(locate_text(page, "300")).to_have_count(0)


def test_concatenated_charts_share_no_state(open_page):
    top_charts = chart_fixtures.plot_inclusion(TERMS) & chart_fixtures.plot_inclusion(TERMS)
    page = open_page(
        to_html(top_charts & (chart_fixtures.plot_loss(TERMS) | chart_fixtures.plot_loss(TERMS)))
    )
    locate_text(page, "AIC").first.click()
    expect(locate_penalty_headers(page)).to_have_text(["At λ = 2 (AIC)", "At λ = 6.09 (BIC)"])
    locate_text(page, "x0").first.hover()
    expect(page.locator(".mark-line path[opacity='0.25']")).to_have_count(5)
    page.locator("select").first.select_option(label="x2")
    expect(locate_text(page, "Models with x2")).to_have_count(1)


def test_names_with_markup_stay_text_in_a_page_that_altair_saves(open_page):
    names = chart_fixtures.SPECIAL_NAMES
    file = io.StringIO()
    charts = [
        plot_terms(names, notes=names[:1])
        for plot_terms in (
            chart_fixtures.plot_inclusion,
            chart_fixtures.plot_loss,
            chart_fixtures.plot_stability,
        )
    ]
    alt.vconcat(*charts).save(file, format="html", inline=True, embed_options={"renderer": "svg"})
    page = open_page(file.getvalue())
    for selector in ("svg text", "option"):
        assert set(names) <= {
            content.replace("\u200b", "") for content in page.locator(selector).all_text_contents()
        }
    locate_text(page, "<img src=x>").first.hover()
    expect(page.locator("#vg-tooltip-element")).to_contain_text("<img src=x>")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("n_terms", [1, 10, 60])
def test_no_text_overlaps_or_is_clipped(open_page, n_terms):
    """White label halos are excluded, because they overlap their labels by design."""
    terms = [
        f"{name} Concentration of a substance in the blood (mg/dL)"
        for name in chart_fixtures.create_term_names(n_terms)
    ]
    charts = [
        plot_terms(terms)
        for plot_terms in (
            chart_fixtures.plot_inclusion,
            chart_fixtures.plot_loss,
            chart_fixtures.plot_stability,
        )
    ]
    invalid_labels = open_page(to_html(*charts)).evaluate(
        """() => [...document.querySelectorAll('svg.marks')].flatMap(svg => {
            const frame = svg.getBoundingClientRect();
            const boxes = [...svg.querySelectorAll('text:not([opacity="0"], [stroke=white])')]
                .map(text => [text.textContent, text.getBoundingClientRect()]).filter(([content]) => content);
            const overlaps = (a, b) => a.left + 1 < b.right && b.left + 1 < a.right
                                       && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
            const isClipped = a => a.left < frame.left || a.right > frame.right
                                   || a.top < frame.top || a.bottom > frame.bottom;
            return boxes
                .filter(([, a], i) => isClipped(a) || boxes.slice(i + 1).some(([, b]) => overlaps(a, b)))
                .map(([content]) => content);
        })"""
    )
    assert invalid_labels == []
