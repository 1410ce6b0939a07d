"""Exact tests that values are independent and uniform on (0, 1), as the ranks of a calibration must be."""

import numpy as np
from scipy import special, stats

from mcbayes.numerics.arrays import Array

ECDF_GRID = np.linspace(0, 1, 51)[1:-1]  # where the empirical distribution function (ECDF) is evaluated
BISECTION_STEP_COUNT = 25  # resolves the pointwise level to a relative 1e-7
TIE_TOLERANCE = 1e-9  # relative, between tail probabilities that are equal by symmetry


def count_below_grid(uniforms: Array) -> Array:
    """Return the number of `uniforms`, shape (n,), below each point of ECDF_GRID."""
    return np.searchsorted(np.sort(uniforms), ECDF_GRID)


def compute_bias_test(uniforms: Array) -> tuple[float, float]:
    """Return the mean normal score of `uniforms`, whose expectation is 0, and its two-sided p-value."""
    mean = special.ndtri(uniforms).mean()
    return float(mean), float(2 * special.ndtr(-abs(mean) * np.sqrt(len(uniforms))))


def compute_spread_test(uniforms: Array) -> tuple[float, float]:
    """Return the standard deviation of the normal scores, whose expectation is 1, and its two-sided p-value."""
    degrees_of_freedom = len(uniforms) - 1
    variance = special.ndtri(uniforms).var(ddof=1)
    statistic = degrees_of_freedom * variance
    tail_probability = min(special.chdtr(degrees_of_freedom, statistic), special.chdtrc(degrees_of_freedom, statistic))
    return float(np.sqrt(variance)), float(2 * tail_probability)


def compute_ecdf_p_value(uniforms: Array) -> float:
    """Return the p-value of the ECDF's smallest binomial tail probability over ECDF_GRID."""
    tail_probabilities = _compute_tail_probabilities(len(uniforms))
    observed = tail_probabilities[np.arange(len(ECDF_GRID)), count_below_grid(uniforms)].min()
    return _compute_exit_probability(tail_probabilities > observed * (1 + TIE_TOLERANCE))


def compute_simultaneous_band(size: int, level: float) -> tuple[Array, Array]:
    """Return the band that the counts leave exactly when `compute_ecdf_p_value` is below `level`.

    Args:
        size: The number of uniform values.
        level: The significance level.

    Returns:
        The lowest and highest allowed count at each point of ECDF_GRID.
    """
    tail_probabilities = _compute_tail_probabilities(size)
    low, high = level / (2 * len(ECDF_GRID)), level  # the Bonferroni bound and the pointwise level
    for _ in range(BISECTION_STEP_COUNT):
        midpoint = np.sqrt(low * high)
        if _compute_exit_probability(tail_probabilities > midpoint) < level:
            low = midpoint
        else:
            high = midpoint
    is_allowed = tail_probabilities > low
    return is_allowed.argmax(axis=1), size - is_allowed[:, ::-1].argmax(axis=1)


def _compute_tail_probabilities(size: int) -> Array:
    """Return the smaller binomial tail of each count at each grid point, shape (grid, size + 1)."""
    counts, probabilities = np.arange(size + 1), ECDF_GRID[:, None]
    return np.minimum(stats.binom.cdf(counts, size, probabilities), stats.binom.sf(counts - 1, size, probabilities))


def _compute_exit_probability(is_allowed: Array) -> float:
    """Return the probability that the counts, a Poisson process conditioned on its total, leave the allowed set."""
    size = is_allowed.shape[1] - 1
    increment_pmf = np.trim_zeros(stats.poisson.pmf(np.arange(size + 1), size * ECDF_GRID[0]), "b")
    inside, outside = np.eye(1, size + 1)[0], np.zeros(size + 1)
    for row in is_allowed:
        inside = np.convolve(inside, increment_pmf)[: size + 1]
        outside = np.convolve(outside, increment_pmf)[: size + 1] + inside * ~row
        inside = inside * row
    return min(1.0, float(np.convolve(outside, increment_pmf)[size] / stats.poisson.pmf(size, size)))
