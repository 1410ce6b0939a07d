"""Distributions that defeat simple HPD estimators, and correlated draws from them."""

import numpy as np
from scipy import signal, special, stats


class NormalMixture:
    """A mixture of normals, with quantiles by interpolation."""

    def __init__(self, centers, sd, weights=None):
        self.components = [stats.norm(center, sd) for center in centers]
        self.weights = weights or [1 / len(centers)] * len(centers)
        self.grid = np.sort(np.ravel([center + sd * np.linspace(-7, 7, 4001) for center in centers]))

    def cdf(self, x):
        return sum(weight * component.cdf(x) for weight, component in zip(self.weights, self.components, strict=True))

    def ppf(self, q):
        return np.interp(q, self.cdf(self.grid), self.grid)

    def support(self):
        return -np.inf, np.inf


TARGETS = {  # each with the true number of intervals
    "normal": (stats.norm(), 1),
    "exponential": (stats.expon(), 1),
    "student": (stats.t(3), 1),
    "cauchy": (stats.cauchy(), 1),
    "lognormal 1": (stats.lognorm(1), 1),
    "lognormal 2": (stats.lognorm(2), 1),
    "uniform": (stats.uniform(), 1),
    "u shape": (stats.beta(0.5, 0.5), 2),
    "two normals": (NormalMixture([-3, 3], 1), 2),
    "two spikes": (NormalMixture([0, 100], 0.01), 2),
}


def draw_independent(rng, size=10_000):
    return rng.uniform(size=size)


def draw_autoregressive(rng, chains=32, steps=3000, tau=20):
    """Return uniform values with an autocorrelation time near tau, walkers interleaved as in emcee's flat chain."""
    correlation = (tau - 1) / (tau + 1)
    noise = rng.normal(size=(steps, chains)) * np.sqrt(1 - correlation**2)
    noise[0] = rng.normal(size=chains)
    return special.ndtr(signal.lfilter([1], [1, -correlation], noise, axis=0)).ravel()


def draw_metropolis(rng, chains=64, steps=1000, step=2.4):
    """Return uniform values from random-walk Metropolis chains, so most are repeats."""
    position, draws = rng.normal(size=chains), []
    for _ in range(steps):
        proposal = position + step * rng.normal(size=chains)
        position = np.where(np.log(rng.uniform(size=chains)) < (position**2 - proposal**2) / 2, proposal, position)
        draws.append(position)
    return special.ndtr(np.transpose(draws)).ravel()


def draw_independence_sampler(rng, chains=64, steps=300):
    """Return uniform values from an independence sampler whose proposal is off center, so it sticks in one tail."""
    position, draws = rng.normal(size=chains), []
    for _ in range(steps):
        proposal = 0.7 + rng.normal(size=chains)
        position = np.where(np.log(rng.uniform(size=chains)) < 0.7 * (position - proposal), proposal, position)
        draws.append(position)
    return special.ndtr(np.transpose(draws)).ravel()


def compute_true_mass(region, target):
    return sum(target.cdf(high) - target.cdf(low) for low, high in region.intervals)
