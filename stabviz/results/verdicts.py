"""Verdicts on terms: as columns for `agreement`, and as marks and sentences in printed results."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from stabviz.utils.formatting import format_terms

NO_BASELINE = "This result has no baseline. Run it again without redundant=False."
PERCENT_FORMAT = ".0%"
# The inclusion charts use the single dagger, for a borderline value.
PARENT_MARK = "‡"
# From this number of judged terms, results state the expected number of false positives.
_MIN_TERMS_FOR_FALSE_POSITIVE_NOTE = 40


class VerdictColumn(NamedTuple):
    """One method's verdicts at one penalty.

    Attributes
    ----------
    method_name, penalty_name
        The heading's two parts. `penalty_name` is empty for a method without penalties.
    cells
        A row for each term, with ``value``, ``judged``, ``baseline_upper`` and ``verdict`` as
        `AgreementResult.verdicts` defines them.
    number_format
        The format specification of the values; empty if they are 1 for selected and 0 for not.
    judged_mark
        Appended to a ``judged`` value that differs from ``value``; empty if that holds for every term.
    """

    method_name: str
    penalty_name: str
    cells: pd.DataFrame
    number_format: str = PERCENT_FORMAT
    judged_mark: str = PARENT_MARK

    @property
    def heading(self) -> str:
        """The method's name with the penalty's."""
        return f"{self.method_name} {self.penalty_name}".strip()

    @property
    def is_indicator(self) -> bool:
        """Whether the values only say which terms one model includes, so that there is no baseline."""
        return not self.number_format


def build_verdict_cells(table: pd.DataFrame, value_column: str, force_in: Sequence[str]) -> pd.DataFrame:
    """Return `VerdictColumn.cells` for an inclusion or importance `table`."""
    conditions = {
        "forced": table["term"].isin(force_in),
        "not judged": table["above_baseline"].isna(),
        "borderline": table["borderline"],
        "above noise": table["above_baseline"].fillna(False).astype(bool),
    }
    return pd.DataFrame(
        {
            "value": table[value_column],
            "judged": table[f"judged_{value_column}"],
            "baseline_upper": table["baseline_upper"],
            "verdict": np.select(list(conditions.values()), list(conditions), "within noise"),
        }
    )


def format_percent(probability: float) -> str:
    """Return `probability` as a whole percentage. Halves are rounded up, as in the charts."""
    return f"{np.floor(100 * probability + 0.5):.0f}%"


def format_verdicts(
    table: pd.DataFrame,
    qualifier: str = "",
    value_column: str = "probability",
    number_format: str = PERCENT_FORMAT,
) -> tuple[str, list[str]]:
    """Return the sentence on which terms of `table` are above the baseline, and each value with its mark.

    `qualifier`, such as " at AIC", follows the sentence's first words.
    """
    is_above = table["above_baseline"].fillna(False).to_numpy(bool)
    is_borderline = table["borderline"].to_numpy()
    above_terms = format_terms(table["term"][is_above & ~is_borderline], empty="no term")
    sentence = f"Above noise{qualifier}: {above_terms}."
    if is_borderline.any():
        sentence += f" Borderline: {format_terms(table['term'][is_borderline])}."
    marks = np.where(is_borderline, " ~", np.where(is_above, " *", "  "))
    cells = [
        (format_percent(value) if number_format == PERCENT_FORMAT else format(value, number_format)) + mark
        for value, mark in zip(table[value_column], marks, strict=True)
    ]
    return sentence, cells


def describe_false_positives(n_judged: int, qualifier: str = "") -> list[str]:
    """Return a sentence on the expected number of false positives, if that is about two or more."""
    if n_judged < _MIN_TERMS_FOR_FALSE_POSITIVE_NOTE:
        return []
    expected = f"about {round(0.05 * n_judged):,} would be above noise by chance{qualifier}"
    return [f"If none of the {n_judged:,} terms mattered, {expected}."]


def format_verdict_legend(baseline_range: str) -> str:
    """Return the note that explains the marks of `format_verdicts`, and quotes `baseline_range`."""
    return f"* above its own noise limit, ~ borderline. Plain noise typically reaches {baseline_range}."
