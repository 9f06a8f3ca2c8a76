"""The Tweedie family with a variance power between 1 and 2: a compound Poisson-gamma distribution."""

from dataclasses import dataclass
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stabviz.exceptions import UnsupportedModelError
from stabviz.families.data import DesignData, ObservationData
from stabviz.families.dispersion import FixedDispersionFamily
from stabviz.kernels.objectives import (
    tweedie,
)
from stabviz.kernels.objectives.likelihood import Likelihood, create_likelihood
from stabviz.utils.arrays import FloatArray


@dataclass(frozen=True)
class Tweedie(FixedDispersionFamily):
    """A non-negative response with a point mass at zero and variance proportional to ``mean**power``.

    Its density has no closed form, so the loss is the deviance over the full fit's Pearson dispersion.
    """

    link: str = "log"
    quasi: bool = True
    power: float = 1.5

    name = "tweedie"
    display_name = "Tweedie"
    objectives = {"log": tweedie.OBJECTIVE}
    allows_quasi = True
    can_simulate = True
    response_domain = "values of zero or more"
    metric_names = ("deviance", "rmse", "mae")
    # scikit-learn's trees have no Tweedie loss. The Poisson loss also allows zeros.
    boosting_loss = "poisson"
    forest_criterion = "poisson"
    statsmodels_name = "Tweedie"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 < self.power < 2:
            raise UnsupportedModelError(
                f"The Tweedie family needs 1 < var_power < 2; got {self.power:g}. For 1 use "
                "family='quasipoisson', and for 2 family='gamma'."
            )

    @classmethod
    @override
    def create_named_families(cls) -> dict[str, Self]:
        return {}

    @property
    @override
    def label(self) -> str:
        return f"Tweedie (power {self.power:g})"

    @property
    @override
    def exposure_weight_power(self) -> float:
        return 2 - self.power

    @override
    def unit_variance(self, mean: FloatArray) -> FloatArray:
        return mean**self.power

    @override
    def unit_variance_derivative(self, mean: FloatArray) -> FloatArray:
        return self.power * mean ** (self.power - 1)

    @override
    def unit_deviance(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        p = self.power
        return 2 * (
            y ** (2 - p) / ((p - 1) * (2 - p)) + y * mean ** (1 - p) / (p - 1) + mean ** (2 - p) / (2 - p)
        )

    @override
    def clip_mean(self, mean: FloatArray) -> FloatArray:
        return np.maximum(mean, 1e-300)

    @override
    def find_invalid_responses(self, y: FloatArray) -> NDArray[np.bool_]:
        return y < 0

    @override
    def create_likelihood(self, y: FloatArray) -> Likelihood:
        return create_likelihood(self.objective, y, parameter=self.power)

    @override
    def _compute_log_normalizer(self, design: DesignData, rows: ObservationData) -> float:
        return 0.0  # It has no closed form, and cancels from every difference of losses.

    @override
    def _compute_deviance_unit(self, rows: ObservationData) -> float:
        return float(rows.weights @ rows.y ** (2 - self.power))

    @override
    def _draw_response(
        self,
        mean: FloatArray,
        rng: np.random.Generator,
        dispersion: float,
        weights: FloatArray,
        trials: ArrayLike | None,
    ) -> FloatArray:
        # The sum of a Poisson number of gamma variables (Jørgensen, 1987).
        p = self.power
        scale = dispersion / weights
        event_counts = rng.poisson(mean ** (2 - p) / (scale * (2 - p)))
        return rng.gamma(event_counts * (2 - p) / (p - 1), scale * (p - 1) * mean ** (p - 1))

    @override
    def _get_statsmodels_options(self) -> dict[str, float]:
        return {"var_power": self.power}

    @classmethod
    @override
    def from_statsmodels(cls, family: Any, link: str) -> Self:
        return cls(link, power=float(family.var_power))

    @classmethod
    @override
    def from_sklearn_tweedie(cls, power: float, link: str) -> Self | None:
        return cls(power=float(power)) if 1 < power < 2 and link in ("auto", "log") else None
