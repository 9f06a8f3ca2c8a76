"""`agreement`: the verdicts of several analyses, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stabviz.methods.common.settings import Names, find_name_indices
from stabviz.reporting.consistency import check_same_data, describe_model_differences, list_designs
from stabviz.reporting.verdict_columns import (
    VOTES,
    collect_field,
    deduplicate_names,
    describe_abstentions,
    describe_multiplicity,
    format_chart_cells,
    format_value,
    list_voting_methods,
)
from stabviz.results.base import Result
from stabviz.results.descriptions import describe_design
from stabviz.results.summary import Printable, Summary
from stabviz.results.verdicts import PARENT_MARK, VerdictColumn
from stabviz.utils.formatting import format_count, format_terms
from stabviz.utils.validation import check_choice
lazy from stabviz.charts.agreement import build_agreement_chart
lazy from stabviz.charts.spec import Chart

_SUPPORT_HEADINGS = {
    "all": "Supported by every method",
    "most": "Supported by most",
    "some": "Supported by some, or borderline",
    "none": "Supported by none",
    "not judged": "Not judged",
    "forced": "Forced into every model",
}
_MARKS = {"above noise": " *", "selected": " *", "borderline": " ~"}
_DEPENDENCE_NOTE = "The methods share one data set, so their agreement is not independent evidence."


def agreement(*results: Result | Sequence[Result]) -> AgreementResult:
    """Set the verdicts of several analyses of the same data side by side.

    A method supports a term that stands above that method's own noise baseline by more than Monte Carlo
    error. The fence has no baseline, and supports the terms that it selects. A result made with
    ``redundant=False``, or a fence that selects no model, has no vote.

    Parameters
    ----------
    *results
        From `vis` (read at AIC and BIC), `bootstrap_lasso` (at both cross-validated penalties), `bma`,
        `adaptive_fence`, `fence` or `importance`; or one list of them. They must have the same rows,
        response and terms.

    Returns
    -------
    AgreementResult

    Examples
    --------
    >>> import stabviz
    >>> model = stabviz.design("progression ~ .", stabviz.datasets.diabetes())
    >>> result = stabviz.agreement(stabviz.vis(model, rng=1), stabviz.bma(model))
    >>> sorted(result.supported("all"))
    ['bmi', 'bp', 'ltg', 'sex', 'tc']
    >>> chart = result.plot()
    """
    analyses = _check_results(results)
    orders = check_same_data(analyses)
    data = analyses[0].data_identity
    method_names = deduplicate_names([result.method_name for result in analyses])
    columns = [
        column._replace(method_name=name, cells=column.cells.iloc[order].set_axis(data.term_names))
        for result, name, order in zip(analyses, method_names, orders, strict=True)
        for column in result.build_verdict_columns()
    ]
    if designs := list_designs(analyses):
        description = describe_design(designs[0])
    else:
        description = [f"{format_count(len(data.term_names), 'term')} for {data.response}."]
    differences = describe_model_differences(analyses, method_names)
    return AgreementResult(tuple(columns), tuple(description), tuple(differences))


def _check_results(arguments: Sequence[object]) -> list[Result]:
    """Return the results that `arguments` give one by one or as one list, if all of them have verdicts."""
    if len(arguments) == 1 and isinstance(arguments[0], list | tuple):
        arguments = arguments[0]
    if not arguments:
        raise TypeError("agreement needs results, as in agreement(stabviz.vis(fit), stabviz.bma(fit)).")
    results = []
    for argument in arguments:
        if not (isinstance(argument, Result) and argument.has_verdicts):
            raise TypeError(
                "agreement takes the results of vis, bootstrap_lasso, bma, adaptive_fence, fence and "
                f"importance, as in agreement(stabviz.vis(fit)); got a {type(argument).__name__}."
            )
        results.append(argument)
    return results


@dataclass(frozen=True, eq=False, repr=False)
class AgreementResult(Printable):
    """Each term's verdict from each method. `stabviz.agreement` makes it."""

    verdict_columns: tuple[VerdictColumn, ...]
    _description: tuple[str, ...]
    _model_differences: tuple[str, ...]

    @property
    def methods(self) -> tuple[str, ...]:
        """The names of the methods, which head the columns of `table`."""
        return tuple(column.heading for column in self.verdict_columns)

    def table(self) -> pd.DataFrame:
        """Return a row for each term and a column for each method, the best supported term first.

        Returns
        -------
        DataFrame
            A method's column holds the inclusion probability, the importance, or for the fence 1 or 0.
            ``n_supporting`` of the ``n_judging`` methods support the term. ``support`` is ``"all"``,
            ``"most"`` (over half), ``"some"`` (fewer, or only borderline), ``"none"``, ``"not judged"`` or
            ``"forced"``. See `verdicts` for what each value had to exceed.
        """
        values = collect_field(self.verdict_columns, "value")
        verdicts = collect_field(self.verdict_columns, "verdict")
        votes = verdicts.apply(lambda column: column.map(VOTES)).astype(float)
        n_supporting = (votes == 1).sum(axis=1)
        n_judging = votes.count(axis=1)
        mean_vote = votes.mean(axis=1)
        conditions = {
            "forced": (verdicts == "forced").all(axis=1),
            "not judged": n_judging == 0,
            "all": n_supporting == n_judging,
            "most": 2 * n_supporting > n_judging,
            "some": mean_vote > 0,
        }
        support = np.select(list(conditions.values()), list(conditions), "none")
        support_index = pd.Index(list(_SUPPORT_HEADINGS)).get_indexer(support)
        mean_rank = values.rank().mean(axis=1)
        order = np.lexsort([-mean_rank, -mean_vote.fillna(0), support_index])
        table = values.assign(n_supporting=n_supporting, n_judging=n_judging, support=support)
        return table.iloc[order].rename_axis("term").reset_index()

    def verdicts(self) -> pd.DataFrame:
        """Return a row for each term and method, in the order of `table`.

        Returns
        -------
        DataFrame
            ``value`` is as in `table`. The ``verdict`` is ``"above noise"``, ``"borderline"`` or
            ``"within noise"``, from ``judged`` against ``baseline_upper``; for the fence ``"selected"`` or
            ``"left out"``; or else ``"forced"`` or ``"not judged"``. ``judged`` differs from ``value`` for
            a parent of other terms, and for `importance`.
        """
        cells = pd.concat({column.heading: column.cells for column in self.verdict_columns}).swaplevel()
        index = pd.MultiIndex.from_product([self.table()["term"], self.methods], names=["term", "method"])
        return cells.reindex(index).reset_index()

    def supported(self, support: str = "all") -> tuple[str, ...]:
        """Return the terms that have this ``support`` in `table`, the best supported first."""
        table = self.table()
        return tuple(table["term"][table["support"] == check_choice("support", support, _SUPPORT_HEADINGS)])

    def plot(self, kind: str = "agreement", highlight: Names = None) -> Chart:
        """Return an Altair chart of terms by methods. Blue across a whole row is agreement.

        Parameters
        ----------
        kind
            ``"agreement"``, the only kind.
        highlight
            A term, or several, to emphasise. They are shown even if they rank too low for the chart.
        """
        check_choice("kind", kind, ["agreement"])
        table = self.table()
        names = table["term"].tolist()
        highlighted = [names[index] for index in find_name_indices("highlight", highlight, names)]
        columns = self.verdict_columns
        cells = pd.concat(map(format_chart_cells, columns), ignore_index=True)
        headings = pd.DataFrame(
            [(column.heading, column.method_name, column.penalty_name) for column in columns],
            columns=["method", "name", "penalty"],
        )
        groups = pd.Series(table["support"].map(self._build_support_headings()).tolist(), names)
        notes = [self._description[0], *self._build_cautions()]
        if (cells["limit"] != "").any():
            notes.append("Bold: the term's own figure. Small: what pure noise reaches.")
        if cells["figure"].str.endswith(PARENT_MARK).any():
            notes.append(f"{PARENT_MARK} A parent of other terms, shown as it is judged: without them.")
        if any(not column.judged_mark and column.cells["baseline_upper"].count() for column in columns):
            notes.append("Importance is shown as it is judged: in the fits that hold shuffled copies.")
        title = "Agreement between methods" if headings["name"].nunique() > 1 else "Support for each term"
        return build_agreement_chart(cells, headings, groups, title=title, notes=notes, highlight=highlighted)

    def build_summary(self) -> Summary:
        table = self.table()
        headings = self._build_support_headings()
        groups = {support: table["term"][table["support"] == support] for support in headings}
        findings = [
            f"{headings[support]}: {format_terms(terms, empty='no term')}."
            for support, terms in groups.items()
            if len(terms) or (support == "all" and table["n_judging"].any())
        ]
        findings += self._build_cautions()
        cells = {"term": table["term"].tolist()}
        for column in self.verdict_columns:
            rows = column.cells.loc[table["term"]]
            cells[column.heading] = [
                format_value(column, value) + _MARKS.get(verdict, "  ")
                for value, verdict in zip(rows["value"], rows["verdict"], strict=True)
            ]
        notes = ["* above noise (for the fence, selected), ~ borderline."]
        if len(list_voting_methods(self.verdict_columns)) > 1:
            notes.append(_DEPENDENCE_NOTE)
        return Summary("Agreement", self._description, findings, pd.DataFrame(cells), notes)

    def _build_cautions(self) -> list[str]:
        columns = self.verdict_columns
        return [*self._model_differences, *describe_abstentions(columns), *describe_multiplicity(columns)]

    def _build_support_headings(self) -> dict[str, str]:
        """Return the heading of each level of support, worded to cover only the methods that have a vote."""
        headings = dict(_SUPPORT_HEADINGS)
        has_abstentions = bool(describe_abstentions(self.verdict_columns))
        if len(list_voting_methods(self.verdict_columns)) == 1:
            headings["all"] = "Supported by the only method with a vote" if has_abstentions else "Supported"
            headings["some"] = "Partly supported, or borderline"
            headings["none"] = "Not supported"
        elif has_abstentions:
            headings["all"] += " with a vote"
        return headings
