"""How often the mode search finds a mode that a change of the model adds, without and with `start=posterior`.

    python -m tests.benchmarks.gained_modes [--trials 16] [NAME ...]

Each case maps a generator to the earlier model, the new model, and a test of whether a point is in the gained mode.
"""

import argparse
import warnings
from functools import partial
from unittest import mock

import numpy as np
from scipy import stats

import mcbayes as mb
from mcbayes.api.fitting import build_curve_model
from mcbayes.inference.mcmc.sampler import _EnsembleRun

NOISE_SD = 0.3


def build_plain_model(parameters, compute_curve, x, y):
    def compute_log_likelihood(theta):
        return -0.5 * np.sum(((y - compute_curve(x, *theta.T[:, :, None])) / NOISE_SD) ** 2, axis=1)

    return mb.Model(parameters, compute_log_likelihood, vectorized=True)


def build_declared_model(parameters, compute_curve, x, y):
    return build_curve_model(compute_curve, x, y, NOISE_SD, parameters)


def build_unknown_noise_model(parameters, compute_curve, x, y):
    def compute_log_likelihood(theta):
        residuals = (y - compute_curve(x, *theta.T[:-1, :, None])) / theta[:, -1:]
        return compute_normal_log_density(residuals) - len(y) * np.log(theta[:, -1])

    return mb.Model(parameters | {"sd": (0.01, 10)}, compute_log_likelihood, vectorized=True)


def compute_skewed_log_density(theta):
    return -np.sum(2 * np.sqrt(1 + theta**2) + 0.1 * theta**2 - 2, axis=1)


def compute_normal_log_density(theta):
    return -0.5 * np.sum(theta**2, axis=1)


def add_distant_mode(rng, compute_log_density, dimension, width, shift):
    """A plain function gains a narrow mode, and its first mode moves by `shift`."""
    center = rng.choice([-1, 1], dimension) * rng.uniform(4, 8, dimension)

    def compute_mixture(theta):
        narrow = compute_normal_log_density((theta - center) / width) - dimension * np.log(width)
        return np.logaddexp(compute_log_density(theta - shift), narrow)

    parameters = {f"x{index}": (-10, 10) for index in range(dimension)}
    new = mb.Model(parameters, compute_mixture, vectorized=True)
    return (
        mb.Model(parameters, compute_log_density, vectorized=True),
        new,
        lambda point: np.abs(point - center).max() < 5 * width,
    )


def admit_mirror_mode(rng, source):
    """The earlier fit excludes a frequency above the Nyquist limit, through `source`. The new one has more data."""
    x = np.arange(24.0)
    y = np.cos(rng.uniform(1, 2) * x) + NOISE_SD * rng.normal(size=len(x))

    def build_model(row_count, limit):
        def compute_log_likelihood(theta):
            residuals = (y[:row_count] - theta[:, :1] * np.cos(theta[:, 1:] * x[:row_count])) / NOISE_SD
            is_excluded = (theta[:, 1] > limit) & (source == "likelihood")
            return np.where(is_excluded, -np.inf, compute_normal_log_density(residuals))

        log_prior = (lambda omega: np.where(omega < limit, 0.0, -np.inf)) if source == "log_prior" else None
        parameters = {"amplitude": (0, 5), "omega": (0, limit if source == "bounds" else 2 * np.pi)}
        return mb.Model(parameters, compute_log_likelihood, log_prior=log_prior, vectorized=True)

    return build_model(22, np.pi), build_model(24, 2 * np.pi), lambda point: point[1] > np.pi


def restore_alias(rng):
    """Irregular times are replaced by regular ones."""
    frequency, parameters = rng.uniform(0.1, 0.4), {"amplitude": (0, 5), "frequency": (0, 1)}

    def compute_curve(x, amplitude, frequency):
        return amplitude * np.cos(2 * np.pi * frequency * x)

    old, new = (
        build_plain_model(
            parameters, compute_curve, x, compute_curve(x, 1, frequency) + rng.normal(0, NOISE_SD, len(x))
        )
        for x in (rng.uniform(0, 200, 170), np.arange(200.0))
    )
    return old, new, lambda point: abs(point[1] - (1 - frequency)) < 0.002


def add_second_line(rng, width, build_model):
    """The spectrum gains a second line, as strong as the first, but the model has one."""
    x, second_center = np.linspace(0, 20, 200), rng.uniform(12, 18)

    def compute_curve(x, amplitude, center):
        return amplitude * np.exp(-0.5 * ((x - center) / width) ** 2)

    y, parameters = compute_curve(x, 2, 5), {"amplitude": (0, 10), "center": (0, 20)}
    old = build_model(parameters, compute_curve, x, y + rng.normal(0, NOISE_SD, len(x)))
    # Noise only outside the lines keeps their two modes equally heavy.
    y = y + compute_curve(x, 2, second_center)
    new = build_model(parameters, compute_curve, x, y + (y < 0.01) * rng.normal(0, NOISE_SD, len(x)))
    return old, new, lambda point: abs(point[1] - second_center) < width


def add_multimodal_parameter(rng, kind):
    """A decay gains a parameter that enters through an even function, or only together with the sign of another."""
    x, center = np.linspace(0, 10, 40), rng.uniform(-1, 1)
    parameters = {"amplitude": (-20, 20), "lifetime": (0.1, 10)}

    def compute_decay(x, amplitude, lifetime):
        return amplitude * np.exp(-x / lifetime)

    def compute_curve(x, amplitude, lifetime, extra):
        if kind == "square":
            return compute_decay(x, amplitude, lifetime) + (extra - center) ** 2 - 4
        return compute_decay(x, amplitude * np.tanh(5 * (extra - center)), lifetime) + np.abs(extra - center) - 2

    y = compute_decay(x, 6, 2) + rng.normal(0, NOISE_SD, len(x))
    new = build_plain_model(parameters | {"extra": (-5, 5)}, compute_curve, x, y)
    return build_plain_model(parameters, compute_decay, x, y), new, lambda point: point[2] < center


def add_prior_spike(rng):
    """The prior gains a narrow component on the flank of the likelihood."""
    center = rng.uniform(2, 3)
    spike = stats.Mixture([stats.Uniform(a=-10, b=10), stats.Uniform(a=center, b=center + 0.01)], weights=[0.5, 0.5])
    old, new = (
        mb.Model({"a": prior, "b": (-10, 10)}, compute_skewed_log_density, vectorized=True)
        for prior in ((-10, 10), spike)
    )
    return old, new, lambda point: abs(point[0] - center) < 0.02


CASES = {
    **{
        f"{name}_{dimension}d{'_shifted' * bool(shift)}": partial(
            add_distant_mode, compute_log_density=function, dimension=dimension, width=width, shift=shift
        )
        for shift in (0, 0.2)
        for name, function in (("normal", compute_normal_log_density), ("skewed", compute_skewed_log_density))
        for dimension, width in ((2, 0.15), (4, 0.35))
    },
    **{f"mirror_{each}": partial(admit_mirror_mode, source=each) for each in ("bounds", "log_prior", "likelihood")},
    "alias": restore_alias,
    "narrow_line": partial(add_second_line, width=0.2, build_model=build_plain_model),
    "broad_line": partial(add_second_line, width=1.5, build_model=build_plain_model),
    "unknown_noise_line": partial(add_second_line, width=0.2, build_model=build_unknown_noise_model),
    "declared_line": partial(add_second_line, width=0.2, build_model=build_declared_model),
    **{f"new_{kind}": partial(add_multimodal_parameter, kind=kind) for kind in ("square", "sign")},
    "prior_spike": add_prior_spike,
}


class SearchFinishedError(Exception):
    pass


def run_search(model, seed, start, is_gained):
    """Return whether the search found the gained mode beside another one, and its calls."""

    def stop_run(run, state, search, rng):
        is_found = len({bool(is_gained(mode.location)) for mode in search.modes}) == 2
        raise SearchFinishedError(is_found, run.context.call_count)

    try:
        with mock.patch.multiple(_EnsembleRun, start_adaptation=stop_run, run_smc_tempering=stop_run):
            mb.sample(model, seed=seed, start=start, progress=False)
    except SearchFinishedError as stop:
        return stop.args
    raise AssertionError("The run did not reach its adaptation.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=16)
    parser.add_argument("names", nargs="*", default=list(CASES))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", mb.ConvergenceWarning)
    for name in arguments.names:
        rows = []
        for seed in range(arguments.trials):
            old, new, is_gained = CASES[name](np.random.default_rng(seed))
            earlier = mb.sample(old, seed=seed + arguments.trials, ess=100, progress=False)
            rows.append([run_search(new, seed, start, is_gained) for start in (None, earlier)])
        found_counts, call_counts = np.sum(rows, axis=0)[:, 0], np.median(rows, axis=0)[:, 1]
        print(f"{name:20} found {found_counts} of {len(rows)}, median calls {call_counts}", flush=True)


if __name__ == "__main__":
    main()
