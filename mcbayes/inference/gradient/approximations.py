"""Gaussian approximations of the posterior around a point, in unconstrained coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcbayes.inference.gradient.density import GradientDensity
from mcbayes.inference.gradient.metric import Metric, decompose_symmetric
from mcbayes.numerics.arrays import TINY, Array, iterate_blocks

# All heuristic.
ANTITHETIC_PAIR_COUNT = 4
MAX_SCALE_ITERATIONS, SCALE_FACTOR_BOUNDS, SCALE_TOLERANCE = 12, (0.03, 10), 0.5  # the tolerance is on the log scale
HESSIAN_STEP = 1e-3  # in conditional standard deviations
HESSIAN_BATCH_SIZE = 128  # coordinates
MIN_CURVATURE = 1e-10  # of a standardized Hessian; a smaller one is within the error of the differences
ELBO_DRAW_COUNT = 16


@dataclass(frozen=True)
class GaussianApproximation:
    """A Gaussian around a mode or an optimizer's iterate.

    Attributes:
        mean: Shape (d,).
        metric: Its covariance.
        log_target: The posterior's log-density at `mean`.
        hit_count: The number of optimizations that reached it.
    """

    mean: Array
    metric: Metric
    log_target: float
    hit_count: int = 0

    @property
    def log_mass(self) -> float:
        """The Laplace estimate of the integral."""
        return self.log_target + self.metric.log_determinant + len(self.mean) * np.log(2 * np.pi) / 2

    def draw_coordinates(self, rng: np.random.Generator, count: int) -> Array:
        """Return draws, shape (count, d)."""
        return self.mean + self.metric.unwhiten_offsets(rng.standard_normal((count, len(self.mean))))

    def compute_log_density(self, coordinates: Array, density: GradientDensity) -> Array:
        """Return the log-density, shape (n,), within half a period of `mean`."""
        return self.metric.compute_log_density(density.compute_offsets(coordinates, self.mean))

    def estimate_elbo(self, density: GradientDensity, rng: np.random.Generator) -> float:
        """Return the evidence lower bound, with a median over the draws of nonzero density in place of the mean."""
        coordinates = self.draw_coordinates(rng, ELBO_DRAW_COUNT)
        log_ratios = density.compute_log_target(coordinates) - self.metric.compute_log_density(coordinates - self.mean)
        is_finite = np.isfinite(log_ratios)
        return float(np.median(log_ratios[is_finite])) if is_finite.any() else -np.inf


def find_nearest_indices(modes: Sequence[GaussianApproximation], coordinates: Array, density: GradientDensity) -> Array:
    """Return the index of the mode whose Laplace approximation is highest at each of `coordinates`, shape (n,)."""
    if len(modes) < 2:
        return np.zeros(len(coordinates), int)
    return np.argmax([mode.log_mass + mode.compute_log_density(coordinates, density) for mode in modes], axis=0)


def fit_conditional_scales(density: GradientDensity, point: Array, scales: Array, rng: np.random.Generator) -> Array:
    """Iterate `scales`, shape (d,), until the gradient changes by about 1 per scale when all coordinates vary."""
    for _ in range(MAX_SCALE_ITERATIONS):
        offsets = scales * rng.choice([-1, 1], (ANTITHETIC_PAIR_COUNT, len(point)))
        above, below = np.split(density.evaluate_walkers(point + np.vstack([offsets, -offsets])).gradient, 2)
        changes = scales * (above - below) / 2
        changes = changes[np.isfinite(changes).all(axis=1)]
        if not len(changes):
            scales = scales / SCALE_FACTOR_BOUNDS[1]
            continue
        factors = np.clip((np.mean(changes**2, axis=0) + TINY) ** -0.25, *SCALE_FACTOR_BOUNDS)
        previous_scales, scales = scales, np.minimum(scales * factors, 1)  # 1 is the width of the prior
        if np.abs(np.log(scales / previous_scales)).max() < SCALE_TOLERANCE:
            break
    return scales


def fit_laplace_metric(density: GradientDensity, point: Array, scales: Array) -> tuple[Metric, bool]:
    """Return the inverse of the absolute Hessian, from 2 d gradients, and whether the density is concave.

    `scales`, from `fit_conditional_scales`, are the result if the differences leave the support.
    """
    offsets, rows = np.diag(HESSIAN_STEP * scales), []
    for block in iterate_blocks(len(point), HESSIAN_BATCH_SIZE):
        coordinates = point + np.vstack([offsets[block], -offsets[block]])
        above, below = np.split(density.evaluate_walkers(coordinates).gradient, 2)
        rows.append((below - above) * scales / (2 * HESSIAN_STEP))
    precision = np.vstack(rows)
    if not np.isfinite(precision).all():
        return Metric.from_scales(scales), False
    precision = (precision + precision.T) / 2
    curvatures, axes = decompose_symmetric(precision)
    is_concave = np.sum(axes * (precision @ axes), axis=0).min() > MIN_CURVATURE
    return Metric(scales, axes, np.maximum(curvatures, MIN_CURVATURE) ** -0.5), bool(is_concave)
