"""Evaluation of one derived quantity on a table. Workers load this module, so it must not import scipy.stats."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcbayes.exceptions import ReturnValueError
from mcbayes.model.callables import BoundFunction, BoundTerm
from mcbayes.numerics.arrays import MAX_BLOCK_ELEMENTS, Array, iterate_blocks
from mcbayes.numerics.cancellation import suspend_cancellation

ROW_BLOCK_SIZE = 128  # heuristic: after an exception, the arguments of the rest of a block are extracted again


@dataclass(frozen=True)
class DerivedFunction:
    """A function that returns `size` numbers at each row of a table with its layout.

    Attributes:
        function: The bound function.
        size: The length of its result; 1 for a scalar.
    """

    function: BoundFunction
    size: int = 1

    def __call__(self, table: Array) -> Array:
        """Return the values, shape (n, size), with NaN at the rows where the function raises."""
        values = np.full((len(table), self.size), np.nan)
        is_batched = isinstance(self.function, BoundTerm) or self.function.vectorized
        block_size = MAX_BLOCK_ELEMENTS // max(self.size, table.shape[1]) if is_batched else ROW_BLOCK_SIZE
        with np.errstate(all="ignore"), suspend_cancellation():
            for block in iterate_blocks(len(table), block_size):
                if is_batched:
                    self._fill_by_batch(table[block], values[block])
                else:
                    self._fill_by_row(table[block], values[block])
        return values

    def find_size(self, table: Array) -> int | None:
        """Return the length of the first result that is not a single NaN, or None if no row has one."""
        for result in self._generate_results(table):
            if isinstance(result, np.ndarray) and not _is_single_nan(result):
                return result.size
        return None

    def find_error(self, table: Array) -> Exception | None:
        """Return the exception of the first row that raises, or whose result does not have `size` elements."""
        for result in self._generate_results(table):
            if isinstance(result, Exception):
                return result
            if result.size != self.size and not _is_single_nan(result):
                return self._make_size_error(result)
        return None

    def _generate_results(self, table: Array) -> Iterator[Array | Exception]:
        for row in table:
            try:
                with np.errstate(all="ignore"), suspend_cancellation():
                    result: Array | Exception = self._evaluate_row(row)
            except Exception as error:
                result = error
            yield result

    def _evaluate_row(self, row: Array) -> Array:
        function = self.function
        if isinstance(function, BoundTerm):
            return function.evaluate_rows(row[None])[0]
        convert = function.return_spec.convert_vector
        if function.vectorized:
            return convert(function.call_vectorized(row[None]))
        return function.call_per_row(row[None], lambda _, result: convert(result))[0]

    def _fill_by_row(self, table: Array, values: Array) -> None:
        function, next_row = self.function, 0
        assert not isinstance(function, BoundTerm)

        def store_result(_: int, result: Any) -> None:
            nonlocal next_row
            is_valid = isinstance(result, float) and self.size == 1
            if is_valid or (result := function.return_spec.convert_vector(result)).size == self.size:
                values[next_row] = result
            next_row += 1

        while next_row < len(table):
            try:
                function.call_per_row(table[next_row:], store_result)
            except Exception:
                next_row += 1

    def _fill_by_batch(self, table: Array, values: Array) -> None:
        """Make one call, or one per row if that call raises or its result does not have a row per point."""
        if len(table) == self.size > 1:  # a transposed result would have the expected shape
            self._fill_by_batch(table[:1], values[:1])
            self._fill_by_batch(table[1:], values[1:])
            return
        with contextlib.suppress(Exception):
            if isinstance(self.function, BoundTerm):
                batch = self.function.evaluate_rows(table)
            else:
                batch = self.function.return_spec.convert_array(self.function.call_vectorized(table))
            if batch.shape == values.shape or (self.size == 1 and batch.shape == (len(table),)):
                values[:] = batch.reshape(values.shape)
                return
        for index, result in enumerate(self._generate_results(table)):
            if isinstance(result, np.ndarray) and result.size == self.size:
                values[index] = result

    def _make_size_error(self, result: Array) -> ReturnValueError:
        return ReturnValueError(
            f"{self.function.return_spec.function_name} returned {self.size} value(s) at one point and {result.size} "
            "at another. Return the same number everywhere."
        )


def _is_single_nan(result: Array) -> bool:
    return result.size == 1 and bool(np.isnan(result[0]))
