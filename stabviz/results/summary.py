"""What every result has: its diagnostics, and a summary that prints as text and as notebook HTML."""

import html
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.inputs.model import Design

Terms = tuple[str, ...]

_LINE_WIDTH = 100
MAX_TABLE_ROWS = 15


@dataclass(frozen=True)
class Diagnostics:
    """How an analysis ran.

    Attributes
    ----------
    n_obs, n_dropped
        Observations used, and rows left out for missing values or zero weight.
    n_resamples, n_failed
        Resamples requested, and those left out of every table because a fit failed.
    n_separated
        Resamples in which some model's likelihood had its maximum at infinity. They are kept.
    exact, search
        Whether every search was exact, and the kind that ran.
    seed
        Pass it as ``rng`` to repeat the run.
    warnings
        The text of each `StabvizWarning` that the run gave.
    """

    n_obs: int
    n_dropped: int
    seed: int
    n_resamples: int = 0
    n_failed: int = 0
    n_separated: int = 0
    exact: bool = True
    search: str = "exact"
    warnings: tuple[str, ...] = ()

    def notes(self) -> list[str]:
        """Return the warnings as a printed result shows them."""
        return [f"Warning: {message}" for message in self.warnings]


@dataclass(frozen=True)
class Summary:
    """A printed result: a title, sentences on the data and the run, findings, a table of text, and notes."""

    title: str
    description: Sequence[str] = ()
    findings: Sequence[str] = ()
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    notes: Sequence[str] = ()

    def _truncate_table(self) -> tuple[pd.DataFrame, list[str]]:
        """Return the rows that are printed, and the notes with a count of the omitted rows."""
        n_omitted = len(self.table) - MAX_TABLE_ROWS
        omission = [f"{n_omitted:,} more rows are in the result's tables."] if n_omitted > 0 else []
        return self.table.head(MAX_TABLE_ROWS), [*omission, *self.notes]

    def to_text(self) -> str:
        """Return the summary as plain text."""
        table, notes = self._truncate_table()
        cells = [[str(name), *map(str, column)] for name, column in table.items()]
        widths = [max(map(len, column)) for column in cells]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]).rstrip()
            for row in zip(*cells, strict=True)
        ]
        blocks = [
            _wrap_sentences([self.title, *self.description]),
            _wrap_sentences(self.findings),
            lines,
            _wrap_sentences(notes),
        ]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def to_html(self) -> str:
        """Return the summary as an HTML fragment."""
        table, notes = self._truncate_table()
        parts = [f"<p><strong>{html.escape(self.title)}</strong></p>"]
        parts += [_format_paragraph(self.description), _format_paragraph(self.findings)]
        parts += [table.to_html(index=False, border=0) if len(table) else "", _format_paragraph(notes)]
        return f'<div class="stabviz-summary tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _wrap_sentences(sentences: Iterable[str]) -> list[str]:
    return [
        textwrap.fill(text, _LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False) for text in sentences
    ]


def _format_paragraph(sentences: Sequence[str]) -> str:
    return f"<p>{'<br>'.join(map(html.escape, sentences))}</p>" if sentences else ""


class Printable(ABC):
    """An object that prints its `Summary`. A dataclass that inherits it needs ``repr=False``."""

    @abstractmethod
    def build_summary(self) -> Summary:
        """Return what is printed."""

    def __repr__(self) -> str:
        return self.build_summary().to_text()

    def _repr_html_(self) -> str:
        return self.build_summary().to_html()


def get_term_names(design: Design, indices: Iterable[int]) -> Terms:
    """Return the names of the terms at `indices`."""
    return tuple(design.terms[index].name for index in indices)


def list_model_terms(design: Design, inclusion_mask: NDArray[np.bool_]) -> list[Terms]:
    """Return the term names of each model in `inclusion_mask`, shape (n_models, n_terms)."""
    names = design.term_names
    return [tuple(compress(names, row)) for row in inclusion_mask.tolist()]
