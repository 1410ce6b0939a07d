"""The initial evaluation of the posterior at draws from the prior."""

import numpy as np

from mcbayes.exceptions import DivergentIntegralError
from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.log_density import evaluate_density
from mcbayes.inference.quadrature.integrand import Integrand
from mcbayes.numerics.arrays import Array

# All heuristic.
DRAWS_PER_EFFORT = 400
MAX_BATCH_COUNT = 6  # each twice as large as the last, until a point has nonzero density
LOG_SCALE_SD = 1.5  # of the draws around the scale that an improper prior is given
SCALE_FACTORS = np.outer([1, -1], 10.0 ** np.array([0, -1, 1, -3, 3])).ravel()
MAX_SCALE_STEP_COUNT = 120  # of up to three decades each
MAX_ORDINARY_SCALE, MAX_SCALE = 1e100, 1e290  # beyond the first a likelihood may overflow


def scan_prior(integrand: Integrand, effort: int, rng: np.random.Generator) -> tuple[DensityPoints, Array]:
    """Evaluate the posterior at prior draws, and at the likelihood's scale for parameters with improper priors.

    Returns:
        The points with nonzero posterior density; and points in the prior's support, shape (n, d).

    Raises:
        ValueError: The posterior is zero at the user's start, or at every point.
        DivergentIntegralError: The posterior mass grows with the scale of a parameter.
    """
    space, bounds, draw_count = integrand.space, integrand.bounds, DRAWS_PER_EFFORT * effort
    evaluated = _evaluate_reference_draws(integrand, draw_count, rng)
    prior_points = _select_in_support(integrand, evaluated.points)
    is_scale_free = space.improper & np.isinf(bounds).any(axis=1) & ~space.integer
    if is_scale_free.any():
        origin = np.where(np.isfinite(bounds), bounds, 0).sum(axis=1)
        best = _optimize_scales(integrand, evaluated.points[evaluated.log_density.argmax()], origin, is_scale_free)
        points = prior_points[:draw_count]
        signs = np.where(np.isinf(bounds).all(axis=1), rng.choice([-1, 1], points.shape), 1)
        rescaled = origin + (best - origin) * signs * rng.lognormal(0, LOG_SCALE_SD, points.shape)
        points = np.vstack([best, np.where(is_scale_free, rescaled, points)])
        prior_points = _select_in_support(integrand, points)
        # The two sets are interleaved, because the leading points become starts.
        order = np.argsort(np.r_[np.arange(len(evaluated)), np.arange(len(points))], kind="stable")
        evaluated = DensityPoints.concatenate([evaluated, evaluate_density(integrand, points)])[order]
    return evaluated.select_finite(), prior_points


def _select_in_support(integrand: Integrand, points: Array) -> Array:
    return points[integrand.evaluate_prior(points) > -np.inf]


def _evaluate_reference_draws(integrand: Integrand, draw_count: int, rng: np.random.Generator) -> DensityPoints:
    reference, space = integrand.problem.reference, integrand.space
    evaluated = DensityPoints.create_empty(space.dimension)
    for batch_index in range(MAX_BATCH_COUNT):
        points = reference.draw_points(rng, draw_count * 2**batch_index)
        start = None if batch_index else reference.start
        batch = evaluate_density(integrand, points if start is None else np.vstack([start, points]))
        if start is not None and batch.log_density[0] == -np.inf:
            raise ValueError(f"log_likelihood is -inf or NaN at the start, {space.format_point(start)}. Give another.")
        evaluated = DensityPoints.concatenate([evaluated, batch])
        if np.any(batch.log_density > -np.inf):
            return evaluated
    raise ValueError(
        f"log_likelihood was -inf or NaN at all {len(evaluated):,} points tried, such as "
        f"{space.format_point(evaluated.points[0])}. Check it there, or give a point where it is finite as start=."
    )


def _optimize_scales(integrand: Integrand, point: Array, origin: Array, mask: Array) -> Array:
    """Scale the columns in `mask` about `origin`, by signed powers of ten, to maximize the mass per decade."""
    names = integrand.space.names
    for _ in range(MAX_SCALE_STEP_COUNT):
        previous_point = point
        for is_scaled in [*np.diag(mask)[mask], mask]:  # scaling all columns together follows a ridge
            offsets = np.where(point == origin, 1, point - origin)
            candidates = np.where(is_scaled, origin + np.outer(SCALE_FACTORS, offsets), point)
            log_density = integrand.compute_log_density(candidates)
            if log_density.max() > -np.inf:
                log_volumes = is_scaled.sum() * np.log(np.abs(SCALE_FACTORS))
                point = candidates[np.argmax(log_density - log_density.max() + log_volumes)]
        if (is_divergent := mask & (np.abs(point) > MAX_SCALE)).any():
            raise DivergentIntegralError(names[is_divergent.argmax()])
        if np.array_equal(point, previous_point):
            break
    # At a huge scale, only a finite decrease shows a maximum: a drop to -inf is overflow in the likelihood.
    for column in np.flatnonzero(mask & (np.abs(point) > MAX_ORDINARY_SCALE)):
        farther_point = np.where(np.arange(len(point)) == column, 10 * point, point)
        if integrand.compute_log_density(farther_point[None])[0] == -np.inf:
            raise DivergentIntegralError(names[column])
    return point
