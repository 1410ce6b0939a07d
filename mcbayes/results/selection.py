"""Selection of quantities by name across several results."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from mcbayes.exceptions import UnknownNameError
from mcbayes.model.variable import Variable
from mcbayes.results.draws import MAX_SHORT_VECTOR_SIZE, to_name_list
from mcbayes.results.posterior import Posterior


def select_common_variables(posteriors: Sequence[Posterior], names: Sequence[str]) -> list[Variable]:
    """Return one description of each named quantity that is in any of the posteriors.

    Raises:
        ValueError: If a name is unknown, or a quantity has different units in two posteriors.
    """
    elements = dict.fromkeys(
        element for name in to_name_list(names) for element in expand_name("names", name, posteriors)
    )
    return [_merge_variables([p.variable(name) for p in posteriors if name in p]) for name in elements]


def select_short_names(
    posterior: Posterior, roles: Collection[str] | None = None, max_size: int = MAX_SHORT_VECTOR_SIZE
) -> list[str]:
    """Return the quantities with one of `roles`, by default any, that are not in a vector of over `max_size`."""
    groups = [group for group in posterior.group_variables().values() if len(group) <= max_size]
    return [variable.name for group in groups for variable in group if roles is None or variable.role in roles]


def expand_name(option_name: str, name: str, posteriors: Sequence[Posterior]) -> list[str]:
    """Return the scalar names that `name` denotes in any of the posteriors."""
    if any(name in posterior for posterior in posteriors):
        return [name]
    elements, errors = [], []
    for posterior in posteriors:
        try:
            elements += [variable.name for variable in posterior.select([name])]
        except UnknownNameError as error:
            errors.append(error)
    if not elements:
        raise UnknownNameError(f"In {option_name}: {errors[0]}")
    return list(dict.fromkeys(elements))


def _merge_variables(versions: Sequence[Variable]) -> Variable:
    """Combine the descriptions of one quantity in several posteriors, with the union of their bounds."""
    units = {version.unit for version in versions} - {None}
    if len(units) > 1:
        raise ValueError(f"{versions[0].name!r} has different units in these posteriors: {sorted(map(str, units))}.")
    varying = [version for version in versions if version.role != "fixed"] or versions
    return replace(
        varying[0],
        bounds=(min(v.bounds[0] for v in varying), max(v.bounds[1] for v in varying)),
        periodic=all(v.periodic and v.bounds == varying[0].bounds for v in varying),
        integer=all(v.integer for v in varying),
        label=next((version.label for version in versions if version.label), None),
        unit=next(iter(units), None),
    )
