"""Choose the search that the ``search=`` argument requests, within a budget of operations."""

import math
from dataclasses import replace

from stabviz.exceptions import SizeLimitError, UnsupportedModelError
from stabviz.fitting.cost import estimate_list_search_cost
from stabviz.fitting.model_fitter import ModelFitter
from stabviz.kernels.subsets.tree import MAX_TERMS
from stabviz.search.exact import list_models
from stabviz.search.subset_search import Search, SearchResult

SEARCHES = ("auto", "exact", "approximate", "forward", "backward")

# "auto" is exact if all searches together cost at most the first, and one search at most the second.
_MAX_TOTAL_COST = 1.5e11
_MAX_SEARCH_COST = 1.5e9
_MAX_LISTED_MODELS = 2_000_000


def plan_search(fitter: ModelFitter, search: str, n_searches: int) -> tuple[Search, SearchResult]:
    """Return the search to run `n_searches` times, and its result on the original data."""
    problem = fitter.problem
    costs = fitter.costs
    n_terms = len(problem.free_terms)
    n_sizes = problem.max_free + 1
    is_full_rank = len(problem.Qt) >= len(problem.Rt) and problem.n_columns < problem.rows.n_obs
    if search == "backward" and not is_full_rank:
        raise UnsupportedModelError(
            f"Backward elimination starts from the full model, which has {problem.n_columns:,} coefficients "
            f"for {problem.rows.n_obs:,} observations. Use search='forward' or 'approximate'."
        )
    if search in ("forward", "backward"):
        plan = Search(
            fitter, "forward" if search == "forward" else "backward", n_sizes * costs.per_stepwise_step
        )
        return plan, plan.search_resamples()

    approximate_cost = n_sizes * costs.per_local_search_size
    if search != "approximate":
        budget = math.inf
        if search == "auto":
            budget = max(min(_MAX_TOTAL_COST / n_searches, _MAX_SEARCH_COST), 3 * approximate_cost)
        can_branch = is_full_rank and n_terms <= MAX_TERMS
        models = None
        if not can_branch or problem.max_free < problem.n_free // 2:
            max_count = min(budget / costs.per_model, _MAX_LISTED_MODELS)
            models = list_models(problem.space, problem.max_free, max_count)
        if can_branch:
            plan = Search(fitter, "tree")
            max_cost = budget if models is None else len(models) * costs.per_model
            result, cost = plan.run_branch_and_bound(max_cost=max_cost)
            if result is not None:
                return replace(plan, cost=cost), result
        if models is not None:
            plan = Search(fitter, "list", estimate_list_search_cost(costs, len(models)), models)
            return plan, plan.search_resamples()
        if search == "exact":
            raise SizeLimitError(
                f"An exact search takes at most {MAX_TERMS} free terms and needs more rows than "
                f"coefficients, or else at most {_MAX_LISTED_MODELS:,} models; this one has {n_terms:,} "
                f"terms and {problem.rows.n_obs:,} observations. Lower max_size, or use "
                "search='approximate'."
            )
    plan = Search(fitter, "approximate", approximate_cost)
    return plan, plan.search_resamples()
