"""Multistart mode search with gradients, and the choice of where the walkers start.

The density of a hierarchical model can be unbounded in the neck of a funnel, which has little mass. So a maximum counts
as a mode only if it is smooth, and walkers start from whichever iterate has the best evidence lower bound (ELBO), as in
Pathfinder (Zhang et al. 2022).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcbayes.inference.common.reference_sampler import ReferenceSampler
from mcbayes.inference.gradient.approximations import GaussianApproximation, fit_conditional_scales, fit_laplace_metric
from mcbayes.inference.gradient.density import GradientDensity
from mcbayes.inference.gradient.metric import MAX_DENSE_DIMENSION, Metric
from mcbayes.inference.gradient.starts import draw_starts, scan_coordinates
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import run_batched_tasks
from mcbayes.numerics.lbfgs import OptimizationPath, maximize_lbfgs
from mcbayes.numerics.weights import normalize_log_weights

# All heuristic.
FIRST_START_COUNT, CENTRAL_START_COUNT, ROUND_START_COUNT = 4, 2, 8
MIN_START_COUNT, MAX_START_COUNT = 12, 100
ITERATION_LIMIT, UNSCALED_ITERATION_LIMIT = 200, 500  # with and without a Hessian as the preconditioner
MAX_REFINEMENT_COUNT = 3  # Hessians per optimization
MAX_FAILED_REFINEMENT_COUNT = 2  # optimizations per round that are refined while none leads to a mode
MAX_FINAL_GAIN = 0.05  # in log-density, of the optimization that confirms a mode
NEGLIGIBLE_LOG_MASS = 14.0  # below the best mode; generous, since the Laplace estimate is rough
SEGMENT_FRACTIONS = np.array([0.09, 0.29, 0.47, 0.71, 0.93])  # uneven, so that they miss a periodic function's maxima
MIN_BARRIER = 0.1  # in log-density, between two modes
MAX_MODE_COUNT = 8  # each needs several walkers
CONFIRMED_HIT_COUNT, MAX_UNCONFIRMED_MASS = 3, 0.05
ELBO_MARGIN, ELBO_MARGIN_PER_DIMENSION = 10, 0.25


@dataclass(frozen=True)
class GradientSearch:
    """The search between two rounds.

    Attributes:
        modes: Those of significant mass, in decreasing order of it.
        iterates: Points along each optimization of the first round, shape (n, d) each.
        start_count: The number of optimizations.
        scanned_log_mass: The log mass of the latest mode through which the axes were scanned.
    """

    modes: tuple[GaussianApproximation, ...] = ()
    iterates: tuple[Array, ...] = ()
    start_count: int = 0
    scanned_log_mass: float = -np.inf

    @property
    def needs_scan(self) -> bool:
        return bool(self.modes) and self.modes[0].log_mass > self.scanned_log_mass + MIN_BARRIER

    @property
    def has_confirmed_modes(self) -> bool:
        """Whether most of the mass is in modes reached so often that similar ones are unlikely to be missing."""
        if not self.modes:
            return True
        masses = normalize_log_weights(np.array([mode.log_mass for mode in self.modes]))
        is_unconfirmed = [mode.hit_count < CONFIRMED_HIT_COUNT for mode in self.modes]
        return bool(masses @ is_unconfirmed < MAX_UNCONFIRMED_MASS)

    @property
    def may_lack_modes(self) -> bool:
        """Whether several modes were each reached rarely, which suggests that there are more (Good 1953)."""
        return not self.has_confirmed_modes and sum(mode.hit_count < CONFIRMED_HIT_COUNT for mode in self.modes) > 1

    def is_finished(self, effort: float) -> bool:
        """Return whether to stop. `effort` scales the numbers of starts."""
        if self.start_count >= MAX_START_COUNT * effort:
            return True
        min_start_count = MIN_START_COUNT * effort * max(1, len(self.modes))
        return self.start_count >= min_start_count and self.has_confirmed_modes and not self.needs_scan


def run_search_round(
    search: GradientSearch,
    density: GradientDensity,
    reference: ReferenceSampler,
    known_modes: Array,
    rng: np.random.Generator,
) -> GradientSearch:
    """Optimize from draws of the prior and from the other maxima along the axes through a new best mode.

    The first round also starts from `known_modes`, points of shape (n, d) in which an unknown value is NaN.
    """
    if search.start_count:
        starts = draw_starts(density, reference, ROUND_START_COUNT, 1, rng)
    else:
        starts = draw_starts(density, reference, FIRST_START_COUNT, CENTRAL_START_COUNT, rng)
        known_starts = density.to_coordinates(known_modes)
        starts = np.vstack([starts, np.where(np.isfinite(known_starts), known_starts, starts[0])])
    independent_count, modes = len(starts), list(search.modes)
    if search.needs_scan:
        starts = np.vstack([starts, scan_coordinates(density, reference, modes[0].mean, ROUND_START_COUNT, rng)])
        search = replace(search, scanned_log_mass=modes[0].log_mass)
    metric = modes[0].metric if modes else Metric.from_scales(np.ones(density.space.dimension))
    paths = optimize_starts(starts, metric, density, ITERATION_LIMIT if modes else UNSCALED_ITERATION_LIMIT)
    for rank, start_index in enumerate(np.argsort([-path.value for path in paths])):
        path = paths[start_index]
        if not modes and rank >= MAX_FAILED_REFINEMENT_COUNT:
            break
        if modes and not search.modes:  # the first mode's Hessian is a far better preconditioner
            [path] = optimize_starts(path.point[None], modes[0].metric, density)
        if (index := _assign_path(path, modes, density, rng)) is not None:
            # A start that derives from the best mode does not confirm it.
            increment = int(start_index < independent_count or index > 0)
            modes[index] = replace(modes[index], hit_count=modes[index].hit_count + increment)
    modes.sort(key=lambda mode: -mode.log_mass)
    return replace(
        search,
        modes=tuple(mode for mode in modes[:MAX_MODE_COUNT] if mode.log_mass > modes[0].log_mass - NEGLIGIBLE_LOG_MASS),
        iterates=search.iterates or tuple(path.iterates for path in paths),
        start_count=search.start_count + len(starts),
    )


def optimize_starts(
    starts: Array,
    metric: Metric,
    density: GradientDensity,
    iteration_limit: int = ITERATION_LIMIT,
    *,
    has_jacobian: bool = True,
) -> list[OptimizationPath]:
    """Maximize the density from each of `starts`, shape (n, d), in shared batches."""
    tasks = (maximize_lbfgs(start, metric.apply_covariance, iteration_limit) for start in starts)
    return run_batched_tasks(tasks, lambda points: density.evaluate_objective(points, has_jacobian=has_jacobian))


def _assign_path(
    path: OptimizationPath, modes: list[GaussianApproximation], density: GradientDensity, rng: np.random.Generator
) -> int | None:
    """Return the index of the mode to which `path` leads, appending it to `modes` if it is new; or None if none."""
    dimension, scales = len(path.point), np.ones(len(path.point))
    # A mode far below the highest can hold more mass, unless it would have to be wider than the prior.
    min_value = max((mode.log_mass for mode in modes), default=-np.inf) - NEGLIGIBLE_LOG_MASS - dimension
    for _ in range(MAX_REFINEMENT_COUNT):
        if (index := _find_connected_mode(path, modes, density)) is not None or not path.value > min_value:
            return index
        scales = fit_conditional_scales(density, path.point, scales, rng)
        is_dense = dimension <= MAX_DENSE_DIMENSION
        metric, is_concave = (
            fit_laplace_metric(density, path.point, scales) if is_dense else (Metric.from_scales(scales), True)
        )
        [path] = optimize_starts(path.point[None], metric, density)
        if path.value - path.initial_value < MAX_FINAL_GAIN:
            if not is_concave:
                return None
            modes.append(GaussianApproximation(path.point, metric, path.value))
            return len(modes) - 1
    return _find_connected_mode(path, modes, density)


def _find_connected_mode(
    path: OptimizationPath, modes: Sequence[GaussianApproximation], density: GradientDensity
) -> int | None:
    """Return the index of a mode at least as high as the end of `path`, with no lower density on the segment to it."""
    for index, mode in enumerate(modes):
        if -np.inf < path.value < mode.log_target + MIN_BARRIER:
            segment = path.point + SEGMENT_FRACTIONS[:, None] * density.compute_offsets(mode.mean, path.point)
            if density.compute_log_target(segment).min() > path.value - MIN_BARRIER:
                return index
    return None


def select_initial_approximations(
    search: GradientSearch, density: GradientDensity, rng: np.random.Generator
) -> Sequence[GaussianApproximation]:
    """Return the Gaussians from which walkers start, the best first: the modes, unless iterates have a higher ELBO."""
    margin = ELBO_MARGIN + ELBO_MARGIN_PER_DIMENSION * density.space.dimension
    mode_elbo = search.modes[0].estimate_elbo(density, rng) if search.modes else -np.inf
    if search.modes and mode_elbo > search.modes[0].log_mass - margin:
        return search.modes
    candidates = [_select_iterate(iterates, density, rng) for iterates in search.iterates]
    candidates.sort(key=lambda pair: -pair[0])
    best_elbo = candidates[0][0]
    if search.modes and mode_elbo >= best_elbo:
        return search.modes
    other_modes = search.modes if len(search.modes) > 1 else ()
    return [*(candidate for elbo, candidate in candidates if elbo >= best_elbo - margin), *other_modes]


def _select_iterate(
    iterates: Array, density: GradientDensity, rng: np.random.Generator
) -> tuple[float, GaussianApproximation]:
    """Return the highest ELBO of a diagonal Gaussian around any of `iterates`, and that Gaussian."""
    scales, candidates = np.ones(iterates.shape[1]), []
    for point, value in zip(iterates, density.compute_log_target(iterates), strict=True):
        scales = fit_conditional_scales(density, point, scales, rng)
        candidate = GaussianApproximation(point, Metric.from_scales(scales), float(value))
        candidates.append((candidate.estimate_elbo(density, rng), candidate))
    return max(candidates, key=lambda pair: pair[0])
