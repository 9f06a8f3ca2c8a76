"""Centre and scale columns, residualise terms on their parents, and orthonormalise them."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from stabviz.inputs.model import Design
from stabviz.kernels.lasso.rows import standardise_columns
from stabviz.utils.arrays import FloatArray, IndexArray

# A direction with less than this fraction of a column's variance is rounding error.
_MIN_VARIANCE_FRACTION = 1e-12


@dataclass(frozen=True, eq=False)
class TermBlock:
    """Terms with the same numbers of columns and of parent columns, which are transformed together.

    Attributes
    ----------
    columns_with_parents : array, shape (n_terms, n_parent_columns + width)
        For each term, the columns of its parents and then its own.
    """

    columns_with_parents: IndexArray
    width: int

    @property
    def term_columns(self) -> IndexArray:
        """The columns of each term, without its parents'; shape (n_terms, width)."""
        return self.columns_with_parents[:, -self.width :]

    def compute_transform(self, covariance: FloatArray) -> FloatArray:
        """Return, by term, the matrix that maps `columns_with_parents` to orthonormal residualised columns.

        `covariance` holds the covariance matrix of those columns for each term.
        """
        n_parent_columns = self.columns_with_parents.shape[1] - self.width
        transform = np.tile(
            np.eye(self.width, n_parent_columns + self.width, n_parent_columns), (len(covariance), 1, 1)
        )
        if n_parent_columns:
            whitening = _compute_whitening(covariance[:, :n_parent_columns, :n_parent_columns])
            transform[:, :, :n_parent_columns] = (
                -covariance[:, n_parent_columns:, :n_parent_columns] @ whitening.mT @ whitening
            )
        return _compute_whitening(transform @ covariance @ transform.mT) @ transform


def _compute_whitening(covariance: FloatArray) -> FloatArray:
    """Return matrices W with ``W @ covariance @ W.T`` the identity, and zero rows for null directions."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors.mT / np.sqrt(np.where(values > _MIN_VARIANCE_FRACTION, values, np.inf))[:, :, None]


def group_terms_into_blocks(design: Design) -> tuple[TermBlock, ...]:
    """Return the terms that have parents or several columns, parents first. An intercept is column 0."""
    shapes = defaultdict(list)
    for term in design.terms:
        parent_columns = [column for parent in term.parents for column in design.terms[parent].columns]
        if parent_columns or len(term.columns) > 1:
            shapes[len(parent_columns), len(term.columns)].append([*parent_columns, *term.columns])
    return tuple(TermBlock(np.array(shapes[shape]) + design.intercept, shape[1]) for shape in sorted(shapes))


@dataclass(frozen=True, eq=False)
class Scaling:
    """How working columns were made. A column with no variance has scale 0, and stays out of every model."""

    means: FloatArray
    scales: FloatArray
    transforms: tuple[tuple[TermBlock, FloatArray], ...]

    def convert_coefficients(self, columns: IndexArray, coefs: FloatArray) -> tuple[IndexArray, FloatArray]:
        """Convert `coefs` (n_fits, len(columns)) of working `columns` to the columns before scaling.

        Returns the indices of those columns, with the intercept and any parents, and their coefficients.
        """
        is_involved = np.zeros(len(self.means), bool)
        is_involved[0] = is_involved[columns] = True
        for block, _ in self.transforms:
            is_involved[block.columns_with_parents[is_involved[block.term_columns[:, 0]]]] = True
        involved = np.flatnonzero(is_involved)
        output_index = np.cumsum(is_involved) - 1
        out = np.zeros((len(involved), len(coefs)))
        out[output_index[columns]] = coefs.T
        for block, transform in reversed(self.transforms):
            is_used = is_involved[block.term_columns[:, 0]]
            term_rows = output_index[block.term_columns[is_used]]
            contributions = transform[is_used].mT @ out[term_rows]
            out[term_rows] = 0
            np.add.at(out, output_index[block.columns_with_parents[is_used]], contributions)
        out *= self.scales[involved, None]
        out[0] -= self.means[involved] @ out
        return involved, out.T


def scale_rows(
    Xt: FloatArray, w: FloatArray, intercept: bool, blocks: tuple[TermBlock, ...], out: FloatArray
) -> Scaling:
    """Write the working columns of `Xt` to `out`, under weights `w` that sum to one."""
    means, scales = np.empty((2, len(Xt)))
    standardise_columns(Xt, w, intercept, means, scales, out)
    transforms = []
    for block in blocks:
        stacked = out[block.columns_with_parents]
        transforms.append((block, block.compute_transform((stacked * w) @ stacked.mT)))
        out[block.term_columns] = transforms[-1][1] @ stacked
    return Scaling(means, scales, tuple(transforms))


def scale_gram(gram: FloatArray, intercept: bool, blocks: tuple[TermBlock, ...]) -> Scaling:
    """Turn the weighted Gram matrix of the columns and, last, a response into that of the working columns."""
    means = gram[0] * intercept
    squares = gram.diagonal().copy()
    means[0] = 0.0
    if intercept:
        gram -= means[:, None] * means
        gram[0, 1:] = gram[1:, 0] = 0.0
    variances = gram.diagonal()
    scales = np.where(variances > _MIN_VARIANCE_FRACTION * squares, variances, np.inf) ** -0.5
    scales[-1] = 1.0
    gram *= scales
    gram *= scales[:, None]
    gram[0, -1] += means[-1]
    transforms = []
    for block in blocks:
        transform = block.compute_transform(
            gram[block.columns_with_parents[:, :, None], block.columns_with_parents[:, None, :]]
        )
        for side in (gram, gram.T):
            side[block.term_columns] = transform @ side[block.columns_with_parents]
        transforms.append((block, transform))
    return Scaling(means[:-1], scales[:-1], tuple(transforms))
