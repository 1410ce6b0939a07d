"""A density in the coordinates of an elementwise transform, Jacobian included."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.log_density import LogDensity
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import EvaluationTask, OptimizationState, run_batched_tasks
from mcbayes.numerics.transforms import ElementwiseTransform


@np.errstate(all="ignore")
def _compute_log_density(density: LogDensity, transform: ElementwiseTransform, transformed: Array) -> Array:
    points = transform.apply_inverse(transformed)
    _, log_slopes = transform.transform_coordinates(points)
    log_density = density.evaluate_points(points).log_density - log_slopes.sum(axis=1)
    return np.where(np.isnan(log_density), -np.inf, log_density)


def run_transformed_tasks[Result](
    tasks: Iterable[EvaluationTask[Result]], density: LogDensity, transform: ElementwiseTransform
) -> list[Result]:
    """Run optimization tasks, in shared batches, on `density` in the coordinates of `transform`."""
    return run_batched_tasks(tasks, partial(_compute_log_density, density, transform))


def embed_task[Result](task: EvaluationTask[Result], point: Array, is_free: Array) -> EvaluationTask[Result]:
    """Run `task` on the coordinates in the mask `is_free`, with the others fixed at those of `point`, shape (d,)."""
    try:
        requested = next(task)
        while True:
            points = np.tile(point, (len(requested), 1))
            points[:, is_free] = requested
            requested = task.send((yield points))
    except StopIteration as finished:
        return finished.value


def transform_density_points(transform: ElementwiseTransform, original: DensityPoints) -> DensityPoints:
    """Map points and their log-densities to the coordinates of `transform`."""
    transformed, log_slopes = transform.transform_coordinates(original.points)
    return DensityPoints(transformed, original.log_density - log_slopes.sum(axis=1))


@np.errstate(all="ignore")
def invert_density_points(transform: ElementwiseTransform, transformed: DensityPoints) -> DensityPoints:
    """Invert `transform_density_points`, and drop the points that are not finite."""
    points = transform.apply_inverse(transformed.points)
    _, log_slopes = transform.transform_coordinates(points)
    original = DensityPoints(points, transformed.log_density + log_slopes.sum(axis=1))
    return original[np.isfinite(points).all(axis=1)].select_finite()


def invert_optimizer_states(transform: ElementwiseTransform, states: Sequence[OptimizationState]) -> DensityPoints:
    """Apply `invert_density_points` to the points and values of `states`."""
    points = np.reshape([state.point for state in states], (-1, len(transform.kind)))
    return invert_density_points(transform, DensityPoints(points, np.array([state.value for state in states], float)))
