"""The mode search within whole fits, against closed forms, grids and least squares started at the true values."""

import zlib

import numpy as np
import pytest
from scipy import optimize, stats

import mcbayes as mb
from tests.benchmarks.narrow_modes import sample_narrow_mode
from tests.inference.mcmc.assertions import assert_marginal, assert_probability, sample_posterior

FIT_OPTIONS = {"seed": 0, "progress": False, "ess": 400}
WIDE = (-1e4, 1e4)
POWER_LAW_PRIORS = {"a": WIDE, "b": (-10, 10), "c": WIDE}
JULIAN_DATE = 2_455_000.0


def compute_power_law(x, a, b, c):
    return a * x**b + c


def compute_orbit(x, period, phase, amplitude):
    return amplitude * np.sin(2 * np.pi * x / period + phase)


def simulate_power_law():
    x = np.linspace(1, 40, 40)
    return x, np.random.default_rng(0).normal(compute_power_law(x, 3, 1.7, 20), 4)


@pytest.mark.parametrize("method", ["ensemble", pytest.param("quadrature", marks=pytest.mark.slow)])
def test_power_law_reaches_least_squares_and_reports_its_search(method, tmp_path):
    x, y = simulate_power_law()
    expected = 2 * optimize.least_squares(lambda theta: (y - compute_power_law(x, *theta)) / 4, [3, 1.7, 20]).cost
    posterior = mb.fit(compute_power_law, x, y, 4, POWER_LAW_PRIORS, method=method, **FIT_OPTIONS)
    diagnostics = posterior.diagnostics
    assert (diagnostics.chi_squared, diagnostics.degrees_of_freedom) == (pytest.approx(expected, abs=0.01), 37)
    assert f"chi2/dof {expected:.1f}/37" in str(posterior)
    assert 1 <= diagnostics.basins < diagnostics.starts
    assert 0 <= diagnostics.unseen_share < 1
    posterior.save(tmp_path / "fit.nc")
    assert mb.load(tmp_path / "fit.nc").diagnostics == diagnostics


def test_poor_fit_is_noted_beside_the_verdict():
    x, y = simulate_power_law()
    posterior = mb.fit(lambda x, a, b: a * x + b, x, y, 4, {"a": WIDE, "b": WIDE}, **FIT_OPTIONS)
    expected = np.sum((y - np.polyval(np.polyfit(x, y, 1), x)) ** 2) / 16
    assert posterior.diagnostics.chi_squared == pytest.approx(expected, abs=0.01)
    assert "The fit is poor" in str(posterior)


@pytest.mark.slow
def test_unresolved_oscillation_is_not_converged():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 20)
    y = rng.normal(3 * np.sin(4e5 * x))
    with pytest.warns(mb.ConvergenceWarning, match="oscillates along rate .* Narrow the prior of rate"):
        sample_posterior(
            {"a": (0, 10), "rate": (0, 1e6)},
            lambda a, rate: -0.5 * np.sum((y - a * np.sin(rate * x)) ** 2),
            search=0.2,
            ess=200,
            max_calls=60_000,
        )


@pytest.mark.parametrize(
    ("epoch", "period_prior"),
    [
        (0, stats.loguniform(1, 1000)),
        pytest.param(0, (1, 1000), marks=pytest.mark.slow),
        pytest.param(JULIAN_DATE, (1, 1000), marks=pytest.mark.slow),
        pytest.param(JULIAN_DATE, stats.loguniform(1, 1000), marks=pytest.mark.slow),
    ],
)
def test_unknown_period_is_found_from_a_time_of_conjunction(epoch, period_prior):
    rng = np.random.default_rng(0)
    times = epoch + np.sort(rng.uniform(0, 400, 50))

    def compute_velocity(x, period, conjunction, amplitude, offset):
        return compute_orbit(x - conjunction, period, 0, amplitude) + offset

    y = rng.normal(compute_velocity(times, 4.23, epoch + 202, 12, 3), 3)
    priors = {
        "period": period_prior,
        "conjunction": (epoch + 200, epoch + 204),
        "amplitude": (0, 200),
        "offset": (-100, 100),
    }
    posterior = mb.fit(compute_velocity, times, y, 3, priors, **FIT_OPTIONS)
    assert np.abs(posterior["period"] - 4.23).max() < 0.01


@pytest.mark.parametrize("unit", [300, *(pytest.param(unit, marks=pytest.mark.slow) for unit in (1e-12, 1, 1e12))])
def test_unbounded_regression_has_no_false_modes(unit):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(100, 8))
    y = rng.normal(design @ rng.normal(0, 1, 8), 0.01)
    priors = {f"x{index}": (-np.inf, np.inf) for index in range(8)}
    posterior = sample_posterior(priors, lambda theta: -0.5 * np.sum(((y - design @ theta / unit) / 0.01) ** 2))
    mean, sd = np.linalg.lstsq(design, y)[0][0], 0.01 * np.sqrt(np.linalg.inv(design.T @ design)[0, 0])
    assert_marginal(posterior, "x0", stats.norm(mean * unit, sd * unit))
    assert len(posterior.diagnostics.modes) == 1
    assert posterior.diagnostics.calls < 12_000


@pytest.mark.slow
@pytest.mark.parametrize("jitter", [0.001, 0.005, 0.02])
def test_jitter_at_most_doubles_the_calls(jitter):
    x = np.linspace(0, 10, 40)
    y = np.random.default_rng(0).normal(5 * np.exp(-x / 2) + 1, 0.1)

    def sample_decay(amplitude):
        def log_likelihood(theta):
            noise = amplitude * np.sqrt(12) * (zlib.crc32(theta.tobytes()) / 2**32 - 0.5)
            return -0.5 * np.sum(((y - theta[0] * np.exp(-x / theta[1]) - theta[2]) / 0.1) ** 2) + noise

        return sample_posterior({"a": (0, 100), "b": (0.01, 100), "c": (-100, 100)}, log_likelihood)

    smooth, rough = sample_decay(0), sample_decay(jitter)
    assert np.median(rough["b"]) == pytest.approx(np.median(smooth["b"]), abs=0.15 * np.std(smooth["b"]))
    assert rough.diagnostics.calls < 2 * smooth.diagnostics.calls


def test_narrow_distant_mode_is_found_beside_an_integer():
    def log_likelihood(k, x, y):
        return np.logaddexp(-((x - 50) ** 2 + y * y) / 18 - np.log(9), -((x + 50) ** 2 + y * y) / 0.5 - np.log(0.25))

    posterior = sample_posterior(
        {"k": stats.randint(0, 4), "x": (-100, 100), "y": (-100, 100)}, log_likelihood, ess=400
    )
    assert_probability(posterior, posterior["x"] < 0, 0.5)


def test_convex_quadratic_has_a_mode_at_each_bound():
    posterior = sample_posterior({"x": (-3, 3)}, lambda x: 5 * x * x - 100, ess=400)
    assert_probability(posterior, posterior["x"] < 0, 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_narrow_mode_on_a_broad_one_is_found(seed):
    posterior, is_narrow = sample_narrow_mode(4, 10, seed)
    assert_probability(posterior, is_narrow, 0.5)
