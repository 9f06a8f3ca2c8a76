"""The adaptive fence's curve at every cutoff, with no grid, and its peaks."""

from typing import NamedTuple

import numpy as np
lazy from scipy.signal import find_peaks

from stabviz.utils.arrays import FloatArray, IndexArray, PackedModels

# Probabilities are sums of fractions, so equal ones can differ by rounding error.
_DECIMALS = 10


class CutoffIntervals(NamedTuple):
    """The intervals of cutoffs on which simulations select their models.

    Attributes
    ----------
    low, high : float array, shape (n_intervals,)
        The limits of the half-open interval ``[low, high)``.
    weight : float array, shape (n_intervals,)
        1/m, where m counted models of the selected size pass the fence on the interval.
    model : int array, shape (n_intervals, n_words)
        The packed selected model.
    """

    low: FloatArray
    high: FloatArray
    weight: FloatArray
    model: PackedModels


class SelectionCurve(NamedTuple):
    """The selection probability of the most frequently selected model, as a step function of the cutoff.

    Attributes
    ----------
    cutoff, probability : float array, shape (n_steps,)
        The left end and the height of each step.
    model_index : int array, shape (n_steps,)
        The row of `models` that is selected most often on the step; -1 where no model passes.
    models : int array, shape (n_models, n_words)
        The distinct packed models that any simulation selects.
    """

    cutoff: FloatArray
    probability: FloatArray
    model_index: IndexArray
    models: PackedModels


class Peak(NamedTuple):
    """A local maximum of a `SelectionCurve`. `rise` is its height above the higher adjacent minimum."""

    step_index: int
    cutoff: float
    rise: float


def compute_interval_ends(loglik_differences: FloatArray) -> FloatArray:
    """Return, for each size along the last axis, the minimum cutoff at which a smaller size passes."""
    ends = np.full_like(loglik_differences, np.inf)
    np.minimum.accumulate(loglik_differences[..., :-1], axis=-1, out=ends[..., 1:])
    return ends


def compute_cutoff_intervals(loglik_differences: FloatArray, models: PackedModels) -> CutoffIntervals:
    """Return the selections of all simulations. A weight falls to 1/m once the m-th best model passes too.

    Parameters
    ----------
    loglik_differences : float array, shape (n_simulations, n_sizes, top_k)
        The minimum cutoff at which each of the best models of each size passes, ascending on the last axis.
    models : int array, shape (n_simulations, n_sizes, n_words)
        The packed best model of each size.
    """
    ends = compute_interval_ends(loglik_differences[..., 0])[..., None]
    high = np.minimum(np.concatenate([loglik_differences[..., 1:], ends], axis=-1), ends)
    is_nonempty = loglik_differences < high
    simulation_index, size_index, rank = np.nonzero(is_nonempty)
    return CutoffIntervals(
        low=loglik_differences[is_nonempty],
        high=high[is_nonempty],
        weight=1 / (rank + 1),
        model=models[simulation_index, size_index],
    )


def compute_selection_curve(intervals: CutoffIntervals, n_simulations: int) -> SelectionCurve:
    """Return the curve, with a step wherever the maximum probability or its model changes."""
    # Each interval is two events: its model's probability increases at `low` and decreases at `high`.
    models, interval_model = _deduplicate_models(intervals.model)
    cutoffs, cutoff_index = np.unique(
        np.concatenate([intervals.low, intervals.high, [0.0, np.inf]]), return_inverse=True
    )
    event_model = np.tile(interval_model, 2)
    increments = np.concatenate([intervals.weight, -intervals.weight]) / n_simulations

    # Each model's increments sum to zero, so one cumulative sum in this order gives every probability.
    order = np.lexsort([cutoff_index[:-2], event_model])
    event_model = event_model[order]
    cutoff_index = cutoff_index[order]
    event_probability = np.cumsum(increments[order]).round(_DECIMALS)

    # A segment runs between consecutive events of one model. The curve is the segments' upper envelope.
    segments = np.flatnonzero(
        (event_model[:-1] == event_model[1:])
        & (cutoff_index[:-1] < cutoff_index[1:])
        & (event_probability[:-1] > 0)
    )
    segments = segments[np.argsort(event_probability[segments], kind="stable")]
    top_segment = _find_last_covering_range(
        cutoff_index[segments], cutoff_index[segments + 1], len(cutoffs) - 1
    )
    probability = np.append(event_probability[segments], 0.0)[top_segment]
    model_index = np.append(event_model[segments], -1)[top_segment]
    is_step = np.append(True, (np.diff(probability) != 0) | (np.diff(model_index) != 0))
    return SelectionCurve(cutoffs[:-1][is_step], probability[is_step], model_index[is_step], models)


def _deduplicate_models(models: PackedModels) -> tuple[PackedModels, IndexArray]:
    """Return the distinct models and each row's index among them; `np.unique` on rows is ten times slower."""
    order = np.lexsort(models.T)
    is_first = np.ones(len(models), bool)
    is_first[1:] = (models[order[1:]] != models[order[:-1]]).any(axis=1)
    inverse = np.empty(len(models), np.intp)
    inverse[order] = np.cumsum(is_first) - 1
    return models[order[is_first]], inverse


def _find_last_covering_range(start: IndexArray, stop: IndexArray, n_points: int) -> IndexArray:
    """Return, for each of `n_points` points, the largest index of a range that covers it, or -1.

    This is a sparse table in reverse: each range is written as two overlapping blocks whose length is a
    power of two, and each block's value is propagated to its halves.

    Parameters
    ----------
    start, stop : int array, shape (n_ranges,)
        The limits of the non-empty half-open ranges.
    """
    last_range = np.full(n_points, -1)
    levels = np.frexp(stop - start)[1] - 1
    for level in range(levels.max(initial=0), -1, -1):
        length = 1 << level
        ranges = np.flatnonzero(levels == level)
        last_range[length:] = np.maximum(last_range[length:], last_range[:-length])
        np.maximum.at(last_range, start[ranges], ranges)
        np.maximum.at(last_range, stop[ranges] - length, ranges)
    return last_range


def find_curve_peaks(curve: SelectionCurve, min_rise: float) -> list[Peak]:
    """Return the peaks at least `min_rise` above both adjacent minima, by ascending cutoff.

    An adjacent minimum is the lowest point between a peak and the next peak or the end of the curve.
    The ends are not peaks.
    """
    heights = curve.probability
    min_rise -= 10.0**-_DECIMALS
    maxima: list[int] = []
    # Each of several tied maxima has the prominence of the whole peak. They are merged unless the curve
    # falls by `min_rise` between them.
    for index in find_peaks(heights, prominence=min_rise, plateau_size=1)[1]["left_edges"].tolist():
        if not maxima or heights[index] - heights[maxima[-1] : index].min() >= min_rise:
            maxima.append(index)
    if not maxima:
        return []
    min_heights = np.minimum.reduceat(heights, [0, *maxima])
    return [
        _center_peak(curve, step_index, heights[step_index] - max(min_heights[index : index + 2]), min_rise)
        for index, step_index in enumerate(maxima)
    ]


def add_initial_peak(curve: SelectionCurve, peaks: list[Peak]) -> list[Peak]:
    """Return `peaks` with the curve's first step as a peak too, unless its model already has one."""
    if any(curve.model_index[peak.step_index] == curve.model_index[0] for peak in peaks):
        return peaks
    return [Peak(0, float(curve.cutoff[:2].mean()), float(curve.probability[0])), *peaks]


def _center_peak(curve: SelectionCurve, first_step: int, rise: float, min_rise: float) -> Peak:
    """Return the peak that starts at `first_step`, located at the median cutoff of its tied maxima."""
    heights = curve.probability[first_step:]
    steps = first_step + np.flatnonzero(heights[: np.argmax(heights[0] - heights >= min_rise)] == heights[0])
    lengths = curve.cutoff[steps + 1] - curve.cutoff[steps]
    length_past_median = np.cumsum(lengths) - lengths.sum() / 2
    middle = int(np.argmax(length_past_median > 0))
    cutoff = curve.cutoff[steps[middle] + 1] - length_past_median[middle]
    return Peak(int(steps[middle]), float(max(cutoff, curve.cutoff[steps[middle]])), float(rise))
