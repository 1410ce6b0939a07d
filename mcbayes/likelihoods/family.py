"""The base class for likelihoods from a named family of distributions."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from mcbayes.likelihoods.arguments import (
    REAL,
    Argument,
    ConstantArgument,
    Domain,
    LinearMean,
    NamedArgument,
    ParameterValues,
    StackedArgument,
    build_argument,
    count_parameter_sets,
)
from mcbayes.likelihoods.base import PowerLaw
from mcbayes.likelihoods.curves import Curve
from mcbayes.likelihoods.derivatives import Direction, differentiate_argument
from mcbayes.likelihoods.independent import KNOT_LEVELS, IndependentLikelihood
from mcbayes.model.term import DeclaredUnits
from mcbayes.numerics.arrays import Array
from mcbayes.validation.alignment import DataIndex
from mcbayes.validation.data import (
    convert_attribute_unit,
    exponentiate_unit,
    get_attribute_unit_text,
    get_unit,
    read_attribute_unit,
    validate_column,
    validate_counts,
)

type ArgumentValues = Mapping[str, Array]  # each of shape (n or 1, data or 1)

BLOCK_SIZE = 2**15  # data per block of a large data set, so that temporaries stay in the CPU cache
MIN_LOG_TAIL = -600  # heuristic: close to -708, where scipy's tail probabilities underflow
TAIL_RELATIVE_STEP = 1e-6  # heuristic: finite-difference step, relative to the distance from the median


class FamilyLikelihood(IndependentLikelihood):
    """A likelihood from a named family. Subclasses define the log-density and the equivalent scipy family."""

    data_name: ClassVar[str] = "x"
    domains: ClassVar[dict[str, Domain]] = {}
    # For each argument, the square root of its Fisher information as a power law in the arguments.
    information_powers: ClassVar[dict[str, PowerLaw]] = {}
    # The power of the data's unit in each argument that has one.
    unit_powers: ClassVar = dict.fromkeys(("mean", "sd", "scatter", "loc", "scale", "mu", "sigma"), 1) | {
        "variance": 2,
        "cov": 2,
        "rate": -1,
    }
    arguments: dict[str, Argument]

    def __init__(self, data: Any) -> None:
        self.unit = None if self.kind == "counts" else get_unit(data)
        self.observed = self._validate_data(data)
        self.arguments = {}
        self.index = DataIndex.from_data(self.data_name, data)
        self._unit_text = None if self.kind == "counts" else get_attribute_unit_text(data)
        self._attribute_unit = None if self.kind == "counts" else read_attribute_unit(data)

    def _declare_argument(self, label: str, declaration: Any, unit: Any = None) -> None:
        if label in self.unit_powers:
            declaration = convert_attribute_unit(label, declaration, self._unit_text, self.unit_powers[label])
            if self._attribute_unit is not None and (callable(declaration) or isinstance(declaration, str | Argument)):
                unit = exponentiate_unit(self._attribute_unit, self.unit_powers[label])
        domain = self.domains.get(label, REAL)
        self.arguments[label] = build_argument(label, declaration, self.observed.size, domain, unit, self.index)
        self._expose_curve()

    def _expose_curve(self) -> None:
        for label in ("mean", "loc", "mu"):
            if isinstance(curve := self.arguments.get(label), Curve):
                self.x, self.curve = curve.x, curve.at

    def _convert_arguments(self, units: DeclaredUnits) -> None:
        super()._convert_arguments(units)
        self._expose_curve()

    def _compute_total(self, values: ParameterValues) -> Array:
        if self.observed.size <= 2 * BLOCK_SIZE or not self.is_independent:
            return super()._compute_total(values)
        self._require_sizes(
            {
                label: argument.evaluate(values)
                for label, argument in self.arguments.items()
                if isinstance(argument, NamedArgument | StackedArgument)
            }
        )
        evaluators = {label: argument.prepare_blocks(values) for label, argument in self.arguments.items()}
        total = np.zeros(count_parameter_sets(values))
        for start in range(0, self.observed.size, BLOCK_SIZE):
            rows = slice(start, start + BLOCK_SIZE)
            block = self._select_block(rows)
            arguments = {label: evaluate(rows) for label, evaluate in evaluators.items()}
            total += (
                FamilyDistribution(block, arguments, block._find_invalid_arguments(arguments))
                .logpdf(block.observed)
                .sum(axis=1)
            )
        return total

    def _select_block(self, rows: slice) -> FamilyLikelihood:
        """Return a shallow copy that holds a slice of the data, for `_compute_log_density`."""
        block = copy.copy(self)
        block.observed = self.observed[rows]
        return block

    def _validate_data(self, data: Any) -> Array:
        if self.kind == "counts":
            return validate_counts(self.data_name, data)
        return validate_column(self.data_name, data, self.unit)

    def _validate_support(self) -> None:
        """Raise ValueError for data outside the support of the family."""

    def _replace_data(self, data: Any) -> None:
        size = self.observed.size
        if self.unit is not None and get_unit(data) is None:
            data = validate_column(self.data_name, data) * self.unit
        self.observed = self._validate_data(data)
        has_scalar_arguments = all(
            isinstance(getattr(argument, "original", argument), NamedArgument)
            or (isinstance(argument, ConstantArgument) and not argument.value.ndim)
            for argument in self.arguments.values()
        )
        if self.observed.size != size and not has_scalar_arguments:
            raise ValueError(f"data has {self.observed.size} values, but the likelihood's arguments are for {size}.")
        self._validate_support()

    @abstractmethod
    def _compute_log_density(self, x: Array, arguments: ArgumentValues) -> Array: ...

    @abstractmethod
    def get_scipy_family(self, arguments: ArgumentValues) -> tuple[Any, ArgumentValues]:
        """Return the scipy.stats family and its keyword arguments, for draws, moments and tail probabilities."""

    @property
    def residual_count(self) -> int:
        return 0 if type(self)._compute_residuals is FamilyLikelihood._compute_residuals else self.observed.size

    def _compute_residuals(self, x: Array, arguments: ArgumentValues) -> Array:
        """Return the residuals for `evaluate_with_residuals`. A family that does not override this has none."""
        return np.empty((1, 0))

    def _whiten_derivatives(self, arguments: ArgumentValues, derivatives: ArgumentValues) -> list[Array] | None:
        """Return arrays whose squares sum to each datum's Fisher information along the arguments' `derivatives`.

        None selects numerical quadrature.
        """
        return None

    def _evaluate_arguments(self, values: ParameterValues) -> ArgumentValues:
        arguments = {label: argument.evaluate(values) for label, argument in self.arguments.items()}
        self._require_sizes(arguments)
        return arguments

    def _require_sizes(self, arguments: ArgumentValues) -> None:
        for label, argument in self.arguments.items():
            if isinstance(argument, NamedArgument | StackedArgument) and arguments[label].shape[1] not in (
                1,
                self.observed.size,
            ):
                raise ValueError(
                    f"{label} is {', '.join(argument.names)}, which holds {arguments[label].shape[1]} values for "
                    f"{self.observed.size} data. Give it one value, or one per datum."
                )

    def _find_invalid_arguments(self, arguments: ArgumentValues) -> Array:
        """Return the mask of arguments outside their domain. NaN is excluded, so that the sampler reports it."""
        impossible = np.zeros((1, 1), bool)
        for label, domain in self.domains.items():
            if label in arguments and not isinstance(self.arguments[label], ConstantArgument):
                impossible = impossible | ~(domain.contains(arguments[label]) | np.isnan(arguments[label]))
        return impossible

    def build_distribution(self, values: ParameterValues) -> FamilyDistribution:
        arguments = self._evaluate_arguments(values)
        return FamilyDistribution(self, arguments, self._find_invalid_arguments(arguments))

    def _compute_expected(self, values: ParameterValues) -> Array:
        return self.build_distribution(values).mean()

    def _compute_spread(self, values: ParameterValues) -> Array:
        return self.build_distribution(values).std()

    @property
    def information_width(self) -> int:
        return (
            super().information_width
            if type(self)._whiten_derivatives is FamilyLikelihood._whiten_derivatives
            else self.width
        )

    def information_root(self, values: ParameterValues, directions: list[Direction]) -> Array:
        arguments = self._evaluate_arguments(values)
        columns = []
        for direction in directions:
            derivatives = {
                label: differentiate_argument(self.arguments[label], values, direction) for label in arguments
            }
            if (blocks := self._whiten_derivatives(arguments, derivatives)) is None:
                return super().information_root(values, directions)
            columns.append(blocks)
        rows = []
        for direction_blocks in zip(*columns, strict=True):
            stacked = np.stack(
                np.broadcast_arrays(np.empty((count_parameter_sets(values), 1)), *direction_blocks)[1:], axis=-1
            )
            rows.append(
                stacked * np.sqrt(self.observed.size) if stacked.shape[1] == 1 else stacked
            )  # shared by all data
        return np.where(
            self._find_invalid_arguments(arguments).any(axis=1).reshape(-1, 1, 1), np.nan, np.concatenate(rows, axis=1)
        )

    def jeffreys_powers(self, over: tuple[str, ...], fixed: frozenset[str]) -> PowerLaw | None:
        varying = {
            label: argument
            for label, argument in self.arguments.items()
            if not fixed.issuperset(argument.names) or any(map(argument.reads, over))
        }
        names = [name for argument in varying.values() for name in argument.names]
        if len(set(names)) < len(names) or not varying.keys() <= self.information_powers.keys():
            return None
        if "scatter" in self.arguments and varying.keys() != {"mean"}:
            return None
        powers = {name: np.zeros(2) for name in over}
        for label, argument in varying.items():
            included = [name in over for name in argument.names]
            is_linear_mean = isinstance(argument, LinearMean) and label == "mean"
            if is_linear_mean and (all(included) or varying.keys() == {label}):
                coefficient_count = argument.matrix.shape[1]  # type: ignore[attr-defined]
            elif isinstance(argument, NamedArgument) or (is_linear_mean and not any(included)):
                coefficient_count = sum(included)
            else:
                return None
            for other_label, power in self.information_powers[label].items():
                if other_label in varying:
                    name = varying[other_label].names[0]
                    powers[name] = powers.get(name, 0) + coefficient_count * np.array(power)
        return {name: (float(power[0]), float(power[1])) for name, power in powers.items()}


@dataclass(frozen=True)
class FamilyDistribution:
    """The `ObservationDistribution` of a `FamilyLikelihood` at evaluated arguments."""

    family: FamilyLikelihood
    arguments: ArgumentValues
    impossible: Array

    def logpdf(self, x: Array) -> Array:
        return self._mask_invalid(self.family._compute_log_density(x, self.arguments))

    def compute_residuals(self, x: Array) -> Array:
        """Return the whitened residuals of `x`, shape (n or 1, data)."""
        return self.family._compute_residuals(x, self.arguments)

    def compute_log_tail(self, x: Array, below: bool) -> Array:
        is_discrete = self.family.kind == "counts"
        tail = self._call_scipy("logcdf", x) if below else self._call_scipy("logsf", x - is_discrete)
        if np.any(tail < MIN_LOG_TAIL):
            # scipy's tails underflow near 38 sigma. Beyond that, integrate a local exponential approximation.
            step = 1.0 if is_discrete else TAIL_RELATIVE_STEP * np.abs(x - self._call_scipy("ppf", np.array(0.5)))
            density = self.family._compute_log_density(x, self.arguments)
            log_density_drop = density - self.family._compute_log_density(
                x - step if below else x + step, self.arguments
            )
            asymptotic_tail = density - (
                np.log(-np.expm1(-log_density_drop)) if is_discrete else np.log(log_density_drop / step)
            )
            tail = np.where((tail == -np.inf) & (asymptotic_tail < MIN_LOG_TAIL), asymptotic_tail, tail)
        return self._mask_invalid(tail)

    def draw(self, shape: tuple[int, int], rng: np.random.Generator) -> Array:
        distribution, options = self._scipy_family
        is_undefined = (
            self.impossible
            | np.isnan(distribution.support(**options)[0])
            | np.isnan(sum(map(np.abs, self.arguments.values())))
        )
        is_defined = np.broadcast_to(~is_undefined, shape)
        options = {name: np.broadcast_to(value, shape)[is_defined] for name, value in options.items()}
        draws = np.full(shape, np.nan)
        if is_defined.any():
            draws[is_defined] = distribution.rvs(**options, size=is_defined.sum(), random_state=rng)
        return draws

    def mean(self) -> Array:
        return self._call_scipy("mean")

    def std(self) -> Array:
        distribution, options = self._scipy_family
        if "scale" not in options:
            return self._call_scipy("std")
        # scipy squares the scale, which underflows or overflows at extreme scales.
        unit_sd = distribution.std(**{**options, "scale": 1.0})
        return np.where(self.impossible, np.nan, options["scale"] * unit_sd)

    def compute_knots(self) -> Array:
        return self._call_scipy("ppf", KNOT_LEVELS)

    @cached_property
    def _scipy_family(self) -> tuple[Any, ArgumentValues]:
        return self.family.get_scipy_family(self.arguments)

    def _call_scipy(self, method: str, *x: Array) -> Array:
        distribution, options = self._scipy_family
        return np.where(self.impossible, np.nan, getattr(distribution, method)(*x, **options))

    def _mask_invalid(self, terms: Array) -> Array:
        return np.where(self.impossible, -np.inf, terms) if self.impossible.any() else terms


def xlogy(x: Array, y: Array) -> Array:
    """Return x log y, or 0 where both are 0. Unlike scipy's, it takes the logarithm before broadcasting."""
    product = x * np.log(y)
    return product if y.all() else np.where((x == 0) & (y == 0), 0, product)
