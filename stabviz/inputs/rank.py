"""Linear dependence among columns: dropped within a term, and reported across terms."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stabviz.exceptions import SingularDesignError
from stabviz.inputs.encoding import iter_row_chunks
from stabviz.inputs.model import Design
from stabviz.utils.arrays import FloatArray
from stabviz.utils.formatting import format_names
from stabviz.utils.linear_algebra import compute_triangular_factor

# A column is dependent if its residual on the others is below this fraction of its norm. A column is
# dropped without a message only under the strict tolerance. A subset search works with squared norms, and
# needs the larger one.
_STRICT_TOLERANCE = 1e-11
_SEARCH_TOLERANCE = 1e-7
_RELATIVE_ROUNDING_ERROR = 8 * np.finfo(float).eps


def find_constant_columns(X: FloatArray) -> NDArray[np.bool_]:
    """Return a mask of the columns that are constant, up to rounding."""
    maxima = X.max(axis=0)
    return maxima - X.min(axis=0) <= _RELATIVE_ROUNDING_ERROR * np.abs(maxima)


def find_independent_columns(X: FloatArray, columns: Sequence[int], intercept: bool) -> list[int]:
    """Return those of `columns` that are independent of the intercept and of the preceding ones."""
    r_factor, rounding_errors = _compute_r_factor(X, columns, intercept)
    return [
        columns[index] for index in _find_independent_indices(r_factor, _STRICT_TOLERANCE, rounding_errors)
    ]


def has_constant_in_span(X: FloatArray, columns: Sequence[int]) -> bool:
    """Return whether a linear combination of `columns` is a nonzero constant."""
    if len(columns) >= len(X):
        return False
    return len(find_independent_columns(X, columns, True)) < len(find_independent_columns(X, columns, False))


def _compute_r_factor(X: FloatArray, columns: Sequence[int], centre: bool) -> tuple[FloatArray, FloatArray]:
    """Return R of the QR factors of the standardised columns, and each column's relative rounding error."""
    columns = list(columns)
    origin = X[0, columns] * centre

    def build_block(chunk: slice) -> FloatArray:
        shifted = X[chunk, columns] - origin
        return np.column_stack([np.ones(len(shifted)), shifted]) if centre else shifted

    blocks = map(build_block, iter_row_chunks(len(X), len(columns)))
    r_factor = compute_triangular_factor(blocks, centre + len(columns))
    r_factor = r_factor[int(centre) :, int(centre) :]
    norms = np.hypot.reduce(r_factor, axis=0, initial=0.0)
    norms[norms == 0] = 1.0
    return r_factor / norms, _RELATIVE_ROUNDING_ERROR * np.abs(origin) * np.sqrt(len(X)) / norms


def _find_independent_indices(
    r_factor: FloatArray, tolerance: float, rounding_errors: FloatArray
) -> list[int]:
    """Return the indices of the columns that are independent of the preceding ones.

    Parameters
    ----------
    r_factor : float array, shape (at most n_columns, n_columns)
        From `_compute_r_factor`, with columns of norm 1.
    tolerance
        The residual norm up to which a column is dependent, before allowing for rounding error.
    rounding_errors : float array, shape (n_columns,)
        The relative rounding error of each column.
    """
    n_columns = r_factor.shape[1]
    max_tolerance = tolerance + 100 * rounding_errors.sum()
    if len(r_factor) == n_columns and (np.abs(r_factor.diagonal()) > max_tolerance).all():
        return list(range(n_columns))
    basis = np.empty((n_columns, len(r_factor)))
    kept: list[int] = []
    for index, column in enumerate(r_factor.T):
        current_basis = basis[: len(kept)]
        residual = column
        for _ in range(2):  # One pass of Gram-Schmidt leaves rounding error along the basis.
            residual = residual - (current_basis @ residual) @ current_basis
        residual_norm = np.linalg.norm(residual)
        column_tolerance = tolerance + rounding_errors[index]
        if column_tolerance < residual_norm < max_tolerance:
            # A combination of columns also inherits their rounding errors.
            column_tolerance += np.abs(np.linalg.lstsq(r_factor[:, kept], column)[0]) @ rounding_errors[kept]
        if residual_norm > column_tolerance:
            basis[len(kept)] = residual / residual_norm
            kept.append(index)
    return kept


def check_independent(design: Design) -> None:
    """Raise a SingularDesignError that names the columns, if some are linearly dependent across terms.

    With more coefficients than rows some always are, so only constants and duplicates are checked.
    """
    X = design.X
    names = design.columns
    if not names:
        return
    if design.intercept + len(names) > design.n_rows:
        _check_constants(design)
        _check_duplicates(design)
        return
    r_factor, rounding_errors = _compute_r_factor(X, range(len(names)), design.intercept)
    kept = _find_independent_indices(r_factor, _SEARCH_TOLERANCE, rounding_errors)
    if len(kept) == len(names):
        return
    _check_constants(design)
    first = min(set(range(len(names))).difference(kept))
    coefficients = np.abs(np.linalg.lstsq(r_factor[:, :first], r_factor[:, first])[0])
    others = np.flatnonzero(coefficients > 1e-6 * coefficients.max(initial=0))
    raise _build_dependence_error(design, first, others.tolist())


def _find_uninformative_columns(design: Design) -> NDArray[np.bool_]:
    """Return a mask of the columns that are zero, or constant beside an intercept."""
    return find_constant_columns(design.X) & (design.intercept | (design.X[0] == 0))


def _check_constants(design: Design) -> None:
    constant_mask = _find_uninformative_columns(design)
    if constant_mask.any():
        names = format_names(design.columns[index] for index in np.flatnonzero(constant_mask))
        raise SingularDesignError(
            f"Column {names} is constant in the rows used, so it cannot explain anything. "
            "Leave it out, or use bootstrap_lasso, which accepts it."
        )


def _check_duplicates(design: Design) -> None:
    for first, *others in find_duplicate_columns(design.X, design.intercept):
        raise _build_dependence_error(design, others[0], [first])


def find_duplicate_columns(X: FloatArray, intercept: bool) -> list[list[int]]:
    """Return each group of two or more columns that are equal up to scale, as ascending indices.

    Parameters
    ----------
    X : float array, shape (n_rows, n_columns)
        No column may be zero or, with an `intercept`, constant.
    intercept
        Whether columns that also differ by an additive constant are duplicates.
    """
    normalized = X - intercept * X.mean(axis=0)
    normalized /= np.linalg.norm(normalized, axis=0)
    # Duplicates have the same projection on any direction, so sorting by one makes them adjacent.
    order = np.argsort(np.abs(np.sin(np.arange(1, len(X) + 1) ** 2.0) @ normalized), kind="stable")
    normalized = normalized[:, order]
    is_boundary = np.abs(np.einsum("ij,ij->j", normalized[:, 1:], normalized[:, :-1])) <= 1 - 1e-13
    return [
        sorted(group.tolist()) for group in np.split(order, np.flatnonzero(is_boundary) + 1) if len(group) > 1
    ]


def find_searchable_columns(design: Design, columns: Sequence[int], wide: bool) -> list[int]:
    """Return those of `columns` that pass `check_independent` together. Earlier ones are preferred.

    If `wide`, there are more coefficients than rows, and only constants and duplicates are removed.
    """
    uninformative_mask = _find_uninformative_columns(design)
    columns = [column for column in columns if not uninformative_mask[column]]
    if not columns:
        return []
    if wide:
        duplicate_indices = {
            index
            for group in find_duplicate_columns(design.X[:, columns], design.intercept)
            for index in group[1:]
        }
        return [column for index, column in enumerate(columns) if index not in duplicate_indices]
    r_factor, rounding_errors = _compute_r_factor(design.X, columns, design.intercept)
    return [
        columns[index] for index in _find_independent_indices(r_factor, _SEARCH_TOLERANCE, rounding_errors)
    ]


def _build_dependence_error(design: Design, column: int, others: list[int]) -> SingularDesignError:
    involved = {column, *others}
    terms = [term for term in design.terms if involved.intersection(term.columns)]
    relation = "duplicates" if len(others) == 1 else "is a linear combination of"
    other_names = format_names(design.columns[index] for index in others)
    term_names = format_names(term.name for term in terms)
    advice = " If these are powers, centre the variable first." if any(term.parents for term in terms) else ""
    return SingularDesignError(
        f"Column {design.columns[column]!r} {relation} {other_names}, so "
        f"these terms are linearly dependent and cannot be told apart. Leave one out; or make them one term "
        f"with stabviz.design(..., groups={{'name': [{term_names}]}}); or use "
        f"bootstrap_lasso, which accepts them.{advice}"
    )
