"""Success rate and calls of the mode search alone, beside scipy's global optimizers and nautilus.

    python -m tests.benchmarks.mode_search [--seeds N] [--methods residuals,...] [--ablate] [--every N] [NAME ...]

A run succeeds if it comes within MAX_CHI_SQUARED_GAP of least squares started at the true values. A peer's name
followed by *N, such as dual_annealing*10, is the best of N independent runs. --ablate disables each heuristic in turn.
"""

import argparse
import time
from dataclasses import replace
from unittest import mock

import numpy as np
from scipy import optimize
from scipy.special import kl_div

from mcbayes.inference.common.log_density import PosteriorDensity, ResidualFunction
from mcbayes.inference.common.mode_search.initializers import SymmetryInitializer
from mcbayes.inference.common.mode_search.optimization import (
    magnitudes,
    multistart,
    neighbors,
    reinsertion,
    ridges,
    rounds,
    scans,
    stages,
    stopping,
)
from mcbayes.inference.common.mode_search.optimization.problem import SearchProblem
from mcbayes.inference.common.mode_search.optimization.stages import find_optima
from mcbayes.inference.common.mode_search.optimization.summary import summarize_search
from mcbayes.inference.common.parameter_space import ParameterSpace
from tests.benchmarks.curve_families import FAMILIES

MAX_CHI_SQUARED_GAP = 2.0
MAX_SIGMA_RATIO = 1000  # of the upper bound of an unknown sigma to its true value
MAX_NAUTILUS_CALLS = 50_000


def skip_refit(state, *_):
    yield from ()
    return state.optima[0].point


# Each heuristic, and a family in which some of the seeds 0 to 3 miss the optimum without it.
ABLATIONS = {
    "log-uniform draws": (magnitudes, "LOG_UNIFORM_SHARE_PER_DECADE", 0),  # slow_activation_decay
    "unexplained draws": (multistart, "UNEXPLAINED_START_COUNT", 0),  # none; a light, narrow mode in a mixture
    "activating inert parameters": (
        stages,
        "find_active_point",
        lambda _, __, best, *___: best.point,
    ),  # edge_with_line
    "copying into inert parameters": (neighbors, "OWN_VALUE_WEIGHT", 1e9),  # edge_with_distant_bound
    "locating the data": (scans, "ZOOM_PASS_COUNT", 0),  # distant_line
    "local grids": (scans, "LOCAL_GRID_POINT_COUNT", 0),  # redshifted_lines
    "ridge scans": (ridges, "MAX_RIDGE_COUNT", 0),  # mossbauer
    "refit without a component": (reinsertion, "_refit_without", skip_refit),  # moire_sidebands, with residuals
    "harmonics": (scans, "HARMONIC_FACTORS", np.empty(0)),  # eclipsing_binary
    "exchanges and splits": (rounds, "propose_exchanges", lambda *_: []),  # none; NIST's Gauss3 as a plain function
    "budget for a low log-likelihood": (stopping, "LOW_LOG_LIKELIHOOD", -np.inf),  # nuclear_resonances
    # These matter if the log-likelihood has a positive offset, so that the previous one does not apply.
    "budget for few independent hits": (stopping, "_count_independent_hits", lambda _: np.inf),  # spin_doublet
    "budget for an inert parameter": (stopping, "_has_inert_member", lambda *_: False),  # moire_sidebands
    "budget for correlated residuals": (stopping, "MAX_CORRELATION_SCORE", np.inf),  # two_resonators
}


def build_box_problem(bounds, evaluate_likelihood, has_known_errors=False, evaluate_prior=None, **masks):
    """Return a problem with uniform draws. `evaluate_likelihood` returns values (n,) and residuals (n, m >= 0)."""
    bounds = np.array(bounds, float)
    no_parameters = np.zeros(len(bounds), bool)
    space = ParameterSpace(tuple(map(str, range(len(bounds)))), bounds, no_parameters, no_parameters, no_parameters)
    space = replace(space, **{name: np.array(mask) for name, mask in masks.items()})
    evaluate_prior = evaluate_prior or (lambda points: np.zeros(len(points)))

    def evaluate_rows(points):
        log_likelihood, residuals = evaluate_likelihood(points)
        return log_likelihood[:, None], residuals

    with np.errstate(all="ignore"):
        residual_count = evaluate_likelihood(bounds.mean(axis=1)[None])[1].shape[1]
    residuals = ResidualFunction(evaluate_rows, residual_count, has_known_errors) if residual_count else None
    density = PosteriorDensity(space, evaluate_prior, lambda points: evaluate_rows(points)[0], 0, residuals)
    return SearchProblem(
        density, lambda rng, count: rng.uniform(*bounds.T, (count, len(bounds))), None, (SymmetryInitializer(),)
    )


def simulate_problem(family, seed, has_residuals):
    """Return the search problem for one simulated data set, and -2 times the oracle's log-likelihood."""
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(*family.x_range, family.point_count))
    true_curve = family.function(x, *family.true_values)
    noise_model, parameter_count = getattr(family, "noise_model", "known"), len(family.bounds)
    y = rng.poisson(true_curve) if noise_model == "poisson" else rng.normal(true_curve, family.sigma)

    def compute_residuals(points, sigma=family.sigma):
        curves = family.function(x, *points.T[:parameter_count, :, None])
        if noise_model == "poisson":
            return np.sign(y - curves) * np.sqrt(2 * np.abs(kl_div(y, curves)))
        return (y - curves) / sigma

    def evaluate_likelihood(points):
        sigma = points[:, -1:] if noise_model == "unknown" else np.full((len(points), 1), family.sigma)
        residuals = compute_residuals(points, sigma)
        log_likelihood = -0.5 * np.sum(residuals**2, axis=1) - len(x) * np.log(sigma[:, 0] / family.sigma)
        return log_likelihood, residuals if has_residuals else residuals[:, :0]

    true_values = np.array(family.true_values)
    oracle = optimize.least_squares(
        lambda ratios: compute_residuals(ratios[None] * true_values)[0],
        np.ones(parameter_count),
        bounds=np.sort(np.transpose(family.bounds) / true_values, axis=0),
    )
    if noise_model == "unknown":
        problem = build_box_problem([*family.bounds, (0, MAX_SIGMA_RATIO * family.sigma)], evaluate_likelihood)
        return problem, len(x) * (1 + np.log(2 * oracle.cost / len(x)))
    return build_box_problem(family.bounds, evaluate_likelihood, has_residuals), 2 * oracle.cost


@np.errstate(all="ignore")
def run_method(family, seed, method):
    """Return the outcome and the call count: "." is right, "f" right but flagged, "m" a flagged miss, "W" wrong."""
    problem, expected = simulate_problem(family, seed, method == "residuals")
    if method in ("residuals", "function"):
        state = find_optima(problem, np.random.default_rng(seed))
        summary = summarize_search(state, problem)
        is_right = -2 * state.optima[0].log_density < expected + MAX_CHI_SQUARED_GAP
        is_flagged = summary.has_poor_fit or not summary.has_covered_prior
        return ("Wm", ".f")[int(is_right)][int(is_flagged)], state.call_count

    evaluate_likelihood = problem.density._evaluate_likelihood  # without the bookkeeping of each call

    def compute_chi_squared(point):
        log_likelihood = evaluate_likelihood(point[None])[0, 0]
        return float(np.fmin(-2 * log_likelihood, 1e100))

    bounds, rng = problem.density.space.bounds, np.random.default_rng(seed)
    if method == "nautilus":
        from nautilus import Sampler

        sampler = Sampler(
            lambda unit: bounds[:, 0] + unit * np.ptp(bounds, axis=1),
            lambda point: -compute_chi_squared(point) / 2,
            len(bounds),
            n_live=500,
            seed=seed,
        )
        has_finished = sampler.run(n_like_max=MAX_NAUTILUS_CALLS, n_eff=0)
        is_right = -2 * np.concatenate(sampler.log_l).max() < expected + MAX_CHI_SQUARED_GAP
        return ("mW", "f.")[int(is_right)][int(has_finished)], sampler.n_like
    name, _, run_count = method.partition("*")
    results = [getattr(optimize, name)(compute_chi_squared, bounds, rng=rng) for _ in range(int(run_count or 1))]
    is_right = min(result.fun for result in results) < expected + MAX_CHI_SQUARED_GAP
    return "W."[int(is_right)], sum(result.nfev for result in results)


def print_ablations(families, seeds, methods):
    """Print the mean calls and the misses without each heuristic."""
    for label, patch in {"nothing": (stopping, "__doc__", ""), **ABLATIONS}.items():
        with mock.patch.object(*patch):
            results = {
                f"{name}:{seed}:{method}": run_method(family, seed, method)
                for name, family in families.items()
                for seed in seeds
                for method in methods
            }
        misses = [key for key, (outcome, _) in results.items() if outcome in "mW"]
        print(f"without {label:33} {np.mean([calls for _, calls in results.values()]):6.0f} calls", *misses, flush=True)


def print_benchmark(families, seeds, methods):
    """Print one row per family, then each method's totals."""
    runs, cpu_seconds = {method: [] for method in methods}, dict.fromkeys(methods, 0.0)
    for name, family in families.items():
        row = f"{name:22}"
        for method in methods:
            start_time = time.process_time()
            results = [run_method(family, seed, method) for seed in seeds]
            cpu_seconds[method] += time.process_time() - start_time
            runs[method] += results
            outcomes, call_counts = zip(*results, strict=True)
            row += f" {np.mean(call_counts):8.0f} {''.join(outcomes)}"
        print(row, flush=True)
    for method, results in runs.items():
        outcomes, call_counts = zip(*results, strict=True)
        counts = ", ".join(f"{outcomes.count(outcome)} {outcome!r}" for outcome in ".fmW")
        print(
            f"{method}: {counts}; mean {np.mean(call_counts):.0f} calls, median {np.median(call_counts):.0f}; "
            f"{cpu_seconds[method] / len(results):.2f} s"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--methods", default="residuals,function", help="also differential_evolution, dual_annealing, nautilus"
    )
    parser.add_argument("--ablate", action="store_true")
    parser.add_argument("--every", type=int, default=1, help="run only every N-th family")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    selected = {name: FAMILIES[name] for name in (options.names or list(FAMILIES))[:: options.every]}
    print_results = print_ablations if options.ablate else print_benchmark
    print_results(selected, range(options.first_seed, options.first_seed + options.seeds), options.methods.split(","))
