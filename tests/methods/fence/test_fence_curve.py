"""The selection curve and its peaks against direct scans."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stabviz.methods.fence.curve import (
    CutoffIntervals,
    SelectionCurve,
    compute_selection_curve,
    find_curve_peaks,
)


def build_curve(heights):
    count = len(heights)
    return SelectionCurve(
        np.arange(float(count)), np.array(heights), np.zeros(count, int), np.zeros((1, 1), int)
    )


def find_maxima_by_scan(heights, min_rise):
    """Return the first maximum between each rise and fall of at least `min_rise`."""
    maxima = []
    max_index = None
    minimum = np.inf
    for index, height in enumerate(heights):
        if max_index is None:
            minimum = min(minimum, height)
            if height - minimum >= min_rise:
                max_index = index
        elif height > heights[max_index]:
            max_index = index
        elif heights[max_index] - height >= min_rise:
            maxima.append(max_index)
            max_index = None
            minimum = height
    return maxima


@settings(derandomize=True, deadline=None, max_examples=20)
@given(seed=st.integers(0, 2**32 - 1))
def test_the_curve_is_the_maximum_probability_at_every_cutoff(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 200)
    low = rng.integers(40, size=count) / 2
    high = np.where(rng.random(count) < 0.1, np.inf, low + rng.integers(1, 20, count) / 2)
    intervals = CutoffIntervals(
        low, high, 1 / rng.integers(1, 4, count), rng.integers(-1, 2, size=(count, 2))
    )
    curve = compute_selection_curve(intervals, count)
    for cutoff in np.arange(0, 32, 0.25):
        probabilities = Counter()
        for start, stop, weight, model in zip(*intervals, strict=True):
            probabilities[tuple(model)] += weight / count * (start <= cutoff < stop)
        step = np.searchsorted(curve.cutoff, cutoff, side="right") - 1
        assert curve.probability[step] == pytest.approx(max(probabilities.values()), abs=1e-9)
        if max(probabilities.values()):
            assert probabilities[tuple(curve.models[curve.model_index[step]])] == pytest.approx(
                max(probabilities.values())
            )
        else:
            assert curve.model_index[step] == -1


@settings(derandomize=True, deadline=None, max_examples=20)
@given(seed=st.integers(0, 2**32 - 1))
def test_peaks_match_a_scan_for_min_rise(seed):
    heights = np.random.default_rng(seed).normal(0, 0.03, 400).cumsum()
    peaks = find_curve_peaks(build_curve(heights), 0.1)
    assert [peak.step_index for peak in peaks] == find_maxima_by_scan(heights, 0.1)
    assert all(peak.rise >= 0.1 for peak in peaks)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(seed=st.integers(0, 2**32 - 1))
def test_tied_maxima_form_one_peak_unless_a_minimum_separates_them(seed):
    heights = np.random.default_rng(seed).integers(-2, 3, 400).cumsum() / 32
    expected = find_maxima_by_scan(heights, 0.1)
    peaks = find_curve_peaks(build_curve(heights), 0.1)
    assert [heights[peak.step_index] for peak in peaks] == list(heights[expected])
    assert list(np.searchsorted(expected, [peak.step_index for peak in peaks], "right")) == list(
        range(1, len(expected) + 1)
    )


def test_a_noisy_plateau_is_one_peak_at_its_median():
    (peak,) = find_curve_peaks(build_curve([1, 0.2, 0.7, 0.68, 0.7, 0.68, 0.7, 0.4, 1]), 0.1)
    assert peak == (4, 4.5, pytest.approx(0.3))


def test_min_rise_is_inclusive_and_endpoints_are_not_peaks():
    assert len(find_curve_peaks(build_curve([1, 0.2, 0.3, 0.2, 1]), 0.1)) == 1
    assert find_curve_peaks(build_curve([1, 0.2, 0.29, 0.1, 1]), 0.1) == []
