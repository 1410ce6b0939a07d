"""Splitting draws into unimodal segments at the antimodes that Monte Carlo noise cannot explain.

The width of a window that holds a fixed number of sorted draws is inversely proportional to the density, at any scale
and in any tail. An antimode is therefore a window that is significantly wider than one on each side of it.
"""

import math

import numpy as np

from mcbayes.numerics.arrays import Array

# The tuning values are heuristic.
BATCH_COUNT = 16  # consecutive batches of the draws, for estimating their autocorrelation
MAX_SEGMENTATION_DRAWS = 2**16
WINDOW_COUNTS = (4, 8, 16, 32, 64, 128, 256, 512)  # the resolutions that are scanned
WINDOW_OVERLAP = 8  # window positions per window length
ESS_WINDOW_COUNT = 8  # the resolution at which a segment's ESS is measured
MIN_WINDOW_LENGTH = 6
MAX_PEAK_ERROR = 0.42  # relative error of a window's count, above which it cannot be a mode
MAX_AUTOCORRELATION_ERROR = 0.35  # caps that error, so that chains stuck in distant modes still resolve them
SIGNIFICANCE_MARGIN = 1.3  # standard errors required beyond the expected maximum over the windows
PLATEAU_ERROR_COUNT = 5  # windows within this many standard errors of the widest form the antimode's plateau
GAP_TAPER_RANGE = 3  # in standard deviations of the Gaussian taper that favors central gaps
MIN_SORTED_FRACTION = 0.9  # net fraction of steps in one direction, above which the draws count as sorted


def find_antimodes(draws: Array) -> tuple[list[float], list[float]]:
    """Find the significant antimodes of a sample.

    Args:
        draws: Shape (n,), in sampling order.

    Returns:
        The ascending antimodes, and the ESS of each segment that they delimit.
    """
    draws = thin_draws(draws, MAX_SEGMENTATION_DRAWS)
    if draws[0] > np.median(draws):  # a canonical orientation makes the result independent of the quantity's sign
        antimodes, segment_ess = find_antimodes(-draws)
        return [-antimode for antimode in reversed(antimodes)], segment_ess[::-1]
    step_signs = np.sign(np.diff(draws))
    if abs(step_signs.sum()) > MIN_SORTED_FRACTION * np.abs(step_signs).sum():
        draws = draws[np.argsort(generate_golden_sequence(draws.size))]  # a sorted order is not autocorrelation
    order = np.argsort(draws)
    sorted_draws, batch_indices = draws[order], order * BATCH_COUNT // draws.size
    antimodes, segment_ess, pending = [], [], [(0, draws.size)]
    while pending:
        start, stop = pending.pop()
        values, batches = sorted_draws[start:stop], batch_indices[start:stop]
        multiplicities = _count_multiplicities(values)
        split = _find_split_index(values, batches, multiplicities)
        if split is None:
            inflation = _estimate_variance_inflation(batches, max(values.size // ESS_WINDOW_COUNT, 1))
            segment_ess.append(values.size / max(inflation, float(np.median(multiplicities))))
        else:
            antimodes.append(values[split - 1] / 2 + values[split] / 2)
            pending += [(start + split, stop), (start, start + split)]
    return sorted(antimodes), segment_ess


def thin_draws(draws: Array, max_count: int) -> Array:
    """Return at most `max_count` rows in order, at irregular strides that cannot alias with interleaved walkers."""
    if len(draws) <= max_count:
        return draws
    stride = math.ceil(len(draws) / max_count)
    starts = np.arange(0, len(draws) - stride + 1, stride)
    return draws[starts + (stride * generate_golden_sequence(starts.size)).astype(int)]


def generate_golden_sequence(count: int) -> Array:
    """Return the first `count` terms of the golden-ratio low-discrepancy sequence in [0, 1)."""
    return np.arange(count) * (math.sqrt(5) - 1) / 2 % 1


def accumulate_multiplicities(values: Array) -> Array:
    """Return a cumulative sum, shape (n + 1,), whose increase over sorted `values` is the variance of their count."""
    return np.cumulative_sum(_count_multiplicities(values), include_initial=True)


def _find_split_index(values: Array, batches: Array, multiplicities: Array) -> int | None:
    """Return the index of the first sorted value after the most significant antimode, or None."""
    # A value that a Metropolis chain repeats counts as one observation.
    cumulative_variance = np.cumulative_sum(multiplicities, include_initial=True)
    median_multiplicity = float(np.median(multiplicities))
    best_depth, split = 0.0, None
    for window_count in WINDOW_COUNTS:
        length = values.size // window_count
        if length < MIN_WINDOW_LENGTH:
            break
        starts = np.linspace(0, values.size - length - 1, WINDOW_OVERLAP * window_count).astype(int)
        errors = np.sqrt(cumulative_variance[starts + length] - cumulative_variance[starts]) / length
        # The excess counts double, because batches not much longer than the autocorrelation time understate it.
        inflation = 2 * max(_estimate_variance_inflation(batches, length), median_multiplicity) - 1
        errors = np.maximum(errors, min(math.sqrt(inflation / length), MAX_AUTOCORRELATION_ERROR))
        depths = _compute_depths(values[starts + length] - values[starts], errors, window_count)
        if depths.max() > best_depth:
            best_depth = depths.max()
            start = _find_plateau_center(starts, depths, errors)
            taper = np.exp(-(np.linspace(-GAP_TAPER_RANGE, GAP_TAPER_RANGE, length) ** 2))
            gaps = np.diff(values[start : start + length + 1])
            split = int(start + 1 + np.argmax(gaps * taper))
    return split


def _compute_depths(widths: Array, errors: Array, window_count: int) -> Array:
    """Return a lower confidence bound on each window's log width relative to the lower mode on its two sides."""
    margins = (math.sqrt(2 * math.log(window_count)) + SIGNIFICANCE_MARGIN) * errors
    with np.errstate(divide="ignore"):
        log_widths = np.log(widths)
    upper_bounds = np.where((errors < MAX_PEAK_ERROR) & np.isfinite(log_widths), log_widths + margins, np.inf)
    narrowest_left = np.minimum.accumulate(upper_bounds)
    narrowest_right = np.minimum.accumulate(upper_bounds[::-1])[::-1]
    return log_widths - margins - np.maximum(narrowest_left, narrowest_right)


def _find_plateau_center(starts: Array, depths: Array, errors: Array) -> int:
    """Return the start of the central window among those nearly as deep as the deepest, whose position is noisy."""
    deepest = int(depths.argmax())
    tolerance = min(depths[deepest], PLATEAU_ERROR_COUNT * errors[deepest])
    is_outside = np.pad(depths < depths[deepest] - tolerance, 1, constant_values=True)
    outside = np.flatnonzero(is_outside) - 1
    first, last = outside[outside < deepest][-1] + 1, outside[outside > deepest][0] - 1
    return int(starts[first] + starts[last]) // 2


def _count_multiplicities(values: Array) -> Array:
    """Return how often each of the sorted `values` occurs."""
    run_boundaries = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))
    run_lengths = np.diff(run_boundaries)
    return np.repeat(run_lengths, run_lengths)


def _estimate_variance_inflation(batches: Array, length: int) -> float:
    """Return the variance of the count in a window of `length` sorted draws, relative to independent draws.

    It uses differences between consecutive batches, so concatenated modes are not mistaken for autocorrelation.
    """
    window_count = batches.size // length
    cells = np.repeat(np.arange(window_count), length) * BATCH_COUNT + batches[: window_count * length]
    counts = np.bincount(cells, minlength=window_count * BATCH_COUNT).reshape(window_count, BATCH_COUNT)
    variance = BATCH_COUNT * np.mean(np.diff(counts, axis=1) ** 2) / 2
    return max(1.0, float(variance / length))
