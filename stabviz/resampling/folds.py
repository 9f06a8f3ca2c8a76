"""Random assignment of rows to cross-validation folds."""

import numpy as np
from numpy.typing import NDArray

from stabviz.utils.arrays import FloatArray, IndexArray

# NumPy's multivariate hypergeometric sampler needs a smaller population than this.
_MAX_HYPERGEOMETRIC_POPULATION = 10**9


def assign_folds(
    rng: np.random.Generator,
    n_folds: int,
    n_rows: int,
    strata: NDArray[np.generic] | None = None,
    clusters: IndexArray | None = None,
) -> IndexArray:
    """Return the fold index of each row.

    Parameters
    ----------
    strata : array, shape (n_rows,), or None
        Stratum labels. Each stratum is divided evenly among the folds.
    clusters : int array, shape (n_rows,), or None
        Cluster codes from 0. All rows of a cluster get the same fold, and clusters are stratified by the
        mean stratum code of their rows.
    """
    if clusters is not None:
        if strata is not None:
            strata = np.bincount(clusters, np.unique(strata, return_inverse=True)[1]) / np.bincount(clusters)
        return assign_folds(rng, n_folds, int(clusters.max()) + 1, strata)[clusters]
    order = rng.permutation(n_rows)
    if strata is not None:
        order = order[np.argsort(strata[order], kind="stable")]
    folds = np.empty(n_rows, np.intp)
    folds[order] = np.arange(n_rows) % n_folds
    return folds


def assign_count_folds(
    rng: np.random.Generator,
    n_folds: int,
    fold: int,
    counts: FloatArray,
    strata: NDArray[np.generic] | None,
) -> FloatArray:
    """Return the number of each row's observations in `fold`, as if each were assigned individually.

    The folds partition the observations if every call gets an `rng` in the same state.

    Parameters
    ----------
    counts : float array, shape (n_rows,)
        The number of observations that each row represents.
    strata : array, shape (n_rows,), or None
        Stratum labels. Each stratum is divided evenly among the folds.
    """
    remaining = counts.astype(np.int64)
    fold_counts = np.zeros_like(remaining)
    labels = np.zeros(len(counts)) if strata is None else strata
    stratum_masks = [labels == label for label in np.unique(labels)]
    boundaries = np.cumsum([0, *(remaining[mask].sum() for mask in stratum_masks)])
    for fold_index in range(fold + 1):
        # The round-robin continues across strata, so that fold sizes differ by at most one.
        sizes = np.diff((boundaries + n_folds - 1 - fold_index) // n_folds)
        for mask, size in zip(stratum_masks, sizes, strict=True):
            if remaining[mask].sum() < _MAX_HYPERGEOMETRIC_POPULATION:
                fold_counts[mask] = rng.multivariate_hypergeometric(remaining[mask], size)
            else:
                # In so large a population the binomial approximation has negligible error.
                fold_counts[mask] = rng.binomial(remaining[mask], 1 / (n_folds - fold_index))
        remaining -= fold_counts
    return fold_counts.astype(float)
