"""The leading unsupervised steps of a pipeline, and which of their outputs depend on each variable."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin
from sklearn.pipeline import make_pipeline

from stabviz.inputs.estimator_data import EstimatorData
from stabviz.inputs.estimator_parts import is_supervised
from stabviz.inputs.probing import find_dependent_outputs
from stabviz.inputs.tables import convert_to_table, find_differing_columns
from stabviz.resampling import StreamId, create_generator
from stabviz.sklearn_adapter.fitting import create_seeded_clone, list_steps, try_call
from stabviz.sklearn_adapter.metadata import build_transformer_keywords
from stabviz.utils.arrays import FloatArray, IndexArray
from stabviz.utils.formatting import format_names


def split_pipeline(estimator: Any, data: EstimatorData, seed: int) -> tuple[tuple[Any, ...], Any, Any]:
    """Split `estimator` before its first step that uses the response.

    Returns
    -------
    preprocessors
        Clones of the leading unsupervised steps, fitted to all rows.
    learner
        The remaining steps, as one estimator.
    preprocessed
        The output of `preprocessors` for ``data.X``.
    """
    steps = list_steps(estimator)
    preprocessors: list[Any] = []
    X = data.X
    while len(steps) > 1 and not is_supervised(steps[0]):
        # A third-party step need not declare that it uses the response, so it is fitted with and without.
        fit_without_y = _try_fit_step(steps[0], seed, X, None, data.weights)
        fit_with_y = _try_fit_step(steps[0], seed, X, data.y, data.weights)
        if fit_without_y is None or fit_with_y is None:
            break
        fitted_steps, output = fit_without_y
        if not _is_same_table(output, fit_with_y[1]):
            break
        if output.shape[0] != X.shape[0]:
            class_name = type(steps[0]).__name__
            raise ValueError(
                f"{class_name} does not return a row for each row of X. If it reads one column of text, put "
                f"it in a ColumnTransformer: make_column_transformer(({class_name}(), 'text'))."
            )
        preprocessors += fitted_steps
        steps = steps[1:]
        X = output
    return tuple(preprocessors), steps[0] if len(steps) == 1 else make_pipeline(*steps), X


def _try_fit_step(
    step: Any, seed: int, X: Any, y: Any, weights: FloatArray | None
) -> tuple[tuple[Any, ...], Any] | None:
    """Return the result of `fit_steps` for `step` alone, or None if the fit raises an error."""
    rng = create_generator(seed, StreamId.ESTIMATORS)
    return try_call(partial(fit_steps, [step], rng, X, y, weights)).value


def _is_same_table(first: Any, second: Any) -> bool:
    return first.shape == second.shape and not find_differing_columns(first, second).any()


def fit_steps(
    steps: Sequence[Any], rng: np.random.Generator, X: Any, y: Any = None, weights: FloatArray | None = None
) -> tuple[tuple[Any, ...], Any]:
    """Fit seeded clones of `steps` in sequence to a copy of `X`. Return the clones and the last output."""
    clones = tuple(create_seeded_clone(step, rng) for step in steps)
    X = X.copy()
    for step in clones:
        keywords = build_transformer_keywords(step, weights)
        if hasattr(step, "fit_transform"):
            X = convert_to_table(step.fit_transform(X, y, **keywords))
        else:
            X = convert_to_table(step.fit(X, y, **keywords).transform(X))
    return clones, X


def apply_steps(steps: Sequence[Any], X: Any) -> Any:
    """Return `X` transformed by each of the fitted `steps` in sequence."""
    for step in steps:
        X = convert_to_table(step.transform(X))
    return X


def count_dependent_outputs(steps: Sequence[Any], X: Any) -> IndexArray:
    """Return, for each column of `X`, the number of outputs of the fitted `steps` that depend on it."""
    if (source_columns := _find_source_columns(steps, X.shape[1])) is not None:
        return np.bincount(source_columns, minlength=X.shape[1])
    return find_dependent_outputs(partial(apply_steps, steps), X, np.arange(X.shape[1])[:, None]).sum(axis=1)


def build_dependency_matrix(steps: Sequence[Any], data: EstimatorData) -> sparse.csr_array:
    """Return a matrix of shape (n_variables, n_outputs), nonzero where an output depends on a variable.

    Raise `ValueError` if two variables determine the same outputs of `steps`, since a selector could then
    only keep both or neither.
    """
    if (source_columns := _find_source_columns(steps, data.X.shape[1])) is not None:
        columns = np.concatenate(data.terms)
        row_offsets = np.cumsum([0, *map(len, data.terms)])
        return sparse.csr_array((np.ones(len(columns)), columns, row_offsets))[:, source_columns]
    dependencies = find_dependent_outputs(partial(apply_steps, steps), data.X, data.terms)
    output_indices = np.split(dependencies.indices, dependencies.indptr[1:-1])
    names_by_outputs: dict[bytes, list[str]] = {}
    for name, outputs in zip(data.names, output_indices, strict=True):
        names_by_outputs.setdefault(outputs.tobytes(), []).append(name)
    if mixed := [names for outputs, names in names_by_outputs.items() if outputs and len(names) > 1]:
        raise ValueError(
            f"The pipeline mixes {format_names(mixed[0])} before it selects, so the selector keeps all of "
            "them or none. End the pipeline with a model, or make them one variable with groups=."
        )
    return dependencies


def _find_source_columns(steps: Sequence[Any], n_columns: int) -> IndexArray | None:
    """Return the input column of each output of `steps`, or None if a step mixes or splits columns."""
    source_columns = np.arange(n_columns)
    for step in steps:
        if hasattr(step, "get_support"):
            source_columns = source_columns[step.get_support()]
        elif not isinstance(step, OneToOneFeatureMixin):
            return None
    return source_columns
