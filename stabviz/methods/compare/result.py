"""The result of `compare`: scores by fold, paired differences, the printed finding and the charts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

from stabviz.charts.comparison import build_comparison_chart, choose_number_format
from stabviz.charts.spec import Chart
from stabviz.fitting.metrics import METRICS, get_metric_names
from stabviz.inputs.model import Design
from stabviz.methods.common.settings import Names, find_name_indices
from stabviz.methods.compare import report
from stabviz.results.base import DesignResult
from stabviz.results.content import Figure, Finding, MethodDescription
from stabviz.results.descriptions import describe_design
from stabviz.results.disclosure import pool_small_folds
from stabviz.results.summary import Diagnostics, Summary
from stabviz.results.verdicts import VerdictColumn
from stabviz.utils.arrays import FloatArray, IndexArray
from stabviz.utils.formatting import format_terms
from stabviz.utils.validation import check_choice


@dataclass(frozen=True, eq=False, repr=False)
class CompareResult(DesignResult):
    """How well each candidate predicts held-out rows. Made by `stabviz.compare`.

    Attributes
    ----------
    design, candidates
        The analysed design, and the names of the candidates.
    diagnostics
        ``n_resamples`` counts the folds, and ``n_failed`` the fits that raised an error.
    scheme
        A description of the cross-validation scheme.
    """

    design: Design
    candidates: tuple[str, ...]
    diagnostics: Diagnostics
    scheme: str
    _scores: FloatArray  # Shape (n_folds, n_candidates, n_metrics).
    _n_terms: FloatArray  # Shape (n_folds, n_candidates).
    _is_failed: NDArray[np.bool_]  # Shape (n_folds, n_candidates).
    _held_out_ratio: float  # The mean ratio of held-out to training observations.
    _is_leave_one_out: bool
    _held_out_rows: tuple[IndexArray, ...]  # For each fold, the rows that `pool_small_folds` needs.
    report_question = "Which method best predicts rows that it has not seen?"
    report_table_caption = "Mean scores over folds"
    has_verdicts = False

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the scores. The first ranks the candidates."""
        return get_metric_names(self.design.family)

    @property
    def best(self) -> str | None:
        """The candidate with the best mean on the first metric; None if none was scored in every fold."""
        first = self.summary(self.metrics[0]).iloc[0]
        return first["candidate"] if np.isfinite(first["value"]) else None

    def scores(self) -> pd.DataFrame:
        """Return the ``value`` of each candidate, fold and metric.

        It is missing where the fit failed, and for an R² or AUC on held-out rows that all have one response.
        """
        levels = {"candidate": self.candidates, "fold": range(len(self._scores)), "metric": self.metrics}
        index = pd.MultiIndex.from_product(list(levels.values()), names=list(levels))
        return index.to_frame(index=False).assign(value=self._scores.transpose(1, 0, 2).ravel())

    def summary(self, metric: str | None = None) -> pd.DataFrame:
        """Return each candidate's mean score and its paired difference from the best, best first.

        Parameters
        ----------
        metric
            One of `metrics`. By default, each in turn.

        Returns
        -------
        DataFrame
            ``value`` is the mean over folds, with ``std_error``. ``difference`` is the value minus the best
            candidate's, with 95% limits ``lower`` and ``upper`` from the differences fold by fold;
            ``clearly_worse`` says that those exclude zero. Folds share training rows, so variances are
            multiplied by ``1 / folds + held out / training`` (Nadeau and Bengio, 2003). ``n_terms`` is the
            mean number selected. A candidate with ``n_failed`` above zero has no mean and is not ranked.
        """
        if metric is None:
            return pd.concat([self.summary(name) for name in self.metrics], ignore_index=True)
        metric = check_choice("metric", metric, self.metrics)
        values = self._build_fold_table(metric)
        sign = -1 if METRICS[metric].higher_is_better else 1
        mean = values.mean(skipna=False)
        order = (sign * mean).sort_values(kind="stable").index
        differences = values.sub(values[order[0]], axis=0)
        standard_error_factor = np.sqrt(1 / max(len(values), 1) + self._held_out_ratio)
        with np.errstate(invalid="ignore"):  # An impossible prediction has an infinite deviance.
            mean_difference = differences.mean(skipna=False)
            standard_deviation = values.std(skipna=False)
            half_width = (
                stdtrit(len(values) - 1, 0.975) * standard_error_factor * differences.std(skipna=False)
            )
        columns = {
            "candidate": self.candidates,
            "metric": metric,
            "value": mean,
            "std_error": standard_error_factor * standard_deviation,
            "difference": mean_difference,
            "lower": mean_difference - half_width,
            "upper": mean_difference + half_width,
            "clearly_worse": (mean_difference.abs() > half_width)
            .astype("boolean")
            .mask(half_width.isna())
            .mask(np.isinf(mean_difference), True),
            "n_terms": self._n_terms.mean(axis=0),
            "n_failed": self._is_failed.sum(axis=0),
        }
        return pd.DataFrame(columns).loc[order].reset_index(drop=True)

    def plot(self, kind: str = "differences", highlight: Names = None, *, metric: str | None = None) -> Chart:
        """Draw the paired ``"differences"`` from the best candidate, or the ``"scores"`` themselves."""
        kind = check_choice("kind", kind, ("differences", "scores"))
        metric = self.metrics[0] if metric is None else check_choice("metric", metric, self.metrics)
        highlighted = [
            self.candidates[index]
            for index in find_name_indices("highlight", highlight, self.candidates, "a candidate")
        ]
        fold_table, pooling_notes = pool_small_folds(self._build_fold_table(metric), self._held_out_rows)
        return build_comparison_chart(
            self.summary(metric),
            fold_table.set_axis(self.candidates, axis=1),
            METRICS[metric].title,
            higher_is_better=METRICS[metric].higher_is_better,
            paired=kind == "differences",
            notes=[describe_design(self.design)[0], f"{self.scheme}.", *pooling_notes],
            highlight=highlighted,
        )

    @property
    def method_name(self) -> str:
        return "Prediction"

    def build_verdict_columns(self) -> list[VerdictColumn]:
        return []

    def build_prediction_findings(self) -> list[Finding]:
        if self.best is None:
            return []
        return [report.build_best_candidate_finding(self.summary(self.metrics[0]))]

    def build_figures(self) -> list[Figure]:
        return [Figure(self.plot(), report.CAPTION)]

    def describe_method(self) -> MethodDescription:
        return MethodDescription(report.describe_procedure(self.candidates, self.scheme))

    def _build_fold_table(self, metric: str) -> pd.DataFrame:
        """Return a column for each candidate, without the folds on which the metric is not defined."""
        values = self._scores[..., self.metrics.index(metric)]
        if metric == "rmse" and self._is_leave_one_out:
            # One row's RMSE is its MAE. These values average to the RMSE of all rows, and vary as it does.
            pooled = np.maximum(np.sqrt(np.mean(values**2, axis=0)), 1e-300)
            values = (pooled + values**2 / pooled) / 2
        return pd.DataFrame(values)[~(np.isnan(values) & ~self._is_failed).any(axis=1)]

    def build_summary(self) -> Summary:
        ranked = self.summary(self.metrics[0])
        title = METRICS[self.metrics[0]].title
        cells = {"candidate": ranked["candidate"]}
        for metric in self.metrics:
            means = self.summary(metric).set_index("candidate")["value"]
            cells[METRICS[metric].title] = _format_numbers(
                ranked["candidate"].map(means), choose_number_format(means)
            )
        number_format = choose_number_format(ranked["value"])
        differences = _format_numbers(ranked["difference"], number_format)
        half_widths = _format_numbers(ranked["upper"] - ranked["difference"], number_format)
        has_interval = ranked["upper"].notna() & (ranked.index > 0)
        cells["behind best"] = ("+" + differences + " ± " + half_widths).where(has_interval, "")
        cells["terms"] = _format_numbers(ranked["n_terms"], ".1f")
        comparable = ranked["candidate"][1:][~ranked["clearly_worse"].fillna(True)[1:]]
        findings = [] if self.best is None else [f"Lowest {title}: {self.best}."]
        if ranked["clearly_worse"][1:].notna().any():
            findings.append(f"Not clearly worse: {format_terms(comparable)}.")
        return Summary(
            title="Held-out prediction",
            description=[*describe_design(self.design), f"{self.scheme}."],
            findings=findings,
            table=pd.DataFrame(cells),
            notes=[
                f"Differences in {title} are paired by fold, with 95% limits.",
                *self.diagnostics.notes(),
            ],
        )


def _format_numbers(values: pd.Series, number_format: str) -> pd.Series:
    """Return `values` as text, with an empty string for NaN."""
    return values.map(lambda value: "" if np.isnan(value) else format(value, number_format))
