"""Reading a statsmodels model or fit, without importing statsmodels."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.exceptions import UnsupportedModelError, UnsupportedModelTypeError
from stabviz.families.base import Family
from stabviz.families.registry import STATSMODELS_MODEL_NAMES, read_statsmodels_family
from stabviz.inputs.encoding import Encoder
from stabviz.inputs.formula.syntax import Factor, get_column_name
from stabviz.inputs.frames import convert_to_frame
from stabviz.inputs.missing_rows import MissingRows
from stabviz.inputs.offsets import OffsetSources
from stabviz.inputs.raw_design import RawDesign
from stabviz.inputs.rows import Rows
from stabviz.inputs.statsmodels_internals import unwrap_results
from stabviz.inputs.terms import create_column_term, get_factor_name
lazy from stabviz.inputs.readers.fitted_formula import read_fitted_formula, read_spec_terms


def read_statsmodels(model_or_fit: Any) -> RawDesign:
    """Return the regression in a statsmodels model or fit."""
    model = getattr(model_or_fit, "model", model_or_fit)
    fit = None if model is model_or_fit else unwrap_results(model_or_fit)
    _check_supported(model, fit)
    raw = _read_data(model)
    raw.family = _read_family(model, fit)
    if raw.event is not None and type(model).__name__ == "GLM":
        raw.notes.append(
            f"As in the statsmodels fit, the event is the response's first level, {raw.event!r}."
        )
    # Each class stores arguments that it ignores, so these two read only the ones that it uses.
    _read_weights(model, raw)
    _read_offset(model, raw)
    if fit is not None:
        _read_covariance(fit, raw)
    return raw


def _read_data(model: Any) -> RawDesign:
    """Return the rows, response, columns and terms of `model`."""
    dropped_rows = getattr(model.data, "missing_row_idx", None) or []
    total_count = len(model.endog) + len(dropped_rows)
    frame = getattr(model.data, "frame", None)
    if frame is not None and not isinstance(frame, pd.DataFrame):
        frame = convert_to_frame(frame)
    rows = _locate_rows(model, frame, np.delete(np.arange(total_count), dropped_rows), total_count)
    if frame is not None and len(frame) == rows.total_count:
        rows = replace(rows, frame=frame.copy(deep=False))

    exog = np.asarray(model.exog)
    labels = getattr(model.data.orig_exog, "columns", model.exog_names)
    names = [str(name) for name in labels][: exog.shape[1]]
    formula = str(getattr(model, "formula", ""))
    outcomes, response, event = _read_response(model, formula)
    columns = list(exog.T)
    fitted_columns = {response: outcomes[0], **dict(zip(names, columns, strict=True))}
    training_frame = None if rows.frame is None else convert_to_frame(rows.frame)
    if rows.frame is not None and _is_reordered(rows, fitted_columns):
        rows = replace(rows, frame=None)
    raw = RawDesign(
        columns=columns,
        column_names=names,
        terms=[create_column_term(name, index) for index, name in enumerate(names)],
        intercept=False,
        outcomes=outcomes,
        response=response,
        rows=rows,
        encoder=_build_array_encoder(exog, list(names)),
        event=event,
        missing_rows=MissingRows(len(dropped_rows), total_count),
    )
    if (spec := getattr(model.data, "model_spec", None)) is not None:
        read_fitted_formula(spec, formula, training_frame, raw)
    elif (spec := _find_matrix_spec(model.data.orig_exog, names)) is not None:
        read_spec_terms(spec, "", list(names), raw)
    return raw


def _read_weights(model: Any, raw: RawDesign) -> None:
    match type(model).__name__:
        case "WLS":
            raw.weights = _convert_weights(model.weights)
        case "GLS" if model.sigma is not None:
            variances = model.sigma if model.sigma.ndim == 1 else model.sigma.diagonal()
            raw.weights = _convert_weights(1 / variances)
        case "GLM":
            raw.weights = _convert_weights(model.var_weights)
            raw.frequencies = _convert_weights(model.freq_weights)


def _read_offset(model: Any, raw: RawDesign) -> None:
    class_name = type(model).__name__
    if class_name in ("OLS", "WLS", "GLS"):
        return
    supported_parts = ("offset",) if class_name in ("Logit", "Probit") else ("offset", "exposure")
    if parts := [part for part in supported_parts if getattr(model, part, None) is not None]:
        # statsmodels stores the logarithm of the exposure.
        raw.offset = sum((np.asarray(getattr(model, part)) for part in parts), np.zeros(len(model.exog)))
        raw.offset_sources = OffsetSources({part: [] for part in parts})


def _check_supported(model: Any, fit: Any) -> None:
    class_name = type(model).__name__
    if class_name not in STATSMODELS_MODEL_NAMES or not type(model).__module__.startswith("statsmodels"):
        raise UnsupportedModelTypeError(
            f"statsmodels' {class_name} is not supported. Supported are OLS, WLS, GLS with a diagonal sigma, "
            "GLM, Logit, Probit, Poisson and NegativeBinomial. For grouped rows, use one of these with "
            "clusters=."
        )
    if model.endog is None or model.exog is None:
        raise ValueError("The model holds no data, as after remove_data(), or no predictors. Fit it again.")
    if class_name == "GLS" and np.ndim(model.sigma) == 2 and np.count_nonzero(model.sigma) > len(model.sigma):
        raise UnsupportedModelError(
            "GLS with correlated errors is not supported, since its rows cannot be reweighted one by one. "
            "Use OLS or WLS with clusters=."
        )
    if fit is None:
        return
    if re.search("Regularized|^L1", type(fit).__name__) or getattr(fit, "regularized", False):
        raise UnsupportedModelError(
            "A fit from fit_regularized is not supported. Pass its .model: to vis for unpenalised fits, "
            "or to bootstrap_lasso."
        )
    if getattr(fit, "constraints", None) is not None:
        raise UnsupportedModelError(
            "A fit from fit_constrained is not supported. Pass its .model to drop the constraints."
        )


def _locate_rows(
    model: Any, frame: pd.DataFrame | None, positions: NDArray[np.intp], total_count: int
) -> Rows:
    """Return the rows of the fit within `frame`, which may have more rows if the fit used ``subset=``."""
    labels = model.data.row_labels
    if frame is None or labels is None:
        return Rows(positions, total_count, labels)
    if len(frame) == total_count and (len(positions) == total_count or frame.index[positions].equals(labels)):
        return Rows(positions, total_count, frame.index[positions])
    if frame.index.is_unique and labels.isin(frame.index).all():
        return Rows(frame.index.get_indexer(labels), len(frame), labels)
    return _locate_rows(model, None, positions, total_count)


def _is_reordered(rows: Rows, fitted: dict[str, Any]) -> bool:
    """Return whether the frame was sorted in place after the fit, so that no column matches `fitted`."""
    assert rows.frame is not None
    matches = (
        np.array_equal(column.iloc[rows.positions].to_numpy(float, na_value=np.nan), fitted[name])
        for name, column in rows.frame.items()
        if name in fitted and column.dtype.kind in "iuf"
    )
    first = next(matches, True)
    return not (first or any(matches))


def _find_matrix_spec(matrix: Any, names: list[str]) -> Any:
    """Return the specification on a matrix from ``dmatrices`` or ``model_matrix``, if it matches `names`."""
    spec = getattr(matrix, "model_spec", None) or getattr(matrix, "design_info", None)
    return spec if spec is not None and spec.terms and list(spec.column_names) == names else None


def _build_array_encoder(exog: NDArray[Any], names: list[str]) -> Encoder:
    """Return the encoder of a model without a formula. New rows may omit its constant columns."""
    candidates = np.flatnonzero((exog[:20] == exog[0]).all(axis=0) & (exog[0] != 0))
    constants = {
        names[index]: float(exog[0, index])
        for index in candidates
        if (exog[:, index] == exog[0, index]).all()
    }
    inputs = [name for name in names if name not in constants]
    return Encoder(names, inputs, constants, names)


def _read_response(model: Any, formula: str) -> tuple[list[pd.Series], str, str | None]:
    """Return the columns of the response, its name, and the level that is the event, if it has levels."""
    labels = getattr(model.data.orig_endog, "columns", None)
    names = [str(name) for name in np.atleast_1d(model.endog_names if labels is None else labels)]
    endog = np.asarray(model.data.endog, dtype=float)
    outcomes = [pd.Series(column) for column in endog.reshape(len(endog), -1).T]
    levels = [re.fullmatch(r"(.+?)\[(.*)\]", name) for name in names]
    if len(names) > 1 and all(levels) and len({level[1] for level in levels if level}) == 1 and levels[0]:
        if len(names) > 2 or type(getattr(model, "family", None)).__name__ != "Binomial":
            raise ValueError(
                f"statsmodels turned the response {levels[0][1]!r} into {len(names)} columns, since it is "
                "text, categorical or boolean. Convert it to numbers. Multinomial models are not supported."
            )
        if (endog.sum(axis=1) == 1).all():
            return outcomes[:1], get_column_name(levels[0][1]) or levels[0][1], levels[0][2]
    factor_names = [get_factor_name(Factor(name, True), formula) for name in names]
    return outcomes, " + ".join(factor_names), None


def _read_family(model: Any, fit: Any) -> Family:
    class_name = type(model).__name__
    family = read_statsmodels_family(model, fit)
    if class_name != "GLM" or fit is None or (fit.scale == 1 and not family.estimates_dispersion):
        return family
    # Fitting the same model again overwrites its scaletype, so the fit's own value is checked too.
    scale_type = str(model.scaletype).lower()
    if family.has_free_dispersion:
        estimates = np.array([fit.pearson_chi2, fit.deviance]) / max(fit.df_resid, 1)
        if fit.df_resid < 1 or np.isclose(fit.scale, estimates, rtol=1e-3, atol=1e-20).any():
            return family
    elif family.allows_quasi and (
        scale_type == "x2" or np.isclose(fit.scale, fit.pearson_chi2 / max(fit.df_resid, 1))
    ):
        return replace(family, quasi=True)
    raise UnsupportedModelError(
        f"A {family.label} fit with scale={'dev' if scale_type == 'dev' else float(fit.scale)!r} is not "
        "supported. Fit it without scale=, or, for a Poisson or binomial model, with scale='X2'."
    )


def _convert_weights(weights: Any) -> NDArray[np.float64] | None:
    """Return `weights` as floats, or None if they are all 1."""
    values = np.asarray(weights, dtype=float)
    return None if (values == 1).all() else values


def _read_covariance(fit: Any, raw: RawDesign) -> None:
    cov_type = getattr(fit, "cov_type", "nonrobust")
    options = getattr(fit, "cov_kwds", None) or {}
    if cov_type.lower() in ("hac-panel", "hac-groupsum", "nw-panel", "nw-groupsum"):
        raise UnsupportedModelError(
            f"cov_type={cov_type!r} is not supported. Fit with cov_type='cluster', by panel unit."
        )
    if cov_type.lower().startswith("cluster"):
        groups = np.asarray(options["groups"])
        if groups.size != len(raw.rows.positions):
            raise UnsupportedModelError(
                "Standard errors clustered in two ways, or on other rows than the fit's, are not supported. "
                "Fit with one column of clusters."
            )
        raw.clusters = groups.ravel()
    if cov_type.lower().startswith("fixed"):
        raise UnsupportedModelError(
            f"cov_type={cov_type!r} is not supported: stabviz estimates the dispersion from the data. "
            "Fit the model without that option."
        )
    raw.from_fit = True
    raw.cov_type = cov_type
    option_names = ("use_correction", "maxlags", "weights_func")
    raw.cov_options = {name: options[name] for name in option_names if name in options}
    if "adjust_df" in options and cov_type.lower() == "cluster":
        raw.cov_options["df_correction"] = options["adjust_df"]
    if cov_type != "nonrobust":
        raw.cov_options["use_t"] = bool(fit.use_t)
