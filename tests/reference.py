"""Brute-force reference implementations of the searches, and random designs to compare them on."""

import dataclasses
import itertools
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm

import stabviz

families = sm.families
links = sm.families.links
FAMILIES = {
    "gaussian": families.Gaussian,
    "logit": families.Binomial,
    "probit": lambda: families.Binomial(links.Probit()),
    "cloglog": lambda: families.Binomial(links.CLogLog()),
    "poisson": families.Poisson,
    "negative_binomial": lambda: families.NegativeBinomial(alpha=0.5),
    "gamma_log": lambda: families.Gamma(links.Log()),
    "gamma_inverse": families.Gamma,
    "gamma_identity": lambda: families.Gamma(links.Identity()),
    "gaussian_log": lambda: families.Gaussian(links.Log()),
    "gaussian_inverse": lambda: families.Gaussian(links.InversePower()),
}


def create_random_design(seed, family="gaussian", n=150, n_numeric=3):
    """Return a design of correlated variables, a factor, and often an interaction, weights and an offset."""
    rng = np.random.default_rng(seed)
    numeric = rng.normal(size=(n, n_numeric)) + rng.uniform(0, 1.5) * rng.normal(size=(n, 1))
    data = pd.DataFrame(numeric).add_prefix("x").assign(g=rng.choice(list("abc"), n))
    extra_terms = rng.choice(["", " + x0:g", " + x0:x1 + I(x0**2)"])
    effects = rng.normal(size=n_numeric) * rng.integers(2, size=n_numeric)
    eta = 0.5 * np.tanh(numeric @ effects) + 0.3 * (data["g"] == "b").to_numpy()
    if family in ("logit", "probit", "cloglog"):
        y = rng.binomial(1, 1 / (1 + np.exp(-2 * eta)))
    elif family == "poisson":
        y = rng.poisson(np.exp(eta))
    elif family == "negative_binomial":
        y = rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, n))
    else:
        y = np.exp(0.5 * eta) * rng.gamma(12, 1 / 12, n)
    return stabviz.design(
        "y ~ " + " + ".join(data.columns) + extra_terms,
        data.assign(y=y),
        family=FAMILIES[family](),
        weights=rng.uniform(0.5, 1.5, n) if rng.random() < 0.5 else None,
        offset=rng.normal(0, 0.05, n) if rng.random() < 0.5 else None,
    )


def list_allowed_models(design, force_in=(), max_size=None, hierarchy=True):
    """Return each allowed model, as a tuple of term names, with its size."""
    models = {}
    for inclusion_mask in itertools.product([False, True], repeat=len(design.terms)):
        terms = list(itertools.compress(design.terms, inclusion_mask))
        size = design.intercept + sum(len(term.columns) for term in terms)
        names = tuple(term.name for term in terms)
        respects_hierarchy = not hierarchy or all(
            inclusion_mask[parent] for term in terms for parent in term.parents
        )
        if respects_hierarchy and set(force_in) <= set(names) and size <= (max_size or size):
            models[names] = size
    return models


def compute_deviance(design, names, weights=1.0):
    """Return the deviance of an independent fit of the terms `names`."""
    columns = [column for term in design.terms if term.name in names for column in term.columns]
    X = design.X[:, columns]
    row_weights = design.weights * weights
    offset = np.zeros(design.n_rows) if design.offset is None else design.offset
    if design.intercept:
        X = np.column_stack([np.ones(design.n_rows), X - X.mean(axis=0)])
    if design.family.is_linear:
        Q = np.linalg.qr(X * np.sqrt(row_weights)[:, None])[0]
        y = (design.y - offset) * np.sqrt(row_weights)
        return np.sum((y - Q @ (Q.T @ y)) ** 2)
    with warnings.catch_warnings(action="ignore"):
        model = sm.GLM(design.y, X, design.family.to_statsmodels(), offset=offset, var_weights=row_weights)
        return model.fit(tol=1e-11).deviance


def compute_loss(design, names, weights=1.0):
    """Return the loss, up to a constant."""
    value = compute_deviance(design, names, weights)
    return design.n_obs * np.log(value) if design.family.has_free_dispersion else value


def select_model(losses, sizes, penalty):
    """Return the model with the lowest penalised loss. A tie goes to the smaller model."""
    return min(losses, key=lambda names: (losses[names] + penalty * sizes[names], sizes[names]))


def compute_inclusion_probabilities(design, selected_models):
    """Return the fraction of `selected_models` that include each term."""
    return [np.mean([name in names for names in selected_models]) for name in design.term_names]


def append_column(design, name, values):
    """Return the design with one more term, of one column and with no parents."""
    term = dataclasses.replace(design.terms[0], name=name, columns=[len(design.columns)], parents=())
    X = np.column_stack([design.X, values])
    return dataclasses.replace(design, X=X, columns=(*design.columns, name), terms=(*design.terms, term))
