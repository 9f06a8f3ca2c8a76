"""Row and column operations on an estimator's input: a data frame, an array or a sparse matrix."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from stabviz.inputs.frames import convert_to_frame, wrap_native

type Indices = NDArray[np.intp]


def convert_to_table(X: Any) -> Any:
    """Return a pandas frame with a RangeIndex, a CSR matrix or an array."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return pd.DataFrame(X).reset_index(drop=True)
    if isinstance(X, Mapping) or wrap_native(X) is not None:
        return convert_to_frame(X)
    return X.tocsr() if hasattr(X, "tocsr") else np.asarray(X)


def take_rows(X: Any, rows: Any) -> Any:
    """Return a copy of some rows."""
    return X.take(rows).reset_index(drop=True) if isinstance(X, pd.DataFrame) else X[rows]


def concatenate_columns(tables: Sequence[Any]) -> Any:
    """Concatenate the columns of tables of one type."""
    if len(tables) == 1:
        return tables[0]
    if isinstance(tables[0], pd.DataFrame):
        joined = pd.concat(tables, axis=1)
        return joined.set_axis([f"x{index}" for index in range(joined.shape[1])], axis=1)
    return sparse.hstack(tables, format="csr") if sparse.issparse(tables[0]) else np.hstack(tables)


def stack_permuted_copies(X: Any, terms: Sequence[Indices], permutation: Indices) -> Any:
    """Stack one copy of `X` per term, with the rows of that term's columns permuted.

    Parameters
    ----------
    X : table, shape (n_rows, n_columns)
    terms : sequence of int arrays
        The column indices of each term.
    permutation : int array, shape (n_rows,)

    Returns
    -------
    table, shape (n_terms * n_rows, n_columns)
    """
    n_rows = X.shape[0]
    if sparse.issparse(X):
        masks = [sparse.diags(np.isin(np.arange(X.shape[1]), term).astype(X.dtype)) for term in terms]
        permuted = X[permutation]
        return sparse.vstack([X - X @ mask + permuted @ mask for mask in masks], format="csr")
    if not isinstance(X, pd.DataFrame):
        stacked = np.tile(X, (len(terms), 1))
        for copy_index, columns in enumerate(terms):
            stacked[copy_index * n_rows : (copy_index + 1) * n_rows, columns] = X[:, columns][permutation]
        return stacked
    if X.dtypes.nunique() == 1 and isinstance(X.dtypes.iloc[0], np.dtype):
        values = stack_permuted_copies(X.to_numpy(), terms, permutation)
        return pd.DataFrame(values, columns=X.columns, dtype=values.dtype, copy=False)
    rows = np.tile(np.arange(n_rows), len(terms))
    stacked = take_rows(X, rows)
    for copy_index, columns in enumerate(terms):
        source = rows.copy()
        source[copy_index * n_rows : (copy_index + 1) * n_rows] = permutation
        for column in columns:
            stacked.isetitem(column, X.iloc[:, column].array.take(source))
    return stacked


def find_differing_columns(first: Any, second: Any) -> NDArray[np.bool_]:
    """Return a mask of the columns in which two tables differ in some row."""
    if sparse.issparse(first):
        return np.asarray((first != second).sum(axis=0)).ravel() > 0
    first = pd.DataFrame(first)
    second = pd.DataFrame(second)
    return (first.ne(second) & ~(first.isna() & second.isna())).any().to_numpy(bool)
