"""The search for regions where the emulator is unreliable, and the reuse of the short search."""

import numpy as np
import pytest

import mcbayes as mb
from mcbayes.execution.run_context import RunContext
from mcbayes.inference.common.mode_search.search import advance_search, build_search_problem
from mcbayes.inference.common.protocols import Problem
from mcbayes.inference.common.reference_sampler import ReferenceSampler
from mcbayes.inference.surrogate.design import PARTICLE_COUNT
from mcbayes.inference.surrogate.method import SurrogateMethod, _SurrogateRun

RIDGE_WIDTH = 0.05


def fit_ridge_emulator(max_position):
    """Return a trainer and its density, from 64 points of the ridge b = sin(2a), with -3 < a < `max_position`."""
    likelihood = mb.likelihoods.Normal([0.0], mean=lambda a, b: b - np.sin(2 * a), sd=RIDGE_WIDTH)
    model = mb.Model({"a": (-3, 3), "b": (-2, 2)}, likelihood)
    trainer = _SurrogateRun(SurrogateMethod(ess=1000), Problem(model), RunContext(model, seed=0)).trainer
    positions = trainer.rng.uniform(-3, max_position, PARTICLE_COUNT)
    heights = np.sin(2 * positions) + 2 * RIDGE_WIDTH * trainer.rng.standard_normal(PARTICLE_COUNT)
    trainer._initialize_points(np.column_stack([positions, heights]), 64)
    return trainer, trainer._update_emulator(1.0)


def test_coverage_check_extends_a_ridge_beyond_the_training_points():
    trainer, density = fit_ridge_emulator(max_position=-1)
    draws, point_count = trainer._draw_posterior(), len(trainer.training)
    assert not len(trainer.find_missed_points(density, draws))  # no evaluation contradicts the emulator
    assert not trainer.check_coverage(density, draws)
    new_points = trainer.training.points[point_count:]
    assert len(new_points)
    assert new_points[:, 0].min() > -1


@pytest.mark.slow
def test_coverage_check_accepts_a_trained_ridge():
    trainer, _ = fit_ridge_emulator(max_position=3)
    density = trainer.train_emulator(target_error=0.05, max_error=0.05)
    point_count = len(trainer.training)
    assert trainer.check_coverage(density, trainer._draw_posterior())
    assert len(trainer.training) == point_count


def build_search(noise=0.0):
    """Return a run and its search problem: one mode at 5, and a deterministic error of amplitude `noise`."""

    def log_likelihood(theta):
        return -np.sum(np.cosh(theta - 5)) + noise * (1e4 * np.sin(1e5 * theta @ np.sqrt([1, 2, 3, 5])) % 1)

    model = mb.Model({f"x{index}": (1, 12) for index in range(4)}, log_likelihood)
    run = _SurrogateRun(SurrogateMethod(ess=1000), Problem(model), RunContext(model, seed=0))
    return run, build_search_problem(run.density, ReferenceSampler(run.problem.reference, run.space), effort=1)


def test_short_search_tolerates_numerical_noise():
    run, problem = build_search(noise=0.03)
    assert run.search.find_optima(problem, run.rng).optima[0].point == pytest.approx(np.full(4, 5), abs=0.5)


def test_full_search_continues_from_the_short_search():
    run, problem = build_search()
    run.search.find_optima(problem, run.rng)
    state, short_hit_count = run.search.export_state(), run.search.state.optima[0].hit_count
    assert state.call_count == run.density.call_count
    state = advance_search(state, problem, run.rng)
    assert state.optimization.optima[0].hit_count == short_hit_count  # before any optimization of its own
    while not state.is_finished:
        state = advance_search(state, problem, run.rng)
    assert state.modes[0].location == pytest.approx(np.full(4, 5), abs=0.2)
    assert state.call_count == run.density.call_count
