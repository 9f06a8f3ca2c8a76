"""The path solver against the optimality conditions, written out from the definition."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet

from stabviz.families.binomial import Binomial
from stabviz.families.gamma import Gamma
from stabviz.families.gaussian import Gaussian
from stabviz.families.negative_binomial import NegativeBinomial
from stabviz.families.poisson import Poisson
from stabviz.inputs.model import Design, Term
from stabviz.inputs.observations import build_observations
from stabviz.methods.lasso.path import build_penalty_grid, fit_lasso_path
from stabviz.methods.lasso.ridge import build_lasso
from stabviz.methods.lasso.validation import N_FOLDS, compute_held_out_fractions, cross_validate, fit_lasso

FAMILIES = [
    *map(Gaussian, Gaussian.objectives),
    *map(Binomial, Binomial.objectives),
    Poisson(),
    NegativeBinomial(alpha=0.5),
    *map(Gamma, Gamma.objectives),
]


def make_design(rng, n, p, family=FAMILIES[0], groups=False, correlation=0.5, intercept=True):
    X = np.sqrt(correlation) * rng.normal(size=(n, 1)) + np.sqrt(1 - correlation) * rng.normal(size=(n, p))
    terms = [Term(f"x{j}", range(j, j + 1)) for j in range(p)]
    signal = X[:, 0] - X[:, 1 % p] / 2
    if groups:
        dummies = np.eye(4)[rng.permutation(n) % 4][:, 1:]
        X = np.column_stack([X, dummies, dummies * (X[:, :1] + 3), rng.normal(size=(n, 2))])
        terms += [
            Term("g", range(p, p + 3)),
            Term("g:x0", range(p + 3, p + 6), (0, p)),
            Term("s", range(p + 6, p + 8)),
        ]
        signal = signal + dummies[:, 0]
    positive = family.link in ("inverse", "identity") and not family.is_linear
    offset = rng.uniform(0, 0.3, n)
    mean = family.compute_mean(offset + (3 + np.tanh(signal) if positive else 0.6 * signal))
    y = {
        "gaussian": lambda: mean + rng.normal(size=n) * mean.std(),
        "binomial": lambda: rng.random(n) < mean,
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.poisson(mean * rng.gamma(2, 0.5, n)),
        "gamma": lambda: mean * rng.gamma(8, 1 / 8, n),
    }[family.name]().astype(float)
    X = X * 10.0 ** rng.integers(-3, 4, X.shape[1])
    names = tuple(map(str, range(X.shape[1])))
    weights = rng.uniform(0.5, 2, n)
    return Design(X, names, tuple(terms), intercept, y, weights, np.arange(n), n, family, offset=offset)


def build_working_basis(design, term, w):
    """Return a term's columns, less their fit on the intercept and the parents, orthonormal under w."""
    root = np.sqrt(w)[:, None]
    inherited = [column for parent in term.parents for column in design.terms[parent].columns]
    others = np.column_stack([np.ones((len(w), int(design.intercept))), design.X[:, inherited]])
    own = design.X[:, term.columns]
    left = own - others @ np.linalg.lstsq(others * root, own * root)[0]
    R = np.linalg.qr(left * root, mode="r")
    return left @ np.linalg.inv(R), R, left


def compute_max_violation(design, path, penalties, factors, forced, l1_ratio):
    """Return the largest miss of an optimality condition, as a share of the L1 penalty."""
    w = design.weights * factors / (design.weights @ factors)
    family = design.family
    target = design.y - design.offset
    s = np.sqrt(w @ (target - design.intercept * (w @ target)) ** 2) if family.is_linear else 1.0
    intercepts, columns, sparse = path.convert_to_user_scale()
    coefs = np.zeros((len(penalties), len(design.columns)))
    coefs[:, columns] = sparse
    eta = intercepts[:, None] + coefs @ design.X.T + design.offset
    mean = family.compute_mean(eta)
    slope = (family.compute_mean(eta + 1e-6) - family.compute_mean(eta - 1e-6)) / 2e-6
    scores = np.where(
        w > 0, w * (design.y - mean) * slope / np.maximum(family.unit_variance(mean), 1e-300), 0
    )
    misses = [np.abs(scores.sum(axis=1)) * design.intercept / (penalties * l1_ratio)]
    terms, inclusion_mask = path.compute_inclusion_mask()
    for position, term in reversed(list(enumerate(design.terms))):
        basis, R, left = build_working_basis(design, term, w)
        own = coefs[:, term.columns].copy()
        if term.parents:  # Hand back to the parents what residualising took from them.
            inherited = [column for parent in term.parents for column in design.terms[parent].columns]
            others = np.column_stack([design.X[:, inherited], np.ones((len(w), int(design.intercept)))])
            taken = np.linalg.lstsq(others, design.X[:, term.columns] - left)[0][: len(inherited)]
            coefs[:, inherited] += own @ taken.T
        beta = own @ R.T
        pull = scores @ basis / penalties[:, None]
        length = np.linalg.norm(beta, axis=1, keepdims=True)
        selected = inclusion_mask[:, terms == position].any(axis=1)
        assert (length[~selected] < 1e-8).all()
        if position in forced:
            miss = np.linalg.norm(pull, axis=1)
        else:
            limit = path.l1_weight[term.columns[0] + design.intercept]
            assert path.ridge or limit == pytest.approx(l1_ratio * np.sqrt(len(term.columns)))
            balance = pull - (1 - l1_ratio) * beta / s - limit * beta / np.maximum(length, 1e-300)
            miss = np.where(selected, np.linalg.norm(balance, axis=1), np.linalg.norm(pull, axis=1) - limit)
        misses.append(miss / l1_ratio)
    return np.max(misses) / path.l1_weight[path.l1_weight > 0].min() * l1_ratio


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: f"{family.name}-{family.link}")
def test_solutions_are_optimal(family, seed):
    rng = np.random.default_rng(seed)
    n, p = (60, 90) if seed % 3 == 2 else (120, 8)
    intercept = seed != 4 or (family.link in ("inverse", "identity") and not family.is_linear)
    design = make_design(rng, n, p, family, groups=seed % 2 == 1, intercept=intercept)
    forced = [(), (2,), (0, 3), (p,), (), ()][seed]
    l1_ratio = [1, 0.5, 1, 1, 0.2, 0.9][seed]
    lasso = build_lasso(design, forced, l1_ratio)
    penalties = build_penalty_grid(lasso, 30)
    factors = rng.poisson(2, n).astype(float) if seed == 0 else rng.exponential(size=n)
    path = fit_lasso_path(lasso, penalties, factors)
    assert len(path.coefs) == 30
    assert compute_max_violation(design, path, penalties, factors, forced, l1_ratio) < 2e-4


@pytest.mark.parametrize("family", [Gaussian(), Binomial()], ids=["linear", "logistic"])
@pytest.mark.parametrize(("n", "p"), [(100, 20), (40, 600)])
@pytest.mark.parametrize("correlation", [0, 0.9999])
def test_one_small_penalty_needs_no_path(family, n, p, correlation):
    design = make_design(np.random.default_rng(1), n, p, family, correlation=correlation)
    lasso = build_lasso(design)
    penalties = build_penalty_grid(lasso, 2)[:1] / 3_000
    assert (
        compute_max_violation(design, fit_lasso_path(lasso, penalties), penalties, np.ones(n), (), 1) < 2e-4
    )


def test_a_working_set_that_exceeds_its_capacity():
    design = make_design(np.random.default_rng(1), 15, 900, correlation=0)
    lasso = build_lasso(design, l1_ratio=0.001)
    penalties = build_penalty_grid(lasso, 5)
    path = fit_lasso_path(lasso, penalties)
    assert np.count_nonzero(path.coefs[-1]) > 500
    assert compute_max_violation(design, path, penalties, np.ones(15), (), 0.001) < 2e-4


@pytest.mark.parametrize(("n", "p"), [(80, 6), (30, 50)])
def test_matches_scikit_learn(n, p):
    design = replace(make_design(np.random.default_rng(2), n, p), offset=None)
    w = design.weights / design.weights.sum()
    spreads = np.sqrt(w @ (design.X - w @ design.X) ** 2)
    oracle = ElasticNet(alpha=0.05, l1_ratio=1, tol=1e-12, max_iter=10**6).fit(
        design.X / spreads, design.y, w
    )
    fit = fit_lasso(design, 0.05)
    np.testing.assert_allclose(fit.coefficients * spreads, oracle.coef_, atol=1e-6)
    assert fit.intercept == pytest.approx(oracle.intercept_, abs=1e-6)
    assert fit.terms == tuple(np.flatnonzero(oracle.coef_))


@pytest.mark.parametrize("family", [Gaussian(), Poisson()], ids=["linear", "poisson"])
@pytest.mark.parametrize(("n", "p"), [(100, 6), (40, 60)])
def test_adaptive_weights_come_from_the_resamples_own_ridge_fit(family, n, p):
    rng = np.random.default_rng(3)
    design = make_design(rng, n, p, family, groups=True)
    factors = rng.exponential(size=n)
    lasso = build_lasso(design, (1,), gamma=1.5)
    penalties = build_penalty_grid(lasso, 10)
    path = fit_lasso_path(lasso, penalties, factors)
    assert compute_max_violation(design, path, penalties, factors, (1,), 1) < 2e-4

    w = design.weights * factors / (design.weights @ factors)
    Z = np.column_stack([np.ones(n), *(build_working_basis(design, term, w)[0] for term in design.terms)])
    ridge = lasso.ridge_penalty * ~np.isin(np.arange(Z.shape[1]), [0, 2])
    beta = np.zeros(Z.shape[1])
    for _ in range(50):
        mean = family.compute_mean(Z @ beta + design.offset)
        information = (Z.T * w * family.unit_variance(mean)) @ Z + np.diag(ridge)
        beta += np.linalg.solve(information, Z.T @ (w * (design.y - mean)) - ridge * beta)
    s = np.sqrt(np.cov(design.y - design.offset, aweights=w, ddof=0)) if family.is_linear else 1
    for term in design.terms[2:]:
        factor = (np.linalg.norm(beta[1:][term.columns]) / s + 1 / n) ** -1.5
        assert path.l1_weight[term.columns[0] + 1] == pytest.approx(
            factor * len(term.columns) ** 0.5, rel=1e-3
        )


def test_the_grid_starts_where_the_first_term_enters():
    for family in FAMILIES[0], Binomial():
        lasso = build_lasso(make_design(np.random.default_rng(4), 90, 5, family, groups=True), (1,))
        terms, inclusion_mask = fit_lasso_path(
            lasso, build_penalty_grid(lasso, 2)[0] * np.array([1, 0.995])
        ).compute_inclusion_mask()
        assert terms[inclusion_mask[0]].tolist() == [1]
        assert inclusion_mask[1].sum() == 2


def test_folds_keep_clusters_whole_and_split_counts():
    design = make_design(np.random.default_rng(5), 120, 3)
    clustered = build_observations(replace(design, clusters=np.arange(120) // 4))
    counted = build_observations(replace(design, frequencies=np.arange(120) % 30 + 1.0))
    for rows in clustered, counted, build_observations(design):
        shares = np.array([compute_held_out_fractions(rows, 1, fold) for fold in range(N_FOLDS)])
        np.testing.assert_allclose(shares.sum(axis=0), 1)
        assert np.ptp(shares @ (np.ones(120) if rows.counts is None else rows.counts)) < 1.001
    assert not np.ptp(compute_held_out_fractions(clustered, 1, 0).reshape(-1, 4), axis=1).any()


def test_cross_validation_equals_refitting_each_fold():
    design = replace(make_design(np.random.default_rng(6), 100, 5), weights=np.ones(100), offset=None)
    found = cross_validate(build_lasso(design), np.array([0.3, 0.05]), seed=1)
    errors = []
    for fold in range(N_FOLDS):
        out = compute_held_out_fractions(build_observations(design), 1, fold) > 0
        fit = fit_lasso(replace(design, X=design.X[~out], y=design.y[~out], weights=np.ones(90)), 0.05)
        errors.append(np.mean((design.y[out] - fit.intercept - design.X[out] @ fit.coefficients) ** 2))
    assert found.error[1] == pytest.approx(np.mean(errors))
    assert found.std_error[1] == pytest.approx(np.std(errors, ddof=1) / np.sqrt(N_FOLDS))
