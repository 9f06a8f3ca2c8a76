"""Reading the terms, contrasts and levels out of formulaic's model specification."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stabviz.inputs.formula.coding import CodedFactor, FactorEncoder, TermBuilder
from stabviz.inputs.formula.evaluation import FactorValues
from stabviz.inputs.formula.syntax import Factor


def list_factors(term: Any) -> list[Factor]:
    """Return the factors of a formulaic term, without its constants."""
    methods = ((factor.expr, factor.eval_method.value) for factor in term.factors)
    return [Factor(text, method == "python") for text, method in methods if method != "literal"]


def find_levels(spec: Any) -> dict[str, list[Any]]:
    """Return the levels of each categorical factor, by the factor's text."""
    return {factor.expr: list(state.levels) for factor, state in spec.factor_contrasts.items()}


def create_term_builders(
    spec: Any, encoders: Mapping[str, FactorEncoder], values: Mapping[str, FactorValues]
) -> dict[Any, TermBuilder]:
    """Return the builder of each term whose factors all have an encoder.

    Parameters
    ----------
    encoders, values
        By the factor's text, its encoder and its training values.
    """
    contrasts = {factor.expr: state for factor, state in spec.factor_contrasts.items()}

    def encode_factor(scoped: Any) -> CodedFactor:
        text = scoped.factor.expr
        matrix: NDArray[np.float64] | None = None
        if text in contrasts:
            matrix = np.asarray(contrasts[text].get_coding_matrix(reduced_rank=scoped.reduced), float)
        elif scoped.reduced:
            # A numeric basis that spans the intercept loses one column beside it.
            names = values[text].table.columns
            matrix = np.eye(len(names))[:, names != values[text].metadata.drop_field]
        return CodedFactor(encoders[text], matrix)

    return {
        structure.term: TermBuilder(
            [[encode_factor(scoped) for scoped in product.factors] for product in structure.scoped_terms],
            [product.scale for product in structure.scoped_terms],
        )
        for structure in spec.structure
        if all(factor.text in encoders for factor in list_factors(structure.term))
    }
