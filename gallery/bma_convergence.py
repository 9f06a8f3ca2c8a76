"""MCMC over a model space too large to enumerate

Ten measurements and their 45 interactions make too many models to enumerate, so eight chains sample them.
Their running estimates converge to the same value.
"""

import stabviz

result = stabviz.bma("progression ~ (.)**2", stabviz.datasets.diabetes(), rng=1)
chart = result.plot("convergence", highlight=["age", "tc", "ldl", "hdl", "age:sex", "bmi:bp"])
