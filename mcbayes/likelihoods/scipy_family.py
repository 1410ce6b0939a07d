"""A likelihood from any scipy.stats distribution."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mcbayes.distributions.scipy_adapter import (
    FAMILY_TYPES,
    as_distribution,
    get_argument_names,
    get_shape_names,
    has_fixed_support,
    is_discrete,
    is_distribution,
)
from mcbayes.likelihoods.arguments import ConstantArgument
from mcbayes.likelihoods.family import ArgumentValues, FamilyLikelihood
from mcbayes.numerics.arrays import Array
from mcbayes.validation.data import require_elements, validate_column


class Distribution(FamilyLikelihood):
    """Data from a scipy distribution, as in `Distribution(x, stats.weibull_min, c="shape", scale="life")`.

    Args:
        x: The data, shape (data,).
        family: A family such as `stats.gamma` or `stats.Normal`, or a distribution with its arguments already set.
        **arguments: The family's arguments, by scipy's names.
    """

    def __init__(self, x: Any, family: Any, /, **arguments: Any) -> None:
        if isinstance(family, FAMILY_TYPES):
            required, allowed = get_shape_names(family), get_argument_names(family)
            if not set(required) <= arguments.keys() <= set(allowed):
                raise TypeError(f"{family.name} takes the arguments {', '.join(allowed)}, got {list(arguments)}.")
            self._generator, has_integer_data = family, hasattr(family, "pmf")
        elif isinstance(family, type) and hasattr(family, "icdf"):
            self._generator, has_integer_data = _ClassicFamilyAdapter(family), is_discrete(family)
        elif is_distribution(family) and not arguments:
            self._generator, has_integer_data = (
                _ClassicFamilyAdapter(partial(as_distribution, family)),
                as_distribution(family).integer,
            )
        else:
            raise TypeError(
                f"family must be a scipy family with its arguments by name, as in Distribution(x, stats.gamma, a='k'), "
                f"or a complete distribution with none; got {family!r:.60}."
            )
        self.kind = "counts" if has_integer_data else "measurements"
        self._method = "logpmf" if has_integer_data else "logpdf"
        super().__init__(x)
        for label, declaration in arguments.items():
            if isinstance(declaration, float) and np.isinf(declaration):  # an infinite bound, as in truncnorm
                self.arguments[label] = ConstantArgument(np.array(declaration))
            else:
                self._declare_argument(
                    label, declaration, self.unit if label in ("loc", "scale", "mu", "sigma") else None
                )
        self._validate_support()

    def _validate_data(self, data: Any) -> Array:
        return validate_column("x", data, self.unit)

    def _validate_support(self) -> None:
        if self.kind == "counts":
            require_elements("x", self.observed, self.observed % 1 == 0, "a whole number")
        if isinstance(self._generator, FAMILY_TYPES) and self._has_constant_support():
            constants = {
                label: argument.value if isinstance(argument, ConstantArgument) else 1.0
                for label, argument in self.arguments.items()
            }
            low, high = self._generator.support(**constants)
            is_outside = (self.observed < low) | (self.observed > high)
            require_elements("x", self.observed, ~is_outside, f"inside the support of {self._generator.name}")

    def _has_constant_support(self) -> bool:
        """Return whether the support is independent of the parameters."""
        varying = {label for label, argument in self.arguments.items() if not isinstance(argument, ConstantArgument)}
        family = self._generator
        has_fixed_bounds = has_fixed_support(family)
        is_scale_invariant = all(end == 0 or np.isinf(end) for end in (family.a, family.b))
        return not varying or (
            has_fixed_bounds and "loc" not in varying and ("scale" not in varying or is_scale_invariant)
        )

    def _find_invalid_arguments(self, arguments: ArgumentValues) -> Array:
        """Return the mask of invalid arguments, for which scipy's `support` is NaN."""
        return np.atleast_2d(
            np.isnan(self._generator.support(**arguments)[0]) & ~np.isnan(sum(map(np.abs, arguments.values())))
        )

    def _compute_log_density(self, x: Array, arguments: ArgumentValues) -> Array:
        return np.atleast_2d(getattr(self._generator, self._method)(x, **arguments))

    def get_scipy_family(self, arguments: ArgumentValues) -> tuple[Any, ArgumentValues]:
        return self._generator, arguments


class _ClassicFamilyAdapter:
    """The interface of a classic scipy family for a `factory` that builds a distribution from its arguments."""

    def __init__(self, factory: Callable[..., Any]) -> None:
        self.factory = factory

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_") or method == "make":
            raise AttributeError(method)
        return lambda *x, **arguments: getattr(as_distribution(self.factory(**arguments)), method)(*x)

    def logcdf(self, x: Array, **arguments: Array) -> Array:
        return np.log(self.cdf(x, **arguments))

    def logsf(self, x: Array, **arguments: Array) -> Array:
        return np.log(self.sf(x, **arguments))

    def rvs(self, *, size: int, random_state: np.random.Generator, **arguments: Array) -> Array:
        return self.ppf(random_state.random(size), **arguments)
