"""The arrays that the lasso paths of all resamples have in common."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from stabviz.fitting.cost import LASSO_PATH_OVERHEAD, estimate_lasso_path_cost
from stabviz.inputs.model import Design
from stabviz.inputs.observations import Observations, build_observations
from stabviz.kernels.lasso.rows import evaluate_linear_predictors
from stabviz.kernels.objectives.likelihood import Likelihood
from stabviz.methods.lasso.scaling import Scaling, TermBlock, group_terms_into_blocks, scale_rows
from stabviz.resampling import choose_thread_limit
from stabviz.utils.arrays import FloatArray, IndexArray


@dataclass(frozen=True, eq=False)
class Lasso:
    """A design in the form that the path solver takes. It has no `Design`, so it can be sent to workers.

    Attributes
    ----------
    Xt : array, shape (n_columns, n_rows)
        The working columns of the original data, with any intercept first.
    scaling, blocks
        How `Xt` was computed from the design's columns.
    offset, response_mean
        In a linear model both are subtracted from the response, and `offset` is then zero.
    start_intercept
        The intercept that a path starts from.
    column_term_index : array, shape (n_columns,)
        Each column's term; -1 for the intercept.
    group_width : array, shape (n_columns,)
        The number of columns that are penalised as one group with each column.
    l1_weight : array, shape (n_columns,)
        Each column's L1 penalty per unit of λ, before any adaptive weight; 0 for a forced column.
    gamma, ridge_penalty
        The exponent of the adaptive weights (0 for none), and the penalty of the ridge fit that gives them.
    """

    rows: Observations
    likelihood: Likelihood
    is_linear: bool
    intercept: bool
    Xt: FloatArray
    scaling: Scaling
    blocks: tuple[TermBlock, ...]
    offset: FloatArray
    response_mean: float
    start_intercept: float
    column_term_index: IndexArray
    group_width: IndexArray
    l1_weight: FloatArray
    l1_ratio: float
    gamma: float
    ridge_penalty: float = 0.0

    @property
    def n_terms(self) -> int:
        """The number of terms."""
        return int(self.column_term_index[-1]) + 1

    @property
    def is_wide(self) -> bool:
        """Whether there are as many columns as rows, or more."""
        return len(self.Xt) >= len(self.rows.y)

    @property
    def uses_gram(self) -> bool:
        """Whether paths are solved from the Gram matrix, rather than from the rows."""
        return self.is_linear and not self.is_wide

    @property
    def cost(self) -> float:
        """The operation count of one path."""
        n_columns, n_rows = self.Xt.shape
        return estimate_lasso_path_cost(n_rows, n_columns, self.uses_gram)

    def normalize_weights(self, resample_weights: FloatArray | float) -> FloatArray:
        """Return the prior weights times `resample_weights`, scaled to sum to one."""
        w = self.rows.weights * resample_weights
        return w / w.sum()

    def select_rows(self, indices: IndexArray) -> Lasso:
        """Return a copy with the columns and likelihood of the rows at `indices`; `rows` is unchanged."""
        likelihood = self.likelihood._replace(
            **{name: getattr(self.likelihood, name)[indices] for name in ("y", "trials", "saturated")}
        )
        return replace(
            self, Xt=self.Xt.take(indices, axis=1), offset=self.offset[indices], likelihood=likelihood
        )

    @property
    def max_threads(self) -> int:
        """The number of threads past which there is no gain, or their copies of `Xt` use too much memory."""
        if self.cost < 2 * LASSO_PATH_OVERHEAD:
            return 1  # Such short paths would only contend for the GIL.
        return choose_thread_limit(self.Xt[:4].nbytes if self.uses_gram else self.Xt.nbytes)

    def compute_gradient_sd(self, scores: FloatArray) -> FloatArray:
        """Return the standard deviation of a redundant variable's gradient, for each row of `scores`."""
        squares = scores**2 if self.rows.counts is None else scores**2 / self.rows.counts
        return np.sqrt(np.maximum(squares.sum(axis=-1), 1e-300))

    def evaluate_loss(self, w: FloatArray, etas: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the deviances, the scores, and the curvatures at the last linear predictor.

        `w` has shape (n_rows,). `etas` and the scores have shape (n_predictors, n_rows).
        """
        deviances = np.empty(len(etas))
        scores = np.empty(etas.shape)
        curvature = np.empty(len(w))
        evaluate_linear_predictors(self.likelihood, w, etas, deviances, scores, curvature)
        return deviances, scores, curvature


def build_untuned_lasso(
    design: Design, forced: Iterable[int] = (), l1_ratio: float = 1.0, gamma: float = 0.0
) -> Lasso:
    """Return the problem with no ridge penalty chosen. `forced` lists the unpenalised terms."""
    rows = build_observations(design)
    family = design.family
    first_column = int(design.intercept)
    w = rows.weights / rows.weights.sum()
    Xt = np.ones((first_column + len(design.columns), len(w)))
    Xt[first_column:] = design.X[rows.source].T
    blocks = group_terms_into_blocks(design)
    scaling = scale_rows(Xt, w, design.intercept, blocks, Xt)

    widths = np.array([len(term.columns) for term in design.terms])
    column_term_index = np.r_[[-1] * first_column, np.repeat(np.arange(len(widths)), widths)].astype(np.intp)
    is_penalised = ~np.isin(column_term_index, [-1, *forced])
    group_width = np.where(is_penalised, widths[column_term_index], 1)
    if family.is_linear:
        # Subtracting the offset and the mean from the response keeps its digits in the residuals.
        response_mean = float(w @ (rows.y - rows.offset)) if design.intercept else 0.0
        y = rows.y - rows.offset - response_mean
        offset = np.zeros(len(w))
        start_intercept = 0.0
    else:
        response_mean = 0.0
        y = rows.y
        offset = rows.offset
        start_intercept = float(family.compute_start_intercept(rows, design.intercept))
    return Lasso(
        rows=rows,
        likelihood=family.create_likelihood(y),
        is_linear=family.is_linear,
        intercept=design.intercept,
        Xt=Xt,
        scaling=scaling,
        blocks=blocks,
        offset=offset,
        response_mean=response_mean,
        start_intercept=start_intercept,
        column_term_index=column_term_index,
        group_width=group_width,
        l1_weight=l1_ratio * np.sqrt(group_width) * is_penalised,
        l1_ratio=l1_ratio,
        gamma=gamma,
    )
