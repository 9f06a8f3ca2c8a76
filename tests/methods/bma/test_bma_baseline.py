"""What noise achieves under model averaging."""

import numpy as np
import pandas as pd
import pytest

import stabviz


def simulate_data(seed, n=200):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 5)), columns=list("abcde"))
    data = data.assign(g=rng.choice(list("uvwxyz"), n), rare=(rng.random(n) < 0.2) * 1.0)
    return data.assign(y=0.5 * data.a + rng.normal(size=n)), rng


@pytest.mark.parametrize(
    ("prior", "model_prior"), [(None, "beta-binomial"), ("empirical-bayes", 0.3), ("bic", "uniform")]
)
def test_band_is_what_real_redundant_variables_get(prior, model_prior):
    data, rng = simulate_data(0)
    options = {"prior": prior, "model_prior": model_prior}
    band = stabviz.bma("y ~ .", data, **options).baseline().iloc[0]
    X = data.drop(columns="y")
    y = data.y
    residuals = y - np.polyval(np.polyfit(X.a, y, 1), X.a)
    # One variable for each percentile of the chance correlation with the residuals.
    for level, z in {"lower": 0.063, "median": 0.674, "upper": 1.96}.items():
        known = pd.get_dummies(data, dtype=float).to_numpy()
        noise = rng.normal(size=len(y))
        noise -= known @ np.linalg.lstsq(known, noise)[0]
        noise = noise / noise.std() + z * residuals / residuals.std() / np.sqrt(len(y))
        table = stabviz.bma("y ~ .", data.assign(noise=noise), redundant=False, **options).inclusion()
        assert table.set_index("term").probability["noise"] == pytest.approx(band[level], rel=0.12)


@pytest.mark.parametrize(
    ("formula", "family", "noise"),
    [
        ("y ~ a + b + g", None, ["g"]),
        ("uneven ~ a + b + rare", None, ["rare"]),
        ("y ~ (a + b + c + d)**2", None, ["b", "c", "d"]),
        ("y ~ (a + b + c + d)**2", None, ["a:b", "a:c", "b:c"]),
        ("event ~ a + b + c + g", "binomial", ["b", "c", "g"]),
    ],
)
def test_about_one_noise_term_in_twenty_is_above_its_baseline(formula, family, noise):
    above = []
    for seed in range(240 // len(noise)):
        data, rng = simulate_data(seed)
        data = data.assign(uneven=data.a + (1 + 2 * data.rare) * rng.normal(size=200), event=data.y > 0)
        above += list(
            stabviz.bma(formula, data, family=family).inclusion().set_index("term").above_baseline[noise]
        )
    assert 0.015 < np.mean(above) < 0.1


def test_a_parent_is_judged_without_the_interaction_that_carries_it():
    data, _ = simulate_data(1)
    result = stabviz.bma("y ~ a + b * c", data.assign(y=data.y + 0.5 * data.b * data.c))
    table = result.inclusion().set_index("term")
    assert (table.probability > 0.99).all()
    assert table.above_baseline.to_dict() == {"a": True, "b": False, "c": False, "b:c": True}
    assert "judged on the models without" in repr(result)


def test_no_verdict_for_forced_terms_or_without_the_baseline():
    data, _ = simulate_data(2)
    judged, plain = (stabviz.bma("y ~ .", data, force_in="g", redundant=flag) for flag in (True, False))
    assert list(judged.inclusion().term[judged.inclusion().above_baseline.isna()]) == ["g"]
    assert plain.inclusion().above_baseline.isna().all()
    assert judged.inclusion().probability.equals(plain.inclusion().probability)
    with pytest.raises(ValueError, match="redundant=False"):
        plain.baseline()
