"""Independent tasks on a pool, where a task that kills its worker does not stop the others."""

import contextlib
import functools
import queue
import uuid
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future
from dataclasses import dataclass
from typing import Any

import cloudpickle

from mcbayes.execution import worker
from mcbayes.execution.pools import ExecutorAdapter

POLL_SECONDS = 0.2  # heuristic: how often dead workers and new workers are noticed


@dataclass(frozen=True)
class Task:
    """The identifier of a task, and its pickled argument."""

    key: Hashable
    pickled_argument: bytes


class TaskRunner:
    """Applies one function to many arguments. The function is sent once to each worker.

    Args:
        function: Takes a task's argument, and returns a value that is true.
        adapter_type: The adapter for `workers`.
        workers: A process count or a pool.
        description: The user's arguments that `function` holds, for error messages.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        adapter_type: type[ExecutorAdapter],
        workers: Any,
        description: str = "f or priors",
    ) -> None:
        self._function = function
        self._description = description
        self._key = uuid.uuid4().hex
        self._open_pool = functools.partial(adapter_type, workers, self._key, functools.cache(self._pickle_function))
        self._pool: ExecutorAdapter | None = None

    def run_tasks(self, tasks: Iterable[Task]) -> Generator[tuple[Hashable, Any]]:
        """Yield each task's key with its result or its exception, as they finish. `tasks` is read lazily.

        A dead worker fails every task that the pool holds, so failed tasks are repeated one at a time at the end.
        """
        pending, failed_tasks = iter(tasks), []
        try:
            for task, result in self._generate_results(pending):
                if isinstance(result, BaseException):
                    failed_tasks.append(task)
                else:
                    yield task.key, result
            for failed_task in failed_tasks:
                for task, result in self._generate_results(iter([failed_task])):
                    yield task.key, result
        finally:
            self._close_pool()

    def _generate_results(self, pending: Iterator[Task]) -> Generator[tuple[Task, Any]]:
        running: dict[Future[Any], Task] = {}
        finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        try:
            while True:
                pool = self._pool = self._pool or self._open_pool()
                capacity = pool.tasks_per_worker * pool.get_worker_count()
                while len(running) < capacity and (task := next(pending, None)):
                    self._submit_task(pool, task, running, finished)
                if not running:
                    return
                try:
                    yield from self._collect_results(pool, running, finished)
                except RuntimeError as error:  # the pool is broken, or has lost an unknown task
                    outcomes = [(task, _read_result(future) or error) for future, task in running.items()]
                    pool.cancel_tasks(running)
                    running.clear()
                    self._close_pool()
                    yield from outcomes
        finally:
            if self._pool is not None:
                self._pool.cancel_tasks(running)

    def _collect_results(
        self, pool: ExecutorAdapter, running: dict[Future[Any], Task], finished: queue.SimpleQueue[Future[Any]]
    ) -> Generator[tuple[Task, Any]]:
        """Wait for one task, and yield its result. Raises RuntimeError if a worker's death affects every task."""
        if finished.empty():
            pool.poll_workers()
        with contextlib.suppress(queue.Empty):
            future = finished.get(timeout=POLL_SECONDS)
            if future not in running:
                return
            if isinstance(result := _read_result(future), BrokenExecutor):
                raise result
            task = running.pop(future)
            if result is None:
                self._submit_after_delivery(pool, task, running, finished)
            else:
                yield task, result

    def _submit_after_delivery(
        self, pool: ExecutorAdapter, task: Task, running: dict[Future[Any], Task], finished: queue.SimpleQueue[Any]
    ) -> None:
        try:
            pool.send_likelihood()
        finally:  # a broken pool must still account for this task
            self._submit_task(pool, task, running, finished)

    def _submit_task(
        self, pool: ExecutorAdapter, task: Task, running: dict[Future[Any], Task], finished: queue.SimpleQueue[Any]
    ) -> None:
        try:
            future = pool.submit_task(functools.partial(worker.call_function, self._key, task.pickled_argument))
        except BrokenExecutor as error:
            future = Future()
            future.set_exception(error)
        running[future] = task
        future.add_done_callback(finished.put)

    def _close_pool(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.close()

    def _pickle_function(self) -> bytes:
        try:
            return cloudpickle.dumps(self._function)
        except Exception as error:
            raise TypeError(
                f"{self._description} cannot be sent to workers: {error}. Create that object inside the function, "
                "or at the top level of a module that the function is imported from; or use workers=1."
            ) from error


def _read_result(future: Future[Any]) -> Any:
    """Return a task's result or exception; None if it is unfinished, or its worker lacked the function."""
    if not future.done():
        return None
    result = CancelledError() if future.cancelled() else future.exception() or future.result()
    return result.rebuild_exception() if isinstance(result, worker.WorkerFailure) else result
