"""Normalized distributions from which a `PriorReference` is composed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from mcbayes.model.declared_prior import DeclaredPrior
from mcbayes.numerics.arrays import Array


class ReferenceDistribution(Protocol):
    """A normalized distribution over d columns."""

    def draw_points(self, rng: np.random.Generator, count: int, /) -> Array:
        """Return independent draws, shape (count, d). A draw that is undefined contains NaN."""

    def compute_log_density(self, points: Array, /) -> Array:
        """Return the log-density, shape (n,), at points of shape (n, d)."""


@dataclass(frozen=True, eq=False)
class CategoricalDistribution:
    """A univariate distribution with probabilities `masses` on the sorted integers `values`."""

    values: Array
    masses: Array

    def rvs(self, size: int, random_state: np.random.Generator) -> Array:
        return random_state.choice(self.values, size, p=self.masses)

    def logpdf(self, x: Array) -> Array:
        indices = np.searchsorted(self.values[:-1], x)
        return np.log(np.where(self.values[indices] == x, self.masses[indices], 0))


@dataclass(frozen=True, eq=False)
class ProductDistribution:
    """Independent columns, each with a univariate distribution that has `rvs` and `logpdf`."""

    marginals: Sequence[Any]

    def draw_points(self, rng: np.random.Generator, count: int) -> Array:
        columns = [marginal.rvs(size=count, random_state=rng) for marginal in self.marginals]
        return np.array(columns).reshape(len(self.marginals), count).T

    def compute_log_density(self, points: Array) -> Array:
        terms = (marginal.logpdf(column) for marginal, column in zip(self.marginals, points.T, strict=True))
        return sum(terms, np.zeros(len(points)))


@dataclass(frozen=True, eq=False)
class DeclaredDistribution:
    """The declared priors, with `flat_distribution` in place of the flat ones."""

    declared: DeclaredPrior
    flat_distribution: ProductDistribution

    def draw_points(self, rng: np.random.Generator, count: int) -> Array:
        return self.declared.draw_given_flat(rng, self.flat_distribution.draw_points(rng, count))

    def compute_log_density(self, points: Array) -> Array:
        log_densities = self.flat_distribution.compute_log_density(points[:, self.declared.is_flat])
        is_inside = log_densities > -np.inf
        if is_inside.any():
            log_densities[is_inside] += self.declared.evaluate_factors(points[is_inside]) - self.declared.log_mass.log
        return log_densities


@dataclass(frozen=True, eq=False)
class BlockProductDistribution:
    """Two independent blocks: `first` for the columns that `is_first` marks, and `second` for the others."""

    is_first: Array
    first: ReferenceDistribution
    second: ReferenceDistribution

    def draw_points(self, rng: np.random.Generator, count: int) -> Array:
        points = np.empty((count, len(self.is_first)))
        points[:, self.is_first] = self.first.draw_points(rng, count)
        points[:, ~self.is_first] = self.second.draw_points(rng, count)
        return points

    def compute_log_density(self, points: Array) -> Array:
        first_term = self.first.compute_log_density(points[:, self.is_first])
        return first_term + self.second.compute_log_density(points[:, ~self.is_first])


@dataclass(frozen=True, eq=False)
class ReferenceMixture:
    """A mixture of `components`, with `weights` that sum to 1."""

    weights: Sequence[float]
    components: Sequence[ReferenceDistribution]

    def draw_points(self, rng: np.random.Generator, count: int) -> Array:
        sizes = rng.multinomial(count, self.weights).tolist()
        pairs = zip(self.components, sizes, strict=True)
        return rng.permutation(np.vstack([component.draw_points(rng, size) for component, size in pairs if size]))

    def compute_log_density(self, points: Array) -> Array:
        pairs = zip(self.weights, self.components, strict=True)
        terms = [np.log(weight) + component.compute_log_density(points) for weight, component in pairs]
        return np.logaddexp.reduce(terms)
