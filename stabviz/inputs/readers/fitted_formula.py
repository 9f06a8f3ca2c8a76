"""Reading the formula of a statsmodels model, from the specification that patsy or formulaic left on it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from patsy import ModelDesc

from stabviz.inputs.encoding import ColumnSource, Encoder
from stabviz.inputs.formula.coding import CodedFactor, FactorEncoder, TermBuilder
from stabviz.inputs.formula.evaluation import FactorValues
from stabviz.inputs.formula.expression import Expression, compile_expression
from stabviz.inputs.formula.formulaic_spec import create_term_builders, find_levels, list_factors
from stabviz.inputs.formula.missing import find_flagged_columns
from stabviz.inputs.formula.scope import look_up_caller_names
from stabviz.inputs.formula.syntax import Factor, find_columns
from stabviz.inputs.frames import check_factor, is_numeric_dtype
from stabviz.inputs.missing_rows import MissingRows
from stabviz.inputs.patsy_internals import get_factor_code, look_up_factor_names
from stabviz.inputs.raw_design import RawDesign
from stabviz.inputs.terms import create_formula_term, get_factor_name, rename_term_columns
lazy from stabviz.inputs.formula.parsing import parse_formula

_VERIFIED_ROW_COUNT = 50


@dataclass(frozen=True)
class _SpecTerm:
    """A term of a specification. `columns` maps its index within the term to its column in the model."""

    key: Any
    factors: list[Factor]
    columns: dict[int, int]


class _PatsySpec:
    """Reads the terms, factors and contrasts of a patsy ``DesignInfo``."""

    def __init__(self, spec: Any) -> None:
        self._spec = spec
        self._infos = {factor.name(): info for factor, info in spec.factor_infos.items()}
        self.levels = {text: info.categories for text, info in self._infos.items() if info.categories}

    def list_terms(self, formula: str) -> list[tuple[Any, list[Factor], Sequence[int]]]:
        terms = list(self._spec.term_slices)
        if self.levels and "~" in formula:  # patsy moves categorical terms to the front.
            order = {term: index for index, term in enumerate(ModelDesc.from_formula(formula).rhs_termlist)}
            terms.sort(key=lambda term: order.get(term, -1))
        columns = range(len(self._spec.column_names))
        return [(term, _list_patsy_factors(term), columns[self._spec.term_slices[term]]) for term in terms]

    def list_responses(self, formula: str) -> list[Factor]:
        terms = ModelDesc.from_formula(formula.partition("~")[0] + "~ 1").lhs_termlist
        return [factor for term in terms for factor in _list_patsy_factors(term)]

    def compile_factor(self, factor: Factor, frame: pd.DataFrame, **options: Any) -> Expression:
        info = self._infos[factor.text]
        look_up_names = partial(look_up_factor_names, info)
        return compile_expression(Factor(get_factor_code(info), True), frame, look_up_names, **options)

    def create_builders(
        self, encoders: Mapping[str, FactorEncoder], values: Mapping[str, FactorValues]
    ) -> dict[Any, TermBuilder]:
        def encode_product(subterm: Any) -> list[CodedFactor]:
            matrices = {factor: contrast.matrix for factor, contrast in subterm.contrast_matrices.items()}
            return [CodedFactor(encoders[factor.name()], matrices.get(factor)) for factor in subterm.factors]

        return {
            term: TermBuilder(list(map(encode_product, subterms)), [1.0] * len(subterms))
            for term, subterms in self._spec.term_codings.items()
            if all(factor.name() in encoders for factor in term.factors)
        }


def _list_patsy_factors(term: Any) -> list[Factor]:
    return [Factor(factor.name(), True) for factor in term.factors]


class _FormulaicSpec:
    """Reads the terms, factors and contrasts of a formulaic ``ModelSpec``."""

    def __init__(self, spec: Any) -> None:
        self._spec = spec
        self.levels = find_levels(spec)

    def list_terms(self, formula: str) -> list[tuple[Any, list[Factor], Sequence[int]]]:
        columns = self._spec.term_indices
        terms = list(columns)
        if "~" in formula:
            typed_terms = parse_formula(formula, [str(variable) for variable in self._spec.variables])[1]
            order = {term: index for index, term in enumerate(typed_terms)}
            terms.sort(key=lambda term: order.get(term, -1))
        return [(term, list_factors(term), columns[term]) for term in terms]

    def list_responses(self, formula: str) -> list[Factor]:
        return [factor for term in parse_formula(formula, [])[0] for factor in list_factors(term)]

    def compile_factor(self, factor: Factor, frame: pd.DataFrame, **options: Any) -> Expression:
        states = self._spec.transform_state
        return compile_expression(factor, frame, look_up_caller_names, states=states, **options)

    def create_builders(
        self, encoders: Mapping[str, FactorEncoder], values: Mapping[str, FactorValues]
    ) -> dict[Any, TermBuilder]:
        return create_term_builders(self._spec, encoders, values)


def _wrap_spec(spec: Any) -> _PatsySpec | _FormulaicSpec:
    return _PatsySpec(spec) if hasattr(spec, "factor_infos") else _FormulaicSpec(spec)


def read_spec_terms(
    spec: Any, formula: str, column_names: Collection[str], raw: RawDesign
) -> list[_SpecTerm]:
    """Set the terms and the intercept of `raw`, rename its columns, and return the terms."""
    reader = _wrap_spec(spec)
    # By name, since drop_cols= leaves the specification with more columns than the model.
    model_index = {name: index for index, name in enumerate(raw.column_names)}
    spec_names = list(spec.column_names)
    raw.terms = []
    terms = []
    for key, factors, spec_columns in reader.list_terms(formula):
        names = enumerate(spec_names[column] for column in spec_columns)
        columns = {index: model_index[name] for index, name in names if name in model_index}
        if not factors:
            raw.intercept = bool(columns)
            continue
        is_factor = len(factors) == 1 and factors[0].text in reader.levels
        variables = [name for factor in factors for name in find_columns(factor.get_code(), column_names)]
        raw.terms.append(create_formula_term(factors, columns.values(), formula, is_factor, variables))
        rename_term_columns(raw.column_names, raw.terms[-1], factors)
        terms.append(_SpecTerm(key, factors, columns))
    return terms


def read_fitted_formula(spec: Any, formula: str, frame: pd.DataFrame | None, raw: RawDesign) -> None:
    """Set the terms, the encoder and the missing rows of `raw`.

    Parameters
    ----------
    frame
        The data of the fit. Its rows are aligned with those of `raw` only if ``raw.rows.frame`` is set too.
    """
    if frame is None:  # The model's own columns are then the only ones known.
        read_spec_terms(spec, formula, (), raw)
        return
    reader = _wrap_spec(spec)
    terms = read_spec_terms(spec, formula, frame.columns, raw)
    plain_names = _find_plain_terms(terms, reader.levels, frame)
    coded_terms = [term for term in terms if term.key not in plain_names]
    factors = _list_distinct_factors(terms)
    flagged_columns = find_flagged_columns((factor.get_code() for factor in factors), frame.columns)
    expressions, values = _evaluate_factors(reader, coded_terms, frame, formula, flagged_columns)
    encoders = {
        text: FactorEncoder.from_levels(
            expression.probe_rows(frame, values[text]) if text in values else expression,
            reader.levels.get(text),
        )
        for text, expression in expressions.items()
    }
    builders = reader.create_builders(encoders, values)
    raw.encoder = _build_encoder(raw, terms, plain_names, builders, expressions)
    if raw.rows.frame is not None:
        responses = reader.list_responses(formula) if "~" in formula else []
        _record_missing_rows(raw, frame, [expressions[text] for text in values], responses)
        _read_levels(raw, frame, encoders, values)
    for term in coded_terms:
        _verify_term(term, builders[term.key], raw, frame)


def _list_distinct_factors(terms: Sequence[_SpecTerm]) -> list[Factor]:
    return list(dict.fromkeys(factor for term in terms for factor in term.factors))


def _find_plain_terms(
    terms: Sequence[_SpecTerm], categorical_factors: Collection[str], frame: pd.DataFrame
) -> dict[Any, str]:
    """Return the column name of each term that is one numeric column of `frame`, by the term's key."""
    return {
        term.key: name
        for term in terms
        if len(term.factors) == 1 and term.factors[0].text not in categorical_factors
        if (name := term.factors[0].get_column_name()) is not None and name in frame.columns
    }


def _evaluate_factors(
    reader: _PatsySpec | _FormulaicSpec,
    terms: Sequence[_SpecTerm],
    frame: pd.DataFrame,
    formula: str,
    flagged_columns: Collection[str],
) -> tuple[dict[str, Expression], dict[str, FactorValues]]:
    """Return, by text, the expression of each factor, and the values of those that can be evaluated."""
    expressions = {}
    values = {}
    for factor in _list_distinct_factors(terms):
        text = get_factor_name(factor, formula)
        try:
            expression = reader.compile_factor(factor, frame, flagged_columns=flagged_columns, text=text)
            values[factor.text] = expression.evaluate(frame)
        except ValueError:  # The frame or the caller's scope has changed since the fit.
            expression = Expression.create_unavailable(factor.text)
        expressions[factor.text] = expression
    return expressions, values


def _build_encoder(
    raw: RawDesign,
    terms: Sequence[_SpecTerm],
    plain_names: Mapping[Any, str],
    builders: Mapping[Any, TermBuilder],
    expressions: Mapping[str, Expression],
) -> Encoder:
    """Return the encoder of the model's columns, with its inputs in the order of the formula."""
    sources: list[ColumnSource] = list(raw.column_names)
    for term in terms:
        for index, column in term.columns.items():
            sources[column] = plain_names.get(term.key) or (builders[term.key], index)
    variables = {
        *plain_names.values(),
        *(name for term in raw.terms for name in term.variables),
        *(name for expression in expressions.values() for name in expression.columns.values()),
    }
    inputs = (
        name
        for factor in _list_distinct_factors(terms)
        for name in find_columns(factor.get_code(), variables)
    )
    return Encoder(sources, list(dict.fromkeys(inputs)))


def _record_missing_rows(
    raw: RawDesign, frame: pd.DataFrame, expressions: list[Expression], responses: list[Factor]
) -> None:
    """Attribute the rows that statsmodels dropped, and mask those whose missing values it took as data."""
    positions = raw.rows.positions
    dropped_mask = np.ones(len(frame), bool)
    dropped_mask[positions] = False
    response_columns = [
        name for factor in responses for name in find_columns(factor.get_code(), frame.columns)
    ]
    masks: dict[str, NDArray[np.bool_]] = {}
    if dropped_mask.any():
        names = [*response_columns, *raw.encoder.inputs]
        masks = {name: dropped_mask & frame[name].isna().to_numpy() for name in names}
    response_expressions = _compile_responses(responses, frame)
    missing_mask = np.zeros(len(frame), bool)
    for expression in [*expressions, *response_expressions]:
        if not expression.is_elementwise:
            factor_mask = expression.find_missing_rows(expression.create_namespace(frame)) & ~dropped_mask
            missing_mask |= factor_mask
            for name, mask in expression.attribute_missing_rows(frame, factor_mask).items():
                masks[name] = masks.get(name, False) | mask
    response_mask = np.zeros(len(frame), bool)
    for name in [*response_columns, *(expression.text for expression in response_expressions)]:
        response_mask |= masks.get(name, False)
    missing_count = int(missing_mask.sum())
    attributed = MissingRows().add_rows(masks, len(frame), response_mask)
    raw.missing_rows = replace(attributed, count=raw.missing_rows.count + missing_count)
    if missing_count:
        raw.missing_mask = missing_mask[positions]
        raw.notes.append(
            f"The statsmodels fit kept {missing_count:,} of the dropped rows, since a transform turned "
            "their missing values into data."
        )


def _compile_responses(responses: list[Factor], frame: pd.DataFrame) -> list[Expression]:
    """Return the expressions of the transformed `responses` whose functions are in the caller's scope."""
    expressions = []
    for factor in responses:
        if factor.get_column_name() is None:
            with suppress(ValueError):
                expressions.append(compile_expression(factor, frame, look_up_caller_names))
    return expressions


def _read_levels(
    raw: RawDesign,
    frame: pd.DataFrame,
    encoders: Mapping[str, FactorEncoder],
    values: Mapping[str, FactorValues],
) -> None:
    for text, encoder in encoders.items():
        if encoder.level_index is not None and text in values:
            name = encoder.expression.get_display_name()
            if name in frame.columns:
                column = frame[name].iloc[raw.rows.positions]
                is_declared = encoder.expression.text != name or is_numeric_dtype(column.dtype)
                check_factor(name, column, is_declared=is_declared)
            raw.factor_levels[encoder] = values[text].table.iloc[:, 0].reindex(raw.rows.positions)


def _verify_term(term: _SpecTerm, builder: TermBuilder, raw: RawDesign, frame: pd.DataFrame) -> None:
    """Disable new rows for a term whose summaries, such as a mean, are not those of the fit.

    They differ if the frame has changed since the fit, or if the fit used a subset of it.
    """
    encoders = [coded.factor for product in builder.products for coded in product]
    frozen = [encoder for encoder in encoders if encoder.expression.has_summaries()]
    if not frozen or not term.columns:
        return
    rows = np.arange(len(raw.rows.positions))
    rows = rows if raw.missing_mask is None else rows[~raw.missing_mask]
    rows = rows[:: max(len(rows) // _VERIFIED_ROW_COUNT, 1)]
    try:
        sample = frame.iloc[raw.rows.positions[rows]].reset_index(drop=True)
        actual = builder.build_columns(sample, list(term.columns), {})
        is_verified = np.allclose(actual, [raw.columns[column][rows] for column in term.columns.values()])
    except ValueError, IndexError:
        is_verified = False
    if not is_verified:
        for encoder in frozen:
            encoder.expression = Expression.create_unavailable(encoder.expression.text)
