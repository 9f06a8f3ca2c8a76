"""Conversion of the user's containers to pandas, and validation of their columns."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types
from scipy import sparse
lazy import narwhals as nw

from stabviz.inputs.limits import MAX_LEVELS, check_size
from stabviz.utils.formatting import format_count, format_names, suggest_names

_NUMBER_PATTERN = r"[<>$€£]?\s*[-+]?(?:\d[\d,. ]*|[.,]\d+)(?:[eE][-+]?\d+)?\s*%?"
_MISSING_MARKERS = ("", "-", "--", ".", "?", "na", "n/a", "n.a.", "#n/a", "nan", "null", "missing")
_NUMERIC_INFERRED_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")


def wrap_native(data: Any) -> nw.DataFrame[Any] | nw.LazyFrame[Any] | nw.Series[Any] | None:
    """Return the narwhals wrapper of a non-pandas frame or series, and None for any other object."""
    if isinstance(data, pd.DataFrame | pd.Series | np.ndarray | list | tuple | Mapping):
        return None  # These need no import of narwhals.
    wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.DataFrame | nw.LazyFrame | nw.Series):
        return wrapped
    is_record_batch = hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema")
    return nw.from_arrow(data, backend="pyarrow") if is_record_batch else None


def _convert_wrapped_frame(wrapped: nw.DataFrame[Any] | nw.LazyFrame[Any]) -> pd.DataFrame:
    frame = wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped
    if not frame.implementation.is_polars():
        return frame.to_pandas()
    return pd.DataFrame(
        {column.name: _convert_wrapped_series(column) for column in frame.iter_columns()}, copy=False
    )


def _convert_wrapped_series(column: nw.Series[Any]) -> pd.Series:
    if not column.implementation.is_polars():
        return column.to_pandas().rename(column.name or None)
    # Through numpy, because the to_pandas of polars requires pyarrow.
    series = pd.Series(column.to_numpy(), name=column.name or None)
    if isinstance(column.dtype, nw.Enum):
        return series.astype(pd.CategoricalDtype(list(column.dtype.categories)))
    return series.astype("category") if column.dtype == nw.Categorical else series


def convert_to_frame(data: Any) -> pd.DataFrame:
    """Return `data` as a pandas frame with string column names: x0, x1 and so on for a matrix."""
    if sparse.issparse(data):
        check_size(*data.shape)
        data = data.toarray()
    elif (wrapped := wrap_native(data)) is not None and not isinstance(wrapped, nw.Series):
        data = _convert_wrapped_frame(wrapped)
    if isinstance(data, pd.DataFrame | pd.Series | Mapping) or getattr(data, "dtype", np.dtype(float)).names:
        frame = pd.DataFrame(data, copy=False)
        return frame.set_axis([str(name) for name in frame.columns], axis=1)
    if not isinstance(data, np.ndarray | list | tuple) or np.ndim(data) != 2:
        received = f"shape {data.shape}" if isinstance(data, np.ndarray) else type(data).__name__
        raise TypeError(
            f"The data must be a data frame or a matrix with a row per observation; got {received}."
        )
    frame = pd.DataFrame(data, copy=False)
    return frame.set_axis([f"x{index}" for index in range(frame.shape[1])], axis=1)


def convert_to_series(argument: str, values: Any) -> pd.Series:
    """Return one column of `values` as a Series. `argument` is its name in error messages."""
    if (wrapped := wrap_native(values)) is not None:
        if isinstance(wrapped, nw.Series):
            return _convert_wrapped_series(wrapped)
        values = _convert_wrapped_frame(wrapped)
    if np.ndim(values) == 2 and np.shape(values)[1] == 1:
        return values.iloc[:, 0] if isinstance(values, pd.DataFrame) else pd.Series(np.asarray(values)[:, 0])
    if np.ndim(values) != 1:
        raise ValueError(f"{argument} must be one column of values; got shape {np.shape(values)}.")
    return pd.Series(values)


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    """Check that each name belongs to exactly one column."""
    names = list(names)
    present = set(frame.columns)
    if absent := [name for name in names if name not in present]:
        raise ValueError(
            f"The data have no column {format_names(absent)}. {suggest_names(absent[0], frame.columns)}"
        )
    if repeated := set(frame.columns[frame.columns.duplicated()]).intersection(names):
        raise ValueError(
            f"The data have several columns named {format_names(sorted(repeated))}. Rename or drop one."
        )


def is_numeric_dtype(dtype: Any) -> bool:
    """Return whether `dtype` is numeric or boolean."""
    return dtype.kind in "biuf" and not isinstance(dtype, pd.CategoricalDtype)


def normalize_column(name: str, column: pd.Series) -> pd.Series:
    """Return a column as floats, or as text or categories, with NaN for every kind of missing value."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    kind = "floating" if is_numeric_dtype(column.dtype) else types.infer_dtype(column.dropna().astype(object))
    if kind in _NUMERIC_INFERRED_TYPES:
        return pd.Series(column.to_numpy(dtype=float, na_value=np.nan), index=column.index, name=column.name)
    if kind not in ("string", "mixed", "mixed-integer", "bytes"):
        raise TypeError(
            f"Column {name!r} holds {kind} values, such as {column.dropna().iloc[0]}. "
            "Turn it into numbers (for dates, days since a start) or categories, or leave it out."
        )
    return column.astype(object).map(str, na_action="ignore").where(column.notna(), np.nan).astype(object)


def convert_column(name: str, column: pd.Series, dtype: Any = None) -> pd.Series:
    """Return a column in the type that formulas handle well. Integers, booleans and dates keep their kind.

    Parameters
    ----------
    dtype
        `float` for a column that must be numeric, or the categorical type that it had in the training data.
    """
    if dtype is float:
        return pd.Series(convert_to_floats(name, column), column.index, copy=False)
    if dtype is not None:
        new_levels = pd.Index(column.dropna().unique().tolist()).difference(dtype.categories, sort=False)
        levels = dtype.categories.append(new_levels) if len(new_levels) else dtype.categories
        return column.astype(object).astype(pd.CategoricalDtype(levels, dtype.ordered))
    if is_numeric_dtype(column.dtype) and column.dtype.kind != "f" and column.notna().all():
        # Narrow integers would overflow in a square.
        return column.astype(bool if column.dtype.kind == "b" else np.int64)
    try:
        return normalize_column(name, column)
    except TypeError:
        return column


def normalize_label(label: str) -> str:
    """Return a form of `label` that is independent of case, spacing or Unicode encoding."""
    normalized = unicodedata.normalize("NFKC", label)
    visible = "".join(character for character in normalized if unicodedata.category(character) != "Cf")
    return " ".join(visible.casefold().split())


def convert_to_floats(name: str, column: pd.Series) -> NDArray[np.float64]:
    """Return a column that must be numeric as floats."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    column = normalize_column(name, column)
    if not is_numeric_dtype(column.dtype):
        text = column.dropna()
        non_numeric = text[pd.to_numeric(text, errors="coerce").isna()]
        example = (non_numeric if len(non_numeric) else text).iloc[0]
        raise ValueError(
            f"{name!r} must be numbers, but holds text such as {example!r}. "
            "Convert it, for instance with pandas.to_numeric."
        )
    return column.to_numpy()


def check_finite(names: Iterable[str], matrix: NDArray[np.float64]) -> None:
    """Raise a ValueError that names the columns of `matrix` with NaN or infinity, if there are any."""
    with np.errstate(all="ignore"):
        if np.isfinite(matrix.sum()):
            return
    counts = {
        name: np.count_nonzero(~np.isfinite(column)) for name, column in zip(names, matrix.T, strict=True)
    }
    descriptions = [
        f"{name!r} ({format_count(int(count), 'row')})" for name, count in counts.items() if count
    ]
    if descriptions:
        suffix = f" and {len(descriptions) - 5} more columns" if len(descriptions) > 5 else ""
        raise ValueError(
            f"There are missing or infinite values in {', '.join(descriptions[:5])}{suffix}. "
            "Drop those rows or fill them in."
        )


def check_factor(name: str, column: pd.Series, *, is_declared: bool = False) -> int:
    """Return the number of levels of `column`, or raise a ValueError if it is unlikely to be a factor.

    If `is_declared`, the user marked it as categorical, and only its number of levels is checked.
    """
    counts = column.value_counts()
    counts = counts[counts > 0]
    is_declared = is_declared or isinstance(column.dtype, pd.CategoricalDtype)
    if not is_declared and len(counts):
        _check_text_levels(name, counts)
    if len(counts) > max(10, counts.sum() * (0.9 if is_declared else 0.5)) or len(counts) > MAX_LEVELS:
        raise ValueError(
            f"Column {name!r} has {len(counts):,} different values in {counts.sum():,} rows, such as "
            f"{format_names(counts.index[:2])}: too many for a factor. If it is an identifier, leave it out "
            f"(in a formula, '. - {name}') or pass it as clusters=; otherwise merge its rare levels."
        )
    return len(counts)


def _check_text_levels(name: str, counts: pd.Series) -> None:
    """Reject numeric, blank or near-duplicate labels. `counts` is the row count of each label."""
    levels = pd.Series([str(level) for level in counts.index], dtype=object)
    normalized = levels.map(normalize_label)
    is_numeric = normalized.str.fullmatch(_NUMBER_PATTERN).to_numpy(dtype=bool)
    is_missing_marker = normalized.isin(_MISSING_MARKERS).to_numpy()
    advice = "If these really are categories, say so with .astype('category')."
    is_mostly_numeric = (
        is_numeric.any() and counts[is_numeric].sum() >= 0.8 * counts[~is_missing_marker].sum()
    )
    if is_mostly_numeric and (
        is_numeric.sum() > 10 or is_missing_marker.any() or normalized[is_numeric].str.contains("[.,]").any()
    ):
        unparsable = levels[pd.to_numeric(levels, errors="coerce").isna()]
        example = (unparsable if len(unparsable) else levels).iloc[0]
        raise ValueError(
            f"Column {name!r} is text that looks like numbers, with values such as {example!r}. Convert it "
            f"with pandas.to_numeric, or read the file with decimal= or na_values=. {advice}"
        )
    if (is_blank := (normalized == "").to_numpy()).any():
        raise ValueError(
            f"Column {name!r} is blank in {format_count(counts[is_blank].sum(), 'row')}. Replace the "
            f"blanks with NaN if they are missing values, or else with a label. {advice}"
        )
    if normalized.duplicated().any():
        variants = levels[normalized == normalized[normalized.duplicated()].iloc[0]]
        raise ValueError(
            f"Column {name!r} has levels that differ only in case, spacing or Unicode form: "
            f"{', '.join(map(ascii, variants))}. Merge them, for example with "
            f".str.normalize('NFKC').str.strip().str.lower(). {advice}"
        )


def check_levels(name: str, values: Any, training_levels: Collection[Any]) -> None:
    """Raise a ValueError if `values` has a level that is not among the `training_levels`."""
    allowed = set(training_levels)
    if unseen := [level for level in pd.Series(values).dropna().unique().tolist() if level not in allowed]:
        raise ValueError(
            f"{name!r} has the level {format_names(unseen)}, which the original data did not have. "
            f"Its levels are {format_names(training_levels)}."
        )
