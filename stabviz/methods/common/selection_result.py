"""The base class of `vis` and `bootstrap_lasso` results: inclusion tables and baseline verdicts."""

from abc import abstractmethod
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from stabviz.exceptions import UnsupportedModelError
from stabviz.fitting.refit import refit
from stabviz.inference.coefficients import build_coefficient_table
from stabviz.inference.fixed_fit import fit_fixed_model
from stabviz.inference.inclusion import build_inclusion_table
from stabviz.inference.pairs import build_pair_table, find_substitute_pairs
from stabviz.inference.resample_fits import ResampleFits
from stabviz.inference.selection_record import BaselineComparison, SelectionRecord
from stabviz.inputs.model import Design
from stabviz.methods.common.settings import Names, Penalty, find_term_indices
from stabviz.resampling import Resampler, limit_blas_threads
from stabviz.results.base import DesignResult
from stabviz.results.content import Figure
from stabviz.results.descriptions import describe_forced_terms, format_failures
from stabviz.results.summary import Diagnostics, Terms, get_term_names
from stabviz.results.verdicts import (
    NO_BASELINE,
    VerdictColumn,
    build_verdict_cells,
    format_verdict_legend,
    format_verdicts,
)
from stabviz.utils.arrays import FloatArray
from stabviz.utils.formatting import format_count
from stabviz.utils.validation import check_flag
lazy from stabviz.charts.spec import Chart

_MAX_NAMED_PAIRS = 3


@dataclass(frozen=True)
class Settings:
    """The keywords that a resampling method ran with. `force_in` includes the parents."""

    force_in: Terms
    redundant: bool
    resampling: str
    n_resamples: int
    n_jobs: int | None
    progress: bool | None


@dataclass(frozen=True, eq=False, repr=False)
class SelectionResult(DesignResult):
    """Which terms a selection procedure keeps across resamples, along a range of penalties.

    Attributes
    ----------
    design, settings, diagnostics
        The data and terms, the keyword arguments, and the counts and warnings of the run.
    """

    design: Design
    settings: Settings
    diagnostics: Diagnostics
    _resampler: Resampler
    _PENALTY_NAMES: ClassVar[tuple[str, ...]]  # The named penalties, as they are printed.
    report_table_caption = "How often each term is selected"

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    @abstractmethod
    def selection_record(self) -> SelectionRecord:
        """The terms that each kept resample selects, by penalty."""

    @abstractmethod
    def resolve_penalty(self, penalty: Penalty | None) -> float:
        """Return the numeric value of a named or numeric `penalty`."""

    @abstractmethod
    def _build_penalty_grid(self) -> FloatArray:
        """Return the penalties of the whole curves, in ascending order."""

    @abstractmethod
    def _compute_baseline_band(self, penalties: FloatArray) -> FloatArray:
        """Return the lower, median and upper curves of the redundant variables."""

    @abstractmethod
    def _compare_with_baseline(
        self, penalties: FloatArray, probabilities: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """The method's `BaselineComparison`."""

    @abstractmethod
    def _fit_resamples(self, penalty: float) -> ResampleFits:
        """Fit the model that each kept resample selects."""

    def _compute_penalised_estimates(self, penalty: float) -> FloatArray | None:
        """Return the coefficients on the original data, if the method shrinks them."""
        return None

    @abstractmethod
    def selected(self, penalty: Penalty) -> Terms:
        """Return the terms selected on the original data."""

    @abstractmethod
    def models(self, penalty: Penalty | None = None, *, top: int | None = None) -> pd.DataFrame:
        """Return the selected models, with the fraction of resamples that select each."""

    @abstractmethod
    def plot(
        self, kind: str = "inclusion", highlight: Names = None, *, penalty: Penalty | None = None
    ) -> Chart:
        """Return an interactive Altair chart."""

    def inclusion(self, penalty: Penalty | None = None) -> pd.DataFrame:
        """Return each term's inclusion probability, and whether it stands above noise.

        Parameters
        ----------
        penalty
            A number or a named penalty. By default, the whole curves.

        Returns
        -------
        DataFrame
            ``probability`` is the fraction of resamples that select the term, with standard error
            ``mc_error``. ``above_baseline`` says whether ``judged_probability`` exceeds
            ``baseline_upper``, as about 5% of noise terms like this one would; ``borderline`` marks a
            difference within two Monte Carlo errors. ``judged_probability`` differs from ``probability``
            only for a parent of other terms: it comes from the same resamples without the higher orders.
            Verdicts are missing for forced terms and under ``redundant=False``.
        """
        penalties = self._resolve_penalties(penalty)
        return build_inclusion_table(
            self.design.term_names, self.selection_record, self.baseline_comparison, penalties
        )

    def baseline(self, penalty: Penalty | None = None) -> pd.DataFrame:
        """Return the 5th, 50th and 95th percentiles of the redundant variables' inclusion probabilities."""
        if not self.settings.redundant:
            raise ValueError(NO_BASELINE)
        penalties = self._resolve_penalties(penalty)
        lower, median, upper = self._compute_baseline_band(penalties)
        return pd.DataFrame({"penalty": penalties, "lower": lower, "median": median, "upper": upper})

    def coefficients(self, penalty: Penalty, exponentiate: bool = False) -> pd.DataFrame:
        """Return how far each coefficient moves when the selection is repeated. The intercept is left out.

        Parameters
        ----------
        penalty
            A number or a named penalty. For `vis`, 0 gives the plain weighted bootstrap of the full model.
        exponentiate
            Give the estimates and percentiles as odds or rate ratios. The other columns do not change.

        Returns
        -------
        DataFrame
            ``full`` and ``selected`` are the estimates of the full model and of `refit` on the original
            data, with standard errors of the fit's covariance type; missing where there is no finite
            estimate. The lasso's own estimate there is ``penalised``.

            The rest describe b, the estimate in each resample's own model: zero when not selected, and
            shrunk by the lasso. ``median``, ``lower`` and ``upper`` are its 50th, 2.5th and 97.5th
            percentiles, and ``p_positive`` its fraction above zero when selected. With g and s the full
            model's estimate and standard error and f the ``probability``, ``rmsd_ratio`` is
            ``sqrt(mean((b - g)²)) / s`` and ``conditional_bias`` is ``mean(b) / (g f) - 1``. Those two leave
            out the ``n_not_finite`` resamples in which b is infinite (separation) or the rows that identify
            it are absent.

        References
        ----------
        Heinze, Wallisch and Dunkler (2018), Variable selection: a review and recommendations for the
        practicing statistician.

        Examples
        --------
        >>> import stabviz
        >>> result = stabviz.vis("progression ~ .", stabviz.datasets.diabetes(), rng=1)
        >>> table = result.coefficients("bic").set_index("column")
        >>> table.loc["bmi", ["full", "selected"]].tolist()  # doctest: +ELLIPSIS
        [5.60..., 5.64...]
        """
        exponentiate = check_flag("exponentiate", exponentiate)
        fits = self.get_resample_fits(penalty)
        selected_terms = find_term_indices("terms", self.selected(fits.penalty), self.design)
        with limit_blas_threads():
            return build_coefficient_table(
                self.selection_record,
                fits,
                full_fit=self._full_fit,
                selected_fit=fit_fixed_model(self.design, selected_terms),
                penalised=self._compute_penalised_estimates(fits.penalty),
                exponentiate=exponentiate,
            )

    def pairs(self, penalty: Penalty) -> pd.DataFrame:
        """Return how often two terms are selected together. Past 1,000 terms, the most selected are kept.

        Returns
        -------
        DataFrame
            The fractions of resamples that select ``both`` and ``either`` (at least one) of ``first`` and
            ``second``, and the fraction ``expected`` for both under independence. ``association`` is the
            correlation of the two selections; ``correlation`` is that of the terms in the data (the first
            canonical one, for several columns). ``splits_vote`` marks substitutes: ``either`` is at least
            75% and 15 points above each term's own probability, and ``association`` is at most -0.3 and
            three Monte Carlo errors below zero; and the two together stand above noise.

        Examples
        --------
        >>> import stabviz
        >>> pairs = stabviz.vis("progression ~ .", stabviz.datasets.diabetes(), rng=1).pairs("bic")
        >>> pairs.nsmallest(1, "association")[["first", "second"]].values.tolist()
        [['tc', 'hdl']]
        """
        value = self.resolve_penalty(penalty)
        return build_pair_table(self.design, self.selection_record, self.baseline_comparison, value)

    def refit(self, penalty: Penalty | None = None, *, terms: Names = None) -> Any:
        """Return an unpenalised statsmodels fit of the terms selected on the original data.

        It has the same rows, weights, offset and covariance type as the analysis. **Its p-values and
        confidence intervals ignore the selection**, so they are too small and too narrow;
        `coefficients` shows by how much the estimates really move.

        Parameters
        ----------
        penalty
            A number or a named penalty.
        terms
            Fit exactly these terms instead. No penalty is needed then.

        Examples
        --------
        >>> import stabviz
        >>> result = stabviz.vis("progression ~ .", stabviz.datasets.diabetes(), rng=1)
        >>> list(result.refit("bic").params.index)
        ['Intercept', 'sex', 'bmi', 'bp', 'hdl', 'ltg']
        """
        design = self.design
        terms = self.selected(self.resolve_penalty(penalty)) if terms is None else terms
        term_indices = find_term_indices("terms", terms, design)
        size = design.intercept + sum(len(design.terms[index].columns) for index in term_indices)
        if size >= design.n_obs:
            with design.missing_rows.explain_errors():
                raise UnsupportedModelError(
                    f"That model has {size:,} coefficients for {design.n_obs:,} observations, so it cannot "
                    "be fitted without a penalty. Use a larger penalty or fewer terms."
                )
        return refit(design, get_term_names(design, term_indices))

    def _resolve_penalties(self, penalty: Penalty | None) -> FloatArray:
        """Return `penalty` as an array of length 1, or the whole grid if it is None."""
        return self._build_penalty_grid() if penalty is None else np.array([self.resolve_penalty(penalty)])

    @property
    def named_penalties(self) -> dict[str, float]:
        """The named penalties, which printed results and charts mark."""
        return {name: self.resolve_penalty(name) for name in self._PENALTY_NAMES}

    @property
    def _forced_indices(self) -> tuple[int, ...]:
        return find_term_indices("force_in", self.settings.force_in, self.design)

    @property
    def baseline_comparison(self) -> BaselineComparison | None:
        """The function that verdicts are based on; None under ``redundant=False``."""
        return self._compare_with_baseline if self.settings.redundant else None

    def get_resample_fits(self, penalty: Penalty) -> ResampleFits:
        """Return the fit of the model that each kept resample selects at `penalty`."""
        value = self.resolve_penalty(penalty)
        # Only the last penalty's fits are cached, since a table and its chart both need them.
        fits = vars(self).get("_last_fits")
        if fits is None or fits.penalty != value:
            fits = vars(self)["_last_fits"] = self._fit_resamples(value)
        return fits

    def find_substitutes(self, penalty: Penalty) -> pd.DataFrame:
        """Return the rows of `pairs` with ``splits_vote``, the strongest first, without ``correlation``."""
        value = self.resolve_penalty(penalty)
        return find_substitute_pairs(self.design, self.selection_record, self.baseline_comparison, value)

    def get_settings(self) -> dict[str, object]:
        return asdict(self.settings)

    def get_inclusion_resample_count(self) -> int:
        return self.diagnostics.n_resamples

    def build_verdict_columns(self) -> list[VerdictColumn]:
        forced = self.settings.force_in
        return [
            VerdictColumn(
                self.method_name, name, build_verdict_cells(self.inclusion(name), "probability", forced)
            )
            for name in self._PENALTY_NAMES
        ]

    def build_inclusion_figure(self, caption: str) -> Figure:
        """Return the inclusion chart, with `caption` and a sentence on any baseline."""
        if self.settings.redundant:
            # The band is for one independent column, and would misjudge a factor or a clustered term.
            caption += " The grey band is plain noise; a term is above noise if its bar passes its own tick."
        return Figure(self.plot(), caption)

    def describe_resampling(self) -> str:
        """Return `format_resamples`, with whether clusters were resampled and how many resamples failed."""
        clusters = "" if self.design.clusters is None else " of whole clusters"
        return self.format_resamples() + clusters + format_failures(self.diagnostics)

    @cached_property
    def _full_fit(self) -> tuple[FloatArray, FloatArray]:
        return fit_fixed_model(self.design, range(len(self.design.terms)))

    def format_resamples(self) -> str:
        """Return the number and kind of the resamples."""
        kind = {
            "exponential": "exponentially weighted resample",
            "bootstrap": "bootstrap resample",
            "halves": "half-sample",
            "given": "given resample",
        }[self.settings.resampling]
        return format_count(self.diagnostics.n_resamples, kind)

    def _build_findings(self) -> tuple[list[str], pd.DataFrame]:
        """Return the printed sentences and table for the named penalties, ranked by the last."""
        tables = {label: self.inclusion(label) for label in self._PENALTY_NAMES}
        is_forced = np.isin(self.design.term_names, self.settings.force_in)
        order = np.lexsort([*(-table["probability"] for table in tables.values()), is_forced])
        sentences: list[str] = []
        cells: dict[str, object] = {"term": np.array(self.design.term_names)[order]}
        for label, table in tables.items():
            sentence, cells[label] = format_verdicts(table.iloc[order], f" at {label}")
            if self.settings.redundant:
                sentences.append(sentence)
        sentences += self._describe_substitutes() + describe_forced_terms(self.settings.force_in)
        return sentences, pd.DataFrame(cells)

    def _describe_substitutes(self) -> list[str]:
        """Return a printed sentence for each named penalty at which some terms are substitutes."""
        sentences = []
        for label in self._PENALTY_NAMES:
            pairs = self.find_substitutes(label)
            phrases = [
                f"{pair.first} or {pair.second} ({'' if index else 'at least one in '}{pair.either:.0%})"
                for index, pair in enumerate(pairs.head(_MAX_NAMED_PAIRS).itertuples())
            ]
            n_omitted = len(pairs) - len(phrases)
            omitted = f" and {n_omitted:,} more in pairs()" if n_omitted else ""
            if phrases:
                sentences.append(f"Splitting the vote at {label}: {', '.join(phrases)}{omitted}.")
        return sentences

    def _build_legend(self) -> list[str]:
        """Return the note that explains the printed table."""
        if not self.settings.redundant:
            return []
        bands = {
            label: self._compute_baseline_band(self._resolve_penalties(label))[:, 0]
            for label in self._PENALTY_NAMES
        }
        baseline_levels = ", ".join(
            f"{band[1]:.0%} at {label} (up to {band[2]:.0%})" for label, band in bands.items()
        )
        return [format_verdict_legend(baseline_levels)]
