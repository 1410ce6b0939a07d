"""The private attributes of the standard library's pools keep the meaning that `pool_attributes` assumes."""

import multiprocessing.pool
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import loky
import pytest

from mcbayes.execution.pool_attributes import get_worker_processes, has_task_limit, read_worker_count

WORKER_COUNT = (os.cpu_count() or 1) + 1  # differs from the fallback


@pytest.mark.parametrize("pool_type", [ThreadPoolExecutor, ProcessPoolExecutor, loky.ProcessPoolExecutor, ThreadPool])
def test_worker_count_is_read_from_the_pool(pool_type):
    with pool_type(WORKER_COUNT) as pool:
        assert read_worker_count(pool) == WORKER_COUNT


def test_worker_count_defaults_to_the_cpu_count():
    assert read_worker_count(object()) == os.cpu_count()


@pytest.mark.parametrize("task_limit", [None, 5])
def test_multiprocessing_pool_exposes_its_workers_and_task_limit(task_limit):
    pool = ThreadPool.__new__(ThreadPool)
    multiprocessing.pool.Pool.__init__(pool, 2, maxtasksperchild=task_limit)  # threads, with a process pool's options
    with pool:
        assert [process.exitcode for process in get_worker_processes(pool)] == [None, None]
        assert has_task_limit(pool) == (task_limit is not None)
