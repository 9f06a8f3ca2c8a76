"""From a `RawDesign` to a `Design`: the steps and checks that are common to all readers."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stabviz.exceptions import DependenceWarning, Message, warn
from stabviz.families.data import is_integer_valued
from stabviz.inputs.column_selection import select_columns
from stabviz.inputs.family_parameters import estimate_family_parameters
from stabviz.inputs.frames import check_finite
from stabviz.inputs.missing_rows import MissingRows
from stabviz.inputs.model import Design
from stabviz.inputs.raw_design import RawDesign
from stabviz.inputs.response import check_response, read_response, round_proportions
from stabviz.inputs.rows import encode_clusters
from stabviz.utils.arrays import FloatArray, IndexArray

_MIN_ROWS = 3


def build_design(raw: RawDesign) -> Design:
    """Validate `raw`, drop uninformative rows and columns, and return a read-only copy."""
    missing_rows = _count_missing_rows(raw)
    with missing_rows.explain_errors():
        return _convert_raw_design(raw, missing_rows)


def _get_weights_and_offset(raw: RawDesign) -> dict[str, FloatArray]:
    """Return the weights, frequencies and offset that `raw` has, by their names in messages."""
    vectors = {"weights": raw.weights, "frequency weights": raw.frequencies, "offset": raw.offset}
    return {name: values for name, values in vectors.items() if values is not None}


def _count_missing_rows(raw: RawDesign) -> MissingRows:
    """Add the rows with a missing weight or offset to those that the reader dropped."""
    masks = {name: np.isnan(values) for name, values in _get_weights_and_offset(raw).items()}
    return raw.missing_rows.add_rows(masks if raw.drops_missing else {}, raw.rows.total_count)


@dataclass(frozen=True, eq=False)
class _WeightedResponse:
    """The fields of `Design` with the same names. Arrays have shape (n_rows,)."""

    y: FloatArray
    trials: FloatArray | None
    weights: FloatArray | None
    frequencies: FloatArray | None


def _convert_raw_design(raw: RawDesign, missing_rows: MissingRows) -> Design:
    _check_row_count(len(raw.rows.positions), raw)
    response = read_response(raw.outcomes, raw.response, raw.family)
    fit_mask, rows = _select_rows(raw, response.trials)
    _check_row_count(len(rows), raw)
    notes = [*missing_rows.build_notes(), *raw.notes]
    weighted = _WeightedResponse(
        response.y[rows],
        _take_rows(response.trials, rows),
        _take_rows(raw.weights, rows),
        _take_rows(raw.frequencies, rows),
    )
    weighted = _resolve_weights(raw, weighted, notes)
    check_response(weighted.y, raw.response, raw.family, weighted.trials is not None)
    _report_model_mismatches(raw, weighted.y, notes)
    selection = select_columns(raw, rows, notes)
    for factor, levels in raw.factor_levels.items():
        factor.restrict_levels(levels.iloc[rows].unique().tolist())
    design = Design(
        X=selection.X,
        columns=selection.names,
        terms=selection.terms,
        intercept=selection.intercept,
        y=weighted.y,
        weights=np.ones(len(rows)) if weighted.weights is None else weighted.weights,
        fit_rows=np.cumsum(fit_mask)[rows] - 1,
        n_fit_rows=int(fit_mask.sum()),
        family=raw.family,
        response=raw.response,
        event=raw.event or response.event,
        frequencies=weighted.frequencies,
        trials=weighted.trials,
        offset=_take_rows(raw.offset, rows),
        clusters=None if raw.clusters is None else encode_clusters(raw.clusters[rows]),
        n_dropped=raw.rows.total_count - len(rows),
        missing_rows=missing_rows,
        notes=tuple(notes),
        from_fit=raw.from_fit,
        cov_type=raw.cov_type,
        cov_options=raw.cov_options,
        encoder=raw.encoder.select_columns(selection.raw_indices),
        offset_sources=raw.offset_sources,
        origin=raw.rows.take(rows),
    )
    return estimate_family_parameters(design).freeze_arrays()


def _take_rows(values: FloatArray | None, rows: IndexArray) -> FloatArray | None:
    return None if values is None else values[rows]


def _resolve_weights(raw: RawDesign, response: _WeightedResponse, notes: list[str]) -> _WeightedResponse:
    """Scale sampling weights to mean 1, or convert the weights of binomial proportions to trials."""
    weights = response.weights
    if raw.is_survey and weights is not None:
        return replace(response, weights=weights / weights.mean())
    if raw.is_survey or not raw.family.accepts_trials or response.trials is not None:
        return response
    totals = response.frequencies if weights is None and raw.family.counts_trials else weights
    if totals is not None and (proportions := round_proportions(response.y, totals, raw.family)) is not None:
        notes.append("The weights are read as the number of trials behind each share.")
        frequencies = None if weights is None else response.frequencies
        return _WeightedResponse(proportions, np.rint(totals), None, frequencies)
    if weights is not None and raw.family.counts_trials and not 0.8 < weights.mean() < 1.25:
        notes.append(
            f"The weights average {weights.mean():.3g}, and multiply the evidence by as much. If they "
            "are counts or survey weights, use weight_type='frequency' or 'sampling' in stabviz.design."
        )
    return response


def _report_model_mismatches(raw: RawDesign, y: FloatArray, notes: list[str]) -> None:
    """Add to `notes` a linear model of a binary response, and serial correlation without clusters."""
    if raw.family.is_linear and ((y == 0) | (y == 1)).all():
        notes.append("The response has two values, but the model is linear; family='binomial' is logistic.")
    if raw.cov_type.lower() == "hac" and raw.clusters is None:
        notes.append(
            "The fit has HAC standard errors, but rows are resampled as if independent unless you pass "
            "blocks of consecutive rows as clusters=."
        )
        warn(Message(notes[-1], DependenceWarning))


def _check_row_count(n_rows: int, raw: RawDesign) -> None:
    if n_rows < _MIN_ROWS:
        raise ValueError(
            f"Only {n_rows} of the {raw.rows.total_count:,} rows are complete and have a positive weight; "
            f"at least {_MIN_ROWS} are needed."
        )


def _select_rows(raw: RawDesign, trials: FloatArray | None) -> tuple[NDArray[np.bool_], IndexArray]:
    """Return a mask of the rows of the user's fit, and the indices of those with a positive weight."""
    vectors = _get_weights_and_offset(raw)
    fit_mask = np.ones(len(raw.rows.positions), dtype=bool)
    if raw.drops_missing:
        for values in vectors.values():
            fit_mask &= ~np.isnan(values)
    used_mask = fit_mask.copy() if trials is None else fit_mask & (trials > 0)
    if raw.missing_mask is not None:
        used_mask &= ~raw.missing_mask
    for name, values in vectors.items():
        check_finite([name], values[used_mask if name == "offset" else fit_mask, None])
        if name != "offset":
            if (n_negative := np.count_nonzero(values[fit_mask] < 0)) > 0:
                raise ValueError(
                    f"The {name} are negative in {n_negative:,} rows; they must be zero or more."
                )
            used_mask &= values > 0
    if raw.frequencies is not None and not is_integer_valued(raw.frequencies[fit_mask]):
        raise ValueError(
            "Frequency weights count observations, so they must be whole numbers. For other weights use "
            "weight_type='variance' or 'sampling' (in statsmodels, var_weights=)."
        )
    return fit_mask, np.flatnonzero(used_mask)
