"""Model selection by the adaptive fence

Each peak is a model that is often selected in simulations from the full fit. The highest includes only the
two strongest predictors of diabetes progression; the first, which is chosen, adds three weaker ones.
"""

import stabviz

data = stabviz.datasets.diabetes()
result = stabviz.adaptive_fence("progression ~ .", data, n_resamples=2000, rng=1)
chart = result.plot()

if __name__ == "__main__":
    print(result)
    print(result.refit().params)
