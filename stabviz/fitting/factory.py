"""Choose and construct the `ModelFitter` of a design."""

from dataclasses import replace

import numpy as np

from stabviz.exceptions import UnsupportedModelError
from stabviz.fitting.glm_data import build_glm_data
from stabviz.fitting.glm_fitter import GlmFitter
from stabviz.fitting.least_squares_fitter import LeastSquaresFitter
from stabviz.fitting.model_fitter import ModelFitter
from stabviz.fitting.orthogonal_design import OrthogonalDesign, build_full_model
from stabviz.fitting.pearson import compute_pearson_statistic
from stabviz.inputs.model import Design


def create_fitter(design: Design, problem: OrthogonalDesign) -> ModelFitter:
    """Return the fitter of `problem`, which was built from `design`."""
    if problem.family.is_linear:
        return _create_least_squares_fitter(design, problem)
    fitter = _create_glm_fitter(design, problem)
    if problem.family.quasi and not fitter.has_full_fit:
        raise UnsupportedModelError(
            f"A {problem.family.label} model takes its dispersion from the full model, which could not be "
            f"fitted ({problem.n_columns} coefficients, {problem.rows.n_obs:,} observations). "
            "Use fewer terms."
        )
    return fitter


def _create_least_squares_fitter(design: Design, problem: OrthogonalDesign) -> LeastSquaresFitter:
    exact_fit_deviance = problem.family.compute_exact_fit_deviance(problem.rows) / problem.response_scale**2
    loss_offset = problem.family.compute_loss_constant(design, problem.rows, problem.response_scale)
    return LeastSquaresFitter(problem, exact_fit_deviance, loss_offset)


def _create_glm_fitter(design: Design, problem: OrthogonalDesign) -> GlmFitter:
    """Return a `GlmFitter`, with the fit of the full model if there is one."""
    rows = problem.rows
    data = build_glm_data(problem)
    fitter = GlmFitter(
        problem, data, data.exact_fit_deviance, problem.family.compute_loss_constant(design, rows)
    )
    degrees_of_freedom = rows.n_obs - problem.n_columns
    if degrees_of_freedom <= 0:
        return fitter
    workspace = data.create_workspace(1e-10)
    deviances, coefficients, quadratic = fitter.fit_models(workspace, build_full_model(problem), None, None)
    if not np.isfinite(deviances[0]):
        return fitter
    pearson = compute_pearson_statistic(problem.family, rows, data.compute_predictor(coefficients[0]))
    dispersion = max(pearson, data.exact_fit_deviance) / degrees_of_freedom
    return replace(
        fitter, quadratic=quadratic, full_coefficients=coefficients[0], pearson_dispersion=dispersion
    )
