"""The folds that every candidate shares, as counts of observations in each row."""

import copy
import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit

from stabviz.inputs.model import Design
from stabviz.inputs.observations import build_observations
from stabviz.inputs.rows import Rows
from stabviz.resampling import MAX_RESAMPLES, StreamId, create_generator
from stabviz.resampling.folds import assign_count_folds, assign_folds
from stabviz.sklearn_adapter.metadata import check_groups_available, is_builtin, supports_groups
from stabviz.utils.arrays import FloatArray, IndexArray
from stabviz.utils.formatting import format_count
from stabviz.utils.validation import check_count

_DEFAULT_N_FOLDS = 5
_DEFAULT_N_REPEATS = 3


@dataclass(frozen=True, eq=False)
class Folds:
    """Splits of a design into training and held-out observations.

    Attributes
    ----------
    design
        The data, with successes and failures in separate rows, so that they can be in different folds.
    source_rows : int array, shape (design.n_rows,)
        The index in the user's design of each row of `design`.
    user_splits
        Each fold's training and held-out indices in the user's design. None if the folds are random.
    """

    design: Design
    source_rows: IndexArray
    n_folds: int
    n_repeats: int
    seed: int
    user_splits: tuple[tuple[IndexArray, IndexArray], ...] | None = None

    def __len__(self) -> int:
        return self.n_folds * self.n_repeats

    def compute_counts(self, index: int) -> tuple[FloatArray, FloatArray]:
        """Return each row's training and held-out observation counts in fold `index`, shape (n_rows,)."""
        design = self.design
        counts = np.ones(design.n_rows) if design.frequencies is None else design.frequencies
        if self.user_splits is not None:
            train, test = (
                np.bincount(rows, minlength=self.source_rows.max() + 1) for rows in self.user_splits[index]
            )
            return train[self.source_rows] * counts, test[self.source_rows] * counts
        repeat, fold = divmod(index, self.n_folds)
        rng = create_generator(self.seed, StreamId.FOLDS, repeat)
        strata = design.y > 0.5 if design.family.is_classification else None
        if design.frequencies is None or design.clusters is not None:
            held_out_counts = counts * (
                assign_folds(rng, self.n_folds, design.n_rows, strata, design.clusters) == fold
            )
        else:
            held_out_counts = assign_count_folds(rng, self.n_folds, fold, counts, strata)
        return counts - held_out_counts, held_out_counts

    def get_held_out_rows(self, index: int) -> IndexArray:
        """Return the distinct rows of the user's design that fold `index` holds out."""
        return np.unique(self.source_rows[self.compute_counts(index)[1] > 0])

    def build_subset_design(self, counts: FloatArray) -> Design:
        """Return the design that has ``counts[i]`` observations of row i."""
        subset = self.design.take(counts > 0)
        return replace(subset, frequencies=counts[counts > 0] if counts.max() > 1 else None).freeze_arrays()

    @property
    def label(self) -> str:
        """The description of the cross-validation scheme in printed results."""
        if self.user_splits is not None:
            return format_count(len(self), "given fold")
        repeats = f", repeated {self.n_repeats:,} times" if self.n_repeats > 1 else ""
        return f"{self.n_folds:,}-fold cross-validation{repeats}"


def create_folds(design: Design, cv: Any, n_repeats: int | None, seed: int) -> Folds:
    """Check the arguments ``cv`` and ``n_repeats``, and return their folds."""
    rows = build_observations(design)
    source_rows = np.arange(design.n_rows)[rows.source]
    weights = rows.weights if rows.counts is None else rows.weights / rows.counts
    # Workers need neither the user's frame nor the functions in the encoder.
    expanded_design = replace(design, encoder=None, origin=None).take(rows.source)
    expanded_design = replace(
        expanded_design, y=rows.y, weights=weights, frequencies=rows.counts, trials=None
    ).freeze_arrays()
    if cv is None or isinstance(cv, numbers.Number):
        n_units = design.n_obs if design.clusters is None else int(design.clusters.max()) + 1
        n_folds = check_count("cv", min(_DEFAULT_N_FOLDS, n_units) if cv is None else cv, minimum=2)
        if n_folds > n_units:
            units = "observations" if design.clusters is None else "clusters"
            raise ValueError(f"cv asks for {n_folds:,} folds, but there are only {n_units:,} {units}.")
        if n_repeats is None:
            n_repeats = _DEFAULT_N_REPEATS if n_folds < n_units else 1
        n_repeats = check_count("n_repeats", n_repeats, maximum=max(MAX_RESAMPLES // n_folds, 1))
        return Folds(expanded_design, source_rows, n_folds, n_repeats, seed)
    if n_repeats is not None:
        raise ValueError(
            "n_repeats applies only if cv is a number of folds. Omit it, or use a repeated splitter."
        )
    user_splits = tuple(_generate_user_splits(design, cv, seed))
    if not user_splits or not all(len(train) and len(test) for train, test in user_splits):
        raise ValueError("cv must give at least one fold, each with rows to train on and rows to hold out.")
    if any(np.isin(test, train).any() for train, test in user_splits):
        raise ValueError(
            "A fold of cv holds out rows that it also trains on, which would make every score optimistic."
        )
    return Folds(expanded_design, source_rows, len(user_splits), 1, seed, user_splits)


def _generate_user_splits(design: Design, cv: Any, seed: int) -> Iterable[tuple[IndexArray, IndexArray]]:
    """Return the training and held-out indices in `design` of each fold of a splitter or iterable `cv`."""
    origin = design.origin or Rows(np.arange(design.n_rows), design.n_rows)
    if not hasattr(cv, "get_n_splits"):
        if isinstance(cv, str) or not isinstance(cv, Iterable):
            raise TypeError(
                "cv must be a number of folds, a scikit-learn splitter, or pairs of training and held-out "
                f"row indices; got {cv!r}."
            )
        return _map_to_design_rows(cv, origin)
    check_groups_available(cv, design.clusters)
    splitter = copy.deepcopy(cv)
    if getattr(splitter, "random_state", 0) is None:
        splitter.random_state = int(create_generator(seed, StreamId.FOLDS).integers(2**31))
    if not _uses_input_row_indices(splitter, origin):
        return _split_rows(splitter, design, slice(None))
    # A dropped row is represented by a neighbouring row, so that the splitter sees only valid values.
    design_rows = np.full(origin.total_count, np.nan)
    design_rows[origin.positions] = np.arange(design.n_rows)
    filled_rows = pd.Series(design_rows).ffill().bfill().to_numpy(np.intp)
    return _map_to_design_rows(_split_rows(splitter, design, filled_rows), origin)


def _uses_input_row_indices(splitter: Any, origin: Rows) -> bool:
    """Return whether the indices from `splitter` may refer to the user's rows, including dropped ones.

    scikit-learn's other splitters compute their folds from their arguments. A third-party splitter may
    store a value for each row, so it is given the user's rows unless it stores one for each retained row.
    """
    lengths = {
        len(value)
        for value in vars(splitter).values()
        if pd.api.types.is_list_like(value) and hasattr(value, "__len__")
    }
    if len(origin.positions) in lengths and origin.total_count not in lengths:
        return False
    if isinstance(splitter, PredefinedSplit):
        if origin.total_count not in lengths:
            raise ValueError(
                f"cv is a PredefinedSplit of {len(splitter.test_fold):,} rows, but the data have "
                f"{origin.total_count:,}."
            )
        return True
    # check_cv wraps a list of index pairs in a splitter that stores it as `cv`.
    return not is_builtin(splitter) or isinstance(getattr(splitter, "cv", None), list)


def _split_rows(
    splitter: Any, design: Design, rows: IndexArray | slice
) -> Iterable[tuple[IndexArray, IndexArray]]:
    """Return the folds of `splitter` on `rows`, with the clusters as groups if it accepts them."""
    if design.clusters is not None and supports_groups(splitter):
        return splitter.split(design.X[rows], design.y[rows], groups=design.clusters[rows])
    return splitter.split(design.X[rows], design.y[rows])


def _map_to_design_rows(pairs: Iterable[Any], origin: Rows) -> Iterator[tuple[IndexArray, IndexArray]]:
    """Convert indices or masks of the user's rows. Skip a fold whose held-out rows were all dropped."""
    user_rows = np.arange(origin.total_count)

    def convert_indices(indices: Any) -> IndexArray:
        try:
            counts = np.bincount(user_rows[indices], minlength=origin.total_count)
        except IndexError as error:
            raise ValueError(
                f"cv does not index the {origin.total_count:,} rows of the data: {error}"
            ) from None
        return np.repeat(np.arange(len(origin.positions)), counts[origin.positions])

    for train, test in pairs:
        held_out = convert_indices(test)
        if len(held_out) or not len(user_rows[test]):
            yield convert_indices(train), held_out
