"""A statsmodels fit of some of a design's terms."""

import inspect
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
lazy from statsmodels.genmod.generalized_linear_model import GLM
lazy from statsmodels.regression.linear_model import OLS, WLS
lazy from statsmodels.tools.sm_exceptions import SingularMatrixWarning

from stabviz.families.base import Family
from stabviz.inputs.encoding import Encoder, is_record_list
from stabviz.inputs.frames import convert_to_frame
from stabviz.inputs.model import Design
from stabviz.inputs.offsets import OffsetSources
from stabviz.inputs.rank import find_independent_columns
from stabviz.inputs.statsmodels_internals import get_caches, unwrap_results
from stabviz.utils.arrays import FloatArray, IndexArray
from stabviz.utils.process_state import capture_warnings


def refit(design: Design, terms: Iterable[str]) -> Any:
    """Fit `terms`, with the design's rows, weights, offset and covariance type.

    Linear models give an OLS or WLS fit; other families, and any with an offset or frequencies, a GLM fit.
    Its parameters are "Intercept" and the design's column names. Its ``predict`` and ``get_prediction``
    take new rows in the user's original columns.
    """
    columns = design.find_columns(terms)
    if not columns and not design.intercept:
        raise ValueError("A model with no terms and no intercept has no coefficient to fit.")
    names = [design.columns[column] for column in columns]
    fit = _fit_columns(design, columns, names)
    results = unwrap_results(fit)
    if design.encoder is not None:
        reader = _NewRowReader(
            design.encoder.select_columns(columns),
            names,
            design.intercept,
            design.offset_sources,
            design.family,
        )
        # By default statsmodels matches a frame's columns to the parameters by position.
        for method in ("predict", "get_prediction"):
            setattr(results, method, partial(reader.call_method, results, method))
    results.remove_data = partial(_remove_data, results)
    return fit


@dataclass(frozen=True, eq=False)
class _NewRowReader:
    """All that a fit needs to predict new rows. It contains no training row."""

    encoder: Encoder
    column_names: list[str]
    intercept: bool
    offset_sources: OffsetSources
    family: Family

    def call_method(self, results: Any, method: str, exog: Any = None, *args: Any, **options: Any) -> Any:
        """Call a prediction `method` of statsmodels, with `exog` encoded and its offset filled in."""
        function = getattr(type(results), method)
        arguments = inspect.signature(function).bind(results, exog, *args, **options)
        supplied = {**arguments.arguments, **arguments.kwargs}
        if exog is None:
            # Unlike predict, get_prediction omits the offset of the training rows.
            offset = getattr(results.model, "offset", None)
            has_override = any(supplied.get(name) is not None for name in ("offset", "exposure"))
            if method == "get_prediction" and offset is not None and not has_override:
                arguments.arguments["offset"] = offset
            return function(*arguments.args, **arguments.kwargs)
        frame = None
        if supplied.get("transform", True) and not self._is_encoded(exog):
            frame = self.encoder.read_rows(exog)
            X = self.encoder.encode(frame, self.column_names)
            arguments.arguments["exog"] = _build_exog(X, self.column_names, self.intercept, frame.index)
        if self.offset_sources.parts:
            if frame is None:
                frame = convert_to_frame(exog if isinstance(exog, pd.DataFrame) else np.atleast_2d(exog))
            offset = self.offset_sources.compute_offset(
                frame, self.family, supplied.get("offset"), supplied.get("exposure")
            )
            call_arguments = arguments.arguments
            if "offset" not in arguments.signature.parameters:
                call_arguments = call_arguments.setdefault("kwargs", {})
            call_arguments.update(offset=offset, exposure=None)
        return function(*arguments.args, **arguments.kwargs)

    def _is_encoded(self, exog: Any) -> bool:
        """Return whether `exog` already has one column for each parameter."""
        names = ["Intercept", *self.column_names] if self.intercept else self.column_names
        if hasattr(exog, "columns"):
            return list(exog.columns) == names and (self.intercept or not {*names} & {*self.encoder.inputs})
        if isinstance(exog, Mapping | pd.Series) or is_record_list(exog):
            return False
        return np.ndim(exog) != 2 or np.shape(exog)[1] == len(names)


def _remove_data(results: Any) -> None:
    """Remove every value with one entry per row. The statsmodels method leaves several of them."""
    row_count = int(results.nobs)
    type(results).remove_data(results)
    model = results.model
    objects = [results, model, model.data, getattr(model, "family", model)]
    mappings: list[Any] = [*map(vars, objects), *get_caches(results), results.cov_kwds]
    parameter_shape = (len(results.params),)
    for mapping in mappings:
        for name, value in mapping.items():
            shape = getattr(value, "shape", ())
            if row_count in shape and shape not in (parameter_shape, 2 * parameter_shape):
                mapping[name] = None


def _fit_columns(design: Design, columns: list[int], names: list[str]) -> Any:
    """Fit the `columns` of ``design.X``, whose parameters get these `names`."""
    origin = design.origin
    index = None if origin is None else origin.positions if origin.labels is None else origin.labels
    exog = _build_exog(design.X[:, columns], names, design.intercept, index)
    endog: Any = pd.Series(np.array(design.y), index=exog.index, name=design.response)
    weights = np.array(design.weights)
    options: dict[str, Any] = {"cov_type": design.cov_type}
    if design.cov_type != "nonrobust":
        keywords = dict(design.cov_options)
        options |= {"use_t": keywords.pop("use_t", None), "cov_kwds": keywords}
        if design.cov_type.lower().startswith("cluster"):
            keywords["groups"] = np.array(design.clusters)

    if design.family.is_linear and design.offset is None and design.frequencies is None:
        if (weights == 1).all():
            model = OLS(endog, exog, hasconst=design.intercept)
        else:
            model = WLS(endog, exog, weights, hasconst=design.intercept)
        return _fit_model(model, design, "method", options)

    if design.trials is not None and not design.family.counts_trials:
        # statsmodels' Pearson scale ignores the trials of a two-column response.
        weights *= design.trials
    elif design.trials is not None:
        successes = np.rint(design.y * design.trials)
        endog = pd.DataFrame({"successes": successes, "failures": design.trials - successes}, exog.index)
    model = GLM(
        endog,
        exog,
        family=design.family.to_statsmodels(),
        offset=None if design.offset is None else np.array(design.offset),
        var_weights=None if (weights == 1).all() else weights,
        freq_weights=None if design.frequencies is None else np.array(design.frequencies),
    )
    return _fit_model(model, design, "wls_method", options | {"scale": "X2" if design.family.quasi else None})


def _fit_model(model: Any, design: Design, solver_keyword: str, options: dict[str, Any]) -> Any:
    """Fit by QR where statsmodels' pseudo-inverse would drop a column because of its small scale."""
    n_columns = model.exog.shape[1]
    column_norms = np.linalg.norm(model.exog, axis=0)
    if (
        column_norms.max() < 1e6 * column_norms.min()
        or len(find_independent_columns(model.exog, range(n_columns), False)) < n_columns
    ):
        return model.fit(**options)
    model.df_model = n_columns - design.intercept
    model.df_resid = getattr(model, "wnobs", design.n_rows) - n_columns
    with capture_warnings() as log:
        fit = model.fit(**{solver_keyword: "qr"}, **options)
    # The columns are independent, so statsmodels' scale-dependent rank warning is wrong.
    for warning in log:
        if not isinstance(warning, SingularMatrixWarning):
            warnings.warn(warning, stacklevel=2)
    return fit


def _build_exog(
    X: FloatArray, names: list[str], intercept: bool, index: pd.Index | IndexArray | None
) -> pd.DataFrame:
    exog = pd.DataFrame(X, index=index, columns=names)
    if intercept:
        exog.insert(0, "Intercept", 1.0, allow_duplicates=True)
    return exog
