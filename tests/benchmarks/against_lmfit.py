"""Time mb.fit against lmfit's emcee method on three NIST problems, from the call to 4,000 effective draws.

    python -m tests.benchmarks.against_lmfit DIRECTORY [--only Misra1a ...] [--seed 1]

DIRECTORY holds NIST's .dat files, and the priors are those of `tests.benchmarks.nist`. mcbayes gets no start. lmfit
starts its default 100 walkers at a least-squares fit from NIST's nearer start, and only the steps that it
requires are counted. Those are ten autocorrelation times of burn-in, and then enough for 4,000
effective draws at the rate measured on its whole chain. Both rates come from one estimator, in bulk and tails.
"""

import argparse
import time

import emcee
import lmfit
import numpy as np

from mcbayes.stats.arviz_adapter import compute_min_ess
from tests.benchmarks.nist import CURVES, classify_result, load_problem

TARGET_ESS = 4000
STEP_COUNT = 3000


def time_lmfit(problem, seed):
    """Return the CPU seconds and likelihood calls to the target, and the posterior means."""
    parameters = lmfit.Parameters()
    for name, (low, high) in problem.priors.items():
        parameters.add(name, problem.start[name], min=low, max=high)

    def compute_residuals(parameters):
        return (problem.y - problem.curve(problem.x, **parameters.valuesdict())) / problem.sigma

    best = lmfit.minimize(compute_residuals, parameters).params
    started_at = time.process_time()
    result = lmfit.minimize(
        compute_residuals, best, "emcee", steps=STEP_COUNT, is_weighted=True, seed=seed, progress=False
    )
    seconds = time.process_time() - started_at
    burn_in = int(10 * emcee.autocorr.integrated_time(result.chain[STEP_COUNT // 3 :], tol=0).max())
    retained_chain = result.chain[burn_in:].swapaxes(0, 1)
    required_steps = burn_in + retained_chain.shape[1] * TARGET_ESS / compute_min_ess(retained_chain).min()
    return (
        seconds * required_steps / STEP_COUNT,
        round(required_steps * len(retained_chain)),
        retained_chain.mean(axis=(0, 1)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory")
    parser.add_argument("--only", nargs="+", choices=CURVES, default=["Misra1a", "Chwirut2", "Rat42"], metavar="NAME")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    load_problem(options.data_directory, "DanWood").fit(ess=400, seed=0)  # excludes imports from the timings
    for name in options.only:
        problem = load_problem(options.data_directory, name)
        started_at = time.process_time()
        posterior = problem.fit(ess=TARGET_ESS, seed=options.seed)
        mcbayes_seconds = time.process_time() - started_at
        lmfit_seconds, calls, means = time_lmfit(problem, options.seed)
        max_mean_difference = np.max(np.abs(means - posterior.points.mean(axis=0)) / posterior.points.std(axis=0))
        print(
            f"{name:9} mcbayes {mcbayes_seconds:5.2f} s, {posterior.diagnostics.calls:,} calls; "
            f"lmfit {lmfit_seconds:5.1f} s, {calls:,} calls; {lmfit_seconds / mcbayes_seconds:.0f}x; "
            f"means differ by {max_mean_difference:.2f} sd; {classify_result(problem, posterior)[0]}",
            flush=True,
        )


if __name__ == "__main__":
    main()
