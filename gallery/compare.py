"""Which choice predicts best?

Seven ways to model diabetes progression, on the same folds, with selection and tuning repeated in each.
The linear methods are statistically indistinguishable, and the forest has a larger error.
"""

from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import RandomForestRegressor

import stabviz
from stabviz import SelectionRegressor

data = stabviz.datasets.diabetes()
candidates = {
    "all terms": list(data.columns.drop("progression")),
    "bmi and ltg": ["bmi", "ltg"],
    "best subset (BIC)": SelectionRegressor(),
    "lasso": SelectionRegressor("lasso"),
    "model averaging": SelectionRegressor("bma"),
    "partial least squares": PLSRegression(2),
    "random forest": RandomForestRegressor(30, min_samples_leaf=5, max_features=0.5),
}
result = stabviz.compare("progression ~ .", data, candidates=candidates, cv=10, rng=1)
chart = result.plot()

if __name__ == "__main__":
    print(result)
