"""The rows that are dropped for missing values, and the variables that cause it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from stabviz.exceptions import Message, MissingDataWarning
from stabviz.utils.formatting import format_count

# Past this fraction of dropped rows, the note becomes a warning. It changes no result.
_WARNING_FRACTION = 0.2
_MAX_LISTED = 5


@dataclass(frozen=True)
class MissingRows:
    """`count` of the `total_count` rows of the data are dropped for missing values.

    Attributes
    ----------
    variable_counts
        The number of dropped rows in which each variable is missing, or each transform is undefined.
    recoverable_count
        The number of dropped rows known to have a response, which only the other variables exclude.
    """

    count: int = 0
    total_count: int = 0
    variable_counts: Mapping[str, int] = field(default_factory=dict)
    recoverable_count: int = 0

    def add_rows(
        self,
        masks: Mapping[str, NDArray[np.bool_]],
        total_count: int,
        response_mask: NDArray[np.bool_] | None = None,
    ) -> MissingRows:
        """Return the record with more rows: those under the mask of any variable.

        Parameters
        ----------
        masks : bool arrays, shape (n_rows,)
            By variable name, True where it is missing.
        response_mask : bool array, shape (n_rows,), optional
            True where the response is missing.
        """
        counts = Counter(self.variable_counts) + Counter(
            {name: int(mask.sum()) for name, mask in masks.items()}
        )
        dropped_mask = np.any(list(masks.values()), axis=0)
        recoverable_mask = dropped_mask if response_mask is None else dropped_mask & ~response_mask
        return MissingRows(
            self.count + int(np.count_nonzero(dropped_mask)),
            total_count,
            dict(counts),
            self.recoverable_count + int(np.count_nonzero(recoverable_mask)),
        )

    def describe_loss(self) -> str:
        """Return a sentence with the number of dropped rows and the variables that are missing most often."""
        ranked = Counter(self.variable_counts).most_common()
        names = ", ".join(f"{name!r} ({format_count(count, 'row')})" for name, count in ranked[:_MAX_LISTED])
        if len(ranked) > _MAX_LISTED:
            names += f" and {format_count(len(ranked) - _MAX_LISTED, 'more variable')}"
        where = f" in {names}" if names else ""
        verb = "is" if self.count == 1 else "are"
        return f"{self.count:,} of the {self.total_count:,} rows {verb} dropped for missing values{where}."

    def build_notes(self) -> list[str]:
        """Return the note for a printed result, unless `build_warnings` says the same."""
        return [self.describe_loss()] if self.count and not self.build_warnings() else []

    def build_warnings(self) -> list[str]:
        """Return the warning for an analysis, if a large fraction of the rows is dropped."""
        if self.count <= _WARNING_FRACTION * self.total_count:
            return []
        text = self.describe_loss()
        if self.recoverable_count == self.count:
            text += " To keep those rows, leave out or fill the sparse variables."
        elif self.recoverable_count:
            count = f"{self.recoverable_count:,}"
            text += f" Leaving out or filling the sparse predictors would keep {count} of them."
        return [Message(text, MissingDataWarning)]

    @contextmanager
    def explain_errors(self) -> Iterator[None]:
        """Append the loss to the message of any ValueError raised in the block, since it may be the cause."""
        try:
            yield
        except ValueError as error:
            if self.count and len(error.args) == 1 and self.describe_loss() not in str(error):
                error.args = (f"{error} {self.describe_loss()}",)
            raise
