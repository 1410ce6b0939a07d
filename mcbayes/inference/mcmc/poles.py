"""Posterior mass that lies closer to a bound than floating-point resolution, beside an integrable pole."""

import numpy as np

from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.numerics.arrays import Array

# Wide bins have little noise. Narrow ones tell a pole from a posterior that is only a few thousand floats wide.
BIN_FACTORS = (10.0, 1e4)
BIN_FACTORS_AT_ZERO = (1e60,)  # floats resolve 308 decades beside 0, against 16 beside other bounds
MAX_COUNT_RATIO = 0.98  # keeps the geometric series finite where the counts do not fall towards the bound


def estimate_unresolved_masses(draws: Array, space: ParameterSpace) -> Array:
    """Estimate the fraction of the posterior mass between each bound and the nearest float.

    Under a power law, the masses of bins of equal width in log distance form a geometric series. The two bins nearest
    to the bound give its ratio, and the remainder of the series is the unresolved mass.

    Args:
        draws: Posterior draws, shape (n, d).
        space: Supplies the bounds. Integer and periodic parameters have no unresolved mass.

    Returns:
        Mass fractions at the lower and upper bounds, shape (d, 2). Each row sums to less than 1.
    """
    missing_counts = np.zeros((space.dimension, 2))
    is_continuous = ~space.integer & ~space.periodic
    for index, side in np.argwhere(np.isfinite(space.bounds) & is_continuous[:, None]):
        bound = space.bounds[index, side]
        resolution = max(np.spacing(abs(bound)), np.finfo(float).smallest_normal)
        distances = np.abs(draws[:, index] - bound)
        bin_factors = BIN_FACTORS if bound else BIN_FACTORS_AT_ZERO
        missing_counts[index, side] = min(_extrapolate_count(distances, resolution, factor) for factor in bin_factors)
    return missing_counts / (len(draws) + missing_counts.sum(axis=1, keepdims=True))


def _extrapolate_count(distances: Array, resolution: float, bin_factor: float) -> float:
    """Return the expected number of distances below `resolution`, from two bins that each span `bin_factor`."""
    inner_count = np.count_nonzero(distances < resolution * bin_factor)
    outer_count = np.count_nonzero(distances < resolution * bin_factor**2) - inner_count
    count_ratio = min(inner_count / (outer_count + 1), MAX_COUNT_RATIO)
    return float(inner_count * count_ratio / (1 - count_ratio))
