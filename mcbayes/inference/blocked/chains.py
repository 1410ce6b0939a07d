"""The stopping rule of `ChainState`, made cheap and free of false alarms for thousands of parameters."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from mcbayes.inference.blocked.screening import screen_points
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.mcmc.chains import ENSEMBLE_COUNT, MIN_STEP_COUNT, RHAT_THRESHOLD, ChainState
from mcbayes.numerics.arrays import Array
from mcbayes.stats.arviz_adapter import MIN_DRAWS_PER_CHAIN, compute_ess_and_rhat

RHAT_FALSE_ALARM_RATE = 1e-3  # of all latent variables together, by the Bonferroni bound
# Heuristics.
MIN_UNWATCHED_RATIO = 10  # with fewer parameters than this times WATCHED_COUNT, all are measured at once
WATCHED_COUNT = 32  # parameters that are measured to decide whether a full measurement is due
WATCHED_ESS_MARGIN = 1.08  # before the first one: the lowest ESS of all parameters is below that of a subset
MAX_UNMEASURED_GROWTH = 1.2  # of the chain length, up to which only the lowest results are measured again
MAX_DRAW_BYTES, MAX_LARGE_DRAWS_PER_ESS = 4e8, 2  # beyond both, the chains are thinned
MAX_BLOCK_BYTES = 1e8  # or a quarter of the stored draws, if that is more


@dataclass(frozen=True)
class BlockedChains(ChainState[Evaluations]):
    """Chains of many parameters.

    Attributes:
        is_global: The mask of the global parameters, shape (d,).
        full_step_count: The number of steps when every parameter was last measured, or 0.
    """

    is_global: Array | bool = True
    full_step_count: int = 0

    @property
    def is_fully_measured(self) -> bool:
        """Whether `ess` and `rhat` are measurements of every parameter, on nearly all draws."""
        return self._has_recent_full_measurement and self.measured_step_count == self.step_count

    def test_rhat(self, ess: float) -> Array:
        """Apply the threshold of `ChainState` to the globals, and one corrected for their number to the others."""
        degrees_of_freedom = ENSEMBLE_COUNT - 1
        quantile = special.chdtri(degrees_of_freedom, RHAT_FALSE_ALARM_RATE / (2 * len(self.rhat)))  # bulk and folded
        latent_threshold = max(RHAT_THRESHOLD, quantile * ENSEMBLE_COUNT / degrees_of_freedom)
        return np.asarray(self.rhat**2 - 1 < np.where(self.is_global, RHAT_THRESHOLD, latent_threshold) / ess)

    def has_converged(self, target_ess: float) -> bool:
        return self.is_fully_measured and super().has_converged(target_ess)

    def measure_all_parameters(self) -> Self:
        """Return the chains with `ess` and `rhat` of every parameter. Of many, only the lowest are ranked."""
        points = self.draws.points
        if len(self.ess) <= 2 * WATCHED_COUNT or len(points) < MIN_DRAWS_PER_CHAIN:
            ess, rhat = _measure_points(points)
        else:
            ess, rhat = screen_points(points, _get_ensemble_indices(points))
            is_watched = self._select_watched(ess)
            ess[is_watched], rhat[is_watched] = _measure_points(points[..., is_watched])
        return replace(self, ess=ess, rhat=rhat, measured_step_count=self.step_count, full_step_count=self.step_count)

    def measure_as_needed(self, target_ess: float) -> Self:
        """Measure the parameters that are most likely to fail, and all others only if those pass."""
        dimension = len(self.ess)
        if dimension <= MIN_UNWATCHED_RATIO * WATCHED_COUNT and not self._has_recent_full_measurement:
            return self.measure_all_parameters()
        if self.full_step_count:
            is_watched = self._select_watched(self.ess)
            is_watched |= ~(self.test_rhat(target_ess) & (self.ess >= target_ess)) & self._has_recent_full_measurement
        else:
            is_watched = self._select_watched(np.arange(dimension) % (dimension // WATCHED_COUNT))
        watched_ess, watched_rhat = _measure_points(self.draws.points[..., is_watched])
        if self._has_recent_full_measurement:
            ess, rhat = self.ess.copy(), self.rhat.copy()
        else:
            ess, rhat = np.full(dimension, watched_ess.max()), np.ones(dimension)
            watched_ess /= WATCHED_ESS_MARGIN
        ess[is_watched], rhat[is_watched] = watched_ess, watched_rhat
        chains = replace(self, ess=ess, rhat=rhat, measured_step_count=self.step_count)
        is_due = not chains.is_fully_measured and ChainState.has_converged(chains, target_ess)
        return self.measure_all_parameters() if is_due else chains

    def compute_block_length(self, target_ess: float, efficiency: float) -> int:
        max_length = max(MAX_BLOCK_BYTES, self.draws.points.nbytes / 4) / self.walkers.points.nbytes
        return min(super().compute_block_length(target_ess, efficiency), math.ceil(max_length))

    def reserve_steps(self, step_count: int, target_ess: float) -> Self:
        """Return the chains, thinned by 2 if they would be too large after `step_count` more steps."""
        draw_count = (len(self.draws) + step_count / self.thinning) * len(self.walkers)
        if draw_count < max(MAX_DRAW_BYTES / self.walkers.points[0].nbytes, MAX_LARGE_DRAWS_PER_ESS * target_ess):
            return self
        if len(self.draws) < 2 * MIN_STEP_COUNT:
            return self
        return replace(self, draws=self.draws[::2], thinning=2 * self.thinning, full_step_count=0)

    def _select_watched(self, priorities: Array) -> Array:
        """Return the mask of the global parameters and of those with the lowest `priorities`, shape (d,)."""
        is_watched = np.zeros(len(priorities), bool) | self.is_global
        is_watched[np.argsort(np.nan_to_num(priorities), kind="stable")[:WATCHED_COUNT]] = True
        return is_watched

    @property
    def _has_recent_full_measurement(self) -> bool:
        return self.step_count <= MAX_UNMEASURED_GROWTH * self.full_step_count


def _get_ensemble_indices(points: Array) -> Array:
    """Return each walker's ensemble for `points` of shape (step, walker, k)."""
    return np.arange(points.shape[1]) * ENSEMBLE_COUNT // points.shape[1]


def _measure_points(points: Array) -> tuple[Array, Array]:
    """Return the ESS and R-hat of `points`, shape (step, walker, k). The ESS is NaN for one that never moved."""
    ess, rhat = compute_ess_and_rhat(points.swapaxes(0, 1), _get_ensemble_indices(points), is_batched=True)
    return np.where((points[0, 0] == points[-1]).all(axis=0), np.nan, ess), rhat
