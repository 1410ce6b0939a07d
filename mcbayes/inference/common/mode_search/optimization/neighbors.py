"""Starting points near a known optimum, and near the data where that optimum has a component outside them."""

import numpy as np

from mcbayes.inference.common.mode_search.optimization.optima import LocalOptimum
from mcbayes.inference.common.mode_search.optimization.problem import SearchBox
from mcbayes.numerics.arrays import Array

# All heuristic. A feature of the data is 5 to 300 conditional standard deviations of its position wide.
MIN_DISTANCE_WIDTHS, MAX_DISTANCE_WIDTHS = 5.0, 1e4
MAX_DISTANCE_FRACTIONS = (0.03, 0.3)  # of the range; they limit the two distances above
INERT_WIDTH_FRACTION = 3e-5  # of the range; replaces the width of an inert parameter that has no source
OTHER_RANGE_WEIGHT = 0.3  # of a source with a different range of equal length, relative to one with the same range
OWN_VALUE_WEIGHT = 0.02
POSITION_SHIFT_SHARE = 0.85


def _draw_indices(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw `count` column indices for each row of `weights` (d, d), as shape (count, d)."""
    cumulative_weights = np.cumsum(weights, axis=1)
    thresholds = rng.random((count, len(weights), 1)) * cumulative_weights[:, -1:]
    return np.argmax(thresholds < cumulative_weights, axis=2)


def copy_inert_values(
    optimum: LocalOptimum, box: SearchBox, point_count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Replace each inert or vanishing parameter by a constrained one of similar range, probably of the same kind.

    This moves a line that lies outside the data onto one that was fitted, and splits a multiplet by its line width.

    Returns:
        Copies of the optimum's point and of its widths, each of shape (point_count, d).
    """
    point, is_inert = optimum.point, optimum.find_inert_parameters(box)
    is_replaced = is_inert | optimum.find_vanishing_parameters(box)
    is_source = is_replaced[:, None] & ~is_replaced & (point > box.lower[:, None]) & (point < box.upper[:, None])
    span_ratios = box.spans / box.spans[:, None]
    similarities = np.where(box.compare_ranges(), 1, OTHER_RANGE_WEIGHT * np.minimum(span_ratios, 1 / span_ratios))
    weights = is_source * similarities + OWN_VALUE_WEIGHT * np.eye(len(point))
    sources = _draw_indices(weights, point_count, rng)
    return point[sources], np.where(is_inert, INERT_WIDTH_FRACTION * box.spans, optimum.widths)[sources]


def draw_neighbor_points(centers: Array, widths: Array, box: SearchBox, rng: np.random.Generator) -> Array:
    """Move each coordinate of `centers` (n, d) by a log-uniform multiple of `widths` (n, d), or by a factor of order 2.

    Some start from the value of another parameter with the same range, since features of the data lie close together.
    """
    origins = np.take_along_axis(centers, _draw_indices(box.compare_ranges(), len(centers), rng), axis=1)
    shortest = np.minimum(MIN_DISTANCE_WIDTHS * widths, MAX_DISTANCE_FRACTIONS[0] * box.spans)
    longest = np.minimum(MAX_DISTANCE_WIDTHS * widths, MAX_DISTANCE_FRACTIONS[1] * box.spans)
    distances = shortest * (longest / shortest) ** rng.random(centers.shape)
    shifted = origins + distances * rng.normal(size=centers.shape)
    floors = np.maximum(box.lower, 0)  # a ratio bounded by 1, say, has its scale in its distance from that bound
    rescaled = floors + (centers - floors) * np.exp(rng.normal(size=centers.shape))
    # A factor of 2 is no small change of a position far from zero.
    shift_shares = np.where(np.abs(centers) > longest, POSITION_SHIFT_SHARE, 0.5)
    points = np.where(rng.random(centers.shape) < shift_shares, shifted, rescaled)
    return np.where((points > box.lower) & (points < box.upper) & ~box.integer, points, centers)
