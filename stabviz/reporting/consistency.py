"""Whether results come from the same data and model, and which of their terms correspond."""

from collections.abc import Sequence

from stabviz.inputs.estimator_data import is_from_pipeline
from stabviz.inputs.fingerprint import compute_fingerprint
from stabviz.inputs.model import Design
from stabviz.methods.common.settings import normalize_term_name
from stabviz.results.base import Result
from stabviz.utils.formatting import format_names

_REMEDY = "Make one stabviz.design(...) and give it to every analysis."


def list_designs(results: Sequence[Result]) -> list[Design]:
    """Return the design of each result that has one."""
    return [design for result in results if (design := result.get_design()) is not None]


def check_same_data(results: Sequence[Result]) -> list[list[int]]:
    """Return, for each result, its index of each of the first result's terms.

    Raises a ValueError if the results do not all come from the same data.
    """
    orders = []
    for number, result in enumerate(results, 1):
        order = _match_terms(results[0].data_identity.term_names, result.data_identity.term_names)
        difference = _describe_data_difference(results[0], result, order, number)
        if difference or order is None:
            raise ValueError(f"Results 1 and {number} come from different data: {difference}. {_REMEDY}")
        orders.append(order)
    return orders


def describe_model_differences(results: Sequence[Result], names: Sequence[str]) -> list[str]:
    """Return sentences on results that have the same data, but different families or clusters."""
    designs = {
        name: design
        for name, result in zip(names, results, strict=True)
        if (design := result.get_design()) is not None
    }
    sentences = []
    if len({design.family.label for design in designs.values()}) > 1:
        models = "; ".join(f"{name}: {design.family.label}" for name, design in designs.items())
        sentences.append(f"The analyses fit different models. {models}.")
    unclustered = [name for name, design in designs.items() if design.clusters is None]
    if 0 < len(unclustered) < len(designs):
        sentences.append(
            f"Some analyses ignore the clusters, and so may overstate the evidence: {', '.join(unclustered)}."
        )
    return sentences


def _describe_data_difference(
    first: Result, other: Result, order: list[int] | None, number: int
) -> str | None:
    """Return a clause on how the data of `other`, result `number`, differ from those of `first`, or None."""
    expected = first.data_identity
    actual = other.data_identity
    if actual is expected:
        return None
    same_fingerprint = expected.fingerprint == actual.fingerprint
    same_count = first.diagnostics.n_obs == other.diagnostics.n_obs
    if not same_count and (not same_fingerprint or expected.fingerprint is None):
        return f"they have {first.diagnostics.n_obs:,} and {other.diagnostics.n_obs:,} observations"
    if order is None:
        return f"only one of them has {format_names(sorted({*expected.term_names} ^ {*actual.term_names}))}"
    designs = list_designs([first, other])
    if not same_fingerprint:
        # Splines or imputation hide whether the columns before and after a pipeline are of the same data.
        if len(designs) == 1 and is_from_pipeline(designs[0]):
            raise ValueError(
                f"Results 1 and {number} cannot be shown to share their data: one holds a pipeline's "
                "transformed columns, and the importance result holds other values. Make design = "
                "stabviz.design(pipeline, X, y), give it to every analysis, and call "
                "stabviz.importance(pipeline[-1], design)."
            )
        return "the values, the weights or the order of their rows differ"
    if expected.fingerprint is None and expected.response != actual.response:
        return f"their responses are {expected.response!r} and {actual.response!r}"
    if len(designs) == 2:
        # The fingerprint ignores names, and x0 of one array may be x1 of another.
        for index, other_index in enumerate(order):
            if _hash_term(designs[0], index) != _hash_term(designs[1], other_index):
                return f"{expected.term_names[index]!r} is not the same column in both"
    return None


def _match_terms(names: Sequence[str], other_names: Sequence[str]) -> list[int] | None:
    """Return the index in `other_names` of each of `names`, or None if they are not the same terms."""
    for normalize in (str, normalize_term_name):
        indices = {normalize(name): index for index, name in enumerate(other_names)}
        if len(indices) == len(names) == len(other_names) and indices.keys() == set(map(normalize, names)):
            return [indices[normalize(name)] for name in names]
    return None


def _hash_term(design: Design, index: int) -> str:
    term = design.terms[index]
    return compute_fingerprint(
        [(design.X[:, term.columns.start : term.columns.stop], bool(term.parents))], []
    )
