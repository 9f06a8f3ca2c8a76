"""Applying the fitted steps of a scikit-learn pipeline to new rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stabviz.inputs.encoding import Columns, extract_float_columns
from stabviz.inputs.frames import (
    check_levels,
    convert_to_frame,
    is_numeric_dtype,
    normalize_column,
    require_columns,
)
from stabviz.inputs.pickling import UserObject


@dataclass(frozen=True, eq=False)
class PipelineBuilder:
    """Builds the columns of a pipeline.

    Attributes
    ----------
    inputs, labels
        The names of the user's columns, and the labels that the steps get them under; None for a matrix.
    column_names, column_inputs
        The name of each output, and the inputs that it is traced to.
    levels
        The levels of each categorical input in the training data.
    fill_values
        Two valid values of each input. They replace an input that the requested outputs do not read.
    """

    steps: UserObject[Sequence[Any]]
    inputs: list[str]
    labels: Sequence[Any] | None
    column_names: list[str]
    column_inputs: Sequence[Sequence[str]]
    levels: Mapping[str, Sequence[Any]]
    fill_values: Mapping[str, pd.Series]

    def list_inputs(self, indices: Sequence[int]) -> list[str]:
        """Return the inputs that the outputs at `indices` are traced to."""
        return list(dict.fromkeys(name for index in indices for name in self.column_inputs[index]))

    def build_columns(self, frame: pd.DataFrame, indices: Sequence[int], cache: dict[Any, Any]) -> Columns:
        """Return the outputs at `indices`.

        The steps need every input, so those that the outputs do not read are filled in if they are absent
        or invalid. Two different fills must agree, since a step such as a normalizer mixes its inputs.
        """
        required = set(self.list_inputs(indices))
        invalid = [name for name in self.inputs if name not in required and not self._is_valid(frame, name)]
        if invalid:
            first, second = (
                self._transform_rows(
                    frame.assign(**self._build_fill_columns(invalid, choice, len(frame))), indices
                )
                for choice in (0, -1)
            )
            if np.allclose(first, second, rtol=1e-12, atol=0, equal_nan=True):
                return first
        return self._transform_rows(frame, indices)

    def _is_valid(self, frame: pd.DataFrame, name: str) -> bool:
        if name not in frame.columns or frame[name].isna().any(axis=None):
            return False
        return name not in self.levels or frame[name].isin(self.levels[name]).all(axis=None)

    def _build_fill_columns(self, names: list[str], choice: int, row_count: int) -> dict[str, Any]:
        return {name: self.fill_values[name].array.take([choice] * row_count) for name in names}

    def _transform_rows(self, frame: pd.DataFrame, indices: Sequence[int]) -> Columns:
        require_columns(frame, self.inputs)
        for name, training_levels in self.levels.items():
            check_levels(name, frame[name], training_levels)
        data = prepare_input(frame[self.inputs], self.labels)
        for step in self.steps.load():
            data = step.transform(data)
        columns = convert_output(data, self.column_names)
        return [columns[index] for index in indices]


def choose_fill_values(column: pd.Series, is_factor: bool, is_used: bool) -> pd.Series:
    """Return two different values that the steps accept for `column`: common levels, or two means.

    A text column that no output reads gets a constant, so that none of its values is stored.
    """
    if not is_used and not is_numeric_dtype(column.dtype):
        return pd.Series([None], dtype=object)
    if is_factor or not is_numeric_dtype(column.dtype):
        return pd.Series(column.value_counts(dropna=False).index[:2], dtype=column.dtype)
    values = column.astype(float)
    return pd.Series([values.mean(), values[values >= values.mean()].mean()])


def prepare_input(frame: pd.DataFrame, labels: Sequence[Any] | None) -> Any:
    """Convert nullable types and single precision, but no others, since the steps may select by type."""
    data = frame.copy(deep=False)
    for name, dtype in zip(frame.columns, frame.dtypes, strict=True):
        if is_numeric_dtype(dtype) and (not isinstance(dtype, np.dtype) or dtype in (np.float32, np.float16)):
            data[name] = normalize_column(name, data[name])
    return data.to_numpy(copy=True) if labels is None else data.set_axis(list(labels), axis=1)


def convert_output(data: Any, names: list[str]) -> Columns:
    """Return the output of the last step as columns of floats."""
    return extract_float_columns(convert_to_frame(data).set_axis(names, axis=1), names)
