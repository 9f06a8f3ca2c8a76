"""The Python code inside a formula's factors, and the data columns that it refers to."""

import ast
import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

_QUOTED_NAME = r"""Q\(\s*(?P<quote>["'])(?P<name>(?:(?!(?P=quote)).)*)(?P=quote)\s*\)"""
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
NESTED_SCOPES = (ast.Lambda, *_COMPREHENSIONS)


class Factor(NamedTuple):
    """One operand of a term: Python code if `is_code`, and otherwise the name of a column."""

    text: str
    is_code: bool

    def get_column_name(self) -> str | None:
        """Return the column that the factor names without transforming it, or None."""
        return get_column_name(self.text) if self.is_code else self.text

    def get_code(self) -> str:
        """Return the factor as Python code."""
        return self.text if self.is_code else f"Q({self.text!r})"


def get_column_name(code: str) -> str | None:
    """Return the column that `code` names, as ``age`` and ``Q("M.F")`` do, or None."""
    if code.isidentifier():
        return code
    match = re.fullmatch(_QUOTED_NAME, code)
    return match["name"] if match else None


def normalize_identifier(name: str) -> str:
    """Return `name` in the Unicode form that Python's parser gives to identifiers."""
    return unicodedata.normalize("NFKC", name)


def parse_code(code: str) -> ast.expr:
    """Parse a factor, with names in backticks read as ``Q("name")``."""
    return ast.parse(re.sub("`([^`]*)`", lambda match: f"Q({match[1]!r})", code).strip(), mode="eval").body


def replace_caret_powers(formula: str) -> str:
    """Rewrite R's ``x^2``, which is XOR in Python, as ``x**2``. Names and quoted text are unchanged."""
    return re.sub(
        r"""(`[^`]*`|"[^"]*"|'[^']*')|\^(?=[\s(-]*[\d.])""", lambda match: match[1] or "**", formula
    )


def find_typed_spelling(code: str, formula: str) -> str:
    """Return `code` as it is spelled in `formula`, before a parser normalised it."""
    spellings = {"'": "[\"']", '"': "[\"']", "**": r"(?:\*\*|\^)"}
    for character in set(formula):
        if (normalized := normalize_identifier(character)) != character:
            spellings[normalized] = f"(?:{re.escape(normalized)}|{re.escape(character)})"
    for text in (code, re.sub(r"\((-[\d.]+)\)", r"\1", code)):
        pieces = (spellings.get(piece) or re.escape(piece) for piece in re.findall(r"\*\*|\S", text))
        if match := re.search(r"\s*".join(pieces), formula):
            return match[0]
    return code


def get_function_name(call: ast.Call) -> str:
    """Return the last identifier of the function that is called: ``log`` for ``np.log(x)``."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def list_names(node: ast.AST) -> list[str]:
    """Return the variable names under `node`."""
    return [child.id for child in ast.walk(node) if isinstance(child, ast.Name)]


class ColumnResolver(ast.NodeTransformer):
    """Replaces each reference to a data column with a placeholder variable.

    Attributes
    ----------
    columns
        The column behind each placeholder. One named by ``Q()`` may be absent from the data.
    free_names
        The other variables, which come from the caller's scope.
    """

    def __init__(self, column_names: Collection[str]) -> None:
        self.columns: dict[str, str] = {}
        self.free_names: set[str] = set()
        self._column_names = column_names
        self._local_names: frozenset[str] = frozenset()

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self._local_names:
            return node
        if (column := self._find_column(node.id)) is not None:
            return self._create_placeholder(column)
        self.free_names.add(node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Read ``Sepal.Length`` as one column if the data have it."""
        column = self._find_column(ast.unparse(node))
        return self.generic_visit(node) if column is None else self._create_placeholder(column)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        """Resolve the arguments. The function is never a column, even if one has its name."""
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                return self._create_placeholder(name)
            case ast.Call(func=ast.Name(id=name)):
                self.free_names |= {name} - self._local_names
            case ast.Call(func=ast.Attribute() as method):
                method.value = self.visit(method.value)
            case _:
                node.func = self.visit(node.func)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Visit the children. The variables of a lambda or comprehension hide columns of the same name."""
        outer_names = self._local_names
        if isinstance(node, ast.Lambda):
            self._local_names |= {child.arg for child in ast.walk(node.args) if isinstance(child, ast.arg)}
        elif isinstance(node, _COMPREHENSIONS):
            # Python evaluates the first iterable in the enclosing scope.
            node.generators[0].iter = self.visit(node.generators[0].iter)
            loop_variables = (name for generator in node.generators for name in list_names(generator.target))
            self._local_names |= {*loop_variables, *self.columns}
        node = super().generic_visit(node)
        self._local_names = outer_names
        return node

    def _find_column(self, identifier: str) -> str | None:
        if identifier in self._column_names:
            return identifier
        non_ascii_names = (name for name in self._column_names if not name.isascii())
        return next((name for name in non_ascii_names if normalize_identifier(name) == identifier), None)

    def _create_placeholder(self, column: str) -> ast.Name:
        placeholders = {name: placeholder for placeholder, name in self.columns.items()}
        placeholder = placeholders.get(column, f"_column_{len(placeholders)}")
        self.columns[placeholder] = column
        return ast.Name(placeholder, ast.Load())


def find_columns(code: str, column_names: Collection[str]) -> list[str]:
    """Return the columns that `code` reads."""
    resolver = ColumnResolver(column_names)
    resolver.visit(parse_code(code))
    return list(resolver.columns.values())
