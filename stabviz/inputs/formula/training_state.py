"""Keeping what a factor learns from the training rows, so that new rows get the same transform."""

import ast
import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from stabviz.inputs.formula.evaluation import Namespace, evaluate_factor
from stabviz.inputs.formula.missing import iter_operands
from stabviz.inputs.formula.syntax import NESTED_SCOPES, get_function_name, list_names
from stabviz.inputs.formulaic_internals import call_with_state, has_metadata, is_stateful_transform
from stabviz.inputs.patsy_internals import is_trained_transform

SUMMARY_PREFIX = "_summary_"
_PROBE_ROW_COUNT = 6


@dataclass(eq=False)
class StatefulTransform:
    """One call of a formulaic transform such as ``center`` or ``bs``, with the state that it learnt."""

    function: Callable[..., Any]
    state: dict[str, Any]

    def __call__(self, data: Any, *args: Any, **options: Any) -> Any:
        # A single missing value would otherwise make the learnt mean or knots NaN.
        if not self.state and np.ndim(data) == 1 and pd.isna(data).any():
            call_with_state(self.function, self.state, data[~pd.isna(data)], *args, **options)
        return call_with_state(self.function, self.state, data, *args, **options)


def bind_stateful_transforms(
    tree: ast.expr, bindings: dict[str, Any], states: Mapping[ast.Call, dict[str, Any]]
) -> None:
    """Give each call of a stateful transform in `tree` its own `StatefulTransform` in `bindings`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and get_function_name(node) != "lag":  # A lag has no state to learn.
            function = _resolve_function(node.func, bindings)
            if is_stateful_transform(function):
                name = f"_transform_{len(bindings)}"
                node.func = ast.Name(name, ast.Load())
                bindings[name] = StatefulTransform(function, copy.deepcopy(states.get(node, {})))


def _resolve_function(node: ast.expr, bindings: Mapping[str, Any]) -> Any:
    match node:
        case ast.Name(id=name):
            return bindings.get(name)
        case ast.Attribute(value=parent, attr=name):
            return getattr(_resolve_function(parent, bindings), name, None)
    return None


def is_elementwise(node: ast.expr, namespace: Namespace) -> bool:
    """Return whether `node` is known to transform each row alone, and to keep missing values missing."""
    match node:
        case ast.Constant():
            return True
        case ast.Name(id=name):
            return name in namespace.frame.columns or types.is_scalar(namespace.bindings.get(name, ()))
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div() | ast.Pow()) | ast.UnaryOp():
            return all(is_elementwise(operand, namespace) for operand in iter_operands(node))
        case ast.Call(args=[data, *_]):
            function = _resolve_function(node.func, namespace.bindings)
            is_known = (
                get_function_name(node) in ("I", "C")
                or isinstance(function, StatefulTransform)
                or is_trained_transform(ast.unparse(node.func))
                or (isinstance(function, np.ufunc) and "d->d" in function.types)
            )
            options = [operand for operand in iter_operands(node) if operand is not data]
            return (
                is_known
                and is_elementwise(data, namespace)
                and not any(_reads_data(option, namespace) for option in options)
            )
    return False


def _reads_data(node: ast.expr, namespace: Namespace) -> bool:
    """Return whether `node` uses a column, or a container from the caller's scope."""
    return any(
        name in namespace.frame.columns or types.is_list_like(namespace.bindings.get(name))
        for name in list_names(node)
    )


class SummaryFreezer(ast.NodeTransformer):
    """Replaces each summary of the data, such as ``x.mean()``, with its value on the training rows."""

    def __init__(self, namespace: Namespace, bindings: dict[str, Any]) -> None:
        self._namespace = namespace
        self._bindings = bindings

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, NESTED_SCOPES):
            return node
        if not isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
            return self.generic_visit(node)
        summary = self._compute_summary(node) if _reads_data(node, self._namespace) else None
        if summary is None:
            return self.generic_visit(node)
        name = f"{SUMMARY_PREFIX}{len(self._bindings)}"
        self._bindings[name] = summary
        return ast.Name(name, ast.Load())

    def _compute_summary(self, node: ast.expr) -> Any:
        """Return the value of `node`, or None if that is not a summary."""
        frame = self._namespace.frame
        try:
            value = self._namespace.evaluate(node)
        except Exception:  # Evaluating the whole factor reports the error.
            return None
        is_container = isinstance(value, np.ndarray | pd.Series | pd.Index | list | tuple | dict)
        if has_metadata(value) or not (types.is_scalar(value) or is_container):
            return None
        if np.ndim(value) and len(value) == len(frame):
            return None
        complete_mask = frame[list({*list_names(node)} & {*frame.columns})].notna().to_numpy().all(axis=1)
        if not complete_mask.all() and np.all(pd.isna(value)):  # NumPy's summaries propagate NaN.
            return self._namespace.select_rows(complete_mask).evaluate(node)
        return value


def choose_probe_rows(frame: pd.DataFrame, usable_rows: pd.Index) -> list[int]:
    """Return a few of the `usable_rows` of `frame`: evenly spaced ones, extremes and missing values."""
    rows = list(usable_rows[:: max(len(usable_rows) // _PROBE_ROW_COUNT, 1)])
    for _, column in frame.reset_index(drop=True).loc[usable_rows].items():
        rows += list(column.index[column.isna()][:1])
        if column.dtype.kind in "biufmM" and column.notna().any():
            rows += [column.idxmin(), column.idxmax()]
    return list(dict.fromkeys(rows))


def is_reproduced(node: ast.expr, namespace: Namespace, expected: pd.DataFrame) -> bool:
    """Return whether each row of `expected` comes out the same without the other rows or its label.

    Parameters
    ----------
    expected
        The values of `node` in some rows, indexed by their positions in the namespace.
    """
    for row in expected.index:
        try:
            # Two copies, since a function may squeeze one row to a scalar.
            actual = evaluate_factor(node, namespace.select_rows([row, row]).relabel_rows(-2)).table
        except Exception:  # The user's code can fail in any way.
            return False
        pairs = zip(actual.iloc[0], expected.loc[row], strict=False)
        if actual.shape[1] != expected.shape[1] or not all(_is_equal(*pair) for pair in pairs):
            return False
    return True


def _is_equal(first: Any, second: Any) -> bool:
    if types.is_float(first) and types.is_number(second):
        return bool(np.isclose(first, second, rtol=1e-9, atol=1e-14))
    return not pd.isna(first) and bool(first == second)
