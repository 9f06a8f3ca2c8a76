import re

import pytest
from playwright.sync_api import expect
from sklearn.linear_model import LinearRegression

import stabviz

HOSTILE = "</script><img src=x onerror=alert(1)>"
TITLE = "</title></script><b>{{ 7 * 7 }}</b> & " + "long" * 30
SHAPES = "charts => charts.map(chart => chart.querySelectorAll('.role-mark > path[d]').length)"
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


@pytest.fixture(scope="module")
def hostile_report():
    data = stabviz.datasets.diabetes().rename(columns={"bmi": HOSTILE, "bp": "<!--", "ltg": "wide" * 25})
    return stabviz.report(
        LinearRegression(), data.rename(columns={"progression": "<i>y"}), "<i>y", title=TITLE, rng=1
    )


@pytest.mark.parametrize(("name", "term"), [("diabetes_report", "bmi"), ("hostile_report", HOSTILE)])
def test_the_saved_page_works_offline_on_a_laptop_a_phone_and_paper(name, term, request, open_page, tmp_path):
    report = request.getfixturevalue(name)
    page = open_page(report.save(tmp_path / "report.html").read_text(encoding="utf-8"))
    charts = page.locator(".stabviz-chart")
    assert [count >= 2 for count in charts.evaluate_all(SHAPES)] == [True] * 10
    assert page.title() == page.locator("h1").inner_text() == report.title
    assert term in page.locator(".findings strong").first.inner_text()
    assert page.locator("img, b, i").count() == 0

    subsets, lasso = (page.locator(f"#analysis-{number} svg text", has_text="At λ") for number in (1, 2))
    initial_label = lasso.text_content()
    page.locator("#analysis-1 input[type=range]").fill("10")
    expect(subsets).to_have_text("At λ = 9.99")
    expect(lasso).to_have_text(initial_label)
    page.locator("#analysis-2 svg").get_by_text("min", exact=True).first.click()
    expect(lasso).to_contain_text("(min)")
    for chart in charts.filter(has=page.locator("select")).all():
        chart.locator("select").select_option(label="sex")
        expect(chart.locator("svg")).to_contain_text("with sex")
    page.locator("#findings svg").get_by_text("in", exact=True).first.hover()
    expect(page.locator("#vg-tooltip-element")).to_contain_text("Adaptive fence")
    page.mouse.move(0, 0)

    page.set_viewport_size({"width": 1440, "height": 900})
    assert page.evaluate(OVERFLOW) == 0
    inclusion = page.locator("#analysis-1 svg.marks").first
    assert inclusion.bounding_box()["width"] > 0.9 * float(inclusion.get_attribute("width"))
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate(OVERFLOW) == 0
    expect(page.locator("#findings .scroll-hint")).to_be_visible()
    page.set_viewport_size({"width": 670, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate(OVERFLOW) == 0
    assert page.locator("input:visible, select:visible, nav:visible").count() == 0


def test_the_notebook_display_is_isolated_and_needs_no_network(hostile_report, open_page):
    neighbour = stabviz.to_html(hostile_report.agreement.plot(), fragment=True)
    page = open_page(f'<meta charset="utf-8"><h1>Notebook</h1>{neighbour}{hostile_report._repr_html_()}')
    frame = page.frame_locator("iframe")
    expect(frame.locator("svg.marks")).to_have_count(10)
    expect(frame.locator("h1")).to_have_text(TITLE)
    assert page.locator("h1").evaluate("heading => getComputedStyle(heading).fontSize") == "32px"
    frame.get_by_role("link", name="Methods").click()
    expect(frame.locator("#paragraph")).to_be_in_viewport()


def test_fragments_work_inside_a_page_of_the_user_s_own(diabetes_report, open_page):
    subsets = diabetes_report.results[0]
    first = stabviz.to_html(subsets.plot(), fragment=True)
    second = stabviz.to_html(subsets.plot(), subsets.plot("loss"), fragment=True, script=False)
    user_script = "<script>var ms = 1, n = 2, t = 3; function define() {}; define.amd = {}</script>"
    page = open_page(f'<meta charset="utf-8">{user_script}{first}<p>Words between.</p>{second}')
    assert len(second) < len(first) / 2
    assert [count >= 2 for count in page.locator(".stabviz-chart").evaluate_all(SHAPES)] == [True] * 3
    page.locator("input[type=range]").last.fill("10")
    expect(page.locator("svg text", has_text="At λ")).to_have_text([re.compile("BIC"), "At λ = 9.99"])
    assert page.evaluate("[ms, n, t]") == [1, 2, 3]


def test_a_fragment_disables_mathjax(diabetes_report, open_page):
    fragment = stabviz.to_html(diabetes_report.agreement.plot(), fragment=True)
    page = open_page(f'<meta charset="utf-8">{fragment}')
    expect(page.locator(".tex2jax_ignore.mathjax_ignore svg.marks")).to_have_count(1)


@pytest.mark.parametrize(("suffix", "start"), [("svg", b"<svg"), ("pdf", b"%PDF"), ("png", b"\x89PNG")])
def test_charts_export_for_a_paper(hostile_report, tmp_path, suffix, start):
    path = tmp_path / f"agreement.{suffix}"
    hostile_report.agreement.plot().save(path)
    assert path.read_bytes().startswith(start)
    assert path.stat().st_size > 10_000
