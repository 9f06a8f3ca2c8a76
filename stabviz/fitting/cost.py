"""The cost model: operation counts, in units of about a nanosecond of one core.

Batch sizes, ``search="auto"`` and a report's settings follow from these estimates and never from a clock, so
they are the same on every machine. The coefficients are empirical. Changing one can change a seeded result.
"""

from typing import NamedTuple

from stabviz.fitting.orthogonal_design import OrthogonalDesign

# The cost of the kernel calls between two checks for cancellation.
COST_PER_SLICE = 5e7
# The interpreter's part of the cost of a lasso path.
LASSO_PATH_OVERHEAD = 2e5
# The interpreter's part of the cost of a stepwise step, or of a search over a list of models.
_CALL_OVERHEAD = 1e5


class FitCosts(NamedTuple):
    """The costs that depend on how a fitter fits its models.

    Attributes
    ----------
    per_model
        Computing the deviance of one model.
    per_local_search_size, per_stepwise_step
        One model size of the approximate search, and one step of a stepwise search.
    min_per_search_size
        A lower bound for one model size of any search.
    per_simulation
        Drawing one of the fence's simulations and fitting its full model.
    per_sampled_model
        One model that the sampler of `bma` evaluates.
    approximate_search_factor
        The ratio of an approximate search's total cost to the cost that it is planned with.
    rows_per_fit
        How many rows the fit of one model reads. Zero if it needs only a Gram factor.
    """

    per_model: float
    per_local_search_size: float
    per_stepwise_step: float
    min_per_search_size: float
    per_simulation: float
    per_sampled_model: float
    approximate_search_factor: int
    rows_per_fit: int


def estimate_least_squares_costs(problem: OrthogonalDesign) -> FitCosts:
    """Return the costs of fits that orthogonalise the columns of a Gram factor."""
    return FitCosts(
        per_model=200 + 0.5 * len(problem.Qt) * problem.max_size,
        per_local_search_size=2e4 + 5 * problem.n_free**2,
        per_stepwise_step=_CALL_OVERHEAD,
        min_per_search_size=0.0,
        per_simulation=1e3,
        per_sampled_model=20.0 * len(problem.free_terms),
        approximate_search_factor=1,
        rows_per_fit=0,
    )


def estimate_glm_costs(problem: OrthogonalDesign) -> FitCosts:
    """Return the costs of fits by Newton's method."""
    n_rows = len(problem.rows.y)
    per_model = _estimate_newton_cost(n_rows, problem.max_size)
    return FitCosts(
        per_model=per_model,
        per_local_search_size=4 * per_model,
        per_stepwise_step=_CALL_OVERHEAD + len(problem.free_terms) * per_model / 2,
        min_per_search_size=per_model,
        per_simulation=3e5 + 10 * per_model,
        per_sampled_model=per_model,
        approximate_search_factor=3,  # It fits several candidates of each size.
        rows_per_fit=n_rows,
    )


def _estimate_newton_cost(n_rows: int, n_columns: float) -> float:
    """Return the cost of one GLM fit from a warm start."""
    return 2_000 + n_rows * (10 + n_columns)


def estimate_cold_fit_cost(n_rows: int, n_columns: int) -> float:
    """Return the cost of one GLM fit from a cold start, with its own workspace."""
    return _CALL_OVERHEAD + n_rows * (100 + n_columns**2)


def estimate_qr_cost(n_rows: int, n_columns: int) -> float:
    """Return the cost of building an `OrthogonalDesign`."""
    return 2 * n_rows * n_columns**2


def estimate_resample_cost(problem: OrthogonalDesign) -> float:
    """Return the cost of drawing one resample's weights and computing its Gram factor."""
    rank, n_rows = problem.Qt.shape
    return n_rows * (5 + 0.04 * rank**2)


def estimate_coefficient_cost(problem: OrthogonalDesign, costs: FitCosts) -> float:
    """Return the cost of one model's coefficients, to full precision, on one resample."""
    return 5 * costs.per_model + estimate_resample_cost(problem) + len(problem.Qt) ** 2 * problem.n_columns


def estimate_list_search_cost(costs: FitCosts, n_models: int) -> float:
    """Return the cost of a search that fits every model of a list."""
    return _CALL_OVERHEAD + n_models * costs.per_model


def estimate_top_k_search_cost(costs: FitCosts, search_cost: float, n_sizes: int, top_k: int) -> float:
    """Return the cost of an exact search that keeps `top_k` models of each size, given that of keeping one.

    Each model that is kept costs a fit, and a comparison with the others of its size.
    """
    return top_k * (search_cost + n_sizes * (costs.per_model + top_k))


def estimate_redundant_variable_cost(problem: OrthogonalDesign) -> float:
    """Return the cost of the redundant variables' critical penalties in one resample."""
    rank, n_rows = problem.Qt.shape
    return rank * (4 * n_rows + 100 * rank)


def estimate_resample_overhead(problem: OrthogonalDesign) -> float:
    """Return the cost of one resample of `vis` or the fence, less its search, before a baseline is chosen."""
    rank, n_rows = problem.Qt.shape
    return n_rows * (20 + rank + 0.04 * rank**2)


def estimate_lasso_path_cost(n_rows: int, n_columns: int, uses_gram: bool) -> float:
    """Return the cost of one lasso path, which is solved from the Gram matrix or else from the rows."""
    n_active = min(n_columns, n_rows)
    row_pass_cost = 0 if uses_gram else n_rows * (25 * n_columns + 500)
    active_set_cost = n_active**2 * (100 + 0.03 * n_rows)
    return LASSO_PATH_OVERHEAD + row_pass_cost + active_set_cost + 2 * n_rows * (n_columns + 5)


def estimate_enumeration_cost(problem: OrthogonalDesign, n_child_terms: int, rows_per_fit: int) -> float:
    """Return the cost of one typical model's posterior weight. `n_child_terms` free terms have parents."""
    typical_size = min(problem.max_free, problem.n_free / 2)
    traversal_cost = 20 + 3 * n_child_terms + 2 * (problem.n_free / (typical_size + 1)) ** 2
    fit_cost = _estimate_newton_cost(rows_per_fit, problem.n_fixed + typical_size) if rows_per_fit else 0
    return float(traversal_cost + fit_cost)


def estimate_neighborhood_cost(enumeration_cost: float, n_terms: int) -> float:
    """Return the cost of listing and evaluating every model that differs from one model by one term."""
    return n_terms * (enumeration_cost + 10_000)


def estimate_averaged_model_cost(enumeration_cost: float, n_free_columns: int) -> float:
    """Return the cost of including one model's coefficients in a model average."""
    return enumeration_cost + n_free_columns**3


def estimate_covariance_cost(problem: OrthogonalDesign, size: int, rows_per_fit: int) -> float:
    """Return the cost of the posterior means and variances of one model of `size` coefficients."""
    return size**2 * (problem.n_columns + rows_per_fit)


def estimate_max_sampler_step_cost(problem: OrthogonalDesign, rows_per_fit: int) -> float:
    """Return an upper bound on the cost of one proposal of the sampler."""
    return problem.n_columns**2 * (1 + 0.1 * rows_per_fit)


def estimate_sampler_fit_count(n_terms: int, mc_error: float) -> float:
    """Return how many models `bma` fits to reach `mc_error`. If there are fewer, it enumerates them."""
    return min(2.0 ** min(n_terms, 60), n_terms * (300 + 0.5 / mc_error**2))
