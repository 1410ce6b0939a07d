"""The models of several parameters."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import mcbayes as mb
from mcbayes.exceptions import NotConjugateError
from mcbayes.likelihoods import Binomial, Multinomial, Normal, Poisson
from tests.inference.conjugate.oracles import assert_consistent, fit_exact, get_moments, integrate_density

T = np.array([0.0, 1, 2, 3, 5, 8, 9, 11])
Y = np.array([1.2, 1.4, 2.7, 2.4, 3.9, 5.6, 5.3, 7.1])
DESIGN = np.column_stack([np.ones(T.size), T])
LINE = mb.LinearMean(DESIGN, ["a", "b"])
COVARIANCE = 0.2 * np.exp(-np.abs(T - T[:, None]) / 2)
POSITIVE, REAL = (0, np.inf), (-np.inf, np.inf)
CORRELATED = stats.multivariate_normal([1, 0], [[2, 0.5], [0.5, 1]])


def compute_line_log_density(a, b):
    return stats.multivariate_normal(Y, COVARIANCE).logpdf(a[..., None] + b[..., None] * T)


@pytest.mark.parametrize(
    ("priors", "log_prior"),
    [
        (
            {"a": stats.norm(0, 1), "b": stats.norm(1, 0.2)},
            lambda a, b: stats.norm.logpdf(a) + stats.norm.logpdf(b, 1, 0.2),
        ),
        ({("a", "b"): CORRELATED}, lambda a, b: CORRELATED.logpdf(np.stack([a, b], -1))),
        ({("b", "a"): CORRELATED}, lambda a, b: CORRELATED.logpdf(np.stack([b, a], -1))),
        ({"b": (-5, 5), "a": (-10, 10)}, lambda a, b: -np.log(200)),
    ],
)
def test_linear_model_against_integration(priors, log_prior):
    log_evidence, means, sds = integrate_density(
        lambda a, b: log_prior(a, b) + compute_line_log_density(a, b), (-3, 5), (0, 1), nodes=80
    )
    posterior = fit_exact(priors, Normal(Y, LINE, cov=COVARIANCE))
    assert posterior.evidence.log == approx(log_evidence, abs=1e-9)
    assert np.ravel(get_moments(posterior, "a", "b")) == approx([*means, *sds], rel=1e-8)
    assert_consistent(posterior)


def test_draws_have_the_joint_covariance_and_weights_are_sensitivities():
    def fit(prior_mean, ess=10):
        return fit_exact({"a": stats.norm(prior_mean, 0.3), "b": REAL}, Normal(Y, LINE, 0.4), ess=ess)

    posterior = fit(0, ess=20_000)
    covariance = np.linalg.inv(DESIGN.T @ DESIGN / 0.16 + np.diag([1 / 0.09, 0]))
    assert posterior.hyperparameters["a", "b"]["cov"] == approx(covariance)
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), posterior.points.T)
    assert np.cov(whitened) == approx(np.eye(2), abs=4 * np.sqrt(2 / 20_000))
    sensitivity = fit(1).marginal("a").mean() - posterior.marginal("a").mean()
    assert posterior.hyperparameters["a", "b"]["prior_weight"] == approx({"a": sensitivity, "b": 0})


def test_normal_with_unknown_mean_and_variance():
    prior = stats.normal_inverse_gamma(2, 0.5, 6, 3)

    def log_density(mean, variance):
        return prior.logpdf(mean, variance) + stats.norm.logpdf(Y, mean[..., None], variance[..., None] ** 0.5).sum(-1)

    log_evidence, means, sds = integrate_density(log_density, (-5, 12), (0.1, 80), nodes=200)
    posterior = fit_exact({("mean", "v"): prior}, Normal(Y, "mean", variance="v"), ess=4000)
    assert posterior.evidence.log == approx(log_evidence, abs=1e-8)
    assert np.ravel(get_moments(posterior, "mean", "v")) == approx([*means, *sds], rel=1e-6)
    assert_consistent(posterior)
    standardized = (posterior["mean"] - means[0]) / np.sqrt(posterior["v"] / (0.5 + Y.size))
    assert stats.kstest(standardized, "norm").pvalue > 1e-4
    assert stats.kstest(posterior["v"], posterior.marginal("v").cdf).pvalue > 1e-4


def test_line_with_unknown_errors_gives_the_least_squares_intervals():
    likelihood = Normal(Y, LINE, "sd")
    posterior = fit_exact({"sd": POSITIVE, "a": REAL, "b": REAL}, likelihood, mb.jeffreys(likelihood, over="sd"))
    fit = stats.linregress(T, Y)
    assert posterior.marginal("b").interval(0.95) == approx(stats.t(T.size - 2, fit.slope, fit.stderr).interval(0.95))
    assert_consistent(posterior)


def test_flat_prior_on_the_sd():
    y = np.random.default_rng(0).normal(3, 2, 60)

    def log_density(mean, sd):
        return stats.norm.logpdf(y, mean[..., None], sd[..., None]).sum(-1) - np.log(200 * 50)

    log_evidence, means, sds = integrate_density(log_density, (0, 6), (0.8, 5), nodes=80)
    posterior = fit_exact({"mean": (-100, 100), "sd": (0, 50)}, Normal(y, "mean", "sd"))
    assert posterior.evidence.log == approx(log_evidence, abs=1e-8)
    assert np.ravel(get_moments(posterior, "mean", "sd")) == approx([*means, *sds], rel=1e-7)


def test_moments_that_do_not_exist_are_infinite():
    posterior = fit_exact({"mean": REAL, "sd": POSITIVE}, Normal(Y[:4], "mean", "sd"))
    assert np.isfinite(posterior.marginal("sd").mean())
    assert posterior.marginal("sd").std() == np.inf


def test_sums_share_coefficients_and_fixed_ones_shift_the_mean():
    both = Normal(Y, mb.LinearMean(np.c_[DESIGN, T**2], ["a", "b", "c"]), 0.4) + Normal([0.7, 0.3], ["a", "b"], 0.1)
    joint = fit_exact({"a": REAL, "b": REAL, "c": 0.01}, both + Poisson(3, "c"))
    plain = fit_exact({"a": stats.norm(0.7, 0.1), "b": stats.norm(0.3, 0.1)}, Normal(Y - 0.01 * T**2, LINE, 0.4))
    assert np.ravel(get_moments(joint, "a", "b")) == approx(np.ravel(get_moments(plain, "a", "b")))
    assert_consistent(joint)


def test_parameter_coupling_is_transitive():
    likelihood = Normal([1, 2], ["d", "c"], 1) + Normal([3, 4], ["c", "b"], 1) + Normal(Y, LINE, 0.4)
    posterior = fit_exact(dict.fromkeys("abcd", REAL), likelihood)
    assert get_moments(posterior, "c", "d")[0] == approx([2.5, 1])
    assert_consistent(posterior)


@given(st.lists(st.integers(-30, 30), min_size=3, max_size=3), st.permutations("abc"))
def test_units_and_order_do_not_change_the_result(powers, order):
    def fit(units, order):
        priors = {name: stats.norm(0.1 * unit, 2 * unit) for name, unit in zip("abc", units, strict=True)}
        mean = mb.LinearMean(np.c_[DESIGN, T**2] / units, list("abc"))
        posterior = fit_exact({name: priors[name] for name in order}, Normal(Y, mean, cov=COVARIANCE), ess=10)
        return [*np.ravel(get_moments(posterior, *"abc") / units), posterior.evidence.log]

    assert fit(10.0 ** np.array(powers), order) == approx(fit(np.ones(3), "abc"), rel=1e-8)


def test_badly_conditioned_polynomial_over_many_blocks_of_data():
    t = np.linspace(1000, 1010, 100_000)
    matrix, truth = np.vander(t, 4), np.array([1e-3, -2, 3, 4])
    posterior = fit_exact({"c": mb.Parameter(REAL, size=4)}, Normal(matrix @ truth, mb.LinearMean(matrix, "c"), 1))
    means, sds = get_moments(posterior, *posterior.names)
    assert np.abs((means - truth) / sds).max() < 1e-4


@pytest.mark.parametrize(
    ("priors", "likelihood", "reason"),
    [
        ({"a": (1, 9), "b": REAL}, Normal(Y, LINE, 0.4), r"bounds of 'a', \[1, 9\], cut off"),
        ({"a": stats.halfnorm(), "b": REAL}, Normal(Y, LINE, 0.4), "bounds of 'a'"),
        ({"a": stats.cauchy(), "b": REAL}, Normal(Y, LINE, 0.4), "prior of 'a'"),
        ({"a": stats.expon(-50), "b": REAL}, Normal(Y, LINE, 0.4), "neither normal nor flat"),
        ({"a": mb.Mixture([stats.norm(), stats.norm(1)]), "b": REAL}, Normal(Y, LINE, 0.4), "mixture"),
        ({("a", "b"): stats.multivariate_t([0, 0])}, Normal(Y, LINE, 0.4), "joint prior of a, b"),
        ({("a", "b"): CORRELATED}, Poisson(3, "a"), "no conjugate prior that is joint"),
        ({"a": (0, 9), "b": (0, 9)}, Poisson(T, LINE), "only a normal's mean"),
        ({"m": stats.norm(0, 9), "v": stats.invgamma(2)}, Normal(Y, "m", variance="v"), "does not scale"),
        ({("m", "v"): stats.normal_inverse_gamma()}, Normal(Y, "m", "v"), "scale with one variance"),
        ({("v", "m"): stats.normal_inverse_gamma()}, Normal(Y, "m", variance="v"), "scale with one variance"),
        ({("m", "v"): stats.normal_inverse_gamma()}, Normal(Y, "m", 1), "scale with one variance"),
        ({"m": REAL, "s": POSITIVE}, Normal(Y, "m", "s") + Normal(1, "m", 1), "scale with one variance"),
        ({"m": REAL, "s": (0, 4)}, Normal(Y, "m", "s"), "bounds of 's'"),
        ({"m": (0, 1), "s": (0.1, 4)}, Normal(1, "m", "s"), "only bounds"),
        ({"a": (0, 1), "b": (0, 1)}, Normal(1, mb.LinearMean([[1, 1]], ["a", "b"]), 1), "do not determine a, b"),
        ({("a", "b"): stats.dirichlet([1, 1])}, Binomial(1, 2, "a"), "needs a Multinomial"),
    ],
)
def test_nonconjugate_linear_model_error_gives_the_reason(priors, likelihood, reason):
    with pytest.raises(NotConjugateError, match=reason):
        fit_exact(priors, likelihood)


@pytest.mark.parametrize(
    ("priors", "likelihood", "message"),
    [
        (dict.fromkeys("abc", REAL), Normal(Y, mb.LinearMean(np.c_[DESIGN, 3 * T], list("abc")), 1), "determine b, c"),
        ({"m": REAL, "s": POSITIVE}, Normal([1, 2], "m", "s"), "'s' is improper"),
        ({"m": REAL, "s": POSITIVE}, Normal([0.1] * 9, "m", "s"), "'s' is improper"),
    ],
)
def test_improper_posterior_is_rejected(priors, likelihood, message):
    with pytest.raises(ValueError, match=message):
        mb.sample(mb.Model(priors, likelihood))


def test_multinomial_against_integration():
    alpha, counts = np.array([2, 3, 1]), np.array([5, 0, 3])

    def log_density(a, rest):  # b is the share `rest` of what a leaves
        probabilities = np.stack([a, (1 - a) * rest, (1 - a) * (1 - rest)]).reshape(3, -1)
        total = stats.dirichlet.logpdf(probabilities, alpha) + stats.multinomial.logpmf(counts, 8, probabilities.T)
        return total.reshape(a.shape) + np.log(1 - a)

    log_evidence, means, sds = integrate_density(log_density, (0, 1), (0, 1), nodes=20)
    posterior = fit_exact({("a", "b", "c"): stats.dirichlet(alpha)}, Multinomial(counts[::-1], ["c", "b", "a"]))
    assert posterior.evidence.log == approx(log_evidence)
    assert np.ravel(get_moments(posterior, "a")) == approx([means[0], sds[0]])
    assert posterior.marginal("c").mean() == approx(4 / 14)
    assert posterior.hyperparameters["a", "b", "c"]["alpha"] == approx([7, 3, 4])
    assert_consistent(posterior)


def test_jeffreys_prior_for_a_multinomial():
    likelihood = Multinomial([5, 1, 3], "p")
    posterior = fit_exact({"p": stats.dirichlet([1, 1, 1])}, likelihood, mb.jeffreys(likelihood))
    assert posterior.evidence.log == approx(stats.dirichlet_multinomial.logpmf([5, 1, 3], [0.5] * 3, 9))
    assert_consistent(posterior)


def test_underflowing_last_probability_stays_in_the_support():
    posterior = fit_exact({"p": stats.dirichlet([0.01] * 3)}, Multinomial([5, 9, 0], "p"))
    assert np.isfinite(posterior.log_prior + posterior.log_likelihood).all()
    assert posterior.evidence.log == approx(stats.dirichlet_multinomial.logpmf([5, 9, 0], [0.01] * 3, 14))
