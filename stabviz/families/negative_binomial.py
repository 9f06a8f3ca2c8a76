"""The negative binomial family, with the quadratic variance function (nb2)."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy import optimize, special

from stabviz.exceptions import ConvergenceError, UnsupportedModelError
from stabviz.families.data import DesignData, ObservationData
from stabviz.families.dispersion import FixedDispersionFamily
from stabviz.kernels import newton
from stabviz.kernels.objectives import (
    logistic,
)
from stabviz.kernels.objectives.likelihood import Likelihood, create_likelihood
from stabviz.kernels.subsets.model_space import ModelSpace
from stabviz.utils.arrays import FloatArray

_MIN_ALPHA = 1e-6
_MAX_ALPHA = 1e4
_MAX_ITERATIONS = 100
_MANUAL_ALPHA_HINT = "Choose it yourself: family=statsmodels.api.families.NegativeBinomial(alpha=...)."


@dataclass(frozen=True)
class NegativeBinomial(FixedDispersionFamily):
    """Counts with the variance ``mean + alpha * mean**2``. An `alpha` of zero is yet to be estimated."""

    link: str = "log"
    alpha: float = 0.0

    name = "negative_binomial"
    display_name = "negative binomial"
    aliases = {"nb": "negative_binomial", "negbin": "negative_binomial"}
    objectives = {"log": logistic.OBJECTIVE}
    response_domain = "counts of zero or more"
    metric_names = ("deviance", "rmse", "mae")
    boosting_loss = "poisson"
    forest_criterion = "poisson"
    exposure_weight_power = 1.0
    statsmodels_name = "NegativeBinomial"
    statsmodels_models = {"NegativeBinomial": "log", "NegativeBinomialP": "log"}

    @classmethod
    @override
    def create_named_families(cls) -> dict[str, Self]:
        return {"negative_binomial": cls()}

    @override
    def unit_variance(self, mean: FloatArray) -> FloatArray:
        return mean + self.alpha * mean**2

    @override
    def unit_variance_derivative(self, mean: FloatArray) -> FloatArray:
        return 1 + 2 * self.alpha * mean

    @override
    def unit_deviance(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        log_ratio = np.log1p(self.alpha * y) - np.log1p(self.alpha * mean)
        return 2 * (special.rel_entr(y, mean) - (y + 1 / self.alpha) * log_ratio)

    @override
    def clip_mean(self, mean: FloatArray) -> FloatArray:
        return np.maximum(mean, 1e-300)

    @override
    def find_invalid_responses(self, y: FloatArray) -> NDArray[np.bool_]:
        return y < 0

    @override
    def estimate_parameters(self, design: DesignData) -> tuple[Self, tuple[str, ...]]:
        if self.alpha:
            return self, ()
        alpha = _estimate_alpha(design)
        note = f"The negative binomial's alpha is held at {alpha:.3g}, its estimate in the full model."
        return replace(self, alpha=alpha), (note,)

    @override
    def fill_default_parameters(self) -> Self:
        return self if self.alpha else replace(self, alpha=0.5)

    @override
    def create_likelihood(self, y: FloatArray) -> Likelihood:
        # The loss is the logistic loss of y successes in y + 1 / alpha trials, with log(alpha) added to η.
        return create_likelihood(self.objective, y, trials=y + 1 / self.alpha, parameter=math.log(self.alpha))

    @override
    def _compute_log_normalizer(self, design: DesignData, rows: ObservationData) -> float:
        size = 1 / self.alpha
        return rows.weights @ (
            special.gammaln(rows.y + size) - special.gammaln(size) - special.gammaln(rows.y + 1)
        )

    @override
    def _draw_response(
        self,
        mean: FloatArray,
        rng: np.random.Generator,
        dispersion: float,
        weights: FloatArray,
        trials: ArrayLike | None,
    ) -> FloatArray:
        scale = dispersion / weights
        return scale * rng.poisson(rng.gamma(1 / (self.alpha * scale), mean * self.alpha))

    @override
    def _get_statsmodels_options(self) -> dict[str, float]:
        return {"alpha": self.alpha}

    @classmethod
    @override
    def from_statsmodels(cls, family: Any, link: str) -> Self:
        alpha = float(family.alpha)
        if not alpha > 0:
            raise ValueError(f"The negative binomial's alpha must be positive; got {alpha}.")
        return cls(link, alpha=alpha)

    @classmethod
    @override
    def from_statsmodels_model(cls, model: Any, fit: Any) -> Self:
        has_power = type(model).__name__ == "NegativeBinomialP"
        form = f"nb{model.parameterization}" if has_power else model.loglike_method
        if form == "geometric":
            return cls(alpha=1.0)
        if form != "nb2":
            raise UnsupportedModelError(
                f"The {form} negative binomial is not supported. Use nb2, or family='quasipoisson'."
            )
        has_converged = (
            fit is not None and fit.mle_retvals.get("converged", True) and fit.params[-1] > _MIN_ALPHA
        )
        return cls(alpha=float(fit.params[-1])) if has_converged else cls()


def _estimate_alpha(design: DesignData) -> float:
    """Return the maximum-likelihood alpha of the full model, alternating with its coefficients."""
    row_count, column_count = design.X.shape
    if design.intercept + column_count >= row_count:
        raise UnsupportedModelError(
            "The negative binomial's alpha cannot be estimated with as many coefficients as rows. "
            + _MANUAL_ALPHA_HINT
        )
    y = design.y
    weights = design.weights * (1.0 if design.frequencies is None else design.frequencies)
    offset = np.zeros(row_count) if design.offset is None else np.array(design.offset)
    # Without an intercept the first column is zero, so that a model with no terms has a column too.
    Xt = np.full((1 + column_count, row_count), float(design.intercept))
    Xt[1:] = (design.X - design.intercept * design.X.mean(axis=0)).T
    Xt[1:] /= np.maximum(np.abs(Xt[1:]).max(axis=1, keepdims=True), 1e-300)
    start = np.zeros(len(Xt))
    start[0] = np.log(weights @ y) - special.logsumexp(offset, b=weights)

    no_terms = np.zeros((0, 1), np.int64)
    space = ModelSpace(np.zeros(1, np.int64), np.zeros(0, np.int64), no_terms, no_terms)
    model = np.zeros((1, 1), np.int64)  # With no free terms, it has every column.
    quadratic = np.empty((len(Xt) + 1, len(Xt)))
    deviance = np.empty(1)
    coefficients = np.empty((1, len(Xt)))
    alpha = 1.0
    for iteration in range(_MAX_ITERATIONS):
        glm = newton.create_glm_workspace(
            NegativeBinomial(alpha=alpha).create_likelihood(y), Xt, offset, start, 1e-10, 1e-8
        )
        newton.fit_models(glm, weights, space, model, quadratic, iteration > 0, deviance, coefficients)
        if np.isnan(deviance[0]):
            raise ConvergenceError(
                "The negative binomial's alpha cannot be estimated, since the full model did not converge. "
                + _MANUAL_ALPHA_HINT
            )
        # The linear predictor of a level with no counts tends to minus infinity.
        mean = np.exp(np.maximum(coefficients[0] @ Xt + offset, -100))
        previous_alpha = alpha
        alpha = _maximize_likelihood_in_alpha(y, mean, weights)
        if abs(alpha - previous_alpha) < 1e-7 * (1 + alpha):
            break
    return alpha


def _maximize_likelihood_in_alpha(y: FloatArray, mean: FloatArray, weights: FloatArray) -> float:
    """Return the maximum-likelihood alpha of the weighted counts `y`, given their `mean`."""

    def compute_loss(log_alpha: float) -> float:
        size = np.exp(-log_alpha)
        log_combinations = -special.betaln(size, y + 1) - np.log(size + y)
        return -weights @ (log_combinations - size * np.log1p(mean / size) - y * np.log1p(size / mean))

    bounds = (np.log(_MIN_ALPHA), np.log(_MAX_ALPHA))
    return float(np.exp(optimize.minimize_scalar(compute_loss, bounds=bounds, options={"xatol": 1e-8}).x))
