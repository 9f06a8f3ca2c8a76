"""Which models does the lasso path pass through?

A bubble for each model that is the first of its size on the path in some resample of the diabetes data.
"""

import stabviz

result = stabviz.bootstrap_lasso("progression ~ .", stabviz.datasets.diabetes(), rng=1)
chart = result.plot("stability", highlight="sex")

if __name__ == "__main__":
    print(result.models("1se", top=5))
