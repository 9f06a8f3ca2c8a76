"""Terms whose verdicts would mislead: those that predict the response exactly, and constant ones."""

from stabviz.fitting.perfect_prediction import build_model
from stabviz.inputs.model import Design
from stabviz.inputs.observations import build_observations
from stabviz.resampling import limit_blas_threads
from stabviz.results.content import Finding
from stabviz.results.descriptions import join_names


def find_exact_terms(design: Design, candidates: set[str]) -> list[str]:
    """Return the `candidates` that alone, with their parents, fit exactly or separate every row."""
    rows = build_observations(design)
    names = []
    with limit_blas_threads():
        for index, term in enumerate(design.terms):
            if term.name not in candidates:
                continue
            model = build_model(design, rows, [index])
            # With fewer than two observations per coefficient, chance alone separates (Cover, 1965).
            if 2 * len(model.data.Xt) <= design.n_obs and model.fit().is_exact:
                names.append(term.name)
    return names


def build_exact_fit_finding(design: Design, names: list[str]) -> Finding:
    """Return the finding on the `names` from `find_exact_terms`."""
    subject = f"The term {join_names(names)}" if len(names) == 1 else f"Each of {join_names(names)}"
    detail = (
        "Leave out any term that is computed from the response, or that numbers rows sorted by it, and run "
        "the report again: the verdicts on the other terms depend on it."
    )
    return Finding(f"{subject} predicts {design.response} perfectly in these data.", detail)


def find_constant_terms(design: Design, candidates: set[str]) -> list[str]:
    """Return the `candidates` whose columns are all constant, and so repeat the intercept."""
    if not design.intercept:
        return []
    is_constant = design.X.min(axis=0) == design.X.max(axis=0)
    return [
        term.name
        for term in design.terms
        if term.name in candidates and is_constant[list(term.columns)].all()
    ]
