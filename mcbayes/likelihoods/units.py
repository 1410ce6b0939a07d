"""Conversion of parameters from their declared units to the units of the data.

A function is called with astropy quantities only to find the conversion factors. The fit uses plain numbers.
"""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcbayes.model.term import DeclaredUnits
from mcbayes.validation.data import get_unit, parse_unit

# Powers of (result unit, x unit) that are tried for a parameter with no declared unit, most common first.
CANDIDATE_POWERS = ((0, 0), (1, 0), (0, 1), (1, -1), (0, -1), (1, -2), (1, 1))
MAX_TRIAL_COUNT = len(CANDIDATE_POWERS) ** 4  # heuristic: about a second
RELATIVE_TOLERANCE = 1e-9  # far above the rounding error of a unit conversion
CONSTANT_TOLERANCE = 1e-3  # relative; allows constants that are written to four digits
MAX_UNIT_POWER = 3  # heuristic: of each of the data's units, in a product that is compared with a parameter's unit
# Constants of common formulas, and their reciprocals, are not treated as conversion factors unless they equal one.
FORMULA_CONSTANTS = (
    *(1, 2, 3, 4, 4 / 3, 2**0.5, math.log(2), math.log(16), math.log(256) ** 0.5),
    *(math.pi, math.pi / 2, 2 * math.pi, 4 * math.pi, math.pi**0.5, (2 * math.pi) ** 0.5),
)
TRIAL_VALUE_RANGE = (0.6, 0.9)  # valid as a probability, a scale or an exponent


@dataclass(frozen=True)
class ScaledFunction:
    """`function`, with its x, its parameters and its result multiplied by constant factors."""

    function: Callable[..., Any]
    parameter_factors: dict[str, Any]
    x_factor: float
    result_factor: float

    def __call__(self, /, *x: Any, **parameters: Any) -> Any:
        factors = self.parameter_factors
        scaled = {name: value * factors[name] if name in factors else value for name, value in parameters.items()}
        scaled_x = x if self.x_factor == 1 else [value * self.x_factor for value in x]
        return self.function(*scaled_x, **scaled) * self.result_factor


def compute_factors(names: tuple[str, ...], units: DeclaredUnits, expected_unit: Any) -> list[float]:
    """Return the factor that converts each scalar in the parameters `names` to `expected_unit`.

    It is 1 for a label that is not a unit. A unit that cannot be converted gives 1 and a warning.
    """
    factors = []
    for name, text in iterate_unit_texts(names, units):
        unit: Any = parse_unit(text) if _is_linear(expected_unit) else None
        _require_same_temperature_scale(name, unit, [expected_unit])
        if not _is_linear(unit):
            factors.append(1.0)
        elif _get_dimensions(unit) == _get_dimensions(expected_unit):
            factors.append(float(unit.decompose().scale / expected_unit.decompose().scale))
        else:
            message = f"{name} is declared in {text}, but its value is in {expected_unit}. Correct its unit."
            warnings.warn(message, UserWarning, stacklevel=2)
            factors.append(1.0)
    return factors


def _require_same_temperature_scale(name: str, unit: Any, data_units: list[Any]) -> None:
    """Raise ValueError for two scales such as deg_C and K: a temperature needs their offset, and a difference none."""
    if not _is_linear(unit) or unit.physical_type != "temperature":
        return
    scales = [other for other in data_units if other.physical_type == "temperature"]
    if scales and not any(map(unit.is_equivalent, scales)):
        raise ValueError(
            f"{name} is declared in {unit} and the data are in {scales[0]}, so the conversion depends on whether it "
            f"is a temperature or a difference. Declare it in {scales[0]} or, if your function converts it, write "
            f"the unit as a plain label: unit='[{unit}]'."
        )


def iterate_unit_texts(names: tuple[str, ...], units: DeclaredUnits) -> Iterator[tuple[str, str | None]]:
    """Yield the parameter's name and declared unit for each scalar in `names`."""
    for name in names:
        declared = units.get(name)
        yield from ((name, text) for text in (declared if isinstance(declared, tuple) else [declared]))


def convert_function(
    argument: Any, units: DeclaredUnits, result_unit: Any, x: tuple[Any, ...] = (), x_unit: Any = None
) -> Callable[..., Any]:
    """Return `argument.original_function` for parameters in their declared units.

    Args:
        argument: The `Function` that holds the user's function.
        units: The declared unit of each parameter of the model.
        result_unit: The unit that the likelihood expects, or None for any.
        x: The abscissa as its only element, if the function takes one.
        x_unit: The unit of the abscissa.

    Raises:
        ValueError: If the units differ in scale, and the conversion is unknown or the function may already apply it.
    """
    function = argument.original_function
    data_units = [unit for unit in (result_unit, x_unit) if unit is not None]
    if not data_units or not all(map(_is_linear, data_units)):
        return function
    names = tuple(name for name in units if argument.reads(name))
    declared = {name: _parse_common_unit(name, units) for name in names}
    converted = None
    if any(unit is not None for unit in declared.values()):
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            trial = _TrialCall(function, _choose_trial_values(declared, units, x, x_unit), x, x_unit)
            converted = _find_conversion(argument.label, trial, declared, result_unit)
    if converted is None:
        for name, text in iterate_unit_texts(names, units):
            require_matching_scale(argument.label, name, text, data_units, has_unitless_x=bool(x) and x_unit is None)
        return function
    return converted


def require_matching_scale(
    label: str, name: str, text: str | None, data_units: list[Any], *, has_unitless_x: bool
) -> None:
    """Check a parameter that the argument `label` receives without conversion.

    Raises:
        ValueError: If its unit `text` has the dimensions of a product of `data_units`, but another scale.
    """
    unit = parse_unit(text)
    if not _is_linear(unit) or not all(map(_is_linear, data_units)):
        return
    _require_same_temperature_scale(name, unit, data_units)
    factors = _list_mismatch_factors(unit, data_units)
    if has_unitless_x and not set(unit.bases) & set(data_units):
        factors += [factor for base in unit.bases for factor in _list_mismatch_factors(base, data_units)]
    if factors:
        raise _build_ambiguity_error(label, {name: text}, data_units, "does not determine the conversion")


def _build_ambiguity_error(label: str, declared: dict[str, Any], data_units: list[Any], reason: str) -> ValueError:
    declarations = ", ".join(f"{name} is declared in {unit}" for name, unit in declared.items())
    example_unit = next(iter(declared.values()))
    return ValueError(
        f"{declarations} and the data are in {' and '.join(map(str, data_units))}, but {label} {reason}. "
        f"If {label} already converts the units, write each unit as a plain label, as in unit='[{example_unit}]', or "
        "use a function that returns a quantity. If it does not, declare the parameters in the units of the data."
    )


@dataclass(frozen=True)
class _TrialCall:
    """The user's `function`, with arbitrary parameter `values` and its abscissa, if any, as the only element of `x`."""

    function: Callable[..., Any]
    values: dict[str, Any]
    x: tuple[Any, ...]
    x_unit: Any

    def call_without_units(self, function: Callable[..., Any]) -> Any:
        """Return the result of `function` for plain numbers, or None if it raises."""
        try:
            return function(*[np.copy(item) if type(item) is np.ndarray else item for item in self.x], **self.values)
        except Exception:
            return None

    def reproduces(self, function: Callable[..., Any], expected: Any) -> bool:
        """Return whether `function` maps plain numbers to the plain numbers `expected`."""
        actual = self.call_without_units(function)
        is_plain = actual is not None and get_unit(actual) is None
        return is_plain and np.allclose(actual, expected, RELATIVE_TOLERANCE, 0, equal_nan=True)


def _find_conversion(
    label: str, trial: _TrialCall, declared: dict[str, Any], result_unit: Any
) -> Callable[..., Any] | None:
    """Return a function of plain numbers that matches the user's function on quantities, or None if there is none."""
    function, x_unit = trial.function, trial.x_unit
    plain_result = trial.call_without_units(function)
    returned_unit = get_unit(plain_result)
    if returned_unit is not None and (result_unit is None or returned_unit.is_equivalent(result_unit)):
        return function  # it attaches the units itself
    for assigned in itertools.islice(_assign_units(declared, result_unit, x_unit), MAX_TRIAL_COUNT):
        quantity_function = QuantityFunction(function, assigned, x_unit)
        try:
            result = quantity_function(*trial.x, **trial.values)
            own_unit = get_unit(result) or parse_unit("1")
            target_unit = result_unit or (parse_unit("1") if own_unit.is_equivalent("") else own_unit)
            expected = own_unit.to(target_unit, np.asarray(result, float))
        except Exception:  # the units are inconsistent, or the function does not accept quantities
            continue
        if not np.any(np.isfinite(expected) & (expected != 0)):
            return None
        if trial.reproduces(function, expected):
            return function
        if plain_result is not None and returned_unit is None:  # it may be written for unconverted numbers
            data_units = [unit for unit in (result_unit, x_unit) if unit is not None]
            _reject_manual_conversion(label, trial, declared, assigned, data_units, expected)
        for convert_angles in (False, True):
            factors = {name: _get_si_factor(unit, convert_angles) for name, unit in assigned.items()}
            factors = {name: factor for name, factor in factors.items() if factor != 1}
            x_factor, target_factor = (_get_si_factor(unit, convert_angles) for unit in (x_unit, target_unit))
            scaled_function = ScaledFunction(function, factors, x_factor, 1 / target_factor)
            if trial.reproduces(scaled_function, expected):
                return scaled_function
        return quantity_function
    return None


@dataclass(frozen=True)
class QuantityFunction:
    """`function`, called with quantities. It is slower, and used if the function holds quantities of its own."""

    function: Callable[..., Any]
    parameter_units: dict[str, Any]
    x_unit: Any

    def __call__(self, /, *x: Any, **parameters: Any) -> Any:
        quantities = {name: _attach_unit(value, self.parameter_units.get(name)) for name, value in parameters.items()}
        return self.function(*[_attach_unit(item, self.x_unit) for item in x], **quantities)


def _assign_units(declared: dict[str, Any], result_unit: Any, x_unit: Any) -> Iterator[dict[str, Any]]:
    """Yield the declared units, completed by each combination of candidate units for the other parameters."""
    one = parse_unit("1")
    candidates = dict.fromkeys((result_unit or one) ** a * (x_unit or one) ** b for a, b in CANDIDATE_POWERS)
    undeclared = [name for name, unit in declared.items() if unit is None]
    for combination in itertools.product(candidates, repeat=len(undeclared)):
        yield declared | dict(zip(undeclared, combination, strict=True))


def _choose_trial_values(
    declared: dict[str, Any], units: DeclaredUnits, x: tuple[Any, ...], x_unit: Any
) -> dict[str, Any]:
    """Return arbitrary parameter values, at the scale of x where they have its dimension, to avoid underflow."""
    rng = np.random.default_rng(0)
    x_scale = np.abs(x[0]).mean() if x_unit is not None and np.size(x[0]) else 0
    values = {}
    for name, unit in declared.items():
        texts = units[name]
        values[name] = rng.uniform(*TRIAL_VALUE_RANGE, len(texts) if isinstance(texts, tuple) else ())[()]
        for power in (1, -1):
            if x_scale and unit is not None and unit.is_equivalent(x_unit**power):
                values[name] = values[name] * (x_unit**power).to(unit, x_scale**power)
    return values


def _reject_manual_conversion(
    label: str,
    trial: _TrialCall,
    declared: dict[str, Any],
    assigned: dict[str, Any],
    data_units: list[Any],
    expected: Any,
) -> None:
    """Raise ValueError if a constant or a parameter without a unit may be a conversion factor."""
    known = {name: unit for name, unit in declared.items() if unit is not None}
    factors = [factor for unit in known.values() for factor in _list_mismatch_factors(unit, data_units)]
    factors += [unit.to("rad") for unit in known.values() if unit.is_equivalent("rad") and unit != "rad"]
    suspect_constants = [*factors, *(abs(math.log10(factor)) for factor in factors)]
    for constant in _trace_constants(trial, assigned):
        if constant and (_matches_any(constant, suspect_constants) or not _matches_any(constant, FORMULA_CONSTANTS)):
            source = "an operation that cannot be traced" if math.isnan(constant) else f"the constant {constant:g}"
            raise _build_ambiguity_error(label, known, data_units, f"uses {source}, which may be a conversion factor")
    for name, factor, power in itertools.product([name for name in declared if name not in known], factors, (1, -1)):
        if trial.reproduces(ScaledFunction(trial.function, {name: factor**power}, 1, 1), expected):
            reason = f"multiplies by {name}, which has no unit and may include the conversion factor"
            raise _build_ambiguity_error(label, known, data_units, reason)


def _matches_any(constant: float, candidates: Iterable[float]) -> bool:
    """Return whether `constant` or its reciprocal is close to one of `candidates`."""
    pairs = itertools.product((constant, 1 / constant), candidates)
    return any(math.isclose(value, candidate, rel_tol=CONSTANT_TOLERANCE) for value, candidate in pairs)


def _trace_constants(trial: _TrialCall, assigned: dict[str, Any]) -> list[float]:
    """Return the magnitudes of the plain numbers that are combined with x or a parameter, at any call depth.

    The list ends with NaN if the trace is incomplete.
    """
    from astropy.units import Quantity

    constants: list[float] = []

    def record_operands(operands: Iterable[Any]) -> None:
        for operand in operands:
            if isinstance(operand, list | tuple):
                record_operands(operand)
            elif not isinstance(operand, Quantity) and np.asarray(operand).dtype.kind in "iufc":
                constants.extend(np.unique(np.abs(operand)).tolist())

    class QuantityTracer(Quantity):
        def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
            record_operands(inputs[:1] if ufunc is np.power else inputs)  # an exponent converts no unit
            return super().__array_ufunc__(ufunc, method, *inputs, **options)

        def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
            record_operands([*args, *options.values()])
            return super().__array_function__(function, types, args, options)

    try:
        x = [QuantityTracer(item, trial.x_unit) if type(item) is np.ndarray else item for item in trial.x]
        parameters = {name: QuantityTracer(value, assigned[name]) for name, value in trial.values.items()}
        is_complete = isinstance(trial.function(*x, **parameters), QuantityTracer)
    except Exception:
        is_complete = False
    return constants if is_complete else [*constants, math.nan]


def _list_mismatch_factors(unit: Any, data_units: list[Any]) -> list[float]:
    """Return the factors from `unit` to the equivalent products of the data's units; none if one of them is 1."""
    products = (
        math.prod(data_unit**power for data_unit, power in zip(data_units, powers, strict=True))
        for powers in itertools.product(range(-MAX_UNIT_POWER, MAX_UNIT_POWER + 1), repeat=len(data_units))
    )
    factors = [float(unit.to(product)) for product in products if unit.is_equivalent(product)]
    return [] if any(math.isclose(factor, 1) for factor in factors) else factors


def _parse_common_unit(name: str, units: DeclaredUnits) -> Any:
    """Return the unit of a parameter, or None if it is a label or differs between the elements of a vector."""
    texts = {text for _, text in iterate_unit_texts((name,), units)}
    unit = parse_unit(texts.pop()) if len(texts) == 1 else None
    return unit if _is_linear(unit) else None


def _is_linear(unit: Any) -> bool:
    return unit is not None and not hasattr(unit, "function_unit")


def _get_dimensions(unit: Any) -> set[tuple[str, float]]:
    """Return the SI base units and their powers, without counting units such as `ct`."""
    decomposed = unit.decompose()
    pairs = zip(decomposed.bases, decomposed.powers, strict=True)
    return {(str(base), power) for base, power in pairs if base.physical_type != "unknown"}


def _get_si_factor(unit: Any, convert_angles: bool) -> float:
    if unit is None or (not convert_angles and unit.is_equivalent("rad")):
        return 1.0
    return float(unit.decompose().scale)


def _attach_unit(value: Any, unit: Any) -> Any:
    return value if unit is None or unit == "" else value * unit
