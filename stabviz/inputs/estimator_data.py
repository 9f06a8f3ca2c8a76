"""Data in the form that any scikit-learn estimator takes: one row for each observation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from sklearn.linear_model import LinearRegression

from stabviz.exceptions import SizeLimitError
from stabviz.inputs.frames import (
    check_finite,
    convert_to_floats,
    convert_to_frame,
    is_numeric_dtype,
    normalize_column,
    require_columns,
)
from stabviz.inputs.model import Design
from stabviz.inputs.observations import build_observations
from stabviz.inputs.readers.pipeline_builder import PipelineBuilder
from stabviz.inputs.readers.sklearn import read_response_column
from stabviz.inputs.reading import design
from stabviz.inputs.rows import Rows, encode_clusters
from stabviz.inputs.tables import convert_to_table
from stabviz.inputs.terms import create_column_term, merge_groups

Groups = Mapping[str, Iterable[Any]] | None

_MAX_EXPANDED_ROWS = 2_000_000


@dataclass(frozen=True, eq=False)
class EstimatorData:
    """Predictors and a response, with `weights` None when there are none.

    Attributes
    ----------
    X
        A pandas frame, an array or a CSR matrix.
    names, terms
        Each variable's name, and the positions of its columns in `X`.
    source
        The index in the design of each row.
    """

    X: Any
    y: NDArray[Any]
    response: str
    names: tuple[str, ...]
    terms: tuple[NDArray[np.intp], ...]
    weights: NDArray[np.float64] | None = None
    clusters: NDArray[np.intp] | None = None
    n_dropped: int = 0
    source: NDArray[np.intp] | slice = field(default_factory=lambda: slice(None))


def read_estimator_data(X: Any, y: Any, weights: Any, clusters: Any, groups: Groups) -> EstimatorData:
    """Return `X` and `y` with their rows validated. The values in X are validated by the estimator."""
    table = convert_to_table(X)
    if table.ndim != 2 or not table.shape[1]:
        received = f"shape {table.shape}" if table.ndim else type(X).__name__
        raise TypeError(f"X must be a data frame or a matrix with a row per observation; got {received}.")
    if y is None:
        raise TypeError("y is missing. Give the response, or the name of its column in X.")
    frame = table if isinstance(table, pd.DataFrame) else None
    labels = X.index if isinstance(X, pd.DataFrame) else None
    rows = Rows(np.arange(table.shape[0]), table.shape[0], labels, frame)
    outcome = read_response_column(y, rows)
    numeric = normalize_column("y", outcome)
    invalid_mask = ~np.isfinite(numeric) if is_numeric_dtype(numeric.dtype) else outcome.isna()
    check_finite([str(outcome.name or "y")], np.where(invalid_mask, np.nan, 0.0)[:, None])
    used_mask = np.ones(rows.total_count, bool)
    names = [f"x{index}" for index in range(table.shape[1])]
    if frame is not None:
        reserved = [name for name in (y, weights, clusters) if isinstance(name, str)]
        table = frame.loc[:, ~frame.columns.map(str).isin(reserved)]
        names = list(map(str, table.columns))
        require_columns(convert_to_frame(table), names)
        if outcome.name in table.columns and np.array_equal(table[outcome.name].dropna(), outcome):
            raise ValueError(f"The response {outcome.name!r} is also a column of X. Leave it out there.")
    if weights is not None:
        weights = convert_to_floats("sample_weight", rows.align_values("sample_weight", weights))
        if invalid_count := np.count_nonzero(~(np.isfinite(weights) & (weights >= 0))):
            raise ValueError(f"sample_weight is negative, infinite or missing in {invalid_count:,} rows.")
        used_mask = weights > 0
    table = convert_to_table(table[used_mask])
    terms = tuple(np.arange(len(names))[:, None])
    if groups is not None:
        raw_terms = merge_groups(
            [create_column_term(name, index) for index, name in enumerate(names)], groups
        )
        names = [term.name for term in raw_terms]
        terms = tuple(np.array(term.columns) for term in raw_terms)
    return EstimatorData(
        X=table,
        y=np.array(outcome[used_mask].tolist()),
        response="y" if outcome.name is None else str(outcome.name),
        names=tuple(names),
        terms=terms,
        weights=None if weights is None else weights[used_mask],
        clusters=None
        if clusters is None
        else encode_clusters(rows.align_values("clusters", clusters)[used_mask]),
        n_dropped=int((~used_mask).sum()),
    )


def convert_to_design(data: EstimatorData) -> Design:
    """Return these data as the other analyses would read them, or raise the error that they would."""
    columns = convert_to_frame(data.X).columns
    terms = zip(data.names, data.terms, strict=True)
    groups = {name: columns[term] for name, term in terms if len(term) > 1} or None
    family = "binomial" if len(np.unique(data.y)) == 2 else None
    return design(LinearRegression(), data.X, data.y, family=family, weights=data.weights, groups=groups)


def is_from_pipeline(design: Design) -> bool:
    """Return whether the steps of a scikit-learn pipeline made a design's columns."""
    return design.encoder is not None and isinstance(design.encoder.sources[0][0], PipelineBuilder)


def build_estimator_data(design: Design) -> EstimatorData:
    """Convert a design for estimators that support neither counts nor offsets.

    A row with a count is expanded into that many rows. An offset is subtracted from a linear response, and
    turns a Poisson count into a rate weighted by its exposure. Neither changes the likelihood.
    """
    rows = build_observations(design)
    source = np.arange(design.n_rows)[rows.source]
    y = rows.y
    weights = rows.weights
    offset = rows.offset
    if rows.counts is not None:
        if rows.n_obs > _MAX_EXPANDED_ROWS:
            raise SizeLimitError(
                f"A scikit-learn estimator needs a row for each observation, and these counts stand for "
                f"{rows.n_obs:,}. The limit is {_MAX_EXPANDED_ROWS:,}."
            )
        repeated_indices = np.repeat(np.arange(len(y)), rows.counts.astype(np.intp))
        source = source[repeated_indices]
        y = y[repeated_indices]
        weights = (weights / rows.counts)[repeated_indices]
        offset = offset[repeated_indices]
    if design.offset is not None:
        y, weights = design.family.absorb_offset(y, weights, offset)
    return EstimatorData(
        X=design.X if len(source) == design.n_rows else design.X[source],
        y=y,
        response=design.response,
        names=design.term_names,
        terms=tuple(np.array(term.columns) for term in design.terms),
        weights=None if np.ptp(weights) == 0 else weights / weights.mean(),
        clusters=None if design.clusters is None else design.clusters[source],
        n_dropped=design.n_dropped,
        source=source,
    )
