"""New components for undercovered regions, where the posterior density is high and far exceeds the envelope."""

from dataclasses import replace

import numpy as np

from mcbayes.distributions.fitted_density import FittedDensity
from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.common.mode_search.laplace import build_laplace_density
from mcbayes.inference.common.transformed_density import (
    invert_optimizer_states,
    run_transformed_tasks,
    transform_density_points,
)
from mcbayes.inference.mcmc.adaptation.proposal import Proposal, ProposalComponent
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import OptimizationState, maximize_bfgs
from mcbayes.numerics.hessian import estimate_hessian, limit_axis_lengths
from mcbayes.numerics.transforms import LINEAR, SOFT_LOG, ElementwiseTransform

MAX_MISSING_MASS = 3e-3  # this posterior fraction could move a quantile by its Monte Carlo error
# The rest are heuristic. Decreases are in log-density.
UNDERCOVERAGE_RATIO = 5  # of posterior / envelope to its mean, when mass is estimated
MIN_CANDIDATE_LOG_RATIO = 2.5  # likewise, for a point to be examined
MAX_CANDIDATE_DECREASE = 12  # plus one per dimension
MAX_ATTEMPT_COUNT = 4
MIN_MASS, MIN_NEW_WEIGHT = 3e-4, 5e-3
RIDGE_MASS_FACTOR, MAX_RIDGE_DECREASE = 50, 3  # on a curved ridge, a Gaussian contains little of the mass
EXCLUSION_SQUARED_DISTANCE, EXCLUSION_SQUARED_DISTANCE_PER_DIMENSION, MAX_EXCLUDED_INCREASE = 16, 4, 3
EXTRA_MASS_DRAW_COUNT = 16
OPTIMIZER_TOLERANCE, MAX_ITERATION_COUNT = 0.1, 12
MAX_AXIS_GROWTH, MAX_WIDTH_RATIO = 3.0, 1.5
LOW_DIMENSION_HESSIAN_ATTEMPTS, HESSIAN_ATTEMPTS, LOW_DIMENSION = 3, 2, 5
NEAR_BOUND_WIDTHS = 3
LATENT_STEP = 1e-3  # of a finite difference


@np.errstate(all="ignore")
def add_covering_components(
    proposal: Proposal,
    candidates: DensityPoints,
    typical_log_density: float,
    density: LogDensity,
    rng: np.random.Generator,
) -> tuple[Proposal, float]:
    """Add a local Gaussian at each of the few most important undercovered candidates.

    Args:
        proposal: Its `log_integral` is current.
        candidates: The points to examine.
        typical_log_density: The median log-density of posterior draws.
        density: The posterior.
        rng: The source of randomness.

    Returns:
        The extended proposal, and the mass of the new regions as a fraction of the known mass.
    """
    dimension, added_mass = density.space.dimension, 0.0
    candidates = candidates[candidates.log_density > typical_log_density - MAX_CANDIDATE_DECREASE - dimension]
    candidates = candidates[_is_undercovered(proposal, candidates)]
    if len(candidates) and candidates.log_density.max() > typical_log_density:  # possibly the flank of a narrow mode
        maximum = _maximize_locally(proposal, candidates.select_highest(1), density)
        candidates = DensityPoints.concatenate([maximum, candidates])
    for attempt in range(MAX_ATTEMPT_COUNT):
        is_undercovered = _is_undercovered(proposal, candidates)
        if not is_undercovered.any():
            break
        # Far above the typical mode's density are funnel necks without mass, so only one attempt takes the highest.
        scores = candidates.log_density
        if attempt:
            scores = -np.abs(scores - typical_log_density - dimension / 2)
        center = candidates[[np.argmax(np.where(is_undercovered, scores, -np.inf))]]
        center_log_density = center.log_density[0]
        gaussian, log_mass = _fit_local_gaussian(proposal, center, density)
        is_on_ridge = center_log_density > typical_log_density - MAX_RIDGE_DECREASE
        min_mass = MIN_MASS / (RIDGE_MASS_FACTOR if is_on_ridge else 1)
        mass = float(np.exp(min(log_mass - proposal.log_integral, 0)))
        if mass > min_mass and center_log_density < typical_log_density + 1:  # it may extend beyond the support
            mass = _estimate_uncovered_mass(gaussian, proposal, density, rng)
        if mass > min_mass:
            added_mass += mass
            weights = np.r_[proposal.weights, max(mass, MIN_NEW_WEIGHT)]
            components = (*proposal.components, ProposalComponent(gaussian))
            proposal = replace(proposal, components=components, weights=weights / weights.sum())
        else:
            min_squared_distance = EXCLUSION_SQUARED_DISTANCE + EXCLUSION_SQUARED_DISTANCE_PER_DIMENSION * dimension
            is_far = gaussian.transform_points(candidates.points).squared_distance > min_squared_distance
            candidates = candidates[is_far | (candidates.log_density > center_log_density + MAX_EXCLUDED_INCREASE)]
    return proposal, added_mass


def build_boundary_transform(fitted: FittedDensity) -> ElementwiseTransform:
    """Return the density's transform, made logarithmic near bounds, where a funnel's neck may lie."""
    transform, triangular_map = fitted.elementwise_transform, fitted.triangular_map
    center = transform.center + transform.scale * triangular_map.mean[np.argsort(triangular_map.order)]
    widths = transform.scale * np.linalg.norm(triangular_map.axes, axis=1)
    is_near_bound = np.minimum(center - transform.low, transform.high - center) < NEAR_BOUND_WIDTHS * widths
    is_replaced = is_near_bound & (transform.kind == LINEAR) & ~transform.periodic
    kinds = np.where(is_replaced, SOFT_LOG, transform.kind)
    return transform.replace_kinds(kinds, np.where(is_replaced, widths, transform.scale))


def compute_local_axes(fitted: FittedDensity, point: Array, transform: ElementwiseTransform) -> Array:
    """Return the Jacobian of the coordinates of `transform` in the latent ones at `point`, shape (d, d)."""
    dimension = len(point)
    latent = fitted.transform_points(point[None]).latent
    offsets = np.vstack([np.zeros(dimension), LATENT_STEP * np.eye(dimension)])
    shifted = fitted.invert_maps(latent + offsets)
    slopes = fitted.elementwise_transform.compute_relative_slopes(transform, point)
    axes = slopes[:, None] * (shifted[1:] - shifted[0]).T / LATENT_STEP
    return axes if np.isfinite(axes).all() else np.eye(dimension)


def _is_undercovered(proposal: Proposal, candidates: DensityPoints) -> Array:
    log_ratios = candidates.log_density - proposal.compute_log_envelope(candidates.points) - proposal.log_integral
    return log_ratios > MIN_CANDIDATE_LOG_RATIO


def _estimate_uncovered_mass(
    gaussian: FittedDensity, proposal: Proposal, density: LogDensity, rng: np.random.Generator
) -> float:
    """Estimate the undercovered posterior fraction under `gaussian`, by importance sampling."""
    draw_count = EXTRA_MASS_DRAW_COUNT + 2 * density.space.dimension
    points = gaussian.draw_points(rng, draw_count)
    points = points[~np.isnan(points).any(axis=1)]
    log_density = density.evaluate_points(points).log_density - proposal.log_integral
    is_undercovered = log_density > proposal.compute_log_envelope(points) + np.log(UNDERCOVERAGE_RATIO)
    weights = np.exp(log_density - gaussian.compute_log_density(points))
    return min(float(weights[is_undercovered].sum()) / draw_count, 1.0)


def _start_optimizer(nearest: FittedDensity, center: DensityPoints) -> tuple[ElementwiseTransform, OptimizationState]:
    transform = build_boundary_transform(nearest)
    transformed = transform_density_points(transform, center)
    axes = compute_local_axes(nearest, center.points[0], transform)
    return transform, OptimizationState(transformed.points[0], transformed.log_density[0], axes)


def _maximize_locally(proposal: Proposal, center: DensityPoints, density: LogDensity) -> DensityPoints:
    transform, start = _start_optimizer(proposal.find_nearest_density(center.points[0]), center)
    task = maximize_bfgs(start, OPTIMIZER_TOLERANCE, lambda _, values: len(values) > MAX_ITERATION_COUNT)
    return invert_optimizer_states(transform, run_transformed_tasks([task], density, transform))


def _fit_local_gaussian(proposal: Proposal, center: DensityPoints, density: LogDensity) -> tuple[FittedDensity, float]:
    """Return the Gaussian with the local Hessian at the one point of `center`, and its log mass."""
    point = center.points[0]
    nearest = proposal.find_nearest_density(point)
    transform, start = _start_optimizer(nearest, center)
    attempt_count = LOW_DIMENSION_HESSIAN_ATTEMPTS if len(point) <= LOW_DIMENSION else HESSIAN_ATTEMPTS
    task = estimate_hessian(start, max_axis_growth=MAX_AXIS_GROWTH, max_attempts=attempt_count)
    [(state, _)] = run_transformed_tasks([task], density, transform)
    slopes = nearest.elementwise_transform.compute_relative_slopes(transform, point)
    widths = slopes * np.linalg.norm(nearest.triangular_map.axes, axis=1)
    widths = np.where(transform.kind == LINEAR, widths, np.minimum(widths, 1))
    return build_laplace_density(transform, limit_axis_lengths(state, MAX_WIDTH_RATIO * widths))
