"""Stability selection: a threshold on half-sample inclusion that bounds the expected false selections."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stabviz.methods.common.selection_result import SelectionResult
from stabviz.methods.lasso.record import GridRecord
from stabviz.results.summary import Printable, Summary
from stabviz.utils.arrays import FloatArray
from stabviz.utils.formatting import format_terms
from stabviz.utils.validation import check_choice, is_number

BOUNDS = {"unimodal": "Shah and Samworth's unimodal", "meinshausen-buhlmann": "Meinshausen and Bühlmann's"}
_DEFAULT_THRESHOLD = 0.75


@dataclass(frozen=True, eq=False, repr=False)
class StableTerms(Printable):
    """The terms that stability selection keeps. `LassoResult.stable_terms` makes it.

    Attributes
    ----------
    terms
        In the design's order. Forced terms are not candidates, and are not listed.
    threshold
        The fraction of half-samples that must select a term.
    penalty_range
        The smallest and the largest penalty used.
    q
        The limit on the average number of terms that a half-sample selects in that range.
    expected_false, bound
        As they were asked for.
    """

    terms: tuple[str, ...]
    threshold: float
    penalty_range: tuple[float, float]
    q: float
    expected_false: float
    bound: str
    _table: pd.DataFrame

    def table(self) -> pd.DataFrame:
        """Return each candidate ``term``, its ``probability`` in the range, and whether it is ``stable``."""
        return self._table.copy()

    def build_summary(self) -> Summary:
        low, high = self.penalty_range
        setting = [
            f"Expected false selections: at most {self.expected_false:g}, by {BOUNDS[self.bound]} bound.",
            f"Penalties {low:.3g} to {high:.3g}, where a half-sample selects at most {self.q:.1f} of "
            f"{len(self._table):,} terms on average. Threshold {self.threshold:.0%}.",
        ]
        sorted_table = self._table.sort_values("probability", ascending=False, kind="stable")
        probabilities = [
            f"{row.probability:.0%}{' *' if row.stable else '  '}" for row in sorted_table.itertuples()
        ]
        table = pd.DataFrame({"term": sorted_table["term"], "selected": probabilities})
        findings = [f"Stable terms: {format_terms(self.terms, 30)}."]
        # The probabilities sum to at most q.
        if len(self.terms) >= math.floor(self.q / self.threshold):
            findings.append(
                "The bound allows no more terms, however strong they are. With few candidates, "
                "read inclusion() instead."
            )
        return Summary("Stability selection", setting, findings, table)


def _compute_bound_factor(thresholds: FloatArray, bound: str, n_pairs: int) -> FloatArray:
    """Return what multiplies q² / p to bound the expected false selections at each threshold."""
    if bound != "unimodal":
        return 1 / (2 * thresholds - 1)
    step = 1 / (2 * n_pairs)
    high = 4 * (1 - thresholds + step) / (1 + 2 * step)
    return np.where(thresholds <= 0.75, 1 / (2 * (2 * thresholds - 1 - step)), high)


def find_threshold(q: float, n_terms: int, expected_false: float, bound: str, n_pairs: int) -> float | None:
    """Return the lowest threshold whose bound is below `expected_false`, or None if there is none."""
    if bound != "unimodal":
        threshold = (1 + q**2 / (n_terms * expected_false)) / 2
        return threshold if threshold <= 1 else None
    thresholds = np.arange(n_pairs + 2, 2 * n_pairs + 1) / (2 * n_pairs)
    selection_rate = q / n_terms
    is_valid = thresholds > 0.5 + min(selection_rate**2, 1 / (2 * n_pairs) + 0.75 * selection_rate**2)
    meets_bound = _compute_bound_factor(thresholds, bound, n_pairs) * q * selection_rate < expected_false * (
        1 - 1e-12
    )
    usable = thresholds[is_valid & meets_bound & (selection_rate <= 3**-0.5)]
    return float(usable[0]) if len(usable) else None


def _choose_default_q(n_terms: int, expected_false: float, bound: str, n_pairs: int) -> float:
    """Return the largest q for which the bound holds at the default threshold of 75%."""
    default_threshold = max(math.floor(2 * n_pairs * _DEFAULT_THRESHOLD), n_pairs + 2) / (2 * n_pairs)
    factor = _compute_bound_factor(
        np.array(default_threshold if bound == "unimodal" else _DEFAULT_THRESHOLD), bound, n_pairs
    )
    return min(math.sqrt(expected_false * n_terms / factor) * (1 - 1e-9), n_terms / 2)


def _check_positive(argument: str, value: Any) -> float:
    if is_number(value) and value > 0:
        return float(value)
    raise ValueError(f"{argument} must be a number above 0; got {value!r}.")


def find_stable_terms(
    result: SelectionResult, record: GridRecord, expected_false: float, bound: str, q: float | None
) -> StableTerms:
    """Return the stable terms of a lasso `result`, whose paths are in `record`."""
    expected_false = _check_positive("expected_false", expected_false)
    bound = check_choice("bound", bound, BOUNDS)
    if result.settings.resampling != "halves":
        raise ValueError(
            "The false-selection bounds hold only for complementary half-samples, and this result has "
            f"{result.format_resamples()}. Run bootstrap_lasso again with resampling='halves'."
        )
    names = np.array(result.design.term_names, object)
    is_candidate = ~pd.Index(names).isin(result.settings.force_in)
    n_terms = int(is_candidate.sum())
    n_halves = result.settings.n_resamples
    n_pairs = n_halves // 2
    if not n_terms or n_pairs < 2:
        raise ValueError("Stability selection needs a term that is not forced, and n_resamples of 4 or more.")
    q = _choose_default_q(n_terms, expected_false, bound, n_pairs) if q is None else _check_positive("q", q)
    threshold = find_threshold(q, n_terms, expected_false, bound, n_pairs)
    if threshold is None:
        raise ValueError(
            f"With q={q:g} of {n_terms:,} terms, no threshold keeps the expected false selections below "
            f"{expected_false:g}. Lower q, or raise expected_false."
        )
    term, enter = record.selections.find_first_entries()
    # A half-sample whose fit failed has selected nothing, which keeps the pairs whole and the bound true.
    mean_sizes = np.bincount(enter[is_candidate[term]], minlength=len(record.penalties)).cumsum() / n_halves
    if not (n_used := np.count_nonzero(mean_sizes <= q)):
        raise ValueError(
            f"At the largest penalty a half-sample already selects {mean_sizes[0]:.3g} terms on average, and "
            f"the bound allows {q:.3g}. Run bootstrap_lasso with larger penalties, or raise expected_false."
        )
    probabilities = (np.bincount(term[enter < n_used], minlength=len(names)) / n_halves)[is_candidate]
    table = pd.DataFrame(
        {"term": names[is_candidate], "probability": probabilities, "stable": probabilities >= threshold}
    )
    penalty_range = float(record.penalties[n_used - 1]), float(record.penalties[0])
    return StableTerms(
        tuple(names[is_candidate][probabilities >= threshold]),
        threshold,
        penalty_range,
        q,
        expected_false,
        bound,
        table,
    )
