"""Detection of a NaN log-likelihood in a region that has posterior mass."""

from collections.abc import Callable

import numpy as np

from mcbayes.numerics.arrays import Array

# All heuristic.
MIN_DENSITY_QUANTILE = 0.001  # of the draws' log-densities; lower regions have negligible mass
MAX_DRAW_COUNT = 2000
SEGMENT_COUNT = 4
BISECTION_COUNT = 14  # locates the boundary to 6e-5 of a segment
OVERSHOOT_FRACTION = 1e-3  # of a segment


def check_nan_boundary(
    nan_points: Array,
    draws: Array,
    log_densities: Array,
    compute_log_density: Callable[[Array], Array],
    format_point: Callable[[Array], str],
) -> None:
    """Bisect the segments from posterior draws to the nearest NaN points, to find the density at the NaN boundary.

    Args:
        nan_points: Points at which the log-likelihood is NaN, shape (m, d).
        draws: Posterior draws, shape (n, d).
        log_densities: The log-density of each draw, shape (n,).
        compute_log_density: Maps points to their log-density, and preserves NaN.
        format_point: Formats one point for the error message.

    Raises:
        ValueError: The density at the boundary is within the range of the draws' densities.
    """
    if not len(nan_points):
        return
    min_log_density = np.quantile(log_densities, MIN_DENSITY_QUANTILE)
    scale = np.ptp(draws, axis=0) + np.finfo(float).tiny
    stride = 1 + len(draws) // MAX_DRAW_COUNT
    draws, log_densities = draws[::stride], log_densities[::stride]
    with np.errstate(over="ignore"):
        distances = np.array([np.sum(((draws - point) / scale) ** 2, axis=1) for point in nan_points])
    nan_indices = np.argsort(distances.min(axis=1))[:SEGMENT_COUNT]
    draw_indices = distances.argmin(axis=1)[nan_indices]
    inside, outside = draws[draw_indices], nan_points[nan_indices]
    boundary_log_density = log_densities[draw_indices]
    overshoot_points = outside + OVERSHOOT_FRACTION * (outside - inside)
    for _ in range(BISECTION_COUNT):
        midpoints = (inside + outside) / 2
        midpoint_log_density = compute_log_density(midpoints)
        is_nan = np.isnan(midpoint_log_density)
        inside = np.where(is_nan[:, None], inside, midpoints)
        outside = np.where(is_nan[:, None], midpoints, outside)
        boundary_log_density = np.where(is_nan, boundary_log_density, midpoint_log_density)
    # An isolated NaN, as at the singular tip of a funnel, hides no mass.
    is_region = (outside != nan_points[nan_indices]).any(axis=1) | np.isnan(compute_log_density(overshoot_points))
    hides_mass = (boundary_log_density >= min_log_density) & is_region
    if hides_mass.any():
        raise ValueError(
            f"log_likelihood returned NaN at {format_point(outside[hides_mass][0])}, where the posterior has mass. "
            "Correct the function, or return -inf there to exclude those values. "
            "A pandas, xarray, masked or np.nansum reduction that skips rows where the model is NaN counts as NaN."
        )
