"""Limited-memory BFGS maximization with exact gradients (Liu & Nocedal 1989), as a task for `run_batched_tasks`.

A task is sent one row per point: the value, then the gradient. scipy's L-BFGS-B cannot share batches, take a
preconditioner, or step back from an infinite value.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import EvaluationTask

SUFFICIENT_GAIN, MAX_SLOPE_RATIO = 1e-4, 0.9  # the Wolfe conditions' usual constants (Nocedal & Wright 2006)
# The rest are heuristic.
MEMORY_LENGTH = 12
COMPRESSION_SCALE = 1e8
INITIAL_RELATIVE_GAIN = 0.01  # of the value: what the first step aims for, if that exceeds one standard deviation
MAX_LINE_SEARCH_TRIALS, LENGTH_FACTOR = 20, 4
CONVERGENCE_WINDOW, MIN_WINDOW_GAIN, MIN_PREDICTED_GAIN = 10, 1e-3, 1e-9  # in iterations, and in log-density


@dataclass(frozen=True)
class OptimizationPath:
    """The iterates numbered 0, 1, 2, 4, 8, ... and the last, shape (n, d), and the first and last values."""

    iterates: Array
    initial_value: float
    value: float

    @property
    def point(self) -> Array:
        return self.iterates[-1]


def maximize_lbfgs(
    point: Array, precondition: Callable[[Array], Array], iteration_limit: int
) -> EvaluationTask[OptimizationPath]:
    """Maximize from `point`, shape (d,). `precondition` multiplies a vector by an estimate of the covariance."""
    row = yield from _evaluate_point(point)
    values, gradient, iterates = [float(row[0])], row[1:], [point]
    history: deque[tuple[Array, Array]] = deque(maxlen=MEMORY_LENGTH)
    for iteration in range(1, iteration_limit + 1):
        direction = _compute_direction(gradient, history, precondition)
        slope = float(gradient @ direction)
        if not MIN_PREDICTED_GAIN < slope < np.inf:
            break
        initial_length = 1 if history else min(1, max(slope**-0.5, INITIAL_RELATIVE_GAIN * abs(values[-1]) / slope))
        length, row = yield from _search_line(point, values[-1], initial_length * direction, initial_length * slope)
        if not length:
            break
        step, change = length * initial_length * direction, gradient - row[1:]
        if step @ change > 0:
            history.append((step, change))
        point, gradient = point + step, row[1:]
        values.append(float(row[0]))
        if iteration.bit_count() == 1:
            iterates.append(point)
        if iteration >= CONVERGENCE_WINDOW and values[-1] - values[-1 - CONVERGENCE_WINDOW] < MIN_WINDOW_GAIN:
            break
    initial_value, value = COMPRESSION_SCALE * np.sinh(np.array([values[0], values[-1]]) / COMPRESSION_SCALE)
    return OptimizationPath(np.array([*iterates, point]), float(initial_value), float(value))


def _evaluate_point(point: Array) -> EvaluationTask[Array]:
    """Return the row of an objective that is compressed to a logarithm beyond COMPRESSION_SCALE.

    On an exponential wall, the uncompressed objective would shrink by only a factor of e per iteration.
    """
    [row] = yield point[None]
    ratio = row[0] / COMPRESSION_SCALE
    return np.concatenate([[COMPRESSION_SCALE * np.arcsinh(ratio)], row[1:] / np.hypot(1, ratio)])


def _compute_direction(
    gradient: Array, history: deque[tuple[Array, Array]], precondition: Callable[[Array], Array]
) -> Array:
    """Apply the two-loop recursion to `gradient`. `history` holds pairs of a step and its decrease in gradient."""
    coefficients = []
    for step, change in reversed(history):
        coefficients.append(step @ gradient / (step @ change))
        gradient = gradient - coefficients[-1] * change
    direction = precondition(gradient)
    if history:
        step, change = history[-1]
        direction = direction * (step @ change) / (change @ precondition(change))
    for (step, change), coefficient in zip(history, reversed(coefficients), strict=True):
        direction = direction + (coefficient - change @ direction / (step @ change)) * step
    return direction


def _search_line(point: Array, value: float, direction: Array, slope: float) -> EvaluationTask[tuple[float, Array]]:
    """Return a length that meets the weak Wolfe conditions, else the longest that gains, else 0; and its row."""
    low, high, length, low_row = 0.0, np.inf, 1.0, np.empty(0)
    for _ in range(MAX_LINE_SEARCH_TRIALS):
        row = yield from _evaluate_point(point + length * direction)
        if not row[0] > value + SUFFICIENT_GAIN * length * slope:
            high = length
        elif row[1:] @ direction > MAX_SLOPE_RATIO * slope and high == np.inf:
            low, low_row = length, row
        else:
            return length, row
        if low and high < np.inf:
            break
        length = length * LENGTH_FACTOR if low else length / LENGTH_FACTOR
    return low, low_row
