"""Saving and resuming: every way of stopping ends with the rows of an uninterrupted run."""

import errno
import json
import os
import signal
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import stats

import mcbayes as mb
from mcbayes.exceptions import RunStoppedError
from mcbayes.execution import checkpoint, checkpoint_file
from mcbayes.execution.run_context import RunContext
from tests.execution.staged_method import (
    BOUNDS,
    STATE_CODEC,
    TOTAL_CALL_COUNT,
    CountingLikelihood,
    StagedState,
    evaluate_gaussian,
    run_staged_method,
)


def raise_error():
    raise ZeroDivisionError("the user's own")


def run_until_budget(path, model=evaluate_gaussian, calls=150, **options):
    with pytest.raises(RunStoppedError):
        run_staged_method(model, checkpoint=path, max_calls=calls, **options)


def count_resumption_calls(path, expected_rows):
    """Resume the run, and return its call count without the verification calls."""
    likelihood, sample_count = CountingLikelihood(), len(checkpoint_file.read_record(path).evaluation_samples)
    assert np.array_equal(run_staged_method(likelihood, checkpoint=path), expected_rows)
    return likelihood.call_count - sample_count


@given(st.lists(st.integers(1, TOTAL_CALL_COUNT - 1), min_size=1, max_size=3).map(sorted))
def test_resumption_after_any_budget_repeats_no_call(expected_rows, budgets):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "fit")
        for budget in budgets:
            run_until_budget(path, calls=budget)
        stored_call_count = checkpoint_file.read_record(path).status.call_count
        assert budgets[-1] - 50 < stored_call_count <= budgets[-1]
        assert count_resumption_calls(path, expected_rows) == TOTAL_CALL_COUNT - stored_call_count


@pytest.mark.parametrize("action_call_index", [1, 20, 140, TOTAL_CALL_COUNT])
@pytest.mark.parametrize(
    ("action", "error"),
    [
        (raise_error, ZeroDivisionError),
        (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt),
        (lambda: signal.raise_signal(signal.SIGTERM), SystemExit),
    ],
)
def test_error_or_signal_saves_the_run(path, expected_rows, action_call_index, action, error):
    with pytest.raises(error) as raised:
        run_staged_method(CountingLikelihood(action_call_index, action), checkpoint=path)
    assert raised.value.code == 143 if error is SystemExit else "the same call resumes" in raised.value.__notes__[-1]
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert count_resumption_calls(path, expected_rows) <= TOTAL_CALL_COUNT - action_call_index + 50


def test_sigterm_after_the_last_batch_exits(path):
    with pytest.raises(SystemExit, match="143"), RunContext(mb.Model(BOUNDS, evaluate_gaussian), checkpoint=path):
        signal.raise_signal(signal.SIGTERM)


def test_value_from_a_bare_except_is_not_saved(path, expected_rows):
    counting_likelihood = CountingLikelihood(40, lambda: signal.raise_signal(signal.SIGINT))

    def catch_all_exceptions(theta):
        try:
            return counting_likelihood(theta)
        except BaseException:
            return -np.inf

    with pytest.raises(KeyboardInterrupt):
        run_staged_method(catch_all_exceptions, checkpoint=path)
    assert np.array_equal(run_staged_method(checkpoint=path), expected_rows)


def test_saves_happen_within_a_batch_of_slow_calls(path, save_every_chunk):
    saved = []

    def slow(theta):
        saved.append(checkpoint_file.read_record(path).status.call_count)
        time.sleep(0.1)
        return evaluate_gaussian(theta)

    run_staged_method(slow, checkpoint=path, stages=1, sizes=(4,))
    assert saved == [0, 1, 2, 3]


def test_save_interval_is_measured_in_time(path, monkeypatch):
    outcomes = []
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 3600)
    monkeypatch.setattr(checkpoint_file, "write_record", lambda _, record: outcomes.append(record.outcome))
    run_staged_method(checkpoint=path, stages=20)
    assert outcomes == [None, "finished"]


def test_vectorized_chunks_are_identical_after_resuming_within_a_batch(path):
    def model(action=None):
        counting_likelihood = CountingLikelihood(3, action) if action else CountingLikelihood()
        return mb.Model(BOUNDS, lambda points: counting_likelihood(points.T) + 1e-12 * len(points), vectorized=True)

    with pytest.raises(ZeroDivisionError):
        run_staged_method(model(raise_error), checkpoint=path, sizes=(301,))
    assert 0 < checkpoint_file.read_record(path).status.call_count < 301
    assert np.array_equal(
        run_staged_method(model(), checkpoint=path, sizes=(301,)), run_staged_method(model(), sizes=(301,))
    )


def test_finished_checkpoint_is_unmodified_until_extended(path, expected_rows):
    run_staged_method(checkpoint=path)
    before = path.read_bytes()
    assert count_resumption_calls(path, expected_rows) == 0
    assert path.read_bytes() == before
    assert np.array_equal(run_staged_method(checkpoint=path, stages=6), run_staged_method(stages=6))


def test_smaller_budget_keeps_the_journal(path, expected_rows):
    run_until_budget(path, calls=300)
    stored_call_count = checkpoint_file.read_record(path).status.call_count
    run_until_budget(path, calls=10)
    assert count_resumption_calls(path, expected_rows) == TOTAL_CALL_COUNT - stored_call_count


def test_stored_seed_is_the_default(path):
    run_until_budget(path, seed=None)
    assert np.array_equal(
        run_staged_method(checkpoint=path, seed=None), run_staged_method(seed=checkpoint_file.read_record(path).seed)
    )


def test_mismatched_journal_is_not_used(path):
    run_until_budget(path, calls=80)
    assert np.array_equal(run_staged_method(checkpoint=path, sizes=(30, 7, 51)), run_staged_method(sizes=(30, 7, 51)))
    path.unlink()
    run_until_budget(path, calls=80)
    assert np.array_equal(run_staged_method(checkpoint=path, sizes=(31, 7)), run_staged_method(sizes=(31, 7)))


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        (
            {"log_likelihood": lambda theta: evaluate_gaussian(theta - [0, 0.01])},
            {},
            "the data or the model have changed",
        ),
        ({"parameters": {"a": (-5, 5), "c": (-5, 5)}}, {}, "were a, b, and are now a, c"),
        ({"parameters": {"b": (-5, 5), "a": (-5, 5)}}, {}, "were a, b, and are now b, a"),
        ({"parameters": {"a": (-5, 5), "b": (-5, 6)}}, {}, "'b' had prior"),
        ({"parameters": {"a": stats.norm(0, 3), "b": (-5, 5)}}, {}, "'a' had prior"),
        ({"parameters": {"a": 1.0, "b": (-5, 5)}}, {}, "'a' had value"),
        ({"log_prior": lambda a, b: -0.01 * a**2}, {}, "the log-prior at"),
        ({"log_prior": lambda a, b: 0.0 if a < b + 6 else -np.inf}, {}, "the log-prior at|the prior let"),
        ({}, {"seed": 2}, "seed was 1, and is now 2"),
        ({}, {"settings": {"search": "2"}}, "search was None, and is now 2"),
        ({}, {"start": {"a": 1, "b": 2}}, "start was None"),
    ],
)
def test_changed_fit_is_rejected_without_overwriting(path, expected_rows, changes, options, message):
    model = mb.Model(BOUNDS, evaluate_gaussian)
    run_until_budget(path, model)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        run_staged_method(model.replace(**changes), checkpoint=path, **options)
    assert path.read_bytes() == before
    assert np.array_equal(run_staged_method(checkpoint=path), expected_rows)


def test_changed_datum_is_detected_in_a_large_log_likelihood(path):
    data = np.random.default_rng(0).normal(size=100)
    model = mb.Model(BOUNDS, lambda a, b: -1e8 - 0.5 * np.sum((data - a) ** 2) - b**2)
    run_until_budget(path, model, calls=30)
    data[17] += 0.1
    with pytest.raises(ValueError, match="the data or the model have changed"):
        run_staged_method(model, checkpoint=path)


def test_solver_noise_labels_and_derived_quantities_may_differ(path):
    run_until_budget(path)
    rng = np.random.default_rng(0)
    parameters = BOUNDS | {"a": mb.Parameter((-5, 5), label="$a$", unit="m")}
    model = mb.Model(
        parameters, lambda t: evaluate_gaussian(t) + 1e-6 * rng.normal(), derived={"sum": lambda a, b: a + b}
    )
    assert len(run_staged_method(model, checkpoint=path)) == TOTAL_CALL_COUNT


@pytest.mark.parametrize("kind", ["text", "short", "npz", "directory"])
def test_foreign_file_is_not_modified(path, kind):
    if kind == "directory":
        path.mkdir()
    elif kind == "npz":
        with path.open("wb") as file:
            np.savez(file, data=np.arange(3))
    else:
        path.write_text("my thesis" * 100 if kind == "text" else "P")
    before = path.stat()
    with pytest.raises(ValueError, match="not an mcbayes checkpoint"):
        run_staged_method(checkpoint=path)
    assert path.stat().st_mtime_ns == before.st_mtime_ns
    assert list(path.parent.iterdir()) == [path]


def test_empty_file_new_directory_and_symlink_are_accepted(tmp_path, expected_rows):
    (tmp_path / "empty").touch()
    (tmp_path / "link").symlink_to("target")
    for name in ("empty", "new/directory/fit", "link"):
        assert np.array_equal(run_staged_method(checkpoint=str(tmp_path / name)), expected_rows)
    assert checkpoint_file.read_record(tmp_path / "target").outcome == "finished"


def test_deleting_the_file_restarts_the_run(path):
    run_until_budget(path)
    path.unlink()
    assert np.array_equal(run_staged_method(checkpoint=path, seed=2), run_staged_method(seed=2))


@pytest.mark.parametrize("length", [0, 3, 40, 1000, -1000, -1, "one bit"])
def test_damaged_file_resumes_from_its_backup(path, expected_rows, length):
    run_until_budget(path)
    stored_call_count, content = checkpoint_file.read_record(path).status.call_count, bytearray(path.read_bytes())
    if length == "one bit":
        content[content.index(expected_rows[100, 0].tobytes())] ^= 1
    else:
        del content[length:]
    path.write_bytes(content)
    assert count_resumption_calls(path, expected_rows) == TOTAL_CALL_COUNT - stored_call_count


def test_damaged_file_without_a_backup_is_rejected(path):
    run_until_budget(path)
    path.write_bytes(path.read_bytes()[:-10])
    checkpoint_file.get_sidecar_path(path, "copy").unlink()
    with pytest.raises(ValueError, match="damaged"):
        run_staged_method(checkpoint=path)


def test_full_disk_keeps_the_last_save_and_the_run_continues(path, expected_rows, save_every_chunk, monkeypatch):
    def raise_disk_full(file, _):
        file.write(b"PK half a file")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="No space left"):
        assert np.array_equal(
            run_staged_method(
                CountingLikelihood(200, lambda: patch.setattr(checkpoint_file, "_write_archive", raise_disk_full)),
                checkpoint=path,
            ),
            expected_rows,
        )
    assert not checkpoint_file.get_sidecar_path(path, "draft").exists()
    assert 0 < count_resumption_calls(path, expected_rows) <= TOTAL_CALL_COUNT - 150


def test_two_runs_cannot_share_a_file(path):
    with (
        RunContext(mb.Model(BOUNDS, evaluate_gaussian), checkpoint=path),
        pytest.raises(ValueError, match="in use by another run"),
    ):
        run_staged_method(checkpoint=path)


def rewrite_header(path, change):
    with zipfile.ZipFile(path) as archive:
        header, content = json.loads(archive.read("mcbayes-checkpoint.json")), archive.read("arrays")
    checkpoint_file.get_sidecar_path(path, "copy").unlink()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mcbayes-checkpoint.json", json.dumps(header | change))
        archive.writestr("arrays", content)


def test_later_format_is_rejected(path):
    run_until_budget(path)
    rewrite_header(path, {"format_version": 3})
    with pytest.raises(ValueError, match="format version 3"):
        run_staged_method(checkpoint=path)


def test_object_dtype_is_rejected(path):
    run_until_budget(path)
    rewrite_header(path, {"arrays": [["|O", [1], "C"]] * 100})
    with pytest.raises(ValueError, match="damaged"):
        run_staged_method(checkpoint=path)


@given(
    arrays(st.sampled_from([float, np.float32, int, bool, "U3"]), array_shapes(min_dims=0, min_side=0)), st.booleans()
)
def test_array_keeps_its_bits_and_memory_order(array, transposed):
    model, array = mb.Model(BOUNDS, evaluate_gaussian), array.T if transposed else array
    with tempfile.TemporaryDirectory() as directory:
        with RunContext(model, checkpoint=Path(directory, "fit")) as context:
            context.restore_state(STATE_CODEC)
            context.commit_state(StagedState(1, array))
        with RunContext(model, checkpoint=Path(directory, "fit")) as context:
            restored = context.restore_state(STATE_CODEC).rows
    assert (restored.dtype, restored.shape, restored.flags.fnc) == (array.dtype, array.shape, array.flags.fnc)
    assert restored.tobytes() == array.tobytes()
