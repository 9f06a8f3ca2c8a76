"""The report's text for a `compare` result."""

from collections.abc import Sequence

import pandas as pd

from stabviz.results.content import Finding
from stabviz.results.descriptions import join_names

CAPTION = (
    "Each candidate is set against the best on the same held-out rows, with selection repeated in every "
    "fold. One whose interval reaches zero is not clearly worse."
)


def describe_procedure(candidates: Sequence[str], scheme: str) -> str:
    """Return the sentence for the methods paragraph."""
    return (
        f"The predictions of {join_names(candidates)} were compared on held-out rows ({scheme}), "
        "with any selection repeated inside each fold."
    )


def build_best_candidate_finding(ranking: pd.DataFrame) -> Finding:
    """Return the finding on `ranking`, which is `CompareResult.summary` of one metric."""
    claim = f"The candidate “{ranking['candidate'].iloc[0]}” predicts held-out rows best."
    others = ranking[1:]
    if not others["clearly_worse"].count():
        return Finding(claim)
    comparable = others["candidate"][~others["clearly_worse"].fillna(True)]
    if comparable.empty:
        return Finding(claim, "The others that ran are clearly worse.")
    return Finding(claim, f"Not clearly worse: {join_names(comparable)}.")
