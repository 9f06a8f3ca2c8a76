"""A design in orthogonalised working columns, and models as bit sets of its terms."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from scipy.linalg import qr

from stabviz.families.base import Family
from stabviz.inputs.model import Design
from stabviz.inputs.observations import Observations, build_observations
from stabviz.kernels.least_squares import factor_resamples
from stabviz.kernels.subsets.model_space import ModelSpace
from stabviz.utils.arrays import FloatArray, IndexArray, PackedModels


@dataclass(frozen=True, eq=False)
class OrthogonalDesign:
    """Well-conditioned working columns that give every allowed model the same fit as the user's.

    The fixed columns (the intercept and the forced terms) come first. The free columns have those partialled
    out, and under hierarchy their parents too, and are orthonormal within each term. It has no `Design`,
    so it can be sent to workers.

    Attributes
    ----------
    free_terms, forced_terms
        Indices in ``Design.terms``. Bit i of a model stands for ``free_terms[i]``; parents come first.
    max_free
        The maximum number of free columns in a model.
    Qt, Rt
        The weighted working columns, and last the weighted response of a linear model, are ``Rt @ Qt``.
        The rows of `Qt` are orthonormal and those of `Rt` have unit length.
    transform
        ``transform @ coefficients`` turns coefficients of the working columns into the user's:
        the intercept, if there is one, and then ``Design.columns``.
    response_scale, response_fixed
        In a linear model the response, less any offset, is `response_scale` times the working response,
        plus `response_fixed` times the fixed columns.
    """

    rows: Observations
    family: Family
    intercept: bool
    n_terms: int
    free_terms: tuple[int, ...]
    forced_terms: tuple[int, ...]
    space: ModelSpace
    n_fixed: int
    max_free: int
    Qt: FloatArray
    Rt: FloatArray
    transform: FloatArray
    response_scale: float
    response_fixed: FloatArray

    @property
    def n_free(self) -> int:
        """The number of free columns."""
        return self.space.column_term_index.size

    @property
    def n_columns(self) -> int:
        """The size of the full model."""
        return self.n_fixed + self.n_free

    @property
    def max_size(self) -> int:
        """The number of coefficients in the largest allowed model."""
        return self.n_fixed + self.max_free

    @property
    def gram_factor(self) -> FloatArray:
        """The Gram factor of the original data, of shape (n_free + 1, rank - n_fixed).

        Its rows have the inner products of the free columns and, last, the working response.
        """
        return np.ascontiguousarray(self.Rt[self.n_fixed :, self.n_fixed :])

    def factor_resamples(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each resample's Gram factor, and the Cholesky factor of its weighted Gram matrix of `Qt`.

        `weights` has shape (n_resamples, n_rows).
        """
        rank = len(self.Qt)
        cholesky_factors = np.zeros((len(weights), rank + 2, rank + 2))
        gram_factors = np.empty((len(weights), self.n_free + 1, rank - self.n_fixed))
        all_columns = np.arange(rank, dtype=np.uint32)
        factor_resamples(
            self.Qt, self.Rt[self.n_fixed :], weights, all_columns, cholesky_factors, gram_factors
        )
        return gram_factors, np.tril(cholesky_factors[:, :rank, :rank])

    def compute_weighted_columns(self, weights: FloatArray) -> FloatArray:
        """Return, by resample, vectors of length `rank` with the inner products of its weighted columns."""
        return self.Rt @ self.factor_resamples(np.ascontiguousarray(weights))[1]

    def factor_models(
        self, models: PackedModels, vectors: FloatArray
    ) -> tuple[IndexArray, FloatArray, FloatArray]:
        """Return the QR factors of each ``models[i]`` in ``vectors[i]``, from `compute_weighted_columns`.

        Smaller models are padded to the size of the largest, with columns that have no effect.

        Returns
        -------
        columns : array, shape (n_models, size)
            The indices of each model's working columns.
        triangles : array, shape (n_models, size, size)
            R.
        effects : array, shape (n_models, size)
            Q' times the last vector.
        """
        column_mask = np.ones((len(models), self.n_columns), bool)
        column_mask[:, self.n_fixed :] = unpack_models(models, len(self.free_terms))[
            :, self.space.column_term_index
        ]
        size = column_mask.sum(axis=1).max(initial=0)
        columns = np.argsort(~column_mask, axis=1, kind="stable")[:, :size]
        is_used = np.take_along_axis(column_mask, columns, axis=1)
        augmented = np.concatenate(
            [np.take_along_axis(vectors, columns[..., None], axis=1), vectors[:, -1:]], axis=1
        )
        R = np.asarray(np.linalg.qr(augmented.mT, mode="r"))[:, :size]
        return columns, np.where(is_used[:, None], R[..., :-1], np.eye(size)), R[..., -1] * is_used

    def count_free_columns(self, models: PackedModels) -> NDArray[np.int64]:
        """Return the number of free columns in each model."""
        return np.dot(unpack_models(models, len(self.free_terms)), np.diff(self.space.term_start))

    def compute_inclusion_mask(self, models: PackedModels) -> NDArray[np.bool_]:
        """Return whether each model includes each of ``Design.terms``, which are along the last axis."""
        inclusion_mask = np.zeros((*models.shape[:-1], self.n_terms), bool)
        inclusion_mask[..., list(self.forced_terms)] = True
        inclusion_mask[..., list(self.free_terms)] = unpack_models(models, len(self.free_terms))
        return inclusion_mask


def pack_models(inclusion_mask: NDArray[np.bool_]) -> PackedModels:
    """Pack the last axis of an inclusion mask of the free terms into 64-bit words."""
    words = np.zeros((*inclusion_mask.shape[:-1], 8 * (inclusion_mask.shape[-1] // 64 + 1)), np.uint8)
    bits = np.packbits(inclusion_mask, axis=-1, bitorder="little")
    words[..., : bits.shape[-1]] = bits
    return words.view("<i8")


def unpack_models(models: PackedModels, n_terms: int) -> NDArray[np.bool_]:
    """Return the inclusion mask that `pack_models` packed into `models`."""
    words = np.ascontiguousarray(models, "<i8").view(np.uint8)
    return np.unpackbits(words, axis=-1, count=n_terms, bitorder="little").view(bool)


def build_full_model(problem: OrthogonalDesign) -> PackedModels:
    """Return the model that includes every term, as an array of one model."""
    return pack_models(np.ones((1, len(problem.free_terms)), bool))


def build_model_space(widths: NDArray[np.int64], ancestor_mask: NDArray[np.bool_]) -> ModelSpace:
    """Return the space of free terms with these numbers of columns.

    ``ancestor_mask[i, j]`` is True if term i may enter only with term j.
    """
    starts = np.concatenate([[0], np.cumsum(widths)])
    column_terms = np.repeat(np.arange(len(widths)), widths)
    return ModelSpace(starts, column_terms, pack_models(ancestor_mask), pack_models(ancestor_mask.T))


def build_orthogonal_design(
    design: Design,
    forced: Iterable[int] = (),
    *,
    hierarchy: bool = True,
    max_size: int | None = None,
    left_out: Collection[int] = (),
) -> OrthogonalDesign:
    """Return the problem of choosing among the design's terms.

    Every model includes the terms `forced`, which must include their parents, and none the terms `left_out`.
    """
    forced = tuple(forced)
    free = [index for index in range(len(design.terms)) if index not in forced and index not in left_out]
    parents = [set(term.parents) if hierarchy else set() for term in design.terms]
    free.sort(key=lambda index: len(parents[index]))
    ancestor_mask = np.array([[other in parents[index] for other in free] for index in free], bool)
    ancestor_mask = ancestor_mask.reshape(len(free), len(free))
    widths = np.array([len(design.terms[index].columns) for index in free], np.int64)
    space = build_model_space(widths, ancestor_mask)

    column_order = [column for index in (*forced, *free) for column in design.terms[index].columns]
    n_columns = design.intercept + len(column_order)
    n_fixed = n_columns - int(widths.sum())
    rows = build_observations(design)
    Qt, R, transform = _factor_columns(design, rows, column_order)
    basis_change = _compute_basis_change(R, n_fixed, space, ancestor_mask)
    response_scale = 1.0
    response_fixed = np.zeros(n_fixed)
    if design.family.is_linear:
        response_scale = 1 / basis_change[-1, -1]
        response_fixed = R[:n_fixed, -1].copy()
    return OrthogonalDesign(
        rows=rows,
        family=design.family,
        intercept=design.intercept,
        n_terms=len(design.terms),
        free_terms=tuple(free),
        forced_terms=forced,
        space=space,
        n_fixed=n_fixed,
        max_free=min(n_columns, max_size or n_columns) - n_fixed,
        Qt=Qt,
        Rt=np.ascontiguousarray(_clear_rounding_errors(R @ basis_change, n_fixed).T),
        transform=transform @ basis_change[:n_columns, :n_columns],
        response_scale=response_scale,
        response_fixed=response_fixed,
    )


def _factor_columns(
    design: Design, rows: Observations, column_order: list[int]
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return Q' and R of the weighted, centred columns, and the map from their coefficients to the user's.

    The response of a linear model is one more column.
    """
    first = int(design.intercept)
    n_columns = first + len(column_order)
    columns = np.ones((n_columns + design.family.is_linear, len(rows.y)))
    for start in range(0, len(rows.y), 4096):  # A transpose in cache-sized blocks.
        block = slice(start, start + 4096)
        source = block if isinstance(rows.source, slice) else rows.source[block]
        columns[first:n_columns, block] = design.X[source][:, column_order].T
    columns[n_columns:] = rows.y - rows.offset
    means = np.zeros(len(columns))
    if design.intercept:
        means[1:] = columns[1:] @ (rows.weights / rows.weights.sum())
        columns -= means[:, None]
    columns *= np.sqrt(rows.weights)
    Q, R = qr(columns.T, mode="economic", overwrite_a=True, check_finite=False)
    transform = np.zeros((first + len(design.columns), n_columns))
    transform[first + np.array(column_order, int), np.arange(first, n_columns)] = 1
    if design.intercept:
        transform[0] = np.r_[1, -means[1:n_columns]]
        R[0, n_columns:] += R[0, 0] * means[n_columns:]
    return np.ascontiguousarray(Q.T), R, transform


def _compute_basis_change(
    R: FloatArray, n_fixed: int, space: ModelSpace, ancestor_mask: NDArray[np.bool_]
) -> FloatArray:
    """Return the upper triangular matrix that turns the columns of `R` into working columns."""
    change = np.eye(R.shape[1])
    free_change = change[n_fixed:, n_fixed:]
    free = R[n_fixed:, n_fixed:].copy()
    norms = np.linalg.norm(free, axis=0)
    scale = 1 / np.where(norms > 0, norms, 1)
    free *= scale
    free_change *= scale
    for term in np.flatnonzero(ancestor_mask.any(axis=1) | (np.diff(space.term_start) > 1)):
        columns = slice(space.term_start[term], space.term_start[term + 1])
        width = columns.stop - columns.start
        with_ancestors = np.r_[np.flatnonzero(ancestor_mask[term, space.column_term_index]), columns]
        if len(with_ancestors) <= len(free):
            inverse = np.linalg.inv(np.linalg.qr(free[:, with_ancestors], mode="r"))[:, -width:]
            free[:, columns] = free[:, with_ancestors] @ inverse
            free_change[:, columns] = free_change[:, with_ancestors] @ inverse
    change[:n_fixed, :n_fixed] = np.linalg.inv(R[:n_fixed, :n_fixed])
    change[:n_fixed, n_fixed:] = -change[:n_fixed, :n_fixed] @ R[:n_fixed, n_fixed:] @ free_change
    return change


def _clear_rounding_errors(R: FloatArray, n_fixed: int) -> FloatArray:
    """Return `R` with exact zeros and ones where the working columns have them by construction."""
    R[:n_fixed] = np.eye(n_fixed, R.shape[1])
    return np.triu(R)
