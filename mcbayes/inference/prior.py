"""The integral of a prior, and draws from it. Neither calls the likelihood."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mcbayes.exceptions import DivergentIntegralError, RunStoppedError
from mcbayes.execution.run_context import SEED_BIT_COUNT, RunContext
from mcbayes.inference.common.protocols import MethodResult, PriorIntegrator, Problem
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.prior_analysis.chunking import evaluate_in_chunks
from mcbayes.prior_analysis.importance_sampling import draw_weighted_points
from mcbayes.prior_analysis.reference import PriorReference
from mcbayes.stats.diagnostics import Evidence

# These constants are heuristics, unless an origin is given. Errors are standard errors of a log integral.
TARGET_ERROR = 0.004  # below the error of the sampler's own integral at the default ess
MAX_ERROR = 0.012
RELAXED_ERROR = 0.7 * MAX_ERROR  # accepted after RELAXED_DRAW_COUNT draws
MAX_PROJECTED_ERROR = 2 * MAX_ERROR  # at MAX_DRAW_COUNT draws; beyond it, importance sampling is abandoned
ROUNDING_ERROR = 1e-12  # a smaller error means that all weights are equal
MIN_BATCH_SIZE = 5000
MAX_BATCH_SIZE = 50_000
MIN_DRAW_COUNT = 1000  # fewer can miss a rare large weight, and so understate the error
RELAXED_DRAW_COUNT = 20 * MIN_BATCH_SIZE
MAX_DRAW_COUNT = 1_000_000
UNSEEN_WEIGHT_COUNT = 3  # the rule of three: a 95% bound on the expected count of an event that was not observed
GRACE_SECONDS = 0.5  # for the first batch, so that a run that used all its time can still have an evidence
MAX_REJECTION_RATIO = 100  # candidates per requested draw, beyond BASE_CANDIDATE_COUNT
BASE_CANDIDATE_COUNT = 40 * MIN_BATCH_SIZE
INTEGRAL_MCMC_ESS = 6000
MIN_DRAW_MCMC_ESS = 4000
MAX_MCMC_CALLS = 500_000
MAX_QUADRATURE_ERROR = 0.01
VALIDITY_DRAW_COUNT = 10_000  # finds invalid arguments of a Conditional in 0.05% of the prior with probability 0.99

STOPPED_REASON = "The run was stopped before the integral of log_prior was known. Increase max_seconds."


def estimate_prior_integral(
    model: Model,
    seed: int,
    start: Mapping[str, Any] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
    integrator: PriorIntegrator | None = None,
) -> Evidence | str:
    """Integrate `model.evaluate_prior`: exactly if possible, else by `integrator`, importance sampling or MCMC.

    Args:
        model: The model.
        seed: Fixes the Monte Carlo estimates.
        start: The user's hint of where the prior has mass.
        should_stop: Once it is true, the draws made so far are used. The first batch gets `GRACE_SECONDS`.
        integrator: A deterministic method to use where it applies.

    Returns:
        The log integral with its standard error, or the reason that there is none.
    """
    problem = Problem(model, start)
    try:
        if problem.reference.improper_names:
            return problem.reference.improper_message
        if integrator is None:
            return _integrate_stochastically(problem, seed, should_stop)
        return _integrate_deterministically(problem, integrator, should_stop)
    except RunStoppedError:
        return STOPPED_REASON


def draw_prior_samples(model: Model, count: int, rng: np.random.Generator) -> Array:
    """Return draws from the whole prior, `log_prior` included: shape (count, d).

    Raises:
        ValueError: The prior is improper, or could not be sampled.
    """
    problem = Problem(model)
    reference = problem.reference.remove_substitutes()
    if reference.improper_names:
        raise ValueError(f"There are no prior draws. {reference.improper_message}")
    if model.log_prior is None and not np.isnan(points := reference.draw_points(rng, count)).any():
        return points
    if _integrate_by_importance_sampling(model, reference, rng) is not None:
        accepted = _draw_by_rejection(model, reference, count, rng)
        if accepted is not None:
            return accepted
    sampled = _sample_prior(problem, rng, max(2 * count, MIN_DRAW_MCMC_ESS))
    if isinstance(sampled, str):
        raise ValueError(f"There are no prior draws. {sampled}")
    draws = sampled.points.reshape(-1, len(model.free))
    return rng.choice(draws, count, replace=len(draws) < count)


def _integrate_deterministically(
    problem: Problem, integrator: PriorIntegrator, should_stop: Callable[[], bool]
) -> Evidence | str:
    model, reference = problem.model, problem.reference
    if model.log_prior is None and not model.declared.log_mass.error:
        draws = reference.remove_substitutes().draw_points(np.random.default_rng(0), VALIDITY_DRAW_COUNT)
        if not np.isnan(draws).any():
            return Evidence(*model.declared.log_mass)
    if reference.prior_distribution is not None:  # a diffuse prior has mass beyond the range of floating point
        return _integrate_stochastically(problem, 0, should_stop)
    try:
        integral = integrator.integrate_prior(problem, should_stop)
        if integral.error < MAX_QUADRATURE_ERROR:
            return integral
    except DivergentIntegralError, RunStoppedError:
        if should_stop():
            return STOPPED_REASON
    return "The integral of log_prior did not converge: it may be improper."


def _integrate_stochastically(problem: Problem, seed: int, should_stop: Callable[[], bool]) -> Evidence | str:
    model = problem.model
    if model.log_prior is None and not model.declared.conditional_factors:
        return Evidence(*model.declared.log_mass)
    rng = np.random.default_rng([seed, 1])
    integral: Evidence | str | None
    integral = _integrate_by_importance_sampling(model, problem.reference.remove_substitutes(), rng, should_stop)
    if integral is None:
        sampled = STOPPED_REASON if should_stop() else _sample_prior(problem, rng, INTEGRAL_MCMC_ESS, should_stop)
        integral = sampled if isinstance(sampled, str) else sampled.log_integral
    if isinstance(integral, str):
        return integral
    return Evidence(integral.log, math.hypot(integral.error, model.declared.log_mass.error))


def _integrate_by_importance_sampling(
    model: Model, reference: PriorReference, rng: np.random.Generator, should_stop: Callable[[], bool] = lambda: False
) -> Evidence | None:
    """Return the mean importance weight, or None if its error stays above `MAX_ERROR`."""
    log_weights = np.empty(0)
    grace_deadline = time.monotonic() + GRACE_SECONDS

    def should_stop_batch() -> bool:
        return (len(log_weights) > 0 or time.monotonic() > grace_deadline) and should_stop()

    def evaluate_prior(points: Array) -> Array:
        return evaluate_in_chunks(model.evaluate_prior, points, should_stop_batch)

    while len(log_weights) < MAX_DRAW_COUNT:
        batch_size = min(max(MIN_BATCH_SIZE, len(log_weights) // 2), MAX_BATCH_SIZE)
        batch = draw_weighted_points(evaluate_prior, reference, batch_size, rng)
        log_weights = np.r_[log_weights, batch.log_weights]
        if log_weights.max() == -np.inf:
            return None
        integral = _average_weights(log_weights)
        projected_error = integral.error * np.sqrt(len(log_weights) / MAX_DRAW_COUNT)
        is_decided = integral.error < RELAXED_ERROR or projected_error > MAX_PROJECTED_ERROR
        if integral.error < TARGET_ERROR or should_stop() or (len(log_weights) > RELAXED_DRAW_COUNT and is_decided):
            break
    return None if integral.error > MAX_ERROR or len(log_weights) < MIN_DRAW_COUNT else integral


def _average_weights(log_weights: Array) -> Evidence:
    """Return the log of the mean weight, with an error that allows for large weights that were not drawn."""
    draw_count = len(log_weights)
    weights = np.exp(log_weights - log_weights.max())
    standard_error = weights.std() / np.sqrt(draw_count)
    unseen_error = UNSEEN_WEIGHT_COUNT * (1 - weights.mean()) / draw_count
    error = float(np.hypot(standard_error, unseen_error) / weights.mean())
    return Evidence(float(log_weights.max() + np.log(weights.mean())), error if error > ROUNDING_ERROR else 0.0)


def _draw_by_rejection(model: Model, reference: PriorReference, count: int, rng: np.random.Generator) -> Array | None:
    """Return `count` draws, with the largest weight seen as the bound; or None if too few are accepted."""
    points, log_weights = draw_weighted_points(model.evaluate_prior, reference, max(count, MIN_BATCH_SIZE), rng)
    while len(points) < MAX_REJECTION_RATIO * count + BASE_CANDIDATE_COUNT:
        accepted = points[log_weights - log_weights.max() > -rng.exponential(size=len(points))]
        if len(accepted) >= count:
            return accepted[:count]
        new_points, new_log_weights = draw_weighted_points(model.evaluate_prior, reference, len(points), rng)
        points, log_weights = np.vstack([points, new_points]), np.r_[log_weights, new_log_weights]
    return None


def _sample_prior(
    problem: Problem, rng: np.random.Generator, ess: int, should_stop: Callable[[], bool] = lambda: False
) -> MethodResult | str:
    """Run MCMC with a likelihood of 1, so that `log_integral` is the prior's. Return the result or why it failed."""
    from mcbayes.inference.mcmc.sampler import EnsembleMethod  # imports emcee, which other methods do not need

    model = problem.model

    def compute_zeros(points: Array, /) -> Array:
        if should_stop():
            raise RunStoppedError
        return np.zeros((len(points), 1 + len(model.blobs)))

    names = [f"x{index}" for index in range(len(model.free))]
    blobs = [f"blob{index}" for index in range(len(model.blobs))]
    unit_model = Model(names, compute_zeros, blobs=blobs, vectorized=True, by_name=False)
    seed = int(rng.integers(2**SEED_BIT_COUNT))
    try:
        with RunContext(unit_model, seed=seed, max_calls=MAX_MCMC_CALLS) as context:
            result = EnsembleMethod(ess=ess).run_inference(problem, context)
        if result.diagnostics.converged:
            return result
        cause = context.stop_reason or "its chains did not converge"
    except (RunStoppedError, ValueError) as error:  # such as an improper density; the finished fit must survive
        cause = str(error).rstrip(".")
    if should_stop():
        return STOPPED_REASON
    return (
        f"The integral of log_prior did not converge ({cause}), so the prior may be improper. Declare it through "
        "bounds, distributions and Conditional, which need no integral."
    )
