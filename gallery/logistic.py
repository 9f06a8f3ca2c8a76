"""A logistic model with factors.

Each factor is one term, with its noise limit marked beside its bar. Age is forced into every model.
"""

import stabviz

data = stabviz.datasets.affairs()
result = stabviz.vis("affair ~ .", data, family="binomial", force_in="age", n_resamples=200, rng=1)
chart = result.plot()
