"""Marginal distributions from quadrature, with the methods of frozen scipy ones. Their fields are storable arrays."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mcbayes.numerics.arrays import Array
from mcbayes.numerics.chebyshev_panels import (
    compute_exponential_quantile,
    compute_log_mean_exp,
    interpolate_panels,
    map_t_to_x,
    map_x_to_t,
)
from mcbayes.numerics.weights import compute_log_sum_exp, normalize_log_weights

# Heuristic: a panel gets MIN_EDGE_COUNT + MAX_CELL_COUNT * mass^CELL_COUNT_EXPONENT cell edges.
MIN_EDGE_COUNT = 33
MAX_CELL_COUNT = 16384
CELL_COUNT_EXPONENT = 0.4
MASS_ESTIMATE_POSITIONS = np.linspace(0, 1, 65)  # heuristic: where a panel is evaluated to estimate its mass
TAIL_OFFSETS = np.geomspace(1e-3, 600, 4000)  # heuristic: cell edges in t beyond a panel with a power-law tail
MAX_LOG_DISTANCE = 700  # in t; its exponential is still a float64
SUPPORT_MARGIN = 1e-250  # heuristic: a tail that ends this close to its anchor includes the anchor
DECAY_RATE_TOLERANCE = 0.02  # heuristic: error of a fitted tail exponent
GAUSS_POSITIONS = 0.5 + np.array([[-0.5], [0.5]]) / math.sqrt(3)  # the two-point Gauss-Legendre nodes on [0, 1]


class _Cells(NamedTuple):
    """Narrow intervals of t, on each of which the normalized log-density of t is linear."""

    start: Array
    width: Array
    anchor: Array
    sign: Array
    log_density: Array  # at the start
    log_density_change: Array  # from the start to the end
    mass: Array
    cumulative_mass: Array  # below each cell, then the total
    start_x: Array


@dataclass(frozen=True, eq=False)
class Tabulated:
    """A continuous distribution, from its log-density on the panels of `numerics.chebyshev_panels`.

    Attributes:
        panels: The first t, last t, anchor and sign of each panel, in order of x, shape (m, 4).
        values: Unnormalized log-densities of t at the Chebyshev nodes, shape (m, nodes).
        decays: Rates per unit t at which the log-density falls before and after each panel, or 0 where there is no
            tail, shape (m, 2).
        bounds: The support.
    """

    panels: Array
    values: Array
    decays: Array
    bounds: tuple[float, float]

    @np.errstate(all="ignore")
    def pdf(self, x: Any) -> Array:
        """Return the density at `x`."""
        cells = self._cells
        index, position = self._locate_cells(x)
        start, width, sign = cells.start[index], cells.width[index], cells.sign[index]
        log_jacobian = sign * (start + position * width)
        density = np.exp(cells.log_density[index] + position * cells.log_density_change[index] - log_jacobian)
        max_x = map_t_to_x(start + 2 * width, cells.anchor[index], sign)  # one cell's width beyond the cell
        is_below = x < np.maximum(cells.start_x[0] - SUPPORT_MARGIN, self.bounds[0])
        is_above = x > np.minimum(max_x + SUPPORT_MARGIN, self.bounds[1])
        return np.select([np.isnan(x), is_below | is_above], [np.nan, 0], density)[()]

    @np.errstate(all="ignore")
    def cdf(self, x: Any) -> Array:
        """Return P(X <= x)."""
        cells, x = self._cells, np.asarray(x)
        index, position = self._locate_cells(x)
        start_value = cells.log_density[index]
        end_value = start_value + position * cells.log_density_change[index]
        partial_mass = np.exp(compute_log_mean_exp(start_value, end_value)) * position * cells.width[index]
        levels = np.minimum(cells.cumulative_mass[index] + partial_mass, 1)
        return np.select([np.isnan(x), x >= self.bounds[1], x <= self.bounds[0]], [np.nan, 1, 0], levels)[()]

    @np.errstate(all="ignore")
    def ppf(self, q: Any) -> Array:
        """Return the quantile at the probability `q`."""
        cells, q = self._cells, np.asarray(q, float)
        levels = q * cells.cumulative_mass[-1]
        index = np.searchsorted(cells.cumulative_mass[1:-1], levels)
        cell_levels = np.clip((levels - cells.cumulative_mass[index]) / cells.mass[index], 0, 1)
        position = compute_exponential_quantile(cell_levels, cells.log_density_change[index])
        x = map_t_to_x(cells.start[index] + cells.width[index] * position, cells.anchor[index], cells.sign[index])
        return np.select([q <= 0, q >= 1], self.bounds, np.clip(x, *self.bounds))[()]

    def mean(self) -> float:
        """Return the mean: infinite if one tail diverges, and NaN if both do."""
        if divergent_sides := self._find_divergent_sides(order=1):
            return sum(side * math.inf for side in divergent_sides)
        nodes, weights = self._build_moment_rule()
        return float(weights @ nodes)

    def std(self) -> float:
        """Return the standard deviation: inf if a tail diverges."""
        if self._find_divergent_sides(order=2):
            return math.inf
        nodes, weights = self._build_moment_rule()
        return math.hypot(*(np.sqrt(weights) * (nodes - weights @ nodes)))

    def support(self) -> tuple[float, float]:
        """Return the lower and upper ends of the support."""
        return self.bounds

    @cached_property
    @np.errstate(all="ignore")
    def _cells(self) -> _Cells:
        first_t, last_t, _, _ = self.panels.T
        log_sums = compute_log_sum_exp(interpolate_panels(self.values, MASS_ESTIMATE_POSITIONS), axis=1)
        panel_masses = normalize_log_weights(log_sums + np.log(last_t - first_t))
        table = np.hstack([self._subdivide_panel(index, mass) for index, mass in enumerate(panel_masses)])
        _, width, *_ = table
        start, width, anchor, sign, start_value, end_value = table[:, width > 0]
        log_masses = compute_log_mean_exp(start_value, end_value) + np.log(width)
        log_total = compute_log_sum_exp(log_masses)
        masses = np.exp(log_masses - log_total)
        return _Cells(
            start,
            width,
            anchor,
            sign,
            log_density=start_value - log_total,
            log_density_change=end_value - start_value,
            mass=masses,
            cumulative_mass=np.r_[0, masses.cumsum()],
            start_x=np.maximum.accumulate(map_t_to_x(start, anchor, sign)),
        )

    def _subdivide_panel(self, index: int, mass: float) -> tuple[Array, ...]:
        """Return the start, width, anchor, sign and two end log-densities of the cells of a panel and its tails."""
        first_t, last_t, anchor, sign = self.panels[index]
        lower_decay, upper_decay = self.decays[index]
        positions = np.linspace(0, 1, MIN_EDGE_COUNT + int(MAX_CELL_COUNT * mass**CELL_COUNT_EXPONENT))
        edges = first_t + (last_t - first_t) * positions
        values = interpolate_panels(self.values[index][None], positions)[0]
        if lower_decay:
            offsets = TAIL_OFFSETS[np.abs(first_t - TAIL_OFFSETS) < MAX_LOG_DISTANCE][::-1]
            edges = np.r_[first_t - offsets, edges]
            values = np.r_[values[0] - lower_decay * offsets, values]
        if upper_decay:
            offsets = TAIL_OFFSETS[np.abs(last_t + TAIL_OFFSETS) < MAX_LOG_DISTANCE]
            edges = np.r_[edges, last_t + offsets]
            values = np.r_[values, values[-1] - upper_decay * offsets]
        return np.broadcast_arrays(edges[:-1], np.diff(edges), anchor, sign, values[:-1], values[1:])

    def _locate_cells(self, x: Any) -> tuple[Array, Array]:
        """Return the index of the cell of each x, and its position in that cell, clipped to [0, 1]."""
        cells = self._cells
        index = np.maximum(np.searchsorted(cells.start_x, x, side="right") - 1, 0)
        t = map_x_to_t(np.asarray(x, float), cells.anchor[index], cells.sign[index])
        t = np.where(np.isnan(t), -cells.sign[index] * np.inf, t)  # beyond the anchor
        return index, np.clip((t - cells.start[index]) / cells.width[index], 0, 1)

    def _find_divergent_sides(self, order: int) -> list[int]:
        """Return the sides, -1 and 1, on which a power-law tail has no moment of this order."""
        _, _, _, signs = self.panels.T
        tails = [(-1, signs[0], self.decays[0, 0]), (1, signs[-1], self.decays[-1, 1])]
        return [side for side, sign, decay in tails if sign == side and 0 < decay < order + DECAY_RATE_TOLERANCE]

    @np.errstate(all="ignore")
    def _build_moment_rule(self) -> tuple[Array, Array]:
        """Return the x and the probability of two Gauss nodes in each cell that has mass."""
        cells = self._cells
        weights = cells.mass / (1 + np.exp(cells.log_density_change * (1 - 2 * GAUSS_POSITIONS)))
        nodes = map_t_to_x(cells.start + cells.width * GAUSS_POSITIONS, cells.anchor, cells.sign)
        return nodes[weights > 0], weights[weights > 0]


@dataclass(frozen=True, eq=False)
class Enumerated:
    """A discrete distribution on finitely many values.

    Attributes:
        values: Increasing, shape (m,).
        masses: Their probabilities, shape (m,).
    """

    values: Array
    masses: Array

    def pmf(self, x: Any) -> Array:
        """Return P(X = x)."""
        index = np.searchsorted(self.values[:-1], x)
        return np.where(self.values[index] == x, self.masses[index], 0.0)[()]

    @np.errstate(divide="ignore")
    def logpmf(self, x: Any) -> Array:
        """Return log P(X = x)."""
        return np.log(self.pmf(x))

    def cdf(self, x: Any) -> Array:
        """Return P(X <= x)."""
        levels = np.r_[0, np.minimum(self.masses.cumsum(), 1)]
        return levels[np.searchsorted(self.values, x, side="right")]

    def ppf(self, q: Any) -> Array:
        """Return the smallest value whose cdf reaches `q`."""
        return self.values[np.searchsorted(self.masses.cumsum()[:-1], q)]

    def mean(self) -> float:
        """Return the mean."""
        return float(self.masses @ self.values)

    def std(self) -> float:
        """Return the standard deviation."""
        return math.sqrt(self.masses @ (self.values - self.mean()) ** 2)

    def support(self) -> tuple[float, float]:
        """Return the smallest and largest values."""
        return float(self.values[0]), float(self.values[-1])
