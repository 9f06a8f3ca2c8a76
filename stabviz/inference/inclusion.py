"""The table of inclusion probabilities and their verdicts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stabviz.inference.selection_record import BaselineComparison, SelectionRecord
from stabviz.utils.arrays import FloatArray


def build_inclusion_table(
    term_names: Sequence[str],
    record: SelectionRecord,
    comparison: BaselineComparison | None,
    penalties: FloatArray,
) -> pd.DataFrame:
    """Return a row for each of the ascending `penalties` and each term. Verdicts need a `comparison`."""
    probability = record.compute_probabilities(penalties)
    if comparison is None:
        judged = probability
        upper = np.full_like(probability, np.nan)
    else:
        judged, upper = comparison(penalties, probability)
    n_kept = len(record.resample_indices)
    n_terms = len(term_names)
    midpoint = (judged + upper) / 2
    borderline = np.abs(judged - upper) < 2 * np.sqrt(midpoint * (1 - midpoint) / n_kept)
    borderline &= (judged > 0) & (judged < 1)  # If all resamples agree, the Monte Carlo error is zero.
    above_baseline = pd.arrays.BooleanArray((judged > upper + 1e-12).ravel(), np.isnan(upper).ravel())
    return pd.DataFrame(
        {
            "term": pd.array(term_names, dtype="str").take(np.tile(np.arange(n_terms), len(penalties))),
            "penalty": np.repeat(penalties, n_terms),
            "probability": probability.ravel(),
            "mc_error": np.sqrt(probability * (1 - probability) / n_kept).ravel(),
            "baseline_upper": upper.ravel(),
            "above_baseline": above_baseline,
            "borderline": borderline.ravel(),
            "judged_probability": judged.ravel(),
        }
    )
