"""The verdict columns of several results: their names, their votes, and their cells as text."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from stabviz.results.verdicts import PERCENT_FORMAT, VerdictColumn, describe_false_positives, format_percent

VOTES = {"above noise": 1.0, "selected": 1.0, "borderline": 0.5, "within noise": 0.0, "left out": 0.0}


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Return `names`, with "(1)", "(2)" and so on after any that occurs more than once."""
    counts = Counter[str]()
    numbered = []
    for name in names:
        counts[name] += 1
        numbered.append(f"{name} ({counts[name]})" if names.count(name) > 1 else name)
    return numbered


def has_votes(column: VerdictColumn) -> bool:
    """Return whether `column` judges any term."""
    return bool(column.cells["verdict"].isin(VOTES).any())


def list_voting_methods(columns: Sequence[VerdictColumn]) -> list[str]:
    """Return the names of the methods that judge any term."""
    return list(dict.fromkeys(column.method_name for column in columns if has_votes(column)))


def collect_field(columns: Sequence[VerdictColumn], field: str) -> pd.DataFrame:
    """Return one `field` of the cells, with a row for each term and a column for each heading."""
    return pd.DataFrame({column.heading: column.cells[field] for column in columns})


def collect_probabilities(columns: Sequence[VerdictColumn]) -> pd.DataFrame:
    """Return `collect_field` of the judged values, for the columns whose values are probabilities."""
    headings = [column.heading for column in columns if column.number_format == PERCENT_FORMAT]
    return collect_field(columns, "judged")[headings]


def count_judged_terms(columns: Sequence[VerdictColumn]) -> int:
    """Return the largest number of terms that any column compares with a baseline."""
    return max(int(column.cells["baseline_upper"].count()) for column in columns)


def describe_abstentions(columns: Sequence[VerdictColumn]) -> list[str]:
    """Return a sentence on the methods that have no vote, if there are any."""
    reasons = {
        column.method_name: "no model selected" if column.is_indicator else "no noise baseline"
        for column in columns
        if not has_votes(column) and (column.cells["verdict"] == "not judged").any()
    }
    listing = ", ".join(f"{name} ({reason})" for name, reason in reasons.items())
    return [f"Without a vote: {listing}."] if reasons else []


def describe_multiplicity(columns: Sequence[VerdictColumn]) -> list[str]:
    """Return a sentence on the expected number of false positives in a method, if there are many terms."""
    return describe_false_positives(count_judged_terms(columns), " in any one method")


def format_value(column: VerdictColumn, value: float, round_extremes: bool = True) -> str:
    """Return a `value` of `column` as text. Unless `round_extremes`, 0% and 100% are exact."""
    if column.is_indicator:
        return "no pick" if np.isnan(value) else "in" if value else "out"
    if np.isnan(value):
        return ""
    if column.number_format != PERCENT_FORMAT:
        return format(value, column.number_format)
    if not round_extremes and 0 < min(value, 1 - value) <= 0.005:
        return "<1%" if value < 0.5 else ">99%"
    return format_percent(value)


def format_chart_cells(column: VerdictColumn) -> pd.DataFrame:
    """Return the cells for the agreement chart: each judged value and its noise limit, as text."""
    cells = column.cells
    # A verdict would look arbitrary between two values that are both rounded to 100%.
    round_extremes = cells["judged"].round(2) != cells["baseline_upper"].round(2)

    def format_field(field: str) -> pd.Series:
        pairs = zip(cells[field], round_extremes, strict=True)
        return pd.Series([format_value(column, *pair) for pair in pairs], cells.index)

    marks = np.where((cells["judged"] - cells["value"]).abs() > 0, column.judged_mark, "")
    fields = {
        "method": column.heading,
        "figure": (format_field("judged") + marks).mask(cells["verdict"] == "forced", "forced"),
        "limit": format_field("baseline_upper").where(cells["baseline_upper"].notna(), ""),
        "verdict": cells["verdict"],
    }
    return pd.DataFrame(fields).rename_axis("term").reset_index()
