"""Invertible maps between the values of a level and residuals that are standard normal under a Gaussian."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from mcbayes.inference.blocked.levels import Level
from mcbayes.numerics.arrays import Array


@dataclass(frozen=True)
class ResidualMap:
    """The map u = center + scale * residual, in unbounded coordinates u. The arrays broadcast to (n, columns)."""

    center: Array
    scale: Array
    log_scale: Array

    def compute_residuals(self, level: Level, points: Array) -> tuple[Array, Array]:
        """Return the residuals of `level` at `points`, shape (n, columns), and each log |dx/d residual|."""
        coordinates, log_jacobian = level.unconstrain_values(points[:, level.columns])
        return (coordinates - self.center) / self.scale, self._add_log_scale(log_jacobian, coordinates)

    def compute_values(self, level: Level, residuals: Array) -> tuple[Array, Array]:
        """Invert `compute_residuals`, with the same log-Jacobian."""
        values, log_jacobian = level.constrain_coordinates(self.center + self.scale * residuals)
        return values, self._add_log_scale(log_jacobian, values)

    def replace_where(self, mask: Array, other: Self) -> Self:
        """Return the map with the entries of `other` in `mask`."""
        return type(self)(*(np.where(mask, new, vars(self)[name]) for name, new in vars(other).items()))

    def _add_log_scale(self, log_jacobian: Array | float, values: Array) -> Array:
        return self.log_scale + log_jacobian if np.ndim(log_jacobian) else np.broadcast_to(self.log_scale, values.shape)


IDENTITY = ResidualMap(np.zeros(1), np.ones(1), np.zeros(1))


@dataclass(frozen=True)
class TruncatedMap(ResidualMap):
    """The normal scores of the values under a truncated Gaussian. It works in the smaller tail, to keep precision.

    Attributes:
        low: The lower end of the support.
        high: The upper end.
        log_mass_below: Of the Gaussian, below `low`.
        log_mass_above: Above `high`.
        log_mass: Between them.
    """

    low: Array
    high: Array
    log_mass_below: Array
    log_mass_above: Array
    log_mass: Array

    @classmethod
    def from_support(cls, center: Array, scale: Array, low: Array, high: Array) -> Self:
        """Return the map of N(`center`, `scale`^2) between `low` and `high`."""
        lower_score, upper_score = (low - center) / scale, (center - high) / scale
        below, above = special.log_ndtr(lower_score), special.log_ndtr(upper_score)
        log_mass = _subtract_logs(special.log_ndtr(-np.maximum(lower_score, upper_score)), np.minimum(below, above))
        return cls(center, scale, np.log(scale), low, high, below, above, log_mass)

    def compute_residuals(self, level: Level, points: Array) -> tuple[Array, Array]:
        scores = (points[:, level.columns] - self.center) / self.scale
        log_mass_outside = np.where(scores < 0, self.log_mass_below, self.log_mass_above)
        log_tail = _subtract_logs(special.log_ndtr(-np.abs(scores)), log_mass_outside) - self.log_mass
        residuals = special.ndtri_exp(log_tail) * np.where(scores < 0, 1, -1)
        return residuals, self._compute_log_jacobian(scores, residuals)

    def compute_values(self, level: Level, residuals: Array) -> tuple[Array, Array]:
        center_level = (0.5 - np.exp(self.log_mass_below)) / np.exp(self.log_mass)
        signs = np.where(residuals < special.ndtri(center_level.clip(0, 1)), 1, -1)
        log_mass_outside = np.where(signs > 0, self.log_mass_below, self.log_mass_above)
        log_tail = np.logaddexp(log_mass_outside, special.log_ndtr(signs * residuals) + self.log_mass)
        scores = signs * special.ndtri_exp(log_tail)
        values = self.center + self.scale * scores
        is_inside = (values > self.low) & (values < self.high)
        log_jacobian = self._compute_log_jacobian(scores, residuals)
        return np.where(is_inside, values, np.nan), np.where(is_inside, log_jacobian, np.nan)

    def _compute_log_jacobian(self, scores: Array, residuals: Array) -> Array:
        return np.asarray(self.log_scale + self.log_mass + (scores**2 - residuals**2) / 2)


def _subtract_logs(larger: Array, smaller: Array) -> Array:
    """Return log(exp(`larger`) - exp(`smaller`))."""
    return np.asarray(larger + np.log1p(-np.exp(smaller - larger)))
