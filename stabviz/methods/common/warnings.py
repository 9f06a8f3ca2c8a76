"""Warnings common to several methods."""

from collections.abc import Sequence
from operator import attrgetter

from stabviz.exceptions import ApproximateSearchWarning, ConvergenceWarning, Message, PerfectPredictionWarning
from stabviz.fitting.model_fitter import ModelFitter
from stabviz.fitting.orthogonal_design import build_full_model
from stabviz.fitting.overdispersion import build_overdispersion_warnings
from stabviz.fitting.perfect_prediction import PerfectPredictors, find_perfect_predictors
from stabviz.inputs.model import Design
from stabviz.inputs.observations import Observations
from stabviz.utils.arrays import FloatArray
from stabviz.utils.formatting import format_count, format_names


def format_count_of_total(count: int, total: int, noun: str) -> str:
    """Return a phrase such as "3 of 500 resamples"."""
    return f"{count:,} of {format_count(total, noun)}"


def build_approximate_search_warning(design: Design) -> Message:
    """Return the warning for a ``search="auto"`` that could not be exact."""
    return Message(
        f"An exact search over {len(design.terms):,} terms would take too long, so the search is "
        "approximate. Pass search='approximate' to accept that, or use force_in or max_size to narrow "
        "the search.",
        ApproximateSearchWarning,
    )


def _format_predictors(design: Design, predictors: PerfectPredictors) -> str:
    """Return the names of `predictors`, stating whether they act jointly or individually."""
    names = format_names(design.term_names[term] for term in predictors.terms)
    if len(predictors.terms) == 1:
        return names
    return f"{names} together" if predictors.jointly else f"each of {names}"


def describe_separation(
    design: Design, rows: Observations, terms: Sequence[int] | None = None, weights: FloatArray | None = None
) -> str:
    """Return a clause that names which of `terms` (by default, all) separate the response, or else "".

    `weights` are those of a separated resample, which is examined if the original data show no cause.
    """
    terms = range(len(design.terms)) if terms is None else terms
    is_separated = attrgetter("is_separated")
    if (predictors := find_perfect_predictors(design, rows, terms, is_separated)).terms:
        return f" by {_format_predictors(design, predictors)}"
    if weights is not None:
        predictors = find_perfect_predictors(design, rows, terms, is_separated, weights)
    return f", in the first of them by {_format_predictors(design, predictors)}" if predictors.terms else ""


def build_separation_warning(location: str, effect: str, cause: str, subject: str = "some terms") -> Message:
    """Return the warning for fits whose maximum is at infinity; `cause` is from `describe_separation`."""
    text = f"In {location} {subject} predict part of the response perfectly (separation{cause}). {effect}"
    return Message(text, PerfectPredictionWarning)


def describe_exact_fit(design: Design, rows: Observations) -> str:
    """Return a sentence, for a design whose full model fits exactly, that names the terms responsible."""
    predictors = find_perfect_predictors(design, rows, range(len(design.terms)), attrgetter("is_exact"))
    cause = f", through {_format_predictors(design, predictors)}" if predictors.terms else ""
    return f"The full model fits {design.response} exactly{cause}."


def build_exact_fit_warning(design: Design, rows: Observations) -> Message:
    """Return the warning for a design whose full model fits exactly."""
    return Message(
        f"{describe_exact_fit(design, rows)} No other term can improve on an exact fit. "
        "Leave out any term that is computed from the response.",
        PerfectPredictionWarning,
    )


def check_exact_fit(design: Design, fitter: ModelFitter) -> list[str]:
    """Return any warning that the full model fits exactly although it has fewer coefficients than rows."""
    problem = fitter.problem
    if problem.n_columns >= len(problem.rows.y) or not fitter.has_full_fit:
        return []
    is_exact = fitter.compute_deviances(build_full_model(problem))[0] <= fitter.exact_fit_deviance
    return [build_exact_fit_warning(design, problem.rows)] if is_exact else []


def build_search_warnings(
    design: Design, fitter: ModelFitter, requested_search: str, actual_search: str
) -> list[str]:
    """Return any warnings on overdispersion, and on a ``search="auto"`` that could not be exact."""
    messages = build_overdispersion_warnings(design, fitter)
    if requested_search == "auto" and actual_search != "exact":
        return [*messages, build_approximate_search_warning(design)]
    return messages


def build_failure_warnings(n_failed: int, total: int, noun: str, cause: str) -> list[str]:
    """Return the warning that `n_failed` of `total` resamples failed, or an empty list if none did."""
    if not n_failed:
        return []
    text = f"{format_count_of_total(n_failed, total, noun)} are left out of every table, because {cause}."
    return [Message(text, ConvergenceWarning)]
