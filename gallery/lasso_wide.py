"""Five active variables among 5,000, from 200 rows.

The lasso on half-samples ranks the candidates, and stability selection keeps a set in which the expected
number of false selections is at most one.
"""

import stabviz

data = stabviz.datasets.simulate(200, 5_000, n_active=0, rng=1)
effects = {"x100": 0.9, "x1200": -0.7, "x2300": 0.6, "x3400": -0.5, "x4500": 0.4}
data["y"] += data[list(effects)] @ list(effects.values())

result = stabviz.bootstrap_lasso("y ~ .", data, resampling="halves", n_resamples=200, rng=1)
chart = result.plot()

if __name__ == "__main__":
    print(result.stable_terms(expected_false=1))
