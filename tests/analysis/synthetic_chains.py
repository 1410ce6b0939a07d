"""Posteriors built from autocorrelated draws of a chosen distribution."""

import numpy as np
from scipy import signal, special

import mcbayes as mb
from mcbayes.api.assembly import UNIT_INTEGRAL, assemble_posterior
from mcbayes.inference.common.protocols import MethodResult
from mcbayes.stats.diagnostics import Diagnostics, Evidence


def simulate_normal_chains(seed, columns=1, ess=4000, correlation=0.6, chains=16):
    """Stationary first-order autoregressive chains, (chain, draw, columns), whose mean has ESS `ess`."""
    length = round(ess * (1 + correlation) / (1 - correlation) / chains)
    noise = np.random.default_rng(seed).standard_normal((chains, length, columns))
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=1)


def build_posterior(points, parameters=None, evidence="none was found", problems=()):
    parameters = parameters or dict.fromkeys("xyz"[: points.shape[2]], (-np.inf, np.inf))
    result = MethodResult(
        points=points,
        log_prior=np.zeros(points.shape[:2]),
        log_likelihood=np.zeros(points.shape[:2]),
        blobs=np.zeros((*points.shape[:2], 0)),
        diagnostics=Diagnostics(ess=4000, rhat=1.0, calls=0, problems=problems),
        map_point=points[0, 0],
        log_integral=evidence if isinstance(evidence, str) else Evidence(*evidence),
        prior_integral=UNIT_INTEGRAL,
    )
    return assemble_posterior(mb.Model(parameters, lambda theta: 0.0), result, method="ensemble", seed=0)


def simulate_posterior(distribution, seed, **options):
    return build_posterior(distribution.ppf(special.ndtr(simulate_normal_chains(seed, **options))), {"x": distribution})
