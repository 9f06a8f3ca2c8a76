"""Timings of stabviz against peers: other packages that compute the same results."""

from benchmarks.peers import averaging, cores, end_to_end, lasso, new_process, sklearn_loops, subsets

TABLES = [
    module.TABLE for module in (end_to_end, subsets, lasso, averaging, sklearn_loops, cores, new_process)
]
