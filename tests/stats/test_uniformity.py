import numpy as np
import pytest
from scipy import stats

from mcbayes.stats import uniformity


@pytest.mark.parametrize("size", [10, 100])
def test_the_band_is_exited_at_the_stated_rate_and_exactly_when_the_test_fails(size):
    samples, level = np.random.default_rng(0).random((20_000, size)), 0.05
    low, high = uniformity.compute_simultaneous_band(size, level)
    counts = (samples[:, :, None] < uniformity.ECDF_GRID).sum(axis=1)
    has_exited = ((counts < low) | (counts > high)).any(axis=1)
    assert 0.6 * level < has_exited.mean() < level + 4 * (level / len(samples)) ** 0.5  # counts are discrete
    for row in (*np.flatnonzero(has_exited)[:15], *np.flatnonzero(~has_exited)[:15]):
        assert (uniformity.compute_ecdf_p_value(samples[row]) < level) == has_exited[row]


@pytest.mark.parametrize("test", [uniformity.compute_bias_test, uniformity.compute_spread_test])
def test_p_values_are_uniform_for_uniform_ranks(test):
    p_values = [test(ranks)[1] for ranks in np.random.default_rng(0).random((2000, 12))]
    assert stats.kstest(p_values, "uniform").pvalue > 1e-3


def test_only_the_shape_test_detects_ranks_with_the_right_mean_and_spread():
    ranks = stats.norm.cdf(np.resize([-1, 1], 100))
    assert min(uniformity.compute_bias_test(ranks)[1], uniformity.compute_spread_test(ranks)[1]) > 0.5
    assert uniformity.compute_ecdf_p_value(ranks) < 1e-5
