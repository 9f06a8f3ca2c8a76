"""The Gaussian family."""

from dataclasses import dataclass
from typing import Self, override

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stabviz.families.data import ObservationData
from stabviz.families.dispersion import FreeDispersionFamily
from stabviz.kernels.objectives import gaussian_identity, gaussian_inverse, gaussian_log
from stabviz.utils.arrays import FloatArray

# A residual is accurate to about 150 machine epsilons of the response; this is the square of that.
_SQUARED_ROUNDING_ERROR = 1e-27


@dataclass(frozen=True)
class Gaussian(FreeDispersionFamily):
    """A normal response with constant variance. With the identity link, the linear model."""

    link: str = "identity"

    name = "gaussian"
    display_name = "Gaussian"
    aliases = {"normal": "gaussian", "linear": "gaussian"}
    objectives = {
        "identity": gaussian_identity.OBJECTIVE,
        "log": gaussian_log.OBJECTIVE,
        "inverse": gaussian_inverse.OBJECTIVE,
    }
    response_domain = "finite values"
    metric_names = ("rmse", "mae", "r2")
    mean_deviance_title = "Mean squared error"
    boosting_loss = "squared_error"
    forest_criterion = "squared_error"
    exposure_weight_power = 2.0
    statsmodels_name = "Gaussian"
    statsmodels_models = {"OLS": "identity", "WLS": "identity", "GLS": "identity"}
    sklearn_tweedie_power = 0
    sklearn_estimators = (
        *("LinearRegression", "Ridge", "RidgeCV", "Lasso", "LassoCV", "ElasticNet", "ElasticNetCV", "Lars"),
        *("LarsCV", "LassoLars", "LassoLarsCV", "LassoLarsIC", "BayesianRidge", "ARDRegression"),
        *("OrthogonalMatchingPursuit", "OrthogonalMatchingPursuitCV", "SGDRegressor squared_error"),
    )

    @classmethod
    @override
    def create_named_families(cls) -> dict[str, Self]:
        return {"gaussian": cls()}

    @property
    @override
    def label(self) -> str:
        return "linear" if self.is_linear else super().label

    @override
    def unit_variance(self, mean: FloatArray) -> FloatArray:
        return np.ones_like(mean)

    @override
    def unit_variance_derivative(self, mean: FloatArray) -> FloatArray:
        return np.zeros_like(mean)

    @override
    def unit_deviance(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        return (y - mean) ** 2

    @override
    def clip_mean(self, mean: FloatArray) -> FloatArray:
        return mean

    @override
    def find_invalid_responses(self, y: FloatArray) -> NDArray[np.bool_]:
        return ~np.isfinite(y)

    @override
    def compute_exact_fit_deviance(self, rows: ObservationData) -> float:
        squares = rows.y**2
        if self.link_function.is_multiplicative:
            # The linear predictor's absolute error becomes the mean's relative error.
            squares = squares * (1 + np.log(np.maximum(np.abs(rows.y), 1e-300)) ** 2)
        return max(_SQUARED_ROUNDING_ERROR * float(rows.weights @ squares), 1e-290)

    @override
    def _draw_response(
        self,
        mean: FloatArray,
        rng: np.random.Generator,
        dispersion: float,
        weights: FloatArray,
        trials: ArrayLike | None,
    ) -> FloatArray:
        return rng.normal(mean, np.sqrt(dispersion / weights))

    @override
    def compute_within_row_deviance(self, rows: ObservationData, dispersion: float) -> float:
        return 0.0 if rows.counts is None else dispersion * (rows.n_obs - len(rows.y))
