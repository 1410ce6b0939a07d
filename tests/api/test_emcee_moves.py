"""Frozen kernels in the user's own emcee sampler, against exact targets."""

import pickle

import emcee
import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from tests.inference.mcmc.assertions import MAX_Z_SCORE, sample_posterior

WALKER_COUNT = 1500


@pytest.fixture(scope="module")
def posterior():
    parameters = {"x": (-12, 12), "order": stats.randint(0, 3), "phase": mb.Parameter((0, 2 * np.pi), periodic=True)}
    return sample_posterior(parameters, lambda x, order, phase: -0.5 * (x - order) ** 2 + 3 * np.cos(phase), ess=500)


def compute_log_prob(point):
    """A target that differs from the fitted one, with the blob 2 x."""
    x, order, phase = point
    return -0.5 * ((x - 0.5) / 1.2) ** 2 + np.log(1 + order) + 2 * np.cos(phase), 2 * x


def run_sampler(moves, initial_points, step_count):
    sampler = emcee.EnsembleSampler(*initial_points.shape, compute_log_prob, moves=moves)
    state = emcee.State(initial_points, random_state=np.random.RandomState(0).get_state())
    return sampler.run_mcmc(state, step_count, skip_initial_state_check=True)


def test_moves_sample_the_users_own_target_with_its_blobs(posterior):
    final = run_sampler(mb.build_emcee_moves(posterior), np.tile([-1.0, 0.0, 1.0], (WALKER_COUNT, 1)), 40)
    x, order, phase = final.coords.T
    for is_event, probability in [
        *((x < stats.norm(0.5, 1.2).ppf(level), level) for level in (0.05, 0.5, 0.95)),
        *((order == value, (1 + value) / 6) for value in range(3)),
        (np.cos(phase) > np.cos(1), 2 * stats.vonmises(2).cdf(1) - 1),
    ]:
        assert abs(is_event.mean() - probability) < MAX_Z_SCORE * np.sqrt(
            probability * (1 - probability) / WALKER_COUNT
        )
    np.testing.assert_array_equal(final.blobs, 2 * x)


def test_moves_survive_pickling_and_follow_the_samplers_seed(posterior):
    moves, initial_points = mb.build_emcee_moves(posterior), posterior.points[:8]
    expected = run_sampler(moves, initial_points, 10).coords
    assert not np.array_equal(expected, initial_points)
    np.testing.assert_array_equal(run_sampler(pickle.loads(pickle.dumps(moves)), initial_points, 10).coords, expected)


def test_walker_outside_the_bounds_stays_there(posterior):
    initial_points = np.array([[20.0, 1, 0.1], [0, 1, 0.1]])
    final = run_sampler(mb.build_emcee_moves(posterior), initial_points, 30)
    assert np.any(final.coords != initial_points, axis=1).tolist() == [False, True]


def test_wrong_dimension_raises(posterior):
    sampler = emcee.EnsembleSampler(4, 2, lambda point: 0.0, moves=mb.build_emcee_moves(posterior))
    with pytest.raises(ValueError, match=r"ndim=2.*3 parameters: x, order, phase"):
        sampler.run_mcmc(np.random.default_rng(0).random((4, 2)), 1)


def test_result_without_draws_raises():
    with pytest.warns(mb.ConvergenceWarning):
        unfinished = sample_posterior({"x": (0, 1)}, lambda x: -x, max_calls=10)
    with pytest.raises(ValueError, match="has 10 draws"):
        mb.build_emcee_moves(unfinished)
