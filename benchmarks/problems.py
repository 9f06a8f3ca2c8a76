"""The data that the benchmarks share."""

from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn import datasets as sklearn_datasets

from stabviz import datasets

SEED = 7321
EQUICORRELATED: dict[str, Any] = {"correlation": 0.7, "structure": "equal"}
PURE_NOISE: dict[str, Any] = {"n_active": 0}
LOGISTIC: dict[str, Any] = {"family": "binomial"}


def simulate_data(n: int, p: int, **options: Any) -> pd.DataFrame:
    """Return predictors x0, x1, ... and then the response y."""
    return datasets.simulate(n, p, rng=SEED, **options)


def load_diabetes() -> pd.DataFrame:
    """Return the diabetes data, with the response named y."""
    return datasets.diabetes().rename(columns={"progression": "y"})


def load_breast_cancer() -> pd.DataFrame:
    """Return 30 strongly correlated measurements of 569 tumours, and whether each was benign."""
    X, y = sklearn_datasets.load_breast_cancer(return_X_y=True)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def simulate_with_factors(n: int, p: int, level_counts: list[int]) -> pd.DataFrame:
    """Return a linear problem with added factors f0, f1, ..., of which the first has an effect."""
    rng = np.random.default_rng(SEED + 1)
    data = simulate_data(n, p)
    for index, level_count in enumerate(level_counts):
        codes = rng.integers(level_count, size=n)
        data.insert(p + index, f"f{index}", np.char.add("level ", codes.astype(str)))
        effects = rng.normal(scale=0.3, size=level_count)
        if index == 0:
            data["y"] += effects[codes]
    return data


def build_second_order_terms(names: list[str]) -> str:
    """Return the formula terms for `names`, their squares and their pairwise interactions."""
    return " + ".join([f"({' + '.join(names)})**2", *(f"I({name}**2)" for name in names)])


def draw_weights(n_resamples: int, n: int) -> np.ndarray:
    """Return exponential weights with mean 1, a row for each resample."""
    weights = np.random.default_rng(SEED + 2).exponential(size=(n_resamples, n))
    return weights / weights.mean(axis=1, keepdims=True)
