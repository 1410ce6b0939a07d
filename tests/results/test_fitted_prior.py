import pickle

import numpy as np
import pytest
from scipy import integrate, stats

import mcbayes as mb
from mcbayes.likelihoods import Normal, Poisson
from tests.analysis.reference_posteriors import (
    build_polynomial_posterior,
    build_posterior_from_draws,
    simulate_line_data,
    solve_linear_model,
)

X, Y = simulate_line_data()
DRAW_COUNT = 4000


def fit_prior(parameters, log_likelihood, points, log_prior=None):
    return build_posterior_from_draws(
        mb.Model(parameters, log_likelihood, log_prior, vectorized=True), points
    ).as_prior()


def assert_draws_follow(prior, column, cdf):
    draws = prior.rvs(size=3000, random_state=1)
    assert np.isfinite(prior.logpdf(draws)).all()
    assert stats.kstest(draws[:, column], cdf).pvalue > 1e-3


@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e30])
def test_a_posterior_concentrated_at_a_bound_keeps_it_in_any_units(unit):
    exact = stats.expon(scale=unit)
    prior = fit_prior({"a": (0, np.inf)}, lambda a: -a / unit, exact.rvs(DRAW_COUNT, np.random.default_rng(0)))
    grid = np.linspace(0, 30, 3001)[1:] * unit - 0.005 * unit
    assert np.exp(prior.logpdf(grid)).sum() * 0.01 * unit == pytest.approx(1, abs=0.005)
    assert np.allclose(prior.logpdf(grid[:400]), exact.logpdf(grid[:400]), atol=0.05)
    assert prior.logpdf(-1e-9 * unit) == -np.inf
    assert_draws_follow(prior, 0, exact.cdf)
    assert mb.Model({"a": prior}, lambda a: 0.0).free[0].bounds == (0, np.inf)


def test_a_correlated_gaussian_is_right_far_into_its_tails():
    mean, covariance, _ = solve_linear_model(np.vander(X, 2, increasing=True), Y, 0.5, 0, 5)
    prior = build_polynomial_posterior(X, Y, 0.5).as_prior()
    angles = np.linspace(0, 2 * np.pi, 12)
    for radius in (0, 1, 2, 3.5):
        points = mean + radius * np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.cholesky(covariance).T
        assert np.allclose(prior.logpdf(points), stats.multivariate_normal(mean, covariance).logpdf(points), atol=0.05)
    assert prior.divergence < 0.002
    assert np.isfinite(prior.logpdf(mean + 1000)).all()


def test_a_phase_across_its_period_boundary():
    exact, phase = stats.vonmises(4, loc=0.1), mb.Parameter((0, 2 * np.pi), periodic=True)
    points = exact.rvs(DRAW_COUNT, np.random.default_rng(0)) % (2 * np.pi)
    prior = fit_prior({"phase": phase}, lambda phase: 4 * np.cos(phase - 0.1), points)
    grid = np.linspace(0, 2 * np.pi, 2001)
    assert integrate.trapezoid(np.abs(np.exp(prior.logpdf(grid)) - exact.pdf(grid)), grid) < 0.02
    assert_draws_follow(prior, 0, lambda x: exact.cdf(x) - exact.cdf(0))
    assert mb.Model({"phase": prior}, lambda phase: 0.0).free[0].periodic


@pytest.mark.slow
@pytest.mark.parametrize("mass", [[0.02, 0.3, 0.05, 0.4, 0.03, 0.2], [0.99, 0.01, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0]])
def test_an_integer_keeps_its_irregular_probabilities_and_its_correlation(mass):
    rng, mass = np.random.default_rng(0), np.array(mass)
    n = rng.choice(6, DRAW_COUNT, p=mass)
    parameters = {"n": stats.randint(0, 6), "a": (-20, 20)}
    points = np.column_stack([n, rng.normal(n / 2)])
    prior = fit_prior(parameters, lambda n, a: np.log(mass[n] + 1e-30) - 0.5 * (a - n / 2) ** 2, points)
    grid = np.linspace(-10, 12, 441)
    fitted_mass = np.exp([prior.logpdf(np.column_stack([np.full(441, k), grid])) for k in range(6)]) * 0.05
    exact = mass[:, None] * stats.norm.pdf(grid, np.arange(6)[:, None] / 2) * 0.05
    assert fitted_mass.sum() == pytest.approx(1, abs=0.015)
    assert np.abs(fitted_mass - exact).sum() / 2 < 0.02
    assert np.all(prior.logpdf([[2.5, 1], [6, 1]]) == -np.inf)
    assert np.allclose(
        np.bincount(prior.rvs(4000, 1)[:, 0].astype(int), minlength=6) / 4000, fitted_mass.sum(1), atol=4 * 0.008
    )
    assert [variable.integer for variable in mb.Model({("n", "a"): prior}, lambda n, a: 0.0).free] == [True, False]


def test_a_joint_constraint_is_kept():
    points = np.sort(np.random.default_rng(0).standard_normal((DRAW_COUNT, 2)))
    prior = fit_prior(["a", "b"], lambda a, b: -0.5 * (a**2 + b**2), points, lambda a, b: np.where(a < b, 0, -np.inf))
    assert prior.logpdf([0.01, 0]) == -np.inf
    assert np.mean(np.abs(prior.logpdf(points) - stats.norm.logpdf(points).sum(axis=1) - np.log(2))) < 0.03
    assert_draws_follow(prior, 1, lambda x: stats.norm.cdf(x) ** 2)


def test_two_distant_modes_keep_their_weights():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((DRAW_COUNT, 2)) + np.outer(rng.random(DRAW_COUNT) < 0.1, [20, 0])

    def log_likelihood(a, b):
        return np.logaddexp(np.log(0.9) - a**2 / 2, np.log(0.1) - (a - 20) ** 2 / 2) - b**2 / 2

    prior = fit_prior({"a": (-50, 50), "b": (-50, 50)}, log_likelihood, points)
    assert_draws_follow(prior, 0, lambda x: 0.9 * stats.norm.cdf(x) + 0.1 * stats.norm.cdf(x, 20))


@pytest.mark.slow
def test_a_shape_that_cannot_be_fitted_is_rejected():
    rng = np.random.default_rng(0)
    points = rng.integers(0, 10, (DRAW_COUNT, 3)) + 0.02 * rng.standard_normal(
        (DRAW_COUNT, 3)
    )  # a thousand narrow peaks
    with pytest.raises(ValueError, match=r"too poor to be a prior.*both data sets at once"):
        fit_prior(["a", "b", "c"], lambda theta: -0.5 * np.sum(((theta - theta.round()) / 0.02) ** 2, axis=1), points)


def test_unconverged_and_tiny_results_are_rejected():
    with pytest.raises(ValueError, match=r"not converged.*Too short"):
        build_polynomial_posterior(X, Y, 0.5, problems=("Too short.",)).as_prior()
    with pytest.raises(ValueError, match="too few"):
        build_polynomial_posterior(X, Y, 0.5, draws=20).as_prior()


def test_a_loaded_result_gives_a_prior_that_pickles(tmp_path):
    posterior = build_polynomial_posterior(X, Y, 0.5)
    posterior.save(tmp_path / "fit.nc")
    prior = pickle.loads(pickle.dumps(mb.load(tmp_path / "fit.nc").as_prior()))
    assert np.allclose(prior.logpdf(posterior.points), posterior.as_prior().logpdf(posterior.points))
    with pytest.raises(ValueError, match="in that order"):
        mb.Model({("b", "a"): prior}, lambda a, b: 0.0)


def build_decay_likelihood(rows):
    time = np.linspace(0, 4, 24)
    counts = np.random.default_rng(0).poisson(12 * np.exp(-time / 1.5) + 0.5)
    return Poisson(counts[rows], lambda a, b: a * np.exp(-time[rows] / b) + 0.5)


def build_line_likelihood(rows):
    return Normal(Y[rows], lambda a, b: a + b * X[rows], 0.5)


@pytest.mark.parametrize(
    "build_likelihood", [build_line_likelihood, pytest.param(build_decay_likelihood, marks=pytest.mark.slow)]
)
def test_two_batches_give_the_posterior_of_one_and_the_evidences_multiply(build_likelihood):
    priors, options = {"a": (0, 40), "b": (0.1, 10)}, {"method": "ensemble", "seed": 1, "progress": False}
    first = mb.sample(mb.Model(priors, build_likelihood(slice(0, None, 4))), **options)
    second = mb.sample(
        mb.Model(
            {("a", "b"): first.as_prior()},
            build_likelihood(np.arange(len(build_likelihood(slice(None)).observed)) % 4 > 0),
        ),
        **options,
    )

    a, b = (axis.ravel() for axis in np.meshgrid(np.arange(0.02, 40, 0.04), np.arange(0.12, 10, 0.04)))
    mass = np.exp(build_likelihood(slice(None)).evaluate({"a": a, "b": b})) * 0.04**2 / (40 * 9.9)
    for name, grid in (("a", a), ("b", b)):
        mean = np.average(grid, weights=mass)
        sd, error = np.average((grid - mean) ** 2, weights=mass) ** 0.5, 4 / second.diagnostics.ess**0.5
        assert abs(second[name].mean() - mean) < error * sd
        distance = np.abs(second[name] - mean)
        assert abs(distance.mean() - np.average(np.abs(grid - mean), weights=mass)) < error * distance.std()
    error = np.hypot(first.evidence.error, second.evidence.error)
    assert abs(first.evidence.log + second.evidence.log - np.log(mass.sum())) < 4 * error


def test_data_that_move_a_fitted_prior_beyond_its_draws_are_reported():
    prior = fit_prior({"a": (-50, 50)}, lambda a: -0.5 * a**2, np.random.default_rng(0).standard_normal(DRAW_COUNT))
    with pytest.warns(mb.ConvergenceWarning, match="beyond the earlier draws.*both data sets at once"):
        far = mb.sample(mb.Model({"a": prior}, Normal(10.0, "a", 1.0)), ess=400, seed=1, progress=False)
    assert not far.diagnostics.converged


@pytest.mark.slow
def test_a_ring_and_heavy_tails_are_fitted():
    rng = np.random.default_rng(0)
    radius, angle = rng.normal(5, 0.3, DRAW_COUNT), rng.uniform(0, 2 * np.pi, DRAW_COUNT)
    ring = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])
    shapes = [
        (ring, lambda theta: stats.norm.logpdf(np.hypot(*theta.T), 5, 0.3) - np.log(2 * np.pi * np.hypot(*theta.T))),
        (rng.standard_cauchy((DRAW_COUNT, 2)), lambda theta: stats.cauchy.logpdf(theta).sum(axis=1)),
    ]
    for points, exact in shapes:
        assert np.mean(np.abs(fit_prior(["a", "b"], exact, points).logpdf(points) - exact(points))) < 0.05


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_no_mass_is_fitted_where_there_are_no_draws(seed):
    points = np.random.default_rng(seed).standard_cauchy((DRAW_COUNT, 2))  # a cross, with empty corners
    exact = stats.cauchy.logpdf(points).sum(axis=1)
    prior = fit_prior(["a", "b"], lambda theta: stats.cauchy.logpdf(theta).sum(axis=1), points)
    assert np.mean(exact - prior.logpdf(points)) < 0.01


@pytest.fixture(scope="module")
def laplace_prior():
    """A fit to a density with a kink, which the smooth correction cannot reproduce."""
    draws = np.random.default_rng(0).laplace(size=DRAW_COUNT)
    return fit_prior({"a": (-50, 50)}, lambda a: -np.abs(a), draws)


@pytest.mark.slow
@pytest.mark.parametrize(("center", "sd"), [(0, 0.02), (0.1, 0.02), (1.5, 0.1), (0, 1)])
def test_evidence_error_includes_the_misfit_of_the_fitted_prior(laplace_prior, center, sd):
    model = mb.Model({"a": laplace_prior}, Normal(center, "a", sd))
    evidence = mb.sample(model, method="quadrature", seed=1, progress=False).evidence
    grid = center + sd * np.linspace(-8, 8, 16_001)
    expected = np.log(integrate.trapezoid(stats.laplace.pdf(grid) * stats.norm.pdf(center, grid, sd), grid))
    assert abs(evidence.log - expected) < 3 * evidence.error
    assert evidence.error < 0.01 + 2 * abs(evidence.log - expected)
