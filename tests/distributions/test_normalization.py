"""The evidence under user-defined and circular priors, against closed forms and scipy's quadrature."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import integrate, special, stats

import mcbayes as mb
from mcbayes.distributions.normalization import normalize_distribution
from mcbayes.distributions.scipy_adapter import as_distribution

METHODS = [pytest.param("ensemble", marks=pytest.mark.slow), "quadrature"]


def sample_model(model, method):
    return mb.sample(model, method=method, ess=400, seed=1, progress=False)


def assert_log_evidence(posterior, expected):
    assert posterior.evidence.log == approx(expected, abs=5 * posterior.evidence.error + 1e-6)


def build_prior(density, low, high):
    return type("Custom", (stats.rv_continuous,), {"_pdf": lambda self, x: density(x)})(a=low, b=high)()


class UnnormalizedPowerLaw:
    __make_distribution_version__ = "1.16.0"
    parameters = {}  # noqa: RUF012
    support = (1, 50)

    def pdf(self, x):
        return x**-2.35


class UnnormalizedGeometric(stats.rv_discrete):
    def _pmf(self, k):
        return 0.5**k


UNNORMALIZED_PRIORS = {
    "truncated normal": (lambda: build_prior(stats.norm.pdf, 0, 10), stats.truncnorm(0, 10)),
    "slightly truncated normal": (lambda: build_prior(stats.norm.pdf, -4, 4), stats.truncnorm(-4, 4)),
    "mass above 1": (lambda: build_prior(lambda x: np.exp(-x / 7), 0, np.inf), stats.expon(scale=7)),
    "pole": (lambda: build_prior(lambda x: x**-0.5, 0, 1), stats.beta(0.5, 1)),
    "scipy generator with a range": (lambda: type(stats.norm)(a=0, name="norm")(), stats.halfnorm()),
    "new-style": (lambda: stats.make_distribution(UnnormalizedPowerLaw())(), stats.truncpareto(1.35, 50)),
    "discrete": (lambda: UnnormalizedGeometric(a=0)(), stats.geom(0.5, loc=-1)),
}


@pytest.mark.parametrize("name", UNNORMALIZED_PRIORS)
def test_user_defined_distribution_is_normalized(name):
    build, expected = UNNORMALIZED_PRIORS[name]
    distribution, levels = normalize_distribution(build()), np.array([0.01, 0.3, 0.7, 0.99])
    x = expected.ppf(levels)
    assert distribution.logpdf(x) == approx(as_distribution(expected).logpdf(x), abs=1e-7)
    assert distribution.cdf(x) == approx(expected.cdf(x), abs=1e-7)
    assert distribution.ppf(levels) == approx(x, rel=1e-5)
    assert (distribution.mean(), distribution.std()) == approx((expected.mean(), expected.std()), abs=1e-5)


@pytest.mark.parametrize(
    "density",
    [
        stats.cauchy.pdf,
        stats.norm(3e4, 2e3).pdf,
        lambda x: 0.9 * stats.norm.pdf(x) + 0.1 * stats.norm.pdf(x, 40, 0.5),
        lambda x: np.where(np.abs(x) < 1, 0.25, 0) + np.where(np.abs(x - 0.3) < 0.1, 2.5, 0),
    ],
)
def test_normalized_user_defined_density_is_unchanged(density):
    x = np.array([0.1, 0.5, 3e4])
    assert normalize_distribution(build_prior(density, -np.inf, np.inf)).pdf(x) == approx(density(x), rel=1e-12)


def test_divergent_density_raises():
    with pytest.raises(ValueError, match="cannot be normalized"):
        mb.Model({"x": build_prior(lambda x: 1 / x, 1, np.inf)}, lambda x: -x)


def test_unnormalized_conditional_family_raises():
    class Decay(stats.rv_continuous):
        def _pdf(self, x, rate):
            return np.exp(-rate * x)

        def _ppf(self, q, rate):
            return -np.log1p(-q) / rate

    with pytest.raises(ValueError, match="must be normalized"):
        mb.Model({"rate": (2, 3), "x": mb.Conditional(Decay(a=0), rate="rate")}, lambda x: -x)


@pytest.mark.parametrize("method", METHODS)
def test_mixture_weights_apply_to_normalized_components(method):
    prior = mb.Mixture([build_prior(stats.norm.pdf, 0, 10), stats.uniform(-2, 2)], [0.3, 0.7])
    expected = 0.3 * integrate.quad(lambda x: stats.halfnorm.pdf(x) * np.exp(-2 * (x - 1) ** 2), 0, 10)[0]
    expected += 0.35 * integrate.quad(lambda x: np.exp(-2 * (x - 1) ** 2), -2, 0)[0]
    model = mb.Model({"x": prior}, lambda x: -2 * (x - 1) ** 2, vectorized=True)
    assert_log_evidence(sample_model(model, method), np.log(expected))


class QuadrantPrior:
    """A standard normal whose draws ignore its bounds, which keep a quarter of its mass."""

    bounds = np.array([[0, np.inf], [0, np.inf]])

    def logpdf(self, points):
        return stats.norm.logpdf(points).sum(axis=-1)

    def rvs(self, size, random_state):
        return random_state.normal(size=(size, 2))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("log_prior", [None, lambda x, y: np.where(x < y, 0.0, -np.inf)])
def test_joint_prior_truncated_by_its_bounds_is_normalized(method, log_prior):
    # The likelihood is symmetric in x and y, so x < y halves both integrals.
    model = mb.Model({("x", "y"): QuadrantPrior()}, lambda x, y: -1.5 * (x**2 + y**2), log_prior, vectorized=True)
    assert_log_evidence(sample_model(model, method), np.log(1 / 4))


def test_exact_evidence_under_a_scipy_joint_prior_with_bounds():
    prior = stats.multivariate_normal([0, 0])
    likelihood = mb.likelihoods.Normal([1, 2], ["x", "y"], 0.05)
    unbounded = sample_model(mb.Model({("x", "y"): prior}, likelihood), "exact")
    prior.bounds = QuadrantPrior.bounds
    bounded = sample_model(mb.Model({("x", "y"): prior}, likelihood), "exact")
    assert_log_evidence(bounded, unbounded.evidence.log + np.log(4))


@pytest.mark.parametrize("method", ["ensemble", "quadrature"])
def test_von_mises_mixture_is_periodic(method):
    prior = mb.Mixture([stats.vonmises(4), stats.vonmises(2, loc=np.pi), stats.uniform(0, 2 * np.pi)], [0.5, 0.3, 0.2])
    posterior = sample_model(mb.Model({"angle": prior}, lambda angle: np.cos(angle), vectorized=True), method)
    expected = 0.5 * special.i0(5) / special.i0(4) + 0.3 * special.i0(1) / special.i0(2) + 0.2 * special.i0(1)
    assert posterior.variable("angle").periodic
    assert posterior.variable("angle").bounds == approx((0, 2 * np.pi))
    assert_log_evidence(posterior, np.log(expected))


@pytest.mark.slow
@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(-10, 10), st.floats(-10, 10), st.floats(0.1, 30))
def test_any_circular_mixture_is_consistent_on_one_period(first_loc, second_loc, kappa):
    assert_consistent_on_one_period(first_loc, second_loc, kappa)


def test_circular_mixture_is_consistent_on_one_period():
    assert_consistent_on_one_period(first_loc=-7, second_loc=2, kappa=5)


def assert_consistent_on_one_period(first_loc, second_loc, kappa):
    mixture = mb.Mixture([stats.vonmises(kappa, loc=first_loc), stats.wrapcauchy(0.4, loc=second_loc)])
    low, high = mixture.support()
    x = np.linspace(low, high, 2001)
    assert high - low == approx(2 * np.pi)
    assert mixture.cdf(x) == approx(integrate.cumulative_simpson(mixture.pdf(x), x=x, initial=0), abs=1e-6)
    assert mixture.mean() == approx(integrate.simpson(x * mixture.pdf(x), x=x), abs=1e-5)
    assert stats.kstest(mixture.rvs(1000, 1), mixture.cdf).pvalue > 1e-4


@pytest.mark.parametrize("other", [stats.norm(), stats.vonmises(2, scale=2)])
def test_mixture_without_one_period_raises(other):
    with pytest.raises(ValueError, match="period"):
        mb.Mixture([stats.vonmises(4), other])


def test_truncated_von_mises_spans_its_branch_cut():
    truncated = mb.Truncated(stats.vonmises(1), 2, 5)
    mass = integrate.quad(stats.vonmises(1).pdf, 2, 5)[0]
    assert truncated.pdf(4) == approx(stats.vonmises(1).pdf(4) / mass)
    assert truncated.ppf(integrate.quad(stats.vonmises(1).pdf, 2, 4)[0] / mass) == approx(4)


@pytest.mark.parametrize(("low", "high"), [(0, 2), (30, 31), (-np.inf, 1)])
def test_truncated_accepts_a_new_style_distribution(low, high):
    truncated, expected = mb.Truncated(stats.Normal(), low, high), stats.truncnorm(low, high)
    assert truncated.ppf(0.9) == approx(expected.ppf(0.9))
    assert truncated.logpdf(expected.median()) == approx(expected.logpdf(expected.median()))
    assert (truncated.mean(), truncated.std()) == approx((expected.mean(), expected.std()), rel=1e-5)
    posteriors = [
        sample_model(mb.Model({"mean": prior}, mb.likelihoods.Normal([1], "mean", 2)), "exact")
        for prior in (truncated, expected)
    ]
    assert posteriors[0].evidence.log == approx(posteriors[1].evidence.log)
