"""The coordinates of the gradient method, which have no bounds, and the chain rule through them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import LINEAR, LOG, SOFT_LOG, ElementwiseTransform, fit_standardizing_transform


@dataclass(frozen=True)
class CoordinateTransform:
    """A `Transform` that is linear without bounds or with a period, logarithmic with one bound, and otherwise close to
    a logit. A simplex becomes the logarithms of its elements over its last one, and an ordered vector its first
    element and the logarithms of its increments. Points have shape (n, d).

    Attributes:
        elementwise: The transform of each column. It is the identity on those of a simplex.
        simplexes: The columns of each simplex, without its last element.
        ordered_vectors: The columns of each. They share one elementwise transform, which the increments follow.
    """

    elementwise: ElementwiseTransform
    simplexes: Sequence[Array]
    ordered_vectors: Sequence[Array] = ()

    @classmethod
    def from_points(
        cls,
        points: Array,
        space: ParameterSpace,
        simplexes: Sequence[Array] = (),
        ordered_vectors: Sequence[Array] = (),
    ) -> Self:
        """Return the transform in which `points` span about one unit."""
        is_simplex = np.isin(np.arange(space.dimension), [column for columns in simplexes for column in columns])
        bounds = np.where((space.periodic | is_simplex)[:, None], [-np.inf, np.inf], space.bounds)
        linear = fit_standardizing_transform(points, np.ones(len(points)), bounds, np.zeros_like(is_simplex))
        bound_count = np.isfinite(bounds).sum(axis=1)
        center = np.where(bound_count, np.where(np.isfinite(linear.low), linear.low, linear.high), linear.center)
        scale = np.choose(bound_count, [linear.scale, linear.distance_to_bound, linear.high - linear.low])
        kind = np.choose(bound_count, [LINEAR, LOG, SOFT_LOG])
        center[is_simplex], scale[is_simplex] = 0, 1
        for columns in ordered_vectors:
            center[columns], scale[columns] = np.median(center[columns]), scale[columns].max()
        return cls(replace(linear, kind=kind, center=center, scale=scale), simplexes, ordered_vectors)

    def apply_forward(self, points: Array) -> tuple[Array, Array]:
        """Return the coordinates, and the log-Jacobian determinant, shape (n,)."""
        coordinates, log_jacobian = self.elementwise.apply_forward(points)
        for columns in self.simplexes:
            log_elements, log_last = np.log(points[:, columns]), np.log(_compute_last_element(points, columns))
            coordinates[:, columns] = log_elements - log_last
            log_jacobian -= log_elements.sum(axis=1) + log_last[:, 0]
        for columns in self.ordered_vectors:
            coordinates[:, columns[1:]] = np.log(np.diff(coordinates[:, columns]))
            log_jacobian -= coordinates[:, columns[1:]].sum(axis=1)
        return coordinates, log_jacobian

    def apply_inverse(self, coordinates: Array) -> Array:
        """Return the points, with NaN for a value that rounds onto a bound."""
        sums = coordinates.copy()
        for columns in self.ordered_vectors:
            sums[:, columns[1:]] = sums[:, columns[:1]] + np.exp(sums[:, columns[1:]]).cumsum(axis=1)
        points = self.elementwise.apply_inverse(sums)
        for columns in self.simplexes:
            points[:, columns] = softmax(np.pad(coordinates[:, columns], [(0, 0), (0, 1)]), axis=1)[:, :-1]
        return points

    def compute_scales(self, points: Array) -> tuple[Array, Array]:
        """Return the change of each value per unit coordinate, and the inverse's log-Jacobian, shape (n,)."""
        _, log_slopes = self.elementwise.transform_coordinates(points)
        scales = np.exp(-log_slopes)
        for columns in self.simplexes:
            scales[:, columns] = np.minimum(points[:, columns], _compute_last_element(points, columns))
        for columns in self.ordered_vectors:
            gaps = np.diff(points[:, columns], prepend=-np.inf, append=np.inf)
            scales[:, columns] = np.minimum(scales[:, columns], np.minimum(gaps[:, :-1], gaps[:, 1:]))
        is_elementwise = not (self.simplexes or self.ordered_vectors)
        return scales, -log_slopes.sum(axis=1) if is_elementwise else -self.apply_forward(points)[1]

    def transform_gradients(self, points: Array, scales: Array, gradients: Array) -> Array:
        """Convert gradients with respect to `points` to the coordinates. `scales` are from `compute_scales`."""
        transformed = gradients * scales
        for columns in self.simplexes:
            products = points[:, columns] * gradients[:, columns]
            transformed[:, columns] = products - points[:, columns] * products.sum(axis=1, keepdims=True)
        for columns in self.ordered_vectors:
            values, log_slopes = (each[:, columns] for each in self.elementwise.transform_coordinates(points))
            transformed[:, columns[::-1]] = (gradients[:, columns] * np.exp(-log_slopes))[:, ::-1].cumsum(axis=1)
            transformed[:, columns[1:]] *= np.diff(values)
        return transformed

    def differentiate_log_jacobian(self, points: Array) -> Array:
        """Return the gradient of the inverse's log-Jacobian with respect to `points`."""
        transform, derivatives = self.elementwise, np.zeros_like(points)
        columns = transform.kind == LOG
        derivatives[:, columns] = 1 / (points[:, columns] - transform.center[columns])
        columns = transform.kind == SOFT_LOG
        scale = transform.scale[columns]
        lower = 1 / np.expm1((points[:, columns] - transform.low[columns]) / scale)
        upper = 1 / np.expm1((transform.high[columns] - points[:, columns]) / scale)
        derivatives[:, columns] = (lower - upper) / scale
        for columns in self.simplexes:
            derivatives[:, columns] = 1 / points[:, columns] - 1 / _compute_last_element(points, columns)
        for columns in self.ordered_vectors:
            values, log_slopes = (each[:, columns] for each in transform.transform_coordinates(points))
            derivatives[:, columns] -= np.diff(1 / np.diff(values), prepend=0, append=0) * np.exp(log_slopes)
        return derivatives


def _compute_last_element(points: Array, columns: Array) -> Array:
    return 1 - points[:, columns].sum(axis=1, keepdims=True)
