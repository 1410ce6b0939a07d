"""Points together with the values that were computed at them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from mcbayes.numerics.arrays import Array


@dataclass(frozen=True)
class PointArrays:
    """Base class of records whose arrays share their leading axes, such as (point,) or (step, walker).

    Attributes:
        points: Shape (..., d).
    """

    points: Array

    def get_arrays(self) -> dict[str, Array]:
        """Return the arrays by field name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: Any) -> Self:
        """Index the leading axes of every array."""
        return type(self)(*(array[index] for array in self.get_arrays().values()))

    def merge_leading_axes(self) -> Self:
        """Convert the leading axes (step, walker) to one axis (point,)."""
        point_count = self.points.shape[0] * self.points.shape[1]
        return type(self)(*(array.reshape(point_count, *array.shape[2:]) for array in self.get_arrays().values()))

    @classmethod
    def concatenate(cls, parts: Sequence[Self], axis: int = 0) -> Self:
        """Join one or more records along a leading axis. The result shares no memory with them."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts], axis) for field in fields(cls)))


@dataclass(frozen=True)
class DensityPoints(PointArrays):
    """Points with their unnormalized log-density, shape (...)."""

    log_density: Array

    @classmethod
    def create_empty(cls, dimension: int) -> Self:
        """Return a record with no points."""
        return cls(np.empty((0, dimension)), np.empty(0))

    def select_finite(self) -> Self:
        """Return the points whose log-density is finite."""
        return self[np.isfinite(self.log_density)]

    def select_highest(self, point_count: int) -> Self:
        """Return at most `point_count` points, in decreasing order of log-density."""
        return self[np.argsort(-self.log_density, kind="stable")[:point_count]]


@dataclass(frozen=True)
class Evaluations(PointArrays):
    """Points with the values of the model.

    Attributes:
        log_prior: Shape (...).
        log_likelihood: Shape (...). It is -inf where `log_prior` is.
        blobs: The likelihood's additional outputs, shape (..., blob_count).
    """

    log_prior: Array
    log_likelihood: Array
    blobs: Array

    @property
    def log_density(self) -> Array:
        """The unnormalized log-posterior, shape (...)."""
        return self.log_prior + self.log_likelihood

    def to_density_points(self) -> DensityPoints:
        """Return the points with their log-density alone."""
        return DensityPoints(self.points, self.log_density)
