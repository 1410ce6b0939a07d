"""Vague priors, priors truncated by `log_prior`, and extreme scales, under every method."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import mcbayes as mb
from mcbayes import likelihoods as lk
from mcbayes.inference.prior import draw_prior_samples, estimate_prior_integral

ESS = 400
SLOW = pytest.mark.slow
METHODS = ["ensemble", "quadrature"]


def sample_model(model, method="auto", **options):
    return mb.sample(model, method=method, ess=ESS, seed=1, progress=False, **options)


def assert_posterior(posterior, expected, log_evidence=None, name="x", unit=1.0):
    assert posterior.diagnostics.converged
    levels = expected.cdf(np.ravel(posterior[name]) / unit)
    assert levels.mean() == approx(0.5, abs=5 / np.sqrt(12 * ESS))
    assert levels.std() == approx(1 / np.sqrt(12), rel=2.5 / np.sqrt(ESS))
    if log_evidence is not None:
        assert posterior.evidence.log == approx(log_evidence, abs=5 * posterior.evidence.error + 1e-6)


VAGUE_GAMMA = stats.gamma(0.001, scale=1000)
GAMMA_LOG_EVIDENCE = 0.001 * np.log(0.001) - special.gammaln(0.001) + special.gammaln(9.001) - 9.001 * np.log(40.001)
LOGNORMAL_VARIANCE = 1 / (1 + 1 / 400**2)
VAGUE_CASES = {
    "gamma": (VAGUE_GAMMA, lambda x: 9 * np.log(x) - 40 * x, stats.gamma(9.001, scale=1 / 40.001), GAMMA_LOG_EVIDENCE),
    "inverse gamma": (
        stats.invgamma(0.001, scale=0.001),
        lambda x: -9 * np.log(x) - 40 / x,
        stats.invgamma(9.001, scale=40.001),
        GAMMA_LOG_EVIDENCE,
    ),
    "beta": (
        stats.beta(0.001, 0.001),
        lambda x: 3 * np.log(x) + 7 * np.log1p(-x),
        stats.beta(3.001, 7.001),
        special.betaln(3.001, 7.001) - special.betaln(0.001, 0.001),
    ),
    "lognormal": (
        stats.lognorm(400),
        lambda x: stats.norm.logpdf(np.log(x), 5),
        stats.lognorm(np.sqrt(LOGNORMAL_VARIANCE), scale=np.exp(5 * LOGNORMAL_VARIANCE)),
        stats.norm.logpdf(5, 0, np.hypot(400, 1)),
    ),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", VAGUE_CASES)
def test_vague_prior_is_sampled(name, method):
    prior, log_likelihood, expected, log_evidence = VAGUE_CASES[name]
    assert_posterior(
        sample_model(mb.Model({"x": prior}, log_likelihood, vectorized=True), method), expected, log_evidence
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_vague_prior_keeps_its_underflowing_mass_beside_a_log_prior(method):
    _, log_likelihood, expected, log_evidence = VAGUE_CASES["gamma"]
    priors = {"x": VAGUE_GAMMA, "y": (-1, 1)}
    model = mb.Model(
        priors, lambda x, y: log_likelihood(x), lambda x, y: np.where(y > 0, 0.0, -np.inf), vectorized=True
    )
    assert_posterior(sample_model(model, method), expected, log_evidence)


@pytest.mark.parametrize(
    "priors",
    [
        {"x": VAGUE_GAMMA, "z": mb.Conditional(stats.norm, scale=lambda x: x**-0.5)},
        {"x": stats.invgamma(0.001, scale=0.001), "z": mb.Conditional(stats.norm, scale=lambda x: x**0.5)},
    ],
)
def test_vague_hyperprior_integrates_to_one(priors):
    assert estimate_prior_integral(mb.Model(priors, lambda x, z: -(z**2)), seed=1).log == approx(0, abs=1e-9)


def test_prior_draws_come_from_the_vague_prior_itself():
    draws = draw_prior_samples(mb.Model({"x": VAGUE_GAMMA}, lambda x: -x), 4000, np.random.default_rng(1))
    assert np.mean(draws < 1e-100) == approx(VAGUE_GAMMA.cdf(1e-100), abs=2.5 / np.sqrt(4000))


def test_vague_dirichlet_prior_is_sampled():
    model = mb.Model({("x", "y", "z"): stats.dirichlet([0.001] * 3)}, lk.Multinomial([5, 3, 9], ["x", "y", "z"]))
    assert_posterior(sample_model(model, "ensemble"), stats.beta(5.001, 12.002), sample_model(model).evidence.log)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cut", [pytest.param(0.0, marks=SLOW), 0.6])
def test_normal_prior_truncated_by_log_prior_is_sampled(cut, method):
    model = mb.Model({"x": stats.norm()}, lambda x: -1.5 * x**2, lambda x: 0.0 if x > cut else -np.inf)
    log_evidence = np.log(0.5 * stats.norm.sf(2 * cut) / stats.norm.sf(cut))
    assert_posterior(sample_model(model, method), stats.truncnorm(2 * cut, np.inf, scale=0.5), log_evidence)


@pytest.mark.parametrize("unit", [1e-170, pytest.param(1e-100, marks=SLOW), pytest.param(1e100, marks=SLOW), 1e170])
def test_conjugate_models_at_extreme_scales(unit):
    data = np.array([2, 4, 1, 3]) * unit
    model = mb.Model({"x": stats.norm(0, unit)}, lk.Normal(data, "x", unit))
    assert_posterior(sample_model(model), stats.norm(2, 5**-0.5), unit=unit)
    model = mb.Model({"x": stats.gamma(2, scale=unit)}, lk.Exponential(data / unit / unit, rate="x"))
    posterior = sample_model(model)
    assert_posterior(posterior, stats.gamma(6, scale=1 / 11), unit=unit)
    assert posterior.method == "exact"


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_closed_form_that_would_underflow_or_overflow_is_rejected(unit):
    data, priors = np.array([2, 4, 1, 3]) * unit, {"a": (None, None), "b": (None, None)}
    models = [
        mb.Model({"x": (-np.inf, np.inf)}, lk.Normal(data, "x", unit)),
        mb.Model({"x": (0, np.inf)}, lk.Normal(data, 0, "x")),
        mb.Model({"x": (None, None), "sd": (0, None)}, lk.Normal(data, "x", "sd")),
        mb.Model(priors, lk.Normal(data, mb.LinearMean(np.vander(np.arange(4.0), 2), ["a", "b"]), unit)),
    ]
    for model in models:
        with pytest.raises(ValueError, match="underflow or overflow"):
            sample_model(model, "exact")


@pytest.mark.parametrize("unit", [1e-170, 1e170])
@pytest.mark.parametrize("kind", ["bounds", "distribution", "improper", "log_prior"])
def test_quadrature_at_extreme_scales(unit, kind):
    prior, log_prior = {
        "bounds": ((0, 100 * unit), None),
        "distribution": (stats.uniform(0, 100 * unit), None),
        "improper": ((0, None), None),
        "log_prior": ((None, None), lambda x: 0.0 if 0 < x < 100 * unit else -np.inf),
    }[kind]
    model = mb.Model({"x": prior}, lambda x: -0.5 * (np.log(x) - np.log(unit)) - x / unit, log_prior)
    posterior = sample_model(model, "quadrature")
    assert_posterior(posterior, stats.gamma(0.5), None if kind == "improper" else np.log(np.pi**0.5 / 100), unit=unit)
    assert posterior.marginal("x").std() / unit == approx(0.5**0.5, rel=1e-4)


def test_quadrature_integrates_a_pole_at_an_upper_bound():
    model = mb.Model({"x": (0, 1)}, lambda x: -0.95 * np.log(1 - x), vectorized=True)
    assert sample_model(model, "quadrature").evidence.log == approx(np.log(20), abs=1e-5)
