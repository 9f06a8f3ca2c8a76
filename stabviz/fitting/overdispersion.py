"""The test for counts that vary more than their family allows."""

import numpy as np

from stabviz.exceptions import Message, OverdispersionWarning
from stabviz.fitting.glm_fitter import GlmFitter
from stabviz.fitting.model_fitter import ModelFitter
from stabviz.inputs.model import Design
from stabviz.inputs.observations import Observations
from stabviz.utils.arrays import FloatArray


def can_be_overdispersed(design: Design) -> bool:
    """Return whether the response is counts whose family fixes their variance. A binary response is not."""
    return design.family.get_overdispersion_advice(design) is not None


def build_overdispersion_warnings(design: Design, fitter: ModelFitter) -> list[str]:
    """Return a warning if the counts vary clearly more around the full fit than their family allows."""
    if (
        not can_be_overdispersed(design)
        or not isinstance(fitter, GlmFitter)
        or fitter.full_coefficients is None
    ):
        return []
    predictor = fitter.glm.compute_predictor(fitter.full_coefficients)
    return build_overdispersion_warnings_for_predictor(
        design, fitter.problem.rows, predictor, len(fitter.full_coefficients)
    )


def build_overdispersion_warnings_for_predictor(
    design: Design, rows: Observations, predictor: FloatArray, n_coefficients: int
) -> list[str]:
    """Return a warning if the counts are overdispersed around the largest available fit.

    `predictor` is that fit's linear predictor for each of `rows`, and `n_coefficients` is its size.
    """
    family = design.family
    mean = np.empty(design.n_rows)
    mean[rows.source] = family.compute_mean(predictor)
    counts = np.ones(design.n_rows) if design.frequencies is None else design.frequencies
    precision = design.weights * (1 if design.trials is None else design.trials)
    variance = np.maximum(family.unit_variance(mean), 1e-300)
    pearson = counts @ (precision * (design.y - mean) ** 2 / variance)
    residual_df = counts.sum() - n_coefficients
    # Small expected counts make the statistic more variable than a chi-squared.
    standard_error = np.sqrt(counts @ (2 + 1 / np.maximum(precision * variance, 0.01)))
    # One event at a tiny mean adds 1 / mean to the statistic, yet only repeated events show overdispersion.
    # Subtracting V'(mean) (y - mean) / V(mean), whose expectation is zero, removes that (Farrington, 1996).
    corrected = pearson - counts @ (family.unit_variance_derivative(mean) * (design.y - mean) / variance)
    if residual_df <= 0 or min(pearson, corrected) < max(
        1.25 * residual_df, residual_df + 3 * standard_error
    ):
        return []
    text = (
        f"The counts are overdispersed: the full fit's dispersion is {pearson / residual_df:.2f}, not 1, "
        f"so noise terms are selected too easily. Use {family.get_overdispersion_advice(design)}."
    )
    return [Message(text, OverdispersionWarning)]
