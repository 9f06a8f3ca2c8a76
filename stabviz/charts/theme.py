"""The style that all charts share: colors, axes, titles and number formats.

Font families and axis font sizes are left unset, so that ``configure_*`` and Altair themes apply to them.
"""

import math
from collections.abc import Iterable, Sequence

from stabviz.charts.spec import Spec, encode_number
from stabviz.charts.text import escape_text, wrap_notes

WIDTH = 460
HEIGHT = 330
PERCENT_FORMAT = ".0%"

TEXT_COLOR = "#222222"
SECONDARY_TEXT_COLOR = "#666666"
NEUTRAL_COLOR = "#4d5b6b"
MUTED_COLOR = "#b0b4ba"
BAND_COLOR = "#e4e5e8"
GRID_COLOR = "#f0f0f2"
RV_DASH = [5, 3]
# The suffix distinguishes the redundant variable from a user's variable named RV.
RV_LABEL = "RV (noise)"

# From the colorblind-safe palettes of Okabe and Ito and of Tol, excluding colors too light for a thin line.
# Similar hues are far apart, and the second and third blues are last, so that small models use only one blue.
PALETTE = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#882255",
    "#d55e00",
    "#999933",
    "#cc79a7",
    "#663300",
    "#332288",
    "#56b4e9",
)
ACCENT_COLOR = PALETTE[0]
CONTRAST_COLOR = PALETTE[4]
# Mark styles: a ring around a selected model, and an open point for a reference value on a bar.
RING_STYLE: Spec = {"size": 190, "color": TEXT_COLOR, "strokeWidth": 1.4, "opacity": 1}
OPEN_POINT_STYLE: Spec = {"size": 40, "fill": "white", "stroke": TEXT_COLOR, "strokeWidth": 1, "opacity": 1}


def assign_term_colors(
    terms: Sequence[str], ranked_terms: Iterable[str] = (), highlight: Sequence[str] = ()
) -> dict[str, str]:
    """Return a color for each term, by its index in the design, so that all analyses agree.

    Colors repeat after ten terms. If one of the first ten `ranked_terms` has the color of a higher-ranked
    one, it is reassigned a color that none of those ten has.

    Parameters
    ----------
    terms
        All term names, in design order.
    ranked_terms
        The terms whose colors should differ, strongest first.
    highlight
        The highlighted terms.
    """
    colors = {term: PALETTE[index % len(PALETTE)] for index, term in enumerate(terms)}
    _resolve_color_collisions(colors, ranked_terms)
    # Highlighted terms must also differ from each other; highlighting changes no other color.
    _resolve_color_collisions(colors, highlight)
    return colors


def _resolve_color_collisions(colors: dict[str, str], terms: Iterable[str]) -> None:
    """Modify `colors` in place so that the first ``len(PALETTE)`` of `terms` have distinct colors."""
    top_terms = list(dict.fromkeys(terms))[: len(PALETTE)]
    unused_colors = [color for color in PALETTE if color not in {colors[term] for term in top_terms}]
    used_colors = set()
    for term in top_terms:
        if colors[term] in used_colors:
            colors[term] = unused_colors.pop(0)
        used_colors.add(colors[term])


def compute_text_color(color: str) -> str:
    """Darken the hexadecimal `color` of a mark until small text has enough contrast on white."""
    red, green, blue = bytes.fromhex(color[1:])
    brightness = (0.2126 * red**2.2 + 0.7152 * green**2.2 + 0.0722 * blue**2.2) ** (1 / 2.2)
    factor = min(1.0, 115 / max(brightness, 1))
    return "#" + bytes(round(channel * factor) for channel in (red, green, blue)).hex()


def build_axis(title: str | None, **options: object) -> Spec:
    """Return an axis definition with a normal-weight title and light grid lines."""
    return {
        "title": title,
        "titleFontWeight": "normal",
        "titlePadding": 8,
        "gridColor": GRID_COLOR,
        **options,
    }


def build_tick_options(magnitude: float, tick_count: int = 6) -> Spec:
    """Return tick options for values up to about `magnitude`, with exponents if it is very large or small."""
    # Vega's default format gives all ticks the same number of decimals, but never uses an exponent.
    exponent_options = {"format": ".4~e", "labelExpr": "datum.value ? datum.label : '0'"}
    return {"tickCount": tick_count} | ({} if 1e-3 < abs(magnitude) < 1e6 else exponent_options)


def compute_log_ticks(low: float, high: float) -> list[float]:
    """Return round tick values from `low` to `high` for a logarithmic axis, sparser over more decades."""
    n_decades = math.log10(high / low)
    mantissas = (1, 2, 5) if n_decades < 3.3 else (1,)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1, 1 + int(n_decades / 7))
    ticks = (float(f"{mantissa}e{power}") for power in powers for mantissa in mantissas)
    return [tick for tick in ticks if low <= tick <= high]


def encode_probability(field: str, title: str | None, **options: object) -> Spec:
    """Encode `field` on an axis from 0% to 100%."""
    return encode_number(
        field,
        scale={"domain": [0, 1]},
        axis=build_axis(title, format=PERCENT_FORMAT, **{"tickCount": 5} | options),
    )


def build_title(text: str, notes: Sequence[str] = (), width: float = WIDTH + 100) -> Spec:
    """Return a title definition, with `notes` as a subtitle wrapped to `width` pixels."""
    return {
        "text": escape_text(text),
        "subtitle": wrap_notes(notes, width),
        "anchor": "start",
        "offset": 12,
        "subtitleColor": SECONDARY_TEXT_COLOR,
        "subtitleFontSize": 11,
        "subtitleLineHeight": 14,
        "subtitlePadding": 5,
    }


def build_panel(layers: list[Spec], width: float = WIDTH, height: float = HEIGHT, **options: object) -> Spec:
    """Return a layered view without a border. `width` and `height` are in pixels."""
    return {"layer": layers, "width": width, "height": height, "view": {"stroke": None}, **options}
