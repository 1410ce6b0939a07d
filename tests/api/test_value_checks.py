"""Mistakes that show in a function's values are reported, valid functions are not, and no finished run is lost."""

import math
import warnings

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb

X = np.linspace(0, 1, 10)
Y = np.exp(-2 * X) + np.resize([0.05, -0.05], 10)


def sample_model(bounds, *functions, method="auto", **options):
    model = mb.Model({"x": bounds}, *functions, **options)
    return mb.sample(model, method=method, ess=200, seed=1, progress=False)


def compute_normal(x):
    return -0.5 * x**2


@pytest.mark.parametrize(
    ("bounds", "log_likelihood", "message"),
    [
        ((-2, 3), lambda x: x**2, "wrong sign"),
        (stats.norm(1, 0.3), lambda x: x**2, "wrong sign"),
        ((0.5, 5), lambda x: np.sum((Y - np.exp(-x * X)) ** 2) / 0.05**2, "wrong sign"),
        ((1, 20), lambda x: -stats.poisson.logpmf(7, x), "wrong sign"),
        ((-2, 2), lambda x: np.exp(-0.5 * x**2), "its logarithm"),
        ((0, 1), lambda x: x**7 * (1 - x) ** 3, "its logarithm"),
        ((0.5, 5), lambda x: stats.norm.pdf(Y, np.exp(-x * X), 0.05).prod(), "its logarithm"),
        ((-5, 5), lambda x: np.exp(-0.5 * (x / 0.1) ** 2) * 4, "its logarithm"),
        ((-4, 4), lambda x: -1 - (x - 2) ** 2 if x > 0 else 0.0, "exactly 0"),
        ((-50, 50), lambda x: float(np.float32(-1e8 - 0.5 * x**2)), "steps of 8"),
        ((-50, 50), lambda x: float(np.float32(-1e8 - 0.5 * x**2)) + 1e8 + 0.1, "steps of 8"),
        ((2459000, 2459010), lambda x: -0.5 * ((float(np.float32(x)) - 2459005) / 0.1) ** 2, "rounds x to float32"),
    ],
)
def test_mistaken_log_likelihood_is_not_converged(bounds, log_likelihood, message):
    with pytest.warns(mb.ConvergenceWarning, match=message):
        assert not sample_model(bounds, log_likelihood).diagnostics.converged


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_wrong_sign_is_reported_with_several_parameters(seed):
    def negative_log_likelihood(slope, offset, sd):
        return np.sum(0.5 * ((Y - slope * X - offset) / sd) ** 2 + np.log(sd))

    model = mb.Model({"slope": (-1, 5), "offset": (0, 4), "sd": (0.1, 5)}, negative_log_likelihood)
    with pytest.warns(mb.ConvergenceWarning, match="wrong sign"):
        mb.sample(model, ess=100, seed=seed, progress=False)


def test_quadrature_reports_a_wrong_sign():
    with pytest.warns(mb.ConvergenceWarning, match="wrong sign"):
        sample_model((-2, 3), lambda x: x**2, method="quadrature")


@pytest.mark.parametrize(
    ("bounds", "log_likelihood"),
    [
        ((0, 5), lambda x: 500 - 0.5 * (x + 1) ** 2),
        ((0, 1), lambda x: x),
        ((-5, 5), lambda x: np.logaddexp(0, 5 - 0.5 * (x / 0.3) ** 2)),
        ((0.1, 0.9), lambda x: -20 * np.log(x)),
        ((0, 1), lambda x: -0.5 * np.log(x * (1 - x))),
        ((0, 2 * np.pi), lambda x: 5 * np.cos(x)),
        ((-5, 5), lambda x: np.float32(-1000 - 0.5 * x**2)),
        ((-5, 5), lambda x: -np.floor(x**2)),
        ((-5, 5), lambda x: -10 * max(x - 1, 0) ** 2),
        ((-5, 5), lambda x: -10 * np.sqrt(max(x - 1, 0))),
        ((-5, 5), lambda x: 0.0 if x < 1 else -1e3 - x),
        ((2459000, 2459010), lambda x: -0.5 * ((x - 2459005) / 0.1) ** 2),
    ],
)
def test_valid_log_likelihood_is_converged(bounds, log_likelihood):
    posterior = sample_model(bounds, log_likelihood)
    assert posterior.diagnostics.converged
    assert "sign" not in str(posterior)


@pytest.mark.parametrize(
    ("log_prior", "message"),
    [
        (lambda x: np.exp(-2 * x**2), "logpdf, not pdf"),
        (lambda x: 0.25 if abs(x) < 2 else 0.0, "logpdf, not pdf"),
        (lambda x: x + 1 if x > 1 else 0.0, "logpdf, not pdf"),
        (lambda x: stats.norm.pdf(x, 1, 9), "logpdf, not pdf"),
        (lambda x: 1 / abs(x), "logpdf, not pdf"),
        (lambda x: 0.5 * (x - 1) ** 2, "wrong sign"),
    ],
)
def test_log_prior_without_a_logarithm_is_reported_before_the_run(log_prior, message):
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match=message):
        sample_model((-5, 5), lambda x: pytest.fail("log_likelihood was called"), log_prior)


def test_indicator_log_prior_is_refused_before_the_run():
    with pytest.raises(ValueError, match="indicator"):
        sample_model((-5, 5), lambda x: pytest.fail("log_likelihood was called"), lambda x: int(x > 3))


def test_valid_log_prior_that_resembles_a_density_is_sampled_and_flagged():
    with warnings.catch_warnings(action="ignore"):
        posterior = sample_model((0, 1), lambda x: compute_normal((x - 0.5) / 0.05), lambda x: 2 * x)
    assert any("logpdf, not pdf" in problem for problem in posterior.diagnostics.problems)
    assert posterior["x"].mean() == pytest.approx(0.505, abs=5 * 0.05 / posterior.diagnostics.ess**0.5)


@pytest.mark.parametrize("log_prior", [lambda x: 1.0, lambda x: abs(x) / 5, lambda x: math.log(3) * (x > 0)])
def test_nonnegative_log_prior_is_accepted(log_prior):
    assert sample_model((-5, 5), compute_normal, log_prior).diagnostics.converged


@pytest.mark.parametrize(
    "log_prior", [lambda x: -np.log(x), lambda x: -np.log1p(-x), lambda x: max(0, 2 * np.log(2 * x))]
)
def test_power_law_log_prior_on_the_unit_interval_is_accepted(log_prior):
    assert sample_model((0, 1), lambda x: compute_normal((x - 0.5) / 0.05), log_prior).diagnostics.converged


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(
    "sentinel", [np.finfo(float).min, -1e300, -9.99e99, -1e30, -5e29, np.float32(-1e30), np.finfo(np.float32).min]
)
def test_sentinel_is_minus_infinity(sentinel, vectorized):
    def log_density(x):
        return np.where(x > 0, -np.pi * 1e40 * x, np.float64(sentinel))

    model = mb.Model({"x": (-1, 1)}, log_density, log_density, vectorized=vectorized)
    points, expected = np.array([[-0.5], [0.5]]), [-np.inf, -np.pi * 0.5e40]
    np.testing.assert_allclose(model.evaluate_likelihood(points)[:, 0], expected)
    np.testing.assert_allclose(model.evaluate_prior(points), expected)


@pytest.mark.parametrize(
    ("derived", "cause"),
    [(lambda x: math.sqrt(x) ** 2, "ValueError"), (mb.Derived(lambda x: x, bounds=(0, np.inf)), "outside its bounds")],
)
def test_failing_derived_quantity_is_nan_and_keeps_the_run(derived, cause, tmp_path):
    with pytest.warns(UserWarning, match=f"{cause}|KeyError"):
        posterior = sample_model((-5, 5), compute_normal, derived={"y": derived, "never": lambda x: {}[x]})
    assert posterior.diagnostics.converged
    expected = np.where(posterior["x"] < 0, np.nan, posterior["x"])
    assert cause in " ".join(str(posterior).split())
    assert "never" in posterior.latex()
    assert posterior.corner().axes
    assert posterior.trace().axes
    posterior.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(mb.load(tmp_path / "fit.nc")["y"], expected)


def test_error_after_sampling_carries_the_result():
    with pytest.raises(ValueError, match="log_prior returned NaN") as caught:
        sample_model((-5, 5), compute_normal, lambda x: 0 * np.sqrt(x))
    assert caught.value.posterior["x"].min() >= 0
    assert not caught.value.posterior.diagnostics.converged


def test_likelihood_of_empty_data_is_noted():
    posterior = sample_model((0, 1), lambda x: -0.5 * np.sum((Y[X > 2] - x) ** 2))
    assert "the result is the prior" in " ".join(str(posterior).split())
    assert "is the prior" not in str(sample_model((-5, 5), compute_normal))
