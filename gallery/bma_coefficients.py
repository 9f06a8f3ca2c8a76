"""Model-averaged coefficients

Each coefficient's posterior is a point mass at zero plus a continuous part. Two modes mean that the
coefficient depends on which other terms are included.
"""

import stabviz

result = stabviz.bma("progression ~ .", stabviz.datasets.diabetes(), rng=1)
chart = result.plot("coefficients", highlight=["bmi", "sex", "tc", "ldl", "hdl", "tch"])
