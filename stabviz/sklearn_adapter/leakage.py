"""Rejecting estimators whose clones retain information from rows outside the training set."""

from collections.abc import Iterable
from typing import Any

lazy from sklearn.base import BaseEstimator, clone
lazy from sklearn.frozen import FrozenEstimator
lazy from sklearn.model_selection import PredefinedSplit

from stabviz.inputs.estimator_parts import (
    is_estimator,
    is_splitter,
    is_supervised,
    iter_captured_estimators,
    iter_parameters,
    iter_parts,
)


def check_refittable(label: str, estimator: Any) -> None:
    """Raise `ValueError` if a clone of `estimator` keeps a fit or row indices from the full data."""
    for name, value in iter_parameters(estimator):
        if name == "cv" and _contains_row_indices(value):
            raise ValueError(
                f"{label} has an inner cv of fixed row indices ({type(value).__name__}), but it is fitted to "
                "subsets of the rows. Use a number of folds, or GroupKFold with clusters=."
            )
    if (source := _describe_retained_fit(estimator)) is not None:
        raise ValueError(
            f"{label} uses {source}, which is not refitted to the training rows and may have seen the "
            "held-out rows. Pass the estimator itself, so that it is refitted. If it was fitted to other "
            "data, add its output to the data as a column."
        )


def _contains_row_indices(cv: Any) -> bool:
    if is_splitter(cv):
        return isinstance(cv, PredefinedSplit)
    return isinstance(cv, Iterable) and not isinstance(cv, str)


def _describe_retained_fit(estimator: Any) -> str | None:
    for name, value in iter_parameters(estimator):
        if (name == "prefit" and value) or (name == "cv" and isinstance(value, str) and value == "prefit"):
            return f"{name}={value!r}"
    for part in iter_parts(clone(estimator)):
        if isinstance(part, FrozenEstimator):
            return f"a FrozenEstimator of {type(part.estimator).__name__}"
        if is_estimator(part) and _is_fitted(part):
            return f"a {type(part).__name__} that stays fitted after sklearn.clone"
        for captured in iter_captured_estimators(part):
            if is_supervised(captured) and any(map(_is_fitted, filter(is_estimator, iter_parts(captured)))):
                return f"a function that refers to a fitted {type(captured).__name__}"
    return None


def _is_fitted(estimator: Any) -> bool:
    """Return whether `estimator` has fitted attributes other than those that its constructor sets."""
    attributes = _list_fitted_attributes(estimator)
    return bool(
        attributes and attributes - _list_fitted_attributes(BaseEstimator.__sklearn_clone__(estimator))
    )


def _list_fitted_attributes(estimator: Any) -> set[str]:
    return {name for name, value in vars(estimator).items() if name.endswith("_") and value is not None}
