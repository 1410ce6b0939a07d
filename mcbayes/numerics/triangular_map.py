"""Triangular transport maps (Parno & Marzouk 2018), which take curved ridges and funnels to a standard normal."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from mcbayes.numerics.arrays import Array, compute_upper_factor, multiply_matrices
from mcbayes.numerics.cancellation import poll_cancellation

MAX_DEGREE = 3  # of a monomial; checkpoints store this many indices for each
MAX_LOG_SCALE = 12.0  # heuristic: conditional scales stay within a factor of 160,000 of the marginal ones


@dataclass(frozen=True)
class TriangularMap:
    """A `Transform` that whitens points, then shifts and scales each coordinate by polynomials in the earlier ones.

    With u = whitening_matrix @ (x[order] - mean), and m the monomials of u, the latent point is
    (u - slopes @ u - shifts @ m) * exp(-log_scales @ m).

    Attributes:
        order: Permutation of the coordinates, earliest first, shape (d,).
        mean: In that order, shape (d,).
        factor: Lower triangular square root of the covariance, in that order, shape (d, d).
        whitening_matrix: The inverse of `factor`.
        clip_bounds: Range to which u is clipped inside monomials, which limits extrapolation, shape (2, d).
        terms: Each monomial's factors as indices into (1, u_0, u_1, ...), sorted by largest index, shape (t, 3).
        slopes: Strictly lower triangular, shape (d, d).
        shifts: Shape (d, t).
        log_scales: Shape (d, t).
    """

    order: Array
    mean: Array
    factor: Array
    whitening_matrix: Array
    clip_bounds: Array
    terms: Array
    slopes: Array
    shifts: Array
    log_scales: Array

    @property
    def axes(self) -> Array:
        """A square root of the covariance, with rows in the points' own order, shape (d, d)."""
        return self.factor[np.argsort(self.order)]

    @property
    def log_volume_slopes(self) -> Array:
        """Absolute change in the summed log scales per standard deviation of each coordinate, shape (d,)."""
        is_linear = (self.terms[:, 0] > 0) & (self.terms[:, 1] == 0)
        columns = self.order[self.terms[is_linear, 0] - 1]
        slopes = np.zeros(len(self.order))
        slopes[columns] = np.abs(self.log_scales[:, is_linear].sum(axis=0))
        return slopes

    def apply_forward(self, points: Array) -> tuple[Array, Array]:
        """Return the latent points (n, d) and the log-Jacobian (n,) for points (n, d)."""
        return self.transform_whitened(self.whiten_points(points))

    def whiten_points(self, points: Array) -> Array:
        """Return the whitened coordinates, shape (d, n), of points (n, d)."""
        return multiply_matrices(self.whitening_matrix, (points[:, self.order] - self.mean).T)

    def compute_monomials(self, whitened: Array) -> Array:
        """Return the monomials, shape (t, n), of whitened coordinates (d, n)."""
        poll_cancellation()
        padded = np.vstack([np.ones(whitened.shape[1]), np.clip(whitened, *self.clip_bounds[:, :, None])])
        return _multiply_rows(padded, self.terms)

    def transform_whitened(self, whitened: Array) -> tuple[Array, Array]:
        """Return the latent points (n, d) for whitened coordinates (d, n), and the whole map's log-Jacobian (n,)."""
        log_jacobian = np.full(whitened.shape[1], np.log(np.abs(np.diag(self.whitening_matrix))).sum())
        if not len(self.terms):
            return whitened.T, log_jacobian
        monomials = self.compute_monomials(whitened)
        log_scale = np.clip(multiply_matrices(self.log_scales, monomials), -MAX_LOG_SCALE, MAX_LOG_SCALE)
        residuals = whitened - multiply_matrices(self.slopes, whitened) - multiply_matrices(self.shifts, monomials)
        latent = residuals * np.exp(-log_scale)
        return latent.T, log_jacobian - log_scale.sum(axis=0)

    def apply_inverse(self, latent: Array) -> Array:
        """Return the points (n, d) that map to latent points (n, d)."""
        whitened = self._recover_whitened(latent) if len(self.terms) else latent.T.copy()
        ordered = multiply_matrices(self.factor, whitened).T + self.mean
        return ordered[:, np.argsort(self.order)]

    def _recover_whitened(self, latent: Array) -> Array:
        """Invert `transform_whitened` by forward substitution."""
        point_count, dimension = latent.shape
        whitened = np.empty((dimension, point_count))
        padded = np.ones((dimension + 1, point_count))
        monomials = np.empty((len(self.terms), point_count))
        term_counts = np.searchsorted(self.terms.max(axis=1), np.arange(dimension), side="right")
        start = 0
        for index, stop in enumerate(term_counts.tolist()):  # the first `stop` terms have only earlier coordinates
            poll_cancellation()
            monomials[start:stop] = _multiply_rows(padded, self.terms[start:stop])
            start = stop
            log_scale = np.clip(self.log_scales[index, :stop] @ monomials[:stop], -MAX_LOG_SCALE, MAX_LOG_SCALE)
            shift = self.slopes[index, :index] @ whitened[:index] + self.shifts[index, :stop] @ monomials[:stop]
            whitened[index] = latent[:, index] * np.exp(log_scale) + shift
            padded[index + 1] = np.clip(whitened[index], *self.clip_bounds[:, index])
        return whitened


def build_affine_map(mean: Array, factor: Array, order: Array | None = None) -> TriangularMap:
    """Return the map that whitens a Gaussian.

    Args:
        mean: Shape (d,).
        factor: The covariance is `factor @ factor.T`. Shape (d, d).
        order: Permutation of the coordinates, shape (d,); the identity by default.
    """
    dimension = len(mean)
    order = np.arange(dimension) if order is None else order
    lower_factor = compute_upper_factor(factor[order].T).T
    return TriangularMap(
        order=order,
        mean=mean[order],
        factor=lower_factor,
        whitening_matrix=solve_triangular(lower_factor, np.eye(dimension), lower=True),
        clip_bounds=np.zeros((2, dimension)),
        terms=np.zeros((0, MAX_DEGREE), int),
        slopes=np.zeros((dimension, dimension)),
        shifts=np.zeros((dimension, 0)),
        log_scales=np.zeros((dimension, 0)),
    )


def _multiply_rows(values: Array, terms: Array) -> Array:
    return values[terms[:, 0]] * values[terms[:, 1]] * values[terms[:, 2]]
