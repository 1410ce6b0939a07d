"""Disable each heuristic of the sampler in turn, on a problem that needs it, and print the calls and the accuracy.

python -m tests.benchmarks.ablations [HEURISTIC ...]

For those in TEST_ABLATIONS, it runs the test that fails without them. `search_ablations` does the same for quadrature
and the prior analysis.
"""

import io
import pkgutil
import sys
import warnings
from contextlib import ExitStack, contextmanager, redirect_stdout
from unittest.mock import patch

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from tests.benchmarks.problems import PROBLEMS, QUANTILE_LEVELS, Problem, build_bounds, compute_quantile_errors

SEED_COUNT, MAX_CALLS, TARGET_ESS = 2, 300_000, 4000


def build_narrow_mode():
    """Half of the mass is in a mode of width 0.01 on the flank of a unit Gaussian."""

    def log_likelihood(theta):
        return np.logaddexp(-(theta @ theta) / 2, np.log(1e4) - ((theta[0] - 1) ** 2 + theta[1] ** 2) / 2e-4)

    def draw_samples(rng, count):
        normal = rng.normal(size=(count, 2))
        return np.where(rng.random((count, 1)) < 0.5, normal, [1, 0] + 0.01 * normal), np.log(4 * np.pi)

    return Problem(build_bounds((-10, 10), (-10, 10)), log_likelihood, draw_samples)


def build_cube():
    """A rotated ten-dimensional cube with steep walls, on which importance sampling fails."""
    rotation = stats.ortho_group.rvs(10, random_state=1)

    def log_likelihood(theta):
        return -200 * np.maximum(np.abs(theta @ rotation) - 1, 0).sum()

    def draw_samples(rng, count):
        excess = (rng.random((count, 10)) < 1 / 201) * rng.choice([-1, 1], (count, 10))
        walls = excess * (1 + rng.exponential(1 / 200, (count, 10)))
        return np.where(excess, walls, rng.uniform(-1, 1, (count, 10))) @ rotation.T, 10 * np.log(2.01)

    return Problem(build_bounds(*[(-6, 6)] * 10), log_likelihood, draw_samples)


ALL_PROBLEMS = PROBLEMS | {"narrow_mode": build_narrow_mode, "cube": build_cube}
# For each heuristic: its problem, and the replacements in mcbayes.inference that disable it.
ABLATIONS = {
    "tail_profiling": ("long_ridge", {"mcmc.adaptation.tail_profiles.MAX_PROFILE_COUNT": 0}),
    "neural_features": ("long_ridge", {"common.surrogate.NEGLIGIBLE_ERROR": np.inf}),
    "exploration": ("long_ridge", {"mcmc.adaptation.proposal.Proposal.build_exploratory_proposal": lambda self: self}),
    "readaptation": ("narrow_mode", {"mcmc.sampling.SamplingState.should_readapt": lambda *args: False}),
    "funnel_profile": ("hierarchy", {"mcmc.adaptation.funnels.MAX_DIMENSION": 0}),
    "last_refit": (
        "unequal_modes",
        {"mcmc.adaptation.rounds.FINAL_EFFICIENCY": 2, "mcmc.adaptation.rounds.FINAL_HIGH_DIMENSION_EFFICIENCY": 2},
    ),
    "particles": ("cube", {"mcmc.adaptation.rounds.FIRST_PARTICLE_ROUND": np.inf}),
    "renewal": ("noisy", {"mcmc.sampling.MIN_RENEWAL_WEIGHT": 2}),
}
TEST_PATH = "tests/inference/mcmc/test_heuristics.py"
# Each of these is needed by the test in TEST_PATH whose name contains its key.
TEST_ABLATIONS = {
    "surrogate_draws": {"mcmc.adaptation.refit._ComponentFitter._build_surrogate_samples": lambda *args: []},
    "flattening": {"mcmc.adaptation.proposal.BASE_FLATTENING": 0, "mcmc.adaptation.proposal.FLATTENING_PER_ERROR": 0},
    "layer_transfer": {"mcmc.adaptation.refit.transfer_layers": lambda *args: ()},
    "funnel_map": {"mcmc.adaptation.refit.MAX_FUNNEL_MAP_DIMENSION": 0},
    "smc_points": {"mcmc.adaptation.rounds.MAX_SMC_POINT_EFFICIENCY": 0},
    "final_coverage": {"mcmc.sampler.MAX_MISSING_MASS": np.inf},
    "local_kernels": {"mcmc.sampling.USABLE_LOCAL_WEIGHT": 0},
}


@contextmanager
def apply_replacements(replacements, package="mcbayes.inference"):
    with ExitStack() as stack:
        for path, value in replacements.items():
            owner, _, name = f"{package}.{path}".rpartition(".")
            stack.enter_context(patch.object(pkgutil.resolve_name(owner), name, value))
        yield


def summarize_run(problem, quantiles, seed, replacements):
    with apply_replacements(replacements), warnings.catch_warnings(action="ignore", category=mb.ConvergenceWarning):
        model = mb.Model(problem.parameters, problem.log_likelihood)
        posterior = mb.sample(model, method="ensemble", seed=seed, max_calls=MAX_CALLS, progress=False)
    z_score = np.abs(compute_quantile_errors(posterior.points, quantiles, TARGET_ESS)).max()
    diagnostics = posterior.diagnostics
    return f"calls={diagnostics.calls} z={z_score:.1f} modes={len(diagnostics.modes)} converged={diagnostics.converged}"


def print_test_outcome(name, pytest_arguments, replacements, package="mcbayes.inference"):
    with apply_replacements(replacements, package), redirect_stdout(io.StringIO()) as output:
        pytest.main(["-qx", "-rf", "--tb=line", "-m", "", *pytest_arguments])
    print(f"{name}:", *output.getvalue().splitlines()[-3::2], sep="\n  ", flush=True)


def print_ablations(names):
    for name in names:
        if name in TEST_ABLATIONS:
            print_test_outcome(name, ["-k", name, TEST_PATH], TEST_ABLATIONS[name])
            continue
        problem_name, replacements = ABLATIONS[name]
        problem = ALL_PROBLEMS[problem_name]()
        quantiles = np.quantile(problem.draw_reference()[0], QUANTILE_LEVELS, axis=0)
        for seed in range(SEED_COUNT):
            enabled, disabled = (summarize_run(problem, quantiles, seed, each) for each in ({}, replacements))
            print(f"{name} on {problem_name}, seed {seed}\n  enabled:  {enabled}\n  disabled: {disabled}")


if __name__ == "__main__":
    print_ablations(sys.argv[1:] or ABLATIONS | TEST_ABLATIONS)
