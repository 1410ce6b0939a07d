"""The Gaussian process against its textbook formulas and finite differences."""

import numpy as np
from scipy.optimize import approx_fprime

from mcbayes.numerics.gaussian_process import GaussianProcess, Observations, fit_hyperparameters

HYPERPARAMETERS = np.log([1.0, 2.0, 1.5, 0.05])


def create_observations(count, seed=0):
    inputs = np.random.default_rng(seed).normal(size=(count, 2))
    targets = np.column_stack([np.sin(inputs[:, 0]) + 3 * inputs[:, 1], np.exp(inputs[:, 0] / 2)])
    return Observations(inputs, np.column_stack([np.ones(count), inputs]), targets, np.zeros(count))


def test_gradient_matches_finite_differences():
    data = create_observations(30)
    expected = approx_fprime(HYPERPARAMETERS, lambda values: GaussianProcess(data, values).compute_objective()[0], 1e-6)
    assert np.allclose(GaussianProcess(data, HYPERPARAMETERS).compute_objective()[1], expected, atol=1e-3)


def test_left_out_prediction_matches_a_fit_without_that_row():
    data = create_observations(30)
    means, variances = GaussianProcess(data, HYPERPARAMETERS).predict_left_out()
    process, first = GaussianProcess(data[1:], HYPERPARAMETERS), data[:1]
    mean, variance = process.predict_targets(first.inputs, first.trend_features)
    assert np.allclose(mean, means[:1])
    assert np.allclose(variance, variances[0])
    assert np.allclose(
        process.predict_covariance(first.inputs, first.trend_features) + process.noise_variance, variance
    )


def test_fitted_process_predicts_new_points_at_any_output_scale():
    data, new = create_observations(80), create_observations(50, seed=1)
    for scale in (1.0, 1e4):
        scaled = Observations(data.inputs, data.trend_features, scale * data.targets, data.noise)
        process = GaussianProcess(scaled, fit_hyperparameters(scaled, None, 30))
        mean, _ = process.predict_targets(new.inputs, new.trend_features)
        assert np.median(np.abs(mean / scale - new.targets)) < 1e-3
