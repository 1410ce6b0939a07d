"""One invariance harness for every kernel: started from exact draws, it must keep them exact."""

import emcee
import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.distributions.fitted_density import fit_density
from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.surrogate import fit_surrogate
from mcbayes.inference.mcmc import driver
from mcbayes.inference.mcmc.adaptation.proposal import Proposal, ProposalComponent
from mcbayes.inference.mcmc.kernels import base, crank_nicolson, independence, local, schedule
from mcbayes.inference.mcmc.kernels.independence import IndependenceKernel
from mcbayes.inference.mcmc.kernels.renewal import RenewalKernel, RenewalState
from mcbayes.inference.mcmc.kernels.schedule import LOCAL_KERNELS
from mcbayes.inference.mcmc.kernels.standalone import StandaloneMove
from mcbayes.inference.mcmc.kernels.walkers import draw_candidates, evaluate_walkers
from tests.inference.mcmc.assertions import MAX_Z_SCORE, assert_marginal, sample_posterior

WALKER_COUNT, STEP_COUNT = 4000, 12
UNITS = np.array([1e-20, 1e-3, 1, 1e6, 1e25])
CHOLESKY_FACTOR = np.linalg.cholesky(0.7 + 0.3 * np.eye(5))
SPACE = ParameterSpace(tuple("abcde"), np.outer(UNITS, [-30, 40]), *np.zeros((3, 5), bool))
STATELESS_KERNELS = (IndependenceKernel, *LOCAL_KERNELS)


def transform_from_normal(normal, curvature=0.5):
    """Return draws of a correlated, curved distribution in five very different units."""
    points = normal @ CHOLESKY_FACTOR.T
    points[:, 4] += curvature * points[:, 0] ** 2
    return points * UNITS


def transform_to_normal(points):
    points = points / UNITS
    points[:, 4] -= 0.5 * points[:, 0] ** 2
    return np.linalg.solve(CHOLESKY_FACTOR, points.T).T


def compute_log_likelihood(points):
    return -0.5 * np.sum(transform_to_normal(points) ** 2, axis=1)


def create_density():
    return PosteriorDensity(SPACE, lambda points: np.zeros(len(points)), lambda x: compute_log_likelihood(x)[:, None])


@pytest.fixture(scope="module")
def proposal():
    """Deliberately inaccurate: two displaced components, one with a surrogate for another density."""
    rng = np.random.default_rng(0)
    samples = [transform_from_normal(shift + 1.1 * rng.normal(size=(2000, 5)), 0.4) for shift in (0.4, -0.6)]
    first, second = (fit_density(each, np.ones(2000), SPACE.bounds, SPACE.periodic, rng) for each in samples)
    transformed = first.transform_points(samples[0])
    log_density = 0.7 * compute_log_likelihood(samples[0]) + np.sin(samples[0][:, 2])
    surrogate = fit_surrogate(
        transformed, log_density - transformed.log_jacobian, np.arange(2000) % 8 == 0, (), 100, rng
    )
    log_integral = float(np.median(log_density - first.compute_log_density(samples[0])))
    components = ProposalComponent(first, surrogate), ProposalComponent(second)
    return Proposal(components, np.array([0.7, 0.3]), log_integral).calibrate_rejection(SPACE, rng)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def draw_exact_walkers(proposal, rng, walker_count=WALKER_COUNT):
    return evaluate_walkers(transform_from_normal(rng.normal(size=(walker_count, 5))), proposal, create_density())


def create_kernel(kernel_type, proposal, rng, walker_count=WALKER_COUNT):
    if kernel_type is IndependenceKernel:
        return IndependenceKernel(proposal)
    if kernel_type is RenewalKernel:
        candidates, _ = draw_candidates(proposal, 500, create_density(), rng)
        walkers = draw_exact_walkers(proposal, rng, walker_count)
        return RenewalKernel(proposal, RenewalState.from_walkers(walkers, candidates, rng))
    return kernel_type(proposal, UNITS * (1 + rng.normal(size=(50, 5))) / 2, kernel_type.INITIAL_STEP_SIZE)


def compute_max_z_score(initial_points, final_points, final_log_density):
    """Return the largest error of a first or second moment, in standard errors."""
    assert np.mean(np.any(final_points != initial_points, axis=1)) > 0.7
    np.testing.assert_allclose(final_log_density, compute_log_likelihood(final_points))
    normal = transform_to_normal(final_points)
    first, second = np.triu_indices(5, 1)
    terms = np.hstack([normal, (normal**2 - 1) / np.sqrt(2), normal[:, first] * normal[:, second]])
    return np.abs(terms.mean(axis=0)).max() * np.sqrt(len(terms))


def measure_invariance_error(kernel_types, proposal, rng):
    kernels = [create_kernel(kernel_type, proposal, rng) for kernel_type in kernel_types]
    initial = draw_exact_walkers(proposal, rng)
    final = driver.run_kernels(initial, kernels, np.arange(STEP_COUNT) % len(kernels), create_density(), rng)[-1]
    return compute_max_z_score(initial.points, final.points, final.log_density)


@pytest.mark.parametrize("kernel_type", [RenewalKernel, *STATELESS_KERNELS])
def test_kernel_leaves_the_posterior_invariant(kernel_type, proposal, rng):
    assert measure_invariance_error([kernel_type], proposal, rng) < MAX_Z_SCORE


def test_local_kernels_may_alternate_with_the_renewal_kernel(proposal, rng):
    assert measure_invariance_error([RenewalKernel, *LOCAL_KERNELS], proposal, rng) < MAX_Z_SCORE


@pytest.mark.parametrize("kernel_type", STATELESS_KERNELS)
def test_kernel_leaves_the_density_of_a_plain_emcee_sampler_invariant(kernel_type, proposal, rng):
    move = StandaloneMove(create_kernel(kernel_type, proposal, rng), proposal, SPACE)
    sampler = emcee.EnsembleSampler(WALKER_COUNT, 5, compute_log_likelihood, moves=move, vectorize=True)
    initial_points = draw_exact_walkers(proposal, rng).points
    final = sampler.run_mcmc(emcee.State(initial_points, random_state=np.random.RandomState(0).get_state()), STEP_COUNT)
    assert compute_max_z_score(initial_points, final.coords, final.log_prob) < MAX_Z_SCORE


@pytest.mark.parametrize(
    ("module", "kernel_type"),
    [(independence, IndependenceKernel), (local, crank_nicolson.CrankNicolsonKernel)],
)
def test_harness_detects_a_missing_hastings_ratio(module, kernel_type, proposal, rng, monkeypatch):
    def apply_symmetric_test(walkers, candidates, log_hastings_ratio, rng):
        return base.apply_metropolis_test(walkers, candidates, 0.0, rng)

    monkeypatch.setattr(module, "apply_metropolis_test", apply_symmetric_test)
    assert measure_invariance_error([kernel_type], proposal, rng) > 2 * MAX_Z_SCORE


def test_harness_detects_wrong_holding_times(proposal, rng, monkeypatch):
    compute_holding_times = RenewalState.compute_holding_times
    monkeypatch.setattr(RenewalState, "compute_holding_times", lambda *args: np.sqrt(compute_holding_times(*args)))
    assert measure_invariance_error([RenewalKernel], proposal, rng) > 2 * MAX_Z_SCORE


def test_renewal_kernel_holds_each_draw_for_its_rounded_weight(proposal, rng):
    kernel, walker = create_kernel(RenewalKernel, proposal, rng, 1), draw_exact_walkers(proposal, rng, 1)
    chain = driver.run_kernels(walker, [kernel], np.zeros(300, int), create_density(), rng)
    completed = kernel.candidates[: -len(kernel.state.queue) - 1]
    step_counts = (chain.points[:, 0, 0] == completed.points[:, :1]).sum(axis=1)
    assert step_counts.max() > 2
    assert np.abs(step_counts - np.exp(completed.log_weight - kernel.state.log_unit_weight)).max() < 1


def test_independent_draws_of_all_steps_are_one_call_of_compute_log_prob(proposal, rng, monkeypatch):
    batch_sizes, compute_log_prob = [], driver._BatchSampler.compute_log_prob

    def record_batch(sampler, coords, log_prior=None):
        batch_sizes.append(len(coords))
        return compute_log_prob(sampler, coords, log_prior)

    monkeypatch.setattr(driver._BatchSampler, "compute_log_prob", record_batch)
    walkers, density = draw_exact_walkers(proposal, rng, 10), create_density()
    driver.run_kernels(walkers, [IndependenceKernel(proposal)], np.zeros(7, int), density, rng)
    assert batch_sizes == [70] == [density.call_count]


def test_new_local_kernel_needs_only_its_registration(tmp_path, monkeypatch):
    call_counts = []

    class RandomWalkKernel(local.LocalKernel):
        INITIAL_STEP_SIZE = 1.0

        def propose_points(self, points, space, rng):
            call_counts.append(len(points))
            return points + self.step_size * rng.normal(size=points.shape), 0.0

    def sample_integer(**options):  # SMC runs the local kernels
        return sample_posterior(
            {"k": stats.poisson(9), "x": (-9, 9)}, lambda x: -x * x / 2, {"by_name": True}, ess=200, **options
        )

    with pytest.warns(mb.ConvergenceWarning):
        sample_integer(checkpoint=tmp_path / "fit", max_calls=3000)
    monkeypatch.setattr(schedule, "LOCAL_KERNELS", (*LOCAL_KERNELS, RandomWalkKernel))
    assert_marginal(sample_integer(checkpoint=tmp_path / "fit"), "x", stats.norm())
    assert call_counts
