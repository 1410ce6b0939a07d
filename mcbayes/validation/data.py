"""Conversion of data containers and units to float arrays, with errors that name the argument and the index."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from mcbayes.validation.array_type import Array

MAX_EXACT_INTEGER = 2**53  # float64 has 53 significant bits
COUNT_UNITS = ("ct", "ph", "electron")  # astropy's units of counted events


def is_pandas(value: Any) -> bool:
    """Return whether `value` is a pandas Series or DataFrame, without importing pandas."""
    return hasattr(type(value), "iloc") and hasattr(type(value), "axes")


def is_data_array(value: Any) -> bool:
    """Return whether `value` is an xarray DataArray, without importing xarray."""
    return hasattr(type(value), "isel") and hasattr(type(value), "variable")


def is_pint(value: Any) -> bool:
    """Return whether `value` is a pint quantity. A table with columns `magnitude` and `units` is not."""
    return hasattr(type(value), "magnitude") and hasattr(type(value), "units")


def unwrap_data_array(value: Any) -> Any:
    """Return the array or quantity inside a DataArray, and any other value unchanged."""
    return value.data if is_data_array(value) else value


def has_inexact_integers(array: Array) -> bool:
    """Return whether `array` holds integers that float64 would round."""
    if array.dtype.kind not in "iu" or not array.size or max(int(array.max()), -int(array.min())) <= MAX_EXACT_INTEGER:
        return False
    with np.errstate(invalid="ignore"):
        return bool((array.astype(float).astype(array.dtype) != array).any())


def parse_unit(text: str | None) -> Any:
    """Return the astropy unit that `text` names, or None for a free-text label or without astropy."""
    if not text or find_spec("astropy") is None:
        return None
    from astropy.units import Unit, UnrecognizedUnit

    unit = Unit(text, parse_strict="silent")
    return None if isinstance(unit, UnrecognizedUnit) else unit


def get_attribute_unit_text(value: Any) -> str | None:
    """Return the `units` attribute of a DataArray of plain numbers, and None for any other value."""
    is_annotated = is_data_array(value) and get_unit(value) is None and "units" in value.attrs
    return str(value.attrs["units"]) if is_annotated else None


def read_attribute_unit(value: Any) -> Any:
    """Return the astropy unit in the `units` attribute of a DataArray; None for angles and dimensionless units."""
    unit = parse_unit(get_attribute_unit_text(value))
    return None if unit is None or unit.is_equivalent(("", "rad")) else unit


def convert_attribute_unit(name: str, value: Any, data_unit_text: str | None, power: int = 1) -> Any:
    """Convert a DataArray from its `units` attribute to that of the data, raised to `power`.

    Raises:
        ValueError: The two attributes differ, and astropy cannot convert between them.
    """
    text = get_attribute_unit_text(value)
    if text is None or data_unit_text in (None, text):  # xarray keeps attributes through arithmetic such as sd**2
        return value
    unit = parse_unit(text)
    expected_unit = exponentiate_unit(parse_unit(data_unit_text), power)
    if unit is None or expected_unit is None or not unit.is_equivalent(expected_unit):
        raise ValueError(f"{name} has units {text!r}, but the data have units {data_unit_text!r}. Convert {name}.")
    return value.copy(data=unit.to(expected_unit, value.data)).drop_attrs()


def get_unit(value: Any) -> Any:
    """Return the astropy unit of a quantity or table column; None for plain or dimensionless numbers."""
    unit = getattr(unwrap_data_array(value), "unit", None)
    return unit if hasattr(unit, "physical_type") and unit != "" else None


def exponentiate_unit(unit: Any, power: int) -> Any:
    """Return `unit ** power`, or None for None. A logarithmic unit such as ABmag counts as its function unit, mag."""
    return None if unit is None else getattr(unit, "function_unit", unit) ** power


def get_mask(value: Any) -> Array | None:
    """Return the mask of a numpy or astropy masked array, or of a list of them; None if no element is masked."""
    if _is_list_of_arrays(value) and any(get_mask(item) is not None for item in value):
        return np.array([np.zeros(np.shape(item), bool) | (get_mask(item) is not None and item.mask) for item in value])
    mask = getattr(unwrap_data_array(value), "mask", None)
    return mask if isinstance(mask, np.ndarray | np.bool_) and mask.any() else None


def convert_to_floats(name: str, value: Any, unit: Any = None) -> Array:
    """Convert a container to a float array of the same shape, which may share its memory. A mask is ignored.

    Args:
        name: The argument's name in error messages.
        value: A number, sequence, array, pandas or xarray container, or astropy quantity.
        unit: The astropy unit to which a quantity is converted; None for dimensionless.

    Raises:
        TypeError: `value` does not hold real numbers.
        ValueError: Its unit cannot be converted to `unit`.
    """
    if value is None or isinstance(value, str | bytes) or callable(value):
        raise TypeError(f"{name} must be numbers, got {value!r}.")
    value = unwrap_data_array(value)
    if is_pint(value) or (isinstance(value, list | tuple) and value and is_pint(value[0])):
        raise TypeError(f"{name} has units that are not astropy's. Convert it, and pass {name}.magnitude.")
    if _is_list_of_arrays(value) and any(map(get_unit, value)):
        raise TypeError(f"{name} is a list of quantities, whose units may differ. Make it one quantity, or use .value.")
    try:
        array = np.asarray(value)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        array = array.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be real numbers in a list, an array or one column: {error}.") from None
    return _convert_unit(name, array, get_unit(value), unit)


def validate_array(
    name: str, value: Any, unit: Any = None, *, allow_infinite: bool = False, ignored: Array | None = None
) -> Array:
    """Return a read-only copy of `value` as finite floats.

    Args:
        name: The argument's name in error messages.
        value: Anything that `convert_to_floats` accepts.
        unit: The astropy unit of the result. If it is given, `value` must have a unit.
        allow_infinite: Whether +inf and -inf are valid.
        ignored: A Boolean array of the same shape, which marks elements that are set to 0 and not checked.

    Raises:
        TypeError: `value` does not hold real numbers.
        ValueError: An element is masked, NaN, infinite or an integer that float64 rounds; or the unit is wrong.
    """
    if unit is not None and get_unit(value) is None:
        raise ValueError(f"{name} has no unit, but the data need it in {unit}. Give both as quantities, or neither.")
    array = np.array(convert_to_floats(name, value, unit), order="C")
    if array.size and max(array.max(), -array.min()) > MAX_EXACT_INTEGER:
        require_exact_integers(name, value)
    mask = get_mask(value)
    if ignored is not None:
        array[ignored] = 0
        mask = None if mask is None else mask & ~ignored
    if mask is not None and mask.any():
        element = _format_element(name, _find_first_index(mask))
        raise ValueError(f"{element} is masked. Remove the masked rows from every column first, as mb.fit does.")
    if allow_infinite:
        require_elements(name, array, ~np.isnan(array), "a number")
    else:
        require_elements(name, array, np.isfinite(array), "finite")
    array.flags.writeable = False
    return array


def require_exact_integers(name: str, value: Any) -> None:
    """Raise ValueError if conversion to float64 would round the integers in `value`."""
    if has_inexact_integers(np.asarray(unwrap_data_array(value))):
        raise ValueError(f"{name} holds integers beyond 2**53, which float64 rounds. Subtract an epoch or an offset.")


def validate_column(
    name: str, value: Any, unit: Any = None, size: int | None = None, *, allow_infinite: bool = False
) -> Array:
    """Return `validate_array(...)` as one value per datum, shape (n,).

    If `size` is given, n must equal it, and a single number is also valid and has shape ().

    Raises:
        ValueError: `value` has more than one column, or its length is not `size`.
    """
    array = validate_array(name, value, unit, allow_infinite=allow_infinite)
    if size is not None and array.ndim == 0:
        return array
    if sum(length != 1 for length in array.shape) > 1:
        raise ValueError(f"{name} must be one column of values, got shape {array.shape}. Select one, or use ravel().")
    if size is not None and array.size != size:
        raise ValueError(f"{name} has {array.size} values for {size} data. Give one per datum, or a single number.")
    return array.reshape(-1)


def validate_counts(name: str, value: Any, size: int | None = None) -> Array:
    """Return `validate_column(...)`, and raise ValueError unless every element is a non-negative integer."""
    unit = get_unit(value)
    array = validate_column(name, value, unit if str(unit) in COUNT_UNITS else None, size)
    require_elements(name, array, (array >= 0) & (array == np.floor(array)), "a non-negative integer")
    return array


def require_elements(name: str, array: Array, is_valid: Any, condition: str) -> None:
    """Raise ValueError, naming the first element of `array` where `is_valid` is False and its `condition`."""
    if np.all(is_valid):
        return
    index = _find_first_index(~np.asarray(is_valid))
    invalid_value = np.broadcast_to(array, np.shape(is_valid))[index]
    raise ValueError(f"{_format_element(name, index)} is {invalid_value:.12g}, but must be {condition}.")


def _convert_unit(name: str, array: Array, source_unit: Any, target_unit: Any) -> Array:
    if source_unit is None or source_unit == target_unit:
        return array
    try:
        if not (hasattr(source_unit, "function_unit") or hasattr(target_unit, "function_unit")):
            return np.asarray(source_unit.to("" if target_unit is None else target_unit, array))
        # An uncertainty must not take the offset between two logarithmic units, so only the function unit is valid.
        if source_unit == exponentiate_unit(target_unit, 1):
            return array
    except TypeError, ValueError:
        pass
    expected = "plain numbers are expected" if target_unit is None else f"it must convert to {target_unit}"
    raise ValueError(
        f"{name} is in {source_unit}, but {expected}. Give the data and everything that shares their unit as "
        "quantities, or all as plain numbers."
    )


def _is_list_of_arrays(value: Any) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return False
    return hasattr(value[0], "__len__") and not isinstance(value[0], str)


def _find_first_index(is_selected: Array) -> tuple[Any, ...]:
    return np.unravel_index(np.argmax(is_selected), is_selected.shape)


def _format_element(name: str, index: tuple[Any, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name
