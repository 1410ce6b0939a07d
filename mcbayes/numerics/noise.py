"""The deterministic noise in a computed function (after Moré & Wild 2011)."""

from math import comb

import numpy as np

from mcbayes.numerics.arrays import Array

DIFFERENCE_ORDER = 4
RELATIVE_SPACINGS = np.array([1e-3, 1e-4, 1e-5, 1e-6])
POINTS_PER_SPACING = 8
MIN_PLATEAU_RATIO = 0.05  # a smooth function's fourth differences fall by 1e-4 per decade of spacing
ROUNDING_LEVEL = 1e-11  # relative to the function's magnitude


def build_noise_offsets() -> Array:
    """Return multiples of a direction vector at which to evaluate the function, shape (spacings, points)."""
    return np.outer(RELATIVE_SPACINGS, np.arange(POINTS_PER_SPACING))


def estimate_noise(values: Array) -> float:
    """Estimate the standard deviation of noise from high-order differences that do not shrink with the spacing.

    Args:
        values: The function at `build_noise_offsets()` along a line, in the same shape.

    Returns:
        The standard deviation; 0 if the function is smooth to rounding error or is not finite on the line.
    """
    values = values[np.isfinite(values).all(axis=1)]
    differences = np.diff(values, DIFFERENCE_ORDER, axis=1)
    levels = np.sqrt(np.mean(differences**2, axis=1) / comb(2 * DIFFERENCE_ORDER, DIFFERENCE_ORDER))
    is_plateau = levels[1:] > MIN_PLATEAU_RATIO * levels[:-1]
    noise = float(np.max(levels[:-1][is_plateau], initial=0))
    return noise if noise > ROUNDING_LEVEL * np.max(np.abs(values), initial=0) else 0.0
