"""Link functions, which map the mean response to the linear predictor."""

from abc import ABC, abstractmethod
from typing import ClassVar, override

import numpy as np
lazy from scipy import special

from stabviz.utils.arrays import FloatArray

_MAX_EXPONENT = 700


class Link(ABC):
    """A link function.

    Attributes
    ----------
    name, statsmodels_name
        The value of ``Family.link``, and the name of the statsmodels class.
    is_identity
        Whether the mean is linear in the coefficients.
    is_multiplicative
        Whether an offset multiplies the mean, so that it can be given as an exposure.
    is_valid_at_zero
        Whether a linear predictor of zero is a valid mean for every family that has this link.
    """

    name: ClassVar[str]
    statsmodels_name: ClassVar[str]
    is_identity: ClassVar[bool] = False
    is_multiplicative: ClassVar[bool] = False
    is_valid_at_zero: ClassVar[bool] = True

    @abstractmethod
    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        """Return the linear predictor at `mean`."""

    @abstractmethod
    def compute_mean(self, eta: FloatArray) -> FloatArray:
        """Return the mean at the linear predictor `eta`."""

    def add_offset(self, mean: FloatArray, offset: FloatArray) -> FloatArray:
        """Return the mean after `offset` is added to its linear predictor."""
        return self.compute_mean(self.compute_predictor(mean) + offset)


class IdentityLink(Link):
    """η = μ."""

    name = "identity"
    statsmodels_name = "Identity"
    is_identity = True
    is_valid_at_zero = False

    @override
    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return mean

    @override
    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return eta


class LogLink(Link):
    """η = log μ."""

    name = "log"
    statsmodels_name = "Log"
    is_multiplicative = True

    @override
    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return np.log(mean)

    @override
    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return np.exp(np.minimum(eta, _MAX_EXPONENT))

    @override
    def add_offset(self, mean: FloatArray, offset: FloatArray) -> FloatArray:
        return mean * np.exp(offset)  # Also defined where an estimator predicts zero or less.


class InverseLink(Link):
    """η = 1 / μ."""

    name = "inverse"
    statsmodels_name = "InversePower"
    is_valid_at_zero = False

    @override
    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return 1 / mean

    @override
    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return 1 / eta


class LogitLink(Link):
    """η = log(μ / (1 - μ))."""

    name = "logit"
    statsmodels_name = "Logit"

    @override
    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return special.logit(mean)

    @override
    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return special.expit(eta)


class ProbitLink(Link):
    """η is the standard normal quantile of μ."""

    name = "probit"
    statsmodels_name = "Probit"

    @override
    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return special.ndtri(mean)

    @override
    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return special.ndtr(eta)


class CloglogLink(Link):
    """η = log(-log(1 - μ))."""

    name = "cloglog"
    statsmodels_name = "CLogLog"

    @override
    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return np.log(-np.log1p(-mean))

    @override
    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return -np.expm1(-np.exp(np.minimum(eta, _MAX_EXPONENT)))


LINKS: dict[str, Link] = {
    link.name: link
    for link in (IdentityLink(), LogLink(), InverseLink(), LogitLink(), ProbitLink(), CloglogLink())
}
