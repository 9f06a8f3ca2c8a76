"""`importance`: permutation importance and a noise baseline for any scikit-learn estimator."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.base import is_classifier
lazy from sklearn.metrics import get_scorer

from stabviz import inputs
from stabviz.exceptions import warn
from stabviz.inputs.estimator_data import EstimatorData, Groups, build_estimator_data, read_estimator_data
from stabviz.inputs.frames import check_finite, convert_to_frame, is_numeric_dtype
from stabviz.inputs.model import Design
from stabviz.methods.importance.result import ImportanceResult, ImportanceSettings
from stabviz.resampling import (
    MAX_RESAMPLES,
    Seed,
    check_parallel_options,
    limit_blas_threads,
    resolve_seed,
    run_batches,
)
from stabviz.results.summary import Diagnostics
from stabviz.sklearn_adapter.fitting import (
    build_failure_messages,
    build_warning_messages,
    check_estimator_instance,
    collect_values,
    format_estimator_name,
    is_predictor,
    list_steps,
    resolve_forced_terms,
)
from stabviz.sklearn_adapter.leakage import check_refittable
from stabviz.sklearn_adapter.metadata import bind_sklearn_config, check_groups_available, check_weight_support
from stabviz.utils.formatting import format_names
from stabviz.utils.process_state import preserve_warning_filters
from stabviz.utils.validation import check_count, check_flag
lazy from stabviz.methods.importance.permutation import Scorer, create_permutation_task, is_selector

_MIN_SAMPLING_UNITS = 4
_CLASSIFICATION_SCORE_FUNCTIONS = ("f_classif", "chi2", "mutual_info_classif")


@preserve_warning_filters
def importance(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    scoring: Any = None,
    sample_weight: Any = None,
    groups: Groups = None,
    clusters: Any = None,
    redundant: bool = True,
    n_resamples: int = 50,
    rng: Seed = None,
    n_jobs: int | None = -1,
    progress: bool | None = None,
) -> ImportanceResult:
    """Measure how much an estimator relies on each variable, over half-samples and against noise.

    A clone is fitted to half of the rows. A variable's importance is the decrease in the score on the
    other half when that variable is permuted; for a selector, it is the selection frequency. Separate
    fits add permuted copies of the variables, after the preprocessing and before the first supervised
    step. A variable is above the baseline if its importance in those fits exceeds 95% of the copies'.

    Parameters
    ----------
    estimator
        A scikit-learn model, selector or pipeline, fitted or not. It is never changed. No step of a
        model is fitted to the rows that score it.
    X, y
        What the estimator is fitted to; `y` may name a column of `X`. Or a `Design` as `X`, and no `y`.
    scoring
        A scikit-learn scorer or its name. By default R²; for a classifier, the R² of its probabilities,
        which is the Brier skill score.
    sample_weight
        Weights for the fits and the scores, or a column's name.
    groups
        Columns to permute together as one variable, such as ``{"region": ["north", "south"]}``.
    clusters
        A label for each row, or a column's name. No cluster is split between the halves, and an inner
        group splitter gets them as its ``groups``.
    redundant
        Whether to make the fits with permuted copies, and compare each variable with them.
    n_resamples
        The number of half-samples. They are drawn in complementary pairs, stratified for a classifier.
    rng
        A seed or numpy Generator. It also seeds every ``random_state`` that is None, on the clones.
    n_jobs
        The number of cores to use; -1 is all. It never changes a result.
    progress
        Whether to show a progress bar. By default one appears after two seconds.

    Returns
    -------
    ImportanceResult

    References
    ----------
    Breiman (2001), Random forests. Kursa and Rudnicki (2010), Feature selection with the Boruta package.
    Shah and Samworth (2013), Variable selection with error control.

    Examples
    --------
    >>> import stabviz
    >>> from sklearn.linear_model import Ridge
    >>> result = stabviz.importance(Ridge(), stabviz.datasets.diabetes(), "progression", rng=1)
    >>> table = result.table().set_index("term")
    >>> table.above_baseline[["bmi", "age"]].tolist()
    [True, False]
    >>> chart = result.plot()
    """
    check_estimator_instance("estimator", estimator)
    check_refittable("estimator", estimator)
    redundant = check_flag("redundant", redundant)
    seed = resolve_seed(rng)
    n_resamples = check_count("n_resamples", n_resamples, minimum=2, maximum=MAX_RESAMPLES)
    check_parallel_options(n_jobs, progress)
    if isinstance(X, Design):
        if any(value is not None for value in (y, sample_weight, groups)):
            raise ValueError("X is a Design, which already defines y, sample_weight and groups; omit them.")
        data = build_estimator_data(inputs.design(X, clusters=clusters))
        if (resolved := resolve_forced_terms(estimator, X)) is not None:
            estimator = resolved
            data = replace(data, X=pd.DataFrame(data.X, columns=list(X.columns)))
    else:
        data = read_estimator_data(X, y, sample_weight, clusters, groups)

    name = format_estimator_name(estimator)
    is_classification = _is_classification(estimator, data)
    _check_data(estimator, data, is_classification)
    scorer = _resolve_scorer(estimator, scoring)
    with limit_blas_threads():
        task = create_permutation_task(
            estimator,
            data,
            is_classification=is_classification,
            scorer=scorer,
            redundant=redundant,
            seed=seed,
        )
    batches = run_batches(
        bind_sklearn_config(task.run_batch),
        n_resamples,
        batch_size=1,
        n_jobs=n_jobs,
        progress=progress,
        holds_gil=True,
    )
    results = [result for batch in batches for result in batch]
    if all(result.error is not None for result in results):
        _raise_for_invalid_columns(data, results[0].error)
    importances = np.array(collect_values(name, results, "half-samples"))
    warnings: tuple[str, ...] = (
        *build_failure_messages(name, results, "half-samples"),
        *build_warning_messages(name, results, "half-samples"),
    )
    if isinstance(X, Design):
        warnings = (*X.missing_rows.build_warnings(), *warnings)
    for message in warnings:
        warn(message)
    score_name = None if is_selector(estimator) else _get_score_name(scoring, is_classification)
    settings = ImportanceSettings(name, score_name, redundant, task.copies_added)
    diagnostics = Diagnostics(
        n_obs=len(data.y),
        n_dropped=data.n_dropped,
        seed=seed,
        n_resamples=n_resamples,
        n_failed=n_resamples - len(importances),
        warnings=warnings,
    )
    source = X if isinstance(X, Design) else data
    return ImportanceResult(
        data.names, data.response, settings, diagnostics, importances, task.column_counts, source
    )


def _is_classification(estimator: Any, data: EstimatorData) -> bool:
    """Return whether the response is treated as classes. A selector accepts both, so the response decides."""
    if is_selector(estimator):
        return data.y.dtype.kind not in "iuf" or len(np.unique(data.y)) == 2
    return is_classifier(list_steps(estimator)[-1])


def _check_data(estimator: Any, data: EstimatorData, is_classification: bool) -> None:
    """Raise `ValueError` if `estimator` cannot be fitted to half-samples of `data`."""
    n_units = len(data.y) if data.clusters is None else data.clusters.max() + 1
    if n_units < _MIN_SAMPLING_UNITS:
        units = "rows" if data.clusters is None else "clusters"
        raise ValueError(f"Half-samples need at least {_MIN_SAMPLING_UNITS} {units}; there are {n_units}.")
    if (data.y == data.y[0]).all():
        raise ValueError(f"The response is {data.y[0]} in every row, so there is nothing to explain.")
    if not is_classification and data.y.dtype.kind not in "biuf":
        raise ValueError(
            f"The response contains labels such as {str(data.y[0])!r}, "
            f"but {format_estimator_name(estimator)} is "
            "not a classifier. Use a classifier, or convert the response to numbers."
        )
    if data.weights is not None:
        check_weight_support(estimator)
    check_groups_available(estimator, data.clusters)
    last_step = list_steps(estimator)[-1]
    function_name = getattr(getattr(last_step, "score_func", None), "__name__", None)
    if function_name in _CLASSIFICATION_SCORE_FUNCTIONS and not is_classification:
        n_distinct = len(np.unique(data.y))
        if n_distinct > max(20, len(data.y) / 4):
            raise ValueError(
                f"{type(last_step).__name__} has score_func={function_name}, which would treat each of the "
                f"response's {n_distinct:,} values as a class. Pass f_regression or mutual_info_regression."
            )


def _raise_for_invalid_columns(data: EstimatorData, error: Exception | None) -> None:
    """If `error` is about non-finite values or text in X, raise a `ValueError` that names the columns.

    scikit-learn and NumPy name no column, and raise a plain ValueError that only its text identifies.
    """
    frame = convert_to_frame(data.X) if not hasattr(data.X, "tocsr") else pd.DataFrame()
    if "contains NaN" in str(error) or "contains infinity" in str(error):
        check_finite(frame.columns, np.where(frame.isna() | frame.isin([np.inf, -np.inf]), np.nan, 0.0))
    text_columns = [name for name, dtype in frame.dtypes.items() if not is_numeric_dtype(dtype)]
    if text_columns and "could not convert string to float" in str(error):
        raise ValueError(
            f"The estimator requires numeric input ({error}). X has text in {format_names(text_columns)}: "
            "put an encoder such as OneHotEncoder before it, in a ColumnTransformer."
        ) from error


def _resolve_scorer(estimator: Any, scoring: Any) -> Scorer | None:
    """Check that `estimator` can be measured with `scoring`. Return the scorer, or None for the default."""
    if is_selector(estimator):
        if scoring is not None:
            raise ValueError(
                f"scoring must be None for a selector, which makes no predictions; got {scoring!r}."
            )
    elif not is_predictor(estimator):
        raise TypeError(
            f"{format_estimator_name(estimator)} neither predicts nor selects. Put it in a pipeline "
            f"before a model."
        )
    return get_scorer(scoring)


def _get_score_name(scoring: Any, is_classification: bool) -> str:
    if scoring is None:
        return "Brier skill" if is_classification else "R²"
    return scoring if isinstance(scoring, str) else "score"
