"""Timeouts between likelihood calls. Polls are counted, so no test depends on the clock."""

import itertools

import numpy as np
import pytest

import mcbayes as mb
from mcbayes.exceptions import RunStoppedError
from mcbayes.execution.run_context import RunContext
from mcbayes.inference.mcmc import sampler
from mcbayes.inference.mcmc.adaptation import rounds
from mcbayes.numerics import arrays
from mcbayes.numerics.cancellation import enable_cancellation, poll_cancellation
from tests.inference.mcmc.assertions import sample_posterior

ARGUMENTS = {"a": (0, 50), "b": (-20, 60)}, lambda a, b: 3 * np.log(a) - a - 0.5 * (b - a) ** 2


def test_timeout_inside_a_refit_stops_it_and_the_run_resumes_exactly(tmp_path, monkeypatch):
    expected, refit = sample_posterior(*ARGUMENTS, ess=300), rounds.refit_proposal

    contexts, run_inference = [], sampler.EnsembleMethod.run_inference

    def record_context(method, problem, context):
        contexts.append(context)
        return run_inference(method, problem, context)

    def refit_after_timeout(*arguments):
        contexts[-1].budget.max_seconds = 0
        refit(*arguments)
        pytest.fail("The refit completed after max_seconds.")

    with monkeypatch.context() as patch, pytest.warns(mb.ConvergenceWarning, match="max_seconds"):
        patch.setattr(sampler.EnsembleMethod, "run_inference", record_context)
        patch.setattr(rounds, "refit_proposal", refit_after_timeout)
        sample_posterior(*ARGUMENTS, ess=300, checkpoint=tmp_path / "run")
    assert np.array_equal(sample_posterior(*ARGUMENTS, ess=300, checkpoint=tmp_path / "run").points, expected.points)


def test_draws_are_returned_when_the_grace_period_expires(monkeypatch):
    call_count = sample_posterior(*ARGUMENTS, ess=2000).diagnostics.calls

    def expire_grace_period(context):
        raise RunStoppedError("the grace period expired")

    monkeypatch.setattr(RunContext, "poll_grace_period", expire_grace_period)
    with pytest.warns(mb.ConvergenceWarning, match="unknown number"):
        posterior = sample_posterior(*ARGUMENTS, ess=2000, max_calls=call_count - 700)
    assert len(posterior.points) > 100


def test_user_code_is_not_cancelled():
    polls = itertools.count()

    def compute_log_likelihood(x):
        before = next(polls)
        poll_cancellation()
        return -0.5 * x**2 if next(polls) == before + 1 else np.inf

    with enable_cancellation(lambda: next(polls)):
        assert sample_posterior({"x": (-9, 9)}, compute_log_likelihood, ess=100).diagnostics.converged


@pytest.mark.parametrize("shape", list(itertools.permutations([50, 7, 9])))
def test_blockwise_linear_algebra_matches_numpy(shape, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_BLOCK_OPERATIONS", 400)
    rng, polls = np.random.default_rng(0), itertools.count()
    left, right = rng.normal(size=shape[:2]), rng.normal(size=shape[1:])
    with enable_cancellation(lambda: next(polls)):
        assert arrays.multiply_matrices(left, right) == pytest.approx(left @ right)
    assert next(polls) > 7
    root = arrays.compute_upper_factor(left)
    assert root.T @ root == pytest.approx(left.T @ left)
