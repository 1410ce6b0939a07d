"""The checks that follow a method, and the warnings and exceptions that report on its result."""

import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from mcbayes.api import model_checks
from mcbayes.api.value_checks import LikelihoodCheck, diagnose_log_prior
from mcbayes.exceptions import ConvergenceWarning, RunStoppedError
from mcbayes.execution.run_context import RunContext
from mcbayes.execution.streams import replace_unusable_streams
from mcbayes.inference.common.log_density import get_residual_function
from mcbayes.model.callables import find_callables
from mcbayes.model.derived import NOTE_PREFIX as DERIVED_NOTE_PREFIX
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import enable_cancellation
from mcbayes.results.posterior import Posterior
from mcbayes.stats.diagnostics import POOR_FIT_PROBABILITY, compute_fit_probability

CONSTANT_LIKELIHOOD_NOTE = (
    "log_likelihood has the same value at every draw, so the result is the prior wherever that value is finite. "
    "Check that its data are not empty or all NaN."
)
MAX_CHECKED_VALUE_COUNT = 10**7  # draws times parameters; heuristic: 80 MB
ARE_RESULT_WARNINGS_ENABLED = ContextVar("are_result_warnings_enabled", default=True)  # thread-safe, unlike a filter


def check_function_values(model: Model, posterior: Posterior, prior_points: Array, context: RunContext) -> Posterior:
    """Return `posterior` with a problem for each mistake that the values of the user's functions show.

    Args:
        model: The fitted model.
        posterior: Its result.
        prior_points: Points that cover the prior, shape (n, d).
        context: The open run, whose budget applies to the likelihood calls.

    Raises:
        ValueError: `log_prior` fails beside the draws. As for any exception here, its `posterior` holds the result.
    """
    if context.stop_reason or np.isnan(posterior.diagnostics.ess):
        return posterior
    problems: list[str] = []
    initial_call_count = context.call_count
    try:
        with enable_cancellation(context.poll_grace_period):
            for problem in _generate_problems(model, posterior, prior_points, context):
                problems.append(problem)  # one at a time, so that RunStoppedError discards none
    except RunStoppedError as stop:
        problems.append(
            f"The checks of log_likelihood and log_prior were not completed, because {stop}. "
            "They need under 150 likelihood calls."
        )
    except Exception as error:
        raise_with_posterior(error, posterior)
    call_count = posterior.diagnostics.calls + context.call_count - initial_call_count
    notes = posterior.diagnostics.notes
    if find_callables(model.evaluate_likelihood.bound_function) and not np.ptp(posterior.log_likelihood):
        notes += (CONSTANT_LIKELIHOOD_NOTE,)
    all_problems = (*problems, *posterior.diagnostics.problems)
    return update_diagnostics(posterior, problems=all_problems, notes=notes, calls=call_count)


def select_checked_rows(posterior: Posterior) -> Array:
    """Return the indices of all draws or, if a copy of them would be large, of a regular subset and the best one."""
    log_likelihood = posterior.log_likelihood
    stride = 1 + len(log_likelihood) * len(posterior.free) // MAX_CHECKED_VALUE_COUNT
    return np.union1d(np.arange(0, len(log_likelihood), stride), log_likelihood.argmax())


def _generate_problems(model: Model, posterior: Posterior, prior_points: Array, context: RunContext) -> Iterator[str]:
    has_functions = bool(find_callables(model.evaluate_likelihood.bound_function))
    if model.prior_term is None and not has_functions:
        return
    rows = select_checked_rows(posterior)
    draws = posterior.select_points(rows)
    if model.prior_term is not None:
        if posterior.diagnostics.converged:
            model.check_prior_near(draws)
        thinned_draws = draws[:: 1 + len(draws) // model_checks.PRIOR_POINT_COUNT]
        if problem := diagnose_log_prior(model, np.vstack([prior_points, thinned_draws])):
            yield problem
    if has_functions:
        evaluate_likelihood = context.evaluator.evaluate_likelihood
        check = LikelihoodCheck(model, draws, posterior.log_likelihood[rows], prior_points, evaluate_likelihood)
        with np.errstate(all="ignore"):
            yield from check.find_problems()


def add_goodness_of_fit(model: Model, posterior: Posterior, map_point: Array, context: RunContext) -> Posterior:
    """Return `posterior` with the chi-squared at `map_point` (d,), at one call, if the data have known errors."""
    residuals, diagnostics = get_residual_function(model, context.evaluator), posterior.diagnostics
    if not (residuals and residuals.has_known_errors and residuals.count > len(map_point)) or context.stop_reason:
        return posterior
    try:
        chi_squared = float(np.sum(residuals.evaluate(map_point[None])[1] ** 2))
    except RunStoppedError:
        return posterior
    # Latent variables are held by their population, not fitted to the data. At a draw, each datum adds 1 on average.
    has_latent_variables = posterior.method == "blocked" or bool(model.declared.conditional_factors)
    degrees_of_freedom, notes = residuals.count - (0 if has_latent_variables else len(map_point)), diagnostics.notes
    if compute_fit_probability(chi_squared, degrees_of_freedom) < POOR_FIT_PROBABILITY:
        notes += (
            f"The fit is poor: chi-squared is {chi_squared:,.1f} for {degrees_of_freedom:,} degrees of freedom. "
            "The model may be wrong, the errors too small, or the best fit excluded by the priors.",
        )
    changes = {"chi_squared": chi_squared, "degrees_of_freedom": degrees_of_freedom, "notes": notes}
    return update_diagnostics(posterior, calls=diagnostics.calls + 1, **changes)


def raise_with_posterior(error: Exception, posterior: Posterior) -> NoReturn:
    """Raise `error` with the finished draws, marked as unconverged, in its `posterior` attribute."""
    error.add_note("The draws are in this exception's `posterior` attribute.")
    problems = dict.fromkeys((str(error), *posterior.diagnostics.problems))
    vars(error)["posterior"] = update_diagnostics(posterior, problems=tuple(problems))
    raise error


def update_diagnostics(posterior: Posterior, **changes: Any) -> Posterior:
    """Return `posterior` with the given fields of its diagnostics replaced."""
    return replace(posterior, diagnostics=replace(posterior.diagnostics, **changes))


def warn_about_result(posterior: Posterior) -> None:
    """Warn the caller of `sample` about non-convergence and undefined derived quantities."""
    diagnostics = posterior.diagnostics
    pending = [UserWarning(note) for note in diagnostics.notes if note.startswith(DERIVED_NOTE_PREFIX)]
    if not diagnostics.converged:
        pending.insert(0, ConvergenceWarning(" ".join(("The fit has not converged.", *diagnostics.problems))))
    for warning in pending if ARE_RESULT_WARNINGS_ENABLED.get() else ():
        try:
            with replace_unusable_streams():
                warnings.warn(warning, stacklevel=3)
        except UserWarning:  # a warnings filter has made it an exception, which must not discard the run
            vars(warning)["posterior"] = posterior
            raise
