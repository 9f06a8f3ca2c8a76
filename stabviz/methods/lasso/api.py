"""`bootstrap_lasso`: which variables survive reweighting along the lasso path."""

import numbers
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from stabviz import inputs
from stabviz.exceptions import ConvergenceError, UnsupportedModelError, warn
from stabviz.fitting.overdispersion import build_overdispersion_warnings_for_predictor, can_be_overdispersed
from stabviz.fitting.perfect_prediction import UnpenalizedModel, build_model, find_separated_resamples
from stabviz.inputs.model import Design
from stabviz.methods.common.settings import Names, resolve_forced_terms
from stabviz.methods.common.warnings import (
    build_exact_fit_warning,
    build_failure_warnings,
    build_separation_warning,
    describe_separation,
    format_count_of_total,
)
from stabviz.methods.lasso.path import build_penalty_grid, fit_lasso_path
from stabviz.methods.lasso.problem import Lasso
from stabviz.methods.lasso.redundant import draw_lasso_redundant_variables
from stabviz.methods.lasso.refitting import compute_full_predictor, supports_full_fit
from stabviz.methods.lasso.result import LassoResult, LassoSettings
from stabviz.methods.lasso.ridge import build_lasso
from stabviz.methods.lasso.selections import resample_paths
from stabviz.resampling import (
    Resampler,
    Seed,
    check_parallel_options,
    create_resampler,
    limit_blas_threads,
    resolve_seed,
)
from stabviz.results.summary import Diagnostics, get_term_names
from stabviz.utils.arrays import FloatArray, IndexArray
from stabviz.utils.process_state import preserve_warning_filters
from stabviz.utils.validation import check_count, check_flag

MAX_PENALTIES = 1_000
_MAX_GAMMA = 5
# Half-samples select their first terms sooner, and `stable_terms` needs the grid to begin before that.
_GRID_MARGIN_FOR_HALVES = 2.0


@preserve_warning_filters
def bootstrap_lasso(
    model: Any,
    data: Any = None,
    y: Any = None,
    *,
    family: Any = None,
    penalties: Any = 100,
    l1_ratio: float = 1.0,
    adaptive: bool | float = False,
    force_in: Names = (),
    redundant: bool = True,
    n_resamples: int = 500,
    resampling: Any = "exponential",
    clusters: Any = None,
    rng: Seed = None,
    n_jobs: int | None = -1,
    progress: bool | None = None,
) -> LassoResult:
    """Repeat the lasso on reweighted copies of the data, along a grid of penalties.

    There may be far more variables than rows. Within each resample the columns are standardised, and each
    term's are orthonormalised after taking out its parents. At penalty λ the fit minimises::

        deviance / (2 Σw) + λ (l1_ratio Σ_terms √columns ‖β_term‖ + (1 - l1_ratio) ‖β‖² / (2 s))

    where s is the response's standard deviation in a linear model, and otherwise 1.

    Parameters
    ----------
    model, data, y, family
        As in `vis`; see `stabviz.design`.
    penalties
        How many penalties, evenly spaced on a log scale; or the penalties themselves.
    l1_ratio
        1 is the lasso. Below 1 is the elastic net, which selects correlated terms together.
    adaptive
        True, or an exponent γ (True is 1), to multiply each term's L1 penalty by ``(‖b‖ / s + 1/n) ** -γ``.
        b is its coefficients in a ridge fit to the same resample.
    force_in
        Terms that, with their parents, are never penalised.
    redundant, n_resamples, clusters, rng, n_jobs, progress
        As in `vis`.
    resampling
        As in `vis`. With ``"halves"``, `LassoResult.stable_terms` bounds the false selections.

    Returns
    -------
    LassoResult

    References
    ----------
    Tarr, Müller and Welsh (2018), mplot. Zou and Zhang (2009), On the adaptive elastic-net with a diverging
    number of parameters. Meinshausen and Bühlmann (2010), Stability selection.

    Examples
    --------
    >>> import stabviz
    >>> result = stabviz.bootstrap_lasso("progression ~ .", stabviz.datasets.diabetes(), rng=1)
    >>> table = result.inclusion(20)
    >>> list(table.term[table.probability > 0.95])
    ['bmi', 'ltg']
    >>> chart = result.plot()
    """
    grid = _check_penalties(penalties)
    l1_ratio = check_l1_ratio(l1_ratio)
    gamma = check_adaptive(adaptive)
    redundant = check_flag("redundant", redundant)
    seed = resolve_seed(rng)
    check_parallel_options(n_jobs, progress)
    with limit_blas_threads(), inputs.open_design(model, data, y, family=family, clusters=clusters) as design:
        forced = resolve_forced_terms(force_in, design)
        lasso = build_lasso(design, forced, l1_ratio, gamma)
        if (n_fixed := np.count_nonzero(lasso.l1_weight == 0)) >= design.n_obs:
            raise UnsupportedModelError(
                f"The intercept and the terms of force_in have {n_fixed:,} coefficients and there are "
                f"{design.n_obs:,} observations, so they would fit perfectly. Force fewer terms."
            )
        resampler = create_resampler(design, lasso.rows, resampling, n_resamples, seed)
        if isinstance(grid, int):
            grid = build_penalty_grid(
                lasso, grid, _GRID_MARGIN_FOR_HALVES if resampler.scheme == "halves" else 1.0
            )
        original = fit_lasso_path(lasso, grid)
        if len(original.coefs) < len(grid):
            raise ConvergenceError(
                f"The lasso of the original data does not converge at {grid[len(original.coefs)]:.3g}. "
                "Give larger penalties, and check that the response varies and suits the family and link."
            )
        redundant_variables = draw_lasso_redundant_variables(original, grid, seed) if redundant else None
        selections, redundant_probabilities = resample_paths(
            lasso, grid, resampler, redundant_variables, n_jobs, progress
        )
        find_separated = partial(
            find_separated_resamples,
            resampler=resampler,
            resamples=selections.kept,
            n_jobs=n_jobs,
            progress=progress,
        )
        warnings, n_separated = _build_fit_warnings(design, lasso, forced, resampler, find_separated)
    warnings = design.missing_rows.build_warnings() + warnings
    n_failed = resampler.n_resamples - len(selections.kept)
    cause = "the response was constant in them or a fit did not converge"
    warnings += build_failure_warnings(n_failed, resampler.n_resamples, "resample", cause)
    for message in warnings:
        warn(message)
    settings = LassoSettings(
        force_in=get_term_names(design, forced),
        redundant=redundant,
        resampling=resampler.scheme,
        n_resamples=resampler.n_resamples,
        n_jobs=n_jobs,
        progress=progress,
        l1_ratio=l1_ratio,
        adaptive=gamma,
    )
    diagnostics = Diagnostics(
        n_obs=design.n_obs,
        n_dropped=design.n_dropped,
        seed=seed,
        n_resamples=resampler.n_resamples,
        n_failed=n_failed,
        n_separated=n_separated,
        warnings=tuple(warnings),
    )
    return LassoResult(
        design,
        settings,
        diagnostics,
        resampler,
        grid,
        selections,
        None if redundant_variables is None else redundant_probabilities,
    )


def _build_fit_warnings(
    design: Design,
    lasso: Lasso,
    forced: tuple[int, ...],
    resampler: Resampler,
    find_separated: Callable[[UnpenalizedModel], IndexArray],
) -> tuple[list[str], int]:
    """Return the warnings on the unpenalised fits, and the number of separated resamples."""
    rows = lasso.rows
    messages = []
    if (
        can_be_overdispersed(design)
        and (predictor := compute_full_predictor(lasso, design.family)) is not None
    ):
        rank = int(np.linalg.matrix_rank(lasso.Xt))  # The lasso accepts linearly dependent columns.
        messages = build_overdispersion_warnings_for_predictor(design, rows, predictor, rank)
    checks: list[tuple[Sequence[int], str, str]] = []
    if forced and design.family.can_separate:
        effect = "They have no penalty, so their coefficients are not finite."
        checks.append((forced, "the terms of force_in", effect))
    if supports_full_fit(lasso):
        all_terms = range(len(design.terms))
        status = build_model(design, rows, all_terms).fit()
        if status.is_separated:
            effect = "The penalty keeps the lasso's coefficients finite, but those of a refit may not be."
            checks.append((all_terms, "some terms", effect))
        elif status.is_exact:
            messages.append(build_exact_fit_warning(design, rows))
    for terms, subject, effect in checks:
        if len(separated := find_separated(build_model(design, rows, terms))):
            count_phrase = format_count_of_total(len(separated), resampler.n_resamples, "resample")
            cause = describe_separation(
                design, rows, terms, resampler.draw_weights(separated[0], separated[0] + 1)[0]
            )
            return [*messages, build_separation_warning(count_phrase, effect, cause, subject)], len(separated)
    return messages, 0


def _check_penalties(penalties: Any) -> int | FloatArray:
    """Return a count, or the distinct penalties in decreasing order."""
    if isinstance(penalties, numbers.Integral):
        return check_count("penalties", penalties, minimum=2, maximum=MAX_PENALTIES)
    requirement = f"penalties must be a count, or a list of up to {MAX_PENALTIES:,} numbers above 0"
    try:
        values = np.array(penalties, dtype=float)
    except TypeError, ValueError:
        raise TypeError(f"{requirement}; got {penalties!r}.") from None
    if values.ndim != 1 or not 0 < len(values) <= MAX_PENALTIES:
        raise ValueError(f"{requirement}; got {f'shape {values.shape}' if values.ndim else repr(penalties)}.")
    if len(invalid := values[~((values > 0) & (values < 1e100))]):
        raise ValueError(f"{requirement}; got a list that contains {invalid[0]}.")
    return np.unique(values)[::-1].copy()


def check_l1_ratio(l1_ratio: Any) -> float:
    """Return the argument ``l1_ratio`` as a float."""
    if isinstance(l1_ratio, numbers.Real) and 0 < float(l1_ratio) <= 1:
        return float(l1_ratio)
    raise ValueError(
        f"l1_ratio must be above 0 and at most 1 (at 0, ridge regression keeps every term); got {l1_ratio!r}."
    )


def check_adaptive(adaptive: Any) -> float:
    """Return the exponent that the argument ``adaptive`` stands for."""
    if isinstance(adaptive, numbers.Real | np.bool_) and 0 <= float(adaptive) <= _MAX_GAMMA:
        return float(adaptive)
    raise ValueError(f"adaptive must be True, False or an exponent from 0 to {_MAX_GAMMA}; got {adaptive!r}.")
