"""Selection procedures that run once on a design, and the fits that they return."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from stabviz.exceptions import (
    ConvergenceError,
    InconclusiveResultWarning,
    Message,
    PerfectPredictionWarning,
    UnsupportedModelError,
    warn,
)
from stabviz.families.base import Family
from stabviz.fitting.estimates import estimate_coefficients
from stabviz.fitting.factory import create_fitter
from stabviz.fitting.model_fitter import ModelFitter
from stabviz.fitting.orthogonal_design import build_full_model, build_orthogonal_design
from stabviz.inputs.model import Design, Term
from stabviz.inputs.rank import find_constant_columns, find_searchable_columns
from stabviz.methods.bma.api import bma
from stabviz.methods.bma.result import BmaResult
from stabviz.methods.common.settings import (
    Names,
    check_searchable,
    compute_criterion_penalties,
    parse_penalty,
    resolve_forced_terms,
)
from stabviz.methods.common.warnings import build_approximate_search_warning
from stabviz.methods.fence.api import adaptive_fence
from stabviz.methods.lasso.api import check_adaptive, check_l1_ratio
from stabviz.methods.lasso.validation import RULES, fit_lasso
from stabviz.resampling import limit_blas_threads
from stabviz.search.planning import SEARCHES, plan_search
from stabviz.utils.arrays import FloatArray
from stabviz.utils.formatting import format_names
from stabviz.utils.validation import check_choice

_METHOD_OPTIONS = {
    "subsets": ("penalty", "search", "max_size"),
    "lasso": ("penalty", "l1_ratio", "adaptive"),
    "bma": ("search", "max_size"),
    "fence": ("search", "max_size"),
}
# Predictions have far less Monte Carlo error than inclusion probabilities, so a short MCMC run suffices.
_MC_ERROR = 0.02
_PREDICTIONS_PER_BATCH = 2**18
# Under separation the range of the linear predictor exceeds this, so most fits need no test.
_MIN_SEPARATED_RANGE = 4.0


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted regression, with a coefficient for each column of its design. It stores no training rows.

    Attributes
    ----------
    terms
        The selected terms; for a model average, those with posterior inclusion probability above 0.5.
    model_coefficients : array, shape (n_models, 1 + n_columns)
        The intercept and coefficients of each model in an average whose link is not the identity, where
        the mean of the predictions differs from the prediction of the mean coefficients. Otherwise None.
    model_probabilities : array, shape (n_models,)
        The weight of each of those models.
    """

    family: Family
    terms: tuple[str, ...]
    intercept: float
    coefficients: FloatArray
    model_coefficients: FloatArray | None = None
    model_probabilities: FloatArray | None = None

    @property
    def required_mask(self) -> NDArray[np.bool_]:
        """True for each column whose values affect a prediction."""
        if self.model_coefficients is None:
            return self.coefficients != 0
        return self.model_coefficients[:, 1:].any(axis=0)

    def predict(self, X: FloatArray, offset: FloatArray | None = None) -> FloatArray:
        """Return the expected response."""
        offset = np.zeros(len(X)) if offset is None else offset
        if self.model_coefficients is None or self.model_probabilities is None:
            return self.family.compute_mean(self.intercept + X @ self.coefficients + offset)
        intercepts = self.model_coefficients[:, 0]
        slopes = self.model_coefficients[:, 1:]
        means = np.empty(len(X))
        with limit_blas_threads():
            for rows in gen_batches(len(X), _PREDICTIONS_PER_BATCH // len(intercepts) + 1):
                predictors = X[rows] @ slopes.T + intercepts + offset[rows, None]
                means[rows] = self.family.compute_mean(predictors) @ self.model_probabilities
        return means


@dataclass(frozen=True)
class Procedure:
    """A selection method and its options. The fields are those of `SelectionRegressor`."""

    method: str = "subsets"
    penalty: float | str | None = None
    search: str = "auto"
    force_in: Names = ()
    max_size: int | None = None
    l1_ratio: float = 1.0
    adaptive: bool | float = False

    def validate_settings(self, design: Design) -> Procedure:
        """Return a copy with normalised options; raise if one is invalid for any subset of `design`."""
        method = check_choice("method", self.method, _METHOD_OPTIONS)
        for option in sorted({option for options in _METHOD_OPTIONS.values() for option in options}):
            if option not in _METHOD_OPTIONS[method] and getattr(self, option) != getattr(Procedure, option):
                raise ValueError(f"{option} has no meaning for method={method!r}, so omit it.")
        penalty = self.penalty
        if penalty is not None:
            parse_penalty(
                penalty,
                dict.fromkeys(RULES, 0.0) if method == "lasso" else compute_criterion_penalties(design.n_obs),
            )
        if method == "lasso" and penalty == 0:
            raise ValueError("The lasso's penalty must be above 0.")
        return replace(
            self,
            method=method,
            penalty=penalty.lower() if isinstance(penalty, str) else penalty,
            search=check_choice(
                "search", self.search, ("auto", "exact", "mcmc") if method == "bma" else SEARCHES
            ),
            force_in=tuple(design.term_names[index] for index in resolve_forced_terms(self.force_in, design)),
            l1_ratio=check_l1_ratio(self.l1_ratio),
            adaptive=check_adaptive(self.adaptive),
        )

    def fit(self, design: Design, seed: int) -> Fit:
        """Select terms and fit them. The procedure must come from `validate_settings`."""
        forced = resolve_forced_terms(self.force_in, design)
        with limit_blas_threads():
            if np.ptp(design.y) == 0 and design.intercept and design.offset is None:
                intercept = float(design.family.compute_linear_predictor(design.y[0]))
                return Fit(design.family, (), intercept, np.zeros(len(design.columns)))
            if self.method == "lasso" and not find_constant_columns(design.X).all():
                options: dict[str, Any] = {"l1_ratio": self.l1_ratio, "gamma": self.adaptive, "seed": seed}
                lasso_fit = fit_lasso(design, self.penalty or "min", forced=forced, **options)
                names = tuple(design.term_names[index] for index in lasso_fit.terms)
                return Fit(design.family, names, lasso_fit.intercept, lasso_fit.coefficients)
            estimable, columns = _build_estimable_design(design, range(len(design.terms)), forced)
            if not estimable.terms:
                return fit_terms(design, ())
            force_in = {design.term_names[index] for index in forced}.intersection(estimable.term_names)
            max_size = self.max_size
            if max_size is None and estimable.intercept + len(estimable.columns) >= _get_saturated_size(
                estimable
            ):
                max_size = max(
                    _get_saturated_size(estimable) // 4,
                    2,
                    1 + sum(len(design.terms[index].columns) for index in forced),
                )
            options = {"force_in": force_in, "max_size": max_size, "search": self.search}
            run_options: dict[str, Any] = {"rng": seed, "n_jobs": 1, "progress": False}
            if self.method == "bma":
                bma_result = bma(estimable, redundant=False, mc_error=_MC_ERROR, **options, **run_options)
                return _build_averaged_fit(design, bma_result, columns)
            terms = _select_by_fence(estimable, options | run_options) if self.method == "fence" else None
            penalty = "bic" if self.penalty is None else self.penalty
            return fit_terms(
                design, _select_best_subset(estimable, penalty, **options) if terms is None else terms
            )


def _get_saturated_size(design: Design) -> int:
    """Return the size of the saturated model. Duplicate rows carry no information on a free dispersion."""
    return design.n_rows if design.family.has_free_dispersion else design.n_obs


def _get_coefficient_indices(design: Design, columns: list[int]) -> list[int]:
    """Return the indices of any intercept and of `columns` in a vector that starts with the intercept."""
    indices = [column + 1 for column in columns]
    return [0, *indices] if design.intercept else indices


def fit_terms(design: Design, terms: Collection[str]) -> Fit:
    """Return the maximum-likelihood fit of `terms`. Linearly dependent columns get a zero coefficient."""
    term_indices = [index for index, name in enumerate(design.term_names) if name in terms]
    estimable, columns = _build_estimable_design(design, term_indices, ())
    coefficients = np.zeros(1 + len(design.columns))
    size = design.intercept + len(columns)
    saturated_size = _get_saturated_size(estimable)
    if size > saturated_size:
        raise UnsupportedModelError(
            f"The model has {size:,} coefficients and only {saturated_size:,} rows to fit them."
        )
    if size:
        problem = build_orthogonal_design(estimable, range(len(estimable.terms)))
        fitter = create_fitter(estimable, problem)
        working_coefficients = fitter.fit_full_coefficients()
        if working_coefficients is None:
            raise ConvergenceError(
                f"The {design.family.label} model with {size:,} coefficients did not converge."
            )
        coefficients[_get_coefficient_indices(design, columns)] = (
            problem.transform @ fitter.convert_to_response_scale(working_coefficients)
        )
        if fitter.can_separate and np.ptp(design.X @ coefficients[1:]) >= _MIN_SEPARATED_RANGE:
            _warn_of_separation(estimable, fitter)
    return Fit(design.family, estimable.term_names, float(coefficients[0]), coefficients[1:])


def _warn_of_separation(design: Design, fitter: ModelFitter) -> None:
    """If the full model is separated, warn with the names of the columns whose coefficients diverge."""
    if not fitter.detect_separation():
        return
    problem = fitter.problem
    coefficients = estimate_coefficients(
        fitter, build_full_model(problem), np.ones((1, len(problem.rows.y)))
    )[0]
    if infinite_columns := [
        name for name, value in zip(design.columns, coefficients, strict=True) if np.isinf(value)
    ]:
        text = (
            "Part of the response is predicted perfectly (separation), so there is no finite estimate for "
            f"{format_names(infinite_columns)} and the predictions are overconfident. The lasso avoids this."
        )
        warn(Message(text, PerfectPredictionWarning))


def _select_by_fence(design: Design, options: dict[str, Any]) -> tuple[str, ...] | None:
    """Return the terms that the adaptive fence selects; warn and return None if it fails on these rows."""
    try:
        return adaptive_fence(design, **options).selected
    except (UnsupportedModelError, ConvergenceError) as error:
        # These designs are unsupported on any rows, whereas an exact full model depends on the rows.
        if design.clusters is not None or not design.family.can_simulate:
            raise
        warn(Message(f"BIC chose the terms, since the fence could not. {error}", InconclusiveResultWarning))
        return None


def _select_best_subset(
    design: Design, penalty: float | str, force_in: Names, max_size: int | None, search: str
) -> list[str]:
    """Return the terms of the subset that minimises ``loss + penalty * size``."""
    forced = resolve_forced_terms(force_in, design)
    problem = build_orthogonal_design(design, forced, max_size=check_searchable(design, forced, max_size))
    planned_search, search_result = plan_search(create_fitter(design, problem), search, 1)
    if search == "auto" and planned_search.name != "exact":
        warn(build_approximate_search_warning(design))
    selected_models = search_result.intervals.model[
        search_result.intervals.contains_penalty(
            parse_penalty(penalty, compute_criterion_penalties(design.n_obs))
        )
    ]
    if not len(selected_models):
        raise ConvergenceError(f"The search failed, since a {design.family.label} model did not converge.")
    return [
        name
        for name, is_included in zip(
            design.term_names, problem.compute_inclusion_mask(selected_models)[0], strict=True
        )
        if is_included
    ]


def _build_averaged_fit(design: Design, bma_result: BmaResult, columns: list[int]) -> Fit:
    """Return the fit of `bma_result`, which was computed on only these `columns` of `design`."""
    inclusion = bma_result.inclusion()
    coefficients = np.zeros(len(design.columns))
    coefficients[columns] = bma_result.slopes
    selected_terms = tuple(inclusion["term"][inclusion["probability"] > 0.5])
    if design.family.link_function.is_identity:
        return Fit(design.family, selected_terms, bma_result.intercept, coefficients)
    estimated, probabilities = bma_result.weighted_coefficients
    model_coefficients = np.zeros((len(probabilities), 1 + len(design.columns)))
    model_coefficients[:, _get_coefficient_indices(design, columns)] = estimated
    return Fit(
        design.family, selected_terms, bma_result.intercept, coefficients, model_coefficients, probabilities
    )


def _build_estimable_design(
    design: Design, terms: Collection[int], priority_terms: Collection[int]
) -> tuple[Design, list[int]]:
    """Return the design of `terms` without unidentifiable columns, and its column indices in `design`.

    A training fold can lack a rare level. Among linearly dependent columns, those of `priority_terms` stay.
    """
    ordered_terms = sorted(terms, key=lambda index: index not in priority_terms)
    candidates = [column for index in ordered_terms for column in design.terms[index].columns]
    is_wide = design.intercept + len(candidates) > _get_saturated_size(design)
    estimable = set(find_searchable_columns(design, candidates, wide=is_wide))
    kept_terms = [index for index in terms if estimable.intersection(design.terms[index].columns)]
    new_indices = {old_index: new_index for new_index, old_index in enumerate(kept_terms)}
    columns: list[int] = []
    new_terms = []
    for term in (design.terms[index] for index in kept_terms):
        term_columns = [column for column in term.columns if column in estimable]
        parents = tuple(new_indices[parent] for parent in term.parents if parent in new_indices)
        new_terms.append(Term(term.name, range(len(columns), len(columns) + len(term_columns)), parents))
        columns += term_columns
    if len(columns) == len(design.columns):
        return design, columns
    names = tuple(design.columns[column] for column in columns)
    reduced = replace(design, X=design.X[:, columns], columns=names, terms=tuple(new_terms), encoder=None)
    return reduced, columns
