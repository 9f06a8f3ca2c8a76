"""Permutation importance of a random forest

The importance of each predictor of diabetes progression, measured on held-out halves of the data and
compared with permuted copies of the predictors.
"""

from sklearn.ensemble import RandomForestRegressor

import stabviz

data = stabviz.datasets.diabetes()
forest = RandomForestRegressor(30, min_samples_leaf=5, max_features=0.5)
result = stabviz.importance(forest, data, "progression", n_resamples=30, rng=1)
chart = result.plot()

if __name__ == "__main__":
    print(result)
