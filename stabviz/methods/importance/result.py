"""The result of `importance`: its tables, its printed finding and its charts."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.inputs.estimator_data import EstimatorData, convert_to_design
from stabviz.inputs.model import Design
from stabviz.methods.common.settings import Names, find_name_indices
from stabviz.methods.importance import report
from stabviz.results.base import DataIdentity, Result
from stabviz.results.content import Figure, MethodDescription
from stabviz.results.descriptions import format_resample_count
from stabviz.results.summary import Diagnostics, Summary
from stabviz.results.verdicts import (
    NO_BASELINE,
    PERCENT_FORMAT,
    VerdictColumn,
    build_verdict_cells,
    format_verdicts,
)
from stabviz.sklearn_adapter.fitting import try_call
from stabviz.utils.arrays import FloatArray
from stabviz.utils.formatting import format_count
from stabviz.utils.validation import check_choice
lazy from stabviz.charts.importance import build_importance_chart
lazy from stabviz.charts.ranks import build_rank_frequency_chart
lazy from stabviz.charts.spec import Chart
lazy from stabviz.charts.theme import assign_term_colors


@dataclass(frozen=True)
class ImportanceSettings:
    """The options with which `importance` ran.

    Attributes
    ----------
    estimator
        Its class's name, or those of a pipeline's steps.
    score
        The score whose decrease is the importance; None for a selector.
    redundant
        Whether the baseline was computed, from permuted copies of the variables.
    copies_added
        Whether the permuted copies were fitted together with the real variables, rather than separately.
    """

    estimator: str
    score: str | None
    redundant: bool
    copies_added: bool


@dataclass(frozen=True, eq=False, repr=False)
class ImportanceResult(Result):
    """How much an estimator relies on each variable. Made by `stabviz.importance`.

    Attributes
    ----------
    term_names, response
        The names of the variables and of the response.
    settings, diagnostics
        The options of the run, and its counts and warnings.
    """

    term_names: tuple[str, ...]
    response: str
    settings: ImportanceSettings
    diagnostics: Diagnostics
    # Shape (n_resamples, 2 + n_copies, n_terms). Along axis 1: the importance in the fit without permuted
    # copies, that in the fit with them, and that of each copy.
    _importances: FloatArray
    _column_counts: NDArray[np.intp]  # The number of columns of each term.
    _data: Design | EstimatorData
    report_question = "Which terms does the estimator rely on?"
    report_table_caption = "Importance of each term"

    @cached_property
    def fingerprint(self) -> str | None:
        """The `Design.fingerprint` of the same data; None if they form no `Design`, as with three classes."""
        data = self._data
        return (
            data.fingerprint
            if isinstance(data, Design)
            else try_call(lambda: convert_to_design(data).fingerprint).value
        )

    def table(self) -> pd.DataFrame:
        """Return each variable's importance, its percentiles and rank, and whether it exceeds the baseline.

        Returns
        -------
        DataFrame
            ``importance`` is the mean over half-samples, with standard error ``mc_error``; ``lower`` and
            ``upper`` are the 5th and 95th percentiles of single half-samples. For a selector they bound
            the frequency's Monte Carlo error instead. ``mean_rank`` and ``sd_rank`` describe the rank in
            each half-sample, where the highest is the strongest. ``above_baseline`` says whether
            ``judged_importance``, from the fits with shuffled copies, exceeds ``baseline_upper``, as about
            5% of noise variables would; ``borderline`` marks a difference within two Monte Carlo errors.
        """
        importances = self._importances[:, 0]
        ranks = self._compute_ranks()
        mean = importances.mean(axis=0)
        mc_error = _compute_standard_error(importances)
        lower, upper = np.quantile(importances, [0.05, 0.95], axis=0)
        if self.settings.score is None:
            lower, upper = _compute_wilson_interval(mean, len(importances))
        judged = mean
        baseline_upper = np.full_like(mean, np.nan)
        is_borderline = np.zeros(len(mean), bool)
        if self.settings.redundant:
            judged = self._importances[:, 1].mean(axis=0)
            baseline_upper = self._compute_baseline_limits()
            is_borderline = np.abs(judged - baseline_upper) < 2 * _compute_standard_error(
                self._importances[:, 1]
            )
        columns = {
            "term": pd.array(self.term_names, dtype="str"),
            "importance": mean,
            "lower": lower,
            "upper": upper,
            "mc_error": mc_error,
            "mean_rank": ranks.mean(axis=0),
            "sd_rank": ranks.std(axis=0),
            "baseline_upper": baseline_upper,
            "above_baseline": pd.arrays.BooleanArray(
                (judged > baseline_upper) & (mean > 0), np.isnan(baseline_upper)
            ),
            "borderline": is_borderline & (mean > 0),
            "judged_importance": judged,
        }
        return pd.DataFrame(columns)

    def resamples(self) -> pd.DataFrame:
        """Return each variable's importance and rank in every half-sample that did not fail."""
        importances = self._importances[:, 0]
        columns = {
            "resample": np.repeat(np.arange(len(importances)), importances.shape[1]),
            "term": self.term_names * len(importances),
            "importance": importances.ravel(),
            "rank": self._compute_ranks().ravel(),
        }
        return pd.DataFrame(columns)

    def baseline(self) -> pd.DataFrame:
        """Return, in one row, the 5th, 50th and 95th percentiles of the shuffled copies' importances."""
        if not self.settings.redundant:
            raise ValueError(NO_BASELINE)
        copies = self._importances[:, 2:].mean(axis=0)
        return pd.DataFrame(
            [
                {
                    "lower": -_compute_upper_limit(-copies),
                    "median": np.median(copies),
                    "upper": _compute_upper_limit(copies),
                }
            ]
        )

    def plot(self, kind: str = "importance", highlight: Names = None) -> Chart:
        """Draw each variable's ``"importance"`` and the baseline, or the distribution of its ``"ranks"``."""
        kind = check_choice("kind", kind, ("importance", "ranks"))
        table = self.table()
        highlighted = [
            self.term_names[index] for index in find_name_indices("highlight", highlight, self.term_names)
        ]
        ranked_terms = table.sort_values("importance", ascending=False, kind="stable")["term"].tolist()
        colors = assign_term_colors(self.term_names, ranked_terms, highlighted)
        notes = [self._describe_analysis()]
        if kind == "ranks":
            return build_rank_frequency_chart(
                table, self.resamples(), colors=colors, notes=notes, highlight=highlighted
            )
        return build_importance_chart(
            table, self.settings.score, colors=colors, notes=notes, highlight=highlighted
        )

    @property
    def method_name(self) -> str:
        return "Importance"

    @property
    def data_identity(self) -> DataIdentity:
        return self

    def get_design(self) -> None:
        return None

    def get_settings(self) -> dict[str, object]:
        return asdict(self.settings)

    def build_verdict_columns(self) -> list[VerdictColumn]:
        table = self.table()
        number_format = PERCENT_FORMAT
        if self.settings.score is not None:
            number_format = ".3f" if table["importance"].abs().max() < 1 else ".3g"
        cells = build_verdict_cells(table, "importance", force_in=())
        return [VerdictColumn(self.method_name, "", cells, number_format, judged_mark="")]

    def build_figures(self) -> list[Figure]:
        return [Figure(self.plot(), report.build_caption(self.settings.score, self.settings.redundant))]

    def describe_method(self) -> MethodDescription:
        settings = self.settings
        text = report.describe_procedure(settings.estimator, settings.score, self.diagnostics.n_resamples)
        return MethodDescription(text, force_in=(), uses_baseline=settings.redundant)

    def _compute_ranks(self) -> FloatArray:
        """Return the ranks in each half-sample, shape (n_resamples, n_terms); 1 is the least important."""
        return pd.DataFrame(self._importances[:, 0]).rank(axis=1).to_numpy()

    def _compute_baseline_limits(self) -> FloatArray:
        """Return the 95th percentile of each variable's null distribution, shape (n_terms,).

        Some null variables, such as a factor with many levels, have larger importances by chance, and also
        a larger variance between half-samples. So a predictor's copies are divided by their standard
        deviations before pooling. A selector keeps a variable if it keeps any of its columns, so a variable
        with several columns is compared with a higher quantile of the copies.
        """
        copies = self._importances[:, 2:]
        if self.settings.score is None:
            frequencies = copies.mean(axis=0)
            widths, width_index = np.unique(self._column_counts, return_inverse=True)
            limits = np.array(
                [_compute_selector_limit(frequencies, self._column_counts, width) for width in widths]
            )
            return limits[width_index]
        variances = copies.var(axis=0).mean(axis=0)
        scale = np.ones(len(self.term_names))
        if variances.any():
            scale = np.sqrt(np.maximum(variances, np.median(variances[variances > 0])))
        return scale * max(_compute_upper_limit(copies.mean(axis=0) / scale), 0.0)

    def _describe_analysis(self) -> str:
        """Return a sentence with the estimator, the response, and the counts of rows and half-samples."""
        diagnostics = self.diagnostics
        dropped = f", {format_count(diagnostics.n_dropped, 'row')} dropped" if diagnostics.n_dropped else ""
        return (
            f"{self.settings.estimator} "
            f"of {self.response}: {format_count(diagnostics.n_obs, 'observation')}{dropped}, "
            f"{format_resample_count(diagnostics, 'half-sample')}."
        )

    def build_summary(self) -> Summary:
        table = self.table().sort_values("importance", ascending=False, kind="stable", ignore_index=True)
        score = self.settings.score
        number_format = ".0%" if score is None else ".3f" if table["importance"].abs().max() < 100 else ",.0f"
        sentence, marked_values = format_verdicts(
            table, value_column="importance", number_format=number_format
        )
        cells = {"term": table["term"], "selected" if score is None else "importance": marked_values}
        if score is not None:
            for title, column in (("5%", "lower"), ("95%", "upper")):
                cells[title] = table[column].map(f"{{:{number_format}}}".format)
        notes = (
            [] if score is None else [f"Importance is the fall in held-out {score} when a term is shuffled."]
        )
        if self.settings.redundant:
            baseline_upper = self.baseline()["upper"][0]
            notes.append(
                f"* above noise, ~ borderline. Shuffled copies reach up to {baseline_upper:{number_format}}."
            )
        if self.settings.redundant and not self.settings.copies_added:
            notes.append(
                "The estimator picks its own columns, so the copies were fitted alone: a stricter test."
            )
        return Summary(
            title="Selection frequency" if score is None else "Permutation importance",
            description=[self._describe_analysis()],
            findings=[sentence] if self.settings.redundant else [],
            table=pd.DataFrame(cells),
            notes=[*notes, *self.diagnostics.notes()],
        )


def _compute_standard_error(values: FloatArray) -> FloatArray:
    """Return the standard error of the mean of each column of `values`."""
    return values.std(axis=0) / math.sqrt(max(len(values) - 1, 1))


def _compute_upper_limit(copies: FloatArray) -> float:
    """Return the order statistic of `copies` that a new copy exceeds with probability at most 5%."""
    return float(np.sort(copies, axis=None)[-((copies.size + 1) // 20)])


def _compute_selector_limit(frequencies: FloatArray, widths: NDArray[np.intp], width: int) -> float:
    """Return the frequency that a null variable of `width` columns exceeds with probability at most 5%.

    Only copies of at most `width` columns are pooled, unless they are too few for a 5% limit.

    Parameters
    ----------
    frequencies : float array, shape (n_copies, n_terms)
        The selection frequency of each permuted copy.
    widths : int array, shape (n_terms,)
        The number of columns of each term.
    """
    is_pooled = widths <= width
    if len(frequencies) * widths[is_pooled].sum() < 19 * width:
        is_pooled[:] = True
    pool = np.sort(frequencies[:, is_pooled], axis=None)
    n_columns = len(frequencies) * int(widths[is_pooled].sum())
    return float(pool[-max(min(n_columns // width + 1, len(pool) + 1) // 20, 1)])


def _compute_wilson_interval(proportion: FloatArray, n_trials: int) -> FloatArray:
    """Return the lower and upper limits of Wilson's 90% score interval, shape (2, len(proportion))."""
    correction = 1.645**2 / n_trials
    half_width = np.sqrt(correction * proportion * (1 - proportion) + correction**2 / 4)
    limits = (proportion + correction / 2 + np.array([-half_width, half_width])) / (1 + correction)
    return np.clip(limits, 0, 1)
