"""Correlations between the terms of a design."""

from collections.abc import Iterable
from itertools import product

import numpy as np
from numpy.typing import NDArray

from stabviz.inputs.encoding import iter_row_chunks
from stabviz.inputs.model import Design
from stabviz.inputs.observations import build_observations


def compute_term_correlations(design: Design, terms: Iterable[int]) -> NDArray[np.float64]:
    """Return the weighted correlation matrix of `terms`, shape (len(terms), len(terms)).

    If either term of a pair has several columns, the entry is their first canonical correlation.
    """
    column_ranges = [design.terms[term].columns for term in terms]
    columns = [column for column_range in column_ranges for column in column_range]
    widths = np.array([*map(len, column_ranges)], int)
    rows = build_observations(design)
    weights = np.bincount(np.arange(design.n_rows)[rows.source], rows.weights / rows.weights.sum())
    # Subtracting the first row makes a constant column exactly zero.
    origin = design.X[0, columns]
    chunks = list(iter_row_chunks(design.n_rows, len(columns)))
    means = sum(weights[chunk] @ (design.X[chunk, columns] - origin) for chunk in chunks)
    gram = np.zeros((len(columns), len(columns)))
    for chunk in chunks:
        centred = (design.X[chunk, columns] - origin - means) * np.sqrt(weights[chunk, None])
        gram += centred.T @ centred
    standard_deviations = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    gram /= np.outer(standard_deviations, standard_deviations)

    # Once each term is whitened, the first canonical correlation is the spectral norm of a pair's block.
    starts = np.cumsum(widths) - widths
    for start, width in zip(starts[widths > 1], widths[widths > 1], strict=True):
        term_slice = slice(start, start + width)
        eigenvalues, eigenvectors = np.linalg.eigh(gram[term_slice, term_slice])
        whitening = eigenvectors / np.sqrt(np.where(eigenvalues > 1e-12, eigenvalues, np.inf))
        gram[:, term_slice] = gram[:, term_slice] @ whitening
        gram[term_slice] = whitening.T @ gram[term_slice]
    correlations = gram[np.ix_(starts, starts)]
    for row_width, column_width in product(np.unique(widths), repeat=2):
        if row_width * column_width > 1:
            row_indices = starts[widths == row_width, None] + np.arange(row_width)
            column_indices = starts[widths == column_width, None] + np.arange(column_width)
            blocks = gram[row_indices[:, None, :, None], column_indices[None, :, None, :]]
            correlations[np.ix_(widths == row_width, widths == column_width)] = np.linalg.norm(
                blocks, 2, axis=(2, 3)
            )
    return correlations.clip(-1, 1)
