"""The base class of the kernels that take tuned steps from each walker's position."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.mcmc.adaptation.proposal import Proposal
from mcbayes.inference.mcmc.kernels.base import StepInfo, TransitionKernel, apply_metropolis_test
from mcbayes.inference.mcmc.kernels.walkers import WalkerState, evaluate_walkers
from mcbayes.numerics.arrays import Array


@dataclass(frozen=True)
class LocalKernel(TransitionKernel[WalkerState]):
    """A Metropolis-Hastings kernel. A subclass defines `INITIAL_STEP_SIZE` and `propose_points`.

    Attributes:
        proposal: The fitted approximation of the posterior.
        differences: Differences of warm-up points, shape (n, d).
        step_size: Tuned so that a smaller value raises the acceptance rate.
    """

    INITIAL_STEP_SIZE: ClassVar[float]

    proposal: Proposal
    differences: Array
    step_size: float

    @abstractmethod
    def propose_points(
        self, points: Array, space: ParameterSpace, rng: np.random.Generator
    ) -> tuple[Array, Array | float]:
        """Return a candidate for each of `points`, shape (n, d), and log q(old | new) - log q(new | old)."""

    def advance_walkers(
        self, walkers: WalkerState, density: LogDensity, rng: np.random.Generator
    ) -> tuple[WalkerState, StepInfo]:
        points, log_hastings_ratio = self.propose_points(walkers.points, density.space, rng)
        candidates = evaluate_walkers(points, self.proposal, density)
        return apply_metropolis_test(walkers, candidates, log_hastings_ratio, rng)
