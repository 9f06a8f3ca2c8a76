"""Choose settings that keep a report short. They follow from operation counts, never from timings."""

from stabviz.exceptions import ConvergenceError, Message, SingularDesignError, UnsupportedModelError
from stabviz.fitting.cost import estimate_qr_cost, estimate_resample_overhead, estimate_sampler_fit_count
from stabviz.fitting.factory import create_fitter
from stabviz.fitting.model_fitter import ModelFitter
from stabviz.fitting.orthogonal_design import build_orthogonal_design
from stabviz.inputs.limits import MAX_SEARCH_COEFFICIENTS
from stabviz.inputs.model import Design
from stabviz.methods.common.settings import check_searchable, group_parents_by_order
from stabviz.methods.lasso.ridge import build_lasso
from stabviz.methods.lasso.validation import N_FOLDS
from stabviz.resampling import limit_blas_threads
from stabviz.results.disclosure import describe_exception
from stabviz.search.planning import plan_search
from stabviz.search.subset_search import Search, SearchResult
from stabviz.utils.formatting import format_count

# The keywords of an analysis, or the reason to leave it out.
type Plan = dict[str, int | float | str] | str

# Operation counts, at about a nanosecond each. The lasso is the fallback, so it has a larger budget.
_BUDGET = 2.5e10
_LASSO_BUDGET = 2e11
# `vis` may exceed the budget by this factor, since the other searches are left out before it is.
_VIS_BUDGET_FACTOR = 3
_RESAMPLE_COUNTS = (500, 400, 300, 200, 100)
_MIN_LASSO_RESAMPLES = 50
# Planning for this many searches makes them exact only if about 200 fit the budget.
_PLANNED_SEARCH_COUNT = 1_200
_MC_ERRORS = (0.005, 0.01, 0.02)
_MAX_TERMS_IF_SEPARATED = 15
_SEPARATED = (
    "Some terms predict part of the response perfectly (separation), and with this many terms the posterior "
    "would take too long to explore."
)
_DEPENDENT_COLUMNS = "Some columns are constant, or are linear combinations of others."
_TOO_SLOW = "The model is too large to do that in the time that a report allows."
_CLUSTERED = (
    "Both assume independent rows, and these data are in clusters, so they would overstate the evidence."
)


def plan_analyses(design: Design, forced: tuple[int, ...]) -> list[Plan]:
    """Return the plans of `vis`, `bootstrap_lasso`, `bma` and `adaptive_fence`."""
    with limit_blas_threads():
        lasso_plan = _plan_lasso(design, forced)
        search_plan = _plan_subset_search(design, forced)
    if isinstance(search_plan, str):
        return [search_plan, lasso_plan, search_plan, search_plan]
    search, original = search_plan
    # Parents are judged on further searches, over fewer terms.
    run_count = 1 + len(group_parents_by_order(design, forced)) / 2
    vis_plan = _plan_resampled_search(search, run_count, _VIS_BUDGET_FACTOR)
    fence_plan = _plan_resampled_search(search)
    bma_plan = _plan_averaging(search.fitter, run_count)
    if original.separated.any() and len(search.fitter.problem.free_terms) > _MAX_TERMS_IF_SEPARATED:
        bma_plan = _SEPARATED
    if design.clusters is not None:
        bma_plan = fence_plan = _CLUSTERED
    elif not design.family.can_simulate:
        label = design.family.label
        fence_plan = f"It simulates responses, and a {label} model has no distribution to draw from."
    return [vis_plan, lasso_plan, bma_plan, fence_plan]


def _plan_subset_search(design: Design, forced: tuple[int, ...]) -> tuple[Search, SearchResult] | str:
    """Return the affordable search and its result on the original data, or the reason that there is none."""
    size = design.intercept + len(design.columns)
    if size >= design.n_obs:
        return (
            f"The model has {format_count(size, 'coefficient')} for "
            f"{format_count(design.n_obs, 'observation')}, so the largest subsets would fit perfectly."
        )
    if size > MAX_SEARCH_COEFFICIENTS or estimate_qr_cost(design.n_rows, size) > _BUDGET:
        return _TOO_SLOW
    try:
        check_searchable(design, forced, None)
        fitter = create_fitter(design, build_orthogonal_design(design, forced))
    except SingularDesignError as error:
        return Message(str(error), page_text=_DEPENDENT_COLUMNS)
    except (UnsupportedModelError, ConvergenceError) as error:
        return describe_exception(error).add_prefix("Fitting the full model raised")
    # Every search fits a model of each size, so this is known before any is tried.
    if size * fitter.costs.min_per_search_size * _RESAMPLE_COUNTS[-1] > _VIS_BUDGET_FACTOR * _BUDGET:
        return _TOO_SLOW
    return plan_search(fitter, "auto", _PLANNED_SEARCH_COUNT)


def _plan_resampled_search(search: Search, run_count: float = 1, budget_factor: float = 1) -> Plan:
    search_cost = search.cost
    if search.name != "exact":
        search_cost *= search.fitter.costs.approximate_search_factor
    cost = run_count * (search_cost + estimate_resample_overhead(search.fitter.problem))
    count = _choose_resample_count(cost) or min(
        _choose_resample_count(cost / budget_factor), _RESAMPLE_COUNTS[-1]
    )
    return {"n_resamples": count, "search": search.name} if count else _TOO_SLOW


def _plan_averaging(fitter: ModelFitter, run_count: float) -> Plan:
    n_terms = len(fitter.problem.free_terms)
    cost_per_model = run_count * fitter.costs.per_sampled_model
    for mc_error in _MC_ERRORS:
        if estimate_sampler_fit_count(n_terms, mc_error) * cost_per_model <= _BUDGET:
            return {"mc_error": mc_error}
    return _TOO_SLOW


def _plan_lasso(design: Design, forced: tuple[int, ...]) -> Plan:
    cost = build_lasso(design, forced).cost
    if (_MIN_LASSO_RESAMPLES + N_FOLDS) * cost > _LASSO_BUDGET:
        return _TOO_SLOW
    return {"n_resamples": _choose_resample_count(cost) or _MIN_LASSO_RESAMPLES}


def _choose_resample_count(cost: float) -> int:
    """Return the largest number of resamples of this `cost` that fits the budget, or 0 if none does."""
    return next((count for count in _RESAMPLE_COUNTS if count * cost <= _BUDGET), 0)
