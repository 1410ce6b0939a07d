"""Each kind of declaration, sampled from end to end against a known posterior."""

import math
from math import inf

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb

ESS = 1000
SLOW = pytest.mark.slow


def sample_model(model, **options):
    return mb.sample(model, **{"method": "ensemble", "ess": ESS, "seed": 0, "progress": False} | options)


def assert_quantiles(draws, reference):
    x = reference.ppf([0.1, 0.5, 0.9])
    expected = reference.cdf(x)
    errors = np.sqrt(expected * (1 - expected) / ESS) + 1e-12
    assert np.all(np.abs(np.mean(draws[:, None] <= x, axis=0) - expected) < 4.5 * errors)


def assert_evidence(posterior, reference):
    assert abs(posterior.evidence.log - reference) < 4.5 * posterior.evidence.error < 0.3


def test_functions_written_for_emcee_work_unchanged_with_no_bounds():
    def log_prior(theta):
        hubble, magnitude, mass = theta
        if 50 < hubble < 100 and -20 < magnitude < -18:
            return -0.5 * ((mass - 9e-31) / 1e-32) ** 2
        return -np.inf

    def log_likelihood(theta, data, errors):
        assert log_prior(theta) > -inf
        return np.sum(-0.5 * ((theta[:2] - data) / errors) ** 2 - np.log(errors * math.sqrt(math.tau)))

    args = (np.array([70, -19.3]), np.array([2, 0.1]))
    posterior = sample_model(mb.Model(["H0", "M", "mass"], log_likelihood, log_prior, args=args))
    assert_quantiles(posterior["H0"], stats.norm(70, 2))
    assert_quantiles(posterior["mass"], stats.norm(9e-31, 1e-32))
    assert_evidence(posterior, -math.log(100))


@pytest.mark.parametrize(
    "start", [pytest.param(None, marks=SLOW), pytest.param({"a": 0, "b": 1}, marks=SLOW), {"b": 0}]
)
def test_a_joint_constraint_with_no_start_a_start_of_integers_or_a_start_of_zero(start):
    model = mb.Model(["a", "b"], lambda a, b: -(a**2 + b**2) / 2, lambda a, b: 0 if a < b else -inf)
    posterior = sample_model(model, start=start)
    assert_quantiles(posterior["b"], stats.skewnorm(1))
    with pytest.raises(ValueError, match="improper"):
        _ = posterior.evidence


@pytest.mark.parametrize("method", ["ensemble", "quadrature"])
def test_an_excluded_start_reports_whether_prior_or_likelihood_excluded_it(method):
    model = mb.Model({"a": (0, 9)}, lambda a: -a if a < 5 else -inf)
    with pytest.raises(ValueError, match=r"a=10.*prior excludes"):
        sample_model(model, start={"a": 10}, method=method)
    with pytest.raises(ValueError, match=r"(?s)likelihood.*a=7|a=7.*likelihood"):
        sample_model(model, start={"a": 7}, method=method)


@pytest.mark.parametrize("method", ["ensemble", "quadrature"])
def test_a_log_prior_may_be_nan_only_far_from_the_posterior(method):
    def build_model(center):
        return mb.Model({"s": (-9, 20)}, lambda s: -0.5 * (s - center) ** 2, lambda s: 0 * np.sqrt(s))

    assert_quantiles(sample_model(build_model(10), method=method)["s"], stats.norm(10))
    with pytest.raises(ValueError, match=r"log_prior returned NaN at s=-.*Return -inf"):
        sample_model(build_model(0), method=method)


def test_a_hierarchy_with_a_vector_and_a_fixed_value():
    data = np.array([1.0, 2.5, -0.5])
    z = mb.Parameter(mb.Conditional(stats.norm, loc="mu", scale="tau"), size=3)
    posterior = sample_model(
        mb.Model({"mu": stats.norm(0, 2), "tau": 1.0, "z": z}, mb.likelihoods.Normal(data, "z", sd=1))
    )
    assert_quantiles(posterior["mu"], stats.norm(1.5 / 1.75, 1.75**-0.5))
    assert_evidence(posterior, stats.multivariate_normal(cov=4 + 2 * np.eye(3)).logpdf(data))
    assert set(posterior["tau"]) == {1.0}


def test_a_dirichlet_an_integer_and_a_mixture_together():
    mixture = mb.Mixture([stats.norm(-3, 1), stats.norm(3, 0.5)], [1, 2])
    parameters = {("p", "q", "r"): stats.dirichlet([1, 2, 3]), "k": stats.binom(4, 0.5), "w": mixture}
    posterior = sample_model(mb.Model(parameters, lambda r, k: 2 * np.log(r) + k * math.log(3)))
    assert_quantiles(posterior["r"], stats.beta(5, 3))
    assert_quantiles(posterior["k"], stats.binom(4, 0.75))
    assert_quantiles(posterior["w"], mixture)
    assert_evidence(posterior, math.log(stats.beta(3, 3).moment(2) * 2**4))


def test_unusual_names_survive_saving_and_loading(tmp_path):
    names = ["draw", "lambda", "a/b", "Ω_m"]
    posterior = sample_model(mb.Model(dict.fromkeys(names, (-9, 9)), lambda t: -0.5 * np.sum((t - np.arange(4)) ** 2)))
    posterior.save(tmp_path / "fit.nc")
    loaded = mb.load(tmp_path / "fit.nc")
    for center, name in enumerate(names):
        assert_quantiles(loaded[name], stats.norm(center))
        assert name in str(loaded)
