"""Interpolation of a log-density from its values at Chebyshev nodes on panels.

A panel is an interval of the coordinate t. With `sign` 0, x = t. With `sign` 1 or -1, x is
anchor + sign * exp(sign * t), so that a power law at the anchor, or towards infinity, has a log-density linear in t.
"""

from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from mcbayes.numerics.arrays import TINY, Array

LOG_ZERO = -1e100  # a finite substitute for log(0), whose square is still a float64
MAX_INTERPOLATION_ERROR = 0.5  # heuristic, in log-density: a polynomial with a larger error is not used
NODE_INSET = 1e-9  # heuristic, in panel widths: the end nodes detect a discontinuity, but never lie on a pole


def map_t_to_x(t: Array, anchor: Array, sign: Array) -> Array:
    """Return the parameter value x at the panel coordinate `t`."""
    return np.where(sign == 0, t, anchor + sign * np.exp(sign * t))


def map_x_to_t(x: Array, anchor: Array, sign: Array) -> Array:
    """Invert `map_t_to_x`. The result is NaN on the wrong side of the anchor."""
    return np.where(sign == 0, x, sign * np.log(sign * (x - anchor)))


@cache
def get_chebyshev_nodes(node_count: int) -> Array:
    """Return the Chebyshev points of the second kind on [NODE_INSET, 1 - NODE_INSET], shape (node_count,)."""
    return 0.5 + (0.5 - NODE_INSET) * chebyshev.chebpts2(node_count)


def estimate_interpolation_error(values: Array) -> Array:
    """Return the summed magnitude of the last two Chebyshev coefficients, shape (m,), for values (m, node_count)."""
    relative_values = values - values.max(axis=1, keepdims=True)
    return np.abs(relative_values @ _get_coefficient_matrix(values.shape[1])[:, -2:]).sum(axis=1)


def interpolate_panels(values: Array, positions: Array) -> Array:
    """Interpolate each panel by a polynomial, or piecewise linearly if its error exceeds MAX_INTERPOLATION_ERROR.

    Args:
        values: Values of m panels at `get_chebyshev_nodes`, shape (m, node_count).
        positions: In [0, 1], shape (k,).

    Returns:
        Shape (m, k).
    """
    node_count = values.shape[1]
    maxima = values.max(axis=1, keepdims=True)
    polynomial_basis = _get_coefficient_matrix(node_count) @ chebyshev.chebvander(2 * positions - 1, node_count - 1).T
    result = maxima + (values - maxima) @ polynomial_basis
    is_unresolved = ~(estimate_interpolation_error(values) < MAX_INTERPOLATION_ERROR)
    if is_unresolved.any():
        nodes = get_chebyshev_nodes(node_count)
        linear_basis = np.array([np.interp(positions, nodes, row) for row in np.eye(node_count)])
        result[is_unresolved] = values[is_unresolved] @ linear_basis
    return result


def compute_log_mean_exp(start_value: Array, end_value: Array) -> Array:
    """Return the log of the mean of exp(f) over an interval on which f is linear, from f at its ends."""
    difference = np.maximum(np.abs(start_value - end_value), TINY)
    return np.maximum(start_value, end_value) + np.log(-np.expm1(-difference) / difference)


def compute_exponential_quantile(level: Array, slope: Array) -> Array:
    """Return the quantile at `level` of the density proportional to exp(slope * x) on [0, 1]."""
    is_reflected = slope > 0  # a decreasing density cannot overflow
    negative_slope = -np.maximum(np.abs(slope), TINY)
    level = np.where(is_reflected, 1 - level, level)
    quantile = np.minimum(np.log1p(level * np.expm1(negative_slope)) / negative_slope, 1)
    return np.where(is_reflected, 1 - quantile, quantile)


@cache
def _get_coefficient_matrix(node_count: int) -> Array:
    """Return the matrix that maps a row of values at the nodes to Chebyshev coefficients."""
    return np.linalg.inv(chebyshev.chebvander(2 * get_chebyshev_nodes(node_count) - 1, node_count - 1)).T
