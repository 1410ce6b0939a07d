"""Truncated distributions that stay accurate arbitrarily far into a tail."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from mcbayes.distributions.base import UnivariateDistribution, format_number
from mcbayes.distributions.circular import PERIOD_TOLERANCE, RewrappedDistribution
from mcbayes.distributions.normalization import normalize_distribution
from mcbayes.distributions.scipy_adapter import as_distribution, is_distribution
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.unimodal_integration import UnimodalIntegral
from mcbayes.numerics.weights import compute_weighted_norm

type Statistic = str | Callable[[Array], Array]  # "x^2", a key of STATISTICS, or a function from a user's family
type Terms = Mapping[Statistic, float]

# Each sufficient statistic T, as a function that returns coefficient * T(x).
STATISTICS: dict[str, Callable[[float, Array], Array]] = {
    "x": lambda coefficient, x: coefficient * x,
    "1/x": lambda coefficient, x: coefficient / x,
    "1/x^2": lambda coefficient, x: coefficient / x**2,
    "log x": special.xlogy,
    "log(1-x)": lambda coefficient, x: special.xlog1py(coefficient, -x),
}
MIN_CDF_DIFFERENCE = 1e-4  # a difference of two cdf values keeps 12 digits down to this mass
NEGLIGIBLE_REMOVED_MASS = 1e-100  # heuristic: a smaller truncation does not change finite moments


@dataclass(frozen=True)
class UnnormalizedDensity:
    """The function exp(sum of coefficient * statistic), for cases such as exp(-x) / x that need truncation.

    Attributes:
        terms: The coefficient of each sufficient statistic.
    """

    terms: Terms

    def logpdf(self, x: Array) -> Array:
        """Return the log of the function, up to a constant, at each element of `x`."""
        terms = {statistic: coefficient for statistic, coefficient in self.terms.items() if coefficient}
        total = np.zeros(np.shape(x))
        if quadratic := terms.pop("x^2", 0):  # completing the square avoids cancellation at a mode far from 0
            linear = terms.pop("x", 0)
            total = quadratic * (x + linear / (2 * quadratic)) ** 2
        for statistic, coefficient in terms.items():
            term = STATISTICS[statistic](coefficient, x) if isinstance(statistic, str) else coefficient * statistic(x)
            total = total + term
        return total

    def support(self) -> tuple[float, float]:
        """Return the real line; `Truncated` supplies the bounds."""
        return -np.inf, np.inf

    def __repr__(self) -> str:
        return f"Kernel(terms={self.terms!r})"  # part of `Variable.prior`, which is stored and compared on resuming


@dataclass(frozen=True, repr=False)
class Truncated(UnivariateDistribution):
    """A continuous scipy distribution restricted to a range. As a prior, it keeps a conjugate model conjugate.

    Args:
        base: A distribution, frozen or new-style, such as `stats.gamma(2, scale=3)` or `stats.Normal()`.
        low: Lower end of the range.
        high: Upper end of the range.

    Raises:
        TypeError: If `base` is not a continuous distribution.
        ValueError: If `base` has invalid arguments, or the range misses its support or exceeds its period.
    """

    base: Any
    low: float = -np.inf
    high: float = np.inf

    def __post_init__(self) -> None:
        is_continuous = is_distribution(self.base) and not as_distribution(self.base).integer
        if not (is_continuous or self._is_unnormalized):
            raise TypeError(
                "base must be a frozen continuous distribution or a new-style one, like stats.gamma(2) or "
                f"stats.Normal(); got {self.base!r}"
            )
        base_low, base_high = self._adapted_base.support()
        if np.ndim(base_low) or np.isnan(base_low):
            raise ValueError(f"base, {as_distribution(self.base)!r}, needs one valid value for each argument.")
        low, high = float(np.maximum(self.low, base_low)), float(np.minimum(self.high, base_high))
        if not low < high:
            raise ValueError(
                f"low={self.low} and high={self.high} leave nothing of the support [{base_low}, {base_high}]. "
                "Pass a range with low < high that overlaps it."
            )
        object.__setattr__(self, "low", low)
        object.__setattr__(self, "high", high)

    @property
    def proper(self) -> bool:
        """Whether the density has a finite integral."""
        return not self._is_unnormalized or self._integral.has_finite_moment[0]

    @cached_property
    def removed(self) -> float:
        """The probability of `base` outside the range; 1 for an `UnnormalizedDensity`."""
        return 1.0 if self._is_unnormalized else self._mass_below + float(self._adapted_base.sf(self.high))

    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def logpdf(self, x: ArrayLike) -> Array:
        x = np.asarray(x, dtype=float)
        log_mass = np.log1p(-self.removed) if self._uses_base_cdf else self._integral.log_mass
        with np.errstate(all="ignore"):
            log_density = self._adapted_base.logpdf(x) - log_mass
        return np.where((x < self.low) | (x > self.high) | np.isinf(x), -np.inf, log_density)[()]

    def cdf(self, x: ArrayLike) -> Array:
        x = np.asarray(x, dtype=float)
        if self._uses_base_cdf:
            levels = (self._adapted_base.cdf(x) - self._mass_below) / (1 - self.removed)
        else:
            levels = self._integral.cdf(x)
        return np.select([x <= self.low, x >= self.high], [0.0, 1.0], np.clip(levels, 0, 1))[()]

    def ppf(self, q: ArrayLike) -> Array:
        q = np.asarray(q, dtype=float)
        if self._uses_base_cdf:
            base_levels = self._mass_below + q * (1 - self.removed)
            x = self._adapted_base.ppf(np.minimum(base_levels, 1))
        else:
            x = self._integral.ppf(q)
        choices = [self.low, self.high, np.clip(x, self.low, self.high)]
        return np.select([q == 0, q == 1, (q > 0) & (q < 1)], choices, np.nan)[()]

    def rvs(self, size: Any = (), random_state: Any = None) -> Array:
        rng = np.random.default_rng(random_state)
        if self.removed > 0.5:
            return self.ppf(rng.random(size))
        # scipy's generator is much faster than inverting the cdf, so only the draws outside the range are replaced.
        draws = np.array(self._adapted_base.rvs(size=size, random_state=rng))
        is_outside = (draws < self.low) | (draws > self.high)
        draws[is_outside] = self.ppf(rng.random(np.count_nonzero(is_outside)))
        return draws[()]

    def mean(self) -> float:
        return self._mean_and_std[0]

    def std(self) -> float:
        return self._mean_and_std[1]

    def __repr__(self) -> str:
        base = self.base if self._is_unnormalized else as_distribution(self.base)
        return f"Truncated({base!r}, {format_number(self.low)}, {format_number(self.high)})"

    @property
    def _is_unnormalized(self) -> bool:
        return isinstance(self.base, UnnormalizedDensity)

    @property
    def _uses_base_cdf(self) -> bool:
        return 1 - self.removed > MIN_CDF_DIFFERENCE

    @cached_property
    def _adapted_base(self) -> Any:
        """`base`, adapted and normalized; a circular one is wrapped into the period that starts at `low`."""
        if self._is_unnormalized:
            return self.base
        base = normalize_distribution(self.base)
        base_low, base_high = base.support()
        if not base.circular or np.ndim(base_low) or not 0 < self.high - self.low < np.inf:
            return base
        if self.high - self.low > (base_high - base_low) * (1 + PERIOD_TOLERANCE):
            raise ValueError(f"low={self.low} and high={self.high} span over one period of {base!r}. Narrow them.")
        return RewrappedDistribution(base, self.low, max(self.high, self.low + base_high - base_low))

    @cached_property
    def _mass_below(self) -> float:
        return float(self._adapted_base.cdf(self.low))

    @cached_property
    def _integral(self) -> UnimodalIntegral:
        mode = None if self._is_unnormalized else float(np.clip(self._adapted_base.median(), self.low, self.high))
        return UnimodalIntegral(self._adapted_base.logpdf, self.low, self.high, mode)

    @cached_property
    def _mean_and_std(self) -> tuple[float, float]:
        if self.removed < NEGLIGIBLE_REMOVED_MASS and np.isfinite(std := float(self._adapted_base.std())):
            return float(self._adapted_base.mean()), std
        integral = self._integral
        weights = integral.weights
        if self._uses_base_cdf and integral.has_pole.any():  # the cdf includes mass closer to a pole than any float
            weights = weights + np.finfo(float).tiny
            weights *= (np.diff(self.cdf(integral.edges)) / weights.sum(axis=1))[:, None]
        origin = integral.nodes.flat[np.argmax(weights)]  # offsets from it avoid cancellation
        offsets = integral.nodes - origin
        mean_offset = np.sum(weights * offsets)
        _, has_mean, has_variance = integral.has_finite_moment
        std = compute_weighted_norm(offsets - mean_offset, weights) if has_variance else np.inf
        if has_mean:
            return float(origin + mean_offset), std
        return sum((end for end in self.support() if np.isinf(end)), 0.0), std  # NaN if both tails are unbounded


def truncate_distribution(base: Any, low: float, high: float) -> Any:
    """Return `Truncated(base, low, high)`, or `base` itself if it is normalized and the range contains its support."""
    base_low, base_high = base.support()
    if low <= base_low and base_high <= high and not isinstance(base, UnnormalizedDensity):
        return base
    return Truncated(base, low, high)
