"""Print a checksum of the seeded result of each method. A refactoring must leave the output unchanged.

python -m tests.benchmarks.seeded_results [NAME ...] > before.txt
"""

import hashlib
import sys
import warnings

import emcee
import numpy as np
from scipy import stats

import mcbayes as mb

TIME = np.linspace(0, 10, 30)
SIGNAL = 5 * np.exp(-TIME / 3) + np.random.default_rng(1).normal(0, 0.2, TIME.size)
DECAY_PRIORS = {"amplitude": (0, 100), "lifetime": stats.loguniform(0.1, 100)}


def compute_decay(time, amplitude, lifetime):
    return amplitude * np.exp(-time / lifetime)


def build_decay_model(log_prior=None):
    likelihood = mb.likelihoods.Normal(SIGNAL, mb.likelihoods.Curve(compute_decay, TIME), 0.2)
    return mb.Model(DECAY_PRIORS, likelihood, log_prior)


def build_multimodal_model():
    def compute_log_likelihood(x, phase):
        return np.logaddexp(-2 * (x + 4) ** 2, 1 - 2 * (x - 4) ** 2) + 20 * np.cos(phase)

    return mb.Model({"x": (-10, 10), "phase": mb.Parameter((0, 2 * np.pi), periodic=True)}, compute_log_likelihood)


def build_integer_model():
    def compute_log_likelihood(order, x):
        chi2 = (order - 3) ** 2 + (x - order) ** 2
        return -0.5 * chi2, chi2

    return mb.Model({"order": stats.randint(0, 8), "x": stats.norm(0, 5)}, compute_log_likelihood, blobs=["chi2"])


def build_funnel_model():
    latent = mb.Parameter(mb.Conditional(stats.norm, loc=0, scale="scale"), size=2)
    return mb.Model({"scale": stats.lognorm(1), "z": latent}, lambda scale, z: -0.5 * np.sum((z - [1, -1]) ** 2))


def build_ridge_model():
    return mb.Model({"x": (-20, 20), "y": (-5, 100)}, lambda x, y: -0.5 * (x**2 / 4 + (y - x**2) ** 2 / 0.1))


def build_conjugate_model():
    return mb.Model({"rate": stats.gamma(2)}, mb.likelihoods.Poisson([3, 5, 2], "rate"))


CASES = {
    "conjugate": (build_conjugate_model, {}),
    "quadrature": (build_decay_model, {"method": "quadrature"}),
    "curve": (build_decay_model, {}),
    "joint_prior": (lambda: build_decay_model(lambda amplitude, lifetime: -abs(amplitude - lifetime)), {}),
    "user_moves": (build_decay_model, {"moves": emcee.moves.DEMove(), "ess": 300}),
    "multimodal": (build_multimodal_model, {}),
    "integer": (build_integer_model, {}),
    "funnel": (build_funnel_model, {}),
    "ridge": (build_ridge_model, {}),
}


def print_checksums(names):
    for name in names:
        build_model, options = CASES[name]
        with warnings.catch_warnings(action="ignore", category=mb.ConvergenceWarning):
            posterior = mb.sample(build_model(), **{"ess": 1000, "seed": 1, "progress": False} | options)
        draws = np.array([posterior[variable] for variable in posterior.names], dtype=float)
        checksum = hashlib.sha256(draws.tobytes()).hexdigest()[:16]
        print(f"{name:12} {checksum} calls={posterior.diagnostics.calls} log_evidence={posterior.evidence.log!r}")


if __name__ == "__main__":
    print_checksums(sys.argv[1:] or CASES)
