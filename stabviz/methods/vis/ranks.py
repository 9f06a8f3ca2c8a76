"""The resampling distribution of each term's rank by significance in the full model."""

from functools import partial

import numpy as np
import pandas as pd

from stabviz.exceptions import ConvergenceError, UnsupportedModelError
from stabviz.fitting.estimates import evaluate_on_resamples
from stabviz.fitting.factory import create_fitter
from stabviz.fitting.orthogonal_design import build_full_model, build_orthogonal_design
from stabviz.inputs.model import Design
from stabviz.inputs.rank import find_independent_columns
from stabviz.methods.vis.wald import compute_significance
from stabviz.resampling import Resampler, limit_blas_threads
from stabviz.utils.arrays import IndexArray

_PERCENTILES = {"lower": 0.025, "lower_quartile": 0.25, "upper_quartile": 0.75, "upper": 0.975}


def build_rank_table(
    design: Design,
    resampler: Resampler,
    resample_indices: IndexArray,
    n_jobs: int | None,
    progress: bool | None,
) -> pd.DataFrame:
    """Return the table of `VisResult.ranks`, from the resamples in `resample_indices`."""
    columns = list(range(len(design.columns)))
    n_coefficients = design.intercept + len(columns)
    advice = "Use inclusion() to order the terms."
    with limit_blas_threads():
        if (
            n_coefficients >= design.n_obs
            or find_independent_columns(design.X, columns, design.intercept) != columns
        ):
            raise UnsupportedModelError(
                f"Ranks come from the full model, whose {n_coefficients:,} coefficients cannot all be tested "
                f"with {design.n_obs:,} observations in {design.n_rows:,} rows. {advice}"
            )
        fitter = create_fitter(design, build_orthogonal_design(design, hierarchy=False))
    is_robust = design.cov_type not in ("nonrobust", "fixed scale")
    models = build_full_model(fitter.problem).repeat(len(resample_indices), 0)
    significance = evaluate_on_resamples(
        partial(compute_significance, is_robust),
        fitter,
        models,
        resampler,
        resample_indices,
        n_jobs,
        progress,
    )
    ranks = pd.DataFrame(significance).dropna().rank(axis=1)
    if not len(ranks):
        raise ConvergenceError(
            f"Ranks come from the full model, which could not be fitted to any resample. {advice}"
        )
    percentiles = np.quantile(ranks, list(_PERCENTILES.values()), axis=0)
    return pd.DataFrame(
        {
            "term": pd.array(design.term_names, dtype="str"),
            "mean_rank": ranks.mean(),
            "sd_rank": ranks.std(),
            **dict(zip(_PERCENTILES, percentiles, strict=True)),
            "n_resamples": len(ranks),
        }
    )
