"""A model function `f(x, ...)` with its abscissa, which can also be evaluated at other values of x."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mcbayes.likelihoods.arguments import (
    CHUNK_ELEMENTS,
    FunctionArgument,
    ParameterValues,
    count_parameter_sets,
    get_parameter_names,
    select_parameter_sets,
    split_parameter_sets,
)
from mcbayes.likelihoods.predictors import (
    copy_columns,
    get_abscissa_unit,
    is_elementwise,
    is_numeric,
    iterate_columns,
    map_columns,
    to_exact_integers,
)
from mcbayes.likelihoods.units import convert_function
from mcbayes.model.term import DeclaredUnits
from mcbayes.numerics.arrays import Array
from mcbayes.validation.alignment import DataIndex, get_axis_labels
from mcbayes.validation.data import (
    convert_to_floats,
    get_mask,
    get_unit,
    is_pandas,
    read_attribute_unit,
    require_elements,
    validate_array,
)


class Curve(FunctionArgument):
    """The argument `f(x, ...)`, for a `curve_fit`-style function. As a `mean`, it lets plots draw the fit at any x.

    Args:
        f: Takes the abscissa, then parameters by name, and returns one value per datum.
        x: Anything that `f` accepts. Numbers reach `f` as an array of floats, and a quantity as plain numbers in its
            own unit. Tables, dicts, dates and other objects keep their type.
        names: The parameters to pass, if they are not those in the signature of `f`.

    Attributes:
        x: The abscissa as floats, if it has one value, row or column per datum; otherwise None.
        source_x: A copy of `x` as it was given.
    """

    x: Any

    def __init__(self, f: Callable[..., Any], x: Any, names: Sequence[str] | None = None) -> None:
        if not callable(f):
            raise TypeError(f"f must be a function of x and the parameters, got {f!r:.60}.")
        parameter_names = get_parameter_names("f", f, skip=1) if names is None else (tuple(names), ())
        super().__init__("f", f, (0,), names=parameter_names)
        self.f = self.original_function = f
        self.x_unit = get_abscissa_unit("x", x) or read_attribute_unit(x)
        self.source_x = copy_columns(x)
        self._axis: int | None = -1  # the axis of x that runs over the data
        self._x_candidates: list[Any] = []  # what may be passed to f as x, in order of preference
        self._is_elementwise: bool | None = None
        self._data_index: DataIndex | None = None

    def with_data_index(self, index: DataIndex) -> Curve:
        """Return the curve for data that were flattened and filtered from the shape and labels in `index`."""
        other = copy.copy(self)
        other._data_index = index
        return other

    def bind_to_data(self, size: int, unit: Any, index: DataIndex | None = None) -> Curve:
        index = self._data_index or index or DataIndex("data", (size,), (None,))
        other = copy.copy(self)
        other.unit = unit
        x = map_columns(partial(_align_column, index), self.source_x)
        other._axis = _find_data_axis(x, index.shape)
        other._set_x(x, index)
        return other

    def moved_to(self, x: Any) -> Curve:
        """Return the same function with the abscissa `x`."""
        other = copy.copy(self)
        other._set_x(copy_columns(x), None)
        return other

    def _set_x(self, x: Any, index: DataIndex | None) -> None:
        """Validate `x`, and list the forms in which to pass it. Without `index`, x determines the result's shape."""
        self.function, self._is_batched, self._is_elementwise = self._call_with_x, None, None
        self._x_candidates, self.x, self.index = [x], None, index
        self._has_missing_values = False
        self.shape = () if index is None else (math.prod(index.shape),)
        kept = None if index is None else index.kept
        if not is_numeric(x):
            _require_valid_columns(x, self.shape, kept)
            return
        if not get_unit(x) and self.x_unit is not None and (own_unit := read_attribute_unit(x)):
            x = convert_to_floats("x", x) << own_unit
        unit = self.x_unit if get_unit(x) else None
        integers = to_exact_integers(x)
        shape = np.shape(convert_to_floats("x", x, unit))
        is_column = sum(length != 1 for length in shape) <= 1
        axis = None if self._axis is None else int(np.argmax(shape or [1])) if is_column else self._axis
        ignored = _expand_mask(kept, shape, axis)
        if is_pandas(x) and not is_column:  # a table may have missing values in columns that f does not use
            array = convert_to_floats("x", x).copy()
            self._has_missing_values = not np.isfinite(array).all()
        else:
            array = validate_array("x", x if integers is None else convert_to_floats("x", x), unit, ignored=ignored)
        passed = array if integers is None else integers
        if axis is None:
            self._x_candidates = [
                passed if ignored is None else np.where(ignored, convert_to_floats("x", x, unit), array)
            ]
        else:
            if index is not None and kept is not None:
                array, passed = array.compress(kept, axis), passed.compress(kept, axis)
                x = x.take(np.flatnonzero(kept)) if is_pandas(x) and axis == 0 else passed
                labels = tuple(None if labels is None else labels[kept] for labels in index.labels)
                self.index = replace(index, shape=(int(kept.sum()),), labels=labels, kept=None)
            self.x = array.reshape(-1) if is_column else array
            self.shape = (self.x.size if is_column else self.x.shape[axis],)
            self._x_candidates = [passed.reshape(self.x.shape), *[passed] * (passed.shape != self.x.shape)]
        if unit is None and type(x) not in (np.ndarray, list, tuple):
            # The columns of a table are usually selected by name.
            self._x_candidates.insert(0 if is_pandas(x) and not is_column else len(self._x_candidates), x)

    def _call_with_x(self, /, **parameters: Any) -> Any:
        return self.f(copy_columns(self._x_candidates[0]), **parameters)

    def evaluate(self, values: ParameterValues) -> Array:
        if self._is_batched is None and count_parameter_sets(values):
            first_set = self.select_inputs(select_parameter_sets(values, slice(1)))
            self._select_x_candidate(first_set)
            if self._has_missing_values:
                self._require_unused_missing_values(first_set)
        result = super().evaluate(values)
        kept = None if self.index is None else self.index.kept
        return result if kept is None or result.shape[1] == 1 else result[:, kept]

    def _select_x_candidate(self, first_set: ParameterValues) -> None:
        """Keep the first form of x that `f` accepts. If it accepts none, raise the error from the preferred form."""
        if len(self._x_candidates) == 1 and self.shape:
            return
        candidates, errors = self._x_candidates, []
        for candidate in candidates:
            self._x_candidates = [candidate]
            try:
                if not self.shape:
                    result_shape = np.shape(self._call_with_x(**split_parameter_sets(first_set)[0]))
                    self.index = DataIndex.from_data("the result of f", None, result_shape)
                    self.shape = (math.prod(result_shape),)
                self._evaluate_sequentially(first_set)
                return
            except Exception as error:
                errors.append(error)
        self._x_candidates = candidates
        raise errors[0]

    def _require_unused_missing_values(self, first_set: ParameterValues) -> None:
        """Raise ValueError if a non-finite entry of the table x affects the result of `f`."""
        table = self._x_candidates[0]
        is_finite = np.isfinite(np.asarray(table, float))
        expected = self._evaluate_sequentially(first_set)
        for column_index in np.flatnonzero(~is_finite.all(axis=0)):
            keep = is_finite | (np.arange(is_finite.shape[1]) != column_index)
            probe = copy.copy(self)
            probe._x_candidates = [table.where(keep, 1.0) if is_pandas(table) else np.where(keep, table, 1.0)]
            probe.function = probe._call_with_x
            if not np.array_equal(probe._evaluate_sequentially(first_set), expected, equal_nan=True):
                require_elements("x", np.asarray(table, float), keep, "finite, as f uses that column")

    def at(self, values: ParameterValues, x: Any) -> Array:
        """Return the function at any `x`, shape (n, points)."""
        curve = self.moved_to(x)
        with np.errstate(all="ignore"):
            return curve.evaluate(values) + np.zeros((count_parameter_sets(values), *curve.shape))

    def prepare_blocks(self, values: ParameterValues) -> Callable[[slice], Array]:
        if self._is_elementwise is None:
            self.evaluate(select_parameter_sets(values, slice(1)))
            parameters = split_parameter_sets(self.select_inputs(values))[0]
            is_column = (
                np.ndim(self.x) == 1 and type(self._x_candidates[0]) is np.ndarray and self._x_candidates[0].ndim == 1
            )
            # A function that runs in batches has no branch on a parameter, so one trace holds for all values.
            self._is_elementwise = bool(self._is_batched) and is_column and is_elementwise(self.f, parameters)
        if not self._is_elementwise:
            return super().prepare_blocks(values)
        sets = split_parameter_sets(self.select_inputs(values))
        return lambda rows: np.array([self.f(self.x[rows].copy(), **parameters) for parameters in sets], float)

    def with_units(self, units: DeclaredUnits, *, any_result_unit: bool = False) -> Curve:
        other = copy.copy(self)
        result_unit = None if any_result_unit else self.unit
        x = self._x_candidates[0]
        if type(x) is np.ndarray and x.ndim == 1 and x.size > CHUNK_ELEMENTS:
            x = x[:: x.size // CHUNK_ELEMENTS]
        other.f = convert_function(self, units, result_unit, (x,), self.x_unit)
        other.function, other._is_batched, other._is_elementwise = other._call_with_x, None, None
        return other


def _align_column(index: DataIndex, column: Any) -> Any:
    """Align a labelled array with the data, unless it has another length and other labels, as bin edges do."""
    labels = get_axis_labels(column)
    if not labels or (
        len(index.shape) == 1 and index.shape[0] not in column.shape and not _contains_data_labels(labels, index)
    ):
        return column
    return index.align("x", column)


def _contains_data_labels(labels: list[Any], index: DataIndex) -> bool:
    """Return whether `labels` include those of the data, which are not merely the leading 0, 1, ... of them."""
    reference = index.labels[0]
    if labels[0] is None or reference is None or not reference.isin(labels[0]).all():
        return False
    return not np.array_equal(reference, np.arange(len(reference)))


def _find_data_axis(x: Any, data_shape: tuple[int, ...]) -> int | None:
    """Return the axis of `x` that has one entry per datum, or None."""
    if len(data_shape) > 1 or not is_numeric(x):
        return None
    shape = convert_to_floats("x", x, get_unit(x)).shape or (1,)
    if shape[0] == data_shape[0] and (is_pandas(x) or shape[-1] != data_shape[0]):
        return 0
    return -1 if shape[-1] == data_shape[0] else None


def _expand_mask(kept: Array | None, shape: tuple[int, ...], axis: int | None) -> Array | None:
    """Return which entries of an x of `shape` belong to data that are not `kept`."""
    if kept is None:
        return None
    if axis is not None:
        return np.broadcast_to(~kept.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape))), shape)
    repeat_count, remainder = divmod(math.prod(shape), kept.size)
    return None if remainder else np.tile(~kept, repeat_count).reshape(shape)


def _require_valid_columns(x: Any, shape: tuple[int, ...], kept: Array | None) -> None:
    """Raise ValueError for a missing date, which arithmetic would turn into NaN or a huge number."""
    for column in iterate_columns(x):
        if getattr(getattr(column, "dtype", None), "kind", "") in ("m", "M") and get_mask(column) is None:
            is_valid = np.ravel(column == column)
            if kept is not None and is_valid.shape == shape:
                is_valid = is_valid | ~kept
            require_elements("x", np.array(np.nan), is_valid, "a date or a duration, not NaT")
