"""Fitting a user's scikit-learn estimator: on a seeded clone, with errors and warnings captured."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from sklearn.base import clone, is_classifier, is_regressor

from stabviz.exceptions import EstimatorWarning, Message, StabvizWarning
from stabviz.inputs.model import Design
from stabviz.results.disclosure import describe_exception
from stabviz.sklearn_adapter.metadata import fit_with_metadata
from stabviz.utils.arrays import FloatArray, IndexArray
from stabviz.utils.process_state import capture_warnings


def check_estimator_instance(argument: str, estimator: Any) -> None:
    """Raise `TypeError`, naming `argument`, unless `estimator` is an instance of a scikit-learn estimator."""
    if isinstance(estimator, type):
        raise TypeError(f"{argument} is the class {estimator.__name__}. Pass {estimator.__name__}() instead.")
    if not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        raise TypeError(
            f"{argument} must be a scikit-learn model, selector or pipeline; got {type(estimator).__name__}."
        )


def list_steps(estimator: Any) -> list[Any]:
    """Return the steps of a pipeline, with nested pipelines flattened; any other estimator is one step."""
    if not hasattr(estimator, "steps"):
        return [] if estimator is None or isinstance(estimator, str) else [estimator]
    return [step for _, part in estimator.steps for step in list_steps(part)]


def format_estimator_name(estimator: Any) -> str:
    """Return the class name of `estimator`, or for a pipeline the class names of its steps."""
    return " → ".join(type(step).__name__ for step in list_steps(estimator))


def create_seeded_clone(estimator: Any, rng: np.random.Generator) -> Any:
    """Return an unfitted clone with its unset seeds drawn from `rng`, and unknown levels allowed."""
    copy = clone(estimator)
    seeds: dict[str, Any] = {}
    _allow_unknown_categories(copy)
    for name, value in copy.get_params().items():
        _allow_unknown_categories(value)
        if name.endswith("random_state") and value is None:
            seeds[name] = int(rng.integers(2**31))
        elif hasattr(value, "split") and getattr(value, "random_state", 0) is None:
            value.random_state = int(rng.integers(2**31))
        elif name.endswith("score_func") and callable(value):
            parameter = inspect.signature(value).parameters.get("random_state")
            if parameter is not None and parameter.default is None:
                seeds[name] = functools.partial(value, random_state=int(rng.integers(2**31)))
    return copy.set_params(**seeds) if seeds else copy


def _allow_unknown_categories(part: Any) -> None:
    """Make an encoder accept unknown levels: a training split can lack a rare level of the full data."""
    if getattr(part, "handle_unknown", None) == "error" and isinstance(
        getattr(part, "categories", None), str
    ):
        if hasattr(part, "unknown_value"):
            part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
        else:
            part.set_params(handle_unknown="ignore")


def resolve_forced_terms(estimator: Any, design: Design) -> Any | None:
    """Return a clone whose ``force_in`` parameters name the columns of `design` instead of its terms.

    The clone must be given a frame with those column names. Return None if no ``force_in`` names terms.
    """
    columns = {term.name: [design.columns[index] for index in term.columns] for term in design.terms}
    resolved = {}
    for key, value in estimator.get_params().items():
        if key.rpartition("__")[2] == "force_in" and value is not None:
            names = [value] if isinstance(value, str) else list(value)
            if names and all(name in columns for name in names):
                resolved[key] = [column for name in names for column in columns[name]]
    return clone(estimator).set_params(**resolved) if resolved else None


def is_predictor(estimator: Any) -> bool:
    """Return whether `estimator` predicts. A stacking estimator has no ``predict`` until it is fitted."""
    return hasattr(estimator, "predict") or is_regressor(estimator) or is_classifier(estimator)


def fit_clone(
    estimator: Any,
    rng: np.random.Generator,
    X: Any,
    y: Any,
    weights: FloatArray | None = None,
    clusters: IndexArray | None = None,
) -> Any:
    """Return a seeded clone of `estimator`, fitted with `weights` and with `clusters` as its groups."""
    copy = create_seeded_clone(estimator, rng)
    fit_with_metadata(copy, X, y, weights, clusters)
    return copy


@dataclass(frozen=True)
class CallResult[T]:
    """The return value of a call or the error that it raised, and its first warning of each category."""

    value: T | None
    error: Exception | None = None
    warnings: tuple[Message, ...] = ()


def try_call[T](function: Callable[[], T]) -> CallResult[T]:
    """Call `function`, and capture its error and warnings, since hundreds of fits would repeat them."""
    with capture_warnings() as log:
        try:
            value = function()
        except Exception as error:
            return CallResult(None, error)
    messages: dict[type[StabvizWarning], Message] = {}
    for warning in filter(_is_relevant, log):
        category = type(warning) if isinstance(warning, StabvizWarning) else EstimatorWarning
        description = describe_exception(warning)
        messages.setdefault(category, Message(description, category, description.page_text))
    return CallResult(value, None, tuple(messages.values()))


def _is_relevant(warning: Warning) -> bool:
    """Return False for a deprecation, and for the warning that `_allow_unknown_categories` causes."""
    # scikit-learn raises the latter as a plain UserWarning, so only its text identifies it.
    is_unknown_category = str(warning).startswith("Found unknown categories")
    return not (isinstance(warning, DeprecationWarning) or is_unknown_category)


def collect_values[T](name: str, results: Sequence[CallResult[T]], unit: str) -> list[T]:
    """Return the values of the successful fits. If all failed, raise `ValueError` from the first."""
    values = [result.value for result in results if result.value is not None]
    if not values:
        raise ValueError(build_failure_messages(name, results, unit)[0]) from results[0].error
    return values


def build_failure_messages[T](name: str, results: Sequence[CallResult[T]], unit: str) -> list[Message]:
    """Return one message with the count of failed fits and the first error, or none if no fit failed.

    `name` identifies the estimator, and `unit` is the plural noun for its fits, such as "folds".
    """
    errors = [result.error for result in results if result.error is not None]
    prefix = f"{name} failed in {len(errors):,} of {len(results):,} {unit}."
    return [describe_exception(errors[0]).add_prefix(prefix, EstimatorWarning)] if errors else []


def build_warning_messages[T](name: str, results: Sequence[CallResult[T]], unit: str) -> list[Message]:
    """Return a message for each category of warning, with the count of fits that gave it and the first text.

    A warning of stabviz keeps its category. Those of other libraries are all `EstimatorWarning`.
    """
    messages_by_category: dict[type[StabvizWarning], list[Message]] = {}
    for result in results:
        for message in result.warnings:
            messages_by_category.setdefault(message.category, []).append(message)
    return [
        messages[0].add_prefix(f"{name} warned in {len(messages):,} of {len(results):,} {unit}.")
        for messages in messages_by_category.values()
    ]
