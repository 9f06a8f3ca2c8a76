"""The result of `vis`."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.fitting.factory import create_fitter
from stabviz.fitting.model_fitter import ModelFitter
from stabviz.fitting.orthogonal_design import build_full_model, build_orthogonal_design
from stabviz.inference.resample_fits import ResampleFits, fit_selected_subsets
from stabviz.inference.selection_record import IntervalRecord
from stabviz.methods.common.selection_result import SelectionResult, Settings
from stabviz.methods.common.settings import Names, Penalty, compute_criterion_penalties, parse_penalty
from stabviz.methods.vis import report
from stabviz.methods.vis.engine import ResampledSubsets
from stabviz.methods.vis.ranks import build_rank_table
from stabviz.resampling import limit_blas_threads
from stabviz.results.content import Figure, Finding, MethodDescription, Table, build_model_table
from stabviz.results.descriptions import describe_design
from stabviz.results.summary import Summary, Terms, list_model_terms
from stabviz.search.exact import list_models
from stabviz.search.subset_search import Search
from stabviz.utils.arrays import FloatArray, IndexArray, PackedModels
from stabviz.utils.formatting import format_terms
from stabviz.utils.validation import check_choice, check_count
lazy from stabviz.charts.spec import Chart
lazy from stabviz.methods.common import diagnostic_plots
lazy from stabviz.methods.vis import plots

_N_PENALTIES = 201
_MAX_LISTED_MODELS = 2**15
_MAX_LISTING_COST = 1e9
_EXACT_TOP_K = 30
_INEXACT_TOP_K = 5


@dataclass(frozen=True)
class VisSettings(Settings):
    """The keywords that `vis` ran with."""

    max_size: int | None
    hierarchy: bool
    search: str


class BaselineRun(NamedTuple):
    """A search over `searched_terms` whose baseline tests `tested_terms`. Both are term indices."""

    subsets: ResampledSubsets
    searched_terms: tuple[int, ...]
    tested_terms: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class VisResult(SelectionResult):
    """How often each term and model is selected across resamples. `stabviz.vis` returns it.

    A `penalty` is ``"aic"``, ``"bic"`` or a number. Sizes count coefficients, with the intercept.
    Every loss is that of the original data.
    """

    settings: VisSettings
    _resampled: ResampledSubsets
    _baseline_runs: tuple[BaselineRun, ...]
    _PENALTY_NAMES = ("AIC", "BIC")
    report_question = "Which terms and models keep being selected when the data are reweighted?"

    def plot(
        self, kind: str = "inclusion", highlight: Names = None, *, penalty: Penalty | None = None
    ) -> Chart:
        """Return an interactive Altair chart.

        Parameters
        ----------
        kind
            ``"inclusion"``: each term's inclusion probability against the penalty; terms that stay above
            the grey band do better than noise. ``"loss"``: the loss of each subset against its size.
            ``"stability"``: how often each model is the best of its size; a large bubble is a stable choice.
            ``"coefficients"``, ``"pairs"`` and ``"ranks"`` draw the tables of those names.
        highlight
            A term, or several, to highlight.
        penalty
            For the charts of `coefficients` and `pairs`; by default ``"aic"``.
        """
        kind = check_choice("kind", kind, plots.KINDS)
        diagnostic_plots.check_penalty_applies(kind, penalty)
        curves = self.inclusion()
        context = plots.build_context(self, curves, kind, highlight)
        match kind:
            case "inclusion":
                return plots.plot_inclusion(self, curves, context)
            case "loss":
                return plots.plot_loss(self, self.subsets(), self._build_selected_table(), context)
            case "stability":
                return plots.plot_stability(self, context)
            case "ranks":
                return plots.plot_ranks(self.ranks(), context)
        return diagnostic_plots.plot_at_penalty(self, kind, penalty, context)

    def selected(self, penalty: Penalty) -> Terms:
        """Return the terms of the model selected on the original data."""
        resampled = self._resampled
        is_active = resampled.original_intervals.contains_penalty(self.resolve_penalty(penalty))
        return list_model_terms(self.design, resampled.original_inclusion_mask[is_active])[0]

    def models(self, penalty: Penalty | None = None, *, top: int | None = None) -> pd.DataFrame:
        """Return the selected models, with the fraction of resamples that select each.

        Parameters
        ----------
        penalty
            List the models selected at this penalty, most frequent first. By default, the best of each size.
        top
            Keep only this many: of each size, or at the penalty. Each row costs a fit to the original data.

        Returns
        -------
        DataFrame
            ``terms``, ``size``, ``probability`` and ``loss``.
        """
        resampled = self._resampled
        max_count = math.inf if top is None else check_count("top", top)
        if penalty is None:
            selected_models = resampled.best_models_by_size
        else:
            intervals = resampled.intervals
            selected_models = intervals.model[intervals.contains_penalty(self.resolve_penalty(penalty))]
        models, counts = np.unique(selected_models, axis=0, return_counts=True)
        sizes = self._fitter.problem.count_free_columns(models)
        groups = sizes if penalty is None else np.zeros_like(sizes)
        order = _take_first_per_group(groups, np.lexsort([sizes, -counts, groups]), max_count)
        table = self._build_model_frame(models[order], self._compute_deviances(models[order]))
        table.insert(2, "probability", counts[order] / resampled.n_kept)
        return table

    def subsets(self) -> pd.DataFrame:
        """Return models fitted to the original data, by size and then loss.

        That is every allowed model if there are at most 32,768 and they are quick to fit. Otherwise it is the
        best 30 of each size, or up to 5 if the search was not exact.

        Returns
        -------
        DataFrame
            ``terms``, ``size``, ``loss``, ``aic`` and ``bic``. A linear model also has ``r2``, ``adj_r2``
            and Mallows' ``cp``, which is missing if the full model has no residual degrees of freedom.
        """
        return self._subset_table.copy()

    def ranks(self) -> pd.DataFrame:
        """Return each term's rank by Wald p-value in the resampled full model. Highest is strongest.

        A term's columns are tested together, with a sandwich covariance if the fit has a robust one.
        Where a term's coefficients are infinite (separation), its likelihood-ratio test is used.

        Returns
        -------
        DataFrame
            ``term``, ``mean_rank`` and ``sd_rank``; the 2.5th and 97.5th percentiles ``lower`` and ``upper``,
            and the two quartiles; and the ``n_resamples`` to which the full model could be fitted.

        Examples
        --------
        >>> import stabviz
        >>> ranks = stabviz.vis("progression ~ .", stabviz.datasets.diabetes(), rng=1).ranks()
        >>> ranks.nlargest(1, "mean_rank")["term"].item()
        'bmi'
        """
        return self._ranks.copy()

    @property
    def selection_record(self) -> IntervalRecord:
        return IntervalRecord(self._resampled.intervals, self._resampled.inclusion_mask)

    @property
    def method_name(self) -> str:
        search = self.diagnostics.search
        return search.capitalize() if search in ("forward", "backward") else "Subsets"

    @property
    def report_title(self) -> str:
        return f"{self.method_name.removesuffix('s')} selection"

    def build_model_findings(self) -> list[Finding]:
        return [*report.build_substitute_findings(self), report.build_top_model_finding(self)]

    def build_figures(self) -> list[Figure]:
        return report.build_figures(self)

    def build_tables(self) -> list[Table]:
        models = self.models("bic", top=5)
        return [build_model_table("The models that BIC selects most often", models, "resamples")]

    def describe_method(self) -> MethodDescription:
        settings = self.settings
        return MethodDescription(
            report.describe_procedure(self, settings.max_size),
            report.REFERENCES,
            settings.force_in,
            uses_hierarchy=settings.hierarchy,
            uses_baseline=settings.redundant,
        )

    @cached_property
    def _ranks(self) -> pd.DataFrame:
        resample_indices = self.selection_record.resample_indices
        settings = self.settings
        return build_rank_table(
            self.design, self._resampler, resample_indices, settings.n_jobs, settings.progress
        )

    def _fit_resamples(self, penalty: float) -> ResampleFits:
        return fit_selected_subsets(
            self.design,
            penalty,
            self._resampled.intervals,
            self._fitter,
            self._resampler,
            n_jobs=self.settings.n_jobs,
            progress=self.settings.progress,
        )

    def _build_selected_table(self) -> pd.DataFrame:
        """Return the model selected on the original data at each named penalty."""
        intervals = self._resampled.original_intervals
        penalties = self.named_penalties.values()
        models = np.concatenate(
            [intervals.model[intervals.contains_penalty(penalty)] for penalty in penalties]
        )
        return self._build_model_frame(models, self._compute_deviances(models))

    @cached_property
    def _subset_table(self) -> pd.DataFrame:
        models, deviances = self._fit_listed_models()
        sizes = self._fitter.problem.count_free_columns(models)
        order = np.lexsort([deviances, sizes])
        if len(order) > _MAX_LISTED_MODELS:
            order = _take_first_per_group(sizes, order, _EXACT_TOP_K)
        table = self._build_model_frame(models[order], deviances[order])
        for name, penalty in compute_criterion_penalties(self.design.n_obs).items():
            table[name] = table["loss"] + penalty * table["size"]
        if self._fitter.has_f_tests:  # The deviance is then a residual sum of squares.
            table = table.assign(**self._compute_least_squares_statistics(deviances[order], table["size"]))
        return table

    def _fit_listed_models(self) -> tuple[PackedModels, FloatArray]:
        """Return every allowed model if the cost allows, else the best of each size, with their deviances."""
        fitter = self._fitter
        method = self._resampled.method
        max_count = min(_MAX_LISTED_MODELS, _MAX_LISTING_COST / fitter.cost_per_model)
        models = list_models(
            fitter.problem.space, fitter.problem.max_free, math.inf if method == "list" else max_count
        )
        if models is not None:
            return models, self._compute_deviances(models)
        top_k = _EXACT_TOP_K if method == "tree" else _INEXACT_TOP_K
        with limit_blas_threads():
            result = Search(fitter, method).search_resamples(top_k=top_k)
        is_fitted = result.deviance < np.inf
        return result.model[is_fitted], result.deviance[is_fitted]

    def _compute_least_squares_statistics(
        self, deviances: FloatArray, sizes: pd.Series
    ) -> dict[str, FloatArray | pd.Series]:
        """Return R², adjusted R² and Mallows' Cp of least-squares models, by column name.

        Parameters
        ----------
        deviances : float array, shape (n_models,)
            Residual sums of squares, relative to that of the model with only the fixed columns.
        sizes : int Series, shape (n_models,)
            Numbers of coefficients, with the intercept.
        """
        problem = self._fitter.problem
        n_obs = self.design.n_obs
        forced_effects = problem.response_fixed[self.design.intercept :] / problem.response_scale
        r2 = 1 - deviances / (1 + forced_effects @ forced_effects)
        residual_df = n_obs - problem.n_columns
        variance = np.nan
        if residual_df > 0:
            variance = self._compute_deviances(build_full_model(problem))[0] / residual_df
        return {
            "r2": r2,
            "adj_r2": 1 - (1 - r2) * (n_obs - self.design.intercept) / (n_obs - sizes),
            "cp": deviances / max(variance, 1e-300) + 2 * sizes - n_obs,
        }

    @cached_property
    def _fitter(self) -> ModelFitter:
        hierarchy = self.settings.hierarchy
        max_size = self.settings.max_size
        with limit_blas_threads():
            problem = build_orthogonal_design(
                self.design, self._forced_indices, hierarchy=hierarchy, max_size=max_size
            )
            return create_fitter(self.design, problem)

    def _compute_deviances(self, models: PackedModels) -> FloatArray:
        """Return the deviances of `models` on the original data."""
        # In lexicographic order, consecutive models reuse most of a factorisation.
        order = np.lexsort(self._fitter.problem.compute_inclusion_mask(models).T[::-1])
        deviances = np.empty(len(models))
        with limit_blas_threads():
            deviances[order] = self._fitter.compute_deviances(models[order])
        return deviances

    def _build_model_frame(self, models: PackedModels, deviances: FloatArray) -> pd.DataFrame:
        """Return the ``terms``, ``size`` and ``loss`` of `models`, given one deviance for each."""
        problem = self._fitter.problem
        sizes = problem.n_fixed + problem.count_free_columns(models)
        return pd.DataFrame(
            {
                "terms": list_model_terms(self.design, problem.compute_inclusion_mask(models)),
                "size": sizes,
                "loss": self._fitter.compute_loss(deviances),
            }
        )

    def resolve_penalty(self, penalty: Penalty | None) -> float:
        return parse_penalty(penalty, compute_criterion_penalties(self.design.n_obs))

    def _build_penalty_grid(self) -> FloatArray:
        named_penalties = compute_criterion_penalties(self.design.n_obs)
        grid = 2 * named_penalties["bic"] * (np.arange(_N_PENALTIES) / (_N_PENALTIES - 1))
        return np.union1d(grid, list(named_penalties.values()))

    def _compute_baseline_band(self, penalties: FloatArray) -> FloatArray:
        assert self._resampled.baseline is not None
        return self._resampled.baseline.compute_band(penalties)

    def _compare_with_baseline(
        self, penalties: FloatArray, probabilities: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        judged_probabilities = probabilities.copy()
        upper_limits = np.full_like(probabilities, np.nan)
        for run in self._baseline_runs:
            assert run.subsets.baseline is not None
            terms = list(run.tested_terms)
            searched_indices = [run.searched_terms.index(term) for term in terms]
            upper_limits[:, terms] = run.subsets.baseline.compute_upper_limits(penalties)[:, searched_indices]
            if run.subsets is not self._resampled:
                judged_probabilities[:, terms] = run.subsets.compute_probabilities(penalties)[:, terms]
        return judged_probabilities, upper_limits

    def build_summary(self) -> Summary:
        findings, table = self._build_findings()
        for label, penalty in self.named_penalties.items():
            inclusion_mask = self.selection_record.get_inclusion_mask(
                penalty, np.arange(len(self.design.terms))
            )
            terms, count = Counter(list_model_terms(self.design, inclusion_mask)).most_common(1)[0]
            probability = count / len(inclusion_mask)
            names = format_terms(terms, empty="no terms")
            findings.append(f"Most frequent model at {label} ({probability:.0%} of resamples): {names}.")
        search = {"forward": "forward selection", "backward": "backward elimination"}.get(
            self.diagnostics.search, f"{self.diagnostics.search} search"
        )
        size_limit = "" if self.settings.max_size is None else f" up to size {self.settings.max_size}"
        run_description = f"{self.format_resamples()}, {search}{size_limit}, seed {self.diagnostics.seed}."
        notes = self._build_legend()
        if len(self._baseline_runs) > 1:
            notes.append("A parent of other terms is judged on searches without them.")
        notes += self.diagnostics.notes()
        return Summary(
            "Variable inclusion", [*describe_design(self.design), run_description], findings, table, notes
        )


def _take_first_per_group(groups: NDArray[np.integer], order: IndexArray, max_count: float) -> IndexArray:
    """Return the first `max_count` indices of each group in `order`.

    Parameters
    ----------
    groups : int array, shape (n_items,)
        Each item's group label.
    order : int array, shape (n_items,)
        A permutation that sorts `groups`.
    """
    return order[np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < max_count]
