"""The lasso path against a minimal loop over glmnet or adelie."""

import time

import numpy as np
import pandas as pd
from scipy.special import expit

import stabviz
from benchmarks import problems
from benchmarks.peers.runner import COLUMNS, format_comparison, get_peer_version, run_peer
from benchmarks.problems import EQUICORRELATED, LOGISTIC, PURE_NOISE, simulate_data
from benchmarks.tables import Table, format_duration
from benchmarks.timing import ONE_CORE, time_repeatedly
from stabviz.methods.lasso.path import fit_lasso_path
from stabviz.methods.lasso.ridge import build_lasso


def _compute_kkt_violation(
    data: pd.DataFrame, family: str, weights: np.ndarray, penalties: np.ndarray, path: np.ndarray
) -> float:
    """Return the maximum violation of the lasso's KKT conditions, as a fraction of the penalty.

    Parameters
    ----------
    weights : array, shape (n_rows,)
    penalties : array, shape (n_penalties,)
    path : array, shape (n_fitted_penalties, 1 + n_columns)
        The intercept and the coefficients at the leading `penalties`. A peer may stop early.
    """
    X = data.drop(columns="y").to_numpy(float)
    y = data["y"].to_numpy(float)
    weights = weights / weights.sum()
    centred = X - weights @ X
    linear_predictor = path[:, :1] + path[:, 1:] @ X.T
    residuals = y - (expit(linear_predictor) if family == "binomial" else linear_predictor)
    gradient = (residuals * weights) @ centred / np.sqrt(weights @ centred**2) / penalties[: len(path), None]
    return np.where(path[:, 1:] != 0, abs(gradient - np.sign(path[:, 1:])), abs(gradient) - 1).max()


def _fit_path(data: pd.DataFrame, family: str, weights: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Return one resample's intercepts and coefficients from the solver, since no public table has them."""
    lasso = build_lasso(stabviz.design("y ~ .", data, family=family))
    path = np.zeros((len(penalties), data.shape[1]))
    intercepts, columns, coefficients = fit_lasso_path(lasso, penalties, weights).convert_to_user_scale()
    path[:, 0] = intercepts
    path[:, columns + 1] = coefficients
    return path


def _compare_paths(data: pd.DataFrame, n_resamples: int, family: str = "gaussian") -> list[str]:
    X = data.drop(columns="y")
    y = data["y"]
    max_penalty = ((y - y.mean()) @ X / X.std(ddof=0)).abs().max() / len(y)
    penalties = np.geomspace(max_penalty, max_penalty * (1e-2 if X.shape[1] > len(y) else 1e-4), 100)
    weights = problems.draw_weights(n_resamples, len(y))
    peer_weights = weights[: n_resamples // 5]
    peers = [peer for peer in ("glmnet", "adelie") if get_peer_version(peer)] or ["glmnet"]
    runs = {peer: run_peer(peer, family, data, weights=peer_weights, penalties=penalties) for peer in peers}
    peer_seconds = {peer: run[0] / len(peer_weights) for peer, run in runs.items()}
    options = {"family": family, "resampling": weights, "penalties": penalties, "redundant": False}
    seconds, _ = time_repeatedly(
        lambda: stabviz.bootstrap_lasso("y ~ .", data, **options, **ONE_CORE).inclusion(), time.process_time
    )
    error, peer_error = (
        _compute_kkt_violation(data, family, weights[0], penalties, path.reshape(-1, data.shape[1]))
        for path in (_fit_path(data, family, weights[0], penalties), runs[peers[0]][1])
    )
    relation = "no larger" if error <= peer_error else "**larger**"
    check = f"error {error:.0e}, {relation} than {peers[0]}'s {peer_error:.0e}"
    fastest, *slower = sorted(peers, key=peer_seconds.get)
    label = fastest + "".join(f" ({peer} {format_duration(peer_seconds[peer])})" for peer in slower)
    return format_comparison(seconds / n_resamples, label, peer_seconds[fastest], 2, check)


TABLE = Table(
    "Lasso",
    "CPU time per path of 100 penalties, over glmnet's default range, for "
    "`bootstrap_lasso(...).inclusion()` with `n_jobs=1` and `redundant=False`. "
    "The peers loop over the first fifth of the same weights at their default accuracy, glmnet in the "
    "faster of its two modes. The error is the maximum violation of the KKT conditions on the first path, "
    "as a fraction of the penalty.",
    COLUMNS,
    {
        "lasso, diabetes": lambda: _compare_paths(problems.load_diabetes(), 500),
        "lasso, 2,000 x 200": lambda: _compare_paths(simulate_data(2_000, 200), 60),
        "lasso, 2,000 x 200, equal correlation": lambda: _compare_paths(
            simulate_data(2_000, 200, **EQUICORRELATED), 30
        ),
        "lasso, 200 x 1,000": lambda: _compare_paths(simulate_data(200, 1_000), 60),
        "lasso, 200 x 1,000, pure noise": lambda: _compare_paths(simulate_data(200, 1_000, **PURE_NOISE), 60),
        "lasso, logistic, 1,000 x 100": lambda: _compare_paths(
            simulate_data(1_000, 100, **LOGISTIC), 60, "binomial"
        ),
        "lasso, logistic, breast cancer": lambda: _compare_paths(
            problems.load_breast_cancer(), 30, "binomial"
        ),
    },
)
