"""Gaussian processes against explicit matrix algebra, for the dense and the linear-time solver."""

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import mcbayes as mb
from mcbayes import kernels
from mcbayes.likelihoods import GaussianProcess
from tests.likelihoods.cases import compute_line, repeat_parameters

PARAMETERS = {"a": 1.5, "b": 0.7}
for_each_solver = pytest.mark.parametrize("size", [20, 120])  # 120 data take the linear-time solver if there is one


def compute_matern(r, amplitude, length):
    return amplitude**2 * (1 + np.sqrt(3) * r / length) * np.exp(-np.sqrt(3) * r / length)


def compute_oscillator(r, amplitude, period, quality):
    """The autocovariance solves the equation of motion from rest at amplitude²."""
    frequency = 2 * np.pi / period

    def compute_derivative(_, state):
        return [state[1], -frequency / quality * state[1] - frequency**2 * state[0]]

    solution = integrate.solve_ivp(
        compute_derivative, (0, r.max()), [amplitude**2, 0], "DOP853", dense_output=True, rtol=1e-12, atol=1e-13
    )
    return solution.sol(r.ravel())[0].reshape(r.shape)


KERNELS = {
    "squared exponential": (kernels.SquaredExponential("a", "b"), lambda r: 2.25 * np.exp(-(r**2) / 0.98)),
    "exponential": (kernels.Exponential("a", "b"), lambda r: 2.25 * np.exp(-r / 0.7)),
    "matern": (kernels.Matern("a", lambda b: 2 * b), lambda r: compute_matern(r, 1.5, 1.4)),
    "bessel": (kernels.Matern("a", "b", 1.5 + 1e-12), lambda r: compute_matern(r, 1.5, 0.7)),
    "matern 5/2": (kernels.Matern(1, 5**0.5, 2.5), lambda r: (1 + r + r**2 / 3) * np.exp(-r)),
    "quasi-periodic": (
        kernels.QuasiPeriodic("a", "b", 3, 2),
        lambda r: 2.25 * np.exp(-(np.sin(np.pi * r / 0.7) ** 2) / 2 - r**2 / 18),
    ),
    **{
        f"oscillator {quality}": (
            kernels.DampedOscillator("a", 3, quality),
            lambda r, quality=quality: compute_oscillator(r, 1.5, 3, quality),
        )
        for quality in (0.1, 0.4999, 0.5, 4)
    },
    "sum and product": (
        (kernels.Matern("a", 2) + kernels.Exponential(0.3, 1)) * kernels.DampedOscillator(1, 3, 4),
        lambda r: (compute_matern(r, 1.5, 2) + 0.09 * np.exp(-r)) * compute_oscillator(r, 1, 3, 4),
    ),
    "callable": (
        (lambda x1, x2, b: b / (1 + (x1 - x2) ** 2)) + kernels.Exponential(1, 1),
        lambda r: 0.7 / (1 + r**2) + np.exp(-r),
    ),
}


def make_data(size):
    """Return unsorted x with a repeated point, y and sd."""
    rng = np.random.default_rng(size)
    x = rng.uniform(0, 10, size)
    x[3] = x[7]
    sd = rng.uniform(0.1, 0.3, size)
    return x, compute_line(x, **PARAMETERS) + np.sin(x) + sd * rng.normal(size=size), sd


@for_each_solver
@pytest.mark.parametrize("name", KERNELS)
def test_density_residuals_and_leave_one_out_terms_match_matrix_algebra(name, size):
    (kernel, compute_covariance), (x, y, sd) = KERNELS[name], make_data(size)
    likelihood = GaussianProcess(x, y, compute_line, kernel, sd, scatter=0.05)
    covariance = compute_covariance(np.abs(x[:, None] - x)) + np.diag(sd**2 + 0.05**2)
    residuals = y - compute_line(x, **PARAMETERS)
    expected = stats.multivariate_normal(cov=covariance).logpdf(residuals)
    total, whitened = likelihood.evaluate_with_residuals(repeat_parameters(2))
    assert total == pytest.approx(expected, abs=1e-4)
    assert np.sum(whitened**2, axis=1) == pytest.approx(residuals @ np.linalg.solve(covariance, residuals), abs=1e-4)
    assert likelihood.spread(repeat_parameters(1))[0] == pytest.approx(np.sqrt(np.diag(covariance)))
    terms = likelihood.pointwise(repeat_parameters(2))
    for index in (0, 3):
        others = np.arange(size) != index
        marginal = stats.multivariate_normal(cov=covariance[np.ix_(others, others)]).logpdf(residuals[others])
        assert terms[:, index] == pytest.approx(expected - marginal, abs=1e-4)


@pytest.mark.parametrize("length", [1e-3, 0.1, 10, 1e3])
def test_linear_time_solver_matches_dense_solver_at_any_scale(length):
    x, y, sd = make_data(300)
    x, y, sd = x + 2_460_000, 1e-4 * y, 1e-5 * sd  # Julian dates, and a process far above the errors
    fast = GaussianProcess(x, y, 0, kernels.Matern(1e-3, length), sd)
    dense = GaussianProcess(x, y, 0, lambda x1, x2: compute_matern(np.abs(x1 - x2), 1e-3, length), sd)
    assert fast.width == 300
    assert fast() == pytest.approx(dense(), rel=1e-6)


@for_each_solver
@pytest.mark.parametrize("name", ["matern", "squared exponential"])
def test_conditional_draws_have_the_analytic_mean_and_covariance(name, size):
    (kernel, compute_covariance), (x, y, sd) = KERNELS[name], make_data(size)
    new_x, draw_count = np.array([11.0, x[0], 4.0, 4.0, 4.3, -0.5]), 2000
    likelihood = GaussianProcess(x, y, compute_line, kernel, sd)
    draws = likelihood.draw_process(repeat_parameters(1), new_x, np.random.default_rng(0), repeat_count=draw_count)
    cross = compute_covariance(np.abs(new_x[:, None] - x))
    gain = np.linalg.solve(compute_covariance(np.abs(x[:, None] - x)) + np.diag(sd**2), cross.T).T
    covariance = compute_covariance(np.abs(new_x[:, None] - new_x)) - gain @ cross.T
    scales = np.sqrt(np.diag(covariance))
    mean_errors = draws.mean(axis=0) - gain @ (y - compute_line(x, **PARAMETERS))
    assert np.all(np.abs(mean_errors) < 4 * scales / np.sqrt(draw_count))
    assert np.all(np.abs(np.cov(draws.T) - covariance) < 4 * np.outer(scales, scales) * np.sqrt(2 / draw_count))


def test_posterior_prediction_and_plot_follow_the_data():
    x, y, _ = make_data(60)
    likelihood = GaussianProcess(x, y, "level", kernels.Matern(5, 6), 0.2)
    posterior = mb.sample(mb.Model({"level": (-50, 50)}, likelihood), ess=400, seed=1, progress=False)
    # A flat prior on the level is a constant kernel of large variance.
    covariance = compute_matern(np.abs(x[:, None] - x), 5, 6) + 0.04 * np.eye(60) + 1e5
    new_x = np.array([5.0, 14.0])
    cross = compute_matern(np.abs(new_x[:, None] - x), 5, 6) + 1e5
    sd = np.sqrt(25 + 1e5 - np.sum(cross * np.linalg.solve(covariance, cross.T).T, axis=1))
    prediction = mb.predict(posterior, new_x, draws=400)
    assert np.all(np.abs(prediction.expected.mean(axis=0) - cross @ np.linalg.solve(covariance, y)) < 4 * sd / 20)
    assert prediction.expected.std(axis=0) == pytest.approx(sd, rel=4 / np.sqrt(800))
    assert prediction.draws.std(axis=0) == pytest.approx(np.hypot(sd, 0.2), rel=4 / np.sqrt(800))
    assert mb.predict(posterior.model, new_x, draws=100, seed=0).expected.std(axis=0).min() > 20
    figure = mb.predict(posterior, draws=100).plot()
    assert "mean function" in [text.get_text() for text in figure.legends[0].get_texts()]


def test_containers_and_units_give_the_result_of_plain_arrays():
    x, y, sd = make_data(20)
    expected = GaussianProcess(x, y, compute_line, kernels.Matern(2, "length"), sd)(length=0.5, **PARAMETERS)
    order = np.random.default_rng(0).permutation(20)
    shuffled_x, shuffled_sd = pd.Series(x).iloc[order], pd.Series(sd).iloc[order[::-1]]
    labelled = GaussianProcess(shuffled_x, pd.Series(y), compute_line, kernels.Matern(2, "length"), shuffled_sd)
    assert labelled(length=0.5, **PARAMETERS) == pytest.approx(expected)

    kernel = kernels.Matern(200 * u.cm, "length")
    with_units = GaussianProcess(x * u.day, y * u.m, compute_line, kernel, 1000 * sd * u.mm)
    converted = with_units.with_units({"a": None, "b": None, "length": "h"})
    assert converted(length=12.0, **PARAMETERS) == pytest.approx(expected)
    values = repeat_parameters(1, length=12.0, **PARAMETERS)
    draws = [converted.draw_process(values, new_x, np.random.default_rng(0)) for new_x in ([2.0], [48] * u.h)]
    assert draws[0] == pytest.approx(draws[1])

    function_kernel = GaussianProcess(x * u.day, y, 0, lambda x1, x2, length: np.exp(-abs(x1 - x2) / length), sd)
    with pytest.raises(ValueError, match="length is declared in h"):
        function_kernel.with_units({"length": "h"})


def test_mean_may_be_a_function_of_the_parameters_alone():
    x, y, sd = make_data(20)
    means = (compute_line, lambda a, b: a * x + b)
    models = [mb.Model({"a": (0, 3), "b": (0, 3)}, GaussianProcess(x, y, f, kernels.Matern(1, 1), sd)) for f in means]
    assert models[1].likelihood(**PARAMETERS) == pytest.approx(models[0].likelihood(**PARAMETERS))
    with pytest.raises(ValueError, match="unknown at new x"):
        mb.predict(models[1], [1.0])


def test_points_may_have_several_coordinates():
    points, y = np.random.default_rng(0).normal(size=(15, 2)), np.arange(15) / 10
    covariance = compute_matern(np.linalg.norm(points[:, None] - points, axis=2), 1, 2) + 0.01 * np.eye(15)
    likelihood = GaussianProcess(points, y, 0, kernels.Matern(1, 2), 0.1)
    assert likelihood() == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(y))
    with pytest.raises(ValueError, match="needs x of shape"):
        GaussianProcess(points, y, 0, kernels.Periodic(1, 2), 0.1)


@for_each_solver
def test_invalid_hyperparameters_have_zero_likelihood_and_nan_is_reported(size):
    x, y, sd = make_data(size)
    likelihood = GaussianProcess(x, y, 0, kernels.Matern("a", "b") + kernels.DampedOscillator(1, 1, "b"), sd)
    result = likelihood.evaluate({"a": np.array([-1, 1, 1, 0, np.nan]), "b": np.array([1, 0, -1.0, 1, 1])})
    assert np.isneginf(result[:3]).all() and np.isfinite(result[3]) and np.isnan(result[4])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.arange(4001.0), "y": np.zeros(4001), "kernel": kernels.Periodic(1, 1)}, "limit is 4,000"),
        ({"x": [1, 2]}, "x has 2"),
        ({"x": [1, np.nan, 3]}, "finite"),
        ({"x": pd.date_range("2020", periods=3)}, "Convert dates"),
        ({"x": [1, 1, 2], "sd": 0}, "singular"),
        ({"kernel": kernels.Matern(1, -1)}, "length"),
        ({"kernel": kernels.Matern}, "instance"),
        ({"kernel": lambda x1, x2: x1}, "returned shape"),
        ({"kernel": lambda x1, x2: np.exp(x1 - x2)}, "kernel returned a matrix that is not symmetric"),
    ],
)
def test_invalid_input_is_refused(changes, message):
    arguments = {"x": [1, 2, 3], "y": [0, 1, 0], "mean": 0, "kernel": kernels.Matern(1, 1), "sd": 0.1} | changes
    with pytest.raises((TypeError, ValueError), match=message):
        GaussianProcess(**arguments)()
