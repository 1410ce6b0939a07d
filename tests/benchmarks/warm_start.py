"""Likelihood calls of a refit without and with `start=posterior`: `python -m tests.benchmarks.warm_start`."""

from functools import partial
from unittest import mock

import numpy as np
from scipy import stats

import mcbayes as mb
from mcbayes.inference.mcmc import sampling
from tests.benchmarks.gained_modes import NOISE_SD, build_declared_model, build_plain_model

SEEDS = (1, 2, 3)
DESIGN = np.random.default_rng(0).normal(size=(20, 7))
DATA = DESIGN[:, :6].sum(axis=1) + np.random.default_rng(1).normal(size=20)
TIMES, NOISE = np.random.default_rng(2).uniform(0, 10, 48), np.random.default_rng(3).normal(size=48)
CHANGES = {
    "more data": {"has_more_data": True},
    "another prior": {"has_new_prior": True},
    "one more parameter": {"has_new_parameter": True},
}


def build_scale_prior(has_new_prior):
    return stats.loguniform(0.05, 10) if has_new_prior else (0.05, 10)


def build_linear_model(design, y, coefficient_names, has_new_prior):
    def compute_log_likelihood(theta):
        residuals = y - theta[:, 1:] @ design.T
        return -len(y) * np.log(theta[:, 0]) - np.sum(residuals**2, axis=1) / (2 * theta[:, 0] ** 2)

    parameters = {"sd": build_scale_prior(has_new_prior)} | dict.fromkeys(coefficient_names, (-10, 10))
    return mb.Model(parameters, compute_log_likelihood, vectorized=True)


def build_regression(has_more_data=False, has_new_prior=False, has_new_parameter=False):
    """Return a linear model with unknown noise and few data, whose posterior is far from Gaussian."""
    row_count, names = 16 + 2 * has_more_data, [f"c{index}" for index in range(6 + has_new_parameter)]
    return build_linear_model(DESIGN[:row_count, : len(names)], DATA[:row_count], names, has_new_prior)


def build_straight_line(has_more_data=False, has_new_prior=False, has_new_parameter=False):
    x, names = TIMES[: 40 + 8 * has_more_data], ("intercept", "slope", "curvature")[: 2 + has_new_parameter]
    design = np.vander(x, len(names), increasing=True)
    return build_linear_model(design, 1 + 2 * x + 0.5 * NOISE[: len(x)], names, has_new_prior)


def build_decay(build_model, has_more_data=False, has_new_prior=False, has_new_parameter=False):
    def compute_curve(x, amplitude, lifetime, offset, exponent=1):
        return amplitude * np.exp(-((x / lifetime) ** exponent)) + offset

    x = TIMES[: 40 + 8 * has_more_data]
    parameters = {"amplitude": (0, 100), "lifetime": build_scale_prior(has_new_prior), "offset": (-5, 5)}
    parameters |= {"exponent": (0.3, 3)} if has_new_parameter else {}
    return build_model(parameters, compute_curve, x, compute_curve(x, 6, 2, 1) + NOISE_SD * NOISE[: len(x)])


def build_spectral_line(build_model, has_more_data=False, has_new_prior=False, has_new_parameter=False):
    def compute_curve(x, amplitude, center, width, offset, slope=0):
        return amplitude * np.exp(-0.5 * ((x - center) / width) ** 2) + offset + slope * x

    x = TIMES[: 40 + 8 * has_more_data]
    parameters = {"amplitude": (0, 100), "center": (0, 10), "width": build_scale_prior(has_new_prior)}
    parameters |= {"offset": (-5, 5)} | ({"slope": (-2, 2)} if has_new_parameter else {})
    return build_model(parameters, compute_curve, x, compute_curve(x, 4, 4, 0.8, 1) + NOISE_SD * NOISE[: len(x)])


MODELS = {
    "regression": build_regression,
    "straight line": build_straight_line,
    "decay, plain": partial(build_decay, build_plain_model),
    "decay, declared": partial(build_decay, build_declared_model),
    "spectral line, plain": partial(build_spectral_line, build_plain_model),
    "spectral line, declared": partial(build_spectral_line, build_declared_model),
}


def run_counted_fit(model, **options):
    """Return the posterior, and the calls before its chains started."""
    warm_up_counts, start_sampling = [], sampling.start_sampling

    def record_count(adaptation, density, *arguments):
        warm_up_counts.append(density.call_count)
        return start_sampling(adaptation, density, *arguments)

    with mock.patch.object(sampling, "start_sampling", record_count):
        return mb.sample(model, **options), warm_up_counts[-1]


def count_calls(model, seed, start):
    posterior, warm_up_count = run_counted_fit(model, seed=seed, start=start, progress=False)
    return warm_up_count, posterior.diagnostics.calls


def main():
    for name, build_model in MODELS.items():
        results = [mb.sample(build_model(), seed=seed + len(SEEDS), progress=False) for seed in SEEDS]
        for change, options in CHANGES.items():
            count_refit_calls = partial(count_calls, build_model(**options))
            cold = np.mean([count_refit_calls(seed, None) for seed in SEEDS], axis=0)
            warm = np.mean(list(map(count_refit_calls, SEEDS, results, strict=True)), axis=0)
            print(
                f"{name:24} {change:19} warm-up {cold[0]:,.0f} -> {warm[0]:,.0f} ({cold[0] / warm[0]:.1f} times), "
                f"total {cold[1]:,.0f} -> {warm[1]:,.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
