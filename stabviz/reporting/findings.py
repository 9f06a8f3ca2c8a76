"""The findings that open a report. Each is derived from a table, and claims no more than the table shows."""

from collections.abc import Sequence

import pandas as pd

from stabviz.inputs.model import Design
from stabviz.reporting.agreement import AgreementResult
from stabviz.reporting.consistency import list_designs
from stabviz.reporting.degenerate_terms import build_exact_fit_finding, find_constant_terms, find_exact_terms
from stabviz.reporting.verdict_columns import (
    collect_probabilities,
    describe_abstentions,
    describe_multiplicity,
    has_votes,
    list_voting_methods,
)
from stabviz.results.base import Result
from stabviz.results.content import Finding
from stabviz.results.descriptions import MAX_LISTED_NAMES, describe_design, join_names

_MAX_NAMES_PER_VOTE_COUNT = 4
_ABSENCE_CAVEAT = "That is not proof of no effect: one may be small, or shared between correlated terms."
_EXACT_FIT_CAVEAT = "That is not proof of no effect: no term can improve on a perfect prediction."


def describe_data(results: Sequence[Result]) -> Sequence[str]:
    """Return the sentences that say what was analysed."""
    designs = list_designs(results)
    return describe_design(designs[0]) if designs else results[0].build_summary().description


def build_findings(results: Sequence[Result], agreement: AgreementResult | None) -> list[Finding]:
    """Return the findings on single terms, then on models, then on prediction."""
    findings = []
    if agreement is not None:
        design = next(iter(list_designs(results)), None)
        findings += _build_term_findings(agreement, design) + _build_parent_findings(results, agreement)
    findings += next(filter(None, (result.build_model_findings() for result in results)), [])
    for result in results:
        findings += result.build_prediction_findings()
    return findings


def _build_term_findings(agreement: AgreementResult, design: Design | None) -> list[Finding]:
    """Return a finding for each level of support that some term has."""
    table = agreement.table()
    findings = []
    exact_terms: list[str] = []
    constant_terms: list[str] = []
    if design is not None:
        exact_terms = find_exact_terms(design, set(table["term"][table["n_supporting"] > 0]))
        constant_terms = find_constant_terms(design, set(agreement.supported("none")))
        if exact_terms:
            findings.append(build_exact_fit_finding(design, exact_terms))
    groups = dict(list(table[~table["term"].isin(constant_terms)].groupby("support")))
    voting_columns = list(filter(has_votes, agreement.verdict_columns))
    n_checks = len(voting_columns)
    checks = {1: "the check", 2: "both checks"}.get(n_checks, f"all {n_checks} checks") + " charted below"
    if "all" in groups:
        if (groups["all"]["n_judging"] < n_checks).any():
            checks = "every check that was not made to keep it"
        findings += _build_unanimous_findings(agreement, pd.Index(groups["all"]["term"]), checks)
    elif table["n_supporting"].any():
        findings.append(Finding(f"No term passes {checks}."))
    elif not voting_columns:
        findings.append(Finding("No term was judged against noise."))
    elif all(column.is_indicator for column in voting_columns):
        findings.append(Finding("The fence selects no term that it judges.", _ABSENCE_CAVEAT))
    else:
        findings.append(Finding("No term stands clearly above noise.", _ABSENCE_CAVEAT))
    for support, claim in (("most", "Most checks support"), ("some", "The evidence is weak or mixed for")):
        if support in groups:
            rows = groups[support]
            findings.append(Finding(f"{claim} {join_names(rows['term'])}.", _describe_vote_counts(rows)))
    if "none" in groups and table["n_supporting"].any():
        terms = groups["none"]["term"]
        names = join_names(terms) if len(terms) <= MAX_LISTED_NAMES else f"the other {len(terms):,} terms"
        caveat = _EXACT_FIT_CAVEAT if exact_terms else _ABSENCE_CAVEAT
        findings.append(Finding(f"No check supports {names}.", caveat))
    if constant_terms:
        detail = "A term that is constant in the rows used has no effect that can be estimated."
        findings.append(Finding(f"The data say nothing about {join_names(constant_terms)}.", detail))
    if "not judged" in groups and voting_columns:
        findings.append(Finding(f"No check judges {join_names(groups['not judged']['term'])}."))
    if "forced" in groups:
        claim = f"Every model was made to keep {join_names(groups['forced']['term'])}."
        findings.append(Finding(claim, "Such terms are not judged, and the others are adjusted for them."))
    return findings


def _build_parent_findings(results: Sequence[Result], agreement: AgreementResult) -> list[Finding]:
    """Return a finding on the weakly supported parents of supported terms, if there are any.

    A parent is judged without its children, so its verdict does not apply to a model that has one of them.
    """
    terms = next((design.terms for design in list_designs(results)), ())
    supported = {*agreement.supported("all"), *agreement.supported("most")}
    weak = {*agreement.supported("some"), *agreement.supported("none")}
    pairs = [
        (terms[parent].name, term.name)
        for term in terms
        for parent in term.parents
        if term.name in supported and terms[parent].name in weak
    ]
    if not pairs:
        return []
    parents, children = (join_names(dict.fromkeys(names)) for names in zip(*pairs, strict=True))
    detail = f"A model with {children} needs the lower-order terms too, and those are judged on their own."
    return [Finding(f"Weak support is no reason to drop {parents}.", detail)]


def _build_unanimous_findings(agreement: AgreementResult, terms: pd.Index, checks: str) -> list[Finding]:
    """Return findings on the `terms` that every voting column supports; `checks` names those columns.

    Among many terms, a rarely selected one can exceed the baseline by chance, so those are listed apart.
    """
    columns = agreement.verdict_columns
    is_infrequent = (collect_probabilities(columns).loc[terms].min(axis=1) <= 0.5).to_numpy()
    is_uncertain = is_infrequent & bool(describe_multiplicity(columns))
    methods = list_voting_methods(columns)
    has_abstentions = bool(describe_abstentions(columns))
    if len(methods) == 1:
        subject = f"The only method with a vote ({methods[0]})" if has_abstentions else "The analysis"
    else:
        subject = "Every method with a vote" if has_abstentions else "Every method"
    findings = []
    if len(supported := terms[~is_uncertain]):
        detail = f"{'It' if len(supported) == 1 else 'Each'} passes {checks}."
        if (is_infrequent & ~is_uncertain).any():
            names = join_names(terms[is_infrequent])
            detail += f" In at least one, the inclusion probability is 50% or less for {names}."
        findings.append(Finding(f"{subject} supports {join_names(supported, 2 * MAX_LISTED_NAMES)}.", detail))
    if len(uncertain := terms[is_uncertain]):
        detail = (
            f"{'It' if len(uncertain) == 1 else 'Each'} passes {checks}, yet in at least one has an "
            "inclusion probability of 50% or less. Among so many terms, some pure noise does as well."
        )
        findings.append(Finding(f"The support for {join_names(uncertain)} could be chance.", detail))
    return findings


def _describe_vote_counts(rows: pd.DataFrame) -> str:
    """Return a sentence on how many checks support each of some `rows` of the agreement table."""
    clauses = []
    for (n_supporting, n_judging), group in rows.groupby(["n_supporting", "n_judging"], sort=False):
        is_only_group = len(group) == len(rows)
        is_singular = is_only_group or len(group) == 1
        if is_only_group:
            subject = "It" if len(group) == 1 else "Each"
        elif len(group) <= _MAX_NAMES_PER_VOTE_COUNT:
            subject = join_names(group["term"])
        else:
            subject = f"{len(group):,}"
        if n_supporting:
            predicate = f"{'passes' if is_singular else 'pass'} {n_supporting} of the {n_judging} checks"
        else:
            predicate = f"{'is' if is_singular else 'are'} borderline at best"
        clauses.append(f"{subject} {predicate}")
    # A term's name keeps its case, so it cannot start a sentence.
    prefix = "Of these, " if len(clauses) > 1 else ""
    return f"{prefix}{'; '.join(clauses)}."
