"""Conjugate pairs: a likelihood argument, a prior family, and each datum's contribution to its coefficients."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from mcbayes.inference.conjugate.families import FAMILIES, ConjugateFamily
from mcbayes.likelihoods import Binomial, Exponential, Gamma, Normal, Poisson
from mcbayes.likelihoods.scipy_family import Distribution
from mcbayes.numerics.arrays import Array


@dataclass(frozen=True)
class ConjugatePair:
    """A likelihood that is conjugate in one of its arguments. Call it as `pair(data, **arguments)` for a likelihood.

    Args:
        likelihood: The scipy family of the data, such as `stats.geom`.
        argument: The name of the scipy argument to infer.
        family: A `ConjugateFamily`, or the name of a built-in one, whose statistics of the parameter θ are
            "beta": log θ, log(1 - θ); "gamma": log θ, θ; "normal": θ, θ²; "inverse gamma": log θ, 1/θ;
            "inverse chi": log θ, 1/θ².
        coefficients: `coefficients(x, **other_arguments)` returns the coefficient of each statistic in the
            log-density of each datum. They are checked against scipy's density in every fit.
        predictive: Optionally, `predictive(hyperparameters, **other_arguments)` gives a new datum's distribution.
    """

    likelihood: Any
    argument: str
    family: Any
    coefficients: Callable[..., Sequence[Any]]
    predictive: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        family = FAMILIES.get(self.family) if isinstance(self.family, str) else self.family
        if not isinstance(family, ConjugateFamily):
            raise ValueError(f"family is {self.family!r:.80}. Give a ConjugateFamily or one of {list(FAMILIES)}.")
        if not callable(self.coefficients):
            raise TypeError("coefficients must be a function of the data, such as `lambda x: (1, x - 1)`.")
        object.__setattr__(self, "family", family)

    def __call__(self, x: Any, /, **arguments: Any) -> PairLikelihood:
        if self.argument not in arguments:
            raise TypeError(f"Give the pair's argument a parameter's name, as in {self.argument}={self.argument!r}.")
        return PairLikelihood(self, x, **arguments)

    def per_datum(self, x: Array, known_arguments: Mapping[str, Array]) -> list[Array]:
        """Return the coefficient of each statistic for each datum, as arrays with the shape of `x`."""
        coefficients = self.coefficients(x, **known_arguments)
        if not isinstance(coefficients, tuple | list) or len(coefficients) != len(self.family.statistics):
            raise ValueError(f"coefficients must return a tuple of {len(self.family.statistics)}, one per statistic.")
        return [np.broadcast_to(np.asarray(values, float), x.shape) for values in coefficients]


class PairLikelihood(Distribution):
    """The likelihood of a user-defined `ConjugatePair`."""

    def __init__(self, pair: ConjugatePair, x: Any, /, **arguments: Any) -> None:
        super().__init__(x, pair.likelihood, **arguments)
        self.pair = pair


PAIRS = (
    ConjugatePair(
        Binomial,
        "p",
        "beta",
        lambda x, trials: (x, trials - x),
        lambda posterior, trials: stats.betabinom(int(trials), posterior["a"], posterior["b"]),
    ),
    ConjugatePair(
        Poisson,
        "rate",
        "gamma",
        lambda x, exposure: (x, -exposure),
        lambda posterior, exposure: stats.nbinom(
            posterior["shape"], posterior["rate"] / (posterior["rate"] + exposure)
        ),
    ),
    ConjugatePair(
        Gamma,
        "rate",
        "gamma",
        lambda x, shape: (shape, -x),
        lambda posterior, shape: stats.betaprime(shape, posterior["shape"], scale=posterior["rate"]),
    ),
    ConjugatePair(
        Exponential,
        "rate",
        "gamma",
        lambda x: (1, -x),
        lambda posterior: stats.lomax(posterior["shape"], scale=posterior["rate"]),
    ),
    ConjugatePair(
        Normal,
        "mean",
        "normal",
        lambda x, sd: (x / sd**2, -0.5 / sd**2),
        lambda posterior, sd: stats.norm(posterior["mean"], np.hypot(posterior["sd"], sd)),
    ),
    ConjugatePair(
        Normal,
        "variance",
        "inverse gamma",
        lambda x, mean: (-0.5, -0.5 * (x - mean) ** 2),
        lambda posterior, mean: stats.t(2 * posterior["shape"], mean, np.sqrt(posterior["scale"] / posterior["shape"])),
    ),
    ConjugatePair(
        Normal,
        "sd",
        "inverse chi",
        lambda x, mean: (-1, -0.5 * (x - mean) ** 2),
        lambda posterior, mean: stats.t(2 * posterior["shape"], mean, np.sqrt(posterior["scale"] / posterior["shape"])),
    ),
)


def find_pair(likelihood: Any, argument: str) -> ConjugatePair | None:
    """Return the conjugate pair for `argument` of `likelihood`, or None."""
    if type(likelihood) is PairLikelihood:
        return likelihood.pair if likelihood.pair.argument == argument else None
    return next((pair for pair in PAIRS if pair.likelihood is type(likelihood) and pair.argument == argument), None)
