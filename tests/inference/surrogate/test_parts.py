"""The division of likelihoods, the error estimates and the notice of a slow run."""

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.execution import progress
from mcbayes.execution.evaluator import Evaluator
from mcbayes.execution.progress import ProgressDisplay, RunForecast, RunStatus
from mcbayes.execution.run_context import RunContext
from mcbayes.inference.surrogate.archive import EvaluationArchive
from mcbayes.inference.surrogate.forward_model import build_forward_model
from mcbayes.inference.surrogate.validation import QUANTILE_LEVELS, estimate_blob_error, estimate_errors

lk = mb.likelihoods
X, Y = np.arange(1.0, 5), np.array([2.0, 3, 7, 8])
BOUNDS = {"a": (1, 3), "fixed": 2.0, "b": (0.1, 1), "s": (0.5, 2)}
POINTS = np.random.default_rng(0).uniform([1, 0.1, 0.5], [3, 1, 2], (5, 3))


@pytest.mark.parametrize(
    ("likelihood", "expected_inputs"),
    [
        (lk.Normal(Y, mean=lambda a, b, fixed: a * X + b * fixed, sd="s"), [1, 1, 0]),
        (lk.Normal(Y, mean=lk.Curve(lambda x, a: a * x, X), sd=lambda s, b: s + b * X), [1, 0, 0]),
        (lk.Normal(Y, mean=lambda a: a * X, sd=lambda a, s: s * a * X, scatter="b"), [1, 0, 1]),
        (lk.Normal(Y, mean=lambda a, b: a + b, cov=lambda a, s: a * np.eye(4) + s), [1, 1, 1]),
        (lk.Poisson(Y, rate=lambda a: a * X) + lk.StudentT(Y, mean=lambda b: b * X, sd="s", dof=3), [1, 1, 0]),
    ],
)
def test_divided_likelihood_equals_the_original(likelihood, expected_inputs):
    model = mb.Model(BOUNDS, likelihood)
    forward_model = build_forward_model(model)
    rows = Evaluator(model).evaluate_output(forward_model.output, POINTS)
    expected = np.hstack(Evaluator(model).evaluate_residuals(POINTS))
    assert forward_model.is_input.tolist() == expected_inputs
    assert np.allclose(rows[:, 0], expected[:, 0])
    assert np.allclose(forward_model.compute_likelihood(POINTS, rows[:, 1:], with_residuals=True), expected)


def test_noise_parameter_costs_no_forward_call():
    model = mb.Model(BOUNDS, lk.Normal(Y, mean=lambda a, b: a * X + b, sd="s"))
    context = RunContext(model)
    archive = EvaluationArchive(build_forward_model(model), context)
    predictions = archive.evaluate_predictions(POINTS)
    call_count = context.call_count
    assert np.array_equal(archive.evaluate_predictions(POINTS * [1, 1, 0.9]), predictions)
    assert context.call_count == call_count


@pytest.mark.parametrize(("shift", "offset"), [(0.05, 0.0), (0.0, 0.1), (-0.2, 0.3)])
def test_error_estimates_match_a_shifted_normal(shift, offset):
    count = 4000
    draws = stats.norm.ppf((np.arange(count) + 0.5) / count)[:, None]
    log_ratios = offset + shift * draws[:, 0] - shift**2 / 2
    errors = estimate_errors(draws, draws, np.full(count, 1 / count), log_ratios, 0.01)
    levels = QUANTILE_LEVELS
    expected = np.max(np.abs(stats.norm.cdf(stats.norm.ppf(levels) - shift) - levels) / np.sqrt(levels * (1 - levels)))
    assert errors.quantile_error == pytest.approx(expected, rel=0.05, abs=1e-9)
    assert errors.evidence_error == pytest.approx(offset, abs=2 * abs(shift) / np.sqrt(count) + 1e-9)


def test_blob_error_is_relative_to_the_spread():
    draws, weights = np.array([[-2.0, 5], [2, 5]]), np.full(2, 0.5)
    assert estimate_blob_error(draws, np.array([[0.2, 0], [-0.2, 0]]), weights) == pytest.approx(0.1)
    assert estimate_blob_error(draws, np.array([[np.nan, 0], [0, 0]]), weights) == np.inf


@pytest.mark.parametrize(
    ("forecast", "elapsed_seconds", "expected_count"),
    [
        (RunForecast(10_000), 100, 1),
        (RunForecast(10_000), 31, 0),
        (RunForecast(10_000, max_calls=500), 100, 0),
        (RunForecast(10_000, max_seconds=600), 100, 0),
        (None, 100, 0),
    ],
)
def test_display_mentions_the_method_once_for_a_slow_run(capsys, forecast, elapsed_seconds, expected_count):
    display = ProgressDisplay(forecast)
    for _ in range(2):
        display.show_status(RunStatus(call_count=100, elapsed_seconds=elapsed_seconds))
    assert capsys.readouterr().err.count("method='surrogate'") == expected_count


@pytest.mark.parametrize(("method", "expected_count"), [("auto", 1), ("surrogate", 0)])
def test_sample_projects_the_time_of_exact_sampling_only(capsys, monkeypatch, method, expected_count):
    monkeypatch.setattr(progress, "MIN_PROJECTION_SECONDS", 0.0)
    monkeypatch.setattr(progress, "SLOW_RUN_SECONDS", 0.0)
    model = mb.Model({"a": (1, 3), "b": (0, 1)}, lambda a, b: -(a**2) - b**2)
    with pytest.warns(mb.ConvergenceWarning):
        mb.sample(model, method=method, max_calls=70, seed=0)
    assert capsys.readouterr().err.count("method='surrogate' may need") == expected_count
