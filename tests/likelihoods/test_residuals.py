"""The log-likelihood and the whitened residuals from one evaluation."""

import numpy as np
import pytest
from scipy import stats

from mcbayes import likelihoods as lk
from tests.likelihoods.cases import NAMES, TRUE_PARAMETERS, simulate_likelihood

X = np.array([1.0, 2, 3, 4])
COUNTS = np.array([0, 3, 9, 2])
COV = 0.3 * np.exp(-np.abs(X - X[:, None]))
WITHOUT_RESIDUALS = ("scipy", "outliers", "xy", "unbinned", "extended", "sum")
WITH_NOISE_PARAMETERS = (
    "cov process",
    "normal sd",
    "normal variance",
    "scatter",
    "cov scatter",
    "cov function",
    "student",
    "gamma",
)


@pytest.mark.parametrize("name", NAMES)
def test_residuals_account_for_the_change_in_log_likelihood(name):
    likelihood, rng = simulate_likelihood(name), np.random.default_rng(0)
    values = {key: value * rng.uniform(0.7, 1.3, 5) for key, value in TRUE_PARAMETERS.items()}
    log_likelihood, residuals = likelihood.evaluate_with_residuals(values)
    assert np.array_equal(log_likelihood, likelihood.evaluate(values))
    assert likelihood.residual_count == (0 if name.startswith(WITHOUT_RESIDUALS) else likelihood.observed.size)
    assert residuals.shape == (5, likelihood.residual_count)
    assert np.isfinite(residuals).all()
    if likelihood.residual_count and name not in WITH_NOISE_PARAMETERS:
        assert np.ptp(log_likelihood + 0.5 * (residuals**2).sum(axis=1)) < 1e-9


@pytest.mark.parametrize(
    "build",
    [
        lambda f: lk.Normal(X, f, "noise"),
        lambda f: lk.Normal(X, f, cov=COV, scatter="noise"),
        lambda f: lk.Normal(X, f, cov=lambda noise: noise * COV),
        lambda f: lk.StudentT(X, f, "noise", "noise"),
        lambda f: lk.Gamma(X, "noise", lambda a, noise: noise / f(a)),
        lambda f: lk.Poisson(COUNTS, f),
        lambda f: lk.Binomial(COUNTS, 9, lambda a: f(a) / 9),
        lambda f: lk.Censored(lk.Normal(X, f, "noise"), floor=1, ceiling=4),
        lambda f: lk.Poisson(COUNTS, f) + lk.Normal(X, "a", "noise"),
    ],
)
def test_residuals_decrease_with_the_mean_and_take_one_call(build):
    calls = []

    def compute_mean(a):
        calls.append(a)
        return float(a) * np.ones(4)

    likelihood = build(compute_mean)
    values = {"a": np.array([1.5, 2.0, 3.5]), "noise": np.full(3, 0.8)}
    likelihood.evaluate(values)
    calls.clear()
    log_likelihood, residuals = likelihood.evaluate_with_residuals(values)
    assert len(calls) == 3
    if all(part.is_independent for part in likelihood.parts):  # whitening mixes correlated residuals
        assert (np.diff(residuals, axis=0) < 0).all()
    assert np.ptp(log_likelihood + 0.5 * (residuals**2).sum(axis=1)) < 1e-9


def test_residuals_match_direct_formulas():
    values = {"a": np.array([2.5])}
    whitened = np.linalg.solve(np.linalg.cholesky(COV), X - 2.5)
    assert lk.Normal(X, "a", cov=COV).evaluate_with_residuals(values)[1][0] == pytest.approx(whitened)
    deviance = 2 * (stats.poisson.logpmf(COUNTS, COUNTS) - stats.poisson.logpmf(COUNTS, 2.5))
    assert lk.Poisson(COUNTS, "a").evaluate_with_residuals(values)[1][0] ** 2 == pytest.approx(deviance)
    assert lk.Poisson([1e12], "a").evaluate_with_residuals({"a": np.array([1e12 - 1e3])})[1] == pytest.approx(1e-3)


def test_residuals_are_nan_for_invalid_arguments():
    likelihood = lk.Normal(X, 0, "a") + lk.Normal(X, "a", 1)
    log_likelihood, residuals = likelihood.evaluate_with_residuals({"a": np.array([-1.0, 1.0])})
    assert np.isfinite(log_likelihood).tolist() == [False, True]
    assert np.isnan(residuals[0]).all()
    assert np.isfinite(residuals[1]).all()


@pytest.mark.parametrize(
    ("likelihood", "residual_count", "has_known_errors"),
    [
        (lk.Normal(X, "a", X, scatter=1), 4, True),
        (lk.Normal(X, "a", cov=COV) + lk.Poisson(COUNTS + 5, "a"), 8, True),
        (lk.Normal(X, "a", 1, scatter="b"), 4, False),
        (lk.Poisson(COUNTS, "a"), 4, False),
        (lk.Binomial([6], 20, "a"), 1, True),
        (lk.Binomial([6], 7, "a"), 1, False),
        (lk.Exponential([0, 1], "a"), 0, False),
        (lk.Normal(X, "a", 1) + (lambda a: -a), 0, False),
    ],
)
def test_residual_count_and_known_errors(likelihood, residual_count, has_known_errors):
    assert (likelihood.residual_count, likelihood.has_known_errors) == (residual_count, has_known_errors)
