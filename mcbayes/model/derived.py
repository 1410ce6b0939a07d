"""Derived quantities, as `Model(derived=)` and `Posterior.derive_quantities` declare them.

A function can return a number or an array, so the variables of a quantity are known only after it is evaluated.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mcbayes.model.callables import BoundCallable, BoundFunction, BoundTerm, bind_function
from mcbayes.model.declarations import parse_derived, validate_names
from mcbayes.model.derived_function import DerivedFunction
from mcbayes.model.layout import Layout, Slot
from mcbayes.model.parameter import Derived
from mcbayes.model.returns import ReturnSpec
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array, stack_columns
from mcbayes.numerics.transforms import wrap_periodic

type TableMapper = Callable[[Callable[[Array], Array], Array], Array]
"""Applies a function to the rows of a table, possibly on workers."""

NOTE_PREFIX = "derived["
BOUND_TOLERANCE = 1e-12  # relative rounding error by which a derived quantity may exceed its bounds
ERROR_TRIAL_COUNT = 20  # heuristic: undefined draws that are evaluated again, to find the cause
MAX_VALUE_COUNT = 25 * 10**7  # of one quantity over all draws: 2 GB


@dataclass
class ColumnSet:
    """The values of some variables at n draws.

    Attributes:
        layout: The declared names of the variables.
        columns: The values by variable name, shape (n,) each.
        derived_variables: The variables that `add_derived` has added.
        errors: The first error of each derived quantity that had one, by its declared name.
        notes: A description of each of those errors.
    """

    layout: Layout
    columns: dict[str, Array]
    derived_variables: list[Variable] = field(default_factory=list)
    errors: dict[str, Exception] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_derived(self, quantity: DerivedQuantity, map_rows: TableMapper | None = None) -> None:
        """Evaluate `quantity` at each draw. It is NaN where its function raises, or leaves its bounds."""
        variable = quantity.variable
        function, table = self._select_arguments(quantity.function)
        size = DerivedFunction(function).find_size(table)
        evaluate = DerivedFunction(function, size or 1)
        error: Exception | None = None
        if size and size * len(table) > MAX_VALUE_COUNT:
            error = MemoryError(
                f"{len(table):,} draws of {size:,} elements exceed {MAX_VALUE_COUNT:,} values. Return fewer elements."
            )
        if size is None or error:
            values = np.full((len(table), 1), np.nan)
        else:
            values = map_rows(evaluate, table) if map_rows else evaluate(table)
        undefined_rows = np.flatnonzero(np.isnan(values).all(axis=1))
        error = error or evaluate.find_error(table[undefined_rows[:ERROR_TRIAL_COUNT]])
        bounds_error = _apply_bounds(values, variable, lambda row: function.layout.format_row(table[row]))
        if error := error or bounds_error:
            self._record_error(variable.name, error, values)

        length = values.shape[1] if values.shape[1] > 1 else None
        self.layout = self.layout.add_columns({variable.name: length})
        names = self.layout.slots[variable.name].column_names
        labels = Slot(variable.label, 0, length).column_names if variable.label else [None] * len(names)
        for name, label, column in zip(names, labels, np.ascontiguousarray(values.T), strict=True):
            self.derived_variables.append(replace(variable, name=name, label=label))
            self.columns[name] = column

    def is_undefined(self, name: str) -> bool:
        """Return whether a declared name is NaN in every element and draw."""
        return all(np.isnan(self.columns[column]).all() for column in self.layout.slots[name].column_names)

    def _select_arguments(self, function: BoundFunction) -> tuple[BoundFunction, Array]:
        """Return a table of only the names that `function` reads, and a copy of `function` with that layout."""
        names = function.term.names if isinstance(function, BoundTerm) else function.names
        slots, first_column = [], 0
        for name in dict.fromkeys(names or function.layout.slots):
            slots.append(replace(self.layout.slots[name], first_column=first_column))
            first_column = slots[-1].columns.stop
        function = copy.copy(function)
        function.layout = Layout(slots)
        table = stack_columns([self.columns[name] for name in function.layout.column_names])
        return function, table.astype(float, copy=False)

    def _record_error(self, name: str, error: Exception, values: Array) -> None:
        cause = "; ".join([str(error).rstrip("."), *getattr(error, "__notes__", ())])
        self.errors[name] = error
        self.notes.append(
            f"{NOTE_PREFIX}{name!r}] is NaN in {np.isnan(values).any(axis=1).sum():,} of {len(values):,} draws. "
            f"{type(error).__name__}: {cause}."
        )


@dataclass(frozen=True)
class DerivedQuantity:
    """A bound function, and the variable that describes its value or each of its elements."""

    variable: Variable
    function: BoundFunction


def bind_derived(
    derived: Any, parameter_layout: Layout, full_layout: Layout, options: Mapping[str, Any]
) -> Sequence[DerivedQuantity]:
    """Validate and bind the declarations of derived quantities.

    Args:
        derived: Maps names to functions or to `Derived`.
        parameter_layout: The contents of the vector that a function can take.
        full_layout: What it can read by name, besides the quantities before it in `derived`.
        options: Those of `bind_function`.

    Raises:
        TypeError: `derived` is not a mapping, or a function cannot be called.
        ValueError: A name is already used, or bounds are invalid.
    """
    if not isinstance(derived, Mapping):
        raise TypeError('derived must be a dict, such as {"ratio": lambda a, b: a / b}.')
    validate_names([*{*full_layout.slots, *full_layout.column_names}, *derived])
    quantities = []
    for name, value in derived.items():
        spec = value if isinstance(value, Derived) else Derived(value)
        return_spec = ReturnSpec(f"derived[{name!r}]", is_log_density=False, unit=spec.unit)
        function = bind_function(spec.function, full_layout, return_spec, **options)
        if isinstance(function, BoundCallable) and not function.call_plan.names:
            function = bind_function(spec.function, parameter_layout, return_spec, **options)
        quantities.append(DerivedQuantity(parse_derived(name, spec), function))
        full_layout = full_layout.add_columns({name: None})
    return quantities


@np.errstate(all="ignore")
def _apply_bounds(values: Array, variable: Variable, format_row: Callable[[int], str]) -> ValueError | None:
    """Wrap or clip `values` (n, size) in place. Those beyond rounding error become NaN, and give the returned error."""
    if not np.isfinite(variable.bounds).any():
        return None
    if variable.periodic:
        values[:] = wrap_periodic(values, *variable.bounds)
    clipped = values.clip(*variable.bounds)
    is_outside = ~np.isclose(values, clipped, rtol=BOUND_TOLERANCE, atol=0, equal_nan=True)
    error = None
    if is_outside.any():
        error = ValueError(
            f"The value {values[is_outside][0]} at {format_row(int(is_outside.any(axis=1).argmax()))} is "
            f"outside its bounds {variable.bounds}. Widen them, or correct the function."
        )
    values[:] = np.where(is_outside, np.nan, clipped)
    return error
