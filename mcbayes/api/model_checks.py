"""Checks, before any likelihood call, for common mistakes that leave a valid but unintended model."""

import contextlib
import difflib
import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcbayes.api.value_checks import check_log_prior
from mcbayes.inference.blocked.applicability import MAX_SEARCHED_DIMENSION, prefers_blocked_updates
from mcbayes.likelihoods.base import Likelihood
from mcbayes.model.callables import BoundCallable, find_callables
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.prior_analysis.guarded_prior import GuardedLogPrior
from mcbayes.prior_analysis.reference import get_reference

PRIOR_POINT_COUNT = 512  # finds a region that holds 1% of the prior with probability 0.99
DERIVED_TRIAL_COUNT = 20  # heuristic: points at which a derived quantity is tried
MISSPELLING_SIMILARITY = 0.8  # heuristic: one changed character in five


def require_parameters(model: Model) -> None:
    """Raise ValueError for a built-in likelihood whose arguments are all constants, as in `Normal(x, y, errors)`."""
    likelihood = model.likelihood
    if isinstance(likelihood, Likelihood) and not (
        likelihood.names or any(map(likelihood.reads, model.declared.layout.slots))
    ):
        raise ValueError(
            f"{likelihood!r} reads no parameter, so the data would change nothing. Give the measurements first, then "
            "the model as a name or a function, as in Normal(y, mean=Curve(f, x), sd=errors)."
        )


def check_misspelled_parameters(model: Model) -> None:
    """Raise ValueError for an unused parameter whose name resembles a likelihood argument left at its default."""
    bound, slots = model.evaluate_likelihood.bound_function, model.declared.layout.slots
    optional_names: list[str] = []
    if isinstance(bound, BoundCallable):
        used_names = set(bound.names)
        with contextlib.suppress(TypeError, ValueError):  # compiled functions may have no signature
            positional_count = len(bound.call_plan.leading + bound.call_plan.args)
            optional_names += list(inspect.signature(bound.function).parameters)[positional_count:]
    else:
        arguments = getattr(bound.term, "arguments", {}).values()
        optional_names += [name for argument in arguments for name in getattr(argument, "optional_names", ())]
        used_names = {*bound.term.names, *optional_names}
    used_names.update(*(factor.parents for factor in model.declared.conditional_factors))
    defaulted_names = {name.lower(): name for name in optional_names if name not in slots}
    for name in slots:
        if name in used_names:
            continue
        if matches := difflib.get_close_matches(name.lower(), defaulted_names, 1, MISSPELLING_SIMILARITY):
            raise ValueError(
                f"log_likelihood never reads {name!r}, and leaves its argument {defaulted_names[matches[0]]!r} "
                "at its default. Spell the two alike or, if they are different quantities, rename one."
            )


def draw_prior_points(model: Model, start: Mapping[str, Any] | None) -> Array:
    """Return fixed points that cover the prior's support, shape (n, d), or none if no check needs them."""
    has_derived = len(model.variables) > model.declared.layout.column_count + len(model.blobs)
    if not (has_derived or _find_log_densities(model)):
        return np.empty((0, len(model.free)))
    rng = np.random.default_rng(0)
    if len(model.free) > MAX_SEARCHED_DIMENSION and prefers_blocked_updates(model):  # a reference would take minutes
        points = model.declared.substitute_vague_factors().draw_points(rng, PRIOR_POINT_COUNT)
    else:
        points = get_reference(model, start).draw_points(rng, PRIOR_POINT_COUNT)
    with np.errstate(all="ignore"):
        return points[np.isfinite(GuardedLogPrior(model)(points))]


def prepare_functions(model: Model, prior_points: Array) -> None:
    """Check the user's functions at `prior_points`, and keep those for calibration. It calls no likelihood."""
    for function in _find_log_densities(model):
        function.set_calibration_table(model.declared.expand_points(prior_points))
    model.evaluate_prior(prior_points[:1])
    check_log_prior(model, prior_points)
    validate_derived(model, prior_points[:DERIVED_TRIAL_COUNT])


def validate_derived(model: Model, points: Array) -> None:
    """Raise if a derived quantity has a programming error at all of `points`. It need not be defined at any."""
    with warnings.catch_warnings(action="ignore"):
        values = model.evaluate_columns(points, np.ones((len(points), len(model.blobs))))
    for name, error in values.errors.items():
        if isinstance(error, TypeError | NameError | AttributeError) and values.is_undefined(name):
            raise error


def _find_log_densities(model: Model) -> list[BoundCallable]:
    return [*find_callables(model.evaluate_likelihood.bound_function), *find_callables(model.prior_term)]
