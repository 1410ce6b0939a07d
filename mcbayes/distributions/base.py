"""The interface of univariate distributions, and the text of their arguments."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from mcbayes.numerics.arrays import Array


class UnivariateDistribution(ABC):
    """A univariate distribution with the methods of a frozen scipy one. They act elementwise on arrays.

    Attributes:
        integer: Whether it is discrete. `pdf` is then the probability mass, and `pmf` and `logpmf` exist.
        circular: Whether `support()` is one period of an angle.
        user_defined: Whether the density comes from the user's code, and so can be unnormalized.
    """

    integer: bool = False
    circular: bool = False
    user_defined: bool = False

    @abstractmethod
    def logpdf(self, x: Any) -> Array:
        """Return the log-density at `x`."""

    @abstractmethod
    def cdf(self, x: Any) -> Array:
        """Return P(X <= x)."""

    @abstractmethod
    def ppf(self, q: Any) -> Array:
        """Return the quantile at the probability `q`."""

    @abstractmethod
    def mean(self) -> float:
        """Return the mean."""

    @abstractmethod
    def std(self) -> float:
        """Return the standard deviation."""

    @abstractmethod
    def support(self) -> tuple[Any, Any]:
        """Return the lower and upper ends of the support."""

    def pdf(self, x: Any) -> Array:
        """Return the density at `x`."""
        with np.errstate(over="ignore"):
            return np.exp(self.logpdf(x))

    def sf(self, x: Any) -> Array:
        """Return P(X > x)."""
        return 1 - self.cdf(x)

    def isf(self, q: Any) -> Array:
        """Return the quantile at the upper tail probability `q`."""
        return self.ppf(1 - np.asarray(q))

    def var(self) -> float:
        """Return the variance."""
        return self.std() ** 2

    def median(self) -> float:
        """Return the median."""
        return float(self.ppf(0.5))

    def rvs(self, size: Any = (), random_state: Any = None) -> Array:
        """Return draws of shape `size`. `random_state` is a seed or a numpy generator."""
        return self.ppf(np.random.default_rng(random_state).random(size))

    def __getattr__(self, name: str) -> Any:
        # As in scipy, only a discrete distribution has these.
        if name in ("pmf", "logpmf") and self.integer:
            return self.pdf if name == "pmf" else self.logpdf
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")


def format_number(value: Any) -> str:
    """Return a short text for a number, or an array of numbers, that parses back to the same floats."""
    if np.ndim(value):
        return f"[{', '.join(map(format_number, value))}]"
    text = f"{float(value):g}"
    return text if float(text) == value else repr(float(value))


def format_stable_repr(instance: Any) -> str:
    """Return `str(instance)` on one line, or the name of its type if that text contains a memory address."""
    text = " ".join(str(instance).split())
    return type(instance).__name__.removesuffix("_frozen") if " at 0x" in text else text
