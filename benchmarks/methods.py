"""Each method with its defaults, and every table and chart of its result."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.linear_model import Ridge

import stabviz


class Method(NamedTuple):
    """`tables` maps a method of the result to its arguments. The main table is first."""

    run: Callable[..., Any]
    tables: dict[str, tuple]
    charts: tuple[str, ...]

    def compute_main_table(self, design: stabviz.Design, **options: Any) -> Any:
        """Run the method and return its main table."""
        return getattr(self.run(design, **options), next(iter(self.tables)))()


def _build_selection_tables(penalty: str, *extra_tables: str) -> dict[str, tuple]:
    tables = _build_tables("inclusion", "baseline", "models", *extra_tables)
    return tables | dict.fromkeys(("coefficients", "pairs", "refit"), (penalty,))


def _build_tables(*names: str) -> dict[str, tuple]:
    return dict.fromkeys(names, ())


METHODS = {
    "vis": Method(
        stabviz.vis, _build_selection_tables("bic", "subsets", "ranks"), ("inclusion", "loss", "stability")
    ),
    "lasso": Method(
        stabviz.bootstrap_lasso,
        _build_selection_tables("1se", "path", "cv"),
        ("inclusion", "stability", "path", "cv"),
    ),
    "bma": Method(
        stabviz.bma,
        _build_tables("inclusion", "baseline", "models", "sizes", "coefficients", "predict"),
        ("inclusion", "models", "size", "coefficients"),
    ),
    "fence": Method(stabviz.adaptive_fence, _build_tables("curve", "peaks", "subsets"), ("curve",)),
    "importance": Method(
        lambda design, **options: stabviz.importance(Ridge(), design, **options),
        _build_tables("table", "resamples", "baseline"),
        ("importance", "ranks"),
    ),
    "compare": Method(
        stabviz.compare,
        _build_tables("summary", "scores"),
        ("differences", "scores"),
    ),
}
