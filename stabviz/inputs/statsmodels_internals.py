"""The private parts of statsmodels that stabviz depends on. pyproject.toml caps its version for them."""

from typing import Any


def unwrap_results(fit: Any) -> Any:
    """Return the results object inside the wrapper that adds pandas labels, or `fit` if it is unwrapped."""
    return getattr(fit, "_results", fit)


def get_caches(results: Any) -> list[dict[str, Any]]:
    """Return the dicts in which unwrapped `results` and their model's data store computed attributes."""
    return [results._cache, results.model.data._cache]
