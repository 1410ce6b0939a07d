"""Local maxima of a density with their Laplace approximations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcbayes.distributions.fitted_density import FittedDensity
from mcbayes.distributions.student_mixture import build_standard_mixture
from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.map_estimate import MAX_STEP
from mcbayes.inference.common.propriety import check_divergence, check_flat_directions
from mcbayes.inference.common.transformed_density import run_transformed_tasks
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import EvaluationTask, OptimizationState, maximize_bfgs
from mcbayes.numerics.hessian import estimate_hessian, limit_axis_lengths
from mcbayes.numerics.transforms import LINEAR, ElementwiseTransform, build_linear_transform
from mcbayes.numerics.triangular_map import build_affine_map

# All heuristic. Gains are in log-density.
MAX_REFINEMENT_COUNT = 25
CONVERGED_GAIN, STALLED_GAIN, MAX_SMOOTH_PREDICTED_GAIN = 0.02, 0.5, 5
MAX_LOG_MASS_DECREASE = 3
PREFILTER_WIDTHS = 6  # plus one per dimension
MIN_WIDTH_ULPS = 4
MIN_BOUND_DISTANCE_WIDTHS = 4
MAX_LINEAR_WIDTH = 0.25  # in unconstrained coordinates, for a parameter without bounds
MAX_LINEAR_STEP, MAX_UNCONSTRAINED_WIDTH = 1e9, 30


@dataclass(frozen=True)
class LaplaceMode:
    """A local maximum.

    Attributes:
        density: Its normalized Laplace approximation.
        location: Shape (d,).
        log_density: The log-posterior at `location`.
        log_mass: The Laplace estimate of the log of its integral.
        is_smooth: Whether a quadratic describes the log-density near `location`.
        hit_count: The number of independent optimizations that reached it.
    """

    density: FittedDensity
    location: Array
    log_density: float
    log_mass: float
    is_smooth: bool
    hit_count: int = 1

    @cached_property
    def widths(self) -> Array:
        """The standard deviation of each parameter, shape (d,)."""
        _, log_slopes = self.density.elementwise_transform.transform_coordinates(self.location[None])
        return np.linalg.norm(self.density.triangular_map.axes, axis=1) * np.exp(-log_slopes[0])

    def compute_squared_distance(self, points: Array) -> Array:
        """Return the squared Mahalanobis distances of `points`, shape (n, d), as shape (n,)."""
        return self.density.transform_points(points).squared_distance

    def compute_whitening_matrix(self, transform: ElementwiseTransform) -> Array:
        """Return the matrix that whitens small offsets from `location` in the coordinates of `transform`."""
        slopes = self.density.elementwise_transform.compute_relative_slopes(transform, self.location)
        return self.density.triangular_map.whitening_matrix / slopes


def build_laplace_density(transform: ElementwiseTransform, state: OptimizationState) -> tuple[FittedDensity, float]:
    """Return the Laplace approximation at `state`, which is in the coordinates of `transform`, and its log mass.

    At a pole, the lengths of the axes can differ by more than floating-point precision. The approximation then has
    unit axes and a log mass of -inf.
    """
    dimension = len(state.point)
    log_mass = state.value + dimension / 2 * np.log(2 * np.pi) + np.linalg.slogdet(state.axes).logabsdet
    try:
        affine_map = build_affine_map(state.point, state.axes)
    except np.linalg.LinAlgError:
        affine_map, log_mass = build_affine_map(state.point, np.eye(dimension)), -np.inf
    return FittedDensity(transform, affine_map, build_standard_mixture(dimension)), float(log_mass)


def find_mode_index(modes: Sequence[LaplaceMode], point: Array) -> int | None:
    """Return the index of the mode whose central region contains `point`, shape (d,), or None."""

    def compute_squared_distance(mode: LaplaceMode) -> float:
        is_near = np.abs(point - mode.location) < (PREFILTER_WIDTHS + len(point)) * mode.widths  # the cheap test
        if not np.all(is_near | mode.density.elementwise_transform.periodic):
            return np.inf
        return mode.compute_squared_distance(point[None])[0]

    distances = [compute_squared_distance(mode) for mode in modes]
    return int(np.argmin(distances)) if distances and min(distances) < 2 + len(point) / 2 else None


def fit_laplace_mode(
    density: PosteriorDensity,
    unconstraining: ElementwiseTransform,
    optimum: OptimizationState,
    known_modes: Sequence[LaplaceMode],
) -> LaplaceMode:
    """Refine an optimum and estimate its Hessian.

    Parameters far from their bounds are refined in their own coordinates, in which ridges are usually straight.

    Args:
        density: The posterior.
        unconstraining: The coordinates of `optimum`.
        optimum: The final state of a local optimization.
        known_modes: The refinement stops if it reaches one of these.

    Raises:
        ImproperPosteriorError: The mass does not decrease along some direction from the mode.
    """
    space = density.space
    point = unconstraining.apply_inverse(optimum.point[None])[0]
    slopes = np.exp(unconstraining.transform_coordinates(point[None])[1][0])
    widths = np.linalg.norm(optimum.axes, axis=1) / slopes
    linear_scale = np.maximum(widths, MIN_WIDTH_ULPS * np.spacing(np.abs(point)))
    linear = build_linear_transform(point, linear_scale, space.bounds, space.periodic)
    is_interior = np.minimum(point - linear.low, linear.high - point) > MIN_BOUND_DISTANCE_WIDTHS * widths
    is_confined = np.isfinite(space.bounds).any(axis=1) | (widths * slopes < MAX_LINEAR_WIDTH)
    is_linear = space.periodic | (is_interior & is_confined)
    transform = replace(
        linear,
        kind=np.where(is_linear, LINEAR, unconstraining.kind),
        center=np.where(is_linear, point, unconstraining.center),
        scale=np.where(is_linear, linear.scale, unconstraining.scale),
    )

    def has_reached_known_mode(transformed_point: Array, _: list[float]) -> bool:
        return find_mode_index(known_modes, transform.apply_inverse(transformed_point[None])[0]) is not None

    transformed, log_slopes = transform.transform_coordinates(point[None])
    relative_slopes = np.exp(log_slopes[0]) / slopes
    start_value = optimum.value - np.log(relative_slopes).sum()
    start = OptimizationState(transformed[0], start_value, relative_slopes[:, None] * optimum.axes)
    task = _refine_optimum(start, np.where(is_linear, MAX_LINEAR_STEP, MAX_STEP), has_reached_known_mode)
    [(state, is_smooth)] = run_transformed_tasks([task], density, transform)

    location = transform.apply_inverse(state.point[None])[0]
    _, log_slopes = transform.transform_coordinates(location[None])
    log_density = state.value + log_slopes.sum()
    check_divergence(density, unconstraining.transform_coordinates(location[None])[0][0])
    check_flat_directions(density, location, log_density, state.axes / np.exp(log_slopes.T))
    max_widths = np.where(is_linear, (transform.high - transform.low) / transform.scale, MAX_UNCONSTRAINED_WIDTH)
    approximation, log_mass = build_laplace_density(transform, limit_axis_lengths(state, max_widths))
    if log_mass == -np.inf:
        approximation, log_mass = build_laplace_density(transform, replace(state, axes=np.eye(len(point))))
        is_smooth = False
    return LaplaceMode(approximation, location, log_density, log_mass, is_smooth)


def _refine_optimum(
    state: OptimizationState, max_step: Array, should_stop: Callable[[Array, list[float]], bool]
) -> EvaluationTask[tuple[OptimizationState, bool]]:
    """Alternate Hessian estimates with BFGS, which stalls on a poor one. Also return whether the maximum is smooth."""
    best_state, best_log_mass = state, -np.inf
    for _ in range(MAX_REFINEMENT_COUNT):
        state, predicted_gain = yield from estimate_hessian(state)
        if predicted_gain < CONVERGED_GAIN:
            return state, True
        log_mass = state.value + np.linalg.slogdet(state.axes).logabsdet
        if log_mass < best_log_mass - MAX_LOG_MASS_DECREASE:
            break  # higher density but less mass: the neck of a funnel, which has no maximum
        if log_mass > best_log_mass:
            best_state, best_log_mass = state, log_mass
        improved = yield from maximize_bfgs(state, should_stop=should_stop, max_step=max_step, has_scaled_axes=True)
        has_stalled = improved.value - state.value < STALLED_GAIN
        state = replace(improved, axes=state.axes)
        if has_stalled or should_stop(state.point, []):
            return state, predicted_gain < (MAX_SMOOTH_PREDICTED_GAIN if has_stalled else 1)
    return best_state, False
