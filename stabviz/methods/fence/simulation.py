"""Responses simulated from the full fit, each with an independent noise column as the last candidate."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stabviz.fitting.degeneracy import has_constant_response
from stabviz.fitting.glm_fitter import GlmFitter
from stabviz.fitting.least_squares_fitter import LeastSquaresFitter
from stabviz.fitting.model_fitter import ModelFitter
from stabviz.fitting.orthogonal_design import (
    OrthogonalDesign,
    build_full_model,
    build_model_space,
    unpack_models,
)
from stabviz.resampling import StreamId, create_generator, raise_if_cancelled
from stabviz.search.subset_search import Search
from stabviz.utils.arrays import FloatArray, PackedModels

# Creating a generator costs more than a small search, so consecutive linear simulations use the same one.
_SIMULATIONS_PER_STREAM = 64


class SimulatedSubsets(NamedTuple):
    """The best subsets in a batch of simulations.

    Attributes
    ----------
    loglik_differences : float array, shape (n_simulations, n_sizes, top_k)
        From `compute_loglik_differences`.
    models : int array, shape (n_simulations, n_sizes, n_words)
        The packed best model of each size.
    is_separated : bool array, shape (n_simulations,)
        Whether any fit in the simulation is separated.
    """

    loglik_differences: FloatArray
    models: PackedModels
    is_separated: NDArray[np.bool_]


def _add_noise_term(problem: OrthogonalDesign, max_size: int | None) -> OrthogonalDesign:
    """Return `problem` with a single-column noise term appended. Each simulation supplies `Qt` and `Rt`."""
    space = problem.space
    n_terms = len(problem.free_terms)
    ancestor_mask = np.zeros((n_terms + 1, n_terms + 1), bool)
    ancestor_mask[:-1, :-1] = unpack_models(space.ancestor_mask, n_terms)
    return replace(
        problem,
        n_terms=problem.n_terms + 1,
        free_terms=(*problem.free_terms, problem.n_terms),
        space=build_model_space(np.append(np.diff(space.term_start), 1), ancestor_mask),
        max_free=min(problem.n_columns + 1, max_size or problem.n_columns + 1) - problem.n_fixed,
    )


def _draw_reduced_normals(rng: np.random.Generator, count: int, n_axes: int, n_others: int) -> FloatArray:
    """Draw standard normal vectors: `n_axes` coordinates, then the norm of the `n_others` remaining."""
    return np.column_stack([rng.standard_normal((count, n_axes)), np.sqrt(rng.chisquare(n_others, count))])


def _normalize_vectors(vectors: FloatArray) -> FloatArray:
    """Return `vectors` scaled to unit norm along the last axis."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@dataclass(frozen=True, eq=False)
class LinearSimulations:
    """Simulations of a linear model, drawn as Gram factors, at a cost independent of the row count.

    The distribution of normal errors is invariant to rotation. So a simulation needs only their coordinates
    along the free columns and the noise column, and the norm of the remainder, which has a chi distribution.
    """

    original: LeastSquaresFitter
    problem: OrthogonalDesign
    seed: int

    def draw_gram_factors(self, start: int, stop: int) -> FloatArray:
        """Return the Gram factors of simulations `start` to `stop`, exclusive.

        The shape is (n_simulations, n_free + 2, n_free + 2). The rows of a factor are the free columns,
        the noise column and the response.
        """
        original_factor = self.original.problem.gram_factor
        n_free = self.original.problem.n_free
        residual_df = self.problem.rows.n_obs - self.original.problem.n_columns
        first_stream = start // _SIMULATIONS_PER_STREAM
        last_stream = (stop - 1) // _SIMULATIONS_PER_STREAM
        generators = [
            create_generator(self.seed, StreamId.SIMULATION, index)
            for index in range(first_stream, last_stream + 1)
        ]
        batch_slice = slice(
            start - first_stream * _SIMULATIONS_PER_STREAM, stop - first_stream * _SIMULATIONS_PER_STREAM
        )
        noise = np.vstack(
            [_draw_reduced_normals(rng, _SIMULATIONS_PER_STREAM, n_free, residual_df) for rng in generators]
        )[batch_slice]
        errors = np.vstack(
            [
                _draw_reduced_normals(rng, _SIMULATIONS_PER_STREAM, n_free + 1, residual_df - 1)
                for rng in generators
            ]
        )[batch_slice]
        basis = _compute_canonical_basis(original_factor[:n_free, :n_free], original_factor[n_free, :n_free])
        noise[:, :n_free] = noise[:, :n_free] @ basis
        errors[:, :n_free] = errors[:, :n_free] @ basis
        factors = np.zeros((stop - start, n_free + 2, n_free + 2))
        factors[:, :n_free, :n_free] = original_factor[:n_free, :n_free]
        factors[:, n_free, :-1] = _normalize_vectors(noise)
        factors[:, -1] = _normalize_vectors(
            np.append(original_factor[n_free, :n_free], [0, 0])
            + abs(original_factor[n_free, n_free]) / np.sqrt(residual_df) * errors
        )
        return factors

    def create_fitter(self, index: int) -> ModelFitter:
        """Return the fitter of one simulation, which has a Gram factor but no rows."""
        Rt = np.eye(self.problem.n_columns + 1)
        Rt[self.problem.n_fixed :, self.problem.n_fixed :] = self.draw_gram_factors(index, index + 1)[0]
        return replace(self.original, problem=replace(self.problem, Qt=Rt[:, :0], Rt=Rt))

    def search_batch(self, search: Search, start: int, stop: int, top_k: int) -> SimulatedSubsets:
        """Return the `top_k` best subsets of each size in simulations `start` to `stop`, exclusive."""
        gram_factors = self.draw_gram_factors(start, stop)
        result = search.search_resamples(gram_factors=gram_factors, top_k=top_k)
        differences = compute_loglik_differences(search.fitter, result.deviance, gram_factors[:, -1, -1] ** 2)
        return SimulatedSubsets(differences, result.model[:, :, 0], result.separated)


def _compute_canonical_basis(columns: FloatArray, fitted: FloatArray) -> FloatArray:
    """Return an orthonormal basis, as rows, that makes draws invariant to column order, units and signs.

    Parameters
    ----------
    columns : float array, shape (n_free, n_free)
        The coordinates of each free working column, as rows.
    fitted : float array, shape (n_free,)
        The coordinates of the full model's fitted values.
    """
    axes = np.linalg.qr(columns[np.argsort(-np.abs(columns @ fitted), kind="stable")].T)[0].T
    return axes * np.where(axes @ fitted < 0, -1.0, 1.0)[:, None]


@dataclass(frozen=True, eq=False)
class GlmSimulations:
    """Simulations of a generalised linear model. A row with a count gets the mean of that many responses."""

    original: GlmFitter
    problem: OrthogonalDesign
    seed: int
    mean: FloatArray
    expected_within_row_deviance: float  # Within counted rows; 0 unless the loss depends on it.

    def _draw_simulation(self, index: int) -> tuple[GlmFitter, float, float]:
        """Return a simulation's fitter, its full model's deviance, and the deviance within counted rows."""
        original_problem = self.original.problem
        glm = self.original.glm
        rows = self.problem.rows
        family = original_problem.family
        rng = create_generator(self.seed, StreamId.SIMULATION, index)
        y = family.simulate_rows(self.mean, rng, rows, self.original.pearson_dispersion)
        # Even with counted rows, the noise column's correlations are those of one draw per observation.
        Rt = np.pad(original_problem.Rt, (0, 1))
        Rt[-1, original_problem.n_fixed :] = _normalize_vectors(
            _draw_reduced_normals(rng, 1, original_problem.n_free, rows.n_obs - original_problem.n_columns)
        )
        orthogonal_noise = rng.standard_normal(len(y))
        Qt = np.vstack(
            [
                original_problem.Qt,
                _normalize_vectors(
                    orthogonal_noise - (original_problem.Qt @ orthogonal_noise) @ original_problem.Qt
                ),
            ]
        )
        glm = replace(
            glm,
            likelihood=family.create_likelihood(y),
            Xt=np.vstack([glm.Xt, Rt[-1] @ Qt / np.sqrt(rows.weights)]),
            cold_start=np.append(glm.cold_start, 0.0),
        )
        problem = replace(self.problem, rows=replace(rows, y=y), Qt=Qt, Rt=Rt)
        fitter = replace(self.original, problem=problem, glm=glm)
        full_deviance, coefs, quadratic = fitter.fit_models(
            glm.create_workspace(1e-8), build_full_model(problem), None, None
        )
        if has_constant_response(y, rows.weights):
            full_deviance[0] = np.nan
        within_row_df = rows.n_obs - len(y)
        within_row_deviance = (
            self.expected_within_row_deviance * rng.chisquare(within_row_df) / within_row_df
            if self.expected_within_row_deviance
            else 0.0
        )
        warm_start = quadratic if np.isfinite(full_deviance[0]) else None
        return (
            replace(fitter, quadratic=warm_start, full_coefficients=coefs[0]),
            full_deviance[0],
            within_row_deviance,
        )

    def create_fitter(self, index: int) -> ModelFitter:
        """Return the fitter of one simulation."""
        return self._draw_simulation(index)[0]

    def search_batch(self, search: Search, start: int, stop: int, top_k: int) -> SimulatedSubsets:
        """Return the `top_k` best subsets of each size in simulations `start` to `stop`, exclusive."""
        parts = []
        for index in range(start, stop):
            raise_if_cancelled()
            fitter, full_deviance, within_row_deviance = self._draw_simulation(index)
            result = replace(search, fitter=fitter).search_resamples(top_k=top_k)
            differences = compute_loglik_differences(
                fitter, result.deviance + within_row_deviance, np.array([full_deviance + within_row_deviance])
            )
            parts.append(SimulatedSubsets(differences, result.model[:, :, 0], result.separated))
        return SimulatedSubsets(*map(np.concatenate, zip(*parts, strict=True)))


Simulations = LinearSimulations | GlmSimulations


def create_simulations(fitter: ModelFitter, max_size: int | None, seed: int) -> Simulations:
    """Return the parametric bootstrap of the full model of `fitter`."""
    original_problem = fitter.problem
    problem = _add_noise_term(fitter.problem, max_size)
    if isinstance(fitter, LeastSquaresFitter):
        return LinearSimulations(fitter, problem, seed)
    assert isinstance(fitter, GlmFitter)
    assert fitter.full_coefficients is not None
    mean = original_problem.family.compute_mean(fitter.glm.compute_predictor(fitter.full_coefficients))
    within_row_deviance = original_problem.family.compute_within_row_deviance(
        original_problem.rows, fitter.pearson_dispersion
    )
    return GlmSimulations(fitter, problem, seed, mean, within_row_deviance)


def compute_loglik_differences(
    fitter: ModelFitter, deviance: FloatArray, full_deviance: FloatArray
) -> FloatArray:
    """Return the full model's log-likelihood minus each model's: the minimum cutoff at which it passes.

    Parameters
    ----------
    deviance : float array, shape (n_searches, n_sizes, top_k)
        The deviances of the best models of each size. NaN marks a failed fit, and is propagated.
    full_deviance : float array, shape (n_searches,)
        The full model's deviance in each search.
    """
    differences = (
        np.maximum(fitter.compute_loss(deviance) - fitter.compute_loss(full_deviance)[:, None, None], 0) / 2
    )
    if fitter.problem.max_free == fitter.problem.n_free:
        differences[:, -1, 0] *= 0  # The full model passes every cutoff, despite rounding error.
    return differences
