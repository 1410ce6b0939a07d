"""Centered funnels given as plain functions, against the exact marginal of the scale parameter."""

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.mcmc.adaptation.coverage import UNDERCOVERAGE_RATIO
from mcbayes.inference.mcmc.adaptation.funnel_profile import fit_funnel_density
from mcbayes.inference.mcmc.adaptation.funnels import find_neck_problems
from mcbayes.inference.mcmc.adaptation.initial_components import fit_clustered_proposal
from mcbayes.inference.mcmc.adaptation.proposal import Proposal, ProposalComponent
from mcbayes.inference.mcmc.adaptation.state import AdaptationState
from mcbayes.numerics.transforms import fit_standardizing_transform
from tests.benchmarks.problems import build_hierarchy
from tests.inference.mcmc.assertions import assert_evidence, assert_marginal, assert_probability, sample_posterior

NECK_MASSES = (0.003, 0.01, 0.03)
LOG_VARIANCE = stats.norm(0, 3)
SPACE = ParameterSpace(("a", "b", "mean", "tau"), np.array([[-np.inf, np.inf]] * 3 + [[0, 5]]), *np.zeros((3, 4), bool))


def compute_neal_log_density(points):
    """Neal's funnel, with the log variance last."""
    latent, log_variance = points[:, :-1], points[:, -1]
    squared_norms = np.sum(latent**2, axis=1) * np.exp(-log_variance)
    return (
        LOG_VARIANCE.logpdf(log_variance) - (squared_norms + latent.shape[1] * (log_variance + np.log(2 * np.pi))) / 2
    )


def sample_neal_funnel(latent_count, **options):
    parameters = {f"x{index}": (-4000, 4000) for index in range(latent_count)} | {"log_variance": (-15, 15)}
    return sample_posterior(parameters, compute_neal_log_density, {"vectorized": True}, **options)


@pytest.mark.parametrize(
    ("latent_count", "seed"), [(3, 0), *(pytest.param(9, seed, marks=pytest.mark.slow) for seed in (1, 2))]
)
def test_neck_of_neals_funnel_has_its_exact_mass(latent_count, seed):
    posterior = sample_neal_funnel(latent_count, ess=20_000, seed=seed)
    assert_marginal(posterior, "log_variance", LOG_VARIANCE)
    for mass in NECK_MASSES:
        assert_probability(posterior, posterior["log_variance"] < LOG_VARIANCE.ppf(mass), mass)
    assert_evidence(posterior, -np.log(30) - latent_count * np.log(8000))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_neck_of_eight_schools_has_its_exact_mass(seed):
    problem = build_hierarchy()
    posterior = sample_posterior(problem.parameters, problem.log_likelihood, ess=20_000, seed=seed)
    exact_draws, _ = problem.draw_reference()
    for mass in NECK_MASSES:
        assert_probability(posterior, posterior["x0"] < np.quantile(exact_draws[:, 0], mass), mass)


@pytest.mark.slow
def test_funnel_resumes_with_the_same_draws(tmp_path):
    expected = sample_neal_funnel(3)
    with pytest.warns(mb.ConvergenceWarning):
        sample_neal_funnel(3, checkpoint=tmp_path / "run", max_calls=expected.diagnostics.calls - 2000)
    np.testing.assert_array_equal(sample_neal_funnel(3, checkpoint=tmp_path / "run").points, expected.points)


def compute_hierarchical_log_density(points):
    """Normalized: tau is uniform, and a and b are normal about a unit normal mean."""
    means, taus = points[:, 2:3], points[:, 3:]
    return stats.norm.logpdf(means[:, 0]) + stats.norm.logpdf(points[:, :2], means, taus).sum(axis=1) - np.log(5)


@pytest.fixture(scope="module")
def exact_draws():
    rng = np.random.default_rng(0)
    means, taus = rng.normal(size=(4000, 1)), rng.uniform(0, 5, (4000, 1))
    points = np.hstack([rng.normal(means, taus, (4000, 2)), means, taus])
    return DensityPoints(points, compute_hierarchical_log_density(points))


@pytest.fixture(scope="module")
def funnel(exact_draws):
    density = PosteriorDensity(SPACE, compute_hierarchical_log_density, lambda points: np.zeros((len(points), 1)))
    standardizing = fit_standardizing_transform(exact_draws.points, np.ones(4000), SPACE.bounds, SPACE.periodic)
    return fit_funnel_density(density, standardizing, 3)


def test_funnel_density_is_invertible_and_matches_every_exact_draw(funnel, exact_draws):
    latent = funnel.transform_points(exact_draws.points).latent
    np.testing.assert_allclose(funnel.invert_latent(latent), exact_draws.points, atol=1e-9)
    log_density = stats.norm.logpdf(latent).sum(axis=1) + funnel.transform_points(exact_draws.points).log_jacobian
    errors = log_density - exact_draws.log_density
    assert np.abs(errors).max() < np.log(UNDERCOVERAGE_RATIO)
    assert np.mean(np.exp(errors)) == pytest.approx(1, abs=0.01)


def test_neck_is_reported_only_if_the_proposal_misses_it(funnel, exact_draws):
    def find_problems(proposal, draws):
        return find_neck_problems(
            AdaptationState(proposal, exact_draws, exact_draws[:0], draws.points), proposal, draws, SPACE
        )

    assert not find_problems(Proposal((ProposalComponent(funnel),), np.ones(1)), exact_draws)
    reached = exact_draws[exact_draws.points[:, 3] > 0.05]
    bulk = reached.points[reached.points[:, 3] > 0.5]
    fitted = fit_clustered_proposal(bulk, np.ones(len(bulk)), SPACE, np.random.default_rng(0))
    [problem] = find_problems(fitted, reached)
    assert "funnel" in problem
