"""The evaluations since the last committed state, which a resumed run reuses."""

import itertools
import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from mcbayes.execution.chunks import Batch
from mcbayes.numerics.arrays import Array


@dataclass(frozen=True)
class StoredJournal:
    """Concatenated batches, and the number of rows in each."""

    rows: Batch
    sizes: tuple[int, ...]


class Journal:
    """Records the batches that a method requests, and replays the stored ones.

    An unchanged method requests the stored batches in order. After the first one that is incomplete or differs, as
    under another version, processor or `ess`, the remaining evaluations are looked up by point.

    Args:
        stored: The batches of one output, from the checkpoint.
        max_bytes: The limit on the batches held. A resumed run evaluates those beyond it again.

    Attributes:
        uncommitted_batches: The batches requested since the last commit.
    """

    def __init__(self, stored: StoredJournal | None = None, max_bytes: float = math.inf) -> None:
        self.uncommitted_batches: list[Batch] = []
        self._max_bytes = max_bytes
        self._uncommitted_byte_count = 0
        self._replay_queue: deque[Batch] = deque()
        self._values_by_point: dict[bytes, list[Array]] = {}  # a point can be evaluated more than once
        if stored is not None:
            boundaries = np.cumsum(stored.sizes)[:-1]
            arrays = (stored.rows.points, stored.rows.values, stored.rows.is_evaluated)
            self._replay_queue.extend(map(Batch, *(np.split(array, boundaries) for array in arrays), strict=True))

    def record_batch(self, batch: Batch) -> Batch:
        """Record a new batch, and return it with the stored values of its rows set."""
        if self._replay_queue and np.array_equal(self._replay_queue[0].points, batch.points):
            batch = self._replay_queue.popleft()
        if self._replay_queue and batch.pending_count:
            self._index_remaining_batches()
        if self._values_by_point:
            self._set_known_rows(batch)
        if self._uncommitted_byte_count + batch.byte_count <= self._max_bytes:
            self._uncommitted_byte_count += batch.byte_count
            self.uncommitted_batches.append(batch)
        return batch

    def discard_uncommitted_batches(self) -> None:
        """Forget the batches that a newly committed state covers."""
        self.uncommitted_batches.clear()
        self._uncommitted_byte_count = 0

    def export_batches(self) -> StoredJournal | None:
        """Return every evaluation that no committed state covers, or None if there is none."""
        batches = [*self.uncommitted_batches, *self._replay_queue]
        if self._values_by_point:
            values = np.array([row for rows in self._values_by_point.values() for row in rows])
            point_bytes = b"".join(key * len(rows) for key, rows in self._values_by_point.items())
            points = np.frombuffer(point_bytes).reshape(len(values), -1)
            batches.append(Batch(points, values, np.ones(len(values), dtype=bool)))
        byte_counts = itertools.accumulate(batch.byte_count for batch in batches)
        batches = [batch for batch, total in zip(batches, byte_counts, strict=True) if total <= self._max_bytes]
        if not batches:
            return None
        return StoredJournal(Batch.concatenate(batches), tuple(len(batch.points) for batch in batches))

    def _index_remaining_batches(self) -> None:
        while self._replay_queue:
            for point, values in zip(*self._replay_queue.popleft().get_evaluated_rows(), strict=True):
                self._values_by_point.setdefault(point.tobytes(), []).append(values)

    def _set_known_rows(self, batch: Batch) -> None:
        for row in np.flatnonzero(~batch.is_evaluated):
            key = batch.points[row].tobytes()
            if rows := self._values_by_point.get(key):
                batch.set_values(range(row, row + 1), rows.pop(0))
                if not rows:
                    del self._values_by_point[key]
