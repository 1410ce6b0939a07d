"""Likelihoods for counts."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import stats
from scipy.special import gammaln, xlog1py

from mcbayes.likelihoods.arguments import (
    NON_NEGATIVE,
    PROBABILITY,
    ConstantArgument,
    Domain,
    FunctionArgument,
    NamedArgument,
    ParameterValues,
    StackedArgument,
    count_parameter_sets,
)
from mcbayes.likelihoods.base import PowerLaw
from mcbayes.likelihoods.curves import Curve
from mcbayes.likelihoods.deviance import compute_poisson_deviance, compute_signed_root
from mcbayes.likelihoods.family import ArgumentValues, FamilyLikelihood, xlogy
from mcbayes.model.term import DeclaredUnits
from mcbayes.numerics.arrays import Array
from mcbayes.validation.alignment import get_axis_labels, is_sorted_by_frequency, require_category_order
from mcbayes.validation.data import exponentiate_unit, get_unit, is_pandas, require_elements

NON_NEGATIVE_INTEGER = Domain("a whole number, zero or more", lambda value: (value >= 0) & (value % 1 == 0))


MIN_CHI_SQUARED_COUNT = 5  # the usual rule for a chi-squared approximation (Cochran 1954)
PROBABILITY_SUM_TOLERANCE = 1e-4  # heuristic: allows probabilities that are rounded to five decimals


class CountFamily(FamilyLikelihood):
    """A family of non-negative integer data, with cached log-factorials."""

    kind = "counts"
    data_name = "counts"

    @cached_property
    def _log_factorials(self) -> Array:
        return gammaln(self.observed + 1)

    @property
    def has_known_errors(self) -> bool:
        return bool(np.all(self.observed >= MIN_CHI_SQUARED_COUNT))

    def _select_block(self, rows: slice) -> FamilyLikelihood:
        block = super()._select_block(rows)
        vars(block)["_log_factorials"] = self._log_factorials[rows]
        return block

    def _compute_log_factorial(self, x: Array) -> Array:
        return self._log_factorials if x is self.observed else gammaln(x + 1)


class Binomial(CountFamily):
    """Numbers of successes in independent trials.

    Args:
        successes: The counts: a scalar, or shape (data,).
        trials: The number of trials for each count.
        p: The probability of success.
    """

    data_name = "successes"
    domains: ClassVar = {"trials": NON_NEGATIVE_INTEGER, "p": PROBABILITY}
    information_powers: ClassVar = {"p": {"p": (-0.5, -0.5)}}

    def __init__(self, successes: Any, trials: Any, p: Any) -> None:
        super().__init__(successes)
        self._declare_argument("trials", trials)
        self._declare_argument("p", p)
        self._validate_support()

    def _validate_support(self) -> None:
        if isinstance(trials := self.arguments["trials"], ConstantArgument):
            require_elements("successes", self.observed, self.observed <= trials.value, "at most the number of trials")

    @property
    def has_known_errors(self) -> bool:
        trials = self.arguments["trials"]
        if not isinstance(trials, ConstantArgument):
            return False
        return super().has_known_errors and bool(np.all(trials.value - self.observed >= MIN_CHI_SQUARED_COUNT))

    def _compute_residuals(self, x: Array, arguments: ArgumentValues) -> Array:
        trials, p = arguments["trials"], arguments["p"]
        deviance = compute_poisson_deviance(x, trials * p) + compute_poisson_deviance(trials - x, trials * (1 - p))
        return compute_signed_root(deviance, x - trials * p)

    def _compute_log_density(self, x: Array, arguments: ArgumentValues) -> Array:
        failures = arguments["trials"] - x
        log_binomial_coefficient = (
            gammaln(arguments["trials"] + 1) - self._compute_log_factorial(x) - gammaln(failures + 1)
        )
        return np.where(
            failures < 0,
            -np.inf,
            log_binomial_coefficient + xlogy(x, arguments["p"]) + xlog1py(failures, -arguments["p"]),
        )

    def get_scipy_family(self, arguments: ArgumentValues) -> tuple[Any, ArgumentValues]:
        return stats.binom, {
            "n": np.where(NON_NEGATIVE_INTEGER.contains(arguments["trials"]), arguments["trials"], -1).astype(int),
            "p": arguments["p"],
        }

    def _whiten_derivatives(self, arguments: ArgumentValues, derivatives: ArgumentValues) -> list[Array]:
        if derivatives["trials"].any():
            raise ValueError("trials is a whole number, so it has no Fisher information. Leave it out of `over`.")
        return [standardize_derivative(derivatives["p"], arguments["trials"], arguments["p"] * (1 - arguments["p"]))]


class Poisson(CountFamily):
    """Counts of independent events, with mean `rate * exposure`.

    Args:
        counts: The counts: a scalar, or shape (data,).
        rate: Events per unit of exposure.
        exposure: The time, area or luminosity for each count.
    """

    domains: ClassVar = {"rate": NON_NEGATIVE, "exposure": NON_NEGATIVE}
    information_powers: ClassVar = {"rate": {"rate": (-0.5, 0)}}
    _positional_labels: Sequence[str] = ()  # arguments that `value_counts` in frequency order would pair by position

    def __init__(self, counts: Any, rate: Any, exposure: Any = 1) -> None:
        super().__init__(counts)
        declarations = {"rate": rate, "exposure": exposure} if is_sorted_by_frequency(counts) else {}
        self._positional_labels = [label for label, value in declarations.items() if not _has_labels(value, counts)]
        self._labeled_counts = counts if self._positional_labels else None
        unit = get_unit(exposure)
        self._declare_argument("rate", rate, exponentiate_unit(unit, -1))
        self._declare_argument("exposure", exposure, unit)
        self._validate_support()

    def _validate_support(self) -> None:
        if isinstance(exposure := self.arguments["exposure"], ConstantArgument):
            require_elements(
                "counts", self.observed, (exposure.value > 0) | (self.observed == 0), "0 where exposure is 0"
            )

    def _convert_arguments(self, units: DeclaredUnits) -> None:
        super()._convert_arguments(units)
        # The exact method never evaluates the arguments, so check their shapes now.
        if self._positional_labels and units.keys() >= set(self.names):
            sizes = {name: (len(unit),) if isinstance(unit, tuple) else () for name, unit in units.items()}
            if not any(isinstance(argument, FunctionArgument) for argument in self.arguments.values()):
                self._evaluate_arguments({name: np.ones((1, *size)) for name, size in sizes.items()})

    def _evaluate_arguments(self, values: ParameterValues) -> ArgumentValues:
        arguments = super()._evaluate_arguments(values)
        if any(arguments[label].shape[-1] > 1 for label in self._positional_labels):  # a scalar suits any order
            require_category_order("counts", self._labeled_counts)
        return arguments

    def _compute_log_density(self, x: Array, arguments: ArgumentValues) -> Array:
        mean = self._compute_mean(arguments)
        return xlogy(x, mean) - mean - self._compute_log_factorial(x)

    def _compute_residuals(self, x: Array, arguments: ArgumentValues) -> Array:
        mean = self._compute_mean(arguments)
        return compute_signed_root(compute_poisson_deviance(x, mean), x - mean)

    def get_scipy_family(self, arguments: ArgumentValues) -> tuple[Any, ArgumentValues]:
        return stats.poisson, {"mu": self._compute_mean(arguments)}

    def _whiten_derivatives(self, arguments: ArgumentValues, derivatives: ArgumentValues) -> list[Array]:
        return [
            standardize_derivative(self._differentiate_mean(arguments, derivatives), 1.0, self._compute_mean(arguments))
        ]

    def _compute_mean(self, arguments: ArgumentValues) -> Array:
        return arguments["rate"] * arguments["exposure"]

    def _differentiate_mean(self, arguments: ArgumentValues, derivatives: ArgumentValues) -> Array:
        return derivatives["rate"] * arguments["exposure"] + arguments["rate"] * derivatives["exposure"]


def _has_labels(declaration: Any, counts: Any) -> bool:
    """Return whether the argument `declaration` is matched to the pandas Series `counts` by its index."""
    if isinstance(declaration, Curve):
        return is_pandas(declaration.source_x) or np.array_equal(declaration.source_x, counts.index)
    if isinstance(declaration, list | tuple):
        return all(isinstance(name, str) for name in declaration) and set(declaration) == set(counts.index)
    return is_pandas(declaration)


class Multinomial(CountFamily):
    """Counts in categories, conditional on their total.

    Its pointwise terms are the categories' Poisson terms, shifted so that they sum to the log-likelihood.

    Args:
        counts: The count in each category.
        p: The categories' probabilities, which sum to 1: a name for each, a vector's name or a function.
    """

    is_independent = False
    domains: ClassVar = {"p": PROBABILITY}
    _outcome_tag = "given the total"

    def __init__(self, counts: Any, p: Any) -> None:
        has_names = isinstance(p, list | tuple) and all(isinstance(name, str) for name in p)
        if has_names and is_pandas(counts) and counts.index.is_unique and set(counts.index) <= set(p):
            counts = counts.reindex(list(p), fill_value=0)  # value_counts omits empty categories
        elif not get_axis_labels(p):
            require_category_order("counts", counts)
        super().__init__(counts)
        self._declare_argument("p", p)
        if isinstance(declared := self.arguments["p"], StackedArgument) and len(declared.names) > self.observed.size:
            raise ValueError(f"p has {len(declared.names)} names for {self.observed.size} counts. Give one for each.")

    def _evaluate_arguments(self, values: ParameterValues) -> ArgumentValues:
        p = super()._evaluate_arguments(values)["p"]
        totals = np.broadcast_to(p, (len(p), self.observed.size)).sum(axis=1)
        if (is_unnormalized := np.abs(totals - 1) > PROBABILITY_SUM_TOLERANCE).any():
            raise ValueError(
                f"p sums to {totals[is_unnormalized][0]:.6g}, not 1. Give it a Dirichlet prior, or normalize it."
            )
        return {"p": p / totals[:, None]}

    def _compute_log_density(self, x: Array, arguments: ArgumentValues) -> Array:
        total = x.sum()
        shift = (gammaln(total + 1) + total) / max(x.size, 1)
        scale = np.log(max(total, 1))
        return (
            xlogy(x, arguments["p"])
            - total * arguments["p"]
            - self._compute_log_factorial(x)
            + shift
            + (x - x.mean()) * scale
        )

    def get_scipy_family(self, arguments: ArgumentValues) -> tuple[Any, ArgumentValues]:
        return stats.binom, {"n": self.observed.sum(keepdims=True).astype(int), "p": arguments["p"]}

    def _compute_residuals(self, x: Array, arguments: ArgumentValues) -> Array:
        mean = x.sum() * arguments["p"]
        return compute_signed_root(compute_poisson_deviance(x, mean), x - mean)

    def _draw_data(self, values: ParameterValues, rng: np.random.Generator) -> Array:
        p = np.broadcast_to(self._evaluate_arguments(values)["p"], (count_parameter_sets(values), self.observed.size))
        return rng.multinomial(int(self.observed.sum()), p)

    def _whiten_derivatives(self, arguments: ArgumentValues, derivatives: ArgumentValues) -> list[Array]:
        return [standardize_derivative(derivatives["p"], self.observed.sum(), arguments["p"])]

    def jeffreys_powers(self, over: tuple[str, ...], fixed: frozenset[str]) -> PowerLaw | None:
        p = self.arguments["p"]
        if isinstance(p, StackedArgument | NamedArgument) and sorted(p.names) == sorted(over):
            return dict.fromkeys(over, (-0.5, 0.0))
        return None


def standardize_derivative(derivative: Array, size: Any, variance: Array) -> Array:
    """Return `derivative * sqrt(size / variance)`, or 0 where `derivative` or `size` is 0."""
    return np.where((derivative == 0) | (size == 0), 0, derivative * np.sqrt(size / variance))
