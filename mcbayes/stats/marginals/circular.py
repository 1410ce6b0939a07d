"""Unwrapping a periodic distribution onto a line, at a branch cut where its density is lowest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import wrap_periodic
from mcbayes.stats.marginals.antimodes import MAX_SEGMENTATION_DRAWS, thin_draws

ARC_COUNT = 16  # heuristic: density is compared between arcs that each hold 1/16 of the values
QUANTILE_LEVELS = np.linspace(0, 1, 259)[1:-1]  # stand in for the draws of an analytic distribution
DENSITY_GRID_SIZE = 1024


def find_branch_cut(values: Array, low: float, period: float) -> float:
    """Return the midpoint of the widest gap in the sparsest arc of 1-d `values`, in [low, low + period)."""
    sorted_values = np.sort(wrap_periodic(thin_draws(values, MAX_SEGMENTATION_DRAWS), low, low + period))
    arc_length = max(1, sorted_values.size // ARC_COUNT)
    extended = np.concatenate([sorted_values, sorted_values[:arc_length] + period])
    arc_start = int(np.argmax(extended[arc_length:] - extended[:-arc_length]))
    gap_index = arc_start + int(np.diff(extended[arc_start : arc_start + arc_length + 1]).argmax())
    return float(wrap_periodic((extended[gap_index] + extended[gap_index + 1]) / 2, low, low + period))


def find_distribution_branch_cut(distribution: Any, low: float, high: float) -> float:
    """Return a point of low density in [low, high), the period of a scipy-like `distribution`."""
    grid = np.linspace(low, high, DENSITY_GRID_SIZE, endpoint=False)
    densities = distribution.pdf(grid)
    branch_cut = find_branch_cut(distribution.ppf(QUANTILE_LEVELS), low, high - low)
    return float(grid[densities.argmin()]) if densities.min() < distribution.pdf(branch_cut) else branch_cut


@dataclass(frozen=True)
class UnwrappedDistribution:
    """A distribution on [low, low + period), moved to [branch_cut, branch_cut + period). Methods follow scipy."""

    distribution: Any
    low: float
    period: float
    branch_cut: float

    def support(self) -> tuple[float, float]:
        return self.branch_cut, self.branch_cut + self.period

    def pdf(self, x: ArrayLike) -> Array:
        return self.distribution.pdf(wrap_periodic(np.asarray(x), self.low, self.low + self.period))

    def cdf(self, x: ArrayLike) -> Array:
        x = np.clip(x, *self.support())
        is_wrapped = x > self.low + self.period
        return self.distribution.cdf(x - is_wrapped * self.period) + is_wrapped - self.distribution.cdf(self.branch_cut)

    def ppf(self, q: ArrayLike) -> Array:
        levels = np.asarray(q) + self.distribution.cdf(self.branch_cut)
        is_wrapped = levels > 1
        return np.clip(self.distribution.ppf(levels - is_wrapped) + is_wrapped * self.period, *self.support())
