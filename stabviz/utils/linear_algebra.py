"""Linear algebra on matrices that are too tall to copy."""

from collections.abc import Iterable

import numpy as np

from stabviz.utils.arrays import FloatArray


def compute_triangular_factor(row_blocks: Iterable[FloatArray], n_columns: int) -> FloatArray:
    """Return R of the QR factorisation of the matrix that `row_blocks` stack up to, one block at a time."""
    factor = np.empty((0, n_columns))
    for block in row_blocks:
        factor = np.asarray(np.linalg.qr(np.vstack([factor, block]), mode="r"))
    return factor
