"""The walker state of the kernels that use the fitted proposal."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.mcmc.adaptation.proposal import Proposal, RejectionSums
from mcbayes.numerics.arrays import Array


@dataclass(frozen=True)
class WalkerState(Evaluations):
    """Evaluations with the unnormalized log-density of the proposal, shape (...)."""

    log_proposal: Array

    @classmethod
    def from_evaluations(cls, evaluations: Evaluations, proposal: Proposal, space: ParameterSpace) -> Self:
        """Add the proposal's log-density to `evaluations`, which have one leading axis."""
        log_proposal = np.zeros(len(evaluations))
        in_support = np.isfinite(evaluations.log_density)
        if in_support.any():
            log_proposal[in_support] = proposal.compute_log_density(evaluations.points[in_support], space)
        return cls(**evaluations.get_arrays(), log_proposal=log_proposal)

    @property
    def log_weight(self) -> Array:
        """The unnormalized log importance weight."""
        return self.log_density - self.log_proposal

    def to_evaluations(self) -> Evaluations:
        """Return the record without `log_proposal`."""
        return Evaluations(self.points, self.log_prior, self.log_likelihood, self.blobs)


def evaluate_walkers(points: Array, proposal: Proposal, density: LogDensity) -> WalkerState:
    """Evaluate `density` and `proposal` at `points`, shape (n, d)."""
    return WalkerState.from_evaluations(density.evaluate_points(points), proposal, density.space)


def draw_candidates(
    proposal: Proposal, point_count: int, density: LogDensity, rng: np.random.Generator
) -> tuple[WalkerState, RejectionSums]:
    """Return evaluated independent draws from `proposal`, and the sums that normalize it."""
    draws = proposal.draw_points(rng, point_count, density)
    evaluations = density.evaluate_points(draws.points, draws.log_prior)
    return WalkerState(**evaluations.get_arrays(), log_proposal=draws.log_proposal), draws.rejection_sums
