"""The sections of a report: the agreement figure, then a section for each result."""

from collections.abc import Sequence
from typing import NamedTuple

from stabviz.reporting.agreement import AgreementResult
from stabviz.reporting.verdict_columns import deduplicate_names, has_votes
from stabviz.results.base import Result
from stabviz.results.content import Figure, Table
from stabviz.results.summary import MAX_TABLE_ROWS, Summary


class Section(NamedTuple):
    """One analysis on the page."""

    title: str
    question: str
    summary: Summary
    figures: list[Figure]
    tables: list[Table]


def build_agreement_figure(agreement: AgreementResult) -> Figure:
    """Return the agreement chart, with a caption that explains its kinds of verdict."""
    voting_columns = list(filter(has_votes, agreement.verdict_columns))
    if not voting_columns:
        return Figure(agreement.plot(), "No column has a vote, so the figures are shown without verdicts.")
    rules = {
        "the fence selects it"
        if column.is_indicator
        else "it does better there than about 95% of pure-noise variables"
        for column in voting_columns
    }
    limitations = "The checks are not adjusted for the number of terms"
    if len(voting_columns) > 1:
        limitations += ", and they share one data set, so their agreement is not independent evidence"
    return Figure(
        agreement.plot(),
        f"Each coloured column is a check, and a term passes if {', or if '.join(sorted(rules))}. "
        f"{limitations}. They say nothing about cause.",
    )


def list_titles(results: Sequence[Result]) -> list[str]:
    """Return each result's heading, numbered as in the agreement chart."""
    return deduplicate_names([result.report_title for result in results])


def build_sections(results: Sequence[Result]) -> list[Section]:
    """Return a section for each result."""
    sections = []
    for result, title in zip(results, list_titles(results), strict=True):
        summary = result.build_summary()
        tables = result.build_tables()
        if n_rows := len(summary.table):
            caption = result.report_table_caption
            if n_rows > MAX_TABLE_ROWS:
                caption += f" (the first {MAX_TABLE_ROWS} of {n_rows:,})"
            tables = [Table(caption, summary.table.head(MAX_TABLE_ROWS)), *tables]
        sections.append(Section(title, result.report_question, summary, result.build_figures(), tables))
    return sections
