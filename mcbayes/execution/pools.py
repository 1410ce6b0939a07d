"""One interface to every kind of `workers`: local processes, executors, multiprocessing pools and Dask."""

import functools
import multiprocessing.pool
import numbers
import operator
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from mcbayes.execution import worker
from mcbayes.execution.pool_attributes import get_worker_processes, has_task_limit, read_worker_count

MAX_PROCESS_COUNT = 1024  # a larger `workers` is taken to be a mistake
DELIVERY_DELAY_SECONDS = 0.2  # heuristic: long enough for idle workers to take the other copies of a likelihood
BLAS_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class ExecutorAdapter:
    """A `concurrent.futures` executor, including mpi4py's. It belongs to the caller, and is left open.

    Args:
        pool: The executor.
        key: Identifies the likelihood in the workers' caches.
        pickle_likelihood: Returns the pickled likelihood.
    """

    tasks_per_worker = 2  # so that a worker's next task is already queued

    def __init__(self, pool: Any, key: str, pickle_likelihood: Callable[[], bytes]) -> None:
        self._pool = pool
        self._key = key
        self._pickle_likelihood = pickle_likelihood
        self._deliveries: list[Future[Any]] = []

    def get_worker_count(self) -> int:
        return read_worker_count(self._pool)

    def submit_task(self, task: Callable[[], Any]) -> Future[Any]:
        return self._pool.submit(task)

    def send_likelihood(self) -> None:
        """Respond to a worker that lacks the likelihood: send a copy per worker the first time, and later one."""
        if not all(delivery.done() for delivery in self._deliveries):
            return
        for delivery in self._deliveries:
            delivery.result()
        task = functools.partial(worker.store_likelihood, self._key, self._pickle_likelihood(), DELIVERY_DELAY_SECONDS)
        copy_count = 1 if self._deliveries else self.get_worker_count()
        self._deliveries = [self.submit_task(task) for _ in range(copy_count)]

    def poll_workers(self) -> None:
        """Do any work that the pool needs before each wait for results."""

    def cancel_tasks(self, futures: Iterable[Future[Any]]) -> None:
        for future in futures:
            future.cancel()

    def close(self) -> None:
        """Release the resources that the adapter owns."""


class LocalProcessAdapter(ExecutorAdapter):
    """Processes that mcbayes starts. loky does not run the main script in them, so it needs no `__main__` guard."""

    def __init__(self, process_count: int, key: str, pickle_likelihood: Callable[[], bytes]) -> None:
        import loky

        environment = dict.fromkeys(BLAS_THREAD_VARIABLES, "1")
        environment["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", "1")
        executor = loky.ProcessPoolExecutor(
            int(process_count),
            initializer=worker.initialize_worker,
            initargs=(key, [pickle_likelihood()], os.getpid()),
            env=environment,
        )
        super().__init__(executor, key, pickle_likelihood)
        self._has_running_tasks = False

    def cancel_tasks(self, futures: Iterable[Future[Any]]) -> None:
        # Cancelling cannot stop a call, and loky fails on a cancelled future when it kills its workers.
        self._has_running_tasks |= any(not future.done() for future in futures)

    def close(self) -> None:
        self._pool.shutdown(kill_workers=self._has_running_tasks)  # idle workers exit normally and flush their output


class MultiprocessingAdapter(ExecutorAdapter):
    """A `multiprocessing.Pool`, which replaces a dead worker silently and never completes its task."""

    def __init__(self, pool: Any, key: str, pickle_likelihood: Callable[[], bytes]) -> None:
        super().__init__(pool, key, pickle_likelihood)
        self._processes = {process for process in get_worker_processes(pool) if process.exitcode is None}

    def submit_task(self, task: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        self._pool.apply_async(task, callback=future.set_result, error_callback=future.set_exception)
        return future

    def poll_workers(self) -> None:
        self._processes.update(get_worker_processes(self._pool))
        for process in [process for process in self._processes if process.exitcode is not None]:
            if process.exitcode != 0 or not has_task_limit(self._pool):
                raise RuntimeError(
                    f"A worker died, with exit code {process.exitcode}, while evaluating log_likelihood. If it never "
                    "started, put the script's work under `if __name__ == '__main__':`."
                )
            self._processes.remove(process)


class MapAdapter(ExecutorAdapter):
    """Any object with a `map` method, as emcee accepts. Tasks are queued, and then run by one `map` call."""

    tasks_per_worker = 1  # `map` blocks, so max_seconds and signals wait for every queued task

    def __init__(self, pool: Any, key: str, pickle_likelihood: Callable[[], bytes]) -> None:
        super().__init__(pool, key, pickle_likelihood)
        self._queued_tasks: dict[Future[Any], Callable[[], Any]] = {}

    def submit_task(self, task: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self._queued_tasks[future] = task
        return future

    def poll_workers(self) -> None:
        tasks, self._queued_tasks = self._queued_tasks, {}
        if tasks:
            for future, result in zip(tasks, self._pool.map(operator.call, list(tasks.values())), strict=True):
                future.set_result(result)


class DaskAdapter(ExecutorAdapter):
    """A Dask client. Its workers can join or leave, and can be addressed individually."""

    def __init__(self, client: Any, key: str, pickle_likelihood: Callable[[], bytes]) -> None:
        super().__init__(client.get_executor(pure=False), key, pickle_likelihood)
        self._client = client

    def get_worker_count(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def send_likelihood(self) -> None:
        replies = self._client.run(worker.has_likelihood, self._key)
        if addresses := [address for address, has_likelihood in replies.items() if not has_likelihood]:
            self._client.run(worker.store_likelihood, self._key, self._pickle_likelihood(), workers=addresses)


def select_pool_adapter(workers: Any) -> type[ExecutorAdapter] | None:
    """Return the adapter class for `workers`, or None for evaluation in this process.

    Raises:
        TypeError: `workers` is neither an integer nor a pool.
        ValueError: `workers` is an integer outside 1 to `MAX_PROCESS_COUNT`.
    """
    if isinstance(workers, numbers.Integral) and not isinstance(workers, bool):
        if not 1 <= int(workers) <= MAX_PROCESS_COUNT:
            raise ValueError(
                f"workers must be from 1 to {MAX_PROCESS_COUNT}, not {workers}. For every core, pass os.cpu_count()."
            )
        return None if workers == 1 else LocalProcessAdapter
    if not isinstance(workers, type):
        if hasattr(workers, "get_executor"):
            return DaskAdapter
        if isinstance(workers, multiprocessing.pool.Pool):
            return MultiprocessingAdapter
        if hasattr(workers, "submit"):
            return ExecutorAdapter
        if hasattr(workers, "map"):
            return MapAdapter
    raise TypeError(f"workers must be a number of processes, a pool, an executor or a Dask Client, not {workers!r}.")
