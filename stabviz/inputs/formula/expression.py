"""`Expression`: a factor's code, bound to its columns, its functions and its training state."""

import ast
import builtins
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.inputs.formula.evaluation import FactorValues, Namespace, evaluate_factor
from stabviz.inputs.formula.missing import find_missing_rows
from stabviz.inputs.formula.syntax import ColumnResolver, Factor, get_function_name, list_names, parse_code
from stabviz.inputs.formula.training_state import (
    SUMMARY_PREFIX,
    SummaryFreezer,
    bind_stateful_transforms,
    choose_probe_rows,
    is_elementwise,
    is_reproduced,
)
from stabviz.inputs.frames import convert_column, require_columns
from stabviz.inputs.pickling import UserObject
from stabviz.utils.formatting import format_count, format_names

type NameLookup = Callable[[Collection[str]], Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Expression:
    """The code of a factor, response or offset.

    Attributes
    ----------
    text
        The code as the formula has it.
    source
        The code with placeholders for its columns, stateful transforms and summaries.
    columns, dtypes
        By placeholder, the column's name, and the type that it is converted to, if any.
    flagged
        The placeholders of the columns whose missing values the formula flags.
    bindings
        The values of all other variables in `source`.
    is_elementwise
        Whether the code is known to transform each row alone, so that it needs no probing.
    is_row_independent
        False if a row's value depends on the other rows or on its label. New rows are then rejected.
    """

    text: str
    source: str
    columns: Mapping[str, str]
    dtypes: Mapping[str, Any]
    flagged: frozenset[str]
    bindings: UserObject[Mapping[str, Any]]
    is_elementwise: bool
    is_row_independent: bool = True

    @classmethod
    def create_unavailable(cls, text: str) -> Expression:
        """Return an expression that rejects new rows, for code whose training state is unknown."""
        return cls(
            text, "", {}, {}, frozenset(), UserObject({}), is_elementwise=True, is_row_independent=False
        )

    def has_summaries(self) -> bool:
        """Return whether the code holds summaries of the training data, such as a mean."""
        return SUMMARY_PREFIX in self.source

    def get_display_name(self) -> str:
        """Return the column's name for ``site`` or ``C(site)``, and otherwise the code."""
        is_column = self.source == "_column_0" or self.source.startswith(("C(_column_0)", "C(_column_0,"))
        return self.columns["_column_0"] if is_column else self.text

    def attribute_missing_rows(
        self, frame: pd.DataFrame, missing_mask: NDArray[np.bool_]
    ) -> dict[str, NDArray[np.bool_]]:
        """Return, for each column, the rows of `missing_mask` that it lacks; the rest go to the code."""
        masks = {name: missing_mask & frame[name].isna().to_numpy() for name in self.columns.values()}
        undefined_mask = missing_mask & ~np.any([*masks.values()], axis=0)
        return {**masks, self.text: undefined_mask} if undefined_mask.any() else masks

    def create_namespace(self, frame: pd.DataFrame) -> Namespace:
        """Return the variables with which `source` is evaluated on `frame`."""
        require_columns(frame, self.columns.values())
        data = {
            placeholder: convert_column(name, frame[name], self.dtypes.get(placeholder)).array
            for placeholder, name in self.columns.items()
        }
        return Namespace(pd.DataFrame(data, frame.index, copy=False), self.bindings.load())

    def find_missing_rows(self, namespace: Namespace) -> NDArray[np.bool_]:
        """Return a mask of the rows that lack a value which the code needs."""
        if self.is_elementwise:
            return namespace.frame.isna().to_numpy().any(axis=1)
        return find_missing_rows(parse_code(self.source), namespace, self.flagged)

    def evaluate(self, frame: pd.DataFrame) -> FactorValues:
        """Return the values in those rows of `frame` where they are not missing."""
        namespace = self.create_namespace(frame)
        complete_mask = ~self.find_missing_rows(namespace)
        if not complete_mask.any():
            return FactorValues(pd.DataFrame({0: np.empty(0)}))
        try:
            values = _evaluate_complete_rows(parse_code(self.source), namespace, complete_mask)
        except Exception as error:  # The user's code can fail in any way.
            raise ValueError(f"The formula's {self.text!r} cannot be evaluated: {error}.") from error
        return replace(values, table=values.table.dropna())

    def evaluate_new_rows(self, frame: pd.DataFrame) -> FactorValues:
        """Return the values in every row of `frame`, or raise a ValueError that says why there are none."""
        if not self.is_row_independent:
            raise ValueError(
                f"{self.text!r} cannot be computed for new rows: its value depends on the other rows, or on "
                "data outside the frame. Use center(), scale() or fixed breaks, or compute it as a column."
            )
        values = self.evaluate(frame)
        if missing_count := len(frame) - len(values.table):
            names = [name for name in self.columns.values() if frame[name].isna().any()]
            raise ValueError(
                f"There are missing values in {format_names(names or [self.text])} in "
                f"{format_count(missing_count, 'new row')}. Drop those rows or fill them in."
            )
        return values

    def probe_rows(self, frame: pd.DataFrame, values: FactorValues) -> Expression:
        """Return the expression for new rows, given its `values` on the training `frame`."""
        if self.is_elementwise or values.table.empty:
            return self
        tree = parse_code(self.source)
        namespace = self.create_namespace(frame)
        rows = choose_probe_rows(namespace.frame, values.table.index)
        if not is_reproduced(tree, namespace, values.table.loc[rows]):
            return replace(self, is_row_independent=False, bindings=UserObject({}))
        sample = namespace.frame.iloc[rows]
        expected = values.table.loc[rows].reset_index(drop=True)

        def check_bindings(bindings: Mapping[str, Any]) -> bool:
            return is_reproduced(tree, Namespace(sample, bindings), expected)

        return replace(self, bindings=UserObject(namespace.bindings, check_bindings, self.columns.values()))


def _evaluate_complete_rows(
    tree: ast.expr, namespace: Namespace, complete_mask: NDArray[np.bool_]
) -> FactorValues:
    """Evaluate on all rows, which keeps lags and the caller's arrays aligned, and keep the complete ones.

    Code that fails on a missing value, or propagates one to every row, is given the complete rows only.
    """
    if complete_mask.all():
        return evaluate_factor(tree, namespace)
    try:
        values = evaluate_factor(tree, namespace)
        table = values.table[complete_mask]
        if not table.dropna().eq(table.iloc[0]).all(axis=None):
            return replace(values, table=table)
    except Exception:  # The second attempt reports any error that is not due to a missing value.
        pass
    values = evaluate_factor(tree, namespace.select_rows(complete_mask))
    return replace(values, table=values.table.set_axis(np.flatnonzero(complete_mask)))


def compile_expression(
    factor: Factor,
    frame: pd.DataFrame,
    look_up_names: NameLookup,
    *,
    flagged_columns: Collection[str] = (),
    states: Mapping[str, dict[str, Any]] | None = None,
    text: str | None = None,
) -> Expression:
    """Bind a factor's code to the training `frame`.

    Parameters
    ----------
    look_up_names
        Returns the values that it finds of the variables which are not columns.
    flagged_columns
        The columns whose missing values the formula flags.
    states
        By the code of the call, the state of each stateful transform that is already trained.
    text
        The code to show in messages; by default the factor's.
    """
    name = factor.get_column_name()
    tree = parse_code(factor.get_code() if name is None else f"Q({name!r})" if name in frame else factor.text)
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    call_states = {call: states.get(ast.unparse(call), {}) for call in calls} if states else {}
    resolver = ColumnResolver(frame.columns)
    tree = resolver.visit(tree)
    require_columns(frame, resolver.columns.values())
    bindings = dict(look_up_names(resolver.free_names))
    _check_names(tree, resolver.free_names - {*bindings, *vars(builtins)}, frame)
    bind_stateful_transforms(tree, bindings, call_states)
    expression = Expression(
        text=text or factor.text,
        source="",
        columns=resolver.columns,
        dtypes=_choose_dtypes(tree, {key: frame[name] for key, name in resolver.columns.items()}),
        flagged=frozenset(key for key, name in resolver.columns.items() if name in flagged_columns),
        bindings=UserObject(bindings),
        is_elementwise=False,
    )
    namespace = expression.create_namespace(frame)
    if not is_elementwise(tree, namespace):
        SummaryFreezer(namespace, bindings).generic_visit(tree)
    return replace(
        expression,
        source=ast.unparse(tree),
        bindings=UserObject({name: bindings[name] for name in list_names(tree) if name in bindings}),
        is_elementwise=is_elementwise(tree, namespace),
    )


def _check_names(tree: ast.expr, undefined_names: set[str], frame: pd.DataFrame) -> None:
    called_names = {getattr(node.func, "id", "") for node in ast.walk(tree) if isinstance(node, ast.Call)}
    if undefined_functions := undefined_names & called_names:
        raise ValueError(
            f"The formula calls {format_names(sorted(undefined_functions))}, which is not defined. "
            "Write C() for a "
            "factor, bs() or cr() for a spline, and numpy's functions as np.sqrt(); offset() must be a term "
            "of its own."
        )
    require_columns(frame, sorted(undefined_names))


def _choose_dtypes(tree: ast.expr, columns: Mapping[str, pd.Series]) -> dict[str, Any]:
    """Return the type of each column that must have the same type in new rows.

    Integers and booleans become floats in arithmetic, where they would overflow or fail to add up.
    """
    nodes = list(ast.walk(tree))
    needs_original_dtype = any(
        isinstance(node, ast.BitAnd | ast.BitOr | ast.BitXor | ast.Invert | ast.Subscript)
        or (isinstance(node, ast.Call) and get_function_name(node) == "C")
        for node in nodes
    )
    operands = {
        getattr(operand, "id", "")
        for node in nodes
        if isinstance(node, ast.BinOp) and not needs_original_dtype
        for operand in (node.left, node.right)
    }
    dtypes: dict[str, Any] = {}
    for placeholder, column in columns.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            if any(isinstance(node, ast.Attribute | ast.Compare) for node in nodes):
                dtypes[placeholder] = column.dtype
        elif column.dtype.kind == "f" or (column.dtype.kind in "biu" and placeholder in operands):
            dtypes[placeholder] = float
    return dtypes
