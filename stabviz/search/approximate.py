"""A beam search for the best models of each size, where an exact search would take too long."""

import numpy as np

from stabviz.fitting.cost import COST_PER_SLICE
from stabviz.fitting.glm_fitter import GlmFitter
from stabviz.fitting.orthogonal_design import pack_models
from stabviz.kernels import newton
from stabviz.kernels.subsets import local_search
from stabviz.kernels.subsets.model_space import ModelSpace, TopModels, create_top_models
from stabviz.resampling import raise_if_cancelled
from stabviz.utils.arrays import FloatArray, PackedModels

_MAX_PASSES = 12


def choose_beam_width(space: ModelSpace) -> int:
    """Return how many models of each size the search keeps."""
    return 6 if space.column_term_index.size <= 64 else 2


def run_beam_search(gram_factor: FloatArray, space: ModelSpace, max_free: int, top_k: int) -> TopModels:
    """Return `top_k` low-deviance least-squares models of each size up to `max_free` free columns.

    Passes alternate between the two directions, starting from the full model and the empty model.
    """
    top_models = create_top_models(1, max_free, top_k, space)
    sweeper = local_search.create_sweep_state(gram_factor, space)
    if max_free == space.column_term_index.size:
        top_models.model[0, -1, 0] = pack_models(np.ones(len(space.term_start) - 1, bool))
        top_models.deviance[0, -1, 0] = 0.0
        top_models.is_unexpanded[0, -1, 0] = True
    top_models.deviance[0, 0, 0] = gram_factor[-1] @ gram_factor[-1]
    top_models.is_unexpanded[0, 0, 0] = True
    for pass_index in range(_MAX_PASSES):
        cost_limit = 0.0
        while sweeper.operation_count[0] >= cost_limit and top_models.is_unexpanded.any():
            raise_if_cancelled()
            cost_limit = sweeper.operation_count[0] + COST_PER_SLICE
            local_search.run_beam_pass(sweeper, space, top_models, 0, pass_index % 2 == 0, cost_limit)
    return top_models


def run_glm_beam_search(
    fitter: GlmFitter, workspace: newton.GlmWorkspace, weights: FloatArray | None, top_k: int
) -> tuple[PackedModels, FloatArray]:
    """Return low-deviance models of each size, and their exact deviances.

    A beam search on a quadratic approximation proposes them. The approximation is taken around the empty
    model, then around the model that it predicts BIC to select, and last around the model that AIC selects.
    """
    problem = fitter.problem
    space = problem.space
    beam_width = choose_beam_width(space)
    sizes = np.arange(problem.max_free + 1)
    models = np.zeros((1, space.ancestor_mask.shape[1]), np.int64)
    deviances = fitter.compute_deviances(models, weights, workspace)
    linearization = fitter.compute_linearization(models[0], weights, workspace)
    top_models = run_beam_search(linearization.gram_factors[0], space, problem.max_free, 1)
    predicted_losses = (
        top_models.deviance[0, :, 0] * linearization.scale * fitter.compute_loss_slope(deviances)
    )
    center = top_models.model[0, np.argmin(predicted_losses + np.log(problem.rows.n_obs) * sizes), 0]
    for _ in range(2):
        linearization = fitter.compute_linearization(center, weights, workspace)
        gram_factor = linearization.gram_factors[0]
        top_models = run_beam_search(gram_factor, space, problem.max_free, max(top_k, beam_width))
        best = np.argsort(top_models.deviance[0], axis=1)[:, : max(top_k, beam_width // 2)]
        is_filled = top_models.deviance[0, sizes[:, None], best] < np.inf
        proposed = top_models.model[0, sizes[:, None], best][is_filled]
        fitted_keys = {model.tobytes() for model in models}
        proposed = proposed[[model.tobytes() not in fitted_keys for model in proposed]]
        models = np.vstack([models, proposed])
        deviances = np.r_[
            deviances, fitter.compute_deviances(proposed, weights, workspace, linearization.quadratic)
        ]
        center = models[np.argmin(fitter.compute_loss(deviances) + 2 * problem.count_free_columns(models))]
    return models, deviances
