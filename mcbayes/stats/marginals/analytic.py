"""A continuous distribution whose density, distribution function and quantiles can be evaluated."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special
from scipy.optimize import elementwise

from mcbayes.numerics.arrays import Array
from mcbayes.numerics.quadrature import build_normal_score_rule
from mcbayes.stats.marginals.base import HpdInterval

# The table's probabilities are evenly spaced in the bulk, and evenly spaced in normal scores out to 7 sigma.
TABLE_LEVELS = np.unique([*np.linspace(0, 1, 257)[1:-1], *special.ndtr(np.linspace(-7, 7, 57))])
QUADRATURE_RULE = build_normal_score_rule(node_count=8001, max_score=8)  # fine enough for a discontinuous loss
REFINEMENT_FRACTIONS = np.linspace(0, 1, 33)[1:-1]
REFINEMENT_ROUND_COUNT = 5  # with 32 subdivisions each, these resolve 3e-8 of a table cell
DENSITY_RANGE = (1e-300, 1e300)  # keeps log-densities finite
SAFE_SCALES = (1e-140, 1e140)  # of the interquartile range; beyond them a variance can underflow or overflow
TAIL_WEIGHT, MAX_TAIL_VARIANCE_FRACTION = 1e-12, 0.05  # nodes this light hold more only if the variance diverges
MODE_TOLERANCE = 1e-9  # relative to a table cell
THRESHOLD_TOLERANCE = 1e-15
THRESHOLD_MARGIN = 1e-9  # above the highest log-density, where the enclosed mass is 0
MAX_THRESHOLD_ITERATIONS = 500
# The remaining values are heuristic.
TIE_BREAK_SLOPE = 1e-7  # in log-density per unit probability; on a plateau it selects the central interval
MAX_CROSSING_GROWTH = 4  # faster growth under refinement indicates rounding noise in the density
MAX_NOISE_GAP_DEPTH = 0.02  # in log-density
MAX_NOISE_GAP_MASS = 2e-3
NOISE_GAP_DIVISOR = 50  # a noise gap also holds under 1/50 of the excluded mass
MIN_RELATIVE_INTERVAL_MASS = 1e-9
MIN_MODAL_INTERVAL_MASS = 1e-4  # a smaller difference of the cdf is dominated by rounding


class _DensityTable(NamedTuple):
    """Ascending points with their distribution function and log-density, each of shape (n,)."""

    x: Array
    cdf: Array
    log_density: Array


class AnalyticMarginalDistribution:
    """Implements `MarginalDistribution` for an object with the methods of a frozen scipy distribution."""

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution

    @np.errstate(all="ignore")
    def pdf(self, x: ArrayLike) -> Array:
        return np.asarray(self._distribution.pdf(x))

    def cdf(self, x: ArrayLike) -> Array:
        return np.asarray(self._distribution.cdf(x))

    def ppf(self, q: ArrayLike) -> Array:
        return np.asarray(self._distribution.ppf(q))

    @np.errstate(all="ignore")
    def compute_moments(self) -> tuple[float, float]:
        mean = float(self._distribution.mean())
        scale = float(np.ptp(self.ppf(np.array([0.25, 0.75]))))
        if not scale or SAFE_SCALES[0] < scale < SAFE_SCALES[1]:
            return mean, float(self._distribution.std())
        values, weights = self._nodes
        terms = weights * ((values - mean) / scale) ** 2
        diverges = terms[weights < TAIL_WEIGHT].sum() > MAX_TAIL_VARIANCE_FRACTION * terms.sum()
        return mean, math.inf if diverges else scale * math.sqrt(terms.sum())

    def compute_mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        return self.cdf(high) - self.cdf(low)

    def get_quadrature_nodes(self) -> tuple[Array, Array]:
        return self._nodes

    def is_unimodal(self) -> bool:
        steps = np.diff(self._table.log_density)
        peak = self._table.log_density.argmax()
        return bool(np.all(steps[:peak] >= 0) and np.all(steps[peak:] <= 0))

    def compute_hpd_intervals(self, prob: float) -> list[HpdInterval]:
        table = self._refine_table(prob)
        threshold = _solve_threshold(table, prob)
        endpoints, levels = _find_endpoints(table, threshold)
        max_gap_mass = min(MAX_NOISE_GAP_MASS, (1 - prob) / NOISE_GAP_DIVISOR)
        is_kept = ~_mark_noise_gaps(endpoints, levels, table, threshold, max_gap_mass)
        endpoints, levels = endpoints[is_kept], levels[is_kept]
        # The mass beyond the table is negligible, so an interval that reaches its end extends to a finite bound.
        for table_end, bound in zip(table.x[[0, -1]], self._distribution.support(), strict=True):
            if np.isfinite(bound):
                endpoints[endpoints == table_end] = bound
        masses = levels[1::2] - levels[::2]
        intervals = map(HpdInterval, endpoints[::2].tolist(), endpoints[1::2].tolist(), masses.tolist(), strict=True)
        return [interval for interval in intervals if interval.mass > MIN_RELATIVE_INTERVAL_MASS * prob]

    def find_mode(self, low: float, high: float) -> float:
        grid = self._table.x
        grid = np.unique([low, *grid[(grid > low) & (grid < high)], high])
        return _maximize_on_grid(self.pdf, grid[np.isfinite(grid)])

    def find_modal_interval(self, half_width: float) -> float:
        low, high = self._distribution.support()
        if 2 * half_width >= high - low:
            return float(low + high) / 2
        mode = self.find_mode(low, high)
        if self.compute_mass(mode - half_width, mode + half_width) < MIN_MODAL_INTERVAL_MASS:
            return float(np.clip(mode, low + half_width, high - half_width))
        grid = self._table.x
        centers = np.unique([grid - half_width, grid, grid + half_width])
        return _maximize_on_grid(lambda center: self.compute_mass(center - half_width, center + half_width), centers)

    @cached_property
    def _nodes(self) -> tuple[Array, Array]:
        values, weights = self.ppf(QUADRATURE_RULE.nodes), QUADRATURE_RULE.weights
        is_finite = np.isfinite(values)
        return values[is_finite], weights[is_finite] / weights[is_finite].sum()

    @cached_property
    def _table(self) -> _DensityTable:
        """The quantiles at TABLE_LEVELS, and their midpoints, which sample the antimodes that quantiles skip."""
        quantiles = np.unique(self.ppf(TABLE_LEVELS))
        quantiles = quantiles[np.isfinite(quantiles)]
        midpoints = quantiles[:-1] + np.diff(quantiles) / 2
        return self._tabulate_density(np.unique([*quantiles, *midpoints]))

    def _tabulate_density(self, x: Array) -> _DensityTable:
        cdf = self.cdf(x)
        log_density = np.log(np.clip(np.nan_to_num(self.pdf(x)), *DENSITY_RANGE))
        return _DensityTable(x, cdf, log_density - TIE_BREAK_SLOPE * np.abs(cdf - 0.5))

    def _refine_table(self, prob: float) -> _DensityTable:
        """Return the table after repeatedly subdividing the cells that hold an endpoint of the HPD region."""
        table, max_cell_count = self._table, math.inf
        for _ in range(REFINEMENT_ROUND_COUNT):
            cells, _ = _find_crossings(table, _solve_threshold(table, prob))
            if cells.size > max_cell_count:
                break
            max_cell_count = min(max_cell_count, MAX_CROSSING_GROWTH * cells.size)
            points = table.x[cells, None] + REFINEMENT_FRACTIONS * np.diff(table.x)[cells, None]
            merged = np.concatenate([table, self._tabulate_density(points.ravel())], axis=1)
            order = np.unique(_DensityTable(*merged).x, return_index=True)[1]
            table = _DensityTable(*merged[:, order])
        return table


def _find_crossings(table: _DensityTable, threshold: float) -> tuple[Array, Array]:
    """Return the cells in which the log-density crosses `threshold`, and the fraction of each before the crossing."""
    cells = np.flatnonzero(np.diff(table.log_density >= threshold))
    before, after = table.log_density[cells], table.log_density[cells + 1]
    return cells, (threshold - before) / (after - before)


def _find_endpoints(table: _DensityTable, threshold: float) -> tuple[Array, Array]:
    """Return the alternating lower and upper endpoints of the set above `threshold`, and the cdf at each."""
    cells, fractions = _find_crossings(table, threshold)
    crossings = table.x[cells] + fractions * (table.x[cells + 1] - table.x[cells])
    levels = table.cdf[cells] + fractions * (table.cdf[cells + 1] - table.cdf[cells])
    start = 0 if table.log_density[0] >= threshold else 1
    stop = None if table.log_density[-1] >= threshold else -1
    endpoints = np.concatenate([table.x[:1], crossings, table.x[-1:]])
    return endpoints[start:stop], np.concatenate([[0.0], levels, [1.0]])[start:stop]


def _mark_noise_gaps(endpoints: Array, levels: Array, table: _DensityTable, threshold: float, max_mass: float) -> Array:
    """Return a mask of the endpoints of gaps that are both light and shallow, as rounding noise makes them."""
    is_noise = np.zeros(endpoints.size, dtype=bool)
    for index in range(1, endpoints.size - 1, 2):
        start, stop = np.searchsorted(table.x, endpoints[index : index + 2])
        is_shallow = table.log_density[start:stop].min(initial=threshold) > threshold - MAX_NOISE_GAP_DEPTH
        is_noise[index : index + 2] = is_shallow and levels[index + 1] - levels[index] < max_mass
    return is_noise


def _solve_threshold(table: _DensityTable, prob: float) -> float:
    """Return the log-density above which the mass is `prob`."""

    def compute_excess_mass(threshold: float) -> float:
        levels = _find_endpoints(table, threshold)[1]
        return float(levels[1::2].sum() - levels[::2].sum() - prob)

    bracket = table.log_density.min(), table.log_density.max() + THRESHOLD_MARGIN
    return float(
        optimize.brentq(compute_excess_mass, *bracket, xtol=THRESHOLD_TOLERANCE, maxiter=MAX_THRESHOLD_ITERATIONS)
    )


def _maximize_on_grid(function: Callable[[Array], Array], grid: Array) -> float:
    """Return the maximizer of `function`, refined between the neighbors of the best point of an ascending `grid`."""
    values = np.nan_to_num(function(grid))
    ties = np.flatnonzero(values == values.max())
    best = int(ties[ties.size // 2])
    if best in (0, grid.size - 1) or ties.size > 2:  # a bound or a plateau
        return float(grid[best])
    # Standardized coordinates make the tolerances independent of the unit.
    origin, width = grid[best], grid[best + 1] - grid[best - 1]
    with np.errstate(all="ignore"):
        result = elementwise.find_minimum(
            lambda offset: -function(origin + width * offset) / values[best],
            tuple((grid[best - 1 : best + 2] - origin) / width),
            tolerances={"xatol": MODE_TOLERANCE},
        )
    return float(origin + width * result.x if result.f_x < -1 else origin)
