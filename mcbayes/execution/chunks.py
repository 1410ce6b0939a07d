"""A batch of points, and its division into chunks that are evaluated, timed and saved one at a time."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mcbayes.numerics.arrays import Array

CHUNK_SECONDS = 0.1  # heuristic: the longest interval between polls, and the work that a kill loses after a save
VECTORIZED_CHUNK_FACTOR = 4  # heuristic: a batch of n points has about sqrt(n) / 4 chunks
MAX_SPEEDUP_PER_CHUNK = 4  # heuristic: a likelihood may reject some points cheaply, so a speedup is trusted slowly
MIN_ROW_SECONDS = 1e-9  # guards against a clock that did not advance


@dataclass(frozen=True)
class Batch:
    """Points and their values, which are set as chunks finish.

    Attributes:
        points: Shape (n, d).
        values: Shape (n, width): the rows of one output. See `model.outputs`.
        is_evaluated: Shape (n,).
    """

    points: Array
    values: Array
    is_evaluated: Array

    @classmethod
    def allocate(cls, points: Array, width: int) -> Self:
        """Return a batch with a copy of `points` and no evaluated row."""
        row_count = len(points)
        return cls(np.array(points, dtype=float, order="C"), np.zeros((row_count, width)), np.zeros(row_count, bool))

    @classmethod
    def concatenate(cls, batches: Sequence[Batch]) -> Self:
        """Return the rows of one or more batches as one."""
        return cls(
            np.concatenate([batch.points for batch in batches]),
            np.concatenate([batch.values for batch in batches]),
            np.concatenate([batch.is_evaluated for batch in batches]),
        )

    @property
    def pending_count(self) -> int:
        return len(self.points) - int(np.count_nonzero(self.is_evaluated))

    @property
    def byte_count(self) -> int:
        return self.points.nbytes + self.values.nbytes

    def get_points(self, rows: range) -> Array:
        return self.points[rows.start : rows.stop]

    def set_values(self, rows: range, values: Array) -> None:
        self.values[rows.start : rows.stop] = values
        self.is_evaluated[rows.start : rows.stop] = True

    def get_evaluated_rows(self) -> tuple[Array, Array]:
        """Return the points and values of the evaluated rows."""
        return self.points[self.is_evaluated], self.values[self.is_evaluated]


def compute_vectorized_chunk_size(batch_size: int) -> int:
    """Return the number of rows in each call of a vectorized likelihood.

    Its rounding may depend on which rows share a call, so the size depends on `batch_size` alone, never on the workers
    or the clock.
    """
    exponent = math.ceil(math.log2(math.sqrt(batch_size) / VECTORIZED_CHUNK_FACTOR))
    chunk_count = 2 ** max(0, exponent)
    return math.ceil(batch_size / chunk_count)


def find_pending_ranges(is_evaluated: Array) -> list[range]:
    """Return the maximal ranges of rows at which `is_evaluated`, shape (n,), is False."""
    if not is_evaluated.any():
        return [range(len(is_evaluated))]
    edges = np.flatnonzero(np.diff(~is_evaluated, prepend=False, append=False)).tolist()
    return [range(start, stop) for start, stop in itertools.batched(edges, 2, strict=True)]


class ThroughputEstimator:
    """The recent cost of one row, which sets the chunk size wherever that cannot change the values.

    That holds for a function called point by point, and for the built-in likelihoods, whose rounding does not depend on
    the batch.
    """

    def __init__(self) -> None:
        self._seconds_per_row = math.inf

    def record_chunk(self, row_count: int, elapsed_seconds: float) -> None:
        lower_bound = min(self._seconds_per_row, CHUNK_SECONDS) / MAX_SPEEDUP_PER_CHUNK
        self._seconds_per_row = max(elapsed_seconds / row_count, lower_bound, MIN_ROW_SECONDS)

    def estimate_row_count(self, seconds: float) -> int:
        """Return how many rows can be evaluated in `seconds`, and at least 1."""
        return max(1, int(seconds / self._seconds_per_row))
