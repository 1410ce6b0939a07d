"""A continuous distribution estimated from draws, which may be autocorrelated."""

from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate

from mcbayes.numerics.arrays import Array
from mcbayes.stats.arviz_adapter import compute_moments, compute_quantiles
from mcbayes.stats.marginals.antimodes import find_antimodes
from mcbayes.stats.marginals.base import HpdInterval
from mcbayes.stats.marginals.hpd import find_hpd_endpoints
from mcbayes.stats.marginals.segment import Segment

MIN_MODAL_INTERVAL_MASS = 0.05  # heuristic: a lighter interval is centered on the mode, which is estimated better
MASS_TOLERANCE = 1e-12  # rounding error of the cumulative density


class SampledMarginalDistribution:
    """Implements `MarginalDistribution`.

    Args:
        draws: Finite, non-constant values in sampling order, shape (n,).
        bounds: The support.
    """

    def __init__(self, draws: Array, bounds: tuple[float, float]) -> None:
        self._draws = draws
        self._sorted = np.sort(draws).astype(float, copy=False)
        self._bounds = bounds

    @property
    def ess(self) -> float:
        """The effective sample size for density estimation."""
        return sum(segment.ess for segment in self._segments)

    def pdf(self, x: ArrayLike) -> Array:
        grid, density = self._density
        peak = density.max()  # the slope of the unscaled density overflows or underflows at extreme scales
        return peak * np.interp(np.asarray(x, dtype=float), grid, density / peak, left=0.0, right=0.0)

    def cdf(self, x: ArrayLike) -> Array:
        return np.where(np.isnan(x), np.nan, self.compute_mass(-np.inf, x))

    def ppf(self, q: ArrayLike) -> Array:
        return compute_quantiles(self._sorted, q)

    def compute_moments(self) -> tuple[float, float]:
        return self._moments

    def compute_mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        start = np.searchsorted(self._sorted, np.asarray(low))
        stop = np.searchsorted(self._sorted, np.asarray(high), "right")
        return (stop - start) / self._sorted.size

    def get_quadrature_nodes(self) -> tuple[Array, Array]:
        return self._sorted, np.full(self._sorted.size, 1 / self._sorted.size)

    def is_unimodal(self) -> bool:
        return len(self._segments) == 1

    def compute_hpd_intervals(self, prob: float) -> list[HpdInterval]:
        endpoints = find_hpd_endpoints(self._sorted, self._segments, prob)
        return [HpdInterval(low, high, float(self.compute_mass(low, high))) for low, high in endpoints.tolist()]

    def find_mode(self, low: float, high: float) -> float:
        modes = [segment.mode for segment in self._segments if segment.values[0] <= high and segment.values[-1] >= low]
        if not modes:
            return low / 2 + high / 2
        highest = max(modes, key=lambda mode: (low <= mode.location <= high, mode.log_density))
        return float(np.clip(highest.location, low, high))

    def find_modal_interval(self, half_width: float) -> float:
        low, high = self._bounds
        if 2 * half_width >= high - low:
            return (low + high) / 2
        mode = self.find_mode(low, high)
        if self.compute_mass(mode - half_width, mode + half_width) < MIN_MODAL_INTERVAL_MASS:
            return min(max(mode, low + half_width), high - half_width)
        grid, density = self._density
        compute_cdf = partial(np.interp, xp=grid, fp=integrate.cumulative_trapezoid(density, grid, initial=0))
        centers = np.sort(np.concatenate([grid - half_width, grid + half_width]))
        masses = compute_cdf(centers + half_width) - compute_cdf(centers - half_width)
        # An interval wider than a mode holds all of it over a range of centers: return the midpoint of that range.
        is_maximal = masses >= masses.max() - MASS_TOLERANCE
        first = int(is_maximal.argmax())
        tie_count = int(np.argmin(np.append(is_maximal[first:], False)))
        return float(centers[first] + centers[first + tie_count - 1]) / 2

    @cached_property
    def _moments(self) -> tuple[float, float]:
        return compute_moments(self._sorted)

    @cached_property
    def _segments(self) -> list[Segment]:
        antimodes, segment_ess = find_antimodes(self._draws)
        edges = [0, *np.searchsorted(self._sorted, antimodes).tolist(), self._sorted.size]
        segments = []
        for (start, stop), ess in zip(pairwise(edges), segment_ess, strict=True):
            if stop > start:
                low = self._sorted[start - 1 : start + 1].mean() if start else self._bounds[0]
                high = self._sorted[stop - 1 : stop + 1].mean() if stop < self._sorted.size else self._bounds[1]
                segments.append(Segment(self._sorted[start:stop], start, ess, np.array([low, high])))
        return segments

    @cached_property
    def _density(self) -> tuple[Array, Array]:
        grid, density = np.concatenate([segment.kde for segment in self._segments], axis=1)
        return grid, density / self._sorted.size
