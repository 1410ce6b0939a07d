"""Partial derivatives by central differences, with a step that adapts to the scale of the function."""

from collections.abc import Callable

import numpy as np

from mcbayes.likelihoods.arguments import (
    Argument,
    FunctionArgument,
    ParameterValues,
    count_parameter_sets,
    select_parameter_sets,
)
from mcbayes.numerics.arrays import Array

type Direction = tuple[str, int | None]  # a parameter and, in a vector, the element

MAX_STEP_ITERATIONS = 24  # heuristic: 48 decades at STEP_SEARCH_FACTOR
STEP_SEARCH_FACTOR = 100  # heuristic: applies until the optimal step is bracketed
MIN_BRACKET_RATIO = 4  # heuristic: the error varies little within this range of steps
INITIAL_RELATIVE_STEP = 1e-5  # about the cube root of the machine epsilon
RELATIVE_ROUNDING_ERROR = 2e-16  # about the machine epsilon
MIN_CURVATURE_TO_NOISE = 10  # heuristic: a smaller second difference is rounding error


def differentiate_argument(argument: Argument, values: ParameterValues, direction: Direction) -> Array:
    """Return the partial derivative of `argument`, shape (n or 1, data or 1). It is exact except for functions."""
    if not argument.reads(direction[0]):
        return np.zeros((1, 1))
    if isinstance(argument, FunctionArgument):
        return estimate_derivative(argument.evaluate, values, direction)
    origin = {name: np.zeros_like(values[name][:1], dtype=float) for name in argument.names}
    return argument.evaluate(_shift_parameter(origin, direction, np.ones(1)))


def estimate_derivative(
    function: Callable[[ParameterValues], Array], values: ParameterValues, direction: Direction, tolerance: float = 1e-9
) -> Array:
    """Estimate a partial derivative, with a separate step search for each parameter set.

    Args:
        function: Maps parameter sets to an array of shape (n, ...).
        values: The parameter sets at which to differentiate.
        direction: The parameter, or vector element, to vary.
        tolerance: The estimated relative error at which the search stops.

    Returns:
        The derivative, shape (n, ...). It is NaN for sets where `function` is not finite.
    """
    name, element = direction
    position = values[name] if element is None else values[name][:, element]
    set_count = count_parameter_sets(values)
    result = function(values)
    center = result.reshape(set_count, -1)
    step = INITIAL_RELATIVE_STEP * np.where(position == 0, 1, np.abs(position))
    derivative = np.full(center.shape, np.nan)
    min_error = np.full(set_count, np.inf)
    step_lower_bound = np.zeros(set_count)
    step_upper_bound = np.full(set_count, np.inf)
    rows = np.flatnonzero(np.isfinite(center).all(axis=1))
    for _ in range(MAX_STEP_ITERATIONS):
        if not rows.size:
            break
        exact_step = (position[rows] + step[rows]) - position[rows]  # exactly representable
        active_sets = select_parameter_sets(values, rows)
        forward, backward = (
            function(_shift_parameter(active_sets, direction, sign * exact_step)).reshape(rows.size, -1) - center[rows]
            for sign in (1, -1)
        )
        first_difference = np.abs(forward - backward).max(axis=1, initial=0)
        second_difference = np.abs(forward + backward).max(axis=1, initial=0)
        noise = RELATIVE_ROUNDING_ERROR * np.abs(center[rows]).max(axis=1, initial=0)
        # The relative rounding error scales as 1 / step, and the truncation error as step².
        rounding_error = np.where(first_difference > 0, noise / first_difference, 1)
        truncation_error = np.minimum((second_difference / first_difference) ** 2, 1)
        truncation_error = np.where(second_difference > MIN_CURVATURE_TO_NOISE * noise, truncation_error, 0)
        error = np.where(np.isfinite(first_difference), rounding_error + truncation_error, np.inf)
        is_improved = error < min_error[rows]
        derivative[rows[is_improved]] = ((forward - backward) / (2 * exact_step[:, None]))[is_improved]
        min_error[rows[is_improved]] = error[is_improved]

        is_too_large = ~np.isfinite(first_difference) | (truncation_error >= rounding_error)
        step_upper_bound[rows[is_too_large]] = step[rows[is_too_large]]
        step_lower_bound[rows[~is_too_large]] = step[rows[~is_too_large]]
        low, high = step_lower_bound[rows], step_upper_bound[rows]
        next_step = np.where(high == np.inf, low * STEP_SEARCH_FACTOR, np.sqrt(low) * np.sqrt(high))
        step[rows] = np.where(low == 0, high / STEP_SEARCH_FACTOR, next_step)
        rows = rows[(error > tolerance) & (high > MIN_BRACKET_RATIO * low)]
    return derivative.reshape(result.shape)


def _shift_parameter(values: ParameterValues, direction: Direction, step: Array) -> ParameterValues:
    name, element = direction
    shifted = np.array(values[name], dtype=float)
    shifted[slice(None) if element is None else (slice(None), element)] += step
    return {**values, name: shifted}
