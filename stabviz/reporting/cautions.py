"""The limitations that a report states next to its findings."""

from collections.abc import Mapping, Sequence

from scipy.special import bdtrc

from stabviz.reporting.agreement import AgreementResult
from stabviz.reporting.consistency import describe_model_differences
from stabviz.reporting.sections import list_titles
from stabviz.reporting.verdict_columns import (
    collect_field,
    collect_probabilities,
    count_judged_terms,
    describe_abstentions,
    describe_multiplicity,
)
from stabviz.results.base import Result
from stabviz.results.descriptions import join_names
from stabviz.results.verdicts import VerdictColumn
from stabviz.utils.formatting import format_count

_MIN_RESAMPLES_WITHOUT_CAUTION = 200
# A noise term almost never has this inclusion probability where the baseline's upper limit is at most 50%.
_CONCLUSIVE_PROBABILITY = 0.95


def build_cautions(results: Sequence[Result], agreement: AgreementResult | None) -> list[str]:
    """Return the cautions on the analyses together, then each distinct caution of a single result."""
    titles = list_titles(results)
    cautions = describe_model_differences(results, titles)
    if agreement is not None:
        columns = agreement.verdict_columns
        cautions += describe_abstentions(columns) + describe_multiplicity(columns)
        cautions += _describe_global_null(columns)
    if any(result.diagnostics.search == "approximate" for result in results):
        cautions.append("The search over subsets is approximate, so it may have missed the best models.")
    counts = [count for result in results if (count := result.get_inclusion_resample_count()) is not None]
    if counts and min(counts) < _MIN_RESAMPLES_WITHOUT_CAUTION:
        cautions.append(
            f"With only {format_count(min(counts), 'resample')}, a share has a Monte Carlo error of up to "
            f"{50 / min(counts) ** 0.5:.0f} percentage points."
        )
    sources: dict[str, list[str]] = {}
    for result, title in zip(results, titles, strict=True):
        for caution in result.get_cautions():
            sources.setdefault(caution, []).append(title.lower())
    return cautions + [f"{join_names(names).capitalize()}: {caution}" for caution, names in sources.items()]


def describe_omissions(left_out: Mapping[str, str]) -> list[str]:
    """Return a sentence for each distinct reason in `left_out`, which maps analyses' names to reasons."""
    sentences = []
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name in left_out if left_out[name] == reason]
        sentences.append(f"Left out: {join_names(names)}. {reason}")
    return sentences


def _describe_global_null(columns: Sequence[VerdictColumn]) -> list[str]:
    """Return a caution if the verdicts are consistent with no term having an effect.

    That is so if no column's count of supported terms is significant at 5%, and no probability is conclusive.
    """
    n_judged = count_judged_terms(columns)
    n_supported = int((collect_field(columns, "verdict") == "above noise").sum().max())
    has_low_baseline = collect_field(columns, "baseline_upper") <= 0.5
    is_conclusive = collect_probabilities(columns).where(has_low_baseline) >= _CONCLUSIVE_PROBABILITY
    if not n_supported or is_conclusive.any(axis=None):
        return []
    p_value = bdtrc(n_supported - 1, n_judged, 0.05)
    if p_value < 0.05 or n_judged == 1:
        return []
    return [
        f"All of this could be chance. No check passes more than {format_count(n_supported, 'term')}, and "
        f"{n_judged:,} independent terms of pure noise would do as well in up to {p_value:.0%} of data sets."
    ]
