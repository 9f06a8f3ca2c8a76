"""Coefficient stability

The distribution of each coefficient when selection by BIC is repeated on resamples of the diabetes data.
The selected model's interval for ltg is far narrower than the resampled one, because it ignores the
uncertainty of model selection.
"""

import stabviz

result = stabviz.vis("progression ~ .", stabviz.datasets.diabetes(), rng=1)
chart = result.plot("coefficients", penalty="bic")
