"""Posterior inclusion probabilities

The average over all 1,024 models of the diabetes data. Four terms have a probability near 1, and the
evidence for one effect is divided among three cholesterol measures.
"""

import stabviz

result = stabviz.bma("progression ~ .", stabviz.datasets.diabetes(), rng=1)
chart = result.plot()
