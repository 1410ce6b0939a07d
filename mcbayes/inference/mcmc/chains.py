"""The draws of an ensemble sampler and its stopping rule. Nothing here depends on the kernels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import ElementwiseTransform, fit_standardizing_transform
from mcbayes.stats.arviz_adapter import compute_ess_and_rhat

ENSEMBLE_COUNT = 4  # independent groups of walkers: the superchains of nested R-hat (Margossian et al. 2024)
RHAT_THRESHOLD = 28  # ESS (R-hat^2 - 1) is about 4 chi^2_3 / 3, which exceeds this with probability 1e-4
# The rest are heuristic.
MIN_STEP_COUNT = 24  # shorter chains do not determine their autocorrelation
ESS_MARGIN = 1.02
MIN_GROWTH, MIN_GROWTH_IF_RHAT_FAILS, MAX_GROWTH = 1.04, 1.25, 2  # of the chain length, between measurements
BASE_BLOCK_LENGTH, BLOCK_LENGTH_DIVISOR, MAX_BLOCK_CALLS = 16, 3, 50_000  # bound the loss from an interruption
MAX_DRAWS_PER_ESS, MIN_THINNED_STEP_COUNT = 12, 400  # beyond both, the chains are thinned


@dataclass(frozen=True)
class ChainState[Walkers: Evaluations]:
    """Markov chains after warm-up.

    Attributes:
        transform: To standardized coordinates, with the branch cut of each period away from the draws.
        walkers: The current state, with the leading axis (walker,). Consecutive walkers form an ensemble.
        draws: The stored states, with the leading axes (step, walker).
        ess: The smaller of the bulk and tail ESS at `measured_step_count`, shape (d,).
        rhat: The nested R-hat at `measured_step_count`, shape (d,).
        step_count: The number of steps made.
        measured_step_count: The number of steps at the latest measurement, or 0.
        thinning: The number of steps per stored state.
    """

    transform: ElementwiseTransform
    walkers: Walkers
    draws: Walkers
    ess: Array
    rhat: Array
    step_count: int = 0
    measured_step_count: int = 0
    thinning: int = 1

    @classmethod
    def from_walkers(cls, walkers: Walkers, space: ParameterSpace) -> Self:
        """Return chains of no steps that start at `walkers`."""
        transform = fit_standardizing_transform(walkers.points, np.ones(len(walkers)), space.bounds, space.periodic)
        unknown = np.full(space.dimension, np.nan)
        return cls(transform, walkers, walkers[None][:0], unknown, unknown)

    @property
    def transition_count(self) -> int:
        """Steps times walkers: about the number of likelihood calls."""
        return self.step_count * len(self.walkers)

    @property
    def measured_efficiency(self) -> float:
        """The smallest ESS per transition. It needs `measured_step_count` > 0."""
        return float(np.nan_to_num(self.ess).min() + 1) / (self.measured_step_count * len(self.walkers))

    def append_block(self, block: Walkers, target_ess: float) -> Self:
        """Return the chains extended by `block`, with the leading axes (step, walker), and thinned if long."""
        thinning = self.thinning
        draws = block.concatenate([self.draws, block[-self.step_count % thinning :: thinning]])
        if len(draws) > max(MAX_DRAWS_PER_ESS * target_ess / len(self.walkers), MIN_THINNED_STEP_COUNT):
            draws, thinning = block.concatenate([draws[::2]]), 2 * thinning
        walkers = block.concatenate([block[-1]])  # a copy, so that the block can be freed
        return replace(self, walkers=walkers, draws=draws, step_count=self.step_count + len(block), thinning=thinning)

    def measure_convergence(self, space: ParameterSpace) -> Self:
        """Return the chains with `ess` and `rhat` computed from all stored draws."""
        values = space.to_model_values(self.draws.points)
        values = self.transform.wrap_points(values.reshape(-1, space.dimension)).reshape(values.shape).swapaxes(0, 1)
        ensemble_indices = np.arange(len(values)) * ENSEMBLE_COUNT // len(values)
        ess, rhat = compute_ess_and_rhat(values, ensemble_indices)
        ess[(np.ptp(values, axis=(0, 1)) == 0) & ~space.integer] = np.nan  # a real parameter that never moved
        return replace(self, ess=ess, rhat=rhat, measured_step_count=self.step_count)

    def test_rhat(self, ess: float) -> Array:
        """Return whether each parameter's R-hat is consistent with converged chains of that `ess`, shape (d,)."""
        return self.rhat**2 - 1 < RHAT_THRESHOLD / ess

    def has_converged(self, target_ess: float) -> bool:
        """Return whether every parameter had reached `target_ess` and passed R-hat at the latest measurement."""
        return bool(np.all((self.ess >= target_ess) & self.test_rhat(target_ess)))

    def count_steps_to_measurement(self, target_ess: float, efficiency: float) -> int:
        """Return the steps until the next measurement. `efficiency` is the expected ESS per transition."""
        length = max(ESS_MARGIN * target_ess / efficiency / len(self.walkers), MIN_STEP_COUNT)
        if self.measured_step_count:
            min_growth = MIN_GROWTH if self.test_rhat(target_ess).all() else MIN_GROWTH_IF_RHAT_FAILS
            length = np.clip(length, min_growth * self.measured_step_count + 1, MAX_GROWTH * self.measured_step_count)
        return int(np.ceil(length)) - self.step_count

    def compute_block_length(self, target_ess: float, efficiency: float) -> int:
        """Return the number of steps to make before the next checkpoint."""
        max_length = max(BASE_BLOCK_LENGTH, self.step_count // BLOCK_LENGTH_DIVISOR)
        max_length = min(max_length, MAX_BLOCK_CALLS // len(self.walkers))
        return int(np.clip(self.count_steps_to_measurement(target_ess, efficiency), 1, max_length))
