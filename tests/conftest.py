"""Fixtures that render charts to SVG or open them in Chromium."""

import os
import shutil
import xml.etree.ElementTree as ElementTree

import pytest

_SVG_NAMESPACE = "{http://www.w3.org/2000/svg}"


class RenderedChart:
    """A chart rendered to SVG. Tests assert on its marks, because a blank chart is still a valid spec.

    Attributes
    ----------
    root : Element
        The root of the SVG document.
    texts : list of str
        The content of each text element, without zero-width spaces.
    text : str
        `texts`, joined by newlines.
    """

    def __init__(self, chart):
        import vl_convert

        self.root = ElementTree.fromstring(vl_convert.vegalite_to_svg(chart.to_dict()))
        lines = (" ".join(text.itertext()) for text in self.root.iter(f"{_SVG_NAMESPACE}text"))
        self.texts = [line.replace("\u200b", "") for line in lines]
        self.text = "\n".join(self.texts)

    def find_marks(self, mark_type=""):
        """Return the SVG elements of data marks of one Vega type (line, area, rect, symbol, ...), or all."""
        groups = [
            group for group in self.root.iter(f"{_SVG_NAMESPACE}g") if "role-mark" in group.get("class", "")
        ]
        return [mark for group in groups if f"mark-{mark_type}" in group.get("class") for mark in group]


@pytest.fixture(scope="session")
def render():
    """Return a function that converts a chart to a `RenderedChart`."""
    return RenderedChart


@pytest.fixture(scope="session")
def chromium():
    """Launch Chromium. If it is not installed, skip the test, or fail it if STABVIZ_REQUIRE_BROWSER is 1."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        is_required = os.environ.get("STABVIZ_REQUIRE_BROWSER") == "1"
        (pytest.fail if is_required else pytest.skip)("Browser tests need chromium on PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


@pytest.fixture
def open_page(chromium, tmp_path):
    """Return a function that opens HTML offline as a Playwright page, and waits for its charts.

    The test fails if the page logs an error or a warning, or requests any other resource.
    """
    context = chromium.new_context(offline=True, viewport={"width": 1300, "height": 1400})
    context.set_default_timeout(20_000)
    page_errors = []

    def open_html(html):
        path = tmp_path / f"page{len(context.pages)}.html"
        path.write_text(html, encoding="utf-8")
        page = context.new_page()
        page.on(
            "console",
            lambda message: message.type in ("error", "warning") and page_errors.append(message.text),
        )
        page.on("pageerror", lambda error: page_errors.append(str(error)))
        page.on("request", lambda request: request.url != path.as_uri() and page_errors.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_function(
            """() => { const charts = [...document.querySelectorAll('.vega-embed')];
                       return charts.length &&
                           charts.every(chart => chart.querySelector('.role-mark, canvas')) }"""
        )
        return page

    yield open_html
    context.close()
    assert page_errors == []
