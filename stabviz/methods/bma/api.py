"""`bma`: each variable's posterior inclusion probability."""

import math
from typing import Any

import numpy as np

from stabviz import inputs
from stabviz.exceptions import (
    ConvergenceError,
    ConvergenceWarning,
    InconclusiveResultWarning,
    Message,
    PriorWarning,
    UnsupportedModelError,
    warn,
)
from stabviz.fitting.factory import create_fitter
from stabviz.fitting.model_fitter import CONVERGENCE_ADVICE, ModelFitter
from stabviz.fitting.orthogonal_design import build_orthogonal_design
from stabviz.fitting.overdispersion import build_overdispersion_warnings
from stabviz.inputs.model import Design
from stabviz.methods.bma.baseline import compute_null_limits
from stabviz.methods.bma.exploration import (
    Averaging,
    ExplorationOptions,
    average_models,
    find_terms_masked_by_g_prior,
)
from stabviz.methods.bma.failures import bound_failed_probability
from stabviz.methods.bma.model_posterior import build_model_posterior
from stabviz.methods.bma.result import BmaDiagnostics, BmaResult, BmaSettings, Verdicts
from stabviz.methods.common.settings import (
    Names,
    check_searchable,
    check_unclustered,
    compute_term_orders,
    group_parents_by_order,
    resolve_forced_terms,
)
from stabviz.methods.common.warnings import build_separation_warning, check_exact_fit, describe_separation
from stabviz.resampling import Seed, check_parallel_options, limit_blas_threads, resolve_seed
from stabviz.results.summary import Terms, get_term_names
from stabviz.utils.formatting import format_count, format_names, format_terms
from stabviz.utils.process_state import preserve_warning_filters
from stabviz.utils.validation import check_choice, check_flag, is_number

PRIORS = ("unit-information", "benchmark", "empirical-bayes", "bic")
MODEL_PRIORS = ("beta-binomial", "uniform")


@preserve_warning_filters
def bma(
    model: Any,
    data: Any = None,
    y: Any = None,
    *,
    family: Any = None,
    prior: str | float | None = None,
    model_prior: str | float = "beta-binomial",
    occam_window: float | None = None,
    force_in: Names = (),
    redundant: bool = True,
    max_size: int | None = None,
    hierarchy: bool = True,
    search: str = "auto",
    mc_error: float = 0.005,
    rng: Seed = None,
    n_jobs: int | None = -1,
    progress: bool | None = None,
) -> BmaResult:
    """Average over all subsets of the terms, weighting each model by its posterior probability.

    Under Zellner's g-prior, a linear model with k free columns has the marginal likelihood
    ``(1 + g) ** ((m - k) / 2) * (1 + g * (1 - R²)) ** (-m / 2)``. The intercept and the forced terms have
    flat priors and are partialled out; m is the number of observations less their columns.

    Parameters
    ----------
    model, data, y, family
        A statsmodels model or fit; a formula and a data frame; a scikit-learn linear estimator or pipeline
        with X and y; or a `Design`. See `stabviz.design`. Rows must be independent.
    prior
        On the coefficients. ``"unit-information"`` is g = n, the default for linear models;
        ``"benchmark"`` is g = max(n, p²); ``"empirical-bayes"`` is g = max(0, F - 1) in each model; a number
        is g itself. ``"bic"`` weights a model by ``exp(-BIC / 2)``, and is the only one for other families.
        It also becomes the default where R² is so near 1 that g = n would miss a clear effect.
    model_prior
        ``"beta-binomial"`` makes every number of terms equally likely, ``"uniform"`` every allowed model,
        and a number is each term's prior inclusion probability. The first and last apply order by order,
        to the terms whose parents are present.
    occam_window
        Keep only the models whose probability is within this factor of the best; 20 is customary.
    force_in
        Terms that every model keeps, with their parents.
    redundant
        Whether to compute what pure noise would achieve, and judge each term against it.
    max_size
        The largest model, in coefficients, with the intercept.
    hierarchy
        Whether an interaction or power enters only with its parents.
    search
        ``"auto"`` is ``"exact"`` enumeration where that takes seconds, and else ``"mcmc"``.
    mc_error
        The sampler runs until no inclusion probability has a larger standard error than this.
    rng
        A seed or numpy Generator for the sampler. The seed in effect is ``result.diagnostics.seed``.
    n_jobs
        How many cores to use; -1 is all. It never changes a result.
    progress
        Whether to show a bar. By default one appears after two seconds.

    Returns
    -------
    BmaResult

    References
    ----------
    Raftery, Madigan and Hoeting (1997), Bayesian model averaging for linear regression models.
    Zeugner and Feldkircher (2015), Bayesian model averaging employing fixed and flexible priors.

    Examples
    --------
    >>> import stabviz
    >>> result = stabviz.bma("progression ~ .", stabviz.datasets.diabetes())
    >>> table = result.inclusion()
    >>> list(table.term[table.probability > 0.9])
    ['sex', 'bmi', 'bp', 'ltg']
    >>> chart = result.plot("models")
    """
    redundant = check_flag("redundant", redundant)
    hierarchy = check_flag("hierarchy", hierarchy)
    check_parallel_options(n_jobs, progress)
    options = ExplorationOptions(
        kind=check_choice("search", search, ("auto", "exact", "mcmc")),
        window=None if occam_window is None else _check_range("occam_window", occam_window, 1, math.inf),
        tolerance=_check_range("mc_error", mc_error, 1e-4, 0.5),
        seed=resolve_seed(rng),
        n_jobs=n_jobs,
        progress=progress,
    )
    with (
        limit_blas_threads(),
        inputs.apply_search_limits(),
        inputs.open_design(model, data, y, family=family) as design,
    ):
        check_unclustered("bma", design)
        is_default = prior is None
        prior, model_prior = _check_priors(design, prior, model_prior)
        forced = resolve_forced_terms(force_in, design, hierarchy)
        max_size = check_searchable(design, forced, max_size)
        orders = compute_term_orders(design) if hierarchy else dict.fromkeys(range(len(design.terms)), 1)

        def compute_averaging(left_out: set[int], prior: str | float) -> Averaging:
            problem = build_orthogonal_design(
                design, forced, hierarchy=hierarchy, max_size=max_size, left_out=left_out
            )
            fitter = create_fitter(design, problem)
            _check_full_fit(fitter)
            averaging = average_models(build_model_posterior(fitter, orders, prior, model_prior), options)
            _check_failed_models(design, averaging)
            return averaging

        full_averaging = compute_averaging(set(), prior)
        verdicts = None
        masked_terms = get_term_names(design, find_terms_masked_by_g_prior(full_averaging))
        if masked_terms and is_default:
            prior = "bic"
            full_averaging = compute_averaging(set(), prior)
        if redundant:
            lower_order_runs = group_parents_by_order(design, forced) if hierarchy else []
            verdicts = _compute_verdicts(
                full_averaging,
                [(parents, compute_averaging(higher, prior)) for parents, higher in lower_order_runs],
            )
        diagnostics = _build_diagnostics(
            design, full_averaging, _build_prior_warnings(masked_terms, is_default)
        )
    for message in diagnostics.warnings:
        warn(message)
    names = get_term_names(design, forced)
    settings = BmaSettings(
        prior,
        model_prior,
        options.window,
        names,
        redundant,
        max_size,
        hierarchy,
        options.kind,
        options.tolerance,
    )
    return BmaResult(design, settings, diagnostics, full_averaging, verdicts)


def _check_priors(design: Design, prior: Any, model_prior: Any) -> tuple[str | float, str | float]:
    """Return the two priors as a known name or a number, with the family's default filled in."""
    if prior is None:
        prior = "unit-information" if design.family.is_linear else "bic"
    prior = _check_name_or_number("prior", prior, PRIORS, math.inf, "a positive number g")
    if prior != "bic" and not design.family.is_linear:
        raise UnsupportedModelError(
            f"prior={prior!r} is a g-prior, which only linear models have, and this is a "
            f"{design.family.label} model. Use prior='bic', the default for it."
        )
    requirement = "a prior inclusion probability between 0 and 1"
    return prior, _check_name_or_number("model_prior", model_prior, MODEL_PRIORS, 1, requirement)


def _check_name_or_number(
    argument: str, value: Any, names: tuple[str, ...], maximum: float, requirement: str
) -> str | float:
    if isinstance(value, str) and (name := value.lower().replace("_", "-").replace(" ", "-")) in names:
        return name
    if is_number(value) and 0 < value < maximum:
        return float(value)
    raise ValueError(f"{argument} must be one of {format_names(names)}, or {requirement}; got {value!r}.")


def _check_range(argument: str, value: Any, minimum: float, maximum: float) -> float:
    if is_number(value) and minimum <= value < maximum:
        return float(value)
    limit = f"from {minimum:g} up" if maximum == math.inf else f"between {minimum:g} and {maximum:g}"
    raise ValueError(f"{argument} must be a number {limit}; got {value!r}.")


def _check_full_fit(fitter: ModelFitter) -> None:
    """Raise if the full model is one of the models to average and its fit did not converge."""
    problem = fitter.problem
    is_candidate = problem.max_free == problem.n_free and problem.n_columns < problem.rows.n_obs
    if is_candidate and not fitter.has_full_fit:
        raise ConvergenceError(
            f"The {problem.family.label} fit of the full model did not converge. {CONVERGENCE_ADVICE}"
        )


def _check_failed_models(design: Design, averaging: Averaging) -> None:
    """Raise if the models that did not converge could move a probability by more than ``mc_error``."""
    probability = bound_failed_probability(averaging.model_posterior, averaging.posterior)
    if probability > averaging.options.tolerance:
        models = averaging.posterior.failed_models
        example = get_term_names(
            design, np.flatnonzero(averaging.model_posterior.problem.compute_inclusion_mask(models[0]))
        )
        raise ConvergenceError(
            f"The {design.family.label} fit did not converge for {format_count(len(models), 'model')}, "
            f"such as that of {format_terms(example, empty='no terms')}, which could hold up to "
            f"{probability:.1%} of the posterior probability. {CONVERGENCE_ADVICE}"
        )


def _compute_verdicts(
    averaging: Averaging, lower_order_runs: list[tuple[tuple[int, ...], Averaging]]
) -> Verdicts:
    """Judge each term on the whole posterior, except parents, which are judged without the higher orders."""
    problem = averaging.model_posterior.problem
    bands = []
    values = np.full((3, problem.n_terms), np.nan)
    for terms, run in [(problem.free_terms, averaging), *lower_order_runs]:
        limits = compute_null_limits(run.model_posterior, run.posterior)
        indices = [run.model_posterior.problem.free_terms.index(term) for term in terms]
        values[:, list(terms)] = np.array([run.posterior.inclusion, run.mc_error, limits.upper])[:, indices]
        bands.append(limits.band)
    return Verdicts(bands[0], *values)


def _build_prior_warnings(terms: Terms, is_default: bool) -> list[str]:
    """Return the warning on `terms` that a fixed g-prior masks, if there are any."""
    remedy = "BIC weights are used instead." if is_default else "Use prior='bic' or prior='empirical-bayes'."
    cause = f"The fit is so close that a fixed g-prior misses the clear evidence for {format_terms(terms)}."
    return [Message(f"{cause} {remedy}", PriorWarning)] if terms else []


def _get_convergence_advice(averaging: Averaging) -> str:
    """Return the advice for a sampler that did not converge."""
    problem = averaging.model_posterior.problem
    at_limit = averaging.posterior.sizes[-1]
    if problem.n_columns < problem.rows.n_obs or at_limit < 0.01:
        return "See plot('convergence'); accept a larger mc_error, or use max_size or force_in."
    stricter = ", or use prior='benchmark'" if problem.family.is_linear else ""
    return (
        f"Models as large as max_size hold {at_limit:.0%} of the posterior, and with more columns than rows "
        f"they can fit by chance. Lower max_size{stricter}."
    )


def _build_diagnostics(design: Design, averaging: Averaging, prior_warnings: list[str]) -> BmaDiagnostics:
    posterior = averaging.posterior
    chains = averaging.chains
    messages = prior_warnings + build_overdispersion_warnings(design, averaging.model_posterior.fitter)
    error, r_hat = (0.0, 1.0) if chains is None else (chains.mc_error.max(), chains.r_hat.max())
    if chains is not None and error > averaging.options.tolerance:
        worst = design.term_names[averaging.model_posterior.problem.free_terms[chains.mc_error.argmax()]]
        text = (
            f"The sampler's budget ended with a Monte Carlo error of {error:.2g} for {worst!r}, above the "
            f"{averaging.options.tolerance:g} asked for "
            f"(R-hat {r_hat:.2f}). {_get_convergence_advice(averaging)}"
        )
        messages.append(Message(text, ConvergenceWarning))
    if not averaging.is_window_complete:
        text = (
            f"Occam's window holds more than the {posterior.n_models:,} models that could be listed, so only "
            "those are averaged. Use a smaller occam_window, or none."
        )
        messages.append(Message(text, InconclusiveResultWarning))
    if posterior.n_separated:
        effect = (
            "Those models are scored at the supremum of their likelihood, so the probabilities hold, "
            "but their "
            "coefficients are not finite."
        )
        cause = describe_separation(design, averaging.model_posterior.problem.rows)
        messages.append(build_separation_warning(format_count(posterior.n_separated, "fit"), effect, cause))
    else:
        messages += check_exact_fit(design, averaging.model_posterior.fitter)
    if posterior.n_failed:
        text = f"{format_count(posterior.n_failed, 'model')} did not converge and got no weight."
        messages.append(Message(text, ConvergenceWarning))
    return BmaDiagnostics(
        n_obs=design.n_obs,
        n_dropped=design.n_dropped,
        seed=averaging.options.seed,
        n_failed=posterior.n_failed,
        n_separated=posterior.n_separated,
        exact=chains is None,
        search="exact" if chains is None else "mcmc",
        warnings=(*design.missing_rows.build_warnings(), *messages),
        n_models=posterior.n_models,
        n_steps=0 if chains is None else chains.n_steps,
        mc_error=float(error),
        r_hat=float(r_hat),
    )
