"""The held-out metrics that a family can name in ``Family.metric_names``."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from sklearn import metrics

from stabviz.families.base import Family
from stabviz.utils.arrays import FloatArray, IndexArray


class Predictions(NamedTuple):
    """Held-out responses, their predicted means, and weights that sum to 1. Each has shape (n_rows,)."""

    family: Family
    y: FloatArray
    mean: FloatArray
    weights: FloatArray


class Metric(NamedTuple):
    """A metric's name in sentences and on axes, its function, and its direction."""

    title: str
    compute: Callable[[Predictions], float]
    higher_is_better: bool = False


def _compute_rmse(data: Predictions) -> float:
    return _score_regression(metrics.root_mean_squared_error, data)


def _compute_mae(data: Predictions) -> float:
    return _score_regression(metrics.mean_absolute_error, data)


def _compute_r2(data: Predictions) -> float:
    return _score_regression(metrics.r2_score, data) if np.ptp(data.y) else np.nan


def _score_regression(metric: Callable[..., float], data: Predictions) -> float:
    """Apply a scikit-learn regression metric. An infinite prediction gets the metric's limit."""
    if not np.isfinite(data.mean).all():
        return -np.inf if metric is metrics.r2_score else np.inf
    return float(metric(data.y, data.mean, sample_weight=data.weights))


def _compute_log_loss(data: Predictions) -> float:
    outcome, probability, weights = _expand_outcomes(data)
    return float(metrics.log_loss(outcome, probability, sample_weight=weights, labels=[0, 1]))


def _compute_brier_score(data: Predictions) -> float:
    outcome, probability, weights = _expand_outcomes(data)
    return float(metrics.brier_score_loss(outcome, probability, sample_weight=weights, pos_label=1))


def _compute_auc(data: Predictions) -> float:
    outcome, probability, weights = _expand_outcomes(data)
    return (
        float(metrics.roc_auc_score(outcome, probability, sample_weight=weights))
        if np.ptp(outcome)
        else np.nan
    )


def _expand_outcomes(data: Predictions) -> tuple[IndexArray, FloatArray, FloatArray]:
    """Return 0/1 outcomes, probabilities and weights. A proportion is a weighted success and failure."""
    outcome_weights = data.weights * np.array([1 - data.y, data.y])
    outcome, row = np.nonzero(outcome_weights)
    return outcome, np.clip(data.mean[row], 0, 1), outcome_weights[outcome, row]


def _compute_mean_deviance(data: Predictions) -> float:
    """Return the mean deviance of a non-negative response; infinite if a prediction rules a value out."""
    is_possible = (data.mean > 0) | ((data.mean == 0) & (data.y == 0))
    return data.family.compute_deviance(data.y, data.mean, data.weights) if is_possible.all() else np.inf


METRICS = {
    "rmse": Metric("RMSE", _compute_rmse),
    "mae": Metric("MAE", _compute_mae),
    "r2": Metric("R²", _compute_r2, higher_is_better=True),
    "log_loss": Metric("log loss", _compute_log_loss),
    "brier": Metric("Brier score", _compute_brier_score),
    "auc": Metric("AUC", _compute_auc, higher_is_better=True),
    "deviance": Metric("mean deviance", _compute_mean_deviance),
}


def get_metric_names(family: Family) -> tuple[str, ...]:
    """Return the names of a family's metrics. The first ranks the candidates."""
    return family.metric_names


def compute_metrics(family: Family, y: FloatArray, mean: FloatArray, weights: FloatArray) -> list[float]:
    """Return the value of each of ``family.metric_names``; NaN for one that these rows do not define.

    Parameters
    ----------
    y, mean, weights : float arrays, shape (n_rows,)
        The held-out responses, their predicted means, and the rows' weights.
    """
    data = Predictions(family, y, mean, weights / weights.sum())
    return [METRICS[name].compute(data) for name in family.metric_names]
