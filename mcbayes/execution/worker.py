"""The code that runs in a worker. It caches each likelihood under a key, so that later tasks carry only points.

This module and the likelihood are all that a worker loads, so it must not import the priors or scipy.stats.
"""

import contextlib
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import cloudpickle

from mcbayes.exceptions import WorkerTracebackError
from mcbayes.execution.threads import limit_blas_threads
from mcbayes.model.auxiliary_calls import observe_auxiliary_calls
from mcbayes.model.callables import LikelihoodEvaluator
from mcbayes.model.outputs import LikelihoodOutput
from mcbayes.numerics.arrays import Array

MAX_CACHED_LIKELIHOODS = 4  # heuristic: a pool may outlive many runs, or serve a few at once
PARENT_POLL_SECONDS = 0.5

_lock = threading.Lock()
_thread_state = threading.local()
_received_likelihoods: dict[str, bytes | LikelihoodEvaluator] = {}

local_likelihoods: dict[str, LikelihoodEvaluator] = {}
"""The likelihoods of this process's own runs, which a thread pool uses without pickling."""


@dataclass(frozen=True)
class ChunkResult:
    """The values of a chunk, shape (n, columns), and their cost."""

    values: Array
    elapsed_seconds: float
    auxiliary_call_count: int


@dataclass(frozen=True)
class WorkerFailure:
    """An exception, returned as a value: one that fails to unpickle would otherwise break or hang the pool."""

    pickled_exception: bytes
    traceback_text: str

    @classmethod
    def from_exception(cls, error: BaseException) -> Self:
        traceback_text = "".join(traceback.format_exception(error))
        with contextlib.suppress(Exception):
            if not isinstance(error, SystemExit):
                return cls(cloudpickle.dumps(error), traceback_text)
        return cls(b"", traceback_text)

    def rebuild_exception(self) -> BaseException:
        """Return the exception with the worker's traceback as its cause, or a RuntimeError if it cannot be loaded."""
        try:
            error = pickle.loads(self.pickled_exception)
        except Exception:
            return RuntimeError(f"log_likelihood failed in a worker:\n{self.traceback_text}")
        error.__cause__ = WorkerTracebackError(f"\n{self.traceback_text}")
        return error


def evaluate_rows(
    likelihood: LikelihoodEvaluator,
    output: LikelihoodOutput,
    points: Array,
    count_auxiliary_calls: Callable[[int], None],
) -> Array:
    """Compute `output` for one chunk, in a worker or in the main process."""
    with observe_auxiliary_calls(count_auxiliary_calls):
        return output.compute_rows(likelihood, points)


def evaluate_chunk(key: str, output: LikelihoodOutput, points: Array) -> ChunkResult | WorkerFailure | None:
    """Compute `output` of the likelihood under `key` at `points` (n, d). Return None if this worker lacks it."""
    try:
        likelihood = local_likelihoods.get(key) or _load_likelihood(key)
        if likelihood is None:
            return None
        if getattr(_thread_state, "limited_key", None) != key:  # MKL keeps a setting for each thread
            limit_blas_threads()
            _thread_state.limited_key = key
        auxiliary_counts: list[int] = []
        started_at = time.perf_counter()
        values = evaluate_rows(likelihood, output, points, auxiliary_counts.append)
        return ChunkResult(values, time.perf_counter() - started_at, sum(auxiliary_counts))
    except BaseException as error:
        return WorkerFailure.from_exception(error)


def call_function(key: str, pickled_argument: bytes) -> Any:
    """Call a function that is cached like a likelihood. Return None if this worker lacks it, or a `WorkerFailure`."""
    try:
        function: Any = _load_likelihood(key)
        return None if function is None else function(pickle.loads(pickled_argument))
    except BaseException as error:
        return WorkerFailure.from_exception(error)


def has_likelihood(key: str) -> bool:
    return key in _received_likelihoods


def store_likelihood(key: str, pickled_likelihood: bytes, delay_seconds: float = 0.0) -> None:
    """Cache a likelihood. `delay_seconds` keeps this worker busy, so that other workers take the queued copies."""
    _received_likelihoods.setdefault(key, pickled_likelihood)
    for old_key in list(_received_likelihoods)[:-MAX_CACHED_LIKELIHOODS]:
        _received_likelihoods.pop(old_key, None)
    time.sleep(delay_seconds)


def initialize_worker(key: str, payload: list[bytes], parent_pid: int) -> None:
    """Set up a process that mcbayes started. `payload` holds the pickled likelihood, and is emptied to free it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends SIGINT to every process; the parent handles it
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    store_likelihood(key, payload.pop())


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_SECONDS)
    os._exit(1)


def _load_likelihood(key: str) -> LikelihoodEvaluator | None:
    with _lock:
        likelihood = _received_likelihoods.get(key)
        if not isinstance(likelihood, bytes):
            return likelihood
        try:
            _received_likelihoods[key] = loaded = pickle.loads(likelihood)
        except Exception as error:
            error.add_note("A worker could not load log_likelihood. Every worker must be able to import what it uses.")
            raise
        return loaded
