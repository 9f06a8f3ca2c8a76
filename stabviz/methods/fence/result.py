"""The results of `fence` and `adaptive_fence`."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.charts.text import format_truncated_list
from stabviz.exceptions import InconclusiveResultWarning, Message
from stabviz.fitting.refit import refit
from stabviz.inputs.model import Design
from stabviz.methods.common.settings import Names, find_term_indices
from stabviz.methods.fence import report
from stabviz.methods.fence.best_subsets import BestSubsets
from stabviz.methods.fence.curve import Peak, add_initial_peak, find_curve_peaks
from stabviz.methods.fence.engine import SimulationResult
from stabviz.results.base import DesignResult
from stabviz.results.content import Figure, MethodDescription
from stabviz.results.descriptions import (
    describe_design,
    describe_forced_terms,
    format_search,
)
from stabviz.results.summary import Diagnostics, Summary, Terms, get_term_names, list_model_terms
from stabviz.results.verdicts import VerdictColumn
from stabviz.utils.formatting import format_count, format_terms
from stabviz.utils.validation import check_choice
lazy from stabviz.charts.fence import build_fence_chart
lazy from stabviz.charts.spec import Chart
lazy from stabviz.methods.common.captions import build_subtitle, resolve_highlighted_terms

MIN_RISE = 0.1
_MAX_BIC_DIFFERENCE = 10


@dataclass(frozen=True)
class FenceSettings:
    """The keywords that a fence ran with. `force_in` includes the parents."""

    force_in: Terms
    max_size: int | None
    hierarchy: bool
    search: str
    best_only: bool = True


@dataclass(frozen=True, eq=False, repr=False)
class FenceResult(DesignResult):
    """The smallest model within a cutoff of the full one. `stabviz.fence` returns it.

    Attributes
    ----------
    design, settings, diagnostics
        The data and terms, the keyword arguments, and the counts and warnings of the run.
    cutoff
        The maximum decrease in log-likelihood from the full model to the selected model.
    """

    design: Design
    settings: FenceSettings
    diagnostics: Diagnostics
    cutoff: float | None
    _best_subsets: BestSubsets
    report_question = "Which is the smallest model within a given cutoff of the full one?"
    report_table_caption = "The best model of each size, and the cutoff from which it passes"

    @property
    def selected(self) -> Terms | None:
        """The terms of the model selected on the original data; None if no model is selected."""
        return (
            None
            if self._size_index is None
            else self._list_terms(self._best_subsets.inclusion_mask[self._size_index])
        )

    @property
    def best_by_bic(self) -> Terms:
        """The terms of the allowed model with the minimum BIC, as a fallback if no model is selected."""
        return self._list_terms(self._best_subsets.inclusion_mask[self._bic.argmin()])

    @property
    def _size_index(self) -> int | None:
        """The index of the selected model in `_best_subsets`, or None."""
        return None if self.cutoff is None else self._best_subsets.select_size_index(self.cutoff)

    @property
    def _bic(self) -> NDArray[np.float64]:
        return self._best_subsets.loss + math.log(self.diagnostics.n_obs) * self._best_subsets.size

    def _list_terms(self, inclusion_mask: NDArray[np.bool_]) -> Terms:
        return list_model_terms(self.design, inclusion_mask[None])[0]

    def subsets(self) -> pd.DataFrame:
        """Return the best model of each size on the original data, smallest first.

        Returns
        -------
        DataFrame
            ``terms``, ``size``, ``loss``, ``bic``, and ``cutoff``: the minimum at which the model passes.
            The fence selects the first row that passes, which ``selected`` marks.
        """
        best_subsets = self._best_subsets
        return pd.DataFrame(
            {
                "terms": list_model_terms(self.design, best_subsets.inclusion_mask),
                "size": best_subsets.size,
                "loss": best_subsets.loss,
                "bic": self._bic,
                "cutoff": best_subsets.loglik_difference,
                "selected": np.arange(len(best_subsets.size)) == self._size_index,
            }
        )

    def refit(self, *, terms: Names = None) -> Any:
        """Return a statsmodels fit of the selected model, or of `terms`, to the same rows and weights.

        Its standard errors and p-values take no account of the selection.
        """
        if terms is not None:
            return refit(
                self.design, get_term_names(self.design, find_term_indices("terms", terms, self.design))
            )
        if self.selected is None:
            raise ValueError(
                f"{self._describe_no_selection()} "
                "To fit the best model by BIC, pass terms=result.best_by_bic."
            )
        return refit(self.design, self.selected)

    @property
    def method_name(self) -> str:
        return "Fence"

    def get_settings(self) -> dict[str, object]:
        return asdict(self.settings)

    def get_seed(self) -> int | None:
        return None

    def build_verdict_columns(self) -> list[VerdictColumn]:
        cells = report.build_selection_cells(self.design.term_names, self.selected, self.settings.force_in)
        return [VerdictColumn(self.method_name, "", cells, number_format="")]

    def describe_method(self) -> MethodDescription:
        settings = self.settings
        text = report.describe_fence(format_search(self.diagnostics.search, settings.max_size), self.cutoff)
        references = (report.FENCE_REFERENCE,)
        return MethodDescription(text, references, settings.force_in, uses_hierarchy=settings.hierarchy)

    def _describe_no_selection(self) -> str:
        """Return the sentences that explain why `selected` is None."""
        return (
            f"No model is selected: none of up to {self.settings.max_size} coefficients passes a cutoff "
            f"below {self._best_subsets.loglik_difference.min():,.2f}."
        )

    def _build_findings(self) -> list[str]:
        """Return the printed sentences on the selected model, the best by BIC and the forced terms."""
        forced_sentences = describe_forced_terms(self.settings.force_in)
        by_bic = f"Best by BIC: {_format_model(self.best_by_bic)}."
        if self.selected is None:
            return [self._describe_no_selection(), by_bic, *forced_sentences]
        verdict = f"Selected at cutoff {self.cutoff:,.2f}: {format_terms(self.selected, 40, 'no terms')}."
        return [
            verdict,
            "It is also the best by BIC." if self.selected == self.best_by_bic else by_bic,
            *forced_sentences,
        ]

    def build_summary(self) -> Summary:
        table = self.subsets()
        first_row = max((self._size_index or 0) - 3, 0)
        table = table[first_row : first_row + 7]
        cells = {
            "best of its size": [_format_model(terms) for terms in table["terms"]],
            "size": table["size"].astype(str),
            "passes from": [
                f"{cutoff:,.2f}{' *' if is_selected else '  '}"
                for cutoff, is_selected in table[["cutoff", "selected"]].values
            ],
        }
        header_lines = [*describe_design(self.design), f"{self.diagnostics.search.capitalize()} search."]
        notes = [] if self.selected is None else ["* selected."]
        notes += self.diagnostics.notes()
        return Summary("Fence", header_lines, self._build_findings(), pd.DataFrame(cells), notes)


@dataclass(frozen=True, eq=False, repr=False)
class AdaptiveFenceResult(FenceResult):
    """The fence at a cutoff chosen by simulation. `stabviz.adaptive_fence` returns it.

    `cutoff` is that of the chosen peak, adjusted if necessary so that the fence selects a model of the
    peak's size on the original data, less any nonsignificant term of several columns. If no peak qualifies,
    `selected` and `cutoff` are None, and the printed result says why.
    """

    _simulated: SimulationResult
    _peaks: tuple[Peak, ...]
    _chosen_peak: Peak | None
    report_question = "Which single model is the smallest that fits well enough?"
    report_table_caption = "Peaks of the curve"

    @classmethod
    def from_simulations(
        cls,
        design: Design,
        settings: FenceSettings,
        diagnostics: Diagnostics,
        best_subsets: BestSubsets,
        simulated: SimulationResult,
    ) -> Self:
        """Return the result that selects a model of the size of the first peak without the noise column."""
        curve = simulated.curve
        has_noise = simulated.inclusion_mask[:, -1]
        peaks = find_curve_peaks(curve, MIN_RISE)
        # Cutoff 0 selects the full model, with the noise column, unless a smaller model ties as an exact fit.
        if curve.model_index[0] >= 0 and not has_noise[curve.model_index[0]] and curve.probability[0] > 0.5:
            peaks = add_initial_peak(curve, peaks)
        size_by_peak = {
            peak: int(simulated.size[curve.model_index[peak.step_index]])
            for peak in peaks
            if not has_noise[curve.model_index[peak.step_index]]
        }
        chosen_peak = next(iter(size_by_peak), None)
        cutoff = None
        if chosen_peak is not None:
            term_widths = np.array([len(term.columns) for term in design.terms])
            size = best_subsets.drop_nonsignificant_terms(size_by_peak[chosen_peak], term_widths)
            chosen_peak = next((peak for peak in size_by_peak if size_by_peak[peak] == size), chosen_peak)
            # The full fit's estimates of null terms are true effects in the simulations, so each null term
            # adds about 1/2 to a peak's cutoff. With many, that cutoff would drop non-null terms on the
            # original data.
            cutoff = best_subsets.choose_cutoff(size, chosen_peak.cutoff)
        if len(best_subsets.size) == 1:  # force_in or max_size allows only one size.
            cutoff = float(best_subsets.loglik_difference[0])
        return cls(design, settings, diagnostics, cutoff, best_subsets, simulated, tuple(peaks), chosen_peak)

    def curve(self) -> pd.DataFrame:
        """Return the fraction of simulations that select the most frequent model, at every cutoff.

        Returns
        -------
        DataFrame
            A step function: each row applies from its ``cutoff`` up to the next. ``terms`` are those of the
            most frequent model, ``holds_noise`` says whether it also has the noise column, and
            ``probability`` is its selection probability.
        """
        return pd.DataFrame(self._build_step_columns(np.flatnonzero(self._simulated.curve.model_index >= 0)))

    def peaks(self) -> pd.DataFrame:
        """Return the peaks that rise at least 0.1 above both adjacent minima, by ascending cutoff.

        Returns
        -------
        DataFrame
            The columns of `curve`; ``rise``, the height over the higher of the two minima; ``mc_error``,
            the standard error of ``probability`` (an upper bound under ``best_only=False``); and ``chosen``.
        """
        columns = self._build_step_columns(np.array([peak.step_index for peak in self._peaks], int))
        probability = columns["probability"]
        peak_columns = {
            "cutoff": np.array([peak.cutoff for peak in self._peaks], float),
            "rise": np.array([peak.rise for peak in self._peaks], float),
            "mc_error": np.sqrt(probability * (1 - probability) / self._simulated.n_kept),
            "chosen": np.array([peak is self._chosen_peak for peak in self._peaks], bool),
        }
        return pd.DataFrame(columns | peak_columns)

    def plot(self, kind: str = "curve", highlight: Names = None) -> Chart:
        """Return an interactive Altair chart of `curve`, with its peaks named and the chosen one circled.

        A high, wide peak is a model that is selected consistently.

        Parameters
        ----------
        kind
            ``"curve"``, the only kind.
        highlight
            A term, or several: only the models that include them all keep their colour.
        """
        check_choice("kind", kind, ["curve"])
        names = resolve_highlighted_terms(highlight, self.design)
        notes = [
            *build_subtitle(self.design, self.diagnostics, "simulation"),
            *self._describe_weighting(),
            self._build_findings()[0],
            *self._describe_peak_adjustments(),
        ]
        peaks = self.peaks()
        peaks["selected"] = [terms == self.selected for terms in peaks["terms"]]
        return build_fence_chart(self.curve(), peaks, notes=notes, highlight=names)

    @property
    def method_name(self) -> str:
        return "Adaptive fence"

    def get_seed(self) -> int:
        return self.diagnostics.seed

    def build_figures(self) -> list[Figure]:
        return [Figure(self.plot(), report.CURVE_CAPTION)]

    def describe_method(self) -> MethodDescription:
        settings = self.settings
        search = format_search(self.diagnostics.search, settings.max_size)
        text = report.describe_adaptive_fence(
            self.design, search, self.diagnostics.n_resamples, has_selection=self.selected is not None
        )
        references = (report.ADAPTIVE_FENCE_REFERENCE,)
        return MethodDescription(text, references, settings.force_in, uses_hierarchy=settings.hierarchy)

    def _build_step_columns(self, step_indices: NDArray[np.intp]) -> dict[str, NDArray]:
        """Return the columns of `curve` for the steps with these indices."""
        curve = self._simulated.curve
        inclusion_mask = self._simulated.inclusion_mask
        model_indices, inverse = np.unique(curve.model_index[step_indices], return_inverse=True)
        terms = np.fromiter(
            list_model_terms(self.design, inclusion_mask[model_indices]), object, len(model_indices)
        )
        return {
            "cutoff": curve.cutoff[step_indices],
            "probability": curve.probability[step_indices],
            "terms": terms[inverse],
            "holds_noise": inclusion_mask[curve.model_index[step_indices], -1],
        }

    def _describe_no_selection(self) -> str:
        """Return the sentences that explain why `selected` is None."""
        if self._peaks:
            return "No model is selected: the model of every peak includes the noise column."
        return (
            f"No model is selected: no peak rises {MIN_RISE} above the adjacent minima. Either no term "
            "matters, or the effects are too weak or too alike for one model to stand out."
        )

    def build_bic_warnings(self) -> list[str]:
        """Return a warning if the selected model's BIC exceeds the minimum by over `_MAX_BIC_DIFFERENCE`."""
        if self._size_index is None:
            return []
        bic_difference = self._bic[self._size_index] - self._bic.min()
        if bic_difference <= _MAX_BIC_DIFFERENCE:
            return []
        contains_best = set(self.best_by_bic) <= set(self.selected or ())
        risk = "include terms that fit only by chance" if contains_best else "leave out real effects"
        text = (
            f"The selected model is {bic_difference:,.1f} BIC units worse than the best one "
            f"({_format_model(self.best_by_bic)}), so it may {risk}. "
            "See which terms stand above noise in stabviz.vis."
        )
        return [Message(text, InconclusiveResultWarning)]

    def _describe_peak_adjustments(self) -> list[str]:
        """Return the sentences on where the selection differs from the chosen peak."""
        if self._chosen_peak is None:
            return []
        peaks = self.peaks()
        sentences = []
        first_terms = peaks["terms"][~peaks["holds_noise"]].iloc[0]
        chosen_terms = peaks["terms"][peaks["chosen"]].iloc[0]
        term_widths = {term.name: len(term.columns) for term in self.design.terms}
        selected = self.selected or ()
        dropped_terms = [term for term in first_terms if term_widths[term] > 1 and term not in selected]
        if dropped_terms and sum(term_widths[term] for term in selected) < sum(
            term_widths[term] for term in first_terms
        ):
            sentences.append(
                f"The first peak also includes {format_terms(dropped_terms)}, which is left out for "
                "gaining no more than as many columns of noise would."
            )
            if chosen_terms == first_terms:
                return sentences
        if self._chosen_peak.cutoff != self.cutoff:
            sentences.append(
                f"The chosen peak is at {self._chosen_peak.cutoff:,.2f}; the cutoff is moved to where the "
                "original data give a model of its size."
            )
        if chosen_terms != self.selected:
            sentences.append(
                f"At that peak the simulations most often pick another model: {_format_model(chosen_terms)}."
            )
        return sentences

    def _describe_weighting(self) -> list[str]:
        """Return the notes on how selections were weighted, and on the accuracy of the weights."""
        if self.settings.best_only:
            return []
        simulated = self._simulated
        notes = ["A selection counts as 1/m when m models of its size pass."]
        if simulated.n_truncated:
            max_bias = simulated.n_truncated / simulated.n_kept / simulated.max_top_k
            notes.append(
                f"In {format_count(simulated.n_truncated, 'simulation')} the count stopped at "
                f"{simulated.max_top_k:,} models, which raises a probability by at most {max_bias:.2g}."
            )
        if simulated.search_name != "exact":
            notes.append("Only the models that the search visited are counted.")
        return notes

    def build_summary(self) -> Summary:
        peaks = self.peaks()
        findings = self._build_findings()
        diagnostics = self.diagnostics
        findings += self._describe_peak_adjustments()
        cells = {
            "model at a peak": list(map(_format_model, peaks["terms"], peaks["holds_noise"], strict=True)),
            "cutoff": [f"{cutoff:,.2f}" for cutoff in peaks["cutoff"]],
            "probability": [
                f"{probability:.0%}{' *' if is_chosen else '  '}"
                for probability, is_chosen in peaks[["probability", "chosen"]].values
            ],
        }
        run_description = (
            f"{format_count(diagnostics.n_resamples, 'simulation')}, {diagnostics.search} search"
        )
        header_lines = [*describe_design(self.design), f"{run_description}, seed {diagnostics.seed}."]
        notes = [] if self._chosen_peak is None else ["* chosen: the first peak that is not due to noise."]
        notes += [*self._describe_weighting(), *diagnostics.notes()]
        return Summary(
            "Adaptive fence", header_lines, findings, pd.DataFrame(cells if len(peaks) else {}), notes
        )


def _format_model(terms: Terms, holds_noise: bool = False) -> str:
    """Return a model's label: its terms, truncated, and whether it includes the noise column."""
    label = format_truncated_list(terms, 60) or "no terms"
    return f"{label} and noise" if holds_noise else label
