"""Traversing the estimators, splitters and functions that are nested in a scikit-learn estimator."""

import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

lazy from sklearn.base import BaseEstimator
lazy from sklearn.utils import get_tags


def is_estimator(value: Any) -> bool:
    """Return whether `value` is an instance with scikit-learn's estimator interface."""
    return hasattr(value, "fit") and hasattr(value, "get_params") and not isinstance(value, type)


def is_splitter(value: Any) -> bool:
    """Return whether `value` is a cross-validation splitter."""
    return hasattr(value, "split") and hasattr(value, "get_n_splits")


def iter_children(estimator: Any) -> Iterator[Any]:
    """Yield the parameter values of `estimator`, with containers such as ``param_grid`` flattened."""
    return _flatten_containers(estimator.get_params(deep=False))


def _flatten_containers(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _flatten_containers(item)
    else:
        yield value


def iter_parts(value: Any) -> Iterator[Any]:
    """Yield `value` and, if it is an estimator, its parameter values at every depth."""
    yield value
    if is_estimator(value):
        for child in iter_children(value):
            yield from iter_parts(child)


def iter_parameters(estimator: Any) -> Iterator[tuple[str, Any]]:
    """Yield the unprefixed name and the value of each parameter, including those in a search grid."""
    for part in filter(is_estimator, iter_parts(estimator)):
        for name, value in part.get_params(deep=False).items():
            yield name, value
            if name in ("param_grid", "param_distributions"):
                for grid in [value] if isinstance(value, Mapping) else value:
                    for key, options in grid.items():
                        for option in options if isinstance(options, list | tuple) else [options]:
                            yield key.rpartition("__")[2], option


def is_supervised(step: Any) -> bool:
    """Return whether a transformer, or anything inside it, is known to learn from the response."""
    parts = (part for part in iter_parts(step) if isinstance(part, BaseEstimator))
    return any(hasattr(part, "score_func") or get_tags(part).target_tags.required for part in parts)


def iter_captured_estimators(function: Any) -> Iterator[Any]:
    """Yield the estimators that a bound method, a partial or a closure refers to directly."""
    referents: list[Any] = []
    if inspect.ismethod(function):
        referents = [function.__self__]
    elif isinstance(function, functools.partial):
        referents = [*function.args, *function.keywords.values()]
        yield from iter_captured_estimators(function.func)
    elif inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        referents = [*variables.nonlocals.values(), *variables.globals.values()]
        referents += function.__defaults__ or ()
    yield from filter(is_estimator, referents)
