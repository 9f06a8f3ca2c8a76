"""Model stability

How often each model of the diabetes data is the best of its size. One large bubble is a stable choice, and
many small ones mean that the data do not distinguish the models.
"""

import stabviz

result = stabviz.vis("progression ~ .", stabviz.datasets.diabetes(), rng=1)
chart = result.plot("stability", highlight="hdl")
