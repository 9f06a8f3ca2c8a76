"""The distribution over models that averaging explores, and the priors that define it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stabviz.fitting.model_fitter import ModelFitter
from stabviz.fitting.orthogonal_design import OrthogonalDesign, unpack_models
from stabviz.kernels.averaging import posterior
from stabviz.kernels.averaging.posterior import Evidence, ModelPrior
from stabviz.utils.arrays import FloatArray, PackedModels


@dataclass(frozen=True, eq=False)
class ModelPosterior:
    """The unnormalised posterior over the allowed models. `build_model_posterior` creates it."""

    fitter: ModelFitter
    evidence: Evidence
    prior: ModelPrior

    @property
    def problem(self) -> OrthogonalDesign:
        """The terms and the data."""
        return self.fitter.problem

    @property
    def n_terms(self) -> int:
        """The number of free terms."""
        return len(self.problem.free_terms)

    @cached_property
    def widths(self) -> NDArray[np.int64]:
        """Each free term's number of columns."""
        return np.diff(self.problem.space.term_start)

    @cached_property
    def ancestor_mask(self) -> NDArray[np.bool_]:
        """Shape (n_terms, n_terms): True where the row's term may enter only with the column's."""
        return unpack_models(self.problem.space.ancestor_mask, self.n_terms)

    @property
    def terms_by_order(self) -> list[NDArray[np.int64]]:
        """The free terms of each order, lowest first."""
        return np.split(self.prior.terms_by_order, self.prior.order_start[1:-1])

    @property
    def has_data(self) -> bool:
        """False for the prior alone."""
        return self.evidence.kind != posterior.NO_DATA

    @property
    def rows_per_fit(self) -> int:
        """How many rows the weight of one model reads: none for least squares, or for the prior alone."""
        return self.fitter.costs.rows_per_fit if self.has_data else 0

    @property
    def gram_factor(self) -> FloatArray:
        """The Gram factor, or an identity matrix of its shape if the model weights do not use it."""
        return (
            self.problem.gram_factor
            if self.has_data and not self.rows_per_fit
            else np.eye(self.problem.n_free + 1)
        )

    def drop_data(self) -> ModelPosterior:
        """Return the prior over the same models."""
        return replace(self, evidence=self.evidence._replace(kind=posterior.NO_DATA))

    def find_eligible_terms(self, inclusion_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return, for each row of `inclusion_mask`, which terms have all their parents."""
        ancestor_mask = self.ancestor_mask
        is_parent = ancestor_mask.any(axis=0)
        return (~inclusion_mask[:, is_parent]).astype(np.float32) @ ancestor_mask[:, is_parent].T.astype(
            np.float32
        ) == 0

    def is_allowed(self, inclusion_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return which rows of `inclusion_mask` respect the hierarchy and the maximum size."""
        return (inclusion_mask @ self.widths <= self.problem.max_free) & ~(
            inclusion_mask & ~self.find_eligible_terms(inclusion_mask)
        ).any(axis=1)

    def compute_log_weights(self, models: PackedModels, deviances: FloatArray) -> FloatArray:
        """Return the log posterior of allowed models, up to a constant."""
        inclusion_mask = unpack_models(models, self.n_terms)
        out = np.empty(len(models))
        posterior.compute_log_priors(self.prior, self.problem.space, models, inclusion_mask.sum(axis=1), out)
        return out + posterior.compute_log_evidence(self.evidence, deviances, inclusion_mask @ self.widths)


def build_model_posterior(
    fitter: ModelFitter, orders: dict[int, int], prior: str | float, model_prior: str | float
) -> ModelPosterior:
    """Return the posterior under checked priors; `orders` maps the index of a term to its order."""
    free_orders = np.array([orders[term] for term in fitter.problem.free_terms], np.int64)
    return ModelPosterior(
        fitter.drop_separated_start(),
        _build_evidence(fitter, prior),
        _build_model_prior(free_orders, model_prior),
    )


def _build_evidence(fitter: ModelFitter, prior: str | float) -> Evidence:
    """Return the marginal likelihood that `prior` names, in the form that the kernels take."""
    problem = fitter.problem
    n = float(problem.rows.n_obs)
    min_deviance = float(max(fitter.exact_fit_deviance, 1e-290))
    if prior == "bic":
        kind = posterior.BIC_FREE_DISPERSION if fitter.profiles_dispersion else posterior.BIC_FIXED_DISPERSION
        return Evidence(kind, n, 0.0, float(fitter.fixed_dispersion), min_deviance)
    g_by_name = {"unit-information": n, "benchmark": max(n, problem.n_free**2), "empirical-bayes": 0.0}
    kind = posterior.EMPIRICAL_G if prior == "empirical-bayes" else posterior.FIXED_G
    return Evidence(
        kind,
        n - problem.n_fixed,
        float(g_by_name[prior] if isinstance(prior, str) else prior),
        1.0,
        min_deviance,
    )


def _build_model_prior(orders: NDArray[np.int64], model_prior: str | float) -> ModelPrior:
    """Return the prior over models, as log factors by the number of terms of an order in and out."""
    counts = np.unique(orders, return_counts=True)[1] if len(orders) else [0]
    layout = np.argsort(orders, kind="stable"), np.cumsum([0, *counts])
    k = np.arange(len(orders) + 2.0)
    if model_prior == "beta-binomial":
        log_factorial = np.cumsum(np.log(np.maximum(k, 1)))
        return ModelPrior(*layout, log_factorial, log_factorial, log_factorial + np.log(k + 1))
    if isinstance(model_prior, str):
        return ModelPrior(*layout, 0 * k, 0 * k, 0 * k)
    return ModelPrior(*layout, k * math.log(model_prior), k * math.log1p(-model_prior), 0 * k)
