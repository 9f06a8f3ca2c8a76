"""Stability of an importance ranking

The rank of each predictor in a ridge regression's importances, across half-samples. Only the top ranks
are stable.
"""

from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stabviz

ridge = make_pipeline(StandardScaler(), Ridge(alpha=20))
result = stabviz.importance(ridge, stabviz.datasets.diabetes(), "progression", n_resamples=100, rng=1)
chart = result.plot("ranks")

if __name__ == "__main__":
    print(result.table()[["term", "mean_rank", "sd_rank"]])
