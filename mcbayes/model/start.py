"""Validation of the user's `start` against the declared priors."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mcbayes.model.declared_prior import DeclaredPrior
from mcbayes.model.layout import Layout
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import wrap_periodic
from mcbayes.validation.data import get_unit


def read_start(declared: DeclaredPrior, start: Mapping[str, Any]) -> Array:
    """Convert values by name to a point, shape (d,), with NaN for omitted names. Periodic values are wrapped.

    Raises:
        TypeError: `start` is not a mapping.
        ValueError: A name is unknown, or a value is not a finite number that its declared bounds allow.
    """
    layout = declared.layout
    if not hasattr(start, "items"):
        raise TypeError(
            f"start must give values by name, such as {{{layout.column_names[0]!r}: 1.0}}. It is one point, and "
            "optional: mcbayes initializes the walkers."
        )
    row = np.full(layout.column_count, np.nan)
    for name, value in start.items():
        columns = _find_columns(layout, name)
        if get_unit(value) is not None:
            raise ValueError(f"start gives {name}={value}. Give a plain number, in the unit of its prior.")
        values = np.asarray(value)
        if values.dtype.kind not in "fiu" or values.size not in (1, len(columns)) or not np.isfinite(values).all():
            raise ValueError(f"start gives {name}={value!r:.80}. Give {len(columns)} finite number(s).")
        row[columns] = values.ravel()
    for column in np.flatnonzero(~np.isnan(row)):
        row[column] = _validate_value(declared.variables[column], float(row[column]))
    for slot in declared.ordered_slots:
        given = row[slot.columns][~np.isnan(row[slot.columns])]
        if np.any(np.diff(given) <= 0):
            raise ValueError(f"start gives {slot.name}={given.tolist()}, but it is ordered. Give increasing values.")
    return row[declared.free_columns]


def _find_columns(layout: Layout, name: str) -> Sequence[int]:
    if name in layout.slots:
        return layout.slots[name].columns
    if name in layout.column_names:
        return [layout.column_names.index(name)]
    suggestions = difflib.get_close_matches(str(name), layout.slots, 1) or layout.slots
    raise ValueError(f"start names {name!r}, which is not a parameter. Use {', '.join(suggestions)}.")


def _validate_value(variable: Variable, value: float) -> float:
    low, high = variable.bounds
    if variable.role == "fixed" and value != variable.value:
        raise ValueError(f"start gives {variable.name}={value}, which is fixed at {variable.value}. Omit it.")
    is_inside = low <= value <= high
    if variable.periodic and not is_inside:
        return float(wrap_periodic(np.array(value), low, high))
    if not is_inside or (variable.integer and not value.is_integer()):
        raise ValueError(
            f"start gives {variable.name}={value}, which its prior excludes: {variable.prior}. Give "
            f"{'an integer' if variable.integer else 'a value'} in [{low:g}, {high:g}], or omit it."
        )
    return value
