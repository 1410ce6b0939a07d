"""Validated, factorized covariance matrices, and the multivariate normal distribution of correlated data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import linalg

from mcbayes.likelihoods.batching import multiply_rows
from mcbayes.numerics.arrays import Array
from mcbayes.validation.data import require_elements, validate_array

BLOCK_ELEMENTS = 2**15  # heuristic: matrix elements that fit in the CPU cache
SYMMETRY_TOLERANCE = 1e-5  # on correlations; published matrices are rounded to a few digits
SQUARED_SYMMETRY_TOLERANCE = 1e-10
MIN_PIVOT_PER_DATUM = 4e-16  # about twice the machine epsilon: the rounding error of a squared Cholesky pivot


class CovarianceFactor(Protocol):
    """A covariance C = L Lᵀ, per parameter set or shared. Vectors are rows, shape (n or 1, data)."""

    @property
    def log_determinant(self) -> Array:
        """log det C, shape (n or 1,)."""

    @property
    def variances(self) -> Array:
        """The diagonal of C, shape (n or 1, data)."""

    @property
    def inverse(self) -> Array:
        """L⁻¹, of shape (n or 1, data, data)."""

    def whiten(self, rows: Array) -> Array:
        """Return L⁻¹ r for each row r."""

    def unwhiten(self, rows: Array) -> Array:
        """Return L z for each row z."""

    def apply_precision(self, rows: Array) -> tuple[Array, Array]:
        """Return C⁻¹ r for each row r, and the diagonal of C⁻¹."""


class ConstantCovariance:
    """A constant covariance `matrix` and its lower `cholesky` factor.

    Args:
        name: The argument's name in error messages.
        matrix: The covariance, shape (size, size).
        size: The number of data, including those that are not `kept`.
        unit: The unit to which `matrix` is converted.
        kept: The mask of the data to retain; by default, all.

    Raises:
        ValueError: If `matrix` has the wrong shape, or is not symmetric and positive definite.
    """

    def __init__(self, name: str, matrix: Any, size: int, unit: Any = None, kept: Array | None = None) -> None:
        kept = np.ones(size, bool) if kept is None else kept
        full_matrix = validate_array(name, matrix, unit, ignored=None if kept.all() else ~np.outer(kept, kept))
        if full_matrix.shape != (size, size):
            raise ValueError(f"{name} must have shape {(size, size)} for {size} data, got {full_matrix.shape}.")
        require_elements(name, full_matrix, (full_matrix > 0) | ~np.diag(kept), "positive, as it is a variance")
        sd = np.sqrt(np.where(kept, np.diag(full_matrix), 1))
        correlation = full_matrix / sd / sd[:, None]
        is_symmetric = np.abs(correlation - correlation.T) < SYMMETRY_TOLERANCE
        require_elements(
            name, full_matrix, is_symmetric, "equal to the transposed element, as a covariance is symmetric"
        )
        self.matrix, correlation, sd = full_matrix[np.ix_(kept, kept)], correlation[np.ix_(kept, kept)], sd[kept]
        correlation_factor, failed_order = linalg.lapack.dpotrf((correlation + correlation.T) / 2, lower=True)
        singular_indices = (
            [failed_order - 1]
            if failed_order
            else np.flatnonzero(np.diag(correlation_factor) ** 2 < MIN_PIVOT_PER_DATUM * size)
        )
        if len(singular_indices):
            raise ValueError(
                f"{name} is not positive definite: it fails at index {np.flatnonzero(kept)[singular_indices[0]]}. "
                "Check for a repeated datum, a correlation of 1 or more, or errors missing from the diagonal."
            )
        self.cholesky = sd[:, None] * correlation_factor
        self.inverse = np.ascontiguousarray(linalg.solve_triangular(correlation_factor, np.diag(1 / sd), lower=True))[
            None
        ]
        self.log_determinant = 2 * np.log(np.diag(self.cholesky)).sum(keepdims=True)
        self.variances = np.diag(self.matrix)[None]

    def whiten(self, rows: Array) -> Array:
        # Process the triangular matrix in blocks that stay in the CPU cache.
        size, result = rows.shape[1], np.empty(rows.shape)
        block_size = max(1, BLOCK_ELEMENTS // max(size, 1))
        for start in range(0, size, block_size):
            end = start + block_size
            result[:, start:end] = multiply_rows(self.inverse[0, start:end, :end], rows[:, :end])
        return result

    def unwhiten(self, rows: Array) -> Array:
        return rows @ self.cholesky.T

    def apply_precision(self, rows: Array) -> tuple[Array, Array]:
        return rows @ self.inverse[0].T @ self.inverse[0], self._precision_diagonal

    @cached_property
    def _precision_diagonal(self) -> Array:
        return (self.inverse**2).sum(axis=1)

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        eigenvectors, singular_values, _ = linalg.svd(self.cholesky)
        return np.ascontiguousarray(eigenvectors.T), singular_values**2

    def with_scatter(self, scatter: Array) -> ScatterCovariance:
        """Return the factor of this covariance plus `scatter`² I, for `scatter` of shape (n or 1, 1)."""
        if scatter.shape[1] != 1:
            raise ValueError("With cov, scatter must be one value for all the data. Otherwise make cov a function.")
        eigenvectors, eigenvalues = self._spectrum
        return ScatterCovariance(eigenvectors, np.sqrt(eigenvalues + scatter**2), self.variances + scatter**2)


@dataclass(frozen=True)
class ScatterCovariance:
    """A known covariance plus a multiple of the identity, which changes only its eigenvalues."""

    eigenvectors: Array  # as rows
    principal_sds: Array
    variances: Array

    @property
    def log_determinant(self) -> Array:
        return 2 * np.log(self.principal_sds).sum(axis=1)

    @property
    def inverse(self) -> Array:
        return self.eigenvectors / self.principal_sds[..., None]

    def whiten(self, rows: Array) -> Array:
        return multiply_rows(self.eigenvectors, rows) / self.principal_sds

    def unwhiten(self, rows: Array) -> Array:
        return (rows * self.principal_sds) @ self.eigenvectors

    def apply_precision(self, rows: Array) -> tuple[Array, Array]:
        return (
            rows @ self.eigenvectors.T / self.principal_sds**2
        ) @ self.eigenvectors, self.principal_sds**-2 @ self.eigenvectors**2


@dataclass(frozen=True)
class BatchedCovariance:
    """One Cholesky factor per parameter set. `log_determinant` is inf if the matrix is not positive definite."""

    cholesky: Array
    log_determinant: Array
    variances: Array

    @cached_property
    def inverse(self) -> Array:
        return np.array([linalg.lapack.dtrtri(root, lower=True)[0] for root in self.cholesky])

    def whiten(self, rows: Array) -> Array:
        n = max(len(rows), len(self.cholesky))
        pairs = ((self.cholesky[i % len(self.cholesky)], rows[i % len(rows)]) for i in range(n))
        return np.array([linalg.solve_triangular(root, row, lower=True, check_finite=False) for root, row in pairs])

    def unwhiten(self, rows: Array) -> Array:
        return multiply_rows(self.cholesky, rows)

    def apply_precision(self, rows: Array) -> tuple[Array, Array]:
        return multiply_rows(self.inverse.mT, self.whiten(rows)), (self.inverse**2).sum(axis=1)

    def solve(self, rows: Array) -> Array:
        """Return C⁻¹ r for each row r."""
        return linalg.cho_solve((self.cholesky, True), rows[..., None], check_finite=False)[..., 0]

    def multiply(self, rows: Array) -> Array:
        """Return C r for each row r."""
        return self.unwhiten(multiply_rows(self.cholesky.mT, rows))


def require_symmetric(label: str, matrices: Array) -> None:
    """Raise ValueError unless the `matrices` (..., data, data) from the function `label` are symmetric."""
    variances = np.diagonal(matrices, axis1=-2, axis2=-1)
    tolerances = SQUARED_SYMMETRY_TOLERANCE * np.abs(variances[..., None, :] * variances[..., None])
    if np.any((matrices - matrices.mT) ** 2 > tolerances):
        raise ValueError(f"{label} returned a matrix that is not symmetric. Return the full covariance matrix.")


def factorize_covariances(matrices: Array, scatter: Array | None) -> BatchedCovariance:
    """Factorize `matrices` + `scatter`² I, shape (n, data, data).

    Raises:
        ValueError: If a matrix is not symmetric.
    """
    if scatter is not None:
        matrices = matrices + scatter[..., None] ** 2 * np.eye(matrices.shape[-1])
    require_symmetric("cov", matrices)
    return factorize_symmetric_matrices(matrices)


def factorize_symmetric_matrices(matrices: Array) -> BatchedCovariance:
    """Factorize `matrices`, shape (n, data, data), from their lower triangles."""
    cholesky_factors, log_determinants = np.empty(matrices.shape), np.empty(len(matrices))
    for index, matrix in enumerate(matrices):
        cholesky, failed_order = linalg.lapack.dpotrf(matrix, lower=True)
        cholesky_factors[index] = np.eye(len(matrix)) if failed_order else cholesky
        log_determinants[index] = np.inf if failed_order else 2 * np.log(np.diag(cholesky)).sum()
    log_determinants[np.isnan(matrices).any(axis=(1, 2))] = np.nan
    return BatchedCovariance(cholesky_factors, log_determinants, np.diagonal(matrices, axis1=1, axis2=2))


@dataclass(frozen=True)
class CorrelatedNormal:
    """A multivariate normal for each parameter set."""

    location: Array
    factor: CovarianceFactor
    impossible: Array

    def compute_joint_logpdf(self, x: Array) -> tuple[Array, Array]:
        """Return the joint log-density of the data `x`, shape (n,), and their whitened residuals, shape (n, data)."""
        residuals = self.factor.whiten(x - self.location)
        total = -0.5 * ((residuals**2).sum(axis=1) + self.factor.log_determinant + x.size * np.log(2 * np.pi))
        return np.where(self._is_invalid[:, 0] | np.isinf(self.location).any(axis=1), -np.inf, total), residuals

    def logpdf(self, x: Array) -> Array:
        """Return the log-density of each datum given the others, which is normal with variance 1 / (C⁻¹)ᵢᵢ."""
        weighted_residuals, diagonal = self.factor.apply_precision(x - self.location)
        return np.where(
            self._is_invalid, -np.inf, 0.5 * (np.log(diagonal / (2 * np.pi)) - weighted_residuals**2 / diagonal)
        )

    def draw(self, shape: tuple[int, int], rng: np.random.Generator) -> Array:
        return np.where(self._is_invalid, np.nan, self.location + self.factor.unwhiten(rng.standard_normal(shape)))

    def mean(self) -> Array:
        return self.location

    def std(self) -> Array:
        return np.sqrt(self.factor.variances)

    def whiten(
        self, mean_derivative: Array, cov_derivative: Array | None, diagonal_derivative: Array | None
    ) -> list[Array]:
        """Return arrays whose squares sum to the Fisher information δμᵀ C⁻¹ δμ + ½ tr (C⁻¹ δC)²."""
        size = self.factor.variances.shape[1]
        blocks = [self.factor.whiten(mean_derivative + np.zeros(size))]
        if isinstance(self.factor, ScatterCovariance):
            blocks.append(diagonal_derivative / self.factor.principal_sds**2 / np.sqrt(2))
        elif cov_derivative is not None:
            total_derivative = cov_derivative + np.zeros((1, size, size))
            if diagonal_derivative is not None:
                total_derivative = total_derivative + diagonal_derivative[..., None] * np.eye(size)
            whitened = self.factor.inverse @ total_derivative @ self.factor.inverse.mT
            blocks.append(whitened.reshape(len(whitened), -1) / np.sqrt(2))
        return [np.where(self._is_invalid, np.nan, block) for block in blocks]

    @property
    def _is_invalid(self) -> Array:
        return (self.impossible.any(axis=1) | (self.factor.log_determinant == np.inf))[:, None]
