"""The private parts of scikit-learn that stabviz depends on. pyproject.toml caps its version for them."""

import copy
from typing import Any

lazy from sklearn.utils import _safe_indexing


def select_columns(table: Any, selector: Any) -> Any:
    """Return the columns of `table` that a ``ColumnTransformer`` passes to a step with this `selector`."""
    return _safe_indexing(table, selector, axis=1)


def copy_without_feature_names(step: Any) -> Any:
    """Return a shallow copy of a fitted `step` whose ``get_feature_names_out`` accepts any input names."""
    unnamed = copy.copy(step)
    vars(unnamed).pop("feature_names_in_", None)
    if getattr(unnamed, "indicator_", None) is not None:
        unnamed.indicator_ = copy_without_feature_names(unnamed.indicator_)
    return unnamed


def is_non_finite_error(error: ValueError) -> bool:
    """Return whether a step rejected NaN or infinity. scikit-learn has no error class for this case."""
    return "NaN" in str(error) or "infinity" in str(error)
