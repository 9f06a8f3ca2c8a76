"""Finding and running the peers, and formatting a comparison with them."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.tables import PeerNotInstalledError, format_duration, format_ratio, format_target_status

PEERS = ("R", "mplot", "leaps", "lmSubsets", "bestglm", "glmnet", "adelie", "BAS", "BMS")
COLUMNS = ("Task", "stabviz", "Peer", "Peer time", "Ratio", "Target", "Result", "Check")

_SCRIPT_DIRECTORY = Path(__file__).parent
# adelie may need a different NumPy version, and so a separate environment.
_ADELIE_PYTHON = os.environ.get("ADELIE_PYTHON", sys.executable)


@functools.cache
def get_peer_version(name: str) -> str:
    """Return a peer's version, or an empty string if it is not installed."""
    if name == "adelie":
        command = [_ADELIE_PYTHON, "-c", "from importlib.metadata import version; print(version('adelie'))"]
    else:
        command = ["Rscript", "-e", f"cat(format(packageVersion('{'base' if name == 'R' else name}')))"]
    if not shutil.which(command[0]):
        return ""
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def run_peer(peer: str, job: str, data: pd.DataFrame, **arrays: Any) -> tuple[float, np.ndarray]:
    """Return the seconds that a job of jobs.R or adelie_path.py took, and its result, flattened."""
    if not get_peer_version(peer):
        raise PeerNotInstalledError(peer)
    with tempfile.TemporaryDirectory() as directory:
        for name, values in {"X": data.drop(columns="y").T, "y": data["y"], **arrays}.items():
            np.asarray(values, dtype=float).tofile(Path(directory, name))
        if peer == "adelie":
            command = [_ADELIE_PYTHON, str(_SCRIPT_DIRECTORY / "adelie_path.py"), job]
        else:
            command = ["Rscript", str(_SCRIPT_DIRECTORY / "jobs.R"), peer, job]
        thread_limits = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        process = subprocess.run(
            command, cwd=directory, env=os.environ | thread_limits, capture_output=True, text=True
        )
        if process.returncode:
            raise RuntimeError(f"{peer} failed: {process.stderr}")
        output = np.fromfile(Path(directory, "out"))
    return output[0], output[1:]


def format_comparison(
    seconds: float, peer: str, peer_seconds: float, target: float | None, check: str = ""
) -> list[str]:
    """Return the cells of a row whose speedup, `peer_seconds` over `seconds`, should reach `target`."""
    speedup = peer_seconds / seconds
    target_cells = (
        ["none", ""] if target is None else [f"{target:,.4g}x", format_target_status(speedup >= target)]
    )
    return [
        format_duration(seconds),
        peer,
        format_duration(peer_seconds),
        format_ratio(speedup),
        *target_cells,
        check,
    ]


def format_agreement(probabilities: Any, peer_probabilities: np.ndarray) -> str:
    """Return the cell that states whether two sets of inclusion probabilities agree to 1e-4."""
    max_difference = np.abs(np.asarray(probabilities) - peer_probabilities).max()
    return (
        "same probabilities" if max_difference < 1e-4 else f"**probabilities differ** by {max_difference:.2g}"
    )
