"""Joint inclusion probabilities of pairs of terms, and the pairs whose selections are substitutes."""

import numpy as np
import pandas as pd

from stabviz.inference.correlations import compute_term_correlations
from stabviz.inference.selection_record import BaselineComparison, SelectionRecord
from stabviz.inputs.model import Design
from stabviz.resampling import limit_blas_threads
from stabviz.utils.arrays import FloatArray, IndexArray

_MAX_TERMS = 1_000
# Two terms are substitutes if at least one is nearly always selected, clearly more often than either alone,
# and selecting one makes the other less likely by more than Monte Carlo error. This describes the selections
# only: the two variables need not be correlated in the data.
_MIN_EITHER = 0.75
_MIN_GAIN = 0.15
_MAX_ASSOCIATION = -0.3
_MIN_STANDARD_ERRORS = 3
# The upper limit of a noise term's probability at AIC. It replaces a baseline that was not computed.
_DEFAULT_BASELINE_UPPER = 0.75


def build_pair_table(
    design: Design,
    record: SelectionRecord,
    comparison: BaselineComparison | None,
    penalty: float,
    terms: IndexArray | None = None,
) -> pd.DataFrame:
    """Return a row for each pair of the ascending indices `terms`; by default, of the most selected terms."""
    if terms is None:
        terms = _find_most_selected(record.compute_probabilities(np.array([penalty]))[0])
    table = _compute_joint_inclusion(design, record, comparison, penalty, terms)
    with limit_blas_threads():
        correlations = compute_term_correlations(design, terms)[np.triu_indices(len(terms), 1)]
    table.insert(table.shape[1] - 1, "correlation", correlations)
    return table


def find_substitute_pairs(
    design: Design, record: SelectionRecord, comparison: BaselineComparison | None, penalty: float
) -> pd.DataFrame:
    """Return the pairs with ``splits_vote``, the most negative association first, without correlations."""
    probability = record.compute_probabilities(np.array([penalty]))[0]
    terms = _find_most_selected(probability)
    candidates = terms[np.abs(probability[terms] - 0.5) < 0.51 - _MIN_GAIN]
    table = _compute_joint_inclusion(design, record, comparison, penalty, candidates)
    return table[table["splits_vote"]].sort_values("association", kind="stable")


def _find_most_selected(probability: FloatArray) -> IndexArray:
    """Return the ascending indices of the `_MAX_TERMS` terms with the largest `probability`."""
    return np.sort(np.argsort(-probability, kind="stable")[:_MAX_TERMS])


def _compute_joint_inclusion(
    design: Design,
    record: SelectionRecord,
    comparison: BaselineComparison | None,
    penalty: float,
    terms: IndexArray,
) -> pd.DataFrame:
    """Return the table of `build_pair_table` without its ``correlation`` column."""
    # Single precision is exact for counts up to 16 million.
    mask = record.get_inclusion_mask(penalty, terms).astype(np.float32)
    counts = (mask.T @ mask).astype(float)
    n_kept = len(mask)
    first, second = np.triu_indices(len(terms), 1)
    n_first = counts[first, first]
    n_second = counts[second, second]
    n_both = counts[first, second]
    n_either = n_first + n_second - n_both
    scale = np.sqrt(n_first * (n_kept - n_first) * n_second * (n_kept - n_second))
    association = (n_kept * n_both - n_first * n_second) / np.where(scale > 0, scale, np.nan)

    penalties = np.array([penalty])
    judged = record.compute_probabilities(penalties)
    upper = np.full_like(judged, _DEFAULT_BASELINE_UPPER)
    if comparison is not None:
        judged, upper = comparison(penalties, judged)
    judged = judged[0, terms]
    upper = upper[0, terms]
    # There are many pairs, so each must exceed two noise terms that are both at their upper limits.
    either_upper = 1 - (1 - upper[first]) * (1 - upper[second])
    above_baseline = np.minimum(n_either / n_kept, judged[first] + judged[second]) > either_upper
    names = pd.array(design.term_names, dtype="str")
    return pd.DataFrame(
        {
            "first": names.take(terms[first]),
            "second": names.take(terms[second]),
            "penalty": np.full(len(first), penalty),
            "both": n_both / n_kept,
            "either": n_either / n_kept,
            "expected": n_first * n_second / n_kept**2,
            "association": association,
            "splits_vote": above_baseline
            & (n_either / n_kept >= _MIN_EITHER)
            & ((n_either - np.maximum(n_first, n_second)) / n_kept >= _MIN_GAIN)
            & (association <= min(_MAX_ASSOCIATION, -_MIN_STANDARD_ERRORS / np.sqrt(n_kept))),
        }
    )
