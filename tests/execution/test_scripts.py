"""Whole scripts under real signals: exit statuses, orphaned processes and the saved checkpoint."""

import json
import os
import signal

import numpy as np
import pytest

from mcbayes.execution import checkpoint_file
from tests.execution.scripts import start_script, wait_until
from tests.execution.staged_method import run_staged_method

# No main guard, and a lambda. The run has no end, and saves as often as it can.
UNBOUNDED_RUN_SCRIPT = """
    import multiprocessing, sys
    from concurrent.futures import ProcessPoolExecutor
    from mcbayes.execution import checkpoint
    from tests.execution.staged_method import run_staged_method

    checkpoint.SAVE_INTERVAL_SECONDS, checkpoint.MAX_SAVE_TIME_FRACTION = 0.0, float("inf")
    workers = 2 if sys.argv[1] == "local" else ProcessPoolExecutor(2, multiprocessing.get_context("fork"))
    likelihood = lambda t: -0.5 * (t[0] ** 2 + (t[1] - 1) ** 2)
    run_staged_method(likelihood, workers=workers, checkpoint="fit.ckpt", stages=10**9)
"""


def wait_for_saved_calls(path, process):
    """Every state that another process sees must be consistent, and no earlier than the last."""
    call_counts = [0]

    def has_enough_calls():
        assert process.poll() is None, (path.parent / "log").read_text()
        if path.exists():
            record = checkpoint_file.read_record(path)
            journal = 0 if record.journal is None else record.journal.rows.is_evaluated.sum()
            assert record.status.call_count == record.state_call_count + journal >= call_counts[-1]
            call_counts.append(record.status.call_count)
        return call_counts[-1] > 200

    wait_until(has_enough_calls)


def assert_resumes(path):
    stages = checkpoint_file.read_record(path).state_call_count // 87 + 2
    assert np.array_equal(run_staged_method(checkpoint=path, stages=stages), run_staged_method(stages=stages))


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 143), pytest.param(signal.SIGINT, -signal.SIGINT, marks=pytest.mark.slow)]
)
def test_signal_to_the_process_group_saves_and_exits(tmp_path, path, number, status):
    with start_script(tmp_path, UNBOUNDED_RUN_SCRIPT, "local") as process:
        wait_for_saved_calls(path, process)
        with pytest.raises(ValueError, match="in use by another run"):
            run_staged_method(checkpoint=path)
        os.killpg(process.pid, number)
        assert process.wait(120) == status
    assert "interrupted" in checkpoint_file.read_record(path).outcome
    assert_resumes(path)


def test_local_workers_exit_with_a_killed_parent(tmp_path, path):
    psutil = pytest.importorskip("psutil")

    def is_alive(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    with start_script(tmp_path, UNBOUNDED_RUN_SCRIPT, "local") as process:
        wait_for_saved_calls(path, process)
        children = psutil.Process(process.pid).children()
        assert len(children) >= 2
        process.kill()
        wait_until(lambda: not any(map(is_alive, children)))
    assert_resumes(path)


def test_orphaned_forked_workers_do_not_hold_the_lock(tmp_path, path):
    with start_script(tmp_path, UNBOUNDED_RUN_SCRIPT, "forked") as process:
        wait_for_saved_calls(path, process)
        process.kill()
        process.wait()
        assert_resumes(path)


def test_kill_during_a_write_keeps_the_last_save(tmp_path, path):
    text = """
        import signal
        from mcbayes.execution import checkpoint, checkpoint_file
        from tests.execution.staged_method import CountingLikelihood, run_staged_method

        def kill_during_write(file, encoded):
            file.write(b"PK half a file")
            file.flush()
            signal.raise_signal(signal.SIGKILL)

        checkpoint.SAVE_INTERVAL_SECONDS, checkpoint.MAX_SAVE_TIME_FRACTION = 0.0, float("inf")
        likelihood = CountingLikelihood(200, lambda: setattr(checkpoint_file, "_write_archive", kill_during_write))
        run_staged_method(likelihood, checkpoint="fit.ckpt")
    """
    with start_script(tmp_path, text) as process:
        assert process.wait(120) == -signal.SIGKILL
    assert checkpoint_file.read_record(path).status.call_count >= 174
    assert_resumes(path)
    assert not checkpoint_file.get_sidecar_path(path, "draft").exists()


@pytest.mark.slow
def test_fifty_kills_each_cost_at_most_one_save_interval(tmp_path):
    with start_script(tmp_path, "from tests.execution.random_kills import main; main()") as process:
        assert process.wait(1200) == 0, (tmp_path / "log").read_text()
    report = json.loads((tmp_path / "report.json").read_text())
    assert len(report["lost"]) == 50
    assert 0 < max(report["lost"]) <= report["allowed"]
    assert report["identical"]
    assert all(report["identical"])
