"""Passing weights, clusters and scikit-learn's configuration to an estimator's fit.

Without metadata routing, scikit-learn's meta-estimators each have their own keywords, and some have
none. Routing is therefore enabled for the fits that need it, whatever the user's configuration is.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

lazy from sklearn import config_context, get_config
lazy from sklearn.base import BaseEstimator
lazy from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object

from stabviz.inputs.estimator_parts import is_estimator, is_splitter, is_supervised, iter_children, iter_parts
from stabviz.utils.arrays import FloatArray, IndexArray


def bind_sklearn_config[T](task: Callable[..., T]) -> Callable[..., T]:
    """Return `task` with the caller's scikit-learn configuration, which is thread-local, for any worker."""
    return partial(_run_with_config, get_config(), task)


def _run_with_config[T](config: dict[str, Any], task: Callable[..., T], *arguments: Any) -> T:
    with config_context(**config):
        return task(*arguments)


def is_builtin(value: Any) -> bool:
    """Return whether scikit-learn itself defines the class of `value`."""
    return type(value).__module__.startswith("sklearn.")


def needs_groups(splitter: Any) -> bool:
    """Return whether `splitter` cannot split without ``groups``."""
    if not is_splitter(splitter):
        return False
    return "Group" in type(splitter).__name__ or bool(
        get_routing_for_object(splitter).consumes("split", ["groups"])
    )


def supports_groups(splitter: Any) -> bool:
    """Return whether `splitter` may use ``groups``. A third-party splitter need not declare that it does."""
    if is_splitter(splitter) and not is_builtin(splitter):
        return "groups" in inspect.signature(splitter.split).parameters
    return needs_groups(splitter)


def check_groups_available(value: Any, clusters: IndexArray | None) -> None:
    """Raise `ValueError` if `value` is or contains a group splitter and `clusters` is None."""
    if clusters is None:
        for splitter in filter(needs_groups, iter_parts(value)):
            raise ValueError(f"{type(splitter).__name__} needs each row's group. Pass them as clusters=.")


def check_weight_support(estimator: Any) -> None:
    """Raise `ValueError` if a part of `estimator` that learns from the response cannot take weights."""
    if _has_weight_parameter(estimator):
        return
    if not _has_variadic_keywords(estimator):
        raise ValueError(
            f"{type(estimator).__name__} cannot be fitted with weights, and these data have weights or an "
            "exposure. Use an estimator whose fit takes sample_weight."
        )
    for child in filter(_needs_weights, iter_children(estimator)):
        check_weight_support(child)


def fit_with_metadata(
    estimator: Any, X: Any, y: Any, weights: FloatArray | None, clusters: IndexArray | None
) -> None:
    """Fit `estimator`, a clone, with `weights` as ``sample_weight`` and `clusters` as ``groups``."""
    metadata: dict[str, Any] = {}
    if clusters is not None:
        _bind_groups(estimator, clusters)
        if any(map(needs_groups, iter_parts(estimator))):
            metadata["groups"] = clusters
    if weights is not None:
        check_weight_support(estimator)
        metadata["sample_weight"] = weights
    if not metadata:
        estimator.fit(X, y)
        return
    is_routing_enabled = get_config()["enable_metadata_routing"]
    has_wrapper = any(
        _needs_weights(step) and not _has_weight_parameter(step) for step in _iter_steps(estimator)
    )
    with config_context(enable_metadata_routing=True, enable_metadata_auto_requests=True):
        if "groups" in metadata or ((is_routing_enabled or has_wrapper) and _supports_routing(estimator)):
            if weights is not None:
                _set_weight_requests(estimator, include_unsupervised=is_routing_enabled)
            estimator.fit(X, y, **_build_routed_keywords(estimator, metadata))
            return
    with config_context(enable_metadata_routing=False):
        estimator.fit(X, y, **dict.fromkeys(_list_weight_keywords(estimator), weights))


def build_transformer_keywords(step: Any, weights: FloatArray | None) -> dict[str, Any]:
    """Return the keywords for fitting an unsupervised `step`: weights, if its routing requests them."""
    if weights is None or not get_config()["enable_metadata_routing"]:
        return {}
    return _build_routed_keywords(step, {"sample_weight": weights})


@dataclass(frozen=True, eq=False)
class _BoundSplitter:
    """A splitter with the groups of the rows that it will be given."""

    splitter: Any
    groups: IndexArray

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        return self.splitter.split(X, y, groups=self.groups)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.splitter.get_n_splits(X, y, self.groups)


def _bind_groups(estimator: Any, clusters: IndexArray) -> None:
    """Bind `clusters` to the splitters that get every row, since stacking routes no groups to its ``cv``."""
    for step in _iter_steps(estimator):
        if supports_groups(cv := step.get_params(deep=False).get("cv")):
            step.set_params(cv=_BoundSplitter(cv, clusters))


def _iter_steps(estimator: Any) -> Iterator[Any]:
    """Yield the estimators that a pipeline fits to all of its rows; any other estimator is one step."""
    if hasattr(estimator, "steps"):
        for step in filter(is_estimator, iter_children(estimator)):
            yield from _iter_steps(step)
    else:
        yield estimator


def _needs_weights(part: Any) -> bool:
    return is_estimator(part) and (is_supervised(part) or not hasattr(part, "transform"))


def _has_weight_parameter(estimator: Any) -> bool:
    return "sample_weight" in inspect.signature(estimator.fit).parameters


def _has_variadic_keywords(estimator: Any) -> bool:
    parameters = inspect.signature(estimator.fit).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _supports_routing(estimator: Any) -> bool:
    """Return False if routing would fail, or would skip a third-party wrapper that declares no routes."""
    for part in filter(is_estimator, iter_parts(estimator)):
        try:
            is_router = isinstance(get_routing_for_object(part), MetadataRouter)
        except NotImplementedError:
            return False
        is_wrapper = _has_variadic_keywords(part) or any(map(is_estimator, iter_children(part)))
        if not isinstance(part, BaseEstimator) or (is_wrapper and not is_router and not is_builtin(part)):
            return False
    return True


def _set_weight_requests(estimator: Any, include_unsupervised: bool) -> None:
    """Set each ``sample_weight`` request that the user left unset."""
    for part in filter(is_estimator, iter_parts(estimator)):
        with config_context(enable_metadata_auto_requests=False):
            routing = get_routing_for_object(part)
        self_route = dict(routing).get("$self_request") if isinstance(routing, MetadataRouter) else None
        requests = routing if self_route is None else self_route.router
        if isinstance(requests, MetadataRouter):
            continue
        for method in ("fit", "score"):
            if getattr(requests, method).requests.get("sample_weight", False) is None:
                is_requested = include_unsupervised or _needs_weights(part)
                getattr(part, f"set_{method}_request")(sample_weight=is_requested)


def _build_routed_keywords(estimator: Any, metadata: dict[str, Any]) -> dict[str, Any]:
    """Return `metadata` under the names, including the user's aliases, that `estimator.fit` consumes."""
    routing = get_routing_for_object(estimator)
    aliased = {alias: metadata[name] for name, alias in _iter_aliases(routing) if name in metadata}
    available = metadata | aliased if isinstance(routing, MetadataRouter) else metadata
    # A router's `consumes` overlooks the routes of a nested router that it calls through fit_transform.
    routings = map(get_routing_for_object, filter(is_estimator, iter_parts(estimator)))
    keywords = {name: available[name] for nested in routings for name in nested.consumes("fit", available)}
    # An alias applies only between a router and its children, never to the outermost call.
    if aliased and "sample_weight" in metadata and _has_weight_parameter(estimator):
        return {"sample_weight": metadata["sample_weight"]} | keywords
    return keywords


def _iter_aliases(routing: Any) -> Iterator[tuple[str, str]]:
    if isinstance(routing, MetadataRouter):
        for _, route in routing:
            yield from _iter_aliases(route.router)
    else:
        for requests in (routing.fit.requests, routing.score.requests, routing.split.requests):
            yield from ((name, alias) for name, alias in requests.items() if isinstance(alias, str))


def _list_weight_keywords(estimator: Any) -> list[str]:
    """Return the keywords of ``fit`` that carry weights to every supervised step when routing is disabled."""
    if hasattr(estimator, "steps"):
        steps = [(name, step) for name, step in estimator.steps if _needs_weights(step)]
        return [f"{name}__{key}" for name, step in steps for key in _list_weight_keywords(step)]
    inner = getattr(estimator, "estimator", getattr(estimator, "regressor", None))
    if _has_weight_parameter(estimator) or inner is None:
        return ["sample_weight"]
    return _list_weight_keywords(inner)
