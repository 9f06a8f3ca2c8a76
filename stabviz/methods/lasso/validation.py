"""Cross-validation of the penalty, and the single fit that it leads to."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stabviz.exceptions import ConvergenceError
from stabviz.inputs.model import Design
from stabviz.inputs.observations import Observations
from stabviz.methods.lasso.path import Path, build_penalty_grid, fit_lasso_path
from stabviz.methods.lasso.problem import Lasso
from stabviz.methods.lasso.ridge import build_lasso
from stabviz.resampling import StreamId, choose_batch_size, create_generator, limit_blas_threads, run_batches
from stabviz.resampling.folds import assign_count_folds, assign_folds
from stabviz.utils.arrays import FloatArray

N_FOLDS = 10
RULES = ("min", "1se")


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The held-out mean deviance at each penalty, with its standard error; NaN where a fold's fit failed."""

    error: FloatArray
    std_error: FloatArray

    def find_index(self, rule: str) -> int:
        """Return the index of the minimum error, or for ``"1se"`` the first within one standard error."""
        best = int(np.nanargmin(self.error))
        tolerance = self.std_error[best] if rule == "1se" else 0.0
        return int(np.argmax(self.error <= self.error[best] + tolerance))


def compute_held_out_fractions(rows: Observations, seed: int, fold: int) -> FloatArray:
    """Return the fraction of each row that `fold` holds out. Folds are stratified, or whole clusters."""
    rng = create_generator(seed, StreamId.FOLDS)
    outcomes = rows.y > rows.y.min()
    if rows.clusters is not None:
        return (rng.permutation(rows.clusters.max() + 1)[rows.clusters] % N_FOLDS == fold).astype(float)
    if rows.counts is not None:
        # Equal fractions of every row would make each fold a replica of the rest, and reward overfitting.
        return assign_count_folds(rng, N_FOLDS, fold, rows.counts, outcomes) / rows.counts
    return (assign_folds(rng, N_FOLDS, len(rows.y), outcomes) == fold).astype(float)


def _compute_fold_errors(
    lasso: Lasso, penalties: FloatArray, seed: int, start: int, stop: int
) -> list[tuple[float, FloatArray]]:
    """Return the total held-out weight and the errors by penalty, for each fold that can be fitted."""
    folds = []
    for fold in range(start, stop):
        held_out_fractions = compute_held_out_fractions(lasso.rows, seed, fold)
        w = lasso.rows.weights * held_out_fractions
        if (
            w.any()
            and held_out_fractions.min() < 1
            and len((path := fit_lasso_path(lasso, penalties, 1 - held_out_fractions)).coefs)
        ):
            errors = np.full(len(penalties), np.nan)
            test_rows = np.flatnonzero(w)
            errors[: len(path.coefs)] = replace(path, lasso=lasso.select_rows(test_rows)).compute_deviances(
                w[test_rows] / w.sum()
            )
            folds.append((float(w.sum()), np.where(np.isinf(errors), np.nan, errors)))
    return folds


def cross_validate(
    lasso: Lasso, penalties: FloatArray, seed: int, n_jobs: int | None = 1, progress: bool | None = False
) -> CrossValidation:
    """Return the ten-fold cross-validation of a grid of penalties."""
    task = partial(_compute_fold_errors, lasso, penalties, seed)
    batch_size = choose_batch_size(lasso.cost, 1)
    batches = run_batches(
        task,
        N_FOLDS,
        batch_size=batch_size,
        n_jobs=n_jobs,
        progress=progress,
        label="Folds",
        max_threads=lasso.max_threads,
    )
    folds = [fold for batch in batches for fold in batch]
    sizes = np.array([fold[0] for fold in folds])
    errors = np.array([fold[1] for fold in folds])
    if len(folds) < 2 or np.isnan(errors).any(axis=0).all():
        raise ConvergenceError(
            "Cross-validation failed: too few folds could be fitted and scored. Give the penalty as a number."
        )
    mean = np.average(errors, axis=0, weights=sizes)
    variance = np.average((errors - mean) ** 2, axis=0, weights=sizes)
    return CrossValidation(mean, np.sqrt(variance / (len(folds) - 1)))


@dataclass(frozen=True, eq=False)
class LassoFit:
    """One solution, on the user's scale: the linear predictor is ``intercept + X @ coefficients + offset``.

    Attributes
    ----------
    coefficients
        One for each of ``Design.columns``.
    terms
        The indices in ``Design.terms`` of those selected. An interaction is centred on its parents,
        which can give them coefficients without their being selected.
    """

    penalty: float
    intercept: float
    coefficients: FloatArray
    terms: tuple[int, ...]


def extract_fit(path: Path, penalties: FloatArray, index: int) -> LassoFit:
    """Return one solution of a path."""
    path = replace(path, coefs=path.coefs[[index]])
    intercepts, columns, coefs = path.convert_to_user_scale()
    terms, inclusion_mask = path.compute_inclusion_mask()
    coefficients = np.zeros(len(path.l1_weight) - path.lasso.intercept)
    coefficients[columns] = coefs[0]
    selected = tuple(sorted(terms[inclusion_mask[0]].tolist()))
    return LassoFit(float(penalties[index]), float(intercepts[0]), coefficients, selected)


def fit_lasso(
    design: Design,
    penalty: float | str = "1se",
    *,
    forced: Iterable[int] = (),
    l1_ratio: float = 1.0,
    gamma: float = 0.0,
    seed: int = 0,
) -> LassoFit:
    """Return the `LassoFit` of a design's own data, with no resampling and on one thread.

    `penalty` is a positive number, used as it is, or ``"min"`` or ``"1se"``, which cross-validate the default
    grid on folds drawn from `seed`. `forced` holds term indices, and `gamma` is the adaptive exponent.
    The arguments are not checked here.
    """
    with limit_blas_threads():
        lasso = build_lasso(design, forced, l1_ratio, gamma)
        grid = build_penalty_grid(lasso, 100)
        if isinstance(penalty, str):
            penalty = grid[cross_validate(lasso, grid, seed).find_index(penalty)]
        penalties_to_fit = np.append(grid[grid > penalty], penalty)
        path = fit_lasso_path(lasso, penalties_to_fit)
        if len(path.coefs) < len(penalties_to_fit):
            raise ConvergenceError(f"The lasso did not converge at penalty {penalty:.3g}. Try a larger one.")
        return extract_fit(path, penalties_to_fit, -1)
