"""The interface of a response family. The rest of the package knows a family only through it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from statsmodels.genmod import families as statsmodels_families

from stabviz.exceptions import UnsupportedModelError
from stabviz.families.data import DesignData, ObservationData
from stabviz.families.links import LINKS, Link
from stabviz.kernels.objectives.base import Objective
from stabviz.kernels.objectives.likelihood import Likelihood, create_likelihood
from stabviz.utils.arrays import FloatArray
from stabviz.utils.formatting import format_names


@dataclass(frozen=True)
class Family(ABC):
    """A response distribution with its link.

    To add one, write a module in this package with a subclass of one of the two classes in `dispersion`.
    A subclass that leaves out an abstract member, or a class attribute with no default, cannot be created.

    Attributes
    ----------
    link
        The name of the link, a key of `objectives`.
    quasi
        Whether the loss is the deviance divided by the full fit's Pearson dispersion.
    alpha
        The negative binomial's variance is ``mean + alpha * mean**2``. Zero for other families.
    name, display_name
        The family's identifier, and its name in sentences.
    objectives
        The kernel objective for each supported link. The first link is the default.
    aliases
        Further values of ``family=``, each mapped to a key of `create_named_families`.
    response_domain
        The valid responses, as an error message describes them.
    metric_names
        The held-out metrics, as keys of `stabviz.fitting.metrics.METRICS`. The first ranks the candidates.
    boosting_loss, forest_criterion
        The ``loss`` and ``criterion`` of the scikit-learn regressors that `stabviz.compare` fits.
    statsmodels_name
        The name of the statsmodels family class.
    statsmodels_models
        The link of each statsmodels model class, other than ``GLM``, that implies this family.
    sklearn_estimators
        The names of the scikit-learn estimators of this family. An SGD estimator's is followed by its loss.
    sklearn_tweedie_power
        The ``power`` at which ``TweedieRegressor`` is this family, if any.
    has_free_dispersion
        Whether each model estimates its dispersion, which makes the loss ``n * log(deviance)``.
    allows_quasi
        Whether `quasi` may be true.
    is_classification
        Whether the response is the probability of the second of two classes.
    accepts_trials
        Whether the response may be successes out of trials.
    has_intercept
        Whether a model may have an intercept.
    overdispersed_alternative
        The name of a family that has a likelihood and allows for overdispersion of this one, if any.
    mean_deviance_title
        The axis title of the mean held-out deviance.
    simulated_effect_scale
        Multiplies the coefficients in `stabviz.datasets.simulate`, to give z-scores like a linear model's.
    """

    link: str
    quasi: bool = False
    alpha: float = field(default=0.0, init=False, repr=False)

    name: ClassVar[str]
    display_name: ClassVar[str]
    objectives: ClassVar[Mapping[str, Objective]]
    response_domain: ClassVar[str]
    metric_names: ClassVar[tuple[str, ...]]
    boosting_loss: ClassVar[str]
    forest_criterion: ClassVar[str]
    statsmodels_name: ClassVar[str]
    has_free_dispersion: ClassVar[bool]

    aliases: ClassVar[Mapping[str, str]] = {}
    statsmodels_models: ClassVar[Mapping[str, str]] = {}
    sklearn_estimators: ClassVar[tuple[str, ...]] = ()
    sklearn_tweedie_power: ClassVar[float | None] = None
    allows_quasi: ClassVar[bool] = False
    is_classification: ClassVar[bool] = False
    accepts_trials: ClassVar[bool] = False
    has_intercept: ClassVar[bool] = True
    overdispersed_alternative: ClassVar[str | None] = None
    mean_deviance_title: ClassVar[str] = "Mean deviance"
    simulated_effect_scale: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        if missing := [name for name in Family.__annotations__ if not hasattr(self, name)]:
            raise TypeError(f"{type(self).__name__} does not define {format_names(missing)}.")
        if self.link not in self.objectives:
            raise UnsupportedModelError(f"The {self.display_name} family has no {self.link!r} link.")
        if self.quasi and not self.allows_quasi:
            raise UnsupportedModelError(f"The {self.display_name} family has no quasi-likelihood variant.")

    # Names and capabilities

    @classmethod
    @abstractmethod
    def create_named_families(cls) -> dict[str, Self]:
        """Return the instance that each value of ``family=`` stands for."""

    @property
    def label(self) -> str:
        """The kind of regression, as printed results name it."""
        prefix = "quasi-" if self.quasi else ""
        suffix = f" ({self.link} link)" if len(self.objectives) > 1 else ""
        return f"{prefix}{self.display_name}{suffix}"

    @property
    def link_function(self) -> Link:
        """The link that `link` names."""
        return LINKS[self.link]

    @property
    def objective(self) -> Objective:
        """The loss that the kernels minimise."""
        return self.objectives[self.link]

    @property
    def is_linear(self) -> bool:
        """Whether least squares fits this family."""
        return self.objective.is_least_squares

    @property
    def can_separate(self) -> bool:
        """Whether the maximum-likelihood coefficients can be infinite."""
        return self.objective.can_separate

    @property
    def can_simulate(self) -> bool:
        """Whether a fitted model defines a distribution to draw responses from."""
        return not self.quasi

    @property
    def estimates_dispersion(self) -> bool:
        """Whether the dispersion is estimated, by each model or by the full fit, rather than equal to 1."""
        return self.has_free_dispersion or self.quasi

    @property
    def counts_trials(self) -> bool:
        """Whether trials are integers, and each is one observation. Otherwise they are precision weights."""
        return self.accepts_trials and not self.quasi

    @property
    def needs_positive_predictor(self) -> bool:
        """Whether a linear predictor must stay above zero for its mean to be valid."""
        return not (self.is_linear or self.link_function.is_valid_at_zero)

    # The distribution

    @abstractmethod
    def unit_variance(self, mean: FloatArray) -> FloatArray:
        """Return the variance of one observation at unit dispersion."""

    @abstractmethod
    def unit_variance_derivative(self, mean: FloatArray) -> FloatArray:
        """Return the derivative of `unit_variance` in the mean."""

    @abstractmethod
    def unit_deviance(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        """Return each observation's deviance, for a `mean` in the interior of its range."""

    @abstractmethod
    def clip_mean(self, mean: FloatArray) -> FloatArray:
        """Return `mean` with any value at the boundary of its range moved just inside."""

    def compute_mean(self, eta: ArrayLike) -> FloatArray:
        """Return the expected response at the linear predictor `eta`."""
        return self.link_function.compute_mean(np.asarray(eta, dtype=float))

    def compute_linear_predictor(self, mean: ArrayLike) -> FloatArray:
        """Return the link of `mean`. A mean at the boundary of its range gives a large finite value."""
        return self.link_function.compute_predictor(self.clip_mean(np.asarray(mean, dtype=float)))

    def compute_deviance(self, y: FloatArray, mean: FloatArray, weights: FloatArray | float = 1.0) -> float:
        """Return the total deviance. `weights` include any trials and frequencies."""
        return float(np.sum(weights * self.unit_deviance(y, self.clip_mean(mean))))

    # The response

    @abstractmethod
    def find_invalid_responses(self, y: FloatArray) -> NDArray[np.bool_]:
        """Return which values of `y` are outside `response_domain`."""

    def check_response(self, y: FloatArray, name: str, has_trials: bool) -> None:
        """Raise a ValueError if the family cannot produce the values `y` of the response called `name`."""
        is_invalid = self.find_invalid_responses(y)
        if is_invalid.any():
            raise ValueError(
                f"The response {name!r} is out of range in {is_invalid.sum():,} rows, with values such as "
                f"{y[is_invalid][0]:g}. A {self.label} model needs {self.response_domain}."
            )

    def get_overdispersion_advice(self, design: DesignData) -> str | None:
        """Return the arguments that allow for overdispersion, or None if this response cannot show any."""
        return None

    def estimate_parameters(self, design: DesignData) -> tuple[Self, tuple[str, ...]]:
        """Return the family with any unspecified parameter estimated in the full model, and notes on that."""
        return self, ()

    def fill_default_parameters(self) -> Self:
        """Return the family with a typical value for any unspecified parameter, for example data."""
        return self

    # Fitting and the loss

    def create_likelihood(self, y: FloatArray) -> Likelihood:
        """Return the kernels' representation of the response `y`."""
        return create_likelihood(self.objective, y)

    def compute_start_intercept(self, rows: ObservationData, intercept: bool) -> float:
        """Return an intercept that gives valid means near the response's; zero for a model without one."""
        if not intercept:
            if not self.link_function.is_valid_at_zero:
                raise UnsupportedModelError(
                    f"Without an intercept, a {self.label} model has submodels with no valid mean. "
                    "Add an intercept, or use the log link."
                )
            return 0.0
        mean = np.average(rows.y, weights=rows.weights)
        if self.link_function.is_multiplicative:
            exposure = np.exp(rows.offset - rows.offset.max())
            return np.log(abs(mean) / np.average(exposure, weights=rows.weights)) - rows.offset.max()
        return self.compute_linear_predictor(np.array([mean]))[0] - np.average(
            rows.offset, weights=rows.weights
        )

    @abstractmethod
    def compute_loss(self, deviance: FloatArray, n_obs: int, dispersion: float) -> FloatArray:
        """Return the loss of each deviance, without the constant. `dispersion` is the full fit's."""

    @abstractmethod
    def compute_loss_derivative(self, deviance: FloatArray, n_obs: int, dispersion: float) -> FloatArray:
        """Return the derivative of `compute_loss` in the deviance."""

    @abstractmethod
    def compute_loss_constant(
        self, design: DesignData, rows: ObservationData, response_scale: float = 1.0
    ) -> float:
        """Return what makes `compute_loss` on the original data minus twice the log-likelihood.

        The deviances are those of the response divided by `response_scale`.
        """

    @abstractmethod
    def compute_exact_fit_deviance(self, rows: ObservationData) -> float:
        """Return the deviance at or below which a fit is exact. All exact fits have the same loss."""

    def get_deviance_scale(self, dispersion: float) -> float:
        """Return the divisor of the deviance in the loss: the full fit's `dispersion` if `quasi`, else 1."""
        return float(dispersion) if self.quasi else 1.0

    def drop_quasi_dispersion(self) -> Self:
        """Return a family with the same coefficient estimates, whose loss needs no full fit."""
        return replace(self, quasi=False)

    # Simulation

    @abstractmethod
    def _draw_response(
        self,
        mean: FloatArray,
        rng: np.random.Generator,
        dispersion: float,
        weights: FloatArray,
        trials: ArrayLike | None,
    ) -> FloatArray:
        """Implement `simulate`, for a `mean` in the interior of its range."""

    def simulate(
        self,
        mean: ArrayLike,
        rng: np.random.Generator,
        *,
        dispersion: float = 1.0,
        weights: ArrayLike = 1.0,
        trials: ArrayLike | None = None,
    ) -> FloatArray:
        """Draw responses of the shape of `mean`, with variance ``dispersion * unit_variance / weights``.

        A family that `accepts_trials` draws the proportion of successes in `trials`, and ignores `weights`.
        """
        mean = self.clip_mean(np.asarray(mean, dtype=float))
        return self._draw_response(mean, rng, dispersion, np.asarray(weights, dtype=float), trials)

    def simulate_rows(
        self, mean: FloatArray, rng: np.random.Generator, rows: ObservationData, dispersion: float
    ) -> FloatArray:
        """Draw a response for `rows` from a fit with this `mean` and Pearson `dispersion`.

        A row with a count gets the mean of that many responses.
        """
        dispersion = dispersion if self.estimates_dispersion else 1.0
        return self.simulate(mean, rng, dispersion=dispersion, weights=rows.weights, trials=rows.counts)

    @abstractmethod
    def compute_within_row_deviance(self, rows: ObservationData, dispersion: float) -> float:
        """Return the expected deviance of all the observations, less that of their rows' means.

        It is zero where it cancels from every difference of losses.
        """

    # Other libraries

    def to_statsmodels(self) -> Any:
        """Return a new statsmodels family. They have state, so two models must never use the same one."""
        link = getattr(statsmodels_families.links, self.link_function.statsmodels_name)()
        return getattr(statsmodels_families, self.statsmodels_name)(link, **self._get_statsmodels_options())

    def _get_statsmodels_options(self) -> dict[str, float]:
        """Return the keywords of the statsmodels family, other than its link."""
        return {}

    @classmethod
    def from_statsmodels(cls, family: Any, link: str) -> Self:
        """Return the equivalent of a statsmodels `family` of the class `statsmodels_name`."""
        return cls(link)

    @classmethod
    def from_statsmodels_model(cls, model: Any, fit: Any) -> Self:
        """Return the family of one of `statsmodels_models`. `fit` is None if the model is not fitted."""
        return cls(cls.statsmodels_models[type(model).__name__])

    @classmethod
    def from_sklearn_tweedie(cls, power: float, link: str) -> Self | None:
        """Return the family of ``TweedieRegressor(power=power, link=link)``, or None if it is another."""
        link = cls.get_default_link() if link == "auto" else link
        return cls(link) if power == cls.sklearn_tweedie_power and link in cls.objectives else None

    @classmethod
    def get_default_link(cls) -> str:
        """Return the name of the link that applies when none is given."""
        return next(iter(cls.objectives))

    @property
    @abstractmethod
    def exposure_weight_power(self) -> float | None:
        """The power of the exposure that weights a rate under the log link; None if there is no such link."""

    def absorb_offset(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return a response and weights that need no offset, for an estimator that takes none.

        A linear response has the offset subtracted. Under the log link the response becomes a rate.
        """
        if self.is_linear:
            return y - offset, weights
        if not self.link_function.is_multiplicative or self.exposure_weight_power is None:
            raise UnsupportedModelError(
                f"A scikit-learn estimator cannot take the offset of a {self.label} model."
            )
        return y / np.exp(offset), weights * np.exp(self.exposure_weight_power * offset)
