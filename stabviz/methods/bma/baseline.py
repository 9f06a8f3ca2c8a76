"""The posterior inclusion probability that a null term would have.

Given a model, a null term's Bayes factor is an increasing function of its F statistic. A percentile of that
statistic's null distribution therefore gives the same percentile of the probability, with no simulation.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtri, fdtri

from stabviz.fitting.orthogonal_design import unpack_models
from stabviz.inference.subset_baseline import compute_model_score_variances
from stabviz.kernels.averaging.posterior import compute_log_evidence
from stabviz.methods.bma.accumulation import ModelSample, Posterior
from stabviz.methods.bma.model_posterior import ModelPosterior
from stabviz.utils.arrays import FloatArray

_LEVELS = (0.05, 0.5, 0.95)
_N_MODELS = 1_024
# Beside an exact fit all null terms have equal odds, which rounding error must not let a term exceed.
_MARGIN = 1.01


class NullLimits(NamedTuple):
    """A redundant variable's 5th, 50th and 95th percentiles, and the 95th for noise like each free term."""

    band: FloatArray
    upper: FloatArray


def compute_null_limits(model_posterior: ModelPosterior, posterior: Posterior) -> NullLimits:
    """Return the percentiles of a null term's inclusion probability, averaged over the posterior."""
    problem = model_posterior.problem
    sample = posterior.sample.draw_subsample(_N_MODELS)
    prior = model_posterior.prior
    score_variances = compute_model_score_variances(
        model_posterior.fitter, posterior.best.models[0], posterior.best.deviances[:1]
    )[0]
    inclusion_mask = unpack_models(sample.models, model_posterior.n_terms)
    upper = np.empty(model_posterior.n_terms)
    eligible = model_posterior.find_eligible_terms(inclusion_mask)
    sizes = problem.count_free_columns(sample.models)
    free_capacity = problem.max_free - sizes if problem.max_free < problem.n_free else np.inf
    log_include = np.diff(prior.log_included)
    log_exclude = np.diff(prior.log_excluded)

    def compute_probability(
        mass: FloatArray, can_enter: np.ndarray, log_odds: FloatArray, variances: FloatArray, level: float
    ) -> float:
        # A term's odds are its prior odds times its Bayes factor, averaged over the models of the others.
        # The sample cannot resolve a probability that the term can enter below 1 / _N_MODELS.
        log_odds = np.minimum(
            log_odds + _compute_log_bayes_factors(model_posterior, sample, sizes, variances, level), 30
        )
        odds = np.average(np.maximum(can_enter, 1 / _N_MODELS) * np.exp(log_odds), weights=mass)
        return _MARGIN * odds / (1 + _MARGIN * odds)

    for terms in model_posterior.terms_by_order:
        n_included = inclusion_mask[:, terms].sum(axis=1)
        n_eligible = eligible[:, terms].sum(axis=1)
        for term in terms:
            n_others = n_included - inclusion_mask[:, term]
            log_odds = log_include[n_others] - log_exclude[n_eligible - eligible[:, term] - n_others]
            can_enter = inclusion_mask[:, term] | (
                eligible[:, term] & (model_posterior.widths[term] <= free_capacity)
            )
            variances = score_variances.redundant_variance * score_variances.term_eigenvalues[term]
            # An interaction forces its parents in, so mainly the models without it show if it can enter.
            mass = sample.mass * np.where(
                inclusion_mask[:, term] & model_posterior.ancestor_mask[term].any(), 0.01, 1
            )
            upper[term] = compute_probability(mass, can_enter, log_odds, variances, _LEVELS[2])

    # A redundant variable is one more candidate of the lowest order, which changes the prior of the others.
    n_included = inclusion_mask[:, model_posterior.terms_by_order[0]].sum(axis=1)
    log_exclusion = log_exclude[len(model_posterior.terms_by_order[0]) - n_included]
    redundant_arguments = (
        sample.mass * np.exp(log_exclusion),
        np.asarray(free_capacity >= 1),
        log_include[n_included] - log_exclusion,
    )
    return NullLimits(
        np.array(
            [
                compute_probability(
                    *redundant_arguments, np.array([score_variances.redundant_variance]), level
                )
                for level in _LEVELS
            ]
        ),
        upper,
    )


def _compute_log_bayes_factors(
    model_posterior: ModelPosterior,
    sample: ModelSample,
    sizes: np.ndarray,
    variances: FloatArray,
    level: float,
) -> FloatArray:
    """Return each model's log Bayes factor for adding noise whose statistic is at this percentile.

    The statistic is a sum of squared normals with variances `variances`, taken as a scaled chi-squared.
    """
    problem = model_posterior.problem
    evidence = model_posterior.evidence
    deviances = sample.deviances
    total = max(variances.sum(), 1e-12)
    degrees_of_freedom = total**2 / max(float(variances @ variances), 1e-24)
    if model_posterior.fitter.profiles_dispersion:
        residual_df = max(
            problem.rows.n_obs - problem.n_fixed - float(sample.mass @ sizes) - len(variances), 1
        )
        reduced = deviances / (1 + total * fdtri(degrees_of_freedom, residual_df, level) / residual_df)
    else:
        reduced = (
            deviances
            - evidence.dispersion * total * chdtri(degrees_of_freedom, 1 - level) / degrees_of_freedom
        )
    return compute_log_evidence(evidence, reduced, sizes + len(variances)) - compute_log_evidence(
        evidence, deviances, sizes
    )
