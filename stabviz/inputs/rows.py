"""Aligning weights, offsets and clusters with the rows that take part in a fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.inputs.frames import convert_to_frame, convert_to_series
from stabviz.utils.formatting import suggest_names


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of the user's data: their `positions` among all `total_count`, and their index `labels`.

    `frame` is where column names are looked up. It is not pickled: it may hold far more than the model.
    """

    positions: NDArray[np.intp]
    total_count: int
    labels: pd.Index | None = None
    frame: pd.DataFrame | None = None

    def __getstate__(self) -> dict[str, Any]:
        labels = self.labels
        # These kinds of index keep the labels of dropped rows as unused levels.
        if isinstance(labels, pd.MultiIndex):
            labels = pd.MultiIndex.from_tuples(labels.tolist(), names=labels.names)
        elif isinstance(labels, pd.CategoricalIndex):
            labels = labels.remove_unused_categories()
        return {**vars(self), "labels": labels, "frame": None}

    def take(self, selector: NDArray[Any]) -> Rows:
        """Return the rows that `selector`, an array of indices or a mask, selects."""
        labels = None if self.labels is None else self.labels[selector]
        return replace(self, positions=self.positions[selector], labels=labels)

    def align_values(self, argument: str, value: Any) -> pd.Series:
        """Return a value for each row, from a column name, a Series (matched by label) or an array."""
        if np.isscalar(value):
            return _get_named_column(argument, value, self.frame).iloc[self.positions]
        series = convert_to_series(argument, value)
        by_position = series.iloc[self.positions] if len(series) == self.total_count else series
        if isinstance(value, pd.Series | pd.DataFrame) and self.labels is not None:
            if by_position.index.equals(self.labels):
                return by_position
            if series.index.is_unique and self.labels.is_unique and self.labels.isin(series.index).all():
                return series.reindex(self.labels)
            if not series.index.equals(pd.RangeIndex(len(series))):
                raise ValueError(
                    f"{argument} is a Series whose index does not match the data's. Give it the same index, "
                    "or pass .to_numpy() to match it by position."
                )
        if len(by_position) != len(self.positions):
            raise ValueError(
                f"{argument} has {len(series):,} values, but the data have {self.total_count:,} rows."
            )
        return by_position


def _get_named_column(argument: str, name: object, data: pd.DataFrame | None) -> pd.Series:
    if data is None:
        raise ValueError(
            f"{argument}={name!r} is read as a column name, but this model holds no data frame, or one that "
            "has changed since the fit. Pass the values themselves, in the order of the fit's rows."
        )
    frame = convert_to_frame(data)
    if str(name) not in frame.columns:
        raise ValueError(
            f"{argument} names {name!r}, which is not a column of the "
            f"data. {suggest_names(name, frame.columns)}"
        )
    return convert_to_series(argument, frame[str(name)])


def encode_clusters(labels: Any) -> NDArray[np.intp]:
    """Return the cluster index of each row, from zero and in order of first appearance."""
    codes, levels = pd.factorize(labels)
    if (codes < 0).any():
        raise ValueError(
            f"clusters is missing in {(codes < 0).sum():,} rows. Fill them in or drop those rows."
        )
    if len(levels) < 2:
        raise ValueError("clusters puts every row in one cluster, which leaves nothing to resample.")
    return codes.astype(np.intp)
