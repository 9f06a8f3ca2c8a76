"""The selection procedures as scikit-learn estimators."""

from dataclasses import fields
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from stabviz.estimators.procedures import Procedure
from stabviz.families.base import Family
from stabviz.families.data import is_integer_valued
from stabviz.families.registry import resolve_family
from stabviz.inputs.family_parameters import estimate_family_parameters
from stabviz.inputs.frames import check_finite, convert_to_frame, require_columns
from stabviz.inputs.limits import check_size
from stabviz.inputs.model import Design, Term
from stabviz.inputs.response import check_response
from stabviz.methods.common.settings import Names
from stabviz.resampling import resolve_seed
from stabviz.utils.arrays import FloatArray
from stabviz.utils.formatting import format_names
from stabviz.utils.validation import check_choice

_ARRAY_CHECK_OPTIONS: dict[str, Any] = {"dtype": np.float64, "accept_sparse": "csr"}


class BaseSelectionEstimator(BaseEstimator):
    """The parameters, fitting and prediction common to the regressor and the classifier."""

    def __init__(
        self,
        method: str = "subsets",
        *,
        penalty: float | str | None = None,
        search: str = "auto",
        family: Any = None,
        force_in: Names = (),
        max_size: int | None = None,
        l1_ratio: float = 1.0,
        adaptive: bool | float = False,
        weight_type: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.method = method
        self.penalty = penalty
        self.search = search
        self.family = family
        self.force_in = force_in
        self.max_size = max_size
        self.l1_ratio = l1_ratio
        self.adaptive = adaptive
        self.weight_type = weight_type
        self.random_state = random_state

    def build_procedure(self, design: Design) -> Procedure:
        """Return the procedure of these parameters, validated against `design`."""
        return Procedure(
            **{field.name: getattr(self, field.name) for field in fields(Procedure)}
        ).validate_settings(design)

    def _select_and_fit(self, X: FloatArray, y: FloatArray, sample_weight: Any, family: Family) -> Self:
        """Run the procedure on validated `X` and `y`, and set the fitted attributes."""
        names = tuple(getattr(self, "feature_names_in_", [f"x{index}" for index in range(X.shape[1])]))
        design = _build_design(
            _convert_to_dense(X),
            y,
            _validate_sample_weight(sample_weight, len(y)),
            self.weight_type,
            names,
            family,
        )
        state = self.random_state
        seed = resolve_seed(state.randint(2**31) if isinstance(state, np.random.RandomState) else state)
        self._fit = self.build_procedure(design).fit(design, seed)
        self.selected_ = self._fit.terms
        self.support_ = np.isin(names, self.selected_)
        self.coef_ = self._fit.coefficients
        self.intercept_ = self._fit.intercept
        return self

    def _predict_mean(self, X: Any) -> FloatArray:
        """Validate `X` and return the expected response of each row."""
        check_is_fitted(self)
        if hasattr(X, "columns"):
            X = self._fill_unused_columns(X)
        return self._fit.predict(
            _convert_to_dense(validate_data(self, X, reset=False, **_ARRAY_CHECK_OPTIONS))
        )

    def _fill_unused_columns(self, X: Any) -> Any:
        """Return a frame with zeros in the training columns that no prediction depends on.

        A matrix gets no such treatment, since scikit-learn's estimator checks require NaN in any of its
        columns to raise an error in ``predict`` if it does so in ``fit``.
        """
        frame = X if isinstance(X, pd.DataFrame) else convert_to_frame(X)
        required_mask = self._fit.required_mask
        names = getattr(self, "feature_names_in_", None)
        if names is not None and frame.columns.isin(names).all() and frame.columns.is_unique:
            require_columns(frame, names[required_mask])
            frame = frame.reindex(columns=names)
        elif frame.shape[1] != len(required_mask):
            return X
        values = np.zeros(frame.shape)
        if required_mask.any():
            values[:, required_mask] = check_array(frame.iloc[:, required_mask], ensure_all_finite=False)
        check_finite(frame.columns, values)
        return pd.DataFrame(values, columns=frame.columns)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class SelectionRegressor(RegressorMixin, BaseSelectionEstimator):
    """A regression that selects its own columns each time that it is fitted.

    In `stabviz.compare` it selects among the model's terms, with their factors, hierarchy, weights and
    offset. On its own it takes a numeric X, and each column is a term. To predict from a data frame it
    needs only the columns with a non-zero coefficient; the others may be absent or have missing values.

    Parameters
    ----------
    method
        ``"subsets"`` refits the subset with the smallest ``loss + penalty * size``. ``"lasso"`` keeps the
        lasso's shrunken coefficients. ``"bma"`` averages over subsets. ``"fence"`` refits the choice of
        `adaptive_fence`, or with a warning that of BIC, if the fence can make none.
    penalty
        For subsets a number, ``"aic"`` or ``"bic"`` (the default). For the lasso a number, or ``"min"``
        (the default) or ``"1se"`` from ten-fold cross-validation.
    search
        As in `vis` and `bma`. ``"forward"`` and ``"backward"`` are the classic stepwise procedures.
    family
        As in `stabviz.design`. By default Gaussian, and in `stabviz.compare` the model's own.
    force_in
        Columns to keep, by name. Those of an array are x0, x1 and so on.
    max_size
        The largest model, in coefficients. With as many columns as rows, a quarter of the rows by default.
    l1_ratio, adaptive
        The elastic net and the adaptive lasso, as in `bootstrap_lasso`.
    weight_type
        Whether ``sample_weight`` counts observations (``"frequency"``) or gives their precisions
        (``"variance"``). ``"auto"`` reads whole numbers as counts, as scikit-learn does.
    random_state
        A seed for the lasso's folds, the sampler and the fence's simulations.

    Attributes
    ----------
    selected_, support_
        The selected columns, by name and as a mask. For ``"bma"``, those with probability above 0.5.
    coef_, intercept_
        On the scale of the link, with zero for a column left out.

    Examples
    --------
    >>> import stabviz
    >>> X = stabviz.datasets.diabetes()
    >>> y = X.pop("progression")
    >>> stabviz.SelectionRegressor(penalty="bic").fit(X, y).selected_
    ('sex', 'bmi', 'bp', 'hdl', 'ltg')
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Select columns and fit them."""
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=3, **_ARRAY_CHECK_OPTIONS)
        family = resolve_family("gaussian" if self.family is None else self.family)
        if np.ptp(y := y.astype(float)):
            check_response(y, "y", family, has_trials=False)
        return self._select_and_fit(X, y, sample_weight, family)

    def predict(self, X: Any) -> FloatArray:
        """Return the expected response."""
        return self._predict_mean(X)


class SelectionClassifier(ClassifierMixin, BaseSelectionEstimator):
    """A logistic regression for two classes that selects its own columns each time that it is fitted.

    The parameters and attributes are those of `SelectionRegressor`. `family` may be ``"probit"`` or
    ``"cloglog"``, and the coefficients are for the second of ``classes_``.

    Examples
    --------
    >>> import stabviz
    >>> data = stabviz.datasets.affairs()
    >>> X = data[["rating", "years_married", "children"]]
    >>> stabviz.SelectionClassifier().fit(X, data["affair"]).selected_
    ('rating', 'years_married')
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Select columns and fit them."""
        X, y = validate_data(self, X, y, ensure_min_samples=3, **_ARRAY_CHECK_OPTIONS)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) > 2:
            raise ValueError(
                "Only binary classification is supported. "
                f"y has the classes {format_names(self.classes_.tolist())}; wrap this in OneVsRestClassifier."
            )
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, so there is nothing to explain.")
        family = resolve_family("binomial" if self.family is None else self.family)
        if not family.is_classification:
            raise ValueError(f"family must be binomial here; for {self.family!r} use SelectionRegressor.")
        return self._select_and_fit(X, codes.astype(float), sample_weight, family)

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each of ``classes_``."""
        positive_probability = self._predict_mean(X)
        return np.column_stack([1 - positive_probability, positive_probability])

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the more probable class."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _convert_to_dense(X: Any) -> FloatArray:
    """Return `X` as a dense array. scikit-learn's encoders return sparse matrices by default."""
    check_size(*X.shape)
    return X if isinstance(X, np.ndarray) else X.toarray()


def _validate_sample_weight(sample_weight: Any, n_rows: int) -> FloatArray:
    """Return `sample_weight` as non-negative floats, shape (n_rows,); ones if it is None."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows:,} rows.")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must not be negative, and not all weights may be zero.")
    return weights


def _build_design(
    X: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    weight_type: str,
    names: tuple[str, ...],
    family: Family,
) -> Design:
    """Return a design of sorted, distinct rows, so that a frequency weight is equivalent to repeated rows.

    Parameters
    ----------
    X : float array, shape (n_rows, n_columns)
        Each column becomes a term, with its name from `names`.
    y, weights : float arrays, shape (n_rows,)
        The response and ``sample_weight``. Rows of zero weight are dropped.
    """
    weight_type = check_choice("weight_type", weight_type, ("auto", "frequency", "variance"))
    is_integer = is_integer_valued(weights) and weights[weights > 0].min() > 0.5
    if weight_type == "frequency" and not is_integer:
        raise ValueError("With weight_type='frequency', sample_weight must hold whole numbers.")
    is_frequency = is_integer and weight_type != "variance"
    counts = np.rint(weights) if is_frequency else (weights > 0).astype(float)
    table = np.column_stack([X, y, np.ones(len(y)) if is_frequency else weights])
    table = np.ascontiguousarray(table[counts > 0])
    _, unique_indices, inverse_indices = np.unique(
        table.view(f"V{table[0].nbytes}").ravel(), return_index=True, return_inverse=True
    )
    counts = np.bincount(inverse_indices, counts[counts > 0]).astype(float)
    design = Design(
        X=table[unique_indices, :-2],
        columns=names,
        terms=tuple(Term(name, range(index, index + 1)) for index, name in enumerate(names)),
        intercept=True,
        y=table[unique_indices, -2],
        weights=table[unique_indices, -1],
        fit_rows=np.arange(len(unique_indices)),
        n_fit_rows=len(unique_indices),
        family=family,
        frequencies=counts if counts.max() > 1 else None,
    )
    return estimate_family_parameters(design).freeze_arrays()
