"""The Poisson and quasi-Poisson families."""

from dataclasses import dataclass
from typing import Self, override

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy import special

from stabviz.families.data import DesignData, ObservationData
from stabviz.families.dispersion import FixedDispersionFamily
from stabviz.kernels.objectives import poisson
from stabviz.utils.arrays import FloatArray


@dataclass(frozen=True)
class Poisson(FixedDispersionFamily):
    """Counts whose variance is their mean, or if `quasi` a multiple of it."""

    link: str = "log"

    name = "poisson"
    display_name = "Poisson"
    objectives = {"log": poisson.OBJECTIVE}
    allows_quasi = True
    overdispersed_alternative = "negative_binomial"
    response_domain = "counts of zero or more"
    metric_names = ("deviance", "rmse", "mae")
    boosting_loss = "poisson"
    forest_criterion = "poisson"
    exposure_weight_power = 1.0
    statsmodels_name = "Poisson"
    statsmodels_models = {"Poisson": "log"}
    sklearn_tweedie_power = 1
    sklearn_estimators = ("PoissonRegressor",)

    @classmethod
    @override
    def create_named_families(cls) -> dict[str, Self]:
        return {"poisson": cls(), "quasipoisson": cls(quasi=True)}

    @override
    def unit_variance(self, mean: FloatArray) -> FloatArray:
        return mean

    @override
    def unit_variance_derivative(self, mean: FloatArray) -> FloatArray:
        return np.ones_like(mean)

    @override
    def unit_deviance(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        return 2 * (special.rel_entr(y, mean) - (y - mean))

    @override
    def clip_mean(self, mean: FloatArray) -> FloatArray:
        return np.maximum(mean, 1e-300)

    @override
    def find_invalid_responses(self, y: FloatArray) -> NDArray[np.bool_]:
        return y < 0

    @override
    def get_overdispersion_advice(self, design: DesignData) -> str | None:
        if self.quasi or np.isin(design.y, (0, 1)).all():
            return None
        return "family='quasipoisson' or family='negative_binomial'"

    @override
    def _compute_log_normalizer(self, design: DesignData, rows: ObservationData) -> float:
        return -rows.weights @ special.gammaln(rows.y + 1)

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
        return scale * rng.poisson(mean / scale)
