"""`adaptive_fence` and `fence`: the smallest model that fits well enough."""

from dataclasses import replace
from typing import Any

from stabviz import inputs
from stabviz.exceptions import UnsupportedModelError, warn
from stabviz.fitting.factory import create_fitter
from stabviz.fitting.model_fitter import ModelFitter
from stabviz.fitting.orthogonal_design import build_orthogonal_design
from stabviz.inputs.model import Design
from stabviz.methods.common.settings import Names, check_searchable, check_unclustered, resolve_forced_terms
from stabviz.methods.common.warnings import (
    build_failure_warnings,
    build_search_warnings,
    build_separation_warning,
    check_exact_fit,
    describe_exact_fit,
    describe_separation,
    format_count_of_total,
)
from stabviz.methods.fence.best_subsets import BestSubsets, search_best_subsets
from stabviz.methods.fence.engine import SimulationResult, simulate_selections
from stabviz.methods.fence.result import AdaptiveFenceResult, FenceResult, FenceSettings
from stabviz.methods.fence.simulation import create_simulations
from stabviz.resampling import MAX_RESAMPLES, Seed, check_parallel_options, limit_blas_threads, resolve_seed
from stabviz.results.summary import Diagnostics, get_term_names
from stabviz.search.planning import SEARCHES
from stabviz.utils.formatting import format_count
from stabviz.utils.process_state import preserve_warning_filters
from stabviz.utils.validation import check_choice, check_count, check_flag, is_number


@preserve_warning_filters
def adaptive_fence(
    model: Any,
    data: Any = None,
    y: Any = None,
    *,
    family: Any = None,
    force_in: Names = (),
    n_resamples: int = 500,
    best_only: bool = True,
    max_size: int | None = None,
    hierarchy: bool = True,
    search: str = "auto",
    rng: Seed = None,
    n_jobs: int | None = -1,
    progress: bool | None = None,
) -> AdaptiveFenceResult:
    """Select the smallest model that fits well enough, with a cutoff chosen by simulation.

    At cutoff c the fence selects the best model of the smallest size whose log-likelihood is within c of the
    full model's. Responses are simulated from the full fit, each time with a new noise column among the
    candidates, and the probability of the most frequently selected model is computed for every c. The first
    peak of that curve that rises 0.1 above the adjacent minima, and whose model excludes the noise column,
    gives the size. The result is the model of that size that the fence selects on the original data. A null
    term of several columns stays selected at larger cutoffs than the noise column, so such a term must also
    pass a likelihood-ratio test at the 5% level.

    Parameters
    ----------
    model, data, y, family
        A statsmodels model or fit; a formula and a data frame; a scikit-learn linear estimator or pipeline
        with X and y; or a `Design`. See `stabviz.design`. Rows must be independent, and the family not quasi.
    force_in
        Terms that every model keeps, with their parents.
    n_resamples
        How many responses to simulate.
    best_only
        If False, a selection counts as 1/m when m models of its size pass, which lowers the peaks of models
        that have close competitors.
    max_size
        The largest model that may be selected, in coefficients, with the intercept. The fence is still
        measured from the full model.
    hierarchy
        Whether an interaction or power enters only with its parents.
    search
        ``"auto"`` is ``"exact"`` if its estimated cost allows, and else ``"approximate"``, with a warning.
        ``"forward"`` and ``"backward"`` select among the models on the path of those procedures.
    rng
        A seed or numpy Generator. The seed in effect is ``result.diagnostics.seed``.
    n_jobs
        How many cores to use; -1 is all. It never changes a result.
    progress
        Whether to show a progress bar. By default one appears after two seconds.

    Returns
    -------
    AdaptiveFenceResult

    References
    ----------
    Jiang, Nguyen and Rao (2009), A simplified adaptive fence procedure. Tarr, Müller and Welsh (2018), mplot.

    Examples
    --------
    >>> import stabviz
    >>> result = stabviz.adaptive_fence("progression ~ .", stabviz.datasets.diabetes(), rng=1)
    >>> result.selected
    ('sex', 'bmi', 'bp', 'hdl', 'ltg')
    >>> chart = result.plot()
    """
    n_resamples = check_count("n_resamples", n_resamples, maximum=MAX_RESAMPLES)
    best_only = check_flag("best_only", best_only)
    seed = resolve_seed(rng)
    search = check_choice("search", search, SEARCHES)
    check_parallel_options(n_jobs, progress)
    if not best_only and search in ("forward", "backward"):
        raise ValueError(
            f"best_only=False counts the models of each size that pass, and search={search!r} follows only "
            "one. Use search='auto', or best_only=True."
        )
    with (
        limit_blas_threads(),
        inputs.apply_search_limits(),
        inputs.open_design(model, data, y, family=family) as design,
    ):
        _check_simulable(design)
        fitter, best_subsets, settings = _search_original_data(design, force_in, max_size, hierarchy, search)
        if fitter.profiles_dispersion and best_subsets.full_deviance <= fitter.exact_fit_deviance:
            raise UnsupportedModelError(
                f"{describe_exact_fit(design, fitter.problem.rows)} There is no noise to simulate. Leave out "
                "any term that is computed from the response, or use stabviz.fence."
            )
        simulations = create_simulations(fitter, settings.max_size, seed)
        simulated = simulate_selections(
            simulations, search, n_resamples, best_only=best_only, n_jobs=n_jobs, progress=progress
        )
        search_name = best_subsets.search_name if simulated.search_name == "exact" else simulated.search_name
        warnings = design.missing_rows.build_warnings() + build_search_warnings(
            design, fitter, search, search_name
        )
        warnings += _build_simulation_warnings(design, fitter, simulated, best_subsets, n_resamples)
    diagnostics = Diagnostics(
        n_obs=design.n_obs,
        n_dropped=design.n_dropped,
        seed=seed,
        n_resamples=n_resamples,
        n_failed=n_resamples - simulated.n_kept,
        n_separated=simulated.n_separated,
        exact=search_name == "exact",
        search=search_name,
    )
    result = AdaptiveFenceResult.from_simulations(
        design, replace(settings, best_only=best_only), diagnostics, best_subsets, simulated
    )
    warnings += result.build_bic_warnings()
    for message in warnings:
        warn(message)
    return replace(result, diagnostics=replace(diagnostics, warnings=tuple(warnings)))


@preserve_warning_filters
def fence(
    model: Any,
    data: Any = None,
    y: Any = None,
    *,
    cutoff: float | None = None,
    family: Any = None,
    force_in: Names = (),
    max_size: int | None = None,
    hierarchy: bool = True,
    search: str = "auto",
) -> FenceResult:
    """Select the best model of the smallest size whose log-likelihood is within `cutoff` of the full model's.

    Parameters
    ----------
    model, data, y, family, force_in, max_size, hierarchy, search
        As in `adaptive_fence`. Nothing is simulated, so quasi families work too.
    cutoff
        The maximum decrease in log-likelihood (half the loss) from the full model. After a fit or a
        `Design` it may be the second argument: ``fence(fit, 5)``.

    Returns
    -------
    FenceResult

    References
    ----------
    Jiang, Rao, Gu and Nguyen (2008), Fence methods for mixed model selection.

    Examples
    --------
    >>> import stabviz
    >>> stabviz.fence("progression ~ .", stabviz.datasets.diabetes(), cutoff=30).selected
    ('bmi', 'ltg')
    """
    if cutoff is None and is_number(data):
        cutoff = float(data)
        data = None
    if cutoff is None or not is_number(cutoff) or cutoff < 0:
        raise ValueError(
            f"cutoff must be a number >= 0; got {cutoff!r}. stabviz.adaptive_fence chooses one for you."
        )
    search = check_choice("search", search, SEARCHES)
    with (
        limit_blas_threads(),
        inputs.apply_search_limits(),
        inputs.open_design(model, data, y, family=family) as design,
    ):
        fitter, best_subsets, settings = _search_original_data(design, force_in, max_size, hierarchy, search)
        warnings = design.missing_rows.build_warnings() + build_search_warnings(
            design, fitter, search, best_subsets.search_name
        )
        warnings += _check_perfect_prediction(design, fitter, best_subsets)
    for message in warnings:
        warn(message)
    diagnostics = Diagnostics(
        n_obs=design.n_obs,
        n_dropped=design.n_dropped,
        seed=0,
        exact=best_subsets.search_name == "exact",
        search=best_subsets.search_name,
        warnings=tuple(warnings),
    )
    return FenceResult(design, settings, diagnostics, float(cutoff), best_subsets)


def _check_simulable(design: Design) -> None:
    """Raise if the family defines no distribution to simulate responses from."""
    if not design.family.can_simulate:
        alternative = design.family.overdispersed_alternative
        family_advice = f"family={alternative!r}, " if alternative else ""
        raise UnsupportedModelError(
            f"The adaptive fence simulates responses, and a {design.family.label} model has no distribution "
            f"to draw them from. Use {family_advice}stabviz.fence with an explicit cutoff, or stabviz.vis."
        )


def _search_original_data(
    design: Design, force_in: Names, max_size: int | None, hierarchy: bool, search: str
) -> tuple[ModelFitter, BestSubsets, FenceSettings]:
    """Check that the full model can serve as the reference, and search the original data."""
    check_unclustered("The fence", design)
    hierarchy = check_flag("hierarchy", hierarchy)
    forced = resolve_forced_terms(force_in, design, hierarchy)
    full_size = design.intercept + len(design.columns)
    _check_residual_df(full_size, design.n_obs, "observation")
    max_size = check_searchable(design, forced, max_size)
    problem = build_orthogonal_design(design, forced, hierarchy=hierarchy, max_size=max_size)
    _check_residual_df(full_size, len(problem.rows.y), "distinct row")
    fitter = create_fitter(design, problem)
    best_subsets = search_best_subsets(fitter, search)
    return fitter, best_subsets, FenceSettings(get_term_names(design, forced), max_size, hierarchy, search)


def _check_residual_df(n_coefficients: int, count: int, noun: str) -> None:
    """Raise unless `count` observations or rows (`noun`) leave 2 residual degrees of freedom."""
    if count < n_coefficients + 2:
        raise UnsupportedModelError(
            f"The full model is saturated, or nearly: it has {format_count(n_coefficients, 'coefficient')} "
            f"for {format_count(count, noun)}, and the fence needs at least 2 residual degrees of freedom. "
            "Leave out some terms, or use stabviz.bootstrap_lasso."
        )


def _check_perfect_prediction(
    design: Design, fitter: ModelFitter, best_subsets: BestSubsets, separated_simulations: str = ""
) -> list[str]:
    """Return any warnings on an exact fit and on separation.

    `separated_simulations` is a phrase such as "3 of 500 simulations", or empty if none is separated.
    """
    messages = []
    locations = []
    effect = "Those models are scored at the supremum of their likelihood."
    cause = ""
    if best_subsets.is_separated:
        locations.append("the original data")
        cause = describe_separation(design, fitter.problem.rows)
        effect += " The full model's fitted means for those rows are at the boundary of their range."
    else:
        messages += check_exact_fit(design, fitter)
    if separated_simulations:
        locations.append(separated_simulations)
    if locations:
        messages.append(build_separation_warning(" and ".join(locations), effect, cause))
    return messages


def _build_simulation_warnings(
    design: Design,
    fitter: ModelFitter,
    simulated: SimulationResult,
    best_subsets: BestSubsets,
    n_resamples: int,
) -> list[str]:
    """Return any warnings on perfect prediction and on failed simulations."""
    separated = (
        format_count_of_total(simulated.n_separated, n_resamples, "simulation")
        if simulated.n_separated
        else ""
    )
    cause = "the response was constant in them or a fit did not converge"
    failures = build_failure_warnings(n_resamples - simulated.n_kept, n_resamples, "simulation", cause)
    return _check_perfect_prediction(design, fitter, best_subsets, separated) + failures
