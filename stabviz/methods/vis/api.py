"""`vis`: how often each term and model is selected in reweighted data, at every penalty."""

from typing import Any

from stabviz import inputs
from stabviz.exceptions import DependenceWarning, Message, warn
from stabviz.fitting.factory import create_fitter
from stabviz.fitting.model_fitter import ModelFitter
from stabviz.fitting.orthogonal_design import build_orthogonal_design
from stabviz.inputs.model import Design
from stabviz.methods.common.settings import (
    Names,
    check_searchable,
    group_parents_by_order,
    resolve_forced_terms,
)
from stabviz.methods.common.warnings import (
    build_failure_warnings,
    build_search_warnings,
    build_separation_warning,
    check_exact_fit,
    describe_separation,
    format_count_of_total,
)
from stabviz.methods.vis.engine import ResampledSubsets, resample_subsets
from stabviz.methods.vis.result import BaselineRun, VisResult, VisSettings
from stabviz.resampling import (
    Resampler,
    Seed,
    check_parallel_options,
    create_resampler,
    limit_blas_threads,
    resolve_seed,
)
from stabviz.results.summary import Diagnostics, get_term_names
from stabviz.search.planning import SEARCHES
from stabviz.utils.process_state import preserve_warning_filters
from stabviz.utils.validation import check_choice, check_flag

_MIN_CLUSTERS = 10


@preserve_warning_filters
def vis(
    model: Any,
    data: Any = None,
    y: Any = None,
    *,
    family: Any = None,
    force_in: Names = (),
    redundant: bool = True,
    n_resamples: int = 500,
    resampling: Any = "exponential",
    clusters: Any = None,
    max_size: int | None = None,
    hierarchy: bool = True,
    search: str = "auto",
    rng: Seed = None,
    n_jobs: int | None = -1,
    progress: bool | None = None,
) -> VisResult:
    """Repeat best-subset selection on reweighted copies of the data, at every penalty.

    At penalty λ a resample selects the model that minimises ``loss + λ * size``, where the loss is minus
    twice the weighted log-likelihood. AIC is λ = 2 and BIC is λ = log n.

    Parameters
    ----------
    model, data, y, family
        A statsmodels model or fit; a formula and a data frame; a scikit-learn linear estimator or pipeline
        with X and y; or a `Design`. See `stabviz.design`.
    force_in
        Terms that every model keeps, with their parents.
    redundant
        Whether to compute the baseline, the inclusion probabilities of redundant (pure noise) variables,
        and test each term against it.
    n_resamples
        How many reweighted copies to search.
    resampling
        ``"exponential"`` weights, ``"bootstrap"`` rows, complementary ``"halves"``, or an
        ``(n_resamples, n_obs)`` array of weights, each row of which is scaled to mean 1.
    clusters
        A label for each row, or a column's name. Each cluster gets one weight.
    max_size
        The largest model, in coefficients, with the intercept.
    hierarchy
        Whether an interaction or power enters only with its parents.
    search
        ``"auto"`` is ``"exact"`` if its estimated cost allows, and else ``"approximate"``, with a warning.
        ``"forward"`` and ``"backward"`` resample those classic procedures.
    rng
        A seed or numpy Generator. The seed in effect is ``result.diagnostics.seed``.
    n_jobs
        How many cores to use; -1 is all. It never changes a result.
    progress
        Whether to show a progress bar. By default one appears after two seconds.

    Returns
    -------
    VisResult

    References
    ----------
    Müller and Welsh (2010), On model selection curves. Murray, Heritier and Müller (2013), Graphical tools
    for model selection in generalized linear models. Tarr, Müller and Welsh (2018), mplot.

    Examples
    --------
    >>> import stabviz
    >>> result = stabviz.vis("progression ~ .", stabviz.datasets.diabetes(), rng=1)
    >>> table = result.inclusion("bic")
    >>> list(table.term[table.probability > 0.8])
    ['sex', 'bmi', 'bp', 'ltg']
    >>> chart = result.plot()
    """
    redundant = check_flag("redundant", redundant)
    hierarchy = check_flag("hierarchy", hierarchy)
    search = check_choice("search", search, SEARCHES)
    seed = resolve_seed(rng)
    check_parallel_options(n_jobs, progress)
    with (
        limit_blas_threads(),
        inputs.apply_search_limits(),
        inputs.open_design(model, data, y, family=family, clusters=clusters) as design,
    ):
        forced = resolve_forced_terms(force_in, design, hierarchy)
        max_size = check_searchable(design, forced, max_size)
        problem = build_orthogonal_design(design, forced, hierarchy=hierarchy, max_size=max_size)
        resampler = create_resampler(design, problem.rows, resampling, n_resamples, seed)
        fitter = create_fitter(design, problem)
        subsets = resample_subsets(
            fitter, search, resampler, redundant=redundant, n_jobs=n_jobs, progress=progress
        )
        warnings = design.missing_rows.build_warnings() + build_search_warnings(
            design, fitter, search, subsets.search_name
        )
        warnings += _build_resample_warnings(design, fitter, subsets, resampler)

        baseline_runs = []
        if redundant:
            baseline_runs.append(BaselineRun(subsets, problem.free_terms, problem.free_terms))
        if redundant and hierarchy:
            # A selected interaction forces its parents in, so parents are tested without higher-order terms.
            for parents, higher_order_terms in group_parents_by_order(design, forced):
                reduced_problem = build_orthogonal_design(
                    design, forced, max_size=max_size, left_out=higher_order_terms
                )
                reduced_subsets = resample_subsets(
                    create_fitter(design, reduced_problem),
                    search,
                    resampler,
                    redundant=True,
                    n_jobs=n_jobs,
                    progress=progress,
                )
                baseline_runs.append(BaselineRun(reduced_subsets, reduced_problem.free_terms, parents))
    for message in warnings:
        warn(message)
    settings = VisSettings(
        force_in=get_term_names(design, forced),
        redundant=redundant,
        resampling=resampler.scheme,
        n_resamples=resampler.n_resamples,
        n_jobs=n_jobs,
        progress=progress,
        max_size=max_size,
        hierarchy=hierarchy,
        search=search,
    )
    diagnostics = Diagnostics(
        n_obs=design.n_obs,
        n_dropped=design.n_dropped,
        seed=seed,
        n_resamples=resampler.n_resamples,
        n_failed=resampler.n_resamples - subsets.n_kept,
        n_separated=len(subsets.separated_resamples),
        exact=subsets.search_name == "exact",
        search=subsets.search_name,
        warnings=tuple(warnings),
    )
    return VisResult(design, settings, diagnostics, resampler, subsets, tuple(baseline_runs))


def _build_resample_warnings(
    design: Design, fitter: ModelFitter, subsets: ResampledSubsets, resampler: Resampler
) -> list[str]:
    """Return any warnings on too few clusters, separation, an exact fit and failed resamples."""
    n_resamples = resampler.n_resamples
    messages: list[str] = []
    n_clusters = 0 if design.clusters is None else design.clusters.max() + 1
    if 0 < n_clusters < _MIN_CLUSTERS:
        text = (
            f"With only {n_clusters} clusters to resample, noise that varies between clusters stands above "
            "its limit in far more than 5% of cases. Consider forcing in a factor for them instead."
        )
        messages.append(Message(text, DependenceWarning))
    if len(separated := subsets.separated_resamples):
        effect = (
            "Those models are scored at the supremum of their likelihood, so the selection is valid, but "
            "their coefficients are not finite."
        )
        first_weights = resampler.draw_weights(separated[0], separated[0] + 1)[0]
        cause = describe_separation(design, fitter.problem.rows, weights=first_weights)
        messages.append(
            build_separation_warning(
                format_count_of_total(len(separated), n_resamples, "resample"), effect, cause
            )
        )
    else:
        messages += check_exact_fit(design, fitter)
    cause = (
        "the response was constant in them, or a fit did not converge or had no more rows than coefficients"
    )
    return messages + build_failure_warnings(n_resamples - subsets.n_kept, n_resamples, "resample", cause)
