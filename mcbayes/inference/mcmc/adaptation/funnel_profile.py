"""A density for a funnel, from Laplace approximations given its scale parameter (Tierney & Kadane 1986).

A fit to draws ends where they do. These approximations follow the neck until its mass is negligible.
"""

from itertools import pairwise

import numpy as np
from scipy.special import ndtri

from mcbayes.distributions.fitted_density import FittedDensity
from mcbayes.distributions.student_mixture import build_standard_mixture
from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.common.transformed_density import embed_task, run_transformed_tasks
from mcbayes.numerics.arrays import TINY, Array
from mcbayes.numerics.bfgs import EvaluationTask, OptimizationState, maximize_bfgs
from mcbayes.numerics.conditional_gaussian_map import ConditionalGaussianMap, factorize_gaussian, interpolate_gaussian
from mcbayes.numerics.hessian import estimate_hessian
from mcbayes.numerics.transforms import LINEAR, SOFT_LOG, ElementwiseTransform
from mcbayes.numerics.triangular_map import build_affine_map
from mcbayes.numerics.weights import normalize_log_weights

# All heuristic. One Laplace approximation:
OPTIMIZER_TOLERANCE, MAX_ITERATION_COUNT, MAX_PREDICTED_GAIN = 0.05, 25, 2
HESSIAN_ATTEMPT_COUNT = 2
# The knots. A divergence is that of the extrapolated Gaussian; interpolation has about 1/64 of it.
INITIAL_STEP, STEP_FACTOR_BOUNDS, MAX_STEP_COUNT, MAX_FAILURE_COUNT = 0.4, (0.8, 2.0), 20, 6
TARGET_DIVERGENCE, MAX_DIVERGENCE = 1.5, 20
MAX_LOG_MASS_DECREASE = 9  # leaves about 1e-4 of the mass beyond the last knot
MIN_LOG_VOLUME_RANGE = 3  # of the conditional densities; with less, there is no funnel
# The marginal density:
CELLS_PER_INTERVAL, MIN_CELL_MASS, MIN_TAIL_MASS = 6, 1e-12, 1e-9


@np.errstate(all="ignore")
def fit_funnel_density(density: LogDensity, standardizing: ElementwiseTransform, column: int) -> FittedDensity | None:
    """Approximate `density` by a Gaussian given parameter `column`, in about 15 d^2 likelihood calls.

    Args:
        density: The posterior.
        standardizing: A linear transform to its approximate center and widths.
        column: The index of the scale parameter.

    Returns:
        The approximation, or None if it is no funnel, or has no conditional maximum, as with a second funnel.
    """
    dimension = density.space.dimension
    is_logarithmic = (np.arange(dimension) == column) & np.isfinite(density.space.bounds).any(axis=1)
    transform = standardizing.replace_kinds(np.where(is_logarithmic, SOFT_LOG, LINEAR), standardizing.scale)
    first_task = _fit_laplace_approximation(np.zeros(dimension - 1), np.eye(dimension - 1), column, 0.0)
    [first] = run_transformed_tasks([first_task], density, transform)
    if first is None:
        return None
    tasks = [_follow_funnel(first, column, step) for step in (-INITIAL_STEP, INITIAL_STEP)]
    lower, upper = run_transformed_tasks(tasks, density, transform)
    regressions = dict(sorted((lower | upper).items()))
    if np.ptp([table[:, -1].sum() for table in regressions.values()]) < MIN_LOG_VOLUME_RANGE:
        return None
    [funnel_map] = run_transformed_tasks([_tabulate_marginal(regressions, column)], density, transform)
    if funnel_map is None:
        return None
    identity = build_affine_map(np.zeros(dimension), np.eye(dimension))
    return FittedDensity(transform, identity, build_standard_mixture(dimension), funnel_map)


def _fit_laplace_approximation(
    mean: Array, axes: Array, column: int, knot: float
) -> EvaluationTask[OptimizationState | None]:
    """Return the smooth maximum near a predicted Gaussian, if there is one, with coordinate `column` at `knot`."""
    point = np.insert(mean, column, knot)
    [log_density] = yield point[None]
    if not np.isfinite(log_density):
        return None
    start, is_free = OptimizationState(mean, log_density, axes), np.arange(len(point)) != column
    task = maximize_bfgs(
        start, OPTIMIZER_TOLERANCE, lambda _, values: len(values) > MAX_ITERATION_COUNT, has_scaled_axes=True
    )
    optimum = yield from embed_task(task, point, is_free)
    optimum, gain = yield from embed_task(estimate_hessian(optimum, max_attempts=HESSIAN_ATTEMPT_COUNT), point, is_free)
    return optimum if gain < MAX_PREDICTED_GAIN else None


def _follow_funnel(first: OptimizationState, column: int, step: float) -> EvaluationTask[dict[float, Array]]:
    """Return `factorize_gaussian` by knot, from `first` at 0 in the direction of `step`, with adaptive steps."""
    regressions = {0.0: factorize_gaussian(first.point, first.axes)}
    knot, max_log_mass, failure_count = 0.0, first.value + regressions[0.0][:, -1].sum(), 0
    for _ in range(MAX_STEP_COUNT):
        mean, axes = interpolate_gaussian(list(regressions), list(regressions.values()), knot + step)
        optimum = yield from _fit_laplace_approximation(mean, axes, column, knot + step)
        divergence = np.inf if optimum is None else _compute_divergence(mean, axes, optimum)
        if optimum is not None and divergence < MAX_DIVERGENCE:
            knot += step
            regressions[knot] = factorize_gaussian(optimum.point, optimum.axes)
            log_mass = optimum.value + regressions[knot][:, -1].sum()
            max_log_mass = max(max_log_mass, log_mass)
            if log_mass + np.log1p(abs(knot)) < max_log_mass - MAX_LOG_MASS_DECREASE:
                break
            step *= np.clip((TARGET_DIVERGENCE / (divergence + TINY)) ** 0.25, *STEP_FACTOR_BOUNDS)
        elif (failure_count := failure_count + 1) < MAX_FAILURE_COUNT:
            step /= 2
        else:
            break
    return regressions


def _compute_divergence(mean: Array, axes: Array, optimum: OptimizationState) -> float:
    """Return the Kullback-Leibler divergence of a Gaussian from that of `optimum`, to second order in log scales."""
    whitened = np.linalg.lstsq(optimum.axes, np.column_stack([axes, mean - optimum.point]), rcond=0)[0]
    log_scale_ratios = np.log(np.linalg.svdvals(whitened[:, :-1]))
    return float(log_scale_ratios @ log_scale_ratios + whitened[:, -1] @ whitened[:, -1] / 2)


def _tabulate_marginal(regressions: dict[float, Array], column: int) -> EvaluationTask[ConditionalGaussianMap | None]:
    """Evaluate the interpolated conditional maxima on a fine grid, whose Laplace masses give the marginal density."""
    knots, tables = list(regressions), list(regressions.values())
    extended_knots = [2 * knots[0] - knots[1], *knots, 2 * knots[-1] - knots[-2]]
    edges = np.unique([np.linspace(*interval, CELLS_PER_INTERVAL + 1) for interval in pairwise(extended_knots)])
    centers = (edges[:-1] + edges[1:]) / 2
    means, axes = zip(*(interpolate_gaussian(knots, tables, center) for center in centers), strict=True)
    log_density = yield np.insert(np.array(means), column, centers, axis=1)
    log_masses = log_density + np.log(np.einsum("kii->ki", axes)).sum(axis=1) + np.log(np.diff(edges))
    masses = np.maximum(normalize_log_weights(log_masses), MIN_CELL_MASS)
    levels = np.cumsum(masses) / masses.sum()
    is_inner = np.minimum(levels, 1 - levels) > MIN_TAIL_MASS
    if is_inner.sum() < 2:
        return None
    return ConditionalGaussianMap(
        column, np.array(knots), np.array(tables), edges[1:][is_inner], ndtri(levels[is_inner])
    )
