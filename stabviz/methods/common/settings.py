"""Validate and resolve the keyword arguments common to all methods."""

import math
from collections.abc import Iterable, Sequence

from stabviz.exceptions import UnsupportedModelError
from stabviz.inputs.limits import check_search_width
from stabviz.inputs.model import Design
from stabviz.inputs.rank import check_independent
from stabviz.utils.formatting import suggest_names
from stabviz.utils.validation import check_count, is_number

type Names = str | int | Iterable[str | int] | None
type Penalty = float | str


def find_term_indices(argument: str, names: Names, design: Design) -> tuple[int, ...]:
    """Return the indices of one term or several, in the design's order."""
    return find_name_indices(argument, names, design.term_names)


def find_name_indices(
    argument: str, names: Names, known: Sequence[str], kind: str = "a term of the model"
) -> tuple[int, ...]:
    """Return the sorted indices in `known` of one name or several.

    A name with no exact match is matched by `normalize_term_name`, unless that makes `known` ambiguous.
    `argument` (the keyword's name) and `kind` appear in the error for an unknown name.
    """
    if names is None:
        return ()
    if isinstance(names, str) or not isinstance(names, Iterable):
        names = [names]
    index_by_name = {name: index for index, name in enumerate(known)}
    index_by_normalized_name = {normalize_term_name(name): index for name, index in index_by_name.items()}
    if len(index_by_normalized_name) < len(index_by_name):
        index_by_normalized_name = {}
    indices = set()
    for name in map(str, names):
        index = index_by_name.get(name, index_by_normalized_name.get(normalize_term_name(name)))
        if index is None:
            raise ValueError(f"{argument} names {name!r}, which is not {kind}. {suggest_names(name, known)}")
        indices.add(index)
    return tuple(sorted(indices))


def normalize_term_name(name: str) -> tuple[str, ...]:
    """Return a key that ignores spacing, ``C()`` and factor order, which differ between formula engines."""
    factors = name.replace(" ", "").replace("^", "**").split(":")
    return tuple(
        sorted(
            factor[2:-1] if factor.startswith("C(") and factor.endswith(")") else factor for factor in factors
        )
    )


def resolve_forced_terms(force_in: Names, design: Design, hierarchy: bool = True) -> tuple[int, ...]:
    """Return the indices of the terms that every model keeps: those named, and their parents."""
    named_indices = find_term_indices("force_in", force_in, design)
    parents = [parent for index in named_indices for parent in design.terms[index].parents if hierarchy]
    return tuple(sorted({*named_indices, *parents}))


def compute_term_orders(design: Design) -> dict[int, int]:
    """Return each term's order by term index: 1 without parents, else one above its highest parent's."""
    order: dict[int, int] = {}
    for index in sorted(range(len(design.terms)), key=lambda index: len(design.terms[index].parents)):
        order[index] = 1 + max((order[parent] for parent in design.terms[index].parents), default=0)
    return order


def group_parents_by_order(design: Design, forced: tuple[int, ...]) -> list[tuple[tuple[int, ...], set[int]]]:
    """Return, for each order that has free parents, those parents and the free terms of higher orders."""
    order = compute_term_orders(design)
    parents = sorted({parent for term in design.terms for parent in term.parents} - set(forced))
    return [
        (
            tuple(parent for parent in parents if order[parent] == level),
            {index for index in order if order[index] > level and index not in forced},
        )
        for level in sorted({order[parent] for parent in parents})
    ]


def check_searchable(design: Design, forced: tuple[int, ...], max_size: int | None) -> int | None:
    """Check that models of up to `max_size` coefficients can be compared, and return `max_size`."""
    full_size = design.intercept + len(design.columns)
    check_search_width(full_size)
    fixed_size = design.intercept + sum(len(design.terms[index].columns) for index in forced)
    if max_size is not None:
        max_size = check_count("max_size", max_size)
        if max_size < fixed_size:
            raise ValueError(
                f"max_size is {max_size}, but the intercept and the terms of force_in already have "
                f"{fixed_size} coefficients. Raise max_size or force fewer terms."
            )
    if (largest_size := min(full_size, max_size or full_size)) >= design.n_obs:
        raise UnsupportedModelError(
            f"The largest model has {largest_size:,} coefficients and there are {design.n_obs:,} "
            "observations, so it would fit perfectly. Set max_size to limit the search "
            f"(to {max(design.n_obs // 4, 1)}, for example), or use stabviz.bootstrap_lasso."
        )
    check_independent(design)
    return max_size


def check_unclustered(method: str, design: Design) -> None:
    """Raise if `design` has clusters, because the likelihood that `method` uses assumes independent rows."""
    if design.clusters is not None:
        raise UnsupportedModelError(
            f"{method} assumes independent rows, and this fit has clusters, so it would favour noise. "
            "Use stabviz.vis or stabviz.bootstrap_lasso, which resample whole clusters."
        )


def parse_penalty(penalty: object, named_penalties: dict[str, float]) -> float:
    """Return the numeric value of `penalty`, which is a non-negative number or a key of `named_penalties`."""
    if isinstance(penalty, str) and penalty.lower() in named_penalties:
        return named_penalties[penalty.lower()]
    if is_number(penalty) and penalty >= 0:
        return float(penalty)
    raise ValueError(
        f"penalty must be {', '.join(map(repr, named_penalties))} or a number >= 0; got {penalty!r}."
    )


def compute_criterion_penalties(n_obs: int) -> dict[str, float]:
    """Return the penalties of AIC and BIC."""
    return {"aic": 2.0, "bic": math.log(n_obs)}
