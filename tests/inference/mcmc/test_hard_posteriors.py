"""The benchmark's problems, against their exact results."""

from pathlib import Path

import numpy as np
import pytest

import mcbayes as mb
from mcbayes.inference.mcmc.adaptation import rounds
from tests.benchmarks.problems import PROBLEMS, QUANTILE_LEVELS, compute_quantile_errors
from tests.inference.mcmc.assertions import MAX_Z_SCORE, assert_evidence, assert_probability, sample_posterior

QUICK_PROBLEMS = ["small_regression", "corner", "long_ridge", "ring", "terraces", "unequal_modes", "interchangeable"]
MODE_COUNTS = {
    "small_regression": {1},
    "lifetime": {1},
    "corner": {1},
    "noisy": {1},
    "long_ridge": {1},
    "ring": {1},
    "hierarchy": {1},
    "terraces": {1},
    "unequal_modes": {3},
    "interchangeable": {24},
    "period_search": {3, 4},  # the fourth alias has 1e-4 of the mass, so it may receive no draw
    "narrow_line": {1},
    "regression_50": {1},
    "gaussian_100": {1},
}


def assert_matches_reference(name, seeds):
    problem = PROBLEMS[name]()
    draws, log_evidence = problem.draw_reference()
    for seed in seeds:
        posterior = sample_posterior(problem.parameters, problem.log_likelihood, seed=seed)
        assert (
            np.abs(compute_quantile_errors(posterior.points, np.quantile(draws, QUANTILE_LEVELS, axis=0), 4000)).max()
            < MAX_Z_SCORE
        )
        assert_evidence(posterior, log_evidence, reference_error=0.002)
        assert len(posterior.diagnostics.modes) in MODE_COUNTS[name]


@pytest.mark.parametrize("name", QUICK_PROBLEMS)
def test_one_run_matches_the_reference(name):
    assert_matches_reference(name, [0])


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_several_runs_match_the_reference(name):
    assert_matches_reference(name, range(1, 4))


@pytest.mark.slow
def test_tail_of_the_desi_dark_energy_ridge_is_sampled(monkeypatch):
    """A thin, curved tail at low omega_m holds 2% of the mass. The oracle is a grid, with h_rd done analytically."""
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    from desi_data import COVARIANCE, KIND, MEASURED, REDSHIFT, REDSHIFT_NODES, WEIGHTS

    z, precision = np.column_stack([REDSHIFT_NODES, REDSHIFT]), np.linalg.inv(COVARIANCE)

    def compute_scaled_distances(omega_m, w0, wa):
        dark = (1 + z) ** (3 * (1 + w0 + wa)) * np.exp(-3 * wa * z / (1 + z))
        hubble = 2997.92458 / np.sqrt(omega_m * (1 + z) ** 3 + (1 - omega_m) * dark)
        transverse, radial = hubble[..., :-1] @ WEIGHTS * REDSHIFT / 2, hubble[..., -1]
        return np.where(
            KIND == "DM", transverse, np.where(KIND == "DH", radial, np.cbrt(REDSHIFT * transverse**2 * radial))
        )

    def log_likelihood(omega_m, h_rd, w0, wa):
        residual = MEASURED - compute_scaled_distances(omega_m, w0, wa) / h_rd
        return -0.5 * residual @ precision @ residual

    densities, masses = np.arange(0.0125, 0.5, 0.005), []
    w0, wa = (axis.reshape(-1, 1, 1) for axis in np.meshgrid(np.arange(-1.99, 0.5, 0.02), np.arange(-2.98, 2, 0.04)))
    for omega_m in densities:
        shape = compute_scaled_distances(omega_m, w0, wa)
        norm, overlap = np.sum(shape @ precision * shape, axis=1), shape @ precision @ MEASURED
        masses.append(
            np.sum(np.exp((overlap**2 / norm - MEASURED @ precision @ MEASURED) / 2) * norm**1.5 / overlap**2)
        )
    bounds = {"omega_m": (0.01, 0.99), "h_rd": (10, 1000), "w0": (-3, 1), "wa": (-3, 2)}
    for seed in range(20):
        posterior = sample_posterior(bounds, log_likelihood, seed=seed)
        assert_probability(posterior, posterior["omega_m"] < 0.2, np.average(densities < 0.2, weights=masses))


def test_mode_found_during_adaptation_resumes_the_search_for_its_permutation(monkeypatch):
    """Both narrow modes appear only once adaptation has started, and one of them has no broad mode around it."""
    has_started, start_adaptation = [], rounds.start_adaptation
    monkeypatch.setattr(rounds, "start_adaptation", lambda *args: has_started.append(True) or start_adaptation(*args))
    center = np.array([-4.0, 4.0, 1.0])

    def log_likelihood(theta):
        narrow_modes = [15 - 0.5 * np.sum(((each - center - 0.6) / 0.2) ** 2) for each in (theta, theta[[1, 0, 2]])]
        return np.logaddexp.reduce([-0.5 * np.sum((theta - center) ** 2), *(narrow_modes if has_started else [])])

    posterior = sample_posterior(dict.fromkeys("abc", (-100, 100)), log_likelihood)
    assert_probability(posterior, posterior["a"] > 0, 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_two_blended_lines_under_very_wide_priors_are_found_in_both_orders(seed):
    x = np.arange(1.0, 251)

    def compute_spectrum(x, level, rate, height1, center1, width1, height2, center2, width2):
        lines = height1 * np.exp(-(((x - center1) / width1) ** 2)) + height2 * np.exp(-(((x - center2) / width2) ** 2))
        return level * np.exp(-rate * x) + lines

    y = compute_spectrum(x, 100, 0.01, 100, 110, 24, 70, 150, 20) + np.random.default_rng(0).normal(0, 2.5, 250)
    priors = {"level": (0, 1000), "rate": (0, 0.1)}
    priors |= {
        f"{name}{i}": (0, upper_bound)
        for i in "12"
        for name, upper_bound in (("height", 900), ("center", 1200), ("width", 200))
    }
    posterior = mb.fit(compute_spectrum, x, y, 2.5, priors, seed=seed, progress=False)
    assert_probability(posterior, np.abs(posterior["center1"] - 110) < 5, 0.5)


@pytest.mark.slow
def test_heaviest_alias_is_found_for_every_seed():
    assert_matches_reference("period_search", range(4, 30))
