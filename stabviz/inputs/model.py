"""`Design`: the one form in which the rest of the package sees a regression."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stabviz.families.base import Family
from stabviz.families.gaussian import Gaussian
from stabviz.inputs.encoding import Encoder
from stabviz.inputs.fingerprint import compute_fingerprint
from stabviz.inputs.missing_rows import MissingRows
from stabviz.inputs.offsets import OffsetSources
from stabviz.inputs.rows import Rows
from stabviz.utils.formatting import format_count, format_names, suggest_names


@dataclass(frozen=True)
class Term:
    """The unit of selection: one or more adjacent columns that enter and leave together.

    Attributes
    ----------
    name
        As the user spelled it.
    columns
        Positions in ``Design.X``. Never empty.
    parents
        Positions in ``Design.terms`` of every term whose monomial divides this one's.
    """

    name: str
    columns: range
    parents: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """A regression problem, checked and frozen. Make one with `stabviz.design`.

    Arrays are read-only copies, with one entry for each row that takes part in the fit.

    Attributes
    ----------
    X
        ``(n_rows, n_columns)``, in the user's units and without an intercept column.
    columns, terms
        The names of the columns of `X`, and their grouping into terms, in the same order.
    intercept
        Whether every model has an intercept.
    y, response
        The response and its name. A binomial response is the proportion of successes.
    event
        The level of a binary response that counts as a success.
    weights
        Variance or sampling weights, all positive; ones when there are none.
    frequencies
        How many identical observations each row stands for.
    trials
        The number of trials of each binomial proportion.
    offset
        Added to every linear predictor. Holds the log of any exposure.
    clusters
        Each row's cluster, numbered consecutively from zero.
    fit_rows, n_fit_rows
        Each row's position among the rows of the user's fit, which also has the rows of zero weight.
    n_dropped
        Rows left out for missing values or zero weight.
    missing_rows
        How many of those have missing values, and in which variables.
    notes
        Sentences for the printed result on how the input was read.
    from_fit
        Whether the user gave a fit, whose covariance type then holds even if ``clusters=`` is added.
    cov_type, cov_options
        The covariance type of the user's fit, and its options other than the clusters, for refits.
    encoder
        What `encode` uses. It may hold the user's own functions, so workers are given only the arrays.
    offset_sources
        How the offset is read from new rows.
    origin
        The position and label of each row in the user's data.
    """

    X: NDArray[np.float64]
    columns: tuple[str, ...]
    terms: tuple[Term, ...]
    intercept: bool
    y: NDArray[np.float64]
    weights: NDArray[np.float64]
    fit_rows: NDArray[np.intp]
    n_fit_rows: int
    family: Family = field(default_factory=Gaussian)
    response: str = "y"
    event: str | None = None
    frequencies: NDArray[np.float64] | None = None
    trials: NDArray[np.float64] | None = None
    offset: NDArray[np.float64] | None = None
    clusters: NDArray[np.intp] | None = None
    n_dropped: int = 0
    missing_rows: MissingRows = field(default_factory=MissingRows)
    notes: tuple[str, ...] = ()
    from_fit: bool = False
    cov_type: str = "nonrobust"
    cov_options: Mapping[str, Any] = field(default_factory=dict)
    encoder: Encoder | None = None
    offset_sources: OffsetSources = field(default_factory=OffsetSources)
    origin: Rows | None = None

    def __repr__(self) -> str:
        event = "" if self.event is None else f" = {self.event}"
        return (
            f"<Design: {self.family.label} regression of {self.response}{event}, "
            f"{format_count(self.n_obs, 'observation')}, {format_count(len(self.terms), 'term')} in "
            f"{format_count(len(self.columns), 'column')}: "
            f"{format_names(self.term_names, max_count=5)}>"
        )

    @property
    def term_names(self) -> tuple[str, ...]:
        """The names of the terms, in order."""
        return tuple(term.name for term in self.terms)

    @property
    def n_rows(self) -> int:
        """The number of rows stored."""
        return len(self.y)

    @property
    def n_obs(self) -> int:
        """The number of observations: the n of BIC. Quasi-binomial trials are not counted one by one."""
        counts = np.ones(self.n_rows) if self.frequencies is None else self.frequencies
        if self.trials is not None and self.family.counts_trials:
            counts = counts * self.trials
        return round(counts.sum())

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the data that ignores the interface, and the order, names and units of the terms."""
        terms = [
            (self.X[:, term.columns.start : term.columns.stop], bool(term.parents)) for term in self.terms
        ]
        weights = self.weights / self.weights.max()
        return compute_fingerprint(terms, [self.y, weights, self.frequencies, self.trials, self.offset])

    def encode(self, new_data: Any, terms: Iterable[str] | None = None) -> NDArray[np.float64]:
        """Turn new rows, given in the user's original columns, into the columns of `X`.

        Levels, knots and scalings are those learnt from the original data. The response is not needed.

        Parameters
        ----------
        new_data
            A data frame or matrix, or one row as a dict or a Series.
        terms
            Encode only the columns of these terms, from their variables alone. By default, all.
        """
        columns = self.find_columns(self.term_names if terms is None else terms)
        encoder = self.get_encoder().select_columns(columns)
        return encoder.encode(encoder.read_rows(new_data), [self.columns[index] for index in columns])

    def get_encoder(self) -> Encoder:
        """Return `encoder`, or raise a ValueError if there is none."""
        if self.encoder is None:
            raise ValueError("This Design cannot encode new data, since stabviz.design did not make it.")
        return self.encoder

    def find_columns(self, terms: Iterable[str]) -> list[int]:
        """Return the positions in `X` of the columns of the named terms, in the order of `X`."""
        names = {terms} if isinstance(terms, str) else set(terms)
        for name in names.difference(self.term_names):
            raise ValueError(
                f"terms names {name!r}, which is not a term of the "
                f"model. {suggest_names(name, self.term_names)}"
            )
        return [column for term in self.terms if term.name in names for column in term.columns]

    def take(self, rows: ArrayLike | slice) -> Design:
        """Return the design of some rows, given as positions or a mask. Every column is kept."""
        index = rows if isinstance(rows, slice) else np.asarray(rows)
        row_indices = np.arange(self.n_rows)[index]
        arrays: dict[str, Any] = {
            name: getattr(self, name)[index]
            for name in ("X", "y", "weights", "frequencies", "trials", "offset", "clusters")
            if getattr(self, name) is not None
        }
        if self.clusters is not None:
            arrays["clusters"] = np.unique(arrays["clusters"], return_inverse=True)[1]
        origin = None if self.origin is None else self.origin.take(row_indices)
        subset = replace(
            self, **arrays, fit_rows=np.arange(len(row_indices)), n_fit_rows=len(row_indices), origin=origin
        )
        return subset.freeze_arrays()

    def freeze_arrays(self) -> Design:
        """Make every array read-only, and return the design."""
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.freeze_arrays()
