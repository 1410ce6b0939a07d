"""A piecewise-constant density."""

from dataclasses import dataclass

import numpy as np

from mcbayes.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Histogram:
    """A univariate distribution that is uniform within each bin, with scipy's method names.

    Attributes:
        edges: Increasing bin edges, shape (k + 1,).
        masses: The probability of each bin, shape (k,).
    """

    edges: Array
    masses: Array

    @classmethod
    def from_bounds(cls, low: float, high: float) -> Histogram:
        """Return the uniform distribution on [low, high]."""
        return cls(np.array([low, high]), np.ones(1))

    @classmethod
    def from_log_densities(cls, nodes: Array, log_densities: Array) -> Histogram:
        """Integrate a density, given at sorted nodes, by the trapezoid rule. A bin with an end at -inf has no mass."""
        is_inside = log_densities > -np.inf
        densities = np.exp(log_densities - log_densities.max())
        masses = np.diff(nodes) * (densities[:-1] + densities[1:]) * (is_inside[:-1] & is_inside[1:])
        return cls(nodes, masses / masses.sum())

    def ppf(self, q: Array) -> Array:
        cumulative = np.cumsum(self.masses)
        levels = q * cumulative[-1]
        bins = np.minimum(np.searchsorted(cumulative, levels, side="right"), len(cumulative) - 1)
        return self.edges[bins + 1] - np.diff(self.edges)[bins] * (cumulative[bins] - levels) / self.masses[bins]

    def rvs(self, size: int, random_state: np.random.Generator) -> Array:
        return self.ppf(random_state.random(size))

    def logpdf(self, x: Array) -> Array:
        densities = np.nan_to_num(self.masses / np.diff(self.edges), posinf=0)
        bins = np.maximum(np.searchsorted(self.edges[:-1], x, side="right") - 1, 0)
        is_inside = (x >= self.edges[0]) & (x <= self.edges[-1])
        return np.log(np.where(is_inside, densities[bins], 0))
