"""The detection of scale hyperparameters, their tables, and the kernel that uses them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.execution.evaluator import Evaluator
from mcbayes.inference.common.protocols import Problem
from mcbayes.inference.gradient.metric import Metric
from mcbayes.inference.latent import kernel
from mcbayes.inference.latent.conditionals import ConditionalGaussians, QuadraticModel
from mcbayes.inference.latent.density import LatentDensity
from mcbayes.inference.latent.detection import find_hyperparameters, find_origin
from mcbayes.inference.latent.scales import ScaleTable, tabulate_scales
from mcbayes.inference.mcmc import driver
from mcbayes.numerics.transforms import build_linear_transform
from tests.inference.latent import models
from tests.inference.mcmc import test_kernels as harness
from tests.inference.mcmc.assertions import MAX_Z_SCORE


@np.errstate(all="ignore")
def detect_structure(model):
    density = LatentDensity.from_problem(Problem(model), Evaluator(model))
    origin = find_origin(density)
    return density, origin, find_hyperparameters(density, origin, np.random.default_rng(0))


@pytest.mark.parametrize("is_centered", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_hyperparameters_and_their_spectrum_are_recovered(is_centered):
    basis = models.GaussianProcessBasis(16, 50)
    density, origin, is_hyperparameter = detect_structure(models.create_plain_model([basis], is_centered))
    assert np.flatnonzero(is_hyperparameter).tolist() == [2, 3]

    origin[1] = density.transform.apply_forward(np.full((1, 20), 3.0))[0][0, 1]  # a realistic noise
    with np.errstate(all="ignore"):
        table = tabulate_scales(density, origin, is_hyperparameter)
    assert table.is_scaled.tolist() == [False] * 2 + [True] * 16
    hyperparameters = origin[2:4] + np.random.default_rng(1).uniform(-1, 1, (5, 2))
    log_multipliers, log_precisions = table.interpolate_scales(hyperparameters)
    values = density.transform.apply_inverse(table.join_coordinates(hyperparameters, np.zeros(18)))
    errors = (log_multipliers - log_precisions / 2)[:, 2:] - np.log(
        basis.compute_scales(values[:, 2:3], values[:, 3:4])
    )
    assert np.ptp(errors, axis=0).max() < 0.01


@pytest.mark.parametrize(
    ("log_kernel", "calls_per_dimension"), [(lambda x: -(x**2), 10), (lambda x: x - np.exp(x), 40)]
)
def test_model_without_scales_is_dismissed_cheaply(log_kernel, calls_per_dimension):
    mixing = np.random.default_rng(0).normal(size=(60, 60)) / 8
    parameters = {"x": mb.Parameter(stats.norm(0, 3), size=60)}
    model = mb.Model(parameters, lambda x: log_kernel((x - 0.3) @ mixing).sum(axis=1), vectorized=True)
    density, _, is_hyperparameter = detect_structure(model)
    assert not is_hyperparameter.any()
    assert density.values.call_count < calls_per_dimension * 60


def measure_invariance_error():
    """Run the harness with a model that is arbitrary: its scales vary with column 0, which the posterior's do not."""
    rng = np.random.default_rng(1)
    points = harness.transform_from_normal(rng.normal(size=(harness.WALKER_COUNT, 5)))
    space = harness.SPACE
    transform = build_linear_transform(points.mean(axis=0), points.std(axis=0), space.bounds, space.periodic)
    density = LatentDensity(transform, harness.create_density(), np.ones(5, bool), np.empty((0, 5)))
    initial = density.evaluate_walkers(transform.apply_forward(points)[0])
    nodes = np.linspace(-3, 3, 7)
    changes = nodes[:, None, None] * np.array([[0.3, 0, 0.1, 0], [0, 0.6, 0.6, 0.6]])
    table = ScaleTable(np.arange(5) == 0, np.zeros(5), np.zeros(4), (nodes,), (changes,))
    model = QuadraticModel(table, np.linalg.inv(np.cov(initial.coordinates[:, 1:].T)) / 2, np.full(4, 0.2))
    proposal = kernel.HyperparameterProposal(np.array([0.2]), np.array([[0.8]]))
    tail_metric = replace(Metric.from_scales(np.ones(4)), basis=np.full((4, 1), 0.5), stretches=np.array([2.0]))
    sweep = kernel.SweepKernel(density, model, proposal, tail_metric, 0.5, 2)
    final = driver.run_kernels(initial, [sweep], np.zeros(harness.STEP_COUNT, int), density.values, rng)
    return harness.compute_max_z_score(initial.points, final.points[-1], final.log_density[-1])


@pytest.mark.slow
def test_kernel_leaves_the_posterior_invariant():
    assert measure_invariance_error() < MAX_Z_SCORE


@pytest.mark.slow
def test_harness_detects_a_missing_jacobian(monkeypatch):
    monkeypatch.setattr(ConditionalGaussians, "log_determinants", 0.0)
    assert measure_invariance_error() > 2 * MAX_Z_SCORE
