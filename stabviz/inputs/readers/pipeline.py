"""Tracing the user's columns through the steps of a scikit-learn pipeline."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.base import clone
lazy from sklearn.feature_selection import SelectorMixin, VarianceThreshold
lazy from sklearn.utils import get_tags

from stabviz.exceptions import UnsupportedModelError
from stabviz.inputs.encoding import Columns, Encoder
from stabviz.inputs.estimator_parts import is_supervised, iter_captured_estimators, iter_parts
from stabviz.inputs.frames import (
    check_factor,
    check_finite,
    is_numeric_dtype,
)
from stabviz.inputs.limits import check_size
from stabviz.inputs.pickling import UserObject
from stabviz.inputs.probing import find_dependent_outputs
from stabviz.inputs.readers.pipeline_builder import (
    PipelineBuilder,
    choose_fill_values,
    convert_output,
    prepare_input,
)
from stabviz.inputs.sklearn_internals import copy_without_feature_names, is_non_finite_error, select_columns
from stabviz.inputs.tables import convert_to_table
from stabviz.inputs.terms import Monomial, RawTerm


@dataclass(frozen=True)
class _Part:
    """A variable, or with a `suffix` one column of its factor or spline."""

    variable: str
    suffix: str = ""
    is_level: bool = False


# Every intermediate column is a product of parts; the empty product is the constant.
Feature = tuple[_Part, ...]


def read_pipeline(
    steps: Sequence[Any], frame: pd.DataFrame, labels: Sequence[Any] | None
) -> tuple[Columns, list[str], list[RawTerm], Encoder]:
    """Fit copies of the steps, and return the columns that they make, their names, terms and encoder.

    The steps get the data under the user's own `labels`; if those are None, as an array.
    """
    inputs = list(frame.columns)
    data = prepare_input(frame[inputs], labels)
    fitted = [clone(step) for step in steps]
    features: list[Feature] = [(_Part(name),) for name in inputs]
    for step in fitted:
        _check_step(step, data)
        try:
            transformed = step.fit_transform(data)
        except ValueError as error:
            if is_non_finite_error(error):
                check_finite(inputs, np.where(frame.isna() | frame.isin([np.inf, -np.inf]), np.nan, 0.0))
            raise
        features = _trace_step(step, features, data.tocsr() if hasattr(data, "tocsr") else data)
        data = transformed
    factors = {part.variable for feature in features for part in feature if part.is_level}
    for name in factors.intersection(inputs):
        check_factor(name, frame[name], is_declared=is_numeric_dtype(frame[name].dtype))
    text_factors = [name for name in inputs if name in factors and not is_numeric_dtype(frame[name].dtype)]
    levels = {name: frame[name].dropna().unique().tolist() for name in text_factors}
    names = _build_unique_names(features)
    input_set = set(inputs)
    variables = [{part.variable for part in feature} for feature in features]
    column_inputs = [
        sorted(feature_variables) if feature_variables <= input_set else inputs
        for feature_variables in variables
    ]
    used = set().union(*column_inputs)
    builder = PipelineBuilder(
        steps=UserObject(fitted),
        inputs=inputs,
        labels=labels,
        column_names=names,
        column_inputs=column_inputs,
        levels=levels,
        fill_values={name: choose_fill_values(frame[name], name in factors, name in used) for name in inputs},
    )
    encoder = Encoder([(builder, index) for index in range(len(names))], inputs)
    return convert_output(data, names), names, _group_terms(features, inputs), encoder


def _build_unique_names(features: list[Feature]) -> list[str]:
    """Return the column names. Two branches may output the same feature, so repeats are numbered."""
    counts: Counter[str] = Counter()
    names = []
    for feature in features:
        name = _format_feature(feature, with_suffix=True)
        counts[name] += 1
        names.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return names


def _check_step(step: Any, data: Any) -> None:
    for part in iter_parts(step):
        learners = [part] if _is_supervised_transformer(part) else []
        learners += filter(is_supervised, iter_captured_estimators(part))
        if learners:
            raise UnsupportedModelError(
                f"The pipeline's {type(learners[0]).__name__} learns from y, and would do so once instead "
                "of in every resample. Remove that step; stabviz.importance takes selectors."
            )
    if type(step).__name__ == "PolynomialFeatures":
        n_rows, n_columns = data.shape
        degree = int(np.max(step.degree))
        check_size(n_rows, math.comb(n_columns + (0 if step.interaction_only else degree), degree))


def _is_supervised_transformer(part: Any) -> bool:
    if not (hasattr(part, "transform") and hasattr(part, "__sklearn_tags__")):
        return False
    is_selector = isinstance(part, SelectorMixin) and not isinstance(part, VarianceThreshold)
    return is_selector or get_tags(part).target_tags.required


def _trace_step(step: Any, features: list[Feature], sample: Any) -> list[Feature]:
    """Return the features that a fitted step makes of these, given its input rows."""
    if step is None or isinstance(step, str):
        return [] if step == "drop" else features
    if hasattr(step, "steps"):
        for _, inner in step.steps:
            features = _trace_step(inner, features, sample)
            sample = inner.transform(sample) if hasattr(inner, "transform") else sample
        return features
    if hasattr(step, "transformer_list"):
        return [
            output for _, inner in step.transformer_list for output in _trace_step(inner, features, sample)
        ]
    if hasattr(step, "transformers_"):
        column_indices = pd.DataFrame([range(len(features))], columns=getattr(sample, "columns", None))
        outputs = []
        for _, inner, columns in step.transformers_:
            selected = np.ravel(select_columns(column_indices, columns)).tolist()
            if selected:
                outputs += _trace_step(
                    inner, [features[index] for index in selected], select_columns(sample, columns)
                )
        return outputs
    if hasattr(step, "powers_"):
        return [
            tuple(part for index in np.flatnonzero(powers) for part in features[index] * powers[index])
            for powers in step.powers_
        ]
    if hasattr(step, "get_feature_names_out"):
        return _trace_by_name(step, features)
    return _trace_by_permutation(step, features, sample)


def _trace_by_name(step: Any, features: list[Feature]) -> list[Feature]:
    """Return the outputs from the step's feature names.

    The inputs are named by markers, because the user's names may be prefixes of each other.
    """
    unnamed = copy_without_feature_names(step)
    is_level = type(step).__name__ in ("OneHotEncoder", "KBinsDiscretizer")
    outputs: list[Feature] = []
    for name in unnamed.get_feature_names_out([f"\x01{index}\x02" for index in range(len(features))]):
        match = re.fullmatch("\x01(\\d+)\x02(?:_([^\x01]*))?", name)
        if match is None:
            readable = re.sub(
                "\x01(\\d+)\x02", lambda marker: _format_feature(features[int(marker[1])], True), name
            )
            outputs.append((_Part(readable),))
        elif match[2] is None:
            outputs.append(features[int(match[1])])
        else:
            suffix = f"[T.{match[2]}]" if is_level else f"[{match[2]}]"
            outputs.append((_Part(_format_feature(features[int(match[1])], True), suffix, is_level),))
    return outputs


def _trace_by_permutation(step: Any, features: list[Feature], sample: Any) -> list[Feature]:
    """Return the outputs of a step without feature names, from which ones change with each input."""
    output = step.transform(sample)
    if isinstance(output, pd.DataFrame) and isinstance(sample, pd.DataFrame):
        input_features = dict(zip(sample.columns, features, strict=True))
        return [input_features.get(name, (_Part(str(name)),)) for name in output.columns]
    if np.shape(output)[1:] == (len(features),) and isinstance(getattr(step, "func", None), np.ufunc):
        return features

    def transform_table(table: Any) -> Any:
        if isinstance(sample, pd.DataFrame | pd.Series):
            table = table.set_axis(sample.index)
        return step.transform(table.squeeze(axis=1) if sample.ndim == 1 else table)

    table = convert_to_table(sample)
    table = table[:, None] if table.ndim == 1 else table
    dependence = find_dependent_outputs(transform_table, table, np.arange(len(features))[:, None]).tocsc()
    sources = np.split(dependence.indices, dependence.indptr[1:-1])
    kind = type(step).__name__.lower()
    return [
        features[indices[0]] if len(indices) == 1 else (_Part(f"{kind}{column}"),)
        for column, indices in enumerate(sources)
    ]


def _compute_monomial(feature: Feature) -> Counter[str]:
    powers = Counter(part.variable for part in feature)
    # A product of one factor's dummies is again one of them, or zero.
    return Counter({**powers, **{part.variable: 1 for part in feature if part.is_level}})


def _format_feature(feature: Feature, with_suffix: bool) -> str:
    powers = (
        Counter(part.variable + part.suffix for part in feature)
        if with_suffix
        else _compute_monomial(feature)
    )
    return (
        ":".join(name if power == 1 else f"I({name}**{power})" for name, power in powers.items()) or "const"
    )


def _group_terms(features: list[Feature], inputs: list[str]) -> list[RawTerm]:
    """Return the terms of `features`, sorted by degree and then by the order of `inputs`."""
    input_index = {name: index for index, name in enumerate(inputs)}
    terms: dict[Monomial, RawTerm] = {}
    for column, feature in enumerate(features):
        ordered = tuple(sorted(feature, key=lambda part: input_index.get(part.variable, len(input_index))))
        monomial = frozenset(_compute_monomial(ordered).items())
        term = terms.get(monomial) or RawTerm(_format_feature(ordered, with_suffix=False), (), monomial)
        terms[monomial] = replace(term, columns=(*term.columns, column))

    def get_sort_key(term: RawTerm) -> tuple[int, list[int]]:
        indices = [
            input_index.get(name, len(input_index)) for name, power in term.monomial for _ in range(power)
        ]
        return len(indices), sorted(indices)

    return sorted(terms.values(), key=get_sort_key)
