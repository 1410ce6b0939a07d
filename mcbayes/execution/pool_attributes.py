"""The only reader of private attributes of the standard library's pools. A contract test covers each."""

import multiprocessing.pool
import os
from multiprocessing.process import BaseProcess
from typing import Any

# No standard attribute gives a pool's size. These are those of mpi4py, concurrent.futures, multiprocessing, schwimmbad.
WORKER_COUNT_ATTRIBUTES = ("num_workers", "_max_workers", "_processes", "size")


def read_worker_count(pool: Any) -> int:
    """Return the number of workers in `pool`, or the number of CPUs if it does not say."""
    counts = (getattr(pool, name, None) for name in WORKER_COUNT_ATTRIBUTES)
    return next((count for count in counts if isinstance(count, int) and count > 0), os.cpu_count() or 1)


def get_worker_processes(pool: multiprocessing.pool.Pool) -> list[BaseProcess]:
    """Return the current workers of `pool`."""
    return list(vars(pool)["_pool"])


def has_task_limit(pool: multiprocessing.pool.Pool) -> bool:
    """Return whether `pool` was created with `maxtasksperchild`, so that its workers exit normally."""
    return vars(pool)["_maxtasksperchild"] is not None
