"""Loss against model size

All 1,024 models of the diabetes data. The best model of each size includes bmi, and those without it have
a much higher loss, so no other variable can replace it.
"""

import stabviz

result = stabviz.vis("progression ~ .", stabviz.datasets.diabetes(), rng=1)
chart = result.plot("loss", highlight="bmi")
