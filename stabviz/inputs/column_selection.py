"""The design matrix of a `RawDesign`: the order of its terms, its intercept, and its independent columns."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stabviz.inputs.encoding import stack_columns
from stabviz.inputs.frames import check_finite
from stabviz.inputs.limits import check_size
from stabviz.inputs.model import Term
from stabviz.inputs.rank import find_constant_columns, find_independent_columns, has_constant_in_span
from stabviz.inputs.raw_design import RawDesign
from stabviz.inputs.terms import RawTerm, find_parents, nest_basis_terms, sort_parents_first
from stabviz.utils.arrays import FloatArray, IndexArray
from stabviz.utils.formatting import format_names


@dataclass(frozen=True, eq=False)
class ColumnSelection:
    """The columns that a design keeps.

    Attributes
    ----------
    X : float array, shape (n_rows, n_columns)
    raw_indices, names
        The index in ``RawDesign.columns``, and the name, of each column of `X`.
    """

    X: FloatArray
    raw_indices: list[int]
    names: tuple[str, ...]
    terms: tuple[Term, ...]
    intercept: bool


def select_columns(raw: RawDesign, rows: IndexArray, notes: list[str]) -> ColumnSelection:
    """Return the design matrix on `rows`, without the columns that are redundant within a term.

    An implicit intercept and any dropped terms are reported in `notes`.
    """
    if repeated := [name for name, count in Counter(term.name for term in raw.terms).items() if count > 1]:
        raise ValueError(f"Several terms are named {format_names(repeated)}. Rename or drop one.")
    check_size(len(rows), len(raw.columns))
    raw_terms = sort_parents_first(nest_basis_terms(raw.terms, partial(_is_spanned, raw, rows)))
    raw_indices = [column for term in raw_terms for column in term.columns]
    X = stack_columns([raw.columns[column] for column in raw_indices], rows)
    check_finite((raw.column_names[column] for column in raw_indices), X)
    matrix_index = {column: index for index, column in enumerate(raw_indices)}
    term_columns = [[matrix_index[column] for column in term.columns] for term in raw_terms]

    intercept = raw.intercept or _extract_intercept(X, raw_terms, term_columns, notes)
    term_columns = _drop_dependent_columns(X, raw_terms, term_columns, intercept)
    term_raw_indices = [[raw_indices[index] for index in columns] for columns in term_columns]
    terms, names = _build_terms(raw_terms, term_raw_indices, raw.column_names, notes)
    kept_indices = [column for columns in term_raw_indices for column in columns]
    if kept_indices != raw_indices:
        del X  # Lowers the peak memory.
        X = stack_columns([raw.columns[column] for column in kept_indices], rows)
    return ColumnSelection(X, kept_indices, names, terms, intercept)


def _is_spanned(raw: RawDesign, rows: IndexArray, inner: RawTerm, basis: RawTerm) -> bool:
    """Return whether the columns of `inner` are in the span of the intercept and those of `basis`."""
    X = stack_columns([raw.columns[column] for column in basis.columns + inner.columns], rows)
    if not np.isfinite(X).all():
        return False
    return max(find_independent_columns(X, range(X.shape[1]), True), default=0) < len(basis.columns)


def _extract_intercept(
    X: FloatArray, terms: list[RawTerm], term_columns: list[list[int]], notes: list[str]
) -> bool:
    """Return whether `X` spans a constant.

    A term that is that constant is emptied in place, in `terms` and in `term_columns` (indices in `X`).
    """
    constant_mask = find_constant_columns(X) & (X[0] != 0)
    candidates = [
        index for index, columns in enumerate(term_columns) if len(columns) == 1 and constant_mask[columns[0]]
    ]
    if candidates:
        constant_index = max(
            candidates, key=lambda index: terms[index].name.lower() in ("const", "intercept")
        )
        term_columns[constant_index] = []
        terms[constant_index] = replace(terms[constant_index], monomial=frozenset())
        return True
    within_term = (has_constant_in_span(X, columns) for columns in term_columns if len(columns) > 1)
    if any(within_term) or has_constant_in_span(X, range(X.shape[1])):
        notes.append("The columns add up to a constant, so every model has an intercept.")
        return True
    return False


def _drop_dependent_columns(
    X: FloatArray, terms: list[RawTerm], term_columns: list[list[int]], intercept: bool
) -> list[list[int]]:
    """Return the columns of each term that are independent of the intercept, its parents and each other."""
    kept: list[list[int]] = []
    for columns, parents in zip(term_columns, find_parents(terms), strict=True):
        if len(columns) > 1 or (columns and parents):
            inherited = [column for parent in parents for column in kept[parent]]
            # The first column is tried last, so that a factor's first level becomes the reference.
            independent = find_independent_columns(X, inherited + columns[1:] + columns[:1], intercept)
            columns = sorted(set(independent).intersection(columns))
        kept.append(columns)
    return kept


def _build_terms(
    raw_terms: list[RawTerm], term_columns: list[list[int]], raw_names: list[str], notes: list[str]
) -> tuple[tuple[Term, ...], tuple[str, ...]]:
    """Return the terms that still have `term_columns` (indices in `raw_names`), and those columns' names."""
    pairs = list(zip(raw_terms, term_columns, strict=True))
    if empty_names := [term.name for term, columns in pairs if not columns and term.monomial]:
        notes.append(
            f"Left out, for adding nothing to the intercept and lower-order terms: "
            f"{format_names(empty_names)}."
        )
    pairs = [(term, columns) for term, columns in pairs if columns]
    if not pairs:
        raise ValueError("The model has no terms besides the intercept, so there is nothing to select.")
    terms = []
    names: list[str] = []
    for (term, columns), parents in zip(pairs, find_parents([term for term, _ in pairs]), strict=True):
        terms.append(Term(term.name, range(len(names), len(names) + len(columns)), parents))
        has_reference_level = term.is_factor and len(columns) < len(term.columns)
        for column in columns:
            names.append(
                _format_contrast_name(raw_names[column]) if has_reference_level else raw_names[column]
            )
    return tuple(terms), tuple(names)


def _format_contrast_name(name: str) -> str:
    """Return ``g[T.b]`` for ``g[b]``: once a level is dropped, the others are treatment contrasts."""
    return re.sub(r"(?<=.)\[(?![A-Z]\.)(?=[^\[]*$)", "[T.", name)
