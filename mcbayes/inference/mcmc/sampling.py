"""The sampling phase: Markov chains on the frozen proposal, in blocks."""

from dataclasses import dataclass, replace

import numpy as np

from mcbayes.inference.common.log_density import LogDensity, PosteriorDensity
from mcbayes.inference.mcmc.adaptation.importance_sample import ImportanceSample, pool_samples
from mcbayes.inference.mcmc.adaptation.particles import build_schedule, select_walkers
from mcbayes.inference.mcmc.adaptation.proposal import Proposal, RejectionSums
from mcbayes.inference.mcmc.adaptation.refit import refit_proposal
from mcbayes.inference.mcmc.adaptation.state import AdaptationState
from mcbayes.inference.mcmc.chains import ENSEMBLE_COUNT, ChainState
from mcbayes.inference.mcmc.driver import WeightedMoves, run_kernels
from mcbayes.inference.mcmc.kernels.independence import IndependenceKernel
from mcbayes.inference.mcmc.kernels.renewal import RenewalKernel, RenewalState
from mcbayes.inference.mcmc.kernels.schedule import KernelSchedule
from mcbayes.inference.mcmc.kernels.user_moves import run_user_moves
from mcbayes.inference.mcmc.kernels.walkers import WalkerState, draw_candidates
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.weights import compute_log_sum_exp, estimate_renewal_efficiency

# All heuristic. An efficiency is an effective sample size (ESS) per likelihood call.
ENSEMBLE_SIZES = ((2000, 16), (800, 8), (0, 4))  # by the smallest target ESS, so that the chains are long enough
MIN_USER_ENSEMBLE_SIZE = 16
MIN_PREDICTED_EFFICIENCY, MIN_PLANNED_EFFICIENCY, MIN_EFFICIENCY = 1e-3, 0.02, 1e-6
USABLE_EFFICIENCY, GOOD_EFFICIENCY = 0.15, 0.3
USABLE_LOCAL_WEIGHT = 0.2  # of all local kernels. They let a walker leave a region that the proposal covers poorly.
MIN_RENEWAL_WEIGHT = 0.75  # of the global kernel
BURN_IN_CORRELATION_TIMES, MAX_BURN_IN_STEPS, USER_BURN_IN_STEPS = 1.5, 100, 4
RECENT_CANDIDATE_COUNT, HEAVY_CANDIDATE_COUNT = 4000, 50
MIN_READAPTATION_TRANSITIONS, MAX_READAPTED_EFFICIENCY = 900, 0.6
MEASURED_EFFICIENCY_MARGIN, READAPTATION_COST_FACTOR = 1.2, 1.25
MAX_READAPTATION_DRAW_COUNT = 3000


@dataclass(frozen=True)
class SamplingState:
    """The chains, and what is known about their proposal.

    Attributes:
        chains: The draws.
        proposal: Frozen.
        schedule: Frozen.
        predicted_efficiency: From the warm-up.
        candidates: The latest independent draws and those of largest weight, for readaptation.
        log_weights: The log importance weight of every independent draw, shape (n,).
        rejection_sums: The sums that normalize `proposal`.
        renewal: None unless the chains consist mostly of independent draws.
    """

    chains: ChainState[WalkerState]
    proposal: Proposal
    schedule: KernelSchedule
    predicted_efficiency: float
    candidates: WalkerState
    log_weights: Array
    rejection_sums: RejectionSums
    renewal: RenewalState | None = None

    @property
    def efficiency(self) -> float:
        """As last measured, or before that as the importance weights predict."""
        if self.chains.measured_step_count:
            return self.chains.measured_efficiency
        has_steps = self.chains.step_count > 0
        efficiency = estimate_renewal_efficiency(self.log_weights) if has_steps else self.predicted_efficiency
        return max(efficiency * (1 if self.renewal else self.schedule.weights[0] / 2), MIN_PLANNED_EFFICIENCY)

    def add_candidates(self, new_candidates: WalkerState, rejection_sums: RejectionSums) -> SamplingState:
        """Return the state with further independent draws recorded."""
        candidates = WalkerState.concatenate([self.candidates, new_candidates])
        recent_indices = np.arange(len(candidates))[-RECENT_CANDIDATE_COUNT:]
        heavy_indices = np.argsort(candidates.log_weight)[-HEAVY_CANDIDATE_COUNT:]
        return replace(
            self,
            candidates=candidates[np.union1d(recent_indices, heavy_indices)],
            log_weights=np.r_[self.log_weights, new_candidates.log_weight],
            rejection_sums=self.rejection_sums + rejection_sums,
        )

    def has_low_importance_ess(self, target_ess: float) -> bool:
        """Return whether the chains have met mass that the proposal reaches too rarely to weight it.

        Autocorrelation shows that only after a walker has stayed there for long. The weights show it at once.
        """
        if not self.renewal or not self.chains.step_count:
            return False
        return self._estimate_importance_efficiency() * self.chains.transition_count < 0.5 * target_ess

    def has_converged(self, target_ess: float) -> bool:
        """Return whether the chains and the importance weights both pass their tests."""
        return self.chains.has_converged(target_ess) and not self.has_low_importance_ess(target_ess)

    def should_readapt(self, target_ess: float) -> bool:
        """Return whether continuing would cost more than refitting the proposal and restarting the chains."""
        transition_count = self.chains.transition_count
        if not self.renewal or transition_count < min(MIN_READAPTATION_TRANSITIONS, target_ess):
            return False
        efficiency = min(self._estimate_importance_efficiency(), MEASURED_EFFICIENCY_MARGIN * self.efficiency)
        remaining_cost = target_ess / max(efficiency, MIN_EFFICIENCY) - transition_count
        readapted_efficiency = min(self.predicted_efficiency, MAX_READAPTED_EFFICIENCY)
        return remaining_cost > READAPTATION_COST_FACTOR * target_ess / readapted_efficiency

    def _estimate_importance_efficiency(self) -> float:
        """Return the smaller of the estimates from the weights of the candidates and of the chains' states."""
        draw_log_weights = self.chains.draws.log_weight.ravel()
        log_candidate_mean = compute_log_sum_exp(self.log_weights) - np.log(len(self.log_weights))
        log_draw_mean = compute_log_sum_exp(draw_log_weights) - np.log(len(draw_log_weights))
        draw_efficiency = float(np.exp(min(log_candidate_mean - log_draw_mean, 0)))
        return min(estimate_renewal_efficiency(self.log_weights), draw_efficiency)


def start_sampling(
    adaptation: AdaptationState,
    density: PosteriorDensity,
    target_ess: float,
    has_user_moves: bool,
    rng: np.random.Generator,
) -> SamplingState:
    """Freeze the proposal, initialize the walkers and run the burn-in."""
    space, efficiencies = density.space, adaptation.efficiencies
    if has_user_moves:
        ensemble_size = max(MIN_USER_ENSEMBLE_SIZE, 2 * space.dimension + 2)
    else:
        ensemble_size = next(size for min_ess, size in ENSEMBLE_SIZES if target_ess >= min_ess)
    efficiency = float(max(np.mean(efficiencies[-2:]), efficiencies[-1], MIN_PREDICTED_EFFICIENCY))
    schedule = build_schedule(adaptation, density, rng)
    if adaptation.particles is None or efficiency > USABLE_EFFICIENCY:
        local_weight = 0.0 if efficiency > GOOD_EFFICIENCY else USABLE_LOCAL_WEIGHT
        schedule = schedule.replace_local_weights(local_weight)
    sample = pool_samples(adaptation.samples, space)
    walkers = select_walkers(adaptation, sample, ENSEMBLE_COUNT * ensemble_size, density, rng)

    step_count = int(min(np.ceil(BURN_IN_CORRELATION_TIMES / efficiency), MAX_BURN_IN_STEPS))
    kernel_indices = schedule.compute_kernel_indices(0, step_count + USER_BURN_IN_STEPS * has_user_moves)
    kernel = IndependenceKernel(adaptation.proposal)
    walkers = run_kernels(walkers, schedule.build_kernels(kernel), kernel_indices, density, rng)[-1]
    uses_renewal = schedule.weights[0] > MIN_RENEWAL_WEIGHT
    state = SamplingState(
        chains=ChainState.from_walkers(walkers, space),
        proposal=adaptation.proposal,
        schedule=schedule,
        predicted_efficiency=efficiency,
        candidates=kernel.candidates[:0],
        log_weights=np.empty(0),
        rejection_sums=RejectionSums(),
        renewal=RenewalState.from_walkers(walkers, kernel.candidates, rng) if uses_renewal else None,
    )
    return state.add_candidates(kernel.candidates, kernel.rejection_sums)


def extend_chains(
    state: SamplingState, density: LogDensity, target_ess: float, moves: WeightedMoves | None, rng: np.random.Generator
) -> SamplingState:
    """Run one block of steps, with the user's `moves` if there are any, and measure convergence if that is due."""
    chains = state.chains
    step_count = chains.compute_block_length(target_ess, state.efficiency)
    if moves:
        chain = run_user_moves(chains.walkers.to_evaluations(), moves, step_count, chains.transform, density, rng)
        states = WalkerState.from_evaluations(chain.merge_leading_axes(), state.proposal, density.space)
        block = states[np.arange(len(states)).reshape(step_count, -1)]
        if len(state.log_weights) < target_ess / 2:  # the evidence needs independent draws
            state = state.add_candidates(*draw_candidates(state.proposal, int(target_ess / 2), density, rng))
    else:
        kernel = RenewalKernel(state.proposal, state.renewal) if state.renewal else IndependenceKernel(state.proposal)
        kernel_indices = state.schedule.compute_kernel_indices(chains.step_count, step_count)
        block = run_kernels(chains.walkers, state.schedule.build_kernels(kernel), kernel_indices, density, rng)
        state = state.add_candidates(kernel.candidates, kernel.rejection_sums)
        if isinstance(kernel, RenewalKernel):
            state = replace(state, renewal=kernel.state)
    state = replace(state, chains=chains.append_block(block, target_ess))
    if state.chains.count_steps_to_measurement(target_ess, state.efficiency) > 1:
        return state
    return replace(state, chains=state.chains.measure_convergence(density.space))


def resume_adaptation(
    adaptation: AdaptationState, state: SamplingState, density: LogDensity, rng: np.random.Generator
) -> AdaptationState:
    """Refit the proposal with the chains' candidates and the second half of their draws."""
    log_normalizer, _ = state.rejection_sums.estimate_log_normalizer()
    late_draws = state.chains.draws[len(state.chains.draws) // 2 :].merge_leading_axes()
    chain_points = rng.permutation(late_draws.points)[:MAX_READAPTATION_DRAW_COUNT]
    adaptation = adaptation.add_sample(
        ImportanceSample(state.proposal, log_normalizer, state.candidates.to_evaluations())
    )
    proposal = refit_proposal(adaptation, pool_samples(adaptation.samples, density.space), chain_points, density, rng)
    return replace(adaptation, proposal=proposal)
