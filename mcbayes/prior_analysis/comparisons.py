"""Tracing of the comparisons that a `log_prior` makes.

Random points rarely fall in a box such as 50 < H0 < 100, -20 < M < -18. A function that is called with tracer objects,
which record what they are compared with, shows its edges. These are only hints: ordinary calls verify every point.
"""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mcbayes.model.callables import BoundCallable
from mcbayes.model.layout import PointExpander
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import poll_cancellation

ORDERING_UFUNCS = (np.less, np.less_equal, np.greater, np.greater_equal)
RELATIVE_STEP = 1e-6  # heuristic finite-difference step


class Crossing(NamedTuple):
    """The value of the one column on which an element of a comparison depends, at which its outcome changes."""

    element: int
    column: int
    value: float


@dataclass(frozen=True)
class TracedComparison:
    """An elementwise comparison: its operands, shape (k,) each, and the gradients of left - right, shape (k, d)."""

    left: Array
    right: Array
    gradients: Array

    def find_crossings(self, point: Array) -> Iterator[Crossing]:
        """Yield the crossings of a comparison that was traced at `point`, by linear extrapolation."""
        for element in np.flatnonzero(np.count_nonzero(self.gradients, axis=1) == 1).tolist():
            column = int(np.flatnonzero(self.gradients[element])[0])
            left, right, current = self.left[element], self.right[element], point[column]
            if current in (left, right):  # the other operand is the exact edge
                yield Crossing(element, column, right if left == current else left)
            else:
                yield Crossing(element, column, current - (left - right) / self.gradients[element, column])


@dataclass
class _Trace:
    """The operands of each comparison, and whether a tracer was converted to a float, which ends its tracing."""

    operands: list[tuple[Array, Array]] = field(default_factory=list)
    has_float_conversion: bool = False


class _Tracer(np.lib.mixins.NDArrayOperatorsMixin):
    """Acts as the array `variants[..., 0]`. The rest of the last axis holds its value after a step in each column."""

    def __init__(self, variants: Array, trace: _Trace) -> None:
        self.variants = variants
        self._trace = trace

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        options.pop("out", None)
        if method != "__call__" or ufunc.signature:
            return self.__array_function__(getattr(ufunc, method), (), inputs, options)
        arrays = [item.variants if isinstance(item, _Tracer) else np.asarray(item)[..., None] for item in inputs]
        result = ufunc(*arrays, **options)
        if ufunc in ORDERING_UFUNCS:
            left, right = (operand.reshape(-1, result.shape[-1]) for operand in np.broadcast_arrays(*arrays))
            self._trace.operands.append((left, right))
        return result[..., 0][()] if result.dtype == bool else _Tracer(result, self._trace)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        results = [function(*_select_variant(inputs, index), **options) for index in range(self.variants.shape[-1])]
        return _Tracer(np.stack(results, -1), self._trace) if np.asarray(results[0]).dtype == float else results[0]

    def __getitem__(self, key: Any) -> _Tracer:
        return _Tracer(self.variants[(*np.index_exp[key], slice(None))], self._trace)

    def __len__(self) -> int:
        return len(self.variants[..., 0])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self.variants[..., 0], dtype)

    def __float__(self) -> float:
        self._trace.has_float_conversion = True
        return float(self.variants[..., 0])

    def __getattr__(self, name: str) -> Any:
        if name == "T":
            return _Tracer(np.moveaxis(self.variants.T, 0, -1), self._trace)
        if name in ("sum", "min", "max"):
            return functools.partial(getattr(np, name), self)
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)


def trace_comparisons(
    function: BoundCallable, expand_points: PointExpander, point: Array, is_continuous: Array
) -> list[TracedComparison]:
    """Return the comparisons that depend on continuous parameters, in the order of execution.

    Args:
        function: The `log_prior`.
        expand_points: Maps points to the function's parameter table.
        point: Where to call it, shape (d,).
        is_continuous: The columns to differentiate, shape (d,).
    """
    steps = (point + RELATIVE_STEP * np.where(point == 0, 1, point)) - point
    variants = np.vstack([point, point + np.diag(steps * is_continuous)])
    comparisons = []
    for left, right in _trace_call(function, expand_points(variants).T).operands:
        gradients = ((left[:, 1:] - left[:, :1]) - (right[:, 1:] - right[:, :1])) / steps
        is_usable = np.isfinite(gradients).all(axis=1) & gradients.any(axis=1)
        if is_usable.any():
            comparisons.append(TracedComparison(left[is_usable, 0], right[is_usable, 0], gradients[is_usable]))
    return comparisons


def has_untraced_values(function: BoundCallable, expand_points: PointExpander, point: Array) -> bool:
    """Return whether `function` converts a parameter to a float, as `math` does, and so may compare it untraced."""
    return _trace_call(function, expand_points(point[None]).T).has_float_conversion


def _select_variant(value: Any, index: int) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_select_variant(item, index) for item in value)
    return value.variants[..., index] if isinstance(value, _Tracer) else value


def _trace_call(function: BoundCallable, variants: Array) -> _Trace:
    """Call `function` with tracers for `variants`, the transpose of a parameter table."""
    trace = _Trace()
    vector = _Tracer(variants[None] if function.vectorized else variants, trace)

    def get_argument(name: str) -> Any:
        slot = function.layout.slots[name]
        argument = vector[..., slot.column_index]
        return np.asarray(argument).astype(int)[()] if slot.integer else argument

    poll_cancellation()
    with contextlib.suppress(Exception):  # compiled code rejects tracers; the comparisons before that remain valid
        function.call_plan.call_function(function.function, lambda: vector, get_argument)
    return trace
