"""The factor of a declared prior for a `Conditional`."""

import graphlib

import numpy as np
from scipy import stats

from mcbayes.distributions.base import UnivariateDistribution
from mcbayes.distributions.normalization import require_normalized
from mcbayes.distributions.scipy_adapter import FAMILY_TYPES, as_distribution, overrides_quantiles
from mcbayes.model.callables import BoundCallable
from mcbayes.model.conditional import Conditional
from mcbayes.model.layout import Layout, Slot
from mcbayes.model.returns import ReturnSpec
from mcbayes.model.signatures import plan_call
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import wrap_periodic

END_ROUNDING_ERROR = 4 * np.finfo(float).eps  # relative to loc
SQRT_TWO_PI = np.sqrt(2 * np.pi)
CHECKED_ROW_COUNT = 3  # heuristic: argument sets at which a user-defined family must be normalized


class ConditionalFactor:
    """A `PriorFactor` for one name. Its density and draws are NaN where its arguments are invalid.

    Attributes:
        name: The declared name.
        columns: Its columns in the parameter table.
        family: The scipy family.
        has_explicit_quantiles: False if its quantiles need scipy's slow root search.
        parents: The declared names that its arguments read.
        argument_sources: Each argument of the family: a parameter's slot, a function or a constant.
    """

    def __init__(self, slot: Slot, prior: Conditional, layout: Layout) -> None:
        self.name = slot.name
        self.columns = list(slot.columns)
        self._column_slice = slice(slot.columns.start, slot.columns.stop)
        self.family = prior.family
        self.has_explicit_quantiles = not isinstance(self.family, FAMILY_TYPES) or overrides_quantiles(self.family)
        self.parents: set[str] = set()
        self.argument_sources: dict[str, Slot | BoundCallable | Array] = {}
        for key, value in prior.arguments.items():
            description = f"{key} in the prior of {slot.name!r}"
            if isinstance(value, str):
                value = _find_slot(value, layout, description)
                self.parents.add(value.name)
            elif callable(value):
                plan = plan_call(value, description, list(layout.slots), (), True, is_likelihood=True)
                return_spec = ReturnSpec(description, is_log_density=False)
                value = BoundCallable(value, layout, plan, return_spec, vectorized=False)
                self.parents.update(plan.names)
            self.argument_sources[key] = value

    def compute_log_density(self, table: Array) -> Array:
        return self.compute_table_terms(table).sum(axis=1)

    def compute_table_terms(self, table: Array) -> Array:
        """Return the log-density of each element at each row of `table`, shape (n, size)."""
        return self.compute_log_terms(table[:, self._column_slice], self.evaluate_compact_arguments(table))

    def compute_log_terms(self, values: Array, arguments: dict[str, Array]) -> Array:
        """Return the log-density of each element of `values`, shape (n, size), given `evaluate_arguments`."""
        if self.family is stats.norm:  # scipy broadcasts every argument first, which costs ten times as much
            scale = arguments.get("scale", 1.0)
            return -0.5 * ((values - arguments.get("loc", 0.0)) / scale) ** 2 - np.log(scale * SQRT_TWO_PI)
        if self.family is stats.truncnorm:  # scipy would integrate the normal once per element
            low, high, scale = arguments["a"], arguments["b"], arguments.get("scale", 1.0)
            scores, peak = (values - arguments.get("loc", 0.0)) / scale, np.clip(0, low, high)
            log_peak = stats.truncnorm.logpdf(peak, low, high) - np.log(np.where(scale > 0, scale, np.nan))
            return log_peak + np.where((scores < low) | (scores > high), -np.inf, (peak**2 - scores**2) / 2)
        if isinstance(self.family, FAMILY_TYPES):  # freezing costs ten times as much
            method = self.family.logpmf if isinstance(self.family, stats.rv_discrete) else self.family.logpdf
            return method(values, **arguments)
        return self._freeze_family(arguments).logpdf(values)

    def compute_quantiles(self, table: Array, probabilities: Array) -> Array:
        """Return the quantiles at k `probabilities`, in a shape that broadcasts to (k, n, size)."""
        arguments, probabilities = self.evaluate_compact_arguments(table), probabilities[:, None, None]
        if not isinstance(self.family, FAMILY_TYPES):
            return self._freeze_family(arguments).ppf(probabilities)
        loc, scale = arguments.pop("loc", 0.0), arguments.pop("scale", 1.0)  # so that scipy does not repeat its work
        return loc + scale * self.family.ppf(probabilities, **arguments)

    def draw_columns(self, rng: np.random.Generator, table: Array) -> Array:
        distribution = self._freeze_family(self.evaluate_arguments(table))
        shape = (len(table), len(self.columns))
        if self.family is stats.vonmises:
            return wrap_periodic(distribution.rvs(shape, rng), -np.pi, np.pi)
        return distribution.ppf(rng.random(shape))

    def compute_support(self, table: Array) -> tuple[Array, Array]:
        """Return the lower and upper ends of the support at each row, shape (n, size) each."""
        arguments = self.evaluate_arguments(table)
        low, high = self._freeze_family(arguments).support()
        if self.family is stats.vonmises:  # the circle does not move with `loc`
            return np.full_like(low, -np.pi), np.full_like(high, np.pi)
        # A normal truncated at 0 has the end loc + scale * (-loc / scale), which is 0 only to within rounding.
        tolerance = END_ROUNDING_ERROR * np.abs(arguments.get("loc", 0.0))
        return np.where(np.abs(low) < tolerance, 0.0, low), np.where(np.abs(high) < tolerance, 0.0, high)

    def check_normalization(self, table: Array) -> None:
        """Raise ValueError if a user-defined family is not normalized at the arguments of the first rows."""
        arguments = self.evaluate_arguments(table[:CHECKED_ROW_COUNT])
        for row in range(CHECKED_ROW_COUNT):
            distribution = self._freeze_family({key: values[row, 0] for key, values in arguments.items()})
            if distribution.user_defined and not np.isnan(distribution.support()).any():
                require_normalized(distribution)

    def _freeze_family(self, arguments: dict[str, Array]) -> UnivariateDistribution:
        try:
            return as_distribution(self.family(**arguments))
        except (TypeError, ValueError) as error:
            raise TypeError(f"The prior of {self.name!r} has the wrong arguments for its family. {error}") from None

    def evaluate_arguments(self, table: Array) -> dict[str, Array]:
        """Return each argument with shape (n, size)."""
        return {key: self.evaluate_argument(key, table) for key in self.argument_sources}

    def evaluate_argument(self, key: str, table: Array) -> Array:
        """Return the argument `key` at each row of `table`, shape (n, size)."""
        return np.broadcast_to(self._evaluate_compact_argument(key, table), (len(table), len(self.columns)))

    def evaluate_compact_arguments(self, table: Array) -> dict[str, Array]:
        """Return each argument with shape (n or 1, size or 1)."""
        return {key: self._evaluate_compact_argument(key, table) for key in self.argument_sources}

    def _evaluate_compact_argument(self, key: str, table: Array) -> Array:
        size, argument = len(self.columns), self.argument_sources[key]
        if isinstance(argument, Slot):
            values = table[:, argument.columns.start : argument.columns.stop]
        elif isinstance(argument, BoundCallable):
            results = argument.call_per_row(table, lambda _, result: np.array(result))
            values = np.array(results, float).reshape(len(table), -1)
        else:
            values = argument.reshape(1, -1)
        if values.shape[1] not in (1, size):
            raise ValueError(
                f"{key} in the prior of {self.name!r} has {values.shape[1]} values, and {self.name!r} has {size}. "
                f"Give one value, or declare Parameter(..., size={values.shape[1]})."
            )
        return values


def sort_topologically(factors: list[ConditionalFactor]) -> list[ConditionalFactor]:
    """Return the factors with each after its parents, or raise ValueError if they form a cycle."""
    factor_by_name = {factor.name: factor for factor in factors}
    sorter = graphlib.TopologicalSorter({factor.name: sorted(factor.parents) for factor in factors})
    try:
        return [factor_by_name[name] for name in sorter.static_order() if name in factor_by_name]
    except graphlib.CycleError as error:
        raise ValueError(
            f"The conditional priors form a cycle: {' -> '.join(error.args[1])}. Give one of them an unconditional "
            "prior, and put any further coupling in log_prior."
        ) from None


def _find_slot(name: str, layout: Layout, description: str) -> Slot:
    """Return the slot of a declared name or, under the vector's name, of one element such as `z[0]`."""
    if name in layout.slots:
        return layout.slots[name]
    if name in layout.column_names:
        return Slot(name.rpartition("[")[0], layout.column_names.index(name))
    raise ValueError(f"{description} is {name!r}, but the parameters are {', '.join(layout.slots)}. Declare it.")
