"""Each variable's importance to an estimator on half-samples, with and without permuted copies of X.

A permuted copy is all of X with its rows reordered, so it preserves each variable's distribution and the
correlations among variables. It is the same in every half-sample, as a real noise variable is.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn import config_context

from stabviz.inputs.estimator_data import EstimatorData
from stabviz.inputs.estimator_parts import iter_parameters
from stabviz.inputs.tables import concatenate_columns, stack_permuted_copies, take_rows
from stabviz.methods.importance.preprocessing import (
    apply_steps,
    build_dependency_matrix,
    count_dependent_outputs,
    fit_steps,
    split_pipeline,
)
from stabviz.resampling import StreamId, create_generator, raise_if_cancelled
from stabviz.resampling.folds import assign_folds
from stabviz.sklearn_adapter.fitting import CallResult, fit_clone, list_steps, try_call
from stabviz.sklearn_adapter.metadata import is_builtin
from stabviz.utils.arrays import FloatArray, IndexArray

# A noise variable exceeds all of 19 others with probability 1/20.
_MIN_REDUNDANT_VARIABLES = 19
_CELLS_PER_PREDICTION = 2**21
# A permutation of this many rows has a negligible fraction of fixed points.
_MIN_CHUNK_ROWS = 1_000
_COLUMN_PARAMETERS = (
    "transformers",
    "monotonic_cst",
    "interaction_cst",
    "categorical_features",
    "categories",
)

type Scorer = Callable[..., float]


class BlockLayout(NamedTuple):
    """The input of one fit: copies of the preprocessed X, each in its own row order, joined by column.

    Attributes
    ----------
    row_orders : int arrays, shape (n_rows,)
        The row order of each block, from left to right.
    block_indices : int array, shape (n_blocks,)
        The index of the block of each copy, in the order of the results. The unpermuted X, if any, is first.
    """

    row_orders: tuple[IndexArray, ...]
    block_indices: IndexArray


@dataclass(frozen=True, eq=False)
class PermutationTask:
    """An estimator, split at its first supervised step, with the data on which to measure importances.

    Attributes
    ----------
    preprocessors
        The leading unsupervised steps, fitted to all rows. A selector, which has no test rows, uses them as
        they are; for a model, each half-sample refits them.
    learner
        The remaining steps, which each half-sample fits.
    preprocessed
        The output of `preprocessors` for all rows.
    dependencies : sparse array, shape (n_variables, n_preprocessed_columns), or None
        For a selector, nonzero where a preprocessed column depends on a variable. None for a model.
    column_counts : int array, shape (n_variables,)
        For a selector, the number of preprocessed columns through which it can keep each variable.
        All ones for a model.
    layouts
        The fits of each half-sample: the unpermuted X alone, and then those with permuted copies.
    copies_added
        Whether the copies are appended to the real columns. A learner that picks its columns by name or
        index would drop them, so it is fitted to each copy separately.
    scorer
        A scikit-learn scorer, or None for R² (the Brier skill score, in classification).
    """

    data: EstimatorData
    preprocessors: tuple[Any, ...]
    learner: Any
    preprocessed: Any
    dependencies: sparse.csr_array | None
    column_counts: IndexArray
    layouts: tuple[BlockLayout, ...]
    copies_added: bool
    is_classification: bool
    scorer: Scorer | None
    seed: int

    def run_batch(self, start: int, stop: int) -> list[CallResult[FloatArray]]:
        """Return the importances, or the error, of each half-sample in ``start:stop``."""
        return [try_call(partial(self._measure_half_sample, index)) for index in range(start, stop)]

    def _measure_half_sample(self, index: int) -> FloatArray:
        """Return importances of shape (2 + n_copies, n_variables).

        Row 0 is for the real variables fitted alone, row 1 for them fitted with the copies, and each further
        row for one copy. If no fit has both, row 1 repeats row 0.
        """
        data = self.data
        strata = data.y if self.is_classification else None
        folds = assign_folds(
            create_generator(self.seed, StreamId.FOLDS, index // 2), 2, len(data.y), strata, data.clusters
        )
        train = np.flatnonzero(folds == index % 2)
        test = np.flatnonzero(folds != index % 2)
        rng = create_generator(self.seed, StreamId.ESTIMATORS, index + 1)
        needs_refit = self.preprocessors and self.dependencies is None
        task = self._refit_preprocessors(train, rng) if needs_refit else self
        importances = [task._measure_layout(task.layouts[0], train, test, rng)]
        with config_context(skip_parameter_validation=True):  # The first fit validated the same parameters.
            importances += [task._measure_layout(layout, train, test, rng) for layout in task.layouts[1:]]
        return np.concatenate(importances if self.copies_added else [importances[0], *importances])

    def _refit_preprocessors(self, train: IndexArray, rng: np.random.Generator) -> PermutationTask:
        """Return a copy of the task whose preprocessors are fitted to the rows `train` only."""
        weights = None if self.data.weights is None else self.data.weights[train]
        preprocessors, _ = fit_steps(self.preprocessors, rng, take_rows(self.data.X, train), weights=weights)
        preprocessed = apply_steps(preprocessors, self.data.X.copy())
        return replace(self, preprocessors=preprocessors, preprocessed=preprocessed)

    def _measure_layout(
        self, layout: BlockLayout, train: IndexArray, test: IndexArray, rng: np.random.Generator
    ) -> FloatArray:
        """Fit the learner to the rows `train` of `layout`, and return importances by copy and variable."""
        data = self.data
        X = concatenate_columns([take_rows(self.preprocessed, order[train]) for order in layout.row_orders])
        weights = None if data.weights is None else data.weights[train]
        clusters = None if data.clusters is None else data.clusters[train]
        model = fit_clone(self.learner, rng, X, data.y[train], weights, clusters)
        if self.dependencies is None:
            del X
            decreases = self._compute_score_decreases(
                model, layout.row_orders, test, rng.permutation(len(test))
            )
            return decreases[layout.block_indices]
        output_counts = count_dependent_outputs(list_steps(model), X).reshape(len(layout.row_orders), -1)
        return (self.dependencies @ output_counts.T > 0).T[layout.block_indices].astype(float)

    def _compute_score_decreases(
        self, model: Any, row_orders: Sequence[IndexArray], test: IndexArray, permutation: IndexArray
    ) -> FloatArray:
        """Return the decrease in the test score when each variable is permuted, by block and variable.

        The default score is a sum over rows, so a large test set is scored in random chunks that fit the
        CPU cache, and variables are permuted within each chunk.

        Parameters
        ----------
        row_orders : int arrays, shape (n_rows,)
            The row order of each block of the input of `model`.
        test : int array, shape (n_test,)
            The indices of the test rows.
        permutation : int array, shape (n_test,)
            A random permutation of ``range(n_test)``.
        """
        n_columns = max(len(row_orders) * self.preprocessed.shape[1], self.data.X.shape[1])
        chunk_size = len(test)
        if self.scorer is None:
            chunk_size = max(_CELLS_PER_PREDICTION // n_columns, _MIN_CHUNK_ROWS)
        original_score = np.zeros(1)
        permuted_scores = np.zeros((len(row_orders), len(self.data.terms)))
        for chunk in np.array_split(permutation, math.ceil(len(test) / chunk_size)):
            rows = np.sort(chunk)
            original, permuted = self._score_chunk(
                model, row_orders, test[rows], rows.searchsorted(chunk), n_columns
            )
            original_score += original
            permuted_scores += permuted
        decreases = original_score - permuted_scores
        if not np.isfinite(decreases).all():
            raise ValueError("The held-out score is missing or infinite.")
        # A variable that the model ignores must get an importance of exactly 0, not rounding error.
        decreases[np.isclose(original_score, permuted_scores, rtol=1e-11, atol=0)] = 0.0
        return (
            decreases / self._compute_total_sum_of_squares(model, test) if self.scorer is None else decreases
        )

    def _score_chunk(
        self,
        model: Any,
        row_orders: Sequence[IndexArray],
        test: IndexArray,
        permutation: IndexArray,
        n_columns: int,
    ) -> tuple[FloatArray, FloatArray]:
        """Return the score of the rows `test`, and their scores with each variable of each block permuted.

        The shapes are (1,) and (n_blocks, n_variables). The permuted inputs of several variables are stacked
        for one prediction, as many as `n_columns`, the width of an input, allows.
        """
        data = self.data
        blocks = [take_rows(self.preprocessed, order[test]) for order in row_orders]
        original_score = self._score_stack(model, concatenate_columns(blocks), test)
        batch_size = max(_CELLS_PER_PREDICTION // (len(test) * n_columns), 1)
        scores = np.empty((len(row_orders), len(data.terms)))
        for block_index, order in enumerate(row_orders):
            X = take_rows(data.X, order[test])
            for start in range(0, len(data.terms), batch_size):
                raise_if_cancelled()
                terms = data.terms[start : start + batch_size]
                tiled_rows = np.tile(np.arange(len(test)), len(terms))
                permuted_block = apply_steps(self.preprocessors, stack_permuted_copies(X, terms, permutation))
                stack = [
                    permuted_block if index == block_index else take_rows(block, tiled_rows)
                    for index, block in enumerate(blocks)
                ]
                scores[block_index, start : start + batch_size] = self._score_stack(
                    model, concatenate_columns(stack), test
                )
        return original_score, scores

    def _score_stack(self, model: Any, stack: Any, test: IndexArray) -> FloatArray:
        """Score each copy of the rows `test` in `stack`; by default, as minus its sum of squared errors."""
        y = self.data.y[test]
        weights = self.data.weights
        if self.scorer is not None:
            rows_by_copy = np.arange(stack.shape[0]).reshape(-1, len(test))
            keywords = {} if weights is None else {"sample_weight": weights[test]}
            return np.array(
                [self.scorer(model, take_rows(stack, rows), y, **keywords) for rows in rows_by_copy]
            )
        observed = self._encode_response(model, y)
        if self.is_classification and hasattr(model, "predict_proba"):
            predicted = model.predict_proba(stack)
        else:
            predicted = self._encode_response(model, model.predict(stack))
        # Not sklearn.metrics: its input validation, even in one multi-output call for the whole stack, adds
        # 18% or more to the CPU time of a ridge regression's half-samples on the diabetes data.
        errors = ((np.asarray(predicted, float).reshape(-1, *observed.shape) - observed) ** 2).sum(axis=2)
        return -(errors if weights is None else errors * weights[test]).sum(axis=1)

    def _compute_total_sum_of_squares(self, model: Any, test: IndexArray) -> float:
        """Return the denominator of R²: the response's variance in all rows, times the weight of `test`."""
        observed = self._encode_response(model, self.data.y)
        weights = self.data.weights
        squared_deviations = (observed - np.average(observed, axis=0, weights=weights)) ** 2
        variance = np.average(squared_deviations, axis=0, weights=weights).sum()
        return float(variance * (len(test) if weights is None else weights[test].sum()))

    def _encode_response(self, model: Any, y: ArrayLike) -> NDArray[np.float64]:
        """Return `y` as one column, or in classification as an indicator column for each class."""
        column = np.asarray(y).reshape(-1, 1)
        return column == model.classes_ if self.is_classification else column


def _supports_added_columns(learner: Any) -> bool:
    """Return whether `learner` treats appended columns like the original ones."""
    if any(map(_is_custom_transformer, learner.get_params().values())):
        return False
    return not any(_is_column_reference(name, value) for name, value in iter_parameters(learner))


def _is_column_reference(name: str, value: Any) -> bool:
    """Return whether the parameter `name` identifies input columns, by name or by index."""
    if name == "force_in":
        return value is not None and len(value) > 0
    return name in _COLUMN_PARAMETERS and not (value is None or isinstance(value, str))


def _is_custom_transformer(part: Any) -> bool:
    """Return whether `part` is a transformer with third-party code, which may index any of its columns."""
    if not hasattr(part, "transform") or hasattr(part, "get_support"):
        return False
    return hasattr(part, "func") or not is_builtin(part)


def _draw_row_order(rng: np.random.Generator, n_rows: int, clusters: IndexArray | None) -> IndexArray:
    """Return a random permutation of the rows that keeps clusters together, as far as their sizes allow."""
    if clusters is None:
        return rng.permutation(n_rows)
    order = np.empty(n_rows, np.intp)
    permuted_clusters = rng.permutation(clusters.max() + 1)[clusters]
    order[np.argsort(clusters, kind="stable")] = np.argsort(permuted_clusters, kind="stable")
    return order


def create_permutation_task(
    estimator: Any,
    data: EstimatorData,
    *,
    is_classification: bool,
    scorer: Scorer | None,
    redundant: bool,
    seed: int,
) -> PermutationTask:
    """Return the task for `estimator`. With `redundant`, it has enough copies for a test at the 5% level."""
    preprocessors, learner, preprocessed = split_pipeline(estimator, data, seed)
    if is_selector(estimator):
        dependencies = build_dependency_matrix(preprocessors, data)
        column_counts = np.maximum(dependencies.sum(axis=1), 1).astype(np.intp)
    else:
        dependencies = None
        column_counts = np.ones(len(data.terms), np.intp)
    if hasattr(learner, "score_func") and not hasattr(preprocessed, "tocsr"):
        # A univariate selector needs no column names, and validating a frame would dominate its time.
        preprocessed = np.asarray(preprocessed)
    n_copies = (
        math.ceil(_MIN_REDUNDANT_VARIABLES * column_counts.max() / column_counts.sum()) if redundant else 0
    )
    rng = create_generator(seed, StreamId.PERMUTATIONS)
    identity = np.arange(len(data.y))
    row_orders = [_draw_row_order(rng, len(identity), data.clusters) for _ in range(n_copies)]
    copies_added = _supports_added_columns(learner)
    layouts = [BlockLayout((identity,), np.zeros(1, np.intp))]
    if copies_added and redundant:
        layouts.append(_shuffle_blocks([identity, *row_orders], rng))
    else:
        layouts += [_shuffle_blocks([order], rng) for order in row_orders]
    return PermutationTask(
        data=data,
        preprocessors=preprocessors,
        learner=learner,
        preprocessed=preprocessed,
        dependencies=dependencies,
        column_counts=column_counts,
        layouts=tuple(layouts),
        copies_added=copies_added,
        is_classification=is_classification,
        scorer=scorer,
        seed=seed,
    )


def _shuffle_blocks(row_orders: Sequence[IndexArray], rng: np.random.Generator) -> BlockLayout:
    """Return a layout with the blocks in random order, since some learners break ties by column index."""
    block_indices = rng.permutation(len(row_orders))
    return BlockLayout(tuple(row_orders[index] for index in np.argsort(block_indices)), block_indices)


def is_selector(estimator: Any) -> bool:
    """Return whether `estimator` ends in a feature selector, whose importance is a selection frequency."""
    return hasattr(list_steps(estimator)[-1], "get_support")
