"""Self-contained HTML for charts. Altair is imported lazily, because `stabviz` imports this module."""

import html
import json
import uuid
from contextlib import suppress
from importlib import metadata

lazy import altair as alt
lazy import platformdirs
lazy import vl_convert

from stabviz.utils.files import append_checksum, read_cache_file, write_atomically
lazy from stabviz.charts.spec import Chart

_STYLE = """<style>
.stabviz-chart { display: block; max-width: 100%; overflow-x: auto; margin: 0 0 2em; }
.stabviz-chart .vega-bind { font: 13px sans-serif; margin: 0.4em 0; }
.stabviz-chart .vega-bind input, .stabviz-chart .vega-bind select { margin: 0 0.6em; vertical-align: middle; }
.stabviz-chart .vega-bind input[type=range] { width: min(18em, 38vw); accent-color: #444; }
.stabviz-chart .vega-bind select { max-width: 60vw; }
.stabviz-chart .vega-bindings { position: sticky; left: 0; }
.stabviz-chart svg.marks { max-width: max(100%, 0.68 * var(--width)); height: auto; }
@media print {
  .stabviz-chart { overflow: visible; break-inside: avoid; }
  .stabviz-chart svg.marks { max-width: 100%; }
  .stabviz-chart .vega-bindings { display: none; }
}
</style>"""
# Sets --width for _STYLE: on a narrow page a chart shrinks while its text is legible, and then scrolls.
_SET_WIDTH_CALLBACK = """({view}) => { const svg = view.container().querySelector("svg.marks");
svg.style.setProperty("--width", svg.getAttribute("width") + "px") }"""


def render_page_assets() -> str:
    """Return the styles and the Vega script, which a page needs once, before its first chart."""
    # The function scope keeps the bundle's minified global names from colliding with the page's.
    return f"{_STYLE}\n<script>(function(){{{_load_vega_bundle()}\n}})()</script>"


def _load_vega_bundle() -> str:
    """Return Vega as one script, cached in the user cache directory: bundling takes longer than a report."""
    version = "_".join(alt.SCHEMA_VERSION.split(".")[:2])
    try:
        cache_directory = platformdirs.user_cache_path("stabviz", appauthor=False)
    except RuntimeError:  # The user has no home directory, as in some containers.
        return _create_vega_bundle(version)
    cache_path = cache_directory / f"vega-{version}-{metadata.version('vl-convert-python')}.cache"
    if (content := read_cache_file(cache_path)) is not None:
        return content.decode()
    bundle = _create_vega_bundle(version)
    with suppress(OSError):
        cache_directory.mkdir(parents=True, exist_ok=True)
        write_atomically(cache_path, append_checksum(bundle.encode()))
    return bundle


def _create_vega_bundle(version: str) -> str:
    """Bundle Vega, Vega-Embed and the given `version` of Vega-Lite into one script."""
    return vl_convert.javascript_bundle(vl_version=version)  # type: ignore[call-arg]


def render_chart_html(chart: Chart, validate: bool = True) -> str:
    """Return the HTML of one chart, for a page that already contains the output of `render_page_assets`."""
    element_id = f"stabviz-{uuid.uuid4().hex}"
    spec = json.dumps(chart.to_dict(validate=validate), separators=(",", ":")).replace("<", "\\u003c")
    embed_call = (
        f'vegaEmbed("#{element_id}", {spec}, {{actions: false, renderer: "svg"}}).then({_SET_WIDTH_CALLBACK})'
    )
    # In a notebook, MathJax would otherwise remove text between two dollar signs from a label.
    classes = "stabviz-chart tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}" id="{element_id}"></div>\n<script>{embed_call}</script>'


def to_html(*charts: Chart, title: str = "stabviz", fragment: bool = False, script: bool = True) -> str:
    """Return HTML that shows interactive charts with no server and no network.

    It contains one copy of the JavaScript (about 0.9 MB), however many charts there are. Write it with
    ``encoding="utf-8"``.

    Parameters
    ----------
    *charts : Altair charts
        From ``result.plot()``, or your own.
    title : str
        The title of the page.
    fragment : bool
        Return a fragment for the body of your own page, instead of a complete document.
    script : bool
        With `fragment`, False omits the JavaScript, for a page that has it from an earlier fragment.

    Examples
    --------
    >>> import altair as alt
    >>> chart = alt.Chart({"values": [{"x": 1}]}).mark_point().encode(x="x:Q")
    >>> to_html(chart, chart).count('<div class="stabviz-chart')
    2
    """
    if not charts:
        raise TypeError("to_html needs at least one chart, as in to_html(result.plot()).")
    for chart in charts:
        if not isinstance(chart, alt.TopLevelMixin):
            raise TypeError(
                f"to_html takes charts, as in to_html(result.plot()); got a {type(chart).__name__}."
            )
    if not (script or fragment):
        raise ValueError("script=False requires fragment=True: a complete page needs its JavaScript.")
    body = "\n".join([render_page_assets() if script else "", *map(render_chart_html, charts)])
    if fragment:
        return body
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<link rel="icon" href="data:,">\n'
        f"<title>{html.escape(str(title))}</title>\n</head>\n<body>\n{body}\n</body>\n</html>\n"
    )
