"""Evaluation of a batch, chunk by chunk, in this process or on a pool of workers."""

import functools
import math
import queue
import sys
import time
import uuid
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any

import cloudpickle

from mcbayes.execution import worker
from mcbayes.execution.budget import Budget
from mcbayes.execution.chunks import (
    CHUNK_SECONDS,
    Batch,
    ThroughputEstimator,
    compute_vectorized_chunk_size,
    find_pending_ranges,
)
from mcbayes.execution.pools import ExecutorAdapter
from mcbayes.model.model import Model
from mcbayes.model.outputs import LikelihoodOutput
from mcbayes.model.term import Term

# These constants are heuristics. The chunk sizes bound the delay when a fast likelihood turns slow within a chunk.
MAX_SERIAL_CHUNK_SIZE = 64
MAX_WORKER_CHUNK_SIZE = 1024
ASSUMED_CALL_SECONDS = 1.0  # near the deadline, unless a chunk has taken longer
MIN_TASK_SECONDS = 0.002  # a shorter task is dominated by communication


class SerialBackend:
    """Evaluates in this process. Chunks shrink as the budget's deadline approaches."""

    def __init__(self, model: Model, budget: Budget) -> None:
        self.max_chunk_size = sys.maxsize
        self._model = model
        self._budget = budget
        self._max_call_seconds = ASSUMED_CALL_SECONDS
        self._throughput = ThroughputEstimator()

    def evaluate_chunks(self, batch: Batch, output: LikelihoodOutput) -> Generator[range]:
        """Evaluate the pending rows of `batch` in place, and yield the rows of each finished chunk."""
        count_auxiliary_calls = functools.partial(self._count_auxiliary_calls, batch)
        for pending in find_pending_ranges(batch.is_evaluated):
            while pending:
                chunk_size = self._choose_chunk_size(len(batch.points))
                rows, pending = pending[:chunk_size], pending[chunk_size:]
                started_at = time.perf_counter()
                with self._budget.signals.allow_interruption():
                    values = worker.evaluate_rows(
                        self._model.evaluate_likelihood, output, batch.get_points(rows), count_auxiliary_calls
                    )
                batch.set_values(rows, values)
                elapsed_seconds = time.perf_counter() - started_at
                self._throughput.record_chunk(len(rows), elapsed_seconds)
                self._max_call_seconds = max(self._max_call_seconds, elapsed_seconds)
                yield rows

    def close(self) -> None:
        """Do nothing: this backend holds no resources."""

    def _count_auxiliary_calls(self, batch: Batch, call_count: int) -> None:
        self._budget.check_call_limit(batch.pending_count + call_count)
        self._budget.check_setup_deadline()
        self._budget.auxiliary_call_count += call_count

    def _choose_chunk_size(self, batch_size: int) -> int:
        vectorized_size = compute_vectorized_chunk_size(batch_size)
        if self._model.batch_size or self._model.vectorized:
            return self._model.batch_size or vectorized_size
        max_size = max(vectorized_size, MAX_SERIAL_CHUNK_SIZE)
        chunk_size = min(self._throughput.estimate_row_count(CHUNK_SECONDS), max_size, self.max_chunk_size)
        # A user's function may turn slow within a chunk. A built-in likelihood costs the same at every point.
        if self._budget.max_seconds == math.inf or isinstance(self._model.likelihood, Term):
            return chunk_size
        remaining_seconds = max(0.0, self._budget.remaining_seconds)
        return min(chunk_size, 1 + int(remaining_seconds / self._max_call_seconds))


class PoolBackend:
    """Evaluates on a pool, which is not started or contacted before the first batch."""

    def __init__(self, model: Model, budget: Budget, adapter_type: type[ExecutorAdapter], workers: Any) -> None:
        self.max_chunk_size = MAX_WORKER_CHUNK_SIZE
        self._model = model
        self._budget = budget
        self._key = uuid.uuid4().hex
        self._open_pool = functools.partial(adapter_type, workers, self._key, functools.cache(self._pickle_likelihood))
        self._pool: ExecutorAdapter | None = None
        self._throughput = ThroughputEstimator()

    def evaluate_chunks(self, batch: Batch, output: LikelihoodOutput) -> Generator[range]:
        """Evaluate as `SerialBackend` does, and yield no rows while waiting, so that the caller can poll events."""
        if self._pool is None:
            self._pool = self._open_pool()
            worker.local_likelihoods[self._key] = self._model.evaluate_likelihood
        pool, worker_count = self._pool, self._pool.get_worker_count()
        pending = deque(find_pending_ranges(batch.is_evaluated))
        running: dict[Future[Any], range] = {}
        finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        try:
            while pending or running:
                while pending and len(running) < pool.tasks_per_worker * worker_count:
                    rows = self._pop_chunk(pending, len(batch.points), worker_count)
                    future = pool.submit_task(
                        functools.partial(worker.evaluate_chunk, self._key, output, batch.get_points(rows))
                    )
                    running[future] = rows
                    future.add_done_callback(finished.put)
                if finished.empty():
                    pool.poll_workers()
                try:
                    future = finished.get(timeout=CHUNK_SECONDS)
                except queue.Empty:
                    worker_count = pool.get_worker_count()
                    yield range(0)
                    continue
                if self._budget.signals.received_signal:  # it may also have reached the worker and corrupted the values
                    raise KeyboardInterrupt
                rows = running.pop(future)
                match future.result():
                    case worker.WorkerFailure() as failure:
                        raise failure.rebuild_exception()
                    case None:
                        pool.send_likelihood()
                        pending.appendleft(rows)
                        yield range(0)
                    case chunk:
                        batch.set_values(rows, chunk.values)
                        self._throughput.record_chunk(len(rows), chunk.elapsed_seconds)
                        self._budget.auxiliary_call_count += chunk.auxiliary_call_count
                        yield rows
        finally:
            pool.cancel_tasks(running)

    def close(self) -> None:
        """Release the likelihood, and shut down the pool if it is not the user's."""
        worker.local_likelihoods.pop(self._key, None)
        if self._pool is not None:
            self._pool.close()

    def _pop_chunk(self, pending: deque[range], batch_size: int, worker_count: int) -> range:
        if self._model.batch_size or self._model.vectorized:
            chunk_size = self._model.batch_size or compute_vectorized_chunk_size(batch_size)
        else:
            # Guided self-scheduling: chunks shrink towards the end of a batch, so that the workers finish together.
            guided_size = sum(map(len, pending)) // (2 * worker_count)
            chunk_size = min(
                max(guided_size, self._throughput.estimate_row_count(MIN_TASK_SECONDS)),
                self._throughput.estimate_row_count(CHUNK_SECONDS),
                math.ceil(batch_size / worker_count),
                self.max_chunk_size,
            )
        rows = pending.popleft()
        if rows[chunk_size:]:
            pending.appendleft(rows[chunk_size:])
        return rows[:chunk_size]

    def _pickle_likelihood(self) -> bytes:
        try:
            return cloudpickle.dumps(self._model.evaluate_likelihood)
        except Exception as error:
            raise TypeError(
                f"log_likelihood cannot be sent to workers: {error}. Create that object inside the function, or at "
                "the top level of a module that the function is imported from; or use workers=1."
            ) from error
