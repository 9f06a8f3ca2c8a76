"""The gamma family."""

from dataclasses import dataclass
from typing import Self, override

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy import special

from stabviz.families.data import ObservationData
from stabviz.families.dispersion import DEVIANCE_ROUNDING_ERROR, FreeDispersionFamily
from stabviz.kernels.objectives import gamma_identity, gamma_inverse, gamma_log
from stabviz.utils.arrays import FloatArray


@dataclass(frozen=True)
class Gamma(FreeDispersionFamily):
    """A positive response with a constant coefficient of variation."""

    link: str = "log"

    name = "gamma"
    display_name = "gamma"
    objectives = {
        "log": gamma_log.OBJECTIVE,
        "inverse": gamma_inverse.OBJECTIVE,
        "identity": gamma_identity.OBJECTIVE,
    }
    response_domain = "positive values"
    metric_names = ("deviance", "rmse", "mae")
    boosting_loss = "gamma"
    forest_criterion = "squared_error"
    exposure_weight_power = 0.0
    statsmodels_name = "Gamma"
    sklearn_tweedie_power = 2
    sklearn_estimators = ("GammaRegressor",)

    @classmethod
    @override
    def create_named_families(cls) -> dict[str, Self]:
        return {"gamma": cls()}

    @override
    def unit_variance(self, mean: FloatArray) -> FloatArray:
        return mean**2

    @override
    def unit_variance_derivative(self, mean: FloatArray) -> FloatArray:
        return 2 * mean

    @override
    def unit_deviance(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        return 2 * ((y - mean) / mean - np.log(y / mean))

    @override
    def clip_mean(self, mean: FloatArray) -> FloatArray:
        return mean

    @override
    def find_invalid_responses(self, y: FloatArray) -> NDArray[np.bool_]:
        return y <= 0

    @override
    def compute_exact_fit_deviance(self, rows: ObservationData) -> float:
        saturated_loss = np.abs(self.create_likelihood(rows.y).saturated)
        return DEVIANCE_ROUNDING_ERROR * float(rows.weights @ (1 + saturated_loss))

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
        # A very skewed draw can round to zero.
        return np.maximum(rng.gamma(1 / scale, mean * scale), 1e-300 * mean)

    @override
    def compute_within_row_deviance(self, rows: ObservationData, dispersion: float) -> float:
        if rows.counts is None:
            return 0.0
        shapes = np.array([rows.weights / rows.counts, rows.weights]) / dispersion
        per_observation, per_row = 2 * dispersion * shapes * (np.log(shapes) - special.digamma(shapes))
        return float(rows.counts @ per_observation - per_row.sum())
