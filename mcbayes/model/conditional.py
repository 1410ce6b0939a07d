"""A prior that depends on other parameters."""

from types import MappingProxyType
from typing import Any

import numpy as np
from scipy import stats

from mcbayes.distributions.base import format_number
from mcbayes.distributions.scipy_adapter import FAMILY_TYPES, get_argument_names, get_shape_names
from mcbayes.validation.data import get_unit


class Conditional:
    """A prior whose arguments are other parameters, for hierarchical models.

    Args:
        family: A scipy distribution family without its arguments, such as `stats.norm` or `stats.Normal`.
        **arguments: Its arguments. Each is a constant, a parameter's name, or a function of parameters by name.
            Values that are invalid for the family, such as a negative scale, are outside the prior's support.

    Raises:
        TypeError: `family` is not a scipy family, or an argument is missing, unknown or of the wrong type.
    """

    def __init__(self, family: Any, /, **arguments: Any) -> None:
        _validate_family(family, list(arguments))
        self.family = family
        self._arguments = {name: _parse_argument(name, value) for name, value in arguments.items()}

    @property
    def arguments(self) -> MappingProxyType[str, Any]:
        """The arguments by name, with constants as arrays."""
        return MappingProxyType(self._arguments)

    def __repr__(self) -> str:
        family_name = self.family.name if isinstance(self.family, FAMILY_TYPES) else self.family.__name__
        arguments = ", ".join(f"{name}={_format_argument(value)}" for name, value in self._arguments.items())
        return f"{family_name}({arguments})"


def _validate_family(family: Any, argument_names: list[str]) -> None:
    if isinstance(family, FAMILY_TYPES):
        required = get_shape_names(family)
        allowed = [name for name in get_argument_names(family) if name != "scale" or family is not stats.vonmises]
        if not set(required) <= set(argument_names) <= set(allowed):
            raise TypeError(
                f"Conditional({family.name}) was given {', '.join(argument_names) or 'no arguments'}. It takes "
                f"{', '.join(allowed)}" + (f", and needs {', '.join(required)}." if required else ".")
            )
    elif not (isinstance(family, type) and hasattr(family, "icdf")):
        raise TypeError(
            f"Conditional's family must be a scipy family without its arguments, not {family!r:.80}. "
            'Write Conditional(stats.norm, loc="mu", scale="tau").'
        )


def _parse_argument(name: str, value: Any) -> Any:
    if get_unit(value) is not None:
        raise TypeError(f"Conditional's {name} is {value}. Give a plain number, in the parameter's unit.")
    if isinstance(value, str) or callable(value):
        return value
    if np.asarray(value).dtype.kind not in "fiu":
        raise TypeError(f"Conditional's {name} must be a number, a name or a function, not {value!r:.80}.")
    return np.array(value)


def _format_argument(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "a function" if callable(value) else format_number(value)
