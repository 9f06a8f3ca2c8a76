"""The private parts of patsy that stabviz depends on. pyproject.toml caps its version for them."""

import copyreg
from collections.abc import Collection
from types import FunctionType
from typing import Any

lazy from patsy import FactorInfo, stateful_transform


def get_factor_code(info: FactorInfo) -> str:
    """Return the code that patsy evaluates for a factor, with its stateful transforms replaced by objects."""
    return info.state["eval_code"]


def look_up_factor_names(info: FactorInfo, names: Collection[str]) -> dict[str, Any]:
    """Return the values of those `names` that are in the factor's scope or are its trained transforms."""
    scopes = (info.state["eval_env"].namespace, info.state["transforms"])
    return {name: scope[name] for scope in scopes for name in names if name in scope}


def is_trained_transform(function_code: str) -> bool:
    """Return whether a function in the code from `get_factor_code` is a trained stateful transform."""
    return function_code.startswith("_patsy_stobj")


def unwrap_categorical(value: Any) -> Any:
    """Return the data inside the output of patsy's ``C()``, and any other `value` unchanged."""
    return value.data if type(value).__module__ == "patsy.categorical" else value


def reduce_patsy_object(value: Any) -> tuple[Any, ...] | None:
    """Return the pickle reduction of a patsy object that does not pickle by default, and otherwise None."""
    # patsy's objects are plain data, but raise in __getstate__ because their layout may change.
    is_from_patsy = type(value).__module__.partition(".")[0] == "patsy"
    if is_from_patsy and type(value).__getstate__ is not object.__getstate__:
        return vars(copyreg)["__newobj__"], (type(value),), vars(value)
    # The function behind a spline copies descriptors from its class, and they do not unpickle.
    if isinstance(value, FunctionType) and hasattr(value, "__patsy_stateful_transform__"):
        return stateful_transform, (value.__patsy_stateful_transform__,)
    return None
