"""The lasso's redundant variables. Each enters where it violates the optimality condition at zero."""

import numpy as np
from numpy.typing import NDArray

from stabviz.inference.baseline import generate_redundant_variables, uses_asymptotic_baseline
from stabviz.methods.lasso.path import Path
from stabviz.methods.lasso.ridge import compute_adaptive_weights
from stabviz.utils.arrays import FloatArray

# A fit at this entry z-score includes the clear effects, and about 1% of the null terms.
_REFERENCE_Z = 2.5


def compute_entry_z(original: Path, penalties: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return, by penalty, the z-score that a null variable needs to enter, and its gradient's SD."""
    lasso = original.lasso
    gradient_sd = np.concatenate([lasso.compute_gradient_sd(scores) for scores in original.iter_scores()])
    if original.ridge is None:
        return penalties * lasso.l1_ratio / gradient_sd, gradient_sd
    z = np.geomspace(1e-4, 1e3, 300)
    ridge_sd = (
        lasso.compute_gradient_sd(next(original.get_ridge_path().iter_scores()))
        / original.ridge.effective_hessian
    )
    scaled_penalties = z / compute_adaptive_weights(lasso, z * ridge_sd, original.response_sd)
    return np.interp(penalties * lasso.l1_ratio / gradient_sd, scaled_penalties, z), gradient_sd


def find_reference_penalty_index(entry_z: FloatArray) -> int:
    """Return the index of the largest penalty whose `entry_z` is at most 2.5, or near its minimum."""
    return int(np.argmax(entry_z <= max(_REFERENCE_Z, 1.2 * entry_z.min())))


def draw_lasso_redundant_variables(
    original: Path, penalties: FloatArray, seed: int
) -> NDArray[np.float32] | None:
    """Return the redundant variables, or None if their large-sample limit is used instead."""
    lasso = original.lasso
    if uses_asymptotic_baseline(lasso.rows, len(lasso.Xt)):
        return None
    index = find_reference_penalty_index(compute_entry_z(original, penalties)[0])
    return generate_redundant_variables(seed, original.compute_derivatives(index)[0])


def find_selected_redundant_variables(
    path: Path, penalties: FloatArray, variables: NDArray[np.float32]
) -> NDArray[np.bool_]:
    """Return which `variables` (n_rows, n_variables) would enter `path` at each penalty."""
    lasso = path.lasso
    w = path.w.astype(np.float32)
    column_sd = np.sqrt(w @ variables**2 - lasso.intercept * (w @ variables) ** 2)
    l1_weights = lasso.l1_ratio * column_sd
    if path.ridge is not None:
        coefs = _compute_gradients(path.get_ridge_path(), variables)[0] / (
            column_sd * path.ridge.effective_hessian
        )
        l1_weights = l1_weights * compute_adaptive_weights(lasso, coefs, path.response_sd)
    return _compute_gradients(path, variables) > penalties[:, None] * l1_weights


def _compute_gradients(path: Path, variables: NDArray[np.float32]) -> FloatArray:
    """Return the absolute gradient of the loss in each variable, shape (n_penalties, n_variables)."""
    lasso = path.lasso
    columns, coefs = path.unscaled_solutions
    if lasso.is_linear and 3 * len(columns) < len(coefs):
        # Every residual is a combination of a few vectors. The last residual is one of them, for precision.
        vectors = np.vstack([lasso.Xt[columns], lasso.likelihood.y - coefs[-1] @ lasso.Xt[columns]])
        products = (vectors * path.w).astype(np.float32) @ variables
        return np.abs(products[-1] + (coefs[-1] - coefs) @ products[:-1])
    return np.abs(np.concatenate([scores.astype(np.float32) @ variables for scores in path.iter_scores()]))
