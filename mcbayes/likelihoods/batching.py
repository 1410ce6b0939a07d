"""Automatic vectorization of a function that is written for one parameter set.

The function is called with `BatchTracer` objects, which have the shape of one set's values and hold all sets along
a hidden batch axis. No operation can reduce over that axis or broadcast it against the data. An operation that needs
a concrete value (`if`, `float()`, an unsupported library call) aborts the trace, and the caller then evaluates the
sets sequentially. Control flow cannot depend on values, so the outcome is the same for every batch and process,
unless an operation raises or an integer exceeds 2**53.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.mixins import NDArrayOperatorsMixin

from mcbayes.numerics.arrays import Array
from mcbayes.validation.data import MAX_EXACT_INTEGER

_REDUCTIONS = (np.sum, np.prod, np.mean, np.std, np.var, np.min, np.max, np.amin, np.amax, np.any, np.all)
_SCANS = (np.cumsum, np.cumprod)
_ELEMENTWISE = (np.where, np.clip, np.sinc, np.real, np.imag, np.nan_to_num)
_INTEGER_UFUNCS = (np.add, np.subtract, np.multiply, np.negative, np.absolute, np.power, np.remainder, np.floor_divide)


@dataclass
class _TraceState:
    """The state of one traced call. An abort is recorded because the function may catch the exception."""

    is_aborted: bool = False
    is_finished: bool = False
    max_element_count: int = 1  # elements per set in the largest intermediate array


def run_batched(function: Callable[..., Any], values: Mapping[str, Array]) -> tuple[Any, int] | None:
    """Evaluate `function(**values)` for all parameter sets in one call.

    Returns:
        The results, shape (n, ...), and the number of elements per set in the largest intermediate array.
        None if `function` cannot be traced.
    """
    trace = _TraceState()
    tracers = {
        name: _build_tracer(np.array(rows, dtype=float), trace, rows.dtype.kind == "i") for name, rows in values.items()
    }
    try:
        result = function(**tracers)
    except Exception:  # sequential evaluation raises any real error again, with concrete values
        return None
    finally:
        trace.is_finished = True
    if trace.is_aborted or not isinstance(result, BatchTracer) or result._trace is not trace:
        return None
    return result._rows, trace.max_element_count


def _build_tracer(rows: Array, trace: _TraceState, is_integer: bool = False) -> BatchTracer:
    return BatchTracer(rows, trace, is_integer) if rows.ndim == 1 else _ArrayBatchTracer(rows, trace)


def _abort_on_error(operation: Callable[..., Any]) -> Any:
    """Abort the trace if `operation` raises; catching one set's exception would change the result for all sets."""

    @wraps(operation)
    def wrapper(self: BatchTracer, *args: Any, **options: Any) -> Any:
        try:
            return operation(self, *args, **options)
        except Exception:
            self._trace.is_aborted = True
            raise

    return wrapper


def _build_scalar_method(method: str) -> Any:
    """Return a method that aborts an active trace. After the trace, it delegates to the last parameter set."""

    def wrapper(self: BatchTracer, *args: Any, **options: Any) -> Any:
        return getattr(self._rows[-1], method)(*args, **options) if self._trace.is_finished else self._abort_tracing()

    return wrapper


class BatchTracer(NDArrayOperatorsMixin):
    """A scalar with one value per parameter set. With `is_integer`, it emulates Python's `int`."""

    def __init__(self, rows: Array, trace: _TraceState, is_integer: bool = False) -> None:
        self._rows, self._trace, self._is_integer = rows, trace, is_integer
        self.shape, self.ndim, self.size, self.dtype = rows.shape[1:], rows.ndim - 1, rows.size // len(rows), rows.dtype
        trace.max_element_count = max(trace.max_element_count, self.size)

    def _abort_tracing(self, *_: Any, **__: Any) -> NoReturn:
        self._trace.is_aborted = True
        raise TypeError("This operation requires a concrete parameter value.")

    __int__ = __index__ = __complex__ = __hash__ = __round__ = __setitem__ = _abort_tracing
    __bool__, __float__, __array__ = map(_build_scalar_method, ("__bool__", "__float__", "__array__"))
    __format__, __str__, __reduce_ex__ = map(_build_scalar_method, ("__format__", "__str__", "__reduce_ex__"))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The type of one set's value, for isinstance() and np.isscalar()."""
        return np.ndarray if self.ndim else int if self._is_integer else self.dtype.type

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("real", "imag"):
            return getattr(np, name)(self)
        if name in ("sum", "prod", "mean", "std", "var", "min", "max", "any", "all", "cumsum", "clip", "conj"):
            return partial(getattr(np, name), self)
        return self._abort_tracing()

    def _convert_constant(self, operand: Any) -> Any:
        """Return an operand that is the same for all sets. Array subclasses abort, as they may override operators."""
        if type(operand) in (list, tuple):
            return np.asarray(operand)
        if operand is None or type(operand) in (np.ndarray, float, int, complex, bool):
            return operand
        return operand if issubclass(type(operand), np.generic) else self._abort_tracing()

    def _align_operands(self, operands: tuple[Any, ...]) -> list[Any]:
        """Convert the operands to arrays that broadcast after the batch axis as they would for one set."""
        aligned: list[Any] = []
        tracers, ndim = [], 0
        for item in operands:
            if type(item) in (BatchTracer, _ArrayBatchTracer):
                tracers.append(len(aligned))
                aligned.append(
                    np.ascontiguousarray(item._rows) if item._trace is self._trace else self._abort_tracing()
                )
            else:
                aligned.append(item := self._convert_constant(item))
            ndim = max(ndim, getattr(item, "ndim", 0))
        for index in tracers:
            aligned[index] = aligned[index][(slice(None),) + (None,) * (ndim - operands[index].ndim)]
        return aligned

    @_abort_on_error
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout != 1 or (out and out[0] is not inputs[0]):
            self._abort_tracing()
        if ufunc is np.matmul and not out:
            return self._multiply_matrix(*inputs)
        if ufunc.signature or (out and not isinstance(out[0], BatchTracer)):
            self._abort_tracing()
        operands = self._align_operands(inputs)
        if ufunc in (np.power, np.arctan2) and np.ndim(operands[1]):
            # numpy selects fast paths, which round differently, by strides that depend on the batch size.
            operands = [np.array(full, order="C") for full in np.broadcast_arrays(*operands)]
        rows = ufunc(*operands)
        if out and out[0].ndim:  # `+=` changes an array and its views, but only rebinds a number
            out[0]._rows[...] = rows
            return out[0]
        if all(isinstance(item, int) for item in inputs):
            return self._apply_integer_semantics(ufunc, rows)
        return _build_tracer(rows, self._trace)

    def _apply_integer_semantics(self, ufunc: np.ufunc, rows: Array) -> BatchTracer:
        """Emulate Python integers, which are exact, have no -0, and give `True + True == 2`."""
        if rows.dtype == bool or (ufunc in _INTEGER_UFUNCS and np.any(np.abs(rows) >= MAX_EXACT_INTEGER)):
            self._abort_tracing()
        return (
            _build_tracer(rows + 0.0, self._trace, is_integer=True)
            if ufunc in _INTEGER_UFUNCS
            else _build_tracer(rows, self._trace)
        )

    def _multiply_matrix(self, left: Any, right: Any) -> BatchTracer:
        """Multiply a constant matrix or vector by a parameter vector, on either side."""
        if isinstance(left, BatchTracer):
            vector, matrix = left, np.transpose(self._convert_constant(right))
        else:
            vector, matrix = right, self._convert_constant(left)
        if vector.ndim != 1 or np.ndim(matrix) not in (1, 2):
            self._abort_tracing()
        return _build_tracer(multiply_rows(matrix, vector._rows), self._trace)

    @_abort_on_error
    def __array_function__(self, function: Any, _: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if function in (np.shape, np.ndim, np.size) and len(args) == 1 and not options:
            return getattr(self, function.__name__)
        if function in _ELEMENTWISE and not options and (function is not np.where or len(args) == 3):
            return _build_tracer(function(*self._align_operands(args)), self._trace)
        if function is np.dot and not options:
            return self._multiply_matrix(*args)
        if function is np.trapezoid and len(args) == 2 and args[0] is self and set(options) <= {"axis"}:
            if np.ndim(args[1]) == 1 and self.ndim and not isinstance(args[1], BatchTracer):
                axis = normalize_axis_index(options.get("axis", -1), self.ndim) + 1
                return _build_tracer(
                    function(np.ascontiguousarray(self._rows), self._convert_constant(args[1]), axis=axis), self._trace
                )
            self._abort_tracing()
        if function in _REDUCTIONS + _SCANS and len(args) == 1 and set(options) <= {"axis"}:
            rows = np.ascontiguousarray(self._rows)  # makes rounding independent of the batch size
            if options.get("axis") is None:
                return _build_tracer(function(rows.reshape(len(rows), -1), axis=1), self._trace)
            return _build_tracer(function(rows, axis=normalize_axis_index(options["axis"], self.ndim) + 1), self._trace)
        return self._abort_tracing()


class _ArrayBatchTracer(BatchTracer):
    """An array with one value per parameter set."""

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator[BatchTracer]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> BatchTracer:
        keys = key if type(key) is tuple else (key,)
        is_basic_index = all(item is None or item is ... or type(item) in (int, slice) for item in keys)
        if not is_basic_index and (
            len(keys) > 1 or isinstance(key, BatchTracer)
        ):  # numpy may move such axes to the front
            self._abort_tracing()
        rows = self._rows[(slice(None), *keys)]
        return _build_tracer(rows.copy() if rows.ndim == 1 else rows, self._trace)


def multiply_rows(matrix: Array, rows: Array) -> Array:
    """Return `matrix @ row` for each row. Unlike one matrix product, its rounding is independent of the row count."""
    return np.matmul(matrix, np.ascontiguousarray(rows)[..., None])[..., 0]
