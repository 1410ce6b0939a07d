"""Pairs and families that a user declares, and the predictive distribution of every pair."""

import dataclasses

import numpy as np
import pytest
from pytest import approx
from scipy import integrate as quadrature
from scipy import stats

import mcbayes as mb
from mcbayes.exceptions import NotConjugateError
from mcbayes.inference.conjugate.predictive import build_analytic_predictive
from mcbayes.likelihoods import Binomial, Exponential, Gamma, Multinomial, Normal, Poisson
from tests.inference.conjugate.oracles import assert_consistent, fit_exact, get_moments, integrate_density

X = np.array([1.2, 1.7, 2.9, 1.6])
LINE = mb.LinearMean(np.vander(np.arange(4), 2), ["a", "b"])
POSITIVE, REAL = (0, np.inf), (-np.inf, np.inf)
GEOMETRIC = mb.ConjugatePair(stats.geom, "p", "beta", lambda x: (1, x - 1))
LOG_NORMAL = mb.ConjugateFamily(
    stats.lognorm,
    statistics=(np.log, lambda t: np.log(t) ** 2),
    to_scipy=lambda b, c: {"s": (-2 * c) ** -0.5, "scale": np.exp(-(b + 1) / (2 * c))},
    from_scipy=lambda s, loc, scale: (np.log(scale) / s**2 - 1, -0.5 / s**2) if loc == 0 else None,
)
MEDIAN = mb.ConjugatePair(stats.lognorm, "scale", LOG_NORMAL, lambda x, s: (np.log(x) / s**2, -0.5 / s**2))


def test_pair_in_a_built_in_family():
    posterior = fit_exact({"t": stats.beta(2, 3)}, GEOMETRIC([3, 1, 7], p="t") + Binomial(1, 2, "t"))
    assert np.ravel(get_moments(posterior, "t")) == approx([stats.beta(6, 12).mean(), stats.beta(6, 12).std()])
    assert_consistent(posterior)


@pytest.mark.parametrize("prior", [stats.lognorm(0.5, scale=3), stats.uniform(1, 1)])
def test_pair_in_a_declared_family(prior, tmp_path):
    ends = max(prior.support()[0], 0.1), min(prior.support()[1], 30)
    log_evidence, mean, sd = integrate_density(
        lambda t: prior.logpdf(t) + stats.lognorm.logpdf(X, 0.4, 0, t[:, None]).sum(1), ends
    )
    first = fit_exact({"t": prior}, MEDIAN(X[:2], s=0.4, scale="t"))
    first.save(tmp_path / "first.nc")
    second = fit_exact({"t": mb.load(tmp_path / "first.nc").as_prior()}, MEDIAN(X[2:], s=0.4, scale="t"))
    assert first.evidence.log + second.evidence.log == approx(log_evidence)
    assert np.ravel(get_moments(second, "t")) == approx([*mean, *sd])


def test_incorrect_pair_is_rejected():
    wrong = dataclasses.replace(GEOMETRIC, coefficients=lambda x: (1, x))
    with pytest.raises(ValueError, match="declared conjugate pair is wrong"):
        mb.sample(mb.Model({"t": (0, 1)}, wrong([3, 1, 7], p="t")))
    ignores_loc = dataclasses.replace(LOG_NORMAL, from_scipy=lambda s, loc, scale: LOG_NORMAL.from_scipy(s, 0, scale))
    with pytest.raises(ValueError, match="declared conjugate pair is wrong"):
        fit_exact(
            {"t": stats.lognorm(1, loc=0.3)}, dataclasses.replace(MEDIAN, family=ignores_loc)(X, s=0.4, scale="t")
        )
    with pytest.raises(ValueError, match="tuple of 2"):
        fit_exact({"t": (0, 1)}, dataclasses.replace(GEOMETRIC, coefficients=lambda x: x)([3, 1], p="t"))
    with pytest.raises(ValueError, match="one of"):
        mb.ConjugatePair(stats.geom, "p", "betta", lambda x: (1, x - 1))
    with pytest.raises(NotConjugateError, match="for the s of"):
        fit_exact({"t": (0, 1)}, MEDIAN(X, s="t", scale=1))


TWO_GAMMAS = mb.Mixture([stats.gamma(2), stats.gamma(20, scale=0.2)])
NIG = {("m", "v"): stats.normal_inverse_gamma(2, 1, 3, 2)}


@pytest.mark.parametrize(
    ("priors", "fitted_likelihood", "new", "x"),
    [
        ({"t": stats.beta(2, 3)}, Binomial(7, 10, "t"), lambda x: Binomial(x, 4, "t"), 3),
        ({"t": (0, 0.6)}, Binomial(7, 10, "t"), lambda x: Binomial(x, 400, "t"), 220),
        ({"t": stats.gamma(2)}, Poisson([3, 5], "t"), lambda x: Poisson(x, "t", 2.5), 6),
        ({"t": (0, 1)}, Poisson([3, 5], "t"), lambda x: Poisson(x, "t"), 2),
        ({"t": TWO_GAMMAS}, Poisson([3, 5], "t"), lambda x: Poisson(x, "t"), 2),
        ({"t": stats.gamma(2)}, Gamma(X, 3, "t"), lambda x: Gamma(x, 2, "t"), 1.3),
        ({"t": stats.gamma(2)}, Exponential(X, "t"), lambda x: Exponential(x, "t"), 1.3),
        ({"t": stats.norm(0, 2)}, Normal(X, "t", 1), lambda x: Normal(x, "t", variance=4), 1.3),
        ({"t": (2, 9)}, Normal(X, "t", 1), lambda x: Normal(x, mb.LinearMean([2], "t"), 0.5), 4.3),
        ({"t": REAL}, Normal(X, "t", 1), lambda x: Normal(x, mb.LinearMean([2], "t"), 0.5), 4.3),
        ({"t": stats.invgamma(3)}, Normal(X, 2, variance="t"), lambda x: Normal(x, 1, variance="t"), 1.3),
        ({"t": POSITIVE}, Normal(X, 2, "t"), lambda x: Normal(x, 1, "t"), 1.3),
        (NIG, Normal(X, "m", variance="v"), lambda x: Normal(x, "m", variance="v"), 1.3),
        (NIG, Normal(X, "m", variance="v"), lambda x: Normal(x, 1, variance="v"), 1.3),
        ({"a": REAL, "b": REAL}, Normal(X, LINE, 1), lambda x: Normal(x, mb.LinearMean([[9, 1]], ["a", "b"]), 2), 1.3),
        ({"a": REAL, "b": REAL}, Normal(X, LINE, 1), lambda x: Normal(x, "b", cov=[[2]]), 1.3),
        ({"t": stats.beta(4, 3)}, GEOMETRIC([3, 1], p="t"), lambda x: GEOMETRIC(x, p="t"), 2),
    ],
)
def test_predictive_density_is_the_evidence_of_one_more_datum(priors, fitted_likelihood, new, x):
    posterior = fit_exact(priors, fitted_likelihood, ess=10)
    predictive = build_analytic_predictive(posterior, new(1))
    expected = np.exp(fit_exact({posterior.names: posterior.as_prior()}, new(x), ess=10).evidence.log)
    assert (predictive.pmf if isinstance(x, int) else predictive.pdf)(x) == approx(expected, rel=1e-8)


def test_averaged_predictive_has_consistent_cdf_and_moments():
    posterior = fit_exact({"t": (0, 1)}, Poisson([3, 5], "t", [1, 4]))
    predictive, rate = mb.predict(posterior).distribution(1), posterior.marginal("t")
    assert predictive.cdf(3) == approx(predictive.pmf(np.arange(4)).sum())
    assert predictive.cdf(predictive.ppf(0.9) - 1) < 0.9 <= predictive.cdf(predictive.ppf(0.9))
    assert (predictive.mean(), predictive.var()) == approx((4 * rate.mean(), 4 * rate.mean() + 16 * rate.std() ** 2))
    continuous = build_analytic_predictive(fit_exact({"t": (2, 9)}, Normal(X, "t", 1)))
    assert quadrature.fixed_quad(continuous.pdf, -6, continuous.ppf(0.3), n=40)[0] == approx(0.3)


def test_predictive_of_a_category_of_a_sum_and_of_what_has_no_formula():
    posterior = fit_exact(
        {"p": stats.dirichlet([1, 1, 1]), "t": POSITIVE}, Poisson(2, "t") + Multinomial([5, 0, 3], "p")
    )
    assert build_analytic_predictive(posterior, index=3).mean() == approx(8 * 4 / 11)
    assert build_analytic_predictive(posterior, Poisson(0, lambda t: t**2)) is None
    with pytest.raises(ValueError, match="index is 4"):
        build_analytic_predictive(posterior, index=4)
