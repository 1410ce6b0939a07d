"""Selection of the quantities that a plot shows, and parsing of per-quantity options."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from mcbayes.model.variable import Variable
from mcbayes.results.draws import MAX_SHORT_VECTOR_SIZE
from mcbayes.results.posterior import Posterior
from mcbayes.results.selection import expand_name, select_common_variables, select_short_names

MAX_QUANTITY_COUNT = 30  # a corner plot of 30 has 465 panels and is over 13 inches wide


def select_variables(posteriors: Sequence[Posterior], names: Sequence[str] | None) -> list[Variable]:
    """Return the named quantities, or else those of `select_default_names`, in order of first occurrence.

    Raises:
        ValueError: If a name is unknown, there are over 30 quantities, or one has different units in two posteriors.
    """
    if names is None:
        names = [name for p in posteriors for name in select_default_names(p, ("sampled", "blob", "derived"))]
    elements = select_common_variables(posteriors, names)
    if len(elements) > MAX_QUANTITY_COUNT:
        raise ValueError(
            f"One figure can show {MAX_QUANTITY_COUNT} quantities, not {len(elements)}; choose with names=[...]. "
            "plot_forest shows a vector of any length."
        )
    return elements


def select_default_names(posterior: Posterior, roles: Collection[str]) -> list[str]:
    """Return the quantities with these roles, without long vectors, or without any vector if they are still too many.

    A hierarchical model keeps its hyperparameters. A result that has only vectors keeps them.
    """
    for max_size in (MAX_SHORT_VECTOR_SIZE, 1):
        names = select_short_names(posterior, roles, max_size)
        if 0 < len(names) <= MAX_QUANTITY_COUNT:
            return names
    return [variable.name for variable in posterior.variables if variable.role in roles]


def parse_named_option(
    option_name: str, values: Any, variables: Sequence[Variable], posteriors: Sequence[Posterior]
) -> dict[str, Any]:
    """Convert an option, given by name or in the order of `variables`, to a dict by scalar name without None values.

    Raises:
        ValueError: If a name is unknown, or a sequence has the wrong length.
    """
    if values is None:
        return {}
    names = [variable.name for variable in variables]
    if not hasattr(values, "keys"):
        if isinstance(values, str) or not np.iterable(values) or len(list(values)) != len(names):
            raise ValueError(f"{option_name} must be a dict by name, or have one entry for each of {', '.join(names)}.")
        values = dict(zip(names, values, strict=True))
    parsed: dict[str, Any] = {}
    for name, value in values.items():
        elements = expand_name(option_name, name, posteriors)
        is_per_element = elements != [name] and option_name != "ranges" and np.ndim(value) == 1
        if is_per_element and len(value) != len(elements):
            raise ValueError(f"{option_name} gives {len(value)} values for {name!r}, which has {len(elements)}.")
        parsed.update(zip(elements, value if is_per_element else [value] * len(elements), strict=True))
    return {name: parsed[name] for name in names if parsed.get(name) is not None}
