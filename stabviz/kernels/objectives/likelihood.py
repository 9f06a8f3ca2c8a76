"""A response with its objective, and the one compiled function that evaluates every objective.

An objective is identified by a run-time integer rather than by a type, so all families share one compiled
copy of each kernel. The dispatch on that integer is generated from the modules of this package.
"""

import importlib
import math
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stabviz.kernels import objectives
from stabviz.kernels.algebra import Array
from stabviz.kernels.compilation import inline, step
from stabviz.kernels.objectives.base import Objective

# Operation counts of one row, in the units of the kernels' cost counters.
_VECTORIZED_ROW_COST = 1.5
_SCALAR_ROW_COST = 30.0


class Likelihood(NamedTuple):
    """A response and its objective. The fields after `saturated` are those of `Objective`."""

    objective_code: int  # the index in OBJECTIVES
    parameter: float  # a constant whose meaning the objective defines
    y: Array  # (n_rows,)
    trials: Array  # (n_rows,)
    saturated: Array  # (n_rows,) each row's minimum loss
    is_vectorized: bool
    has_unknown_dispersion: bool
    can_separate: bool
    is_least_squares: bool
    has_cancellation: bool
    has_bounded_curvature_ratio: bool
    success_step_factor: float


def _discover_objectives() -> tuple[Objective, ...]:
    """Return the ``OBJECTIVE`` of each module that has one, in the order of the modules' names."""
    names = sorted(module.name for module in pkgutil.iter_modules(objectives.__path__))
    modules = [importlib.import_module(f"{objectives.__name__}.{name}") for name in names]
    return tuple(module.OBJECTIVE for module in modules if hasattr(module, "OBJECTIVE"))


OBJECTIVES = _discover_objectives()


def create_likelihood(
    objective: Objective, y: Array, *, trials: Array | None = None, parameter: float = 0.0
) -> Likelihood:
    """Return the likelihood of the response `y`. By default each row has one trial."""
    y = np.array(y, dtype=float)
    trials = np.ones_like(y) if trials is None else np.array(trials, dtype=float)
    return Likelihood(
        objective_code=OBJECTIVES.index(objective),
        parameter=float(parameter),
        y=y,
        trials=trials,
        saturated=objective.compute_saturated_loss(y, trials, parameter),
        is_vectorized=objective.is_vectorized,
        has_unknown_dispersion=objective.has_unknown_dispersion,
        can_separate=objective.can_separate,
        is_least_squares=objective.is_least_squares,
        has_cancellation=objective.has_cancellation,
        has_bounded_curvature_ratio=objective.has_bounded_curvature_ratio,
        success_step_factor=objective.success_step_factor,
    )


def compute_score_limits(likelihood: Likelihood) -> tuple[Array, Array] | None:
    """Return the lower and upper limit of each row's score, or None if the objective declares none."""
    compute_limits = OBJECTIVES[likelihood.objective_code].compute_score_limits
    return None if compute_limits is None else compute_limits(likelihood.y, likelihood.trials)


@inline
def get_row_cost(likelihood: Likelihood) -> float:
    """Return the operation count of evaluating one row."""
    return _VECTORIZED_ROW_COST if likelihood.is_vectorized else _SCALAR_ROW_COST


# A vectorised objective has a loop to itself. The others share one, since each loop adds compile time.
_EVALUATE_SOURCE = """
def evaluate_likelihood(likelihood, w, eta, score, curvature):
    code, parameter, y, trials, saturated = likelihood[:5]
    total = 0.0
    if not likelihood.is_vectorized:
        for i in range(eta.size):
            if not w[i] > 0:
                loss = g = h = 0.0{scalar_branches}
            else:
                loss = g = h = nan
            total += w[i] * (loss - saturated[i])
            score[i] = w[i] * g
            curvature[i] = w[i] * h{vectorized_branches}
    return max(2 * total, 0.0) if total < 1e250 else inf
"""
_SCALAR_BRANCH = """
            elif code == {code}:
                loss, g, h = evaluate_row_{code}(y[i], trials[i], parameter, eta[i])"""
_VECTORIZED_BRANCH = """
    elif code == {code}:
        for i in range(eta.size):
            loss, g, h = evaluate_row_{code}(y[i], trials[i], parameter, eta[i])
            total += w[i] * (loss - saturated[i])
            score[i] = w[i] * g
            curvature[i] = w[i] * h"""


def _generate_evaluator() -> Callable[[Likelihood, Array, Array, Array, Array], float]:
    """Return the step ``(likelihood, w, eta, score, curvature) -> deviance`` for all of `OBJECTIVES`.

    The arrays have shape (n_rows,). It reads the row weights `w` and the linear predictor `eta`, and writes
    each row's weighted `score` and `curvature`. The deviance is infinite outside the link's range.
    """
    namespace: dict[str, Any] = {"__name__": __name__, "inf": math.inf, "nan": math.nan}
    scalar_branches = vectorized_branches = ""
    for code, objective in enumerate(OBJECTIVES):
        namespace[f"evaluate_row_{code}"] = objective.evaluate_row
        if objective.is_vectorized:
            vectorized_branches += _VECTORIZED_BRANCH.format(code=code)
        else:
            scalar_branches += _SCALAR_BRANCH.format(code=code)
    source = _EVALUATE_SOURCE.format(scalar_branches=scalar_branches, vectorized_branches=vectorized_branches)
    exec(source, namespace)
    return step(namespace["evaluate_likelihood"])


evaluate_likelihood = _generate_evaluator()
