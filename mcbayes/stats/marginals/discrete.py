"""A distribution on finitely many values: an integer quantity, a derived quantity with few values, or a constant."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mcbayes.numerics.arrays import Array
from mcbayes.stats.arviz_adapter import compute_integer_hdi
from mcbayes.stats.marginals.antimodes import generate_golden_sequence
from mcbayes.stats.marginals.base import HpdInterval
from mcbayes.stats.marginals.sampled import SampledMarginalDistribution

# Heuristic. Up to the first count, values are ranked by their frequencies. Above the second, neighboring frequencies
# differ mostly by noise, and a smoothed density is used. In between it is used unless a gap is significant.
MAX_UNSMOOTHED_VALUES = 12
MAX_RESOLVED_VALUES = 40
GAP_ERROR_COUNT = 4  # standard errors by which a significant gap lies below its neighbors
MAX_SUPPORT_SIZE = 10**7  # 80 MB per array
NEGLIGIBLE_TAIL_MASS = 1e-15
MASS_DECIMALS = 12  # above the rounding error of a cumulative sum
MASS_TOLERANCE = 10.0**-MASS_DECIMALS


class DiscreteMarginalDistribution:
    """Implements `MarginalDistribution`. `pdf` is the probability mass function.

    Args:
        values: The ascending support, shape (n,).
        weights: Probabilities, or counts of draws as an integer array, shape (n,).
        smoothed: The distribution of the dequantized draws, if there are many values.
    """

    def __init__(self, values: Array, weights: Array, smoothed: SampledMarginalDistribution | None = None) -> None:
        self._values = values
        self._weights = weights
        self._masses = weights / weights.sum()
        self._cumulative = np.cumulative_sum(weights, include_initial=True) / weights.sum()
        self._smoothed = smoothed

    @classmethod
    def from_draws(cls, draws: Array, bounds: tuple[float, float], integer: bool) -> Self:
        """Count `draws` of shape (n,), which lie within `bounds`. Only an `integer` quantity can be smoothed."""
        values, counts = np.unique(draws, return_counts=True)
        if values.size <= MAX_UNSMOOTHED_VALUES or not integer:
            return cls(values, counts)
        dequantized = draws + generate_golden_sequence(draws.size) - 0.5
        return cls(values, counts, SampledMarginalDistribution(dequantized, (bounds[0] - 0.5, bounds[1] + 0.5)))

    @classmethod
    def from_distribution(cls, distribution: Any) -> Self:
        """Tabulate a distribution on the integers.

        Raises:
            ValueError: If its mass covers more than MAX_SUPPORT_SIZE integers.
        """
        low, high = distribution.ppf(np.array([NEGLIGIBLE_TAIL_MASS, 1 - NEGLIGIBLE_TAIL_MASS]))
        if not high - low < MAX_SUPPORT_SIZE:
            raise ValueError(f"The distribution covers more than {MAX_SUPPORT_SIZE:,} integers; use a continuous one.")
        values = np.arange(low, high + 1, dtype=float)
        return cls(values, np.asarray(distribution.pdf(values), dtype=float))

    def pdf(self, x: ArrayLike) -> Array:
        return self.compute_mass(x, x)

    def cdf(self, x: ArrayLike) -> Array:
        return np.where(np.isnan(x), np.nan, self.compute_mass(-np.inf, x))

    def ppf(self, q: ArrayLike) -> Array:
        return self._values[np.searchsorted(self._cumulative[1:-1], np.asarray(q) - MASS_TOLERANCE)]

    def compute_moments(self) -> tuple[float, float]:
        mean = float(self._masses @ self._values)
        return mean, math.hypot(*np.sqrt(self._masses) * (self._values - mean))

    def compute_mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        start = np.searchsorted(self._values, np.asarray(low))
        stop = np.searchsorted(self._values, np.asarray(high), "right")
        return self._cumulative[stop] - self._cumulative[start]

    def get_quadrature_nodes(self) -> tuple[Array, Array]:
        return self._values, self._masses

    def is_unimodal(self) -> bool:
        return False

    def compute_hpd_intervals(self, prob: float) -> list[HpdInterval]:
        smoothed = self._smoothed
        if smoothed is not None and (self._is_unresolved or self._has_only_noise_gaps(prob, smoothed.ess)):
            intervals = smoothed.compute_hpd_intervals(prob)
            lows = np.floor([interval.low + 0.5 for interval in intervals])
            highs = np.ceil([interval.high - 0.5 for interval in intervals])
        else:
            lows = highs = self._select_most_probable(prob)
        is_separate = (lows[1:] - highs[:-1] > 1) | (lows[1:] % 1 != 0) | (highs[:-1] % 1 != 0)
        lows, highs = lows[np.append(True, is_separate)], highs[np.append(is_separate, True)]
        return list(
            map(HpdInterval, lows.tolist(), highs.tolist(), self.compute_mass(lows, highs).tolist(), strict=True)
        )

    def find_mode(self, low: float, high: float) -> float:
        if self._smoothed is not None and self._is_unresolved:
            return float(np.clip(round(self._smoothed.find_mode(low - 0.5, high + 0.5)), low, high))
        masses = np.where((self._values >= low) & (self._values <= high), self._masses, 0)
        ties = self._values[masses >= masses.max() * (1 - MASS_TOLERANCE)]
        return float(ties[ties.size // 2])

    def find_modal_interval(self, half_width: float) -> float:
        if self._smoothed is not None and self._is_unresolved:
            return float(round(self._smoothed.find_modal_interval(half_width)))
        stops = np.searchsorted(self._values, self._values + 2 * half_width, "right")
        start = int(np.argmax(self._cumulative[stops] - self._cumulative[:-1]))
        return float(self._values[start] + self._values[stops[start] - 1]) / 2

    @property
    def _is_unresolved(self) -> bool:
        return self._values.size > MAX_RESOLVED_VALUES

    def _select_most_probable(self, prob: float) -> Array:
        """Return the smallest ascending set of values that holds `prob`."""
        if self._weights.dtype.kind == "i":
            value_indices = np.repeat(np.arange(self._values.size), self._weights)
            return self._values[compute_integer_hdi(value_indices, prob * (1 - MASS_TOLERANCE))]
        # Exact probabilities can be equal. The value nearer to the median then comes first.
        median_distances = np.abs(self._values - self.ppf(0.5))
        order = np.lexsort((median_distances, -np.round(self._masses / self._masses.max(), MASS_DECIMALS)))
        count = np.searchsorted(np.cumsum(self._masses[order]), prob - MASS_TOLERANCE) + 1
        return self._values[np.sort(order[:count])]

    def _has_only_noise_gaps(self, prob: float, ess: float) -> bool:
        """Return whether the most probable values have gaps, none significantly below a value on each side."""
        selected = self._select_most_probable(prob)
        gap_indices = np.flatnonzero(np.diff(selected) > 1)
        masses, gap_masses = self.pdf(selected), self.pdf(selected[gap_indices] + 1)
        left_peaks = np.maximum.accumulate(masses)[gap_indices]
        right_peaks = np.maximum.accumulate(masses[::-1])[::-1][gap_indices + 1]
        peaks = np.minimum(left_peaks, right_peaks)
        errors = np.sqrt((peaks + gap_masses) / ess)
        return bool(gap_indices.size and np.all(peaks - gap_masses < GAP_ERROR_COUNT * errors))
