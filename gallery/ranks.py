"""Rank stability

The terms of the full diabetes model, ranked by p-value in every resample. Four keep the top ranks;
the order of the last five is mostly chance.
"""

import stabviz

result = stabviz.vis("progression ~ .", stabviz.datasets.diabetes(), rng=1)
chart = result.plot("ranks")
