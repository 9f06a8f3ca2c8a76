"""Bound the posterior probability of the models whose fit did not converge."""

import numpy as np
lazy from scipy.special import expit, logsumexp

from stabviz.fitting.orthogonal_design import build_full_model, pack_models, unpack_models
from stabviz.methods.bma.accumulation import Posterior
from stabviz.methods.bma.model_posterior import ModelPosterior


def bound_failed_probability(model_posterior: ModelPosterior, posterior: Posterior) -> float:
    """Return an upper bound on the total probability that ``posterior.failed_models`` would have had.

    A model's deviance is at least that of the full model, and of the largest model without a term it lacks.
    """
    models = posterior.failed_models
    if not len(models):
        return 0.0
    fitter = model_posterior.fitter
    min_deviances = np.zeros(len(models))
    if fitter.has_full_fit:
        without_each_term = pack_models(
            ~(np.eye(model_posterior.n_terms, dtype=bool) | model_posterior.ancestor_mask.T)
        )
        supersets = np.concatenate([build_full_model(model_posterior.problem), without_each_term])
        is_subset = np.c_[np.ones(len(models), bool), ~unpack_models(models, model_posterior.n_terms)]
        min_deviances = (is_subset * np.nan_to_num(fitter.compute_deviances(supersets))).max(axis=1)
    log_total = posterior.best.log_weights[0] - np.log(posterior.best.mass[0])
    return float(expit(logsumexp(model_posterior.compute_log_weights(models, min_deviances)) - log_total))
