"""Reading the response, and checking it against the family."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from stabviz.exceptions import UnsupportedModelError
from stabviz.families.base import Family
from stabviz.families.data import is_integer_valued
from stabviz.inputs.frames import (
    check_finite,
    convert_to_floats,
    is_numeric_dtype,
    normalize_column,
    normalize_label,
)
from stabviz.utils.formatting import format_names


@dataclass(frozen=True)
class Response:
    """The response as numbers; for counts of successes and failures, the proportion and the trials."""

    y: NDArray[np.float64]
    trials: NDArray[np.float64] | None = None
    event: str | None = None


def round_proportions(
    y: NDArray[np.float64], trials: NDArray[np.float64], family: Family
) -> NDArray[np.float64] | None:
    """Return `y` as exact ratios of integer successes to `trials`, or None if it differs in two decimals.

    Parameters
    ----------
    y, trials : float arrays, shape (n_rows,)
        The proportion of successes, and the weights that may be numbers of trials.
    """
    if is_integer_valued(y) or not is_integer_valued(trials) or trials.min() < 0.5:
        return None
    rounded = np.rint(y * trials) / np.rint(trials)
    # A quasi-binomial response need not be a ratio of counts at all, so it is never rounded.
    is_close = np.abs(rounded - y).max() < 0.00501 if family.counts_trials else is_integer_valued(y * trials)
    return rounded if is_close else None


def read_response(outcomes: list[pd.Series], name: str, family: Family) -> Response:
    """Read one column, or two of successes and failures."""
    if len(outcomes) == 2 and family.accepts_trials:
        return _read_counts(outcomes, name, family)
    if len(outcomes) != 1:
        raise ValueError(
            f"The response {name!r} has {len(outcomes)} columns. Give one, or with family='binomial' two: "
            "successes and failures. For a sum, write I(a + b)."
        )
    column = normalize_column(name, outcomes[0])
    if is_numeric_dtype(column.dtype):
        y = column.to_numpy()
        check_finite([name], y[:, None])
        if types.infer_dtype(outcomes[0]) == "boolean":
            return Response(y, event="True")
        low = y.min()
        high = y.max()
        if family.is_classification and (low < 0 or high > 1) and ((y == low) | (y == high)).all():
            return Response((y == high).astype(float), event=f"{high:g}")
        return Response(y)
    return _read_labels(column, name, family)


def _read_counts(outcomes: list[pd.Series], name: str, family: Family) -> Response:
    counts = np.column_stack([convert_to_floats(name, column) for column in outcomes])
    check_finite([name], counts.sum(axis=1, keepdims=True))
    if counts.min() < 0 or (family.counts_trials and not is_integer_valued(counts)):
        raise ValueError(f"The successes and failures in {name!r} must be whole numbers, zero or more.")
    trials = counts.sum(axis=1)
    return Response(counts[:, 0] / np.where(trials > 0, trials, 1), None if (trials == 1).all() else trials)


def _read_labels(column: pd.Series, name: str, family: Family) -> Response:
    check_finite([name], np.where(column.isna(), np.nan, 0.0)[:, None])
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.remove_unused_categories().cat.categories.tolist()
    else:
        column = column.str.strip()
        folded_labels = {level: normalize_label(level) for level in column.unique()}
        if n_blank := (column.map(folded_labels) == "").sum():
            raise ValueError(
                f"The response {name!r} is blank in {n_blank:,} rows. Make those NaN, or a class."
            )
        spellings = {folded_labels[level]: level for level in sorted(folded_labels, reverse=True)}
        column = column.map(folded_labels).map(spellings)
        levels = [spellings[folded] for folded in sorted(spellings)]
    numbers = pd.to_numeric(pd.Series(levels), errors="coerce")
    looks_numeric = numbers.notna().mean() > 0.5
    if looks_numeric and not isinstance(column.dtype, pd.CategoricalDtype):
        levels = [levels[index] for index in numbers.sort_values().index]
    if looks_numeric and (len(levels) > 2 or not family.is_classification):
        return Response(convert_to_floats(name, column))
    if len(levels) != 2:
        raise UnsupportedModelError(
            f"The response {name!r} must be numbers or two classes, but has the {len(levels):,} levels "
            f"{format_names(levels, max_count=5)}. Multinomial and ordinal models are not supported: "
            "compare one level with the rest."
        )
    return Response((column == levels[1]).to_numpy(dtype=float), event=str(levels[1]))


def check_response(y: NDArray[np.float64], name: str, family: Family, has_trials: bool) -> None:
    """Raise a ValueError if `y` is constant or outside the support of `family`."""
    family.check_response(y, name, has_trials)
    if y.min() == y.max():
        raise ValueError(
            f"The response {name!r} is {y[0]:g} in every row used, so there is nothing to explain."
        )
