"""BFGS maximization with finite differences, written so that many optimizations share each batch of evaluations.

An `EvaluationTask` is a generator that yields points (n, d), is sent their values (n,), and returns its result.
"""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from mcbayes.numerics.arrays import TINY, Array
from mcbayes.numerics.cancellation import poll_cancellation

type EvaluationTask[Result] = Generator[Array, Array, Result]

MAX_CONCURRENT_TASKS = 1024  # heuristic: bounds the memory of the tasks' (d, d) matrices

# BFGS iteration; heuristic values.
DEFAULT_TOLERANCE = 0.01  # in log-density: the loss at 0.14 standard deviations from a Gaussian's mode
BASE_ITERATION_LIMIT = 100
ITERATIONS_PER_DIMENSION = 6
MIN_CURVATURE_COSINE = 1e-8  # between the step and the gradient change; below it the update is skipped
MAX_VARIANCE_GROWTH = 100  # factor per iteration by which a long step scales the inverse Hessian

# Forward differences; heuristic values.
DIFFERENCE_STEP = 1e-3  # in units of an axis
ROUNDING_STEP_FACTOR = 1e-7  # times sqrt(|value|), which keeps the difference above the value's rounding error
MAX_DIFFERENCE_FRACTION = 1e-5  # of max_step

# Line search; heuristic values. The gain ratio is 1 on a straight line, and 1/2 at the vertex of a parabola.
MAX_LINE_SEARCH_TRIALS = 14
VERTEX_GAIN_RATIOS = (0.4, 0.6)  # a trial in this range is close enough to the vertex
MAX_PREDICTABLE_GAIN_RATIO = 0.78  # below it the vertex is near enough to be predicted without a trial
MIN_GAIN_RATIO_DEFICIT = 1e-9  # guards the division where the function is linear or convex
MIN_LENGTH_FACTOR, MAX_LENGTH_FACTOR = 0.1, 4  # between consecutive trials
REJECTED_LENGTH_MARGIN = 3  # an accepted length within this factor of a rejected one is final
MIN_GAIN_FRACTION = 1e-3  # of the tolerance; backtracking stops when the predicted gain is smaller


@dataclass(frozen=True)
class OptimizationState:
    """An iterate of a maximization.

    Attributes:
        point: Shape (d,).
        value: The objective at `point`.
        axes: Shape (d, d). `axes @ axes.T` estimates the inverse of the negative Hessian.
    """

    point: Array
    value: float
    axes: Array


def run_batched_tasks[Result](
    tasks: Iterable[Generator[Array, Any, Result]],
    function: Callable[[Array], Any],
    max_concurrent_tasks: int = MAX_CONCURRENT_TASKS,
) -> list[Result]:
    """Run tasks concurrently, evaluating the points that they all request in one call of `function` per round.

    Args:
        tasks: Consumed lazily, as earlier tasks finish.
        function: Maps points (n, d) to values (n,), or to a record that can be sliced like them.
        max_concurrent_tasks: Most tasks in one round.

    Returns:
        The tasks' results, in the order of `tasks`.
    """
    task = gather_tasks(tasks, max_concurrent_tasks)
    values = None
    while True:
        try:
            points = task.send(values)
        except StopIteration as stop:
            return stop.value
        values = function(points)


def gather_tasks[Result](
    tasks: Iterable[Generator[Array, Any, Result]], max_concurrent_tasks: int = MAX_CONCURRENT_TASKS
) -> Generator[Array, Any, list[Result]]:
    """Return one task that joins the requests of `tasks` in each round. See `run_batched_tasks`."""
    pending = enumerate(tasks)
    results: dict[int, Result] = {}
    active: list[tuple[int, Generator[Array, Any, Result], Any]] = []
    while True:
        active += [(index, task, None) for index, task in islice(pending, max_concurrent_tasks - len(active))]
        if not active:
            return [results[index] for index in sorted(results)]
        requests = []
        for index, task, response in active:
            poll_cancellation()
            try:
                requests.append((index, task, task.send(response)))
            except StopIteration as stop:
                results[index] = stop.value
        values = (yield np.concatenate([points for _, _, points in requests])) if requests else np.empty(0)
        active, offset = [], 0
        for index, task, points in requests:
            active.append((index, task, values[offset : offset + len(points)]))
            offset += len(points)


def maximize_bfgs(
    start: OptimizationState,
    tolerance: float = DEFAULT_TOLERANCE,
    should_stop: Callable[[Array, list[float]], bool] = lambda point, values: False,
    max_step: float | Array = np.inf,
    has_scaled_axes: bool = False,
) -> EvaluationTask[OptimizationState]:
    """Maximize by BFGS in product form (Brodlie, Gourlay & Greenstadt 1973).

    Gradients are differences along the current axes, so their accuracy depends on neither units nor correlations.

    Args:
        start: The initial iterate. Points with a value of -inf are infeasible.
        tolerance: The iteration ends when two consecutive steps together gain less than this.
        should_stop: Called after each step with the point (d,) and the values of all iterates; True ends the iteration.
        max_step: Largest change of each coordinate in one step; a scalar or shape (d,).
        has_scaled_axes: Whether `start.axes` has the right overall scale. Otherwise the first step estimates it.

    Returns:
        A task whose result is the last iterate.
    """
    point, axes, values = start.point, start.axes, [start.value]
    _, gradient = yield from _estimate_gradient(point, start.value, axes, max_step, start.value)
    for iteration in range(BASE_ITERATION_LIMIT + ITERATIONS_PER_DIMENSION * len(point)):
        direction = axes @ gradient
        slope = float(gradient @ gradient)
        if not 0 < slope < np.inf:
            break
        max_length = 1 / np.max(np.abs(direction) / max_step + TINY)
        line_search = _search_line(point, values[-1], direction, slope, max_length, tolerance)
        length, value, predicted_length = yield from line_search
        if length == 0:
            break
        best_point = point + length * direction
        has_converged = iteration > 0 and value - values[-2] < tolerance
        if should_stop(best_point, [*values, value]) or has_converged:
            return OptimizationState(best_point, value, axes)

        # The predicted optimum is evaluated together with its gradient, which saves one round of evaluations.
        predicted_point = point + predicted_length * direction
        known_value = value if predicted_length == length else None
        new_value, new_gradient = yield from _estimate_gradient(predicted_point, known_value, axes, max_step, value)
        if new_value > (value + values[-1]) / 2:
            point, length, value = predicted_point, predicted_length, new_value
        else:
            point = best_point
            _, new_gradient = yield from _estimate_gradient(point, value, axes, max_step, value)
        values.append(value)
        estimate_scale = iteration == 0 and not has_scaled_axes
        axes, gradient = _update_axes(axes, gradient, new_gradient, length, estimate_scale)
    return OptimizationState(point, values[-1], axes)


def _update_axes(
    axes: Array, gradient: Array, new_gradient: Array, length: float, estimate_scale: bool
) -> tuple[Array, Array]:
    """Return the axes after the BFGS update for a step of `length * gradient`, and `new_gradient` along them."""
    step = length * gradient
    change = gradient - new_gradient
    curvature = step @ change
    if not curvature > MIN_CURVATURE_COSINE * np.sqrt((step @ step) * (change @ change)):
        return axes, new_gradient
    # BFGS is slow to lengthen axes that are too short, so a long step lengthens them all.
    variance_factor = curvature / (change @ change) if estimate_scale else np.clip(length, 1, MAX_VARIANCE_GROWTH)
    scale = np.sqrt(variance_factor)
    axes, step = axes * scale, step / scale
    new_gradient, change = new_gradient * scale, change * scale
    update = step / np.sqrt(curvature * (step @ step)) - change / curvature
    return axes + np.outer(axes @ step, update), new_gradient + update * (step @ new_gradient)


def _estimate_gradient(
    point: Array, value: float | None, axes: Array, max_step: float | Array, typical_value: float
) -> EvaluationTask[tuple[float, Array]]:
    """Return the value, evaluated if None, and forward differences (d,) along the axes, projected onto the support."""
    relative_lengths = (np.abs(axes.T) / max_step).max(axis=1)
    step = max(DIFFERENCE_STEP, ROUNDING_STEP_FACTOR * abs(typical_value) ** 0.5)
    steps = np.minimum(step, MAX_DIFFERENCE_FRACTION / (relative_lengths + TINY))
    offsets = steps[:, None] * axes.T
    if value is None:
        values = yield np.vstack([point + offsets, point])
        value = float(values[-1])
    else:
        values = yield point + offsets
    if value == -np.inf:
        return value, 0 * steps
    gradient = (values[: len(steps)] - value) / steps
    is_infeasible = ~np.isfinite(gradient)
    if is_infeasible.any():
        backward_values = yield point - offsets[is_infeasible]
        gradient[is_infeasible] = np.minimum((value - backward_values) / steps[is_infeasible], 0)
    return value, gradient


def _search_line(
    point: Array, value: float, direction: Array, slope: float, max_length: float, tolerance: float
) -> EvaluationTask[tuple[float, float, float]]:
    """Return the best step length found by quadratic interpolation (or 0), its value, and the predicted optimum."""
    best_length, best_value = 0.0, value
    rejected_length = np.inf
    length = min(1.0, max_length)
    for _ in range(MAX_LINE_SEARCH_TRIALS):
        trial_values = yield (point + length * direction)[None]
        trial_value = float(trial_values[0])
        gain_ratio = (trial_value - value) / (length * slope)
        length_factor = 0.5 / max(1 - gain_ratio, MIN_GAIN_RATIO_DEFICIT)
        length_factor = min(max(length_factor, MIN_LENGTH_FACTOR), MAX_LENGTH_FACTOR)
        vertex_length = min(length * length_factor, max_length)
        if trial_value > best_value:
            best_length, best_value = length, trial_value
            is_near_vertex = VERTEX_GAIN_RATIOS[0] < gain_ratio < VERTEX_GAIN_RATIOS[1]
            if is_near_vertex or length >= min(max_length, rejected_length / REJECTED_LENGTH_MARGIN):
                break
            if gain_ratio < MAX_PREDICTABLE_GAIN_RATIO:
                return best_length, best_value, vertex_length
        elif best_length or length * slope < MIN_GAIN_FRACTION * tolerance:
            break
        else:
            rejected_length = length
        length = vertex_length
    return best_length, best_value, best_length
