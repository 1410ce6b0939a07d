"""Simulated data sets and their summaries, in memory that does not grow with the number of draws."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcbayes.likelihoods import GaussianProcess, Normal, StudentT
from mcbayes.likelihoods.arguments import ParameterValues, count_parameter_sets, iterate_chunks
from mcbayes.numerics.arrays import Array
from mcbayes.validation.alignment import DataIndex, get_axis_labels
from mcbayes.validation.data import require_elements, validate_column

MAX_STORED_VALUES = 5 * 10**6  # 40 MB; a larger simulation is repeated from its generator state whenever it is read
QUANTILE_CHUNK_VALUES = 2**20  # np.quantile copies its input


@dataclass(frozen=True, eq=False)
class ReplayedSimulation:
    """A sequence of simulated data sets that stores the state of the generator instead of the data."""

    likelihood: Any
    values: ParameterValues
    rng: np.random.Generator  # in its state before the first data set
    is_valid: Array  # whether to yield each data set, shape (n,)

    def __len__(self) -> int:
        return int(self.is_valid.sum())

    def __iter__(self) -> Iterator[Array]:
        data_sets = _generate_data_sets(self.likelihood, self.values, copy.deepcopy(self.rng))
        return (data for data, is_valid in zip(data_sets, self.is_valid, strict=True) if is_valid)


def simulate_parts(likelihood: Any, values: ParameterValues, rng: np.random.Generator) -> tuple[list[Any], Array]:
    """Simulate each part of a likelihood at n parameter sets.

    Returns:
        For each part a sized iterable of data sets; and whether each parameter set gave finite data in every part,
        shape (n,). The other sets are dropped: a prior may allow values that the likelihood cannot use.
    """
    is_valid = np.ones(count_parameter_sets(values), dtype=bool)
    should_store = count_parameter_sets(values) * likelihood.observed.size <= MAX_STORED_VALUES
    parts: list[Any] = []
    for part in likelihood.parts:
        if should_store:
            parts.append(data_sets := part.simulate(values, rng))
        else:
            parts.append(ReplayedSimulation(part, values, copy.deepcopy(rng), is_valid))  # shares the final mask
            data_sets = _generate_data_sets(part, values, rng)
        is_valid &= [np.isfinite(data).all() for data in data_sets]
    if should_store:
        parts = [
            part[is_valid] if isinstance(part, np.ndarray) else [part[i] for i in np.flatnonzero(is_valid)]
            for part in parts
        ]
    return parts, is_valid


def simulate_new_noise(
    likelihood: Any, values: ParameterValues, x: Any, sigma: Any, point_count: int, rng: np.random.Generator
) -> Array | None:
    """Simulate the additive noise of a curve at `point_count` new abscissae `x`, for n parameter sets.

    The noise is Gaussian if `sigma` is given. Otherwise it is the likelihood's, if all its data share one error.

    Returns:
        The noise, shape (n, point_count), or None if it is unknown.
    """
    noise = np.empty((count_parameter_sets(values), point_count))
    if sigma is not None:
        if (labels := get_axis_labels(x)) and x.shape[0] == point_count:
            sigma = DataIndex("x", x.shape[:1], (labels[0],)).align("sigma", sigma)
        errors = validate_column("sigma", sigma, likelihood.unit, point_count)
        require_elements("sigma", errors, errors >= 0, "zero or more")
        rng.standard_normal(out=noise)
        noise *= errors
        return noise

    data_count, chunk_width = likelihood.observed.size, likelihood.width
    if isinstance(likelihood, GaussianProcess):
        if any(
            np.ptp(likelihood.compute_noise_sd(chunk), axis=1).any() for chunk in iterate_chunks(values, data_count)
        ):
            return None
        return evaluate_columns(likelihood.compute_noise_sd, values, data_count, [0]) * rng.standard_normal(out=noise)
    if not (isinstance(likelihood, Normal | StudentT) and likelihood.is_independent and data_count):
        return None
    if any(np.ptp(likelihood.spread(chunk), axis=1).any() for chunk in iterate_chunks(values, chunk_width)):
        return None

    def simulate_residuals(chunk: ParameterValues) -> Array:
        return likelihood.simulate(chunk, rng) - likelihood.expected(chunk)

    for start in range(0, point_count, data_count):
        columns = slice(min(data_count, point_count - start))
        noise[:, start : start + data_count] = evaluate_columns(simulate_residuals, values, chunk_width, columns)
    return noise


def evaluate_columns(
    function: Callable[[ParameterValues], Array], values: ParameterValues, column_count: int, columns: Any
) -> Array:
    """Return `function(values)[:, columns]` without holding all `column_count` columns for every parameter set."""
    return np.vstack([function(chunk)[:, columns].copy() for chunk in iterate_chunks(values, column_count)])


def compute_column_quantiles(table: Array, levels: list[float], **options: Any) -> Array:
    """Return `np.quantile(table, levels, axis=0, **options)` without copying the whole table."""
    blocks = np.array_split(table, min(table.size // QUANTILE_CHUNK_VALUES, table.shape[1]) or 1, axis=1)
    return np.hstack([np.quantile(block, levels, axis=0, **options) for block in blocks])


def _generate_data_sets(likelihood: Any, values: ParameterValues, rng: np.random.Generator) -> Iterator[Array]:
    for chunk in iterate_chunks(values, likelihood.width):
        yield from likelihood.simulate(chunk, rng)
