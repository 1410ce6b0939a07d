"""Which kernel runs at each step, and the tuning of the local kernels. To add one, append it to LOCAL_KERNELS."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.mcmc.adaptation.proposal import Proposal
from mcbayes.inference.mcmc.driver import run_kernels
from mcbayes.inference.mcmc.kernels.base import TransitionKernel
from mcbayes.inference.mcmc.kernels.crank_nicolson import CrankNicolsonKernel
from mcbayes.inference.mcmc.kernels.differential_evolution import DifferentialEvolutionKernel
from mcbayes.inference.mcmc.kernels.independence import IndependenceKernel
from mcbayes.inference.mcmc.kernels.local import LocalKernel
from mcbayes.inference.mcmc.kernels.renewal import RenewalKernel
from mcbayes.inference.mcmc.kernels.walkers import WalkerState
from mcbayes.numerics.arrays import Array

# A stored schedule has settings for the leading entries only, and a resumed run continues with those kernels.
LOCAL_KERNELS: tuple[type[LocalKernel], ...] = (CrankNicolsonKernel, DifferentialEvolutionKernel)

ACCEPTANCE_RATE_OFFSET = 0.03  # damps the update at low rates
OFFSET_TARGET_RATE = 0.33  # heuristic target acceptance rate of 0.30, plus the offset
STEP_FACTOR_BOUNDS = (0.25, 2.0)  # heuristic, per tuning
STEP_SIZE_BOUNDS = (1e-6, 1.5)  # heuristic
EVEN_WEIGHT, TUNED_WEIGHT = 0.45, 0.55  # heuristic: the first part is shared evenly, so that every kernel runs
MIN_SQUARED_JUMP = 1e-12  # prevents a division by zero

type GlobalKernel = IndependenceKernel | RenewalKernel


@dataclass(frozen=True)
class KernelSchedule:
    """The tuned settings of all kernels.

    Attributes:
        differences: Differences of warm-up points, shape (n, d).
        weights: The fraction of the steps that each kernel takes, with the global kernel first.
        step_sizes: One per local kernel.
    """

    differences: Array
    weights: Array
    step_sizes: Array

    @classmethod
    def from_differences(cls, differences: Array) -> Self:
        """Return the untuned schedule of all kernels."""
        kernel_count = 1 + len(LOCAL_KERNELS)
        step_sizes = np.array([kernel_type.INITIAL_STEP_SIZE for kernel_type in LOCAL_KERNELS])
        return cls(differences, np.full(kernel_count, 1 / kernel_count), step_sizes)

    def replace_local_weights(self, local_weight: float) -> Self:
        """Return the schedule in which the local kernels share the fraction `local_weight` of the steps evenly."""
        local_count = len(self.step_sizes)
        return replace(self, weights=np.r_[1 - local_weight, np.full(local_count, local_weight / local_count)])

    def compute_kernel_indices(self, first_step: int, step_count: int) -> Array:
        """Return the kernel of each step. In a golden-ratio sequence, every window has about the right weights."""
        phases = (np.arange(first_step, first_step + step_count) * (np.sqrt(5) - 1) / 2) % 1
        return np.searchsorted(np.cumsum(self.weights)[:-1], phases, side="right")

    def build_kernels(self, global_kernel: GlobalKernel) -> list[TransitionKernel[WalkerState]]:
        """Return `global_kernel`, followed by the local kernels on its proposal."""
        settings = zip(LOCAL_KERNELS, self.step_sizes, strict=False)
        return [global_kernel, *(build(global_kernel.proposal, self.differences, size) for build, size in settings)]

    def run_tuning_steps(
        self,
        walkers: WalkerState,
        kernel_indices: Array,
        proposal: Proposal,
        density: LogDensity,
        rng: np.random.Generator,
    ) -> tuple[WalkerState, KernelSchedule]:
        """Run the kernels in the order of `kernel_indices`, then tune them.

        The step sizes approach the target acceptance rate. The weights favor the kernels with the largest mean squared
        jump, in ranks, of their slowest parameter.

        Returns:
            The chain, with the leading axes (step, walker), and the tuned schedule.
        """
        chain = run_kernels(walkers, self.build_kernels(IndependenceKernel(proposal)), kernel_indices, density, rng)
        kernel_count = len(self.weights)
        if len(np.unique(kernel_indices)) < kernel_count:
            return chain, self
        is_step_of_kernel = kernel_indices == np.arange(kernel_count)[:, None]
        path = np.concatenate([walkers.points[None], chain.points])
        ranks = np.stack([np.searchsorted(np.sort(column[-1]), column) for column in np.unstack(path, axis=2)], -1)
        squared_jumps = np.mean(np.diff(ranks, axis=0) ** 2.0, axis=1)
        gains = np.array([squared_jumps[mask].mean(axis=0).min() for mask in is_step_of_kernel]) + MIN_SQUARED_JUMP
        weights = EVEN_WEIGHT / kernel_count + TUNED_WEIGHT * gains / gains.sum()

        moved_fractions = detect_moves(walkers, chain).mean(axis=1)
        acceptance_rates = np.array([moved_fractions[mask].mean() for mask in is_step_of_kernel[1:]])
        step_factors = (acceptance_rates + ACCEPTANCE_RATE_OFFSET) / OFFSET_TARGET_RATE
        step_factors = np.clip(step_factors, *STEP_FACTOR_BOUNDS)
        step_sizes = np.clip(self.step_sizes * step_factors, *STEP_SIZE_BOUNDS)
        return chain, KernelSchedule(self.differences, weights, step_sizes)


def detect_moves(start: WalkerState, chain: WalkerState) -> Array:
    """Return whether each walker moved at each step of `chain`, shape (step_count, walker_count)."""
    return np.any(np.diff(chain.points, axis=0, prepend=start.points[None]) != 0, axis=2)
