"""Find the terms that separate the response or fit it exactly."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from stabviz.fitting.cost import estimate_cold_fit_cost
from stabviz.fitting.glm_data import GlmData
from stabviz.inputs.model import Design
from stabviz.inputs.observations import Observations
from stabviz.resampling import Resampler, choose_batch_size, choose_thread_limit, run_batches
from stabviz.utils.arrays import FloatArray, IndexArray

# A longer list of terms that only together predict the response does not identify a cause.
_MAX_JOINT_TERMS = 8


class FitStatus(NamedTuple):
    """The outcome of one unpenalised fit. `deviance` is NaN if the fit failed."""

    deviance: float
    is_separated: bool
    is_exact: bool


class PerfectPredictors(NamedTuple):
    """Indices in ``Design.terms`` of terms that predict perfectly: each by itself, or `jointly`."""

    terms: tuple[int, ...] = ()
    jointly: bool = False


@dataclass(frozen=True, eq=False)
class UnpenalizedModel:
    """One model, with the searches' tests for separation and an exact fit. Columns may be collinear."""

    data: GlmData
    prior_weights: FloatArray

    def fit(self, weights: FloatArray | float = 1.0) -> FitStatus:
        """Fit the model from a cold start, with `weights` multiplying the prior weights."""
        deviances, separated_count, _ = self.data.fit_cold(
            self.prior_weights * weights, np.zeros((1, 0), bool)
        )
        return FitStatus(
            deviances[0], separated_count > 0, bool(deviances[0] <= self.data.exact_fit_deviance)
        )


def build_model(design: Design, rows: Observations, terms: Iterable[int]) -> UnpenalizedModel:
    """Return the model of the intercept, the given `terms` and their parents."""
    family = design.family
    with_parents = sorted({index for term in terms for index in (term, *design.terms[term].parents)})
    columns = design.X[:, [column for term in with_parents for column in design.terms[term].columns]].T
    if design.intercept:
        columns = columns - columns.mean(axis=1, keepdims=True)
    # Without an intercept the first column is zero, so that a model with no terms has a column too.
    Xt = np.full((1 + len(columns), len(rows.y)), float(design.intercept))
    Xt[1:] = (columns / np.maximum(np.abs(columns).max(axis=1, keepdims=True), 1e-300))[:, rows.source]
    start = np.zeros(len(Xt))
    if design.intercept:
        start[0] = family.compute_start_intercept(rows, True)
    likelihood = family.create_likelihood(rows.y)
    data = GlmData(likelihood, Xt, rows.offset, start, Xt[:0], family.compute_exact_fit_deviance(rows))
    return UnpenalizedModel(data, rows.weights)


def find_perfect_predictors(
    design: Design,
    rows: Observations,
    candidates: Sequence[int],
    is_perfect: Callable[[FitStatus], bool],
    weights: FloatArray | float = 1.0,
) -> PerfectPredictors:
    """Return the `candidates` whose fit alone satisfies `is_perfect`, or else a minimal set whose fit does.

    The result has no terms if no set of up to `_MAX_JOINT_TERMS` is found.
    """

    def fit_terms(terms: Iterable[int]) -> FitStatus:
        return build_model(design, rows, terms).fit(weights)

    if is_perfect(fit_terms([])):
        return PerfectPredictors()
    statuses = {term: fit_terms([term]) for term in candidates}
    sufficient = {term for term in candidates if is_perfect(statuses[term])}
    if sufficient:
        without_children = (term for term in sufficient if sufficient.isdisjoint(design.terms[term].parents))
        return PerfectPredictors(tuple(sorted(without_children)))

    # Any superset of a perfect model is perfect, so the last term of the shortest perfect prefix is required.
    remaining = sorted(candidates, key=lambda term: statuses[term].deviance)
    required: list[int] = []
    while len(required) <= _MAX_JOINT_TERMS:
        prefixes = [required + remaining[:length] for length in range(len(remaining) + 1)]
        length = bisect_left(prefixes, True, key=lambda terms: is_perfect(fit_terms(terms)))
        if length == 0:
            return PerfectPredictors(tuple(sorted(required)), jointly=True)
        if length == len(prefixes):
            break
        required.append(remaining[length - 1])
        remaining = remaining[: length - 1]
    return PerfectPredictors()


def _detect_separation_in_batch(
    model: UnpenalizedModel, resampler: Resampler, resamples: IndexArray, start: int, stop: int
) -> list[bool]:
    first = resamples[start]
    weights = resampler.draw_weights(first, resamples[stop - 1] + 1)
    return [model.fit(weights[index - first]).is_separated for index in resamples[start:stop]]


def find_separated_resamples(
    model: UnpenalizedModel,
    resampler: Resampler,
    resamples: IndexArray,
    n_jobs: int | None,
    progress: bool | None,
) -> IndexArray:
    """Return those of the sorted indices `resamples` in which the fit of `model` is separated."""
    if resampler.scheme == "exponential":  # Separation depends only on which rows have weight.
        return resamples if model.fit().is_separated else resamples[:0]
    column_count, row_count = model.data.Xt.shape
    batches = run_batches(
        partial(_detect_separation_in_batch, model, resampler, resamples),
        len(resamples),
        batch_size=choose_batch_size(estimate_cold_fit_cost(row_count, column_count), row_count),
        n_jobs=n_jobs,
        progress=progress,
        max_threads=choose_thread_limit(32 * row_count),
    )
    return resamples[np.concatenate(list(batches))]
