"""Removal of one component from the best optimum, and optimization from its best reinsertions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from mcbayes.inference.common.mode_search.optimization.multistart import MIN_ROUND_POINT_COUNT
from mcbayes.inference.common.mode_search.optimization.optima import (
    MIN_LOG_IMPROVEMENT,
    NEGLIGIBLE_LOG_RATIO,
    merge_optima,
)
from mcbayes.inference.common.mode_search.optimization.problem import SearchProblem, SearchTask
from mcbayes.inference.common.mode_search.optimization.profiles import ComponentProfile, build_profile
from mcbayes.inference.common.mode_search.optimization.scans import ComponentScanner
from mcbayes.inference.common.mode_search.optimization.state import MIN_ROUND_COUNT, GlobalSearchState, GridRecord
from mcbayes.inference.common.mode_search.optimization.structure import Component, get_off_values
from mcbayes.inference.common.mode_search.optimization.trust_region import LocalOptimizer
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import gather_tasks
from mcbayes.numerics.oscillation import Oscillation

# All values are heuristic.
SCAN_POINTS_PER_MEMBER = 40
SCAN_START_COUNT_RANGE = (2, 3)  # within it, one per member
PROJECTED_SCAN_DIVISOR = 4  # a projected candidate takes several calls
MAX_IDLE_GAIN = 10.0  # a component that gains less log-density may be fitting noise
IDLE_SCAN_FACTOR = 4
MAX_NULL_CHANGE = 0.2  # of a component's gain; a smaller change of the other components leaves its grid valid
MAX_EXCHANGED_NULL_CHANGE = 0.2  # in log-density
SCREENING_GAIN_MARGIN = 0.2  # of a component's gain, which readjusting the other components may recover
SPLIT_FRACTION = 0.2


@dataclass
class ComponentScan:
    """The findings of `scan_component`.

    Attributes:
        component_index: Into the state's components.
        scanner: Draws and scores the component's candidates.
        gain: The log-density that the component adds to the best optimum.
        is_repeat: Whether `oscillation` has had a grid that proved too sparse.
        oscillation: The index of a member that needs a grid, and its oscillation.
        final_grid: The valid grid, if it has proved to be dense enough.
    """

    component_index: int
    scanner: ComponentScanner
    gain: float
    is_repeat: bool = False
    oscillation: tuple[int, Oscillation] | None = None
    final_grid: GridRecord | None = None

    @property
    def is_idle(self) -> bool:
        """Whether the component adds almost nothing to the fit."""
        return self.scanner.profile.amplitude is not None and self.gain < MAX_IDLE_GAIN


def _refit_without(state: GlobalSearchState, problem: SearchProblem, component: Component) -> SearchTask[Array]:
    """Return the best point with `component` off and the others refitted, which only a long search can afford."""
    point = state.optima[0].point
    if state.round_count < MIN_ROUND_COUNT:
        return point
    is_amplitude = np.arange(len(point)) == component.amplitude
    is_free = ~is_amplitude & ~np.isin(np.arange(len(point)), component.members)
    optimizer = LocalOptimizer(state.box, state.is_linear, problem.residual_count > 0, state.noise)
    refit = yield from optimizer.maximize_density(np.where(is_amplitude, get_off_values(state.box), point), is_free)
    return refit.point if refit else point


def _select_profile(state: GlobalSearchState, problem: SearchProblem, index: int) -> SearchTask[ComponentProfile]:
    """Profile a component's amplitude. A nonlinear one is a member instead in every second repetition of a scan."""
    component = state.components[index]
    is_repeat = index not in (*state.pending_components, *state.idle_components)
    if (amplitude := component.amplitude) is not None:
        if state.is_linear[amplitude] or not is_repeat or state.round_count % 4 == 0:
            profile = yield from build_profile(state, component, (yield from _refit_without(state, problem, component)))
            if np.isfinite(profile.null_fit.log_density):
                return profile
        members = component.members if state.is_linear[amplitude] else (amplitude, *component.members)
        component = Component(None, members)
    return (yield from build_profile(state, component, state.optima[0].point))


def scan_component(
    state: GlobalSearchState,
    problem: SearchProblem,
    component_index: int,
    optimize_starts: Callable[[Array], SearchTask[None]],
    rng: np.random.Generator,
) -> SearchTask[ComponentScan]:
    """Pass the best reinsertions (n, d) of a component to `optimize_starts`, and test whether it needs a grid."""
    best = state.optima[0]
    profile = yield from _select_profile(state, problem, component_index)
    scanner = ComponentScanner(problem, profile, best, state.decade_counts, rng)
    grids = _find_valid_grids(state, profile)
    previous = next((grid for grid in grids if not grid.is_final), None)
    # A component with an amplitude has one period. One without may hold several, as with sine and cosine pairs.
    is_unscanned = profile.is_member & (profile.amplitude is None or not grids)
    is_unscanned[[grid.index for grid in grids]] = False
    gain = float(best.log_density - profile.null_fit.log_density)
    scan = ComponentScan(component_index, scanner, gain)

    def reinsert_randomly() -> SearchTask[None]:
        point_count = state.growth * SCAN_POINTS_PER_MEMBER * int(profile.is_member.sum())
        if profile.amplitude is None:
            point_count = max(point_count // PROJECTED_SCAN_DIVISOR, MIN_ROUND_POINT_COUNT)
        point_count *= IDLE_SCAN_FACTOR if scan.is_idle else 1
        should_locate_data = profile.amplitude is not None and (scan.is_idle or state.round_count >= MIN_ROUND_COUNT)
        start_count = int(np.clip(profile.is_member.sum(), *SCAN_START_COUNT_RANGE)) + state.growth - 1
        starts = yield from scanner.scan_randomly(point_count, start_count, should_locate_data)
        yield from optimize_starts(starts)

    def reinsert_harmonics(index: int) -> SearchTask[None]:
        starts = yield from _build_grid_scanner(state, scanner, [grid.index for grid in state.grids]).scan_harmonics(
            index
        )
        yield from optimize_starts(starts)

    def count_cycles() -> SearchTask[None]:
        if previous:
            is_counted = profile.is_member & ~is_unscanned
            found = yield from scanner.find_oscillation(is_counted, state.noise, is_repeat=True)
            if found and not replace(previous, required_cycle_count=found[1].cycle_count).is_resolved:
                scan.oscillation, scan.is_repeat = found, True
                return
            scan.final_grid = replace(previous, is_final=True)
        scan.oscillation = yield from scanner.find_oscillation(is_unscanned, state.noise, is_repeat=False)

    tasks = [reinsert_randomly(), count_cycles()]
    if previous and profile.is_member[previous.index]:
        tasks.append(reinsert_harmonics(previous.index))
    yield from gather_tasks(tasks)
    return scan


def scan_grid(
    state: GlobalSearchState, scan: ComponentScan, period_indices: list[int]
) -> SearchTask[tuple[Array, GridRecord]]:
    """Resolve the oscillation of `scan`. Return a start at each competitive peak, shape (n, d), and the record.

    The other parameters in `period_indices` also oscillate, so a random value of one would hide every peak.
    """
    assert scan.oscillation is not None
    (index, oscillation), scanner = scan.oscillation, _build_grid_scanner(state, scan.scanner, period_indices)
    starts, resolved_cycle_count = yield from scanner.scan_grid(index, oscillation)
    starts = yield from _screen_starts(state, scanner.problem, scanner.profile, starts)
    null_log_density = float(scanner.profile.null_fit.log_density)
    return starts, GridRecord(index, null_log_density, resolved_cycle_count, oscillation.cycle_count, scan.is_repeat)


def _build_grid_scanner(
    state: GlobalSearchState, scanner: ComponentScanner, period_indices: list[int]
) -> ComponentScanner:
    """Add the members of all components to one without an amplitude: a shared period has its phases in them."""
    if scanner.profile.amplitude is not None:
        return scanner
    is_member = scanner.profile.is_member.copy()
    is_member[[index for component in state.components for index in component.members]] = True
    is_member[period_indices] = False
    return replace(scanner, profile=replace(scanner.profile, is_member=is_member))


def _find_valid_grids(state: GlobalSearchState, profile: ComponentProfile) -> list[GridRecord]:
    """Return the latest grid of each period that was scanned against the same fit of the other components."""
    null_log_density, grids = profile.null_fit.log_density, {}
    own_tolerance = MIN_LOG_IMPROVEMENT + MAX_NULL_CHANGE * (state.optima[0].log_density - null_log_density)
    for grid in state.grids:
        change = abs(grid.null_log_density - null_log_density)
        is_valid = profile.is_member[grid.index] and change < own_tolerance
        if profile.amplitude is not None:  # interchangeable components may have exchanged their signals since
            has_same_range = (profile.is_member & state.box.compare_ranges()[grid.index]).any()
            is_valid |= has_same_range and change < MAX_EXCHANGED_NULL_CHANGE
        if is_valid:
            grids[grid.index if profile.amplitude is None else -1] = grid
    return list(grids.values())


def _screen_starts(
    state: GlobalSearchState, problem: SearchProblem, profile: ComponentProfile, starts: Array
) -> SearchTask[Array]:
    """Optimize only the component from each start, which is cheaper; return the competitive results."""
    is_free = profile.is_member | (np.arange(len(state.is_linear)) == profile.amplitude)
    if profile.amplitude is None or 2 * is_free.sum() > len(is_free):
        return starts
    optimizer = LocalOptimizer(state.box, state.is_linear, problem.residual_count > 0, state.noise)
    results = yield from gather_tasks(optimizer.maximize_density(start, is_free) for start in starts)
    optima = merge_optima((), filter(None, results), state.box)
    margin = (
        NEGLIGIBLE_LOG_RATIO + SCREENING_GAIN_MARGIN * max(optima[0].log_density - profile.null_fit.log_density, 0)
        if optima
        else 0
    )
    return np.array([optimum.point for optimum in optima if optimum.log_density > optima[0].log_density - margin])


def propose_exchanges(state: GlobalSearchState, rng: np.random.Generator) -> list[Array]:
    """For each pair of components with equally many members, exchange them, and split each one in two."""
    best, starts = state.optima[0], []
    widths = best.widths
    for pair in combinations((component for component in state.components if component.amplitude is not None), 2):
        first, second = ([component.amplitude, *component.members] for component in pair)
        if len(first) != len(second) or set(first) & set(second):
            continue
        exchanged = best.point.copy()
        exchanged[first + second] = best.point[second + first]
        starts.append(exchanged)
        strong = max(first, second, key=lambda indices: abs(best.point[indices[0]]) / widths[indices[0]])
        halved = best.point[strong] / np.where(np.arange(len(strong)) == 0, 2, 1)
        # A standard deviation times the significance is the change that alters the component's shape.
        significance = abs(best.point[strong[0]]) / widths[strong[0]]
        offsets = SPLIT_FRACTION * significance * widths[strong] * rng.normal(size=len(strong))
        split = best.point.copy()
        split[first], split[second] = halved + offsets, halved - offsets
        starts.append(state.box.clip_points(split))
    return [start for start in starts if np.array_equal(start, state.box.clip_points(start))]
