"""The model that each resample selects at one penalty, fitted to that resample."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stabviz.fitting.estimates import convert_to_estimates, evaluate_on_resamples
from stabviz.fitting.model_fitter import ModelFitter
from stabviz.inference.prediction import encode_prediction_rows
from stabviz.inputs.model import Design
from stabviz.resampling import Resampler, limit_blas_threads
from stabviz.search.selection_intervals import SelectionIntervals
from stabviz.utils.arrays import FloatArray, IndexArray, PackedModels


@dataclass(frozen=True, eq=False)
class ResampleFits:
    """The coefficients of each kept resample's selected model, in the user's units.

    Rows are in the order of ``SelectionRecord.resample_indices``. A coefficient is NaN if the fit failed,
    or if the resample gives no weight to the rows that identify it.

    Attributes
    ----------
    intercepts : float array, shape (n_kept,)
        Zero for a design without an intercept. In `vis`, a resample's intercept is NaN whenever any of its
        slopes is NaN (unidentified), even if the intercept does not depend on that slope. All of that
        resample's predictions are then NaN.
    columns : int array, shape (n_stored,)
        Ascending indices in ``design.columns``. Every other column's coefficient is zero in every resample.
    coefficients : float array, shape (n_kept, n_stored)
        Zero where the column is not in the resample's model. Under separation they are the solver's last
        iterate, which is finite and so gives predictions.
    is_infinite : bool array, shape (n_kept, n_stored)
        True where the maximum likelihood estimate is infinite (separation).
    """

    design: Design
    penalty: float
    intercepts: FloatArray
    columns: IndexArray
    coefficients: FloatArray
    is_infinite: NDArray[np.bool_]

    @property
    def estimates(self) -> FloatArray:
        """`coefficients`, with a signed infinity where `is_infinite`."""
        return np.where(self.is_infinite, np.copysign(np.inf, self.coefficients), self.coefficients)

    def predict(self, new_data: Any = None, *, offset: Any = None, exposure: Any = None) -> FloatArray:
        """Return each resample's predicted mean response, shape (n_kept, n_rows).

        Parameters
        ----------
        new_data
            Rows in the user's original columns. By default, the rows that were fitted.
        offset, exposure
            A number, a column name, a Series or an array. By default, the model's own.
        """
        X, total_offset = encode_prediction_rows(self.design, new_data, offset, exposure)
        return self.design.family.compute_mean(self.compute_linear_predictors(X, total_offset))

    def compute_linear_predictors(self, X: FloatArray, offset: FloatArray | None = None) -> FloatArray:
        """Return the linear predictors, shape (n_kept, n_rows); NaN where one needs a missing coefficient.

        Parameters
        ----------
        X : float array, shape (n_rows, n_columns)
            Rows in the columns of ``design.X``.
        offset : float array, shape (n_rows,)
            Includes any log exposure.
        """
        values = X[:, self.columns].T
        is_missing = np.isnan(self.coefficients)
        with limit_blas_threads():
            predictors = self.intercepts[:, None] + np.where(is_missing, 0.0, self.coefficients) @ values
        if is_missing.any():
            predictors[is_missing @ (values != 0)] = np.nan
        return predictors if offset is None else predictors + offset


def collect_sparse_fits(
    design: Design, penalty: float, solutions: Iterable[tuple[float, FloatArray]]
) -> ResampleFits:
    """Return the fits of a penalised method, storing only the columns that some resample uses.

    `solutions` yields each kept resample's intercept and its finite coefficients of all ``design.columns``.
    """
    intercepts = []
    supports = []
    nonzero_values = []
    for intercept, solution in solutions:
        intercepts.append(intercept)
        supports.append(np.flatnonzero(solution))
        nonzero_values.append(solution[supports[-1]])
    columns = np.unique(np.concatenate(supports))
    coefficients = np.zeros((len(supports), len(columns)))
    for row, support, values in zip(coefficients, supports, nonzero_values, strict=True):
        row[np.searchsorted(columns, support)] = values
    is_infinite = np.zeros(coefficients.shape, bool)
    return ResampleFits(design, penalty, np.array(intercepts), columns, coefficients, is_infinite)


def fit_selected_subsets(
    design: Design,
    penalty: float,
    intervals: SelectionIntervals,
    fitter: ModelFitter,
    resampler: Resampler,
    *,
    n_jobs: int | None,
    progress: bool | None,
) -> ResampleFits:
    """Fit, under each resample's weights, the subset that `intervals` give it at `penalty`."""
    selected = intervals.contains_penalty(penalty)
    models = intervals.model[selected]
    fits = evaluate_on_resamples(
        _fit_batch, fitter, models, resampler, intervals.resample[selected], n_jobs, progress
    )
    n_columns = len(design.columns)
    estimates = fits[:, :n_columns]
    iterates = fits[:, n_columns:]
    is_infinite = np.isinf(estimates)
    coefficients = np.where(is_infinite, iterates[:, int(design.intercept) :], estimates)
    intercepts = np.zeros(len(fits))
    if design.intercept:
        intercepts = np.where(np.isnan(estimates).any(axis=1), np.nan, iterates[:, 0])
    return ResampleFits(design, penalty, intercepts, np.arange(n_columns), coefficients, is_infinite)


def _fit_batch(fitter: ModelFitter, models: PackedModels, weights: FloatArray) -> FloatArray:
    """Return a row for each of `models`, fitted under the same row of `weights`.

    It has the estimates of ``Design.columns``, then the solver's last iterate with any intercept first.
    """
    coefficients, curvatures = fitter.fit_working_coefficients(models, weights)
    estimates = convert_to_estimates(fitter, models, weights, coefficients, curvatures)
    iterates = fitter.convert_to_response_scale(coefficients) @ fitter.problem.transform.T
    return np.hstack([estimates, iterates])
