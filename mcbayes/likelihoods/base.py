"""The interface of the built-in likelihoods, the base class for one data set, and the sum of likelihoods."""

import copy
import hashlib
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from mcbayes.likelihoods.arguments import Argument, ParameterValues, count_parameter_sets, iterate_chunks
from mcbayes.likelihoods.derivatives import Direction
from mcbayes.model.callables import bind_function
from mcbayes.model.layout import Layout, Slot
from mcbayes.model.returns import ReturnSpec
from mcbayes.model.term import DeclaredUnits, Term
from mcbayes.numerics.arrays import Array
from mcbayes.validation.alignment import DataIndex, get_axis_labels
from mcbayes.validation.data import convert_to_floats

type PowerLaw = dict[str, tuple[float, float]]  # {name: (a, b)} denotes the product of θ**a * (1 - θ)**b

FINGERPRINT_LENGTH = 32  # hexadecimal digits; stored in results


class Likelihood(Term):
    """A normalized log-likelihood with pointwise terms, simulation and Fisher information.

    Calling it with keyword parameters returns one value. Its methods take `values`, which maps each parameter name
    to an array of shape (n,) or (n, size), and process the n parameter sets in chunks of bounded memory.
    `a + b` is the joint likelihood of independent data sets.

    Attributes:
        observed: The data, read-only, shape (data,).
        arguments: The declared arguments, by name.
        kind: "measurements", "counts" (integers, with a probability mass function) or "events".
        unit: The astropy unit of the data, or None.
        x: The abscissa of the data, or None.
        x_sd: The standard deviations of `x`, or None.
        curve: `curve(values, x)` returns the model function at any `x`, shape (n, len(x)). None if there is none.
        upper: The mask of upper limits, or None if the data are not censored.
        lower: The mask of lower limits, or None if the data are not censored.
    """

    observed: Array
    arguments: Mapping[str, Argument]
    kind: Literal["measurements", "counts", "events"] = "measurements"
    unit: Any = None
    x: Array | None = None
    x_sd: Array | None = None
    curve: Callable[[ParameterValues, Any], Array] | None = None
    upper: Array | None = None
    lower: Array | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The required parameters."""
        return tuple(dict.fromkeys(name for argument in self.arguments.values() for name in argument.names))

    @property
    def parts(self) -> tuple[Any, ...]:
        """The terms of a sum, or else a tuple of this likelihood."""
        return (self,)

    def reads(self, name: str) -> bool:
        """Return whether the likelihood uses the parameter `name` if the model declares it."""
        return any(argument.reads(name) for argument in self.arguments.values())

    def with_units(self, units: DeclaredUnits) -> Likelihood:
        return self

    def describe_empty_data(self) -> list[str]:
        return [
            f"{part!r} has empty data, so it does not update the prior. Check the selection of the data."
            for part in self.parts
            if isinstance(part, DataSetLikelihood) and part.is_empty
        ]

    def __call__(self, /, **parameters: Any) -> float:
        return float(self.evaluate(build_single_set(self, parameters))[0])

    def __add__(self, other: Any) -> Likelihood:

        return Sum(self, other) if callable(other) else NotImplemented

    def __radd__(self, other: Any) -> Likelihood:

        if callable(other):
            return Sum(other, self)
        return self if type(other) is int and other == 0 else NotImplemented  # the start value of sum()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.observed.size} data; parameters: {', '.join(self.names) or 'none'})"

    @abstractmethod
    def evaluate(self, values: ParameterValues) -> Array:
        """Return the log-likelihood, shape (n,). It is -inf where an argument is outside its domain."""

    @property
    def residual_count(self) -> int:
        """The number of residuals from `evaluate_with_residuals`: one per datum, or 0 if there are none."""
        return 0

    @property
    def has_known_errors(self) -> bool:
        """Whether the sum of the squared residuals is approximately chi-squared for a correct model."""
        return False

    def evaluate_with_residuals(self, values: ParameterValues) -> tuple[Array, Array]:
        """Return the log-likelihood and the whitened residuals, from one evaluation of the user's functions.

        The log-likelihood plus half the sum of the squared residuals depends only on the noise arguments, such as
        `sd`, `cov`, `dof` and `shape`. Residuals are standardized for normal data, and deviance residuals otherwise.

        Returns:
            The log-likelihood, shape (n,), and the residuals, shape (n, residual_count). The residuals of a
            parameter set are NaN if its log-likelihood is not finite.
        """
        log_likelihood = self.evaluate(values)
        return log_likelihood, np.empty((len(log_likelihood), 0))

    @abstractmethod
    def pointwise(self, values: ParameterValues) -> Array:
        """Return the log-density of each datum given the others, shape (n, data)."""

    @abstractmethod
    def expected(self, values: ParameterValues) -> Array:
        """Return the mean of each datum, shape (n, data)."""

    @abstractmethod
    def spread(self, values: ParameterValues) -> Array:
        """Return the standard deviation of each datum, shape (n, data)."""

    @abstractmethod
    def simulate(self, values: ParameterValues, rng: Any = None) -> Any:
        """Simulate one data set for each parameter set.

        Args:
            values: The parameter sets.
            rng: A seed or a `numpy.random.Generator`.

        Returns:
            An array of shape (n, data), or a list of n arrays if the number of data is random.
        """

    @abstractmethod
    def with_data(self, data: Any) -> Likelihood:
        """Return a copy that holds `data`. Numbers without a unit are interpreted in `self.unit`."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the data. Evidences are comparable only between likelihoods with equal fingerprints."""

    @abstractmethod
    def information_root(self, values: ParameterValues, directions: list[Direction]) -> Array:
        """Return a matrix A, shape (n, rows, directions), such that AᵀA is the Fisher information."""

    def jeffreys_powers(self, over: tuple[str, ...], fixed: frozenset[str]) -> PowerLaw | None:
        """Return the Jeffreys prior of the parameters `over` as a power law, or None if it is not known to be one."""
        return None

    @property
    def width(self) -> int:
        """The approximate size of the largest intermediate array for one parameter set."""
        return self.observed.size

    @property
    def information_width(self) -> int:
        """The equivalent of `width` for the Fisher information along one direction."""
        return self.width


class DataSetLikelihood(Likelihood):
    """The likelihood of one data set. Subclasses compute each result for one chunk of parameter sets."""

    _outcome_tag = ""  # distinguishes the fingerprints of equal numbers from different sample spaces
    index: DataIndex

    @property
    def is_empty(self) -> bool:
        """Whether the data contain no information."""
        return not self.observed.size

    def with_units(self, units: DeclaredUnits) -> Self:
        other = copy.copy(self)
        other._convert_arguments(units)
        return other

    def _convert_arguments(self, units: DeclaredUnits) -> None:
        self.arguments = {label: argument.with_units(units) for label, argument in self.arguments.items()}

    def evaluate(self, values: ParameterValues) -> Array:
        return self._compute_in_chunks(self._compute_total, values)

    def pointwise(self, values: ParameterValues) -> Array:
        return self._compute_per_datum(self._compute_pointwise, values)

    def expected(self, values: ParameterValues) -> Array:
        return self._compute_per_datum(self._compute_expected, values)

    def spread(self, values: ParameterValues) -> Array:
        return self._compute_per_datum(self._compute_spread, values)

    def simulate(self, values: ParameterValues, rng: Any = None) -> Any:
        rng = np.random.default_rng(rng)
        return self._compute_per_datum(lambda chunk: self._draw_data(chunk, rng), values)

    def with_data(self, data: Any) -> Self:
        other = copy.copy(self)
        for name in list(vars(other)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(other, name)
        other._replace_data(self._align_new_data(data))
        return other

    def _align_new_data(self, data: Any) -> Any:
        """Order labelled data like the original data, if both have the same labels."""
        labels = self.index.labels[0] if hasattr(self, "index") else None
        new_labels = DataIndex.from_data("data", data).labels[0] if get_axis_labels(data) else None
        if labels is None or new_labels is None or len(labels) != len(new_labels) or not labels.isin(new_labels).all():
            return data
        return self.index.align("data", data)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(f"{self.kind} {self._outcome_tag}".encode())
        digest.update((self.observed + 0.0).astype("<f8", copy=False).data)  # adding zero turns -0.0 into 0.0
        for flags in (self.upper, self.lower):
            if flags is not None and flags.any():
                digest.update(b"upper" if flags is self.upper else b"lower")
                digest.update(flags.tobytes())
        return digest.hexdigest()[:FINGERPRINT_LENGTH]

    def _compute_in_chunks(
        self, compute: Callable[[ParameterValues], Array], values: ParameterValues, *shape: int
    ) -> Array:
        result = np.empty((count_parameter_sets(values), *shape))
        start = 0
        with np.errstate(all="ignore"):
            for chunk in iterate_chunks(values, self.width):
                end = start + count_parameter_sets(chunk)
                result[start:end] = compute(chunk)
                start = end
        return result

    def _compute_per_datum(self, compute: Callable[[ParameterValues], Array], values: ParameterValues) -> Array:
        return self._compute_in_chunks(compute, values, self.observed.size)

    def _compute_total(self, values: ParameterValues) -> Array:
        return np.ascontiguousarray(self._compute_pointwise(values)).sum(axis=1)

    @abstractmethod
    def _compute_pointwise(self, values: ParameterValues) -> Array: ...

    @abstractmethod
    def _compute_expected(self, values: ParameterValues) -> Array: ...

    @abstractmethod
    def _compute_spread(self, values: ParameterValues) -> Array: ...

    @abstractmethod
    def _draw_data(self, values: ParameterValues, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def _replace_data(self, data: Any) -> None: ...


def build_single_set(likelihood: Likelihood, parameters: Mapping[str, Any]) -> dict[str, Array]:
    """Convert keyword `parameters` to a batch of one parameter set.

    Raises:
        TypeError: If a parameter that `likelihood` requires is missing.
    """
    if missing := [name for name in likelihood.names if name not in parameters]:
        raise TypeError(f"{likelihood!r} needs a value for {', '.join(missing)}. Give each parameter by name.")
    return {
        name: np.array([value]) if isinstance(value, int | np.integer) else convert_to_floats(name, value)[None]
        for name, value in parameters.items()
    }


class Sum(Likelihood):
    """The joint likelihood `a + b`. Its data are the concatenated data of its `parts`, which share parameters by name.

    A part may be a plain callable, which is called like a model's log-likelihood function. The sum then has no
    pointwise terms, simulation or Fisher information.
    """

    def __init__(self, *terms: Any) -> None:
        self._parts = tuple(part for term in terms for part in (term.parts if isinstance(term, Sum) else [term]))
        self._built_in_parts = [part for part in self._parts if isinstance(part, Likelihood)]
        self.arguments = {
            f"{index}.{label}": argument
            for index, part in enumerate(self._built_in_parts)
            for label, argument in part.arguments.items()
        }
        kinds = {part.kind for part in self._built_in_parts}
        self.kind = kinds.pop() if len(kinds) == 1 else "measurements"

    @property
    def parts(self) -> tuple[Any, ...]:
        return self._parts

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self._parts if isinstance(part, Term) for name in part.names))

    @property
    def observed(self) -> Array:
        return np.concatenate([part.observed for part in self._built_in_parts])

    @property
    def fingerprint(self) -> str:
        """A hash of the data sets in any order, with the suffix "+custom" if a part is a plain callable."""
        digests = sorted(part.fingerprint for part in self._built_in_parts)
        digest = hashlib.sha256(" ".join(digests).encode()).hexdigest()[:FINGERPRINT_LENGTH]
        return digest if len(self._built_in_parts) == len(self._parts) else digest + "+custom"

    @property
    def width(self) -> int:
        return sum(part.width for part in self._built_in_parts)

    @property
    def information_width(self) -> int:
        return sum(part.information_width for part in self._built_in_parts)

    def __repr__(self) -> str:
        return " + ".join(getattr(part, "__name__", None) or repr(part) for part in self._parts)

    def bind(self, declared: tuple[str, ...], fixed: frozenset[str], as_term: Callable[..., Term]) -> Term:
        return Sum(*(part if isinstance(part, Term) else as_term(part) for part in self._parts))

    def with_units(self, units: DeclaredUnits) -> Sum:
        return Sum(*(part.with_units(units) if isinstance(part, Term) else part for part in self._parts))

    def evaluate(self, values: ParameterValues) -> Array:
        if not all(isinstance(part, Term) for part in self._parts):
            return self.bind(tuple(values), frozenset(), _build_callable_binder(values)).evaluate(values)
        return _add_log_likelihoods([part.evaluate(values) for part in self._parts])

    @property
    def residual_count(self) -> int:
        counts = [part.residual_count if isinstance(part, Likelihood) else 0 for part in self._parts]
        return sum(counts) if all(counts) else 0

    @property
    def has_known_errors(self) -> bool:
        return all(isinstance(part, Likelihood) and part.has_known_errors for part in self._parts)

    def evaluate_with_residuals(self, values: ParameterValues) -> tuple[Array, Array]:
        if not self.residual_count:
            return super().evaluate_with_residuals(values)
        terms, residuals = zip(*(part.evaluate_with_residuals(values) for part in self._parts), strict=True)
        log_likelihood = _add_log_likelihoods(terms)
        return log_likelihood, np.where(np.isfinite(log_likelihood)[:, None], np.hstack(residuals), np.nan)

    def pointwise(self, values: ParameterValues) -> Array:
        return np.hstack([part.pointwise(values) for part in self._require_built_in_parts("pointwise terms")])

    def expected(self, values: ParameterValues) -> Array:
        return np.hstack([part.expected(values) for part in self._require_built_in_parts("expected data")])

    def spread(self, values: ParameterValues) -> Array:
        return np.hstack([part.spread(values) for part in self._require_built_in_parts("expected data")])

    def simulate(self, values: ParameterValues, rng: Any = None) -> Any:
        """Simulate the concatenated data. If a part's size is random, return n lists with one array per part."""
        rng = np.random.default_rng(rng)
        draws = [part.simulate(values, rng) for part in self._require_built_in_parts("simulation")]
        if all(isinstance(draw, np.ndarray) for draw in draws):
            return np.hstack(draws)
        return [list(one_set) for one_set in zip(*draws, strict=True)]

    def with_data(self, data: Any) -> Sum:
        """Return the sum for `data`, which is concatenated or a list with one array per part."""
        parts = self._require_built_in_parts("data to replace")
        sizes = [part.observed.size for part in parts]
        if not (isinstance(data, list | tuple) and len(data) == len(parts)):
            if np.shape(data) != (sum(sizes),):
                raise ValueError(f"data must be {sum(sizes)} values, or a list of {len(parts)} arrays, one per part.")
            data = np.split(np.asanyarray(data), np.cumsum(sizes)[:-1])
        return Sum(*(part.with_data(part_data) for part, part_data in zip(parts, data, strict=True)))

    def information_root(self, values: ParameterValues, directions: list[Direction]) -> Array:
        return np.concatenate(
            [part.information_root(values, directions) for part in self._require_built_in_parts("information")],
            axis=1,
        )

    def jeffreys_powers(self, over: tuple[str, ...], fixed: frozenset[str]) -> PowerLaw | None:
        # Fisher information is additive, so all parts that depend on `over` must have the same power law.
        dependent_parts = [part for part in self._built_in_parts if any(map(part.reads, over))]
        if not dependent_parts or not all(part.reads(name) for part in dependent_parts for name in over):
            return None
        first, *others = (part.jeffreys_powers(over, fixed) for part in dependent_parts)
        argument_layouts = {
            tuple((label, argument.names) for label, argument in part.arguments.items() if argument.names)
            for part in dependent_parts
        }
        return (
            first
            if all(other == first for other in others) and (len(over) == 1 or len(argument_layouts) == 1)
            else None
        )

    def _require_built_in_parts(self, feature: str) -> list[Likelihood]:
        if len(self._built_in_parts) < len(self._parts):
            raise TypeError(f"{self!r} holds a plain callable, which has no {feature}. Write it with mb.likelihoods.")
        return self._built_in_parts


def _build_callable_binder(values: ParameterValues) -> Callable[[Callable[..., Any]], Term]:
    """Return a function that binds a plain callable to the parameters in `values`, for use outside a model."""
    slots, first_column = [], 0
    for name, value in values.items():
        slots.append(Slot(name, first_column, value.shape[1] if value.ndim > 1 else None, value.dtype.kind == "i"))
        first_column += len(slots[-1].columns)
    return lambda part: bind_function(part, Layout(slots), ReturnSpec("log_likelihood"), is_likelihood=True)  # type: ignore[return-value]


def _add_log_likelihoods(terms: Sequence[Array]) -> Array:
    """Return the sum of `terms`, which is -inf wherever one of them is, even if another is NaN."""
    with np.errstate(invalid="ignore"):
        return np.where((np.array(terms) == -np.inf).any(axis=0), -np.inf, sum(terms))
