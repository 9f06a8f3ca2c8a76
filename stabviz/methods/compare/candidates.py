"""The candidates of `compare`: fixed terms, selection procedures, and scikit-learn estimators."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_classifier
lazy from sklearn import ensemble
lazy from sklearn.linear_model import RidgeCV
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import StandardScaler

from stabviz.estimators.procedures import Procedure, fit_terms
from stabviz.estimators.selection import BaseSelectionEstimator, SelectionClassifier, SelectionRegressor
from stabviz.families.base import Family
from stabviz.families.registry import resolve_family
from stabviz.inputs.estimator_data import EstimatorData, build_estimator_data, is_from_pipeline
from stabviz.inputs.family_parameters import estimate_family_parameters
from stabviz.inputs.frames import is_numeric_dtype
from stabviz.inputs.model import Design
from stabviz.methods.common.settings import find_term_indices
from stabviz.resampling import resolve_seed
from stabviz.sklearn_adapter.fitting import (
    check_estimator_instance,
    fit_clone,
    format_estimator_name,
    is_predictor,
    resolve_forced_terms,
    try_call,
)
from stabviz.sklearn_adapter.leakage import check_refittable
from stabviz.sklearn_adapter.metadata import check_groups_available
from stabviz.utils.arrays import FloatArray
from stabviz.utils.formatting import format_names


class Prediction(NamedTuple):
    """The expected held-out responses, and how many terms were used; NaN where that is not known."""

    mean: FloatArray
    n_terms: float = np.nan


@dataclass(frozen=True, eq=False)
class Split:
    """One fold's training and held-out designs, and the index in the user's design of each of their rows."""

    train: Design
    test: Design
    train_source: NDArray[np.intp]
    test_source: NDArray[np.intp]

    @cached_property
    def training_data(self) -> EstimatorData:
        """The training rows as scikit-learn arrays."""
        return build_estimator_data(self.train)


@dataclass(frozen=True)
class FixedTermsCandidate:
    """A candidate that fits the same terms in every fold."""

    terms: tuple[str, ...]

    def fit_predict(self, split: Split, rng: np.random.Generator) -> Prediction:
        """Fit to the training rows and predict the held-out ones."""
        return Prediction(
            fit_terms(split.train, self.terms).predict(split.test.X, split.test.offset), len(self.terms)
        )


@dataclass(frozen=True)
class ProcedureCandidate:
    """A stabviz selection procedure. It is fitted to the design, including its terms and offset."""

    procedure: Procedure
    family: Family | None
    seed: int | None

    def fit_predict(self, split: Split, rng: np.random.Generator) -> Prediction:
        """Select and fit on the training rows, and predict the held-out ones."""
        train = (
            split.train
            if self.family is None
            else estimate_family_parameters(replace(split.train, family=self.family))
        )
        fit = self.procedure.fit(train, resolve_seed(rng) if self.seed is None else self.seed)
        return Prediction(fit.predict(split.test.X, split.test.offset), len(fit.terms))


@dataclass(frozen=True, eq=False)
class SklearnCandidate:
    """Any other scikit-learn estimator. It receives `frame`, or the design's columns if that is None."""

    estimator: Any
    frame: pd.DataFrame | None

    def fit_predict(self, split: Split, rng: np.random.Generator) -> Prediction:
        """Fit a clone to the training rows and predict the held-out ones."""
        data = split.training_data
        test = split.test
        is_classification = is_classifier(self.estimator)
        X = data.X.copy() if self.frame is None else self.frame.iloc[split.train_source[data.source]]
        model = fit_clone(
            self.estimator,
            rng,
            X,
            data.y.astype(int if is_classification else float),
            data.weights,
            data.clusters,
        )
        X_test = test.X.copy() if self.frame is None else self.frame.iloc[split.test_source]
        if is_classification and not hasattr(model, "predict_proba"):
            raise TypeError("It gives no probabilities to score. Wrap it in CalibratedClassifierCV.")
        if is_classification:
            return Prediction(model.predict_proba(X_test) @ (np.asarray(model.classes_) == 1))
        mean = np.asarray(model.predict(X_test), float).reshape(test.n_rows)
        if test.offset is not None:
            mean = test.family.link_function.add_offset(mean, test.offset)
        return Prediction(mean)


Candidate = FixedTermsCandidate | ProcedureCandidate | SklearnCandidate


def read_candidates(candidates: Any, design: Design) -> dict[str, Candidate]:
    """Validate the argument `candidates` before anything is fitted, and return them by name."""
    is_default = candidates is None
    if is_default:
        candidates = build_default_candidates(design)
    if not isinstance(candidates, Mapping) or not candidates:
        example = "{'small': ['age', 'sex'], 'ridge': RidgeCV()}"
        raise TypeError(
            f"candidates must map names to lists of terms or to estimators, such as {example}; "
            f"got {candidates!r}."
        )
    if len(set(map(str, candidates))) < len(candidates):
        raise ValueError(f"The candidates {format_names(candidates)} need names that differ as text.")
    return {
        str(name): _read_candidate(f"Candidate {name!r}", candidate, design, is_default)
        for name, candidate in candidates.items()
    }


def _read_candidate(label: str, candidate: Any, design: Design, is_default: bool) -> Candidate:
    """Validate and wrap one list of terms or estimator. `label` identifies it in error messages."""
    if isinstance(candidate, Iterable) and not hasattr(candidate, "fit"):
        return FixedTermsCandidate(
            tuple(design.term_names[index] for index in find_term_indices(label, candidate, design))
        )
    check_estimator_instance(label, candidate)
    if is_classifier(candidate) and not design.family.is_classification:
        raise ValueError(
            f"{label} is a classifier, but this is a {design.family.label} model. For a response with two "
            "classes, pass family='binomial'."
        )
    if isinstance(candidate, BaseSelectionEstimator):
        try:
            procedure = candidate.build_procedure(design)
        except ValueError as error:
            raise ValueError(f"{label}: {error}") from None
        family = None if candidate.family is None else resolve_family(candidate.family)
        if (
            family is not None
            and design.offset is not None
            and family.link_function is not design.family.link_function
        ):
            raise ValueError(
                f"{label} has the {family.link} link, but the offset is for the {design.family.link}."
            )
        seed = candidate.random_state if isinstance(candidate.random_state, int) else None
        return ProcedureCandidate(procedure, family, seed)
    if not is_predictor(candidate):
        raise TypeError(
            f"{label}, {format_estimator_name(candidate)}, does not predict. Follow it with a model."
        )
    if is_classifier(candidate) and not design.family.counts_trials and not np.isin(design.y, (0, 1)).all():
        raise ValueError(f"{label} is a classifier, but the response contains proportions. Use a regressor.")
    check_refittable(label, candidate)
    check_groups_available(candidate, design.clusters)
    frame = None if is_default else _select_pipeline_input(candidate, design)
    if frame is None and (resolved := resolve_forced_terms(candidate, design)) is not None:
        return SklearnCandidate(resolved, pd.DataFrame(design.X, columns=list(design.columns)))
    return SklearnCandidate(candidate, frame)


def _select_pipeline_input(candidate: Any, design: Design) -> pd.DataFrame | None:
    """Return the user's columns for a candidate that preprocesses them; None if it needs the design's."""
    parameters = [(name.split("__")[-1], value) for name, value in candidate.get_params().items()]
    parameter_names = {name for name, _ in parameters}
    if parameter_names & {"transformers", "categories"}:
        selectors = [
            np.ravel(transformer[2])
            for name, transformers in parameters
            if name == "transformers"
            for transformer in transformers
        ]
        return _select_input_columns(
            design, {name for names in selectors for name in names if isinstance(name, str)}
        )
    if "steps" not in parameter_names or not is_from_pipeline(design):
        return None
    # The candidate's steps replace the model's preprocessing, which would otherwise be applied first.
    frame = _select_input_columns(design, set())
    is_valid_input = all(map(is_numeric_dtype, frame.dtypes)) and (
        "missing_values" in parameter_names or frame.notna().all(axis=None)
    )
    return frame if is_valid_input else None


def _select_input_columns(design: Design, extra_names: set[str]) -> pd.DataFrame:
    """Return the model's input columns and `extra_names`; the design's columns if no frame is stored."""
    origin = design.origin
    encoder = design.encoder
    if origin is None or origin.frame is None or encoder is None:
        return pd.DataFrame(design.X, columns=list(design.columns))
    required_names = {*encoder.inputs, *(extra_names - {design.response})}
    return origin.frame.iloc[origin.positions, origin.frame.columns.map(str).isin(required_names)]


def build_default_candidates(design: Design) -> dict[str, Any]:
    """Return the default candidates, without those that do not apply to `design` or would be slow on it."""
    is_linear = design.family.is_linear
    n_terms = len(design.terms)
    estimator_class = SelectionClassifier if design.family.is_classification else SelectionRegressor
    is_low_dimensional = len(design.columns) < design.n_obs / 2
    candidates: dict[str, Any] = {"no terms": []}
    if is_low_dimensional:
        candidates["all terms"] = design.term_names
    if is_low_dimensional and n_terms <= (40 if is_linear else 20):
        candidates |= {
            f"best subset ({name})": estimator_class(penalty=name.lower()) for name in ("AIC", "BIC")
        }
    elif len(design.columns) <= 200:
        candidates["forward (BIC)"] = estimator_class(search="forward")
    if is_low_dimensional and n_terms <= (25 if is_linear else 12) and design.clusters is None:
        candidates["model averaging"] = estimator_class("bma")
    candidates["lasso"] = estimator_class("lasso")
    # scikit-learn supports neither every offset nor very large counts.
    training_data = try_call(lambda: build_estimator_data(design)).value
    return (
        candidates if training_data is None else candidates | _build_default_estimators(design, training_data)
    )


def _build_default_estimators(design: Design, training_data: EstimatorData) -> dict[str, Any]:
    """Return the default ridge regression, random forest and boosting candidates that apply."""
    candidates = {}
    n_rows = len(training_data.y)
    if design.family.is_linear and design.clusters is None:
        candidates["ridge"] = make_pipeline(StandardScaler(), RidgeCV(n_rows * np.logspace(-5, 3, 33)))
    forest_options: dict[str, Any] = {
        "min_samples_leaf": 5,
        "max_samples": None if n_rows < 20_000 else 5_000,
    }
    boosting_options: dict[str, Any] = {"max_depth": 3, "learning_rate": 0.05, "min_samples_leaf": 10}
    if design.family.is_classification and np.isin(training_data.y, (0, 1)).all():
        candidates["random forest"] = ensemble.RandomForestClassifier(**forest_options)
        candidates["boosting"] = ensemble.HistGradientBoostingClassifier(**boosting_options)
        return candidates
    candidates["random forest"] = ensemble.RandomForestRegressor(
        criterion=design.family.forest_criterion, max_features=1 / 3, **forest_options
    )
    candidates["boosting"] = ensemble.HistGradientBoostingRegressor(
        loss=design.family.boosting_loss, **boosting_options
    )
    return candidates
