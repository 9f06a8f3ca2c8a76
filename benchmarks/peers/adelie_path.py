"""Usage: python adelie_path.py FAMILY. Reads and writes the same files as jobs.R."""

import sys
import time

import adelie
import numpy as np

y = np.fromfile("y")
penalties = np.fromfile("penalties")
X = np.fromfile("X").reshape(-1, len(y)).T
weights = np.fromfile("weights").reshape(-1, len(y))


def fit_path(row_weights: np.ndarray) -> tuple:
    """Standardise X, which adelie does not, and fit one path. Return the means, the scales and the fit."""
    mean = row_weights @ X
    standardized = X - mean
    scale = np.sqrt(row_weights @ standardized**2)
    standardized /= scale
    likelihood = getattr(adelie.glm, sys.argv[1])(y, weights=row_weights)
    return (
        mean,
        scale,
        adelie.grpnet(standardized, likelihood, lmda_path=penalties, early_exit=False, progress_bar=False),
    )


mean, scale, state = fit_path(weights[0] / weights[0].sum())
start_time = time.process_time()
for row_weights in weights:
    fit_path(row_weights / row_weights.sum())
seconds = time.process_time() - start_time
coefficients = state.betas.toarray() / scale
np.append(seconds, np.column_stack([state.intercepts - coefficients @ mean, coefficients])).tofile("out")
