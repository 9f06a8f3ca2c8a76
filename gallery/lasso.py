"""Which diabetes variables does the lasso select?

Inclusion along the lasso path, with the two cross-validated penalties marked.
"""

import stabviz

result = stabviz.bootstrap_lasso("progression ~ .", stabviz.datasets.diabetes(), rng=1)
chart = result.plot()

if __name__ == "__main__":
    print(result)
