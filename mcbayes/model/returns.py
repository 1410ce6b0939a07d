"""Conversion and validation of the values that a user's function returns."""

import contextlib
import math
import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcbayes.exceptions import ReturnValueError
from mcbayes.numerics.arrays import Array
from mcbayes.validation.data import get_unit, is_pint

MIN_SENTINEL_MAGNITUDE = 1e16  # from here float64 values are 2 or more apart, so no posterior can be resolved
OVERFLOW_MAGNITUDE = 1e300  # includes the largest float64, which np.nan_to_num substitutes for inf, and its half
FLOAT32_SENTINELS = -float(np.finfo(np.float32).max) * np.array([0.5, 1, 2])
SENTINEL_DIGIT_COUNT = 3  # heuristic: includes -9.99e99
SENTINEL_TOLERANCE = 1e-13  # relative; the rounding error of a sum of sentinels


def replace_sentinels(log_densities: Array) -> None:
    """Replace the finite numbers that stand for an infinite log-density, such as -1e30, in place.

    A sentinel is an extreme float, or a huge number with few significant digits. Other huge values are kept, because
    their gradient leads an optimizer to the posterior.
    """
    is_huge = np.abs(log_densities) >= MIN_SENTINEL_MAGNITUDE
    if not is_huge.any():
        return
    values = log_densities[is_huge]
    with np.errstate(all="ignore"):
        last_digit = 10 ** (np.floor(np.log10(np.abs(values))) - (SENTINEL_DIGIT_COUNT - 1))
        rounded = np.rint(values / last_digit) * last_digit
        is_round = (np.abs(rounded / values - 1) < SENTINEL_TOLERANCE) | (rounded.astype(np.float32) == values)
    is_sentinel = (is_round & (values < 0)) | np.isin(values, FLOAT32_SENTINELS) | (values <= -OVERFLOW_MAGNITUDE)
    values[values == np.finfo(float).max] = np.inf
    log_densities[is_huge] = np.where(is_sentinel, -np.inf, values)


@dataclass(frozen=True)
class ReturnSpec:
    """What a callable must return. The methods raise ReturnValueError for anything else.

    Attributes:
        function_name: The callable's name in error messages.
        blobs: The names of the extra numbers that follow its value.
        is_log_density: Whether the value is a log-density, rather than a derived quantity or an argument of a prior.
        unit: The declared unit of a derived quantity.
        blob_sizes: The length of each declared blob, if any is an array. `blobs` then names their elements.
    """

    function_name: str
    blobs: tuple[str, ...] = ()
    is_log_density: bool = True
    unit: Any = None
    blob_sizes: tuple[int, ...] = ()

    def convert_single(self, result: Any) -> float | list[float]:
        """Convert the result at one point to a float or, with blobs, to a list of 1 + blobs floats."""
        if not self.blobs:
            if isinstance(result, tuple) and len(result) > 1 and self.is_log_density:
                raise self._make_count_error(len(result))
            return self._convert_scalar(result)
        first, *others = result if isinstance(result, tuple | list) or np.ndim(result) else (result,)
        value = self._convert_scalar(first)
        if not value > -math.inf:  # a rejected point needs no blobs
            return [value] + [math.nan] * len(self.blobs)
        values = [value]
        for blob in others:
            values.extend([blob] if isinstance(blob, float) else self._convert_blob(blob))
        if len(values) != 1 + len(self.blobs):
            raise self._make_count_error(len(values))
        if self.blob_sizes:
            self._check_blob_sizes([np.size(blob) for blob in others])
        return values

    def convert_batch(self, result: Any, point_count: int) -> Array:
        """Convert a vectorized result to shape (point_count, 1 + blobs). A tuple holds columns, and all else rows."""
        column_count = 1 + len(self.blobs)
        shape = (point_count, column_count)
        if isinstance(result, tuple) and self.blob_sizes and len(result) != column_count:
            return self._convert_array_blobs(result, point_count)
        if isinstance(result, tuple):
            if len(result) != column_count:
                raise self._make_count_error(len(result))
            columns = [self.convert_array(result[0]), *map(self._convert_blob, result[1:])]
            if all(column.size == point_count for column in columns):
                return np.column_stack([column.ravel() for column in columns])
            actual = f"arrays of shapes {[column.shape for column in columns]}"
        else:
            values = self.convert_array(result)
            is_one_column = column_count == 1 and values.shape == (point_count,)
            is_one_row = point_count == 1 and values.size == column_count
            if values.shape == shape or is_one_column or is_one_row:
                return values.reshape(shape)
            actual = f"shape {values.shape}"
        expected = f"{shape} or a tuple of {column_count} arrays (blobs)" if self.blobs else f"({point_count},)"
        raise self._make_error(
            f"{actual} for {point_count} points, and with vectorized=True it must return shape {expected}. Sum over "
            "the data with axis=-1, name any extra values in blobs=, or omit vectorized=True."
        )

    def convert_vector(self, result: Any) -> Array:
        """Convert a derived quantity at one point to shape (size,)."""
        values = self.convert_array(result)
        if values.size == 0 or values.squeeze().ndim > 1:
            raise self._make_error(f"an array of shape {values.shape}. Return a number or a one-dimensional array.")
        return values.ravel()

    def _convert_array_blobs(self, result: tuple[Any, ...], point_count: int) -> Array:
        shapes = [np.shape(values) for values in result]
        expected = [(point_count,), *((point_count, size) if size > 1 else (point_count,) for size in self.blob_sizes)]
        if shapes != expected:
            raise self._make_error(f"arrays of shapes {shapes}, and with these blobs it must return {expected}.")
        blobs = [self._convert_blob(blob).reshape(point_count, -1) for blob in result[1:]]
        return np.column_stack([self.convert_array(result[0]), *blobs])

    def _check_blob_sizes(self, sizes: list[int]) -> None:
        if len(sizes) == len(self.blob_sizes) and tuple(sizes) != self.blob_sizes:
            raise self._make_error(f"blobs of sizes {sizes}, and blobs= declares {list(self.blob_sizes)}.")

    def _convert_scalar(self, result: Any) -> float:
        if isinstance(result, float):
            return result
        values = self.convert_array(result)
        if values.size != 1:
            remedy = " Sum the terms with np.sum, or name extra values in blobs=." if self.is_log_density else ""
            raise self._make_error(f"an array of shape {values.shape}, not one number.{remedy}")
        return values.item()

    def convert_array(self, result: Any) -> Array:
        """Convert real numbers in any container to a float array of the same shape, with NaN where masked."""
        if result is None:
            raise self._make_error("None. Give every branch of it a return statement.")
        result = self._convert_unit(result)
        values = np.asarray(result)
        if values.dtype.kind == "b" and self.is_log_density:
            raise self._make_error("True or False. Return 0 where allowed and -np.inf elsewhere.")
        if values.dtype.kind == "O" and values.size == 1 and hasattr(values.item(), "__float__"):
            values = values.astype(float)  # Fraction, Decimal, mpmath
        if values.dtype.kind not in "fiub":
            raise self._make_error(f"{result!r:.80}, and must return real numbers.")
        values = values.astype(float)
        return np.where(result.mask, np.nan, values) if np.ma.is_masked(result) else values

    def _convert_unit(self, result: Any) -> Any:
        if is_pint(result):
            return self._convert_pint(result)
        if self.is_log_density and getattr(result, "unit", None) is not None:  # an astropy quantity
            if not result.unit.is_equivalent(""):
                raise self._make_error(f"a value in {result.unit}. A log-density has no unit.")
            return result.unit.to("", np.asarray(result))
        if get_unit(result) is not None:
            with contextlib.suppress(ValueError):  # the declared unit may be free text, or absent
                return result.unit.to(self.unit or "", np.asarray(result))
        return result

    def _convert_pint(self, quantity: Any) -> Any:
        """Return the magnitude in the declared unit, or with ratios such as m/km reduced."""
        with contextlib.suppress(Exception):  # pint's parser raises several types for a free-text unit
            return quantity.m_as(str(self.unit or ""))
        if self.is_log_density:
            raise self._make_error(f"a value in {quantity.units}. A log-density has no unit.")
        return quantity.magnitude

    def _convert_blob(self, blob: Any) -> Array:
        values = np.asarray(blob)
        if values.dtype.kind not in "fiub":
            raise self._make_error(f"the blob {blob!r:.80}. Blobs must be real numbers.")
        return values.astype(float).ravel()

    def _make_count_error(self, value_count: int) -> ReturnValueError:
        return self._make_error(
            f"{value_count} values, and {1 + len(self.blobs)} were expected with blobs={reprlib.repr(self.blobs)}. "
            "Return the log-likelihood, then one number for each name in Model(..., blobs=[...]). "
            'For an array, give its length, as in blobs={"spectrum": 50}.'
        )

    def _make_error(self, description: str) -> ReturnValueError:
        return ReturnValueError(f"{self.function_name} returned {description}")
