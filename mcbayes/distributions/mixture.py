"""A weighted mixture of univariate distributions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import elementwise

from mcbayes.distributions.base import UnivariateDistribution, format_number
from mcbayes.distributions.circular import align_periods
from mcbayes.distributions.normalization import normalize_distribution
from mcbayes.numerics.arrays import Array

REPR_DIGITS = 12  # hides the rounding error of normalized weights; the text is stored in checkpoints


class Mixture(UnivariateDistribution):
    """A weighted mixture, usable as a prior and with the methods of a frozen scipy distribution.

    Args:
        components: scipy distributions, frozen or new-style, all continuous or all discrete. A circular one, such
            as `stats.vonmises`, makes the mixture periodic.
        weights: One for each component, equal by default. They are normalized to sum to 1.
        log_weights: Logs of the weights, in place of `weights`, where some would underflow.

    Raises:
        TypeError: If `components` is not a list of distributions, or both kinds of weights are given.
        ValueError: If a component has invalid arguments, the components are incompatible, or the weights are invalid.
    """

    def __init__(self, components: Sequence[Any], weights: Any = None, *, log_weights: Any = None) -> None:
        self._distributions = _adapt_components(components)
        self.components = tuple(components)
        self.integer = self._distributions[0].integer
        self.circular = any(distribution.circular for distribution in self._distributions)
        if self.circular:
            self._distributions = align_periods(self._distributions)
        self.log_weights = _parse_log_weights(weights, log_weights, len(components))
        self.weights = np.exp(self.log_weights)
        self.log_weights.flags.writeable = self.weights.flags.writeable = False

    def logpdf(self, x: Any) -> Array:
        pairs = zip(self.log_weights, self._distributions, strict=True)
        with np.errstate(invalid="ignore"):
            log_terms = [log_weight + component.logpdf(x) for log_weight, component in pairs if log_weight > -math.inf]
            return np.logaddexp.reduce(log_terms)

    def cdf(self, x: Any) -> Array:
        return np.minimum(sum(weight * component.cdf(x) for weight, component in self._nonzero_terms), 1)

    def sf(self, x: Any) -> Array:
        return np.minimum(sum(weight * component.sf(x) for weight, component in self._nonzero_terms), 1)

    def ppf(self, q: Any) -> Array:
        quantiles = [component.ppf(q) for _, component in self._nonzero_terms]
        return self._solve_quantile(lambda x, q: self.cdf(x) - q, q, quantiles)

    def isf(self, q: Any) -> Array:
        quantiles = [component.isf(q) for _, component in self._nonzero_terms]
        return self._solve_quantile(lambda x, q: q - self.sf(x), q, quantiles)

    def mean(self) -> float:
        return float(sum(weight * component.mean() for weight, component in self._nonzero_terms))

    def std(self) -> float:
        mean = self.mean()
        deviations = [
            math.sqrt(weight) * math.hypot(component.std(), component.mean() - mean)
            for weight, component in self._nonzero_terms
        ]
        return math.hypot(*deviations)

    def support(self) -> tuple[float, float]:
        supports = np.array([distribution.support() for distribution in self._distributions], float)
        if not self.circular:
            supports = supports[self.log_weights > -math.inf]
        return float(supports.min()), float(supports.max())

    def rvs(self, size: Any = (), random_state: Any = None) -> Array:
        rng = np.random.default_rng(random_state)
        indices = rng.choice(len(self._distributions), size, p=self.weights)
        draws = np.empty(np.shape(indices))
        for index, distribution in enumerate(self._distributions):
            if draw_count := np.count_nonzero(indices == index):
                draws[indices == index] = distribution.rvs(draw_count, rng)
        return draws[()]

    def __repr__(self) -> str:
        rounded_weights = [float(f"{weight:.{REPR_DIGITS}g}") for weight in self.weights]
        return f"Mixture({self._distributions}, {format_number(rounded_weights)})"

    @property
    def _nonzero_terms(self) -> list[tuple[float, UnivariateDistribution]]:
        pairs = zip(self.weights, self._distributions, strict=True)
        return [(weight, component) for weight, component in pairs if weight > 0]

    @np.errstate(invalid="ignore")
    def _solve_quantile(self, residual: Callable[[Array, Array], Array], q: Any, quantiles: list[Array]) -> Array:
        """Return the smallest x with `residual(x, q) >= 0`, which the components' `quantiles` bracket."""
        q = np.asarray(q, float)
        low, high = np.min(quantiles, axis=0), np.max(quantiles, axis=0)
        if not self.integer:
            root = elementwise.find_root(residual, (low, high), args=(q,), tolerances={"fatol": 0}).x
            return np.select([residual(low, q) >= 0, residual(high, q) <= 0], [low, high], root)[()]
        while np.any(is_active := (high > low) & np.isfinite(high)):
            midpoint = np.floor((low + high) / 2)
            is_reached = residual(midpoint, q) >= 0
            low = np.where(is_active & ~is_reached, midpoint + 1, low)
            high = np.where(is_active & is_reached, midpoint, high)
        return high[()]


def _adapt_components(components: Sequence[Any]) -> list[UnivariateDistribution]:
    """Validate the components, and return them as normalized distributions."""
    if not isinstance(components, Sequence) or not components:
        raise TypeError("Mixture's components must be a list of distributions, such as [stats.norm(0, 1), ...].")
    distributions = [normalize_distribution(component) for component in components]
    for index, distribution in enumerate(distributions):
        if np.ndim(distribution.support()[0]) or np.isnan(distribution.support()).any():
            raise ValueError(f"Mixture's components[{index}], {distribution}, needs one valid value for each argument.")
    if len({distribution.integer for distribution in distributions}) > 1:
        raise ValueError(
            "Mixture's components must be all continuous or all discrete. Replace a point mass by a narrow continuous "
            "distribution."
        )
    return distributions


def _parse_log_weights(weights: Any, log_weights: Any, component_count: int) -> Array:
    """Validate the weight arguments of `Mixture`, and return normalized log weights."""
    if weights is not None and log_weights is not None:
        raise TypeError("Mixture takes weights or log_weights, not both.")
    if weights is None:
        parsed = np.zeros(component_count) if log_weights is None else np.asarray(log_weights, float)
    else:
        with np.errstate(divide="ignore", invalid="ignore"):
            parsed = np.log(np.asarray(weights, float))
    if parsed.shape != (component_count,) or not np.isfinite(parsed.max()):
        raise ValueError(
            f"Mixture's weights must be {component_count} finite numbers, one for each component, none negative "
            f"and not all zero; got {log_weights if weights is None else weights}."
        )
    return parsed - np.logaddexp.reduce(parsed)
