"""Worked cases whose values were found by numerical integration, independently of the formulas."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import mcbayes as mb
from mcbayes.likelihoods import Binomial, Exponential, Gamma, Normal, Poisson
from tests.inference.conjugate.oracles import assert_consistent, fit_exact

READINGS, TIMES, COUNTS = [4.8, 5.6, 5.1, 4.5], [1.2, 0.7, 2.9, 1.6], [3, 5, 2, 4, 6]
POSITIVE, REAL = (0, np.inf), (-np.inf, np.inf)


def approximate(value):
    return approx(np.array(value), abs=1e-6)


def has_hyperparameters(posterior, name, **expected):
    actual = posterior.hyperparameters[name]
    return {key: actual[key] for key in expected} == approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("prior", "likelihood", "expected", "log_evidence"),
    [
        (stats.beta(2, 3), Binomial(7, 10, "t"), {"a": 9, "b": 6}, -2.526728),
        (stats.gamma(2, scale=2), Poisson(COUNTS, "t"), {"shape": 22, "rate": 5.5}, -10.540317),
        (stats.norm(3, 2), Normal(READINGS, "t", 0.5), {"mean": 4.969231, "sd": 0.248069}, -4.802667),
        (stats.gamma(2), Gamma(TIMES, 3, "t"), {"shape": 14, "rate": 7.4}, -5.520423),
        (stats.gamma(2), Exponential(TIMES, "t"), {"shape": 6, "rate": 7.4}, -7.221388),
    ],
)
def test_five_pairs_are_detected_automatically(prior, likelihood, expected, log_evidence):
    posterior = mb.sample(mb.Model({"t": prior}, likelihood), seed=1)
    assert posterior.method == "exact"
    assert posterior.diagnostics.converged
    assert has_hyperparameters(posterior, "t", **expected)
    assert (posterior.evidence.log, posterior.evidence.error) == (approximate(log_evidence), 0)
    assert len(posterior["t"]) == 4000
    assert stats.kstest(posterior["t"], posterior.marginal("t").cdf).pvalue > 1e-4
    assert_consistent(posterior)


def test_poisson_counts_under_a_flat_prior_on_the_unit_interval():
    posterior = fit_exact({"rate": (0, 1)}, Poisson([0, 1, 0, 2, 1], "rate"))
    assert posterior.evidence.log == approximate(-6.142983)
    assert posterior.marginal("rate").mean() == approximate(0.686389)
    assert posterior.marginal("rate").hpd(0.95).intervals == approximate([(0.334749, 1)])
    assert posterior.mode()["rate"] == approximate(0.8)


def test_exposures_add_to_the_rate():
    posterior = fit_exact({"rate": stats.gamma(2, scale=2)}, Poisson(COUNTS, "rate", [1, 2, 0.5, 1, 3]))
    assert has_hyperparameters(posterior, "rate", shape=22, rate=8)


def test_rutherford_and_geiger():
    counts = np.repeat(np.arange(15), [57, 203, 383, 525, 532, 408, 273, 139, 45, 27, 10, 4, 0, 1, 1])
    posterior = fit_exact({"rate": POSITIVE}, Poisson(counts, "rate"))
    assert has_hyperparameters(posterior, "rate", shape=10098, rate=2608)
    with pytest.raises(ValueError, match="prior of rate is improper"):
        _ = posterior.evidence


def test_priors_weight_and_its_flat_limit():
    posterior = fit_exact({"mu": stats.norm(3, 2)}, Normal(READINGS, "mu", 0.5))
    assert has_hyperparameters(posterior, "mu", prior_weight=0.015385)
    assert "0.0154" in str(posterior)
    assert has_hyperparameters(
        fit_exact({"mu": REAL}, Normal(READINGS, "mu", 0.5)), "mu", mean=5, sd=0.25, prior_weight=0
    )


@pytest.mark.parametrize(
    ("prior", "likelihood", "estimate"),
    [
        (stats.beta(2, 3), Binomial(7, 10, "t"), 0.7),
        (stats.gamma(2, scale=2), Poisson(COUNTS, "t"), 4),
        (stats.gamma(2), Gamma(TIMES, 3, "t"), 3 / 1.6),
        (stats.invgamma(3, scale=2), Normal(READINGS, 5, variance="t"), 0.165),
    ],
)
def test_mean_is_the_weighted_average_of_prior_and_data(prior, likelihood, estimate):
    posterior = fit_exact({"t": prior}, likelihood)
    weight = posterior.hyperparameters["t"]["prior_weight"]
    assert posterior.marginal("t").mean() == approx(weight * prior.mean() + (1 - weight) * estimate)


def test_truncation_that_shifts_the_mean_gives_no_prior_weight():
    assert fit_exact({"t": (0, 1)}, Poisson([1, 2], "t")).hyperparameters["t"]["prior_weight"] is None
    assert fit_exact({"t": (0, 100)}, Poisson([1, 2], "t")).hyperparameters["t"]["prior_weight"] == 0


def test_posterior_concentrates_on_the_truth():
    counts = np.random.default_rng(0).poisson(3.2, 100_000)
    marginal = fit_exact({"rate": stats.gamma(50, scale=0.2)}, Poisson(counts, "rate")).marginal("rate")
    assert marginal.std() == approx(np.sqrt(3.2 / counts.size), rel=0.01)
    assert marginal.mean() == approx(3.2, abs=4 * marginal.std())


@pytest.mark.parametrize(
    ("bounds", "likelihood", "expected"),
    [
        ((0, 1), Binomial(7, 10, "t"), {"a": 7.5, "b": 3.5}),
        (POSITIVE, Poisson(COUNTS, "t"), {"shape": 20.5, "rate": 5}),
        (REAL, Normal(READINGS, "t", 0.5), {"mean": 5, "sd": 0.25}),
        (POSITIVE, Normal(READINGS, 5, "t"), {"shape": 2, "scale": 0.33}),
        (POSITIVE, Normal(READINGS, 5, variance="t"), {"shape": 2, "scale": 0.33}),
        (POSITIVE, Exponential(TIMES, "t"), {"shape": 4, "rate": 6.4}),
        (POSITIVE, Gamma(TIMES, 3, "t"), {"shape": 12, "rate": 6.4}),
    ],
)
def test_jeffreys_priors_are_conjugate(bounds, likelihood, expected):
    posterior = fit_exact({"t": bounds}, likelihood, mb.jeffreys(likelihood))
    assert has_hyperparameters(posterior, "t", **expected)
    assert_consistent(posterior)


def test_proper_jeffreys_prior_is_normalized_in_the_evidence():
    coin, counts = Binomial(7, 10, "t"), Poisson(2, "t")
    assert fit_exact({"t": (0, 1)}, coin, mb.jeffreys(coin)).evidence.log == approx(
        stats.betabinom.logpmf(7, 10, 0.5, 0.5)
    )
    expected = stats.powerlaw(0.5, scale=9).expect(lambda rate: stats.poisson.pmf(2, rate))
    assert fit_exact({"t": (0, 9)}, counts, mb.jeffreys(counts)).evidence.log == approx(np.log(expected))
    with pytest.raises(ValueError, match="improper"):
        _ = fit_exact({"t": POSITIVE}, counts, mb.jeffreys(counts)).evidence


def test_jeffreys_for_mean_and_spread_is_the_same_in_sd_and_in_variance():
    by_sd, by_variance = Normal(READINGS, "mu", "s"), Normal(READINGS, "mu", variance="s")
    a, b = (fit_exact({"mu": REAL, "s": POSITIVE}, one, mb.jeffreys(one)) for one in (by_sd, by_variance))
    levels = [0.05, 0.5, 0.9]
    assert a.marginal("s").ppf(levels) ** 2 == approx(b.marginal("s").ppf(levels))
    assert a.marginal("s").ppf(levels) ** 2 == approx(0.66 / stats.chi2(4).isf(levels))  # the prior is 1/σ²
    assert a.marginal("mu").ppf(levels) == approx(stats.t(4, 5, np.sqrt(0.66) / 4).ppf(levels))


def test_spun_coin():
    prior = mb.Mixture([stats.beta(30, 70), stats.beta(70, 30)], [0.5, 0.5])
    posterior = fit_exact({"p": prior}, Binomial(6, 10, "p"))
    assert posterior.hyperparameters["p"]["weights"] == approximate([0.176558, 0.823442])
    assert posterior.marginal("p").mean() == approximate(0.626706)
    assert posterior.evidence.log == approximate(-2.142587)
    assert posterior.marginal("p").hpd(0.95).intervals == approximate([(0.264698, 0.387499), (0.590619, 0.786471)])
    assert_consistent(posterior)


@pytest.fixture(scope="module")
def gamma_3_2():
    return fit_exact({"rate": POSITIVE}, Poisson([1, 1], "rate")).marginal("rate")


@pytest.mark.parametrize(
    ("loss", "estimate", "expected_loss"),
    [
        (mb.losses.Quadratic(), 1.5, 0.75),
        (mb.losses.Absolute(), 1.337030, 0.659408),
        (mb.losses.ZeroOne(0.5), 1.081977, 0.500269),
        (mb.losses.Linear(over=1, under=3), 1.960201, 1.195041),
    ],
)
def test_point_estimates(gamma_3_2, loss, estimate, expected_loss):
    assert gamma_3_2.estimate(loss) == approximate(estimate)
    assert gamma_3_2.expected_loss(gamma_3_2.estimate(loss), loss) == approximate(expected_loss)


def test_narrow_window_gives_the_mode(gamma_3_2):
    assert gamma_3_2.estimate(mb.losses.ZeroOne(1e-9)) == approximate(1)


def test_credible_regions(gamma_3_2):
    assert gamma_3_2.hpd(0.95).intervals == approximate([(0.151750, 3.200611)])
    assert gamma_3_2.interval(0.95) == approximate((0.309336, 3.612344))
    exponential = fit_exact({"rate": POSITIVE}, Poisson(0, "rate")).marginal("rate")
    assert exponential.hpd(0.95).intervals == approximate([(0, 2.995732)])
    u_shape = fit_exact({"p": stats.beta(0.5, 0.5)}, Binomial(0, 0, "p")).marginal("p")
    assert u_shape.hpd(0.9).intervals == approximate([(0, 0.421783), (0.578217, 1)])
    two_readings = Normal([-1, 1], "mu", "sd")  # under the prior 1/σ, their mean is Cauchy
    cauchy = fit_exact({"mu": REAL, "sd": POSITIVE}, two_readings, mb.jeffreys(two_readings, over="sd")).marginal("mu")
    assert cauchy.hpd(0.9).intervals == approximate([(-6.313752, 6.313752)])


def test_signal_over_a_known_background():
    total = fit_exact({"mean": (3, np.inf)}, Poisson(2, "mean")).marginal("mean")
    assert np.array(total.hpd(0.9).intervals) - 3 == approximate([(0, 3.522752)])
    signal = mb.sample(mb.Model({"s": POSITIVE}, Poisson(2, lambda s: s + 3)), method="quadrature", progress=False)
    assert signal.marginal("s").hpd(0.9).intervals == approx(np.array([(0, 3.522752)]), abs=1e-5)
