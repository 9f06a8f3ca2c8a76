"""Limits on the size of a design, checked before its matrix is built."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from stabviz.exceptions import SizeLimitError

MAX_COLUMNS = 100_000
MAX_CELLS = 1_000_000_000
MAX_LEVELS = 5_000
MAX_SEARCH_COEFFICIENTS = 1_000

# A count made before the matrix is built can be too high, as when one factor is nested in another.
# A matrix up to this size is therefore built, and its columns are counted after.
_MAX_UNCHECKED_CELLS = 50_000_000

_is_search = ContextVar("is_search", default=False)


@contextmanager
def apply_search_limits() -> Iterator[None]:
    """While a model is read, also reject a large matrix with too many columns for a subset search."""
    token = _is_search.set(True)
    try:
        yield
    finally:
        _is_search.reset(token)


def check_size(n_rows: int, n_columns: int) -> None:
    """Raise a SizeLimitError if the design matrix would exceed `MAX_COLUMNS` or `MAX_CELLS`."""
    if n_columns > MAX_COLUMNS or n_rows * n_columns > MAX_CELLS:
        raise SizeLimitError(
            f"The model needs {n_columns:,} columns on {n_rows:,} rows; the limit is {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells. Use fewer terms, fewer levels or a sample of the rows."
        )
    if _is_search.get() and n_rows * n_columns > _MAX_UNCHECKED_CELLS:
        check_search_width(n_columns, " If most combinations of levels are empty, make one factor of them.")


def check_search_width(n_coefficients: int, advice: str = "") -> None:
    """Raise a SizeLimitError, ending with `advice`, if `n_coefficients` is too many for a subset search."""
    if n_coefficients > MAX_SEARCH_COEFFICIENTS:
        raise SizeLimitError(
            f"The model has {n_coefficients:,} coefficients, and a search over subsets takes at most "
            f"{MAX_SEARCH_COEFFICIENTS:,}. Merge rare levels, or use stabviz.bootstrap_lasso, which "
            f"takes many more." + advice
        )
