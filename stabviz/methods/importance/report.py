"""The report's text for an `importance` result. `score` is None for a selector."""

from stabviz.utils.formatting import format_count


def describe_procedure(estimator: str, score: str | None, n_resamples: int) -> str:
    """Return the sentence for the methods paragraph."""
    measure = "selection frequency" if score is None else f"the fall in held-out {score} on permutation"
    half_samples = format_count(n_resamples, "half-sample")
    return f"Importance in {estimator} was measured as {measure}, over {half_samples}."


def build_caption(score: str | None, has_baseline: bool) -> str:
    """Return the caption of the importance chart."""
    meaning = "how much held-out prediction suffers from shuffling"
    if score is None:
        meaning = "how often the selector keeps"
    baseline = ", against the grey level of shuffled copies" if has_baseline else ""
    return (
        f"Each bar is {meaning} that term{baseline}. Correlated terms share their importance, so each can "
        "look weak."
    )
