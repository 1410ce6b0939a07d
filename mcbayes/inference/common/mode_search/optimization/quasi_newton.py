"""BFGS in unconstrained coordinates, for a plain function with too many parameters for Newton models."""

from collections.abc import Callable

import numpy as np

from mcbayes.inference.common.map_estimate import MAX_STEP
from mcbayes.inference.common.mode_search.optimization.problem import SearchEvaluations, SearchTask
from mcbayes.inference.common.mode_search.optimization.quadratic_models import QuadraticModel
from mcbayes.inference.common.propriety import DIVERGENCE_THRESHOLD
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import OptimizationState, maximize_bfgs
from mcbayes.numerics.transforms import ASINH, ElementwiseTransform


def maximize_unconstrained(
    start: Array,
    transform: ElementwiseTransform,
    is_free: Array,
    should_stop: Callable[[Array, float, list[float]], bool],
) -> SearchTask[tuple[SearchEvaluations, QuadraticModel] | None]:
    """Maximize the density times the Jacobian of the bounded coordinates, which keeps the optimum off the bounds.

    The Jacobian of an unbounded coordinate is left out, because it creates false modes.

    Args:
        start: Shape (d,).
        transform: The unconstraining transform.
        is_free: Mask of the parameters to vary, shape (d,).
        should_stop: Called with each iterate, its log-density, and the objective's values so far.

    Returns:
        The evaluated end point and the quadratic model there, or None if the density is zero at `start`.
    """
    origin = transform.transform_coordinates(start[None])[0][0]

    def invert_points(free_coordinates: Array) -> tuple[Array, Array]:
        """Return the points, and the log of the Jacobian that the objective includes."""
        unconstrained = np.tile(origin, (len(free_coordinates), 1))
        unconstrained[:, is_free] = free_coordinates
        points = transform.apply_inverse(unconstrained)
        return points, -transform.transform_coordinates(points)[1][:, transform.kind != ASINH].sum(axis=1)

    def evaluate_objective(free_coordinates: Array) -> SearchTask[Array]:
        points, log_jacobians = invert_points(free_coordinates)
        values = (yield points).log_density + log_jacobians
        return np.where(np.isfinite(values), values, -np.inf)

    def monitor_iterate(free_coordinates: Array, values: list[float]) -> bool:
        [point], [log_jacobian] = invert_points(free_coordinates[None])
        has_diverged = np.abs(free_coordinates).max() > DIVERGENCE_THRESHOLD
        return bool(should_stop(point, values[-1] - log_jacobian, values) or has_diverged)

    [value] = yield from evaluate_objective(origin[None, is_free])
    if not np.isfinite(value):
        return None
    initial = OptimizationState(origin[is_free], value, np.eye(is_free.sum()))
    task = maximize_bfgs(initial, should_stop=monitor_iterate, max_step=MAX_STEP)
    try:
        request = next(task)
        while True:
            request = task.send((yield from evaluate_objective(request)))
    except StopIteration as stop:
        final = stop.value
    points, _ = invert_points(final.point[None])
    units = np.exp(-transform.transform_coordinates(points)[1][0, is_free])
    root = np.linalg.pinv(final.axes)
    return (yield points)[0], QuadraticModel(units, np.zeros(len(units)), root.T @ root, units[:, None] * final.axes)
