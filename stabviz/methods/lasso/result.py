"""The result of `bootstrap_lasso`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from stabviz.inference.resample_fits import ResampleFits, collect_sparse_fits
from stabviz.methods.common.selection_result import SelectionResult, Settings
from stabviz.methods.common.settings import Names, Penalty, parse_penalty
from stabviz.methods.lasso import report, summary
from stabviz.methods.lasso.baseline import LassoBaseline, compute_lasso_baseline
from stabviz.methods.lasso.path import Path, fit_lasso_path
from stabviz.methods.lasso.record import GridRecord
from stabviz.methods.lasso.refitting import compute_unpenalized_losses
from stabviz.methods.lasso.ridge import build_lasso
from stabviz.methods.lasso.selections import Selections, refit_batch
from stabviz.methods.lasso.stable_terms import StableTerms, find_stable_terms
from stabviz.methods.lasso.validation import RULES, CrossValidation, LassoFit, cross_validate, extract_fit
from stabviz.resampling import choose_batch_size, limit_blas_threads, run_batches
from stabviz.results.content import Figure, MethodDescription
from stabviz.results.descriptions import (
    describe_design,
)
from stabviz.results.summary import Summary, Terms, get_term_names
from stabviz.utils.arrays import FloatArray, IndexArray
from stabviz.utils.validation import check_choice, check_count
lazy from stabviz.charts.model_space import MAX_MODELS
lazy from stabviz.charts.spec import Chart
lazy from stabviz.methods.common import diagnostic_plots
lazy from stabviz.methods.common.captions import resolve_highlighted_terms
lazy from stabviz.methods.lasso import plots

_MAX_LISTED_MODELS = 5_000


@dataclass(frozen=True)
class LassoSettings(Settings):
    """The keywords that `bootstrap_lasso` ran with. `adaptive` is the exponent, or 0."""

    l1_ratio: float
    adaptive: float

    def describe_penalty(self) -> str:
        """Return the name of the penalty function, with its parameters."""
        name = "lasso" if self.l1_ratio == 1 else f"elastic net (l1_ratio {self.l1_ratio:g})"
        exponent = "" if self.adaptive == 1 else f", exponent {self.adaptive:g}"
        return f"adaptive {name}{exponent}" if self.adaptive else name


@dataclass(frozen=True, eq=False, repr=False)
class LassoResult(SelectionResult):
    """How often each term and model is selected along the lasso path. `stabviz.bootstrap_lasso` makes it.

    A `penalty` is a number, which stands for the nearest of `penalties`; ``"min"``, the one with the minimum
    cross-validated error; or ``"1se"``, the largest within a standard error of that.
    Cross-validation runs when it is first needed.
    """

    settings: LassoSettings
    _penalty_grid: FloatArray
    _selections: Selections
    _redundant_probabilities: FloatArray | None
    _PENALTY_NAMES = RULES
    report_question = "Which terms survive shrinkage when the data are reweighted?"

    @property
    def penalties(self) -> FloatArray:
        """The grid, in decreasing order."""
        # A copy, since a read-only array would make numba compile each path a second time.
        return self._penalty_grid.copy()

    def plot(
        self, kind: str = "inclusion", highlight: Names = None, *, penalty: Penalty | None = None
    ) -> Chart:
        """Return an interactive Altair chart.

        Parameters
        ----------
        kind
            ``"inclusion"``: each term's inclusion probability against the penalty; terms that stay above
            the grey band do better than noise. ``"stability"``: how often the path passes through each
            model, by size. ``"path"``: the standardised coefficients on the original data.
            ``"cv"``: the cross-validated error.
            ``"coefficients"`` and ``"pairs"`` draw the tables of those names.
        highlight
            A term, or several, to pick out.
        penalty
            For the charts of `coefficients` and `pairs`; by default ``"min"``.
        """
        kind = check_choice("kind", kind, plots.KINDS)
        diagnostic_plots.check_penalty_applies(kind, penalty)
        highlighted_terms = resolve_highlighted_terms(highlight, self.design)
        notes = plots.build_notes(self, kind, self.settings.describe_penalty())
        if kind == "cv":
            return plots.plot_validation(self, self.cv(), notes)
        context = plots.build_context(self, highlighted_terms, notes)
        match kind:
            case "inclusion":
                return plots.plot_inclusion(self, context)
            case "stability":
                model_counts = plots.select_drawn_models(
                    self._count_models(None, top=MAX_MODELS), context.notes
                )
                return plots.plot_stability(self, self._describe_models(model_counts), context)
            case "path":
                return plots.plot_path(self, self._original, self.penalties, context)
        return diagnostic_plots.plot_at_penalty(self, kind, penalty, context)

    def selected(self, penalty: Penalty) -> Terms:
        """Return the terms that the lasso selects on the original data."""
        terms, inclusion_mask = self._original.compute_inclusion_mask()
        return get_term_names(self.design, np.sort(terms[inclusion_mask[self._find_grid_index(penalty)]]))

    def models(self, penalty: Penalty | None = None, *, top: int | None = None) -> pd.DataFrame:
        """Return the models that are selected, with the fraction of resamples in which they are.

        Parameters
        ----------
        penalty
            List the models at this penalty, most frequent first. By default, each resample gives the first
            model of each size on its path, and fractions are among the resamples whose path has that size.
        top
            Keep only this many: of each size, or at the penalty. Each row costs a fit to the original data,
            so by default the table keeps the most frequent 5,000 or so.

        Returns
        -------
        DataFrame
            ``terms``, ``size``, ``probability``, the ``n_resamples`` that it is a fraction of, and the
            ``loss`` of the model refitted without a penalty.
        """
        return self._describe_models(self._count_models(penalty, top))

    def path(self) -> pd.DataFrame:
        """Return the coefficients on the original data and scale, without the intercept.

        Returns
        -------
        DataFrame
            ``column``, ``term``, ``penalty`` and ``coefficient``. An interaction is centred on its parents,
            so on this scale it gives them coefficients even where they are not selected.
        """
        with limit_blas_threads():
            _, columns, sparse = self._original.convert_to_user_scale()
        design = self.design
        n_penalties = len(self.penalties)
        coefs = np.zeros((n_penalties, len(design.columns)))
        coefs[:, columns] = sparse
        repeated = np.tile(np.arange(len(design.columns)), n_penalties)
        column_term_index = self._original.lasso.column_term_index[design.intercept :]
        return pd.DataFrame(
            {
                "column": pd.array(design.columns, dtype="str").take(repeated),
                "term": pd.array(design.term_names, dtype="str").take(column_term_index[repeated]),
                "penalty": np.repeat(self.penalties[::-1], len(design.columns)),
                "coefficient": coefs[::-1].ravel(),
            }
        )

    def cv(self) -> pd.DataFrame:
        """Return the ten-fold cross-validated error at each penalty. Folds keep clusters together.

        Returns
        -------
        DataFrame
            ``penalty``; ``error``, the held-out mean deviance, which for a linear model is the mean squared
            error; its ``std_error``; and ``n_terms``, the number selected on the original data.
        """
        validation = self._validation
        n_terms = self._original.compute_inclusion_mask()[1].sum(axis=1)
        columns = {"penalty": self.penalties, "error": validation.error, "std_error": validation.std_error}
        return pd.DataFrame(columns | {"n_terms": n_terms})[::-1].reset_index(drop=True)

    def stable_terms(
        self, expected_false: float = 1, *, bound: str = "unimodal", q: float | None = None
    ) -> StableTerms:
        """Select terms so that at most `expected_false` noise terms are expected among them.

        It needs ``resampling="halves"``. The penalty falls for as long as a half-sample has, on average,
        selected at most q terms. A term is stable if enough half-samples have selected it by then.

        Parameters
        ----------
        expected_false
            The limit on the expected number of false selections.
        bound
            ``"unimodal"`` (Shah and Samworth, 2013) assumes that the noise terms' selection counts have
            one peak. ``"meinshausen-buhlmann"`` (2010) does not, and selects less.
        q
            By default, the most that keeps the threshold at 75%. A larger q raises the threshold.

        Returns
        -------
        StableTerms

        Examples
        --------
        >>> import stabviz
        >>> data = stabviz.datasets.diabetes()
        >>> result = stabviz.bootstrap_lasso("progression ~ .", data, resampling="halves", rng=1)
        >>> result.stable_terms(expected_false=0.5).terms
        ('bmi', 'ltg')
        """
        return find_stable_terms(self, self.selection_record, expected_false, bound, q)

    @cached_property
    def selection_record(self) -> GridRecord:
        return GridRecord(self._selections, self._penalty_grid)

    @property
    def method_name(self) -> str:
        name = "lasso" if self.settings.l1_ratio == 1 else "elastic net"
        return f"Adaptive {name}" if self.settings.adaptive else name.capitalize()

    def build_figures(self) -> list[Figure]:
        return report.build_figures(self)

    def describe_method(self) -> MethodDescription:
        return report.describe_method(self, self.settings.describe_penalty(), self.penalties)

    def _iter_resample_fits(self, penalty: Penalty) -> Iterator[LassoFit]:
        """Yield, in order, each kept resample's fit at a penalty, with coefficients on the user's scale."""
        lasso = self._original.lasso
        kept = self._selections.kept
        settings = self.settings
        task = partial(
            refit_batch, lasso, self.penalties, self._find_grid_index(penalty), self._resampler, kept
        )
        size = choose_batch_size(lasso.cost, sum(lasso.Xt.shape))
        for batch in run_batches(
            task,
            len(kept),
            batch_size=size,
            n_jobs=settings.n_jobs,
            progress=settings.progress,
            max_threads=lasso.max_threads,
        ):
            yield from batch

    def _fit_resamples(self, penalty: float) -> ResampleFits:
        solutions = ((fit.intercept, fit.coefficients) for fit in self._iter_resample_fits(penalty))
        return collect_sparse_fits(self.design, penalty, solutions)

    def _compute_penalised_estimates(self, penalty: float) -> FloatArray:
        return extract_fit(self._original, self.penalties, self._find_grid_index(penalty)).coefficients

    @cached_property
    def _original(self) -> Path:
        l1_ratio = self.settings.l1_ratio
        gamma = self.settings.adaptive
        with limit_blas_threads():
            return fit_lasso_path(
                build_lasso(self.design, self._forced_indices, l1_ratio, gamma), self.penalties
            )

    @cached_property
    def _validation(self) -> CrossValidation:
        parallel_options = self.settings.n_jobs, self.settings.progress
        return cross_validate(self._original.lasso, self.penalties, self.diagnostics.seed, *parallel_options)

    @cached_property
    def _baseline(self) -> LassoBaseline:
        with limit_blas_threads():
            return compute_lasso_baseline(
                self._original,
                self.penalties,
                self.selection_record.grid_probabilities,
                self._redundant_probabilities,
                self._resampler,
            )

    def _count_models(self, penalty: Penalty | None, top: int | None) -> pd.DataFrame:
        """Return the distinct models, each with a grid index and a resample at which it is selected."""
        widths = np.array([len(term.columns) for term in self.design.terms])
        sizes = self.design.intercept + self._selections.sum_over_terms(widths)
        labels = self._selections.hash_models()
        grid_indices = (
            np.arange(len(sizes)) if penalty is None else np.array([self._find_grid_index(penalty)])
        )
        grid_index = np.repeat(grid_indices, sizes.shape[1])
        resample = np.tile(np.arange(sizes.shape[1]), len(grid_indices))
        visits = pd.DataFrame(
            {"size": sizes[grid_index, resample], "grid_index": grid_index, "resample": resample}
        )
        visits = visits.assign(label=labels[grid_index, resample]).drop_duplicates(["resample", "size"])
        visits["group"] = visits["size"] if penalty is None else 0
        visits["n_resamples"] = visits.groupby("group")["size"].transform("size")
        visits["probability"] = visits.groupby("label")["size"].transform("size") / visits["n_resamples"]
        models = visits.drop_duplicates("label")
        models = models.sort_values(["group", "probability", "size"], ascending=[True, False, True])
        if top is not None or len(models) > _MAX_LISTED_MODELS:
            max_count = (
                max(_MAX_LISTED_MODELS // models["group"].nunique(), 1)
                if top is None
                else check_count("top", top)
            )
            models = models.groupby("group").head(max_count)
        return models[["size", "probability", "n_resamples", "grid_index", "resample"]].reset_index(drop=True)

    def _describe_models(self, model_counts: pd.DataFrame) -> pd.DataFrame:
        """Add the terms and the unpenalised loss of each model to the rows of `_count_models`."""
        terms = self._get_model_terms(model_counts)
        table = model_counts.drop(columns=["grid_index", "resample"])
        names = np.array(self.design.term_names, object)
        table.insert(
            0,
            "terms",
            pd.Series([tuple(names[inclusion_mask]) for inclusion_mask in terms], table.index, dtype=object),
        )
        with limit_blas_threads():
            return table.assign(
                loss=compute_unpenalized_losses(self.design, self._original, self.penalties, terms)
            )

    def _get_model_terms(self, model_counts: pd.DataFrame) -> list[IndexArray]:
        return list(
            map(self._selections.get_terms, model_counts["grid_index"], model_counts["resample"], strict=True)
        )

    def _find_grid_index(self, penalty: Penalty | None) -> int:
        if isinstance(penalty, str) and penalty.lower() in RULES:
            return self._validation.find_index(penalty.lower())
        value = parse_penalty(penalty, dict.fromkeys(RULES, np.nan))
        return int(np.abs(self.penalties - min(value, self.penalties[0])).argmin())

    def resolve_penalty(self, penalty: Penalty | None) -> float:
        return float(self.penalties[self._find_grid_index(penalty)])

    def _build_penalty_grid(self) -> FloatArray:
        return self.penalties[::-1]

    def _compute_baseline_band(self, penalties: FloatArray) -> FloatArray:
        return self._baseline.band[:, self.selection_record.find_grid_indices(penalties)]

    def _compare_with_baseline(
        self, penalties: FloatArray, probabilities: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        # Interactions are residualised on their parents, so they never carry a parent in.
        return probabilities, self._baseline.upper[self.selection_record.find_grid_indices(penalties)]

    def build_summary(self) -> Summary:
        settings = self.settings
        findings, table = self._build_findings()
        if settings.redundant:
            findings += summary.describe_evidence(self)
        if self.selected("1se") == settings.force_in and len(settings.force_in) < len(table):
            findings.append("Cross-validation finds no term that clearly improves prediction.")
        for rule in RULES:
            best = self._count_models(rule, top=1)
            terms = get_term_names(self.design, self._get_model_terms(best)[0])
            findings.append(summary.describe_top_model(rule, terms, best["probability"][0]))
        description = [
            *describe_design(self.design),
            f"{self.format_resamples()}, {settings.describe_penalty()}, seed {self.diagnostics.seed}.",
            "Cross-validated penalties: min {:.3g}, 1se {:.3g}.".format(*self.named_penalties.values()),
        ]
        notes = self._build_legend()
        notes += summary.describe_duplicate_columns(self.design, self._original.lasso.Xt)
        if self._find_grid_index("min") == len(self.penalties) - 1 > 0:
            notes.append(
                "The cross-validated error is least at the smallest penalty, so a smaller one may do better."
            )
        notes += self.diagnostics.notes()
        return Summary("Lasso inclusion", description, findings, table, notes)
