"""Randomized tests of the structure of a `log_prior`: axis-aligned edges, and separability."""

from collections.abc import Sequence

import numpy as np

from mcbayes.numerics.arrays import Array
from mcbayes.prior_analysis.axis_scan import ProfileOrigin
from mcbayes.prior_analysis.guarded_prior import GuardedLogPrior

# All of these are heuristics.
EDGE_TEST_POINT_COUNT = 100
MIN_DISTINCT_VALUE_COUNT = 8
MIN_MARGIN_SPACINGS = 4  # the test points are this many floats from the edge, or more
RELATIVE_MARGIN = 1e-12  # of the median distance from the edge
LOG10_OVERSHOOT_RANGE = (-3, 3)
LOG10_PERTURBATION_RANGE = (-0.5, 2)  # in standard deviations
INTEGER_PERTURBATION_SCALE = 3

SEPARABILITY_PAIR_COUNT = 200
SEPARABILITY_ABSOLUTE_TOLERANCE = 1e-6
SEPARABILITY_RELATIVE_TOLERANCE = 1e-9


def find_box_bounds(
    log_prior: GuardedLogPrior, origins: Sequence[ProfileOrigin], support_points: Array, rng: np.random.Generator
) -> Array:
    """Return the declared bounds, shape (d, 2), tightened to each edge that does not depend on other parameters.

    Args:
        log_prior: The prior.
        origins: The result of `scan_axes`.
        support_points: Allowed points, shape (n, d).
        rng: The source of randomness.
    """
    bounds = log_prior.declared.bounds.copy()
    for column in origins[0].profiles:
        if log_prior.model.free[column].periodic:
            continue
        profiles = [origin.profiles[column] for origin in origins]
        for end, side in enumerate((-1, 1)):
            outermost = max(profiles, key=lambda profile: side * profile.extent[end])
            edge = outermost.extent[end]
            is_candidate = edge != bounds[column, end] and outermost.is_hard_edge[end]
            if is_candidate and _is_box_edge(log_prior, support_points, column, edge, side, rng):
                bounds[column, end] = edge
    return bounds


def is_separable(log_prior: GuardedLogPrior, support_points: Array, rng: np.random.Generator) -> bool:
    """Return whether `log_prior` is a sum of univariate terms: swapping values between two points keeps their total."""
    first, second = support_points[rng.integers(len(support_points), size=(2, SEPARABILITY_PAIR_COUNT))]
    is_swapped = rng.random(first.shape) < 0.5
    points = np.vstack([first, second, np.where(is_swapped, second, first), np.where(is_swapped, first, second)])
    original, swapped = log_prior(points, include_declared=False).reshape(2, 2, -1)
    changes = np.abs(original.sum(axis=0) - swapped.sum(axis=0))
    tolerances = SEPARABILITY_ABSOLUTE_TOLERANCE + SEPARABILITY_RELATIVE_TOLERANCE * np.abs(original).sum(axis=0)
    return bool(np.all(changes <= tolerances))


def _is_box_edge(
    log_prior: GuardedLogPrior, support_points: Array, column: int, edge: float, side: int, rng: np.random.Generator
) -> bool:
    """Return whether most allowed points can move up to `edge` in `column`, and none can move beyond it."""
    if np.any(side * (support_points[:, column] - edge) > 0):
        return False
    points = support_points[rng.permutation(len(support_points))[:EDGE_TEST_POINT_COUNT]]
    count = len(points)
    distances = np.abs(points[:, column] - edge)
    margin = max(MIN_MARGIN_SPACINGS * np.spacing(abs(edge)), RELATIVE_MARGIN * np.median(distances))
    overshoots = margin + distances * 10 ** rng.uniform(*LOG10_OVERSHOOT_RANGE, count)
    test_points = np.tile(points, (3, 1))
    test_points[:, column] = edge + side * np.r_[np.repeat([-margin, margin], count), overshoots]
    inner_values, outer_values = np.split(log_prior(test_points), [count])
    # Points that share the value of another parameter would also share an edge that depends on it.
    reaching = points[inner_values > -np.inf][:, ~log_prior.declared.is_integer]
    is_diverse = all(len(set(values)) >= MIN_DISTINCT_VALUE_COUNT for values in reaching.T)
    if not (2 * len(reaching) > count and is_diverse and np.all(outer_values == -np.inf)):
        return False
    perturbed = _perturb_other_column(test_points[count:], column, log_prior.declared.is_integer, rng)
    return not np.any(log_prior(perturbed) > -np.inf)


def _perturb_other_column(points: Array, column: int, is_integer: Array, rng: np.random.Generator) -> Array:
    """Move one other column of each point into the prior's tails, where the edge may differ."""
    is_moved = rng.integers(points.shape[1], size=(len(points), 1)) == np.arange(points.shape[1])
    is_moved[:, column] = False
    scales = np.where(is_integer, INTEGER_PERTURBATION_SCALE, points.std(axis=0))
    steps = scales * 10 ** rng.uniform(*LOG10_PERTURBATION_RANGE, points.shape)
    moved = points + is_moved * steps * rng.choice([-1, 1], points.shape)
    return np.where(is_integer, np.round(moved), moved)
