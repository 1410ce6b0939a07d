import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from mcbayes.numerics.bridge_sampling import estimate_log_normalizer_ratio
from mcbayes.numerics.weights import (
    clip_weights,
    compute_kish_ess,
    compute_log_sum_exp,
    estimate_independence_efficiency,
    estimate_renewal_efficiency,
    normalize_log_weights,
    resample_systematic,
    solve_tempering_exponent,
)


@given(st.floats(0.1, 1e6), st.integers(5, 150))
def test_clipping_and_tempering_reach_min_ess(scale, min_ess):
    log_weights = scale * np.random.default_rng(0).normal(size=200)
    expected_ess = max(min_ess, compute_kish_ess(normalize_log_weights(log_weights)))
    assert expected_ess - 1e-6 <= compute_kish_ess(clip_weights(log_weights, min_ess)) < expected_ess + 3
    tempered = normalize_log_weights(solve_tempering_exponent(log_weights, min_ess) * log_weights)
    assert compute_kish_ess(tempered) == pytest.approx(expected_ess, rel=0.05)
    assert compute_log_sum_exp(log_weights) == pytest.approx(special.logsumexp(log_weights))


def test_systematic_resampling_counts_are_within_one_of_their_expectation():
    weights = np.array([0, 0.5, 0, 0.213, 0.287, 0])
    counts = np.bincount(resample_systematic(weights, 100, np.random.default_rng(0)), minlength=6)
    assert np.abs(counts - 100 * weights).max() < 1


def test_independence_efficiency_with_proposals_outside_the_support():
    # An acceptance probability a gives autocorrelations (1 - a)^lag, and so an autocorrelation time of (2 - a) / a.
    assert estimate_independence_efficiency(np.r_[np.zeros(40), np.full(60, -np.inf)]) == pytest.approx(0.4 / 1.6)


def test_bridge_sampling_is_unbiased_with_a_calibrated_error():
    def compute_log_ratio(x):  # exp(5) N(0, 1) over N(0.5, 2)
        return 5 - x * x / 2 + (x - 0.5) ** 2 / 8 + np.log(2)

    rng, z_scores = np.random.default_rng(0), []
    for _ in range(400):
        estimate, *terms = estimate_log_normalizer_ratio(
            compute_log_ratio(rng.normal(0.5, 2, 500)), compute_log_ratio(rng.normal(size=300)), 300
        )
        z_scores.append((estimate - 5) / np.sqrt(sum(values.var() / len(values) for values in terms)))
    assert abs(np.mean(z_scores)) < 4 / np.sqrt(400)
    assert np.std(z_scores) == pytest.approx(1, abs=4 / np.sqrt(800))


@pytest.mark.parametrize(("fraction", "expected"), [(1, 1), (0.5, 0.5), (0.4, 1 / 2.6)])
def test_renewal_efficiency_when_a_fraction_of_draws_has_all_the_weight(fraction, expected):
    # With a fraction of 0.4, each is held for 2 or 3 steps, equally often: 1 / (0.4 * (4 + 9) / 2).
    log_ratios = np.where(np.arange(100) < 100 * fraction, 7.0, -np.inf)
    assert estimate_renewal_efficiency(log_ratios) == pytest.approx(expected)
