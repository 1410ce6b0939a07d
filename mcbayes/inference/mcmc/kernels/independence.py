"""The independence Metropolis-Hastings kernel (Tierney 1994)."""

import numpy as np

from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.mcmc.adaptation.proposal import Proposal, RejectionSums
from mcbayes.inference.mcmc.kernels.base import StepInfo, TransitionKernel, apply_metropolis_test
from mcbayes.inference.mcmc.kernels.walkers import WalkerState, draw_candidates


class IndependenceKernel(TransitionKernel[WalkerState]):
    """Proposes draws from `proposal`. They do not depend on the walkers, so many steps share one batch.

    Attributes:
        candidates: The draws of the latest `prepare_steps`.
        rejection_sums: The sums that normalize `proposal`, over those draws.
    """

    candidates: WalkerState
    rejection_sums: RejectionSums

    def __init__(self, proposal: Proposal) -> None:
        self.proposal = proposal
        self._used_count = 0

    def prepare_steps(self, step_count: int, walker_count: int, density: LogDensity, rng: np.random.Generator) -> None:
        point_count = max(1, step_count * walker_count)
        self.candidates, self.rejection_sums = draw_candidates(self.proposal, point_count, density, rng)
        self._used_count = 0

    def advance_walkers(
        self, walkers: WalkerState, density: LogDensity, rng: np.random.Generator
    ) -> tuple[WalkerState, StepInfo]:
        candidates = self.candidates[self._used_count : self._used_count + len(walkers)]
        self._used_count += len(walkers)
        if len(candidates) < len(walkers):  # the prior excludes nearly all of the proposal
            return apply_metropolis_test(walkers, walkers, -np.inf, rng)
        return apply_metropolis_test(walkers, candidates, walkers.log_proposal - candidates.log_proposal, rng)
