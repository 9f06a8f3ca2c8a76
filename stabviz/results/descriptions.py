"""Phrases on the data and the run that printed results, charts and reports share."""

from collections.abc import Iterable

from stabviz.inputs.model import Design
from stabviz.results.summary import Diagnostics, Terms
from stabviz.utils.formatting import format_count, format_terms

MAX_LISTED_NAMES = 12
_SEARCH_DESCRIPTIONS = {
    "exact": "an exact search over all subsets",
    "approximate": "an approximate search over subsets",
    "forward": "forward selection",
    "backward": "backward elimination",
}


def join_names(names: Iterable[str], max_count: int = MAX_LISTED_NAMES) -> str:
    """Return `names` as prose, with "and" before the last."""
    return format_terms(names, max_count, empty="", conjunction=True)


def format_failures(diagnostics: Diagnostics) -> str:
    """Return the number of failed resamples as a parenthesis to append, or "" if none failed."""
    return f" ({diagnostics.n_failed:,} failed and left out)" if diagnostics.n_failed else ""


def format_resample_count(diagnostics: Diagnostics, noun: str) -> str:
    """Return the number of resamples with their `noun`, and how many of them failed."""
    return format_count(diagnostics.n_resamples, noun) + format_failures(diagnostics)


def format_search(search: str, max_size: int | None) -> str:
    """Return the noun phrase for a kind of subset search, with its limit on the size."""
    limit = "" if max_size is None else f", up to {max_size} coefficients"
    return _SEARCH_DESCRIPTIONS[search] + limit


def format_model_name(design: Design) -> str:
    """Return the family and the response, as the start of a sentence."""
    label = design.family.label
    return f"{label[0].upper()}{label[1:]} model of {design.response}"


def describe_forced_terms(force_in: Terms) -> list[str]:
    """Return the sentence that names the forced terms, if there are any."""
    return [f"Forced into every model: {format_terms(force_in)}."] if force_in else []


def describe_design(design: Design) -> list[str]:
    """Return the sentences that say what was fitted."""
    event = "" if design.event is None else f" (event: {design.event})"
    facts = [format_count(design.n_obs, "observation"), format_count(len(design.terms), "term")]
    if design.clusters is not None:
        facts[0] += f" in {format_count(int(design.clusters.max()) + 1, 'cluster')}"
    if design.n_dropped:
        facts.append(f"{format_count(design.n_dropped, 'row')} dropped (missing values or zero weight)")
    if design.family.is_classification and design.columns:
        trials = 1 if design.trials is None else design.trials
        counts = trials * (1 if design.frequencies is None else design.frequencies)
        events = min((design.y * counts).sum(), ((1 - design.y) * counts).sum())
        facts.append(f"{events / len(design.columns):,.1f} events per coefficient")
    return [f"{format_model_name(design)}{event}: {', '.join(facts)}.", *design.notes]
