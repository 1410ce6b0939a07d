"""The adapters, and a contract test for each private attribute of scipy that they use."""

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.distributions import scipy_adapter
from mcbayes.distributions.scipy_adapter import as_distribution, identify_family, inverse_chi

LEVELS = np.array([1e-9, 0.01, 0.3, 0.5, 0.9])
GAMMA_VARIABLE = stats.make_distribution(stats.gamma)


class CustomExponential(stats.rv_continuous):
    def _pdf(self, x):
        return np.exp(-x)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (stats.Normal(mu=1, sigma=2), stats.norm(1, 2)),
        (stats.truncate(stats.Normal(), lb=10), stats.truncnorm(10, np.inf)),
        (stats.truncate(stats.Normal(), lb=-30, ub=-29), stats.truncnorm(-30, -29)),
        (stats.exp(stats.Normal()), stats.lognorm(1)),
        (stats.Mixture([stats.Normal(), stats.Normal()]), stats.norm()),
        (stats.rv_histogram(([1, 1], [0, 1, 2])), stats.uniform(0, 2)),
        (mb.Mixture([stats.uniform(0, 1), stats.Uniform(a=1, b=3)], [1, 2]), stats.uniform(0, 3)),
    ],
)
def test_adapter_matches_the_frozen_distribution(source, expected):
    distribution, x = as_distribution(source), expected.ppf(LEVELS)
    np.testing.assert_allclose(distribution.ppf(LEVELS), x, rtol=1e-6)
    np.testing.assert_allclose(distribution.isf(LEVELS[1:]), expected.isf(LEVELS[1:]), rtol=1e-6, atol=1e-12)
    np.testing.assert_allclose(distribution.logpdf(x), expected.logpdf(x))
    assert stats.kstest(distribution.rvs(500, np.random.default_rng(0)), expected.cdf).pvalue > 1e-4


def test_only_discrete_distributions_have_pmf():
    distribution, x = as_distribution(stats.Binomial(n=5, p=0.3)), np.arange(-1, 7)
    np.testing.assert_allclose(distribution.pmf(x), stats.binom.pmf(x, 5, 0.3))
    assert not hasattr(as_distribution(stats.norm()), "pmf")


def test_von_mises_is_periodic_about_its_center():
    variable = mb.Model({"phase": stats.vonmises(2, loc=3)}, lambda phase: 0).free[0]
    assert (variable.periodic, variable.bounds) == (True, (3 - np.pi, 3 + np.pi))
    draws = as_distribution(stats.vonmises(2, loc=3)).rvs(200, np.random.default_rng(0))
    assert np.abs(draws - 3).max() <= np.pi


@pytest.mark.parametrize(
    ("source", "name", "arguments"),
    [
        (stats.gamma(2, scale=3), "gamma", {"a": 2, "loc": 0, "scale": 3}),
        (inverse_chi(3, -2, scale=5), "gengamma", {"a": 3, "c": -2, "loc": 0, "scale": 5}),
        (stats.Normal(), "norm", {"loc": 0, "scale": 1}),
        (stats.Uniform(a=1, b=4), "uniform", {"loc": 1, "scale": 3}),
        (stats.truncate(stats.Normal(mu=1, sigma=2), lb=0), "norm", {"loc": 1, "scale": 2}),
        (3 * GAMMA_VARIABLE(a=2) + 1, "gamma", {"a": 2, "loc": 1, "scale": 3}),
        (-3 * GAMMA_VARIABLE(a=2), "", {}),
        (stats.exp(stats.Normal()), "", {}),
        (CustomExponential(a=0, name="expon")(), "", {}),
    ],
)
def test_family_is_identified_through_wrappers(source, name, arguments):
    assert identify_family(source) == (name, arguments)


def test_wrapped_scipy_families_are_not_user_defined():
    assert not as_distribution(GAMMA_VARIABLE(a=2)).user_defined
    assert not as_distribution(stats.make_distribution(stats.poisson)(mu=2)).user_defined
    attributes = {"__make_distribution_version__": "1.16.0", "parameters": {}, "support": (0, 1)}
    custom_family = type("Custom", (), attributes | {"pdf": lambda self, x: 2 * x})()
    assert as_distribution(stats.make_distribution(custom_family)()).user_defined


def test_normal_inverse_gamma_arguments_are_in_scipys_order():
    source = stats.normal_inverse_gamma(b=5, a=4, lmbda=3, mu=2)
    assert scipy_adapter.get_normal_inverse_gamma_arguments(source) == (2, 3, 4, 5)


def test_support_that_depends_on_shape_arguments_is_detected():
    families = [stats.gamma, stats.poisson, stats.genpareto, stats.binom]
    assert list(map(scipy_adapter.has_fixed_support, families)) == [True, True, False, False]


def test_generic_quantile_search_is_detected():
    assert scipy_adapter.has_explicit_quantiles(as_distribution(stats.gamma(2)))
    assert not scipy_adapter.has_explicit_quantiles(as_distribution(CustomExponential(a=0)()))


def test_inverse_chi_has_only_the_moments_that_exist():
    assert inverse_chi(3, -2).moment(2) == pytest.approx(stats.invgamma(3).mean())
    assert inverse_chi(0.4, -2).mean() == np.inf
