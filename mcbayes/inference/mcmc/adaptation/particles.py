"""MCMC walkers during adaptation, which supply posterior draws where importance sampling fails."""

from dataclasses import replace

import numpy as np

from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.mcmc.adaptation.importance_sample import WeightedSample
from mcbayes.inference.mcmc.adaptation.state import AdaptationState
from mcbayes.inference.mcmc.kernels.differential_evolution import draw_differences
from mcbayes.inference.mcmc.kernels.schedule import KernelSchedule
from mcbayes.inference.mcmc.kernels.walkers import WalkerState, evaluate_walkers
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.weights import clip_weights, compute_kish_ess, normalize_log_weights, resample_systematic

# All heuristic.
BASE_DIFFERENCE_COUNT, DIFFERENCES_PER_DIMENSION = 256, 4
BATCH_SIZE, DIMENSIONS_PER_BATCH = 64, 8
SEGMENT_COUNT = 4  # of a round; the kernels are tuned after each, and the first is burn-in
SEGMENT_CALL_FRACTION, SEGMENT_LENGTH_BOUNDS = 0.1, (8, 100)  # of the adaptation's calls so far; in steps
STORED_STEPS_PER_SEGMENT = 8


def select_walkers(
    state: AdaptationState,
    sample: WeightedSample,
    walker_count: int,
    density: PosteriorDensity,
    rng: np.random.Generator,
) -> WalkerState:
    """Return mostly distinct walkers, resampled from `sample` or, if its ESS is too low, from the particles."""
    ess = compute_kish_ess(normalize_log_weights(sample.log_weights)) if len(sample.draws) else 0
    if state.particles is not None and ess < 2 * walker_count:
        indices = resample_systematic(np.ones(len(state.particles)), walker_count, rng)
        return evaluate_walkers(state.particles[indices], state.proposal, density)
    if not ess:
        return evaluate_walkers(np.tile(density.history.best.points[0], (walker_count, 1)), state.proposal, density)
    weights = clip_weights(sample.log_weights, min(walker_count, len(sample.draws) / 2))
    indices = resample_systematic(weights, walker_count, rng)
    return WalkerState.from_evaluations(sample.draws[indices], state.proposal, density.space)


def build_schedule(state: AdaptationState, density: PosteriorDensity, rng: np.random.Generator) -> KernelSchedule:
    """Return the kernels as last tuned, with new differences."""
    points = state.particles
    if points is None:
        point_count = BASE_DIFFERENCE_COUNT + DIFFERENCES_PER_DIMENSION * density.space.dimension
        draws = state.proposal.draw_points(rng, point_count, density)
        points = np.vstack([draws.points, density.history.best.points[:2]])
    differences = draw_differences(points, state.proposal, rng)
    return replace(state.schedule or KernelSchedule.from_differences(differences), differences=differences)


def advance_particles(
    state: AdaptationState, sample: WeightedSample, density: PosteriorDensity, rng: np.random.Generator
) -> tuple[AdaptationState, Array]:
    """Run and tune MCMC for one round. Return the new state, and thinned draws, shape (n, d)."""
    walker_count = BATCH_SIZE * (2 + density.space.dimension // DIMENSIONS_PER_BATCH)
    if state.particles is None:
        walkers = select_walkers(state, sample, walker_count, density, rng)
    else:
        walkers = evaluate_walkers(state.particles, state.proposal, density)
    schedule = build_schedule(state, density, rng)
    step_count = int(np.clip(SEGMENT_CALL_FRACTION * state.call_count / walker_count, *SEGMENT_LENGTH_BOUNDS))
    segments = []
    for _ in range(SEGMENT_COUNT):
        kernel_indices = schedule.compute_kernel_indices(0, step_count)
        chain, schedule = schedule.run_tuning_steps(walkers, kernel_indices, state.proposal, density, rng)
        walkers = chain[-1]
        segments.append(chain[:: -(step_count // STORED_STEPS_PER_SEGMENT)])
    draws = WalkerState.concatenate(segments[1:]).merge_leading_axes().to_density_points()
    _, distinct_indices = np.unique(draws.points, axis=0, return_index=True)
    archive = DensityPoints.concatenate([state.archive, draws[rng.permutation(distinct_indices)]])
    return replace(state, archive=archive, particles=walkers.points.copy(), schedule=schedule), draws.points
