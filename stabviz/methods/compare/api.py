"""`compare`: which method predicts best, with selection repeated inside each fold."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from stabviz import inputs
from stabviz.exceptions import ApproximateSearchWarning, warn
from stabviz.fitting.metrics import compute_metrics, get_metric_names
from stabviz.methods.compare.candidates import Candidate, Split, read_candidates
from stabviz.methods.compare.folds import Folds, create_folds
from stabviz.methods.compare.result import CompareResult
from stabviz.resampling import (
    Seed,
    StreamId,
    check_parallel_options,
    create_generator,
    resolve_seed,
    run_batches,
)
from stabviz.results.disclosure import MIN_ROW_COUNT
from stabviz.results.summary import Diagnostics
from stabviz.sklearn_adapter.fitting import (
    CallResult,
    build_failure_messages,
    build_warning_messages,
    collect_values,
    try_call,
)
from stabviz.sklearn_adapter.metadata import bind_sklearn_config
from stabviz.utils.process_state import preserve_warning_filters


@preserve_warning_filters
def compare(
    model: Any,
    data: Any = None,
    y: Any = None,
    *,
    family: Any = None,
    candidates: Mapping[str, Any] | None = None,
    cv: Any = None,
    n_repeats: int | None = None,
    clusters: Any = None,
    rng: Seed = None,
    n_jobs: int | None = -1,
    progress: bool | None = None,
) -> CompareResult:
    """Score ways of building a model by repeated cross-validation, on the same folds.

    Each candidate sees only a fold's training rows, so its selection and tuning are scored along with its
    fit. A candidate that fails is named in a warning, with its own error, and the others still run.

    Parameters
    ----------
    model, data, y, family
        A statsmodels model or fit; a formula and a data frame; a scikit-learn linear estimator or pipeline
        with X and y; or a `Design`. See `stabviz.design`. It gives the terms, family, weights and offset.
    candidates
        Names, each with a list of terms, a `SelectionRegressor` or `SelectionClassifier`, or any
        scikit-learn estimator. An estimator is cloned and given the design's columns; a pipeline is given
        the data frame's own if it encodes them, or if `model` is a pipeline too. By default, a standard set
        that runs from no terms, through subsets and the lasso, to a forest and boosting.
    cv
        The number of folds, 5 by default. They keep clusters whole and stratify a binary response. Or a
        scikit-learn splitter, or pairs of training and held-out row indices, used as they are.
    n_repeats
        How many times to repeat the random assignment to folds, 3 by default.
    clusters
        A label for each row, or a column's name.
    rng
        A seed or numpy Generator. It also seeds every ``random_state`` that is None, on the clones.
    n_jobs
        How many cores to use; -1 is all. It never changes a result.
    progress
        Whether to show a progress bar. By default one appears after two seconds.

    Returns
    -------
    CompareResult

    References
    ----------
    Ambroise and McLachlan (2002), Selection bias in gene extraction. Nadeau and Bengio (2003), Inference
    for the generalization error.

    Examples
    --------
    >>> import stabviz
    >>> candidates = {"two terms": ["age", "bmi"], "BIC": stabviz.SelectionRegressor()}
    >>> result = stabviz.compare("progression ~ .", stabviz.datasets.diabetes(), candidates=candidates, rng=1)
    >>> result.best
    'BIC'
    >>> chart = result.plot()
    """
    seed = resolve_seed(rng)
    check_parallel_options(n_jobs, progress)
    with inputs.open_design(model, data, y, family=family, clusters=clusters) as design:
        named_candidates = read_candidates(candidates, design)
        folds = create_folds(design, cv, n_repeats, seed)
    run_fold = bind_sklearn_config(_CrossValidationTask(folds, tuple(named_candidates.values())).run_fold)
    batches = run_batches(
        run_fold, len(folds), batch_size=1, n_jobs=n_jobs, progress=progress, label="Folds", holds_gil=True
    )
    n_train, n_held_out, results_by_fold = zip(*batches, strict=True)
    results_by_candidate = dict(
        zip(
            (f"Candidate {name!r}" for name in named_candidates),
            zip(*results_by_fold, strict=True),
            strict=True,
        )
    )
    if all(result.error is not None for fold in results_by_fold for result in fold):
        with design.missing_rows.explain_errors():
            collect_values(*next(iter(results_by_candidate.items())), "folds")
    warnings = tuple(design.missing_rows.build_warnings()) + tuple(
        message
        for name, results in results_by_candidate.items()
        for build_messages in (build_failure_messages, build_warning_messages)
        for message in build_messages(name, results, "folds")
    )
    for message in warnings:
        warn(message)
    missing_scores = [np.nan] * (len(get_metric_names(design.family)) + 1)
    values = np.array([[result.value or missing_scores for result in fold] for fold in results_by_fold])
    is_failed = np.array([[result.error is not None for result in fold] for fold in results_by_fold])
    is_approximate = any(
        issubclass(message.category, ApproximateSearchWarning)
        for fold in results_by_fold
        for result in fold
        for message in result.warnings
    )
    diagnostics = Diagnostics(
        n_obs=design.n_obs,
        n_dropped=design.n_dropped,
        seed=seed,
        n_resamples=len(folds),
        n_failed=int(is_failed.sum()),
        exact=not is_approximate,
        warnings=warnings,
    )
    return CompareResult(
        design,
        tuple(named_candidates),
        diagnostics,
        folds.label,
        values[..., :-1],
        values[..., -1],
        is_failed,
        float(np.mean(np.divide(n_held_out, n_train))),
        max(n_held_out) == 1,
        tuple(folds.get_held_out_rows(index)[:MIN_ROW_COUNT].copy() for index in range(len(folds))),
    )


@dataclass(frozen=True, eq=False)
class _CrossValidationTask:
    """Fits and scores every candidate on one fold at a time, possibly in a worker process."""

    folds: Folds
    candidates: tuple[Candidate, ...]

    def run_fold(self, index: int, _: int) -> tuple[float, float, list[CallResult[list[float]]]]:
        """Return a fold's training and held-out sizes, and each candidate's metrics and term count."""
        folds = self.folds
        train_counts, test_counts = folds.compute_counts(index)
        split = Split(
            folds.build_subset_design(train_counts),
            folds.build_subset_design(test_counts),
            folds.source_rows[train_counts > 0],
            folds.source_rows[test_counts > 0],
        )
        results = [
            try_call(partial(self._score_candidate, candidate, split, index)) for candidate in self.candidates
        ]
        return train_counts.sum(), test_counts.sum(), results

    def _score_candidate(self, candidate: Candidate, split: Split, index: int) -> list[float]:
        """Return the candidate's held-out metrics on fold `index`, followed by its number of terms."""
        # Every candidate gets the same random stream, so that adding one changes no other's scores.
        mean, n_terms = candidate.fit_predict(
            split, create_generator(self.folds.seed, StreamId.ESTIMATORS, index)
        )
        if not np.isfinite(mean).all():
            raise ValueError("Some of its predictions are missing or infinite.")
        test = split.test
        weights = test.weights if test.frequencies is None else test.weights * test.frequencies
        return [*compute_metrics(test.family, test.y, mean, weights), n_terms]
