import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import special, stats

from mcbayes import Truncated
from mcbayes.distributions.truncated import UnnormalizedDensity

LEVELS = np.array([1e-6, 0.1, 0.5, 0.9, 1 - 1e-6])


@given(st.floats(-40, 40), st.floats(1e-2, 50), st.integers(-30, 30))
def test_matches_scipy_truncnorm_in_any_unit(low, width, power):
    unit = 10.0**power
    actual = Truncated(stats.norm(0, unit), low * unit, (low + width) * unit)
    expected = stats.truncnorm(low, low + width)
    x = expected.ppf(LEVELS)
    assert actual.cdf(x * unit) == approx(LEVELS, abs=1e-9)
    assert expected.cdf(actual.ppf(LEVELS) / unit) == approx(LEVELS, abs=1e-9)
    assert actual.logpdf(x * unit) + np.log(unit) == approx(expected.logpdf(x), abs=1e-9)
    assert actual.mean() / unit == approx(expected.mean(), abs=1e-8)


def test_tail_beyond_1000_standard_deviations():
    tail = Truncated(stats.norm(), 1000)
    assert tail.mean() - 1000 == approx(np.sqrt(2 / np.pi) / special.erfcx(1000 / np.sqrt(2)) - 1000, rel=1e-8)
    assert tail.sf(1000.002) == approx(np.exp(special.log_ndtr(-1000.002) - special.log_ndtr(-1000)), rel=1e-8)
    assert tail.ppf([0, 1]).tolist() == [1000, np.inf]
    assert (tail.pdf(999), tail.cdf(999), tail.cdf(np.inf)) == (0, 0, 1)


@pytest.mark.parametrize(("a", "b", "low", "high"), [(0.5, 0.1, 0.5, 1), (0.001, 3, 0, 0.2)])
def test_mass_closer_to_a_pole_than_any_float(a, b, low, high):
    def compute_mass(a):
        return special.beta(a, b) * np.diff(special.betainc(a, b, [low, high]))[0]

    assert Truncated(stats.beta(a, b), low, high).mean() == approx(compute_mass(a + 1) / compute_mass(a), rel=1e-9)


def test_moments_of_heavy_tails():
    assert Truncated(stats.pareto(1.5), 2).mean() == approx(6)
    assert Truncated(stats.pareto(1.5), 2).std() == np.inf
    assert Truncated(stats.pareto(0.5), 1, 1e12).mean() == approx(1e6)


@pytest.mark.parametrize(("low", "high"), [(0.5, 9), (4, 9), (30, 40)])
def test_draws_follow_the_cdf(low, high):
    truncated = Truncated(stats.gamma(2), low, high)
    assert stats.kstest(truncated.rvs(3000, 0), truncated.cdf).pvalue > 1e-4
    assert low <= truncated.rvs(random_state=0) <= high


@pytest.mark.parametrize(
    ("power", "low", "high", "is_proper"),
    [(-1, 0, 1, False), (-1, 1, np.inf, False), (0, 0, np.inf, False), (-0.5, 0, 1, True), (-1.5, 1, np.inf, True)],
)
def test_propriety_of_a_truncated_power_law(power, low, high, is_proper):
    assert Truncated(UnnormalizedDensity({"log x": power}), low, high).proper == is_proper


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match="leave nothing"):
        Truncated(stats.gamma(2), -3, -1)
    with pytest.raises(ValueError, match="valid value"):
        Truncated(stats.gamma(-2), 1, 2)
    with pytest.raises(TypeError, match="frozen continuous"):
        Truncated(stats.poisson(2), 1, 2)


def test_stored_prior_text_of_an_unnormalized_density_is_unchanged():
    truncated = Truncated(UnnormalizedDensity({"log x": -1.0}), 1, 2)
    assert repr(truncated) == "Truncated(Kernel(terms={'log x': -1.0}), 1, 2)"
