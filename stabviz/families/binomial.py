"""The binomial and quasi-binomial families."""

from dataclasses import dataclass
from typing import Self, override

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy import special

from stabviz.families.data import DesignData, ObservationData, is_integer_valued
from stabviz.families.dispersion import FixedDispersionFamily
from stabviz.kernels.objectives import cloglog, logistic, probit
from stabviz.utils.arrays import FloatArray

_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Binomial(FixedDispersionFamily):
    """Two classes, or the proportion of successes in some trials."""

    link: str = "logit"

    name = "binomial"
    display_name = "binomial"
    aliases = {"logistic": "binomial", "logit": "binomial"}
    objectives = {"logit": logistic.OBJECTIVE, "probit": probit.OBJECTIVE, "cloglog": cloglog.OBJECTIVE}
    allows_quasi = True
    is_classification = True
    accepts_trials = True
    response_domain = (
        "two classes, or proportions between 0 and 1; give counts as 'successes + failures ~ ...'"
    )
    metric_names = ("log_loss", "brier", "auc")
    boosting_loss = "squared_error"
    forest_criterion = "squared_error"
    exposure_weight_power = None
    simulated_effect_scale = 2.0
    statsmodels_name = "Binomial"
    statsmodels_models = {"Logit": "logit", "Probit": "probit"}
    sklearn_estimators = ("LogisticRegression", "LogisticRegressionCV", "SGDClassifier log_loss")

    @classmethod
    @override
    def create_named_families(cls) -> dict[str, Self]:
        return {
            "binomial": cls(),
            "probit": cls("probit"),
            "cloglog": cls("cloglog"),
            "quasibinomial": cls(quasi=True),
        }

    @property
    @override
    def label(self) -> str:
        return "logistic" if self.link == "logit" and not self.quasi else super().label

    @override
    def unit_variance(self, mean: FloatArray) -> FloatArray:
        return mean * (1 - mean)

    @override
    def unit_variance_derivative(self, mean: FloatArray) -> FloatArray:
        return 1 - 2 * mean

    @override
    def unit_deviance(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        return 2 * (special.rel_entr(y, mean) + special.rel_entr(1 - y, 1 - mean))

    @override
    def clip_mean(self, mean: FloatArray) -> FloatArray:
        return np.clip(mean, _EPSILON, 1 - _EPSILON)

    @override
    def find_invalid_responses(self, y: FloatArray) -> NDArray[np.bool_]:
        return (y < 0) | (y > 1)

    @override
    def check_response(self, y: FloatArray, name: str, has_trials: bool) -> None:
        super().check_response(y, name, has_trials)
        if not (self.quasi or has_trials or is_integer_valued(y)):
            raise ValueError(
                f"The response {name!r} has proportions, but no whole numbers of trials behind them. Give "
                "those as weights, write 'successes + failures ~ ...', or pass family='quasibinomial'."
            )

    @override
    def get_overdispersion_advice(self, design: DesignData) -> str | None:
        if self.quasi or design.trials is None or design.trials.max() <= 1:
            return None
        return "family='quasibinomial' (for unbounded counts, 'quasipoisson' or 'negative_binomial')"

    @override
    def _compute_log_normalizer(self, design: DesignData, rows: ObservationData) -> float:
        trials = np.ones(len(design.y)) if design.trials is None else design.trials
        log_combinations = (
            special.gammaln(trials + 1)
            - special.gammaln(trials * design.y + 1)
            - special.gammaln(trials * (1 - design.y) + 1)
        )
        return log_combinations @ (design.weights * (1 if design.frequencies is None else design.frequencies))

    @override
    def _draw_response(
        self,
        mean: FloatArray,
        rng: np.random.Generator,
        dispersion: float,
        weights: FloatArray,
        trials: ArrayLike | None,
    ) -> FloatArray:
        trial_counts = np.rint(1 if trials is None else trials).astype(np.int64)
        if dispersion > 1:  # A beta-binomial, whose dispersion lies between 1 and the number of trials.
            correlation = np.clip((dispersion - 1) / np.maximum(trial_counts - 1, 1), 1e-9, 0.999)
            mean = rng.beta(mean * (1 / correlation - 1), (1 - mean) * (1 / correlation - 1))
        return rng.binomial(trial_counts, mean) / trial_counts
