"""Markov chains whose target and autocorrelation are known."""

import numpy as np
from scipy import signal


def generate_autoregressive_chains(shape, correlation, seed):
    """Return stationary standard normal chains of shape (chain, draw, d), with ESS n (1 - r) / (1 + r) for the mean."""
    noise = np.random.default_rng(seed).normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=1)


def run_metropolis(step_count, seed, start=0.0, step_size=2.0):
    """Return the rows (weight, minus log-posterior, a, b) of a Metropolis chain on a standard normal."""
    rng = np.random.default_rng(seed)
    steps, thresholds = step_size * rng.normal(size=(step_count, 2)), rng.exponential(size=step_count)
    rows = [[1, start**2, start, start]]
    for (step_a, step_b), threshold in zip(steps.tolist(), thresholds.tolist(), strict=True):
        a, b = rows[-1][2] + step_a, rows[-1][3] + step_b
        if (a * a + b * b) / 2 < rows[-1][1] + threshold:
            rows.append([1, (a * a + b * b) / 2, a, b])
        else:
            rows[-1][0] += 1
    return np.array(rows)
