"""Markdown tables whose rows are measured as they are printed."""

import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple


class Table(NamedTuple):
    """`rows` maps a row's name to a function that returns its other cells."""

    title: str
    method: str
    columns: Sequence[str]
    rows: Mapping[str, Callable[[], Sequence[str]]]


class PeerNotInstalledError(Exception):
    """A row requires a peer that is not installed."""


def print_table(table: Table, row_filters: Sequence[str]) -> bool:
    """Measure and print the rows whose names contain any of `row_filters`. Return False if one raised."""
    names = [name for name in table.rows if any(text.lower() in name.lower() for text in row_filters or [""])]
    if names:
        print(f"\n## {table.title}\n\n{table.method}\n")
        _print_row(table.columns)
        _print_row("---" for _ in table.columns)
    succeeded = True
    for name in names:
        try:
            cells = table.rows[name]()
        except PeerNotInstalledError as peer:
            cells = [f"skipped: {peer} is not installed"]
        except Exception as error:
            traceback.print_exc()
            cells = [f"**failed**: {type(error).__name__}"]
            succeeded = False
        _print_row([name, *cells, *[""] * (len(table.columns) - 1 - len(cells))])
    return succeeded


def _print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _format_number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def format_duration(seconds: float) -> str:
    """Format a time to about three significant digits."""
    unit, unit_seconds = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{_format_number(seconds / unit_seconds)} {unit}"


def format_ratio(ratio: float) -> str:
    """Format a ratio."""
    return f"{_format_number(ratio)}x"


def format_target_status(is_met: bool) -> str:
    """Format whether a performance target is met, with a miss in bold, so that a regression is visible."""
    return "met" if is_met else "**missed**"
