"""The points from which the gradient method's optimizations start, in unconstrained coordinates."""

import numpy as np

from mcbayes.inference.common.reference_sampler import ReferenceSampler
from mcbayes.inference.gradient.density import REFERENCE_DRAW_COUNT, GradientDensity
from mcbayes.numerics.arrays import Array

# All heuristic.
SHRINK_FACTORS = np.array([1, 0.3, 0.1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8])
MAX_RELATIVE_DEFICIT = 1e3  # a start whose log-density is lower than that is too far out for an optimizer
MAX_DRAW_ATTEMPTS = 32
SCAN_CALL_COUNT, SCAN_LENGTH_BOUNDS = 4096, (32, 128)
MIN_PROMINENCE = 1e-3  # in log-density, for a local maximum of a scan


def _draw_coordinates(
    density: GradientDensity, reference: ReferenceSampler, count: int, rng: np.random.Generator
) -> Array:
    coordinates = density.to_coordinates(reference.draw_points(rng, max(count, REFERENCE_DRAW_COUNT)))
    return coordinates[np.isfinite(coordinates).all(axis=1)]


def _choose_center(density: GradientDensity, draws: Array, start: Array | None) -> Array:
    """Return the user's start, or else the best of the median of `draws` and two versions of it with round values.

    Under a wide prior the median's sampling error alone can make the likelihood underflow, where 0 or 1 does not.
    """
    lower, median, upper = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
    if start is not None:
        coordinates = density.to_coordinates(start[None])[0]
        return np.where(np.isfinite(coordinates), coordinates, median)
    zeros, ones = density.to_coordinates(np.outer([0, 1], np.ones(len(median))))
    round_values = np.select([np.isfinite(zeros), np.isfinite(ones)], [zeros, ones], median)
    is_typical = (lower < round_values) & (round_values < upper)
    candidates = np.array([median, np.where(is_typical, round_values, median), round_values])
    return candidates[density.compute_log_target(candidates).argmax()]


def draw_starts(
    density: GradientDensity, reference: ReferenceSampler, count: int, central_count: int, rng: np.random.Generator
) -> Array:
    """Draw from the prior, and shrink each draw towards a central point until the density is usable.

    In many dimensions, the likelihood of a draw from a wide prior usually underflows.

    Args:
        density: The posterior.
        reference: The distribution of the draws.
        count: The number of draws.
        central_count: How many of them are shrunk to the highest density, rather than as little as possible.
        rng: The source of randomness.

    Returns:
        Between 1 and `count` starts, shape (n, d).

    Raises:
        ValueError: The density is zero at every point tried.
    """
    dimension = density.space.dimension
    for _ in range(MAX_DRAW_ATTEMPTS):
        draws = _draw_coordinates(density, reference, count, rng)
        center = _choose_center(density, draws, reference.start)
        ends = draws[:count].copy()
        # Independent draws of many coordinates never lie near the diagonal, where exchangeable parameters have modes.
        diagonal_ends = ends[central_count + 1 :: 2]
        levels = (np.arange(len(diagonal_ends)) + rng.random()) / max(len(diagonal_ends), 1)
        diagonal_ends[:] = np.quantile(draws, levels, axis=0)
        rays = center + SHRINK_FACTORS[:, None] * (ends[:, None] - center)
        values = density.compute_log_target(rays.reshape(-1, dimension)).reshape(rays.shape[:2])
        best_values = values.max(axis=1, keepdims=True)
        is_usable = values > best_values - MAX_RELATIVE_DEFICIT * (np.abs(best_values) + dimension)
        ray_indices = np.arange(len(rays))
        shrink_indices = np.where(ray_indices < central_count, values.argmax(axis=1), is_usable.argmax(axis=1))
        if is_usable.any():
            return rays[ray_indices, shrink_indices][is_usable.any(axis=1)]
    raise ValueError(
        "The log-likelihood is NaN or -inf everywhere that was tried: at draws from the prior, and near its center. "
        "Check it and the data, narrow the priors, or pass start= where it is finite."
    )


def scan_coordinates(
    density: GradientDensity, reference: ReferenceSampler, mode: Array, count: int, rng: np.random.Generator
) -> Array:
    """Return the mirror image of `mode`, and the `count` highest other maxima along the coordinate axes through it.

    In a large model the scalar parameters are scanned first, then random elements of the vectors.
    """
    is_element = np.array([name.endswith("]") for name in density.space.names])
    columns = np.argsort(is_element + rng.random(len(mode)))[: SCAN_CALL_COUNT // SCAN_LENGTH_BOUNDS[0]]
    length = int(np.clip(SCAN_CALL_COUNT // len(columns), *SCAN_LENGTH_BOUNDS))
    grids = np.sort(np.vstack([_draw_coordinates(density, reference, length, rng)[:length], mode]), axis=0)
    maxima, heights = [], []
    for column in columns:
        line = np.tile(mode, (len(grids), 1))
        line[:, column] = grids[:, column]
        values = np.r_[-np.inf, density.compute_log_target(line), -np.inf]
        is_maximum = values[1:-1] > np.maximum(values[:-2], values[2:]) + MIN_PROMINENCE
        is_maximum &= line[:, column] != mode[column]
        maxima.append(line[is_maximum])
        heights.append(values[1:-1][is_maximum])
    highest = np.vstack(maxima)[np.argsort(-np.concatenate(heights))[:count]]
    points = density.to_points(mode[None])
    mirror_image = density.to_coordinates(np.where(density.space.bounds[:, 0] < 0, -points, points))
    return np.vstack([mirror_image[np.isfinite(density.compute_log_target(mirror_image))], highest])
