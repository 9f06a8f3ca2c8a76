"""Checks on arguments, with the same error messages in every method."""

import math
import numbers
from collections.abc import Collection
from typing import TypeGuard

from stabviz.utils.formatting import format_names, suggest_close_names


def check_choice(argument: str, value: object, allowed: Collection[str]) -> str:
    """Return `value` in lower case if it is one of the allowed strings."""
    if isinstance(value, str) and value.lower() in allowed:
        return value.lower()
    message = f"{argument} must be one of {format_names(allowed, max_count=20)}; got {value!r}."
    raise ValueError(f"{message} {suggest_close_names(value, allowed)}".rstrip())


def check_count(argument: str, value: object, minimum: int = 1, maximum: int | None = None) -> int:
    """Return `value` as an int if it is a whole number from `minimum` to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{argument} must be a whole number; got {value!r}.")
    if int(value) < minimum or (maximum is not None and int(value) > maximum):
        limits = f"at least {minimum:,}" if maximum is None else f"between {minimum:,} and {maximum:,}"
        raise ValueError(f"{argument} must be {limits}; got {int(value):,}.")
    return int(value)


def is_number(value: object) -> TypeGuard[float]:
    """Return whether `value` is one finite number. True and False are not."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def check_flag(argument: str, value: object) -> bool:
    """Return `value` as a bool if it is True or False."""
    if isinstance(value, numbers.Integral) or type(value).__name__ == "bool":
        return bool(value)
    raise TypeError(f"{argument} must be True or False; got {value!r}.")
