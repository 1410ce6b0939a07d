"""Arguments of a likelihood: constants, parameter names, functions of the parameters and linear models."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcbayes.likelihoods.batching import multiply_rows, run_batched
from mcbayes.likelihoods.units import compute_factors, convert_function, iterate_unit_texts, require_matching_scale
from mcbayes.model.term import DeclaredUnits
from mcbayes.numerics.arrays import Array
from mcbayes.validation.alignment import DataIndex, get_axis_labels, match_names
from mcbayes.validation.data import convert_to_floats, get_mask, require_elements, validate_array, validate_column

type ParameterValues = Mapping[str, Array]  # {declared name: (n,) or (n, size)}

CHUNK_ELEMENTS = 2**16  # heuristic: elements per intermediate array that fit in the CPU cache
BATCH_RELATIVE_TOLERANCE = 1e-6  # heuristic: allowed difference between a batched and a single call


def count_parameter_sets(values: ParameterValues) -> int:
    """Return the length of the arrays in `values`, or 1 if there are no parameters."""
    return len(next(iter(values.values()))) if values else 1


def select_parameter_sets(values: ParameterValues, rows: Any) -> dict[str, Array]:
    """Return the parameter sets at `rows`, which is a slice, an index array or a mask."""
    return {name: value[rows] for name, value in values.items()}


def iterate_chunks(values: ParameterValues, elements_per_set: int) -> Iterable[ParameterValues]:
    """Split `values` into chunks of at most CHUNK_ELEMENTS elements, and at least one parameter set."""
    chunk_size = max(1, CHUNK_ELEMENTS // max(elements_per_set, 1))
    set_count = count_parameter_sets(values)
    if 0 < set_count <= chunk_size:
        return [values]
    starts = range(0, set_count, chunk_size)
    return (select_parameter_sets(values, slice(start, start + chunk_size)) for start in starts)


@dataclass(frozen=True)
class Domain:
    """The valid values of an argument, as a predicate and a description for error messages."""

    description: str
    contains: Callable[[Array], Array]


REAL = Domain("finite", np.isfinite)
POSITIVE = Domain("positive", lambda value: (value > 0) & (value < np.inf))
NON_NEGATIVE = Domain("zero or more", lambda value: (value >= 0) & (value < np.inf))
PROBABILITY = Domain("between 0 and 1", lambda value: (value >= 0) & (value <= 1))


class Argument(ABC):
    """One argument of a likelihood.

    Attributes:
        names: The required parameters.
        unit: The astropy unit in which the likelihood expects the value, or None.
    """

    names: tuple[str, ...] = ()
    unit: Any = None

    @abstractmethod
    def evaluate(self, values: ParameterValues) -> Array:
        """Return the value for each parameter set and datum, shape (n or 1, data or 1)."""

    def reads(self, name: str) -> bool:
        """Return whether the argument uses the parameter `name` if the model declares it."""
        return name in self.names

    def bind_to_data(self, size: int, unit: Any, index: DataIndex | None = None) -> Argument:
        """Return the argument for `size` data in `unit`, aligned with the labels in `index`."""
        return self

    def with_units(self, units: DeclaredUnits) -> Argument:
        """Return the argument for parameters in the declared `units`."""
        return self

    def prepare_blocks(self, values: ParameterValues) -> Callable[[slice], Array]:
        """Return a function from a slice of the data to the argument's value there."""
        value = self.evaluate(values)
        return lambda rows: value if value.shape[1] == 1 else value[:, rows]


class ConstantArgument(Argument):
    """A known `value`, shape () or (data,)."""

    def __init__(self, value: Array) -> None:
        self.value = value

    def evaluate(self, values: ParameterValues) -> Array:
        return self.value.reshape(1, self.value.size)


class NamedArgument(Argument):
    """The value of the parameter `name`: a scalar, or a vector with one element per datum."""

    def __init__(self, name: str, unit: Any = None) -> None:
        self.name, self.names, self.unit = name, (name,), unit

    def with_units(self, units: DeclaredUnits) -> Argument:
        return _convert_parameters(self, units)

    def evaluate(self, values: ParameterValues) -> Array:
        return _stack_parameters(values, self.names)


class StackedArgument(Argument):
    """The concatenated values of the parameters `names`, one per datum."""

    def __init__(self, names: Sequence[str], unit: Any = None) -> None:
        self.names, self.unit = tuple(names), unit

    def with_units(self, units: DeclaredUnits) -> Argument:
        return _convert_parameters(self, units)

    def evaluate(self, values: ParameterValues) -> Array:
        return _stack_parameters(values, self.names)


class LinearMean(Argument):
    """The mean `matrix @ parameters`, in a form that the conjugate method recognizes as linear.

    Args:
        matrix: The design matrix, shape (data, coefficients).
        names: The parameter of each column, in order. A vector parameter takes one column per element.
            Columns that are labelled with these names are matched by label.

    Raises:
        TypeError: If `names` are not strings.
        ValueError: If `names` has duplicates, or `matrix` has too few columns.
    """

    def __init__(self, matrix: Any, names: str | Sequence[str]) -> None:
        self.names = (names,) if isinstance(names, str) else tuple(names)
        if not self.names or not all(isinstance(name, str) for name in self.names):
            raise TypeError(f"names must be the parameters' names, one per column of matrix, got {names!r}.")
        if len(set(self.names)) < len(self.names):
            raise ValueError(f"names holds a parameter twice: {self.names}. Add its columns together.")
        self.matrix = validate_array("matrix", matrix)
        if self.matrix.ndim == 1:
            self.matrix = self.matrix[:, None]
        if self.matrix.ndim != 2 or self.matrix.shape[1] < len(self.names):
            raise ValueError(f"matrix needs a column for each of {self.names}, got shape {self.matrix.shape}.")
        self._original_matrix = self.matrix
        self._labelled_matrix = matrix.copy() if get_axis_labels(matrix) else None

    def bind_to_data(self, size: int, unit: Any, index: DataIndex | None = None) -> LinearMean:
        result = copy.copy(self)
        result.unit = unit
        if index is not None and (matrix := self._labelled_matrix) is not None:
            if index.dims and getattr(matrix, "dims", ())[1:] == index.dims:
                matrix = matrix.T
            matrix = index.align("matrix", matrix)
            result.matrix = result._original_matrix = validate_array("matrix", matrix).reshape(len(matrix), -1)
            if matrix.ndim == 2:
                ordered_names = match_names("names", self.names, get_axis_labels(matrix)[1])
                if ordered_names != list(self.names):
                    order = [ordered_names.index(name) for name in self.names]
                    result.matrix = result._original_matrix = np.ascontiguousarray(result.matrix[:, order])
        if len(result.matrix) != size:
            raise ValueError(f"matrix has {len(result.matrix)} rows for {size} data. Give it one row per datum.")
        return result

    def with_units(self, units: DeclaredUnits) -> LinearMean:
        """Convert the coefficients of indicator columns. The unit of any other column is unknown."""
        declared = list(iterate_unit_texts(self.names, units))
        if self.unit is None or len(declared) != self.matrix.shape[1]:
            return self
        factors = np.ones(len(declared))
        for column_index, (name, text) in enumerate(declared):
            if text is not None and np.isin(self._original_matrix[:, column_index], (-1, 0, 1)).all():
                (factors[column_index],) = compute_factors((name,), {name: text}, self.unit)
            else:
                require_matching_scale("matrix", name, text, [self.unit], has_unitless_x=True)
        result = copy.copy(self)
        result.matrix = self._original_matrix if (factors == 1).all() else self._original_matrix * factors
        return result

    def prepare_blocks(self, values: ParameterValues) -> Callable[[slice], Array]:
        coefficients = _stack_parameters(values, self.names)
        if coefficients.shape[1] != self.matrix.shape[1]:
            raise ValueError(
                f"matrix has {self.matrix.shape[1]} columns, but {self.names} are {coefficients.shape[1]} values. "
                "Pass one row per datum and one column per coefficient."
            )
        return lambda rows: multiply_rows(self.matrix[rows], coefficients)

    def evaluate(self, values: ParameterValues) -> Array:
        return self.prepare_blocks(values)(slice(None))


class FunctionArgument(Argument):
    """A function of named parameters, evaluated in batches if that does not change its values.

    Args:
        label: The argument's name in error messages.
        function: The user's function, written for one parameter set.
        shape: The shape of its result for one parameter set.
        unit: The unit to which a returned quantity is converted.
        names: The required and the optional parameter names. By default, they are read from the signature.
    """

    def __init__(
        self,
        label: str,
        function: Callable[..., Any],
        shape: tuple[int, ...],
        unit: Any = None,
        names: tuple[tuple[str, ...], tuple[str, ...]] | None = None,
    ) -> None:
        self.label, self.function, self.shape, self.unit = label, function, shape, unit
        self.names, self.optional_names = names or get_parameter_names(label, function)
        self._is_batched: bool | None = None  # determined by the first call
        self._elements_per_set = 1
        self.original_function = function
        self.index: DataIndex | None = None

    def with_units(self, units: DeclaredUnits) -> Argument:
        result = copy.copy(self)
        result.function, result._is_batched = convert_function(self, units, self.unit), None
        return result

    def reads(self, name: str) -> bool:
        return name in self.names or name in self.optional_names

    def evaluate(self, values: ParameterValues) -> Array:
        values = self.select_inputs(values)
        if self._is_batched is None:
            self._is_batched = self._supports_batching(select_parameter_sets(values, slice(1)))
        evaluate_chunk = self._evaluate_batched if self._is_batched else self._evaluate_sequentially
        results = [evaluate_chunk(chunk) for chunk in iterate_chunks(values, self._elements_per_set)]
        return results[0] if len(results) == 1 else np.concatenate(_broadcast_results(results, 1))

    def select_inputs(self, values: ParameterValues) -> dict[str, Array]:
        """Return the values of the parameters that the function takes."""
        return {name: value for name, value in values.items() if self.reads(name)}

    def _supports_batching(self, first_set: ParameterValues) -> bool:
        """Return whether a batched call reproduces a single call, which excludes random and stateful functions."""
        expected = self._evaluate_sequentially(first_set).ravel()
        if (traced := run_batched(self.function, first_set)) is None:
            return False
        rows, self._elements_per_set = traced
        tolerance = BATCH_RELATIVE_TOLERANCE * np.max(np.abs(expected), where=np.isfinite(expected), initial=0)
        return rows.size == expected.size and np.allclose(rows.ravel(), expected, 0, tolerance, equal_nan=True)

    def _evaluate_batched(self, values: ParameterValues) -> Array:
        if (traced := run_batched(self.function, values)) is None:
            return self._evaluate_sequentially(values)
        rows = np.ascontiguousarray(traced[0], dtype=float)
        return rows.reshape(len(rows), *(self.shape if traced[0].ndim > 1 else (1,)))

    def _evaluate_sequentially(self, values: ParameterValues) -> Array:
        sets = split_parameter_sets(values)
        results = [
            _call_function(self.label, self.function, (), parameters, self.shape, self.unit, self.index)
            for parameters in sets
        ]
        return results[0][None] if len(results) == 1 else np.array(_broadcast_results(results, 0))

    def bind_parameters(self, values: ParameterValues, function: Callable[..., Any]) -> Callable[[int, Array], Array]:
        """Return `function(x, **parameters)` as a function of a row index in `values` and of x."""
        sets = split_parameter_sets(self.select_inputs(values))
        return lambda row, x: _call_function(
            self.label, function, (x.copy(),), sets[row % len(sets)], x.shape, self.unit
        )


class ConvertedParameters(FunctionArgument):
    """A `Named` or `Stacked` argument, multiplied by the `factors` that convert it to the unit of the data."""

    def __init__(self, original: Argument, factors: Array) -> None:
        self.original, self.factors, self.names, self.optional_names = original, factors, original.names, ()

    def evaluate(self, values: ParameterValues) -> Array:
        return self.original.evaluate(values) * self.factors

    def with_units(self, units: DeclaredUnits) -> Argument:
        return self.original.with_units(units)


def _convert_parameters(argument: Argument, units: DeclaredUnits) -> Argument:
    factors = np.array(compute_factors(argument.names, units, argument.unit))
    return argument if (factors == 1).all() else ConvertedParameters(argument, factors)


def split_parameter_sets(values: ParameterValues) -> list[dict[str, Any]]:
    """Return the keyword arguments for each parameter set, with the types that `Model` passes."""
    if not values:
        return [{}]
    # numpy floats overflow without an exception, and Python integers allow negative powers.
    columns = [
        column.tolist() if column.dtype.kind == "i" and column.ndim == 1 else column.copy()
        for column in values.values()
    ]
    return [dict(zip(values, row, strict=True)) for row in zip(*columns, strict=True)]


def _call_function(
    label: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    parameters: dict[str, Any],
    shape: tuple[int, ...],
    unit: Any = None,
    index: DataIndex | None = None,
) -> Array:
    """Return a copy of the result for one parameter set, of `shape`, or of shape (1,) for a scalar."""
    try:
        result = function(*args, **parameters)
    except OverflowError:  # raised by Python floats where numpy returns inf or NaN
        return np.full(shape, np.nan)
    if type(result) is np.ndarray and result.shape == shape and result.dtype == float:
        return result.copy()
    if index is not None:
        result = (index.align if len(shape) == 1 else index.align_matrix)(f"The result of {label}", result)
    kept = None if index is None else index.kept
    if (mask := get_mask(result)) is not None and (kept is None or mask.size != kept.size or mask.ravel()[kept].any()):
        raise ValueError(f"{label} returned masked values. Remove the masked rows from the arrays that it uses.")
    array = np.array(convert_to_floats(f"The result of {label}", result, unit))
    if array.ndim == 0 and len(shape) == 1:
        return array.reshape(1)
    is_grid = index is not None and len(shape) == 1 and array.squeeze().shape == index.shape
    if not is_grid and array.squeeze().shape != tuple(length for length in shape if length != 1):
        raise ValueError(
            f"{label} returned shape {array.shape}, but the data need {shape}. "
            "Check that the arrays it uses are one-dimensional, with one element per datum."
        )
    return array.reshape(shape)


def get_parameter_names(
    label: str, function: Callable[..., Any], skip: int = 0
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names of the required and the optional arguments of `function`, after the first `skip`.

    Raises:
        TypeError: If `function` has no signature, or has arguments that cannot be passed by name.
    """
    try:
        parameters = list(inspect.signature(function).parameters.values())[skip:]
    except ValueError:
        parameters = None
    positional_kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL)
    if parameters is None or any(parameter.kind in positional_kinds for parameter in parameters):
        raise TypeError(f"{label} must name the parameters that it takes, as in `lambda slope, offset: ...`.")
    parameters = [parameter for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD]
    required = tuple(parameter.name for parameter in parameters if parameter.default is parameter.empty)
    optional = tuple(parameter.name for parameter in parameters if parameter.default is not parameter.empty)
    return required, optional


def build_argument(
    label: str, declaration: Any, size: int, domain: Domain = REAL, unit: Any = None, index: DataIndex | None = None
) -> Argument:
    """Convert a user's declaration to an `Argument`.

    Args:
        label: The argument's name in error messages.
        declaration: A constant, a parameter name, a list of names, a function or an `Argument`.
        size: The number of data.
        domain: The valid values of a constant.
        unit: The unit to which quantities are converted.
        index: The labels of the data, with which labelled values are aligned.

    Raises:
        ValueError: If a constant has the wrong length or unit, or is outside `domain`.
    """
    index = index or DataIndex("data", (size,), (None,))
    if isinstance(declaration, Argument):
        return declaration.bind_to_data(size, unit, index)
    if isinstance(declaration, str):
        return NamedArgument(declaration, unit)
    if isinstance(declaration, list | tuple) and declaration and all(isinstance(item, str) for item in declaration):
        return StackedArgument(index.order_names(label, declaration), unit)
    if callable(declaration):
        function = FunctionArgument(label, declaration, (size,), unit)
        function.index = index
        return function
    value = validate_column(label, index.align(label, declaration), unit, size)
    require_elements(label, value, domain.contains(value), domain.description)
    return ConstantArgument(value)


def _stack_parameters(values: ParameterValues, names: tuple[str, ...]) -> Array:
    return np.column_stack([values[name] for name in names]).astype(float, copy=False)


def _broadcast_results(results: list[Array], axis: int) -> list[Array]:
    """Repeat scalar results along `axis`; a function may return a scalar for only some parameter sets."""
    widths = {result.shape[axis] for result in results}
    if len(widths) == 1:
        return results
    width = max(widths - {1})
    return [result if result.shape[axis] == width else np.repeat(result, width, axis) for result in results]
