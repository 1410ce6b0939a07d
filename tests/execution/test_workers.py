"""Local processes, executors and pools: the same rows as serial evaluation, and propagated errors."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import mcbayes as mb
from mcbayes.exceptions import RunStoppedError
from mcbayes.execution import checkpoint_file, worker
from mcbayes.execution.run_context import RunContext
from tests.execution.staged_method import BOUNDS, CountingLikelihood, evaluate_gaussian, run_staged_method

SPAWN = multiprocessing.get_context("spawn")
POINTS = np.random.default_rng(0).uniform(-5, 5, (200, 2))


class MapOnlyPool:
    """The minimal pool interface of emcee."""

    def __init__(self, pool):
        self.map = pool.map


@pytest.fixture(scope="module")
def pools():
    with SPAWN.Pool(2) as pool, ProcessPoolExecutor(2, SPAWN) as executor, ThreadPoolExecutor(3) as threads:
        yield {"local": 2, "pool": pool, "executor": executor, "threads": threads, "map": MapOnlyPool(pool)}


@pytest.fixture(params=["local", "pool", "executor", "threads", "map"])
def workers(request, pools):
    return pools[request.param]


def test_batch_dependent_closure_matches_serial_evaluation(workers):
    matrix = np.random.default_rng(0).normal(size=(2, 300))
    model = mb.Model(BOUNDS, lambda p: -np.sum((p @ matrix) ** 2, axis=1) + 1e-9 * len(p), vectorized=True)
    assert np.array_equal(run_staged_method(model, workers=workers), run_staged_method(model))


@given(threads=st.integers(1, 9), sizes=st.lists(st.integers(0, 200), min_size=1, max_size=3), kind=st.integers(0, 2))
def test_rows_do_not_depend_on_the_number_of_workers(threads, sizes, kind):
    x = np.linspace(1, 2, 37)
    model = [
        mb.Model(BOUNDS, lambda a, b: (a * b, a), blobs=["copy"]),
        mb.Model(BOUNDS, lambda a, b: a + 1e-9 * b.sum(), vectorized=True),
        mb.Model(BOUNDS, mb.likelihoods.Normal(x, lambda a, b: np.sin(b * x) * x**a, cov=np.eye(37) + 0.3)),
    ][kind]
    with ThreadPoolExecutor(threads) as pool:
        assert np.array_equal(
            run_staged_method(model, workers=pool, stages=2, sizes=sizes),
            run_staged_method(model, stages=2, sizes=sizes),
        )


@pytest.mark.parametrize("vectorized", [False, True])
def test_batch_is_divided_between_workers(vectorized):
    barrier = threading.Barrier(2, timeout=60)
    with ThreadPoolExecutor(2) as pool:
        model = mb.Model(BOUNDS, lambda a, b: 0 * a + barrier.wait(), vectorized=vectorized)
        rows = run_staged_method(model, workers=pool, stages=1, sizes=(64 if vectorized else 2,))
    assert set(rows[:, 2]) == {0, 1}


def test_worker_exception_propagates_and_the_checkpoint_resumes(workers, path, expected_rows):
    class SolverError(Exception):
        pass

    failing_value = expected_rows[200, 0]

    def raise_at_one_point(theta):
        if theta[0] == failing_value:
            raise SolverError("no root")
        return -0.5 * (theta[0] ** 2 + (theta[1] - 1) ** 2)

    with pytest.raises(SolverError, match=r"(?s)no root.* at a=") as raised:
        run_staged_method(raise_at_one_point, workers=workers, checkpoint=path)
    assert "in raise_at_one_point" in str(raised.value.__cause__)
    assert checkpoint_file.read_record(path).status.call_count >= 174
    assert np.array_equal(run_staged_method(checkpoint=path), expected_rows)


def test_unpicklable_exception_or_exit_becomes_a_runtime_error(pools):
    class UnpicklableError(Exception):
        def __init__(self, code, reason):
            super().__init__(f"code {code}: {reason}")

    def raise_unpicklable(theta):
        raise UnpicklableError(7, "stiff")

    with pytest.raises(RuntimeError, match="code 7: stiff"):
        run_staged_method(raise_unpicklable, workers=pools["pool"])
    with pytest.raises(RuntimeError, match="SystemExit"):
        run_staged_method(lambda theta: sys.exit(0), workers=pools["pool"])


@pytest.mark.parametrize(
    "start", [lambda: contextlib.nullcontext(2), lambda: SPAWN.Pool(1), lambda: ProcessPoolExecutor(1, SPAWN)]
)
def test_worker_death_raises_and_the_checkpoint_resumes(start, path, expected_rows):
    failing_value = expected_rows[200, 0]
    with start() as workers, pytest.raises((BrokenExecutor, RuntimeError), match=r"died|terminated"):
        run_staged_method(
            lambda a, b: os._exit(0) if a == failing_value else -0.5 * (a**2 + (b - 1) ** 2),
            workers=workers,
            checkpoint=path,
        )
    assert checkpoint_file.read_record(path).status.call_count >= 174
    assert np.array_equal(
        run_staged_method(lambda a, b: -0.5 * (a**2 + (b - 1) ** 2), checkpoint=path)[:174], expected_rows[:174]
    )


def test_unpicklable_likelihood_raises_with_a_remedy(pools):
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"cannot be sent to workers.*workers=1"):
        run_staged_method(lambda theta: float(lock.locked()), workers=2)
    assert len(run_staged_method(lambda theta: float(lock.locked()), workers=pools["threads"]))


def test_unloadable_likelihood_raises_with_a_remedy(pools):
    class Unloadable:
        def __reduce__(self):
            return __import__, ("a_module_that_only_the_login_node_has",)

    unloadable = Unloadable()
    with pytest.raises(ModuleNotFoundError, match="Every worker must be able to import"):
        run_staged_method(lambda theta: float(unloadable is None), workers=pools["executor"])


def test_large_data_are_pickled_once_and_loaded_once_per_worker(tmp_path):
    log, pickled = tmp_path / "loads", []

    def record_load(data):
        with log.open("a") as file:
            print(os.getpid(), file=file)
        return data

    class LargeData:
        def __reduce__(self):
            pickled.append(True)
            return record_load, (np.ones(100_000_000 // 8),)

    def likelihood(theta, data):
        from threadpoolctl import threadpool_info

        return data[-1], max(library["num_threads"] for library in threadpool_info()), os.getpid()

    environment = dict(os.environ)
    with threadpool_limits(2):
        rows = run_staged_method(
            mb.Model(BOUNDS, likelihood, args=(LargeData(),), blobs=["threads", "pid"]), workers=2, sizes=(5, 5)
        )
    assert len(pickled) == 1
    assert sorted(map(int, log.read_text().split())) == sorted(set(rows[:, 4]))
    assert set(rows[:, 3]) == {1}
    assert dict(os.environ) == environment


def test_user_pool_receives_the_likelihood_once_per_worker_with_one_blas_thread(pools, monkeypatch):
    executor, submit, sent = pools["executor"], pools["executor"].submit, []
    raise_blas_limit = "import numpy, threadpoolctl, time; threadpoolctl.threadpool_limits(2); time.sleep(0.3)"
    list(executor.map(exec, [raise_blas_limit] * 2))
    monkeypatch.setattr(executor, "submit", lambda task: sent.append(task.func) or submit(task))

    def likelihood(theta):
        from threadpoolctl import threadpool_info

        return max(library["num_threads"] for library in threadpool_info())

    assert set(run_staged_method(likelihood, workers=executor, sizes=(5, 5))[:, 2]) == {1}
    assert (
        2 <= sent.count(worker.store_likelihood) <= 4 < sent.count(worker.evaluate_chunk)
    )  # a stalled worker may need another try


def test_timeout_and_sigint_do_not_wait_for_a_slow_call():
    model = mb.Model(BOUNDS, lambda theta: time.sleep(3600))
    with pytest.raises(RunStoppedError, match="max_seconds"):
        run_staged_method(model, workers=2, max_seconds=0.3)
    release = threading.Event()
    blocking_likelihood = CountingLikelihood(1, lambda: (os.kill(os.getpid(), signal.SIGINT), release.wait()))
    with ThreadPoolExecutor(1) as thread:
        with pytest.raises(RunStoppedError, match="interrupted"):
            run_staged_method(blocking_likelihood, workers=thread)
        release.set()
    assert blocking_likelihood.call_count == 1


def test_chunks_finished_out_of_order_are_saved(path):
    release, calls = threading.Event(), []

    def likelihood(theta):
        calls.append(theta[0])
        if theta[0] == POINTS[0, 0]:
            release.wait()
        if theta[0] == POINTS[-1, 0] and not release.is_set():
            raise ZeroDivisionError
        return evaluate_gaussian(theta)

    model = mb.Model(BOUNDS, likelihood)
    with ThreadPoolExecutor(2) as pool:
        with pytest.raises(ZeroDivisionError), RunContext(model, workers=pool, checkpoint=path) as context:
            context.evaluator.evaluate_likelihood(POINTS)
        release.set()
    done = checkpoint_file.read_record(path).journal.rows.is_evaluated
    assert done.any()
    assert not done[0]
    with RunContext(model, checkpoint=path) as context:
        calls.clear()
        assert np.allclose(context.evaluator.evaluate_likelihood(POINTS)[:, 0], evaluate_gaussian(POINTS.T), rtol=1e-15)
    assert calls == list(POINTS[~done, 0])


def test_values_received_after_sigint_are_not_saved(path, expected_rows):
    def catch_all_exceptions(theta):
        if theta[0] != expected_rows[100, 0]:
            return evaluate_gaussian(theta)
        os.kill(os.getpid(), signal.SIGINT)
        return -np.inf  # as a bare `except:` would, in a worker that the terminal also signalled

    with ThreadPoolExecutor(2) as pool, pytest.raises(KeyboardInterrupt):
        run_staged_method(catch_all_exceptions, workers=pool, checkpoint=path)
    assert np.array_equal(run_staged_method(checkpoint=path), expected_rows)


def test_worker_output_is_flushed(capfd, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    rows = run_staged_method(lambda theta: print(end="x") or 0.0, workers=2, stages=1)
    assert capfd.readouterr().out == "x" * len(rows)
