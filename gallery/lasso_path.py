"""The lasso's coefficients, and the cross-validation error that selects the penalty.

Both come from the original diabetes data, on the same axis of penalties.
"""

import stabviz

result = stabviz.bootstrap_lasso("progression ~ .", stabviz.datasets.diabetes(), rng=1)
chart = result.plot("path") | result.plot("cv")

if __name__ == "__main__":
    print(result.selected("min"), result.selected("1se"), sep="\n")
