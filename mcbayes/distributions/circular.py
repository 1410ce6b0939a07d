"""Circular distributions on a chosen interval of one period."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mcbayes.distributions.base import UnivariateDistribution
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import wrap_periodic

PERIOD_TOLERANCE = 1e-9  # relative; allows for rounding in multiples of pi
MOMENT_CELL_COUNT = 2**12  # heuristic: equal cells of the midpoint rule for moments
MOMENT_QUANTILE_STRIDE = 16  # heuristic: quantiles add one more edge per this many cells


class RewrappedDistribution(UnivariateDistribution):
    """A circular distribution whose values are taken modulo its period into [low, high]."""

    circular = True

    def __init__(self, base: UnivariateDistribution, low: float, high: float) -> None:
        self.base, self.low, self.high = base, low, high
        self._cdf_at_low = self._compute_unwrapped_cdf(low)

    def logpdf(self, x: Any) -> Array:
        return self.base.logpdf(wrap_periodic(np.asarray(x, float), *self.base.support()))

    def cdf(self, x: Any) -> Array:
        return np.clip(self._compute_unwrapped_cdf(np.clip(x, self.low, self.high)) - self._cdf_at_low, 0, 1)

    def ppf(self, q: Any) -> Array:
        q = np.asarray(q, float)
        period_count, level = np.divmod(q + self._cdf_at_low, 1)
        start, end = self.base.support()
        x = np.where(level > 0, self.base.ppf(level), start) + period_count * (end - start)
        return np.select([q == 0, q == 1], [self.low, self.high], np.clip(x, self.low, self.high))[()]

    def rvs(self, size: Any = (), random_state: Any = None) -> Array:
        return wrap_periodic(np.asarray(self.base.rvs(size, random_state)), self.low, self.high)[()]

    def mean(self) -> float:
        x, weights = self._build_midpoint_rule()
        return float(weights @ x)

    def std(self) -> float:
        x, weights = self._build_midpoint_rule()
        return math.sqrt(weights @ (x - weights @ x) ** 2)

    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def __repr__(self) -> str:
        return repr(self.base)

    def _compute_unwrapped_cdf(self, x: Any) -> Array:
        """Return the cdf, continued so that it increases by 1 in each period."""
        start, end = self.base.support()
        period_count, offset = np.divmod(x - start, end - start)
        return period_count + self.base.cdf(start + offset)

    def _build_midpoint_rule(self) -> tuple[Array, Array]:
        """Return midpoints and masses of cells that are narrow both in x and in probability."""
        levels = np.linspace(0, 1, MOMENT_CELL_COUNT + 1)
        edges = np.union1d(self.low + (self.high - self.low) * levels, self.ppf(levels[::MOMENT_QUANTILE_STRIDE]))
        return (edges[:-1] + edges[1:]) / 2, np.diff(self.cdf(edges))


def align_periods(components: Sequence[UnivariateDistribution]) -> list[UnivariateDistribution]:
    """Return the components of a mixture, with the circular ones on one interval that contains the others.

    Raises:
        ValueError: If the periods differ, or the other components span more than one period.
    """
    supports = np.array([component.support() for component in components], float)
    is_circular = np.array([component.circular for component in components])
    periods = np.diff(supports[is_circular])[:, 0]
    if np.ptp(periods) > PERIOD_TOLERANCE * periods[0]:
        raise ValueError(f"Mixture's circular components have different periods, {periods.tolist()}. Use one scale.")
    low, high = supports[is_circular][0].tolist()
    if not is_circular.all():
        start, end = float(supports[~is_circular].min()), float(supports[~is_circular].max())
        if end - start > periods[0] * (1 + PERIOD_TOLERANCE):
            raise ValueError(
                f"Mixture has a circular component of period {periods[0]:g}, and other components that span "
                f"[{start:g}, {end:g}]. Restrict those to one period with mb.Truncated, or use stats.vonmises."
            )
        if start < low or end > high:
            low, high = start, start + float(periods[0])
    return [
        RewrappedDistribution(component, low, high) if component.circular else component for component in components
    ]
