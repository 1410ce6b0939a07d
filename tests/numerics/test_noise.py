import numpy as np
import pytest

from mcbayes.numerics.noise import build_noise_offsets, estimate_noise


def compute_smooth_values():
    return -1e4 * np.exp(3 * build_noise_offsets())


@pytest.mark.parametrize("noise", [1e-3, 0.02])
def test_noise_is_estimated_within_a_factor_of_two(noise):
    rng, smooth = np.random.default_rng(0), compute_smooth_values()
    estimates = [estimate_noise(rng.normal(smooth, noise)) for _ in range(50)]
    assert noise / 2 < np.median(estimates) < 2 * noise


def test_smooth_function_has_no_noise():
    assert estimate_noise(compute_smooth_values()) == 0
