"""`Result`: the interface through which `agreement` and `report` read every analysis."""

from abc import abstractmethod
from typing import ClassVar, Protocol

from stabviz.inputs.model import Design
from stabviz.results.content import Figure, Finding, MethodDescription, Table
from stabviz.results.summary import Diagnostics, Printable
from stabviz.results.verdicts import VerdictColumn


class DataIdentity(Protocol):
    """What tells whether two results come from the same data. A `Design` is one."""

    @property
    def response(self) -> str:
        """The name of the response."""

    @property
    def term_names(self) -> tuple[str, ...]:
        """The names of the terms, in order."""

    @property
    def fingerprint(self) -> str | None:
        """The `Design.fingerprint` of the data; None if no `Design` can represent them."""


class Result(Printable):
    """The result of one analysis. A subclass that implements the abstract members can be reported.

    Attributes
    ----------
    diagnostics
        How the analysis ran.
    report_question
        The question that the analysis answers, under its heading in a report.
    report_table_caption
        The caption that a report gives the table of `build_summary`.
    has_verdicts
        Whether the analysis judges terms, and so takes part in `agreement`.
    """

    diagnostics: Diagnostics
    report_question: ClassVar[str]
    report_table_caption: ClassVar[str]
    has_verdicts: ClassVar[bool] = True

    @property
    @abstractmethod
    def method_name(self) -> str:
        """The short name of the method, which heads its columns in `agreement`."""

    @property
    def report_title(self) -> str:
        """The heading of the result's section in a report."""
        return self.method_name

    @property
    @abstractmethod
    def data_identity(self) -> DataIdentity:
        """The response, terms and fingerprint of the analysed data."""

    @abstractmethod
    def get_design(self) -> Design | None:
        """Return the regression that was analysed, or None if the analysis assumes no regression model."""

    def get_settings(self) -> dict[str, object]:
        """Return the keywords that the analysis ran with, by name."""
        return {}

    def get_seed(self) -> int | None:
        """Return the seed that repeats the analysis, or None if it takes no seed."""
        return self.diagnostics.seed

    def get_cautions(self) -> tuple[str, ...]:
        """Return the problems of this run that a reader of its findings must know."""
        return self.diagnostics.warnings

    def get_inclusion_resample_count(self) -> int | None:
        """Return the number of resamples, if inclusion probabilities are fractions of it; else None."""
        return None

    @abstractmethod
    def build_verdict_columns(self) -> list[VerdictColumn]:
        """Return the verdicts at each named penalty, with a row for each term of `data_identity`."""

    def build_model_findings(self) -> list[Finding]:
        """Return findings on sets of terms. A report opens with those of the first result that has any."""
        return []

    def build_prediction_findings(self) -> list[Finding]:
        """Return findings on predictive performance. A report opens with those of every result."""
        return []

    def build_figures(self) -> list[Figure]:
        """Return the charts of the result's section in a report."""
        return []

    def build_tables(self) -> list[Table]:
        """Return the tables that follow the table of `build_summary` in a report."""
        return []

    @abstractmethod
    def describe_method(self) -> MethodDescription:
        """Return the result's part of a report's methods paragraph."""


class DesignResult(Result):
    """The result of an analysis of one `Design`."""

    design: Design

    @property
    def data_identity(self) -> DataIdentity:
        return self.design

    def get_design(self) -> Design:
        return self.design
