"""The coefficient stability table of Heinze, Wallisch and Dunkler (2018)."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.inference.resample_fits import ResampleFits
from stabviz.inference.selection_record import SelectionRecord
from stabviz.utils.arrays import FloatArray, IndexArray

_ESTIMATE_COLUMNS = ("full", "selected", "penalised", "median", "lower", "upper")


def build_coefficient_table(
    record: SelectionRecord,
    fits: ResampleFits,
    *,
    full_fit: tuple[FloatArray, FloatArray],
    selected_fit: tuple[FloatArray, FloatArray],
    penalised: FloatArray | None,
    exponentiate: bool,
) -> pd.DataFrame:
    """Return a row for each column of the design, at the penalty of `fits`.

    Parameters
    ----------
    full_fit, selected_fit : two float arrays, shape (n_columns,)
        The estimates and standard errors of the full and of the selected model, on the original data.
    penalised : float array, shape (n_columns,)
        The method's estimates on the original data, if it shrinks them.
    """
    design = fits.design
    column_terms = np.repeat(np.arange(len(design.terms)), [len(term.columns) for term in design.terms])
    full, full_se = full_fit
    selected, selected_se = selected_fit
    table = pd.DataFrame(
        {
            "column": pd.array(design.columns, dtype="str"),
            "term": pd.array(design.term_names, dtype="str").take(column_terms),
            "penalty": fits.penalty,
            "probability": record.compute_probabilities(np.array([fits.penalty]))[0, column_terms],
            "full": full,
            "full_se": full_se,
            "selected": selected,
            "selected_se": selected_se,
        }
    )
    if penalised is not None:
        table["penalised"] = penalised

    stored = fits.columns
    mask = record.get_inclusion_mask(fits.penalty, column_terms[stored])
    zeros = np.zeros((1, len(column_terms)))
    with np.errstate(divide="ignore", invalid="ignore"):
        # The columns that `fits` does not store are zero in every resample, so one row represents them.
        statistics = _summarise_estimates(zeros, zeros.astype(bool), full, full_se)
        for name, values in _summarise_estimates(fits.estimates, mask, full[stored], full_se[stored]).items():
            statistics[name][stored] = values
    table = table.assign(**statistics)
    if exponentiate:
        with np.errstate(over="ignore"):
            table = table.assign(**{name: np.exp(table[name]) for name in _ESTIMATE_COLUMNS if name in table})
    return table


def _summarise_estimates(
    estimates: FloatArray, inclusion_mask: NDArray[np.bool_], full: FloatArray, full_se: FloatArray
) -> dict[str, NDArray]:
    """Return statistics of each column. Infinite estimates count in percentiles, but not in means.

    Parameters
    ----------
    estimates, inclusion_mask : arrays, shape (n_kept, n_columns)
        Each resample's estimates, and whether it selects the column's term.
    full, full_se : float arrays, shape (n_columns,)
        The full model's estimates and standard errors.
    """
    is_present = ~np.isnan(estimates)
    is_finite = np.isfinite(estimates)
    n_present = np.count_nonzero(is_present, axis=0)
    ordered = np.sort(estimates, axis=0)
    mean_square = np.sum((estimates - full) ** 2, axis=0, where=is_finite) / is_finite.sum(axis=0)
    is_averaged = is_finite & inclusion_mask
    conditional_mean = np.sum(estimates, axis=0, where=is_averaged) / is_averaged.sum(axis=0)
    n_positive = np.sum(inclusion_mask & (estimates > 0), axis=0)
    return {
        "median": _compute_quantile(ordered, n_present, 0.5),
        "lower": _compute_quantile(ordered, n_present, 0.025),
        "upper": _compute_quantile(ordered, n_present, 0.975),
        "p_positive": n_positive / np.sum(inclusion_mask & is_present, axis=0),
        "rmsd_ratio": np.sqrt(mean_square) / full_se,
        "conditional_bias": conditional_mean / full - 1,
        "n_not_finite": len(estimates) - is_finite.sum(axis=0),
    }


def _compute_quantile(ordered: FloatArray, n_present: IndexArray, probability: float) -> FloatArray:
    """Return a quantile of the first `n_present` values in each sorted column of `ordered`.

    It interpolates linearly, as `numpy.quantile` does, but that gives NaN next to an infinite value.
    """
    index = probability * np.maximum(n_present - 1, 0)
    columns = np.arange(len(n_present))
    low = ordered[np.floor(index).astype(int), columns]
    high = ordered[np.ceil(index).astype(int), columns]
    return np.where(np.isinf(low), low, low + index % 1 * np.where(index % 1 > 0, high - low, 0))
