"""A Gaussian approximation of the other coordinates given the hyperparameters, from one quadratic model of F."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from mcbayes.inference.latent.density import LatentDensity
from mcbayes.inference.latent.probes import AxisProbe, probe_axes
from mcbayes.inference.latent.scales import ScaleTable
from mcbayes.numerics.arrays import TINY, Array

# All heuristic.
JITTER = 1e-10  # on a unit diagonal; above the rounding error of a Cholesky factorization
REFERENCE_INFLATION = 1.5  # of the offsets of the hyperparameters from their median
FORWARD_STEP_FACTOR = 0.03  # times a central step, since the truncation error is of first order
MIN_DATA_FRACTION = 1e-4  # of a coordinate's curvature; a smaller share of F is within the error of the differences


@dataclass(frozen=True)
class ConditionalGaussians:
    """n Gaussians in m dimensions, whose covariances are `factors.mT @ factors`.

    Attributes:
        means: Shape (n, m).
        factors: Lower triangular, shape (n, m, m).
    """

    means: Array
    factors: Array

    @property
    def log_determinants(self) -> Array:
        """Of the factors, shape (n,)."""
        return np.log(np.linalg.diagonal(self.factors)).sum(axis=1)

    def unwhiten_residuals(self, residuals: Array) -> Array:
        """Map standard normal `residuals`, shape (n, m), to draws."""
        return self.means + np.vecmat(residuals, self.factors)

    def whiten_values(self, values: Array) -> Array:
        """Invert `unwhiten_residuals`."""
        offsets = (values - self.means)[..., None]
        return linalg.solve_triangular(self.factors.mT, offsets, check_finite=False)[..., 0]


@dataclass(frozen=True)
class QuadraticModel:
    """The approximation F(w) = slopes @ w - w @ precision @ w / 2, for the scaled coordinates w = S y.

    Attributes:
        table: Gives S and P.
        precision: Positive semidefinite, shape (m, m).
        slopes: Shape (m,).
    """

    table: ScaleTable
    precision: Array
    slopes: Array

    def compute_conditionals(self, hyperparameters: Array) -> ConditionalGaussians:
        """Return the Gaussian of y for each of `hyperparameters`, shape (n, k)."""
        log_multipliers, log_precisions = self.table.interpolate_scales(hyperparameters)
        log_diagonals = np.logaddexp(log_precisions, 2 * log_multipliers + np.log(np.diag(self.precision) + TINY))
        weights = np.exp(log_multipliers - log_diagonals / 2)
        matrices = weights[:, :, None] * self.precision * weights[:, None, :]
        indices = np.arange(len(self.slopes))
        matrices[:, indices, indices] = 1 + JITTER
        inverses = np.linalg.cholesky(matrices)
        for inverse in inverses:
            inverse[:] = linalg.lapack.dtrtri(inverse.T, overwrite_c=True)[0].T
        whitened_means = np.matvec(inverses, weights * self.slopes)
        inverses *= np.exp(-log_diagonals / 2)[:, None, :]
        return ConditionalGaussians(np.vecmat(whitened_means, inverses), inverses)


def fit_quadratic_model(
    density: LatentDensity, table: ScaleTable, coordinates: Array, hessian_count: int
) -> QuadraticModel | None:
    """Average the derivatives of F over points of the posterior.

    F does not depend on the hyperparameters, so it is differentiated where they make the prior widest. Then it is known
    also for coefficients that only matter in a tail of the posterior.

    Args:
        density: The posterior.
        table: Its scales.
        coordinates: The points, shape (n, d). Each gradient takes 2 m calls.
        hessian_count: At how many of them to take the Hessian, for m^2 / 2 calls each.

    Returns:
        The model, or None if no point has finite differences.
    """
    hyperparameters, others = table.split_coordinates(coordinates)
    scaled = others * np.exp(table.interpolate_scales(hyperparameters)[0])
    reference = _select_widest_prior(density, table, hyperparameters)
    multipliers, precisions = (np.exp(each[0]) for each in table.interpolate_scales(reference[None]))
    columns = np.flatnonzero(~table.is_hyperparameter)
    points = table.join_coordinates(np.tile(reference, (len(scaled), 1)), scaled / multipliers)
    hessians: list[Array] = []
    locations, gradients, steps = [], [], None
    for index, point in enumerate(points):
        probe = probe_axes(density, point, columns, steps)
        if not probe.is_finite:
            continue
        steps = probe.steps
        locations.append(point[columns])
        gradients.append(probe.slopes + precisions * point[columns])
        if len(hessians) * len(points) <= hessian_count * index:  # evenly spaced
            hessian = _compute_mixed_derivatives(density, point, columns, probe)
            if np.isfinite(hessian).all():
                hessians.append(np.diag(probe.curvatures) - hessian)
    if not hessians:
        return None
    total = np.mean(hessians, axis=0)
    precision = _project_semidefinite(total - np.diag(precisions), precisions)
    slopes = (np.mean(gradients, axis=0) + precision @ np.mean(locations, axis=0)) * (np.diag(precision) > 0)
    return QuadraticModel(table, precision / multipliers / multipliers[:, None], slopes / multipliers)


def _select_widest_prior(density: LatentDensity, table: ScaleTable, hyperparameters: Array) -> Array:
    """Return the hyperparameters, shape (k,), that give S y the widest prior, around the range of `hyperparameters`."""
    center = np.median(hyperparameters, axis=0)
    candidates = np.vstack([hyperparameters, center + REFERENCE_INFLATION * (hyperparameters - center)])
    values = density.compute_log_target(table.join_coordinates(candidates, table.split_coordinates(table.origin)[1]))
    return candidates[np.where(np.isfinite(values), table.compute_log_volumes(candidates), -np.inf).argmax()]


def _compute_mixed_derivatives(density: LatentDensity, point: Array, columns: Array, probe: AxisProbe) -> Array:
    """Return the off-diagonal Hessian of the log-density, shape (m, m), by forward differences."""
    steps = FORWARD_STEP_FACTOR * probe.steps
    offsets = steps[:, None] * np.eye(len(point))[columns]
    gains = density.compute_log_target(point + offsets) - probe.value
    first, second = np.triu_indices(len(columns), 1)
    values = density.compute_log_target(point + offsets[first] + offsets[second])
    derivatives = np.zeros((len(columns), len(columns)))
    derivatives[first, second] = (values - probe.value) - gains[first] - gains[second]
    return (derivatives + derivatives.T) / steps / steps[:, None]


def _project_semidefinite(precision: Array, prior_precisions: Array) -> Array:
    """Make the eigenvalues of `precision` nonnegative, and drop the coordinates in which the prior dominates."""
    diagonal = np.abs(np.diag(precision))
    is_informed = diagonal > MIN_DATA_FRACTION * prior_precisions
    scales = np.sqrt(diagonal + prior_precisions + TINY)
    eigenvalues, eigenvectors = np.linalg.eigh(precision / scales / scales[:, None])
    factor = (scales * is_informed)[:, None] * eigenvectors * np.sqrt(np.abs(eigenvalues))
    return factor @ factor.T
