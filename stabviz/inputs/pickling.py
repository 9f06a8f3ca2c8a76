"""Pickling what a formula or pipeline refers to: the user's functions, without the data around them."""

import io
import operator
import pickle
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, LazyImportType
from typing import Any
from weakref import WeakKeyDictionary

import pandas as pd
lazy import cloudpickle
lazy import narwhals as nw
lazy from formulaic.transforms import TRANSFORMS

from stabviz.inputs.formulaic_internals import is_stateful_transform
from stabviz.inputs.frames import wrap_native
from stabviz.inputs.patsy_internals import reduce_patsy_object


class UserObject[T]:
    """Holds a value that refers to the user's code, and that may fail to pickle or to unpickle.

    It is unpickled on first use, so that its owner loads anywhere, and only `load` raises.

    Parameters
    ----------
    check
        Returns whether a copy of `value` still works. If it is given, each data frame inside `value` is
        pickled with only the columns that its functions name, and `column_names`.
    """

    def __init__(
        self, value: T, check: Callable[[T], bool] | None = None, column_names: Iterable[str] = ()
    ) -> None:
        self._value: T | None = value
        self._check = check
        self._column_names = set(column_names)
        self._pickled: bytes | None = None
        self._error: str | None = None

    def load(self) -> T:
        """Return the value."""
        if self._value is None and self._pickled is not None:
            self._value = pickle.loads(self._pickled)
        if self._value is None:
            raise ValueError(
                "New data cannot be encoded after pickling, since something that the model's formula or "
                f"pipeline uses could not be pickled ({self._error}). Make the design again from the model."
            )
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_value": None, "_check": None}
        if self._pickled is None and self._value is not None:
            try:
                state["_pickled"] = self._pickle_value()
            except Exception as error:  # The user's functions can refer to anything, and fail in any way.
                state["_error"] = f"{type(error).__name__}: {error}"
        return state

    def _pickle_value(self) -> bytes:
        buffer = io.BytesIO()
        pickler = cloudpickle.Pickler(buffer)
        reducer = _Reducer(pickler.reducer_override, None if self._check is None else self._column_names)
        pickler.reducer_override = reducer.reduce_value
        pickler.dump(self._value)
        if (
            self._check is not None
            and reducer.has_pruned
            and not self._check(pickle.loads(buffer.getvalue()))
        ):
            raise pickle.PicklingError("a function reads a whole data frame, which is not stored")
        return buffer.getvalue()


class _Reducer:
    """The `reducer_override` of a pickler. Frames keep all columns if `column_names` is None."""

    def __init__(self, reduce_default: Callable[[Any], Any], column_names: set[str] | None) -> None:
        self._reduce_default = reduce_default
        self._column_names = None if column_names is None else set(column_names)
        self.has_pruned = False

    def reduce_value(self, value: Any) -> Any:
        if (reduction := reduce_patsy_object(value)) is not None:
            return reduction
        # formulaic's cubic splines have no importable name, so cloudpickle would store their bytecode.
        if isinstance(value, FunctionType) and is_stateful_transform(value):
            for name, transform in TRANSFORMS.items():
                if transform is value:
                    return _get_formulaic_transform, (name,)
        # `functools.singledispatch`, which every stateful transform uses, holds a cache of this type.
        if type(value) is WeakKeyDictionary:
            return WeakKeyDictionary, (), None, None, iter(list(value.items()))
        if type(value) is LazyImportType:
            return _reduce_to(value.resolve())
        if self._column_names is not None:
            # A function's code is pickled before the variables that it refers to.
            if isinstance(value, CodeType):
                self._column_names.update(value.co_names, _list_strings(value.co_consts))
            elif (pruned := _prune_frame(value, self._column_names)) is not None:
                self.has_pruned = True
                return _reduce_to(pruned)
        try:
            return self._reduce_default(value)
        except NameError:  # An annotation names something that only a type checker imports.
            return self._reduce_default(_remove_annotations(value))


def _prune_frame(value: Any, column_names: set[str]) -> Any:
    """Return a data frame with only the columns in `column_names`; None if `value` has no others."""
    if isinstance(value, pd.DataFrame):
        columns = [name for name in value.columns if str(name) in column_names]
        return value[columns].copy() if len(columns) < len(value.columns) else None
    wrapped = None if isinstance(value, type) else wrap_native(value)
    if not isinstance(wrapped, nw.DataFrame | nw.LazyFrame):
        return None
    unused_names = [name for name in wrapped.collect_schema() if name not in column_names]
    if not unused_names:
        return None
    pruned = wrapped.drop(unused_names)
    # A lazy frame's query plan would still contain the dropped columns.
    return (pruned.collect().lazy() if isinstance(pruned, nw.LazyFrame) else pruned).to_native()


def _get_formulaic_transform(name: str) -> Any:
    return TRANSFORMS[name]


def _reduce_to(replacement: Any) -> tuple[Any, ...]:
    return operator.getitem, ([replacement], 0)


def _list_strings(constants: Iterable[Any]) -> list[str]:
    nested = (_list_strings(item) if isinstance(item, tuple | frozenset) else [item] for item in constants)
    return [item for items in nested for item in items if isinstance(item, str)]


def _remove_annotations(function: FunctionType) -> FunctionType:
    copied = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
        function.__kwdefaults__,
    )
    vars(copied).update(vars(function))
    return copied
