"""The columns of each declared name in a parameter table.

A parameter table has a row per point and a column per scalar parameter, including the fixed ones. Arrays called
`points` have only the sampled columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mcbayes.numerics.arrays import Array


@dataclass(frozen=True)
class Slot:
    """The consecutive columns of one declared name. `size` is None for a scalar."""

    name: str
    first_column: int
    size: int | None = None
    integer: bool = False
    fixed: bool = False

    @property
    def columns(self) -> range:
        return range(self.first_column, self.first_column + (self.size or 1))

    @property
    def column_index(self) -> int | slice:
        """The index that selects its values from a row, as a scalar or a vector."""
        return self.first_column if self.size is None else slice(self.first_column, self.first_column + self.size)

    @property
    def column_names(self) -> list[str]:
        return [self.name] if self.size is None else [f"{self.name}[{index}]" for index in range(self.size)]

    def extract_values(self, table: Array) -> Array:
        """Return a copy of its values, shape (n,) or (n, size), with an integer dtype for an integer parameter."""
        return table[:, self.column_index].astype(np.int64 if self.integer else float)


class Layout:
    """The slots of a parameter table, by name."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.slots = {slot.name: slot for slot in slots}
        self.column_names = [name for slot in slots for name in slot.column_names]

    @property
    def column_count(self) -> int:
        return len(self.column_names)

    def add_columns(self, sizes: Mapping[str, int | None]) -> Layout:
        """Return a new layout with a slot appended for each name. A size of None is a scalar."""
        slots, first_column = list(self.slots.values()), self.column_count
        for name, size in sizes.items():
            slots.append(Slot(name, first_column, size))
            first_column += size or 1
        return Layout(slots)

    def split_by_name(self, table: Array) -> dict[str, Array]:
        """Return a copy of each name's values, shape (n,) or (n, size)."""
        return {name: slot.extract_values(table) for name, slot in self.slots.items()}

    def build_table(self, values: Mapping[str, Array]) -> Array:
        """Invert `split_by_name`. The columns of missing names are NaN."""
        table = np.full((max(map(len, values.values())), self.column_count), np.nan)
        for name, slot in self.slots.items():
            if name in values:
                table[:, slot.columns] = np.reshape(values[name], (-1, len(slot.columns)))
        return table

    def format_row(self, row: Array) -> str:
        """Format a row as `a=1, b=2.5`, at full precision, so that a failing call can be reproduced."""
        pairs = zip(self.column_names, row, strict=False)
        return ", ".join(f"{name}={repr(float(value)).removesuffix('.0')}" for name, value in pairs)


@dataclass(frozen=True, eq=False)
class PointExpander:
    """The map from points to a parameter table.

    Attributes:
        template: A row that holds the fixed values.
        free_columns: The table column of each sampled parameter.
        simplexes: Groups of columns that sum to 1. The last column of each is not sampled.
    """

    template: Array
    free_columns: list[int]
    simplexes: list[list[int]]

    def __call__(self, points: Array) -> Array:
        """Return the table for points of shape (n, d). It may be `points` itself."""
        points = np.asarray(points, float)
        if points.ndim != 2 or points.shape[1] != len(self.free_columns):
            raise ValueError(f"points must have shape (n, {len(self.free_columns)}), not {points.shape}.")
        if len(self.free_columns) == len(self.template):
            return points
        table = np.repeat(self.template[None], len(points), axis=0)
        table[:, self.free_columns] = points
        for *leading_columns, last_column in self.simplexes:
            table[:, last_column] = 1 - table[:, leading_columns].sum(axis=1)
        return table

    def reduce_gradients(self, gradients: Array) -> Array:
        """Convert derivatives with respect to the table's columns, shape (n, columns), to those for points (n, d)."""
        gradients = gradients.copy()
        for *leading_columns, last_column in self.simplexes:
            gradients[:, leading_columns] -= gradients[:, [last_column]]
        return gradients[:, self.free_columns]
