"""method="surrogate" beside exact sampling and PyVBMC: python -m tests.benchmarks.surrogate [PART ...]"""

import sys
import time

import numpy as np

import mcbayes as mb
from mcbayes.prior_analysis.reference import get_reference

ESS, SEED_COUNT = 4000, 3
CAMB_EXACT_OPTIONS = {"ess": 400, "search": 0.25}  # already takes minutes
LEVELS = np.array([0.025, 0.16, 0.5, 0.84, 0.975])
TIMES = np.linspace(0, 40, 80)
BOUNDS = {"fast": (0, 1000), "tau_fast": (0.1, 4), "slow": (0, 1000), "tau_slow": (4, 40), "background": (0, 50)}
PLAUSIBLE_LEVELS = [0.16, 0.84]  # of the prior, as PyVBMC's documentation recommends


def predict_counts(fast, tau_fast, slow, tau_slow, background):
    return fast * np.exp(-TIMES / tau_fast) + slow * np.exp(-TIMES / tau_slow) + background


def build_lifetime_models():
    """Return two overlapping lifetimes, as a declared likelihood and as a plain function."""
    counts = np.random.default_rng(2).poisson(predict_counts(300, 2, 80, 6, 4))
    likelihood = mb.likelihoods.Poisson(counts, rate=predict_counts)
    plain = mb.Model(BOUNDS, lambda theta: likelihood(**dict(zip(BOUNDS, theta, strict=True))))
    return mb.Model(BOUNDS, likelihood), plain


def fit_mcbayes(model, seed, method="surrogate", ess=ESS, **options):
    """Return the draws, the log evidence, the call count and whether the fit claims convergence."""
    posterior = mb.sample(model, method=method, ess=ess, seed=seed, progress=False, **options)
    return posterior.points, posterior.evidence.log, posterior.diagnostics.calls, posterior.diagnostics.converged


def fit_pyvbmc(model, seed):
    """As `fit_mcbayes`, with PyVBMC's default options, from the center of the prior."""
    from pyvbmc import VBMC

    def compute_log_density(theta):
        point = np.reshape(theta, (1, -1))
        return float(model.evaluate_prior(point)[0] + model.evaluate_likelihood(point)[0, 0])

    bounds = np.array([variable.bounds for variable in model.free], float).T
    prior_points = get_reference(model, None).draw_points(np.random.default_rng(0), ESS)
    center, *plausible_bounds = np.quantile(prior_points, [0.5, *PLAUSIBLE_LEVELS], axis=0)
    solver = VBMC(compute_log_density, center, *bounds, *plausible_bounds, {"display": "off"}, seed=seed)
    posterior, results = solver.optimize()
    return posterior.sample(ESS)[0], results["elbo"], results["func_count"], results["success_flag"]


def compare_fits(exact_model, exact_options, fits):
    """Print a row for each of `fits`, which maps a name to a function, a model and a number of seeds.

    "max z" is the largest difference from the exact run in five quantiles of each parameter, in Monte Carlo errors.
    """
    exact_points, exact_log_evidence, exact_call_count, is_converged = fit_mcbayes(
        exact_model, 0, "ensemble", **exact_options
    )
    assert is_converged
    quantiles = np.quantile(exact_points, LEVELS, axis=0)
    print(f"exact: {exact_call_count} calls\nfit        calls  CPU seconds  max z  log Z error  converged", flush=True)
    for name, (fit_model, model, seed_count) in fits.items():
        for seed in range(seed_count):
            started_at = time.process_time()
            points, log_evidence, call_count, is_converged = fit_model(model, seed)
            fractions = (points[:, None] <= quantiles).mean(axis=0).T
            z_scores = (fractions - LEVELS) / np.sqrt(LEVELS * (1 - LEVELS) * (1 / ESS + 1 / exact_options["ess"]))
            print(
                f"{name:9} {call_count:6} {time.process_time() - started_at:12.0f} {np.abs(z_scores).max():6.1f} "
                f"{log_evidence - exact_log_evidence:12.3f}  {is_converged}",
                flush=True,
            )


def compare_lifetimes():
    declared, plain = build_lifetime_models()
    fits = {
        "declared": (fit_mcbayes, declared, SEED_COUNT),
        "plain": (fit_mcbayes, plain, SEED_COUNT),
        "PyVBMC": (fit_pyvbmc, plain, 1),
    }
    compare_fits(declared, {"ess": ESS}, fits)


def compare_camb():
    from examples.matter_power import build_model

    model = build_model()
    compare_fits(
        model, CAMB_EXACT_OPTIONS, {"declared": (fit_mcbayes, model, SEED_COUNT), "PyVBMC": (fit_pyvbmc, model, 1)}
    )


if __name__ == "__main__":
    parts = {"lifetimes": compare_lifetimes, "camb": compare_camb}
    for part in sys.argv[1:] or parts:
        parts[part]()
