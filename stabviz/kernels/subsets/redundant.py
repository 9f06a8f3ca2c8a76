"""Each redundant variable's critical penalty: the highest at which a subset search would select it.

Adding a variable z to a model with residuals r lowers the residual sum of squares by (z'r)² / ‖z⊥‖², where z⊥
is z with the model's columns partialled out. That gives the loss of the best model of each size plus z. The
extended model is selected at the penalties λ where its loss + λ size is below that of every best model.
"""

from typing import NamedTuple

import numpy as np

from stabviz.kernels.algebra import Array, add_multiple, copy_array, fill_array
from stabviz.kernels.compilation import inline, kernel
from stabviz.kernels.least_squares import Basis, update_basis
from stabviz.kernels.subsets.model_space import ModelSpace

# The products are in single precision, so a smaller fraction of a variable's squared norm is rounding error.
_MIN_RESIDUAL_FRACTION = 1e-6


class RedundantWorkspace(NamedTuple):
    """Intermediate results, vectorised over the redundant variables z along the last axis."""

    products: Array  # (rank, n_variables) Q'Wz, with the fixed columns partialled out
    coordinates: Array  # (n_columns + 1, n_variables) the coordinate of z on each basis vector
    residual_squares: Array  # (n_columns + 1, n_variables) ‖z⊥‖² given the first a basis vectors, at row a
    residual_products: Array  # (n_columns + 1, n_variables) z'r, likewise
    squared_norms: Array  # (n_variables,) z'Wz, before anything is partialled out
    extended_loss: Array  # (n_variables,) the loss of the current model plus z
    min_penalty: Array  # (n_variables,) the start of that extended model's selection interval
    max_penalty: Array  # (n_variables,) its end


def create_redundant_workspace(rank: int, n_columns: int, n_variables: int) -> RedundantWorkspace:
    """Return the workspace of `compute_critical_penalties`."""
    return RedundantWorkspace(
        products=np.empty((rank, n_variables)),
        coordinates=np.empty((n_columns + 1, n_variables)),
        residual_squares=np.empty((n_columns + 1, n_variables)),
        residual_products=np.empty((n_columns + 1, n_variables)),
        squared_norms=np.empty(n_variables),
        extended_loss=np.empty(n_variables),
        min_penalty=np.empty(n_variables),
        max_penalty=np.empty(n_variables),
    )


@kernel
def compute_critical_penalties(
    basis: Basis,
    workspace: RedundantWorkspace,
    space: ModelSpace,
    Rt: Array,
    gram_factors: Array,
    cholesky_factors: Array,
    products: Array,
    squared_norms: Array,
    models: Array,
    loss: Array,
    loss_derivative: Array,
    inverse_n: float,
    min_loss: float,
    max_size: int,
    out: Array,
) -> None:
    """Write the critical penalty of each redundant variable in each resample; zero if it is never selected.

    Parameters
    ----------
    Rt, gram_factors, cholesky_factors : array
        As in `factor_resamples`.
    products : array, shape (n_resamples, rank, n_variables)
        Q'Wz for each variable z.
    squared_norms : array, shape (n_resamples, n_variables)
        z'Wz.
    models : array, shape (n_resamples, n_sizes, n_words)
        The best model of each size.
    loss, loss_derivative : array, shape (n_resamples, n_sizes)
        Its loss, infinite if the size has no model, and the loss's derivative in the residual sum of squares.
    inverse_n : float
        1 / n if the loss is n log(deviance), and 0 if it is linear in the deviance.
    min_loss : float
        The loss of an exact fit, below which no variable can take a model.
    max_size : int
        The largest size of model to which a variable is added.
    out : array, shape (n_resamples, n_variables)
    """
    n_fixed = Rt.shape[1] - gram_factors.shape[2]
    for resample in range(gram_factors.shape[0]):
        _residualise_on_fixed(
            cholesky_factors[resample], n_fixed, products[resample], squared_norms[resample], workspace
        )
        _combine_rows(Rt[-1, n_fixed:], workspace.products[n_fixed:], workspace.residual_products[0])
        fill_array(0.0, out[resample])
        n_levels = 0
        for size in range(max_size + 1):
            if loss[resample, size] < np.inf:
                n_reused, n_levels = update_basis(
                    basis, gram_factors[resample], space, n_levels, models[resample, size]
                )
                for level in range(n_reused, n_levels):
                    _residualise_on_level(
                        basis, level, Rt[basis.columns[level], n_fixed:], n_fixed, workspace
                    )
                derivative = loss_derivative[resample, size]
                _compute_extended_loss(
                    workspace, n_levels, loss[resample, size], derivative, inverse_n, min_loss
                )
                _update_critical_penalties(loss[resample], size + 1, workspace, out[resample])


@inline
def _residualise_on_fixed(
    L: Array, n_fixed: int, products: Array, squared_norms: Array, workspace: RedundantWorkspace
) -> None:
    """Partial the fixed columns out of one resample's variables, by forward substitution in LL' = Q'WQ."""
    residual_squares = workspace.residual_squares[0]
    copy_array(squared_norms, residual_squares)
    copy_array(squared_norms, workspace.squared_norms)
    for a in range(products.shape[0]):
        row = workspace.products[a]
        copy_array(products[a], row)
        for c in range(min(a, n_fixed)):
            add_multiple(-L[a, c], workspace.products[c], row)
        if a < n_fixed:
            _subtract_projection(row, 1 / L[a, a], residual_squares, residual_squares)


@inline
def _subtract_projection(coordinates: Array, scale: float, residual_squares: Array, out: Array) -> None:
    """Multiply `coordinates` by `scale` in place, and write ``residual_squares - coordinates**2``."""
    for j in range(coordinates.size):
        coordinates[j] *= scale
    for j in range(coordinates.size):
        out[j] = residual_squares[j] - coordinates[j] ** 2


@inline
def _combine_rows(coef: Array, matrix: Array, out: Array) -> None:
    """Write ``coef @ matrix`` to `out`, skipping the zeros of `coef`."""
    fill_array(0.0, out)
    for a in range(coef.size):
        if coef[a] != 0:
            add_multiple(coef[a], matrix[a], out)


@inline
def _residualise_on_level(
    basis: Basis, level: int, r_column: Array, n_fixed: int, workspace: RedundantWorkspace
) -> None:
    """Apply the Gram-Schmidt step at `level` to every variable; `r_column` is that level's column of R."""
    row = workspace.coordinates[level]
    norm = basis.factor[level, level]
    _combine_rows(r_column, workspace.products[n_fixed:], row)
    for a in range(level):
        add_multiple(-basis.factor[level, a], workspace.coordinates[a], row)
    scale = 1 / norm if norm > 1e-14 else 0.0
    _subtract_projection(row, scale, workspace.residual_squares[level], workspace.residual_squares[level + 1])
    copy_array(workspace.residual_products[level], workspace.residual_products[level + 1])
    add_multiple(-basis.effects[level], row, workspace.residual_products[level + 1])


@inline
def _compute_extended_loss(
    workspace: RedundantWorkspace,
    n_levels: int,
    loss: float,
    loss_derivative: float,
    inverse_n: float,
    min_loss: float,
) -> None:
    """Write the loss after adding each variable to the model that has `n_levels` columns and this `loss`."""
    products = workspace.residual_products[n_levels]
    squares = workspace.residual_squares[n_levels]
    squared_norms = workspace.squared_norms
    out = workspace.extended_loss
    for j in range(out.size):
        denominator = max(squares[j], _MIN_RESIDUAL_FRACTION * squared_norms[j], 1e-30)
        decrease = loss_derivative * products[j] ** 2 / denominator
        # A logarithmic loss falls by this first-order decrease times -log(1 - x) / x. The series of artanh
        # evaluates that factor in a form that vectorises.
        x = min(decrease * inverse_n, 1.0)
        ratio = 2 / (2 - x)
        t = (0.5 * x * ratio) ** 2
        out[j] = max(loss - decrease * ratio * (1 + t * (1 / 3 + t * (1 / 5 + t * (1 / 7)))), min_loss)


@inline
def _update_critical_penalties(
    best_loss: Array, size: int, workspace: RedundantWorkspace, critical_penalties: Array
) -> None:
    """Raise `critical_penalties` to the end of each extended model's selection interval, if it has one.

    The extended models have `size` columns. Each smaller model in `best_loss`, of shape (n_sizes,), bounds
    the interval above, and each of the others bounds it below.
    """
    loss = workspace.extended_loss
    high = workspace.max_penalty
    low = workspace.min_penalty
    fill_array(np.inf, high)
    fill_array(0.0, low)
    for other_size in range(best_loss.size):
        other_loss = best_loss[other_size]
        scale = 1 / max(abs(size - other_size), 1e-30)
        if other_size < size:
            for j in range(loss.size):
                bound = (other_loss - loss[j]) * scale
                high[j] = bound if bound < high[j] else high[j]
        else:
            for j in range(loss.size):
                bound = (loss[j] - other_loss) * scale
                low[j] = bound if bound > low[j] else low[j]
    for j in range(loss.size):
        current = critical_penalties[j]
        critical_penalties[j] = high[j] if high[j] > low[j] and high[j] > current else current
