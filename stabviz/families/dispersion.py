"""The two rules that turn a deviance into a loss. Every family follows one of them."""

from abc import abstractmethod
from typing import override

import numpy as np

from stabviz.families.base import Family
from stabviz.families.data import DesignData, ObservationData
from stabviz.utils.arrays import FloatArray

# A deviance is twice a difference of two losses, which the kernels compute to 14 digits.
DEVIANCE_ROUNDING_ERROR = 2e-14
# Under complete separation the deviance only tends to zero. This remainder is a likelihood ratio of 1.000005.
_NEGLIGIBLE_DEVIANCE = 1e-5


class FreeDispersionFamily(Family):
    """A family in which each model estimates its dispersion, so that the loss is ``n * log(deviance)``."""

    has_free_dispersion = True

    @override
    def compute_loss(self, deviance: FloatArray, n_obs: int, dispersion: float) -> FloatArray:
        return n_obs * np.log(deviance)

    @override
    def compute_loss_derivative(self, deviance: FloatArray, n_obs: int, dispersion: float) -> FloatArray:
        return n_obs / deviance

    @override
    def compute_loss_constant(
        self, design: DesignData, rows: ObservationData, response_scale: float = 1.0
    ) -> float:
        # The saddlepoint approximation of the density, which is exact for the Gaussian.
        counts = np.ones(len(rows.y)) if rows.counts is None else rows.counts
        precision = rows.weights / counts / self.unit_variance(rows.y)
        n_obs = rows.n_obs
        return n_obs * (1 + np.log(2 * np.pi * response_scale**2 / n_obs)) - counts @ np.log(precision)


class FixedDispersionFamily(Family):
    """A family whose models have one dispersion: 1, or if `quasi` the full fit's Pearson estimate."""

    has_free_dispersion = False

    @abstractmethod
    def _compute_log_normalizer(self, design: DesignData, rows: ObservationData) -> float:
        """Return the total of the log-likelihood's terms that the kernel objective leaves out."""

    @override
    def compute_loss(self, deviance: FloatArray, n_obs: int, dispersion: float) -> FloatArray:
        return deviance / self.get_deviance_scale(dispersion)

    @override
    def compute_loss_derivative(self, deviance: FloatArray, n_obs: int, dispersion: float) -> FloatArray:
        return np.full_like(deviance, 1 / self.get_deviance_scale(dispersion))

    @override
    def compute_loss_constant(
        self, design: DesignData, rows: ObservationData, response_scale: float = 1.0
    ) -> float:
        if self.quasi:
            return 0.0
        saturated_loss = float(rows.weights @ self.create_likelihood(rows.y).saturated)
        return 2 * (saturated_loss - self._compute_log_normalizer(design, rows))

    @override
    def compute_exact_fit_deviance(self, rows: ObservationData) -> float:
        saturated_loss = np.abs(self.create_likelihood(rows.y).saturated)
        rounding_error = DEVIANCE_ROUNDING_ERROR * float(rows.weights @ saturated_loss)
        return _NEGLIGIBLE_DEVIANCE * (min(self._compute_deviance_unit(rows), 1.0) or 1.0) + rounding_error

    def _compute_deviance_unit(self, rows: ObservationData) -> float:
        """Return a total that scales as the deviance does, since a quasi response may have any unit."""
        return float(rows.weights @ rows.y)

    @override
    def compute_within_row_deviance(self, rows: ObservationData, dispersion: float) -> float:
        return 0.0
