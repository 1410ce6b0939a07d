"""Derived quantities that are added to a finished result."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from mcbayes.execution.row_mapper import map_rows
from mcbayes.model.derived import ColumnSet, bind_derived
from mcbayes.model.layout import Layout, Slot
from mcbayes.model.variable import Variable
from mcbayes.results.posterior import Posterior


def derive_quantities(posterior: Posterior, derived: Mapping[str, Any], workers: Any, vectorized: bool) -> Posterior:
    """Implement `Posterior.derive_quantities`."""
    layout, parameter_layout = _build_layouts(posterior)
    quantities = bind_derived(derived, parameter_layout, layout, {"vectorized": vectorized})
    values = ColumnSet(layout, dict(posterior))
    for quantity in quantities:
        name = quantity.variable.name
        values.add_derived(quantity, partial(map_rows, workers))
        if name in values.errors and values.is_undefined(name):
            raise values.errors[name]
    for note in values.notes:
        warnings.warn(note, UserWarning, stacklevel=3)
    chains = {v.name: values.columns[v.name].reshape(posterior.shape) for v in values.derived_variables}
    return replace(
        posterior,
        variables=(*posterior.variables, *values.derived_variables),
        diagnostics=replace(posterior.diagnostics, notes=(*posterior.diagnostics.notes, *values.notes)),
        _chains={**posterior._chains, **chains},
    )


def _build_layouts(posterior: Posterior) -> tuple[Layout, Layout]:
    """Return the layout of all quantities, and that of the parameters alone."""
    slots, parameter_slots, first_column = [], [], 0
    for name, variables in posterior.group_variables().items():
        size = None if name in posterior else len(variables)
        slots.append(Slot(name, first_column, size, all(variable.integer for variable in variables)))
        if _is_parameter(variables[0]):
            parameter_slots.append(slots[-1])
        first_column += len(variables)
    return Layout(slots), Layout(parameter_slots)


def _is_parameter(variable: Variable) -> bool:
    return variable.role in ("sampled", "fixed") or variable.prior is not None  # a Dirichlet's last one is "derived"
