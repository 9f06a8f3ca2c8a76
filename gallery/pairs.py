"""Terms that substitute for each other

At BIC, tc and hdl are each selected in about half of the resamples, yet nearly every resample selects one
of them. Their correlation does not show this.
"""

import stabviz

result = stabviz.vis("progression ~ .", stabviz.datasets.diabetes(), rng=1)
chart = result.plot("pairs", penalty="bic")
