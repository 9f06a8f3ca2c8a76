"""The rule for which rows a factor needs.

A factor is missing in a row if any value that it reads there is missing, whatever the code makes of that
value. The exceptions are explicit: a function that fills missing values, a variable whose missing values
the formula flags, and the branch of a ``where`` that the row does not take.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FunctionType

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.inputs.formula.evaluation import Namespace, evaluate_factor
from stabviz.inputs.formula.syntax import (
    NESTED_SCOPES,
    find_columns,
    get_function_name,
    list_names,
    parse_code,
)

_FLAG_FUNCTION = re.compile(r"(is|not)(na|nan|null)|isfinite")
# A lag is listed because it moves a missing value to another row, where the result shows it.
_FILL_FUNCTION = re.compile(
    r"fillna|[bf]fill|nan_to_num|interpolate|combine_first|coalesce|.*[iI]mpute.*|shift|lag"
)
_LIBRARIES = ("formulaic", "numpy", "pandas", "patsy", "scipy", "sklearn")


def find_flagged_columns(codes: Iterable[str], column_names: Collection[str]) -> frozenset[str]:
    """Return the columns that some factor tests for missing values, as ``x.isna()`` does."""
    return frozenset(
        column
        for code in codes
        if _FLAG_FUNCTION.search(code)
        for node in ast.walk(parse_code(code))
        if isinstance(node, ast.Call) and _FLAG_FUNCTION.fullmatch(get_function_name(node))
        for column in find_columns(ast.unparse(node), column_names)
    )


def find_missing_rows(node: ast.expr, namespace: Namespace, flagged: Collection[str]) -> NDArray[np.bool_]:
    """Return a mask of the rows in which `node` reads or gives a missing value.

    Parameters
    ----------
    flagged
        The placeholders of the columns whose missing values are flagged, and therefore are data.
    """
    frame = namespace.frame
    if isinstance(node, (ast.Name, *NESTED_SCOPES)) and (columns := {*list_names(node)} & {*frame.columns}):
        is_handled = _has_handler_call(node, namespace) and not isinstance(node, ast.Name)
        required = [] if is_handled else [column for column in columns if column not in flagged]
        return frame[required].isna().to_numpy().any(axis=1)
    missing_mask = _find_missing_values(node, namespace)
    if isinstance(node, ast.Call) and _is_handler(node, namespace):
        return missing_mask
    if branches := _get_branches(node):
        condition, if_true, if_false = branches
        is_true = _evaluate_column(condition, namespace)
        if is_true is not None:
            masks = [find_missing_rows(branch, namespace, flagged) for branch in (if_true, if_false)]
            missing_mask |= np.where(is_true.eq(True), *masks)
            return missing_mask | find_missing_rows(condition, namespace, flagged)
    for operand in iter_operands(node):
        missing_mask |= find_missing_rows(operand, namespace, flagged)
    return missing_mask


def iter_operands(node: ast.AST) -> Iterator[ast.expr]:
    """Yield the expressions directly under `node` that can be evaluated in the same scope."""
    for child in [] if isinstance(node, NESTED_SCOPES) else ast.iter_child_nodes(node):
        is_method = isinstance(node, ast.Call) and child is node.func
        if isinstance(child, ast.expr) and not (is_method or isinstance(child, ast.Starred | ast.Slice)):
            yield child
        else:
            yield from iter_operands(child)


def _evaluate_column(node: ast.expr, namespace: Namespace) -> pd.Series | None:
    """Return the value of `node` if that is one value for each row, and otherwise None."""
    if isinstance(node, ast.Constant | ast.List | ast.Tuple | ast.Dict):
        return None
    try:
        values = evaluate_factor(node, namespace)
    except Exception:  # An operand need not be a column, and the user's code can fail in any way.
        return None
    return None if values.is_matrix else values.table[0]


def _find_missing_values(node: ast.expr, namespace: Namespace) -> NDArray[np.bool_]:
    column = _evaluate_column(node, namespace)
    return np.zeros(len(namespace.frame), bool) if column is None else column.isna().to_numpy(copy=True)


def _get_branches(node: ast.expr) -> tuple[ast.expr, ast.expr, ast.expr] | None:
    """Return the condition and the values if it is true and if it is false, for a conditional call."""
    match node:
        case ast.Call(args=[condition, if_true, if_false]) if get_function_name(node) == "where":
            return condition, if_true, if_false
        case ast.Call(func=ast.Attribute(attr="where", value=if_true), args=[condition, if_false]):
            return condition, if_true, if_false
        case ast.Call(func=ast.Attribute(attr="mask", value=if_false), args=[condition, if_true]):
            return condition, if_true, if_false
    return None


def _is_handler(call: ast.Call, namespace: Namespace) -> bool:
    """Return whether `call` fills or flags missing values, itself or through a function of the user's."""
    name = get_function_name(call)
    if name in ("replace", "map") and call.args:
        keys = getattr(call.args[0], "keys", call.args[:1])
        if any(re.search(r"\b(nan|NA|None)\b", ast.unparse(key)) for key in keys if key is not None):
            return not isinstance(call.args[0], ast.Lambda) or _has_handler_call(call, namespace)
    functions = [node for node in (call.func, *call.args) if isinstance(node, ast.Name | ast.Lambda)]
    if name in ("transform", "fit_transform") and "impute" in ast.unparse(call.func).lower():
        return True
    return _is_handler_name(name) or any(_has_handler_call(node, namespace) for node in functions)


def _is_handler_name(name: str) -> bool:
    return bool(_FLAG_FUNCTION.fullmatch(name) or _FILL_FUNCTION.fullmatch(name))


def _has_handler_call(node: ast.expr, namespace: Namespace) -> bool:
    """Return whether the code under `node`, or a user's function that it names, calls a handler."""
    names = [get_function_name(child) for child in ast.walk(node) if isinstance(child, ast.Call)]
    for function in map(namespace.bindings.get, list_names(node)):
        if isinstance(function, FunctionType) and not (function.__module__ or "").startswith(_LIBRARIES):
            names += list_code_names(function.__code__)
    return any(map(_is_handler_name, names))


def list_code_names(code: CodeType) -> list[str]:
    """Return the global and attribute names that compiled code uses, with those of its inner functions."""
    inner_codes = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for inner in inner_codes for name in list_code_names(inner))]
