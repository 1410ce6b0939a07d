"""Multivariate conjugate families. Points have shape (n, k)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from mcbayes.distributions.scipy_adapter import inverse_chi
from mcbayes.numerics.arrays import Array, compute_upper_factor

MIN_GAMMA_DRAW = 1e-100  # draws with a small shape underflow to 0; this keeps their inverse finite


def build_scale_distribution(shape: float, scale: float, power: int) -> Any:
    """Return the distribution of a variance (`power` 1) or standard deviation (2), for an inverse gamma variance."""
    return stats.invgamma(shape, scale=scale) if power == 1 else inverse_chi(shape, -2, scale=np.sqrt(scale))


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A multivariate normal, parameterized so that it is accurate for any ratio of scales.

    Attributes:
        mean: Shape (k,).
        precision_factor: The upper triangular R for which `R.T @ R` is the precision, shape (k, k).
    """

    mean: Array
    precision_factor: Array

    @cached_property
    def covariance_factor(self) -> Array:
        """The upper triangular F for which `F @ F.T` is the covariance, shape (k, k)."""
        return linalg.solve_triangular(self.precision_factor, np.eye(len(self.mean)))

    @cached_property
    def standard_deviations(self) -> Array:
        """Marginal standard deviations, shape (k,)."""
        return np.linalg.norm(self.covariance_factor, axis=1)

    def get_marginal(self, index: int) -> Any:
        """Return the frozen scipy distribution of column `index`."""
        return stats.norm(self.mean[index], self.standard_deviations[index])

    def marginalize(self, indices: list[int]) -> Gaussian:
        """Return the distribution of the columns `indices`."""
        # With those columns last, the lower right block of the triangular factor is their marginal one.
        others = np.delete(np.arange(len(self.mean)), indices)
        factor = compute_upper_factor(self.precision_factor[:, [*others, *indices]])
        return Gaussian(self.mean[indices], factor[len(others) :, len(others) :])

    def compute_correlation(self) -> Array:
        """Return the correlation matrix, shape (k, k)."""
        factor = self.covariance_factor / self.standard_deviations[:, None]
        return factor @ factor.T

    def compute_mode(self) -> Array:
        """Return the point of highest density, shape (k,)."""
        return self.mean

    def logpdf(self, points: Array, variance: Array | float = 1.0) -> Array:
        """Return the log-density (n,), with the covariance multiplied by `variance`, a scalar or shape (n,)."""
        whitened = (points - self.mean) @ self.precision_factor.T
        squared_distances = np.sum(whitened**2, axis=1)
        log_determinant = np.sum(np.log(np.abs(np.diag(self.precision_factor))))
        return log_determinant - 0.5 * (squared_distances / variance + len(self.mean) * np.log(2 * np.pi * variance))

    def rvs(self, size: int, random_state: np.random.Generator, variance: Array | float = 1.0) -> Array:
        """Return draws (size, k), with the covariance multiplied by `variance`, a scalar or shape (size,)."""
        offsets = random_state.standard_normal((size, len(self.mean))) @ self.covariance_factor.T
        return self.mean + offsets * np.sqrt(variance).reshape(-1, 1)


@dataclass(frozen=True, eq=False)
class GaussianInverseGamma:
    """An inverse gamma variance, and normal coefficients whose covariance is proportional to it.

    Attributes:
        coefficients: The distribution of all columns but the last, given a variance of 1.
        shape: Shape parameter of the inverse gamma distribution.
        scale: Its scale parameter.
        power: 1 if the last column is the variance, and 2 if it is the standard deviation.
    """

    coefficients: Gaussian
    shape: float
    scale: float
    power: int

    @cached_property
    def scale_distribution(self) -> Any:
        """The frozen scipy distribution of the last column."""
        return build_scale_distribution(self.shape, self.scale, self.power)

    def get_marginal(self, index: int) -> Any:
        """Return the frozen scipy distribution of column `index`."""
        if index == len(self.coefficients.mean):
            return self.scale_distribution
        student_scale = self.coefficients.standard_deviations[index] * np.sqrt(self.scale / self.shape)
        return stats.t(2 * self.shape, self.coefficients.mean[index], student_scale)

    def marginalize(self, indices: list[int]) -> GaussianInverseGamma | StudentT:
        """Return the distribution of two or more ascending columns."""
        if indices[-1] == len(self.coefficients.mean):
            return replace(self, coefficients=self.coefficients.marginalize(indices[:-1]))
        return StudentT(replace(self, coefficients=self.coefficients.marginalize(indices)))

    def compute_correlation(self) -> Array:
        """Return the correlation matrix, shape (k, k). By symmetry, the scale is uncorrelated with the coefficients."""
        return linalg.block_diag(self.coefficients.compute_correlation(), 1)

    def compute_mode(self) -> Array:
        """Return the point of highest density, shape (k,)."""
        variance = self.scale / (self.shape + 1 / self.power + len(self.coefficients.mean) / 2)
        return np.r_[self.coefficients.mean, variance ** (1 / self.power)]

    def logpdf(self, points: Array) -> Array:
        """Return the log-density, shape (n,)."""
        is_valid = points[:, -1] > 0
        scales = np.where(is_valid, points[:, -1], 1.0)
        log_conditional = self.coefficients.logpdf(points[:, :-1], scales**self.power)
        return np.where(is_valid, self.scale_distribution.logpdf(scales) + log_conditional, -np.inf)

    def rvs(self, size: int, random_state: np.random.Generator) -> Array:
        """Return draws, shape (size, k)."""
        variances = self.scale / np.maximum(random_state.gamma(self.shape, size=size), MIN_GAMMA_DRAW)
        coefficients = self.coefficients.rvs(size, random_state, variances)
        return np.c_[coefficients, variances ** (1 / self.power)]


@dataclass(frozen=True, eq=False)
class StudentT:
    """The multivariate t distribution of the coefficients of `joint`, with its variance integrated out."""

    joint: GaussianInverseGamma

    def logpdf(self, points: Array) -> Array:
        """Return the log-density, shape (n,)."""
        coefficients, shape, scale = self.joint.coefficients, self.joint.shape, self.joint.scale
        half_dimension = len(coefficients.mean) / 2
        squared_distances = np.sum(((points - coefficients.mean) @ coefficients.precision_factor.T) ** 2, axis=1)
        log_gamma_ratio = special.gammaln(shape + half_dimension) - special.gammaln(shape)
        log_peak = coefficients.logpdf(coefficients.mean[None], scale) + log_gamma_ratio
        return log_peak - (shape + half_dimension) * np.log1p(squared_distances / (2 * scale))

    def rvs(self, size: int, random_state: np.random.Generator) -> Array:
        """Return draws, shape (size, k)."""
        return self.joint.rvs(size, random_state)[:, :-1]


@dataclass(frozen=True, eq=False)
class DirichletMarginal:
    """All proportions of `joint` but the last, so that their sum is below 1."""

    joint: Dirichlet

    @np.errstate(invalid="ignore")
    def logpdf(self, points: Array) -> Array:
        """Return the log-density, shape (n,)."""
        remainders = 1 - points.sum(axis=1)
        return np.where(remainders >= 0, self.joint.logpdf(np.c_[points, remainders]), -np.inf)

    def rvs(self, size: int, random_state: np.random.Generator) -> Array:
        """Return draws, shape (size, k)."""
        return self.joint.rvs(size, random_state)[:, :-1]


@dataclass(frozen=True, eq=False)
class Dirichlet:
    """Proportions that sum to 1. Points contain all k of them; the density is that of the first k - 1.

    Attributes:
        alpha: Concentrations, shape (k,).
    """

    alpha: Array

    @property
    def log_normalizer(self) -> float:
        """Log of the multivariate beta function of `alpha`."""
        return float(special.gammaln(self.alpha).sum() - special.gammaln(self.alpha.sum()))

    def get_marginal(self, index: int) -> Any:
        """Return the frozen scipy distribution of column `index`."""
        return stats.beta(self.alpha[index], np.delete(self.alpha, index).sum())

    def marginalize(self, indices: list[int]) -> Dirichlet | DirichletMarginal:
        """Return the distribution of the columns `indices`."""
        if len(indices) == len(self.alpha):
            return Dirichlet(self.alpha[indices])
        return DirichletMarginal(Dirichlet(np.append(self.alpha[indices], np.delete(self.alpha, indices).sum())))

    def compute_correlation(self) -> Array:
        """Return the correlation matrix, shape (k, k)."""
        root_odds = np.sqrt(self.alpha / (self.alpha.sum() - self.alpha))
        return np.where(np.eye(len(self.alpha), dtype=bool), 1.0, -np.outer(root_odds, root_odds))

    def compute_mode(self) -> Array:
        """Return the mode, shape (k,). For an alpha below 1, it is the mode within the face at that pole."""
        exponents = np.maximum(self.alpha - 1, 0)
        if not exponents.any():
            exponents = np.where(self.alpha == self.alpha.max(), 1.0, 0.0)
        return exponents / exponents.sum()

    def logpdf(self, points: Array) -> Array:
        """Return the log-density, shape (n,)."""
        return special.xlogy(self.alpha - 1, points).sum(axis=1) - self.log_normalizer

    def rvs(self, size: int, random_state: np.random.Generator) -> Array:
        """Return draws, shape (size, k)."""
        return random_state.dirichlet(self.alpha, size)
