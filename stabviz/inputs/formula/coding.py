"""A formula term's columns as products of coded factors, whichever library first built them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.inputs.encoding import Columns
from stabviz.inputs.formula.expression import Expression
from stabviz.inputs.frames import check_levels, convert_to_floats


@dataclass(eq=False)
class FactorEncoder:
    """Computes one factor for new rows.

    Attributes
    ----------
    level_index
        For a categorical factor, each level's row in its coding matrices; otherwise None.
    """

    expression: Expression
    level_index: dict[Any, int] | None = None

    @classmethod
    def from_levels(cls, expression: Expression, levels: Sequence[Any] | None) -> FactorEncoder:
        """Return the encoder of a factor with these `levels`, or of a numeric factor if they are None."""
        return cls(expression, None if levels is None else {level: row for row, level in enumerate(levels)})

    def restrict_levels(self, levels: Sequence[Any]) -> None:
        """Remove every level that is not among `levels`, so that new rows cannot have it."""
        assert self.level_index is not None
        kept_levels = set(levels)
        self.level_index = {level: row for level, row in self.level_index.items() if level in kept_levels}

    def encode(self, frame: pd.DataFrame) -> NDArray[Any]:
        """Return level indices of shape (n_rows,), or for a numeric factor (n_rows, n_factor_columns)."""
        table = self.expression.evaluate_new_rows(frame).table
        name = self.expression.get_display_name()
        if self.level_index is None:
            return np.column_stack([convert_to_floats(name, column) for _, column in table.items()])
        codes, levels = pd.factorize(table.iloc[:, 0])
        check_levels(name, levels, self.level_index)
        return np.array([self.level_index[level] for level in levels.tolist()])[codes]


@dataclass(frozen=True, eq=False)
class CodedFactor:
    """A factor inside a product.

    Attributes
    ----------
    matrix
        For a categorical factor the contrasts, of shape (n_levels, n_columns). For a numeric one, a
        matrix that multiplies its columns, or None for the identity.
    """

    factor: FactorEncoder
    matrix: NDArray[np.float64] | None = None


@dataclass(frozen=True, eq=False)
class TermBuilder:
    """Builds a term's columns: those of each product in turn, with the first factor varying fastest."""

    products: Sequence[Sequence[CodedFactor]]
    scales: Sequence[float]

    def list_inputs(self, indices: Sequence[int]) -> list[str]:
        """Return the data columns that the term reads."""
        expressions = (coded.factor.expression for product in self.products for coded in product)
        return [name for expression in expressions for name in expression.columns.values()]

    def build_columns(self, frame: pd.DataFrame, indices: Sequence[int], cache: dict[Any, Any]) -> Columns:
        """Return the columns at `indices`. `cache` shares the factors' values among terms."""
        columns: Columns = []
        for product, scale in zip(self.products, self.scales, strict=True):
            product_columns = np.full((len(frame), 1), float(scale))
            for coded in product:
                if coded.factor not in cache:
                    cache[coded.factor] = coded.factor.encode(frame)
                values = cache[coded.factor]
                if coded.matrix is not None:
                    values = coded.matrix[values] if values.ndim == 1 else values @ coded.matrix
                product_columns = (values[:, :, None] * product_columns[:, None, :]).reshape(len(frame), -1)
            columns += list(product_columns.T)
        return [columns[index] for index in indices]
