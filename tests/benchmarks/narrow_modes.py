"""The rate at which a narrow mode on top of a broad one is found, by dimension and ratio of widths.

    python -m tests.benchmarks.narrow_modes [--seeds N] [--skewed] [DIMENSION:RATIO ...]

Each mode holds half of the mass. The narrow one is centered on a random draw from the broad one, which is normal, or
with --skewed is a gamma distribution of shape 20 in each parameter. "f" is a miss that was flagged, "W" a silent one.
"""

import argparse
import warnings

import numpy as np
from scipy.special import gammaln

import mcbayes as mb

SHAPE = 20
DEFAULT_CASES = [f"{dimension}:{ratio}" for dimension in (2, 4, 8) for ratio in (10, 30, 100)]


def sample_narrow_mode(dimension, width_ratio, seed, is_skewed=False):
    """Return the posterior, and the mask of its draws that the narrow mode explains better than the broad one."""
    rng, width = np.random.default_rng(seed), np.sqrt(SHAPE)
    center = rng.gamma(SHAPE, size=dimension) if is_skewed else rng.normal(SHAPE, width, dimension)

    def compute_normal(theta, mean, sd):
        return np.sum(-0.5 * ((theta - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi)), axis=-1)

    def compute_terms(theta):
        if is_skewed:
            broad = np.sum((SHAPE - 1) * np.log(theta) - theta - gammaln(SHAPE), axis=-1)
        else:
            broad = compute_normal(theta, SHAPE, width)
        return broad, compute_normal(theta, center, width / width_ratio)

    priors = {f"x{index}": (0, 100) for index in range(dimension)}
    posterior = mb.sample(
        mb.Model(priors, lambda theta: np.logaddexp(*compute_terms(theta))), seed=seed, progress=False
    )
    return posterior, np.less(*compute_terms(posterior.points))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="DIMENSION:RATIO")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--skewed", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", mb.ConvergenceWarning)
    for case in options.cases or DEFAULT_CASES:
        outcomes = ""
        for seed in range(options.seeds):
            posterior, is_narrow = sample_narrow_mode(*map(int, case.split(":")), seed, options.skewed)
            outcomes += "." if abs(is_narrow.mean() - 0.5) < 0.1 else "fW"[posterior.diagnostics.converged]
        print(f"{case:7} {outcomes} {outcomes.count('.') / len(outcomes):.0%}", flush=True)
