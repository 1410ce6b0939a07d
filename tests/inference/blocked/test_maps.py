"""The truncated map against scipy's truncated normal."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import mcbayes as mb
from mcbayes.inference.blocked.levels import Level
from mcbayes.inference.blocked.maps import TruncatedMap

RESIDUALS = np.linspace(-4, 4, 9)[:, None]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.floats(-60, 60), st.sampled_from([0.01, 1, 100, np.inf]), st.sampled_from([-1, 1]))
def test_truncated_map_has_the_quantiles_and_density_of_the_truncated_normal(end, width, sign):
    ends, center, scale = np.sort([end, end + sign * width]), np.array([3e-9]), np.array([1e-9])
    level, expected = Level("z", slice(1), None, None), stats.truncnorm(*ends, center, scale)
    with np.errstate(all="ignore"):
        level_map = TruncatedMap.from_support(center, scale, *(center + scale * ends[:, None]))
        values, log_jacobian = level_map.compute_values(level, RESIDUALS)
    np.testing.assert_allclose(expected.cdf(values), stats.norm.cdf(RESIDUALS), atol=1e-8)
    np.testing.assert_allclose(stats.norm.logpdf(RESIDUALS) - log_jacobian, expected.logpdf(values), atol=1e-6)
    np.testing.assert_allclose(level_map.compute_residuals(level, values), (RESIDUALS, log_jacobian), atol=1e-4)


def test_truncated_normal_conditional_matches_scipy():
    prior = mb.Conditional(stats.truncnorm, a="a", b=2, loc=1, scale="scale")
    model = mb.Model({"a": (-9, 9), "scale": (-1, 3), "z": prior}, lambda a, scale, z: 0.0)
    table = np.random.default_rng(0).uniform([-3, -1, -3], [3, 3, 6], (200, 3))
    expected = stats.truncnorm.logpdf(table[:, 2], table[:, 0], 2, 1, table[:, 1])
    np.testing.assert_allclose(model.declared.conditional_factors[0].compute_log_density(table), expected)
