"""Counts and lists of names, as messages, printed results and charts write them."""

import difflib
import re
from collections.abc import Collection, Iterable


def format_count(count: int, noun: str) -> str:
    """Return `count` with its `noun`, in the plural where needed."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(
    items: Iterable[str], max_count: int, separator: str = ", ", conjunction: bool = False
) -> str:
    """Join the first `max_count` items, and count the rest.

    Parameters
    ----------
    conjunction
        Whether "and" precedes the last item. A count is then never given in place of a single item.
    """
    items = list(items)
    if len(items) > max_count + conjunction:
        noun = "others" if conjunction else "more"
        return f"{separator.join(items[:max_count])} and {len(items) - max_count:,} {noun}"
    if conjunction and len(items) > 1:
        return f"{separator.join(items[:-1])} and {items[-1]}"
    return separator.join(items)


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """List `names` in quotes, for an error message or a warning."""
    return format_list(map(repr, names), max_count)


def format_terms(
    terms: Iterable[str], max_count: int = 12, empty: str = "none", conjunction: bool = False
) -> str:
    """List `terms` for a sentence, or return `empty` if there are none."""
    return format_list(map(quote_ambiguous_name, terms), max_count, conjunction=conjunction) or empty


def quote_ambiguous_name(name: str) -> str:
    """Quote a name that would read as two in a list. A comma in brackets, as in bs(x, 4), does not count."""
    return f"“{name}”" if re.search(", | and ", re.sub(r"\(.*\)", "", name)) else name


def suggest_close_names(name: object, valid_names: Collection[str]) -> str:
    """Return a question that offers the `valid_names` which resemble `name`, or "" if none does."""
    by_folded_name = {valid.casefold(): valid for valid in valid_names}
    matches = difflib.get_close_matches(str(name).casefold(), by_folded_name)
    return f"Did you mean {' or '.join(repr(by_folded_name[match]) for match in matches)}?" if matches else ""


def suggest_names(name: object, valid_names: Collection[str]) -> str:
    """Return a sentence that offers the `valid_names` which resemble `name`, or else lists them."""
    return suggest_close_names(name, valid_names) or f"Choose from {format_names(valid_names, max_count=12)}."
