"""Residuals and pointwise terms pass through the workers, the budget and the journal."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.exceptions import RunStoppedError
from mcbayes.execution import checkpoint, checkpoint_file
from mcbayes.execution.evaluator import Evaluator
from mcbayes.execution.run_context import RunContext
from tests.execution.staged_method import BOUNDS, STATE_CODEC, StagedState

X = np.linspace(0, 1, 50)
Y = 1 + 2 * X + np.random.default_rng(0).normal(0, 0.3, X.size)
SD = 0.3
POINTS = np.random.default_rng(1).uniform(-5, 5, (60, 2))
MEANS = POINTS[:, :1] + POINTS[:, 1:] * X
TERMS = stats.norm.logpdf(Y, MEANS, SD)


def build_model(y=Y):
    def compute_line(x, a, b):
        return a + b * x

    return mb.Model(BOUNDS, mb.likelihoods.Normal(y, mb.likelihoods.Curve(compute_line, X), SD))


def evaluate_outputs(evaluator, points):
    """Return the log-likelihood, the residuals and the pointwise terms side by side, for 3 calls per point."""
    values, residuals = evaluator.evaluate_residuals(points)
    assert np.array_equal(values, evaluator.evaluate_likelihood(points))
    return np.hstack([values, residuals, evaluator.evaluate_pointwise(points)])


@pytest.fixture(scope="module")
def serial_rows():
    return evaluate_outputs(Evaluator(build_model()), POINTS)


def test_outputs_match_scipy(serial_rows):
    assert serial_rows == pytest.approx(np.column_stack([TERMS.sum(axis=1), (Y - MEANS) / SD, TERMS]))


@pytest.mark.parametrize("use_threads", [False, True])
def test_outputs_do_not_depend_on_the_workers(serial_rows, use_threads):
    with ThreadPoolExecutor(3) as pool, RunContext(build_model(), workers=pool if use_threads else 2) as context:
        assert np.array_equal(evaluate_outputs(context.evaluator, POINTS), serial_rows)
    assert context.call_count == 3 * len(POINTS)


def test_plain_function_has_no_residuals_or_pointwise_terms():
    evaluator = Evaluator(mb.Model(BOUNDS, lambda a, b: (a, b), blobs=["copy"]))
    values, residuals = evaluator.evaluate_residuals(POINTS)
    assert np.array_equal(values, POINTS)
    assert residuals.shape == (len(POINTS), 0)
    with pytest.raises(TypeError, match="no pointwise terms"):
        evaluator.evaluate_pointwise(POINTS)


@pytest.mark.parametrize("method_name", ["evaluate_residuals", "evaluate_pointwise"])
def test_error_in_the_users_function_names_the_point(method_name):
    model = mb.Model(BOUNDS, mb.likelihoods.Normal(Y, lambda a, b: 1 // int(a < 4) + b * X, SD))
    with pytest.raises(ZeroDivisionError, match="a=4"):
        getattr(Evaluator(model), method_name)(POINTS)


def test_resumed_run_reuses_each_output(path, serial_rows):
    with pytest.raises(RunStoppedError), RunContext(build_model(), checkpoint=path, max_calls=120) as context:
        for points in np.split(POINTS, 3):
            evaluate_outputs(context.evaluator, points)
    assert checkpoint_file.read_record(path).output_journals.keys() == {"residuals", "pointwise"}

    # The stored calls suffice for the first 40 points, although this run may make none.
    with RunContext(build_model(), checkpoint=path, max_calls=1) as context:
        rows = np.vstack([evaluate_outputs(context.evaluator, points) for points in np.split(POINTS[:40], 2)])
    assert np.array_equal(rows, serial_rows[:40])
    assert context.call_count == 120


def test_changed_data_are_detected_from_residual_calls_alone(path):
    with RunContext(build_model(), checkpoint=path) as context:
        context.evaluator.evaluate_residuals(POINTS)
    with pytest.raises(ValueError, match="the data or the model have changed"):
        RunContext(build_model(y=Y + 0.1), checkpoint=path).__enter__()


def test_stored_terms_that_are_not_reproduced_are_discarded(path):
    with RunContext(build_model(), checkpoint=path) as context:
        context.evaluator.evaluate_pointwise(POINTS)
    with RunContext(build_model(y=Y + 0.1), checkpoint=path) as context:
        assert context.evaluator.evaluate_pointwise(POINTS) == pytest.approx(stats.norm.logpdf(Y + 0.1, MEANS, SD))


def test_journal_of_a_wide_output_is_bounded_and_cleared_by_a_commit(path, monkeypatch):
    max_bytes = TERMS.nbytes // 2
    monkeypatch.setattr(checkpoint, "MAX_OUTPUT_JOURNAL_BYTES", max_bytes)
    for point_order in (POINTS, POINTS, POINTS[::-1]):
        with RunContext(build_model(), checkpoint=path) as context:
            terms = np.vstack([context.evaluator.evaluate_pointwise(points) for points in np.split(point_order, 6)])
        assert terms == pytest.approx(TERMS if point_order is POINTS else TERMS[::-1])
        assert context.call_count == len(POINTS)
        assert 0 < checkpoint_file.read_record(path).output_journals["pointwise"].rows.byte_count <= max_bytes

    with RunContext(build_model(), checkpoint=path) as context:
        context.restore_state(STATE_CODEC)
        context.commit_state(StagedState(1, context.evaluator.evaluate_pointwise(POINTS)))
    assert not checkpoint_file.read_record(path).output_journals
