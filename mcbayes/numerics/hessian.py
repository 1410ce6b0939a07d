"""Hessians of a log-density from central differences one standard deviation wide, which tolerate noise and kinks.

The curvature along an axis is 2 f(x) - f(x + axis) - f(x - axis), which is 1 for an axis of one standard deviation.
"""

from dataclasses import replace

import numpy as np

from mcbayes.numerics.arrays import MAX_BLOCK_ELEMENTS, Array, iterate_blocks
from mcbayes.numerics.bfgs import EvaluationTask, OptimizationState

# All values are heuristic.
MAX_AXIS_GROWTH = 1e12
MAX_ATTEMPTS = 4
FLAT_CURVATURE = 0.01  # an axis with less curvature is flat
CONCLUSIVE_AXIS_GROWTH = 100  # one flat axis rules out a mode only if it was allowed to grow by more than this
MIN_EIGENVALUE = 1e-4  # an axis grows at most 100-fold in one attempt
MIN_ACCURATE_EIGENVALUE = 0.02  # below it, the Hessian is estimated again along the new axes
MAX_REFINED_DIMENSION = 12  # above it, any eigenvalue over MIN_EIGENVALUE is accepted: an attempt costs d^2 calls

MAX_SCALING_ITERATIONS = 24
MIN_SCALED_CURVATURE, MAX_SCALED_CURVATURE = 0.25, 2  # an axis is rescaled until its curvature is in this range
MIN_BRACKET_RATIO = 1.5  # or until its length is bracketed within this factor
LENGTH_FACTOR_BOUNDS = (0.05, 20)  # per iteration
CURVATURE_FLOOR = 1e-9  # guards the inverse square root


def estimate_hessian(
    state: OptimizationState, max_axis_growth: float = MAX_AXIS_GROWTH, max_attempts: int = MAX_ATTEMPTS
) -> EvaluationTask[tuple[OptimizationState, float]]:
    """Estimate the Hessian at a point, in about d^2 evaluations per attempt.

    Args:
        state: The point, its value, and the initial axes.
        max_axis_growth: Largest factor by which one rescaling lengthens an axis.
        max_attempts: Most Hessian estimates; each uses the principal axes of the previous one.

    Returns:
        A task whose result is `state` with axes that factor the inverse negative Hessian, and the gain that a Newton
        step predicts. The gain is inf if the density is flat or not finite around the point. If no estimate is
        positive definite, it is the largest gain observed along the axes.
    """
    point, value, axes = state.point, state.value, state.axes
    min_eigenvalue = MIN_EIGENVALUE if len(point) > MAX_REFINED_DIMENSION else MIN_ACCURATE_EIGENVALUE
    for _ in range(max_attempts):
        axes, forward_values, backward_values = yield from _scale_axes(point, value, axes, max_axis_growth)
        curvatures = 2 * value - forward_values - backward_values
        is_flat = curvatures < FLAT_CURVATURE
        is_degenerate = is_flat.any() if max_axis_growth > CONCLUSIVE_AXIS_GROWTH else is_flat.all()
        if is_degenerate or not np.isfinite(curvatures).all():
            return replace(state, axes=axes), np.inf
        negative_hessian = yield from _estimate_negative_hessian(point, value, axes, curvatures)
        eigenvalues, eigenvectors = np.linalg.eigh(negative_hessian)
        lengths = np.maximum(np.abs(eigenvalues), MIN_EIGENVALUE) ** -0.5
        lengths = np.minimum(lengths, max_axis_growth)
        axes = axes @ eigenvectors * lengths
        if eigenvalues[0] > min_eigenvalue:
            gradient = (forward_values - backward_values) / 2 @ eigenvectors * lengths
            return replace(state, axes=axes), float(gradient @ gradient / 2)
    axes, forward_values, backward_values = yield from _scale_axes(point, value, axes, max_axis_growth)
    return replace(state, axes=axes), max(forward_values.max(), backward_values.max(), value) - value


def limit_axis_lengths(state: OptimizationState, max_deviations: Array) -> OptimizationState:
    """Add a diagonal precision of `max_deviations**-2`, shape (d,), which bounds axes that have no curvature."""
    relative_axes = np.nan_to_num(state.axes / max_deviations[:, None])
    _, singular_values, right_vectors = np.linalg.svd(relative_axes)
    return replace(state, axes=state.axes @ right_vectors.T / np.hypot(1, singular_values))


def _estimate_negative_hessian(point: Array, value: float, axes: Array, curvatures: Array) -> EvaluationTask[Array]:
    """Return the negative Hessian (d, d) in the basis `axes`, given its diagonal `curvatures`."""
    rows, columns = np.triu_indices(len(point), 1)
    value_sums = np.empty(len(rows))
    for block in iterate_blocks(len(rows), MAX_BLOCK_ELEMENTS // (2 * len(point))):  # all pairs take d^3 floats
        offsets = (axes.T[rows[block]] + axes.T[columns[block]]) / 2
        values = yield np.vstack([point + offsets, point - offsets])
        value_sums[block] = values.reshape(2, -1).sum(axis=0)
    mixed_terms = 2 * (2 * value - value_sums) - (curvatures[rows] + curvatures[columns]) / 2
    matrix = np.diag(curvatures)
    matrix[rows, columns] = matrix[columns, rows] = np.where(np.isfinite(mixed_terms), mixed_terms, 0)
    return matrix


def _scale_axes(
    point: Array, value: float, axes: Array, max_growth: float
) -> EvaluationTask[tuple[Array, Array, Array]]:
    """Rescale each axis to a curvature near 1. Return the axes and the values (d,) at point + axis and point - axis."""
    dimension = len(point)
    lengths = np.ones(dimension)
    lower, upper = np.zeros(dimension), np.full(dimension, np.inf)  # brackets of the lengths
    values = np.empty((2, dimension))
    is_active = np.ones(dimension, bool)
    for _ in range(MAX_SCALING_ITERATIONS):
        scaled_axes = axes * lengths
        offsets = scaled_axes.T[is_active]
        new_values = (yield np.vstack([point + offsets, point - offsets])).reshape(2, -1)
        # At a boundary of the support, the feasible side sets the scale.
        values[:, is_active] = np.where(np.isfinite(new_values), new_values, new_values[::-1])
        curvatures = 2 * value - values.sum(axis=0)
        is_too_short = (curvatures < MIN_SCALED_CURVATURE) & (lengths < max_growth)
        is_too_long = curvatures > MAX_SCALED_CURVATURE
        lower = np.where(is_too_short, lengths, lower)
        upper = np.where(is_too_long, lengths, upper)
        is_active = (is_too_short | is_too_long) & (upper > MIN_BRACKET_RATIO * lower)
        if not is_active.any():
            break
        extrapolated = lengths * np.clip(np.maximum(curvatures, CURVATURE_FLOOR) ** -0.5, *LENGTH_FACTOR_BOUNDS)
        bisected = np.sqrt(lower * np.minimum(upper, max_growth))
        new_lengths = np.where((lower > 0) & np.isfinite(upper), bisected, extrapolated)
        lengths = np.where(is_active, np.minimum(new_lengths, max_growth), lengths)
    return scaled_axes, values[0], values[1]
