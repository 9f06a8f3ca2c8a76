"""The private parts of formulaic that stabviz depends on. pyproject.toml caps its version for them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

lazy from formulaic import Formula
lazy from formulaic.parser.types import Term


def create_ordered_formula(terms: Iterable[Term]) -> Any:
    """Return a formula that keeps `terms` in the given order, instead of sorting them by degree."""
    return Formula(list(terms), _ordering="none")


def create_parser_context(column_names: list[str]) -> dict[str, list[str]]:
    """Return the parser context in which a dot expands to `column_names`."""
    return {"__formulaic_variables_available__": column_names}


def is_bar_operator_error(error: Exception) -> bool:
    """Return whether the parser rejected a ``|``. formulaic has no error class for this case."""
    return "Operator `|`" in str(error)


def has_metadata(value: object) -> bool:
    """Return whether `value` is the wrapped output of a formulaic transform."""
    return hasattr(value, "__formulaic_metadata__")


def unwrap_value(value: Any) -> tuple[Any, Any]:
    """Return `value` without formulaic's wrappers and reserved keys, and its metadata or None."""
    metadata = getattr(value, "__formulaic_metadata__", None)
    while has_metadata(value):
        value = value.__wrapped__
    if isinstance(value, Mapping):
        value = {name: column for name, column in value.items() if not str(name).startswith("__")}
    return value, metadata


def is_stateful_transform(function: object) -> bool:
    """Return whether `function` is decorated with formulaic's ``stateful_transform``."""
    return bool(getattr(function, "__is_stateful_transform__", False))


def call_with_state(
    function: Callable[..., Any], state: dict[str, Any], /, *args: Any, **options: Any
) -> Any:
    """Call a stateful transform. It fills `state` if that is empty, and otherwise applies it."""
    return function(*args, _state=state, **options)
