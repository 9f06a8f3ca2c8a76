"""What a page (a report or a chart) may disclose. Results in Python keep every value.

A page shows no estimate or score based on fewer than `MIN_ROW_COUNT` rows, and no text of an exception
or of another library's warning, since that text can quote a cell.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.exceptions import Message
from stabviz.inputs.model import Design
from stabviz.resampling import limit_blas_threads
from stabviz.utils.formatting import format_count, format_names

MIN_ROW_COUNT = 5
# The search for levels that span several terms takes time cubic in this number of columns.
_MAX_WINDOW_WIDTH = 400
_TOLERANCE = 1e-7

type Mask = NDArray[np.bool_]
type RowSet = frozenset[int]


def describe_exception(exception: BaseException) -> Message:
    """Return the class and text of an error or warning. A page shows the class only."""
    name = type(exception).__name__
    return Message(f"{name}: {' '.join(str(exception).split())}", page_text=f"{name} (message withheld).")


def create_redactor(messages: Iterable[str], designs: Iterable[Design]) -> Callable[[str], str]:
    """Return a function that makes any text safe for a page.

    It replaces each `Message` among `messages` by its `page_text`, and the name of each withheld
    column of `designs` by the name of its term, since the label of a small level is a cell's value.
    """
    page_texts = {message: message.page_text for message in messages if isinstance(message, Message)}
    labels = {}
    for design in designs:
        withheld = find_withheld_columns(design)
        term_names = set(design.term_names)
        for term in design.terms:
            for column in term.columns:
                name = design.columns[column]
                if withheld[column] and name not in term_names:
                    labels[name] = labels[repr(name)[1:-1]] = f"{term.name}[…]"
    alternatives = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    label_pattern = re.compile(rf"(?<!\w)(?:{alternatives})(?!\w)")

    def redact_text(text: str) -> str:
        for message in sorted(page_texts, key=len, reverse=True):
            text = text.replace(message, page_texts[message])
        return label_pattern.sub(lambda match: labels[match[0]], text) if labels else text

    return redact_text


def pool_small_folds(
    scores: pd.DataFrame, held_out_rows: Sequence[NDArray[np.intp]]
) -> tuple[pd.DataFrame, list[str]]:
    """Average consecutive folds until each pool holds out `MIN_ROW_COUNT` distinct rows.

    Parameters
    ----------
    scores : DataFrame, shape (n_folds, n_candidates)
        Its index gives each fold's index in `held_out_rows`.
    held_out_rows
        For each fold, the rows that it holds out. The first `MIN_ROW_COUNT` distinct ones are enough.

    Returns
    -------
    The scores with a row for each pool, and a note for the chart if any folds were pooled.
    """
    pool_indices = []
    pool_count = 0
    pool_rows: set[int] = set()
    for fold in scores.index:
        pool_indices.append(pool_count)
        pool_rows.update(held_out_rows[fold].tolist())
        if len(pool_rows) >= MIN_ROW_COUNT:
            pool_count += 1
            pool_rows.clear()
    if pool_count == len(scores):
        return scores, []
    if pool_count == 0:
        raise ValueError(
            f"The scored folds hold out {format_count(len(pool_rows), 'row')} in all, and a chart shows "
            f"no score of fewer than {MIN_ROW_COUNT} rows. Hold out more rows in cv, or read summary()."
        )
    # An incomplete last pool joins the one before it.
    pooled = scores.groupby(np.minimum(pool_indices, pool_count - 1)).mean(skipna=False)
    return pooled, [f"Folds of under {MIN_ROW_COUNT} rows are pooled, so that no row's error can be read."]


def find_withheld_terms(design: Design, withheld: Mask) -> list[str]:
    """Return the names of the terms with a column in `withheld`, the mask of `find_withheld_columns`."""
    return [term.name for term in design.terms if withheld[term.columns].any()]


def build_withheld_notes(design: Design, withheld: Mask, quantity: str = "Estimates") -> list[str]:
    """Return the note that a chart omits `quantity` for the columns in `withheld`, if there are any."""
    if not withheld.any():
        return []
    names = format_names(find_withheld_terms(design, withheld), max_count=4)
    return [f"{quantity} that rest on a level of under {MIN_ROW_COUNT} rows are withheld, in {names}."]


def find_withheld_columns(design: Design) -> Mask:
    """Return a mask of ``design.columns``: True where the estimate reveals a level of too few rows.

    A level is read from the values in ``design.X``, so the coding and the input route do not matter. A small
    level with a column of its own affects that column only. One without, such as a reference level, affects
    every contrast with it.
    """
    X = design.X
    # If a column has one value in all but a few rows, that value is the median of these rows.
    head = np.sort(X[: 2 * MIN_ROW_COUNT - 1], axis=0)
    differs = head[len(head) // 2] != X
    row_counts = differs.sum(axis=0)
    withheld = (row_counts > 0) & (row_counts < MIN_ROW_COUNT)
    single_column_levels = {frozenset(np.flatnonzero(column).tolist()) for column in differs[:, withheld].T}

    for term in design.terms:
        members = [term, *(design.terms[parent] for parent in term.parents)]
        columns = [column for member in members for column in member.columns]
        if len(columns) > 1 and set(_find_small_cells(X[:, columns])) - single_column_levels:
            withheld[columns] = True

    # User-coded dummies are separate terms, so their reference level shows only in their joint span.
    is_maximum = X.max(axis=0) == X
    binary = np.flatnonzero((row_counts > 0) & (is_maximum | (X.min(axis=0) == X)).all(axis=0))
    # With as many columns as rows the span holds every vector, so wide data are searched in windows.
    width = max(min(design.n_rows // 2, _MAX_WINDOW_WIDTH), 2)
    for start in range(0, max(len(binary) - width // 2, 1), width // 2):
        window = binary[start : start + width]
        with limit_blas_threads():
            levels = list(_find_spanned_levels(is_maximum[:, window]))
        for rows, affected in levels:
            if rows not in single_column_levels:
                withheld[window[affected]] = True

    # A slope within a level, as in x:site, is a contrast with the same reference level.
    for term in design.terms:
        if any(withheld[design.terms[parent].columns].all() for parent in term.parents):
            withheld[term.columns] = True
    return withheld


def _find_small_cells(block: NDArray[np.float64]) -> Iterator[RowSet]:
    """Yield the rows of each small cell, if `block` has a coefficient for every cell, as a factor does."""
    # Adding zero turns -0.0, which hashes differently, into 0.0.
    hashes = pd.util.hash_pandas_object(pd.DataFrame(block + 0.0), index=False)
    cell_indices, _ = pd.factorize(hashes)
    row_counts = np.bincount(cell_indices)
    if len(row_counts) <= block.shape[1] + 1:
        for cell in np.flatnonzero(row_counts < MIN_ROW_COUNT):
            yield frozenset(np.flatnonzero(cell_indices == cell).tolist())


def _find_spanned_levels(dummies: Mask) -> Iterator[tuple[RowSet, Mask]]:
    """Yield each small set of rows whose indicator is a constant plus a combination of the `dummies`.

    With it comes the mask of the columns in that combination: their coefficients move with its response.
    """
    basis = np.column_stack([np.ones(len(dummies)), dummies])
    solver = basis @ np.linalg.pinv(basis.T @ basis, rtol=1e-11, hermitian=True)
    # Each row of a level with k rows has a leverage of at least 1 / k.
    min_leverage = 1 / (MIN_ROW_COUNT - 1) - _TOLERANCE
    leverages = np.einsum("ij,ij->i", solver, basis)
    candidates = np.flatnonzero(leverages > min_leverage)
    # The eigenvectors of eigenvalue 1 span the combinations that are zero in all other rows.
    eigenvalues, eigenvectors = np.linalg.eigh(solver[candidates] @ basis[candidates].T)
    supported = eigenvectors[:, eigenvalues > 1 - _TOLERANCE]
    projector = supported @ supported.T
    for similarities in projector[projector.diagonal() > min_leverage]:
        nearest = np.argsort(-similarities, kind="stable")[: MIN_ROW_COUNT - 1]
        for row_count in range(1, len(nearest) + 1):
            level = nearest[:row_count]
            if projector[np.ix_(level, level)].sum() > row_count - _TOLERANCE:
                rows = candidates[level]
                yield frozenset(rows.tolist()), np.abs(solver[rows, 1:].sum(axis=0)) > _TOLERANCE
                break
