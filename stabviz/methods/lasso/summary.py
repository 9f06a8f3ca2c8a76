"""The sentences in the printed result of `bootstrap_lasso`."""

import numpy as np

from stabviz.inputs.model import Design
from stabviz.inputs.rank import find_duplicate_columns
from stabviz.methods.common.selection_result import SelectionResult
from stabviz.methods.lasso.validation import RULES
from stabviz.results.summary import Terms
from stabviz.results.verdicts import (
    describe_false_positives,
)
from stabviz.utils.arrays import FloatArray
from stabviz.utils.formatting import format_terms


def describe_top_model(rule: str, terms: Terms, probability: float) -> str:
    """Return the sentence on the most frequent model at the penalty that `rule` names."""
    if probability < 0.05:
        return f"No single model at {rule} is selected in 5% of resamples."
    names = format_terms(terms, empty="no terms")
    return f"Most frequent model at {rule} ({probability:.0%} of resamples): {names}."


def describe_evidence(result: SelectionResult) -> list[str]:
    """Return a sentence if no term is above the baseline, or else if several could be by chance."""
    tables = [result.inclusion(rule) for rule in RULES]
    if not any((table["above_baseline"] & ~table["borderline"]).any() for table in tables):
        return ["Nothing stands above noise."]
    remedy = "To limit false selections, use stable_terms() with resampling='halves'."
    return [f"{caution} {remedy}" for caution in describe_expected_false_positives(result)]


def describe_expected_false_positives(result: SelectionResult) -> list[str]:
    """Return a sentence on how many terms pass by chance, if that is more than one or two."""
    n_judged = len(result.design.terms) - len(result.settings.force_in)
    return describe_false_positives(n_judged) if result.settings.redundant else []


def describe_duplicate_columns(design: Design, working_columns: FloatArray) -> list[str]:
    """Name the columns that repeat another, since the lasso's choice between them means nothing."""
    names = design.columns
    # A constant column has no working column, and duplicates nothing.
    varying = np.flatnonzero(working_columns[design.intercept :].any(axis=1))
    groups = (
        find_duplicate_columns(working_columns[design.intercept + varying].T, False) if len(varying) else []
    )
    pairs = [" = ".join(names[column] for column in varying[group]) for group in groups]
    if not pairs:
        return []
    return [
        f"Identical up to units: {format_terms(pairs, 5)}. The lasso cannot tell copies apart, so read "
        f"them as one."
    ]
