import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import mcbayes as mb

LEVELS = np.array([1e-9, 0.01, 0.3, 0.5, 0.9])


@given(st.floats(0.01, 0.99), st.integers(-30, 30))
def test_mixture_matches_scipy_in_any_unit(weight, exponent):
    unit, components = 10.0**exponent, [(-3, 0.5), (40, 2)]
    actual = mb.Mixture([stats.norm(m * unit, s * unit) for m, s in components], [weight, 1 - weight])
    expected = stats.Mixture([stats.Normal(mu=m, sigma=s) for m, s in components], weights=[weight, 1 - weight])
    np.testing.assert_allclose(expected.cdf(actual.ppf(LEVELS) / unit), LEVELS, rtol=1e-8)
    expected_moments = unit * np.r_[expected.mean(), expected.standard_deviation()]
    np.testing.assert_allclose([actual.mean(), actual.std()], expected_moments)


def test_discrete_mixture_has_integer_quantiles():
    mixture = mb.Mixture([stats.poisson(2), stats.poisson(30)])
    cumulative = np.cumsum(mixture.pmf(np.arange(100)))
    np.testing.assert_array_equal(mixture.ppf([0.01, 0.3, 0.7]), np.searchsorted(cumulative, [0.01, 0.3, 0.7]))
    assert mb.Model({"k": mixture}, lambda k: 0).free[0].integer


def test_log_weight_does_not_underflow():
    mixture = mb.Mixture([stats.uniform(0, 1), stats.uniform(5, 1)], log_weights=[0, -2000])
    assert (mixture.logpdf(5.5), mixture.support()) == (-2000, (0, 6))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "list of distributions"),
        (([(0, 1)],), "not a distribution"),
        (([stats.norm(0, -1)],), r"components\[0\]"),
        (([stats.norm(), stats.poisson(1)],), "all continuous or all discrete"),
        (([stats.norm()] * 2, [1]), "2 finite numbers"),
        (([stats.norm()] * 2, [2, -1]), "none negative"),
        (([stats.norm()] * 2, [0, 0]), "not all zero"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mb.Mixture(*arguments)
