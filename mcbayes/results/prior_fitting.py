"""Fitting a prior to the draws of a posterior, with validation on held-out draws."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.weights import compute_log_sum_exp
from mcbayes.results.fitted_prior import JOINT_FIT_REMEDY, FittedPrior, PriorValidation
from mcbayes.results.marginal_prior import generate_marginal_candidates
from mcbayes.results.prior_candidates import (
    MAX_TRAINING_DRAWS,
    PriorCandidate,
    estimate_misplaced_mass,
    generate_uncorrected_fits,
    normalize_fit,
)
from mcbayes.results.prior_components import correct_component

if TYPE_CHECKING:
    from mcbayes.distributions.closed_form import ClosedForm
    from mcbayes.results.posterior import Posterior

# The tuning values are heuristic.
MIN_DRAW_COUNT = 100
MAX_DIMENSION = 200  # fits are rejected from about 60 parameters, and their cost is cubic
RANK_TOLERANCE = 1e-10  # a smaller relative singular value is rounding error
BLOCK_COUNT = 20  # draws are held out in consecutive blocks, because neighboring draws are correlated
FOLD_COUNT = 5
HELD_OUT_FOLD = 2
HELD_OUT_FRACTION, TRAINING_FRACTION = 0.2, 0.8
TARGET_DIVERGENCE = 0.005  # nats; the first candidate below it is accepted
MAX_LOG_EXCESS = 2  # a larger excess of the fitted density counts as misplaced mass
FLOOR_ESS = 3  # effective draws below the density floor
MAX_FLOOR_LEVEL = 0.05
FLOOR_MARGIN = 0.5  # in log-density


def build_prior(posterior: Posterior, names: Sequence[str] | None) -> Any:
    """Implement `Posterior.as_prior`."""
    closed_form = posterior.closed_form
    variables = posterior.free if names is None else posterior.select(names)
    element_names = [variable.name for variable in variables]
    if closed_form is not None and closed_form.conjugate:
        if names is None:
            return _build_exact_prior(posterior, closed_form)
        if all(name in closed_form.blocks_by_name for name in element_names):
            return _build_exact_prior(posterior, closed_form.marginalize(element_names))
    return _fit_prior(posterior, variables)


def _build_exact_prior(posterior: Posterior, closed_form: ClosedForm) -> Any:
    """Return the distribution of `closed_form`, with the `source_variables` that a `FittedPrior` has."""
    prior = copy.copy(closed_form.as_prior())
    vars(prior)["source_variables"] = tuple(map(posterior.variable, closed_form.names))
    return prior


def _fit_prior(posterior: Posterior, variables: Sequence[Variable]) -> FittedPrior:
    """Return the best of several fits to the draws of `variables`.

    Raises:
        ValueError: If `posterior` has not converged or has too few draws, or if no fit is accurate.
    """
    if posterior.diagnostics.problems:
        problems = " ".join(posterior.diagnostics.problems)
        raise ValueError(f"A posterior that has not converged cannot be a prior. {problems}")
    template = _build_template(posterior, variables)
    points = posterior[template.names].astype(float, copy=False)
    _validate_points(template.names, points)
    rng = np.random.default_rng(0)  # the same posterior always gives the same prior
    ess = float(np.fmin(posterior.diagnostics.ess, len(points)))
    log_densities = _find_log_densities(posterior, template.names)
    if log_densities is None:
        generated = generate_marginal_candidates(template, points, ess, rng)
    else:
        generated = _generate_corrected_candidates(template, points, log_densities, ess, rng)

    candidates = []
    for candidate in generated:
        candidates.append(candidate)
        if candidate.total_error < TARGET_DIVERGENCE:
            break
    best = min(candidates, key=lambda candidate: (candidate.is_rejected, candidate.total_error))
    if best.is_rejected:
        raise ValueError(
            f"The density fitted to this posterior is too poor to be a prior: its divergence on held-out draws is "
            f"{best.divergence:.2g} nats, and it misplaces at least {best.misplaced_mass:.0%} of the mass. "
            f"{JOINT_FIT_REMEDY} A larger ess may also help."
        )
    extent = np.array([points.min(axis=0), points.max(axis=0)])
    fitted_log_densities = best.prior.logpdf(points[:: 1 + len(points) // MAX_TRAINING_DRAWS])
    floor = float(np.quantile(fitted_log_densities, min(FLOOR_ESS / ess, MAX_FLOOR_LEVEL)))
    validation = PriorValidation(extent, floor - FLOOR_MARGIN, best.points, best.log_ratios, best.offset_error)
    return replace(best.prior, divergence=best.total_error, validation=validation)


def _build_template(posterior: Posterior, variables: Sequence[Variable]) -> FittedPrior:
    """Return a prior without components. If it covers every parameter, it keeps the model's constraints."""
    names, model = tuple(variable.name for variable in variables), posterior.model
    bounds = np.array([variable.bounds for variable in variables], float)
    periodic = np.array([variable.periodic for variable in variables])
    integer = np.array([variable.integer for variable in variables])
    earlier_prior = None
    if model is not None and _covers_parameters(posterior, names):
        # Without a log_prior, the result need not reference the model and its data.
        evaluate = model.declared.compute_log_density if model.log_prior is None else model.evaluate_prior
        earlier_prior = partial(_evaluate_reordered, evaluate, [names.index(v.name) for v in posterior.free])
    return FittedPrior(names, bounds, periodic, integer, earlier_prior, tuple(variables))


def _evaluate_reordered(evaluate: Callable[[Array], Array], columns: list[int], points: Array) -> Array:
    return evaluate(points[:, columns])


def _covers_parameters(posterior: Posterior, names: Sequence[str]) -> bool:
    return set(names) == {variable.name for variable in posterior.free}


def _validate_points(names: Sequence[str], points: Array) -> None:
    """Raise ValueError unless the draws, shape (n, k), are enough and have a joint density."""
    if len(points) < MIN_DRAW_COUNT:
        raise ValueError(f"{len(points)} draws are too few to fit a prior; it needs {MIN_DRAW_COUNT}. Increase ess.")
    if len(names) > MAX_DIMENSION:
        raise ValueError(
            f"A prior can be fitted to at most {MAX_DIMENSION} quantities, not {len(names):,}. Select the shared ones "
            "with as_prior(names)."
        )


def _find_log_densities(posterior: Posterior, names: Sequence[str]) -> Array | None:
    """Return the unnormalized log-density of `names` at each draw, shape (n,), or None if it is unknown."""
    log_densities = posterior._sample_stats["lp"].ravel()
    if _covers_parameters(posterior, names) and posterior.method != "imported" and not np.isnan(log_densities).any():
        return log_densities
    if len(names) == 1 and posterior.closed_form and names[0] in posterior.closed_form.blocks_by_name:
        return np.log(posterior.marginal(names[0]).pdf(posterior[names[0]]))
    _require_joint_density(names, posterior[names])
    return None


def _require_joint_density(names: Sequence[str], points: Array) -> None:
    for name, column in zip(names, points.T, strict=True):
        if not np.isfinite(column).all() or not np.ptp(column):
            raise ValueError(
                f"{name} is constant, or not finite in some draws, so it has no density. Omit it from names."
            )
    standardized = (points - points.mean(axis=0)) / np.ptp(points, axis=0)
    if np.linalg.matrix_rank(standardized, rtol=RANK_TOLERANCE) < len(names):
        raise ValueError(f"One of {', '.join(names)} is a linear function of the others. Omit it from names.")


def _generate_corrected_candidates(
    template: FittedPrior, points: Array, log_densities: Array, ess: float, rng: np.random.Generator
) -> Iterator[PriorCandidate]:
    """Yield fits to four fifths of the draws, each with and without its correction, as measured on the rest."""
    log_densities = log_densities - np.median(log_densities)
    is_held_out = np.arange(len(points)) * BLOCK_COUNT // len(points) % FOLD_COUNT == HELD_OUT_FOLD
    train = rng.permutation(np.flatnonzero(~is_held_out))[:MAX_TRAINING_DRAWS]
    test = rng.permutation(np.flatnonzero(is_held_out))[:MAX_TRAINING_DRAWS]
    train_ess, test_ess = min(TRAINING_FRACTION * ess, len(train)), min(HELD_OUT_FRACTION * ess, len(test))
    for fit in generate_uncorrected_fits(template, points[train], train_ess, rng):
        corrected = tuple(
            correct_component(component, points[train], log_densities[train], fit.integer, rng)
            for component in fit.components
        )
        for variant in (replace(fit, components=corrected), fit):
            yield _evaluate_fit(variant, points[test], log_densities[test], test_ess, rng)


def _evaluate_fit(
    fit: FittedPrior, points: Array, log_densities: Array, ess: float, rng: np.random.Generator
) -> PriorCandidate:
    """Normalize `fit`, and compare it with held-out `points` and their unnormalized `log_densities`."""
    prior, prior_draws, normalizer_error = normalize_fit(fit, rng)
    fitted_log_densities = prior.logpdf(points)
    residuals = log_densities - fitted_log_densities
    residuals = np.maximum(residuals - np.median(residuals), -MAX_LOG_EXCESS)
    # Under the true density, the ratio of the fitted density to it has mean 1. That fixes the unknown constant.
    log_ratios = -residuals - (compute_log_sum_exp(-residuals) - np.log(len(residuals)))
    divergence = max(-float(log_ratios.mean()), 0.0)
    misplaced_mass = estimate_misplaced_mass(prior, points, prior_draws, ess)
    # That constant omits the fitted mass which no held-out draw represents.
    unchecked_mass = np.mean(prior.logpdf(prior_draws) < fitted_log_densities.min())
    mean_error = np.exp(log_ratios).std() / math.sqrt(ess)
    offset_error = math.hypot(normalizer_error, mean_error, max(misplaced_mass, unchecked_mass))
    return PriorCandidate(prior, divergence, misplaced_mass, points, log_ratios, offset_error)
