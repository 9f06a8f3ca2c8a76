"""Reading a scikit-learn linear estimator or pipeline, with its X and y."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
lazy from formulaic.parser.types import Factor, Term

from stabviz.exceptions import UnsupportedModelError
from stabviz.families.registry import read_sklearn_family
from stabviz.inputs.encoding import Encoder, extract_float_columns
from stabviz.inputs.frames import (
    check_finite,
    convert_to_frame,
    convert_to_series,
    is_numeric_dtype,
    require_columns,
)
from stabviz.inputs.limits import check_size
from stabviz.inputs.raw_design import RawDesign
from stabviz.inputs.readers.formula import read_terms
from stabviz.inputs.readers.pipeline import read_pipeline
from stabviz.inputs.rows import Rows
from stabviz.inputs.terms import create_column_term
lazy from stabviz.inputs.formula.parsing import create_column_factor


def read_estimator(model: Any, X: Any, y: Any, reserved: Collection[str]) -> RawDesign:
    """Return the regression of `y` on `X`, as the steps of a pipeline transform it."""
    estimator, steps = _split_pipeline(model)
    family = read_sklearn_family(estimator)
    if getattr(estimator, "positive", False):
        raise UnsupportedModelError(
            f"{type(estimator).__name__} has positive=True, but stabviz fits coefficients of either sign. "
            "Set positive=False, or pass the estimator to stabviz.importance or as a candidate of compare."
        )
    if X is None or y is None:
        raise TypeError("A scikit-learn estimator keeps no data, so X and y must follow it as arguments.")
    full_frame = convert_to_frame(X)
    n_rows = len(full_frame)
    rows = Rows(np.arange(n_rows), n_rows, X.index if isinstance(X, pd.DataFrame) else None, full_frame)
    outcome = read_response_column(y, rows)
    predictor_mask = ~full_frame.columns.isin([*reserved, y] if isinstance(y, str) else reserved)
    frame = full_frame if predictor_mask.all() else full_frame.loc[:, predictor_mask]
    require_columns(frame, frame.columns)
    check_size(*frame.shape)
    response = "y" if outcome.name is None else str(outcome.name)
    intercept = bool(estimator.fit_intercept)
    if steps:
        labels = list(X.columns[predictor_mask] if isinstance(X, pd.DataFrame) else frame.columns)
        has_labels = hasattr(X, "columns") or isinstance(X, Mapping | pd.Series)
        columns, names, terms, encoder = read_pipeline(steps, frame, labels if has_labels else None)
        # The bias column of PolynomialFeatures is an intercept, not a term.
        intercept = intercept or any(not term.monomial for term in terms)
        terms = [term for term in terms if term.monomial]
        raw = RawDesign(columns, names, terms, intercept, [outcome], response, rows, encoder)
    else:
        raw = _read_untransformed_columns(frame, outcome, response, rows, intercept)
    is_term = response in frame.columns and any(term.name == response for term in raw.terms)
    if is_term and np.array_equal(frame[response].dropna(), outcome.dropna()):
        raise ValueError(f"The response {response!r} is also a column of X. Leave it out there.")
    ignored = (
        "any penalty" if getattr(estimator, "class_weight", None) is None else "class_weight or any penalty"
    )
    note = f"Only the family and the intercept are read from {type(estimator).__name__}, not {ignored}."
    return replace(raw, intercept=intercept, family=family, rows=rows, drops_missing=False, notes=[note])


def _split_pipeline(model: Any) -> tuple[Any, list[Any]]:
    """Return the final estimator of `model`, and the transformers before it in all nested pipelines."""
    steps = []
    while hasattr(model, "steps"):
        steps += [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
        model = model.steps[-1][1]
    return model, steps


def _read_untransformed_columns(
    frame: pd.DataFrame, outcome: pd.Series, response: str, rows: Rows, intercept: bool
) -> RawDesign:
    """Return the regression with one term per column of `frame`. Non-numeric columns become factors."""
    names = list(frame.columns)
    if all(is_numeric_dtype(dtype) for dtype in set(frame.dtypes)):
        columns = extract_float_columns(frame, names)
        raw_terms = [create_column_term(name, index) for index, name in enumerate(names)]
        encoder = Encoder(list(names), list(names))
        return RawDesign(columns, names, raw_terms, intercept, [outcome], response, rows, encoder)
    missing_mask = np.column_stack([frame.isna(), outcome.isna()])
    check_finite([*names, response], np.where(missing_mask, np.nan, 0.0))
    terms = [Term([create_column_factor(name)]) for name in names]
    if intercept:
        terms.insert(0, Term([Factor("1", eval_method="literal")]))
    return read_terms(terms, frame, [outcome], response)


def read_response_column(y: Any, rows: Rows) -> pd.Series:
    """Return the response, given as values or as a column's name, checked against the rows of X."""
    if isinstance(y, str):
        return rows.align_values("y", y)
    outcome = convert_to_series("y", y)
    if len(outcome) != rows.total_count:
        raise ValueError(f"y has {len(outcome):,} values, but X has {rows.total_count:,} rows.")
    has_labels = isinstance(y, pd.Series | pd.DataFrame) and rows.labels is not None
    if has_labels and not y.index.equals(rows.labels) and y.index.isin(rows.labels).all():
        raise ValueError(
            "X and y have the same index in different orders. Pass y.loc[X.index] to match them by label, "
            "or y.to_numpy() to match them by position."
        )
    return outcome
