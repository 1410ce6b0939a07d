"""Covariance functions for `GaussianProcess`. They combine with `+` and `*`, also with any callable kernel.

Each argument is a constant, a parameter name or a function of parameters. `amplitude` is the standard deviation of
the process, in the unit of y. `length` and `period` are in the unit of x. Below, r is the distance between two points.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from scipy import special

from mcbayes.likelihoods.arguments import get_parameter_names
from mcbayes.numerics.arrays import Array
from mcbayes.validation.arguments import validate_number

__all__ = ["DampedOscillator", "Exponential", "Kernel", "Matern", "Periodic", "QuasiPeriodic", "SquaredExponential"]

MATERN_ORDER_RANGE = (0.1, 30)  # the Bessel function overflows at higher orders, which are nearly squared exponential
MIN_BESSEL_ARGUMENT = 1e-8  # the Bessel function of order 30 is finite above it
# celerite2 represents critical damping by a slow oscillation. At this frequency, relative to the decay rate, the power
# spectrum changes by 1e-6 (its square). The rounding error grows as its inverse square, and dominates below it.
CRITICAL_FREQUENCY_RATIO = 1e-3


class Kernel:
    """A covariance function: the sum of `products`, each a tuple of components to multiply."""

    def __init__(self, products: tuple[tuple[KernelComponent, ...], ...]) -> None:
        self.products = products

    def __add__(self, other: Any) -> Kernel:
        return Kernel(self.products + convert_to_kernel(other).products)

    def __mul__(self, other: Any) -> Kernel:
        right_products = convert_to_kernel(other).products
        return Kernel(tuple(left + right for left in self.products for right in right_products))

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return " + ".join(" * ".join(type(factor).__name__ for factor in product) for product in self.products)


class KernelComponent(Kernel):
    """A kernel that is not a sum or a product.

    Attributes:
        declarations: The user's arguments, by name.
        is_semiseparable: Whether `build_celerite_term` is defined, so that a time series is solved in linear time.
        is_isotropic: Whether the kernel is positive definite for points with several coordinates.
    """

    is_semiseparable = False
    is_isotropic = True

    def __init__(self, **declarations: Any) -> None:
        super().__init__(((self,),))
        self.declarations = declarations

    def compute_covariance(self, distance: Array, *arguments: Any) -> Array:
        """Return the covariance at each `distance`, for scalar `arguments` in the order of `declarations`."""
        raise NotImplementedError

    def build_celerite_term(self, terms: ModuleType, *arguments: Any) -> Any:
        """Return the same covariance as a class of the module `celerite2.terms`."""
        raise NotImplementedError


class SquaredExponential(KernelComponent):
    """amplitude² exp(-r² / (2 length²)), for an infinitely differentiable process."""

    def __init__(self, amplitude: Any, length: Any) -> None:
        super().__init__(amplitude=amplitude, length=length)

    def compute_covariance(self, distance: Array, *arguments: Any) -> Array:
        amplitude, length = arguments
        return amplitude**2 * np.exp(-0.5 * (distance / length) ** 2)


class Matern(KernelComponent):
    """The Matérn kernel of a constant `order` ν (Rasmussen & Williams 2006, equation 4.14).

    For the default order it is amplitude² (1 + s) exp(-s), with s = √3 r / length.
    """

    def __init__(self, amplitude: Any, length: Any, order: float = 1.5) -> None:
        super().__init__(amplitude=amplitude, length=length)
        self.order = validate_number("order", order, *MATERN_ORDER_RANGE)
        self.is_semiseparable = self.order in (0.5, 1.5)

    def compute_covariance(self, distance: Array, *arguments: Any) -> Array:
        amplitude, length = arguments
        scaled = distance * (np.sqrt(2 * self.order) / length)
        match self.order:
            case 0.5:
                correlation = np.exp(-scaled)
            case 1.5:
                correlation = (1 + scaled) * np.exp(-scaled)
            case 2.5:
                correlation = (1 + scaled + scaled**2 / 3) * np.exp(-scaled)
            case order:
                clipped = np.maximum(scaled, MIN_BESSEL_ARGUMENT if order > 1 else 0)
                bessel_term = (clipped / 2) ** order * special.kv(order, clipped)
                correlation = np.where(scaled > 0, 2 / special.gamma(order) * bessel_term, 1)
        return amplitude**2 * correlation

    def build_celerite_term(self, terms: ModuleType, *arguments: Any) -> Any:
        amplitude, length = arguments
        if self.order == 0.5:
            return terms.RealTerm(a=amplitude**2, c=1 / length)
        return terms.Matern32Term(sigma=amplitude, rho=length, eps=CRITICAL_FREQUENCY_RATIO / length)


class Exponential(Matern):
    """amplitude² exp(-r / length): the damped random walk, or Ornstein-Uhlenbeck process."""

    def __init__(self, amplitude: Any, length: Any) -> None:
        super().__init__(amplitude, length, 0.5)


class Periodic(KernelComponent):
    """amplitude² exp(-2 sin²(π r / period) / smoothness²). A large `smoothness` gives a nearly sinusoidal process."""

    is_isotropic = False

    def __init__(self, amplitude: Any, period: Any, smoothness: Any = 1.0) -> None:
        super().__init__(amplitude=amplitude, period=period, smoothness=smoothness)

    def compute_covariance(self, distance: Array, *arguments: Any) -> Array:
        amplitude, period, smoothness = arguments
        return amplitude**2 * np.exp(-2 * (np.sin(np.pi / period * distance) / smoothness) ** 2)


class QuasiPeriodic(Kernel):
    """`Periodic(amplitude, period, smoothness) * SquaredExponential(1, length)`, as for a spotted, rotating star."""

    def __init__(self, amplitude: Any, period: Any, length: Any, smoothness: Any = 1.0) -> None:
        super().__init__((Periodic(amplitude, period, smoothness) * SquaredExponential(1.0, length)).products)


class DampedOscillator(KernelComponent):
    """A harmonic oscillator that is driven by white noise (Foreman-Mackey et al. 2017, equation 23).

    `period` is the undamped period. The `quality` factor is 1/2 for critical damping, and 1/√2 for granulation.
    """

    is_semiseparable = True
    is_isotropic = False

    def __init__(self, amplitude: Any, period: Any, quality: Any) -> None:
        super().__init__(amplitude=amplitude, period=period, quality=quality)

    def compute_covariance(self, distance: Array, *arguments: Any) -> Array:
        amplitude, period, quality = arguments
        decay = distance * (np.pi / (period * quality))
        ratio = np.sqrt(abs(4 * quality**2 - 1))
        if quality >= 0.5:
            phase = ratio * decay
            return amplitude**2 * np.exp(-decay) * (np.cos(phase) + decay * np.sinc(phase / np.pi))
        # exp(-decay) times cosh and sinh, without overflow or cancellation.
        slow_term = np.exp(-decay * 4 * quality**2 / (1 + ratio))
        return amplitude**2 * slow_term * (1 - np.expm1(-2 * ratio * decay) * (1 / ratio - 1) / 2)

    def build_celerite_term(self, terms: ModuleType, *arguments: Any) -> Any:
        amplitude, period, quality = arguments
        return terms.SHOTerm(sigma=amplitude, rho=period, Q=quality, eps=CRITICAL_FREQUENCY_RATIO**2)


class FunctionKernel(KernelComponent):
    """The user's `function(x1, x2, ...)`, which takes parameters by name after two arrays that broadcast."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        self.parameter_names = get_parameter_names("kernel", function, skip=2)


def convert_to_kernel(kernel: Any) -> Kernel:
    """Return `kernel`, or wrap a callable. Raises TypeError for anything else."""
    if isinstance(kernel, Kernel):
        return kernel
    if not callable(kernel) or isinstance(kernel, type):
        raise TypeError(
            'kernel must be an instance from mb.kernels, such as Matern("amplitude", "length"), or a function '
            f"kernel(x1, x2, ...), not {kernel!r:.60}."
        )
    return FunctionKernel(kernel)
