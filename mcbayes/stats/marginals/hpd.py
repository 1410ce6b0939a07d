"""The highest posterior density (HPD) region of draws that have been split into unimodal segments.

One threshold on the kernel density estimate allocates the probability among the segments, and arviz's HDI positions
the interval within each. A run is a pair (start, stop) of indices into the sorted draws.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from mcbayes.numerics.arrays import Array
from mcbayes.stats.arviz_adapter import compute_quantiles
from mcbayes.stats.marginals.segment import Segment
from mcbayes.stats.marginals.tails import vanishes_before_bound

COUNT_TOLERANCE = 1e-9  # rounding error of prob * n
# The tuning values are heuristic. Counts are in units of the variance inflation, n / ESS.
MAX_CLOSED_GAP_FRACTION = 0.1  # of the excluded draws
GAP_ERROR_COUNT = 2  # a gap is closed unless its count is this many standard errors too low
GAP_COUNT_MARGIN = 3  # added to that margin, for small Poisson counts
MIN_EMPTY_GAP_COUNT = 10  # expected between two adjacent draws, to split an interval there: a p-value of 5e-5
REFERENCE_DIVISOR = 4  # the density at an endpoint is measured on a quarter of the included or excluded draws
CLOSED_GAP_LOG_BONUS = 1e4  # exceeds any range of log-densities
MAX_LOG_COUNT = 100.0  # prevents overflow


def find_hpd_endpoints(values: Array, segments: Sequence[Segment], prob: float) -> Array:
    """Return the ascending intervals of the HPD region, shape (k, 2). An endpoint is a draw or a bound.

    Args:
        values: All draws in ascending order, shape (n,).
        segments: Their partition into unimodal segments.
        prob: The probability of the region.
    """
    included_count = min(values.size, max(2, math.ceil(prob * values.size - COUNT_TOLERANCE)))
    excluded_count = values.size - included_count
    inflation = values.size / sum(segment.ess for segment in segments)
    if len(segments) == 1:
        runs = np.array([[0, included_count]])
    else:
        runs = _allocate_runs(values, segments, excluded_count, inflation)

    # A run across an antimode is not unimodal, and keeps the endpoints of the threshold.
    for segment in segments:
        for run in runs[(runs[:, 0] >= segment.start) & (runs[:, 1] <= segment.stop)]:
            count = int(run[1] - run[0])
            start = segment.start + segment.locate_shortest_interval(count)
            runs[runs[:, 0] == run[0]] = start, start + count

    low, high = segments[0].limits[0], segments[-1].limits[1]
    reaches_low = _reaches_bound(values, runs[0], low, excluded_count, inflation)
    reaches_low = reaches_low and not vanishes_before_bound(partial(compute_quantiles, segments[0].values), low)
    reaches_high = _reaches_bound(values[::-1], values.size - runs[-1, ::-1], high, excluded_count, inflation)
    reaches_high = reaches_high and not vanishes_before_bound(
        partial(compute_quantiles, segments[-1].values), high, upper=True
    )
    if reaches_low:
        runs[0] -= runs[0, 0]
    if reaches_high and not (reaches_low and len(runs) == 1):
        runs[-1] += values.size - runs[-1, 1]
    endpoints = values[runs - [0, 1]]
    if reaches_low:
        endpoints[0, 0] = low
    if reaches_high and runs[-1, 1] == values.size:
        endpoints[-1, 1] = high
    return endpoints


def _allocate_runs(values: Array, segments: Sequence[Segment], excluded_count: int, inflation: float) -> Array:
    """Return the runs above one density threshold, shape (k, 2), without the gaps that noise can explain."""
    log_densities = np.concatenate([segment.compute_log_densities() for segment in segments])
    threshold = np.partition(log_densities, excluded_count)[excluded_count]
    antimode_indices = np.array([segment.start for segment in segments[1:]])
    antimode_counts = _predict_count(values[antimode_indices] - values[antimode_indices - 1], threshold)
    empty_indices = antimode_indices[antimode_counts > MIN_EMPTY_GAP_COUNT * inflation]

    runs = _find_runs(log_densities >= threshold, empty_indices)
    peaks = [start + int(log_densities[start:stop].argmax()) for start, stop in runs]
    for start, stop, (left_peak, right_peak) in zip(runs[:-1, 1], runs[1:, 0], pairwise(peaks), strict=True):
        expected_count = _predict_count(values[stop] - values[start - 1], threshold)
        if _is_gap_insignificant(stop - start, expected_count, excluded_count, inflation):
            log_densities[left_peak:right_peak] += CLOSED_GAP_LOG_BONUS
    return _find_runs(log_densities >= np.partition(log_densities, excluded_count)[excluded_count], empty_indices)


def _find_runs(is_included: Array, split_indices: Array) -> Array:
    """Return the runs of included draws, shape (k, 2). A run is also split before each of `split_indices`."""
    boundaries = np.flatnonzero(np.diff(is_included, prepend=False, append=False))
    splits = split_indices[is_included[split_indices - 1] & is_included[split_indices]]
    return np.sort(np.concatenate([boundaries, splits, splits])).reshape(-1, 2)


def _reaches_bound(values: Array, run: Array, bound: float, excluded_count: int, inflation: float) -> bool:
    """Return whether the density between `bound` and `run` is as high as at the run's far end.

    `values` are sorted by their distance from `bound`.
    """
    start, stop = run
    if not math.isfinite(bound):
        return False
    reference_count = max(1, min(stop - start - 1, excluded_count) // REFERENCE_DIVISOR)
    reference_width = abs(values[stop - 1] - values[max(0, stop - 1 - reference_count)])
    if not reference_width:
        return bool(values[start] == bound)
    expected_count = _predict_count(abs(values[start] - bound), math.log(reference_count) - math.log(reference_width))
    return _is_gap_insignificant(start, expected_count, excluded_count, inflation)


def _is_gap_insignificant(count: int, expected_count: Array, excluded_count: int, inflation: float) -> bool:
    """Return whether a gap of `count` draws is small, and consistent with `expected_count` at the threshold density."""
    margin = GAP_ERROR_COUNT * math.sqrt(expected_count * inflation) + GAP_COUNT_MARGIN * inflation
    return bool(count <= MAX_CLOSED_GAP_FRACTION * excluded_count and expected_count <= count + margin)


@np.errstate(divide="ignore")
def _predict_count(width: Array, log_density: float) -> Array:
    """Return the number of draws in an interval of `width` at `log_density`, which is in draws per unit."""
    return np.exp(np.minimum(np.log(width) + log_density, MAX_LOG_COUNT))
