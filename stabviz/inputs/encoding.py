"""Turning new rows into a design's columns, reading only the variables of the columns asked for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.inputs.frames import (
    check_finite,
    convert_to_floats,
    convert_to_frame,
    is_numeric_dtype,
    require_columns,
)
from stabviz.utils.formatting import format_names

Columns = list[NDArray[Any]]
_CHUNK_CELLS = 2**17


def iter_row_chunks(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Yield slices of rows that fit in the processor's cache."""
    step = max(_CHUNK_CELLS // max(n_columns, 1), 4 * n_columns, 1)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def stack_columns(columns: Columns, rows: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return a new matrix, shape (len(rows), len(columns)). The indices in `rows` must be ascending."""
    matrix = np.empty((len(rows), len(columns)))
    for chunk in iter_row_chunks(*matrix.shape):
        for index, column in enumerate(columns):
            matrix[chunk, index] = column[chunk if len(column) == len(rows) else rows[chunk]]
    return matrix


def extract_float_columns(frame: pd.DataFrame, names: Sequence[str]) -> Columns:
    """Return columns of a frame as floats, without a copy where they are floats already."""
    selected = frame[list(names)]
    if all(is_numeric_dtype(dtype) for dtype in set(selected.dtypes)):
        is_nullable = not all(isinstance(dtype, np.dtype) for dtype in set(selected.dtypes))
        return list(
            (selected.to_numpy(float, na_value=np.nan) if is_nullable else selected.to_numpy(float)).T
        )
    return [convert_to_floats(name, selected[name]) for name in names]


def is_record_list(data: object) -> bool:
    """Return whether `data` is a non-empty list or tuple of mappings."""
    return isinstance(data, list | tuple) and bool(data) and all(isinstance(row, Mapping) for row in data)


class ColumnBuilder(Protocol):
    """Computes several columns from the user's variables: a formula's term, or a whole pipeline."""

    def list_inputs(self, indices: Sequence[int]) -> list[str]:
        """Return the variables that the columns at `indices` are computed from."""

    def build_columns(self, frame: pd.DataFrame, indices: Sequence[int], cache: dict[Any, Any]) -> Columns:
        """Return the columns at `indices`. All builders that encode this `frame` share `cache`."""


# A numeric variable that is used as it is, or a builder with the index of the column among its own.
type ColumnSource = str | tuple[ColumnBuilder, int]


@dataclass(frozen=True, eq=False)
class Encoder:
    """Rebuilds columns from new data, with the levels, knots and scalings of the training data.

    Attributes
    ----------
    sources
        The source of each column.
    inputs
        The user's variables, in the order in which an unlabelled matrix must have them.
    constants, inputs_with_constants
        The constant columns of an array model, which new rows may hold or leave out.
    """

    sources: Sequence[ColumnSource]
    inputs: Sequence[str]
    constants: Mapping[str, float] = field(default_factory=dict)
    inputs_with_constants: Sequence[str] = ()

    def select_columns(self, indices: Sequence[int]) -> Encoder:
        """Return the encoder of the columns at `indices`. It holds nothing that they do not need."""
        return replace(self, sources=[self.sources[index] for index in indices])

    def read_rows(self, new_data: Any) -> pd.DataFrame:
        """Return `new_data` as a frame.

        A dict of scalars, or a Series of variables, is one row. A list of dicts has one row per dict.
        """
        if isinstance(new_data, pd.Series) and new_data.index.map(str).isin(self.inputs).any():
            is_column = str(new_data.name) in self.inputs
            new_data = new_data if is_column else pd.DataFrame([new_data.to_dict()], [new_data.name or 0])
        elif isinstance(new_data, Mapping) and all(np.ndim(value) == 0 for value in new_data.values()):
            new_data = pd.DataFrame([dict(new_data)])
        elif is_record_list(new_data):
            new_data = pd.DataFrame([dict(record) for record in new_data])
        frame = convert_to_frame(new_data)
        if hasattr(new_data, "columns") or isinstance(new_data, Mapping | pd.Series):
            return frame
        for names in (self.inputs, self.inputs_with_constants):
            if len(names) == frame.shape[1]:
                return frame.set_axis(list(names), axis=1)
        raise ValueError(
            f"The new data have {frame.shape[1]:,} columns, but the model needs "
            f"{len(self.inputs):,}: {format_names(self.inputs)}."
        )

    def encode(self, frame: pd.DataFrame, column_names: Sequence[str]) -> NDArray[np.float64]:
        """Return the columns for the rows of `frame`. `column_names` is for error messages."""
        if not len(frame):
            return np.empty((0, len(self.sources)))
        frame = frame.reset_index(drop=True).assign(**self.constants)
        plain_names = [source for source in self.sources if isinstance(source, str)]
        builder_indices: dict[ColumnBuilder, list[int]] = {}
        for source in self.sources:
            if not isinstance(source, str):
                builder_indices.setdefault(source[0], []).append(source[1])
        inputs = [
            name for builder, indices in builder_indices.items() for name in builder.list_inputs(indices)
        ]
        require_columns(frame, dict.fromkeys(plain_names + inputs))
        columns: dict[ColumnSource, NDArray[Any]] = {}
        columns.update(zip(plain_names, extract_float_columns(frame, plain_names), strict=True))
        cache: dict[Any, Any] = {}
        for builder, indices in builder_indices.items():
            built = builder.build_columns(frame, indices, cache)
            columns.update(zip([(builder, index) for index in indices], built, strict=True))
        matrix = stack_columns([columns[source] for source in self.sources], np.arange(len(frame)))
        check_finite(column_names, matrix)
        return matrix
