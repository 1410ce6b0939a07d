"""Alignment of pandas and xarray containers with the data, by index label and dimension name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcbayes.validation.array_type import Array
from mcbayes.validation.data import is_data_array, is_pandas


@dataclass
class DataIndex:
    """The labels of a data set, with which its other inputs are aligned.

    Attributes:
        name: The argument that supplied the labels.
        shape: The shape of the data: (size,) for one column.
        labels: A pandas index, or None, for each axis.
        dims: The xarray dimension name of each axis, if the data have them.
        is_positional: Whether the data have no labels, so that labeled inputs must share one order.
        kept: Which flattened data are fitted, shape (size,); None for all.
    """

    name: str
    shape: tuple[int, ...]
    labels: tuple[Any, ...]
    dims: tuple[Any, ...] = ()
    is_positional: bool = False
    kept: Array | None = None

    @classmethod
    def from_data(cls, name: str, data: Any, shape: tuple[int, ...] | None = None) -> DataIndex:
        """Read the labels of `data`, whose shape is `shape` if that is given. Axes of length 1 are dropped."""
        shape = np.shape(data) if shape is None else shape
        labels = get_axis_labels(data) or [None] * len(shape)
        axes = [axis for axis, length in enumerate(shape) if length != 1]
        if not axes:
            return cls(name, (1,), (None,))
        dims = tuple(data.dims[axis] for axis in axes) if is_data_array(data) else ()
        axis_labels = tuple(labels[axis] for axis in axes)
        is_positional = all(index is None for index in axis_labels)
        return cls(name, tuple(shape[axis] for axis in axes), axis_labels, dims, is_positional)

    def align(self, name: str, value: Any) -> Any:
        """Return `value`, which has an entry or a row for each datum, in the order of the data.

        Raises:
            ValueError: Its labels cannot be matched to those of the data.
        """
        if not get_axis_labels(value):
            return value
        if len(self.shape) > 1:
            return self._align_grid(name, value)
        return self._align_axis(name, value, self._find_data_axis(value), 0)

    def align_matrix(self, name: str, matrix: Any) -> Any:
        """Return a matrix with a row and a column for each datum, with both axes in the order of the data."""
        labels = get_axis_labels(matrix)
        if len(labels) != 2 or len(self.shape) > 1:
            return matrix
        rows, columns = labels
        if rows is not None and columns is not None and columns.is_unique and rows.isin(columns).all():
            matrix = take_along(matrix, columns.get_indexer(rows), 1)
        elif columns is not None and self.labels[0] is not None and self.labels[0].isin(columns).all():
            return self._align_axis(name, self._align_axis(name, matrix, 0, 0), 1, 0)
        # The columns now follow the rows, or have labels of their own (such as a file's header) and are positional.
        indexer = self._match_labels(name, get_axis_labels(matrix)[0], 0)
        return matrix if indexer is None else take_along(take_along(matrix, indexer, 0), indexer, 1)

    def _find_data_axis(self, value: Any) -> int:
        if self.dims and is_data_array(value) and self.dims[0] in value.dims:
            return int(value.dims.index(self.dims[0]))
        return value.shape.index(self.shape[0]) if self.shape[0] in value.shape else 0

    def _align_grid(self, name: str, value: Any) -> Any:
        if is_data_array(value) and set(value.dims) & set(self.dims):
            sizes = dict(zip(self.dims, self.shape, strict=True))
            value = value.expand_dims({dim: size for dim, size in sizes.items() if dim not in value.dims})
            value = value.transpose(..., *self.dims)
        first_axis = value.ndim - len(self.shape)
        for data_axis in range(len(self.shape) if first_axis >= 0 else 0):
            value = self._align_axis(name, value, first_axis + data_axis, data_axis)
        return value

    def _align_axis(self, name: str, value: Any, axis: int, data_axis: int) -> Any:
        indexer = self._match_labels(name, get_axis_labels(value)[axis], data_axis)
        return value if indexer is None else take_along(value, indexer, axis)

    def _match_labels(self, name: str, labels: Any, data_axis: int) -> Array | None:
        """Return the index in `labels` of each datum's label, or None if pairing by position is correct."""
        reference = self.labels[data_axis]
        if labels is None:
            return None
        if reference is None:
            if len(self.shape) == 1 and len(labels) == self.shape[0]:
                self.name, self.labels = name, (labels,)
            return None
        if labels.equals(reference) or _is_placeholder(labels, reference) or _is_placeholder(reference, labels):
            return None
        remedy = f"Give both the same index, or pass {name}.to_numpy() to pair them by position."
        if not labels.is_unique:
            raise ValueError(f"{name} has duplicate index labels that differ from those of {self.name}. {remedy}")
        indexer = labels.get_indexer(reference)
        if (indexer < 0).any():
            raise ValueError(f"{name} lacks the index label {reference[indexer < 0][0]} of {self.name}. {remedy}")
        if self.is_positional:
            raise ValueError(f"{name} and {self.name} differ in label order, and the data have no labels. {remedy}")
        return np.asarray(indexer)

    def order_names(self, name: str, names: Sequence[str]) -> list[str]:
        """Return the parameter `names`, one per datum, matched to the labels of the data where they are the same."""
        return match_names(name, names, self.labels[0] if len(self.shape) == 1 else None)


def match_names(name: str, names: Sequence[str], labels: Any) -> list[str]:
    """Return `names` in the order of `labels` if both hold the same strings, and otherwise unchanged.

    Raises:
        ValueError: Only some names are labels, and their order conflicts.
    """
    if labels is None or len(labels) != len(names):
        return list(names)
    if set(labels) == set(names):
        return list(labels)
    if any(label in names and label != paired for label, paired in zip(labels, names, strict=True)):
        raise ValueError(
            f"{name} lists {list(names)}, which match only some of the labels {list(labels)}, in another order. "
            "Use the labels as names, or pass .to_numpy() to pair them by position."
        )
    return list(names)


def is_sorted_by_frequency(counts: Any) -> bool:
    """Return whether `counts` is a `value_counts` result whose categories are not in their own order."""
    is_value_counts = is_pandas(counts) and counts.ndim == 1 and counts.name == "count"
    return is_value_counts and counts.is_monotonic_decreasing and not counts.index.is_monotonic_increasing


def require_category_order(name: str, counts: Any) -> None:
    """Raise ValueError for a `value_counts` result in frequency order, which must not be paired by position."""
    if is_sorted_by_frequency(counts):
        raise ValueError(
            f"{name} is sorted by frequency, and its labels {list(counts.index[:5])} are not parameter names, so "
            f"the order of the categories is unknown. Pass {name}.reindex(categories, fill_value=0).to_numpy()."
        )


def get_axis_labels(value: Any) -> list[Any]:
    """Return a pandas index or None for each axis of a labeled container, and an empty list for anything else."""
    if is_pandas(value):
        return list(value.axes)
    return [value.indexes.get(dim) for dim in value.dims] if is_data_array(value) else []


def take_along(value: Any, indexer: Array, axis: int) -> Any:
    """Select entries of a pandas or xarray container by position."""
    return value.take(indexer, axis=axis) if is_pandas(value) else value.isel({value.dims[axis]: indexer})


def _is_placeholder(labels: Any, other: Any) -> bool:
    """Return whether `labels` is the default 0, 1, ... and cannot refer to the non-numeric labels in `other`."""
    is_default = labels.dtype.kind == "i" and np.array_equal(labels, np.arange(len(labels)))
    return is_default and other.inferred_type != "integer" and not other.isin(labels).all()
