"""Posteriors whose evidence and marginals are known in closed form."""

import math
from math import inf, log
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

import mcbayes as mb

REAL_LINE = (-inf, inf)
NORMAL = stats.norm


class Case(NamedTuple):
    parameters: Any
    log_likelihood: Any
    log_evidence: float | None
    marginals: dict
    log_prior: Any = None

    def build_model(self):
        return mb.Model(self.parameters, self.log_likelihood, self.log_prior, vectorized=True, by_name=True)


def compute_normal_logpdf(x, mean=0, sd=1):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * math.sqrt(2 * math.pi))


def compute_constant_log_likelihood(x):
    return 0 * x


def compute_log_indicator(allowed):
    return np.where(allowed, 0, -inf)


def build_prior_case(distribution):
    return Case({"x": distribution}, compute_constant_log_likelihood, 0, {"x": distribution})


def compute_bimodal_logpdf(x, y, z):
    wide, narrow = (
        sum(compute_normal_logpdf(value, mean, sd) for value in (x, y, z)) for mean, sd in ((2, 0.3), (-2, 0.2))
    )
    return np.logaddexp(log(0.75) + wide, log(0.25) + narrow)


def build_normal_mixture(first, second, weight):
    return stats.Mixture([stats.Normal(mu=m, sigma=s) for m, s in (first, second)], weights=[weight, 1 - weight])


CASES = {
    "a millionth of the prior": Case(
        {"x": (0, 1)}, lambda x: compute_normal_logpdf(x, 0.3712, 1e-6), 0, {"x": NORMAL(0.3712, 1e-6)}
    ),
    "unbounded": Case({"x": REAL_LINE}, lambda x: compute_normal_logpdf(x, 1e5, 3), None, {"x": NORMAL(1e5, 3)}),
    "two poles": build_prior_case(stats.beta(0.5, 0.5)),
    "strong pole": build_prior_case(stats.gamma(0.1)),
    "pole at one": build_prior_case(stats.beta(3, 0.3)),
    "cauchy": build_prior_case(stats.cauchy(3, 2)),
    "flat": build_prior_case(stats.uniform(2, 3)),
    "kink": Case({"x": (-99, 101)}, lambda x: -abs(x - 3) / 0.01, log(1e-4), {"x": stats.laplace(3, 0.01)}),
    "discontinuity": Case(
        {"x": (0, 10)}, lambda x: compute_log_indicator(x > 3.3) - 5 * x, log(0.02) - 16.5, {"x": stats.expon(3.3, 0.2)}
    ),
    "narrow at an edge": Case(
        {"x": (0, 1e6)}, lambda x: compute_log_indicator(x > 3) - 1e4 * (x - 3), log(1e-10), {"x": stats.expon(3, 1e-4)}
    ),
    "exponential tails in a wide prior": Case(
        {"x": (-1e8, 1e8)}, lambda x: -1e4 * abs(x - 3), log(1e-12), {"x": stats.laplace(3, 1e-4)}
    ),
    "two narrow peaks": Case(
        {"x": (-100, 100)},
        lambda x: np.logaddexp(
            log(0.9) + compute_normal_logpdf(x, -50, 0.01), log(0.1) + compute_normal_logpdf(x, 20, 0.003)
        ),
        -log(200),
        {"x": build_normal_mixture((-50, 0.01), (20, 0.003), 0.9)},
    ),
    "integer": Case({"k": stats.poisson(30)}, lambda k: k * log(2), 30, {"k": stats.poisson(60)}),
    "ten million integers": Case(
        {"k": stats.randint(0, 10**7)}, lambda k: stats.poisson.logpmf(k, 2e5), -log(1e7), {"k": stats.poisson(2e5)}
    ),
    "thin ridge": Case(
        dict.fromkeys("xy", (-50, 50)),
        lambda x, y: compute_normal_logpdf(x) + compute_normal_logpdf(y, x, 1e-4),
        -log(1e4),
        {"y": NORMAL()},
    ),
    "banana": Case(
        {"x": (-10, 10), "y": (-10, 100)},
        lambda x, y: compute_normal_logpdf(x) + compute_normal_logpdf(y, x**2, 0.1),
        -log(2200),
        {"x": NORMAL()},
    ),
    "ring": Case(
        dict.fromkeys("xy", (-5, 5)), lambda x, y: compute_normal_logpdf(np.hypot(x, y), 2, 0.1), log(math.pi / 25), {}
    ),
    "funnel": Case(
        {"x": NORMAL(0, 1.5), "y": mb.Conditional(NORMAL, scale=lambda x: np.exp(x))},
        compute_constant_log_likelihood,
        0,
        {"x": NORMAL(0, 1.5)},
    ),
    "triangle": Case(
        ["x", "y"],
        lambda x: np.log(x),
        log(1 / 3),
        {"x": stats.beta(2, 2), "y": stats.beta(3, 1)},
        lambda x, y: compute_log_indicator((x > 0) & (x < y) & (y < 1)),
    ),
    "disc": Case(
        ["x", "y"], lambda x: x, log(2 * special.i1(1)), {}, lambda x, y: compute_log_indicator(x**2 + y**2 < 1)
    ),
    "poles in both": Case(
        {"x": stats.beta(0.5, 0.5), "y": stats.gamma(0.5)},
        lambda y: -y,
        -0.5 * log(2),
        {"x": stats.beta(0.5, 0.5), "y": stats.gamma(0.5, scale=0.5)},
    ),
    "integer and real": Case(
        {"k": stats.poisson(5), "x": (-100, 900)},
        lambda k, x: compute_normal_logpdf(x, 10 * k),
        -log(1000),
        {"k": stats.poisson(5)},
    ),
    "two integers": Case(
        {"n": stats.poisson(20), "k": mb.Conditional(stats.binom, n="n", p=0.3)},
        lambda k: 0.0 * k,
        0,
        {"n": stats.poisson(20), "k": stats.poisson(6)},
    ),
    "invalid conditional": Case(
        {"x": (-1, 3), "y": mb.Conditional(stats.uniform, scale="x")},
        compute_constant_log_likelihood,
        0,
        {"x": stats.uniform(0, 3)},
    ),
    "thin ridge in three": Case(
        dict.fromkeys("xyz", (-1e3, 1e3)),
        lambda x, y, z: (
            compute_normal_logpdf(x) + compute_normal_logpdf(y, x, 0.01) + compute_normal_logpdf(z, y - x, 1e-3)
        ),
        -3 * log(2e3),
        {"x": NORMAL(), "z": NORMAL(0, math.hypot(0.01, 1e-3))},
    ),
    "two peaks in three": Case(
        dict.fromkeys("xyz", (-10, 10)),
        compute_bimodal_logpdf,
        -3 * log(20),
        {"y": build_normal_mixture((2, 0.3), (-2, 0.2), 0.75)},
    ),
    "student tails": Case(
        {"x": REAL_LINE, "y": REAL_LINE, "z": (0, inf)},
        lambda x, y, z: (
            compute_normal_logpdf(x, 0, z**0.5) + compute_normal_logpdf(y, x, z**0.5) - 4 * np.log(z) - 1 / z
        ),
        None,
        {"x": stats.t(6, 0, 3**-0.5), "z": stats.invgamma(3)},
    ),
}

SLOW_CASES = {
    "simplex": Case(
        {("x", "y", "z", "w"): stats.dirichlet([2, 3, 1, 4])},
        compute_constant_log_likelihood,
        0,
        {"x": stats.beta(2, 8), "z": stats.beta(1, 9)},
    ),
    "three in order": Case(
        dict.fromkeys("xyz", (0, 1)),
        lambda x: np.log(x),
        log(1 / 4),
        {"x": stats.beta(2, 3), "y": stats.beta(3, 2)},
        lambda x, y, z: compute_log_indicator((x < y) & (y < z)),
    ),
}
