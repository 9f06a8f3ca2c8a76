"""One model's estimates on the original data, with standard errors of the design's covariance type."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stabviz.fitting.estimates import estimate_coefficients
from stabviz.fitting.factory import create_fitter
from stabviz.fitting.orthogonal_design import build_full_model, build_orthogonal_design
from stabviz.fitting.refit import refit
from stabviz.inputs.model import Design, Term
from stabviz.inputs.rank import find_independent_columns
from stabviz.utils.arrays import FloatArray
from stabviz.utils.process_state import capture_warnings

_MAX_COLUMNS = 1_000


def fit_fixed_model(design: Design, terms: Sequence[int]) -> tuple[FloatArray, FloatArray]:
    """Return the estimates and standard errors in the model of `terms`, each of shape (n_columns,).

    Outside the model they are zero and NaN. Both are NaN where there is no finite, unique estimate.
    """
    columns = [column for term in terms for column in design.terms[term].columns]
    estimates = np.zeros(len(design.columns))
    standard_errors = np.full(len(design.columns), np.nan)
    estimates[columns] = np.nan
    if (
        0 < len(columns) <= min(_MAX_COLUMNS, design.n_obs - design.intercept - 1)
        and find_independent_columns(design.X, columns, design.intercept) == columns
    ):
        names = tuple(map(str, columns))
        single_term = Term("all", range(len(columns)))
        estimates[columns], standard_errors[columns] = _fit_single_term(
            replace(design, X=design.X[:, columns], columns=names, terms=(single_term,))
        )
    return estimates, standard_errors


def _fit_single_term(design: Design) -> tuple[FloatArray, FloatArray]:
    """Fit a design of one term, whose working columns are therefore orthonormal.

    The estimates are the fitter's. statsmodels supplies only the covariance, so that every ``cov_type`` has
    the standard errors that `refit` reports.
    """
    problem = build_orthogonal_design(design)
    n_intercepts = int(design.intercept)
    # The estimates need no dispersion, whereas a quasi family's fitter requires one.
    fitter = create_fitter(design, replace(problem, family=design.family.drop_quasi_dispersion()))
    estimates = estimate_coefficients(fitter, build_full_model(problem), np.ones((1, len(problem.rows.y))))[0]
    is_finite = np.isfinite(estimates)
    standard_errors = np.full(len(estimates), np.nan)
    if is_finite.any():
        # statsmodels is given the working columns, since it loses digits on columns of very different units.
        transform = problem.transform[n_intercepts:, n_intercepts:] * np.sqrt(problem.rows.weights.sum())
        working_design = replace(design, X=(design.X - n_intercepts * design.X.mean(axis=0)) @ transform)
        with capture_warnings():  # The table reports separation as missing estimates.
            fit = refit(working_design, ["all"])
            covariance = np.asarray(fit.cov_params())[n_intercepts:, n_intercepts:]
            if getattr(fit, "converged", True):
                standard_errors = np.sqrt(np.sum(transform @ covariance * transform, axis=1))
    return np.where(is_finite, estimates, np.nan), np.where(is_finite, standard_errors, np.nan)
