"""The `x` of a curve, in any container, and the forms in which it can be passed to the user's function."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mcbayes.numerics.arrays import Array
from mcbayes.validation.data import (
    MAX_EXACT_INTEGER,
    get_unit,
    has_inexact_integers,
    is_data_array,
    is_pandas,
    is_pint,
    unwrap_data_array,
)

MAX_RELATIVE_ROUNDING = 1e-3  # heuristic: of the mean spacing of x


class ExactIntegers(np.ndarray):
    """Integers beyond 2**53, such as timestamps. Subtraction is exact; other arithmetic uses float64.

    A plain int64 array would overflow silently in an expression such as `(t - epoch) ** 2`.
    """

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        operands = [np.asarray(item) if isinstance(item, ExactIntegers) else item for item in inputs]
        if any(isinstance(item, ExactIntegers) for item in options.get("out", ())):
            del options["out"]  # `t -= epoch` rebinds t to the result
        if ufunc is np.subtract and method == "__call__" and all(map(_is_int64, operands)):
            left, right = (np.asarray(item).astype(np.int64) for item in operands)
            return np.positive(left - right, dtype=float, **options)
        if ufunc not in _EXACT_UFUNCS:
            operands = [item.to_floats() if isinstance(item, ExactIntegers) else item for item in inputs]
        return getattr(ufunc, method)(*operands, **options)

    def to_floats(self) -> Array:
        """Convert to float64, or raise ValueError if the rounding is significant beside the spacing of the values."""
        floats = np.asarray(self).astype(float)
        rounding = np.spacing(np.abs(floats).max(initial=0))
        if floats.size > 1 and rounding > MAX_RELATIVE_ROUNDING * np.ptp(floats) / floats.size:
            raise ValueError(
                f"x holds integers beyond 2**53, which float64 rounds to multiples of {rounding:g}. "
                "Subtract an integer epoch from x before any other arithmetic."
            )
        return floats


_EXACT_UFUNCS = (
    *(np.minimum, np.maximum, np.remainder, np.floor_divide),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
)


def _is_int64(value: Any) -> bool:
    """Return whether `value` holds whole numbers from 0 to 2**63, whose differences cannot overflow."""
    if type(value) is not np.ndarray and not isinstance(value, int | float | np.number):
        return False
    array = np.asarray(value)
    is_whole = array.dtype.kind in "iu" or (array.dtype.kind == "f" and np.all(array >= MAX_EXACT_INTEGER))
    return bool(is_whole and np.all((array >= 0) & (array < 2**63)))


def to_exact_integers(x: Any) -> ExactIntegers | None:
    """Return a copy of numeric `x` that keeps its precision, or None if float64 represents it exactly."""
    array = np.asarray(unwrap_data_array(x))
    return array.copy().view(ExactIntegers) if has_inexact_integers(array) else None


def is_numeric(x: Any) -> bool:
    """Return whether `x` is a regular array of real numbers, in any container."""
    if is_pint(unwrap_data_array(x)):
        return True
    if not (is_pandas(x) or np.isscalar(x) or isinstance(x, list | tuple | range) or hasattr(x, "__array__")):
        return False
    try:
        array = np.asarray(unwrap_data_array(x))
        if array.dtype == object and not any(isinstance(item, str) for item in array.flat):
            array = array.astype(float)
    except TypeError, ValueError:
        return False
    return array.dtype.kind in "biuf"


def map_columns(function: Callable[[Any], Any], x: Any) -> Any:
    """Apply `function` to each array in nested dicts, tuples, lists and xarray datasets, or else to `x` itself."""
    if isinstance(x, dict):
        mapped = copy.copy(x)
        mapped.update({key: map_columns(function, item) for key, item in x.items()})
        return mapped
    if isinstance(x, tuple | list) and x and any(hasattr(item, "shape") and item.shape for item in (x[0], x[-1])):
        items = [map_columns(function, item) for item in x]
        return x._make(items) if hasattr(x, "_make") else type(x)(items)
    return x.map(function) if hasattr(x, "data_vars") else function(x)


def iterate_columns(x: Any) -> Iterator[Any]:
    """Yield the arrays that `map_columns` visits, with the columns of a structured array or astropy table."""
    columns: list[Any] = []
    map_columns(lambda item: columns.append(item) or item, x)  # type: ignore[func-returns-value]
    for item in columns:
        field_names = getattr(getattr(item, "dtype", None), "names", None)
        yield from [item[name] for name in field_names] if field_names else [item]


def copy_columns(x: Any) -> Any:
    """Copy the arrays and tables in `x`. Other objects are shared."""

    def copy_column(item: Any) -> Any:
        is_array = isinstance(item, np.ndarray | list) or is_pandas(item) or is_data_array(item)
        return item.copy() if is_array or hasattr(item, "colnames") else item

    return map_columns(copy_column, x)


def get_abscissa_unit(name: str, x: Any) -> Any:
    """Return the unit of `x`, in which the user's function receives it as plain numbers.

    Raises:
        ValueError: For an angular unit other than radians, which numpy's trigonometric functions would misinterpret.
    """
    unit = get_unit(x)
    if unit is not None and unit.physical_type == "angle" and unit != "rad":
        raise ValueError(
            f"{name} is in {unit}, but the function receives plain numbers, which numpy treats as radians. "
            f"Pass {name}.to('rad'), or the numbers alone if it expects {unit}."
        )
    return unit


class _ElementwiseTracer(NDArrayOperatorsMixin):
    """A replacement for x that supports only elementwise operations with scalars."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return self._combine_operands(inputs) if method == "__call__" and not ufunc.signature else NotImplemented

    def __array_function__(self, function: Any, _: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        is_elementwise = function in (np.clip, np.sinc) or (function is np.where and len(args) == 3)
        return self._combine_operands(args) if is_elementwise and not options else NotImplemented

    def __bool__(self) -> bool:
        raise TypeError("x has no single truth value.")

    def _combine_operands(self, operands: tuple[Any, ...]) -> Any:
        return self if all(item is self or np.isscalar(item) for item in operands) else NotImplemented


def is_elementwise(f: Callable[..., Any], parameters: dict[str, Any]) -> bool:
    """Return whether each element of `f(x, **parameters)` provably depends on the same element of x alone."""
    tracer = _ElementwiseTracer()
    try:
        return f(tracer, **parameters) is tracer
    except Exception:
        return False
