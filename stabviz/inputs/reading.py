"""`design`: the entry point for every kind of model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from stabviz.exceptions import UnsupportedModelTypeError
from stabviz.families.registry import resolve_family
from stabviz.inputs.assembly import build_design
from stabviz.inputs.formula.expression import Expression, compile_expression
from stabviz.inputs.formula.syntax import Factor
from stabviz.inputs.frames import convert_to_floats, convert_to_frame
from stabviz.inputs.model import Design
from stabviz.inputs.offsets import OffsetSources, compute_log_exposure
from stabviz.inputs.raw_design import RawDesign
from stabviz.inputs.readers.formula import read_formula
from stabviz.inputs.readers.sklearn import read_estimator
from stabviz.inputs.readers.statsmodels import read_statsmodels
from stabviz.inputs.rows import Rows, encode_clusters
from stabviz.inputs.terms import merge_groups
from stabviz.utils.arrays import FloatArray
from stabviz.utils.formatting import format_names
from stabviz.utils.process_state import preserve_warning_filters
from stabviz.utils.validation import check_choice


@preserve_warning_filters
def design(
    model: Any,
    data: Any = None,
    y: Any = None,
    *,
    family: Any = None,
    weights: Any = None,
    weight_type: str = "variance",
    offset: Any = None,
    exposure: Any = None,
    clusters: Any = None,
    groups: Mapping[str, Iterable[Any]] | None = None,
) -> Design:
    """Read a regression into a `Design`, which every analysis accepts in place of a model.

    Parameters
    ----------
    model
        A statsmodels model or fit, a formula, a scikit-learn linear estimator or pipeline, or a `Design`.
    data
        The data frame for a formula, or the predictors for an estimator.
    y
        The response for an estimator: values, or the name of a column of `data`.
    family
        ``"gaussian"``, ``"binomial"``, ``"probit"``, ``"cloglog"``, ``"quasibinomial"``, ``"poisson"``,
        ``"quasipoisson"``, ``"negative_binomial"``, ``"gamma"`` (log link), or a statsmodels family.
        By default the model's own, and Gaussian for a formula.
    weights, offset, exposure, clusters
        A column name, a Series (matched by index) or an array (matched by position). The offset, and the
        logarithm of the exposure, are added to the linear predictor. Clusters are resampled whole.
    weight_type
        ``"variance"`` (inverse variances), ``"frequency"`` (counts of identical observations) or
        ``"sampling"`` (scaled to mean 1).
    groups
        Columns that enter and leave together, such as ``{"region": ["north", "south"]}``.

    Returns
    -------
    Design

    Examples
    --------
    >>> import stabviz
    >>> data = stabviz.datasets.diabetes()
    >>> stabviz.design("progression ~ bmi * sex + np.log(bp)", data).term_names
    ('bmi', 'sex', 'bmi:sex', 'np.log(bp)')
    """
    weight_type = check_choice("weight_type", weight_type, ("variance", "frequency", "sampling"))
    if weights is None and weight_type != "variance":
        raise ValueError(f"weight_type={weight_type!r} describes weights=, which was not given.")
    if isinstance(model, Design):
        other_family = None if family is None or resolve_family(family) == model.family else family
        _reject_arguments("a Design", data=data, y=y, family=other_family, groups=groups)
        _reject_arguments("a Design", weights=weights, offset=offset, exposure=exposure)
        return model if clusters is None else _replace_clusters(model, clusters)
    raw = _read_model(model, data, y, family, auxiliary_values=[weights, offset, exposure, clusters])
    if weights is not None:
        _add_weights(raw, weights, weight_type)
    if offset is not None or exposure is not None:
        _add_offset(raw, offset, exposure)
    if clusters is not None:
        raw.clusters = raw.rows.align_values("clusters", clusters).to_numpy()
        raw.cov_type = raw.cov_type if raw.from_fit else "cluster"
    if groups is not None:
        raw.terms = merge_groups(raw.terms, groups)
    return build_design(raw)


@contextmanager
def open_design(model: Any, data: Any = None, y: Any = None, **options: Any) -> Iterator[Design]:
    """Read a `design` for an analysis. A ValueError raised in the block mentions any dropped rows."""
    loaded = design(model, data, y, **options)
    with loaded.missing_rows.explain_errors():
        yield loaded


def _replace_clusters(loaded: Design, clusters: Any) -> Design:
    origin = loaded.origin or Rows(np.arange(loaded.n_rows), loaded.n_rows)
    codes = encode_clusters(origin.align_values("clusters", clusters))
    return replace(
        loaded, clusters=codes, cov_type=loaded.cov_type if loaded.from_fit else "cluster"
    ).freeze_arrays()


def _read_model(model: Any, data: Any, y: Any, family: Any, auxiliary_values: Sequence[Any]) -> RawDesign:
    """Dispatch `model` to its reader. Columns in `auxiliary_values` are not implicit predictors."""
    requested_family = None if family is None else resolve_family(family)
    reserved = {name for name in auxiliary_values if isinstance(name, str)}
    libraries = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    if isinstance(model, str):
        _reject_arguments("a formula, whose left side names the response", y=y)
        reserved |= {str(values.name) for values in auxiliary_values if _is_column_of(data, values)}
        raw = read_formula(model, data, reserved)
    elif "statsmodels" in libraries:
        _reject_arguments("a statsmodels model, which holds its own data", data=data, y=y)
        raw = read_statsmodels(model)
    elif "sklearn" in libraries:
        raw = read_estimator(model, data, y, reserved)
    else:
        raise UnsupportedModelTypeError(_describe_unsupported_model(model))
    raw.family = requested_family or raw.family
    return raw


def _describe_unsupported_model(model: Any) -> str:
    if model is None:
        received = "None"
    elif isinstance(model, type):
        received = f"the class {model.__name__}"
    else:
        received = f"a {type(model).__name__}"
    message = (
        "model must be a statsmodels model or fit, a formula such as 'y ~ .' followed by a data frame, "
        f"a scikit-learn linear estimator followed by X and y, or a Design; got {received}."
    )
    if isinstance(model, list | tuple):
        message += " Fits to several imputed data sets cannot be pooled."
    return message


def _is_column_of(data: Any, values: Any) -> bool:
    """Return whether `values` is a column of `data`, as ``data["site"]`` is."""
    name = getattr(values, "name", None)
    if name is None or name not in getattr(data, "columns", ()):
        return False
    return isinstance(values, type(data[name])) and values.equals(data[name])


def _reject_arguments(model_kind: str, **arguments: Any) -> None:
    if given := [name for name, value in arguments.items() if value is not None]:
        raise ValueError(
            f"{format_names(given)} cannot be given with {model_kind}. Leave it out, or start from the data."
        )


def _add_weights(raw: RawDesign, weights: Any, weight_type: str) -> None:
    attribute = "frequencies" if weight_type == "frequency" else "weights"
    if getattr(raw, attribute) is not None:
        raise ValueError("The model has weights of its own, so weights= cannot be given too.")
    setattr(raw, attribute, convert_to_floats("weights", raw.rows.align_values("weights", weights)))
    raw.is_survey = weight_type == "sampling"
    if raw.is_survey and raw.cov_type == "nonrobust":
        # Model-based standard errors would read sampling weights as precisions.
        raw.cov_type = "HC1"


def _add_offset(raw: RawDesign, offset: Any, exposure: Any) -> None:
    if raw.offset is not None:
        raise ValueError(
            "The model has an offset or exposure of its own, so offset= or exposure= cannot be given too."
        )
    total: FloatArray | float = (
        0.0 if offset is None else convert_to_floats("offset", raw.rows.align_values("offset", offset))
    )
    if exposure is not None:
        total = total + compute_log_exposure(
            raw.family, convert_to_floats("exposure", raw.rows.align_values("exposure", exposure))
        )
    raw.offset = np.asarray(total)
    arguments = {"offset": offset, "exposure": exposure}
    raw.offset_sources = OffsetSources(
        {name: _compile_column(given, raw) for name, given in arguments.items() if given is not None}
    )


def _compile_column(given: Any, raw: RawDesign) -> list[Expression]:
    """Return the expression of a column that is `given` by name, and none for one given as values."""
    if not np.isscalar(given) or raw.rows.frame is None:
        return []
    return [compile_expression(Factor(str(given), False), convert_to_frame(raw.rows.frame), lambda names: {})]
