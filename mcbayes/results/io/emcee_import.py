"""Import of a user's emcee run as a `Posterior` with convergence diagnostics."""

import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import emcee
import numpy as np

from mcbayes.exceptions import ConvergenceWarning
from mcbayes.model.declarations import validate_names
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.results.bound_notes import generate_bound_notes
from mcbayes.results.io.emcee_adapter import get_sampler_moves
from mcbayes.results.io.emcee_diagnostics import (
    find_equilibration_step,
    generate_chain_problems,
    has_significant_transient,
)
from mcbayes.results.io.emcee_names import resolve_blobs, resolve_parameters
from mcbayes.results.posterior import Posterior
from mcbayes.stats.arviz_adapter import compute_ess_and_rhat
from mcbayes.stats.diagnostics import Diagnostics
from mcbayes.stats.snooker import is_snooker_biased

SINGLE_ENSEMBLE_NOTE = "The walkers of one ensemble can agree and still miss a mode; no search for other modes was run."


def from_emcee(
    sampler: Any,
    names: Sequence[str] | Mapping[str, tuple[float, float] | None] | None = None,
    *,
    burn_in: int | None = None,
    blobs: Sequence[str] | None = None,
) -> Posterior:
    """Import your own emcee run, discard its burn-in, and diagnose the convergence of the rest.

    Args:
        sampler: An `emcee.EnsembleSampler` that has run, or its backend.
        names: A name for each parameter, in order; or a dict from names to bounds, so that limits show as limits.
            Names in the sampler's `parameter_names` are matched by name, in any order, and are the default.
        burn_in: Stored steps to discard. By default twice the walkers' equilibration time, and at most half of all.
        blobs: A name for each blob, in order; or the fields of `blobs_dtype` to keep, in any order. The default is
            its numeric fields of up to 20 elements. Blobs with no name are omitted.

    Returns:
        A result with one chain per walker, and no evidence. It warns with `ConvergenceWarning` if unconverged.

    Raises:
        TypeError: If `sampler` is neither a sampler nor a backend.
        ValueError: If `names` or `blobs` contradicts the sampler, or `burn_in` is out of range.
    """
    chain, log_density = _read_chain(sampler)
    walker_count, step_count, dimension = chain.shape
    parameters = resolve_parameters(names, getattr(sampler, "parameter_names", None), dimension)
    parameter_names = [variable.name for variable in parameters]
    chain = chain[:, :, list(parameters.values())]
    if burn_in is not None and not (isinstance(burn_in, numbers.Integral) and 0 <= burn_in < step_count):
        raise ValueError(f"burn_in must be an integer from 0 to {step_count - 1}, not {burn_in!r}.")
    equilibration_step = find_equilibration_step(chain, log_density)
    start = min(2 * equilibration_step, step_count // 2) if burn_in is None else int(burn_in)
    chain, log_density = chain[:, start:], np.array(log_density[:, start:], dtype=float, order="C")

    columns = {name: np.array(chain[:, :, index], dtype=float, order="C") for index, name in enumerate(parameter_names)}
    reserved_names = {*columns, *(name.partition("[")[0] for name in columns)}
    blob_columns, omitted_fields = resolve_blobs(blobs, sampler.get_blobs(discard=start), reserved_names)
    variables = (*parameters, *(Variable(name, "blob") for name in blob_columns))
    validate_names([variable.name for variable in variables])
    for variable in parameters:
        _check_within_bounds(variable, columns[variable.name])
    columns |= blob_columns

    ess, rhat = compute_ess_and_rhat(chain, np.arange(walker_count))
    problems = list(generate_chain_problems(chain, log_density, ess, parameter_names, start))
    moves = get_sampler_moves(sampler)
    if any(isinstance(move, emcee.moves.DESnookerMove) and is_snooker_biased(move) for move in moves):
        problems.append("This version of emcee's DESnookerMove does not sample the target. Run again without it.")
    if equilibration_step > step_count // 2:
        problems.append("The walkers were still drifting halfway through the run. Run more steps.")
    elif burn_in is not None and has_significant_transient(chain, equilibration_step - start):
        problems.append(f"The walkers took {equilibration_step} steps to equilibrate. Raise burn_in, or omit it.")
    notes = [f"The first {start:,} of {step_count:,} steps were dropped.", SINGLE_ENSEMBLE_NOTE]
    notes += generate_bound_notes(variables, columns)
    if omitted_fields:
        notes.append(f"These blobs were omitted: {', '.join(omitted_fields)}. Select numeric fields with blobs=.")

    min_call_count = walker_count * (step_count + 1)  # includes the initial state; emcee does not record thin_by
    best_point = chain[np.unravel_index(log_density.argmax(), log_density.shape)]
    unknown = np.full(log_density.shape, np.nan)
    if problems:
        warnings.warn(" ".join(["The chain has not converged.", *problems]), ConvergenceWarning, stacklevel=2)
    return Posterior(
        variables=variables,
        method="emcee",
        diagnostics=Diagnostics(float(ess.min()), float(rhat.max()), min_call_count, tuple(problems), tuple(notes)),
        seed=None,
        _chains=columns,
        _sample_stats={"lp": log_density, "log_prior": unknown, "log_like": unknown},
        _evidence="an imported chain does not give one. Fit the model with mcbayes.sample instead",
        _maximum=dict(zip(parameter_names, map(float, best_point), strict=True)),
    )


def _read_chain(sampler: Any) -> tuple[Array, Array]:
    """Return the positions, shape (walker, step, d), and log-probabilities, shape (walker, step)."""
    if not hasattr(sampler, "get_chain"):
        raise TypeError(f"sampler must be an emcee.EnsembleSampler or a backend, not {type(sampler).__name__}.")
    try:
        return np.swapaxes(sampler.get_chain(), 0, 1), sampler.get_log_prob().T
    except AttributeError as error:
        raise ValueError("sampler holds no steps; call run_mcmc first.") from error


def _check_within_bounds(variable: Variable, draws: Array) -> None:
    low, high = variable.bounds
    if np.any((draws < low) | (draws > high)):
        raise ValueError(f"names gives {variable.name!r} the bounds {variable.bounds}, but it has draws outside them.")
