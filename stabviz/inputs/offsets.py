"""Exposures, and the offset of rows that are to be predicted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.families.base import Family
from stabviz.inputs.formula.expression import Expression
from stabviz.inputs.frames import convert_to_floats
from stabviz.inputs.rows import Rows


def compute_log_exposure(family: Family, exposure: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the offset that an exposure stands for."""
    if not family.link_function.is_multiplicative:
        raise ValueError(f"exposure needs a log link, and this is a {family.label} model. Use offset=.")
    if invalid_count := np.count_nonzero(exposure <= 0):
        raise ValueError(f"exposure must be a positive number, and is not in {invalid_count:,} of the rows.")
    return np.log(exposure)


@dataclass(frozen=True, eq=False)
class OffsetSources:
    """Where a model's offset comes from.

    Attributes
    ----------
    parts
        Under ``"offset"`` and ``"exposure"``, if the model has them, the expressions that add up to each.
        There are no expressions if the user gave values.
    """

    parts: Mapping[str, Sequence[Expression]] = field(default_factory=dict)

    def compute_offset(
        self, frame: pd.DataFrame, family: Family, offset: Any = None, exposure: Any = None
    ) -> NDArray[np.float64]:
        """Return the offset plus the log of the exposure for the rows of `frame`.

        `offset` and `exposure` are each a number, a column's name or a column, and replace the model's own.
        If the model has only one of the two, either argument replaces it.
        """
        given = {"offset": offset, "exposure": exposure}
        values = {
            name: _read_argument(name, value, frame) for name, value in given.items() if value is not None
        }
        if not values or len(self.parts) > 1:
            values |= {name: self._evaluate_part(name, frame) for name in self.parts if name not in values}
        for name, column in values.items():
            if invalid_count := np.count_nonzero(~np.isfinite(column)):
                raise ValueError(
                    f"{name} must be a finite number, and is not in {invalid_count:,} of the new rows."
                )
        total = values.get("offset", np.zeros(len(frame)))
        return total + compute_log_exposure(family, values["exposure"]) if "exposure" in values else total

    def _evaluate_part(self, name: str, frame: pd.DataFrame) -> NDArray[np.float64]:
        expressions = self.parts[name]
        inputs = [column for expression in expressions for column in expression.columns.values()]
        absent = [column for column in inputs if column not in frame.columns]
        if absent or not expressions:
            cause = f"they have no column {absent[0]!r}" if absent else "it was given as values"
            raise ValueError(
                f"The model has an {name}, so the new rows need theirs, and {cause}. Pass offset= or "
                "exposure=, as a column name or as values; exposure=1 predicts a rate."
            )
        tables = [expression.evaluate_new_rows(frame).table for expression in expressions]
        return np.sum([convert_to_floats(name, table.iloc[:, 0]) for table in tables], axis=0)


def _read_argument(name: str, value: Any, frame: pd.DataFrame) -> NDArray[np.float64]:
    if np.ndim(value) == 0 and not isinstance(value, str):
        value = np.full(len(frame), value)
    has_labels = not frame.index.equals(pd.RangeIndex(len(frame))) or (
        isinstance(value, pd.Series) and frame.index.isin(value.index).all()
    )
    rows = Rows(np.arange(len(frame)), len(frame), frame.index if has_labels else None, frame)
    return convert_to_floats(name, rows.align_values(name, value))
