"""Scans of a prior along every axis, from enough origins to include each component of its support."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcbayes.distributions.histogram import Histogram
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.density_scan import DensityProfile, scan_density
from mcbayes.prior_analysis.guarded_prior import GuardedLogPrior
from mcbayes.prior_analysis.support import PENALTY_THRESHOLD, Breakpoints

# All of these are heuristics.
MAX_ORIGIN_COUNT = 6
MAX_SWEEP_COUNT = 12
WIDTH_QUANTILES = (0.1, 0.9)
CENTER_QUANTILES = (0.45, 0.55)
MAX_LOG_DENSITY_DEFICIT = 1000  # a larger one means that the origin is in a steep penalty region
MAX_WIDTH_GROWTH = 1.5

NEIGHBOR_COUNT = 1000  # divided by the number of origins
EXTERIOR_PROBABILITIES = (-0.5, 1.5)  # range over the neighbors: a quarter stay inside, and a quarter leave entirely
EXTERIOR_SCALES = (1, 3, 10)  # in widths of the support
TAIL_DEGREES_OF_FREEDOM = 2


@dataclass(frozen=True)
class ProfileOrigin:
    """A typical point of the prior, shape (d,), and the profile through it along each continuous column."""

    point: Array
    profiles: dict[int, DensityProfile]

    def count_exterior_columns(self, points: Array) -> Array:
        """Return, for each of the points, the number of columns in which it is outside the profile's extent."""
        counts = np.zeros(len(points))
        for column, profile in self.profiles.items():
            low, high = profile.extent
            counts += ~((points[:, column] >= low) & (points[:, column] <= high))
        return counts


def build_histogram(profile: DensityProfile) -> Histogram:
    """Return the normalized distribution of a proper profile."""
    return Histogram.from_log_densities(profile.nodes, profile.log_densities)


def scan_axes(
    log_prior: GuardedLogPrior, support_points: Array, breakpoints: Breakpoints, rng: np.random.Generator
) -> tuple[list[ProfileOrigin], Array]:
    """Add origins until every known point of the support lies within the extents of one.

    Args:
        log_prior: The prior.
        support_points: Allowed points, shape (n, d), with n >= 1.
        breakpoints: Possible discontinuities of each column.
        rng: The source of randomness.

    Returns:
        The origins, and `support_points` followed by the allowed points found near them.
    """
    origins: list[ProfileOrigin] = []
    uncovered = support_points
    while len(uncovered) and len(origins) < MAX_ORIGIN_COUNT:
        origin = _center_origin(log_prior, uncovered[0], breakpoints, rng)
        origins.append(origin)
        neighbors = _draw_neighbors(log_prior, origin, breakpoints, NEIGHBOR_COUNT // len(origins), rng)
        is_allowed = log_prior(neighbors) > min(PENALTY_THRESHOLD, 2 * log_prior(origin.point[None])[0])
        support_points = np.vstack([support_points, neighbors[is_allowed]])
        exterior_counts = np.min([each.count_exterior_columns(support_points) for each in origins], axis=0)
        # A component that differs in many columns is the least likely to be found again, so it comes first.
        order = np.argsort(-exterior_counts, kind="stable")
        uncovered = support_points[order[: np.count_nonzero(exterior_counts)]]
    return origins, support_points


def _center_origin(
    log_prior: GuardedLogPrior, point: Array, breakpoints: Breakpoints, rng: np.random.Generator
) -> ProfileOrigin:
    """Move to the center of each profile in turn, until neither the log-prior nor the widths increase."""
    declared = log_prior.declared
    point = point.copy()
    profiles = {}
    value = log_prior(point[None])[0]
    widths = np.zeros(len(point))
    for _ in range(MAX_SWEEP_COUNT):
        previous_value, previous_widths = value, widths.copy()
        for column in np.flatnonzero(~declared.is_integer).tolist():
            evaluate_axis = functools.partial(_evaluate_axis, log_prior, point, column)
            profiles[column] = scan_density(evaluate_axis, point[column], declared.bounds[column], breakpoints[column])
            center, widths[column] = _locate_profile(profiles[column], point[column], rng)
            if evaluate_axis(np.array([center]))[0] > -np.inf:
                point[column] = center
        value = log_prior(point[None])[0]
        has_risen = value - previous_value > MAX_LOG_DENSITY_DEFICIT
        if not has_risen and np.all(widths <= MAX_WIDTH_GROWTH * previous_widths):
            break
    return ProfileOrigin(point, profiles)


def _evaluate_axis(log_prior: GuardedLogPrior, point: Array, column: int, coordinates: Array) -> Array:
    points = np.tile(point, (len(coordinates), 1))
    points[:, column] = coordinates
    # The priors that are conditional on a flat parameter integrate to 1 at each of its values.
    return log_prior(points, include_declared=not log_prior.declared.is_flat[column])


def _locate_profile(profile: DensityProfile, current: float, rng: np.random.Generator) -> tuple[float, float]:
    """Return a central coordinate and the width. If improper, the nearest node outside any penalty region, and 0."""
    if profile.is_proper:
        levels = np.array([*WIDTH_QUANTILES, rng.uniform(*CENTER_QUANTILES)])
        lower, upper, center = build_histogram(profile).ppf(levels)
        return center, upper - lower
    threshold = min(profile.log_densities.max(), 0) - MAX_LOG_DENSITY_DEFICIT
    candidates = profile.nodes[profile.log_densities >= threshold]
    return candidates[np.argmin(np.abs(candidates - current))], 0.0


def _draw_neighbors(
    log_prior: GuardedLogPrior, origin: ProfileOrigin, breakpoints: Breakpoints, count: int, rng: np.random.Generator
) -> Array:
    """Draw points inside the origin's extents, and points outside them in a few columns or in all."""
    points = np.where(rng.random((count, 1)) < 0.5, origin.point, log_prior.declared.draw_points(rng, count))
    exterior_probabilities = np.linspace(*EXTERIOR_PROBABILITIES, count)
    for column, profile in origin.profiles.items():
        low, high = profile.extent
        center = origin.point[column]
        if profile.is_proper:
            points[:, column] = build_histogram(profile).rvs(count, rng)
        else:
            scale = min(center - low, high - center, abs(center) or 1.0)
            points[:, column] = center + scale * rng.standard_t(TAIL_DEGREES_OF_FREEDOM, count)
        if np.isfinite(profile.extent).any():
            exterior = _draw_beyond_edges(profile, center, breakpoints[column], count, rng)
            points[:, column] = np.where(rng.random(count) < exterior_probabilities, exterior, points[:, column])
    return points


def _draw_beyond_edges(
    profile: DensityProfile, center: float, breakpoints: Sequence[float], count: int, rng: np.random.Generator
) -> Array:
    """Draw coordinates around the finite edges of the support, and half of them between the breakpoints."""
    edges = np.array([end for end in profile.extent if np.isfinite(end)])
    width = edges[1] - edges[0] if len(edges) == 2 else abs(center - edges[0])
    anchors = rng.choice(edges, count)
    offsets = width * rng.standard_t(TAIL_DEGREES_OF_FREEDOM, count) * rng.choice(EXTERIOR_SCALES, count)
    coordinates = anchors + offsets
    if len(breakpoints) > 1:
        positions = rng.uniform(0, len(breakpoints) - 1, count)
        coordinates[::2] = np.interp(positions, range(len(breakpoints)), breakpoints)[::2]
    return coordinates
