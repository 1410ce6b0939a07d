"""The mode search of quadrature, which determines the initial panels.

An integral accurate to 1e-6 needs every mode, however narrow or close to another. In up to three dimensions they can
be found by dense scans around the optima of the shared global optimization, at a cost that MCMC avoids.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcbayes.inference.common.map_estimate import find_map_estimate
from mcbayes.inference.common.mode_search.label_switching import MAX_MODE_COUNT
from mcbayes.inference.common.mode_search.optimization.optima import select_significant_optima
from mcbayes.inference.common.mode_search.optimization.stages import find_optima
from mcbayes.inference.common.mode_search.optimization.summary import SearchSummary, summarize_search
from mcbayes.inference.common.mode_search.refinement import move_off_bounds
from mcbayes.inference.common.mode_search.search import build_search_problem
from mcbayes.inference.common.reference_sampler import ReferenceSampler
from mcbayes.inference.quadrature.integrand import Integrand
from mcbayes.inference.quadrature.neighbor_scan import scan_neighborhoods
from mcbayes.inference.quadrature.optimizer import LocalOptimizer, fit_search_transform
from mcbayes.inference.quadrature.prior_scan import scan_prior
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import OptimizationState
from mcbayes.numerics.hessian import estimate_hessian
from mcbayes.numerics.transforms import quantize_points

# All heuristic. Tolerances and deficits are in log-density or log mass.
STARTS_PER_EFFORT = 16
INITIAL_STEP = 0.1  # in unconstrained coordinates, where the prior is a few units wide
SEARCH_TOLERANCE, MAP_TOLERANCE = 1e-3, 1e-10
MAX_ROUND_COUNT = 5
NEGLIGIBLE_LOG_MASS_DEFICIT, NEGLIGIBLE_LOG_DENSITY_DEFICIT = 30.0, 90.0
SEGMENT_FRACTIONS = np.array([0.21, 0.5, 0.83])  # uneven, so that evenly spaced modes do not all coincide with them
MIN_ANTIMODE_DEPTH = 0.5  # two optima with no deeper minimum between them are one mode
MAX_AXIS_GROWTH = 1e6  # in estimating the Hessian
MAX_PREDICTED_GAIN = 10  # a larger Newton gain at an optimum means that the Hessian is meaningless
WIDTH_SCAN_FACTORS = 3.0 ** np.arange(-24, 2)  # times the prior's spread
SPREAD_QUANTILES = (0.1, 0.9)


@dataclass(frozen=True)
class GaussianMode:
    """The Laplace approximation of a mode.

    Attributes:
        point: The location, shape (d,).
        axes: A factor of the covariance, `axes @ axes.T`, shape (d, d).
        log_mass: The log of the height times the determinant of `axes`.
        hit_count: The number of optimizations that reached it.
    """

    point: Array
    axes: Array
    log_mass: float
    hit_count: int

    def compute_log_density(self, points: Array) -> Array:
        """Return the approximate unnormalized log-density at `points` (n, d), shape (n,)."""
        squared_distances = np.sum(np.linalg.solve(self.axes, (points - self.point).T) ** 2, axis=0)
        return self.log_mass - np.linalg.slogdet(self.axes)[1] - squared_distances / 2


@dataclass(frozen=True)
class ModeLocations:
    """The modes by decreasing mass, points (n, d) in the prior's support, and the search's statistics."""

    modes: list[GaussianMode]
    prior_points: Array
    start_count: int
    summary: SearchSummary | None = None


def locate_modes(integrand: Integrand, search: float, should_search_globally: bool = False) -> ModeLocations:
    """Optimize from prior draws, and then from scans around the modes until no new one is found.

    Args:
        integrand: The density.
        search: Multiplies the numbers of draws, starts and scanned points.
        should_search_globally: Whether to start from the optima of the global optimization too. A prior needs none.
    """
    rng, dimension = np.random.default_rng(0), integrand.space.dimension  # the integral does not depend on the seed
    effort = max(1, round(search * dimension))
    draws, prior_points = scan_prior(integrand, effort, rng)
    if integrand.space.integer.all():
        best = draws.select_highest(1)
        return ModeLocations([GaussianMode(best.points[0], np.eye(dimension), best.log_density[0], 1)], prior_points, 0)
    start_count = STARTS_PER_EFFORT * effort
    indices = np.union1d(np.argsort(-draws.log_density)[: start_count // 2], np.arange(len(draws))[:start_count])
    optimizer = LocalOptimizer(integrand, prior_points)
    starts = optimizer.transform_points(draws.points[indices])
    starts = np.where(np.isfinite(starts), starts, 0)  # a start on a bound
    steps, summary = np.full(starts.shape, INITIAL_STEP), None
    if should_search_globally:
        points, widths, summary = _optimize_globally(integrand, draws.select_highest(1).points, search)
        global_starts = optimizer.transform_points(points)
        global_steps = np.fmin(widths / np.exp(optimizer.restore_points(global_starts)[1]), INITIAL_STEP)
        is_usable = np.isfinite(global_starts).all(axis=1)
        starts, steps = np.vstack([starts, global_starts[is_usable]]), np.vstack([steps, global_steps[is_usable]])

    optima, states, modes = starts[:0], list[OptimizationState](), list[GaussianMode]()
    for _ in range(MAX_ROUND_COUNT):
        new_optima, new_states = optimizer.find_optima(starts, steps, SEARCH_TOLERANCE)
        optima, states = np.vstack([optima, new_optima]), states + new_states
        previous_count = len(modes)
        modes = _fit_modes(optimizer, optima, states, prior_points)
        if len(modes) == previous_count:
            break
        centers, axes = np.array([mode.point for mode in modes]), np.array([mode.axes for mode in modes])
        candidates = scan_neighborhoods(integrand, centers, axes, prior_points, effort, rng)[:start_count]
        starts = optimizer.transform_points(candidates.points)
        steps = candidates.steps / np.exp(optimizer.restore_points(starts)[1])
        is_usable = np.isfinite(starts + steps).all(axis=1)
        starts, steps = starts[is_usable], np.minimum(steps[is_usable], INITIAL_STEP)
        if not len(starts):
            break
    return ModeLocations(modes, prior_points, len(states) + (summary.start_count if summary else 0), summary)


def _optimize_globally(integrand: Integrand, known_points: Array, search: float) -> tuple[Array, Array, SearchSummary]:
    """Return the significant optima (n, d), their conditional standard deviations (n, d), and the statistics."""
    reference = ReferenceSampler(integrand.problem.reference, integrand.space)
    problem = replace(build_search_problem(integrand, reference, search), start=known_points[0])
    state = find_optima(problem, np.random.default_rng(0))
    optima = select_significant_optima(state.optima)[:MAX_MODE_COUNT]
    widths = np.array([optimum.widths for optimum in optima])
    points = integrand.space.to_parameter_values(np.array([move_off_bounds(optimum, state.box) for optimum in optima]))
    return points, widths, summarize_search(state, problem)


def find_map_point(integrand: Integrand, locations: ModeLocations) -> Array:
    """Maximize the posterior density from the best point evaluated so far. Return the result, shape (d,)."""
    best = integrand.history.best.points[0]
    if integrand.space.integer.all():
        return best
    transform = fit_search_transform(locations.prior_points, integrand.space.bounds)
    mode = max(locations.modes, key=lambda mode: mode.compute_log_density(best[None])[0])
    axes = np.exp(transform.transform_coordinates(best[None])[1].T) * mode.axes
    axes /= np.maximum(np.hypot.reduce(np.abs(axes), axis=1, keepdims=True), 1)  # slopes diverge at a bound
    return find_map_estimate(integrand, transform, axes, MAP_TOLERANCE)


def _fit_modes(
    optimizer: LocalOptimizer, optima: Array, states: Sequence[OptimizationState], prior_points: Array
) -> list[GaussianMode]:
    """Return the Laplace approximations of the distinct optima that have significant mass, by decreasing mass."""
    hit_counts = _group_optima(optimizer, optima, np.array([state.value for state in states]))
    tasks = [estimate_hessian(states[index], max_axis_growth=MAX_AXIS_GROWTH) for index in hit_counts]
    results = optimizer.run_tasks(tasks, optima[list(hit_counts)])
    modes = []
    for (index, hit_count), (state, predicted_gain) in zip(hit_counts.items(), results, strict=True):
        [point], [log_slopes] = optimizer.restore_points(optima[[index]])
        if predicted_gain < MAX_PREDICTED_GAIN:
            axes = np.eye(len(point))
            axes[np.ix_(optimizer.is_continuous, optimizer.is_continuous)] = state.axes
            axes = np.exp(log_slopes)[:, None] * axes
        else:
            axes = np.diag(_measure_widths(optimizer.integrand, point, prior_points))
        modes.append(GaussianMode(point, axes, state.value - log_slopes.sum() + np.linalg.slogdet(axes)[1], hit_count))
    modes.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass - NEGLIGIBLE_LOG_MASS_DEFICIT]


def _group_optima(optimizer: LocalOptimizer, optima: Array, values: Array) -> dict[int, int]:
    """Group optima that have no antimode between them. Map the index of each group's best to the group's size."""
    hit_counts: dict[int, int] = {}
    significant_count = np.count_nonzero(values > values.max() - NEGLIGIBLE_LOG_DENSITY_DEFICIT)
    for index in np.argsort(-values)[:significant_count]:
        leaders = np.array(list(hit_counts), int)
        points = optima[index] + SEGMENT_FRACTIONS[:, None, None] * (optima[leaders] - optima[index])
        points = quantize_points(points.reshape(-1, optima.shape[1]), ~optimizer.is_continuous)
        minima = optimizer.evaluate_objective(points).reshape(len(SEGMENT_FRACTIONS), -1).min(axis=0)
        is_connected = minima > values[index] - MIN_ANTIMODE_DEPTH
        leader = int(leaders[is_connected.argmax()] if is_connected.any() else index)
        hit_counts[leader] = hit_counts.get(leader, 0) + 1
    return hit_counts


def _measure_widths(integrand: Integrand, point: Array, prior_points: Array) -> Array:
    """Return the distance along each axis over which the log-density falls by 1, for a mode at an edge or plateau."""
    widths = np.ones(len(point))
    for column in np.flatnonzero(~integrand.space.integer):
        spread = np.ptp(np.quantile(prior_points[:, column], SPREAD_QUANTILES)) or abs(point[column]) or 1.0
        steps = spread * WIDTH_SCAN_FACTORS
        points = np.tile(point, (2 * len(steps) + 1, 1))
        points[1:, column] += np.r_[steps, -steps]
        log_density = integrand.compute_log_density(points)
        widths[column] = np.max(np.tile(steps, 2), where=log_density[1:] > log_density[0] - 1, initial=steps[0])
    return widths
