"""Comparisons of stored declarations and values with a model's. Each returns a clause that names a change, or None."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from mcbayes.model.model import Model
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array

NOISE_TOLERANCE = 1e-3  # between two log-densities at one point; it changes a probability by 0.1%
FLOAT32_TOLERANCE = 1e-6  # relative; about ten rounding errors
FLOAT64_TOLERANCE = 1e-12  # relative; allows for rounding in long sums
DEFICIT_TOLERANCE = 1e-5  # heuristic: a solver's error grows with the misfit, and matters less far below the maximum
MAX_SENTINEL_VALUE = -1e30  # a stored log-density this low stands for -inf
BLOB_TOLERANCE = 1e-3  # heuristic: a fraction of the blob's spread between points
BLOB_NOISE_MULTIPLIER = 1e3  # the range of three random values is this far below a fourth's deviation once in 10^6
BLOB_REPEAT_COUNT = 2
COMPARED_FIELDS = ("value", "prior", "bounds", "periodic", "integer", "role")  # labels and units do not affect a fit


def find_changed_declaration(
    stored: Sequence[Variable], current: Sequence[Variable], ignore: Collection[str] = ()
) -> str | None:
    """Compare parameters and blobs, in all `COMPARED_FIELDS` but those in `ignore`. Derived quantities may change."""
    stored = [variable for variable in stored if variable.role != "derived"]
    current = [variable for variable in current if variable.role != "derived"]
    stored_names = [variable.name for variable in stored]
    current_names = [variable.name for variable in current]
    if stored_names != current_names:
        return f"its parameters and blobs were {', '.join(stored_names)}, and are now {', '.join(current_names)}"
    for stored_variable, current_variable in zip(stored, current, strict=True):
        for field in COMPARED_FIELDS:
            stored_value, current_value = getattr(stored_variable, field), getattr(current_variable, field)
            if stored_value != current_value and field not in ignore:
                return f"{stored_variable.name!r} had {field} {stored_value}, and now has {current_value}"
    return None


def find_changed_value(description: str, model: Model, points: Array, stored: Array, current: Array) -> str | None:
    """Compare the log-densities `stored` and `current`, each (n,), at `points` (n, d), allowing for solver noise."""
    is_finite = np.isfinite(stored) & (stored > MAX_SENTINEL_VALUE)
    expected = np.where(is_finite, stored, 0.0)
    with np.errstate(over="ignore", invalid="ignore"):
        is_float32 = np.array_equal(expected.astype(np.float32), expected)
        rounding_errors = (FLOAT32_TOLERANCE if is_float32 else FLOAT64_TOLERANCE) * np.abs(expected)
        deficits = np.max(stored, where=is_finite, initial=-np.inf) - expected
        tolerances = NOISE_TOLERANCE + rounding_errors + DEFICIT_TOLERANCE * deficits
        is_excluded = ~np.isfinite(current) | (current <= MAX_SENTINEL_VALUE)
        is_equal = np.where(is_finite, np.abs(current - expected) <= tolerances, is_excluded)
    if is_equal.all():
        return None
    row = int(np.argmin(is_equal))
    return f"{description} at {model.format_point(points[row])} was {stored[row]:.12g}, and is now {current[row]:.12g}"


def find_changed_blob(
    model: Model, points: Array, stored: Array, current: Array, evaluate_likelihood: Callable[[Array], Array]
) -> str | None:
    """Compare blobs. One may be random, as a timing is, so a difference costs more calls, which measure its noise.

    Args:
        model: The current model.
        points: Points with a finite log-likelihood, shape (n, d).
        stored: The stored blobs, shape (n, blobs).
        current: The current blobs, shape (n, blobs).
        evaluate_likelihood: Maps points to their log-likelihood and blobs.
    """
    if not stored.size:
        return None
    with np.errstate(all="ignore"):
        finite_values = np.ma.masked_invalid(stored)
        spreads = np.ma.median(abs(finite_values - np.ma.median(finite_values, axis=0)), axis=0).filled(0.0)
        tolerances = BLOB_TOLERANCE * spreads + FLOAT64_TOLERANCE * abs(finite_values.filled(0.0))
        is_equal = (stored == current) | (np.isnan(stored) & np.isnan(current))
        deviations = np.where(is_equal, 0.0, np.nan_to_num(abs(current - stored), nan=np.inf, posinf=np.inf))
        is_changed = deviations > tolerances
    if not is_changed.any():
        return None
    repeated_row = is_changed.sum(axis=1).argmax()
    repeats = [evaluate_likelihood(points[[repeated_row]])[0, 1:] for _ in range(BLOB_REPEAT_COUNT)]
    with np.errstate(all="ignore"):
        noise = np.nan_to_num(np.ptp([current[repeated_row], *repeats], axis=0))
        is_changed &= deviations > BLOB_NOISE_MULTIPLIER * noise
    if not is_changed.any():
        return None
    row, column = np.argwhere(is_changed)[0]
    return (
        f"the blob {model.blobs[column]!r} at {model.format_point(points[row])} was {stored[row, column]:.12g}, "
        f"and is now {current[row, column]:.12g}"
    )
