import numpy as np
import pytest

from mcbayes.numerics.regression import RidgeRegression, fit_forward_selection, fit_log_scale


def test_ridge_in_batches_matches_augmented_least_squares():
    rng = np.random.default_rng(0)
    features, targets, penalty = rng.normal(size=(3, 20)), rng.normal(size=20), np.array([0.1, 2, 30])
    weights = np.r_[np.ones(8), rng.random(12)]
    regression = RidgeRegression(3)
    regression.add_observations(features[:, :8], targets[:8])
    regression.add_observations(features[:, 8:], targets[8:], weights[8:])
    design = np.vstack([(features * np.sqrt(weights)).T, np.diag(np.sqrt(penalty))])
    expected = np.linalg.lstsq(design, np.r_[targets * np.sqrt(weights), np.zeros(3)])[0]
    assert regression.solve_coefficients(penalty) == pytest.approx(expected)

    coefficients, errors = regression.draw_coefficient_errors(penalty, 0.5, 10_000, rng)
    assert coefficients == pytest.approx(expected)
    whitened_errors = np.linalg.qr(design, mode="r") @ errors / 0.5
    np.testing.assert_allclose(np.cov(whitened_errors), np.eye(3), atol=4 * np.sqrt(2 / 10_000))


def test_forward_selection_keeps_required_and_explanatory_features_only():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(6, 500))
    features[5] = features[0]  # collinear with the required feature
    targets = 2 * features[3] - features[1] + 0.1 * rng.normal(size=500)
    products = features @ features.T, features @ targets, targets @ targets
    coefficients = fit_forward_selection(*products, np.array([0]), np.arange(1, 6), min_gain=0.05)
    assert np.flatnonzero(coefficients).tolist() == [0, 1, 3]
    assert coefficients[[0, 1, 3]] == pytest.approx(np.linalg.lstsq(features[[0, 1, 3]].T, targets)[0])


def test_log_scale_regression_recovers_sparse_coefficients():
    rng, point_count, expected = np.random.default_rng(0), 5000, np.array([-1, 0, 0.7])
    features = np.vstack([np.ones(point_count), rng.normal(size=(2, point_count))])
    residuals = np.exp(expected @ features) * rng.normal(size=point_count)
    coefficients = fit_log_scale(features, residuals**2, np.full(point_count, 1 / point_count), min_gain=0.004)
    assert coefficients[1] == 0
    assert coefficients == pytest.approx(expected, abs=4 / np.sqrt(2 * point_count))
