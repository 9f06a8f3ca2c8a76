"""Evaluating a factor's code on a data frame, and aligning the value with the frame's rows."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.inputs.formulaic_internals import unwrap_value
from stabviz.inputs.frames import convert_to_series
from stabviz.inputs.patsy_internals import unwrap_categorical

_UNLABELLED = "_position"


@dataclass(frozen=True, eq=False)
class Namespace:
    """The variables of one expression.

    Attributes
    ----------
    frame
        The data columns, named by their placeholders and under the user's index.
    bindings
        The functions and constants.
    """

    frame: pd.DataFrame
    bindings: Mapping[str, Any]

    def evaluate(self, node: ast.expr) -> Any:
        """Return the value of `node`. Invalid arithmetic gives NaN, which the caller reports."""
        code = compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")
        with np.errstate(invalid="ignore", divide="ignore"):
            return eval(code, {**self.bindings, **dict(self.frame.items())})

    def select_rows(self, rows: NDArray[np.bool_] | list[int]) -> Namespace:
        """Return the namespace of the rows under a mask or at some positions."""
        return Namespace(self.frame.iloc[rows], self.bindings)

    def relabel_rows(self, start: int) -> Namespace:
        """Return the namespace with the index ``start, start + 1, ...``."""
        return Namespace(self.frame.set_axis(pd.RangeIndex(start, start + len(self.frame))), self.bindings)


@dataclass(frozen=True, eq=False)
class FactorValues:
    """The value of a factor.

    Attributes
    ----------
    table
        One column, or several if `is_matrix`. The index holds row positions.
    metadata
        What formulaic's transforms attach to their value, such as the contrasts of ``C()``; or None.
    """

    table: pd.DataFrame
    is_matrix: bool = False
    metadata: Any = None

    def find_missing_rows(self, row_count: int) -> NDArray[np.bool_]:
        """Return a mask of those among `row_count` positions that `table` lacks."""
        missing_mask = np.ones(row_count, bool)
        missing_mask[self.table.index] = False
        return missing_mask


def evaluate_factor(node: ast.expr, namespace: Namespace) -> FactorValues:
    """Evaluate `node`, with one table row for each row of the namespace, in the same order."""
    values = _convert_value(namespace.evaluate(node))
    table = values.table
    labels = namespace.frame.index
    has_other_labels = table.index.name != _UNLABELLED and not table.index.equals(labels)
    if has_other_labels and not _is_independent_of_labels(node, namespace, table):
        table = _align_by_label(table, labels)
    if len(table) != len(labels):
        raise ValueError(f"it has {len(table):,} values, but the data have {len(labels):,} rows")
    return FactorValues(table.reset_index(drop=True), values.is_matrix, values.metadata)


def _convert_value(value: Any) -> FactorValues:
    """Unwrap and tabulate a value. A table made from an array has an index named `_UNLABELLED`."""
    value, metadata = unwrap_value(value)
    value = unwrap_categorical(value)
    if isinstance(value, Mapping):
        value = {name: np.asarray(column) for name, column in value.items()}
    is_matrix = isinstance(value, Mapping) or np.ndim(value) == 2
    if is_matrix:
        table = pd.DataFrame(value)
        table = table.set_axis(getattr(metadata, "column_names", None) or table.columns, axis=1)
    else:
        table = convert_to_series("its value", value).to_frame(0)
    index_name = None if isinstance(value, pd.Series | pd.DataFrame) else _UNLABELLED
    if table.index.nlevels == 1:
        table = table.rename_axis(index_name)
    return FactorValues(table, is_matrix, metadata)


def _is_independent_of_labels(node: ast.expr, namespace: Namespace, table: pd.DataFrame) -> bool:
    """Return whether `table` has a default index that the code made, so that it matches by position."""
    row_count = len(namespace.frame)
    if not table.index.equals(pd.RangeIndex(row_count)):
        return False
    if namespace.frame.columns.empty:
        return not namespace.frame.index.isin(table.index).all()
    try:
        return table.equals(_convert_value(namespace.relabel_rows(row_count).evaluate(node)).table)
    except Exception:  # The user's code can fail in any way on labels that it does not know.
        return False


def _align_by_label(table: pd.DataFrame, labels: pd.Index) -> pd.DataFrame:
    if not (table.index.is_unique and labels.isin(table.index).all()):
        raise ValueError("it uses a Series whose index does not match the data's. Make it a column")
    return table.reindex(labels)
