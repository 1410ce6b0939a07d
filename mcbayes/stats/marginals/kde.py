"""The density of one unimodal segment of draws, by arviz's kernel density estimate (KDE) on a transformed scale."""

import numpy as np

from mcbayes.numerics.arrays import Array
from mcbayes.stats.arviz_adapter import KDE_GRID_SIZE, compute_kde

BANDWIDTH_FACTOR = 1.2  # heuristic; Silverman's rule has 1.06
BANDWIDTH_EXPONENT = -0.2  # of the ESS, as in Silverman's rule
MAX_TRANSFORMED_SD = 0.4  # that of a Gaussian with the same shortest quarter, on the transformed scale
# The remaining values are heuristic.
PEAK_DIVISOR = 4  # the shortest interval that holds a quarter of the draws sets the center and scale
EDGE_BANDWIDTHS = 0.25  # an edge is hard if MIN_HARD_EDGE_COUNT distinct values lie this close to it
MIN_HARD_EDGE_COUNT = 10
TAIL_BANDWIDTHS = 3  # the grid extends this far beyond any other edge
POINT_MASS_OFFSET = 1e-200  # keeps the width of a point mass at 0 from being subnormal


def tabulate_density(values: Array, ess: float, limits: Array) -> tuple[Array, Array]:
    """Tabulate the density of a unimodal sample.

    The kernel acts on an arcsinh scale, which is linear at the mode and logarithmic in heavy tails. It is reflected
    at a nearby limit, and at a hard edge of the sample.

    Args:
        values: Ascending draws, shape (n,).
        ess: Their effective sample size.
        limits: The support, shape (2,).

    Returns:
        An ascending grid within `limits`, and a density on it that integrates to n.
    """
    if values[0] == values[-1]:
        grid = values[0] + np.spacing(abs(values[0]) + POINT_MASS_OFFSET) * np.array([-1, 0, 1])
        return grid, np.array([0, values.size / (grid[2] - grid[1]), 0])
    center, scale = _fit_transform(values)
    transformed, transformed_limits = np.arcsinh((values - center) / scale), np.arcsinh((limits - center) / scale)
    bandwidth = BANDWIDTH_FACTOR * min(transformed.std(), MAX_TRANSFORMED_SD) * ess**BANDWIDTH_EXPONENT
    bandwidth = max(bandwidth, np.ptp(transformed) / KDE_GRID_SIZE)

    extremes = transformed[[0, -1]]
    edge_values = [transformed[np.abs(transformed - extreme) < EDGE_BANDWIDTHS * bandwidth] for extreme in extremes]
    is_hard = np.array([np.unique(edge).size >= MIN_HARD_EDGE_COUNT for edge in edge_values])
    is_limited = np.abs(transformed_limits - extremes) < np.where(is_hard, EDGE_BANDWIDTHS, TAIL_BANDWIDTHS) * bandwidth
    extensions = ~is_hard * bandwidth * np.array([-TAIL_BANDWIDTHS, TAIL_BANDWIDTHS])
    grid_limits = np.where(is_limited, transformed_limits, extremes + extensions)
    transformed_grid, transformed_density = compute_kde(transformed, bandwidth, grid_limits)

    low, high = np.where(is_limited, limits, center + scale * np.sinh(grid_limits))
    below, above = np.where(is_limited, limits, np.nextafter([low, high], limits))
    interior = np.clip(center + scale * np.sinh(transformed_grid), low, high)
    grid = np.concatenate([[below, low], interior, [high, above]])
    density = np.pad(transformed_density / np.cosh(transformed_grid), 2, mode="edge")
    density[[0, -1]] *= is_limited
    return grid, density * (values.size / np.trapezoid(density, grid))


def _fit_transform(values: Array) -> tuple[float, float]:
    """Return the center and scale of the arcsinh transform for ascending, non-constant `values`."""
    length = max(1, values.size // PEAK_DIVISOR)
    widths = values[length:] - values[:-length]
    start = int(widths.argmin())
    scale = PEAK_DIVISOR * widths[start] or values[-1] - values[0]
    margin = length // PEAK_DIVISOR
    if start < margin:
        center, inner_value = values[0], values[margin]
    elif widths.size - start < margin:
        center, inner_value = values[-1], values[-1 - margin]
    else:
        return values[start + length // 2], scale
    # A mode at an edge can be a pole, which needs a finer scale.
    return center, min(scale, PEAK_DIVISOR**2 * abs(inner_value - center) or scale)
