"""Damaged files, reordered requests, missing streams and deadlines lose no work."""

import io
import signal
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

import mcbayes as mb
from mcbayes.exceptions import RunStoppedError
from mcbayes.execution import backends, budget, checkpoint_file
from mcbayes.execution.run_context import RunContext
from tests.execution.staged_method import (
    BOUNDS,
    STATE_CODEC,
    CountingLikelihood,
    StagedState,
    evaluate_gaussian,
    run_staged_method,
)

DAMAGES = {
    "first_byte": lambda content: b"\xaf" + content[1:],
    "member_name": lambda content: content[:32] + b"X" + content[33:],
    "zeroed_block": lambda content: bytes(4096) + content[4096:],
    "all_zeros": lambda content: bytes(len(content)),
    "head_and_tail": lambda content: b"\xff" * 100 + content[100:-500],
    "empty": lambda content: b"",
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_file_is_repaired_from_its_backup(path, expected_rows, damage):
    run_staged_method(checkpoint=path)
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    likelihood = CountingLikelihood()
    assert np.array_equal(run_staged_method(likelihood, checkpoint=path), expected_rows)
    record, source_path = checkpoint_file.read_with_source(path)
    assert likelihood.call_count == len(record.evaluation_samples)
    assert source_path == path


def test_no_changed_byte_alters_the_record(path):
    run_staged_method(checkpoint=path, stages=1)
    content, expected = path.read_bytes(), checkpoint_file.read_record(path)
    zip_header_indices = [*range(60), *range(len(content) - 170, len(content))]
    for index in [*zip_header_indices, *range(60, len(content), 499)]:
        path.write_bytes(content[:index] + bytes([content[index] ^ 0x0C]) + content[index + 1 :])
        assert checkpoint_file.is_checkpoint(path)
        record = checkpoint_file.read_record(path)
        assert checkpoint_file._CODEC.encode_tree(record).text == checkpoint_file._CODEC.encode_tree(expected).text
        assert np.array_equal(record.state.arrays[0], expected.state.arrays[0])


@pytest.mark.parametrize("content", [b"mcbayes-checkpoint.json\n" * 9, bytes(800), np.arange(99.0).tobytes()])
def test_foreign_file_beside_a_backup_is_not_overwritten(path, content):
    run_staged_method(checkpoint=path)
    path.write_bytes(content)
    with pytest.raises(ValueError, match="not an mcbayes checkpoint"):
        run_staged_method(checkpoint=path)
    assert path.read_bytes() == content


def test_journal_is_reused_in_any_order_across_resumptions(path):
    points = np.random.default_rng(0).uniform(-5, 5, (60, 2))
    with RunContext(mb.Model(BOUNDS, evaluate_gaussian), checkpoint=path) as context:
        expected = np.vstack([context.evaluator.evaluate_likelihood(part) for part in np.split(points, 3)])
    for rows in np.split(np.random.default_rng(1).permutation(len(points)), 2):
        likelihood = CountingLikelihood()
        with RunContext(mb.Model(BOUNDS, likelihood), checkpoint=path) as context:
            verification_call_count = likelihood.call_count
            context.restore_state(STATE_CODEC)
            values = context.evaluator.evaluate_likelihood(np.vstack([points[rows], [[0, 1]]]))
            context.commit_state(StagedState(1, values))
        assert np.array_equal(values[:-1], expected[rows])
        assert likelihood.call_count == verification_call_count + 1


class BrokenStream(io.StringIO):
    def write(self, text):
        raise BrokenPipeError


def create_closed_stream():
    with io.StringIO() as stream:
        return stream


@pytest.mark.parametrize("stream", [None, create_closed_stream(), BrokenStream()])
def test_progress_tolerates_an_unusable_stderr(stream, expected_rows, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream)
    assert np.array_equal(run_staged_method(progress=True), expected_rows)


def test_workers_start_without_standard_streams(expected_rows, monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    monkeypatch.setattr(sys, "stdout", create_closed_stream())
    assert np.array_equal(
        run_staged_method(lambda point: -0.5 * (point[0] ** 2 + (point[1] - 1) ** 2), workers=2), expected_rows
    )
    assert sys.stderr is None


def test_sigterm_interrupts_a_computation_that_does_not_poll(path):
    completed_steps = []
    with (
        pytest.raises(SystemExit, match="143"),
        RunContext(mb.Model(BOUNDS, evaluate_gaussian), checkpoint=path) as context,
    ):
        context.evaluator.evaluate_likelihood(np.zeros((3, 2)))
        signal.raise_signal(signal.SIGTERM)
        completed_steps.append("after the signal")
    assert not completed_steps
    assert checkpoint_file.read_record(path).status.call_count == 3


@pytest.fixture
def clock(monkeypatch):
    """A simulated clock, which only the likelihood advances."""
    clock = SimpleNamespace(seconds=time.monotonic())
    fake_time = SimpleNamespace(monotonic=lambda: clock.seconds, perf_counter=lambda: clock.seconds)
    monkeypatch.setattr(budget, "time", fake_time)
    monkeypatch.setattr(backends, "time", fake_time)
    return clock


def build_slow_model(clock, fast_call_count):
    counting_likelihood = CountingLikelihood()

    def compute_log_likelihood(point):
        clock.seconds += 1.0 if counting_likelihood.call_count >= fast_call_count else 1e-6
        return counting_likelihood(point)

    return mb.Model(BOUNDS, compute_log_likelihood)


@pytest.mark.parametrize("fast_call_count", [0, 100, 333])
def test_max_seconds_holds_when_the_likelihood_turns_slow(clock, fast_call_count):
    started_at = clock.seconds
    with pytest.raises(RunStoppedError, match="max_seconds"):
        run_staged_method(build_slow_model(clock, fast_call_count), max_seconds=5, sizes=(1000,))
    assert clock.seconds - started_at <= 5 + 2 + 1


def test_max_seconds_holds_during_verification(clock, path):
    run_staged_method(checkpoint=path)
    content, started_at = path.read_bytes(), clock.seconds
    with pytest.raises(RunStoppedError, match="max_seconds"):
        run_staged_method(build_slow_model(clock, 0), checkpoint=path, max_seconds=2)
    assert clock.seconds - started_at <= 2 + 2 + 1
    assert path.read_bytes() == content
