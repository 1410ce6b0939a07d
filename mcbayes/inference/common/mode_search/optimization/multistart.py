"""Starts for local optimizations: the best of many projected draws."""

import numpy as np

from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.mode_search.optimization.magnitudes import draw_multiscale_points
from mcbayes.inference.common.mode_search.optimization.neighbors import copy_inert_values, draw_neighbor_points
from mcbayes.inference.common.mode_search.optimization.optima import find_unexplained_points
from mcbayes.inference.common.mode_search.optimization.problem import SearchProblem, SearchTask
from mcbayes.inference.common.mode_search.optimization.projection import count_projection_calls, evaluate_projected
from mcbayes.inference.common.mode_search.optimization.state import GlobalSearchState
from mcbayes.numerics.arrays import Array

# All heuristic.
ROUND_SCREENING_CALLS = 300
MIN_ROUND_POINT_COUNT = 24
ROUND_START_COUNT = 4
UNEXPLAINED_START_COUNT = 2
MAX_DRAW_COUNT = 1024


def propose_starts(
    state: GlobalSearchState, problem: SearchProblem, rng: np.random.Generator
) -> SearchTask[tuple[Array, DensityPoints]]:
    """Select the best of several groups of projected draws, and the draws that the known optima explain least.

    Returns:
        The starts, shape (n, d), and the new value of the state's draws.
    """
    groups = _draw_groups(state, problem, rng)
    projected = yield from evaluate_projected(np.concatenate(groups), state.box, state.is_linear)
    starts = projected.points[find_group_maxima(projected.log_density, len(groups))]
    draws = DensityPoints.concatenate(
        [DensityPoints(state.draws, state.draw_log_density), DensityPoints(projected.points, projected.log_density)]
    )[-MAX_DRAW_COUNT:]
    if state.optima:
        order = find_unexplained_points(state.optima, draws.points, draws.log_density, state.box)
        starts = np.vstack([starts, draws.points[order[:UNEXPLAINED_START_COUNT]]])
        draws.log_density[order[:UNEXPLAINED_START_COUNT]] = -np.inf  # each draw is a start once
    elif np.isneginf(projected.log_density).all():
        starts = state.base_points[:1]
    return starts, draws


def find_group_maxima(values: Array, group_count: int) -> Array:
    """Return the index of the maximum in each of `group_count` consecutive, equally long parts of `values` (n,)."""
    groups = values.reshape(group_count, -1)
    return groups.argmax(axis=1) + groups.shape[1] * np.arange(group_count)


def _draw_groups(state: GlobalSearchState, problem: SearchProblem, rng: np.random.Generator) -> Array:
    """Return the candidates for each start, shape (start_count, group_size, d); later rounds have more starts."""
    box, start_count = state.box, state.growth * ROUND_START_COUNT
    projection_calls = count_projection_calls(int(state.is_linear.sum()), problem.residual_count > 0)
    group_size = max(ROUND_SCREENING_CALLS // projection_calls, MIN_ROUND_POINT_COUNT) // ROUND_START_COUNT
    group_size = 1 if state.is_linear.all() else group_size
    points = draw_multiscale_points(problem, box, state.decade_counts, start_count * group_size, rng)
    if state.round_count and len(nonlinear := np.flatnonzero(~state.is_linear & ~state.is_noise_scale)):
        # Each group takes one stratum of a nonlinear parameter, so that one broad basin cannot win in all groups.
        points = points[np.argsort(points[:, nonlinear[state.round_count % len(nonlinear)]])]
    points = points.reshape(start_count, group_size, -1)
    if state.optima:  # some groups recombine a draw with a known optimum
        for group in points[rng.integers(ROUND_START_COUNT) :: ROUND_START_COUNT]:
            parent = state.optima[min(rng.geometric(0.5), len(state.optima)) - 1]
            neighbors = draw_neighbor_points(*copy_inert_values(parent, box, group_size, rng), box, rng)
            group[:] = np.where(rng.random(group.shape) < 0.5, neighbors, group)
    # With a common noise scale, the ranking within a group depends on the curve alone.
    points[:, :, state.is_noise_scale] = points[:, :, state.is_noise_scale].max(axis=1, keepdims=True)
    return points
