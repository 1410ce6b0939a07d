"""Evaluation, budgets, Ctrl-C and the check for a random likelihood, in one process with no checkpoint."""

import contextlib
import signal
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import mcbayes as mb
from mcbayes.exceptions import RunStoppedError
from mcbayes.execution.chunks import find_pending_ranges
from mcbayes.execution.run_context import RunContext
from tests.execution.staged_method import (
    BOUNDS,
    TOTAL_CALL_COUNT,
    CountingLikelihood,
    evaluate_gaussian,
    run_staged_method,
)

POINTS = np.random.default_rng(0).uniform(-5, 5, (300, 2))


def raise_sigint():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("vectorized", [False, True])
@given(size=st.integers(0, 300))
def test_values_and_blobs_keep_their_order(vectorized, size):
    model = mb.Model(BOUNDS, lambda a, b: (a - b, a * b), blobs=["product"], vectorized=vectorized)
    a, b = POINTS[:size].T
    with RunContext(model) as context:
        assert np.array_equal(context.evaluator.evaluate_likelihood(POINTS[:size]), np.column_stack([a - b, a * b]))
    assert context.call_count == size


@given(st.lists(st.booleans(), min_size=1))
def test_pending_ranges_are_the_unevaluated_rows(done):
    assert [row for gap in find_pending_ranges(np.array(done)) for row in gap] == [
        row for row, flag in enumerate(done) if not flag
    ]


def test_vectorized_likelihood_receives_large_chunks():
    sizes = []
    run_staged_method(
        mb.Model(BOUNDS, lambda a, b: sizes.append(len(a)) or a + b, vectorized=True), stages=1, sizes=(1024,)
    )
    assert min(sizes) >= 128


@given(st.integers(1, TOTAL_CALL_COUNT - 1))
def test_max_calls_is_never_exceeded(budget):
    likelihood = CountingLikelihood()
    with pytest.raises(RunStoppedError, match=f"max_calls={budget} was reached"):
        run_staged_method(likelihood, max_calls=budget)
    assert budget - 50 < likelihood.call_count <= budget


def test_exactly_sufficient_max_calls_completes(expected_rows):
    assert np.array_equal(run_staged_method(max_calls=TOTAL_CALL_COUNT), expected_rows)


def test_max_seconds_acts_within_a_batch():
    likelihood = CountingLikelihood(1, lambda: time.sleep(0.3))
    with pytest.raises(RunStoppedError, match=r"max_seconds=0\.25 was reached"):
        run_staged_method(likelihood, max_seconds=0.25, sizes=(1000,))
    assert likelihood.call_count <= 1


def test_slow_function_in_a_built_in_likelihood_stops_within_a_batch():
    calls = []

    def mean(a, b):
        calls.append(float(a))
        time.sleep(0.1)
        return a + b

    with pytest.raises(RunStoppedError):
        run_staged_method(mb.Model(BOUNDS, mb.likelihoods.Normal([1.0], mean, sd=1)), max_seconds=0.15, sizes=(1000,))
    assert len(calls) <= 3


def suppress_sigint():
    with contextlib.suppress(BaseException):
        raise_sigint()


def convert_sigint():
    try:
        raise_sigint()
    except KeyboardInterrupt:
        raise RuntimeError("the solver failed") from None


@pytest.mark.parametrize("action", [raise_sigint, suppress_sigint, convert_sigint])
def test_sigint_in_the_likelihood_stops_the_run_permanently(action):
    likelihood = CountingLikelihood(3, action)
    with RunContext(mb.Model(BOUNDS, likelihood)) as context:
        for _ in range(2):
            with pytest.raises(RunStoppedError, match="interrupted"):
                context.evaluator.evaluate_likelihood(POINTS)
    assert likelihood.call_count < 70


def test_sigint_between_batches_is_deferred_unless_repeated():
    with RunContext(mb.Model(BOUNDS, evaluate_gaussian)) as context:
        raise_sigint()
        with pytest.raises(RunStoppedError, match="interrupted"):
            context.evaluator.evaluate_likelihood(POINTS)
        with pytest.raises(KeyboardInterrupt):
            raise_sigint()


def test_user_signal_handler_is_kept(expected_rows):
    received_signals = []
    before = signal.signal(signal.SIGINT, lambda *_: received_signals.append(True))
    rows = run_staged_method(CountingLikelihood(3, raise_sigint))
    signal.signal(signal.SIGINT, before)
    assert received_signals
    assert np.array_equal(rows, expected_rows)


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_blas_thread_limit_applies_only_during_the_run():
    with threadpool_limits(2, "blas"):
        with RunContext(mb.Model(BOUNDS, evaluate_gaussian)):
            assert get_blas_thread_counts() == {1}
        assert get_blas_thread_counts() == {2}


def test_overlapping_runs_restore_the_blas_limit():
    with threadpool_limits(2, "blas"):
        first, second = (RunContext(mb.Model(BOUNDS, evaluate_gaussian)).__enter__() for _ in range(2))
        first.__exit__(None, None, None)
        second.__exit__(None, None, None)
        assert get_blas_thread_counts() == {2}


@pytest.mark.parametrize(("noise", "offset", "random"), [(1e-6, 0, False), (0.1, 0, True), (0.1, -1e8, True)])
def test_determinism_check_distinguishes_solver_noise_from_randomness(noise, offset, random):
    rng = np.random.default_rng(0)
    with RunContext(
        mb.Model(BOUNDS, lambda theta: offset + evaluate_gaussian(theta) + noise * rng.normal())
    ) as context:
        values = context.evaluator.evaluate_likelihood(POINTS[:4])
        with pytest.raises(ValueError, match=r"is random.* at a=") if random else contextlib.nullcontext():
            context.evaluator.verify_determinism(POINTS[:4], values)
    assert context.call_count == 8


def test_determinism_check_detects_an_intermittently_finite_value():
    with RunContext(mb.Model(BOUNDS, evaluate_gaussian)) as context, pytest.raises(ValueError, match="is random"):
        context.evaluator.verify_determinism(POINTS[:1], np.array([[-np.inf]]))
