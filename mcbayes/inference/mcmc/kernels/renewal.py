"""A renewal process of independent draws, each held for a time proportional to its importance weight.

An independence Metropolis chain holds a state for that long on average, but for a geometric time, which wastes up to
half of the likelihood calls. Here the holding time is exact. At a fixed time, a stationary renewal process is in a
state with probability proportional to its weight, which is the posterior, and a uniform fraction of its time remains.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.mcmc.adaptation.proposal import LOG_ZERO, Proposal, RejectionSums
from mcbayes.inference.mcmc.kernels.base import StepInfo, TransitionKernel, replace_walkers
from mcbayes.inference.mcmc.kernels.walkers import WalkerState, draw_candidates
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.weights import compute_log_sum_exp

MAX_LOG_HOLDING_TIME = 100  # prevents overflow


@dataclass(frozen=True)
class RenewalState:
    """The auxiliary variables of the process.

    Attributes:
        log_unit_weight: The log weight that is held for one step. Any fixed value is valid.
        remaining_fractions: Of each walker's holding time, shape (walker_count,). They are independent of the
            positions, so other kernels may run in between.
        queue: Draws that are evaluated and not yet used.
    """

    log_unit_weight: float
    remaining_fractions: Array
    queue: WalkerState

    @classmethod
    def from_walkers(cls, walkers: WalkerState, candidates: WalkerState, rng: np.random.Generator) -> Self:
        """Take the mean weight of `candidates` as the unit, so that a step uses about one draw per walker."""
        log_mean_weight = compute_log_sum_exp(np.r_[candidates.log_weight, LOG_ZERO]) - np.log(len(candidates) or 1)
        log_unit_weight = min(log_mean_weight, np.median(walkers.log_weight))  # one large weight can inflate the mean
        return cls(float(log_unit_weight), 1 - rng.random(len(walkers)), candidates[:0])

    def compute_holding_times(self, walkers: WalkerState) -> Array:
        """Return the holding time of each walker, in steps."""
        return np.exp(np.minimum(walkers.log_weight - self.log_unit_weight, MAX_LOG_HOLDING_TIME))


class RenewalKernel(TransitionKernel[WalkerState]):
    """Advances each walker's renewal process by one unit of time.

    Attributes:
        state: Replaced at every step.
        candidates: All draws that this object has evaluated.
        rejection_sums: The sums that normalize `proposal`, over those draws.
    """

    def __init__(self, proposal: Proposal, state: RenewalState) -> None:
        self.proposal = proposal
        self.state = state
        self.candidates = state.queue[:0]
        self.rejection_sums = RejectionSums()
        self._expected_draw_count = 0

    def prepare_steps(self, step_count: int, walker_count: int, density: LogDensity, rng: np.random.Generator) -> None:
        self._expected_draw_count = step_count * walker_count

    def advance_walkers(
        self, walkers: WalkerState, density: LogDensity, rng: np.random.Generator
    ) -> tuple[WalkerState, StepInfo]:
        walker_count, queue = len(walkers), self.state.queue
        holding_times = self.state.compute_holding_times(walkers)
        remaining_times = self.state.remaining_fractions * holding_times - 1
        queue_indices, used_count = np.full(walker_count, -1), 0
        while len(expired := np.flatnonzero(remaining_times <= 0)):
            while len(queue) < used_count + len(expired):
                step_count = max(1, (self._expected_draw_count + walker_count - len(queue)) // walker_count)
                queue = WalkerState.concatenate([queue, self._draw_candidates(step_count * walker_count, density, rng)])
            queue_indices[expired] = used_count + np.arange(len(expired))
            holding_times[expired] = self.state.compute_holding_times(queue[used_count : used_count + len(expired)])
            remaining_times[expired] += holding_times[expired]
            used_count += len(expired)
        self.state = RenewalState(self.state.log_unit_weight, remaining_times / holding_times, queue[used_count:])
        self._expected_draw_count -= walker_count
        has_moved = queue_indices >= 0
        return replace_walkers(walkers, has_moved, queue[queue_indices[has_moved]]), StepInfo(has_moved)

    def _draw_candidates(self, point_count: int, density: LogDensity, rng: np.random.Generator) -> WalkerState:
        candidates, rejection_sums = draw_candidates(self.proposal, point_count, density, rng)
        self.candidates = WalkerState.concatenate([self.candidates, candidates])
        self.rejection_sums += rejection_sums
        return candidates
