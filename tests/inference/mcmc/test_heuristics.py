"""Problems that need one heuristic each, at the smallest stage that shows it. `benchmarks.ablations` disables them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.log_density import PosteriorDensity, evaluate_density
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.mcmc.adaptation.initial_components import fit_clustered_proposal
from mcbayes.inference.mcmc.adaptation.rounds import run_adaptation_round
from mcbayes.inference.mcmc.adaptation.state import AdaptationState
from mcbayes.inference.mcmc.sampling import extend_chains, start_sampling
from tests.inference.mcmc.assertions import assert_probability, sample_posterior

TARGET_ESS, DRAW_COUNT, RUN_COUNT = 4000, 4000, 4
WAVE_WIDTH, FUNNEL_SLOPE = 0.3, 0.3


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_normal_log_density(points):
    return stats.norm.logpdf(points).sum(axis=1)


def compute_wave_log_density(points):
    """Independent pairs (x, y), in which y lies near sin(2 x)."""
    x, y = points[:, ::2], points[:, 1::2]
    return np.sum(stats.norm.logpdf(x) + stats.norm.logpdf(y, np.sin(2 * x), WAVE_WIDTH), axis=1)


def draw_wave_points(rng, count, dimension):
    points = rng.normal(size=(count, dimension))
    points[:, 1::2] = np.sin(2 * points[:, ::2]) + WAVE_WIDTH * points[:, 1::2]
    return points


def build_density(dimension, compute_log_density):
    names, bounds = tuple(f"x{index}" for index in range(dimension)), np.tile([-np.inf, np.inf], (dimension, 1))
    space = ParameterSpace(names, bounds, *np.zeros((3, dimension), bool))
    return PosteriorDensity(space, lambda x: np.zeros(len(x)), lambda x: compute_log_density(x)[:, None])


def build_state(density, points, rng):
    """Return the state before the first round, with a proposal fitted to `points`."""
    empty = DensityPoints.create_empty(density.space.dimension)
    proposal = fit_clustered_proposal(points, np.ones(len(points)), density.space, rng)
    return AdaptationState(proposal, empty, empty, empty.points)


def run_rounds(state, density, round_count, rng):
    for _ in range(round_count):
        state = run_adaptation_round(state, density, TARGET_ESS, rng)
    return state


def estimate_kl_divergence(state, density, exact_points):
    """Return the Kullback-Leibler divergence of the envelope from the normalized `density`."""
    return np.mean(density.compute_log_density(exact_points) - state.proposal.compute_log_envelope(exact_points))


def test_surrogate_draws_fit_a_gaussian_from_one_round(rng):
    """The divergence is 0.08, and 0.3 from the round's weighted draws alone."""
    density = build_density(10, compute_normal_log_density)
    state = run_rounds(build_state(density, rng.normal(0, 1.3, (60, 10)), rng), density, 1, rng)
    assert estimate_kl_divergence(state, density, rng.normal(size=(DRAW_COUNT, 10))) < 0.15


def test_funnel_map_fits_a_shared_scale_from_a_gaussian_start(rng):
    """The divergence is 0.05, and 1 from a fit to draws."""

    def compute_log_density(points):
        scales = np.exp(FUNNEL_SLOPE * points[:, :1])
        return stats.norm.logpdf(points[:, 0]) + stats.norm.logpdf(points[:, 1:], 0, scales).sum(axis=1)

    density = build_density(14, compute_log_density)
    state = run_rounds(build_state(density, rng.normal(size=(2000, 14)), rng), density, 2, rng)
    exact_points = rng.normal(size=(DRAW_COUNT, 14))
    exact_points[:, 1:] *= np.exp(FUNNEL_SLOPE * exact_points[:, :1])
    assert estimate_kl_divergence(state, density, exact_points) < 0.25


@pytest.mark.slow
def test_smc_points_stabilize_a_fit_to_degenerate_weights(rng):
    """The mean divergence is 3, and 5.5 from the weighted draws alone."""
    density, divergences = build_density(12, compute_wave_log_density), []
    for _ in range(RUN_COUNT):
        particles = draw_wave_points(rng, 600, 12)
        state = run_rounds(replace(build_state(density, particles, rng), smc_points=particles), density, 2, rng)
        divergences.append(estimate_kl_divergence(state, density, draw_wave_points(rng, DRAW_COUNT, 12)))
    assert np.mean(divergences) < 4.3


@pytest.mark.slow
def test_layer_transfer_accumulates_training_across_refits(rng):
    """The mean validation error is 0.35, and 0.7 if each refit trains a new network."""
    density, errors = build_density(4, compute_wave_log_density), []
    for _ in range(RUN_COUNT):
        archive = evaluate_density(density, draw_wave_points(rng, 2500, 4))
        state = run_rounds(replace(build_state(density, archive.points, rng), archive=archive), density, 4, rng)
        errors.append(state.proposal.components[0].surrogate.error)
    assert np.mean(errors) < 0.5


@pytest.mark.slow
def test_flattening_estimates_tail_probabilities_with_less_variance_than_exact_draws(rng):
    """The mean importance weight in a tail is about that variance ratio: 0.86, and 1.07 without flattening."""
    density = build_density(4, lambda points: stats.laplace.logpdf(points).sum(axis=1))
    proposal = run_rounds(build_state(density, rng.laplace(size=(300, 4)), rng), density, 3, rng).proposal
    log_normalizer, _ = proposal.draw_points(rng, 20_000, density).rejection_sums.estimate_log_normalizer()
    points = rng.laplace(size=(20_000, 4))
    log_proposal = proposal.compute_log_density(points, density.space) - log_normalizer
    weights = np.exp(density.compute_log_density(points) - log_proposal)
    assert np.mean([weights[is_tail].mean() for is_tail in np.abs(points.T) > stats.laplace.isf(0.05)]) < 0.95


@pytest.mark.slow
def test_local_kernels_reach_a_tail_that_the_proposal_misses(rng):
    """The proposal is eight times too narrow. Of the 4.6% beyond 2, the chains find half, and none without them."""
    density, tail_fractions = build_density(2, compute_normal_log_density), []
    for _ in range(RUN_COUNT):
        initial = build_state(density, rng.normal(0, [0.12, 1], (300, 2)), rng)
        adaptation = replace(run_rounds(initial, density, 1, rng), proposal=initial.proposal, efficiencies=(0.2,))
        state = start_sampling(adaptation, density, TARGET_ESS, False, rng)
        while state.chains.transition_count < 40_000:
            state = extend_chains(state, density, TARGET_ESS, None, rng)
        tail_fractions.append(np.mean(np.abs(state.chains.draws.points[..., 0]) > 2))
    assert np.mean(tail_fractions) > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_final_coverage_check_adds_a_mode_that_the_chains_never_visit(seed):
    """Half of the mass is in a mode that is 30 times narrower than the other in each of four parameters."""

    def compute_log_likelihood(points):
        return np.logaddexp(compute_normal_log_density(points), stats.norm.logpdf(points, 0.7, 1 / 30).sum(axis=1))

    parameters = dict.fromkeys("abcd", (-10, 10))
    posterior = sample_posterior(parameters, compute_log_likelihood, {"vectorized": True}, seed=seed)
    assert_probability(posterior, np.linalg.norm(posterior.points - 0.7, axis=1) < 0.2, 0.5)
