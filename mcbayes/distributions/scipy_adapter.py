"""Adapters from scipy's frozen distributions and random variables to `UnivariateDistribution`.

This is the only module that uses private attributes of scipy. tests/distributions/test_scipy_adapter.py checks each.
"""

import math
from typing import Any

import numpy as np
from scipy import special, stats

from mcbayes.distributions.base import UnivariateDistribution, format_number, format_stable_repr
from mcbayes.numerics.arrays import Array
from mcbayes.validation.data import get_unit

FAMILY_TYPES = (stats.rv_continuous, stats.rv_discrete)
STANDARD_ARGUMENTS = {"loc": 0, "scale": 1}


class _InverseChiFamily(type(stats.gengamma)):  # type: ignore[misc]
    def _munp(self, n: Array, a: Array, c: Array) -> Array:
        # scipy applies the formula to moments that do not exist.
        return np.where(a + n / c > 0, special.poch(a, n / c), np.inf)


inverse_chi = _InverseChiFamily(a=0.0, name="inverse_chi")
"""With c = -2, the distribution of a standard deviation whose square is inverse gamma."""


class FrozenAdapter(UnivariateDistribution):
    """Adapts a frozen scipy distribution, or any object with its methods.

    Attributes:
        source: The adapted object.
        family: The family in `scipy.stats`, such as `stats.gamma`; None for any other.
        arguments: All arguments of `family` by name; empty if `family` is None.

    Raises:
        TypeError: If an argument has a unit.
    """

    def __init__(self, source: Any) -> None:
        self.source = source
        self.integer = hasattr(source, "pmf")
        generator = getattr(source, "dist", source)
        family = _find_family_by_name(generator)
        is_scipy_family = type(family) is type(generator) and (family.a, family.b) == (generator.a, generator.b)
        self.family = family if generator is not source and is_scipy_family else None
        self.circular = self.family in (stats.vonmises, stats.wrapcauchy)
        self.user_defined = not (is_scipy_family or _is_tabulated(generator) or is_defined_in(generator, "mcbayes"))
        self.arguments: dict[str, Any] = {} if self.family is None else _get_frozen_arguments(source)
        if any(map(get_unit, self.arguments.values())):
            raise TypeError(f"stats.{generator.name} was given a quantity. Pass plain numbers, all in one unit.")

    def logpdf(self, x: Any) -> Array:
        return self.source.logpmf(x) if self.integer else self.source.logpdf(x)

    def cdf(self, x: Any) -> Array:
        return self.source.cdf(x)

    def sf(self, x: Any) -> Array:
        return self.source.sf(x)

    def ppf(self, q: Any) -> Array:
        return self.source.ppf(q)

    def isf(self, q: Any) -> Array:
        return self.source.isf(q)

    def mean(self) -> float:
        return self.source.mean()

    def std(self) -> float:
        if self.family is not None and "scale" in self.arguments:  # the square of the scale can underflow or overflow
            return self.arguments["scale"] * self.family.std(**self.arguments | {"scale": 1})
        return self.source.std()

    def support(self) -> tuple[Any, Any]:
        if self.family is stats.vonmises:  # scipy's support is the real line
            center = np.asarray(self.arguments["loc"])
            half_period = math.pi * np.asarray(self.arguments["scale"])
            return center - half_period, center + half_period
        return self.source.support()

    def rvs(self, size: Any = (), random_state: Any = None) -> Array:
        if random_state is None:  # scipy would use numpy's global generator
            random_state = np.random.default_rng()
        if self.family is stats.vonmises:  # scipy wraps its draws to [-pi, pi] for any loc
            standard_draws = self.source.dist.rvs(self.arguments["kappa"], size=size, random_state=random_state)
            return self.arguments["loc"] + self.arguments["scale"] * standard_draws
        return self.source.rvs(size=size, random_state=random_state)

    def __repr__(self) -> str:
        if self.family is None:
            return format_stable_repr(getattr(self.source, "dist", self.source))
        omitted = STANDARD_ARGUMENTS if get_shape_names(self.family) else {}
        arguments = [
            f"{name}={format_number(value)}"
            for name, value in self.arguments.items()
            if not np.array_equal(value, omitted.get(name, math.nan))
        ]
        return f"{self.family.name}({', '.join(arguments)})"


class RandomVariableAdapter(UnivariateDistribution):
    """Adapts a scipy random variable, such as `stats.Normal(mu=0, sigma=1)`.

    Attributes:
        source: The adapted object.
    """

    def __init__(self, source: Any) -> None:
        self.source = source
        self.integer = is_discrete(type(source))
        self.user_defined = type(source).__name__ == "CustomDistribution" and _find_wrapped_family(source) is None
        self._is_truncated = type(source).__name__ == "TruncatedDistribution"

    def logpdf(self, x: Any) -> Array:
        low, high = self.support()  # validation_policy="skip_all" disables scipy's support check
        with np.errstate(all="ignore"):
            log_density = self.source.logpmf(x) if self.integer else self.source.logpdf(x)
        return np.where((x < low) | (x > high), -np.inf, log_density)[()]

    def cdf(self, x: Any) -> Array:
        return self.source.cdf(np.floor(x) if self.integer else x)

    def sf(self, x: Any) -> Array:
        return self.source.ccdf(np.floor(x) if self.integer else x)

    def ppf(self, q: Any) -> Array:
        return self._invert_truncated(q, 1 - np.asarray(q)) if self._is_truncated else self.source.icdf(q)

    def isf(self, q: Any) -> Array:
        return self._invert_truncated(1 - np.asarray(q), q) if self._is_truncated else self.source.iccdf(q)

    def mean(self) -> float:
        return self.source.mean()

    def std(self) -> float:
        return self.source.standard_deviation()

    def support(self) -> tuple[Any, Any]:
        return self.source.support()

    def __repr__(self) -> str:
        return " ".join(str(self.source).split())

    def _invert_truncated(self, mass_below: Any, mass_above: Any) -> Array:
        """Return quantiles from the base's log tail probability; scipy's are inf for a truncation far in a tail."""
        base = self.source._dist
        low, high = self.support()
        is_upper_tail = np.all(base.cdf(low) > 0.5)
        log_tail, inverse_log_tail = (base.logccdf, base.ilogccdf) if is_upper_tail else (base.logcdf, base.ilogcdf)
        with np.errstate(divide="ignore"):
            log_level = np.logaddexp(np.log(mass_above) + log_tail(low), np.log(mass_below) + log_tail(high))
        return np.clip(inverse_log_tail(np.minimum(log_level, 0)), low, high)


def is_distribution(candidate: Any) -> bool:
    """Return whether `as_distribution` accepts `candidate`."""
    if isinstance(candidate, type):
        return False
    if isinstance(candidate, FAMILY_TYPES):
        return _is_tabulated(candidate)
    return hasattr(candidate, "support") and (hasattr(candidate, "ppf") or hasattr(candidate, "icdf"))


def as_distribution(source: Any) -> UnivariateDistribution:
    """Adapt a frozen scipy distribution or a scipy random variable. A `UnivariateDistribution` is returned unchanged.

    Raises:
        TypeError: If `source` is not a univariate distribution.
    """
    if isinstance(source, UnivariateDistribution):
        return source
    if not is_distribution(source):
        raise TypeError(f"{source!r:.80} is not a distribution of one variable. Pass one such as stats.norm(0, 1).")
    return FrozenAdapter(source) if hasattr(source, "ppf") else RandomVariableAdapter(source)


def identify_family(source: Any) -> tuple[str, dict[str, Any]]:
    """Find the family in `scipy.stats` whose density is proportional to that of `source` on its support.

    Args:
        source: Anything that `as_distribution` accepts. Truncation by `stats.truncate` is ignored.

    Returns:
        The family's name and all its arguments by name, or ("", {}) if there is none.
    """
    if isinstance(getattr(source, "dist", None), _InverseChiFamily):
        return "gengamma", _get_frozen_arguments(source)
    if isinstance(adapter := as_distribution(source), FrozenAdapter):
        return ("" if adapter.family is None else adapter.family.name), adapter.arguments
    match type(source).__name__:  # scipy exports few of these classes
        case "Normal" | "StandardNormal" if isinstance(source, stats.Normal):
            return "norm", {"loc": source.mu, "scale": source.sigma}
        case "Uniform" if type(source) is stats.Uniform:
            return "uniform", {"loc": source.a, "scale": source.b - source.a}
        case "TruncatedDistribution":
            return identify_family(source._dist)
        case "ShiftedScaledDistribution" if np.all(source.scale > 0):
            name, arguments = identify_family(source._dist)
            if name:
                loc = source.loc + source.scale * arguments["loc"]
                return name, arguments | {"loc": loc, "scale": source.scale * arguments["scale"]}
        case "CustomDistribution" if not adapter.integer and (family := _find_wrapped_family(source)):
            return family.name, source._parameters | STANDARD_ARGUMENTS
    return "", {}


def get_normal_inverse_gamma_arguments(source: Any) -> tuple[float, float, float, float]:
    """Return the mean, precision ratio, shape and scale (mu, lmbda, a, b) of a frozen `stats.normal_inverse_gamma`."""
    mean, precision_ratio, shape, scale = map(float, source._shapes)
    return mean, precision_ratio, shape, scale


def has_fixed_support(family: Any) -> bool:
    """Return whether the support of a family in FAMILY_TYPES is independent of its shape arguments."""
    return bool(type(family)._get_support.__qualname__.startswith("rv_generic"))


def has_explicit_quantiles(distribution: Any) -> bool:
    """Return whether `distribution` adapts a frozen one whose `ppf` is not scipy's generic root search on the cdf."""
    if not isinstance(distribution, FrozenAdapter):
        return False
    return overrides_quantiles(getattr(distribution.source, "dist", distribution.source))


def overrides_quantiles(family: Any) -> bool:
    """Return whether the `ppf` of a family is not scipy's generic root search on the cdf."""
    return getattr(type(family), "_ppf", None) not in (stats.rv_continuous._ppf, stats.rv_discrete._ppf)


def is_defined_in(instance: Any, *packages: str) -> bool:
    """Return whether the instance's class is defined in one of the top-level packages."""
    return type(instance).__module__.partition(".")[0] in packages


def is_discrete(family: Any) -> bool:
    """Return whether a family in FAMILY_TYPES, or a class of random variables, is discrete."""
    base_names = [base.__name__ for base in getattr(family, "__mro__", ())]  # scipy does not export the base class
    return isinstance(family, stats.rv_discrete) or "DiscreteDistribution" in base_names


def get_shape_names(family: Any) -> list[str]:
    """Return the names of the shape arguments of a family in FAMILY_TYPES, in order."""
    return family.shapes.replace(",", " ").split() if family.shapes else []


def get_argument_names(family: Any) -> list[str]:
    """Return the names of all arguments of a family in FAMILY_TYPES, in order."""
    return [*get_shape_names(family), "loc", *([] if is_discrete(family) else ["scale"])]


def _get_frozen_arguments(source: Any) -> dict[str, Any]:
    names = get_argument_names(source.dist)
    arguments = STANDARD_ARGUMENTS | dict(zip(names, source.args, strict=False)) | source.kwds
    return {name: arguments[name] for name in names}


def _is_tabulated(generator: Any) -> bool:
    """Return whether a family was built from a histogram or a table of values, and so takes no arguments."""
    return isinstance(generator, stats.rv_histogram) or hasattr(generator, "xk")


def _find_family_by_name(generator: Any) -> Any:
    """Return the member of `scipy.stats` that has the generator's name, or None."""
    return getattr(stats, str(getattr(generator, "name", "")), None)


def _find_wrapped_family(source: Any) -> Any:
    """Return the family in `scipy.stats` whose methods a result of `stats.make_distribution` uses, or None."""
    formula = getattr(source, "_pmf_formula" if is_discrete(type(source)) else "_pdf_formula", None)
    family = getattr(formula, "__self__", None)
    return family if family is _find_family_by_name(family) else None
