"""One unimodal segment of the sorted draws: its density, mode and shortest intervals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize

from mcbayes.numerics.arrays import Array
from mcbayes.stats.arviz_adapter import compute_hdi
from mcbayes.stats.marginals.antimodes import accumulate_multiplicities
from mcbayes.stats.marginals.kde import tabulate_density
from mcbayes.stats.marginals.mode import ModeEstimate, estimate_mode

# The tuning values are heuristic; tests/benchmarks/regions.py measures their errors.
HDI_COUNT = 33
PROBABILITY_SPREADS = (0.95, 0.5, 0.25, 0.125)  # the HDIs span p ± spread * min(p, 1 - p)
REFERENCE_ESS = 4000  # above it the spreads shrink, so that their bias falls with the noise
SHRINKAGE_EXPONENT = -0.1
CURVATURE_ERROR_COUNT = 3.0  # binomial standard errors of the mass, above which a spread counts as biased
RANK_RESOLUTION = 1000  # order statistics passed to arviz, per min(p, 1 - p)
UNIFORMITY_BIN_COUNT = 5
MIN_UNIFORMITY_DRAWS = 15
UNIFORMITY_ERROR_COUNT = 7  # allowed range of the bins' log widths, in standard errors
MAX_UNIFORM_LOG_RATIO = 1.2
TIE_BREAK_SLOPE = 1e-6  # in log-density over the segment; orders equal densities by their distance from the mode


@dataclass(frozen=True, eq=False)
class Segment:
    """Ascending draws between two antimodes or bounds.

    Attributes:
        values: The draws, shape (n,).
        start: The index of the first among all sorted draws.
        ess: Their effective sample size.
        limits: The antimodes or bounds, shape (2,).
    """

    values: Array
    start: int
    ess: float
    limits: Array

    @property
    def stop(self) -> int:
        return self.start + self.values.size

    @cached_property
    def kde(self) -> tuple[Array, Array]:
        """A grid, and the density on it in draws per unit."""
        return tabulate_density(self.values, self.ess, self.limits)

    def compute_log_densities(self) -> Array:
        """Return the log of the KDE at each draw, projected onto a strictly unimodal sequence, shape (n,)."""
        grid, density = self.kde
        ranks = np.arange(self.values.size)
        densities = np.interp(self.values, grid, density / density.max())
        log_densities = np.log(np.maximum(densities, np.finfo(float).tiny)) + np.log(density.max())
        peak = int(densities.argmax())
        rising = optimize.isotonic_regression(log_densities[: peak + 1]).x
        falling = optimize.isotonic_regression(log_densities[peak:], increasing=False).x
        unimodal = np.concatenate([rising[:-1], [max(rising[-1], falling[0])], falling[1:]])
        return unimodal - TIE_BREAK_SLOPE * np.abs(ranks - peak) / ranks.size

    def locate_shortest_interval(self, count: int) -> int:
        """Return the index in `values` at which the shortest interval of `count` draws starts.

        The endpoints of a single HDI from arviz converge at the slow rate n^(-1/3). The fraction of the excluded mass
        that lies below the interval varies slowly with the probability, so it is averaged over many HDIs, in the widest
        range of probabilities that shows no significant curvature.
        """
        size = self.values.size
        if count == size or self._is_uniform:
            return (size - count) // 2
        prob = count / size
        smaller_mass = min(prob, 1 - prob)
        # arviz sorts its input on each call. Evenly spaced order statistics have the same quantiles, and are few.
        stride = max(1, int(size * smaller_mass / RANK_RESOLUTION))
        values = self.values[(size - 1) % stride // 2 :: stride]
        tolerance = CURVATURE_ERROR_COUNT * np.sqrt(prob / (1 - prob) / self.ess)
        max_offset = smaller_mass * min(1.0, (self.ess / REFERENCE_ESS) ** SHRINKAGE_EXPONENT)
        for spread in PROBABILITY_SPREADS:
            fractions = _compute_lower_fractions(values, prob + spread * max_offset * np.linspace(-1, 1, HDI_COUNT))
            _, central_fractions, _ = np.array_split(fractions, 3)
            if abs(fractions.mean() - central_fractions.mean()) < tolerance:
                break
        return round(fractions.mean() * (size - count))

    @cached_property
    def mode(self) -> ModeEstimate:
        """The mode; the median if the density is consistent with a uniform one."""
        if not self._is_uniform:
            return estimate_mode(self.values, self.ess)
        with np.errstate(divide="ignore"):
            log_density = np.log(self.values.size) - np.log(self.values[-1] - self.values[0])
        return ModeEstimate(float(self.values[(self.values.size - 1) // 2]), float(log_density))

    @cached_property
    def _is_uniform(self) -> bool:
        """Whether bins of equal count have equal widths, within their Monte Carlo error."""
        size = self.values.size
        if size < MIN_UNIFORMITY_DRAWS or self.values[0] == self.values[-1]:
            return True
        edges = np.linspace(0, size - 1, UNIFORMITY_BIN_COUNT + 1).round().astype(int)
        widths = np.diff(self.values[edges])
        if widths.max() >= widths.min() * np.exp(MAX_UNIFORM_LOG_RATIO):
            return False
        bin_size = size / UNIFORMITY_BIN_COUNT
        tie_variance = np.diff(accumulate_multiplicities(self.values)[edges]).max()
        relative_error = np.sqrt(max(bin_size * max(1.0, size / self.ess), tie_variance)) / bin_size
        return bool(np.log(widths.max() / widths.min()) < UNIFORMITY_ERROR_COUNT * relative_error)


def _compute_lower_fractions(values: Array, probabilities: Array) -> Array:
    """Return the fraction of the excluded ascending `values` that lies below the HDI at each of `probabilities`."""
    lows, highs = compute_hdi(values, probabilities).T
    counts_below = np.searchsorted(values, lows)
    excluded_counts = counts_below + values.size - np.searchsorted(values, highs, "right")
    is_defined = excluded_counts > 0
    if not is_defined.any():
        return np.full(probabilities.size, 0.5)
    fractions = counts_below[is_defined] / excluded_counts[is_defined]
    return np.interp(probabilities, probabilities[is_defined], fractions)
