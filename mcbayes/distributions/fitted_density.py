"""A density fitted to weighted points: an elementwise transform, a triangular map, and a Student-t mixture."""

from dataclasses import dataclass, replace

import numpy as np

from mcbayes.distributions.student_mixture import (
    StudentMixture,
    build_standard_mixture,
    drop_negligible_points,
    fit_mixture,
)
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.conditional_gaussian_map import ConditionalGaussianMap
from mcbayes.numerics.transform_selection import fit_gaussianizing_transforms
from mcbayes.numerics.transforms import ASINH, PROBIT, SOFT_LOG, ElementwiseTransform, fit_standardizing_transform
from mcbayes.numerics.triangular_fit import fit_triangular_map
from mcbayes.numerics.triangular_map import TriangularMap
from mcbayes.numerics.weights import compute_kish_ess

MAX_COORDINATE = 1e50  # covariances and cubes of smaller values cannot overflow
MAX_SQUARED_DISTANCE = 1e100  # the square of MAX_COORDINATE
MAX_SELECTION_POINTS = 2000  # heuristic: subsample on which the kinds of transform are chosen
MIN_FUNNEL_SLOPE = 0.5  # heuristic: log-volume per standard deviation above which a coordinate controls a funnel
NONLINEAR_PENALTY = 0.02  # heuristic: log-likelihood per point, for each coordinate that is not LINEAR


@dataclass(frozen=True)
class TransformedPoints:
    """Points in the coordinates of a `FittedDensity`. Indexing selects points.

    Attributes:
        latent: The coordinates of the mixture, shape (n, d).
        whitened: The coordinates before the triangular map's polynomials, shape (n, d).
        log_jacobian: Of the whole transform, shape (n,). Where it is undefined, this is -inf and the coordinates are 0.
    """

    latent: Array
    whitened: Array
    log_jacobian: Array

    def __getitem__(self, rows: Array) -> TransformedPoints:
        return TransformedPoints(self.latent[rows], self.whitened[rows], self.log_jacobian[rows])

    @property
    def squared_distance(self) -> Array:
        """Squared norm of `latent`, shape (n,); inf where the transform is undefined."""
        return np.where(np.isfinite(self.log_jacobian), np.einsum("nd,nd->n", self.latent, self.latent), np.inf)


@dataclass(frozen=True)
class FittedDensity:
    """A mixture in latent coordinates, pulled back through two transforms, and for a funnel a third between them.

    The density integrates to 1 including any mass outside the bounds; draws from that mass contain NaN. Periodic
    coordinates are accepted in any period, and are drawn in one that can differ from the declared one.
    """

    elementwise_transform: ElementwiseTransform
    triangular_map: TriangularMap
    mixture: StudentMixture
    conditional_map: ConditionalGaussianMap | None = None

    @np.errstate(all="ignore")
    def transform_points(self, points: Array) -> TransformedPoints:
        """Map points (n, d) to latent coordinates."""
        transformed, outer_log_jacobian = self._apply_outer_transforms(points)
        whitened = self.triangular_map.whiten_points(transformed)
        latent, triangular_log_jacobian = self.triangular_map.transform_whitened(whitened)
        log_jacobian = triangular_log_jacobian + outer_log_jacobian
        is_defined = np.isfinite(log_jacobian) & (np.einsum("nd,nd->n", latent, latent) < MAX_SQUARED_DISTANCE)
        if is_defined.all():
            return TransformedPoints(latent, whitened.T, log_jacobian)
        return TransformedPoints(
            np.where(is_defined[:, None], latent, 0),
            np.where(is_defined[:, None], whitened.T, 0),
            np.where(is_defined, log_jacobian, -np.inf),
        )

    @np.errstate(all="ignore")
    def invert_latent(self, latent: Array) -> Array:
        """Return the points (n, d) at latent coordinates (n, d), with NaN for a coordinate outside its bounds."""
        return self.elementwise_transform.apply_inverse(self.invert_maps(latent))

    def invert_maps(self, latent: Array) -> Array:
        """Return latent points (n, d) in the coordinates of `elementwise_transform`."""
        transformed = self.triangular_map.apply_inverse(latent)
        return self.conditional_map.apply_inverse(transformed) if self.conditional_map else transformed

    def compute_log_density(self, points: Array) -> Array:
        """Return the log-density, shape (n,), at points (n, d)."""
        return self.compute_transformed_log_density(self.transform_points(points))

    def compute_transformed_log_density(self, transformed: TransformedPoints) -> Array:
        """Return `compute_log_density(points)`, given `transform_points(points)`."""
        return self.mixture.compute_log_density(transformed.latent) + transformed.log_jacobian

    def draw_points(self, rng: np.random.Generator, count: int) -> Array:
        """Return independent draws, shape (count, d)."""
        return self.invert_latent(self.mixture.draw_points(rng, count))

    @np.errstate(all="ignore")
    def refit_triangular_map(self, points: Array, weights: Array, ess: float) -> FittedDensity:
        """Return the density with only its triangular map refitted. The arguments are those of `fit_density`."""
        transformed, _ = self._apply_outer_transforms(points)
        is_used = np.all(np.abs(transformed) < MAX_COORDINATE, axis=1)
        transformed, weights = drop_negligible_points(transformed[is_used], weights[is_used])
        return replace(self, triangular_map=fit_triangular_map(transformed, weights, ess))

    def _apply_outer_transforms(self, points: Array) -> tuple[Array, Array]:
        transformed, log_jacobian = self.elementwise_transform.apply_forward(points)
        if self.conditional_map is None:
            return transformed, log_jacobian
        transformed, conditional_log_jacobian = self.conditional_map.apply_forward(transformed)
        return transformed, log_jacobian + conditional_log_jacobian


def fit_density(
    points: Array, weights: Array, bounds: Array, periodic: Array, rng: np.random.Generator, ess: float | None = None
) -> FittedDensity:
    """Fit the transforms and the mixture to weighted points.

    Args:
        points: Inside `bounds`, shape (n, d).
        weights: Nonnegative, shape (n,).
        bounds: Shape (d, 2).
        periodic: Boolean mask, shape (d,).
        rng: Shuffles the points and initializes the mixture.
        ess: Effective sample size of correlated points; by default, that of the weights.
    """
    ess = ess or compute_kish_ess(weights)
    order = rng.permutation(len(points))
    density = fit_transforms(points[order], weights[order], bounds, periodic, ess)
    return replace(density, mixture=fit_mixture(density.transform_points(points).latent, weights, ess, rng))


@np.errstate(all="ignore")
def fit_transforms(points: Array, weights: Array, bounds: Array, periodic: Array, ess: float) -> FittedDensity:
    """Fit the transforms under which points are closest to a standard normal, with the standard mixture.

    The arguments are those of `fit_density`, except that the points must be in random order.
    """
    points, weights = drop_negligible_points(points, weights)
    dimension = points.shape[1]

    def fit_with_transform(transform: ElementwiseTransform, transformed: Array) -> FittedDensity:
        triangular_map = fit_triangular_map(transformed, weights, ess)
        return FittedDensity(transform, triangular_map, build_standard_mixture(dimension))

    def compute_score(density: FittedDensity) -> float:
        nonlinear_count = np.count_nonzero(density.elementwise_transform.kind)
        return weights @ density.compute_log_density(points) - NONLINEAR_PENALTY * nonlinear_count

    linear = fit_standardizing_transform(points, weights, bounds, periodic)
    subsample, subsample_weights = points[:MAX_SELECTION_POINTS], weights[:MAX_SELECTION_POINTS]
    candidates = []
    for transform in fit_gaussianizing_transforms(subsample, subsample_weights / subsample_weights.sum(), linear):
        transformed, _ = transform.apply_forward(points)
        if not np.all(np.abs(transformed) < MAX_COORDINATE):
            continue
        density = fit_with_transform(transform, transformed)
        # A funnel's width is a power of the distance to the bound, so it needs a logarithmic coordinate.
        is_funnel = (transform.kind == PROBIT) & (density.triangular_map.log_volume_slopes > MIN_FUNNEL_SLOPE)
        if is_funnel.any():
            kinds = np.where(is_funnel, SOFT_LOG, transform.kind)
            logarithmic = transform.replace_kinds(kinds, np.where(is_funnel, linear.scale, transform.scale))
            density = fit_with_transform(logarithmic, logarithmic.apply_forward(points)[0])
        candidates.append(density)
    if not candidates:  # the points span more orders of magnitude than a covariance can represent
        fallback = linear.replace_kinds(np.full(dimension, ASINH), linear.scale)
        return fit_with_transform(fallback, fallback.apply_forward(points)[0])
    return max(candidates, key=compute_score)
