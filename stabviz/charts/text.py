"""Chart text: escaping, truncation, wrapping and width estimation."""

import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, takewhile

from stabviz.utils.formatting import format_list

LINE_HEIGHT = 13
_MAX_LABEL_LENGTH = 36


def escape_text(text: object) -> str:
    """Return visually identical text that cannot close a script element or make an SVG file invalid."""
    # Altair writes specs into <script> unescaped; a zero-width space breaks up "</" and "<!".
    return re.sub(r"[\x00-\x1f\u2028\u2029]", " ", re.sub(r"<(?=[/!])", "<\u200b", str(text)))


def truncate_labels(names: Sequence[object]) -> list[str]:
    """Replace the middle of each long name with an ellipsis, unless two labels would then be equal."""
    full_names = [str(name) for name in names]
    half_length = _MAX_LABEL_LENGTH // 2
    truncated = [
        name if len(name) <= _MAX_LABEL_LENGTH else f"{name[:half_length]}…{name[1 - half_length :]}"
        for name in full_names
    ]
    label_counts = Counter(truncated)
    return [
        label if label_counts[label] == 1 else name for label, name in zip(truncated, full_names, strict=True)
    ]


def truncate_model_terms(models: Iterable[Sequence[str]], terms: Collection[str]) -> list[tuple[str, ...]]:
    """Return `models` with truncated term names that remain distinct among all `terms`."""
    labels = dict(zip(terms, truncate_labels(list(terms)), strict=True))
    return [tuple(labels[term] for term in model) for model in models]


def format_truncated_list(names: Sequence[str], max_length: int = 80, separator: str = ", ") -> str:
    """Join as many `names` as fit in about `max_length` characters (at least one), and count the rest."""
    cumulative_lengths = accumulate(len(name) + len(separator) for name in names)
    n_shown = max(
        1, len(list(takewhile(lambda length: length <= max_length + len(separator), cumulative_lengths)))
    )
    return format_list(names, n_shown, separator)


def format_model_label(terms: Sequence[str], max_length: int = 80) -> str:
    """Format a model as the sum of its `terms`, in about `max_length` characters."""
    return format_truncated_list(terms, max_length, " + ") if len(terms) else "(no terms)"


def wrap_notes(notes: Sequence[str], width: float) -> list[str]:
    """Wrap `notes` into subtitle lines `width` pixels wide. After the first, short notes share a line."""
    max_length = int(width / 5.4)
    lines = list[str]()
    for index, note in enumerate(filter(None, notes)):
        if index > 1 and len(lines[-1]) + len(note) < max_length:
            lines[-1] += f" {note}"
        else:
            lines += textwrap.wrap(note, max_length, break_on_hyphens=False)
    return list(map(escape_text, lines))


def replace_minus_signs(text: str) -> str:
    """Replace the hyphen of each negative number in `text` with the Unicode minus sign, as on the axes."""
    return re.sub(r"(?<!e)-(?=\d)", "−", text)


def estimate_text_width(labels: Sequence[str]) -> int:
    """Return a slight overestimate of the width of the widest of `labels`, in pixels."""
    return round(max((sum(map(_estimate_character_width, label)) for label in labels), default=0))


def _estimate_character_width(character: str) -> float:
    if character in " fijlrtI.,:;'()[]/-":
        return 3.8
    if character in "mwMW%…@" or unicodedata.east_asian_width(character) in "WF":
        return 11
    return 8 if character.isupper() else 6.5
