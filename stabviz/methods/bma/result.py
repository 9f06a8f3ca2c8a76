"""The result of `bma`."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stabviz.inference.prediction import encode_prediction_rows
from stabviz.inputs.model import Design
from stabviz.methods.bma import report
from stabviz.methods.bma.accumulation import ModelSample
from stabviz.methods.bma.enumeration import SAMPLE_SIZE
from stabviz.methods.bma.estimates import collect_estimates, compute_moments, predict_mean_response
from stabviz.methods.bma.exploration import Averaging
from stabviz.methods.bma.prior import compute_effective_prior, compute_prior_inclusion
from stabviz.methods.common.settings import Names
from stabviz.resampling import limit_blas_threads
from stabviz.results.base import DesignResult
from stabviz.results.content import Figure, MethodDescription, Table, build_model_table
from stabviz.results.descriptions import (
    describe_design,
    describe_forced_terms,
)
from stabviz.results.summary import Diagnostics, Summary, Terms, get_term_names, list_model_terms
from stabviz.results.verdicts import (
    NO_BASELINE,
    VerdictColumn,
    build_verdict_cells,
    format_verdict_legend,
    format_verdicts,
)
from stabviz.utils.arrays import FloatArray
from stabviz.utils.formatting import format_count, format_terms
from stabviz.utils.validation import check_choice, check_count
lazy from stabviz.charts.spec import Chart
lazy from stabviz.methods.bma import plots

_PRIOR_NAMES = {
    "unit-information": "Unit-information g-prior",
    "benchmark": "Benchmark g-prior",
    "empirical-bayes": "Empirical Bayes g-prior",
    "bic": "BIC weights",
}


@dataclass(frozen=True)
class BmaSettings:
    """The keywords that `bma` ran with. `force_in` includes the parents."""

    prior: str | float
    model_prior: str | float
    occam_window: float | None
    force_in: Terms
    redundant: bool
    max_size: int | None
    hierarchy: bool
    search: str
    mc_error: float

    def describe(self) -> str:
        """Return the sentence that names the priors."""
        prior = self.prior
        models = self.model_prior
        parts = [
            _PRIOR_NAMES[prior] if isinstance(prior, str) else f"Zellner's prior with g = {prior:g}",
            f"{models} model prior" if isinstance(models, str) else f"prior inclusion probability {models:g}",
            "" if self.max_size is None else f"up to size {self.max_size}",
            "" if self.occam_window is None else f"Occam's window of {self.occam_window:g}",
        ]
        return ", ".join(filter(None, parts)) + "."


@dataclass(frozen=True)
class BmaDiagnostics(Diagnostics):
    """How `bma` ran. `n_failed` and `n_separated` count fits of models.

    Attributes
    ----------
    n_models
        Models enumerated; after sampling, the distinct ones recorded.
    n_steps
        The sampler's proposals, after its warm-up.
    mc_error, r_hat
        The largest standard error of an inclusion probability, and the largest of Gelman and Rubin's
        ratios, which is near 1 when the chains agree.
    """

    n_models: int = 0
    n_steps: int = 0
    mc_error: float = 0.0
    r_hat: float = 1.0

    def describe(self) -> str:
        """Return the sentence that says how the models were explored."""
        if self.exact:
            return f"Exact: {format_count(self.n_models, 'model')} enumerated."
        return (
            f"Sampled by MCMC: {self.n_steps:,} steps, Monte Carlo error at most "
            f"{max(self.mc_error, 0.001):.1%}, R-hat at most {self.r_hat:.3f}, seed {self.seed}."
        )


class Verdicts(NamedTuple):
    """The redundant variable's percentiles, and for each term what its verdict rests on; NaN if forced."""

    band: FloatArray
    judged: FloatArray
    mc_error: FloatArray
    upper: FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class BmaResult(DesignResult):
    """The posterior over models, and what averaging over it gives. `stabviz.bma` makes it.

    Attributes
    ----------
    design, settings, diagnostics
        What was analysed, how, and how it went.
    """

    design: Design
    settings: BmaSettings
    diagnostics: BmaDiagnostics
    _averaging: Averaging
    _verdicts: Verdicts | None
    report_question = "How probable is each term, weighing all models by their evidence?"
    report_table_caption = "Inclusion probabilities"

    def plot(self, kind: str = "inclusion", highlight: Names = None) -> Chart:
        """Return an Altair chart.

        Parameters
        ----------
        kind
            ``"inclusion"``: each term's posterior probability beside its prior and what noise reaches.
            ``"models"``: the terms of the best models, each as wide as its probability and coloured by sign.
            ``"size"``: the prior and posterior of the model's size. ``"coefficients"``: each coefficient's
            mass at zero and its density elsewhere. ``"convergence"``: whether the sampler's chains agree.
        highlight
            A term, or several, to pick out.
        """
        kind = check_choice("kind", kind, plots.KINDS)
        design = self.design
        run_notes = [self.settings.describe()]
        if not self.diagnostics.exact:
            run_notes.append(self.diagnostics.describe())
        with limit_blas_threads():
            inclusion = self.inclusion()
            context = plots.build_context(
                design, self.diagnostics, inclusion, self.settings.force_in, kind, highlight, run_notes
            )
            match kind:
                case "inclusion":
                    baseline = self.baseline() if self.settings.redundant else None
                    return plots.plot_inclusion(inclusion, baseline, context)
                case "models":
                    models = self.models(top=plots.MAX_MODELS)
                    return plots.plot_models(design, self._averaging, inclusion, models, context)
                case "size":
                    return plots.plot_sizes(self.sizes(), context)
                case "coefficients":
                    return plots.plot_coefficients(design, self._averaging, self.coefficients(), context)
            return plots.plot_convergence(self.convergence(), self._summarise_chains(inclusion), context)

    def inclusion(self) -> pd.DataFrame:
        """Return each term's posterior inclusion probability, and whether it stands above noise.

        Returns
        -------
        DataFrame
            ``probability``, its ``prior``, and its standard error ``mc_error``, which is zero after
            enumeration. ``above_baseline`` says whether ``judged_probability`` exceeds ``baseline_upper``, as
            about 5% of noise terms like this one would; ``borderline`` marks a gap within two Monte Carlo
            errors. Only a parent of other terms, which they carry in, has a judged probability of its own:
            it comes from the models without the higher orders. Verdicts are missing for forced terms and
            under ``redundant=False``.
        """
        probability = self._expand_to_all_terms(self._averaging.posterior.inclusion, 1.0)
        no_verdicts = Verdicts(np.empty(0), probability, *np.full((2, len(probability)), np.nan))
        _, judged, error, upper = self._verdicts or no_verdicts
        columns: dict[str, Any] = {
            "term": pd.array(self.design.term_names, dtype="str"),
            "probability": probability,
            "prior": self._prior_inclusion,
            "mc_error": self._expand_to_all_terms(self._averaging.mc_error, 0.0),
            "baseline_upper": upper,
            "above_baseline": pd.arrays.BooleanArray(judged > upper, np.isnan(upper)),
            "borderline": np.abs(judged - upper) < 2 * error,
            "judged_probability": np.where(np.isnan(judged), probability, judged),
        }
        return pd.DataFrame(columns)

    def baseline(self) -> pd.DataFrame:
        """Return the 5th, 50th and 95th percentiles of a redundant variable's inclusion probability."""
        if self._verdicts is None:
            raise ValueError(NO_BASELINE)
        return pd.DataFrame([self._verdicts.band], columns=["lower", "median", "upper"])

    def models(self, *, top: int | None = None) -> pd.DataFrame:
        """Return the most probable models, best first: ``terms``, ``size``, ``probability`` and ``loss``.

        At most 1,000 are kept, so the probabilities sum to less than one when the posterior is spread wider.
        """
        best = self._averaging.posterior.best
        fitter = self._averaging.model_posterior.fitter
        best = best.select_models(
            np.arange(len(best.mass))[: None if top is None else check_count("top", top)]
        )
        columns = {
            "terms": list_model_terms(self.design, fitter.problem.compute_inclusion_mask(best.models)),
            "size": fitter.problem.n_fixed + fitter.problem.count_free_columns(best.models),
            "probability": best.mass,
            "loss": fitter.compute_loss(best.deviances),
        }
        return pd.DataFrame(columns)

    def sizes(self) -> pd.DataFrame:
        """Return the ``prior`` and posterior ``probability`` of each ``size``, in coefficients."""
        posterior = self._averaging.posterior.sizes
        sizes = self._averaging.model_posterior.problem.n_fixed + np.arange(len(posterior))
        return pd.DataFrame({"size": sizes, "prior": self._prior_sizes, "probability": posterior})

    def coefficients(self) -> pd.DataFrame:
        """Return each column's model-averaged coefficient, in the user's units.

        Returns
        -------
        DataFrame
            ``mean`` and ``sd`` count the models without the column as zeros. ``conditional_mean``,
            ``conditional_sd`` and ``p_positive`` hold given that its term is in, which has ``probability``;
            they are missing for a term that is in no model of any weight. See also `intercept`.
        """
        first = int(self.design.intercept)
        probability = self._column_probabilities[first:]
        conditional_mean, variance, positive = self._moments[:, first:]
        total = probability * (variance + (1 - probability) * conditional_mean**2)
        columns: dict[str, Any] = {
            "column": pd.array(self.design.columns, dtype="str"),
            "term": pd.array(self.design.term_names, dtype="str").take(self._column_term_index[first:]),
            "probability": probability,
            "mean": np.nan_to_num(probability * conditional_mean),
            "sd": np.sqrt(np.where(np.isnan(total), 0, total)),
            "p_positive": np.minimum(positive, 1),
            "conditional_mean": conditional_mean,
            "conditional_sd": np.sqrt(variance),
        }
        return pd.DataFrame(columns)

    @property
    def intercept(self) -> float:
        """The model-averaged intercept; zero for a model without one."""
        return float(self._means[0]) if self.design.intercept else 0.0

    @property
    def slopes(self) -> FloatArray:
        """The model-averaged coefficient of each of ``design.columns``, without the cost of its variance."""
        return self._means[int(self.design.intercept) :].copy()

    def convergence(self) -> pd.DataFrame:
        """Return the sampler's running estimates: ``term``, ``chain``, ``steps`` and ``probability``."""
        chains = self._averaging.chains
        problem = self._averaging.model_posterior.problem
        if chains is None:
            raise ValueError(
                "Every model was enumerated, so the result is exact and there are no chains to check. "
                "Pass search='mcmc' to run the sampler."
            )
        n_chains, n_blocks, _ = chains.blocks.shape
        ends = np.unique(np.linspace(1, n_blocks, 40).round().astype(int))
        running_means = chains.blocks.cumsum(axis=1)[:, ends - 1] / ends[:, None]
        steps = ends * chains.n_steps // (n_chains * n_blocks)
        names = get_term_names(self.design, problem.free_terms)
        index = pd.MultiIndex.from_product(
            [names, range(1, n_chains + 1), steps], names=["term", "chain", "steps"]
        )
        return pd.DataFrame({"probability": running_means.transpose(2, 0, 1).ravel()}, index).reset_index()

    def predict(self, new_data: Any = None, *, offset: Any = None, exposure: Any = None) -> FloatArray:
        """Return the posterior mean of the response: each model's prediction, weighted by its probability.

        Parameters
        ----------
        new_data
            Rows in the user's original columns. By default, the rows that were fitted.
        offset, exposure
            A number, a column name, a Series or an array. By default each is read from `new_data`, if the
            model named it in the formula or by column.
        """
        return self.predict_encoded(*encode_prediction_rows(self.design, new_data, offset, exposure))

    def predict_encoded(self, X: FloatArray, offset: FloatArray | None = None) -> FloatArray:
        """Return `predict` for rows in the columns of ``design.X``; `offset` includes any log exposure."""
        offset = np.zeros(len(X)) if offset is None else offset
        with limit_blas_threads():
            return predict_mean_response(
                self._averaging.model_posterior, *self.weighted_coefficients, X, offset
            )

    @property
    def method_name(self) -> str:
        return "Model averaging"

    def get_settings(self) -> dict[str, object]:
        return asdict(self.settings)

    def build_verdict_columns(self) -> list[VerdictColumn]:
        cells = build_verdict_cells(self.inclusion(), "probability", self.settings.force_in)
        return [VerdictColumn(self.method_name, "", cells)]

    def build_figures(self) -> list[Figure]:
        captions = report.build_captions(self.settings.redundant)
        return [Figure(self.plot(kind), caption) for kind, caption in captions.items()]

    def build_tables(self) -> list[Table]:
        return [build_model_table("The most probable models", self.models(top=5), "probability")]

    def describe_method(self) -> MethodDescription:
        settings = self.settings
        diagnostics = self.diagnostics
        return MethodDescription(
            report.describe_procedure(
                settings.describe(), diagnostics.exact, diagnostics.n_models, diagnostics.n_steps
            ),
            (report.REFERENCE,),
            settings.force_in,
            uses_hierarchy=settings.hierarchy,
            uses_baseline=settings.redundant,
        )

    def _summarise_chains(self, inclusion: pd.DataFrame) -> pd.DataFrame:
        """Return the free terms' rows of `inclusion`, with the pooled estimates of the chains and R-hat."""
        chains = self._averaging.chains
        assert chains is not None
        table = inclusion.assign(
            probability=self._expand_to_all_terms(chains.blocks.mean(axis=(0, 1)), 1.0),
            mc_error=self._expand_to_all_terms(chains.mc_error, 0.0),
            r_hat=self._expand_to_all_terms(chains.r_hat, 1.0),
        )
        return table[~table["term"].isin(self.settings.force_in)]

    @cached_property
    def weighted_coefficients(self) -> tuple[FloatArray, FloatArray]:
        """The coefficients (n_models, n_coefficients) that `predict` averages over, and their weights.

        Under the identity link the averaged coefficients are enough, so there is one row.
        """
        if self.design.family.link_function.is_identity:
            return self._means[None], np.ones(1)
        sample = self._sample.draw_subsample(SAMPLE_SIZE)
        return collect_estimates(self._averaging.model_posterior, sample, with_sd=False).mean, sample.mass

    @cached_property
    def _sample(self) -> ModelSample:
        return self._averaging.get_estimation_sample()

    @cached_property
    def _moments(self) -> FloatArray:
        with limit_blas_threads():
            return compute_moments(
                self._averaging.model_posterior, self._sample, self._column_term_index, with_sd=True
            )

    @cached_property
    def _means(self) -> FloatArray:
        """The averaged coefficients without their variances, which cost several times as much."""
        with limit_blas_threads():
            conditional_mean = compute_moments(
                self._averaging.model_posterior, self._sample, self._column_term_index, with_sd=False
            )[0]
        return np.nan_to_num(self._column_probabilities * conditional_mean)

    @cached_property
    def _prior_inclusion(self) -> FloatArray:
        return self._expand_to_all_terms(
            compute_prior_inclusion(
                self._averaging.model_posterior, self.settings.model_prior, self._averaging.options
            ),
            1.0,
        )

    @cached_property
    def _prior_sizes(self) -> FloatArray:
        with limit_blas_threads():
            return compute_effective_prior(
                self._averaging.model_posterior, self.settings.model_prior, self._averaging.options
            )[1]

    @property
    def _column_term_index(self) -> np.ndarray:
        """Each coefficient's term, and -1 for the intercept."""
        widths = [len(term.columns) for term in self.design.terms]
        return np.repeat(np.arange(-1, len(widths)), [self.design.intercept, *widths])

    @property
    def _column_probabilities(self) -> FloatArray:
        """Each coefficient's probability of being in the model."""
        return np.r_[self._expand_to_all_terms(self._averaging.posterior.inclusion, 1.0), 1.0][
            self._column_term_index
        ]

    def _expand_to_all_terms(self, free_values: FloatArray, forced_value: float) -> FloatArray:
        values = np.full(len(self.design.terms), forced_value)
        values[list(self._averaging.model_posterior.problem.free_terms)] = free_values
        return values

    def build_summary(self) -> Summary:
        table = self.inclusion().sort_values("probability", ascending=False, kind="stable")
        sentence, marks = format_verdicts(table)
        findings = [sentence] if self.settings.redundant else []
        best = self.models(top=1).iloc[0]
        best_terms = format_terms(best["terms"], empty="no terms")
        findings.append(f"Best model (probability {best['probability']:.1%}): {best_terms}.")
        notes = []
        findings += describe_forced_terms(self.settings.force_in)
        if self._verdicts is not None:
            _, median, upper = self._verdicts.band
            notes.append(format_verdict_legend(f"{median:.0%} (up to {upper:.0%})"))
        if (table["judged_probability"] != table["probability"]).any():
            notes.append("A parent of other terms is judged on the models without them.")
        notes += self.diagnostics.notes()
        cells = {"term": table["term"], "prior": table["prior"].map("{:.0%}".format), "posterior": marks}
        setting = [*describe_design(self.design), self.settings.describe(), self.diagnostics.describe()]
        return Summary("Bayesian model averaging", setting, findings, pd.DataFrame(cells), notes)
