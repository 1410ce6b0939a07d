"""Coordinate transforms: periodic wrapping, integer dequantization, and elementwise changes of scale and support."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import poll_cancellation

KINDS = LINEAR, SOFT_LOG, PROBIT, ASINH, LOG = range(5)  # checkpoints store these values

QUANTILE_SAMPLE_SIZE = 256  # heuristic: systematic subsample from which the center and scale are estimated
ONE_SIGMA_LEVELS = (0.16, 0.5, 0.84)  # a normal's mean, and one standard deviation on each side
MIN_SCALE_IN_ULPS = 4  # heuristic: keeps the scale of constant points resolvable
# Scales of the unconstraining transform. Heuristic: each makes the points' range a few units wide.
ASINH_SCALE_FACTOR = 2  # times the points' scale
HALF_BOUNDED_SCALE_FACTOR = 100  # times the distance from the median to the bound
BOUNDED_SCALE_DIVISOR = 16  # of the distance between the bounds


class Transform(Protocol):
    """A differentiable, invertible map of points."""

    def apply_forward(self, points: Array) -> tuple[Array, Array]:
        """Return the images of points (n, d), shape (n, d), and the log absolute Jacobian determinant, shape (n,)."""

    def apply_inverse(self, points: Array, /) -> Array:
        """Return the preimages of points (n, d), shape (n, d)."""


def wrap_periodic(values: Array, low: Array | float, high: Array | float) -> Array:
    """Shift values into [low, high] by multiples of `high - low`. Values in [low, high) are returned unrounded."""
    return np.where((values >= low) & (values < high), values, low + np.mod(values - low, high - low))


def wrap_periodic_columns(points: Array, bounds: Array, periodic: Array) -> Array:
    """Apply `wrap_periodic` to the periodic columns, without modifying `points`.

    Args:
        points: Shape (..., d). Infinite values of a periodic column become NaN.
        bounds: Shape (d, 2).
        periodic: Boolean mask, shape (d,).

    Returns:
        Shape (..., d); `points` itself if no column is periodic.
    """
    if not periodic.any():
        return points
    wrapped = points.copy()
    with np.errstate(invalid="ignore"):
        wrapped[..., periodic] = wrap_periodic(points[..., periodic], *bounds[periodic].T)
    return wrapped


def dequantize_bounds(bounds: Array, integer: Array) -> Array:
    """Widen the bounds (d, 2) of the columns in the mask `integer` (d,) to all the values that round into them."""
    return bounds + np.outer(integer, [-0.5, 0.5])


def dequantize_points(points: Array, integer: Array, rng: np.random.Generator) -> Array:
    """Add uniform noise in [-0.5, 0.5) to the columns of points (n, d) in the mask `integer` (d,).

    The density of the result equals the probability mass of the integer that it rounds to.
    """
    return points + integer * rng.uniform(-0.5, 0.5, points.shape)


def quantize_points(points: Array, integer: Array) -> Array:
    """Invert `dequantize_points` for points (..., d). Returns `points` itself if no column is an integer."""
    return np.where(integer, np.rint(points), points) if integer.any() else points


@dataclass(frozen=True)
class ElementwiseTransform:
    """A `Transform` that applies one increasing function to each coordinate. Every field has shape (d,).

    With u = (x - center) / scale, the kinds are:

    - LINEAR: u.
    - SOFT_LOG: u + log(1 - exp((low - x) / scale)) - log(1 - exp((x - high) / scale)). It is logarithmic within `scale`
      of a bound and linear elsewhere, so a large scale makes it a logit. It needs a finite bound.
    - PROBIT: the normal score of x under N(center, scale^2) truncated to the bounds. A density that is finite at a
      bound gets a Gaussian tail, where SOFT_LOG gives an exponential one.
    - ASINH: asinh(u).
    - LOG: log(u), or -log(-u) for an upper bound. `center` must be the only finite bound.

    Attributes:
        kind: One of KINDS.
        center: Location.
        scale: Positive scale.
        low: Lower bound.
        high: Upper bound.
        periodic: Whether x is first wrapped into [low, high], which can be any interval of one period.
    """

    kind: Array
    center: Array
    scale: Array
    low: Array
    high: Array
    periodic: Array

    @property
    def distance_to_bound(self) -> Array:
        """Distance from `center` to the nearer bound, shape (d,)."""
        return np.minimum(self.center - self.low, self.high - self.center)

    def replace_kinds(self, kind: Array, scale: Array) -> ElementwiseTransform:
        """Return a copy with these kinds and scales, each of shape (d,)."""
        return replace(self, kind=kind, scale=scale)

    def wrap_points(self, points: Array) -> Array:
        """Return points (n, d) with the periodic coordinates wrapped into [low, high]."""
        return wrap_periodic_columns(points, self._bounds, self.periodic)

    def apply_forward(self, points: Array) -> tuple[Array, Array]:
        """Return the images of points (n, d), shape (n, d), and the log-Jacobian, shape (n,)."""
        transformed, log_slopes = self.transform_coordinates(points)
        return transformed, log_slopes.sum(axis=1)

    def transform_coordinates(self, points: Array) -> tuple[Array, Array]:
        """Return the images of points (n, d) and the log derivative of each coordinate, both of shape (n, d)."""
        poll_cancellation()
        points = self.wrap_points(points)
        transformed = (points - self.center) / self.scale
        log_slopes = np.zeros_like(transformed) - np.log(self.scale)
        if (columns := self._columns_by_kind[SOFT_LOG]).size:
            lower_factor = -np.expm1((self.low[columns] - points[:, columns]) / self.scale[columns])
            upper_factor = -np.expm1((points[:, columns] - self.high[columns]) / self.scale[columns])
            transformed[:, columns] += np.log(lower_factor / upper_factor)
            log_slopes[:, columns] += np.log(1 / lower_factor + 1 / upper_factor - 1)
        if (columns := self._columns_by_kind[PROBIT]).size:
            mass_below, mass_above, mass_inside = self._probit_masses
            standardized = transformed[:, columns]
            tail_mass = ndtr(-np.abs(standardized))  # the smaller tail keeps its precision
            scores = ndtri((tail_mass - np.where(standardized < 0, mass_below, mass_above)) / mass_inside)
            transformed[:, columns] = np.where(standardized < 0, scores, -scores)
            log_slopes[:, columns] += (scores**2 - standardized**2) / 2 - np.log(mass_inside)
        if (columns := self._columns_by_kind[ASINH]).size:
            log_slopes[:, columns] -= np.log(np.hypot(1, transformed[:, columns]))
            transformed[:, columns] = np.arcsinh(transformed[:, columns])
        if (columns := self._columns_by_kind[LOG]).size:
            sign = np.where(np.isfinite(self.low[columns]), 1, -1)
            log_distance = np.log(sign * transformed[:, columns])
            log_slopes[:, columns] -= log_distance
            transformed[:, columns] = sign * log_distance
        return transformed, log_slopes

    @np.errstate(invalid="ignore", over="ignore")
    def apply_inverse(self, transformed: Array) -> Array:
        """Return the preimages of `transformed` (n, d), with NaN for a coordinate not strictly inside its bounds."""
        poll_cancellation()
        points = self.center + self.scale * transformed
        if (columns := self._columns_by_kind[SOFT_LOG]).size:
            low, high, scale = self.low[columns], self.high[columns], self.scale[columns]
            above_low = (points[:, columns] - low) / scale
            below_high = (high - points[:, columns]) / scale
            nearer, farther = np.minimum(above_low, below_high), np.maximum(above_low, below_high)
            distance = scale * (np.logaddexp(0, nearer) - np.logaddexp(0, -farther))
            points[:, columns] = np.where(above_low < below_high, low + distance, high - distance)
        if (columns := self._columns_by_kind[PROBIT]).size:
            mass_below, mass_above, mass_inside = self._probit_masses
            scores = transformed[:, columns]
            tail_mass = mass_inside * ndtr(-np.abs(scores)) + np.where(scores < 0, mass_below, mass_above)
            standardized = np.where(scores < 0, 1, -1) * ndtri(tail_mass)
            points[:, columns] = self.center[columns] + self.scale[columns] * standardized
        if (columns := self._columns_by_kind[ASINH]).size:
            points[:, columns] = self.center[columns] + self.scale[columns] * np.sinh(transformed[:, columns])
        if (columns := self._columns_by_kind[LOG]).size:
            sign = np.where(np.isfinite(self.low[columns]), 1, -1)
            distance = self.scale[columns] * np.exp(sign * transformed[:, columns])
            points[:, columns] = self.center[columns] + sign * distance
        return np.where((points > self.low) & (points < self.high), points, np.nan)

    def compute_relative_slopes(self, other: ElementwiseTransform, point: Array) -> Array:
        """Return the derivatives, shape (d,), of `other`'s coordinates with respect to these, at `point` (d,)."""
        _, other_log_slopes = other.transform_coordinates(point[None])
        _, log_slopes = self.transform_coordinates(point[None])
        return np.exp(other_log_slopes[0] - log_slopes[0])

    @cached_property
    def _bounds(self) -> Array:
        return np.column_stack([self.low, self.high])

    @cached_property
    def _columns_by_kind(self) -> list[Array]:
        return [np.flatnonzero(self.kind == kind) for kind in KINDS]

    @cached_property
    def _probit_masses(self) -> tuple[Array, Array, Array]:
        """The mass of each PROBIT coordinate's normal below `low`, above `high`, and between them."""
        tail_masses = ndtr([self.low - self.center, self.center - self.high] / self.scale)
        mass_below, mass_above = tail_masses[:, self._columns_by_kind[PROBIT]]
        return mass_below, mass_above, 1 - mass_below - mass_above


def build_linear_transform(center: Array, scale: Array, bounds: Array, periodic: Array) -> ElementwiseTransform:
    """Return the transform (x - center) / scale, with each periodic interval centered on `center`.

    `bounds` has shape (d, 2), and the other arguments (d,).
    """
    half_period = np.where(periodic, np.diff(bounds)[:, 0] / 2, 0)
    low, high = np.where(periodic, [center - half_period, center + half_period], bounds.T)
    return ElementwiseTransform(np.full(len(center), LINEAR), center, scale, low, high, periodic)


def fit_standardizing_transform(points: Array, weights: Array, bounds: Array, periodic: Array) -> ElementwiseTransform:
    """Fit a linear transform with robust estimates of location and scale.

    Args:
        points: Shape (n, d).
        weights: Nonnegative, shape (n,).
        bounds: Shape (d, 2).
        periodic: Boolean mask, shape (d,).

    Returns:
        A transform centered on the median, or the circular mean, and scaled by half the central 68% interval.
    """
    period = np.diff(bounds[periodic])[:, 0]
    resultant = weights @ np.exp(2j * np.pi * points[:, periodic] / period)
    circular_mean = np.zeros(points.shape[1])
    circular_mean[periodic] = np.angle(resultant) * period / (2 * np.pi)
    centering = build_linear_transform(circular_mean, np.ones_like(circular_mean), bounds, periodic)

    levels = (np.arange(QUANTILE_SAMPLE_SIZE) + 0.5) / QUANTILE_SAMPLE_SIZE
    subsample = points[np.searchsorted(np.cumsum(weights), levels * weights.sum())]
    lower, median, upper = np.quantile(centering.wrap_points(subsample), ONE_SIGMA_LEVELS, axis=0)
    scale = np.where(upper > lower, (upper - lower) / 2, np.ptp(points, axis=0))
    scale = np.maximum(scale, MIN_SCALE_IN_ULPS * np.spacing(np.abs(median)))
    return build_linear_transform(np.where(periodic, circular_mean, median), scale, bounds, periodic)


def fit_unconstraining_transform(
    points: Array, bounds: Array, is_scale_free: Array | bool = False
) -> ElementwiseTransform:
    """Fit coordinates for an optimizer: they are unbounded, and the points span a few units.

    Args:
        points: Shape (n, d).
        bounds: Shape (d, 2).
        is_scale_free: Mask, shape (d,), of half-bounded coordinates to make logarithmic at every distance.

    Returns:
        A transform that is ASINH where there is no bound, and otherwise SOFT_LOG or LOG.
    """
    linear = fit_standardizing_transform(points, np.ones(len(points)), bounds, np.zeros(len(bounds), bool))
    bound_count = np.isfinite(bounds).sum(axis=1)
    is_unbounded = bound_count == 0
    is_logarithmic = (bound_count == 1) & is_scale_free
    scales_by_bound_count = [
        ASINH_SCALE_FACTOR * linear.scale,
        np.where(is_logarithmic, 1, HALF_BOUNDED_SCALE_FACTOR) * linear.distance_to_bound,
        (linear.high - linear.low) / BOUNDED_SCALE_DIVISOR,
    ]
    finite_bound = np.where(np.isfinite(linear.low), linear.low, linear.high)
    return replace(
        linear,
        kind=np.select([is_unbounded, is_logarithmic], [ASINH, LOG], SOFT_LOG),
        center=np.where(is_unbounded, linear.center, finite_bound),
        scale=np.choose(bound_count, scales_by_bound_count),
    )
