"""Starting points at every order of magnitude that matters, with both signs."""

import numpy as np

from mcbayes.inference.common.mode_search.optimization.problem import (
    SearchBox,
    SearchEvaluator,
    SearchProblem,
    SearchTask,
)
from mcbayes.numerics.arrays import Array

PROBE_DECADES = np.array([0, 1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 30])  # below the largest magnitude
MIN_RELATIVE_EFFECT = 0.03  # heuristic: a smaller change of the log-likelihood is the same as at zero
DIVERGENCE_POWER_TOLERANCE = 0.2  # the log-likelihood diverges as sigma ** -2
DEFAULT_DECADE_COUNT = 6.0
MIN_DECADE_COUNT = 2.0
LOG_UNIFORM_SHARE_PER_DECADE = 0.15  # heuristic
MAX_LOG_UNIFORM_SHARE = 0.7
SHALLOW_SHARE = 0.4  # of log-uniform draws, which stay within DEFAULT_DECADE_COUNT of the largest magnitude


def _get_magnitude_limits(box: SearchBox) -> tuple[Array, Array]:
    """Return the smallest and the largest absolute value in each range."""
    return np.abs(np.clip(0, box.low, box.high)), np.maximum(np.abs(box.low), np.abs(box.high))


def probe_magnitudes(evaluator: SearchEvaluator, box: SearchBox, bases: Array, indices: Array) -> tuple[Array, Array]:
    """Vary one parameter at a time from its largest magnitude towards zero.

    Args:
        evaluator: Evaluates the probes.
        box: The parameters' ranges.
        bases: For each parameter, the values of the other parameters, shape (d, d).
        indices: The parameters to probe.

    Returns:
        For each parameter, the decades below its largest magnitude over which its effect differs from that of zero,
        shape (d,); and the mask of those that act as an unknown standard deviation, shape (d,).
    """
    smallest, largest = _get_magnitude_limits(box)
    decade_counts, is_noise_scale = np.full(len(bases), DEFAULT_DECADE_COUNT), np.zeros(len(bases), bool)

    def probe_parameter(index: int) -> SearchTask[None]:
        decades = PROBE_DECADES[largest[index] * 10.0**-PROBE_DECADES >= smallest[index]]
        points = np.tile(bases[index], (len(decades), 1))
        points[:, index] = (1 if box.high[index] > 0 else -1) * largest[index] * 10.0**-decades
        values = (yield box.clip_points(points)).log_likelihood
        values, decades = values[np.isfinite(values)], decades[np.isfinite(values)]
        if len(values) < 2 or np.ptp(values) == 0:
            return
        divergence_power = np.log10(values[-1] / values[-2]) / (decades[-1] - decades[-2])
        is_noise_scale[index] = values[-1] < 0 and abs(divergence_power - 2) < DIVERGENCE_POWER_TOLERANCE
        if decades[-1] > DEFAULT_DECADE_COUNT and not is_noise_scale[index]:
            effects = np.abs(values - values[-1])
            has_effect = effects > MIN_RELATIVE_EFFECT * min(effects.max(), abs(values[-1]))
            decade_counts[index] = max(decades[np.flatnonzero(has_effect)[-1] + 1], MIN_DECADE_COUNT)

    is_wide = (smallest < 10**-MIN_DECADE_COUNT * largest) & ~(box.periodic | box.integer)
    evaluator.run_tasks(probe_parameter(index) for index in indices if is_wide[index])
    return decade_counts, is_noise_scale


def draw_multiscale_points(
    problem: SearchProblem, box: SearchBox, decade_counts: Array, point_count: int, rng: np.random.Generator
) -> Array:
    """Draw each coordinate from the prior or, the more often the more decades it spans, log-uniformly.

    Returns:
        Points, shape (point_count, d). A point that a joint constraint excludes is replaced by a prior draw.
    """
    prior_draws = problem.draw_prior(rng, point_count)
    shape = prior_draws.shape
    can_be_negative, can_be_positive = box.low < 0, box.high > 0
    is_negative = can_be_negative & (~can_be_positive | (rng.random(shape) < 0.5))
    largest = np.abs(np.where(is_negative, box.low, box.high))
    depths = np.minimum(decade_counts, np.log10(largest / _get_magnitude_limits(box)[0]))
    shares = np.minimum(LOG_UNIFORM_SHARE_PER_DECADE * depths, MAX_LOG_UNIFORM_SHARE) * ~(box.periodic | box.integer)
    depths = np.where(rng.random(shape) < SHALLOW_SHARE, np.minimum(depths, DEFAULT_DECADE_COUNT), depths)
    log_uniform_draws = np.where(is_negative, -largest, largest) * 10 ** (-depths * rng.random(shape))
    points = box.clip_points(np.where(rng.random(shape) < shares, log_uniform_draws, prior_draws))
    is_allowed = np.isfinite(problem.density.evaluate_prior(points))
    return np.where(is_allowed[:, None], points, prior_draws)
