"""`sample`: validate the options, choose a method, run it, and warn if it did not converge."""

import contextlib
import math
import os
import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mcbayes.api import model_checks
from mcbayes.api.methods import MethodOptions
from mcbayes.api.result_checks import warn_about_result
from mcbayes.api.runner import run_method
from mcbayes.api.warm_start import convert_posterior_start
from mcbayes.exceptions import NotConjugateError, NotHierarchicalError, NotLatentError, RunStoppedError
from mcbayes.execution.budget import INTERRUPTED_REASON
from mcbayes.execution.pools import select_pool_adapter
from mcbayes.execution.progress import RunForecast
from mcbayes.execution.run_context import RunContext
from mcbayes.inference.blocked.applicability import prefers_blocked_updates
from mcbayes.model.model import Model
from mcbayes.model.term import Term
from mcbayes.numerics.cancellation import enable_cancellation
from mcbayes.results.checkpoint_result import decode_result
from mcbayes.results.model_matching import find_prior_difference
from mcbayes.results.posterior import Posterior
from mcbayes.validation.arguments import validate_integer, validate_number

ESS_RANGE = (10, 10**7)  # more draws would exhaust memory
WARM_UP_CALL_COUNT, CALLS_PER_ESS = 3000, 2  # of the ensemble method, on the easier benchmarks
SEARCH_RANGE = (0.01, 10**4)
LATENT_DIMENSIONS = range(31, 201)  # heuristic: the ensemble method handles fewer; a step takes d^3 operations
MAX_ENSEMBLE_DIMENSION = 20  # heuristic: up to here the ensemble method usually needs fewer calls than the gradient one


def sample(
    model: Model,
    *,
    method: str = "auto",
    ess: float = 4000,
    seed: int | None = None,
    start: Mapping[str, Any] | Posterior | None = None,
    moves: Any = None,
    search: float = 1,
    workers: Any = 1,
    checkpoint: str | os.PathLike[str] | None = None,
    max_calls: int | None = None,
    max_seconds: float | None = None,
    progress: bool = True,
) -> Posterior:
    """Draw from the posterior of a model.

    If a budget ends first, or on Ctrl-C without a checkpoint, the partial result is returned, marked as unconverged.

    Args:
        model: The prior and the likelihood.
        method: "exact" for a conjugate model, "ensemble" (MCMC) for any, "gradient" (Hamiltonian MCMC) for one with a
            gradient, "blocked" (MCMC by groups) for a hierarchical one, "latent" for basis coefficients with scale
            hyperparameters, or "quadrature" for up to three parameters. Unless `moves` are given, "auto" is the first
            that applies of exact, blocked, gradient (for over 20 real parameters), latent (31 to 200) and ensemble.
            "surrogate" samples a validated emulator of a slow likelihood, and is never chosen automatically.
        ess: The target effective sample size of every parameter, in bulk and tails; from 10 to 10 million.
        seed: Makes the result reproducible. Without one, a seed is drawn and stored in the result.
        start: A hint of where the posterior lies: values by name, or an earlier result, whose modes and draws
            are reused. After a small change of the model, its search for modes is reused too.
        moves: emcee moves to use in place of the adapted kernels.
        search: Multiplies the effort of the search for modes.
        workers: A number of processes, or any pool, executor or Dask client. The draws do not depend on it.
        checkpoint: A file in which the run is saved periodically. The same call resumes it; a larger `ess` extends it.
        max_calls: The limit on likelihood calls, counting those already in the checkpoint.
        max_seconds: The time after which this call stops evaluating.
        progress: Whether to show the phase and the ESS on stderr.

    Returns:
        The draws, with their convergence diagnostics and the marginal likelihood (evidence).

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: An argument or the model is invalid, the posterior is improper, `checkpoint` belongs to another
            fit, or a budget ended before there was any result. If a check fails after the draws were made, the
            exception's `posterior` attribute holds them.

    Warns:
        ConvergenceWarning: The result should not be trusted: the run is too short, or a function's values show a
            mistake such as a wrong sign.
        UserWarning: A derived quantity is NaN at some draws, because it raised or left its bounds; or a
            data set is empty.
    """
    started_at = time.monotonic()
    validate_types(model, checkpoint, progress, workers)
    options = MethodOptions(
        validate_number("ess", ess, *ESS_RANGE),
        validate_number("search", search, *SEARCH_RANGE),
        moves,
        is_automatic=method == "auto",
    )
    options.validate_method(method)
    if isinstance(start, Posterior):
        start, warm_start = convert_posterior_start(start, model)
        options = replace(options, warm_start=warm_start)
    if start is not None:
        model.parse_start(start)
    if seed is not None:
        seed = validate_integer("seed", seed, 0)
    if max_calls is not None:
        max_calls = None if max_calls == math.inf else validate_integer("max_calls", max_calls, 1)
    if max_seconds is not None:
        max_seconds = validate_number("max_seconds", max_seconds, 0)
    model_checks.require_parameters(model)
    model_checks.check_misspelled_parameters(model)
    if isinstance(model.likelihood, Term):
        for message in model.likelihood.describe_empty_data():
            warnings.warn(message, UserWarning, stacklevel=2)

    method, posterior = _select_method(method, options, model, seed, workers)
    if posterior is None or checkpoint is not None:
        typical_call_count = WARM_UP_CALL_COUNT + CALLS_PER_ESS * options.ess
        forecast = RunForecast(typical_call_count, max_calls or math.inf, max_seconds or math.inf)
        context = RunContext(
            model,
            seed=seed,
            workers=workers,
            checkpoint=checkpoint,
            max_calls=max_calls,
            max_seconds=max_seconds,
            progress=progress,
            settings=options.format_settings(method),
            start=start,
            started_at=started_at,
            find_result_difference=lambda stored: find_prior_difference(decode_result(stored), model),
            forecast=forecast if method == "ensemble" else None,
        )
        posterior = _run_in_context(method, options, model, start, context)
    warn_about_result(posterior)
    return posterior


def validate_types(model: Any, checkpoint: Any, progress: Any, workers: Any) -> None:
    """Raise TypeError if one of these arguments of `sample` has the wrong type."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, not {type(model).__name__}. Use Model(parameters, log_likelihood).")
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise TypeError(f"checkpoint must be a path, such as 'fit.ckpt', not {checkpoint!r}.")
    if progress not in (True, False):
        raise TypeError(f"progress must be True or False, not {progress!r}.")
    select_pool_adapter(workers)


def _select_method(
    name: str, options: MethodOptions, model: Model, seed: int | None, workers: Any
) -> tuple[str, Posterior | None]:
    """Resolve "auto". The test for conjugacy is the exact method itself, so its result is also returned."""
    if name == "exact" or (name == "auto" and options.moves is None):
        try:
            return "exact", run_method(
                "exact", options, model, None, RunContext(model, seed=seed, workers=workers), None
            )
        except NotConjugateError:
            if name == "exact":
                raise
    if name == "auto" and options.moves is None and _should_use_gradient(model):
        return "gradient", None
    return ("ensemble" if name == "auto" else name), None


def _should_use_gradient(model: Model) -> bool:
    return model.has_gradient and len(model.free) > MAX_ENSEMBLE_DIMENSION and not model.declared.is_integer.any()


def _should_try_blocked_updates(options: MethodOptions, model: Model) -> bool:
    """`moves` and `search` ask for the general sampler. Only likelihood calls can show whether the updates apply."""
    return options.is_automatic and options.moves is None and options.search == 1 and prefers_blocked_updates(model)


def _should_try_latent_method(options: MethodOptions, model: Model) -> bool:
    """Only likelihood calls can show whether it applies. It would not use the modes of an earlier result."""
    has_known_modes = options.warm_start is not None and len(options.warm_start.modes) > 0
    return (
        options.is_automatic and options.moves is None and not has_known_modes and len(model.free) in LATENT_DIMENSIONS
    )


def _run_in_context(
    name: str, options: MethodOptions, model: Model, start: Mapping[str, Any] | None, context: RunContext
) -> Posterior:
    try:
        with enable_cancellation(context.budget.check_setup_deadline):
            prior_points = model_checks.draw_prior_points(model, start)
            model_checks.prepare_functions(model, prior_points)
        with context:
            if name != "exact" and _should_try_blocked_updates(options, model):
                with contextlib.suppress(NotHierarchicalError):
                    return run_method("blocked", options, model, start, context, prior_points)
            if name == "ensemble" and _should_try_latent_method(options, model):
                with contextlib.suppress(NotLatentError):
                    return run_method("latent", options, model, start, context, prior_points)
            return run_method(name, options, model, start, context, None if name == "exact" else prior_points)
    except RunStoppedError as stop:
        if str(stop) == INTERRUPTED_REASON:
            raise KeyboardInterrupt from None
        raise ValueError(f"{stop} before method={name!r} produced a result. Increase that limit.") from None
