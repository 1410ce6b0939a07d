"""Tail profiling. Draws from a proposal cannot detect mass where its density is negligible, but optimizers can."""

from dataclasses import replace

import numpy as np

from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.common.transformed_density import (
    invert_optimizer_states,
    run_transformed_tasks,
    transform_density_points,
)
from mcbayes.inference.mcmc.adaptation.coverage import (
    MAX_MISSING_MASS,
    add_covering_components,
    build_boundary_transform,
    compute_local_axes,
)
from mcbayes.inference.mcmc.adaptation.importance_sample import pool_samples
from mcbayes.inference.mcmc.adaptation.initial_components import label_overlapping_components
from mcbayes.inference.mcmc.adaptation.proposal import Proposal
from mcbayes.inference.mcmc.adaptation.state import AdaptationState
from mcbayes.numerics.arrays import TINY, Array, compute_upper_factor
from mcbayes.numerics.bfgs import EvaluationTask, OptimizationState, maximize_bfgs
from mcbayes.numerics.weights import compute_weighted_quantile, normalize_log_weights

QUANTILE_LEVELS = (0.003, 0.16, 0.5, 0.84, 0.997)  # the median, and about 1 and 3 standard deviations of a Gaussian
# The rest are heuristic.
MAX_PROFILE_COUNT = 10
# Selection of the tails:
MAX_MODE_COUNT, MIN_MODE_MASS, MIN_MODE_DRAW_COUNT = 3, 0.02, 4
HEAVY_MODE_MASS, HEAVY_MODE_TAIL_COUNT, LIGHT_MODE_TAIL_COUNT = 0.3, 5, 2
MIN_RELATIVE_WEIGHT = 0.01  # of the median
MIN_TAIL_LENGTH, TAIL_END_FRACTION = 0.3, 0.7  # in widths of the central 68% interval; of the tail's length
DISTANCE_SCORE = 1.6  # per squared width; a Gaussian's log-density decreases by 2
# One profile:
MAX_LOG_DENSITY_DECREASE, PEAK_QUANTILE = 7.0, 0.99
MAX_STEP_COUNT, LONG_STEP, SHORT_STEP = 6, 0.3, 0.08  # steps are fractions of the distance from the median
MIN_ITERATION_COUNT, MAX_ITERATION_COUNT, EXTRAPOLATION_FACTOR = 5, 15, 3
FIRST_GAIN_FRACTION = 0.5  # of the tolerance, which applies to two steps
MIN_TOLERANCE, TOLERANCE_PER_DIMENSION = 0.15, 0.04
MAX_LOG_DENSITY_INCREASE = 10


def profile_tails(state: AdaptationState, density: LogDensity, rng: np.random.Generator) -> AdaptationState:
    """Profile the log-posterior along the longest marginal tails, and extend the proposal where it is too low.

    Args:
        state: After a round that has converged.
        density: The posterior.
        rng: The source of randomness.

    Returns:
        The new state. It is finished only if no point of high density, profiled or archived, is undercovered.
    """
    sample = pool_samples(state.samples, density.space)
    if state.profile_count >= MAX_PROFILE_COUNT or not len(sample.draws):
        return state
    proposal = replace(state.proposal, log_integral=sample.log_integral)
    draws, weights = sample.draws.to_density_points(), normalize_log_weights(sample.log_weights)
    profiles = _profile_modes(proposal, draws, weights, density)
    median = compute_weighted_quantile(draws.log_density, weights, 0.5)
    proposal, profile_mass = add_covering_components(proposal, profiles, median, density, rng)
    archived = DensityPoints.concatenate([state.archive[state.archive.log_density > median], state.optimizer_iterates])
    proposal, archived_mass = add_covering_components(proposal, archived, median, density, rng)

    min_profile_count = 2 if profile_mass else 1  # the first undercovered region may be the tip of a large one
    state = replace(
        state,
        proposal=proposal,
        archive=DensityPoints.concatenate([state.archive, profiles]),
        profile_count=state.profile_count + 1,
        uncovered_mass=profile_mass + archived_mass,
    )
    if state.uncovered_mass <= MAX_MISSING_MASS and state.profile_count >= min_profile_count:
        return state
    return replace(state, uncovered_round_count=len(state.efficiencies), is_finished=False)


def _profile_modes(proposal: Proposal, draws: DensityPoints, weights: Array, density: LogDensity) -> DensityPoints:
    """Return the profile points of the heaviest modes."""
    component_indices = proposal.compute_log_responsibilities(draws.points).argmax(axis=0)
    mode_indices = label_overlapping_components(proposal, draws.points, weights)[component_indices]
    masses = np.bincount(mode_indices, weights)
    profiles = [draws[:0]]
    for index in np.argsort(-masses)[:MAX_MODE_COUNT]:
        is_member = mode_indices == index
        if masses[index] > MIN_MODE_MASS and is_member.sum() >= MIN_MODE_DRAW_COUNT:
            tail_count = HEAVY_MODE_TAIL_COUNT if masses[index] > HEAVY_MODE_MASS else LIGHT_MODE_TAIL_COUNT
            profiles.append(_profile_mode(proposal, draws[is_member], weights[is_member], tail_count, density))
    return DensityPoints.concatenate(profiles)


@np.errstate(all="ignore")
def _profile_mode(
    proposal: Proposal, draws: DensityPoints, weights: Array, tail_count: int, density: LogDensity
) -> DensityPoints:
    """Profile the `tail_count` tails of one mode that are longest, or whose ends are highest for their distance."""
    space = density.space
    component_masses = np.exp(proposal.compute_log_responsibilities(draws.points)) @ weights
    transform = build_boundary_transform(proposal.components[np.argmax(component_masses)].density)
    transformed = transform_density_points(transform, draws)
    is_used = np.isfinite(transformed.log_density) & (weights > MIN_RELATIVE_WEIGHT * np.median(weights))
    if not is_used.any():
        return draws[:0]
    draws, transformed, weights = draws[is_used], transformed[is_used], weights[is_used] + TINY
    quantiles = np.quantile(transformed.points, QUANTILE_LEVELS, axis=0, weights=weights, method="inverted_cdf")
    lowest, lower, median, upper, highest = quantiles
    offsets, widths = transformed.points - median, upper - lower + TINY
    distances = np.array([-offsets, offsets]) / widths  # (side, point, parameter)
    tail_lengths = np.array([median - lowest, highest - median]) / widths  # (side, parameter)
    scores = transformed.log_density[:, None] + DISTANCE_SCORE * distances**2
    scores = np.where(distances >= TAIL_END_FRACTION * tail_lengths[:, None], scores, -np.inf)
    rankings = [np.argsort(np.where(space.integer, np.inf, -each), axis=None) for each in (tail_lengths, scores.max(1))]
    tail_indices = list(dict.fromkeys(np.column_stack(rankings).ravel()))[:tail_count]

    weighted_offsets = offsets * np.sqrt(weights / weights.sum())[:, None]
    peak_log_density = compute_weighted_quantile(transformed.log_density, weights, PEAK_QUANTILE)
    tasks = []
    for tail_index in tail_indices:
        side, column = divmod(int(tail_index), space.dimension)
        if tail_lengths[side, column] > MIN_TAIL_LENGTH and not space.integer[column]:
            index = scores[side, :, column].argmax()
            point = draws.points[index]
            local_axes = compute_local_axes(proposal.find_nearest_density(point), point, transform)
            axes = compute_upper_factor(np.vstack([local_axes.T, weighted_offsets])).T / np.sqrt(2)  # mean covariance
            start = OptimizationState(transformed.points[index], transformed.log_density[index], axes)
            tasks.append(
                _profile_coordinate(start, column, median[column], peak_log_density - MAX_LOG_DENSITY_DECREASE)
            )
    profiles = run_transformed_tasks(tasks, density, transform)
    return invert_optimizer_states(transform, [state for profile in profiles for state in profile])


def _profile_coordinate(
    start: OptimizationState, column: int, median: float, min_log_density: float
) -> EvaluationTask[list[OptimizationState]]:
    """Step coordinate `column` away from `median` and maximize over the others, down to `min_log_density`."""

    def should_stop(_: Array, values: list[float]) -> bool:
        if len(values) <= MIN_ITERATION_COUNT:
            return len(values) == 2 and values[1] - values[0] < FIRST_GAIN_FRACTION * tolerance
        extrapolated = values[-1] + EXTRAPOLATION_FACTOR * (values[-1] - values[-3])
        return len(values) > MAX_ITERATION_COUNT or extrapolated < min_log_density

    point, dimension = start.point, len(start.point)
    unit_vector = start.axes[column] / np.linalg.norm(start.axes[column])
    ridge_direction = start.axes @ unit_vector / (start.axes[column] @ unit_vector)  # regression on this coordinate
    conditional_axes = start.axes @ np.linalg.svd(unit_vector[None]).Vh[1:].T
    tolerance = max(MIN_TOLERANCE, TOLERANCE_PER_DIMENSION * dimension)
    profile: list[OptimizationState] = []
    for _ in range(MAX_STEP_COUNT):
        # At the edge of the support, try a shorter step, and then one in this coordinate alone.
        trials = (LONG_STEP, ridge_direction), (SHORT_STEP, ridge_direction), (SHORT_STEP, np.eye(dimension)[column])
        for step_fraction, direction in trials:
            step = step_fraction * (point[column] - median)
            [log_density] = yield (point + step * direction)[None]
            if np.isfinite(log_density):
                break
        else:
            break
        state = OptimizationState(point + step * direction, log_density, conditional_axes)
        if dimension > 1:
            state = yield from maximize_bfgs(state, tolerance, should_stop, has_scaled_axes=True)
        if state.value < min_log_density:
            break
        ridge_direction = (state.point - point) / step if profile else direction
        point = state.point
        profile.append(state)
        is_in_funnel = state.value > start.value + MAX_LOG_DENSITY_INCREASE  # it is covered from its wide end
        if is_in_funnel or step_fraction == SHORT_STEP:
            break
    return profile
