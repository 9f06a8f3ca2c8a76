"""The most probable models, and their size

No model of the diabetes data has more than 22% posterior probability. The best two differ in whether hdl
replaces tc and ldl.
"""

import altair as alt

import stabviz

result = stabviz.bma("progression ~ .", stabviz.datasets.diabetes(), rng=1)
chart = alt.vconcat(result.plot("models"), result.plot("size"), spacing=30)
