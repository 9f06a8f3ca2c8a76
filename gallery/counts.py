"""Counts with an exposure.

The log of the years insured is an offset in every fit, so the terms model the rate of claims.
"""

import stabviz

data = stabviz.datasets.claims()
design = stabviz.design("claims ~ .", data, family="poisson", exposure="years")
chart = stabviz.vis(design, n_resamples=200, rng=1).plot()
