"""An additive correction to a fitted log-density, regressed on the known log-posterior of the draws.

Those values have no sampling noise, so the result is far more accurate than a fit to the draws' positions alone. Unlike
the sampler's surrogate, it weights the tails like the mode, because later data can favor them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from mcbayes.distributions.fitted_density import FittedDensity
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.regression import RidgeRegression, compute_quadratic_features

# The tuning values are heuristic.
MAX_FEATURE_COUNT = 2400
MAX_FEATURES_PER_POINT = 2 / 3
MAX_KERNEL_COUNT = 200
KERNELS_PER_SQUARED_DIMENSION = 20
KERNEL_BUDGET_DIVISOR = 4  # kernels take at most a quarter of the spare features
OUTER_KERNEL_STRIDE = 4  # half of the kernels lie on every fourth of the outermost draws
KERNEL_SHAPE = 0.25  # squared length of the multiquadric, per dimension
UNIVARIATE_BASIS_SIZE = 14  # Gaussian basis functions per parameter
BASIS_WIDTH = 1.5  # in grid spacings
MIN_SCALE = 1e-9  # of a basis function or a feature
EXTRAPOLATION_FRACTION = 0.25  # the regression extends this far beyond the draws, relative to their extent
VALIDATION_DIVISOR = 6  # a sixth of the draws selects the penalty
RIDGE_PENALTIES = (1e-9, 1e-7, 1e-5, 1e-3)  # per draw
COEFFICIENT_DRAW_COUNT = 8
MIN_CORRECTION = -12.0
MAX_ANCHOR_COUNT = 64
DRAWS_PER_ANCHOR = 20
ANCHOR_MARGIN = 0.5  # the correction can exceed that of a nearby anchor by this much
CHUNK_SIZE = 512


@dataclass(frozen=True, eq=False)
class CorrectionBasis:
    """Regression features. They are constant far from the draws, which preserves the density's heavy tails.

    Attributes:
        density: The density to correct.
        extent: The range of the features in elementwise-transformed coordinates, shape (2, d).
        radius: Their range in latent coordinates.
        kernel_centers: Latent points, shape (m, d).
        basis_grid: Centers of the univariate basis functions on an arcsinh scale, shape (k, d); k can be 0.
    """

    density: FittedDensity
    extent: Array
    radius: float
    kernel_centers: Array
    basis_grid: Array

    @np.errstate(all="ignore")
    def compute_features(self, points: Array) -> Array:
        """Return shape (features, n): a quadratic, the density's terms, univariate bases and multiquadric kernels."""
        transform, triangular_map = self.density.elementwise_transform, self.density.triangular_map
        latent = self.density.transform_points(points).latent
        latent *= np.minimum(1, self.radius / np.linalg.norm(latent, axis=1, keepdims=True))
        transformed = np.clip(triangular_map.apply_inverse(latent), *self.extent)
        points = transform.apply_inverse(transformed)
        _, log_slopes = transform.transform_coordinates(points)
        latent, log_jacobian = triangular_map.transform_whitened(triangular_map.whiten_points(transformed))
        log_mixture = self.density.mixture.compute_log_density(latent)
        features = [compute_quadratic_features(latent), log_mixture, log_jacobian, log_slopes.T]
        if len(self.basis_grid):
            bound_distances = np.hstack([points - transform.low, transform.high - points]) / np.tile(transform.scale, 2)
            features.append(np.log(bound_distances[:, np.isfinite([*transform.low, *transform.high])]).T)
            widths = BASIS_WIDTH * (self.basis_grid[1] - self.basis_grid[0]) + MIN_SCALE
            offsets = (np.arcsinh(transformed) - self.basis_grid[:, None]) / widths
            features.extend(np.exp(-0.5 * offsets**2).mT)
        squared_distances = cdist(self.kernel_centers, latent, "sqeuclidean")
        features.append(np.sqrt(squared_distances + KERNEL_SHAPE * points.shape[1]))
        return np.nan_to_num(np.vstack(features), posinf=0, neginf=0)


@dataclass(frozen=True, eq=False)
class LogDensityCorrection:
    """A fitted correction. Calling it with points of shape (n, d) returns shape (n,).

    Attributes:
        basis: The features.
        coefficients: The best fit, then random errors of it, shape (features, 1 + COEFFICIENT_DRAW_COUNT).
        anchors: The latent draws with the largest residuals, shape (m, d).
        anchor_residuals: Those residuals, shape (m,).
    """

    basis: CorrectionBasis
    coefficients: Array
    anchors: Array
    anchor_residuals: Array

    def __call__(self, points: Array) -> Array:
        chunks = np.array_split(points, 1 + len(points) // CHUNK_SIZE)
        return np.concatenate([self._evaluate_chunk(chunk) for chunk in chunks])

    def _evaluate_chunk(self, points: Array) -> Array:
        # The regression is unconstrained where there are no draws. It is therefore soft-thresholded at two standard
        # errors, and can be large only near a draw with an equally large residual.
        prediction, *prediction_errors = self.coefficients.T @ self.basis.compute_features(points)
        threshold = 2 * np.sqrt(np.mean(np.square(prediction_errors), axis=0))
        anchor_distances = cdist(self.anchors, self.basis.density.transform_points(points).latent)
        envelope = np.max(
            self.anchor_residuals[:, None] - anchor_distances, axis=0, initial=self.anchor_residuals.min()
        )
        thresholded = prediction - np.clip(prediction, -threshold, threshold)
        return np.clip(thresholded, MIN_CORRECTION, envelope + ANCHOR_MARGIN)


def fit_correction(
    density: FittedDensity, points: Array, residuals: Array, rng: np.random.Generator
) -> LogDensityCorrection | None:
    """Fit the correction by ridge regression.

    Args:
        density: The density to correct.
        points: Distinct draws in random order, shape (n, d).
        residuals: The true log-density minus that of `density`, up to a constant, shape (n,).
        rng: Source of the coefficient errors.

    Returns:
        None if the draws are too few for a quadratic.
    """
    point_count, dimension = points.shape
    required_feature_count = (dimension + 1) * (dimension + 4) // 2
    spare_feature_count = min(int(MAX_FEATURES_PER_POINT * point_count), MAX_FEATURE_COUNT) - required_feature_count
    if spare_feature_count < 0:
        return None
    latent = density.transform_points(points).latent
    basis = _build_basis(density, points, latent, spare_feature_count)
    coefficients = _fit_coefficients(basis.compute_features(points), residuals, rng)
    anchor_indices = np.argsort(residuals)[-min(MAX_ANCHOR_COUNT, 1 + point_count // DRAWS_PER_ANCHOR) :]
    return LogDensityCorrection(basis, coefficients, latent[anchor_indices], residuals[anchor_indices])


def _build_basis(density: FittedDensity, points: Array, latent: Array, spare_feature_count: int) -> CorrectionBasis:
    dimension = points.shape[1]
    radii = np.linalg.norm(latent, axis=1)
    kernel_count = min(
        MAX_KERNEL_COUNT, KERNELS_PER_SQUARED_DIMENSION * dimension**2, spare_feature_count // KERNEL_BUDGET_DIVISOR
    )
    outer_indices = np.argsort(radii)[::-1][: 2 * kernel_count : OUTER_KERNEL_STRIDE]
    kernel_centers = latent[np.union1d(np.arange(kernel_count // 2), outer_indices)]

    transformed, _ = density.elementwise_transform.transform_coordinates(points)
    extent = np.array([transformed.min(axis=0), transformed.max(axis=0)])
    has_univariate_basis = spare_feature_count > 2 * (UNIVARIATE_BASIS_SIZE + 2) * dimension
    basis_size = UNIVARIATE_BASIS_SIZE if has_univariate_basis else 0
    basis_grid = np.linspace(np.arcsinh(extent[0]), np.arcsinh(extent[1]), basis_size)
    extent += EXTRAPOLATION_FRACTION * (extent - np.median(transformed, axis=0))
    radius = (1 + EXTRAPOLATION_FRACTION) * float(radii.max())
    return CorrectionBasis(density, extent, radius, kernel_centers, basis_grid)


def _fit_coefficients(features: Array, targets: Array, rng: np.random.Generator) -> Array:
    """Return the coefficients and draws of their errors, with the penalty that is best on a validation set."""
    means, scales = features.mean(axis=1), features.std(axis=1)
    means[0] = 0  # the first feature is the constant
    scales = np.where(scales > MIN_SCALE, scales, 1)
    features = (features - means[:, None]) / scales[:, None]
    validation_count = len(targets) // VALIDATION_DIVISOR
    validation_features, validation_targets = features[:, :validation_count], targets[:validation_count]
    regression = RidgeRegression(len(features))
    regression.add_observations(features[:, validation_count:], targets[validation_count:])

    def compute_validation_error(penalty: float) -> float:
        return float(np.std(regression.solve_coefficients(penalty) @ validation_features - validation_targets))

    penalties = [penalty * len(targets) for penalty in RIDGE_PENALTIES]
    noise_scale, penalty = min((compute_validation_error(penalty), penalty) for penalty in penalties)
    regression.add_observations(validation_features, validation_targets)
    solution = regression.draw_coefficient_errors(penalty, noise_scale, COEFFICIENT_DRAW_COUNT, rng)
    coefficients = np.column_stack(solution) / scales[:, None]
    coefficients[0] -= means @ coefficients
    return coefficients
