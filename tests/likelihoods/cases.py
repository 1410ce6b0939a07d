"""One small case of every likelihood, with a true parameter set, for the tests that all of them must pass."""

import numpy as np
from scipy import stats

import mcbayes as mb
from mcbayes import likelihoods as lk


def compute_line(x, a, b):
    return a * x + b


def compute_peak(x, a, b):
    return 40 * a * np.exp(-0.5 * ((x - b) / 0.1) ** 2) + 10


def build_likelihoods(size=12):
    """{name: likelihood of `size` placeholder data}. Each reads `a` and `b`, which are near `TRUTH`."""
    x, ones = np.linspace(0.1, 2, size), np.ones(size)
    sd = 0.2 + 0.1 * x
    cov = 0.05 * np.exp(-np.abs(x - x[:, None])) + 0.02 * np.eye(size)
    mean = lk.Curve(compute_line, x)
    normal = lk.Normal(ones, mean, sd)
    return {
        "binomial": lk.Binomial(ones, 20 + np.arange(size), lambda a, b: 1 / (1 + np.exp(a - b * x))),
        "poisson": lk.Poisson(ones, lambda a, b: a * np.exp(b * x), exposure=5 * x),
        "multinomial": lk.Multinomial(50 * ones, lambda a, b: x**a * np.exp(-b * x) / np.sum(x**a * np.exp(-b * x))),
        "normal": normal,
        "normal sd": lk.Normal(ones, "a", "b"),
        "normal variance": lk.Normal(ones, "a", variance="b"),
        "linear": lk.Normal(ones, mb.LinearMean(np.c_[x, ones], ["a", "b"]), sd),
        "scatter": lk.Normal(ones, lambda a: a * x, sd, scatter="b"),
        "cov": lk.Normal(ones, mean, cov=cov),
        "cov scatter": lk.Normal(ones, lambda a: a * x, cov=cov, scatter="b"),
        "cov function": lk.Normal(ones, "a", cov=lambda b: b * np.exp(-np.abs(x - x[:, None]) / b) + cov),
        "cov process": lk.GaussianProcess(
            x,
            ones,
            compute_line,
            mb.kernels.Matern(lambda a: a / 5, "b") + mb.kernels.DampedOscillator(0.1, 0.4, 2),
            sd,
        ),
        "student": lk.StudentT(ones, lambda a: a * x, "b", dof=lambda a: 3 * a, scatter=0.1),
        "gamma": lk.Gamma(ones, "a", "b"),
        "exponential": lk.Exponential(ones, lambda a, b: a + b * x),
        "scipy": lk.Distribution(ones, stats.weibull_min, c="a", scale="b"),
        "scipy discrete": lk.Distribution(ones, stats.nbinom, n=lambda a: 3 * a, p=lambda b: b / (1 + b)),
        "scipy new": lk.Distribution(ones, stats.Normal, mu="a", sigma="b"),
        "outliers": lk.Outliers(lk.Normal(ones, lambda a: a * x, sd), stats.norm(0, 8), lambda b: b / 4),
        "limits": lk.Censored(normal, floor=1.4, ceiling=3.2),
        "count limits": lk.Censored(lk.Poisson(ones, lambda a, b: 3 * a * x + b), floor=2, ceiling=8),
        "xy line": lk.NormalXY(x, ones, compute_line, 0.1, sd, correlation=0.3),
        "xy curve": lk.NormalXY(x, ones, lambda x, a, b: a * x**2 + b, 0.1, sd),
        "binned": lk.Binned(ones, np.linspace(0, 2, size + 1), compute_peak, background=0.5),
        "unbinned": lk.Unbinned(x, compute_peak, (0, 2)),
        "unbinned open": lk.Unbinned(x, lambda x, a, b: x ** (a - 1) * np.exp(-b * x), (0, np.inf)),
        "extended": lk.Extended(x, compute_peak, (0, 2)),
        "sum": normal + lk.Poisson(ones, "a") + lk.Extended(x, compute_peak, (0, 2)),
    }


TRUE_PARAMETERS = {"a": 1.5, "b": 0.7}
NAMES = list(build_likelihoods())


def repeat_parameters(n, **values):
    return {name: np.full(n, value) for name, value in (values or TRUE_PARAMETERS).items()}


def simulate_likelihood(name, size=12, seed=0):
    likelihood = build_likelihoods(size)[name]
    return likelihood.with_data(likelihood.simulate(repeat_parameters(1), seed)[0])
