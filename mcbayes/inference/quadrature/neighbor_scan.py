"""Scans around known modes for close or narrow ones, which optimization from prior draws does not find."""

import math
from dataclasses import dataclass

import numpy as np

from mcbayes.inference.common.evaluations import PointArrays
from mcbayes.inference.quadrature.integrand import Integrand
from mcbayes.numerics.arrays import Array

GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2
SPHERE_AREAS = {1: 2, 2: 2 * np.pi, 3: 4 * np.pi}
# The rest are heuristics.
RAY_POINT_COUNTS = {1: 3000, 2: 4000, 3: 20_000}  # per unit of effort, by the number of continuous parameters
MIN_RAY_RADIUS = 2  # in standard deviations
RAY_LENGTH_RATIO_BOUNDS = (10, 1e8)  # the largest radius over the smallest
UNBOUNDED_EXTENT_FACTOR = 100  # times the range of the prior draws
MIN_ANOMALY = 0.01  # in log(1 + deficit) along a ray, and in log-density on a grid
MONOTONICITY_TOLERANCE = 1e-6
RAY_STEP_FRACTION, GRID_STEP_FRACTION = 0.002, 0.1  # the optimizer's first step, of the radius and of the spacing
GRID_RADIUS, GRID_POINTS_PER_SD = 7, 150  # a mode shows within 4 of its own sd, so one 1,200 times narrower is found
MAX_GRID_MODE_COUNT = 3
MAX_GRID_LOG_DEFICIT = 60.0


@dataclass(frozen=True)
class ScanCandidates(PointArrays):
    """Starting points, with initial steps (n, d) short enough to stay in their basins, and their anomalies (n,)."""

    steps: Array
    anomalies: Array


def scan_neighborhoods(
    integrand: Integrand, centers: Array, axes: Array, prior_points: Array, effort: int, rng: np.random.Generator
) -> ScanCandidates:
    """Return points where the density is unexpectedly high, by decreasing anomaly.

    Args:
        integrand: The density.
        centers: The known modes, shape (m, d).
        axes: Their covariance factors, shape (m, d, d).
        prior_points: Points whose range sets the length of the rays, shape (n, d).
        effort: Multiplies the number of points.
        rng: Rotates the rays.
    """
    continuous_count = int(np.sum(~integrand.space.integer))
    point_count = RAY_POINT_COUNTS[continuous_count] * effort / len(centers) ** 0.5
    is_unbounded = np.isinf(integrand.bounds).any(axis=1)
    extents = np.ptp(prior_points, axis=0) * np.where(is_unbounded, UNBOUNDED_EXTENT_FACTOR, 1)
    scans = [_scan_rays(integrand, centers, axes, index, extents, point_count, rng) for index in range(len(centers))]
    if integrand.space.dimension == 1:
        for index in np.argsort(-np.abs(axes.ravel()), kind="stable")[:MAX_GRID_MODE_COUNT]:
            scans.append(_scan_grid(integrand, centers.ravel(), axes.ravel(), index, effort))
    candidates = ScanCandidates.concatenate(scans)
    return candidates[np.argsort(-candidates.anomalies)]


def _scan_rays(
    integrand: Integrand,
    centers: Array,
    axes: Array,
    index: int,
    extents: Array,
    point_count: float,
    rng: np.random.Generator,
) -> ScanCandidates:
    """Scan rays from the mode at `index`, in the region where it is the nearest mode.

    From a distance the widest of several close modes dominates the rest. Along a ray, the log of the log-density
    deficit is nearly linear in the log of the radius, and the basin of another mode makes it dip.
    """
    is_continuous = ~integrand.space.integer
    widths = np.hypot.reduce(np.abs(axes[index]), axis=1)
    log_length = np.log(np.max(extents / widths).clip(*RAY_LENGTH_RATIO_BOUNDS))
    directions, radii = _generate_rays(is_continuous, point_count, log_length, rng)
    points = centers[index] + radii[..., None] * (directions @ axes[index].T * is_continuous)[:, None]
    flat_points = points.reshape(-1, len(is_continuous))
    distances = np.linalg.norm(np.linalg.solve(axes, (flat_points - centers[:, None]).mT), axis=1)
    is_nearest = distances.argmin(axis=0) == index
    log_density = np.full(len(flat_points), -np.inf)
    log_density[is_nearest] = integrand.compute_log_density(flat_points[is_nearest])
    deficits = np.maximum(integrand.compute_log_density(centers[[index]]) - log_density, 0)
    log_deficits = np.log1p(deficits).reshape(radii.shape)
    log_deficits[np.isinf(log_deficits)] = np.nan
    inner, middle, outer = log_deficits[:, :-2], log_deficits[:, 1:-1], log_deficits[:, 2:]
    anomalies = np.fmax(inner, (inner + outer) / 2) - middle
    is_selected = (anomalies > MIN_ANOMALY) | (middle < inner - MONOTONICITY_TOLERANCE)
    steps = RAY_STEP_FRACTION * radii[:, 1:-1, None] * widths
    return ScanCandidates(points[:, 1:-1], steps, anomalies)[is_selected]


def _scan_grid(integrand: Integrand, centers: Array, signed_widths: Array, index: int, effort: int) -> ScanCandidates:
    """Scan an even grid across a one-dimensional mode, whose log-density is nearly linear between grid points."""
    offsets = np.linspace(-GRID_RADIUS, GRID_RADIUS, 2 * GRID_RADIUS * GRID_POINTS_PER_SD * effort)
    points = centers[index] + offsets[:, None] * signed_widths[index]
    log_density = integrand.compute_log_density(points)
    points, middle = points[1:-1], log_density[1:-1]
    anomalies = middle - (log_density[:-2] + log_density[2:]) / 2
    is_selected = np.isfinite(anomalies) & (anomalies > MIN_ANOMALY)
    is_selected &= middle > log_density.max() - MAX_GRID_LOG_DEFICIT
    # A narrower mode that is already known must not use up the starts.
    widths = np.abs(signed_widths)
    is_known = (np.abs(points - centers) <= GRID_RADIUS * widths) & (widths < widths[index])
    steps = np.full(points.shape, GRID_STEP_FRACTION * widths[index] / GRID_POINTS_PER_SD)
    return ScanCandidates(points, steps, anomalies)[is_selected & ~is_known.any(axis=1)]


def _generate_rays(
    is_continuous: Array, point_count: float, log_length: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return evenly spread directions (rays, d) and geometric radii (rays, steps), for about `point_count` points."""
    dimension = int(is_continuous.sum())
    spacing = (SPHERE_AREAS[dimension] * log_length / point_count) ** (1 / dimension)
    ray_count = 2 if dimension == 1 else math.ceil(point_count * spacing / log_length)
    indices = np.arange(ray_count)
    phases = indices * GOLDEN_RATIO_CONJUGATE + rng.random()
    if dimension == 3:  # a Fibonacci lattice
        angles, heights = 2 * np.pi * phases, (2 * indices + 1) / ray_count - 1
    else:
        angles, heights = 2 * np.pi * (indices / ray_count + (dimension == 2) * rng.random()), np.zeros(ray_count)
    ring_radii = np.sqrt(1 - heights**2)
    sphere = np.column_stack([ring_radii * np.cos(angles), ring_radii * np.sin(angles), heights])
    directions = np.zeros((ray_count, len(is_continuous)))
    directions[:, is_continuous] = sphere[:, :dimension]
    radial_offsets = spacing * (phases[:, None] * 2**0.5 % 1)  # staggers the radii of neighboring rays
    return directions, MIN_RAY_RADIUS * np.exp(np.arange(0, log_length + 2 * spacing, spacing) - radial_offsets)
