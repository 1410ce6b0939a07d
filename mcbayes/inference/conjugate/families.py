"""Exponential families of one parameter: densities proportional to exp(Σ coefficient × statistic)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from mcbayes.distributions.scipy_adapter import inverse_chi
from mcbayes.distributions.truncated import Statistic, Terms, Truncated, UnnormalizedDensity, truncate_distribution
from mcbayes.inference.conjugate.scale_limits import require_representable

MAX_SCALE = 1e190  # `ParameterBlock.clip_to_interior` keeps draws 1e-200 from a bound


@dataclass(frozen=True)
class ConjugateFamily:
    """A family of priors and posteriors, with densities proportional to exp(Σ coefficient × statistic(θ)).

    Args:
        distribution: The equivalent scipy family, such as `stats.lognorm`.
        statistics: The sufficient statistics, each a function of the parameter.
        to_scipy: Maps the coefficients, in that order, to a dict of scipy's arguments.
        from_scipy: Maps scipy's arguments, `loc` and `scale` included, to the coefficients; or to None for a prior
            that is outside the family, such as a shifted one.
    """

    distribution: Any
    statistics: Sequence[Statistic]
    to_scipy: Callable[..., Mapping[str, float]]
    from_scipy: Callable[..., Sequence[float] | None] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.distribution, stats.rv_continuous):
            raise TypeError("distribution must be a continuous scipy family without arguments, such as stats.lognorm.")

    @property
    def name(self) -> str:
        return self.distribution.name

    def contains_terms(self, terms: Terms) -> bool:
        """Return whether every statistic with a nonzero coefficient in `terms` belongs to this family."""
        return all(statistic in self.statistics for statistic, coefficient in terms.items() if coefficient)

    def get_coefficients(self, terms: Terms) -> list[np.float64]:
        """Return the coefficients in `terms`, in the order of `statistics`."""
        return [np.float64(terms.get(statistic, 0)) for statistic in self.statistics]

    def member(self, terms: Terms, low: float, high: float) -> Any:
        """Return the normalized distribution with `terms`, truncated to [low, high], or None if it is improper."""
        with np.errstate(all="ignore"):
            arguments = {name: float(value) for name, value in self.to_scipy(*self.get_coefficients(terms)).items()}
        if np.isfinite(list(arguments.values())).all() and not np.isnan(self.distribution.support(**arguments)[0]):
            distribution = truncate_distribution(self.distribution(**arguments), low, high)
            scale = min(arguments.get("scale", 1.0), high - low)
            if isinstance(distribution, Truncated):
                require_representable("the scale of the truncated posterior", scale)
            require_representable("the inverse scale of the posterior", max(1 / scale, 1), MAX_SCALE)
            return distribution
        truncated = truncate_distribution(UnnormalizedDensity(terms), low, high)
        return truncated if truncated.proper else None

    def compute_hyperparameters(self, terms: Terms) -> dict[str, float]:
        """Return the parameters that are reported for the distribution with `terms`."""
        return {name: float(value) for name, value in self.to_scipy(*self.get_coefficients(terms)).items()}

    def prior_weight(self, prior: Terms, posterior: Terms) -> float | None:
        """Return γ in: posterior mean = γ × prior mean + (1 - γ) × data estimate; None if that does not hold."""
        return None


@dataclass(frozen=True, kw_only=True)
class _BuiltInFamily(ConjugateFamily):
    to_hyperparameters: Callable[..., Mapping[str, float]]
    mean_denominator: Callable[..., float] | None  # additive in the prior and the data

    def compute_hyperparameters(self, terms: Terms) -> dict[str, float]:
        with np.errstate(all="ignore"):
            return {
                name: float(value) + 0.0
                for name, value in self.to_hyperparameters(*self.get_coefficients(terms)).items()
            }

    def prior_weight(self, prior: Terms, posterior: Terms) -> float | None:
        if self.mean_denominator is None:
            return None
        prior_denominator, posterior_denominator = (
            self.mean_denominator(*self.get_coefficients(terms)) for terms in (prior, posterior)
        )
        return (
            float(prior_denominator / posterior_denominator) + 0.0
            if prior_denominator >= 0 and posterior_denominator > 0
            else None
        )


NORMAL = _BuiltInFamily(
    stats.norm,
    ("x", "x^2"),
    lambda b, c: {"loc": -b / (2 * c), "scale": (-2 * c) ** -0.5},
    to_hyperparameters=lambda b, c: {"mean": -b / (2 * c), "sd": (-2 * c) ** -0.5},
    mean_denominator=lambda b, c: -c,
)
GAMMA = _BuiltInFamily(
    stats.gamma,
    ("log x", "x"),
    lambda power, c: {"a": power + 1, "scale": -1 / c},
    to_hyperparameters=lambda power, c: {"shape": power + 1, "rate": -c},
    mean_denominator=lambda power, c: -c,
)
BETA = _BuiltInFamily(
    stats.beta,
    ("log x", "log(1-x)"),
    lambda p, q: {"a": p + 1, "b": q + 1},
    to_hyperparameters=lambda p, q: {"a": p + 1, "b": q + 1},
    mean_denominator=lambda p, q: p + q + 2,
)
INVERSE_GAMMA = _BuiltInFamily(
    stats.invgamma,
    ("log x", "1/x"),
    lambda power, c: {"a": -power - 1, "scale": -c},
    to_hyperparameters=lambda power, c: {"shape": -power - 1, "scale": -c},
    mean_denominator=lambda power, c: -power - 2,
)
INVERSE_CHI = _BuiltInFamily(  # its shape and scale are those of the inverse gamma distribution of x²
    inverse_chi,
    ("log x", "1/x^2"),
    lambda power, c: {"a": (-power - 1) / 2, "c": -2, "scale": np.sqrt(-c)},
    to_hyperparameters=lambda power, c: {"shape": (-power - 1) / 2, "scale": -c},
    mean_denominator=None,
)
FAMILIES: dict[str, ConjugateFamily] = {
    "normal": NORMAL,
    "gamma": GAMMA,
    "beta": BETA,
    "inverse gamma": INVERSE_GAMMA,
    "inverse chi": INVERSE_CHI,
}


def get_family_name(family: ConjugateFamily) -> str:
    """Return the name of a built-in family, or else that of its scipy distribution."""
    return next((name for name, known in FAMILIES.items() if known is family), family.name)


def add_terms(*all_terms: Terms) -> dict[Statistic, float]:
    """Return the terms of a product of densities, which are the sums of their coefficients."""
    total: dict[Statistic, float] = {}
    for terms in all_terms:
        for statistic, coefficient in terms.items():
            total[statistic] = total.get(statistic, 0.0) + float(coefficient)
    return total
