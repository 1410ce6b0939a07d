"""Difficult posteriors, each with a scalar likelihood, a uniform prior and an exact sampler."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import special, stats

QUANTILE_LEVELS = np.array([0.025, 0.16, 0.5, 0.84, 0.975])
REFERENCE_DRAW_COUNT = 200_000
LOG_2PI = np.log(2 * np.pi)


@dataclass(frozen=True)
class Problem:
    bounds: np.ndarray
    log_likelihood: Callable
    draw_samples: Callable  # (rng, n) -> exact draws from the likelihood alone, and the log of its integral

    @property
    def parameters(self):
        return {f"x{index}": tuple(pair) for index, pair in enumerate(self.bounds)}

    def draw_reference(self):
        """Return exact posterior draws and the log marginal likelihood."""
        draws, log_integral = self.draw_samples(np.random.default_rng(0), REFERENCE_DRAW_COUNT)
        is_inside = np.all((draws > self.bounds[:, 0]) & (draws < self.bounds[:, 1]), axis=1)
        return draws[is_inside], log_integral + np.log(is_inside.mean()) - np.log(np.diff(self.bounds)).sum()


def compute_quantile_errors(draws, quantiles, ess, weights=None):
    """Return the z-score of the empirical CDF at each reference quantile, for an effective sample size of `ess`."""
    cdf_values = np.array([np.average(draws <= row, axis=0, weights=weights) for row in quantiles]).T
    return (cdf_values - QUANTILE_LEVELS) / np.sqrt(
        QUANTILE_LEVELS * (1 - QUANTILE_LEVELS) * (1 / ess + 1 / REFERENCE_DRAW_COUNT)
    )


def build_bounds(*pairs):
    return np.array(pairs, dtype=float)


def build_conditionally_linear(bounds, build_system, grid_size=4000):
    """A likelihood exp(offset - |data - design @ theta[1:]|^2 / 2), with terms from `build_system(theta[0])`."""

    def log_likelihood(theta):
        design, data, offset = build_system(theta[0])
        residual = data - design @ theta[1:]
        return offset - residual @ residual / 2

    def draw_samples(rng, count):
        edges = np.linspace(*bounds[0], grid_size + 1)
        log_masses, fits = [], []
        for value in (edges[1:] + edges[:-1]) / 2:
            design, data, offset = build_system(value)
            q, r = np.linalg.qr(design)
            residual_sum_of_squares = np.sum((data - q @ (q.T @ data)) ** 2)
            log_masses.append(
                offset - residual_sum_of_squares / 2 + len(r) / 2 * LOG_2PI - np.log(np.abs(np.diag(r))).sum()
            )
            fits.append((q.T @ data, r))
        parts = []
        for index, n in enumerate(rng.multinomial(count, special.softmax(log_masses))):
            if n:
                projected, r = fits[index]
                coefficients = np.linalg.solve(r, (projected + rng.normal(size=(n, len(r)))).T).T
                parts.append(np.column_stack([rng.uniform(*edges[index : index + 2], n), coefficients]))
        return np.vstack(parts), special.logsumexp(log_masses) + np.log(edges[1] - edges[0])

    return Problem(bounds, log_likelihood, draw_samples)


def build_gaussian_mixture(bounds, weights, means, factors):
    whiteners = np.linalg.inv(factors)
    constants = np.log(weights) + np.linalg.slogdet(whiteners)[1] - len(bounds) / 2 * LOG_2PI

    def log_likelihood(theta):
        whitened = np.einsum("kij,kj->ki", whiteners, theta - means)
        return np.logaddexp.reduce(constants - np.sum(whitened**2, axis=1) / 2)

    def draw_samples(rng, count):
        parts = zip(means, factors, rng.multinomial(count, weights), strict=True)
        return np.vstack([mean + rng.normal(size=(n, len(mean))) @ factor.T for mean, factor, n in parts]), 0.0

    return Problem(bounds, log_likelihood, draw_samples)


def draw_covariance_factor(seed, widths):
    return stats.ortho_group.rvs(len(widths), random_state=seed) * widths


def build_regression(dimension, row_count):
    """A linear model with correlated predictors and unknown noise."""
    rng = np.random.default_rng(dimension)
    design = rng.normal(size=(row_count, dimension - 1)) + 0.7 * rng.normal(size=(row_count, 1))
    data = design @ rng.normal(size=dimension - 1) + 0.8 * rng.normal(size=row_count)
    bounds = build_bounds((0.05, 5), *[(-10, 10)] * (dimension - 1))
    return build_conditionally_linear(bounds, lambda sd: (design / sd, data / sd, -row_count * np.log(sd)), 2000)


def build_small_regression():
    """Three coefficients and the noise, from twelve points."""
    return build_regression(4, 12)


def build_regression_50():
    """Forty-nine coefficients and the noise, from 200 points."""
    return build_regression(50, 200)


def build_lifetime():
    """A decay that is barely resolved from its background: a thin, curved, skewed ridge."""
    time = np.linspace(0, 3, 40)
    data = 5 * np.exp(-time / 2.5) + 1 + 0.08 * np.random.default_rng(1).normal(size=40)
    bounds = build_bounds((0.1, 30), (0, 100), (-100, 20))
    return build_conditionally_linear(
        bounds, lambda tau: (np.c_[np.exp(-time / tau), time**0] / 0.08, data / 0.08, 0), 20_000
    )


def build_period_search():
    """A sinusoid seen on 25 nights, with a mode at each daily alias."""
    rng = np.random.default_rng(2)
    time = np.sort(rng.choice(60, 25, replace=False)) - 30 + 0.03 * rng.normal(size=25)
    data = 3 * np.sin(2 * np.pi * 0.31 * time + 1) + rng.normal(size=25)

    def build_system(frequency):
        return np.c_[np.cos(2 * np.pi * frequency * time), np.sin(2 * np.pi * frequency * time), time**0], data, 0

    return build_conditionally_linear(build_bounds((0.02, 1.9), (-10, 10), (-10, 10), (-5, 5)), build_system, 40_000)


def build_narrow_line():
    """A line a thousandth as wide as its window, on a sloping continuum."""
    x = np.linspace(0, 1, 1500)
    data = 6 * np.exp(-0.5 * ((x - 0.618) / 1e-3) ** 2) + 2 - x + np.random.default_rng(3).normal(size=len(x))

    def build_system(centre):
        return np.c_[np.exp(-0.5 * np.minimum(((x - centre) / 1e-3) ** 2, 200)), x**0, x], data, 0

    return build_conditionally_linear(build_bounds((0.01, 0.99), (0, 30), (-10, 10), (-10, 10)), build_system, 50_000)


def build_hierarchy():
    """Eight schools (Rubin 1981), in the centered parametrization, which has a funnel."""
    effects, errors = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    measuring, pooling = np.c_[np.zeros(8), np.eye(8)] / errors[:, None], np.c_[-np.ones(8), np.eye(8)]
    data = np.r_[effects / errors, np.zeros(8)]
    bounds = build_bounds((0, 30), (-50, 50), *[(-100, 100)] * 8)
    return build_conditionally_linear(
        bounds, lambda tau: (np.vstack([measuring, pooling / tau]), data, -8 * np.log(tau)), 6000
    )


def build_interchangeable():
    """Four components with a position and a height each: 24 equal modes."""
    mean, factor = np.array([[1.0, 5], [3, 2], [6, 7], [8, 4]]), draw_covariance_factor(4, np.geomspace(0.03, 0.3, 8))
    orders = [np.arange(8).reshape(4, 2)[list(order)].ravel() for order in permutations(range(4))]
    means, factors = np.array([mean.ravel()[order] for order in orders]), np.array([factor[order] for order in orders])
    return build_gaussian_mixture(build_bounds(*[(0, 10)] * 8), np.full(24, 1 / 24), means, factors)


def build_unequal_modes():
    """Three distant, differently shaped modes with weights 60%, 30% and 10%."""
    means = np.random.default_rng(5).uniform(-6, 6, (3, 6))
    factors = [
        draw_covariance_factor(seed, width * np.geomspace(0.3, 1, 6)) for seed, width in enumerate((0.5, 0.3, 0.4))
    ]
    return build_gaussian_mixture(build_bounds(*[(-10, 10)] * 6), np.array([0.6, 0.3, 0.1]), means, np.array(factors))


def build_gaussian_100():
    """A hundred correlated parameters."""
    factor = draw_covariance_factor(6, np.geomspace(0.03, 1, 100))
    return build_gaussian_mixture(build_bounds(*[(-8, 12)] * 100), np.ones(1), np.zeros((1, 100)), factor[None])


def build_noisy():
    """A correlated Gaussian whose values carry solver noise of 1e-6."""
    factor, noise = draw_covariance_factor(7, np.geomspace(0.01, 1, 6)), np.random.default_rng(7)
    noiseless = build_gaussian_mixture(build_bounds(*[(-20, 30)] * 6), np.ones(1), np.ones((1, 6)), factor[None])
    return Problem(
        noiseless.bounds, lambda theta: noiseless.log_likelihood(theta) + 1e-6 * noise.normal(), noiseless.draw_samples
    )


def build_ring():
    """A circle whose width is 2% of its radius."""

    def draw_samples(rng, count):
        radius, angle = rng.normal(2, 0.04, 2 * count), rng.uniform(0, 2 * np.pi, count)
        radius = radius[rng.uniform(0, 2.4, 2 * count) < radius][:count]
        return radius[:, None] * np.c_[np.cos(angle), np.sin(angle)], np.log(4 * np.pi * 0.04) + LOG_2PI / 2

    return Problem(
        build_bounds((-5, 5), (-5, 5)), lambda theta: -0.5 * ((np.hypot(*theta) - 2) / 0.04) ** 2, draw_samples
    )


def build_long_ridge():
    """A thin, twisted ridge along which the density falls like Student's t with three degrees of freedom."""

    def log_likelihood(theta):
        x, y, z = theta
        return (
            -2 * np.log1p(x * x / 3) - 0.5 * ((y - np.hypot(1, x)) / 0.1) ** 2 - 0.5 * ((z - np.arctan(x)) / 0.2) ** 2
        )

    def draw_samples(rng, count):
        x = rng.standard_t(3, count)
        draws = np.c_[x, rng.normal(np.hypot(1, x), 0.1), rng.normal(np.arctan(x), 0.2)]
        return draws, np.log(np.pi * np.sqrt(3) / 2 * 0.1 * 0.2) + LOG_2PI

    return Problem(build_bounds((-40, 40), (-10, 50), (-5, 5)), log_likelihood, draw_samples)


def build_corner():
    """Six upper limits: all of the mass lies in one corner of the prior."""
    rates = np.geomspace(3, 300, 6)

    def draw_samples(rng, count):
        return rng.exponential(1 / rates, (count, 6)), -np.log(rates).sum()

    return Problem(build_bounds(*[(0, 1)] * 6), lambda theta: -rates @ theta, draw_samples)


def build_terraces():
    """A Gaussian log-density rounded to integers and clipped: the gradient is zero almost everywhere."""
    radii = np.sqrt(2 * np.arange(31.0))
    masses = np.exp(-np.arange(30)) * np.diff(radii**4) * np.pi**2 / 2

    def draw_samples(rng, count):
        step, direction = rng.choice(30, count, p=masses / masses.sum()), rng.normal(size=(count, 4))
        radius = rng.uniform(radii[step] ** 4, radii[step + 1] ** 4) ** 0.25
        return 1 + direction * (radius / np.linalg.norm(direction, axis=1))[:, None], np.log(masses.sum())

    return Problem(
        build_bounds(*[(-15, 15)] * 4), lambda theta: -min(np.floor(np.sum((theta - 1) ** 2) / 2), 30), draw_samples
    )


PROBLEMS = {
    build.__name__.removeprefix("build_"): build
    for build in (
        *(
            build_small_regression,
            build_lifetime,
            build_corner,
            build_noisy,
            build_long_ridge,
            build_ring,
            build_hierarchy,
            build_terraces,
        ),
        *(
            build_unequal_modes,
            build_interchangeable,
            build_period_search,
            build_narrow_line,
            build_regression_50,
            build_gaussian_100,
        ),
    )
}
