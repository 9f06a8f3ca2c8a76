"""Model averaging the slow, obvious way: every model fitted afresh, in the user's own columns."""

import math

import numpy as np
import reference
import statsmodels.api as sm
from scipy import stats


def order_of(design, term):
    return 1 + max((order_of(design, design.terms[parent]) for parent in term.parents), default=0)


def log_prior(design, names, model_prior, force_in, hierarchy):
    if model_prior == "uniform":
        return 0.0
    orders = {}
    for term in design.terms:
        eligible = not hierarchy or all(design.terms[parent].name in names for parent in term.parents)
        if eligible and term.name not in force_in:
            orders.setdefault(order_of(design, term) if hierarchy else 1, []).append(term.name in names)
    if model_prior == "beta-binomial":
        return -sum(
            math.log((len(inclusion_mask) + 1) * math.comb(len(inclusion_mask), sum(inclusion_mask)))
            for inclusion_mask in orders.values()
        )
    return sum(
        math.log(model_prior if one else 1 - model_prior)
        for inclusion_mask in orders.values()
        for one in inclusion_mask
    )


def g_and_evidence(design, names, sizes, prior, force_in):
    """Return a model's g, which is infinite under BIC, and its log marginal likelihood."""
    n = design.n_obs
    smallest = min(sizes, key=sizes.get)
    if prior == "bic":
        return math.inf, -(reference.compute_loss(design, names) + math.log(n) * sizes[names]) / 2
    m = n - sizes[smallest]
    k = sizes[names] - sizes[smallest]
    p = design.intercept + len(design.columns) - sizes[smallest]
    unexplained = reference.compute_deviance(design, names) / reference.compute_deviance(design, force_in)
    f = (1 - unexplained) / k / (unexplained / (m - k)) if k else 0
    g = {"unit-information": n, "benchmark": max(n, p * p), "empirical-bayes": max(f - 1, 0)}.get(
        prior, prior
    )
    return g, (m - k) / 2 * math.log1p(g) - m / 2 * math.log1p(g * unexplained)


def normalised(log_weights):
    weights = np.exp(np.array(list(log_weights.values())) - max(log_weights.values()))
    return dict(zip(log_weights, weights / weights.sum(), strict=True))


def priors(design, model_prior="beta-binomial", force_in=(), max_size=None, hierarchy=True):
    """Return each allowed model's prior probability; `force_in` must hold its own parents."""
    sizes = reference.list_allowed_models(design, force_in, max_size, hierarchy)
    return normalised({names: log_prior(design, names, model_prior, force_in, hierarchy) for names in sizes})


def posterior(design, prior, model_prior="beta-binomial", force_in=(), max_size=None, hierarchy=True):
    """Return each allowed model's posterior probability."""
    sizes = reference.list_allowed_models(design, force_in, max_size, hierarchy)
    return normalised(
        {
            names: math.log(chance) + g_and_evidence(design, names, sizes, prior, force_in)[1]
            for names, chance in priors(design, model_prior, force_in, max_size, hierarchy).items()
        }
    )


def inclusion(design, probabilities):
    return [
        sum(chance for names, chance in probabilities.items() if term in names) for term in design.term_names
    ]


def columns_of(design, names):
    return [0] + [1 + column for term in design.terms if term.name in names for column in term.columns]


def estimates(design, names, prior, force_in=()):
    """Return a model's posterior means, sds and chances of a positive sign, the intercept's first."""
    X = sm.add_constant(design.X)
    columns = columns_of(design, names)
    offset = 0 * design.y if design.offset is None else design.offset
    out = np.zeros((3, X.shape[1]))
    if prior == "bic":
        family = design.family.to_statsmodels()
        fit = sm.GLM(design.y, X[:, columns], family, offset=offset, var_weights=design.weights).fit(
            tol=1e-12
        )
        out[:, columns] = fit.params, fit.bse, stats.norm.cdf(fit.tvalues)
        return out
    # The conjugate update, with a prior precision that is zero along the columns that every model holds.
    g = g_and_evidence(design, names, reference.list_allowed_models(design, force_in), prior, force_in)[0]
    root = np.sqrt(design.weights)
    A = X[:, columns] * root[:, None]
    y = (design.y - offset) * root
    fixed = X[:, columns_of(design, force_in)] * root[:, None]
    free = A - fixed @ np.linalg.lstsq(fixed, A)[0]
    inverse = np.linalg.inv(A.T @ A + free.T @ free / g)
    mean = inverse @ A.T @ y
    freedom = design.n_obs - fixed.shape[1]
    scale = np.sqrt(y @ (y - A @ mean) / freedom * np.diag(inverse))
    out[:, columns] = mean, scale * np.sqrt(freedom / (freedom - 2)), stats.t.cdf(mean / scale, freedom)
    return out
