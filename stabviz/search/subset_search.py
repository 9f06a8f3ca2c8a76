"""Run one kind of search for the best models of each size on batches of resamples."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stabviz.fitting.glm_fitter import GlmFitter
from stabviz.fitting.least_squares_fitter import LeastSquaresFitter
from stabviz.fitting.model_fitter import ModelFitter
from stabviz.kernels.subsets.glm_tree import GlmFits, create_glm_fits
from stabviz.kernels.subsets.linear_tree import LinearFits, create_linear_fits
from stabviz.kernels.subsets.model_space import TopModels, create_top_models
from stabviz.search.approximate import choose_beam_width, run_beam_search, run_glm_beam_search
from stabviz.search.exact import find_top_models
from stabviz.search.selection_intervals import (
    SelectionIntervals,
    compute_selection_intervals,
    concatenate_intervals,
)
from stabviz.search.stepwise import create_glm_scorer, create_linear_scorer, run_stepwise_search
from stabviz.utils.arrays import FloatArray, PackedModels

# "tree" is branch and bound, and "list" fits every allowed model.
type Method = Literal["tree", "list", "approximate", "forward", "backward"]

_GLM_TOLERANCE = 1e-5


class SearchResult(NamedTuple):
    """The best models of each size in a batch of resamples.

    Attributes
    ----------
    deviance : array, shape (n_resamples, n_sizes, top_k)
        In increasing order. Infinite where a size has no more models, and NaN in a resample that failed.
    model : array, shape (n_resamples, n_sizes, top_k, n_words)
    intervals
        The selection intervals of the resamples that did not fail.
    separated : bool array, shape (n_resamples,)
        Whether some fit in the resample is separated.
    """

    deviance: FloatArray
    model: PackedModels
    intervals: SelectionIntervals
    separated: NDArray[np.bool_]


class _Candidates(NamedTuple):
    """The models that one resample's search fitted. Only a stepwise search has `intervals`."""

    models: PackedModels
    deviances: FloatArray
    intervals: SelectionIntervals | None = None
    is_separated: bool = False


@dataclass(frozen=True, eq=False)
class Search:
    """A search for the best models of each size.

    Attributes
    ----------
    cost
        The estimated operation count for one resample.
    models
        Every allowed model, if `method` is ``"list"``.
    """

    fitter: ModelFitter
    method: Method
    cost: float = 0.0
    models: PackedModels | None = None

    @property
    def name(self) -> str:
        """The value of ``search=`` that requests this search."""
        return "exact" if self.method in ("tree", "list") else self.method

    def search_resamples(
        self, weights: FloatArray | None = None, gram_factors: FloatArray | None = None, top_k: int = 1
    ) -> SearchResult:
        """Return the `top_k` models of each size in a batch of resamples, or in the original data.

        Parameters
        ----------
        weights : array, shape (n_resamples, n_rows), optional
        gram_factors : array, shape (n_resamples, n_free + 1, rank - n_fixed), optional
            For least squares, the resamples' Gram factors, if they are already known.
        """
        if self.method == "tree":
            result = self.run_branch_and_bound(weights, gram_factors, top_k)[0]
            assert result is not None
            return result
        fitter = self.fitter
        problem = fitter.problem
        if isinstance(fitter, GlmFitter):
            weights = self._resolve_weights(weights)
            n_resamples = len(weights)
            searches = (self._search_glm(fitter, resample, top_k) for resample in weights)
        else:
            gram_factors = self._resolve_gram_factors(weights, gram_factors)
            n_resamples = len(gram_factors)
            searches = (self._search_least_squares(gram_factor, top_k) for gram_factor in gram_factors)
        top_models = create_top_models(n_resamples, problem.max_free, top_k, problem.space)
        separated = np.zeros(n_resamples, bool)
        intervals = []
        for resample, candidates in enumerate(searches):
            _store_candidates(top_models, resample, problem.count_free_columns(candidates.models), candidates)
            separated[resample] = candidates.is_separated
            if candidates.intervals is not None:
                intervals.append(
                    candidates.intervals._replace(resample=candidates.intervals.resample + resample)
                )
        stepwise_intervals = concatenate_intervals(intervals) if intervals else None
        return self._build_result(top_models, weights, separated, stepwise_intervals)

    def run_branch_and_bound(
        self,
        weights: FloatArray | None = None,
        gram_factors: FloatArray | None = None,
        top_k: int = 1,
        max_cost: float = math.inf,
    ) -> tuple[SearchResult | None, float]:
        """Return the exact result, or None if it would cost more than `max_cost`; and the cost incurred."""
        fitter = self.fitter
        problem = fitter.problem
        fits: LinearFits | GlmFits
        if isinstance(fitter, GlmFitter):
            row_weights = self._resolve_weights(weights) * problem.rows.weights
            workspace = fitter.glm.create_workspace(_GLM_TOLERANCE)
            fits = create_glm_fits(workspace, row_weights, problem.space, fitter.glm.predictor_bound)
            separated = fits.is_separated
        else:
            gram_factors = self._resolve_gram_factors(weights, gram_factors)
            fits = create_linear_fits(gram_factors, problem.space)
            separated = np.zeros(len(gram_factors), bool)
        top_models = find_top_models(fits, problem.space, len(separated), problem.max_free, top_k, max_cost)
        result = None if top_models is None else self._build_result(top_models, weights, separated)
        return result, fits.operation_count[0]

    def _resolve_weights(self, weights: FloatArray | None) -> FloatArray:
        return np.ones((1, len(self.fitter.problem.rows.y))) if weights is None else weights

    def _resolve_gram_factors(
        self, weights: FloatArray | None, gram_factors: FloatArray | None
    ) -> FloatArray:
        assert isinstance(self.fitter, LeastSquaresFitter)
        return self.fitter.compute_gram_factors(weights) if gram_factors is None else gram_factors

    def _search_least_squares(self, gram_factor: FloatArray, top_k: int) -> _Candidates:
        fitter = self.fitter
        assert isinstance(fitter, LeastSquaresFitter)
        space = fitter.problem.space
        if self.models is not None:
            return _Candidates(self.models, fitter.compute_residual_sums(self.models, gram_factor))
        if self.method != "approximate":
            scorer = create_linear_scorer(space, gram_factor)
            return _Candidates(*run_stepwise_search(fitter, scorer, self.method == "forward"))
        beam_width = max(top_k, choose_beam_width(space))
        top_models = run_beam_search(gram_factor, space, fitter.problem.max_free, beam_width)
        is_filled = top_models.deviance < np.inf
        return _Candidates(top_models.model[is_filled], top_models.deviance[is_filled])

    def _search_glm(self, fitter: GlmFitter, weights: FloatArray, top_k: int) -> _Candidates:
        workspace = fitter.glm.create_workspace(_GLM_TOLERANCE)
        if self.models is not None:
            candidates = _Candidates(self.models, fitter.compute_deviances(self.models, weights, workspace))
        elif self.method != "approximate":
            scorer = create_glm_scorer(fitter, workspace, weights)
            candidates = _Candidates(*run_stepwise_search(fitter, scorer, self.method == "forward"))
        else:
            candidates = _Candidates(*run_glm_beam_search(fitter, workspace, weights, top_k))
        # Only a cold start reliably detects separation, and a model is separated if any submodel is.
        largest_model = candidates.models[[fitter.problem.count_free_columns(candidates.models).argmax()]]
        fitter.fit_models(workspace, largest_model, weights, None)
        return candidates._replace(is_separated=workspace.separation_count[0] > 0)

    def _build_result(
        self,
        top_models: TopModels,
        weights: FloatArray | None,
        separated: NDArray[np.bool_],
        intervals: SelectionIntervals | None = None,
    ) -> SearchResult:
        """Mark the resamples that failed, and compute the selection intervals unless they are given."""
        fitter = self.fitter
        has_failed = np.asarray(np.isnan(top_models.deviance).any(axis=(1, 2)))
        has_failed |= fitter.find_degenerate_resamples(
            self._resolve_weights(weights), fitter.problem.max_size
        )
        top_models.deviance[has_failed] = np.nan
        if intervals is None:
            losses = fitter.compute_loss(top_models.deviance[..., 0])
            intervals = compute_selection_intervals(losses, top_models.model[:, :, 0])
        return SearchResult(
            top_models.deviance, top_models.model, intervals.drop_resamples(has_failed), separated
        )


def _store_candidates(
    top_models: TopModels, resample: int, sizes: NDArray[np.int64], candidates: _Candidates
) -> None:
    """Write the best `candidates` of each size to `top_models`, or NaN if any of their fits failed."""
    _, n_sizes, top_k = top_models.deviance.shape
    order = np.lexsort([candidates.deviances, sizes])
    sizes = sizes[order]
    ranks = np.arange(len(order)) - np.searchsorted(sizes, sizes)
    is_kept = (ranks < top_k) & (sizes < n_sizes)
    top_models.deviance[resample, sizes[is_kept], ranks[is_kept]] = candidates.deviances[order[is_kept]]
    top_models.model[resample, sizes[is_kept], ranks[is_kept]] = candidates.models[order[is_kept]]
    if np.isnan(candidates.deviances).any():
        top_models.deviance[resample] = np.nan
