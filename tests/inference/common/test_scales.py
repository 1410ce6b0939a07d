"""Whether a posterior is proper, and its draws, do not depend on units."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import mcbayes as mb
from tests.inference.mcmc.assertions import assert_marginal, sample_posterior

UNBOUNDED, POSITIVE, NEGATIVE = (None, None), (0, None), (None, 0)


@settings(max_examples=5)
@given(st.integers(-30, 30), st.sampled_from([(UNBOUNDED, 1), (UNBOUNDED, -1), (POSITIVE, 1), (NEGATIVE, -1)]))
def test_normal_posterior_is_sampled_at_any_scale(exponent, bounds_and_sign):
    bounds, sign = bounds_and_sign
    mean, sd = sign * 2 * 10.0**exponent, 0.04 * 10.0**exponent
    posterior = sample_posterior({"x": bounds}, lambda x: -0.5 * ((x - mean) / sd) ** 2, ess=300)
    assert_marginal(posterior, "x", stats.norm(mean, sd))


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e30, 1e10), (1e-30, 1e-10)])
def test_line_with_unknown_scatter_is_sampled_in_any_units(x_unit, y_unit):
    x = np.linspace(1, 2, 20)
    y = np.random.default_rng(0).normal(3 + 2 * x, 0.1)

    def compute_log_likelihood(intercept, slope, sd):
        return -len(x) * np.log(sd) - 0.5 * np.sum(((y * y_unit - intercept - slope * x * x_unit) / sd) ** 2)

    posterior = sample_posterior(
        {"intercept": UNBOUNDED, "slope": UNBOUNDED, "sd": POSITIVE}, compute_log_likelihood, ess=300
    )
    regression, degrees_of_freedom = stats.linregress(x, y), len(x) - 3
    width = regression.stderr * np.sqrt((len(x) - 2) / degrees_of_freedom)
    slope_unit = y_unit / x_unit
    assert_marginal(posterior, "slope", stats.t(degrees_of_freedom, regression.slope * slope_unit, width * slope_unit))


def test_half_open_posterior_that_spans_decades_is_proper():
    posterior = sample_posterior({"x": POSITIVE}, lambda x: -np.log(x) - 0.5 * (np.log(x / 1e8) / 3) ** 2, ess=300)
    assert_marginal(posterior, "x", stats.lognorm(3, scale=1e8))


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
@pytest.mark.parametrize("bounds", [UNBOUNDED, POSITIVE])
def test_plateau_is_improper_at_any_scale(scale, bounds):
    with pytest.raises(ValueError, match=r"improper.*'x'"):
        sample_posterior({"x": bounds}, lambda x: -np.logaddexp(0, 10 - x / scale))


def test_run_that_was_rescaled_resumes_with_the_same_draws(tmp_path):
    arguments = {"x": POSITIVE}, lambda x: -0.5 * ((x - 1e20) / 1e18) ** 2
    expected = sample_posterior(*arguments, ess=300)
    with pytest.warns(mb.ConvergenceWarning):
        sample_posterior(*arguments, ess=300, checkpoint=tmp_path / "run", max_calls=expected.diagnostics.calls - 900)
    assert np.array_equal(sample_posterior(*arguments, ess=300, checkpoint=tmp_path / "run").points, expected.points)
