"""The preconditioner of the gradient kernel, and its estimation from draws and their gradients.

The estimate minimizes the Fisher divergence from a Gaussian, as in nutpie: its covariance C
solves C cov(gradients) C = cov(draws). For a Gaussian posterior, any d + 1 points give the exact answer.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mcbayes.numerics.arrays import TINY, Array
from mcbayes.numerics.cancellation import poll_cancellation

MIN_RELATIVE_EIGENVALUE = 1e-14  # near the resolution of a float64 eigendecomposition
# The rest are heuristic.
MAX_DENSE_DIMENSION = 1000  # an eigendecomposition then takes about 0.3 s
SUBSPACE_ROW_COUNT = 512  # above that dimension: the draws whose span, with their gradients', is searched
MAX_RANK = 64  # above that dimension
RIDGE_WEIGHT = 0.1  # of the identity, when there are no more draws than dimensions
MIN_STRETCHES = (1, 1.2, 1.5, 2, 4, np.inf)  # candidate thresholds, below which a direction counts as noise
MAX_SCALE_FACTOR = 1e3  # per fit


@dataclass(frozen=True)
class Metric:
    """A covariance A A^T, with A = diag(scales) (I + basis diag(stretches - 1) basis^T). Vectors are rows.

    Attributes:
        scales: Shape (d,).
        basis: Orthonormal columns, shape (d, rank).
        stretches: Shape (rank,).
    """

    scales: Array
    basis: Array
    stretches: Array

    @classmethod
    def from_scales(cls, scales: Array) -> Self:
        """Return the diagonal metric with these standard deviations."""
        return cls(scales, np.empty((len(scales), 0)), np.empty(0))

    @classmethod
    def from_factor(cls, factor: Array) -> Self:
        """Return the metric of the covariance `factor.T @ factor`, for `factor` of shape (d, d)."""
        scales = np.linalg.norm(factor, axis=0)
        variances, basis = decompose_symmetric((factor / scales).T @ (factor / scales))
        return cls(scales, basis, np.sqrt(variances))

    @property
    def log_determinant(self) -> float:
        """Of the factor A."""
        return float(np.log(self.scales).sum() + np.log(self.stretches).sum())

    @property
    def variances(self) -> Array:
        """The diagonal of the covariance, shape (d,)."""
        return self.scales**2 * np.maximum(1 + self.basis**2 @ (self.stretches**2 - 1), MIN_RELATIVE_EIGENVALUE)

    def multiply_scales(self, factor: float | Array) -> Self:
        return replace(self, scales=self.scales * factor)

    def unwhiten_offsets(self, whitened: Array) -> Array:
        """Multiply by A."""
        return self.scales * self._stretch_vectors(whitened, 1)

    def whiten_offsets(self, offsets: Array) -> Array:
        """Multiply by the inverse of A."""
        return self._stretch_vectors(offsets / self.scales, -1)

    def whiten_gradients(self, gradients: Array) -> Array:
        """Multiply by the transpose of A."""
        return self._stretch_vectors(gradients * self.scales, 1)

    def apply_covariance(self, gradients: Array) -> Array:
        """Multiply by A A^T."""
        return self.scales * self._stretch_vectors(gradients * self.scales, 2)

    def compute_log_density(self, offsets: Array) -> Array:
        """Return the log-density, shape (n,), of the centered Gaussian with this covariance."""
        terms = self.whiten_offsets(offsets) ** 2 + np.log(2 * np.pi)
        return -terms.sum(axis=1) / 2 - self.log_determinant

    def _stretch_vectors(self, vectors: Array, power: int) -> Array:
        return vectors + (vectors @ self.basis * (self.stretches**power - 1)) @ self.basis.T


def decompose_symmetric(matrix: Array) -> tuple[Array, Array]:
    """Return the absolute eigenvalues, bounded away from 0, and the eigenvectors of a symmetric matrix."""
    poll_cancellation()
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    magnitudes = np.abs(eigenvalues)
    return np.maximum(magnitudes, MIN_RELATIVE_EIGENVALUE * magnitudes.max() + TINY), eigenvectors


def compute_misfit(metric: Metric, offsets: Array, gradients: Array) -> float:
    """Return 1 plus half the Fisher divergence per dimension, at the best overall scale of `metric`."""
    return float(
        np.sqrt(np.mean(metric.whiten_offsets(offsets) ** 2) * np.mean(metric.whiten_gradients(gradients) ** 2))
    )


def fit_metric(previous: Metric, offsets: Array, gradients: Array) -> tuple[Metric, float]:
    """Choose by cross-validation among `previous`, corrections of it, and corrections of a diagonal metric.

    Args:
        previous: The current metric.
        offsets: Centered draws, shape (n, d). Its two halves are independent.
        gradients: Their centered gradients, shape (n, d).

    Returns:
        The metric, and its misfit on held-out draws divided by that of `previous`.
    """
    dimension, half = offsets.shape[1], len(offsets) // 2
    bases = [Metric.from_scales(np.sqrt(previous.variances))]
    if len(previous.stretches) and dimension <= MAX_DENSE_DIMENSION:
        bases.append(previous)
    previous_misfit = compute_misfit(previous, offsets[half:], gradients[half:])
    best_misfit, best_choice = previous_misfit, None
    for base in bases:
        whitened = base.whiten_offsets(offsets), base.whiten_gradients(gradients)
        correction = _fit_correction(whitened[0][:half], whitened[1][:half])
        for min_stretch in MIN_STRETCHES:
            misfit = compute_misfit(_truncate_metric(correction, min_stretch), whitened[0][half:], whitened[1][half:])
            if misfit < best_misfit:
                best_misfit, best_choice = misfit, (base, whitened, min_stretch)
    if best_choice is None:
        return previous, 1.0
    base, whitened, min_stretch = best_choice
    correction = _truncate_metric(_fit_correction(*whitened), min_stretch)
    if base is previous:
        metric = Metric.from_factor(base.unwhiten_offsets(correction.unwhiten_offsets(np.eye(dimension))))
    else:
        metric = correction.multiply_scales(base.scales)
    return metric, best_misfit / previous_misfit


def _fit_correction(offsets: Array, gradients: Array) -> Metric:
    """Fit the diagonal, then the remaining correlations, to draws that are already roughly whitened."""
    row_count, dimension = offsets.shape
    scales = ((np.mean(offsets**2, axis=0) + TINY) / (np.mean(gradients**2, axis=0) + TINY)) ** 0.25
    scales = np.clip(scales, 1 / MAX_SCALE_FACTOR, MAX_SCALE_FACTOR)
    offsets, gradients = offsets / scales, gradients * scales
    subspace = None
    if dimension > MAX_DENSE_DIMENSION:
        subspace, _ = np.linalg.qr(np.hstack([_find_principal_axes(offsets), _find_principal_axes(gradients)]))
        offsets, gradients = offsets @ subspace, gradients @ subspace
    size = offsets.shape[1]
    ridge = RIDGE_WEIGHT * min(1, size / row_count) * np.sqrt(np.mean(offsets**2) * np.mean(gradients**2) + TINY)
    draw_covariance, gradient_covariance = (
        each.T @ each / row_count + ridge * np.eye(size) for each in (offsets, gradients)
    )
    eigenvalues, eigenvectors = decompose_symmetric(gradient_covariance)
    root, inverse_root = eigenvectors * np.sqrt(eigenvalues), eigenvectors / np.sqrt(eigenvalues)
    eigenvalues, eigenvectors = decompose_symmetric(root.T @ draw_covariance @ root)
    factor = inverse_root @ eigenvectors * eigenvalues**0.25
    variances, basis = decompose_symmetric(factor @ factor.T)
    return Metric(scales, basis if subspace is None else subspace @ basis, np.sqrt(variances))


def _find_principal_axes(vectors: Array) -> Array:
    """Return up to MAX_RANK unnormalized leading principal axes of a subsample of `vectors`, shape (d, rank)."""
    vectors = vectors[:: 1 + len(vectors) // SUBSPACE_ROW_COUNT]
    _, eigenvectors = decompose_symmetric(vectors @ vectors.T)
    return vectors.T @ eigenvectors[:, -MAX_RANK:]


def _truncate_metric(metric: Metric, min_stretch: float) -> Metric:
    is_kept = np.maximum(metric.stretches, 1 / metric.stretches) >= min_stretch
    return Metric(metric.scales, metric.basis[:, is_kept], metric.stretches[is_kept])
