"""The error of a one-piece HPD region's ends, against arviz's: `python -m tests.benchmarks.regions`."""

import numpy as np
from arviz_stats.base import array_stats
from scipy import stats

import mcbayes as mb

TARGETS = {"normal": stats.norm(), "Student-t(3)": stats.t(3), "lognormal": stats.lognorm(1)}

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for name, target in TARGETS.items():
        sets = target.rvs((200, 4000), random_state=rng)
        for prob in (0.68, 0.95):
            (truth,) = mb.Marginal.from_distribution(target).hpd(prob).intervals
            regions = (mb.Marginal.from_draws(draws, bounds=target.support()).hpd(prob) for draws in sets)
            ends = [np.ravel(region.intervals)[[0, -1]] for region in regions], array_stats.hdi(sets, prob)
            ours, theirs = np.sqrt(np.mean((np.array(ends) - truth) ** 2, axis=(1, 2))) / (np.ptp(truth) / 2)
            print(f"| {name} | {prob:.0%} | {ours:.3f} | {theirs:.3f} |")
