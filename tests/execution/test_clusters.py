"""Real MPI and Dask, on loopback."""

import importlib.util
import os
import shutil
import sys

import numpy as np
import pytest

from mcbayes.execution import checkpoint_file, worker
from tests.execution.scripts import start_script
from tests.execution.staged_method import run_staged_method

MPI_SCRIPT = """
    import os, sys
    import numpy as np
    from mpi4py.futures import MPIPoolExecutor

    def likelihood(theta):
        if theta[0] == failing_value:
            os._exit(0) if failure_mode == "dies" else 1 / 0
        return -0.5 * (theta[0] ** 2 + (theta[1] - 1) ** 2)

    if __name__ == "__main__":
        from mcbayes.execution import checkpoint
        from tests.execution.staged_method import run_staged_method

        failing_value, failure_mode = float(sys.argv[1]), sys.argv[2]
        checkpoint.SAVE_INTERVAL_SECONDS, checkpoint.MAX_SAVE_TIME_FRACTION = 0.0, float("inf")
        with MPIPoolExecutor() as pool:
            np.save("rows", run_staged_method(likelihood, workers=pool, checkpoint="fit.ckpt"))
"""


@pytest.mark.skipif(not (shutil.which("mpiexec") and importlib.util.find_spec("mpi4py")), reason="needs MPI and mpi4py")
@pytest.mark.slow
def test_mpi_run_resumes_after_a_worker_exception_and_a_worker_death(tmp_path, path, expected_rows):
    def launch_script(failing_value, failure_mode):
        launcher = ("mpiexec", "-n", "3", sys.executable, "-m", "mpi4py.futures")
        with start_script(tmp_path, MPI_SCRIPT, failing_value, failure_mode, launcher=launcher) as process:
            return process.wait(180)

    assert launch_script(expected_rows[100, 0], "raises") != 0
    assert "ZeroDivisionError" in (tmp_path / "log").read_text()
    assert checkpoint_file.read_record(path).status.call_count >= 87
    assert launch_script(expected_rows[200, 0], "dies") != 0
    assert checkpoint_file.read_record(path).state_call_count == 174
    assert launch_script("nan", "works") == 0, (tmp_path / "log").read_text()
    assert np.array_equal(np.load(tmp_path / "rows.npy"), expected_rows)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    import dask

    # Even with no dashboard the scheduler serves its status, by default on a fixed port.
    cluster_options = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}, "silence_logs": 50}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **cluster_options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_dask_matches_serial_and_receives_the_likelihood_once_per_worker(client, expected_rows, monkeypatch):
    recipients, run = [], client.run

    def record_recipients(function, *arguments, **options):
        recipients.extend(options["workers"] if function is worker.store_likelihood else [])
        return run(function, *arguments, **options)

    monkeypatch.setattr(client, "run", record_recipients)
    assert np.array_equal(
        run_staged_method(lambda t: -0.5 * (t[0] ** 2 + (t[1] - 1) ** 2), workers=client), expected_rows
    )
    assert sorted(recipients) == sorted(client.nthreads())


@pytest.mark.parametrize(("fault", "error"), [(lambda: 1 / 0, "ZeroDivision"), (lambda: os._exit(1), "KilledWorker")])
def test_dask_worker_failure_raises_and_the_checkpoint_resumes(client, path, expected_rows, fault, error):
    def likelihood(failing_value):
        return lambda t: fault() if t[0] == failing_value else -0.5 * (t[0] ** 2 + (t[1] - 1) ** 2)

    with pytest.raises(Exception) as raised:
        run_staged_method(likelihood(expected_rows[200, 0]), workers=client, checkpoint=path)
    assert error in raised.typename
    assert checkpoint_file.read_record(path).status.call_count >= 174
    client.wait_for_workers(2)
    assert np.array_equal(run_staged_method(likelihood(None), workers=client, checkpoint=path), expected_rows)
