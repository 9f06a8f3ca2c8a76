"""Print benchmark tables as Markdown."""

import argparse
import os
import platform
import re
import warnings
from importlib.metadata import version
from pathlib import Path

import stabviz
from benchmarks import accuracy, growth, interfaces, peers, startup
from benchmarks.peers.runner import PEERS, get_peer_version
from benchmarks.tables import print_table

SECTIONS = {
    "peers": peers.TABLES,
    "accuracy": accuracy.TABLES,
    "interfaces": interfaces.TABLES,
    "growth": growth.TABLES,
    "startup": startup.TABLES,
}
_ADELIE_HELP = "If adelie is in a separate environment, set ADELIE_PYTHON to that environment's interpreter."


def describe_machine() -> str:
    """Return the hardware and the package versions. Like the memory measurements, this requires Linux."""
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "scikit-learn", "altair"))
    installed = ", ".join(f"{name} {get_peer_version(name)}" for name in PEERS if get_peer_version(name))
    missing = ", ".join(name for name in PEERS if not get_peer_version(name))
    return (
        f"- {processor[0]}, {len(os.sched_getaffinity(0))} cores, {memory:.0f} GB, "
        f"load {os.getloadavg()[0]:.1f} at the start\n"
        f"- stabviz {stabviz.__version__}, Python {platform.python_version()}, {libraries}\n"
        f"- Peers: {installed or 'none'}. Not installed: {missing or 'none'}."
    )


def main() -> None:
    """Run the sections and rows that the command line names."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__, epilog=_ADELIE_HELP)
    parser.add_argument(
        "filters", nargs="*", help=f"sections ({', '.join(SECTIONS)}), or substrings of row names"
    )
    filters = parser.parse_args().filters
    sections = [name for name in SECTIONS if name in filters] or list(SECTIONS)
    row_filters = [text for text in filters if text not in SECTIONS]
    warnings.simplefilter("ignore", stabviz.StabvizWarning)
    print(describe_machine(), flush=True)
    succeeded = [print_table(table, row_filters) for section in sections for table in SECTIONS[section]]
    raise SystemExit(not all(succeeded))


if __name__ == "__main__":
    main()
