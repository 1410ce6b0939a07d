"""Run each sampler to TARGET_ESS, and record its likelihood calls and CPU time."""

import time
from dataclasses import dataclass

import emcee
import numpy as np
from scipy import stats

import mcbayes as mb
from mcbayes.stats.arviz_adapter import compute_min_ess

TARGET_ESS = 4000


@dataclass
class SamplerResult:
    calls: float
    seconds: float
    draws: np.ndarray | None = None
    weights: np.ndarray | None = None
    ess: float = 0
    log_evidence: float | None = None
    finished: bool = True


class CountingDensity:
    def __init__(self, problem, timeout_seconds=None):
        self.problem, self.calls, self.started_at = problem, 0, time.process_time()
        self.timeout_seconds = timeout_seconds

    @property
    def seconds(self):
        return time.process_time() - self.started_at

    def log_likelihood(self, theta):
        self.calls += 1
        if self.timeout_seconds and self.seconds > self.timeout_seconds:
            raise TimeoutError
        return self.problem.log_likelihood(theta)

    def log_probability(self, theta):
        low, high = self.problem.bounds.T
        return self.log_likelihood(theta) if ((low < theta) & (theta < high)).all() else -np.inf


def run_mcbayes(problem, reference_draws, seed, timeout_seconds):
    """Run with the default options, with every call counted."""
    counter = CountingDensity(problem)
    model = mb.Model(problem.parameters, counter.log_likelihood)
    posterior = mb.sample(model, ess=TARGET_ESS, seed=seed, progress=False)
    converged = posterior.diagnostics.converged
    return SamplerResult(
        counter.calls, counter.seconds, posterior.points, None, TARGET_ESS, posterior.evidence.log, converged
    )


def run_ensemble(build_sampler, problem, reference_draws, seed, timeout_seconds):
    """Walkers start from exact posterior draws, so that neither a search nor a burn-in is counted.

    The chain grows until mcbayes' ESS estimator reaches TARGET_ESS, and the cost is scaled to exactly that value.
    After a quarter of `timeout_seconds`, the run is unfinished.
    """
    np.random.seed(seed)  # noqa: NPY002 - the only seed that these samplers have
    counter, dimension = CountingDensity(problem), reference_draws.shape[1]
    start = np.random.default_rng(seed).choice(reference_draws, max(32, 2 * dimension + 2), replace=False)
    sampler, step_count, seconds, ess = build_sampler(len(start), dimension, counter.log_probability), 0, 0.0, 0.0
    while ess < TARGET_ESS and seconds < timeout_seconds / 4:
        block_length, started_at = max(200 * 32 // len(start), step_count // 3), time.process_time()
        sampler.run_mcmc(start, block_length, progress=False)
        seconds, step_count, chain = (
            seconds + time.process_time() - started_at,
            step_count + block_length,
            sampler.get_chain(),
        )
        start, ess = chain[-1], compute_min_ess(chain[:: 1 + step_count * len(start) // 64_000].swapaxes(0, 1)).min()
    scale = TARGET_ESS / ess
    return SamplerResult(
        counter.calls * scale, seconds * scale, chain.reshape(-1, dimension), ess=ess, finished=ess >= TARGET_ESS
    )


def run_stretch(*arguments):
    return run_ensemble(emcee.EnsembleSampler, *arguments)


def run_differential_evolution(*arguments):
    return run_ensemble(lambda *setup: emcee.EnsembleSampler(*setup, moves=emcee.moves.DEMove()), *arguments)


def run_zeus(*arguments):
    import zeus

    return run_ensemble(lambda *setup: zeus.EnsembleSampler(*setup, verbose=False), *arguments)


def run_nautilus(problem, reference_draws, seed, timeout_seconds, **options):
    """Run until nautilus' own ESS estimate reaches TARGET_ESS, with every call counted."""
    import nautilus

    counter, (low, high) = CountingDensity(problem), problem.bounds.T
    sampler = nautilus.Sampler(
        lambda unit: low + (high - low) * unit, counter.log_likelihood, len(low), seed=seed, **options
    )
    if not sampler.run(n_eff=TARGET_ESS, timeout=timeout_seconds):
        return SamplerResult(counter.calls, counter.seconds, finished=False)
    draws, log_weights, _ = sampler.posterior()
    return SamplerResult(counter.calls, counter.seconds, draws, np.exp(log_weights), TARGET_ESS, sampler.log_z)


def run_dynesty(problem, reference_draws, seed, timeout_seconds):
    """Run dynamic nested sampling until its own ESS estimate reaches TARGET_ESS, with every call counted."""
    import dynesty

    counter, (low, high) = CountingDensity(problem, timeout_seconds), problem.bounds.T
    rng = np.random.default_rng(seed)
    try:
        sampler = dynesty.DynamicNestedSampler(
            counter.log_likelihood, lambda unit: low + (high - low) * unit, len(low), rstate=rng
        )
        sampler.run_nested(n_effective=TARGET_ESS, print_progress=False)
    except TimeoutError:
        return SamplerResult(counter.calls, counter.seconds, finished=False)
    results = sampler.results
    weights = results.importance_weights()
    return SamplerResult(counter.calls, counter.seconds, results.samples, weights, TARGET_ESS, results.logz[-1])


def run_pocomc(problem, reference_draws, seed, timeout_seconds):
    """Run until pocoMC's own ESS estimate reaches TARGET_ESS, with every call counted."""
    import pocomc

    counter = CountingDensity(problem, timeout_seconds)
    prior = pocomc.Prior([stats.uniform(low, high - low) for low, high in problem.bounds])
    sampler = pocomc.Sampler(prior, counter.log_likelihood, random_state=seed)
    try:
        sampler.run(n_total=TARGET_ESS, progress=False)
    except TimeoutError:
        return SamplerResult(counter.calls, counter.seconds, finished=False)
    draws, weights, *_ = sampler.posterior()
    return SamplerResult(counter.calls, counter.seconds, draws, weights, TARGET_ESS, sampler.evidence()[0])


SAMPLERS = {
    "mcbayes": run_mcbayes,
    "emcee": run_stretch,
    "emcee DE": run_differential_evolution,
    "zeus": run_zeus,
    "nautilus": run_nautilus,
    "nautilus 500": lambda *arguments: run_nautilus(*arguments, n_live=500),
    "dynesty": run_dynesty,
    "pocoMC": run_pocomc,
}
