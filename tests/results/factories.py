"""Posteriors with chosen draws, so that tests of results do not depend on a sampler."""

from dataclasses import replace

import numpy as np
from scipy import stats

import mcbayes as mb
from mcbayes.stats.diagnostics import Diagnostics, Evidence
from tests.api import posteriors

UNBOUNDED = (-np.inf, np.inf)


def evaluate_flat_likelihood(theta):
    return np.zeros(len(theta))


def build_posterior(draws, declared=None, *, chains=4, model=None, derived=None, evidence=Evidence(-12.3456, 0.021)):  # noqa: B008
    """Return a converged result with these draws by name. `declared` gives priors, and any fixed parameters."""
    parameters = dict.fromkeys(draws, UNBOUNDED) | (declared or {})
    model = model or mb.Model(parameters, evaluate_flat_likelihood, vectorized=True, derived=derived)
    points = np.column_stack([draws[variable.name] for variable in model.free]).astype(float)
    prior, values = model.evaluate_prior(points), model.evaluate_likelihood(points)
    return posteriors.build_posterior(
        model,
        points.reshape(chains, -1, points.shape[1]),
        prior.reshape(chains, -1),
        values.reshape(chains, -1, values.shape[1]),
        method="ensemble",
        diagnostics=Diagnostics(len(points), 1.001, 2 * len(points)),
        evidence=evidence,
        seed=2**100 + 1,
        maximum=points[np.argmax(prior + values[:, 0])],
    )


def mark_unconverged(posterior, problem="There are too few effective draws. Raise the budget."):
    return replace(posterior, diagnostics=replace(posterior.diagnostics, problems=(problem,)))


def build_edge_case_posterior(size=4000):
    """Return twelve quantities that are hard to name, round or plot, and a fixed one."""
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(9, size))
    draws = {
        "m_Z": 91.1876 + 0.0021 * normal[0],
        "a/b": 3e-9 + 1e-10 * (0.8 * normal[0] + 0.6 * normal[1]),
        "draw": 6.23e7 + 2e5 * normal[2],
        "Ω_m": rng.gamma(3, 0.1, size),
        "signal": rng.exponential(size=size),
        "phase": (0.1 + 0.3 * normal[3]) % (2 * np.pi),
        "count": rng.poisson(3, size),
        "twin": rng.choice([-5, 5], size) + normal[4],
        "g": 1.00115965218 + 1e-11 * normal[5],
        "50% <b>&$_": normal[6] + 0.5 * normal[4] ** 2,
        "lambda": rng.beta(0.5, 0.5, size),
    }
    declared = {
        "m_Z": mb.Parameter((80, 100), label="$m_Z$", unit="GeV"),
        "signal": mb.Parameter((0, 100), label="signal strength", unit="km s$^{-1}$"),
        "phase": mb.Parameter((0, 2 * np.pi), periodic=True, unit="rad"),
        "count": stats.poisson(3),
        "lambda": (0, 1),
        "c": 299792458.0,
    }
    return build_posterior(draws, declared, derived={"doubled": lambda signal: 2 * np.log(signal)})
