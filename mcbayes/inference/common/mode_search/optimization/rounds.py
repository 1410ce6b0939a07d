"""Rounds of local optimizations. All sources of starts run concurrently, so that they share each batch of calls."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.mode_search.optimization.multistart import propose_starts
from mcbayes.inference.common.mode_search.optimization.optima import (
    NEGLIGIBLE_LOG_RATIO,
    LocalOptimum,
    find_heaviest_alias,
    merge_optima,
)
from mcbayes.inference.common.mode_search.optimization.problem import SearchEvaluator, SearchTask
from mcbayes.inference.common.mode_search.optimization.reinsertion import (
    ComponentScan,
    propose_exchanges,
    scan_component,
    scan_grid,
)
from mcbayes.inference.common.mode_search.optimization.ridges import scan_ridges
from mcbayes.inference.common.mode_search.optimization.state import GlobalSearchState
from mcbayes.inference.common.mode_search.optimization.trust_region import LocalOptimizer
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import gather_tasks

# All heuristic.
MAX_ITERATE_COUNT = 2000
MAX_ALIAS_DEFICIT = 0.1  # in log-density
MIN_ALIAS_LOG_MASS_RANGE = 1.0
MAX_IMMEDIATE_CYCLE_COUNT = 300.0  # a larger grid waits until the best optimum stops improving


class _OptimizationPool:
    """Local optimizations that share their best log-density, and their results."""

    def __init__(self, state: GlobalSearchState, evaluator: SearchEvaluator) -> None:
        converged = [optimum for optimum in state.optima if optimum.has_converged]
        best_log_density = state.optima[0].log_density if state.optima else -np.inf
        self.optimizer = LocalOptimizer(
            state.box, state.is_linear, evaluator.residual_count > 0, state.noise, converged, best_log_density
        )
        if (density := evaluator.problem.density).gradient is not None:
            self.optimizer.compute_gradients = density.compute_gradients
        self.optima: list[LocalOptimum] = []

    def optimize_starts(self, starts: Iterable[Array], is_scan: bool = True) -> SearchTask[None]:
        """Optimize all parameters from each of `starts`, of shape (d,); they derive from an optimum if `is_scan`."""
        results = yield from gather_tasks(map(self.optimizer.maximize_density, starts))
        self.optima += [replace(optimum, scan_hit_count=int(is_scan)) for optimum in filter(None, results)]

    def update_state(self, state: GlobalSearchState) -> GlobalSearchState:
        """Return `state` with the optima and the iterates of high density."""
        optimizer, dimension = self.optimizer, len(state.is_linear)
        min_log_density = optimizer.best_log_density - NEGLIGIBLE_LOG_RATIO - dimension / 2
        points = np.reshape([point for point, _ in optimizer.iterates], (-1, dimension))
        iterates = DensityPoints(points, np.array([log_density for _, log_density in optimizer.iterates], float))
        iterates = DensityPoints.concatenate([state.iterates, iterates])
        iterates = iterates[iterates.log_density > min_log_density][-MAX_ITERATE_COUNT:]
        return replace(state, optima=merge_optima(state.optima, self.optima, state.box), iterates=iterates)


def optimize_starts(state: GlobalSearchState, evaluator: SearchEvaluator, starts: Array) -> GlobalSearchState:
    """Optimize all parameters from each of `starts` (n, d), and merge the results into the state."""
    pool = _OptimizationPool(state, evaluator)
    evaluator.run_task(pool.optimize_starts(starts, is_scan=False))
    return pool.update_state(state)


def run_round(
    state: GlobalSearchState, evaluator: SearchEvaluator, rng: np.random.Generator, has_multistart: bool = True
) -> GlobalSearchState:
    """Optimize from reinsertions of the pending components and, if `has_multistart`, from new draws.

    Every second multistart round scans all components again. A round ends with at most one grid.
    """
    pool, following = _OptimizationPool(state, evaluator), state
    should_rescan = has_multistart and state.round_count % 2 == 0
    indices = range(len(state.components)) if should_rescan else state.pending_components
    scans: list[ComponentScan] = []
    scanned_state, aliased_indices = state, _find_aliased_periods(state)
    if state.grids:  # one period is scanned with the others at the aliases that have the mass
        heaviest = state.optima[find_heaviest_alias(state.optima, MAX_ALIAS_DEFICIT)]
        scanned_state = replace(state, optima=(heaviest,))

    def run_multistart() -> SearchTask[None]:
        nonlocal following
        starts, draws = yield from propose_starts(state, evaluator.problem, rng)
        following = replace(
            state, draws=draws.points, draw_log_density=draws.log_density, round_count=state.round_count + 1
        )
        yield from pool.optimize_starts(starts, is_scan=False)

    def run_scan(index: int) -> SearchTask[None]:
        scan = yield from scan_component(scanned_state, evaluator.problem, index, pool.optimize_starts, rng)
        scans.append(scan)
        for period_index in aliased_indices:
            if scan.scanner.profile.is_member[period_index] and not scan.oscillation:
                starts = yield from scan.scanner.scan_prior_quantiles(period_index)
                yield from pool.optimize_starts(starts)

    def run_ridge_scans() -> SearchTask[None]:
        starts = yield from scan_ridges(state, evaluator.problem, rng)
        yield from pool.optimize_starts(starts)

    tasks = [*map(run_scan, indices)]
    if indices:
        tasks += [run_ridge_scans(), pool.optimize_starts(propose_exchanges(state, rng))]
    evaluator.run_tasks([*tasks, run_multistart()] if has_multistart else tasks)
    idle_components = {*state.idle_components} - {*indices} | {scan.component_index for scan in scans if scan.is_idle}
    following = replace(
        pool.update_state(following),
        idle_components=tuple(sorted(idle_components)),
        grids=(*state.grids, *filter(None, (scan.final_grid for scan in scans))),
        pending_components=tuple(sorted(scan.component_index for scan in scans if scan.oscillation)),
    )
    if not following.pending_components:
        return following
    # The weakest component is the most likely to be wrong, and a change of it invalidates the grids of the others.
    scan = min((scan for scan in scans if scan.oscillation), key=lambda scan: scan.gain)
    assert scan.oscillation is not None
    is_outdated = following.optima[0].log_density > state.optima[0].log_density + NEGLIGIBLE_LOG_RATIO
    if is_outdated and scan.oscillation[1].cycle_count > MAX_IMMEDIATE_CYCLE_COUNT:
        return following
    period_indices = [
        *(grid.index for grid in state.grids),
        *(each.oscillation[0] for each in scans if each.oscillation),
    ]
    return _resolve_oscillation(following, evaluator, scan, period_indices)


def _find_aliased_periods(state: GlobalSearchState) -> list[int]:
    """Return the parameters that have had a grid, if the best density recurs with unequal masses."""
    if not state.grids:
        return []
    min_log_density = state.optima[0].log_density - MAX_ALIAS_DEFICIT
    log_masses = [optimum.log_mass for optimum in state.optima if optimum.log_density > min_log_density]
    return sorted({grid.index for grid in state.grids}) if np.ptp(log_masses) > MIN_ALIAS_LOG_MASS_RANGE else []


def _resolve_oscillation(
    state: GlobalSearchState, evaluator: SearchEvaluator, scan: ComponentScan, period_indices: list[int]
) -> GlobalSearchState:
    """Optimize from the peaks of a grid. The component stays pending, to count its cycles at the new optimum."""
    initial_call_count = evaluator.call_count
    starts, record = evaluator.run_task(scan_grid(state, scan, period_indices))
    state = optimize_starts(state, evaluator, starts)
    # Without an amplitude the null fit is the best optimum, so its improvement outdates the grid only if another
    # period may have changed too.
    if scan.scanner.profile.amplitude is None and set(period_indices) == {record.index}:
        record = replace(record, null_log_density=state.optima[0].log_density)
    grid_call_count = state.grid_call_count + evaluator.call_count - initial_call_count
    return replace(state, grids=(*state.grids, record), grid_call_count=grid_call_count)
