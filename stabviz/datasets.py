"""Example data: from scikit-learn, from statsmodels and from seeded simulation. Nothing is downloaded."""

from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.datasets import load_diabetes
lazy from statsmodels.datasets import fair

from stabviz.families.registry import resolve_family
from stabviz.inputs.limits import check_size
from stabviz.utils.validation import check_choice, check_count

__all__ = ["affairs", "claims", "diabetes", "simulate"]


def diabetes() -> pd.DataFrame:
    """Return ten measurements on 442 patients, in their original units, and `progression` a year later.

    The columns are age, sex, body mass index (bmi), blood pressure (bp) and six from blood serum: total
    cholesterol (tc), ldl, hdl, their ratio tc / hdl (tch), log triglycerides (ltg) and glucose (glu).

    From Efron, Hastie, Johnstone and Tibshirani (2004), "Least angle regression", through scikit-learn.

    Examples
    --------
    >>> diabetes().shape
    (442, 11)
    """
    X, y = load_diabetes(return_X_y=True, scaled=False)
    names = ["age", "sex", "bmi", "bp", "tc", "ldl", "hdl", "tch", "ltg", "glu"]
    return pd.DataFrame(X, columns=names).assign(progression=y)


def affairs() -> pd.DataFrame:
    """Return a 1974 magazine survey of 6,366 married women; `affair` is 1 for those who reported one.

    The predictors are the rating of the marriage (1 to 5), age, years married, children, years of
    education, and three factors: how religious she is, her occupation and her husband's.

    From Fair (1978), "A theory of extramarital affairs", through statsmodels.

    Examples
    --------
    >>> int(affairs()["affair"].sum())
    2053
    """
    survey = fair.load_pandas().data
    religiosity_levels = ["not", "mildly", "fairly", "strongly"]
    occupation_levels = ["student", "manual", "clerical", "skilled", "managerial", "professional"]

    def decode_factor(column: str, levels: list[str]) -> pd.Categorical:
        return pd.Categorical.from_codes(survey[column].astype(int) - 1, levels)

    return pd.DataFrame(
        {
            "rating": survey["rate_marriage"],
            "age": survey["age"],
            "years_married": survey["yrs_married"],
            "children": survey["children"],
            "education": survey["educ"],
            "religious": decode_factor("religious", religiosity_levels),
            "occupation": decode_factor("occupation", occupation_levels),
            "husband_occupation": decode_factor("occupation_husb", occupation_levels),
            "affair": (survey["affairs"] > 0).astype(int),
        }
    )


def claims() -> pd.DataFrame:
    """Return 1,500 simulated motor policies, each with its number of `claims` over `years` of cover.

    Claims are Poisson, at a yearly rate that depends on driver_age, power and area. It does not depend on
    car_age, mileage, fuel or loyalty; but loyal customers have more years of cover, so loyalty seems to
    matter unless ``log(years)`` is the offset.

    Examples
    --------
    >>> claims().shape
    (1500, 9)
    """
    rng = np.random.default_rng(2718)
    n = 1500
    policies = pd.DataFrame(
        {
            "driver_age": rng.integers(18, 80, n),
            "car_age": rng.integers(0, 18, n),
            "power": rng.lognormal(4.4, 0.3, n).round(),
            "mileage": rng.gamma(6, 2, n).round(1),
            "area": rng.choice(["city", "rural", "suburb", "town"], n),
            "fuel": rng.choice(["diesel", "electric", "petrol"], n, p=[0.3, 0.15, 0.55]),
            "loyalty": rng.integers(0, 11, n),
        }
    )
    years = ((1 + 0.5 * policies["loyalty"]) * rng.uniform(0.4, 1.2, n)).round(2)
    area_effect = policies["area"].map({"city": 0.4, "rural": -0.2, "suburb": 0.1, "town": 0.0})
    rate = np.exp(-1.4 - 0.012 * policies["driver_age"] + 0.004 * policies["power"] + area_effect)
    return policies.assign(years=years, claims=rng.poisson(rate * years))


def simulate(
    n: int = 200,
    p: int = 10,
    *,
    family: Any = "gaussian",
    correlation: float = 0.5,
    structure: str = "autoregressive",
    n_active: int | None = None,
    rng: Any = None,
) -> pd.DataFrame:
    """Simulate standard normal predictors x0, x1, ... and a response y that depends on a few of them.

    Effects have random signs and sizes uniform on 1 to 6 over the square root of `n`, doubled for a
    binomial family, so that some are significant and some marginal at any `n`. The dispersion is 1.

    Parameters
    ----------
    n, p
        The numbers of rows and of predictors.
    family
        As in `stabviz.design`. A negative binomial given by name has alpha 0.5.
    correlation, structure
        ``"autoregressive"`` gives predictors i and j the correlation ``correlation ** abs(i - j)``, and
        ``"equal"`` gives every pair the same.
    n_active
        How many predictors, chosen at random, have an effect. By default 30% of them, at most 15.
    rng
        A seed or a NumPy generator.

    Returns
    -------
    DataFrame
        ``attrs["coefficients"]`` maps each active predictor to its true coefficient.

    Examples
    --------
    >>> data = simulate(100, 10, rng=1)
    >>> data.shape, len(data.attrs["coefficients"])
    ((100, 11), 3)
    """
    n = check_count("n", n)
    p = check_count("p", p)
    check_size(n, p)
    n_active = (
        min(15, max(1, round(0.3 * p))) if n_active is None else check_count("n_active", n_active, 0, p)
    )
    is_equal = check_choice("structure", structure, ("autoregressive", "equal")) == "equal"
    if not (0 <= correlation < 1 or (-1 < correlation < 0 and not is_equal)):
        raise ValueError(f"correlation must be from {0 if is_equal else -1} to below 1; got {correlation!r}.")
    response_family = resolve_family(family).fill_default_parameters()
    generator = np.random.default_rng(rng)

    X = generator.standard_normal((p, n))
    if is_equal:
        X *= np.sqrt(1 - correlation)
        X += np.sqrt(correlation) * generator.standard_normal(n)
    else:
        for column in range(1, p):
            X[column] = correlation * X[column - 1] + np.sqrt(1 - correlation**2) * X[column]
    active = np.sort(generator.choice(p, n_active, replace=False))
    effects = generator.choice([-1, 1], n_active) * generator.uniform(1, 6, n_active) / np.sqrt(n)
    effects *= response_family.simulated_effect_scale
    eta = effects @ X[active]
    if response_family.needs_positive_predictor:
        eta += 1 - eta.min()
    data = pd.DataFrame(X.T, columns=[f"x{column}" for column in range(p)], copy=False)
    data["y"] = response_family.simulate(response_family.compute_mean(eta), generator)
    data.attrs["coefficients"] = {
        f"x{column}": float(effect) for column, effect in zip(active, effects, strict=True)
    }
    return data
