"""Credible regions in one dimension."""

import numbers
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import wrap_periodic


@dataclass(frozen=True)
class Region:
    """A union of closed intervals. `x in region` tests one value."""

    intervals: list[tuple[float, float]]
    """Sorted `(low, high)` pairs; `low > high` wraps around a period."""
    masses: list[float]
    """The probability in each interval."""
    periodic_bounds: tuple[float, float] | None = field(default=None, repr=False)
    discrete: bool = field(default=False, repr=False)

    @property
    def mass(self) -> float:
        """The total probability. For an integer quantity it can be well above the requested level."""
        return sum(self.masses)

    def contains(self, x: ArrayLike) -> Array:
        """Return whether each value lies in the region, in the shape of `x`."""
        x = np.asarray(x, dtype=float)
        if self.periodic_bounds is not None:
            x = wrap_periodic(x, *self.periodic_bounds)
        is_inside = np.zeros(x.shape, dtype=bool)
        for low, high in self.intervals:
            is_between = (low <= x) | (x <= high) if low > high else (low <= x) & (x <= high)
            if self.discrete and low != high:
                is_between &= x == np.round(x)
            is_inside |= is_between
        return is_inside

    def __contains__(self, x: float) -> bool:
        return bool(self.contains(x))

    def __iter__(self) -> NoReturn:
        raise TypeError("A Region can hold several intervals. Read its (low, high) pairs from .intervals.")


def check_probability(prob: float, argument: str = "prob") -> float:
    """Return `prob` as a float. Error messages call it `argument`.

    Raises:
        TypeError: If it is not a real number.
        ValueError: If it is not strictly between 0 and 1.
    """
    if not isinstance(prob, numbers.Real):
        raise TypeError(f"{argument} must be a number between 0 and 1, such as 0.95, not {prob!r}.")
    if not 0 < prob < 1:
        raise ValueError(f"{argument} must lie strictly between 0 and 1, such as 0.95 for 95%, not {prob!r}.")
    return float(prob)
