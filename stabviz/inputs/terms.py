"""Terms as monomials: their names, their parents and their order."""

import ast
import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stabviz.inputs.formula.syntax import (
    Factor,
    find_typed_spelling,
    get_column_name,
    normalize_identifier,
    parse_code,
)
from stabviz.utils.formatting import format_names, suggest_names

Monomial = frozenset[tuple[str, int]]


@dataclass(frozen=True)
class RawTerm:
    """A term before validation.

    Attributes
    ----------
    columns
        Indices in ``RawDesign.columns``. The columns may be linearly dependent.
    monomial
        The power of each variable in the term.
    variables
        The data columns that a formula's term reads.
    """

    name: str
    columns: tuple[int, ...]
    monomial: Monomial
    is_factor: bool = False
    variables: frozenset[str] = frozenset()


def create_column_term(name: str, index: int) -> RawTerm:
    """Return the term of one plain column."""
    return RawTerm(name, (index,), frozenset([(normalize_identifier(name), 1)]), variables=frozenset([name]))


def create_formula_term(
    factors: Sequence[Factor], columns: Iterable[int], formula: str, is_factor: bool, variables: Iterable[str]
) -> RawTerm:
    """Return the term that is the product of `factors`, named as `formula` spells them."""
    powers: Counter[str] = Counter()
    for factor in factors:
        name = factor.get_column_name()
        powers += (
            _count_powers(parse_code(factor.text)) if name is None else Counter([normalize_identifier(name)])
        )
    name = ":".join(get_factor_name(factor, formula) for factor in factors)
    return RawTerm(name, tuple(columns), frozenset(powers.items()), is_factor, frozenset(variables))


def get_factor_name(factor: Factor, formula: str) -> str:
    """Return the name of the factor's column, or its code as `formula` spells it."""
    name = factor.get_column_name()
    return find_typed_spelling(factor.text, formula) if name is None else name


def rename_term_columns(names: list[str], term: RawTerm, factors: Sequence[Factor]) -> None:
    """Rename the term's entries of `names` in place, to match the spelling of the term's name."""
    if len(term.columns) == 1 and "[" not in names[term.columns[0]].replace("[T.True]", ""):
        names[term.columns[0]] = term.name
    elif len(factors) == 1:
        for column in term.columns:
            if names[column].startswith(factors[0].text):
                names[column] = term.name + names[column].removeprefix(factors[0].text)


def _count_powers(node: ast.expr) -> Counter[str]:
    """Return the power of each variable in `node`. Code that is not a product counts as one variable."""
    match node:
        case ast.Call(func=ast.Name(id="I"), args=[inner]):
            return _count_powers(inner)
        case ast.BinOp(left=base, op=ast.Pow(), right=ast.Constant(value=int(power) | float(power))) if (
            power >= 1 and power % 1 == 0
        ):
            return Counter({name: inner * int(power) for name, inner in _count_powers(base).items()})
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            return _count_powers(left) + _count_powers(right)
        case ast.BinOp(left=left, op=ast.Div(), right=ast.Constant()):
            return _count_powers(left)
        case ast.Constant():
            return Counter()
    code = ast.unparse(node)
    return Counter([normalize_identifier(get_column_name(code) or code)])


def find_parents(terms: Sequence[RawTerm]) -> list[tuple[int, ...]]:
    """Return, for each term, the indices of the terms whose monomial properly divides its own."""
    indices_by_monomial: dict[Monomial, list[int]] = {}
    for index, term in enumerate(terms):
        indices_by_monomial.setdefault(term.monomial, []).append(index)
    return [
        tuple(
            sorted(
                index
                for divisor in _find_divisors(term.monomial, indices_by_monomial)
                for index in indices_by_monomial[divisor]
            )
        )
        for term in terms
    ]


def _find_divisors(monomial: Monomial, monomials: Collection[Monomial]) -> list[Monomial]:
    powers = dict(monomial)
    if sum(powers.values()) < 2:
        return []
    candidates: Iterable[Monomial]
    if math.prod(power + 1 for power in powers.values()) > len(monomials):
        candidates = (
            other for other in monomials if all(powers.get(name, 0) >= exponent for name, exponent in other)
        )
    else:
        exponent_tuples = itertools.product(*(range(power + 1) for power in powers.values()))
        candidates = (
            frozenset(pair for pair in zip(powers, exponents, strict=True) if pair[1])
            for exponents in exponent_tuples
        )
    return [other for other in candidates if other and other != monomial and other in monomials]


def nest_basis_terms(
    terms: Sequence[RawTerm], is_spanned: Callable[[RawTerm, RawTerm], bool]
) -> list[RawTerm]:
    """Make a term the parent of a basis in the same variable that spans it, as ``bs(x, df=4)`` spans ``x``.

    The basis then keeps only what it adds to the term, and its products inherit the parent.

    Parameters
    ----------
    is_spanned
        Returns whether the columns of its first argument are in the span of those of its second.
    """
    by_variable: dict[frozenset[str], list[RawTerm]] = {}
    for term in terms:
        if len(term.variables) == 1 and len(term.monomial) == 1:
            by_variable.setdefault(term.variables, []).append(term)
    implied_powers: dict[str, Counter[str]] = {}
    for group in by_variable.values():
        for inner, basis in itertools.permutations(group, 2):
            ((basis_name, _),) = basis.monomial
            if len(inner.columns) < len(basis.columns) and is_spanned(inner, basis):
                powers = implied_powers.setdefault(basis_name, Counter())
                powers |= Counter(dict(inner.monomial))

    def expand_monomial(term: RawTerm) -> RawTerm:
        powers = Counter(dict(term.monomial))
        for name, _ in term.monomial:
            powers |= implied_powers.get(name, Counter())
        return replace(term, monomial=frozenset(powers.items()))

    return list(map(expand_monomial, terms)) if implied_powers else list(terms)


def sort_parents_first(terms: Sequence[RawTerm]) -> list[RawTerm]:
    """Return the terms in the given order, except that a term is moved after its last parent."""
    parents = find_parents(terms)
    order = sorted(range(len(terms)), key=lambda index: (max((index, *parents[index])), len(parents[index])))
    return [terms[index] for index in order]


def merge_groups(terms: list[RawTerm], groups: Any) -> list[RawTerm]:
    """Return the terms with each group merged into one, at the index of its first member."""
    if not isinstance(groups, Mapping):
        raise TypeError(f"groups must map a new name to a list of columns; got {type(groups).__name__}.")
    by_name = {term.name: term for term in terms}
    member_groups: dict[str, str] = {}
    for group, members in groups.items():
        names = [members] if isinstance(members, str) else [str(member) for member in members]
        if not names or (str(group) in by_name and str(group) not in names):
            raise ValueError(f"The group {group!r} needs some columns, and a name that no other term has.")
        for name in names:
            if name not in by_name:
                raise ValueError(
                    f"groups names {name!r}, which is not a term. {suggest_names(name, by_name)}"
                )
            if member_groups.setdefault(name, str(group)) != str(group):
                raise ValueError(
                    f"groups puts {name!r} in both {format_names([member_groups[name], group])}."
                )
    # A product with any member then has the whole group as a parent.
    variable_groups = {
        variable: group
        for name, group in member_groups.items()
        for variable, power in by_name[name].monomial
        if power == len(by_name[name].monomial) == 1
    }
    merged: dict[str, RawTerm] = {}
    for term in terms:
        name = member_groups.get(term.name, term.name)
        powers: Counter[str] = Counter()
        for variable, power in [(name, 1)] if term.name in member_groups else term.monomial:
            powers[variable_groups.get(variable, variable)] += power
        columns = (merged[name].columns if name in merged else ()) + term.columns
        ungrouped = RawTerm(name, (), frozenset()) if term.name in member_groups else term
        merged[name] = replace(ungrouped, columns=columns, monomial=frozenset(powers.items()))
    return list(merged.values())
