"""Chart text common to all methods: subtitles, axis titles and the terms to label."""

from collections.abc import Collection
from typing import NamedTuple

import pandas as pd

from stabviz.charts.model_space import LOSS_TITLE
from stabviz.charts.text import format_truncated_list
from stabviz.inputs.model import Design
from stabviz.methods.common.settings import Names, find_term_indices
from stabviz.results.descriptions import (
    format_model_name,
    format_resample_count,
)
from stabviz.results.summary import Diagnostics, get_term_names
from stabviz.utils.formatting import format_count


class ChartContext(NamedTuple):
    """The highlighted terms, colours and subtitle of one call to ``plot``.

    Attributes
    ----------
    highlighted, colors
        The names of the highlighted terms, and each term's colour by name.
    notes
        The lines of the subtitle. A function that omits data from the chart appends a line.
    """

    highlighted: list[str]
    colors: dict[str, str]
    notes: list[str]


def resolve_highlighted_terms(highlight: Names, design: Design) -> list[str]:
    """Return the terms that `highlight` names."""
    return list(get_term_names(design, find_term_indices("highlight", highlight, design)))


def build_subtitle(design: Design, diagnostics: Diagnostics, noun: str | None) -> list[str]:
    """Return a chart's subtitle lines: the model, the sample size, and whether the search was inexact.

    `noun` names the resamples; it is None for a chart that does not use them.
    """
    resamples = f", {format_resample_count(diagnostics, noun)}" if noun else ""
    lines = [f"{format_model_name(design)}: {format_count(diagnostics.n_obs, 'observation')}{resamples}."]
    if diagnostics.search in ("forward", "backward"):
        lines.append(f"Models chosen by {diagnostics.search} stepwise search, not from all subsets.")
    elif not diagnostics.exact:
        lines.append("The search is approximate: it may have missed the best models.")
    return lines


def get_loss_title(design: Design) -> str:
    """Return the title of an axis of losses."""
    return "Loss (scaled deviance)" if design.family.quasi else LOSS_TITLE


def drop_forced_terms(
    models: pd.DataFrame,
    colors: dict[str, str],
    forced: Collection[str],
    highlighted_terms: list[str],
    notes: list[str],
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return `models` and `colors` without the `forced` terms, which would lengthen every model's label.

    Those in `highlighted_terms` are retained. A line that lists the dropped terms is appended to `notes`.
    """
    dropped_terms = [term for term in forced if term not in highlighted_terms]
    if not dropped_terms:
        return models, colors
    notes.append(f"Kept in every model, and left out of their names: {format_truncated_list(dropped_terms)}.")
    names = [tuple(term for term in terms if term not in dropped_terms) for terms in models["terms"]]
    return models.assign(terms=names), {term: colors[term] for term in colors if term not in dropped_terms}
