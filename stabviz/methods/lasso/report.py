"""What a report says and shows of a `bootstrap_lasso` result."""

from stabviz.methods.common.selection_result import SelectionResult
from stabviz.results.content import Figure, MethodDescription, Reference
from stabviz.utils.arrays import FloatArray

_LASSO_REFERENCE = Reference(
    "Tibshirani, 1996",
    "Tibshirani (1996). Regression shrinkage and selection via the lasso. "
    "Journal of the Royal Statistical Society, Series B 58, 267–288.",
)


def describe_method(result: SelectionResult, penalty_name: str, grid: FloatArray) -> MethodDescription:
    """Return the methods text, for the kind of penalty `penalty_name` on a `grid` of penalties."""
    references: tuple[Reference, ...] = ()
    if penalty_name == "lasso":
        references = (_LASSO_REFERENCE,)
        penalty_name += f" ({_LASSO_REFERENCE.citation})"
    text = (
        f"The {penalty_name} was refitted to {result.describe_resampling()} on a grid of {len(grid):,} "
        f"penalties ({min(grid):.3g} to {max(grid):.3g}), and read at the penalty with the least "
        "cross-validated error and at the largest within one standard error of it."
    )
    if len(result.design.columns) > len(result.design.terms):
        text += " Each term's columns were penalised as a group."
    settings = result.settings
    return MethodDescription(text, references, settings.force_in, uses_baseline=settings.redundant)


def build_figures(result: SelectionResult) -> list[Figure]:
    """Return the inclusion and path charts with their captions."""
    return [
        result.build_inclusion_figure(
            "Each curve is the share of resamples in which the lasso keeps that term. The "
            "cross-validated error is least at min, and 1se is the largest penalty that does about as well."
        ),
        Figure(
            result.plot("path"),
            "Each line is a standardised coefficient on the original data. Terms that stay away from zero at "
            "large penalties are those that the lasso takes first.",
        ),
    ]
