"""Each likelihood against scipy, quadrature or a closed form."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import mcbayes as mb
from mcbayes import likelihoods as lk
from tests.likelihoods.cases import compute_line, repeat_parameters

X = np.array([0.3, 1.1, 2.0, 4.2])
K = np.array([0, 3, 7, 2])
COV = 0.3 * np.exp(-np.abs(X - X[:, None])) + np.diag([0.1, 0.2, 0.3, 0.4])


@pytest.mark.parametrize(
    ("likelihood", "terms"),
    [
        (lk.Binomial(K, 7, "t"), stats.binom.logpmf(K, 7, 0.4)),
        (lk.Poisson(K, "t", X), stats.poisson.logpmf(K, 0.4 * X)),
        (lk.Multinomial(K[:2], lambda t: np.array([t, 1 - t])), stats.multinomial.logpmf(K[:2], 3, [0.4, 0.6])),
        (lk.Normal(X, "t", X), stats.norm.logpdf(X, 0.4, X)),
        (lk.Normal(X, 1, variance="t"), stats.norm.logpdf(X, 1, 0.4**0.5)),
        (lk.Normal(X, 1, 0.3, scatter="t"), stats.norm.logpdf(X, 1, 0.5)),
        (lk.Normal(X, "t", cov=COV), stats.multivariate_normal.logpdf(X - 0.4, cov=COV)),
        (lk.Normal(X, 0, cov=COV, scatter="t"), stats.multivariate_normal.logpdf(X, cov=COV + 0.16 * np.eye(4))),
        (lk.Normal(X, 0, cov=lambda t: t * COV), stats.multivariate_normal.logpdf(X, cov=0.4 * COV)),
        (lk.StudentT(X, "t", 2, 3), stats.t.logpdf(X, 3, 0.4, 2)),
        (lk.Gamma(X, 3, "t"), stats.gamma.logpdf(X, 3, scale=2.5)),
        (lk.Exponential(X, "t"), stats.expon.logpdf(X, scale=2.5)),
        (lk.Distribution(X, stats.lognorm, s="t", scale=2), stats.lognorm.logpdf(X, 0.4, scale=2)),
        (lk.Distribution(X, stats.truncnorm, a=0, b=np.inf, scale="t"), stats.halfnorm.logpdf(X, scale=0.4)),
        (lk.Distribution(K, stats.Binomial, n=9, p="t"), stats.binom.logpmf(K, 9, 0.4)),
        (
            lk.Outliers(lk.Normal(X, 0, 1), stats.cauchy(), "t"),
            np.log(0.6 * stats.norm.pdf(X) + 0.4 * stats.cauchy.pdf(X)),
        ),
        (
            lk.Censored(lk.Normal(X, "t", 1), upper=[0, 1, 0, 0], lower=[False, False, True, False]),
            [*stats.norm.logpdf(X[[0, 3]], 0.4), stats.norm.logcdf(1.1, 0.4), stats.norm.logsf(2, 0.4)],
        ),
        (
            lk.Censored(lk.Poisson(K, "t"), floor=1, ceiling=6),
            [*stats.poisson.logpmf([3, 2], 0.4), stats.poisson.logcdf(1, 0.4), stats.poisson.logsf(5, 0.4)],
        ),
        (lk.Binned(K, range(5), "t", X), stats.poisson.logpmf(K, 0.4 + X)),
        (lk.Unbinned(X, lambda x, t: np.exp(-t * x), (0, 5)), stats.truncexpon.logpdf(X, 2, scale=2.5)),
        (lk.Unbinned(X, lambda x, t: 1 / (1 + (x / t) ** 2)), stats.cauchy.logpdf(X, scale=0.4)),
        (lk.Unbinned(X, lambda x, t: x ** (-0.7 - t), (0.1, np.inf)), stats.pareto.logpdf(X, 0.1, scale=0.1)),
        (lk.Unbinned(X, lambda x, t: x ** (t - 1) * np.exp(-x), (0, np.inf)), stats.gamma.logpdf(X, 0.4)),
        (lk.Unbinned(X, lambda x, t: x**20 * np.exp(-x / t), (0, np.inf)), stats.gamma.logpdf(X, 21, scale=0.4)),
        (lk.Unbinned(X, lambda x, t: 1.0 * (x < 11 * t), (0, 9)), stats.uniform.logpdf(X, 0, 4.4)),
        (lk.Extended(X, lambda x, t: t, (0, 5)), [*stats.uniform.logpdf(X, 0, 5), stats.poisson.logpmf(4, 2)]),
        (lk.Extended([], lambda x, t: t * x, (0, 5)), -5),
    ],
)
def test_value_matches_scipy(likelihood, terms):
    assert likelihood(t=0.4) == pytest.approx(np.sum(terms), abs=1e-5 if likelihood.kind == "events" else 1e-11)


@pytest.mark.parametrize(
    "likelihood",
    [
        lk.Binomial([0], 3, "t"),
        lk.Poisson([0], "t"),
        lk.Normal(X, 0, "t"),
        lk.Normal(X, 0, 1, scatter="t"),
        lk.Normal(X, 0, cov=COV, scatter="t"),
        lk.Normal(X, 0, cov=lambda t: t * COV),
        lk.Gamma(X, "t", 1),
        lk.Distribution(X, stats.lognorm, s="t"),
        lk.Outliers(lk.Normal(X, 0, "t"), stats.norm(), 0.1),
        lk.Outliers(lk.Normal(X, 0, 1), stats.norm(), "t"),
        lk.Censored(lk.Normal(X, 0, "t"), floor=10),
        lk.NormalXY(X, X, lambda x: x, 0.1, "t"),
        lk.Binned([0], [0, 1], "t", 0.2),
        lk.Extended(X, lambda x, t: 4.5 - x - 0.5 * (t < 0), (0, 4.5)),
    ],
)
def test_impossible_argument_has_zero_likelihood_and_simulates_nothing(likelihood):
    values = {"t": np.array([-0.5, 0.5])}
    assert likelihood.evaluate(values)[0] == -np.inf < likelihood.evaluate(values)[1]
    impossible, possible = likelihood.simulate(values, 0)
    assert np.isnan(impossible).all()
    assert np.isfinite(possible).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda f: lk.Normal(X, f, 1),
        lambda f: lk.Normal(X, 0, f),
        lambda f: lk.Normal(X, f, cov=COV),
        lambda f: lk.Poisson(K, f),
        lambda f: lk.Distribution(X, stats.lognorm, s=f),
        lambda f: lk.Censored(lk.Normal(X, f, 1), floor=10),
        lambda f: lk.NormalXY(X, X, lambda x, t: x * f(t), 0.1, 1),
        lambda f: lk.Unbinned(X, lambda x, t: x * f(t), (0, 5)),
    ],
)
def test_nan_from_a_function_stays_nan_for_the_sampler_to_report(make):
    assert np.isnan(make(lambda t: np.sqrt(t))(t=-1.0))


def test_certain_outcomes():
    assert lk.Binomial([0, 0], 5, "p")(p=0.0) == lk.Binomial([5], 5, "p")(p=1.0) == lk.Poisson([0], "p")(p=0.0) == 0
    assert lk.Binomial([1], 5, "p")(p=0.0) == lk.Poisson([1], "p")(p=0.0) == lk.Binomial(4, "n", 0.5)(n=3) == -np.inf


@pytest.mark.parametrize("options", [{"cov": COV}, {"cov": COV / 2, "scatter": 0.3}, {"cov": lambda t: COV}])
def test_terms_under_a_covariance_are_conditional(options):
    likelihood = lk.Normal(X, "t", **options)
    cov = COV / 2 + 0.09 * np.eye(4) if "scatter" in options else COV
    others = [np.delete(np.arange(4), i) for i in range(4)]
    marginals = [stats.multivariate_normal.logpdf(X[rest] - 1, cov=cov[np.ix_(rest, rest)]) for rest in others]
    assert likelihood.pointwise(repeat_parameters(2, t=1.0))[1] == pytest.approx(
        likelihood(t=1.0) - np.array(marginals)
    )


def test_covariance_larger_than_one_block():
    rng = np.random.default_rng(0)
    cov, y = np.cov(rng.normal(size=(300, 900))), rng.normal(size=300)
    likelihood, means = lk.Normal(y, "t", cov=cov), np.linspace(0, 1, 5)
    assert likelihood.evaluate({"t": means}) == pytest.approx(
        stats.multivariate_normal.logpdf(y - means[:, None], cov=cov)
    )
    assert likelihood.evaluate({"t": means})[3] == likelihood(t=means[3])


@given(st.lists(st.integers(-30, 30), min_size=4, max_size=4))
def test_each_datum_may_have_its_own_units(powers):
    units = 10.0 ** np.array(powers)
    scaled = lk.Normal(X * units, lambda t: t * units, cov=COV * np.outer(units, units))
    assert scaled(t=0.4) + np.log(units).sum() == pytest.approx(lk.Normal(X, "t", cov=COV)(t=0.4), abs=1e-9)


@pytest.mark.parametrize("sigmas", [40, 400])
def test_limits_are_accurate_in_the_far_tail(sigmas):
    for family in (lk.Normal([0.0], "t", 1), lk.Distribution([0.0], stats.Normal, mu="t", sigma=1)):
        assert lk.Censored(family, upper=[True])(t=sigmas) == pytest.approx(special.log_ndtr(-sigmas), abs=2e-3)
        assert lk.Censored(family, lower=[True])(t=-sigmas) == pytest.approx(special.log_ndtr(-sigmas), abs=2e-3)
    counts = lk.Censored(lk.Poisson([10_000], "t"), upper=[True])
    mean = 10_000 + 130 * sigmas
    assert counts(t=mean) == pytest.approx(special.logsumexp(stats.poisson.logpmf(range(10_001), mean)), abs=2e-3)


def test_simulated_limit_can_become_a_detection():
    likelihood = lk.Censored(lk.Normal([1.0, 2.0], "t", 0.01), upper=[True, False])
    high, low = (likelihood.with_data(data) for data in likelihood.simulate({"t": np.array([5.0, -5.0])}, 0))
    assert not high.upper.any()
    assert (low.upper.tolist(), low.observed[0]) == ([True, False], 1)
    assert likelihood.fingerprint != lk.Normal([1.0, 2.0], "t", 0.01).fingerprint


def test_outlier_probabilities_follow_bayes_theorem():
    likelihood = lk.Outliers(lk.Normal(X, 0, 1), lk.Normal(X, 0, "t"), 0.1)
    outlier_density = 0.1 * stats.norm.pdf(X, 0, 5)
    assert likelihood.probability(repeat_parameters(1, t=5.0))[0] == pytest.approx(
        outlier_density / (outlier_density + 0.9 * stats.norm.pdf(X))
    )


def test_line_with_errors_in_both_is_a_bivariate_normal():
    likelihood = lk.NormalXY(X, X**2, compute_line, 0.4, 0.2, scatter=0.3, correlation=-0.6, population=(1, 2))
    cov = 4 * np.array([[1, 3], [3, 9]]) + [[0.16, -0.048], [-0.048, 0.04 + 0.09]]
    joint = stats.multivariate_normal.logpdf(np.c_[X, X**2], [1, 2], cov)
    assert likelihood.pointwise(repeat_parameters(1, a=3.0, b=-1.0))[0] == pytest.approx(
        joint - stats.norm.logpdf(X, 1, 4.16**0.5)
    )


@pytest.mark.parametrize("y_sd", [0.3, 0.01])
@pytest.mark.parametrize("f", [lambda x: np.exp(x), lambda x: (x - 1) ** 2, lambda x: np.sqrt(x)])
def test_curve_with_errors_in_both_matches_quadrature(f, y_sd):
    x = X + 0.2
    y = f(x + np.array([0.1, -0.3, 0.4, -0.2]))
    true_x = x[:, None] + np.linspace(-2, 2, 40_001)
    with np.errstate(invalid="ignore"):
        curve_values = f(true_x)
    weights = stats.norm.pdf(true_x, x[:, None], 0.2) * np.isfinite(curve_values)
    expected = np.nansum(weights * stats.norm.pdf(y[:, None], curve_values, y_sd), axis=1) / weights.sum(axis=1)
    terms = lk.NormalXY(x, y, f, 0.2, y_sd, population="flat").pointwise({})[0]
    assert terms == pytest.approx(np.log(expected), abs=0.01 if y_sd > 0.1 else 0.1)


def test_errors_in_x_do_not_attenuate_the_slope():
    rng = np.random.default_rng(0)
    true_x = rng.uniform(-2, 2, 3000)
    x, y = rng.normal(true_x, 0.5), rng.normal(2 * true_x, 0.3)
    slopes = np.linspace(1.5, 2.3, 81)

    def find_best_slope(**options):
        return slopes[
            lk.NormalXY(x, y, compute_line, 0.5, 0.3, **options).evaluate({"a": slopes, "b": 0 * slopes}).argmax()
        ]

    assert find_best_slope() == pytest.approx(2, abs=0.06)  # the standard error is 0.017
    assert find_best_slope(population="flat") < 1.85


@pytest.mark.parametrize("width", [3, 0.2, 0.01, 1e-5])
def test_line_is_integrated_over_each_bin_however_narrow(width):
    edges = np.arange(11.0)
    likelihood = lk.Binned(np.ones(10), edges, lambda x, m: 50 * stats.norm.pdf(x, m, width), lambda x: np.exp(-x))
    centers = np.array([4.0, 4.01, 6.37])
    expected = 50 * np.diff(stats.norm.cdf(edges, centers[:, None], width)) - np.diff(np.exp(-edges))
    assert likelihood.expected({"m": centers}) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("width", [1, 1e-3, 1e-7])
def test_narrow_peak_counts_in_the_normalization_on_or_off_an_event(width):
    likelihood = lk.Extended(X, lambda x, m: 5 * stats.norm.pdf(x, m, width) + 0.01, (-100, 100))
    for center in (X[1], 37.123):
        expected = np.log(5 * stats.norm.pdf(X, center, width) + 0.01).sum() - 7 - np.log(24)
        assert likelihood(m=center) == pytest.approx(expected, abs=1e-6)


def test_density_with_no_integral_has_no_likelihood():
    assert lk.Unbinned(X, lambda x, t: x**t, (0.1, np.inf))(t=-0.9) == -np.inf
    assert not lk.Unbinned(X, lambda x, t: x**t, (0, 5))(t=-1.5) > -np.inf


def test_simulated_events_follow_the_density():
    likelihood = lk.Extended(X, lambda x, t: 3000 * stats.gamma.pdf(x, t), (0, np.inf))
    (events,) = likelihood.simulate(repeat_parameters(1, t=0.5), 0)
    assert abs(events.size - 3000) < 4 * 3000**0.5
    assert stats.kstest(events, stats.gamma(0.5).cdf).pvalue > 1e-3


def test_event_curve_integrates_to_the_event_count():
    likelihood, grid = lk.Unbinned(X, lambda x, t: 7 * np.exp(-t * x), (0, 5)), np.linspace(0, 5, 201)
    assert integrate.simpson(likelihood.curve(repeat_parameters(2, t=0.4), grid), x=grid) == pytest.approx([4, 4])


def test_sums_share_parameters_and_may_hold_plain_callables():
    first, second = lk.Normal(X, "a", 1), lk.Poisson(K, lambda a, b: a * b)
    both = first(a=1.0) + second(a=1.0, b=2.0)
    assert (first + second)(a=1.0, b=2.0) == sum([first, second])(a=1.0, b=2.0) == both
    assert (first + second).fingerprint == (second + first).fingerprint
    assert (first + second).with_data([X, K])(a=1.0, b=2.0) == both
    for plain in (lambda a, b: -a - 2 * b, lambda theta: -theta[1] - 2 * theta[0]):
        model = mb.Model({"b": (0, 5), "a": (0, 5)}, plain + first + second)
        assert model.evaluate_likelihood(np.array([[2.0, 1.0]]))[0, 0] == pytest.approx(both - 5)
        assert (first + second + plain)(b=2.0, a=1.0) == pytest.approx(both - 5)
    with pytest.raises(TypeError, match="plain callable"):
        model.likelihood.pointwise(repeat_parameters(1))


def test_argument_with_a_default_is_a_parameter_only_if_declared():
    likelihood = lk.Normal(X, lambda a, b=3.0, x=X: a * x + b, 1)
    assert likelihood.names == ("a",)
    assert likelihood(a=1.0, b=3.0) == likelihood(a=1.0) < likelihood(a=1.0, b=0.0)


def test_fingerprint_is_of_the_data_alone():
    assert lk.Normal(X, "a", 1).fingerprint == lk.StudentT(list(X), "b", 2).fingerprint
    assert lk.Normal(K, "a", 1).fingerprint != lk.Poisson(K, "a").fingerprint
    assert lk.Unbinned(X, compute_line, (0, 5)).fingerprint != lk.Extended(X, compute_line, (0, 5)).fingerprint


def compute_gaussian(x, center, width):
    return np.exp(-0.5 * ((x - center) / width) ** 2) / (width * np.sqrt(2 * np.pi))


# Each peak has unit area and is at 6.37 for m = 4.9.
DISPLACED_PEAKS = {
    "redshifted": lambda x, m, width: compute_gaussian(x, m * 1.3, width),
    "constant": lambda x, m, width: compute_gaussian(x, 6.37, width),
    "rest frame": lambda x, m, width: compute_gaussian(x / 1.3, m, width) / 1.3,
    "logarithmic": lambda x, m, width: compute_gaussian(np.log((x + 1) / (m + 2.47)), 0, width) / (x + 1),
    "doublet": lambda x, m, width: compute_gaussian(x[:, None], m + np.array([1.47, 1.61]), width).mean(axis=1),
    "scipy": lambda x, m, width: (stats.norm.pdf(x, 1.3 * m, width) + stats.norm(m + 1.61, width).pdf(x)) / 2,
    "box": lambda x, m, width: np.where((x > m + 1.47) & (x < m + 1.47 + width), 1 / width, 0),
    "tabulated": lambda x, m, width: np.interp(x, 1.3 * m + width * np.array([-1, 0, 1]), [0, 1 / width, 0]),
    "converted, redshifted": lambda x, m, width: compute_gaussian(np.asarray(x, float), 1.3 * m, width),
    "random variable": lambda x, m, width: stats.Normal(mu=1.3 * m, sigma=width).pdf(x),
    "converted": lambda x, m, width: compute_gaussian(np.asarray(x, float), 6.37, width),
}


@pytest.mark.parametrize("width", [1e-3, 1e-6])
@pytest.mark.parametrize("name", DISPLACED_PEAKS)
def test_narrow_peak_away_from_parameter_values_is_integrated(name, width):
    def density(x, m):
        return 5 * DISPLACED_PEAKS[name](x, m, width) + 0.2

    assert lk.Extended([], density, (0, 10))(m=4.9) == pytest.approx(-7, abs=1e-5)
    assert lk.Unbinned(X, density, (0, 10))(m=4.9) == pytest.approx(4 * np.log(0.2 / 7), abs=1e-5)
    counts = lk.Binned(np.ones(5), np.arange(0, 11, 2), density).expected({"m": np.array([4.9])})
    assert counts[0] == pytest.approx([0.4, 0.4, 0.4, 5.4, 0.4], abs=1e-5)


def test_peaks_of_an_untraceable_density_are_found_at_the_events():
    @np.vectorize
    def compute_lines(x, m):
        return compute_gaussian(x, 1.3 * m, 1e-6) + 2 * compute_gaussian(x, 0.7 * m, 1e-6) + 0.1

    events = np.r_[np.linspace(0, 10, 101), 6.37, 3.43]
    expected = np.log(compute_lines(events, 4.9)).sum() - 4 - special.gammaln(104)
    assert lk.Extended(events, lambda x, m: compute_lines(x, m), (0, 10))(m=4.9) == pytest.approx(expected, abs=1e-5)


def integrate_population(x, y, f, x_sd, y_sd, outlier_fraction=0.0):
    """Return log p(y | x) by direct quadrature over the population's mean and variance, and each true x."""
    scores = np.linspace(-6, 6, 41)[:, None]
    log_prior, log_likelihood = [], []
    for variance in x_sd**2 * np.exp(np.linspace(0.005, 7, 120)):
        means = x.mean() + np.sqrt(variance / x.size) * scores
        reliability = 1 - x_sd**2 / variance
        true_x = (means + reliability * (x - means))[..., None] + x_sd * reliability**0.5 * np.linspace(-6, 6, 121)
        weights = special.softmax(-0.5 * np.linspace(-6, 6, 121) ** 2)
        densities = compute_gaussian(y[:, None], f(true_x), y_sd) @ weights
        densities = (1 - outlier_fraction) * densities + outlier_fraction * compute_gaussian(y, 0, 9)
        log_prior.append(np.log(compute_gaussian(x, means, variance**0.5)).sum(axis=1) + np.log(variance) / 2)
        log_likelihood.append(np.log(densities + 1e-300).sum(axis=1))
    return special.logsumexp(special.log_softmax(log_prior) + log_likelihood)


@pytest.mark.parametrize("outlier_fraction", [0.0, 0.1])
@pytest.mark.parametrize("curvature", [0.0, 0.2])
@pytest.mark.parametrize("size", [6, pytest.param(30, marks=pytest.mark.slow)])
def test_fitted_population_is_marginalized(size, curvature, outlier_fraction):
    def f(x, a):
        return a * x + curvature * x**2

    rng = np.random.default_rng(size)
    true_x = stats.norm.ppf((np.arange(size) + 0.5) / size)
    x, y = rng.normal(true_x, 0.5), rng.normal(f(true_x, 2), 0.3)
    likelihood = lk.NormalXY(x, y, f, 0.5, 0.3)
    if outlier_fraction:
        likelihood = lk.Outliers(likelihood, stats.norm(0, 9), outlier_fraction)
    for slope in (1.7, 2.3):
        expected = integrate_population(x, y, lambda x, a=slope: f(x, a), 0.5, 0.3, outlier_fraction)
        assert likelihood(a=slope) == pytest.approx(expected, abs=0.05)
