"""Losses `loss(theta, a)`: the cost of reporting `a` when the true value is `theta`."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcbayes.numerics.arrays import Array

__all__ = ["Absolute", "Linear", "Quadratic", "ZeroOne"]


@dataclass(frozen=True)
class Quadratic:
    """The squared error, which the mean minimizes."""

    def __call__(self, theta: Array | float, a: float) -> Any:
        return np.subtract(theta, a) ** 2


@dataclass(frozen=True)
class Absolute:
    """The absolute error, which the median minimizes."""

    def __call__(self, theta: Array | float, a: float) -> Any:
        return np.abs(np.subtract(theta, a))


@dataclass(frozen=True)
class ZeroOne:
    """No loss within `epsilon` of the true value, and 1 otherwise. At `epsilon=0` the estimate is the mode."""

    epsilon: float

    def __post_init__(self) -> None:
        if not (isinstance(self.epsilon, numbers.Real) and 0 <= self.epsilon < math.inf):
            raise ValueError(f"epsilon must be a finite number, 0 or more, not {self.epsilon!r}.")

    def __call__(self, theta: Array | float, a: float) -> Any:
        return 1.0 * (np.abs(np.subtract(theta, a)) > self.epsilon)


@dataclass(frozen=True)
class Linear:
    """A cost of `over` for each unit too high and `under` for each too low.

    The `under / (over + under)` quantile minimizes it.
    """

    over: float
    under: float

    def __post_init__(self) -> None:
        for name, cost in (("over", self.over), ("under", self.under)):
            if not (isinstance(cost, numbers.Real) and 0 < cost < math.inf):
                raise ValueError(f"{name} must be a positive, finite cost, not {cost!r}.")

    def __call__(self, theta: Array | float, a: float) -> Any:
        excess = np.subtract(a, theta)
        return np.where(excess > 0, self.over * excess, -self.under * excess)
