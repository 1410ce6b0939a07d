"""Recognition of conjugate priors and likelihoods in one parameter, and rejection of other models."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import special, stats

import mcbayes as mb
from mcbayes.distributions.scipy_adapter import as_distribution
from mcbayes.exceptions import NotConjugateError
from mcbayes.inference.conjugate.method import compute_updates
from mcbayes.likelihoods import Binomial, Exponential, Gamma, Multinomial, Normal, Poisson, StudentT
from tests.inference.conjugate.oracles import assert_consistent, fit_exact, get_moments, integrate_density

X, COUNTS, SD = np.array([4.8, 5.6, 5.1, 4.5]), np.array([3, 5, 2, 4]), np.array([0.5, 1, 0.3, 2])
POSITIVE, REAL = (0, np.inf), (-np.inf, np.inf)
COVARIANCE = np.diag(SD**2) + 0.2
NEW_GAMMA = stats.make_distribution(stats.gamma)


def build_log_likelihood(log_density, data, **arguments):
    """The log-likelihood at an array of values of the one argument that is a function of them."""
    return lambda t: log_density(data, **{k: v(t[:, None]) if callable(v) else v for k, v in arguments.items()}).sum(1)


RATE = Poisson(COUNTS, "t", SD), build_log_likelihood(stats.poisson.logpmf, COUNTS, mu=lambda t: t * SD), (0, 20)
PROBABILITY = Binomial(COUNTS, 6, "t"), build_log_likelihood(stats.binom.logpmf, COUNTS, n=6, p=lambda t: t), (0, 1)
MEAN = Normal(X, "t", SD), build_log_likelihood(stats.norm.logpdf, X, loc=lambda t: t, scale=SD), (0, 10)
SCALE = Normal(X, 4, "t"), build_log_likelihood(stats.norm.logpdf, X, loc=4, scale=lambda t: t), (0, 50)
VARIANCE = Normal(X, 4, variance="t"), build_log_likelihood(stats.norm.logpdf, X, loc=4, scale=np.sqrt), (0, 60)
CORRELATED = (
    Normal(X, "t", cov=COVARIANCE),
    lambda t: stats.multivariate_normal(X, COVARIANCE).logpdf(t[:, None] + 0 * X),
)
SLOPE = (
    Normal(X, mb.LinearMean(COUNTS, "t"), SD),
    build_log_likelihood(stats.norm.logpdf, X, loc=lambda t: t * COUNTS, scale=SD),
)
SCATTERED = (
    Normal(X, "t", variance=9, scatter=4),
    build_log_likelihood(stats.norm.logpdf, X, loc=lambda t: t, scale=5),
    (-20, 20),
)
RATE_SUM = RATE[0] + Exponential(X, "t"), lambda t: RATE[1](t) + 4 * np.log(t) - t * X.sum(), (0, 20)


@pytest.mark.parametrize(
    ("prior", "case"),
    [
        (stats.expon(scale=2), RATE),
        (stats.chi2(3), RATE),
        (stats.erlang(2, scale=3), RATE),
        (stats.uniform(1, 3), RATE),
        (stats.loguniform(0.1, 4), RATE),
        (stats.pareto(2, scale=3), RATE),
        (stats.truncexpon(2, scale=2), RATE),
        (stats.Uniform(a=2, b=5), RATE),
        (NEW_GAMMA(a=2) * 3, RATE),
        (stats.truncate(NEW_GAMMA(a=2) * 3, 1, 4), RATE),
        (mb.Truncated(stats.gamma(2, scale=3), 4, 9), RATE),
        (mb.Mixture([stats.gamma(2), mb.Mixture([stats.gamma(30, scale=0.2), stats.gamma(9)])], [3, 1]), RATE),
        (stats.gamma(2), RATE_SUM),
        (stats.arcsine(), PROBABILITY),
        (stats.powerlaw(3), PROBABILITY),
        (stats.uniform(0.5, 2), PROBABILITY),
        (mb.Truncated(stats.beta(2, 2), high=0.3), PROBABILITY),
        (stats.Normal(mu=3, sigma=2), MEAN),
        (stats.Normal() * 2 + 3, MEAN),
        (stats.halfnorm(5, 2), MEAN),
        (stats.expon(scale=0.3), MEAN),
        (stats.truncnorm(-1, 1, 3, 2), MEAN),
        (stats.truncate(stats.Normal(mu=3, sigma=2), 5.5, 9), MEAN),
        (stats.Mixture([stats.Normal(mu=4, sigma=0.3), stats.Normal(mu=6, sigma=0.4)], weights=[0.3, 0.7]), MEAN),
        (stats.truncnorm(-1, 1, 3, 2), (*CORRELATED, (0, 10))),
        (stats.halfnorm(2, 1), (*SLOPE, (0, 5))),
        (stats.norm(3, 2), SCATTERED),
        (stats.uniform(0, 3), SCALE),
        (stats.loguniform(0.01, 50), SCALE),
        (stats.invgamma(8, scale=3), VARIANCE),
    ],
    ids=lambda value: repr(value[0])[:8] if isinstance(value, tuple) else repr(as_distribution(value))[:40],
)
def test_against_integration(prior, case):
    likelihood, log_likelihood, (low, high) = case
    start, end = as_distribution(prior).support()
    log_evidence, mean, sd = integrate_density(
        lambda t: as_distribution(prior).logpdf(t) + log_likelihood(t), (max(low, start), min(high, end))
    )
    posterior = fit_exact({"t": prior}, likelihood)
    assert posterior.evidence.log == approx(log_evidence, abs=1e-7)
    assert np.ravel(get_moments(posterior, "t")) == approx([*mean, *sd], rel=1e-6)
    assert_consistent(posterior)


def test_mixture_of_flat_ranges():
    prior = mb.Mixture([stats.uniform(0, 3), stats.uniform(4, 6)], [1, 3])
    parts = [integrate_density(lambda t: prior.logpdf(t) + RATE[1](t), ends)[0] for ends in [(0, 3), (4, 10)]]
    posterior = fit_exact({"t": prior}, RATE[0])
    assert posterior.hyperparameters["t"]["weights"] == approx(special.softmax(parts))
    assert posterior.evidence.log == approx(special.logsumexp(parts))


def test_log_uniform_prior_with_zero_counts():
    """Neither posterior is a cut of a proper gamma or beta."""
    prior, width = stats.loguniform(1e-6, 0.5), np.log(0.5 / 1e-6)
    log_evidence = np.log((special.exp1(3e-6) - special.exp1(1.5)) / width)
    assert fit_exact({"t": prior}, Poisson(0, "t", 3)).evidence.log == approx(log_evidence, abs=1e-10)
    expected = integrate_density(lambda u: 1000 * np.log1p(-np.exp(u)) - np.log(width), np.log([1e-6, 0.5]))[0]
    assert fit_exact({"t": prior}, Binomial(0, 1000, "t")).evidence.log == approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    ("bounds", "likelihood", "log_likelihood", "bulk"),
    [
        ((0, 1), Poisson(10097, "t", 2608), lambda t: stats.poisson.logpmf(10097, 2608 * t), (0.99, 1)),
        ((50, 60), Poisson(10097, "t", 2608), lambda t: stats.poisson.logpmf(10097, 2608 * t), (50, 50.03)),
        ((0, 0.4), Binomial(5e5, 1e6, "t"), lambda t: stats.binom.logpmf(5e5, 1e6, t), (0.3998, 0.4)),
        ((0, 5), Normal(-1000, "t", 1), lambda t: stats.norm.logpdf(-1000, t), (0, 0.06)),
    ],
)
def test_range_far_into_the_likelihoods_tail(bounds, likelihood, log_likelihood, bulk):
    log_integral, mean, sd = integrate_density(log_likelihood, bulk)
    posterior = fit_exact({"t": bounds}, likelihood, ess=2000)
    assert posterior.evidence.log == approx(log_integral - np.log(bounds[1] - bounds[0]), abs=1e-7)
    assert posterior.marginal("t").mean() == approx(mean[0], abs=1e-7 * sd[0])
    assert posterior.marginal("t").std() == approx(sd[0], rel=1e-7)
    assert posterior["t"].mean() == approx(mean[0], abs=4 * sd[0] / np.sqrt(2000))
    ((low, high),) = posterior.marginal("t").hpd(0.9).intervals
    assert low == bounds[0] or high == bounds[1]
    assert integrate_density(log_likelihood, (low, high))[0] - log_integral == approx(np.log(0.9), abs=1e-6)


def test_flat_prior_beyond_the_likelihoods_domain_keeps_its_own_width():
    wide, exact_range = (fit_exact({"p": bounds}, Binomial(7, 10, "p")) for bounds in [(-1, 3), (0, 1)])
    assert wide.evidence.log == approx(exact_range.evidence.log - np.log(4))
    assert wide.variable("p").bounds == (0, 1)
    with pytest.raises(ValueError, match=r"prior of 'p' lies outside \[0, 1\]"):
        fit_exact({"p": (2, 3)}, Binomial(7, 10, "p"))


@pytest.mark.parametrize(
    ("prior", "likelihood", "log_evidence"),
    [
        (stats.gamma(0.001, scale=1000), Poisson(0, "t"), -0.001 * np.log(1001)),
        (stats.beta(0.01, 0.01), Binomial(5, 5, "t"), stats.betabinom.logpmf(5, 5, 0.01, 0.01)),
    ],
)
def test_pole_on_the_bound_leaves_everything_finite(prior, likelihood, log_evidence):
    posterior = fit_exact({"t": prior}, likelihood)
    assert posterior.evidence.log == approx(log_evidence, abs=1e-10)
    assert np.isfinite(posterior.log_prior + posterior.log_likelihood).all()


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        (stats.beta(2, 3), Binomial([], [], "t")),
        (stats.gamma(2, scale=3), Poisson([], "t")),
        (stats.uniform(1, 4), Exponential([], "t")),
        (stats.loguniform(1e-3, 10), Gamma([], 3, "t")),
        (stats.uniform(-1, 4), Normal([], "t", 2)),
        (mb.Mixture([stats.norm(-3, 1), stats.norm(3, 2)], [1, 4]), Normal([], "t", 2)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*has empty data")
def test_empty_data_return_the_prior(prior, likelihood):
    posterior = fit_exact({"t": prior}, likelihood)
    assert posterior.marginal("t").ppf([0.01, 0.5, 0.9]) == approx(prior.ppf([0.01, 0.5, 0.9]))
    assert posterior.evidence.log == approx(0, abs=1e-12)
    assert posterior.hyperparameters["t"]["prior_weight"] == approx(1)


def test_fixed_independent_and_derived_quantities():
    likelihood = Normal(X, "mu", lambda noise: noise * SD) + Binomial(7, "n", "p")
    parameters = {"p": (0, 1), "noise": 2.0, "unread": stats.gamma(3), "n": 10, "mu": stats.norm(3, 2)}
    posterior = fit_exact(parameters, likelihood, derived={"odds": lambda p: p / (1 - p)})
    single_parameter = fit_exact({"mu": stats.norm(3, 2)}, Normal(X, "mu", 2 * SD))
    assert posterior.hyperparameters["mu"] == approx(single_parameter.hyperparameters["mu"])
    assert posterior.evidence.log == approx(single_parameter.evidence.log - np.log(11))
    assert posterior.marginal("unread").mean() == approx(3)
    assert posterior["odds"] == approx(posterior["p"] / (1 - posterior["p"]))
    assert_consistent(posterior)


def test_each_element_of_a_vector_takes_its_own_datum_and_prior():
    shapes = np.array([1.0, 2, 3, 4])
    posterior = fit_exact({"r": mb.Parameter(stats.gamma(shapes), size=4)}, Poisson(COUNTS, "r", SD))
    assert get_moments(posterior, *posterior.names)[0] == approx((shapes + COUNTS) / (1 + SD))
    assert posterior.evidence.log == approx(stats.nbinom.logpmf(COUNTS, shapes, 1 / (1 + SD)).sum())
    shared = fit_exact({"a": POSITIVE, "b": POSITIVE, "c": 2.0}, Poisson(COUNTS, ["b", "a", "c", "b"]))
    assert get_moments(shared, "a", "b")[0] == approx([6, 4])
    assert_consistent(shared)


@pytest.mark.parametrize(
    ("parameters", "likelihood", "log_prior", "reason"),
    [
        ({"t": stats.gamma(2, loc=0.5)}, RATE[0], None, "prior of 't', gamma.*loc=0.5.* not in the gamma family"),
        ({"t": NEW_GAMMA(a=2) + 0.5}, RATE[0], None, "not in the gamma family"),
        ({"t": 9 - NEW_GAMMA(a=2)}, RATE[0], None, "not in the gamma family"),
        ({"t": stats.halfnorm()}, RATE[0], None, "not in the gamma family"),
        ({"t": stats.lognorm(1)}, RATE[0], None, "not in the gamma family"),
        ({"t": stats.beta(2, 3, scale=0.9)}, PROBABILITY[0], None, "not in the beta family"),
        ({"t": mb.Mixture([stats.beta(2, 3), stats.triang(0.5)])}, PROBABILITY[0], None, "not in the beta family"),
        ({"t": abs(stats.Normal(mu=1, sigma=1))}, MEAN[0], None, "not in the normal family"),
        ({"t": stats.invgamma(3)}, SCALE[0], None, "not in the inverse chi family"),
        ({"t": stats.gamma(2)}, RATE[0], lambda t: 0.0, "log_prior"),
        ({"t": (0, 1)}, Poisson(3, "t"), mb.jeffreys(PROBABILITY[0]), "Jeffreys prior, is not in the gamma"),
        ({"t": POSITIVE}, RATE_SUM[0], mb.jeffreys(RATE_SUM[0]), "Jeffreys prior is not a power"),
        ({"t": stats.gamma(2)}, Poisson(3, lambda t: t), None, "rate of Poisson is a function"),
        ({"t": stats.gamma(2)}, lambda t: -t, None, "plain function"),
        ({"t": stats.gamma(2)}, RATE[0] + (lambda t: -t), None, "plain function"),
        ({"t": stats.gamma(2)}, Gamma(X, "t", 1), None, "no conjugate pair is known for the shape"),
        ({"t": stats.gamma(2)}, Poisson(3, "t", "t"), None, "rate and exposure"),
        ({"t": REAL}, StudentT(X, "t", 1), None, "no conjugate pair is known for StudentT"),
        ({"t": POSITIVE}, Normal(X, "t", "t"), None, "separate"),
        ({"t": POSITIVE}, Normal(X, 5, SD, scatter="t"), None, "scatter"),
        ({"t": POSITIVE}, Normal(X, 5, "t", scatter=1), None, "scatter"),
        ({"t": (0, 1)}, RATE[0] + PROBABILITY[0], None, "both gamma and beta"),
        ({"t": mb.Parameter((0, 7), periodic=True)}, MEAN[0], None, "periodic"),
        ({"t": stats.randint(1, 9)}, RATE[0], None, "integer"),
        ({"m": (0, 1), "t": mb.Conditional(stats.norm, loc="m")}, MEAN[0], None, "conditional"),
        ({"a": (0, 1), "b": (0, 1)}, Multinomial([1, 2], ["a", "b"]), None, "dirichlet"),
    ],
)
def test_nearly_conjugate_model_is_rejected_with_its_reason(parameters, likelihood, log_prior, reason):
    with pytest.raises(NotConjugateError, match=reason):
        fit_exact(parameters, likelihood, log_prior)


def test_subclass_may_change_the_density_so_it_is_not_conjugate():
    class Tempered(Poisson):
        def _compute_log_density(self, x, a):
            return super()._compute_log_density(x, a) / 2

    with pytest.raises(NotConjugateError):
        fit_exact({"t": stats.gamma(2)}, Tempered(COUNTS, "t"))


def test_rejection_does_not_call_user_functions():
    def rate(t):
        raise AssertionError

    with pytest.raises(NotConjugateError):
        compute_updates(mb.Model({"t": (0, 1)}, Poisson(COUNTS, rate)))


@pytest.mark.parametrize(
    ("bounds", "likelihood", "jeffreys"),
    [
        (POSITIVE, Poisson([], "t"), False),
        (POSITIVE, Poisson(0, "t", 0), False),
        (REAL, Normal([], "t", 1), False),
        (POSITIVE, Normal(1, 0, "t"), False),
        (POSITIVE, Normal([1, 2], 0, variance="t"), False),
        (POSITIVE, Normal([1, 1], 1, "t"), True),
        ((0, 5), Normal([1, 1], 1, "t"), False),
        (POSITIVE, Exponential([0, 0], "t"), True),
    ],
)
@pytest.mark.filterwarnings("ignore:.*has empty data")
def test_improper_posterior_is_rejected_and_not_passed_to_the_sampler(bounds, likelihood, jeffreys):
    model = mb.Model({"t": bounds}, likelihood, mb.jeffreys(likelihood) if jeffreys else None)
    with pytest.raises(ValueError, match="posterior of 't' is improper"):
        mb.sample(model)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Poisson([1, -2], "t"), r"counts\[1\]"),
        (lambda: Poisson([1, 2, 0.5], "t"), r"counts\[2\]"),
        (lambda: Binomial([1, 11], 10, "t"), r"successes\[1\]"),
        (lambda: Binomial([1, 11], "n", "t"), r"successes\[1\]"),
        (lambda: Normal(X, "t", "below"), "sd impossible"),
    ],
)
def test_impossible_data_are_rejected(make, message):
    with pytest.raises(ValueError, match=message):
        fit_exact({"t": (0, 1), "n": 10, "below": -1.0}, make())


def test_seed_fixes_the_draws_and_the_global_generator_is_untouched():
    model, before = mb.Model({"t": (0, 3)}, RATE[0]), np.random.get_state()[1].copy()  # noqa: NPY002
    first, repeated, other = (mb.sample(model, seed=seed)["t"] for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)
    assert np.array_equal(np.random.get_state()[1], before)  # noqa: NPY002


@given(st.integers(-30, 30), st.floats(-3, 6))
def test_units_do_not_change_the_result(power, bound):
    def fit(unit):
        prior = mb.Mixture([mb.Truncated(stats.norm(3 * unit, unit), bound * unit), stats.norm(6 * unit, 2 * unit)])
        posterior = fit_exact({"t": prior}, Normal(X * unit, "t", SD * unit), ess=10)
        return [*np.ravel(get_moments(posterior, "t")) / unit, posterior.evidence.log + X.size * np.log(unit)]

    assert fit(10.0**power) == approx(fit(1.0), rel=1e-9)


def test_narrow_peak_far_from_zero():
    def fit(origin):
        prior = mb.Mixture([stats.norm(origin + 4, 0.5), stats.norm(origin + 6, 1)])
        posterior = fit_exact({"t": prior}, Normal(X + origin, "t", SD))
        return [*posterior.hyperparameters["t"]["weights"], posterior.evidence.log, *posterior.log_likelihood]

    assert fit(1e9) == approx(fit(0), abs=1e-4)


@pytest.mark.parametrize("count", [1e7, 1e10, 1e12])
def test_very_many_counts_give_one_hpd_interval(count):
    """scipy's gamma density has rounding noise here, which must not be taken for peaks."""
    ((low, high),) = fit_exact({"t": POSITIVE}, Poisson(count, "t")).marginal("t").hpd(0.68).intervals
    assert (np.array([low, high]) - count) / np.sqrt(count) == approx(stats.norm.interval(0.68), abs=0.01)
