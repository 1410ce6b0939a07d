"""Batched local optimization in unconstrained coordinates, with integer parameters held fixed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mcbayes.inference.common.transformed_density import embed_task
from mcbayes.inference.quadrature.integrand import Integrand
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import EvaluationTask, OptimizationState, maximize_bfgs, run_batched_tasks
from mcbayes.numerics.transforms import ElementwiseTransform, fit_unconstraining_transform

MAX_STEP_FACTOR = 40  # heuristic, times the initial step; a longer step could reach another mode


def fit_search_transform(prior_points: Array, bounds: Array) -> ElementwiseTransform:
    """Return unconstrained coordinates in which `prior_points` (n, d), within `bounds` (d, 2), span a few units."""
    transform = fit_unconstraining_transform(prior_points, bounds)
    # Centered on zero, a mode far narrower than the prior keeps its digits.
    spans_zero = np.isinf(bounds).all(axis=1) & (np.abs(transform.center) < transform.scale)
    return replace(transform, center=np.where(spans_zero, 0, transform.center))


class LocalOptimizer:
    """Maximizes the density of the transformed coordinates, which is finite at an integrable pole.

    Its points have shape (n, d), with the continuous columns transformed.

    Args:
        integrand: The density.
        prior_points: Points that set the scale of the transform, shape (n, d).
    """

    def __init__(self, integrand: Integrand, prior_points: Array) -> None:
        self.integrand = integrand
        self.is_continuous = ~integrand.space.integer
        self._transform = fit_search_transform(
            prior_points[:, self.is_continuous], integrand.bounds[self.is_continuous]
        )

    def transform_points(self, points: Array) -> Array:
        """Map parameter values to the optimizer's coordinates."""
        transformed = points.copy()
        transformed[:, self.is_continuous] = self._transform.transform_coordinates(points[:, self.is_continuous])[0]
        return transformed

    def restore_points(self, transformed: Array) -> tuple[Array, Array]:
        """Return the parameter values, and the log of the derivative of each, both of shape (n, d)."""
        points, log_slopes = transformed.copy(), np.zeros(transformed.shape)
        points[:, self.is_continuous] = self._transform.apply_inverse(transformed[:, self.is_continuous])
        log_slopes[:, self.is_continuous] = -self._transform.transform_coordinates(points[:, self.is_continuous])[1]
        return points, log_slopes

    def evaluate_objective(self, transformed: Array) -> Array:
        """Return the log-density to maximize, shape (n,)."""
        points, log_slopes = self.restore_points(transformed)
        values = self.integrand.compute_log_density(points) + log_slopes.sum(axis=1)
        return np.where(np.isfinite(values), values, -np.inf)

    def run_tasks[Result](self, tasks: Sequence[EvaluationTask[Result]], starts: Array) -> list[Result]:
        """Run tasks on the continuous coordinates. Each takes its integer coordinates from its row of `starts`."""
        embedded = (embed_task(task, start, self.is_continuous) for task, start in zip(tasks, starts, strict=True))
        return run_batched_tasks(embedded, self.evaluate_objective)

    def find_optima(self, starts: Array, steps: Array, tolerance: float) -> tuple[Array, list[OptimizationState]]:
        """Maximize from `starts` with initial `steps` (n, d). Return the optima (n, d) and the final BFGS states."""
        columns = self.is_continuous
        initial = zip(starts[:, columns], self.evaluate_objective(starts), steps[:, columns], strict=True)
        tasks = [
            maximize_bfgs(OptimizationState(point, value, np.diag(step)), tolerance, max_step=MAX_STEP_FACTOR * step)
            for point, value, step in initial
        ]
        states = self.run_tasks(tasks, starts)
        optima = starts.copy()
        optima[:, columns] = [state.point for state in states]
        return optima, states
