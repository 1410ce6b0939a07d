"""A multistart search for the modes of every group of a level at once.

Draws alone can lack a mode that holds a few percent of one group's mass. A walker that later finds it would stay there.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from mcbayes.inference.blocked.candidates import Candidate, TermState
from mcbayes.inference.blocked.standardization import Standardizer
from mcbayes.numerics.arrays import Array

# All heuristic.
START_SCORES = 2 * special.ndtri((np.arange(20) + 0.5) / 20)[:, None]  # population standard deviations, up to 3.9
INITIAL_STEP = 0.2  # about their spacing
STEP_FACTORS = (-0.5, 1.3)  # after a failure and a success
MIN_STEP = 0.4  # conditional standard deviations
MAX_UNFINISHED_FRACTION, MAX_ITERATION_COUNT = 0.02, 60


class GroupModes(NamedTuple):
    """The `residuals` of local maxima, and their `log_densities` relative to the highest: shape (starts, groups)."""

    residuals: Array
    log_densities: Array


def find_group_modes(standardizer: Standardizer, index: int, point: Array) -> GroupModes:
    """Run a compass search of level `index` from across its population, with the other levels as at `point`, (d,)."""
    level = standardizer.hierarchy.levels[index]
    terms = [np.repeat(each, len(START_SCORES), axis=0) for each in standardizer.density.compute_terms(point[None])]
    state = TermState(np.tile(point, (len(START_SCORES), 1)), terms)
    fitted, population = (state.get_map(standardizer, index, form) for form in ("fitted", "noncentred"))
    residuals, log_jacobian = fitted.compute_residuals(level, state.points)
    log_densities = np.zeros(residuals.shape)
    starts = state.points.copy()
    starts[:, level.columns], population_log_jacobian = population.compute_values(level, START_SCORES + 0 * residuals)
    start_residuals, start_log_jacobian = fitted.compute_residuals(level, starts)
    steps = start_residuals - residuals
    first_steps = -np.sign(START_SCORES) * INITIAL_STEP * np.exp(population_log_jacobian - start_log_jacobian)
    for iteration in range(MAX_ITERATION_COUNT):
        values, new_log_jacobian = fitted.compute_values(level, residuals + steps)
        candidate = Candidate(standardizer, state, index, values, new_log_jacobian - log_jacobian, "fitted")
        accepted = candidate.log_ratio > (0 if iteration else -np.inf)
        state = candidate.accept_groups(accepted)
        residuals, log_jacobian = fitted.compute_residuals(level, state.points)
        log_densities += np.where(accepted, candidate.log_ratio, 0)
        steps = steps * np.take(STEP_FACTORS, accepted) if iteration else first_steps
        if np.mean(np.abs(steps) > MIN_STEP) < MAX_UNFINISHED_FRACTION:
            break
    return GroupModes(residuals, log_densities - log_densities.max(axis=0))
