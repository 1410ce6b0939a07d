"""Whether a model is the one that a saved result came from. The result's draws serve as its fingerprint."""

import numpy as np

from mcbayes.execution.evaluator import Evaluator
from mcbayes.execution.fingerprint import EvaluationSample, PriorSample, find_likelihood_difference
from mcbayes.execution.model_changes import find_changed_declaration
from mcbayes.execution.point_selection import draw_surrounding_points, select_even_indices, select_extreme_indices
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import MAX_BLOCK_ELEMENTS, Array
from mcbayes.results.posterior import Posterior

TYPICAL_DRAW_COUNT = 4  # likelihood calls at evenly spaced draws
EXTREME_DRAW_COUNT = 12  # likelihood calls at the edge of the posterior
MAX_PRIOR_DRAW_COUNT = 20_000  # finds a cut that removes 0.02% of the posterior
MAX_EXCLUDED_POINT_COUNT = 64  # stored in a result file
BOUND_MARGIN = 0.01  # in posterior standard deviations; allows for a bound that was located numerically


def find_model_difference(posterior: Posterior, model: Model) -> str | None:
    """Return a clause that says how `model` differs from the result's, or None. It costs up to 18 likelihood calls.

    Raises:
        TypeError: `model` is not a Model.
    """
    from mcbayes.execution.migration import has_renormalized_prior  # imports scipy.stats, which `load` does not need

    if not isinstance(model, Model):
        raise TypeError(f"model must be a mcbayes.Model, not {type(model).__name__}.")
    if np.isnan(posterior.log_prior).all():
        return "the file holds an imported chain, which records no separate prior and likelihood"
    # A result's bounds are those that its log_prior was found to have, not the declared ones.
    difference = find_changed_declaration(posterior.variables, model.variables, ignore=("bounds",))
    difference = difference or find_prior_difference(posterior, model)
    if difference and has_renormalized_prior(posterior.variables, model):
        # Format 1 did not normalize such a prior. A constant offset leaves the posterior unchanged.
        difference = difference if _select_prior_sample(posterior).estimate_offset(model) is None else None
    return (
        difference
        or _find_removed_bound(posterior, model)
        or _find_relaxed_constraint(posterior, model)
        or find_likelihood_difference(model, _select_samples(posterior), Evaluator(model).evaluate_likelihood)
    )


def find_prior_difference(posterior: Posterior, model: Model) -> str | None:
    """Return a clause that names a draw at which the log-prior has changed, or None."""
    return _select_prior_sample(posterior).find_difference(model)


def find_excluded_points(posterior: Posterior) -> Array | None:
    """Return points around the draws, shape (n, d), that `log_prior` excludes; None if there is no `log_prior`."""
    model = posterior.model
    if model is None or posterior._excluded_points is not None:
        return posterior._excluded_points
    if model.prior_term is None:
        return None
    points = draw_surrounding_points(model, posterior.points)
    points = points[np.isfinite(model.declared.compute_log_density(points))]
    try:
        return points[model.evaluate_prior(points) == -np.inf][:MAX_EXCLUDED_POINT_COUNT]
    except Exception:  # a log_prior that fails away from the draws must not prevent saving them
        return None


def get_likelihood_values(posterior: Posterior) -> Array:
    """Return the log-likelihood and blobs of each draw, shape (n, 1 + blobs)."""
    blobs = [posterior[variable.name] for variable in posterior.variables if variable.role == "blob"]
    return np.column_stack([posterior.log_likelihood, *blobs])


def _select_prior_sample(posterior: Posterior) -> PriorSample:
    points = posterior.points
    even_rows = select_even_indices(len(points), min(MAX_PRIOR_DRAW_COUNT, MAX_BLOCK_ELEMENTS // points.shape[1]))
    draws = [posterior[variable.name] for variable in posterior.free]
    columns = select_even_indices(len(draws), MAX_BLOCK_ELEMENTS // (2 * len(draws)) + 1)
    rows = [
        *even_rows,
        *(draws[column].argmin() for column in columns),
        *(draws[column].argmax() for column in columns),
    ]
    return PriorSample(points[rows], posterior.log_prior[rows])


def _select_samples(posterior: Posterior) -> list[EvaluationSample]:
    if (validation := posterior.diagnostics.surrogate) is not None:  # the draws have emulated values
        dimension = len(posterior.free)
        evaluations = np.array(validation.true_evaluations)
        return [EvaluationSample.from_values(row[:dimension], row[dimension:]) for row in evaluations]
    points, values = posterior.points, get_likelihood_values(posterior)
    rows = [*select_even_indices(len(points), TYPICAL_DRAW_COUNT), *select_extreme_indices(points, EXTREME_DRAW_COUNT)]
    return [EvaluationSample.from_values(points[row], values[row]) for row in rows]


def _find_removed_bound(posterior: Posterior, model: Model) -> str | None:
    """No draw shows that a cut in `log_prior` was relaxed, so evaluate the prior just outside the stored bounds."""
    if model.prior_term is None:
        return None
    for column, variable in enumerate(posterior.free):
        draws = posterior.points[:, column]
        margin = 1 if variable.integer else BOUND_MARGIN * draws.std()
        low, high = variable.bounds
        for row, value in ((draws.argmin(), low - margin), (draws.argmax(), high + margin)):
            if variable.periodic or not np.isfinite(value) or low <= value <= high:
                continue
            point = posterior.points[row].copy()
            point[column] = value
            if np.isfinite(model.evaluate_prior(point[None])[0]):
                point_text = model.format_point(point)
                return f"the prior limited {variable.name!r} to {[low, high]}, and now allows {point_text}"
    return None


def _find_relaxed_constraint(posterior: Posterior, model: Model) -> str | None:
    points = posterior._excluded_points
    if points is None or not len(points):
        return None
    return PriorSample(points, np.full(len(points), -np.inf)).find_difference(model)
