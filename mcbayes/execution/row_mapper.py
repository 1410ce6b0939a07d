"""Evaluation of a derived quantity on any kind of `workers`."""

import contextlib
import pickle
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from mcbayes.execution.pools import select_pool_adapter
from mcbayes.execution.task_runner import Task, TaskRunner
from mcbayes.numerics.arrays import Array

# These constants are heuristics.
MAX_CHUNK_COUNT = 256  # occupies a small cluster, and costs about 0.2 s of communication
MIN_PARALLEL_SECONDS = 2.0  # a shorter job does not repay starting the workers
TIMED_ROW_COUNT = 8


def map_rows(workers: Any, function: Callable[[Array], Array], table: Array) -> Array:
    """Return `function(table)`, evaluated in chunks of rows on `workers`.

    Raises:
        TypeError: `function` cannot be pickled.
    """
    adapter_type = select_pool_adapter(workers)
    if adapter_type is None:
        return function(table)
    chunks = np.array_split(table, min(len(table), MAX_CHUNK_COUNT))
    tasks = (Task(index, pickle.dumps(rows)) for index, rows in enumerate(chunks))
    results = {}
    with contextlib.closing(TaskRunner(function, adapter_type, workers, "derived").run_tasks(tasks)) as finished:
        for index, result in finished:
            if isinstance(result, BaseException):
                raise result
            results[index] = result
    return np.concatenate([results[index] for index in range(len(chunks))])


def map_rows_if_slow(workers: Any, function: Callable[[Array], Array], table: Array) -> Array:
    """Return `function(table)`, from `workers` only if it is slow and they can evaluate it."""
    if select_pool_adapter(workers) is None or len(table) <= TIMED_ROW_COUNT:
        return function(table)
    started_at = time.perf_counter()
    first_values = function(table[:TIMED_ROW_COUNT])
    predicted_seconds = (time.perf_counter() - started_at) * len(table) / TIMED_ROW_COUNT
    rows = table[TIMED_ROW_COUNT:]
    if predicted_seconds > MIN_PARALLEL_SECONDS:
        with contextlib.suppress(Exception):  # a failure of the pool must not discard a finished run
            return np.concatenate([first_values, map_rows(workers, function, rows)])
    return np.concatenate([first_values, function(rows)])
