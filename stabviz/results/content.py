"""The parts that a result contributes to a report."""

from typing import NamedTuple

import pandas as pd

from stabviz.results.summary import Terms
from stabviz.utils.formatting import format_terms


class Finding(NamedTuple):
    """A claim, and the numbers that support it."""

    claim: str
    detail: str = ""


class Figure(NamedTuple):
    """An Altair chart, and a caption that says how to read it."""

    chart: object  # Only the charts package imports Altair.
    caption: str


class Table(NamedTuple):
    """A caption, and cells of text."""

    caption: str
    cells: pd.DataFrame


class Reference(NamedTuple):
    """A publication: its author-year `citation`, and its `entry` in the list of references."""

    citation: str
    entry: str


class MethodDescription(NamedTuple):
    """A result's part of the methods paragraph. Settings that analyses share are described once for all.

    Attributes
    ----------
    text, references
        The sentences on this analysis, and the publications that they cite.
    force_in
        The terms kept in every model; None if the analysis does not judge terms.
    uses_hierarchy
        Whether a term could enter a subset only with its parents.
    uses_baseline
        Whether terms were compared with redundant variables.
    """

    text: str
    references: tuple[Reference, ...] = ()
    force_in: Terms | None = None
    uses_hierarchy: bool = False
    uses_baseline: bool = False


def build_model_table(caption: str, models: pd.DataFrame, probability_heading: str) -> Table:
    """Return the ``terms``, ``size`` and ``probability`` of `models` as text."""
    cells = {
        "terms": [format_terms(terms, 20, "no terms") for terms in models["terms"]],
        "size": models["size"].astype(str),
        probability_heading: models["probability"].map("{:.1%}".format),
    }
    return Table(caption, pd.DataFrame(cells))
