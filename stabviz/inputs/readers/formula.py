"""Reading a formula with a data frame."""

import ast
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from formulaic import FactorValues as FormulaicValues
lazy from formulaic.errors import FormulaicError
lazy from formulaic.parser.types import Factor as FormulaicFactor
lazy from formulaic.parser.types import Term as FormulaicTerm

from stabviz.inputs.encoding import ColumnSource, Encoder, extract_float_columns
from stabviz.inputs.formula.coding import FactorEncoder
from stabviz.inputs.formula.evaluation import FactorValues
from stabviz.inputs.formula.expression import Expression, compile_expression
from stabviz.inputs.formula.formulaic_spec import create_term_builders, find_levels, list_factors
from stabviz.inputs.formula.missing import find_flagged_columns
from stabviz.inputs.formula.scope import look_up_caller_names
from stabviz.inputs.formula.syntax import Factor, find_columns, parse_code, replace_caret_powers
from stabviz.inputs.formulaic_internals import create_ordered_formula
from stabviz.inputs.frames import (
    check_factor,
    convert_to_floats,
    convert_to_frame,
    is_numeric_dtype,
    normalize_column,
    require_columns,
)
from stabviz.inputs.limits import check_size
from stabviz.inputs.missing_rows import MissingRows
from stabviz.inputs.offsets import OffsetSources
from stabviz.inputs.raw_design import RawDesign
from stabviz.inputs.rows import Rows
from stabviz.inputs.terms import (
    RawTerm,
    create_column_term,
    create_formula_term,
    get_factor_name,
    rename_term_columns,
)
lazy from stabviz.inputs.formula.parsing import parse_formula

type _TermFactors = Mapping[FormulaicTerm, list[Factor]]
# By variable name, a bool array of shape (n_rows,) that is True where the variable is missing.
type _MissingMasks = dict[str, NDArray[np.bool_]]


def read_formula(formula: str, data: Any, reserved: Collection[str]) -> RawDesign:
    """Return the regression in a formula. The `reserved` columns are excluded from its dot."""
    if data is None:
        raise TypeError(f"The formula {formula!r} needs a data frame as the second argument.")
    frame = convert_to_frame(data)
    text = re.sub(r"^\s*cbind\(([^,]+),(.+)\)\s*~", r"I(\1) + I(\2) ~", replace_caret_powers(formula))
    left_side = re.match("(?:`[^`]*`|[^~`])*~", text)
    left, typed_terms = parse_formula(
        left_side[0] + " 1" if left_side and "offset(" not in text else text, []
    )
    offsets = {term: factor for term in typed_terms if (factor := _parse_offset(term))}
    responses = [factor for term in left for factor in list_factors(term)]
    excluded = set(reserved)
    for factor in [*responses, *offsets.values()]:
        excluded.update(find_columns(factor.get_code(), frame.columns))
    _, right = parse_formula(text, [name for name in frame.columns if name not in excluded], frame)
    right = [term for term in right if term not in offsets]
    outcomes = [_evaluate_column(factor, frame, formula)[0] for factor in responses]
    if response_terms := [term for term in right if set(list_factors(term)).intersection(responses)]:
        raise ValueError(
            f"The response is also among the predictors, in {str(response_terms[0])!r}. Leave it out there."
        )
    response = " + ".join(get_factor_name(factor, formula) for factor in responses)
    raw = read_terms(right, frame, outcomes, response, formula)
    positions = raw.rows.positions
    labels = data.index[positions] if isinstance(data, pd.DataFrame) else None
    raw.rows = Rows(positions, len(frame), labels, frame)
    if offsets:
        columns, expressions = zip(
            *(_evaluate_column(factor, frame, formula) for factor in offsets.values()), strict=True
        )
        raw.offset = np.sum([convert_to_floats("offset", column) for column in columns], axis=0)[positions]
        raw.offset_sources = OffsetSources({"offset": expressions})
    return raw


def _parse_offset(term: FormulaicTerm) -> Factor | None:
    """Return the code inside a term that is ``offset(...)``."""
    match list_factors(term):
        case [Factor(text, True)] if inner := re.fullmatch(r"offset\((.+)\)", text):
            return Factor(f"I({inner[1]})", True)
    return None


def _compile_factor(
    factor: Factor, frame: pd.DataFrame, formula: str, flagged: Collection[str]
) -> Expression:
    for node in ast.walk(parse_code(factor.get_code())):
        match node:
            case ast.BinOp(left=ast.Compare(), op=ast.Add(), right=ast.Compare()):
                raise ValueError(
                    f"In {factor.text!r}, Python reads + between two conditions as 'or'. To count them, "
                    "write 1 * (a > 0) + (b > 0); for either one, use |."
                )
    text = get_factor_name(factor, formula)
    return compile_expression(factor, frame, look_up_caller_names, flagged_columns=flagged, text=text)


def _evaluate_column(factor: Factor, frame: pd.DataFrame, formula: str) -> tuple[pd.Series, Expression]:
    """Return the value of a response or an offset in every row, and its expression for new rows."""
    flagged = find_flagged_columns([factor.get_code()], frame.columns)
    expression = _compile_factor(factor, frame, formula, flagged)
    if expression.get_display_name() in frame.columns:
        return frame[expression.get_display_name()], expression
    values = expression.evaluate(frame)
    if values.table.shape[1] != 1:
        raise ValueError(f"{expression.text!r} must be one column of values; got {values.table.shape[1]}.")
    return values.table.iloc[:, 0].reindex(range(len(frame))), expression.probe_rows(frame, values)


def read_terms(
    terms: Sequence[FormulaicTerm],
    frame: pd.DataFrame,
    outcomes: list[pd.Series],
    response: str,
    formula: str = "",
) -> RawDesign:
    """Build the columns of formulaic terms, on the rows that have no missing values."""
    term_factors = {term: list_factors(term) for term in terms}
    plain_names = _find_plain_terms(term_factors, frame)
    names = list(plain_names.values())
    require_columns(frame, names)
    coded_terms = {term: factors for term, factors in term_factors.items() if term not in plain_names}
    expressions = _compile_terms(coded_terms, frame, formula)
    check_size(len(frame), len(names) + _estimate_column_count(coded_terms, expressions, frame))
    values = {text: expression.evaluate(frame) for text, expression in expressions.items()}
    columns = extract_float_columns(frame, names)
    masks = {
        name: mask for name, column in zip(names, columns, strict=True) if (mask := np.isnan(column)).any()
    }
    response_mask = np.any([outcome.isna() for outcome in outcomes], axis=0)
    masks = _add_factor_masks({**masks, response: response_mask}, expressions, values, frame)
    missing_rows = MissingRows().add_rows(masks, len(frame), response_mask)
    rows = _find_complete_rows(masks, missing_rows)

    raw = RawDesign(
        columns=columns if len(rows) == len(frame) else [column[rows] for column in columns],
        column_names=names,
        terms=[],
        intercept=not all(term_factors.values()),
        outcomes=[outcome.iloc[rows] for outcome in outcomes],
        response=response,
        rows=Rows(rows, len(frame)),
        encoder=Encoder((), ()),
        drops_missing=True,
        missing_rows=missing_rows,
    )
    raw_terms = {
        term: create_column_term(name, index) for index, (term, name) in enumerate(plain_names.items())
    }
    sources: list[ColumnSource] = list(names)
    inputs = {*names, *(name for expression in expressions.values() for name in expression.columns.values())}
    if expressions:
        coded_raw_terms, coded_sources = _append_coded_columns(
            raw, coded_terms, expressions, values, frame, formula
        )
        raw_terms |= coded_raw_terms
        sources += coded_sources
    raw.terms = [raw_terms[term] for term in terms if term in raw_terms]
    raw.encoder = Encoder(sources, [name for name in frame.columns if name in inputs])
    return raw


def _compile_terms(term_factors: _TermFactors, frame: pd.DataFrame, formula: str) -> dict[str, Expression]:
    """Return the expression of each distinct factor, by its text."""
    factors = {factor.text: factor for factors in term_factors.values() for factor in factors}
    flagged = find_flagged_columns((factor.get_code() for factor in factors.values()), frame.columns)
    return {text: _compile_factor(factor, frame, formula, flagged) for text, factor in factors.items()}


def _estimate_column_count(
    term_factors: _TermFactors, expressions: Mapping[str, Expression], frame: pd.DataFrame
) -> int:
    """Return the number of columns of the terms, from their factors' levels and without evaluating them."""
    level_counts = {text: _count_levels(expression, frame) for text, expression in expressions.items()}
    return sum(
        math.prod(level_counts[factor.text] for factor in factors) for factors in term_factors.values()
    )


def _add_factor_masks(
    masks: _MissingMasks,
    expressions: Mapping[str, Expression],
    values: Mapping[str, FactorValues],
    frame: pd.DataFrame,
) -> _MissingMasks:
    """Return `masks` with the rows in which a factor is missing, under the variable that causes it."""
    masks = dict(masks)
    for text, expression in expressions.items():
        factor_masks = expression.attribute_missing_rows(frame, values[text].find_missing_rows(len(frame)))
        masks |= {name: masks.get(name, False) | mask for name, mask in factor_masks.items()}
    return masks


def _find_complete_rows(masks: _MissingMasks, missing_rows: MissingRows) -> NDArray[np.intp]:
    """Return the indices of the rows under none of the `masks`, or raise a ValueError if there are none."""
    if not missing_rows.total_count:
        raise ValueError("Only 0 rows were given.")
    rows = np.flatnonzero(~np.any(list(masks.values()), axis=0))
    if not len(rows):
        raise ValueError(f"No row is complete. {missing_rows.describe_loss()}")
    return rows


def _append_coded_columns(
    raw: RawDesign,
    term_factors: _TermFactors,
    expressions: Mapping[str, Expression],
    values: Mapping[str, FactorValues],
    frame: pd.DataFrame,
    formula: str,
) -> tuple[dict[FormulaicTerm, RawTerm], list[ColumnSource]]:
    """Append formulaic's columns for the terms to `raw`; return the raw terms and the columns' sources."""
    rows = raw.rows.positions
    with raw.missing_rows.explain_errors():
        matrix = _build_matrix(list(term_factors), values, rows)
    spec = matrix.model_spec
    levels = find_levels(spec)
    encoders = {
        text: FactorEncoder.from_levels(expression.probe_rows(frame, values[text]), levels.get(text))
        for text, expression in expressions.items()
    }
    raw.factor_levels = {encoders[text]: values[text].table.iloc[:, 0].loc[rows] for text in levels}
    builders = create_term_builders(spec, encoders, values)
    first_column = len(raw.columns)
    raw.columns += list(np.asarray(matrix, dtype=float).T)
    raw.column_names += spec.column_names
    raw_terms = {}
    sources: list[ColumnSource] = []
    for term, (spec_term, indices) in zip(term_factors, spec.term_indices.items(), strict=True):
        sources += [(builders[spec_term], index) for index in range(len(indices))]
        if factors := term_factors[term]:
            variables = [name for factor in factors for name in expressions[factor.text].columns.values()]
            is_factor = len(factors) == 1 and factors[0].text in levels
            columns = [first_column + index for index in indices]
            raw_terms[term] = create_formula_term(factors, columns, formula, is_factor, variables)
            rename_term_columns(raw.column_names, raw_terms[term], factors)
    return raw_terms, sources


def _find_plain_terms(term_factors: _TermFactors, frame: pd.DataFrame) -> dict[FormulaicTerm, str]:
    """Return the terms that are one numeric column, with its name.

    formulaic spends a millisecond on each term, so these bypass it, unless a product needs to know of them
    to choose its coding.
    """
    numeric_names = {name for name, dtype in frame.dtypes.items() if is_numeric_dtype(dtype)}
    crossed = {factor for factors in term_factors.values() if len(factors) > 1 for factor in factors}
    return {
        term: factors[0].text
        for term, factors in term_factors.items()
        if len(factors) == 1 and not factors[0].is_code and factors[0] not in crossed
        if factors[0].text in numeric_names
    }


def _count_levels(expression: Expression, frame: pd.DataFrame) -> int:
    """Check a column that becomes a factor as it is, and return its number of levels; otherwise 1."""
    name = expression.get_display_name()
    if name not in expression.columns.values():
        return 1
    is_declared = name != expression.text
    column = frame[name] if is_declared else normalize_column(name, frame[name])
    return (
        check_factor(name, column, is_declared=is_declared) if is_declared or column.dtype.kind != "f" else 1
    )


def _build_matrix(
    terms: Sequence[FormulaicTerm], values: Mapping[str, FactorValues], rows: NDArray[np.intp]
) -> Any:
    """Return formulaic's model matrix for `rows`, from the values of the factors by their text."""

    def convert_factor(factor: FormulaicFactor) -> FormulaicFactor:
        return (
            factor
            if factor.eval_method.value == "literal"
            else FormulaicFactor(factor.expr, eval_method="lookup")
        )

    formula = create_ordered_formula(FormulaicTerm(map(convert_factor, term.factors)) for term in terms)
    context = {text: _convert_values(text, value, rows) for text, value in values.items()}
    try:
        return formula.get_model_matrix(
            pd.DataFrame(index=range(len(rows))), context=context, output="numpy", na_action="ignore"
        )
    except FormulaicError as error:
        raise ValueError(f"The formula cannot be applied to the data. {error}") from error


def _convert_values(text: str, values: FactorValues, rows: NDArray[np.intp]) -> Any:
    """Return `rows` of a factor in the form that formulaic codes."""
    table = values.table if len(values.table) == len(rows) else values.table.loc[rows]
    table = table.reset_index(drop=True)
    converted: Any = table.iloc[:, 0]
    if values.is_matrix:
        converted = {name: convert_to_floats(text, column) for name, column in table.items()}
    elif isinstance(converted.dtype, pd.CategoricalDtype):
        converted = converted.cat.remove_unused_categories()
    elif getattr(values.metadata, "encoder", None) is None:
        if converted.dtype.kind in "mM":
            raise ValueError(f"{text!r} gives dates or durations. Make it a number, as with .dt.days.")
        converted = normalize_column(text, converted)
    return converted if values.metadata is None else FormulaicValues(converted, metadata=values.metadata)
