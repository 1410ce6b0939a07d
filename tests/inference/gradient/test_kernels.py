"""The gradient kernels in the invariance harness, and the estimate of their metric."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.gradient import kernels, metric
from mcbayes.inference.gradient.approximations import GaussianApproximation
from mcbayes.inference.gradient.coordinates import CoordinateTransform
from mcbayes.inference.gradient.density import GradientDensity
from mcbayes.inference.gradient.metric import Metric
from mcbayes.inference.mcmc import driver
from mcbayes.inference.mcmc.kernels.base import apply_metropolis_test
from tests.inference.mcmc import test_kernels as harness
from tests.inference.mcmc.assertions import MAX_Z_SCORE

# Every kind of coordinate transform: none, either or both bounds.
BOUNDS = np.array([[-np.inf, np.inf], [-6, np.inf], [-np.inf, 6], [-6, 7], [-6, 40]]) * harness.UNITS[:, None]
SPACE = replace(harness.SPACE, bounds=BOUNDS)


def evaluate_with_gradient(points):
    gradient = -harness.transform_to_normal(points) @ np.linalg.inv(harness.CHOLESKY_FACTOR)
    gradient[:, 0] -= gradient[:, 4] * points[:, 0] / harness.UNITS[0]
    return np.column_stack([harness.compute_log_likelihood(points), gradient / harness.UNITS])


def draw_exact_walkers(rng):
    points = harness.transform_from_normal(rng.normal(size=(harness.WALKER_COUNT, 5)))
    gradients = PosteriorDensity(SPACE, lambda x: np.zeros(len(x)), evaluate_with_gradient, 5)
    transform = CoordinateTransform.from_points(points, SPACE)
    density = GradientDensity(transform, harness.create_density(), gradients, lambda x, _: np.zeros_like(x))
    return density, density.evaluate_walkers(density.to_coordinates(points))


def measure_invariance_error(kernel_name):
    rng = np.random.default_rng(1)
    density, initial = draw_exact_walkers(rng)
    mean = initial.coordinates.mean(axis=0)
    shape = Metric.from_factor(np.linalg.cholesky(np.cov(initial.coordinates.T)).T)
    if kernel_name == "delayed":  # most first attempts are unstable
        kernel = kernels.HamiltonianKernel(density, shape, step_size=2.2, leapfrog_count=1)
    elif kernel_name == "hamiltonian":
        kernel = kernels.HamiltonianKernel(density, shape, step_size=0.7, leapfrog_count=2.5)
    else:  # deliberately unequal halves of the one mode
        shift = shape.unwhiten_offsets(np.full(5, 0.15))
        modes = (
            GaussianApproximation(mean + shift, shape, 0),
            GaussianApproximation(mean - shift, shape.multiply_scales(0.9), 0.5),
        )
        kernel = kernels.ModeJumpKernel(density, modes)
    final = driver.run_kernels(initial, [kernel], np.zeros(harness.STEP_COUNT, int), density.values, rng)
    initial_points = np.inf if kernel_name == "jump" else initial.points  # most jumps return or are irreversible
    assert np.mean(final.points[0] != initial.points) > 0.1
    return harness.compute_max_z_score(initial_points, final.points[-1], final.log_density[-1])


@pytest.mark.parametrize("kernel_name", ["hamiltonian", pytest.param("delayed", marks=pytest.mark.slow), "jump"])
def test_kernel_leaves_the_posterior_invariant(kernel_name):
    assert measure_invariance_error(kernel_name) < MAX_Z_SCORE


def test_harness_detects_a_missing_kinetic_energy(monkeypatch):
    def apply_symmetric_test(walkers, candidates, log_hastings_ratio, rng):
        return apply_metropolis_test(walkers, candidates, 0.0, rng)

    monkeypatch.setattr(kernels, "apply_metropolis_test", apply_symmetric_test)
    assert measure_invariance_error("hamiltonian") > 2 * MAX_Z_SCORE


def measure_funnel_error():
    """Return the error in the mass of the neck of Neal's funnel, in standard errors. The step is too long there."""

    def evaluate_funnel(points):
        log_scale, x = points.T
        ratio = x**2 * np.exp(-2 * log_scale)
        return np.column_stack([-(log_scale**2 + ratio) / 2 - log_scale, ratio - 1 - log_scale, -ratio / x])

    rng = np.random.default_rng(4)
    log_scale, normal = rng.normal(size=(2, harness.WALKER_COUNT))
    space = ParameterSpace(("log_scale", "x"), np.tile([-np.inf, np.inf], (2, 1)), *np.zeros((3, 2), bool))
    gradients = PosteriorDensity(space, lambda x: np.zeros(len(x)), evaluate_funnel, 2)
    points = np.column_stack([log_scale, np.exp(log_scale) * normal])
    density = GradientDensity(CoordinateTransform.from_points(points, space), gradients, gradients, lambda x, _: 0 * x)
    walkers = density.evaluate_walkers(density.to_coordinates(points))
    kernel = kernels.HamiltonianKernel(density, Metric.from_scales(np.ones(2)), step_size=1.5, leapfrog_count=2)
    for _ in range(harness.STEP_COUNT):
        walkers, _ = kernel.advance_walkers(walkers, gradients, rng)
    neck_mass = special.ndtr(-1)
    return abs(np.mean(walkers.points[:, 0] < -1) - neck_mass) / np.sqrt(neck_mass * (1 - neck_mass) / len(walkers))


@pytest.mark.slow
def test_retries_leave_a_funnel_invariant():
    assert measure_funnel_error() < MAX_Z_SCORE


def test_every_possible_move_is_undone_by_the_opposite_momentum(monkeypatch):
    """Detailed balance. It fails if a retry is accepted although the reverse move would stop at a larger step."""
    integrate, final_momenta = kernels.HamiltonianKernel._integrate, {}

    def record_momenta(*arguments):
        result = integrate(*arguments)
        final_momenta.update(zip(map(tuple, result.ends.points), result.momenta, strict=True))
        return result

    def advance_walkers(walkers, momenta):
        rng = SimpleNamespace(  # fixed step sizes, and acceptance wherever it is possible
            standard_normal=lambda shape: momenta,
            uniform=lambda low, high, shape=(): np.ones(shape),
            random=lambda shape=(): np.full(shape, 1e-300),
        )
        return kernel.advance_walkers(walkers, density.values, rng)

    monkeypatch.setattr(kernels.HamiltonianKernel, "_integrate", record_momenta)
    rng = np.random.default_rng(5)
    density, initial = draw_exact_walkers(rng)
    initial = initial[:300]
    kernel = kernels.HamiltonianKernel(density, Metric.from_scales(initial.coordinates.std(axis=0)), 0.9, 2)
    moved, step_info = advance_walkers(initial, rng.normal(size=(300, 5)))
    assert np.sum(step_info.accepted & (kernel.outcomes[0].acceptance == 0)) > 10  # by a retry
    moved = moved[step_info.accepted]
    returned, _ = advance_walkers(moved, -np.array([final_momenta[tuple(point)] for point in moved.points]))
    np.testing.assert_allclose(returned.coordinates, initial.coordinates[step_info.accepted], atol=1e-6)


def test_gradient_includes_the_jacobian_of_every_transform():
    density, walkers = draw_exact_walkers(np.random.default_rng(2))
    walkers = walkers[:10]
    for column, offset in enumerate(1e-6 * np.eye(5)):
        above, below = (density.compute_log_target(walkers.coordinates + sign * offset) for sign in (1, -1))
        np.testing.assert_allclose(walkers.gradient[:, column], (above - below) / 2e-6, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("max_dense_dimension", [1000, 10])
def test_repeated_fits_recover_a_gaussian_covariance(max_dense_dimension, monkeypatch):
    monkeypatch.setattr(metric, "MAX_DENSE_DIMENSION", max_dense_dimension)
    monkeypatch.setattr(metric, "MAX_RANK", 4)
    rng = np.random.default_rng(3)
    basis, _ = np.linalg.qr(rng.choice([-1, 1], (40, 2)))
    exact = Metric(np.geomspace(1e-2, 1e2, 40), basis, np.array([4, 0.1]))
    fitted = Metric.from_scales(np.ones(40))
    for _ in range(4):
        offsets = exact.unwhiten_offsets(rng.normal(size=(400, 40)))
        gradients = -exact.whiten_offsets(exact.whiten_offsets(offsets) * exact.scales) / exact.scales
        initial_misfit = metric.compute_misfit(Metric.from_scales(np.sqrt(exact.variances)), offsets, gradients)
        fitted, _ = metric.fit_metric(fitted, offsets, gradients)
    assert metric.compute_misfit(fitted, offsets, gradients) < 1.1 < initial_misfit / 1.2
