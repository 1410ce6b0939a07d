"""The continuous box on which inference algorithms work."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import dequantize_bounds, dequantize_points, quantize_points, wrap_periodic_columns
from mcbayes.prior_analysis.reference import PriorReference


@dataclass(frozen=True)
class ParameterSpace:
    """The free scalar parameters. An integer is dequantized over the unit interval around it, which keeps its mass.

    Attributes:
        names: One name per coordinate.
        bounds: Shape (d, 2). Those of an integer extend 0.5 beyond its extreme values.
        integer: Boolean mask, shape (d,).
        periodic: Boolean mask, shape (d,).
        improper: Boolean mask of the coordinates in which the prior cannot be integrated, shape (d,).
        format_values: Formats parameter values, shape (d,), for an error message.
        gap_slices: Ordered vectors whose coordinates are the first element and the gaps. The Jacobian is 1.
    """

    names: tuple[str, ...]
    bounds: Array
    integer: Array
    periodic: Array
    improper: Array
    format_values: Callable[[Array], str] = str
    gap_slices: tuple[slice, ...] = ()

    @classmethod
    def from_model(cls, model: Model, reference: PriorReference) -> Self:
        """Return the space of `model.free`, within the bounds of `reference`."""
        names = tuple(variable.name for variable in model.free)
        integer = np.array([variable.integer for variable in model.free])
        periodic = np.array([variable.periodic for variable in model.free])
        improper = np.array([name in reference.improper_names for name in names])
        bounds = dequantize_bounds(reference.bounds, integer)
        return cls(names, bounds, integer, periodic, improper, model.format_point)

    @property
    def dimension(self) -> int:
        return len(self.names)

    def wrap_points(self, points: Array) -> Array:
        """Map the periodic coordinates of `points`, shape (..., d), into their bounds."""
        return wrap_periodic_columns(points, self.bounds, self.periodic)

    def contains_points(self, points: Array) -> Array:
        """Return whether each of `points`, shape (n, d), is strictly inside the bounds after wrapping."""
        points = self.wrap_points(points)
        return np.all((points > self.bounds[:, 0]) & (points < self.bounds[:, 1]), axis=1)

    def dequantize_points(self, values: Array, rng: np.random.Generator) -> Array:
        """Add uniform noise to the integer coordinates of `values`, shape (n, d)."""
        return dequantize_points(values, self.integer, rng)

    def to_parameter_values(self, points: Array) -> Array:
        """Wrap the periodic coordinates of `points`, shape (..., d), and round the integer ones."""
        return quantize_points(self.wrap_points(points), self.integer)

    def to_model_values(self, points: Array) -> Array:
        """Apply `to_parameter_values` to `points`, shape (..., d), and sum the gaps of ordered vectors."""
        values = self.to_parameter_values(points)
        values = values.copy() if self.gap_slices else values
        for columns in self.gap_slices:
            values[..., columns] = values[..., columns].cumsum(axis=-1)
        return values

    def compute_gaps(self, values: Array) -> Array:
        """Invert the sum in `to_model_values`."""
        points = values.copy() if self.gap_slices else values
        for columns in self.gap_slices:
            points[..., columns] = np.diff(values[..., columns], prepend=0)
        return points

    def use_gaps(self, gap_slices: tuple[slice, ...]) -> Self:
        """Return the space in which the order of those vectors is a bound, not a constraint."""
        bounds = self.bounds.copy()
        for columns in gap_slices:
            bounds[columns][1:] = 0, np.ptp(self.bounds[columns])
        return replace(self, bounds=bounds, gap_slices=gap_slices)

    def format_point(self, point: Array) -> str:
        """Format the parameter values of one point, shape (d,)."""
        return self.format_values(self.to_model_values(point[None])[0])
