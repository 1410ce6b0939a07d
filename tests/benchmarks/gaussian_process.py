"""Count the likelihood calls for a transit with correlated noise, declared and hand-written.

    python -m tests.benchmarks.gaussian_process [--seeds 1 2 3]

The model has 8 parameters and 200 data: a trapezoid, a Matérn process and jitter. Each seed simulates other data.
"""

import argparse

import numpy as np
from scipy import stats

import mcbayes as mb

TRUTH = {"epoch": 0.01, "depth": 0.01, "duration": 0.12, "ingress": 0.15, "baseline": 1.0}
TRUTH |= {"amplitude": 1e-3, "length": 0.04, "jitter": 4e-4}
PRIORS = {"epoch": (-0.1, 0.1), "depth": (0, 0.05), "duration": (0.02, 0.3), "ingress": (0.01, 0.5)}
PRIORS |= {"baseline": (0.98, 1.02), "amplitude": stats.loguniform(1e-5, 1e-2), "length": stats.loguniform(0.003, 1)}
PRIORS |= {"jitter": (0, 0.003)}


def compute_transit(t, epoch, depth, duration, ingress, baseline):
    return baseline - depth * np.clip((duration / 2 - np.abs(t - epoch)) / (ingress * duration), 0, 1)


def simulate_likelihood(seed):
    rng = np.random.default_rng(seed)
    t, kernel = np.sort(rng.uniform(-0.25, 0.25, 200)), mb.kernels.Matern("amplitude", "length")
    likelihood = mb.likelihoods.GaussianProcess(t, np.ones(200), compute_transit, kernel, 5e-4, scatter="jitter")
    return likelihood.with_data(likelihood.simulate({name: np.array([value]) for name, value in TRUTH.items()}, rng)[0])


def hide_structure(likelihood):
    """Return the same log-likelihood as a plain vectorized function."""
    return lambda theta: likelihood.evaluate(dict(zip(PRIORS, theta.T, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    for seed in parser.parse_args().seeds:
        likelihood = simulate_likelihood(seed)
        models = {
            "declared": mb.Model(PRIORS, likelihood),
            "hand-written": mb.Model(PRIORS, hide_structure(likelihood), vectorized=True),
        }
        for label, model in models.items():
            posterior = mb.sample(model, seed=seed, progress=False)
            print(f"seed {seed}, {label}: {posterior.diagnostics.calls:,} calls, log Z {posterior.evidence.log:.2f}")


if __name__ == "__main__":
    main()
