"""A digest that is equal for designs with the same data."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def compute_fingerprint(
    terms: Iterable[tuple[NDArray[np.float64], bool]], vectors: Iterable[NDArray[np.float64] | None]
) -> str:
    """Return a hexadecimal digest that does not depend on the order of `terms`.

    Parameters
    ----------
    terms
        For each term, its columns, shape (n_rows, n_term_columns), and whether it has parents.
    vectors : float arrays of shape (n_rows,), or None
        The response, weights and other values by row, in a fixed order.
    """
    digest = hashlib.sha256(b"".join(sorted(_hash_term(*term) for term in terms)))
    for vector in vectors:
        # Single precision discards the last digits, which depend on the library that computed them.
        with np.errstate(over="ignore"):
            digest.update(b"-" if vector is None else (vector + 0.0).astype(np.float32).tobytes())
    return digest.hexdigest()[:32]


def _hash_term(columns: NDArray[np.float64], has_parents: bool) -> bytes:
    digest = hashlib.sha256(str(columns.shape).encode())
    if has_parents:
        # Its values follow from its parents', in a way that depends on their coding.
        return digest.digest()
    if columns.shape[1] > 1:
        # Every coding of a factor agrees on which rows share a level.
        digest.update((columns[1:] != columns[:-1]).any(axis=1).tobytes())
        return digest.digest()
    shifted = columns[:, 0] - columns[0, 0]
    if shifted.any():
        scale = np.abs(shifted).max() * np.sign(shifted[np.argmax(shifted != 0)])
        # An irrational step keeps round values away from the boundaries of rounding.
        digest.update(np.rint(shifted * (np.pi * 1e5 / scale)).astype(np.int32).tobytes())
    return digest.digest()
