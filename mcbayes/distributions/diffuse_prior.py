"""A proper distribution that substitutes for a flat prior on an unbounded range."""

import math
from dataclasses import dataclass

import numpy as np

from mcbayes.numerics.arrays import Array

# The log distance from the center is a mixture of normals. Heuristic: mostly near the scale, but reaching any scale.
COMPONENT_WEIGHTS = np.array([0.6, 0.3, 0.1])
COMPONENT_DEVIATIONS = np.array([1.5, 5.0, 20.0])
_LOG_COEFFICIENTS = np.log(COMPONENT_WEIGHTS / COMPONENT_DEVIATIONS / math.sqrt(2 * math.pi))


@dataclass(frozen=True)
class DiffusePrior:
    """A distribution whose distance from `center` spans many orders of magnitude.

    Attributes:
        center: The point from which distances are measured.
        scale: The median distance.
        side: 1 for values above `center`, -1 for values below it, and 0 for both.
    """

    center: float = 0.0
    scale: float = 1.0
    side: int = 0

    @classmethod
    def from_bounds(cls, low: float, high: float, hint: float = math.nan) -> DiffusePrior:
        """Return the distribution for a range with an infinite end. `hint` is a typical value, or NaN."""
        if math.isinf(low) and math.isinf(high):
            center = 0.0 if math.isnan(hint) else hint
            return cls(center, abs(center) or 1.0)
        bound, side = (low, 1) if math.isfinite(low) else (high, -1)
        hint_distance = abs(hint - bound)
        return cls(bound, hint_distance if hint_distance > 0 else abs(bound) or 1.0, side)

    def rvs(self, size: int, random_state: np.random.Generator) -> Array:
        """Return draws, shape (size,)."""
        deviations = random_state.choice(COMPONENT_DEVIATIONS, size, p=COMPONENT_WEIGHTS)
        distances = self.scale * np.exp(random_state.normal(0, deviations))
        signs = self.side or random_state.choice([-1, 1], size)
        return self.center + distances * signs

    def logpdf(self, x: Array) -> Array:
        """Return the log-density at each element of `x`."""
        distances = self.side * (x - self.center) if self.side else np.abs(x - self.center)
        log_distances = np.log(np.maximum(distances, np.spacing(abs(self.center))))  # a draw can round to the center
        scores = (log_distances[..., None] - math.log(self.scale)) / COMPONENT_DEVIATIONS
        log_mixture = np.logaddexp.reduce(_LOG_COEFFICIENTS - scores**2 / 2, axis=-1)
        log_side_count = 0 if self.side else math.log(2)
        return np.where(distances >= 0, log_mixture - log_distances - log_side_count, -np.inf)
