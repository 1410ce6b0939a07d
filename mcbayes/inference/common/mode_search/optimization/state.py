"""The state of a mode search between stages."""

from dataclasses import dataclass

import numpy as np

from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.mode_search.optimization.optima import LocalOptimum
from mcbayes.inference.common.mode_search.optimization.problem import SearchBox
from mcbayes.inference.common.mode_search.optimization.structure import Component
from mcbayes.numerics.arrays import Array

MIN_GRID_COVERAGE = 0.35  # heuristic: the grid oversamples, and harmonics inflate the cycle count
MIN_ROUND_COUNT, MAX_ROUND_GROWTH = 2, 4  # heuristic


@dataclass(frozen=True)
class GridRecord:
    """A scan of an oscillation along the parameter `index`."""

    index: int
    null_log_density: float  # of the fit without the component; the scan is valid while this is unchanged
    resolved_cycle_count: float
    required_cycle_count: float
    is_final: bool  # whether the cycles were counted again after the scan

    @property
    def is_resolved(self) -> bool:
        """Whether the grid was dense enough for the required number of cycles."""
        return self.resolved_cycle_count > MIN_GRID_COVERAGE * self.required_cycle_count


@dataclass(frozen=True)
class GlobalSearchState:
    """Everything that the next stage depends on.

    Attributes:
        box: The parameters' ranges.
        noise: Standard deviation of the noise in the log-likelihood; NaN until it has been measured.
        is_linear: Mask of the linear parameters, shape (d,).
        decade_counts: See `probe_magnitudes`.
        is_noise_scale: See `probe_magnitudes`.
        base_points: Points with a finite density from the first batch, best first, shape (n, d).
        has_flat_prior: Whether the prior was constant, and the density nonzero, at all points of the first batch.
        draws: The latest evaluated draws, shape (n, d).
        draw_log_density: Their log-densities, shape (n,); -inf once a draw has been a start.
        iterates: Recent optimizer iterates of high density, which lie along ridges.
        optima: Every distinct end of a local optimization, by decreasing log-density.
        components: The groups of nonlinear parameters.
        pending_components: Indices of the components that have not been scanned from the best optimum.
        idle_components: Indices of the components that added almost nothing to the fit when last scanned.
        grids: The scans of oscillations, oldest first.
        analyzed_log_density: The best log-density when the structure was last detected.
        initialized_log_density: The best log-density when the initializers last ran; NaN before they have.
        round_count: Multistart rounds so far.
        call_count: Likelihood calls so far.
        grid_call_count: Those of the calls that resolved oscillations, which no budget limits.
        calls_at_improvement: The other calls when the best optimum last improved.
    """

    box: SearchBox
    noise: float
    is_linear: Array
    decade_counts: Array
    is_noise_scale: Array
    base_points: Array
    has_flat_prior: bool
    draws: Array
    draw_log_density: Array
    iterates: DensityPoints
    optima: tuple[LocalOptimum, ...] = ()
    components: tuple[Component, ...] = ()
    pending_components: tuple[int, ...] = ()
    idle_components: tuple[int, ...] = ()
    grids: tuple[GridRecord, ...] = ()
    analyzed_log_density: float = -np.inf
    initialized_log_density: float = np.nan
    round_count: int = 0
    call_count: int = 0
    grid_call_count: int = 0
    calls_at_improvement: int = 0

    @property
    def growth(self) -> int:
        """The factor by which rounds and scans have grown, which gives long searches larger batches."""
        return min(1 + self.round_count // 2, MAX_ROUND_GROWTH)

    @property
    def is_concave(self) -> bool:
        """Whether all parameters are linear and the prior is flat, and no second optimum contradicts that."""
        return self.has_flat_prior and bool(self.is_linear.all()) and len(self.optima) < 2
