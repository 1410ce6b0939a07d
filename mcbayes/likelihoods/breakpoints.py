"""Locations of the narrow features of a user-defined density, for use as quadrature breakpoints.

No finite set of nodes detects an arbitrarily narrow peak. A peak or a step is almost always written in terms of an
expression that is zero at its location, such as `x - mass * (1 + z)` or `np.log(x / 6.4)`. The density is therefore
called with a tracer in place of x, which inverts each such expression. A spurious location only adds a panel.
"""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mcbayes.likelihoods.arguments import ParameterValues, split_parameter_sets
from mcbayes.numerics.arrays import Array

MAX_BREAKPOINT_COUNT = 1000  # heuristic: per operand; a longer array is a tabulated function and not a list of peaks
EVENT_BREAKPOINT_COUNT = 16  # heuristic: peaks that are located from the events if the trace is incomplete

type Inverse = Callable[[Any], Any]  # from the value of an expression to x

_UNARY_INVERSES: dict[np.ufunc, Inverse] = {
    np.positive: np.positive,
    np.negative: np.negative,
    np.reciprocal: np.reciprocal,
    np.sqrt: np.square,
    np.square: np.sqrt,
    np.exp: np.log,
    np.log: np.exp,
    np.log1p: np.expm1,
    np.log2: np.exp2,
    np.log10: partial(np.power, 10.0),
    np.radians: np.degrees,
    np.deg2rad: np.rad2deg,
}
# Keyed by the ufunc and the tracer's position. Each maps the result and the constant operand to the tracer's value.
_BINARY_INVERSES: dict[tuple[np.ufunc, int], Callable[[Any, Any], Any]] = {
    (np.add, 0): np.subtract,
    (np.add, 1): np.subtract,
    (np.subtract, 0): np.add,
    (np.subtract, 1): lambda result, constant: constant - result,
    (np.multiply, 0): np.divide,
    (np.multiply, 1): np.divide,
    (np.divide, 0): np.multiply,
    (np.divide, 1): lambda result, constant: np.divide(constant, result),
    (np.power, 0): lambda result, constant: np.power(result, 1 / constant),
}
_ZERO_CROSSING_UFUNCS = {np.add, np.subtract, np.log, np.log2, np.log10}
_THRESHOLD_UFUNCS = {np.less, np.less_equal, np.greater, np.greater_equal, np.minimum, np.maximum}


@dataclass
class _FeatureTrace:
    """The locations found in one call, and whether the tracer saw every operation on x."""

    locations: list[Array] = field(default_factory=lambda: [np.zeros(1)])  # a peak at 0 needs no subtraction
    is_complete: bool = True


class _AbscissaTracer(NDArrayOperatorsMixin):
    """An expression in x. `inverse` maps its value to x, and is None if the expression is not invertible."""

    def __init__(self, trace: _FeatureTrace, inverse: Inverse | None = None) -> None:
        self._trace, self._inverse = trace, inverse

    def _record_location(self, value: Any) -> None:
        if self._inverse is not None and np.size(value) <= MAX_BREAKPOINT_COUNT:
            self._trace.locations.append(np.ravel(self._inverse(np.asarray(value, float))))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> _AbscissaTracer:
        result = _AbscissaTracer(self._trace)
        constants = [item for item in inputs if not isinstance(item, _AbscissaTracer)]
        if self._inverse is None or method != "__call__" or len(constants) != len(inputs) - 1:
            return result
        inverse = self._inverse
        if ufunc in _THRESHOLD_UFUNCS:
            self._record_location(constants[0])
        elif unary := _UNARY_INVERSES.get(ufunc):
            result._inverse = lambda value: inverse(unary(value))
        elif binary := _BINARY_INVERSES.get((ufunc, int(inputs[0] is not self))):
            result._inverse = lambda value: inverse(binary(value, constants[0]))
        if ufunc in _ZERO_CROSSING_UFUNCS:
            result._record_location(0.0)
        return result

    def __array_function__(self, function: Any, _: Any, args: tuple[Any, ...], options: Any) -> _AbscissaTracer:
        if function is np.interp and args[0] is self:
            self._record_location(args[1])
        preserves_values = function in (np.atleast_1d, np.ravel, np.reshape, np.copy, np.expand_dims)
        return self if preserves_values else _AbscissaTracer(self._trace)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        """End this branch of the trace. The caller's numbers, such as the `loc` of scipy.stats, are the candidates."""
        self._trace.is_complete = False
        self._record_location(_list_frame_numbers(sys._getframe(1)))
        return np.ones(1)

    def __getitem__(self, key: Any) -> _AbscissaTracer:
        return self

    def __iter__(self) -> Any:
        raise TypeError("A tracer has no elements.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(getattr(np, name), self)


class _ParameterTracer(NDArrayOperatorsMixin, float):
    """A float that records each scalar computed from it, such as `mass * (1 + z)`, as a candidate location."""

    trace: _FeatureTrace

    @classmethod
    def from_value(cls, value: Any, trace: _FeatureTrace) -> Any:
        """Return a tracer if `value` is a float, and otherwise `value`."""
        if not isinstance(value, float):
            return value
        tracer = cls(value)
        tracer.trace = trace
        trace.locations.append(np.array([value]))
        return tracer

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        operands = [float(item) if isinstance(item, _ParameterTracer) else item for item in inputs]
        options.pop("out", None)  # an in-place operator rebinds its target to the result
        return self.from_value(getattr(ufunc, method)(*operands, **options), self.trace)


def _list_frame_numbers(frame: FrameType) -> list[Any]:
    """Return the numbers among the local variables, literals and referenced globals of `frame`."""
    referenced_globals = map(frame.f_globals.get, frame.f_code.co_names)
    candidates = (*frame.f_locals.values(), *frame.f_code.co_consts, *referenced_globals)
    return [value for value in candidates if type(value) in (int, float, np.float64)]


def _trace_features(density: Callable[..., Any], parameters: dict[str, Any]) -> _FeatureTrace:
    """Trace x. If the density converts x or passes it to compiled code, trace the parameters too."""
    trace = _FeatureTrace()
    try:
        density(_AbscissaTracer(trace, np.positive), **parameters)
    except Exception:  # an unsupported operation; a real error is raised again when the density is integrated
        trace.is_complete = False
    if not trace.is_complete:
        tracers = {name: _ParameterTracer.from_value(value, trace) for name, value in parameters.items()}
        with contextlib.suppress(Exception):
            density(np.ones(1), **tracers)
    return trace


def _find_event_peaks(events: Array, densities: Array) -> Array:
    """Return the events at which the density increases most from the preceding event."""
    order = np.argsort(events, kind="stable")
    increments = np.diff(np.log(densities[order]), prepend=-np.inf)
    return events[order[np.argsort(-increments, kind="stable")[:EVENT_BREAKPOINT_COUNT]]]


def find_breakpoints(
    density: Callable[..., Any],
    values: ParameterValues,
    events: Array | None = None,
    event_densities: Array | None = None,
) -> Array:
    """Return the candidate locations of peaks and steps of `density` for each parameter set.

    Args:
        density: `density(x, **parameters)`, for one parameter set.
        values: The n parameter sets, with only the parameters that `density` takes.
        events: The observed values of x, if there are any, shape (data,).
        event_densities: The density at the events, shape (n, data).

    Returns:
        Locations, padded with -inf, shape (n, locations). They include the values of the parameters.
    """
    rows = []
    for row, parameters in enumerate(split_parameter_sets(values)):
        trace = _trace_features(density, parameters)
        locations = [*trace.locations, *map(np.ravel, parameters.values())]
        if events is not None and event_densities is not None and events.size:
            # A missed peak at an event would make the likelihood unbounded.
            locations.append(events[[event_densities[row].argmax()]])
            if not trace.is_complete:
                locations.append(_find_event_peaks(events, event_densities[row]))
        rows.append(np.concatenate(locations))
    breakpoints = np.full((len(rows), max(map(len, rows))), -np.inf)
    for row, row_locations in enumerate(rows):
        breakpoints[row, : len(row_locations)] = np.where(np.isnan(row_locations), -np.inf, row_locations)
    return breakpoints
