"""One resample's lasso path, and the grid of penalties."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stabviz.exceptions import ConvergenceError, SizeLimitError
from stabviz.fitting.degeneracy import has_constant_response
from stabviz.kernels.lasso.quadratic import (
    CAPACITY_EXCEEDED,
    N_COLUMNS,
    N_SOLVED,
    PAUSED,
    create_penalised_quadratic,
    fit_quadratic_path,
)
from stabviz.kernels.lasso.rows import create_row_workspace, fit_row_path
from stabviz.methods.lasso.problem import Lasso
from stabviz.methods.lasso.ridge import (
    Ridge,
    compute_adaptive_weights,
    fit_ridge_from_gram,
    fit_ridge_from_rows,
)
from stabviz.methods.lasso.scaling import Scaling, scale_gram, scale_rows
from stabviz.resampling import raise_if_cancelled
from stabviz.utils.arrays import FloatArray, IndexArray

MAX_WORKING_COLUMNS = 10_000
# No optimality condition is violated by more than this fraction of the penalty.
LINEAR_TOLERANCE = 1e-6
GLM_TOLERANCE = 1e-4
# At this penalty only the intercept and the forced terms have coefficients.
FORCED_ONLY = np.array([1e200])
_VALUES_PER_BLOCK = 2**19
_PILOT_STEPS = 12


@dataclass(frozen=True, eq=False)
class Path:
    """The lasso solutions at decreasing penalties, up to the first that did not converge.

    Attributes
    ----------
    w : array, shape (n_rows,)
        The rows' weights, which sum to one.
    scaling
        How this resample's working columns were computed from ``Lasso.Xt``.
    columns : array, shape (n_active,)
        The working columns that were ever in the working set, with each term's adjacent.
    coefs : array, shape (n_solved, n_active)
        Their coefficients at each penalty.
    l1_weight : array, shape (n_columns,)
        Each working column's L1 penalty per unit of λ, with any adaptive weight.
    response_sd
        The s of the objective in `bootstrap_lasso`.
    """

    lasso: Lasso
    w: FloatArray
    scaling: Scaling
    columns: IndexArray
    coefs: FloatArray
    l1_weight: FloatArray
    response_sd: float
    ridge: Ridge | None

    @cached_property
    def unscaled_solutions(self) -> tuple[IndexArray, FloatArray]:
        """The solutions in terms of ``Lasso.Xt``: the indices of its rows, and their coefficients."""
        return self.scaling.convert_coefficients(self.columns, self.coefs)

    def compute_predictors(self, indices: slice = slice(None)) -> FloatArray:
        """Return the linear predictors at some of the penalties, shape (n_penalties, n_rows)."""
        columns, coefs = self.unscaled_solutions
        Xt = self.lasso.Xt
        etas = coefs[indices] @ (Xt if len(columns) == len(Xt) else Xt[columns])
        return etas if self.lasso.is_linear else np.add(etas, self.lasso.offset, out=etas)

    def _iter_evaluations(self, w: FloatArray) -> Iterator[tuple[FloatArray, FloatArray, FloatArray]]:
        step = 4 * _VALUES_PER_BLOCK // len(w) + 1
        for start in range(0, len(self.coefs), step):
            yield self.lasso.evaluate_loss(w, self.compute_predictors(slice(start, start + step)))

    def compute_deviances(self, w: FloatArray) -> FloatArray:
        """Return the deviance at each penalty, under any weights."""
        return np.concatenate([[], *(deviances for deviances, _, _ in self._iter_evaluations(w))])

    def iter_scores(self) -> Iterator[FloatArray]:
        """Yield the rows' weighted scores, for as many penalties at a time as memory allows."""
        return (scores for _, scores, _ in self._iter_evaluations(self.w))

    def compute_derivatives(self, index: int) -> tuple[FloatArray, FloatArray]:
        """Return the rows' weighted scores and curvatures at one penalty."""
        _, scores, curvature = self.lasso.evaluate_loss(
            self.w, self.compute_predictors(slice(index, index + 1))
        )
        return scores[0], curvature

    def get_ridge_path(self) -> Path:
        """Return the ridge fit behind the adaptive weights, as a path of one solution."""
        assert self.ridge is not None
        return replace(self, columns=np.arange(len(self.l1_weight)), coefs=self.ridge.coef[None])

    def convert_to_user_scale(self) -> tuple[FloatArray, IndexArray, FloatArray]:
        """Return the intercepts, some columns of ``Design.X``, and their coefficients on the user's scale.

        The other columns' coefficients are zero at every penalty.
        """
        columns, coefs = self.lasso.scaling.convert_coefficients(*self.unscaled_solutions)
        if not self.lasso.intercept:
            return np.zeros(len(coefs)), columns, coefs
        return coefs[:, 0] + self.lasso.response_mean, columns[1:] - 1, coefs[:, 1:]

    def compute_inclusion_mask(self) -> tuple[IndexArray, np.ndarray]:
        """Return the terms that are ever active, and their inclusion mask of shape (n_solved, n_terms)."""
        first = int(self.lasso.intercept)
        columns = self.columns[first:]
        terms = self.lasso.column_term_index[columns]
        inclusion_mask = (self.coefs[:, first:] != 0) | (self.l1_weight[columns] == 0)
        if self.lasso.blocks and len(terms):
            term_starts = np.flatnonzero(np.diff(terms, prepend=-1))
            return terms[term_starts], np.logical_or.reduceat(inclusion_mask, term_starts, axis=1)
        return terms, inclusion_mask


def fit_lasso_path(lasso: Lasso, penalties: FloatArray, resample_weights: FloatArray | float = 1.0) -> Path:
    """Return the path of the resample whose weights are `resample_weights` times the rows' own."""
    w = lasso.normalize_weights(resample_weights)
    y = lasso.likelihood.y
    if has_constant_response(lasso.rows.y, w):
        penalties = penalties[:0]  # A constant response counts as a failed resample.
    response_sd = 1.0
    if lasso.is_linear:
        response_sd = float(np.sqrt(w @ (y - (w @ y if lasso.intercept else 0.0)) ** 2)) or 1.0
    if lasso.uses_gram:
        return _fit_path_from_gram(lasso, penalties, w, response_sd)
    if w.all():
        return _fit_path_from_rows(lasso, penalties, w, response_sd, np.empty(lasso.Xt.shape))
    present = lasso.select_rows(np.flatnonzero(w))
    return replace(
        _fit_path_from_rows(present, penalties, w[w > 0], response_sd, present.Xt), lasso=lasso, w=w
    )


def _compute_penalty_weights(
    lasso: Lasso, ridge: Ridge | None, response_sd: float
) -> tuple[FloatArray, FloatArray]:
    """Return each working column's L1 and L2 penalty per unit of λ."""
    l1_weight = lasso.l1_weight
    if ridge is not None:
        norms = np.sqrt(np.bincount(lasso.column_term_index + 1, ridge.coef**2))[lasso.column_term_index + 1]
        l1_weight = l1_weight * compute_adaptive_weights(lasso, norms, response_sd)
    return l1_weight, np.where(l1_weight > 0, (1 - lasso.l1_ratio) / response_sd, 0.0)


def _compute_tolerances(
    lasso: Lasso, penalties: FloatArray, l1_weight: FloatArray, max_gradient: float
) -> FloatArray:
    """Return the solver's tolerance at each penalty. `max_gradient` bounds the rounding errors."""
    limits = penalties * l1_weight.min(where=l1_weight > 0, initial=1e30)
    limits[limits > max_gradient] = 1e-3 * max_gradient  # Only the forced terms are being fitted.
    return np.maximum((LINEAR_TOLERANCE if lasso.is_linear else GLM_TOLERANCE) * limits, 1e-13 * max_gradient)


def _fit_path_from_gram(lasso: Lasso, penalties: FloatArray, w: FloatArray, response_sd: float) -> Path:
    """Solve a linear model's path from the weighted Gram matrix, with one pass over the rows."""
    p, n = lasso.Xt.shape
    sqrt_weights = np.sqrt(w)
    gram = np.zeros((p + 1, p + 1))
    step = max(_VALUES_PER_BLOCK // (8 * p), 512)
    for start in range(0, n, step):
        raise_if_cancelled()
        rows = slice(start, start + step)
        block = np.empty((p + 1, len(sqrt_weights[rows])))
        np.multiply(lasso.Xt[:, rows], sqrt_weights[rows], out=block[:p])
        np.multiply(lasso.likelihood.y[rows], sqrt_weights[rows], out=block[p])
        gram += block @ block.T
    scaling = scale_gram(gram, lasso.intercept, lasso.blocks)
    quadratic = create_penalised_quadratic(gram[:p, :p].copy())
    quadratic.score[:] = gram[:p, p]
    quadratic.term_width[:] = lasso.group_width
    quadratic.counts[N_COLUMNS] = p
    quadratic.term_start[:] = np.where(
        lasso.group_width > 1, lasso.column_term_index.searchsorted(lasso.column_term_index), np.arange(p)
    )
    ridge = fit_ridge_from_gram(lasso, quadratic.H, quadratic.score) if lasso.gamma else None
    quadratic.l1_weight[:], quadratic.l2_weight[:] = _compute_penalty_weights(lasso, ridge, response_sd)
    coefs = np.empty((len(penalties), p))
    tolerances = _compute_tolerances(lasso, penalties, quadratic.l1_weight, response_sd)
    while fit_quadratic_path(quadratic, penalties, tolerances, coefs) == PAUSED:
        raise_if_cancelled()
    return Path(
        lasso,
        w,
        scaling,
        np.arange(p),
        coefs[: quadratic.counts[N_SOLVED]],
        quadratic.l1_weight,
        response_sd,
        ridge,
    )


def _fit_path_from_rows(
    lasso: Lasso, penalties: FloatArray, w: FloatArray, response_sd: float, Zt: FloatArray
) -> Path:
    """Solve the path from the rows, with positive weights `w`. The working columns go to `Zt`."""
    p, n = Zt.shape
    scaling = scale_rows(lasso.Xt, w, lasso.intercept, lasso.blocks, Zt)
    ridge = fit_ridge_from_rows(lasso, Zt, w) if lasso.gamma else None
    l1_weight, l2_weight = _compute_penalty_weights(lasso, ridge, response_sd)
    score = lasso.evaluate_loss(w, lasso.offset[None] + lasso.start_intercept)[1][0]
    tolerances = _compute_tolerances(lasso, penalties, l1_weight, np.sqrt(score @ (score / w)))
    capacity = min(2 * n + 100, 2_000) * (1 if lasso.l1_ratio == 1 and not lasso.blocks else 2)
    capacity += int(np.sum(l1_weight == 0))
    while True:
        capacity = min(capacity, p)
        rows = create_row_workspace(
            lasso.likelihood, Zt, w, lasso.offset, (l1_weight, l2_weight, lasso.group_width), capacity + 2
        )
        quadratic = create_penalised_quadratic(np.empty((capacity + 2, capacity + 2)))
        coefs = np.zeros((len(penalties), capacity))
        while (
            status := fit_row_path(rows, quadratic, lasso.start_intercept, penalties, tolerances, coefs)
        ) == PAUSED:
            raise_if_cancelled()
        if status != CAPACITY_EXCEEDED:
            break
        if capacity >= MAX_WORKING_COLUMNS:
            raise SizeLimitError(
                f"At penalty {penalties[quadratic.counts[N_SOLVED]]:.3g} the model would have about "
                f"{MAX_WORKING_COLUMNS:,} columns, the limit. Raise l1_ratio, or give larger penalties."
            )
        capacity = min(2 * capacity, MAX_WORKING_COLUMNS)
    size = quadratic.counts[N_COLUMNS]
    columns = rows.column_order[:size].astype(np.intp)
    return Path(
        lasso, w, scaling, columns, coefs[: quadratic.counts[N_SOLVED], :size], l1_weight, response_sd, ridge
    )


def build_penalty_grid(lasso: Lasso, count: int, margin: float = 1.0) -> FloatArray:
    """Return a decreasing geometric grid, from `margin` times the penalty at which the first term enters.

    They span at least two decades, and end where nearly all noise would be selected, or where the model
    has half as many coefficients as there are observations.
    """
    forced_path = fit_lasso_path(lasso, FORCED_ONLY)
    if not len(forced_path.coefs):
        raise ConvergenceError(
            "The model without any penalised term could not be fitted. "
            "Check that the response varies and suits the family and link, and that force_in is not too long."
        )
    gradients = lasso.Xt @ forced_path.compute_derivatives(0)[0]
    norms = np.sqrt(np.bincount(lasso.column_term_index + 1, gradients**2))[lasso.column_term_index + 1]
    max_penalty = (
        float(np.max(norms / np.where(forced_path.l1_weight > 0, forced_path.l1_weight, np.inf))) * 1.001
        or 1.0
    )
    return np.geomspace(max_penalty * margin, _find_min_penalty(lasso, max_penalty), count)


def _find_min_penalty(lasso: Lasso, max_penalty: float) -> float:
    """Return the end of the grid, found by fitting short pilot paths to ever smaller penalties."""
    adaptive = lasso.rows.n_obs ** (lasso.gamma / 2)  # A noise term's adaptive weight is near this.
    # Under separation the residuals vanish with the penalty, so the stopping rule below never applies.
    is_binary = np.isin(lasso.rows.y, (0, 1)).all() and not lasso.is_linear
    decades = (2 if lasso.is_wide else 4) if is_binary else 8
    min_penalty = max_penalty / 100
    for candidate in max_penalty * 10 ** -np.arange(2, decades + np.log10(adaptive) + 0.1, 0.5):
        pilot = fit_lasso_path(lasso, np.geomspace(max_penalty, candidate, _PILOT_STEPS))
        if len(pilot.coefs) < _PILOT_STEPS:
            break
        min_penalty = candidate
        is_dense = 2 * np.count_nonzero(pilot.coefs[-1]) > lasso.rows.n_obs
        gradient_sd = lasso.compute_gradient_sd(pilot.compute_derivatives(_PILOT_STEPS - 1)[0])
        if is_dense or candidate * lasso.l1_ratio * adaptive < 0.1 * gradient_sd:
            break
    return min_penalty
