"""Run the analyses that suit a design, and record why any is left out."""

from collections.abc import Callable

from stabviz.exceptions import ConvergenceError, UnsupportedModelError
from stabviz.inputs.model import Design
from stabviz.methods.bma.api import bma
from stabviz.methods.common.settings import Names, resolve_forced_terms
from stabviz.methods.fence.api import adaptive_fence
from stabviz.methods.lasso.api import bootstrap_lasso
from stabviz.methods.vis.api import vis
from stabviz.reporting.cautions import describe_omissions
from stabviz.reporting.planning import plan_analyses
from stabviz.resampling import Seed, check_parallel_options, resolve_seed
from stabviz.results.base import Result
from stabviz.results.disclosure import describe_exception

_ANALYSES: dict[str, Callable[..., Result]] = {
    "subset selection": vis,
    "the lasso": bootstrap_lasso,
    "model averaging": bma,
    "the adaptive fence": adaptive_fence,
}


def run_analyses(
    design: Design, force_in: Names, rng: Seed, n_jobs: int | None, progress: bool | None
) -> tuple[list[Result], dict[str, str]]:
    """Return the results, and by name the reason for each analysis that has none."""
    check_parallel_options(n_jobs, progress)
    forced = resolve_forced_terms(force_in, design)
    names = [design.term_names[index] for index in forced]
    keywords = {"force_in": names, "rng": resolve_seed(rng), "n_jobs": n_jobs, "progress": progress}
    results = []
    left_out = {}
    plans = plan_analyses(design, forced)
    for (name, analysis), plan in zip(_ANALYSES.items(), plans, strict=True):
        if isinstance(plan, str):
            left_out[name] = plan
            continue
        try:
            results.append(analysis(design, **keywords, **plan))
        except (UnsupportedModelError, ConvergenceError) as error:
            left_out[name] = describe_exception(error).add_prefix("The analysis raised")
    if not results:
        reasons = "\n".join(describe_omissions(left_out))
        raise UnsupportedModelError(
            f"No analysis suits this model with the report's settings.\n{reasons}\nRun one with settings "
            "of your own and pass its result, as in report([bootstrap_lasso(model, n_resamples=50)])."
        )
    return results, left_out
