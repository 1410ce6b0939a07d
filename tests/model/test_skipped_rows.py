"""Reductions of pandas, xarray and masked arrays give the result of plain arrays, or an error."""

import functools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import mcbayes as mb
from mcbayes import likelihoods as lk
from mcbayes.api import model_checks
from mcbayes.exceptions import RunStoppedError, SkippedRowsError
from mcbayes.model import reductions
from mcbayes.model.auxiliary_calls import observe_auxiliary_calls

X = np.linspace(1, 10, 12)
Y = np.sqrt(X + 3) + np.resize([0.1, -0.1], 12)
IS_MISSING = np.isin(np.arange(12), [4, 7, 8])
INCOMPLETE_Y = np.where(IS_MISSING, np.nan, Y)
PRIORS = {"shift": (-8, 8), "sd": (0.05, 2)}
POINTS = np.column_stack([np.linspace(-7.9, 7.9, 9), np.linspace(0.1, 1.9, 9)])
CONTAINERS = [pd.Series, xr.DataArray, np.ma.masked_invalid]


def evaluate_model(log_likelihood, points=POINTS, **options):
    """Evaluate as `sample` does, after its preparation."""
    model = mb.Model(PRIORS, log_likelihood, **options)
    model_checks.prepare_functions(model, model_checks.draw_prior_points(model, None))
    return model.evaluate_likelihood(points)[:, 0]


def compute_gaussian(shift, sd, y, x=X):
    return -0.5 * np.sum(((y - np.sqrt(x + shift)) / sd) ** 2 + 2 * np.log(sd))


def compute_expected(is_kept, points=POINTS):
    with np.errstate(invalid="ignore"):
        return np.array([compute_gaussian(*point, Y[is_kept], X[is_kept]) for point in points])


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("data", [Y, INCOMPLETE_Y])
def test_rows_where_the_model_is_nan_make_the_point_nan(container, data):
    actual = evaluate_model(functools.partial(compute_gaussian, y=container(data)))
    np.testing.assert_allclose(actual, compute_expected(np.isfinite(data)))


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(-8, 8), st.floats(0.05, 2)), min_size=1, max_size=9))
def test_vectorized_calls_are_resolved_by_point(points):
    y = np.ma.masked_invalid(INCOMPLETE_Y)

    def log_likelihood(shift, sd):
        terms = ((y - np.sqrt(X + shift[:, None])) / sd[:, None]) ** 2 + 2 * np.log(sd[:, None])
        return -0.5 * terms.sum(axis=-1)

    actual = evaluate_model(log_likelihood, np.array(points), vectorized=True)
    np.testing.assert_allclose(actual, compute_expected(~IS_MISSING, points))


def test_parts_of_a_sum_and_log_priors_are_monitored():
    function = functools.partial(compute_gaussian, y=pd.Series(Y))
    is_undefined = POINTS[:, 0] < -1
    assert np.array_equal(np.isnan(evaluate_model(lk.Normal([1.0], "shift", 1) + function)), is_undefined)
    model = mb.Model(PRIORS, lambda shift, sd: 0.0, function)
    assert np.array_equal(model.evaluate_prior(POINTS) == -np.inf, is_undefined)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("power", [1, 2])
def test_normalization_that_counts_missing_rows_is_rejected(container, power):
    y = container(INCOMPLETE_Y)

    def log_likelihood(shift, sd, row_count):
        return -0.5 * ((y - shift) ** 2).sum() / sd**power - row_count * power / 2 * np.log(sd)

    with pytest.raises(SkippedRowsError, match=r"skips 3 of 12 rows.*counts all 12"):
        evaluate_model(log_likelihood, args=(12,))
    assert np.isfinite(evaluate_model(log_likelihood, args=(9,))).all()


def test_nansum_with_a_normalization_that_counts_missing_rows_is_rejected():
    def log_likelihood(shift, sd, row_count):
        return -0.5 * np.nansum((INCOMPLETE_Y - shift) ** 2) / sd**2 - row_count * np.log(sd)

    with pytest.raises(SkippedRowsError, match=r"skips 3 of 12 rows.*nansum.*counts all 12"):
        evaluate_model(log_likelihood, args=(12,))
    assert np.isfinite(evaluate_model(log_likelihood, args=(9,))).all()


@pytest.mark.parametrize("container", CONTAINERS)
def test_jitter_term_that_counts_missing_rows_is_rejected(container):
    y, errors = container(INCOMPLETE_Y), np.linspace(0.1, 0.2, 12)

    def log_likelihood(shift, sd):
        variance = errors**2 + sd**2
        return -0.5 * np.sum((y - shift) ** 2 / variance) - 0.5 * np.sum(np.log(variance))

    with pytest.raises(SkippedRowsError, match="dropna"):
        evaluate_model(log_likelihood)


SERIES, MASKED = pd.Series(Y), np.ma.masked_invalid(INCOMPLETE_Y)
COUNTS = np.where(X < 3, 4.0, 0.0)
TABLE = pd.DataFrame({"y": Y, "unused": INCOMPLETE_Y, "group": np.arange(12) % 3})


def compute_cash_statistic(shift, sd):
    with np.errstate(all="ignore"):
        terms = COUNTS * np.log(sd / COUNTS)
    return np.nansum(terms) - len(COUNTS) * sd


@pytest.mark.parametrize(
    "log_likelihood",
    [
        lambda shift, sd: -(((TABLE["y"] - shift) / sd) ** 2).sum(),
        lambda shift, sd: -((TABLE["y"] - shift) ** 2).groupby(TABLE["group"]).sum().sum() / sd,
        lambda shift, sd: -((TABLE["unused"].dropna() - shift) ** 2).sum() / sd - np.sqrt(sd),
        lambda shift, sd: -((SERIES - shift * SERIES.shift()) ** 2).sum() / sd - np.sqrt(sd),
        lambda shift, sd: -((SERIES - sd) ** 2).where(shift < X).sum(),
        lambda shift, sd: -np.ma.masked_where(shift > X, (Y - sd) ** 2).sum(),
        lambda shift, sd: -np.ma.masked_less(X - sd, shift).sum(),
        lambda shift, sd: -((MASKED[shift < X] - sd) ** 2).sum(),
        lambda shift, sd: -np.sum((Y - np.ma.sqrt(X + shift).filled(0)) ** 2) / sd,
        lambda shift, sd: -np.sum((MASKED - shift) ** 2) - (sd - 1) ** 2,
        lambda shift, sd: -np.sum((TABLE["unused"] - shift) ** 2) - (shift - 1) ** 2,
        lambda shift, sd: -0.5 * np.sum((MASKED - shift) ** 2 / (1 + sd**2)) - 4.5 * np.log(1 + sd**2),
        lambda shift, sd: np.nansum(stats.norm.logpdf(INCOMPLETE_Y, shift, sd)),
        lambda shift, sd: np.nansum(COUNTS * np.log(sd * (11 + shift > X))) - sd,
        lambda shift, sd: -np.nansum(np.arange(3)) * sd,
        compute_cash_statistic,
        np.errstate(all="ignore")(lambda shift, sd: np.nansum(COUNTS * np.log(sd * (11 + shift > X))) - sd),
    ],
)
def test_valid_use_is_unchanged(log_likelihood):
    with np.errstate(all="ignore"):
        expected = [log_likelihood(*point) for point in POINTS]
    np.testing.assert_array_equal(evaluate_model(log_likelihood), expected)


@pytest.mark.parametrize(
    "reduce_residuals",
    [
        lambda residuals: pd.DataFrame({"a": residuals, "b": residuals}).sum().sum(),
        lambda residuals: pd.Series(residuals, dtype="Float64").agg("mean"),
        lambda residuals: pd.Series(residuals).groupby(TABLE["group"]).sum().sum(),
        lambda residuals: xr.Dataset({"a": ("t", residuals)}).sum()["a"],
        lambda residuals: xr.DataArray(residuals).weighted(xr.DataArray(X)).sum(),
        lambda residuals: np.ma.dot(MASKED, residuals / MASKED),
        lambda residuals: np.ma.masked_invalid(residuals).compressed().sum(),
        lambda residuals: np.nansum(residuals),
        lambda residuals: np.nanmean(residuals + INCOMPLETE_Y),
        lambda residuals: np.nansum(residuals + MASKED),
    ],
)
def test_other_reductions_are_monitored(reduce_residuals):
    actual = evaluate_model(lambda shift, sd: -reduce_residuals((Y - np.sqrt(X + shift)) ** 2))
    np.testing.assert_array_equal(np.isnan(actual), POINTS[:, 0] < -1)


def test_workers_give_the_same_correct_draws():
    y = np.ma.masked_invalid(INCOMPLETE_Y)
    model = mb.Model({"shift": (-20, 20)}, lambda shift: -0.5 * np.sum(((y - np.sqrt(X + shift)) / 0.1) ** 2))
    serial, parallel = (mb.sample(model, ess=100, seed=1, workers=count, progress=False) for count in (1, 2))
    grid = np.linspace(1, 5, 400)
    log_weights = compute_expected(~IS_MISSING, [(shift, 0.1) for shift in grid])
    expected_mean = np.average(grid, weights=np.exp(log_weights))
    assert serial["shift"].mean() == pytest.approx(expected_mean, abs=5 * serial["shift"].std() / np.sqrt(100))
    np.testing.assert_array_equal(serial["shift"], parallel["shift"])


def build_counting_model(vectorized, in_sum=False):
    """Return a prepared model that skips rows, and a list of the number of points in each of its calls."""
    point_counts = []

    def log_likelihood(shift, sd):
        point_counts.append(np.size(shift))
        return -((MASKED - np.sqrt(X + np.expand_dims(shift, -1))) ** 2).sum(axis=-1)

    function = lk.Normal([1.0], "sd", 1) + log_likelihood if in_sum else log_likelihood
    model = mb.Model(PRIORS, function, vectorized=vectorized)
    model_checks.prepare_functions(model, model_checks.draw_prior_points(model, None))
    return model, point_counts


@pytest.mark.parametrize("in_sum", [False, True])
@pytest.mark.parametrize("vectorized", [False, True])
def test_every_auxiliary_call_is_reported_before_it_is_made(vectorized, in_sum):
    model, point_counts = build_counting_model(vectorized, in_sum)
    reported_counts = []
    with observe_auxiliary_calls(reported_counts.append):
        model.evaluate_likelihood(POINTS)
    assert sum(point_counts) == len(POINTS) + sum(reported_counts) > len(POINTS)

    def stop_run(point_count):
        raise RunStoppedError("max_calls was reached")

    model, point_counts = build_counting_model(vectorized, in_sum)
    with observe_auxiliary_calls(stop_run), pytest.raises(RunStoppedError):
        model.evaluate_likelihood(POINTS)
    assert sum(point_counts) == len(POINTS)


def test_numpy_and_scipy_likelihoods_trigger_no_monitoring_callback(monkeypatch):
    model = mb.Model(PRIORS, lambda shift, sd: stats.norm.logpdf(Y, shift, sd).sum() - np.std(Y - shift))
    model.evaluate_likelihood(POINTS)
    frames = []
    monkeypatch.setattr(reductions, "_find_user_frame", frames.append)
    model.evaluate_likelihood(POINTS)
    assert not frames
    mb.Model(PRIORS, lambda shift, sd: MASKED.sum()).evaluate_likelihood(POINTS)
    assert frames
    tool_ids = [tool_id for tool_id in range(6) if sys.monitoring.get_tool(tool_id) == reductions.TOOL_NAME]
    assert [sys.monitoring.get_events(tool_id) for tool_id in tool_ids] == [sys.monitoring.events.NO_EVENTS]


MONITORING_SCRIPT = """
import cProfile, sys
import numpy as np
from mcbayes.model.reductions import RecordingScope, monitor_imported_libraries

for tool_id in map(int, sys.argv[1]):
    sys.monitoring.use_tool_id(tool_id, "other")
monitor_imported_libraries()
sys.monitoring.use_tool_id(sys.monitoring.DEBUGGER_ID, "debugger")
sys.monitoring.use_tool_id(sys.monitoring.COVERAGE_ID, "coverage")
sys.monitoring.register_callback(1, sys.monitoring.events.PY_RETURN, lambda *_: sys.monitoring.DISABLE)
sys.monitoring.set_events(1, sys.monitoring.events.PY_RETURN)
sys.settrace(lambda *_: None)
data = np.ma.masked_invalid([1.0, np.nan])
with cProfile.Profile(), RecordingScope() as record:
    data.sum()
    data.sum()
print(sum(count.skipped_count for count in record.values()))
"""


@pytest.mark.parametrize(("used_ids", "expected_count"), [("", 2), ("4", 2), ("45", 2), ("345", 0)])
def test_monitoring_coexists_with_other_tools_or_warns(used_ids, expected_count):
    result = subprocess.run([sys.executable, "-c", MONITORING_SCRIPT, used_ids], capture_output=True, text=True)
    assert result.stdout.split() == [str(expected_count)], result.stderr
    assert ("cannot detect NaN or masked rows" in result.stderr) == (expected_count == 0)


@pytest.mark.filterwarnings("ignore::mcbayes.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("vectorized", [False, True])
def test_auxiliary_calls_count_in_diagnostics_and_max_calls(vectorized):
    model, point_counts = build_counting_model(vectorized)
    posterior = mb.sample(model, ess=50, seed=1, max_calls=3000, progress=False)
    assert posterior.diagnostics.calls == sum(point_counts) <= 3000

    for max_calls in (40, 70, 150, 400):
        model, point_counts = build_counting_model(vectorized)
        try:
            report = " ".join(mb.sample(model, seed=1, max_calls=max_calls, progress=False).diagnostics.problems)
        except ValueError as error:
            report = str(error)
        assert f"max_calls={max_calls} was reached" in report
        assert sum(point_counts) <= max_calls


@pytest.mark.parametrize(
    ("y", "x"),
    [
        (pd.Series(Y, index=np.arange(12) + 3), pd.Series(X)),
        (pd.Series(Y, index=np.arange(12) % 6), pd.Series(X)),
        (pd.DataFrame({"y": Y}), pd.DataFrame({"x": X})),
        (xr.DataArray(Y, {"time": X}), xr.DataArray(X, {"time": X.astype(np.float32)})),
    ],
)
def test_operands_with_different_labels_are_refused(y, x):
    with pytest.raises(SkippedRowsError, match="have different labels"):
        evaluate_model(lambda shift, sd: np.sum(compute_gaussian(shift, sd, y, x)))


@pytest.mark.parametrize("y", [pd.Series(INCOMPLETE_Y).dropna(), pd.Series(INCOMPLETE_Y)[::-1]])
def test_operands_with_shared_labels_give_the_result_of_clean_data(y):
    points = POINTS[POINTS[:, 0] > -1]
    actual = evaluate_model(functools.partial(compute_gaussian, y=y, x=pd.Series(X)), points)
    np.testing.assert_allclose(actual, compute_expected(~IS_MISSING, points))
