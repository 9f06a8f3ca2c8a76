"""The last section of a report: a methods paragraph for a paper, its references, settings and versions."""

import platform
from collections.abc import Sequence
from importlib import metadata

import pandas as pd

from stabviz.inputs.model import Design
from stabviz.reporting.consistency import describe_model_differences, list_designs
from stabviz.reporting.sections import list_titles
from stabviz.results.base import Result
from stabviz.results.descriptions import join_names
from stabviz.utils.formatting import format_count
from stabviz.version import __version__

_LIBRARIES = ("numpy", "scipy", "pandas", "numba", "altair")
# These never change a result.
_EXECUTION_SETTINGS = ("n_jobs", "progress")


def format_versions() -> str:
    """Return the versions that the numbers and charts depend on."""
    libraries = [f"{name} {metadata.version(name)}" for name in _LIBRARIES]
    return ", ".join([f"stabviz {__version__}", f"Python {platform.python_version()}", *libraries])


def build_settings_table(results: Sequence[Result]) -> pd.DataFrame:
    """Return a row for each analysis, with its settings and seed."""
    rows = []
    for result, title in zip(results, list_titles(results), strict=True):
        settings = result.get_settings()
        if result.diagnostics.n_resamples:
            settings = {"n_resamples": result.diagnostics.n_resamples, **settings}
        keywords = [
            f"{name}={value!r}" for name, value in settings.items() if name not in _EXECUTION_SETTINGS
        ]
        seed = result.get_seed()
        seed_text = "" if seed is None else str(seed)
        rows.append({"analysis": title, "settings": ", ".join(keywords), "seed": seed_text})
    return pd.DataFrame(rows)


def build_methods_paragraph(results: Sequence[Result]) -> str:
    """Return a paragraph that describes what was run, for the methods section of a paper."""
    design = next(iter(list_designs(results)), None)
    methods = [result.describe_method() for result in results]
    subject = ""
    if design is not None:
        subject = (
            f" in the {design.family.label} model of {design.response} "
            f"({format_count(design.n_obs, 'observation')}, {format_count(len(design.terms), 'term')})"
        )
    sentences = [f"The stability of variable selection{subject} was assessed with stabviz {__version__}."]
    if design is not None:
        sentences += _describe_data(design)
    sentences += describe_model_differences(results, list_titles(results))
    sentences += [method.text for method in methods]
    forced_sets = [method.force_in for method in methods if method.force_in is not None]
    if any(forced_sets):
        scope = "Every model" if len(set(forced_sets)) == 1 else "In some analyses every model"
        forced_terms = dict.fromkeys(term for terms in forced_sets for term in terms)
        sentences.append(f"{scope} kept {join_names(forced_terms, 50)}.")
    has_parents = design is not None and any(term.parents for term in design.terms)
    if has_parents and any(method.uses_hierarchy for method in methods):
        sentences.append("In subsets, an interaction or power entered only with its lower-order terms.")
    if any(method.uses_baseline for method in methods):
        sentences.append(
            "A term was taken to stand above noise if it exceeded the level that about 5% of redundant "
            "variables, unrelated to the response, would exceed in the same analysis, with no adjustment for "
            "multiplicity; differences within two Monte Carlo errors were called borderline."
        )
    return " ".join(sentences)


def list_references(results: Sequence[Result]) -> list[str]:
    """Return the publications that the methods paragraph cites, ordered by citation."""
    references = {reference for result in results for reference in result.describe_method().references}
    return [reference.entry for reference in sorted(references)]


def _describe_data(design: Design) -> list[str]:
    """Return sentences on the dropped rows, weights, offset and intercept, where they are not the default."""
    dropped = format_count(design.n_dropped, "row")
    conditions = {
        f"The analysis left out {dropped} with missing values or zero weight.": design.n_dropped > 0,
        "The observations were weighted.": design.weights.min() < design.weights.max(),
        "Every model had an offset.": design.offset is not None,
        "No model had an intercept.": not design.intercept,
    }
    return [sentence for sentence, applies in conditions.items() if applies]
