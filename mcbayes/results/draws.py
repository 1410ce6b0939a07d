"""Read-only draws, looked up by name."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mcbayes.exceptions import UnknownNameError
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array, stack_columns

ELEMENT_NAME = re.compile(r"(.+)\[\d+\]")
MAX_SHORT_VECTOR_SIZE = 12  # heuristic: by default a longer vector is one row of a table, and is in no corner plot


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Draws:
    """The part of a `Posterior` that holds its draws."""

    variables: tuple[Variable, ...]
    """The description of every quantity: parameters, then blobs, then derived quantities."""
    _chains: Mapping[str, Array]
    _sample_stats: Mapping[str, Array]

    def __post_init__(self) -> None:
        for array in (*self._chains.values(), *self._sample_stats.values()):
            array.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        # numpy makes copied and unpickled arrays writable again.
        vars(self).update({name: value for name, value in state.items() if name != "points"})
        self.__post_init__()

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of every quantity, fixed and derived ones included."""
        return tuple(variable.name for variable in self.variables)

    @cached_property
    def free(self) -> tuple[Variable, ...]:
        """The sampled parameters, in the order of the columns of `points`."""
        return tuple(variable for variable in self.variables if variable.role == "sampled")

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of chains, and of draws in each."""
        return self._sample_stats["lp"].shape

    def __getitem__(self, name: str | Sequence[str]) -> Array:
        """Return flat draws: read-only with shape (n,), or shape (n, k) for several names or a vector parameter.

        Raises:
            KeyError: If a name is unknown.
        """
        if isinstance(name, str) and name in self._chains:
            return self._chains[name].reshape(-1)
        return stack_columns([self[variable.name] for variable in self.select(to_name_list(name))])

    def keys(self) -> tuple[str, ...]:
        """Return the names, so that `dict(posterior)` holds every quantity's draws."""
        return self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._chains

    def chains(self, name: str) -> Array:
        """Return one quantity's draws, shape (chain, draw)."""
        return self._chains[self.variable(name).name]

    def variable(self, name: str) -> Variable:
        """Return one scalar quantity's bounds, label, unit and prior. Raises ValueError for any other name."""
        elements = self._expand_name(name)
        if elements != [name]:
            raise ValueError(f"{name!r} is a vector; name one of its elements, such as {elements[0]!r}.")
        return self._variables_by_name[name]

    def select(self, names: str | Sequence[str] | None = None) -> tuple[Variable, ...]:
        """Return the variables with these names, in order. A vector's name selects its elements, and None all."""
        if names is None:
            return self.variables
        elements = [element for name in to_name_list(names) for element in self._expand_name(name)]
        return tuple(self.variable(name) for name in dict.fromkeys(elements))

    def group_variables(self) -> dict[str, tuple[Variable, ...]]:
        """Return the variables by declared name, in order: one for a scalar, and all elements for a vector."""
        candidates = defaultdict(list)
        for name in self.names:
            if match := ELEMENT_NAME.fullmatch(name):
                candidates[match[1]].append(name)
        vectors = {}
        vector_of_element: dict[str, str] = {}
        for name, elements in candidates.items():
            expected = [f"{name}[{index}]" for index in range(len(elements))]
            if set(elements) == set(expected) and name not in self:
                vectors[name] = expected
                vector_of_element |= dict.fromkeys(elements, name)
        names = dict.fromkeys(vector_of_element.get(name, name) for name in self.names)
        return {name: tuple(self._variables_by_name[key] for key in vectors.get(name, [name])) for name in names}

    @cached_property
    def _variables_by_name(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.variables}

    def _expand_name(self, name: str) -> list[str]:
        if isinstance(name, str) and name in self._chains:
            return [name]
        if elements := [known for known in self.names if known.startswith(f"{name}[")]:
            return elements
        known_names = list(self.group_variables())
        matches = difflib.get_close_matches(str(name), known_names, n=1)
        hint = f"did you mean {matches[0]!r}?" if matches else f"it has {', '.join(known_names)}."
        raise UnknownNameError(f"The posterior has no quantity named {name!r}; {hint}")

    @cached_property
    def points(self) -> Array:
        """Draws of the sampled parameters, shape (n, d), with the chains concatenated."""
        points = stack_columns([self[variable.name] for variable in self.free]).astype(float, copy=False)
        points.flags.writeable = False
        return points

    def select_points(self, rows: Array) -> Array:
        """Return `points[rows]`, without the copy of all draws that `points` keeps."""
        return stack_columns([self[variable.name][rows] for variable in self.free]).astype(float, copy=False)

    @property
    def log_prior(self) -> Array:
        """The log-prior of each draw; NaN in an imported chain, which records only the sum."""
        return self._sample_stats["log_prior"].reshape(-1)

    @property
    def log_likelihood(self) -> Array:
        """The log-likelihood of each draw; NaN in an imported chain."""
        return self._sample_stats["log_like"].reshape(-1)


def to_name_list(names: Any) -> list[str]:
    """Return one name or several as a list. Raises UnknownNameError if there is none."""
    if isinstance(names, str):
        return [names]
    name_list = list(names) if np.iterable(names) else []
    if not name_list:
        raise UnknownNameError(f"names must be a name or a list of names, not {names!r}.")
    return name_list
