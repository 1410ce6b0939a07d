"""Priors written as for emcee. Each proper one has its analytic log-integral."""

import math
from math import inf, log

import numpy as np
from scipy import stats

import mcbayes as mb

LOG_SQRT_TAU = 0.5 * log(2 * math.pi)
LOW = np.array([50, 0, -3, -20, 1e-30, 3e30, 2455000.1])
HIGH = np.array([100, 1, -0.3, -18, 2e-30, 4e30, 2455000.2])
BOX_LOG_VOLUME = np.log(HIGH - LOW).sum()
PRECISION = np.linalg.inv(0.99 + 0.01 * np.eye(6))


def build_indicator(is_allowed):
    return lambda t: 0.0 if is_allowed(t) else -inf


def raise_if_called(theta):
    raise AssertionError("the likelihood was called")


def build_model(parameters, log_prior, **options):
    names = [f"x{i}" for i in range(parameters)] if isinstance(parameters, int) else parameters
    return mb.Model(names, raise_if_called, log_prior, **options)


def compute_gaussian_terms(t):
    if not 0 < t[0] < 10:
        return -inf
    return -0.5 * (((t[1] - 5e-30) / 1e-31) ** 2 + ((t[2] - 3e30) / 1e24) ** 2 + ((t[3] - 70) / 2) ** 2)


def build_hierarchical_prior(power):
    return lambda t: -inf if t[0] <= 0 else -0.5 * np.sum(t[1:] ** 2) / t[0] ** 2 - (len(t) - 1 + power) * np.log(t[0])


def is_ordered(t):
    return all(t[i] < t[i + 1] for i in range(len(t) - 1))


PROPER = {
    "chained box": (
        7,
        build_indicator(lambda t: all(a < x < b for a, x, b in zip(LOW, t, HIGH, strict=True))),
        BOX_LOG_VOLUME,
    ),
    "array box": (7, build_indicator(lambda t: np.all((t > LOW) & (t < HIGH))), BOX_LOG_VOLUME),
    "negated box": (7, build_indicator(lambda t: not (np.any(t < LOW) or np.any(t > HIGH))), BOX_LOG_VOLUME),
    "box by distance": (2, build_indicator(lambda t: abs(t[0] - 500) < 0.1 and abs(t[1] + 3e5) < 2), log(0.8)),
    "large penalty": (2, lambda t: 0.0 if 50 < t[0] < 60 and -20 < t[1] < -18 else -1e30, log(20)),
    "triangle": (2, build_indicator(lambda t: 0 < t[0] < t[1] < 1), log(0.5)),
    "declared triangle": ({"a": (0, 1), "b": (0, 1)}, build_indicator(is_ordered), log(0.5)),
    "disc": (2, build_indicator(lambda t: t @ t < 1), log(math.pi)),
    "gaussian terms": (4, compute_gaussian_terms, log(2e-6) + 3 * LOG_SQRT_TAU),
    "correlated": (6, lambda t: -0.5 * t @ PRECISION @ t, 6 * LOG_SQRT_TAU - 0.5 * np.linalg.slogdet(PRECISION)[1]),
    "ridge": (2, lambda t: -0.5 * t[0] ** 2 - 0.5 * ((t[0] - t[1]) / 1e-4) ** 2, 2 * LOG_SQRT_TAU + log(1e-4)),
    "cauchy": (1, lambda t: -np.log1p(t[0] ** 2), log(math.pi)),
    "twenty decades": (1, lambda t: -np.log(t[0]) if 1e-10 < t[0] < 1e10 else -inf, log(log(1e20))),
    "two poles": (1, lambda t: -0.5 * np.log(t[0] * (1 - t[0])), log(math.pi)),
    "two intervals": (1, build_indicator(lambda t: 1 < t[0] < 1.1 or 1000.3 < t[0] < 1000.6), log(0.4)),
    "diagonal boxes": (3, build_indicator(lambda t: all(0 < x < 1 for x in t) or all(15 < x < 17 for x in t)), log(9)),
    "narrow in wide": ({"a": (-1e6, 1e6)}, lambda a: -0.5 * ((a - 3) / 0.01) ** 2, LOG_SQRT_TAU + log(0.01 / 2e6)),
    "far tail": (
        {"a": stats.norm(), "k": stats.poisson(3)},
        build_indicator(lambda t: t[0] > 4 and t[1] > 0),
        stats.norm.logsf(4) + stats.poisson.logsf(0, 3),
    ),
}

PROPER_AND_SLOW = {
    "sixty sides": (60, build_indicator(lambda t: all(i + 1 < x < i + 1.5 for i, x in enumerate(t))), 60 * log(0.5)),
    "scipy terms": (2, lambda t: stats.uniform.logpdf(t[0], 50, 50) + stats.norm.logpdf(t[1], -19, 1), 0),
    "five in order": (5, build_indicator(lambda t: t[0] > 0 and t[-1] < 10 and is_ordered(t)), log(1e5 / 120)),
    "eight in order": (8, build_indicator(lambda t: t[0] > 0 and t[-1] < 10 and is_ordered(t)), log(1e8 / 40320)),
    "ball": (10, build_indicator(lambda t: t @ t < 1), log(math.pi**5 / 120)),
    "simplex": (10, build_indicator(lambda t: np.all(t > 0) and t.sum() < 1), -math.lgamma(11)),
    "hierarchy": (6, lambda t: build_hierarchical_prior(0)(t) if t[0] < 20 else -inf, 5 * LOG_SQRT_TAU + log(20)),
}

IMPROPER = {
    "half line": (2, build_indicator(lambda t: t[0] > 0 and 3 < t[1] < 4), {"x0"}),
    "jeffreys scale": (2, lambda t: -np.log(t[1]), {"x0", "x1"}),
    "raises below zero": (1, lambda t: -math.log(t[0]), {"x0"}),
    "pole at a bound": ({"p": (0, 1)}, lambda p: -np.log(1 - p), {"p"}),
    "half plane": (2, build_indicator(is_ordered), {"x0", "x1"}),
    "strip": (2, build_indicator(lambda t: abs(t[0] - t[1]) < 1), {"x0", "x1"}),
    "soft strip": (3, lambda t: -0.5 * (t[0] - t[1]) ** 2 - 0.5 * t[2] ** 2, {"x0", "x1"}),
    "flat hyperparameter": ({"mu": (-inf, inf), "z": mb.Conditional(stats.norm, loc="mu")}, lambda t: 0.0, {"mu"}),
}
