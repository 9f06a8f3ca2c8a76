"""The report text and figures of a `vis` result."""

from stabviz.methods.common.selection_result import SelectionResult
from stabviz.results.content import Figure, Finding, Reference
from stabviz.results.descriptions import format_search, join_names
from stabviz.results.verdicts import format_percent

REFERENCES = (
    Reference(
        "Müller and Welsh, 2010",
        "Müller and Welsh (2010). On model selection curves. International Statistical Review 78, 240–256.",
    ),
    Reference(
        "Tarr et al., 2018",
        "Tarr, Müller and Welsh (2018). mplot: an R package for graphical model stability and variable "
        "selection procedures. Journal of Statistical Software 83(9), 1–28.",
    ),
)


def describe_procedure(result: SelectionResult, max_size: int | None) -> str:
    """Return the sentence for the methods paragraph."""
    citations = "; ".join(reference.citation for reference in REFERENCES)
    return (
        f"Model selection by {format_search(result.diagnostics.search, max_size)} was repeated on "
        f"{result.describe_resampling()}, and inclusion frequencies were read at the penalties of AIC and "
        f"BIC ({citations})."
    )


def build_figures(result: SelectionResult) -> list[Figure]:
    """Return the inclusion, stability, loss and coefficient charts with their captions."""
    return [
        result.build_inclusion_figure(
            "Each curve is the fraction of resamples whose best model includes that term, as the penalty on "
            "size grows."
        ),
        Figure(
            result.plot("stability"),
            "Each bubble is a model, and its area is how often it is the best of its size. A large bubble is "
            "a stable choice for that size, which may itself be a poor one or have no other model; a column "
            "of small ones means that the data cannot tell those models apart.",
        ),
        Figure(
            result.plot("loss"),
            "Each point is a model fitted to the original data, and lower is a better fit. Where the lowest "
            "points level off, more terms add little.",
        ),
        Figure(
            result.plot("coefficients", penalty="bic"),
            "How far each coefficient moves when selection by BIC is repeated, counting a term that is left "
            "out as zero. Unlike the standard errors of one chosen model, this spread allows for the choice. "
            "It is not a confidence interval.",
        ),
    ]


def build_substitute_findings(result: SelectionResult) -> list[Finding]:
    """Return a finding on the strongest pair of substitutes at BIC, or else at AIC, if there is one."""
    for label in ("BIC", "AIC"):
        for pair in result.find_substitutes(label).head(1).itertuples():
            probabilities = result.inclusion(label).set_index("term")["probability"]
            claim = f"The terms {join_names([pair.first, pair.second])} compete for selection."
            detail = (
                f"At {label} they are selected in {format_percent(probabilities[pair.first])} and "
                f"{format_percent(probabilities[pair.second])} of resamples, but at least one of them is in "
                f"{pair.either:.0%}. Both are in {pair.both:.0%}, against {pair.expected:.0%} if they were "
                "selected independently. The variables themselves need not be correlated."
            )
            return [Finding(claim, detail)]
    return []


def build_top_model_finding(result: SelectionResult) -> Finding:
    """Return the finding on the model that BIC selects most often."""
    top_model = result.models("bic", top=1).iloc[0]
    probability = top_model["probability"]
    if probability < 0.05:  # Monte Carlo error decides the order of such rare models.
        return Finding("No single model stands out.", "At BIC none is selected in even 5% of resamples.")
    claim = "One model wins most resamples." if probability > 0.5 else "No single model wins most resamples."
    terms = join_names(top_model["terms"]) or "no terms"
    return Finding(
        claim, f"At BIC the most frequent is the one with {terms}, selected in {probability:.0%} of them."
    )
