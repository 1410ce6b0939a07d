"""The reference distribution of a prior, on the continuous parameter space."""

from dataclasses import dataclass

import numpy as np

from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.numerics.arrays import Array
from mcbayes.prior_analysis.reference import PriorReference


@dataclass(frozen=True)
class ReferenceSampler:
    """A normalized distribution that covers the prior, with dequantized integers."""

    reference: PriorReference
    space: ParameterSpace

    @property
    def start(self) -> Array | None:
        """The user's starting point, shape (d,)."""
        return None if self.reference.start is None else self.space.compute_gaps(self.reference.start)

    def draw_points(self, rng: np.random.Generator, point_count: int) -> Array:
        """Return draws, shape (point_count, d). The prior may exclude some, and those may contain NaN."""
        return self.space.dequantize_points(self.space.compute_gaps(self.reference.draw_points(rng, point_count)), rng)

    def compute_log_density(self, points: Array) -> Array:
        """Return the normalized log-density at `points`, shape (n, d), as shape (n,)."""
        return self.reference.compute_log_density(self.space.to_model_values(points))
