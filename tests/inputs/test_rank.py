import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from stabviz import design
from stabviz.inputs.rank import check_independent, find_independent_columns


@pytest.mark.parametrize("seed", range(30))
def test_independent_columns_match_the_rank_of_each_prefix(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([4, 9, 40_000])
    intercept = bool(seed % 2)
    X = rng.integers(-2, 3, (n, 4)) @ rng.integers(-1, 2, (4, 8)) + rng.integers(0, 2, 8)
    ranks = [np.linalg.matrix_rank(np.column_stack([np.full(n, intercept), X[:, :k]])) for k in range(9)]
    units = 10.0 ** rng.integers(-8, 13, 8)
    assert find_independent_columns(X * units, range(8), intercept) == np.flatnonzero(np.diff(ranks)).tolist()


def test_dependence_within_a_term_is_dropped(frame):
    data = frame[(frame["g"] != "b") | (frame["ill"] == 0)]
    loaded = design("y ~ 0 + g * C(ill) + ill:x + I(w > 2) + I((w > 2)**2)", data)
    assert loaded.intercept
    assert [len(term.columns) for term in loaded.terms] == [3, 1, 2, 1, 1]
    assert loaded.columns[0] == "g[T.b]"
    assert "I((w > 2)**2)" in loaded.notes[-1]
    check_independent(loaded)


def test_ill_conditioned_but_independent_columns_are_accepted(frame):
    data = frame.assign(
        tiny=frame["x"] * 1e-8, huge=frame["z"] * 1e12, year=2000 + frame["site"], clock=1.7e9 + frame["size"]
    )
    data["twin"] = frame["x"] + 0.01 * frame["count"] / frame["count"].std()
    loaded = design("y ~ tiny + huge + twin + clock + year + I(year**2) + I(year**3)", data)
    assert len(loaded.columns) == 7
    check_independent(loaded)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda data: data["x"] * -1e9, "'extra' duplicates 'x',.*groups="),
        (lambda data: data["x"] + data["z"] + 3, "'extra' is a linear combination of 'x', 'z',"),
        (lambda data: data["g"] == "c", r"'extra' duplicates 'g\[T.c\]'"),
        (lambda data: 0.1, "'extra' is constant"),
    ],
)
def test_dependence_across_terms_is_left_for_the_subset_methods(frame, extra, message):
    loaded = design("y ~ x + g + z + extra + size", frame.assign(extra=extra(frame)))
    assert "extra" in loaded.term_names
    with pytest.raises(ValueError, match=message):
        check_independent(loaded)


@pytest.mark.parametrize("intercept", ["0", "1"])
def test_a_group_makes_a_full_set_of_dummies_independent(frame, assert_same_span, intercept):
    data = frame.join(pd.get_dummies(frame["g"]))
    formula = f"y ~ {intercept} + a + x + b + c + d"
    with pytest.raises(ValueError, match=r"\['a', 'b', 'c', 'd'\]"):
        check_independent(design(formula, data))
    assert_same_span(design(formula, data, groups={"g": list("abcd")}), design("y ~ g + x", data))


def test_wide_designs_are_checked_for_duplicates_only():
    X = np.random.default_rng(1).normal(size=(20, 300))
    check_independent(design(LinearRegression(), X[:, 1:], X[:, 0]))
    X[:, 200] = 5 - 3 * X[:, 8]
    with pytest.raises(ValueError, match="'x199' duplicates 'x7'"):
        check_independent(design(LinearRegression(), X[:, 1:], X[:, 0]))
