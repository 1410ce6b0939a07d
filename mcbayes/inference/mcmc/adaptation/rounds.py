"""Adaptive importance sampling: draw from the proposal, refit it, and stop when another round would not pay."""

from dataclasses import replace

import numpy as np

from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.mode_search.state import SearchState
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.surrogate import MAX_SURROGATE_DIMENSION
from mcbayes.inference.mcmc.adaptation.coverage import UNDERCOVERAGE_RATIO
from mcbayes.inference.mcmc.adaptation.importance_sample import ImportanceSample, pool_samples
from mcbayes.inference.mcmc.adaptation.initial_components import build_initial_proposal
from mcbayes.inference.mcmc.adaptation.particles import advance_particles
from mcbayes.inference.mcmc.adaptation.refit import HIGH_DIMENSION, refit_proposal
from mcbayes.inference.mcmc.adaptation.state import POOR_EFFICIENCY, AdaptationState
from mcbayes.inference.mcmc.smc import SmcState
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.weights import (
    clip_weights,
    compute_weighted_quantile,
    estimate_independence_efficiency,
    normalize_log_weights,
)

# All heuristic. An efficiency is an effective sample size (ESS) per likelihood call.
MAX_SMC_LOG_EVIDENCE_DEFICIT = 7  # an SMC run that found less mass is discarded
MAX_SMC_POINT_EFFICIENCY = 0.3  # above this, the refit ignores the SMC particles
FIRST_PARTICLE_ROUND, PARTICLE_WINDOW = 9, 3
FINAL_EFFICIENCY, FINAL_HIGH_DIMENSION_EFFICIENCY = 0.82, 0.7  # above this, a last refit might only add noise
# Size of a round:
BATCH_SIZE, DRAWS_PER_DIMENSION = 64, 24
MAX_COUNTED_COMPONENTS, COMPONENT_DRAWS_PER_DIMENSION, COMPONENT_DRAW_COUNT = 150, 4, 16
MAX_GROWING_EFFICIENCY, MIN_PLANNED_EFFICIENCY = 0.6, 0.02
DRAWS_PER_SQUARED_DIMENSION, SAMPLING_COST_FRACTION, ADAPTATION_COST_FRACTION = 0.45, 0.03, 0.25
# Stopping:
MAX_ROUND_COUNT = 40
MIN_EFFICIENCY, GOOD_EFFICIENCY, ATTAINABLE_EFFICIENCY = 1e-4, 0.7, 0.9
NEGLIGIBLE_UNCOVERED_MASS, SMALL_UNCOVERED_MASS, MODERATE_UNCOVERED_MASS = 0.002, 0.01, 0.02
SAVING_FRACTION = 0.35  # of the avoidable sampling cost, per round
PLATEAU_ROUND_COUNT, POOR_PLATEAU_ROUND_COUNT, PLATEAU_RATIO = 5, 14, 1.15
MAX_CALLS_PER_ESS = 40
MIN_MEDIAN_ESS = 30


def start_adaptation(
    search: SearchState, smc_runs: tuple[SmcState, ...], space: ParameterSpace, rng: np.random.Generator
) -> AdaptationState:
    """Build the first proposal from the Laplace approximations of `search` and the particles of finished `smc_runs`."""
    log_evidence = max((run.log_evidence for run in smc_runs), default=-np.inf)
    particles = [run.particles for run in smc_runs if run.log_evidence > log_evidence - MAX_SMC_LOG_EVIDENCE_DEFICIT]
    archive = DensityPoints.concatenate([DensityPoints.create_empty(space.dimension), *particles])
    proposal = build_initial_proposal(search.modes, archive.points, log_evidence, space, rng)
    schedule = smc_runs[0].schedule if smc_runs else None
    return AdaptationState(proposal, archive, search.iterates, archive.points, schedule=schedule)


def run_adaptation_round(
    state: AdaptationState, density: PosteriorDensity, target_ess: float, rng: np.random.Generator
) -> AdaptationState:
    """Measure the proposal's efficiency on new draws and refit it. `is_finished` says whether that has converged."""
    initial_call_count, space = density.call_count, density.space
    exploratory = state.proposal.build_exploratory_proposal()
    draws = exploratory.draw_points(rng, _compute_round_size(state, space.dimension, target_ess), density)
    evaluations = density.evaluate_points(draws.points, draws.log_prior)
    log_proposal = state.proposal.compute_log_density(draws.points, space)
    log_ratios = evaluations.log_density - log_proposal
    efficiency = estimate_independence_efficiency(log_ratios, np.exp(log_proposal - draws.log_proposal))
    uncovered_mass = _estimate_uncovered_mass(log_ratios, evaluations.log_density - draws.log_proposal)
    log_normalizer, _ = draws.rejection_sums.estimate_log_normalizer()
    efficiencies = (*state.efficiencies, efficiency)
    state = replace(state, efficiencies=efficiencies)
    state = state.add_sample(ImportanceSample(exploratory, log_normalizer, evaluations))
    sample = pool_samples(state.samples, space)

    chain_points = state.smc_points if efficiency < MAX_SMC_POINT_EFFICIENCY else state.smc_points[:0]
    has_failed = len(efficiencies) >= FIRST_PARTICLE_ROUND and max(efficiencies[-PARTICLE_WINDOW:]) < POOR_EFFICIENCY
    if has_failed or state.particles is not None:
        state, chain_points = advance_particles(state, sample, density, rng)
    round_call_count = density.call_count - initial_call_count
    state = replace(state, call_count=state.call_count + round_call_count)

    state = replace(state, is_finished=_has_converged(state, uncovered_mass, target_ess, round_call_count))
    final_efficiency = FINAL_HIGH_DIMENSION_EFFICIENCY if space.dimension > HIGH_DIMENSION else FINAL_EFFICIENCY
    if state.is_finished and efficiency > final_efficiency:
        return state
    return replace(state, proposal=refit_proposal(state, sample, chain_points, density, rng))


def _compute_round_size(state: AdaptationState, dimension: int, target_ess: float) -> int:
    """Return enough draws for every component, and gradually more while sampling would be expensive."""
    extra_component_count = min(len(state.proposal.components) - 1, MAX_COUNTED_COMPONENTS)
    size: float = BATCH_SIZE + DRAWS_PER_DIMENSION * dimension
    size += extra_component_count * (COMPONENT_DRAWS_PER_DIMENSION * dimension + COMPONENT_DRAW_COUNT)
    if state.efficiencies and state.efficiencies[-1] < MAX_GROWING_EFFICIENCY and dimension <= MAX_SURROGATE_DIMENSION:
        sampling_share = SAMPLING_COST_FRACTION * target_ess / max(state.efficiencies[-1], MIN_PLANNED_EFFICIENCY)
        affordable_size = min(sampling_share, ADAPTATION_COST_FRACTION * state.call_count)
        size = max(size, DRAWS_PER_SQUARED_DIMENSION * dimension**2, affordable_size)
    return BATCH_SIZE * int(np.ceil(size / BATCH_SIZE))


def _estimate_uncovered_mass(log_ratios: Array, log_weights: Array) -> float:
    """Return the posterior fraction in which posterior / proposal exceeds its median by UNDERCOVERAGE_RATIO."""
    if not np.isfinite(log_weights).any():
        return 1.0
    median = compute_weighted_quantile(log_ratios, clip_weights(log_weights, MIN_MEDIAN_ESS), 0.5)
    return float(normalize_log_weights(log_weights)[log_ratios > median + np.log(UNDERCOVERAGE_RATIO)].sum())


def _has_converged(state: AdaptationState, uncovered_mass: float, target_ess: float, round_call_count: int) -> bool:
    """Return whether another round would cost more than it saves, or the rounds no longer improve the proposal."""
    efficiencies = np.maximum(state.efficiencies, MIN_EFFICIENCY)
    round_count, efficiency = len(efficiencies), efficiencies[-1]
    if round_count < state.uncovered_round_count + 2:
        return False
    sampling_cost = target_ess / efficiency
    expected_saving = SAVING_FRACTION * (sampling_cost - target_ess / ATTAINABLE_EFFICIENCY)
    if uncovered_mass < SMALL_UNCOVERED_MASS and round_count >= 2 and expected_saving < round_call_count:
        return True
    if round_count >= MAX_ROUND_COUNT or (uncovered_mass < NEGLIGIBLE_UNCOVERED_MASS and efficiency > GOOD_EFFICIENCY):
        return True
    if round_count < (PLATEAU_ROUND_COUNT if efficiency > POOR_EFFICIENCY else POOR_PLATEAU_ROUND_COUNT):
        return False
    has_plateau = np.mean(efficiencies[-2:]) < PLATEAU_RATIO * np.mean(efficiencies[:-2][-2:])
    budget_fraction = SAVING_FRACTION if uncovered_mass < MODERATE_UNCOVERED_MASS else 1
    return bool(has_plateau and state.call_count > budget_fraction * min(sampling_cost, MAX_CALLS_PER_ESS * target_ess))
