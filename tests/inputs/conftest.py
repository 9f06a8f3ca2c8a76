import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame():
    """120 rows under a shuffled index, with a response for every family."""
    rng = np.random.default_rng(5)
    n = 120
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["x", "z"], index=rng.permutation(n) + 100)
    data["size"] = rng.uniform(1, 5, n)
    data["g"] = rng.choice(list("abcd"), n)
    data["w"] = rng.integers(1, 5, n)
    data["site"] = rng.integers(0, 15, n)
    data["y"] = data["x"] + rng.normal(size=n)
    data["ill"] = (data["x"] + rng.logistic(size=n) > 0).astype(int)
    data["count"] = rng.poisson(data["size"] * np.exp(0.4 * data["x"]) * rng.gamma(2, 0.5, n))
    data["wins"] = rng.binomial(6, 1 / (1 + np.exp(-data["x"])))
    data["losses"] = 6 - data["wins"] + data["w"]
    return data


@pytest.fixture
def assert_same_span():
    def assert_designs_match(first, second):
        """Assert that two designs have the same terms and parents, and each term the same span."""
        assert first.terms == second.terms
        assert first.intercept == second.intercept
        for term in first.terms:
            columns = [index for parent in term.parents for index in first.terms[parent].columns] + [
                *term.columns
            ]
            stacked = np.column_stack([np.ones(first.n_rows), first.X[:, columns], second.X[:, columns]])
            assert (
                np.linalg.matrix_rank(stacked / np.linalg.norm(stacked, axis=0), tol=1e-9) == len(columns) + 1
            )
        assert first.fingerprint == second.fingerprint

    return assert_designs_match
