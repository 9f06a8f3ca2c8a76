"""Finding which outputs of a fitted transformer depend on which inputs, by permuting the inputs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stabviz.inputs.tables import (
    Indices,
    convert_to_table,
    find_differing_columns,
    stack_permuted_copies,
    take_rows,
)


def find_dependent_outputs(
    transform: Callable[[Any], Any], X: Any, terms: Sequence[Indices] | Indices
) -> sparse.csr_array:
    """Return a sparse matrix, shape (n_terms, n_outputs), that is 1 where an output depends on a term.

    Parameters
    ----------
    transform
        Maps a table like `X` to a table.
    X
        Every row, as `convert_to_table` returns them. Their order does not affect the result.
    terms
        The column indices in `X` of each term.
    """
    X = take_rows(X, _build_canonical_order(X))
    if sparse.issparse(X) or not pd.DataFrame(X).isna().any(axis=None):
        return _find_changed_outputs(transform, X, terms)
    # An imputer may fill a missing value from every other column, which does not count as dependence.
    filled = pd.DataFrame(X).ffill().bfill()
    direct = _find_changed_outputs(
        transform, filled if isinstance(X, pd.DataFrame) else filled.to_numpy(), terms
    )
    through_missing = _find_changed_outputs(transform, X, terms).multiply(direct.sum(axis=0) == 0)
    return sparse.csr_array(direct + through_missing)


def _build_canonical_order(X: Any) -> Indices:
    """Return a pseudo-random row order that depends on the values of the rows, not on their indices."""
    rng = np.random.default_rng(0)
    if sparse.issparse(X):
        keys = X @ rng.random(X.shape[1])
    else:
        keys = pd.util.hash_pandas_object(pd.DataFrame(X), index=False, categorize=False).to_numpy()
    return rng.permutation(np.argsort(keys))


def _find_changed_outputs(
    transform: Callable[[Any], Any], X: Any, terms: Sequence[Indices] | Indices
) -> sparse.csr_array:
    # A cyclic shift of the rows changes every column that is not constant.
    shifted = np.roll(np.arange(X.shape[0]), 1)

    def transform_shifted(columns: Indices) -> Any:
        return convert_to_table(transform(stack_permuted_copies(X, [columns], shifted)))

    original = transform_shifted(np.empty(0, np.intp))
    changed = (find_differing_columns(original, transform_shifted(term)) for term in terms)
    return sparse.vstack([sparse.csr_array(row[None], dtype=float) for row in changed], format="csr")
