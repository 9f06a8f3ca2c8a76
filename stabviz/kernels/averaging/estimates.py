"""Each model's coefficients and their unscaled variances, on the scale of the original columns."""

from stabviz.kernels import newton
from stabviz.kernels.algebra import (
    Array,
    add_multiple,
    compute_weighted_gram,
    copy_array,
    dot,
    factor_cholesky,
    fill_array,
)
from stabviz.kernels.compilation import kernel, step
from stabviz.kernels.least_squares import Basis, update_basis
from stabviz.kernels.subsets.model_space import ModelSpace


@kernel
def compute_linear_estimates(
    basis: Basis,
    gram_factor: Array,
    space: ModelSpace,
    models: Array,
    to_original: Array,
    working_coef: Array,
    coefs: Array,
    variances: Array,
) -> None:
    """Write the least-squares estimates of each model.

    Parameters
    ----------
    gram_factor : array, shape (n_columns + 1, rank)
        See `least_squares.py`.
    models : array, shape (n_models, n_words)
        Inclusion masks.
    to_original : array, shape (n_columns, n_original)
        Row j is the change in the original coefficients for a unit of free working column j.
    working_coef : array, shape (n_columns,)
        Scratch.
    coefs : array, shape (n_models, n_original)
        Output.
    variances : array, shape (n_models, n_original) or (0, n_original)
        Output: the variances at unit dispersion. They are not computed if it has no rows.
    """
    size = 0
    L = basis.factor
    for index in range(models.shape[0]):
        size = update_basis(basis, gram_factor, space, size, models[index])[1]
        copy_array(basis.effects, working_coef[:size])
        for a in range(size - 1, -1, -1):  # Back substitution in L'β = effects.
            working_coef[a] /= L[a, a]
            add_multiple(-working_coef[a], L[a], working_coef[:a])
        _transform_estimates(L, basis.columns[:size], working_coef, to_original, index, coefs, variances)


@kernel
def compute_glm_estimates(
    glm: newton.GlmWorkspace,
    w: Array,
    space: ModelSpace,
    models: Array,
    to_original: Array,
    quadratic: Array,
    warm_start: bool,
    coefs: Array,
    variances: Array,
) -> None:
    """Write the maximum-likelihood estimates of each model.

    `w`, `quadratic` and `warm_start` are as in `newton.fit_columns`. The other arrays are as in
    `compute_linear_estimates`, except that `to_original` has rows for the fixed columns too.
    """
    newton.prepare_fits(glm, w)
    for index in range(models.shape[0]):
        columns = glm.columns[: newton.list_columns(glm, space, models[index])]
        newton.fit_columns(glm, w, columns, quadratic, warm_start)
        if variances.shape[0] > 0:
            compute_weighted_gram(glm.Xt, columns, glm.curvature, glm.factor)
            factor_cholesky(glm.factor, columns.size)
        _transform_estimates(glm.factor, columns, glm.coef, to_original, index, coefs, variances)


@step
def _transform_estimates(
    L: Array, columns: Array, x: Array, to_original: Array, index: int, coefs: Array, variances: Array
) -> None:
    """Write T'x and the diagonal of T'(LL')⁻¹T, for T = ``to_original[columns]``, to row `index`.

    `x` contains the working coefficients of `columns`, whose information matrix is LL'. It is overwritten.
    """
    k = columns.size
    fill_array(0.0, coefs[index])
    for a in range(k):
        add_multiple(x[a], to_original[columns[a]], coefs[index])
    for j in range(coefs.shape[1] if variances.shape[0] > 0 else 0):
        first = 0  # Forward substitution starts at the first nonzero entry of column j of T.
        while first < k and to_original[columns[first], j] == 0:
            first += 1
        for a in range(first, k):
            x[a] = (to_original[columns[a], j] - dot(x[first:a], L[a, first:])) / L[a, a]
        variances[index, j] = dot(x[first:k], x[first:k])
