"""formulaic's parser, with terms in the order typed and a limit on their number."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import mul

import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Factor, Operator, OrderedSet, Term

from stabviz.exceptions import SizeLimitError, UnsupportedModelError
from stabviz.inputs.formulaic_internals import create_parser_context, is_bar_operator_error
from stabviz.inputs.frames import require_columns
from stabviz.inputs.limits import MAX_COLUMNS

# formulaic takes a column named 1 for the intercept, so that one is reached through code.
_COLUMN_ONE = "Q('1')"
_BAR_OPERATOR_MESSAGE = "Formulas with '|' (random or absorbed effects) are not supported; see clusters=."


class _RecordingOperatorResolver(DefaultOperatorResolver):
    """formulaic's operators, with size limits and a record of the operations that may have no effect.

    Attributes
    ----------
    removed_factors
        The factors on the right of a ``-``.
    single_power_bases
        The terms that are raised to a power on their own, as in ``x**2``.
    """

    def __init__(self) -> None:
        super().__init__()
        self.removed_factors: list[Factor] = []
        self.single_power_bases: list[Term] = []

    @property
    def operators(self) -> list[Operator]:
        return [self._replace_operator(operator) for operator in super().operators]

    def _replace_operator(self, operator: Operator) -> Operator:
        to_terms: Callable[..., OrderedSet[Term]]
        if operator.symbol in ("**", "^"):
            to_terms = self._expand_power
        elif operator.symbol == "-" and operator.arity == 2:
            to_terms = self._subtract_terms
        elif operator.symbol in ("*", ":"):
            to_terms = partial(_expand_product, operator)
        else:
            return operator
        return Operator(
            operator.symbol,
            arity=operator.arity,
            precedence=operator.precedence,
            associativity=operator.associativity,
            fixity=operator.fixity,
            to_terms=to_terms,
        )

    def _subtract_terms(self, left: OrderedSet[Term], right: OrderedSet[Term]) -> OrderedSet[Term]:
        self.removed_factors += [factor for term in right for factor in term.factors]
        return OrderedSet(left - right)

    def _expand_power(self, terms: OrderedSet[Term], power: OrderedSet[Term]) -> OrderedSet[Term]:
        """Expand ``(a + b + c)**2`` as R and patsy do: main effects, then pairs."""
        text = "+".join(map(str, power))
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(
                f"A power in a formula must be a whole number; got {text}. For arithmetic, use I()."
            )
        if len(terms) == 1 and int(text) > 1:
            self.single_power_bases += terms
        orders = range(1, min(int(text), len(terms)) + 1)
        for order in orders:
            _check_term_count(math.comb(len(terms), order))
        return OrderedSet(
            reduce(mul, subset) for order in orders for subset in itertools.combinations(terms, order)
        )


def _check_term_count(n_terms: int) -> None:
    if n_terms > MAX_COLUMNS:
        raise SizeLimitError(f"The formula expands to {n_terms:,} terms; the limit is {MAX_COLUMNS:,}.")


def _expand_product(operator: Operator, *operands: OrderedSet[Term]) -> OrderedSet[Term]:
    _check_term_count(math.prod(len(operand) for operand in operands))
    return operator.to_terms(*operands)


def parse_formula(
    formula: str, columns: Sequence[str], frame: pd.DataFrame | None = None
) -> tuple[list[Term], list[Term]]:
    """Return the terms on the left and on the right. A dot stands for the `columns` not on the left.

    If `frame` is given, an operation that has no effect, such as removing an unknown column, is an error.
    """
    resolver = _RecordingOperatorResolver()
    parser = DefaultFormulaParser(operator_resolver=resolver)
    context = create_parser_context([_COLUMN_ONE if name == "1" else name for name in columns])
    try:
        parsed = parser.get_terms(formula.replace("`1`", _COLUMN_ONE), context=context)
    except (FormulaicError, SyntaxError) as error:
        raise _build_syntax_error(formula, error) from error
    if frame is not None:
        _check_ineffective_operations(resolver, formula, frame)
    left = getattr(parsed, "lhs", None)
    right = getattr(parsed, "rhs", None)
    if isinstance(left, tuple) or isinstance(right, tuple):
        raise UnsupportedModelError(_BAR_OPERATOR_MESSAGE)
    if not left or right is None:
        raise ValueError(f"The formula needs a response and predictors, as in 'y ~ a + b'; got {formula!r}.")
    return list(left), [
        Term(create_column_factor("1") if factor.expr == _COLUMN_ONE else factor for factor in term.factors)
        for term in right
    ]


def _build_syntax_error(formula: str, error: Exception) -> ValueError:
    """Return the error for a `formula` that the parser rejected, with advice for the likely cause."""
    if is_bar_operator_error(error):
        return UnsupportedModelError(_BAR_OPERATOR_MESSAGE)
    if _has_top_level_method_chain(formula):
        return ValueError(
            "The formula cannot be read. A method or attribute after a closing parenthesis must be inside "
            "I(...), as in I(np.log(x).clip(0, 1))."
        )
    cause = str(error).partition("\n")[0]
    return ValueError(
        f"The formula cannot be read. Put column names with spaces or symbols in `backticks`. {cause}"
    )


def _has_top_level_method_chain(formula: str) -> bool:
    """Return whether `formula` has ``f(x).name`` outside quotes and outside the arguments of every call."""
    unquoted = re.sub(r"""`[^`]*`|"[^"]*"|'[^']*'|\{[^{}]*\}""", "_", formula)
    is_call_stack: list[bool] = []
    for match in re.finditer(r"(?P<open>\w?\()|\)(?P<attribute>\.(?=[^\W\d]))?", unquoted):
        if match["open"]:
            is_call_stack.append(match["open"] != "(")
        elif is_call_stack:
            is_call_stack.pop()
            if match["attribute"] and not any(is_call_stack):
                return True
    return False


def _check_ineffective_operations(
    resolver: _RecordingOperatorResolver, formula: str, frame: pd.DataFrame
) -> None:
    names = [factor.expr for factor in resolver.removed_factors if factor.eval_method.value == "lookup"]
    require_columns(frame, (name for name in names if name not in frame.columns))
    if resolver.single_power_bases and not re.search(r"\.[\s)]*\*\*|\.\s*-", formula):
        base = resolver.single_power_bases[0]
        raise ValueError(
            f"In a formula, a power crosses terms, so that of {str(base)!r} alone changes nothing. "
            f"For its square, write I({base}**2)."
        )


def create_column_factor(name: str) -> Factor:
    """Return the formulaic factor that stands for a column."""
    return Factor(_COLUMN_ONE, eval_method="python") if name == "1" else Factor(name, eval_method="lookup")
