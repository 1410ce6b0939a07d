"""One method's run: restore its result from the checkpoint, or infer, assemble, check and store it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mcbayes.api import result_checks
from mcbayes.api.assembly import add_prior_misfit, assemble_posterior, extract_method_result
from mcbayes.api.methods import MethodOptions
from mcbayes.api.warm_start import drop_excluded_hint
from mcbayes.execution.record import FINISHED_OUTCOME
from mcbayes.execution.run_context import RunContext
from mcbayes.inference.common.protocols import InferenceMethod, MethodResult, PriorIntegrator, Problem
from mcbayes.inference.gradient.verification import verify_gradient
from mcbayes.inference.prior import estimate_prior_integral
from mcbayes.model.gradients import UserGradient
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import enable_cancellation
from mcbayes.results.checkpoint_result import decode_result, encode_result
from mcbayes.results.model_matching import get_likelihood_values
from mcbayes.results.posterior import Posterior
from mcbayes.stats.diagnostics import Evidence


def run_method(
    name: str,
    options: MethodOptions,
    model: Model,
    start: Mapping[str, Any] | None,
    context: RunContext,
    prior_points: Array | None,
) -> Posterior:
    """Return the posterior of `model`, and keep it in the checkpoint if there is one.

    Args:
        name: A key of `METHOD_REGISTRY`.
        options: The method's options.
        model: The model.
        start: The user's hint of where the posterior lies.
        context: The run.
        prior_points: Points that cover the prior, shape (n, d), for the checks of the user's functions. None skips
            those checks.

    Raises:
        RunStoppedError: The budget ended before there was any result.
        ValueError: A check failed. If the draws were finished, they are in the exception's `posterior` attribute.
    """
    if (restored := _restore_posterior(model, options.ess, context)) is not None:
        return restored
    checkpoint = context.checkpoint
    if options.warm_start and start:
        start = drop_excluded_hint(start, model, context)
    problem = Problem(model, start, checkpoint.record.log_prior_offset if checkpoint else 0.0)
    method = options.create_method(name)
    if _should_verify_gradient(name, model) and not context.call_count:  # a resumed run has passed the check
        verify_gradient(problem, context.evaluator)
    result = _remove_prior_offset(method.run_inference(problem, context), problem.log_prior_offset)
    result = _add_prior_integral(result, method, problem, context)
    posterior = assemble_posterior(model, result, method=name, seed=context.seed, workers=context.workers)
    posterior = add_prior_misfit(model, posterior)
    if result.error is not None:
        result_checks.raise_with_posterior(result.error, posterior)
    if prior_points is not None:
        posterior = result_checks.check_function_values(model, posterior, prior_points, context)
    posterior = result_checks.add_goodness_of_fit(model, posterior, result.map_point, context)
    call_count = posterior.diagnostics.calls + context.budget.auxiliary_call_count
    posterior = result_checks.update_diagnostics(posterior, calls=call_count)
    if checkpoint:
        if posterior.diagnostics.converged and posterior.diagnostics.surrogate is None:  # else the values are emulated
            rows = result_checks.select_checked_rows(posterior)
            checkpoint.store_posterior_samples(posterior.select_points(rows), get_likelihood_values(posterior)[rows])
        context.store_result(encode_result(posterior))
    return posterior


def _should_verify_gradient(method_name: str, model: Model) -> bool:
    """Return whether the gradient is used or is hand-written. An unused JAX gradient is not worth its compilation."""
    is_handwritten = isinstance(model.evaluate_likelihood.gradient, UserGradient)
    return (method_name == "gradient" and model.has_gradient) or (is_handwritten and method_name != "exact")


def _restore_posterior(model: Model, ess: float, context: RunContext) -> Posterior | None:
    """Return the checkpoint's result if it converged and reached `ess`, assembled with `model`."""
    record = context.checkpoint.record if context.checkpoint else None
    if record is None or record.result is None or record.outcome != FINISHED_OUTCOME:
        return None
    stored = decode_result(record.result)
    if not stored.diagnostics.converged or not stored.diagnostics.ess >= ess:
        return None
    if stored.method == "exact" and stored.closed_form is None:  # a custom conjugate family is not stored
        return None
    context.budget.call_count = stored.diagnostics.calls
    result = extract_method_result(stored)
    return assemble_posterior(model, result, method=stored.method, seed=stored.seed, workers=context.workers)


def _remove_prior_offset(result: MethodResult, offset: float) -> MethodResult:
    integral = result.log_integral
    if isinstance(integral, Evidence):
        integral = replace(integral, log=integral.log - offset)
    return replace(result, log_prior=result.log_prior - offset, log_integral=integral)


def _add_prior_integral(
    result: MethodResult, method: InferenceMethod, problem: Problem, context: RunContext
) -> MethodResult:
    if result.prior_integral is not None or isinstance(result.log_integral, str):
        return result
    integrator = method if isinstance(method, PriorIntegrator) else None
    with enable_cancellation(context.poll_grace_period):
        integral = estimate_prior_integral(problem.model, context.seed, problem.start, context.should_stop, integrator)
    return replace(result, prior_integral=integral)
