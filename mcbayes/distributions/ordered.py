"""The joint prior of a vector in increasing order."""

import math
from typing import Any

import numpy as np

from mcbayes.distributions.base import UnivariateDistribution
from mcbayes.numerics.arrays import Array


class OrderedPrior:
    """The order statistics of `size` independent draws from a continuous, normalized `distribution`."""

    def __init__(self, distribution: UnivariateDistribution, size: int) -> None:
        self.distribution = distribution
        self.size = size
        self.bounds = tuple(map(float, distribution.support()))

    def logpdf(self, points: Array) -> Array:
        """Return the log-density, shape (n,), at points (n, size): size! times the product, where they increase."""
        log_densities = self.distribution.logpdf(points).sum(axis=1) + math.lgamma(self.size + 1)
        return np.where((points[:, 1:] >= points[:, :-1]).all(axis=1), log_densities, -np.inf)

    def rvs(self, size: int = 1, random_state: Any = None) -> Array:
        """Return `size` draws, each an increasing row. `random_state` is a seed or a numpy generator."""
        return np.sort(self.distribution.rvs((size, self.size), np.random.default_rng(random_state)), axis=1)

    def __repr__(self) -> str:
        return f"ordered {self.distribution!r}"
