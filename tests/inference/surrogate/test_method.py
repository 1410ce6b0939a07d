"""Whole surrogate runs against integration on a grid, including models that cannot be emulated."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb

ESS = 1000
LEVELS = np.array([0.025, 0.16, 0.5, 0.84, 0.975])
GRID_SIZE = 800
X = np.linspace(0, 1, 8)
BOUNDS = {"a": (-3.0, 3.0), "b": (-2.0, 2.0)}
SD = 0.1


def predict_decay(a, b):
    return a * np.exp(-b * X)


def predict_step(a, b):
    return predict_decay(a, b) + 0.08 * (b > 0.55)


def predict_two_modes(a, b):
    return (a - 0.4) ** 2 * np.where(a > 0.4, 1, 0.5) * np.exp(-b * X)


def predict_ridge(a, b):
    return 1 + 3 * (b - 0.4 * a**2 + 1) + 0.02 * a * X


def predict_with_noise(a, b):
    """A solver's deterministic error, of about 0.07 in the log-likelihood."""
    return predict_decay(a, b) + 0.017 * (1e4 * np.sin(1e5 * (a + np.pi * b) * (1 + X)) % 1 - 0.5)


def predict_distant_nan(a, b):
    return predict_decay(a, b) + np.where(a < -1, np.nan, 0)


def predict_adjacent_nan(a, b):
    return predict_decay(a, b) + np.where(b > 0.65, np.nan, 0)


def compute_log_likelihood(predict, a, b, shift=0.0):
    residuals = (predict(a, b) - predict_decay(1.0, 0.5) - shift) / SD
    return -0.5 * np.sum(residuals**2 + np.log(2 * np.pi * SD**2), axis=-1)


def build_model(predict, is_declared=True, calls=None, shift=0.0):
    def predict_scalars(a, b):
        point = float(a), float(b)
        if calls is not None:
            calls.append(point)
        return predict(*point)

    if is_declared:
        return mb.Model(BOUNDS, mb.likelihoods.Normal(predict_decay(1.0, 0.5) + shift, mean=predict_scalars, sd=SD))
    return mb.Model(BOUNDS, lambda a, b: compute_log_likelihood(predict_scalars, a, b, shift))


def sample_model(model, **options):
    return mb.sample(model, **{"method": "surrogate", "ess": ESS, "seed": 0, "progress": False} | options)


def assert_matches_grid(posterior, predict):
    edges = [np.linspace(*bounds, GRID_SIZE + 1) for bounds in BOUNDS.values()]
    a, b = np.meshgrid(*((axis[1:] + axis[:-1]) / 2 for axis in edges), indexing="ij")
    density = np.nan_to_num(np.exp(compute_log_likelihood(predict, a[..., None], b[..., None])))
    assert posterior.diagnostics.converged
    assert abs(posterior.evidence.log - np.log(density.mean())) < 4 * max(posterior.evidence.error, ESS**-0.5)
    for index, name in enumerate(BOUNDS):
        quantiles = np.interp(LEVELS, np.r_[0, np.cumsum(density.sum(axis=1 - index))] / density.sum(), edges[index])
        fractions = (np.asarray(posterior[name])[:, None] <= quantiles).mean(axis=0)
        assert np.all(np.abs(fractions - LEVELS) < 4.5 * np.sqrt(LEVELS * (1 - LEVELS) / ESS))


@pytest.fixture(scope="module")
def decay_posterior():
    return sample_model(build_model(predict_decay))


def test_smooth_model_is_right_from_few_calls(decay_posterior):
    assert_matches_grid(decay_posterior, predict_decay)
    validation = decay_posterior.diagnostics.surrogate
    assert 0 < validation.quantile_error < validation.tolerance == ESS**-0.5
    assert decay_posterior.diagnostics.calls < 300


def test_saved_result_recognizes_its_model(decay_posterior, tmp_path):
    decay_posterior.save(path := tmp_path / "fit.nc")
    loaded = mb.load(path, model=build_model(predict_decay))
    assert loaded.diagnostics.surrogate == decay_posterior.diagnostics.surrogate
    with pytest.raises(ValueError, match="log-likelihood"):
        mb.load(path, model=build_model(predict_decay, shift=0.002))


def test_resumed_run_repeats_no_call_and_gives_the_same_draws(decay_posterior, tmp_path):
    calls, path = [], tmp_path / "fit.ckpt"
    model = build_model(predict_decay, calls=calls)
    with pytest.warns(mb.ConvergenceWarning, match="max_calls=60"):
        sample_model(model, checkpoint=path, max_calls=60)
    stored_count = len(calls)
    with ThreadPoolExecutor(3) as executor:
        resumed = sample_model(model, checkpoint=path, workers=executor)
    assert np.array_equal(resumed.points, decay_posterior.points)
    assert resumed.diagnostics.calls == decay_posterior.diagnostics.calls
    assert stored_count > 30
    assert len(calls) <= resumed.diagnostics.calls + 20  # the checkpoint's verification calls
    assert np.array_equal(sample_model(model, checkpoint=path).points, resumed.points)
    with pytest.raises(ValueError, match="belongs to another fit"):
        sample_model(build_model(lambda a, b: 1.01 * predict_decay(a, b)), checkpoint=path)


def test_plain_function_is_right_with_its_blobs():
    model = mb.Model(BOUNDS, lambda a, b: (compute_log_likelihood(predict_decay, a, b), a * np.exp(b)), blobs=["c"])
    posterior = sample_model(model)
    assert_matches_grid(posterior, predict_decay)
    assert posterior.diagnostics.calls < 1000
    errors = posterior["c"] - posterior["a"] * np.exp(posterior["b"])
    assert np.sqrt(np.mean(errors**2)) < np.std(posterior["c"]) / np.sqrt(ESS)


def test_integer_parameter_is_sampled_exactly():
    parameters = {"a": (0, 3), "count": stats.randint(1, 4)}
    posterior = sample_model(mb.Model(parameters, lambda a, count: -0.5 * (a - count) ** 2), ess=100)
    assert posterior.diagnostics.surrogate is None
    assert any("exact sampling" in note for note in posterior.diagnostics.notes)


def test_exception_in_the_forward_model_is_raised():
    def predict_or_raise(a, b):
        if a < -1:
            raise ArithmeticError("the solver diverged")
        return predict_decay(a, b)

    with pytest.raises(ArithmeticError, match="diverged"):
        sample_model(build_model(predict_or_raise))


def test_random_forward_model_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="is random"):
        sample_model(build_model(lambda a, b: predict_decay(a, b) + 0.1 * rng.normal(size=len(X))))


def test_budget_below_the_first_batch_is_an_error():
    with pytest.raises(ValueError, match="max_calls=10 was reached"):
        sample_model(build_model(predict_decay), max_calls=10)


def test_budget_that_ends_before_validation_gives_flagged_draws(decay_posterior):
    with pytest.warns(mb.ConvergenceWarning, match="has not passed validation"):
        posterior = sample_model(build_model(predict_decay), max_calls=decay_posterior.diagnostics.calls - 10)
    assert posterior.diagnostics.surrogate.point_count == 0
    assert np.mean(posterior["a"]) == pytest.approx(np.mean(decay_posterior["a"]), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize("predict", [predict_step, predict_two_modes, predict_ridge, predict_distant_nan])
def test_difficult_model_is_right(predict, is_declared):
    assert_matches_grid(sample_model(build_model(predict, is_declared)), predict)


@pytest.mark.slow
def test_numerical_noise_above_the_tolerance_is_emulated():
    posterior = sample_model(build_model(predict_with_noise))
    assert posterior.diagnostics.surrogate is not None
    assert_matches_grid(posterior, predict_with_noise)


@pytest.mark.slow
def test_periodic_and_noise_parameters_match_exact_sampling():
    x = np.linspace(0, 6, 20)
    y = 2 * np.sin(x + 0.05) + 0.3 * np.random.default_rng(0).normal(size=len(x))
    parameters = {"height": (0, 10), "phase": mb.Parameter((0, 2 * np.pi), periodic=True), "sd": (0.01, 3)}
    likelihood = mb.likelihoods.Normal(y, mean=lambda height, phase: height * np.sin(x + phase), sd="sd")
    model = mb.Model(parameters, likelihood)
    emulated, exact = sample_model(model), sample_model(model, method="ensemble")
    assert emulated.diagnostics.calls < 500
    assert abs(emulated.evidence.log - exact.evidence.log) < 4 * ESS**-0.5
    fractions = (emulated.points[:, None] <= np.quantile(exact.points, LEVELS, axis=0)).mean(axis=0).T
    assert np.all(np.abs(fractions - LEVELS) < 4.5 * np.sqrt(2 * LEVELS * (1 - LEVELS) / ESS))


@pytest.mark.slow
@pytest.mark.parametrize("is_declared", [True, False])
def test_nan_beside_the_posterior_is_an_error(is_declared):
    with pytest.raises(ValueError, match="returned NaN"):
        sample_model(build_model(predict_adjacent_nan, is_declared))
