"""The time that stabviz adds to a script that fits a model and draws a chart."""

import functools
import tempfile

from benchmarks.peers.runner import COLUMNS
from benchmarks.startup import FIT_SCRIPT
from benchmarks.tables import Table, format_duration, format_ratio, format_target_status
from benchmarks.timing import run_python, time_call

_VIS_SCRIPT = FIT_SCRIPT + "import stabviz; stabviz.vis(linear, progress=False).plot().to_dict()"
# The order matters: the "cold" run fills the compilation cache that the "warm" run reads.
_SCRIPTS = {"cold": _VIS_SCRIPT, "warm": _VIS_SCRIPT, "reference": FIT_SCRIPT + "import altair"}


@functools.cache
def _time_scripts() -> dict[str, float]:
    """Return the minimum time of each of `_SCRIPTS` in three rounds."""
    seconds: dict[str, list[float]] = {name: [] for name in _SCRIPTS}
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache_directory:
            for name, code in _SCRIPTS.items():
                run_script = functools.partial(run_python, code, NUMBA_CACHE_DIR=cache_directory)
                seconds[name].append(time_call(run_script)[0])
    return {name: min(values) for name, values in seconds.items()}


def _compare_script(name: str, max_ratio: float) -> list[str]:
    seconds = _time_scripts()[name]
    reference_seconds = _time_scripts()["reference"]
    return [
        format_duration(seconds),
        "the fit and `import altair`",
        format_duration(reference_seconds),
        f"{format_ratio(seconds / reference_seconds)} as long",
        f"at most {max_ratio}x",
        format_target_status(seconds <= max_ratio * reference_seconds),
    ]


TABLE = Table(
    "A new process",
    "Elapsed time of a script that fits the diabetes data and calls `vis(fit).plot().to_dict()`, "
    "the fastest of three runs. The first run has an empty `NUMBA_CACHE_DIR`.",
    COLUMNS,
    {
        "new process": lambda: _compare_script("warm", 2),
        "new process, first run": lambda: _compare_script("cold", 8),
    },
)
