"""Adaptive scan of a univariate log-density of unknown location and scale, for its support, shape and propriety."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcbayes.numerics.arrays import Array

# These values are heuristics, unless an origin is given.
MAX_MAGNITUDE = 1e72  # its fourth power is still finite
MAGNITUDES = 10.0 ** np.r_[-72:-3:3, -3:5:0.25, 6:73:3]  # densest at ordinary scales
RELATIVE_OFFSETS = 10.0 ** np.r_[-12:0:2]  # of nodes from the origin
MAX_ORDINARY_SCALE = 1e55  # beyond it, or its inverse, MAGNITUDES are relative to the origin
MAX_UNIT = 1e232  # times MAX_MAGNITUDE, it is still finite
MIN_RELATIVE_MAGNITUDE = 1e-30  # of the width of the bounds
NEARBY_OFFSETS = np.r_[-6:7:0.37, 0:1:0.031]  # in widths of the support, where other components are most likely
MAX_NODE_COUNT = 2000
GEOMETRIC_SPLIT_RATIO = 4  # an interval whose ends differ by this factor is split at their geometric mean
ZERO_MARGIN = 4  # values within this multiple of the minimum magnitude count as 0

MAX_INTERVAL_MASS = 0.1
MAX_INTERVAL_ERROR = 1e-4  # mass fraction times the squared change in log-density
MAX_SQUARED_CHANGE = 100
MIN_PEAK_CURVATURE = 1  # second difference of the log-density

TAIL_RATIO = 1e3  # between the two distances at which a tail's power is measured
POLE_DISTANCES = np.array([1e-10, 1e-13])  # relative; above the float64 spacing
MIN_TAIL_DECAY = 0.01  # a tail as heavy as x^-(1 + this) counts as divergent
NEGLIGIBLE_LOG_DENSITY = -500  # relative to the maximum


@dataclass(frozen=True)
class DensityProfile:
    """A log-density tabulated along one axis.

    Attributes:
        nodes: Sorted coordinates, shape (n,).
        log_densities: The values at the nodes, with -inf in place of NaN, shape (n,).
        extent: The lowest and highest point of the support.
        is_hard_edge: For each end of `extent`, whether the log-density is -inf, rather than NaN, just beyond it.
        is_proper: Whether the integral converges.
    """

    nodes: Array
    log_densities: Array
    extent: tuple[float, float]
    is_hard_edge: tuple[bool, bool]
    is_proper: bool


def scan_density(
    log_density: Callable[[Array], Array], origin: float, bounds: Array, breakpoints: Sequence[float], grid: Any = ()
) -> DensityProfile:
    """Evaluate at every order of magnitude, then bisect at edges, at peaks and where the resolution is low.

    Args:
        log_density: Maps coordinates, shape (n,), to unnormalized log-densities, which may be -inf or NaN.
        origin: A point in the support.
        bounds: The limits of the scan, shape (2,). They may be infinite.
        breakpoints: Sorted coordinates at which the density may be discontinuous.
        grid: Further initial nodes.
    """
    is_extreme = origin != 0 and not 1 / MAX_ORDINARY_SCALE < abs(origin) < MAX_ORDINARY_SCALE
    unit = float(np.clip(abs(origin), 1 / MAX_UNIT, MAX_UNIT)) if is_extreme else 1.0
    magnitudes = unit * MAGNITUDES
    offsets = abs(origin) * RELATIVE_OFFSETS
    jumps = np.array(breakpoints, float)
    near_jumps = [(jumps[1:] + jumps[:-1]) / 2, jumps, np.nextafter(jumps, -np.inf), np.nextafter(jumps, np.inf)]
    initial_nodes = [np.array([0, origin]), bounds, grid, -magnitudes, magnitudes, origin - offsets, origin + offsets]

    scan = _AdaptiveGrid(log_density, bounds, unit)
    scan.add_nodes(np.concatenate([*initial_nodes, *near_jumps]))
    scan.refine_intervals(scan.find_edges)
    low, high = scan.find_extent()
    if math.isfinite(high - low):
        scan.add_nodes(low + (high - low) * NEARBY_OFFSETS)
        scan.refine_intervals(scan.find_edges)
    is_proper = not scan.is_divergent()
    if is_proper:
        scan.refine_intervals(lambda: scan.find_edges() | scan.find_unresolved())

    inside = np.flatnonzero(scan.values > -np.inf)
    below, above = np.r_[-np.inf, scan.values, -np.inf][[inside[0], inside[-1] + 2]]
    log_densities = np.where(np.isnan(scan.values), -np.inf, scan.values)
    is_hard_edge = (below == -np.inf, above == -np.inf)
    return DensityProfile(scan.nodes, log_densities, scan.find_extent(), is_hard_edge, is_proper)


class _AdaptiveGrid:
    """Sorted nodes with their log-densities. Boolean results have one element per interval between nodes."""

    def __init__(self, log_density: Callable[[Array], Array], bounds: Array, unit: float) -> None:
        self.log_density = log_density
        self.low, self.high = bounds
        self.nodes, self.values = np.empty(0), np.empty(0)
        self.min_magnitude = min(unit / MAX_MAGNITUDE, MIN_RELATIVE_MAGNITUDE * (self.high - self.low))
        self.max_magnitude = unit * MAX_MAGNITUDE

    def add_nodes(self, nodes: Array) -> None:
        is_valid = np.isfinite(nodes) & (nodes >= self.low) & (nodes <= self.high)
        new_nodes = np.setdiff1d(nodes[is_valid], self.nodes)
        merged_nodes = np.r_[self.nodes, new_nodes]
        order = np.argsort(merged_nodes)
        self.values = np.r_[self.values, self.log_density(new_nodes)][order]
        self.nodes = merged_nodes[order]

    def refine_intervals(self, select_intervals: Callable[[], Array]) -> None:
        """Bisect the selected intervals until none remains that floating point can split."""
        while len(self.nodes) < MAX_NODE_COUNT:
            is_selected = select_intervals()
            left, right = self.nodes[:-1][is_selected], self.nodes[1:][is_selected]
            smaller = np.maximum(np.minimum(abs(left), abs(right)), self.min_magnitude)
            larger = np.maximum(abs(left), abs(right))
            geometric_means = np.sign(left + right) * np.sqrt(smaller) * np.sqrt(larger)
            midpoints = np.where(larger > GEOMETRIC_SPLIT_RATIO * smaller, geometric_means, left / 2 + right / 2)
            is_new = (midpoints > left) & (midpoints < right) & (larger > ZERO_MARGIN * self.min_magnitude)
            if not is_new.any():
                return
            self.add_nodes(midpoints[is_new])

    def find_edges(self) -> Array:
        return np.diff(self.values > -np.inf)

    def find_unresolved(self) -> Array:
        """Select intervals with a large mass, with a steep change at some mass, or beside a narrow peak."""
        values = np.where(self.values > -np.inf, self.values - np.nanmax(self.values), -np.inf)
        changes = np.nan_to_num(np.diff(values), posinf=0, neginf=0)
        masses = np.exp(np.maximum(values[:-1], values[1:])) * np.diff(self.nodes) * ~self.find_edges()
        masses /= masses.sum()
        errors = masses * np.minimum(changes**2, MAX_SQUARED_CHANGE)
        before, after = changes[:-1], changes[1:]
        is_peak = np.r_[False, (before > 0) & (after < 0) & (before - after > MIN_PEAK_CURVATURE), False]
        return (masses > MAX_INTERVAL_MASS) | (errors > MAX_INTERVAL_ERROR) | is_peak[:-1] | is_peak[1:]

    def find_extent(self) -> tuple[float, float]:
        inside = np.flatnonzero(self.values > -np.inf).tolist()
        return self._round_edge(inside[0], -1, self.low), self._round_edge(inside[-1], 1, self.high)

    def is_divergent(self) -> bool:
        """Return whether the mass per decade fails to decrease towards infinity, an edge or zero."""
        edges = [self._round_edge(index, 1, 0) for index in np.flatnonzero(self.find_edges()).tolist()]
        pole_pairs = []
        for anchor in filter(math.isfinite, {0.0, self.low, self.high, *edges}):
            distances = abs(anchor) * POLE_DISTANCES if anchor else self.min_magnitude * np.array([TAIL_RATIO, 1])
            pole_pairs += [anchor - distances, anchor + distances]
        tail_distances = self.max_magnitude * np.array([1 / TAIL_RATIO, 1])
        tail_pairs = [np.sign(end) * tail_distances for end in self.find_extent() if math.isinf(end)]
        inner, outer = self.log_density(np.ravel(pole_pairs + tail_pairs)).reshape(-1, 2).T
        jacobian_powers = np.repeat([-1, 1], [len(pole_pairs), len(tail_pairs)])
        mass_powers = (outer - inner) / math.log(TAIL_RATIO) + jacobian_powers
        has_mass = np.isfinite(inner) & (outer - np.nanmax(self.values) > NEGLIGIBLE_LOG_DENSITY)
        return bool(np.any((mass_powers > -MIN_TAIL_DECAY) & has_mass))

    def _round_edge(self, index: int, side: int, bound: float) -> float:
        """Of the two floats beside an edge, return the one with the shorter repr, which is the literal in the code."""
        if not 0 <= index + side < len(self.nodes):
            return float(bound)
        edge = min(self.nodes[[index, index + side]].tolist(), key=lambda value: len(repr(value)))
        return edge if abs(edge) > ZERO_MARGIN * self.min_magnitude else 0.0
