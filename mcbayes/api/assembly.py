"""The conversion of a method's result to a Posterior, with its normalized evidence."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mcbayes.execution.row_mapper import map_rows_if_slow
from mcbayes.inference.common.protocols import MethodResult
from mcbayes.model.derived import NOTE_PREFIX
from mcbayes.model.model import Model
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.results.bound_notes import generate_bound_notes
from mcbayes.results.fitted_prior import estimate_prior_misfit, generate_extrapolation_problems
from mcbayes.results.model_matching import get_likelihood_values
from mcbayes.results.posterior import Posterior
from mcbayes.stats.diagnostics import Evidence

UNIT_INTEGRAL = Evidence(0.0, 0.0)
"""The `prior_integral` of a result whose `log_integral` is already an evidence."""


def assemble_posterior(
    model: Model, result: MethodResult, *, method: str, seed: int | None, workers: Any = 1
) -> Posterior:
    """Build the Posterior of `result`, with its derived quantities, evidence and notes on bounds.

    Args:
        model: The model that was fitted.
        result: The method's result. If it has a `log_integral`, its `prior_integral` must be set.
        method: The method's name.
        seed: The seed that repeats the run.
        workers: Where to evaluate slow derived quantities.
    """
    shape = result.points.shape[:2]
    draw_count = math.prod(shape)
    points = result.points.reshape(draw_count, len(model.free))
    blobs = result.blobs.reshape(draw_count, len(model.blobs))
    values = model.evaluate_columns(points, blobs, partial(map_rows_if_slow, workers))
    declared_count = model.declared.layout.column_count + len(model.blobs)
    variables = (*_narrow_bounds(model, result.bounds)[:declared_count], *values.derived_variables)
    chains = {}
    for variable in variables:
        dtype = np.int64 if variable.integer and variable.role == "sampled" else float
        chains[variable.name] = np.asarray(values.columns[variable.name], dtype=dtype).reshape(shape)

    # A result from a checkpoint already has these messages, so duplicates are dropped.
    earlier_notes = [note for note in result.diagnostics.notes if not note.startswith(NOTE_PREFIX)]
    notes = dict.fromkeys((*earlier_notes, *generate_bound_notes(variables, chains), *values.notes))
    problems = dict.fromkeys((*result.diagnostics.problems, *generate_extrapolation_problems(model, chains)))
    log_prior = np.array(result.log_prior, dtype=float)
    log_likelihood = np.array(result.log_likelihood, dtype=float)
    return Posterior(
        variables=variables,
        method=method,
        diagnostics=replace(result.diagnostics, problems=tuple(problems), notes=tuple(notes)),
        seed=None if seed is None else int(seed),
        model=model,
        data_id=getattr(model.likelihood, "fingerprint", None),
        closed_form=result.closed_form,
        _chains=chains,
        _sample_stats={"lp": log_prior + log_likelihood, "log_prior": log_prior, "log_like": log_likelihood},
        _evidence=_normalize_evidence(result),
        _maximum={variable.name: float(value) for variable, value in zip(model.free, result.map_point, strict=True)},
    )


def add_prior_misfit(model: Model, posterior: Posterior) -> Posterior:
    """Return a new run's `posterior` with the error of any prior from `as_prior` added to that of its evidence."""
    if not posterior.has_evidence:
        return posterior
    error = math.hypot(posterior.evidence.error, estimate_prior_misfit(model, posterior._chains))
    return replace(posterior, _evidence=replace(posterior.evidence, error=error))


def extract_method_result(posterior: Posterior) -> MethodResult:
    """Invert `assemble_posterior`, so that stored draws can be assembled with a matching model."""
    values = get_likelihood_values(posterior).reshape(*posterior.shape, -1)
    return MethodResult(
        points=posterior.points.reshape(*posterior.shape, -1),
        log_prior=posterior.log_prior.reshape(posterior.shape),
        log_likelihood=values[..., 0],
        blobs=values[..., 1:],
        diagnostics=posterior.diagnostics,
        map_point=np.array([posterior._maximum[variable.name] for variable in posterior.free]),
        bounds=np.array([variable.bounds for variable in posterior.free]),
        log_integral=posterior._evidence,
        prior_integral=UNIT_INTEGRAL,
        closed_form=posterior.closed_form,
    )


def _normalize_evidence(result: MethodResult) -> Evidence | str:
    """Divide the integral of prior times likelihood by that of the prior, or return the reason that one is missing."""
    integral, prior_integral = result.log_integral, result.prior_integral
    if isinstance(integral, str):
        return integral
    if prior_integral is None:
        raise ValueError("result.prior_integral must be set when result.log_integral is an Evidence.")
    if isinstance(prior_integral, str):
        return prior_integral
    return Evidence(integral.log - prior_integral.log, math.hypot(integral.error, prior_integral.error))


def _narrow_bounds(model: Model, bounds: Array | None) -> tuple[Variable, ...]:
    """Return the model's variables, with `bounds` (d, 2) for the sampled ones."""
    if bounds is None:
        return model.variables
    rows = np.asarray(bounds, float).tolist()
    narrowed = {
        variable.name: replace(variable, bounds=tuple(row)) for variable, row in zip(model.free, rows, strict=True)
    }
    return tuple(narrowed.get(variable.name, variable) for variable in model.variables)
