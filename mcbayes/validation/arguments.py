"""Validation of scalar arguments."""

import math
import numbers
from typing import Any


def validate_number(name: str, value: Any, minimum: float, maximum: float = math.inf) -> float:
    """Return `value` as a Python number, after checking that it lies in [minimum, maximum].

    Args:
        name: The argument's name in error messages.
        value: Any real number, including numpy's. Integers remain integers.
        minimum: The lowest valid value.
        maximum: The highest valid value.

    Raises:
        TypeError: `value` is a bool, or not a real number.
        ValueError: `value` is NaN or out of range.
    """
    return _validate_range(name, value, minimum, maximum, "a number")


def validate_integer(name: str, value: Any, minimum: int, maximum: float = math.inf) -> int:
    """Return `value` as an int, with the checks of `validate_number`. A float such as 1e6 is accepted.

    Raises:
        TypeError: `value` is a bool, or not a real number.
        ValueError: `value` is not an integer, or is out of range.
    """
    number = _validate_range(name, value, minimum, maximum, "an integer")
    if not number.is_integer():
        raise ValueError(f"{name} must be {_describe_range('an integer', minimum, maximum)}, not {value}.")
    return int(number)


def _validate_range(name: str, value: Any, minimum: float, maximum: float, kind: str) -> float:
    expected = _describe_range(kind, minimum, maximum)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be {expected}, not {value!r:.80}.")
    number = int(value) if isinstance(value, numbers.Integral) else float(value)
    if not minimum <= number <= maximum:
        raise ValueError(f"{name} must be {expected}, not {value}.")
    return number


def _describe_range(kind: str, minimum: float, maximum: float) -> str:
    return f"{kind} from {minimum:,} to {maximum:,}" if maximum < math.inf else f"{kind} of {minimum} or more"
