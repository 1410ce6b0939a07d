"""The call log, which keeps every finished call of a run through a kill."""

import shutil

import numpy as np
import pytest

import mcbayes as mb
from mcbayes.execution import call_log, checkpoint
from mcbayes.execution.checkpoint_file import get_sidecar_path
from mcbayes.execution.run_context import RunContext
from tests.execution.staged_method import BOUNDS, TOTAL_CALL_COUNT, CountingLikelihood, evaluate_gaussian, run_stages


@pytest.fixture(autouse=True)
def disable_periodic_saves(monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 3600)


def run_logged(path, action_call_index=None, action=None):
    """Return the rows and the number of calls. Both it and `action_call_index` exclude the verification calls."""
    likelihood = CountingLikelihood()
    model = mb.Model(BOUNDS, likelihood)
    with RunContext(model, seed=1, checkpoint=path) as context:
        likelihood.call_count, likelihood.action_call_index, likelihood.action = 0, action_call_index, action
        context.evaluator.preserve_every_call()
        return run_stages(model, context), likelihood.call_count


def copy_after_calls(path, call_count):
    """Return a copy of the checkpoint as a kill after `call_count` further calls would leave it."""
    directory = path.parent / "killed"
    run_logged(path, call_count + 1, lambda: shutil.copytree(path.parent, directory))
    return directory / path.name


@pytest.mark.parametrize("call_counts", [[1], [30], [100], [45, 20, 3], [5, 0, 200]])
def test_repeated_kills_lose_no_finished_call(path, expected_rows, call_counts):
    for call_count in call_counts:
        path = copy_after_calls(path, call_count)
    rows, call_count = run_logged(path)
    assert np.array_equal(rows, expected_rows)
    assert call_count == TOTAL_CALL_COUNT - sum(call_counts)
    assert not get_sidecar_path(path, "log").exists()


def test_log_completes_a_batch_that_was_saved_in_part(path, expected_rows):
    def raise_error():
        raise ArithmeticError

    with pytest.raises(ArithmeticError):
        run_logged(path, 11, raise_error)
    rows, call_count = run_logged(copy_after_calls(path, 5))
    assert np.array_equal(rows, expected_rows)
    assert call_count == TOTAL_CALL_COUNT - 15


def test_damaged_entries_are_evaluated_again(path, expected_rows):
    path = copy_after_calls(path, 40)
    log_path = get_sidecar_path(path, "log")
    log_path.write_bytes(log_path.read_bytes().replace(b'"values": [[-', b'"values": [[+', 1)[:-9])
    rows, call_count = run_logged(path)
    assert np.array_equal(rows, expected_rows)
    assert call_count == TOTAL_CALL_COUNT - 38


def test_log_of_another_model_is_refused(path):
    path, model = copy_after_calls(path, 3), mb.Model(BOUNDS, lambda theta: 2 * evaluate_gaussian(theta))
    with pytest.raises(ValueError, match="belongs to another fit"), RunContext(model, seed=1, checkpoint=path):
        pass
    assert run_logged(path)[1] == TOTAL_CALL_COUNT - 3


def test_log_of_another_checkpoint_is_ignored(path):
    logged_path = copy_after_calls(path, 40)
    other_path = copy_after_calls(path.parent / "other" / path.name, 0)
    shutil.copy(get_sidecar_path(logged_path, "log"), get_sidecar_path(other_path, "log"))
    assert run_logged(other_path)[1] == TOTAL_CALL_COUNT


def test_failed_append_warns_and_the_run_continues(path, expected_rows, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(call_log, "append_entry", raise_disk_full)
    with pytest.warns(RuntimeWarning, match="could not be saved"):
        assert np.array_equal(run_logged(path)[0], expected_rows)
