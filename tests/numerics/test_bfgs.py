import numpy as np
import pytest
from scipy.optimize import rosen

from mcbayes.numerics.bfgs import OptimizationState, maximize_bfgs, run_batched_tasks
from mcbayes.numerics.hessian import estimate_hessian, limit_axis_lengths


def build_state(point, function):
    return OptimizationState(point, float(function(point[None])[0]), np.eye(len(point)))


def compute_rosenbrock(points):
    return -100 * rosen(points.T)


@pytest.mark.parametrize("max_concurrent_tasks", [8, 3])
def test_batched_optimizations_reach_the_rosenbrock_optimum(max_concurrent_tasks):
    starts, batch_sizes = np.random.default_rng(0).uniform(-2, 2, (8, 3)), []

    def evaluate_batch(points):
        batch_sizes.append(len(points))
        return compute_rosenbrock(points)

    tasks = (maximize_bfgs(build_state(point, compute_rosenbrock), 1e-6, max_step=1.0) for point in starts)
    optima = run_batched_tasks(tasks, evaluate_batch, max_concurrent_tasks)
    np.testing.assert_allclose([optimum.point for optimum in optima], np.ones((8, 3)), atol=0.02)
    assert batch_sizes[0] == max_concurrent_tasks * 3


def test_optimization_stops_at_the_boundary_of_the_support():
    def compute_log_density(points):
        return np.where(points[:, 0] < 1, -np.sum((points - 3) ** 2, axis=1), -np.inf)

    task = maximize_bfgs(build_state(np.zeros(1), compute_log_density), 1e-6)
    [optimum] = run_batched_tasks([task], compute_log_density)
    assert optimum.point == pytest.approx([1], abs=0.01)


def test_hessian_tolerates_noise_and_badly_scaled_axes():
    rng = np.random.default_rng(1)
    factor = rng.normal(size=(4, 4)) * np.geomspace(0.01, 10, 4)

    def compute_log_density(points):
        return -0.5 * np.sum(np.linalg.solve(factor, points.T) ** 2, axis=0) + 1e-6 * rng.normal(size=len(points))

    task = estimate_hessian(build_state(factor @ np.full(4, 0.5), compute_log_density))
    [(state, predicted_gain)] = run_batched_tasks([task], compute_log_density)
    whitened_axes = np.linalg.solve(factor, state.axes)
    np.testing.assert_allclose(whitened_axes @ whitened_axes.T, np.eye(4), atol=1e-3)
    assert predicted_gain == pytest.approx(0.5, rel=1e-2)


def test_constant_density_has_no_mode():
    def compute_log_density(points):
        return np.zeros(len(points))

    task = estimate_hessian(build_state(np.zeros(2), compute_log_density))
    [(_, predicted_gain)] = run_batched_tasks([task], compute_log_density)
    assert predicted_gain == np.inf


def test_limiting_axes_adds_a_diagonal_precision():
    axes, max_deviations = np.random.default_rng(0).normal(size=(3, 3)), np.array([0.1, 1, 10])
    limited = limit_axis_lengths(OptimizationState(np.zeros(3), 0.0, axes), max_deviations).axes
    expected = np.linalg.inv(axes @ axes.T) + np.diag(max_deviations**-2)
    np.testing.assert_allclose(np.linalg.inv(limited @ limited.T), expected)
