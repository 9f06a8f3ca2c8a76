"""Model averaging by Markov chain Monte Carlo.

Inclusion probabilities are Rao-Blackwellised: each is the mean of the term's conditional probability given
the other terms. Every proposal to add or drop the term computes that, and its variance is far lower than
that of the term's indicator.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stabviz.exceptions import ConvergenceError
from stabviz.fitting.cost import COST_PER_SLICE, estimate_max_sampler_step_cost
from stabviz.fitting.glm_fitter import GlmFitter
from stabviz.kernels.averaging.sampler import (
    ChainTrace,
    GlmChainState,
    LinearChainState,
    Moves,
    create_glm_chain_state,
    create_linear_chain_state,
    run_chain,
)
from stabviz.methods.bma.accumulation import (
    N_BEST,
    NO_MODEL_FITTED,
    ModelSample,
    Posterior,
    concatenate_samples,
)
from stabviz.methods.bma.model_posterior import ModelPosterior
from stabviz.methods.bma.moves import Proposals, build_proposals, draw_starting_models
from stabviz.resampling import StreamId, create_generator, raise_if_cancelled, run_batches
from stabviz.utils.arrays import FloatArray, PackedModels

N_CHAINS = 8
MAX_COST = 1e11
MAX_SWEEPS = 2**17
# Each chain is split into this many equal parts, of which the first is discarded as burn-in.
N_PARTS = 5

_WARM_UP_SWEEPS = 12
_COST_PER_BLOCK = 1.5e6


@dataclass(frozen=True, eq=False)
class Chains:
    """The output of the chains. Arrays over terms follow ``OrthogonalDesign.free_terms``.

    Attributes
    ----------
    blocks
        ``(chains, blocks, terms)``: inclusion probabilities from equally long blocks of each chain.
    n_steps
        The number of proposals in those blocks.
    """

    blocks: FloatArray
    n_steps: int

    def _average_parts(self, count: int) -> FloatArray:
        """Return the inclusion probabilities of each chain's `count` parts, a row for each."""
        return np.concatenate([part.mean(axis=1) for part in np.array_split(self.blocks, count, axis=1)])

    @property
    def mc_error(self) -> FloatArray:
        """The larger of the standard errors between parts of chains and between whole chains."""
        partitions = self._average_parts(1), self._average_parts(N_PARTS - 1)
        return np.max([view.std(axis=0, ddof=1) / np.sqrt(len(view)) for view in partitions], axis=0)

    @property
    def r_hat(self) -> FloatArray:
        """Gelman and Rubin's ratio for each term's presence, over the halves of the chains."""
        halves = self._average_parts(2)
        within = np.maximum(halves * (1 - halves), 1e-3).mean(axis=0)
        return np.sqrt(1 + halves.var(axis=0, ddof=1) / within)


class _Block(NamedTuple):
    model: PackedModels
    inclusion: FloatArray
    sample: ModelSample
    n_steps: int
    cost: float
    failed_models: PackedModels
    n_separated: int = 0


@dataclass(frozen=True, eq=False)
class _Round:
    """Advances each chain from its current model by `n_blocks` blocks of `n_sweeps` sweeps."""

    model_posterior: ModelPosterior
    seed: int
    proposals: Proposals
    models: PackedModels
    n_sweeps: int
    n_blocks: int = 1
    number: int = 1

    def __call__(self, chain: int, stop: int) -> list[_Block]:
        model_posterior = self.model_posterior
        fitter = self.model_posterior.fitter
        model = self.models[chain].copy()
        rng = create_generator(self.seed, StreamId.CHAINS, self.number * N_CHAINS + chain)
        moves = (self.proposals.draw_moves(rng, self.n_sweeps) for _ in range(self.n_blocks))
        if not isinstance(fitter, GlmFitter):
            linear_state = create_linear_chain_state(model_posterior.gram_factor)
            return [self._run_block(linear_state, model, part) for part in moves]
        state = create_glm_chain_state(
            fitter.glm.create_workspace(1e-3),
            model_posterior.problem.rows.weights,
            fitter.quadratic,
            len(model),
        )
        *blocks, last = (self._run_block(state, model, part) for part in moves)
        failed_models = state.models[np.isnan(state.deviances)]
        return [
            *blocks,
            last._replace(failed_models=failed_models, n_separated=int(state.glm.separation_count[0])),
        ]

    def _run_block(
        self, state: GlmChainState | LinearChainState, model: PackedModels, moves: Moves
    ) -> _Block:
        """Run the chain through `moves`, in slices between which it can be cancelled. Updates `model`."""
        model_posterior = self.model_posterior
        problem = self.model_posterior.problem
        n_steps = len(moves.terms)
        conditional_sums, visits = np.zeros((2, model_posterior.n_terms))
        sample = ModelSample(np.empty((self.n_sweeps, len(model)), np.int64), *np.ones((3, self.n_sweeps)))
        max_step_cost = estimate_max_sampler_step_cost(problem, model_posterior.rows_per_fit)
        step_index = 0
        length = int(COST_PER_SLICE / max_step_cost) + 1
        initial_count = state.operation_count[0]
        while step_index < n_steps:
            raise_if_cancelled()
            end = min(step_index + length, n_steps)
            previous_count = state.operation_count[0]
            saved = slice(step_index * self.n_sweeps // n_steps, end * self.n_sweeps // n_steps)
            trace = ChainTrace(conditional_sums, visits, *(part[saved] for part in sample[:3]))
            part = Moves._make([*(steps[step_index:end] for steps in moves[:3]), *moves[3:]])
            run_chain(
                state,
                problem.space,
                model_posterior.evidence,
                model_posterior.prior,
                problem.max_free,
                model,
                part,
                trace,
            )
            step_index = end
            length = int(min(4, COST_PER_SLICE / (state.operation_count[0] - previous_count)) * length) + 1
        return _Block(
            model.copy(),
            conditional_sums / visits,
            sample,
            n_steps,
            state.operation_count[0] - initial_count,
            sample.models[:0],
        )

    def run_chains(self, n_jobs: int | None, progress: bool | None) -> tuple[list[list[_Block]], _Round]:
        """Return each chain's blocks, and the round that follows."""
        chains = list(
            run_batches(self, N_CHAINS, batch_size=1, n_jobs=n_jobs, progress=progress, label="Chains")
        )
        ends = np.array([blocks[-1].model for blocks in chains])
        return chains, replace(self, models=ends, number=self.number + 1)


def _run_warm_up(
    model_posterior: ModelPosterior, seed: int, n_jobs: int | None, progress: bool | None
) -> _Round:
    """Return the first round after the warm-up, with its proposals and the length of its blocks tuned."""
    starts = draw_starting_models(model_posterior, create_generator(seed, StreamId.CHAINS), N_CHAINS)
    uniform_proposals = build_proposals(model_posterior, np.full(model_posterior.n_terms, 0.5))
    # Threads would take longer to start than a small linear model's warm-up lasts.
    n_jobs = n_jobs if model_posterior.rows_per_fit or model_posterior.n_terms > 100 else 1
    chains, next_round = _Round(
        model_posterior, seed, uniform_proposals, starts, _WARM_UP_SWEEPS, 2
    ).run_chains(n_jobs, progress and None)
    pilots = [blocks[-1] for blocks in chains]
    proposals = build_proposals(model_posterior, np.mean([block.inclusion for block in pilots], axis=0))
    cost_per_sweep = np.mean([block.cost for block in pilots]) / _WARM_UP_SWEEPS * proposals.rates.mean()
    n_sweeps = int(np.clip(_COST_PER_BLOCK / cost_per_sweep, _WARM_UP_SWEEPS, 1_024))
    return replace(next_round, proposals=proposals, n_sweeps=n_sweeps, n_blocks=N_PARTS)


def sample_models(
    model_posterior: ModelPosterior, seed: int, *, tolerance: float, n_jobs: int | None, progress: bool | None
) -> tuple[Posterior, Chains]:
    """Sample until every inclusion probability's standard error is within `tolerance`, or the budget ends."""
    current = _run_warm_up(model_posterior, seed, n_jobs, progress)
    history: list[list[_Block]] = [[] for _ in range(N_CHAINS)]
    while True:
        new_blocks, current = current.run_chains(n_jobs, progress)
        history = [old + new for old, new in zip(history, new_blocks, strict=True)]
        n_blocks = len(history[0])
        kept = [blocks[n_blocks // N_PARTS :] for blocks in history]
        inclusion = np.array([[block.inclusion for block in blocks] for blocks in kept])
        chains = Chains(inclusion, sum(block.n_steps for blocks in kept for block in blocks))
        cost = sum(block.cost for blocks in history for block in blocks)
        required_growth = (chains.mc_error.max() / tolerance) ** 2
        max_growth = min(
            MAX_COST * (1 if model_posterior.has_data else 0.02) / cost,
            MAX_SWEEPS / (n_blocks * current.n_sweeps),
        )
        if required_growth <= 1 or max_growth < 1.1:
            return _estimate_posterior(model_posterior, kept, inclusion.mean(axis=(0, 1))), chains
        growth = min(1.1 * required_growth, max_growth, 4) - 1
        current = replace(current, n_blocks=N_PARTS * math.ceil(growth * n_blocks / N_PARTS))


def _estimate_posterior(
    model_posterior: ModelPosterior, chains: list[list[_Block]], inclusion: FloatArray
) -> Posterior:
    halves = [
        concatenate_samples([block.sample for blocks in chains[side::2] for block in blocks])
        for side in (0, 1)
    ]
    merged = concatenate_samples(halves)
    order = np.lexsort(merged.models.T)
    models = merged.models[order]
    starts = np.flatnonzero(np.r_[True, (models[1:] != models[:-1]).any(axis=1)])
    counts = np.array(
        [np.add.reduceat(side + 0, starts) for side in (order < len(order) // 2, order >= len(order) // 2)]
    )
    sample = merged.select_models(order[starts])._replace(mass=counts.sum(axis=0) / len(order))
    sample = sample.select_models(np.flatnonzero(is_finite := sample.log_weights > -np.inf))
    if not is_finite.any():
        raise ConvergenceError(NO_MODEL_FITTED)
    # Weights are exact up to their total. The fraction of time that half of the chains spend in the models
    # that the other half visited estimates that total, and so the probability even of a model visited once.
    counts = counts[:, is_finite]
    weights = np.exp(sample.log_weights - sample.log_weights.max())
    in_other_half = counts[::-1] > 0
    normalizer = max((counts * in_other_half).sum(), 1) / (len(order) / 2) / (in_other_half @ weights).sum()
    probabilities = weights * min(normalizer, 1 / weights.sum())
    best = sample._replace(mass=probabilities).select_models(np.argsort(-weights, kind="stable")[:N_BEST])
    sizes = np.bincount(
        model_posterior.problem.count_free_columns(sample.models),
        sample.mass,
        model_posterior.problem.max_free + 1,
    )
    all_blocks = [block for blocks in chains for block in blocks]
    failed_models = np.unique(np.concatenate([block.failed_models for block in all_blocks]), axis=0)
    return Posterior(
        inclusion=inclusion,
        sizes=sizes.astype(float),
        sample=sample,
        best=best,
        n_models=len(weights),
        n_failed=len(failed_models),
        n_separated=sum(block.n_separated for block in all_blocks),
        failed_models=failed_models,
    )
