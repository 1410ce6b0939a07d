"""`as_prior(names)`: the joint marginal of some quantities as the prior of a later fit."""

import math

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from tests.results.factories import UNBOUNDED, build_posterior

DESIGN = np.vander(np.linspace(0, 1, 12), 3)
DATA = DESIGN @ [1, -2, 0.5] + np.random.default_rng(0).normal(0, 0.2, 12)
ESTIMATE, [RESIDUAL_SUM], *_ = np.linalg.lstsq(DESIGN, DATA)
UNIT_COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN)
REVERSED_ENDS = np.ix_([2, 0], [2, 0])


def fit_polynomial(**noise):
    parameters = dict.fromkeys("abc", UNBOUNDED) | ({"v": (0, np.inf)} if "variance" in noise else {})
    likelihood = mb.likelihoods.Normal(DATA, mean=mb.LinearMean(DESIGN, list("abc")), **noise)
    return mb.sample(mb.Model(parameters, likelihood), seed=0, progress=False)


def fit_proportions():
    model = mb.Model({"p": stats.dirichlet([1, 1, 1, 1])}, mb.likelihoods.Multinomial([4, 9, 2, 5], "p"))
    return mb.sample(model, seed=0, progress=False)


def test_gaussian_marginal_is_exact_and_stays_conjugate(tmp_path):
    fit_polynomial(sd=0.2).save(tmp_path / "fit.nc")
    posterior = mb.load(tmp_path / "fit.nc")
    prior = posterior.as_prior(["c", "a"])
    expected = stats.multivariate_normal(ESTIMATE[[2, 0]], 0.04 * UNIT_COVARIANCE[REVERSED_ENDS])
    points = expected.rvs(5, random_state=0)
    np.testing.assert_allclose(prior.logpdf(points), expected.logpdf(points))
    np.testing.assert_allclose(posterior.compute_covariance(["c", "a"]), expected.cov)
    assert posterior.as_prior("c").std() == pytest.approx(expected.cov[0, 0] ** 0.5)
    second = mb.sample(mb.Model({("c", "a"): prior}, mb.likelihoods.Normal([0.4], "c", sd=0.1)), progress=False)
    assert second.method == "exact"
    assert second.evidence.log == pytest.approx(stats.norm.logpdf(0.4, ESTIMATE[2], (expected.cov[0, 0] + 0.01) ** 0.5))


def test_unknown_variance_gives_a_multivariate_t():
    posterior = fit_polynomial(variance="v")
    degrees_of_freedom = len(DATA) - 3 - 2  # under a flat prior on the variance
    shape = RESIDUAL_SUM / degrees_of_freedom * UNIT_COVARIANCE[REVERSED_ENDS]
    expected = stats.multivariate_t(ESTIMATE[[2, 0]], shape, degrees_of_freedom)
    prior = posterior.as_prior(["c", "a"])
    points = prior.rvs(2000, 0)
    np.testing.assert_allclose(prior.logpdf(points), expected.logpdf(points))
    assert stats.kstest(points[:, 0], posterior.marginal("c").cdf).pvalue > 1e-3
    covariance = shape * degrees_of_freedom / (degrees_of_freedom - 2)
    np.testing.assert_allclose(posterior.compute_covariance(["c", "a"]), covariance)
    with pytest.raises(ValueError, match="no conjugate family"):
        mb.sample(mb.Model({("c", "a"): prior}, mb.likelihoods.Normal([0.4], "c", sd=0.1)), method="exact")

    variance = stats.invgamma(degrees_of_freedom / 2, scale=RESIDUAL_SUM / 2)
    log_density = variance.logpdf(0.05) + stats.norm.logpdf(-2, ESTIMATE[1], (0.05 * UNIT_COVARIANCE[1, 1]) ** 0.5)
    assert posterior.as_prior(["v", "b"]).logpdf([[0.05, -2]]) == pytest.approx([log_density])


def test_dirichlet_marginal_aggregates_the_other_proportions():
    posterior = fit_proportions()
    log_densities = posterior.as_prior(["p[1]", "p[0]"]).logpdf([[0.4, 0.2], [0.7, 0.6]])
    np.testing.assert_allclose(log_densities, [stats.dirichlet([10, 5, 9]).logpdf([0.4, 0.2, 0.4]), -np.inf])
    np.testing.assert_allclose(posterior.compute_covariance(["p"]), stats.dirichlet([5, 10, 3, 6]).cov())
    assert posterior.as_prior("p").alpha.tolist() == [5, 10, 3, 6]


def test_fitted_marginal_matches_the_true_density():
    rng = np.random.default_rng(0)
    nuisance, noise = rng.normal(size=(2, 4000))
    scale = rng.gamma(3, size=4000)
    draws = {"scale": scale, "nuisance": nuisance, "shift": scale + 0.6 * nuisance + 0.8 * noise}
    prior = build_posterior(draws, {"scale": (0, np.inf)}).as_prior(["shift", "scale"])
    scales = rng.gamma(3, size=20_000)
    points = np.c_[scales + rng.normal(size=20_000), scales]
    log_ratios = stats.gamma(3).logpdf(scales) + stats.norm.logpdf(points[:, 0], scales) - prior.logpdf(points)
    assert prior.names == ("shift", "scale")
    assert log_ratios.mean() < 0.015  # 15 parameters fitted to 4,000 draws alone give 0.002
    assert prior.logpdf([[1, -0.1]]) == -np.inf


def test_reordered_parameters_keep_their_constraint():
    draws = np.sort(np.random.default_rng(0).normal(size=(1000, 2)), axis=1)
    model = mb.Model({"z": mb.Parameter(stats.norm(), size=2, ordered=True)}, lambda z: 0.0)
    prior = build_posterior({"z[0]": draws[:, 0], "z[1]": draws[:, 1]}, model=model).as_prior(["z[1]", "z[0]"])
    np.testing.assert_allclose(prior.logpdf([[1, 0], [0, 1]]), [math.log(1 / math.pi) - 0.5, -np.inf], atol=0.02)


@pytest.mark.parametrize(("names", "message"), [(["a", "c"], "constant"), (["a", "b", "total"], "linear function")])
def test_names_without_a_joint_density_raise(names, message):
    draws = dict(zip("ab", np.random.default_rng(0).normal(size=(2, 400)), strict=True))
    with pytest.raises(ValueError, match=message):
        build_posterior(draws, {"c": 1.0}, derived={"total": lambda a, b: a + b}).as_prior(names)


@pytest.mark.slow
def test_sequential_fit_of_a_shared_parameter_matches_the_joint_fit():
    def compute_first(shared, nuisance):
        return stats.norm.logpdf([1.0, 0.3], [shared + nuisance**3, nuisance], 0.4).sum()

    def compute_second(shared, gain):
        return stats.norm.logpdf([0.8, 1.0], [gain * shared, gain], 0.2).sum()

    options = {"seed": 1, "progress": False, "method": "ensemble"}
    first = mb.sample(mb.Model({"shared": (-5, 5), "nuisance": (-3, 3)}, compute_first), **options)
    second = mb.sample(mb.Model({"shared": first.as_prior("shared"), "gain": (0, 2)}, compute_second), **options)
    shared, other = np.linspace(-5, 5, 2001), np.linspace(0, 1, 2001)[:, None]
    nuisance, gain = 6 * other - 3, 2 * other
    density = (stats.norm.pdf(1.0, shared + nuisance**3, 0.4) * stats.norm.pdf(0.3, nuisance, 0.4)).mean(axis=0)
    density *= (stats.norm.pdf(0.8, gain * shared, 0.2) * stats.norm.pdf(1.0, gain, 0.2)).mean(axis=0)
    tolerance = 4 * second["shared"].std() * math.sqrt(1 / first.diagnostics.ess + 1 / second.diagnostics.ess)
    assert second["shared"].mean() == pytest.approx(np.average(shared, weights=density), abs=tolerance)
    tolerance = 4 * math.hypot(first.evidence.error, second.evidence.error)
    assert first.evidence.log + second.evidence.log == pytest.approx(math.log(density.mean()), abs=tolerance)


def build_quantile_posterior(distribution, declared=None):
    """Return a result whose `shared` has evenly spaced quantiles, so that a fit has almost no Monte Carlo error."""
    rng = np.random.default_rng(0)
    shared = rng.permutation(distribution.ppf((np.arange(4000) + 0.5) / 4000))
    return build_posterior({"shared": shared, "nuisance": rng.normal(size=4000)}, declared)


@pytest.mark.parametrize("distribution", [stats.gamma(200), stats.skewnorm(-1)], ids=["right", "left"])
def test_slight_skew_is_kept_in_the_tails(distribution):
    prior = build_quantile_posterior(distribution).as_prior("shared")
    points = distribution.ppf([0.01, 0.5, 0.99])
    # A Gaussian with the same mean and variance is off by over 0.1 at both outer points.
    np.testing.assert_allclose(prior.logpdf(points), distribution.logpdf(points), atol=0.05)


def test_later_model_inherits_labels_and_units():
    declared = {"shared": mb.Parameter(UNBOUNDED, label="$v$", unit="km/s")}
    prior = build_quantile_posterior(stats.norm(), declared).as_prior("shared")
    [inherited] = mb.Model({"shared": prior}, lambda shared: 0.0).variables
    [relabeled] = mb.Model({"shared": mb.Parameter(prior, label="speed")}, lambda shared: 0.0).variables
    assert (inherited.label, inherited.unit) == ("$v$", "km/s")
    assert (relabeled.label, relabeled.unit) == ("speed", "km/s")
    [respelled] = mb.Model({"shared": mb.Parameter(prior, unit="km s-1")}, lambda shared: 0.0).variables
    assert respelled.unit == "km s-1"
    with pytest.raises(ValueError, match="unit='m/s', but its prior is a posterior in 'km/s'"):
        mb.Model({"shared": mb.Parameter(prior, unit="m/s")}, lambda shared: 0.0)


@pytest.mark.parametrize("names", [None, ["b"], ["b", "a"]])
def test_exact_prior_keeps_labels_and_units(names):
    declared = {
        name: mb.Parameter(UNBOUNDED, label=name.upper(), unit=unit) for name, unit in zip("abc", "msK", strict=True)
    }
    likelihood = mb.likelihoods.Normal(DATA, mean=mb.LinearMean(DESIGN, list("abc")), sd=0.2)
    posterior = mb.sample(mb.Model(declared, likelihood), seed=0, progress=False)
    key = tuple(names or "abc")
    model = mb.Model({key if len(key) > 1 else key[0]: posterior.as_prior(names)}, lambda theta: 0.0)
    expected = [(name.upper(), posterior.variable(name).unit) for name in key]
    assert [(variable.label, variable.unit) for variable in model.variables] == expected
