"""Adaptive integration along many lines at once, by polynomial interpolation of the log-density.

The log of a posterior is far smoother than the posterior: a Gaussian of any width needs one panel. scipy's integrators
offer neither that, nor evaluations batched across lines, nor an interpolant from which to compute quantiles.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mcbayes.distributions.tabulated import Enumerated, Tabulated
from mcbayes.inference.quadrature.panel_errors import (
    estimate_boundary_errors,
    estimate_panel_integrals,
    estimate_tail_errors,
)
from mcbayes.inference.quadrature.panels import (
    can_split,
    compute_coordinates,
    compute_nodes,
    is_at_limit,
    is_enumerated,
    mark_line_starts,
    replace_fields,
)
from mcbayes.inference.quadrature.splitting import extend_panels, split_panels
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.chebyshev_panels import (
    LOG_ZERO,
    compute_exponential_quantile,
    compute_log_mean_exp,
    interpolate_panels,
)
from mcbayes.numerics.weights import normalize_log_weights

# Maps line indices, values of x and log(dx/dt), each of shape (n,), to log-densities and the logs of their errors.
type LineIntegrand = Callable[[Array, Array, Array], tuple[Array, Array]]

# All heuristic.
MAX_ROUND_COUNT = 80
INTEGER_PANEL_FACTOR = 10  # an integer line may have this many times more panels
# A line has reached its noise level if its error is small, and NOISE_GROWTH_FACTOR times the panels did not halve it.
NOISE_GROWTH_FACTOR, NOISE_MIN_PANEL_COUNT = 4, 16
NOISE_MIN_LOG_IMPROVEMENT, NOISE_MIN_LOG_ACCURACY = 0.7, 2
UNDERFLOW_LOG_DEFICIT = 30  # this far below the floor, a remaining error is from the limits of floating point
MIN_ENUMERATED_PROBABILITY = 1e-14
QUANTILE_CELL_COUNT = 256  # log-linear cells per panel
CUMULATIVE_SUM_TOLERANCE = 1e-12


@dataclass(frozen=True)
class RefinementSettings:
    """The accuracy and the limits of `integrate_lines`."""

    tolerance: float  # relative, for each line
    node_count: int  # per panel
    max_panel_count: int  # per line
    bisection_count: int  # to locate an edge of the support


@dataclass(frozen=True)
class LineIntegrals:
    """The final panels, sorted by line and then by x; and each line's log mass and log error, shape (lines,)."""

    panels: Array
    is_integer: bool
    log_mass: Array
    log_error: Array

    @property
    def diverges(self) -> bool:
        """Whether a tail has not started to decay at the end of the floating-point range."""
        panels = self.panels
        is_flat = (panels["decay_rate"] == 0) & (is_at_limit(panels) | self.is_integer)
        return bool(np.any(is_flat & (panels["log_tail_error"] > self.log_mass[panels["line"]])))

    def build_distribution(self, bounds: tuple[float, float]) -> Tabulated | Enumerated:
        """Return the normalized distribution of a single line, whose support is `bounds`."""
        panels = self.panels[self.panels["log_mass"] > LOG_ZERO / 2]
        if self.is_integer:
            values, log_weights = compute_nodes(panels, is_integer=True)[0], panels["log_density"].copy()
            is_sparse = ~is_enumerated(panels)  # such a panel has little mass, which is assigned to its nodes
            log_weights[is_sparse] += (panels["log_mass"] - np.logaddexp.reduce(log_weights, axis=1))[is_sparse, None]
            masses = normalize_log_weights(log_weights)
            has_mass = masses > MIN_ENUMERATED_PROBABILITY
            distinct_values, inverse = np.unique(values[has_mass], return_inverse=True)
            return Enumerated(distinct_values, np.bincount(inverse, masses[has_mass]))
        geometry = np.column_stack([panels[name] for name in ("low", "high", "anchor", "sign")])
        decay_rates = panels["decay_rate"][:, None] * (panels["open_side"][:, None] == [-1, 1])
        return Tabulated(geometry, np.maximum(panels["log_density"] - self.log_mass[0], LOG_ZERO), decay_rates, bounds)

    def compute_quantiles(self, line_indices: Array, levels: Array) -> Array:
        """Return the quantile of each line at the matching level. All three arrays have shape (n,)."""
        panel_lines, log_masses = self.panels["line"], self.panels["log_mass"]
        fractions = np.exp(log_masses - _sum_by_line(self.panels, log_masses)[panel_lines])
        cumulative = np.cumsum(fractions)
        start, stop = (np.searchsorted(panel_lines, line_indices, side=side) for side in ("left", "right"))
        targets = (cumulative - fractions)[start] + levels
        indices = np.clip(np.searchsorted(cumulative, targets), start, stop - 1)
        panel_levels = np.clip((targets - cumulative[indices]) / fractions[indices] + 1, 0, 1)
        return _compute_panel_quantiles(self.panels[indices], panel_levels, self.is_integer)


def _compute_panel_quantiles(panels: Array, levels: Array, is_integer: bool) -> Array:
    """Return the quantile of the density within each panel at the matching level."""
    if is_integer:
        log_masses = panels["log_density"]
    else:
        log_density = interpolate_panels(panels["log_density"], np.linspace(0, 1, QUANTILE_CELL_COUNT + 1))
        log_masses = compute_log_mean_exp(log_density[:, :-1], log_density[:, 1:])
    masses = np.exp(log_masses - log_masses.max(axis=1, keepdims=True))
    excess = np.cumsum(masses, axis=1) - (levels * masses.sum(axis=1))[:, None]
    cells = np.argmax(excess >= -CUMULATIVE_SUM_TOLERANCE, axis=1)
    selected = np.arange(len(panels)), cells
    if is_integer:
        return compute_nodes(panels, is_integer=True)[0][selected]
    cell_levels = np.clip(1 - (excess / masses)[selected], 0, 1)
    offsets = compute_exponential_quantile(cell_levels, np.diff(log_density)[selected])
    return compute_coordinates(panels, (cells + offsets)[:, None] / QUANTILE_CELL_COUNT).x[:, 0]


def integrate_lines(
    integrand: LineIntegrand, new_panels: Array, log_mass_floors: Array, is_integer: bool, settings: RefinementSettings
) -> LineIntegrals:
    """Split and extend panels until each line's error is small relative to its mass or to its floor.

    Args:
        integrand: The log-density along the lines.
        new_panels: The initial panels of all lines.
        log_mass_floors: For each line, the log mass below which the tolerance is absolute, shape (lines,).
        is_integer: Whether to sum over integers.
        settings: The tolerance and the limits.
    """

    def compute_log_density(line_indices: Array, x: Array) -> Array:
        return integrand(line_indices, x, np.zeros(len(x)))[0]

    panels, line_count = new_panels[:0], len(log_mass_floors)
    max_panel_count = settings.max_panel_count * (INTEGER_PANEL_FACTOR if is_integer else 1)
    checked_counts, checked_log_errors = np.ones(line_count), np.full(line_count, np.inf)
    is_noisy = np.zeros(line_count, bool)
    for round_index in range(MAX_ROUND_COUNT + 1):
        panels = np.concatenate([panels, _evaluate_panels(integrand, new_panels, is_integer)])
        midpoints = compute_coordinates(panels, np.array([0.5])).x[:, 0]
        panels = panels[np.lexsort((midpoints, panels["line"]))]
        panel_log_errors = np.maximum(panels["log_error"], estimate_boundary_errors(panels, is_integer))
        tail_log_errors = estimate_tail_errors(panels)
        log_mass = _sum_by_line(panels, np.logaddexp(panels["log_mass"], panels["log_tail_mass"]))
        log_error = _sum_by_line(panels, np.logaddexp(panel_log_errors, tail_log_errors))
        max_log_error = np.maximum(log_mass, log_mass_floors) + np.log(settings.tolerance)

        panel_counts = np.bincount(panels["line"])
        is_due = panel_counts >= NOISE_GROWTH_FACTOR * checked_counts
        if not is_integer:
            has_stalled = log_error > checked_log_errors - NOISE_MIN_LOG_IMPROVEMENT
            is_accurate = log_error < log_mass - NOISE_MIN_LOG_ACCURACY
            is_noisy |= is_due & (panel_counts > NOISE_MIN_PANEL_COUNT) & has_stalled & is_accurate
        checked_counts[is_due], checked_log_errors[is_due] = panel_counts[is_due], log_error[is_due]

        needs_refinement = (log_error > max_log_error) & (panel_counts < max_panel_count) & ~is_noisy
        thresholds = np.where(needs_refinement, max_log_error - np.log(2 * panel_counts), np.inf)[panels["line"]]
        to_split = (panel_log_errors > thresholds) & can_split(panels)
        to_extend = (tail_log_errors > thresholds) & (is_integer | ~is_at_limit(panels))
        to_extend |= to_split & (panels["open_side"] != 0) & is_integer  # an enumerated panel is never left open
        if round_index == MAX_ROUND_COUNT or not (to_split.any() or to_extend.any()):
            break
        extensions = extend_panels(panels[to_extend], is_integer)
        panels[to_extend] = replace_fields(
            panels[to_extend], open_side=0, decay_rate=0, log_tail_mass=LOG_ZERO, log_tail_error=LOG_ZERO
        )
        children = split_panels(panels[to_split], is_integer, compute_log_density, settings.bisection_count)
        panels, new_panels = panels[~to_split], np.concatenate([extensions, children])
    is_negligible = log_mass < log_mass_floors - UNDERFLOW_LOG_DEFICIT
    log_error = np.where(is_negligible, np.minimum(log_error, max_log_error), log_error)
    log_error = np.logaddexp(log_error, _sum_by_line(panels, panels["log_inner_error"]))
    return LineIntegrals(panels, is_integer, log_mass, log_error)


def _evaluate_panels(integrand: LineIntegrand, panels: Array, is_integer: bool) -> Array:
    """Return the panels with their node values, masses and errors."""
    x, log_jacobians = compute_nodes(panels, is_integer)
    is_used = ~np.isnan(x)
    line_indices = panels["line"][np.nonzero(is_used)[0]]
    log_density, log_errors = np.full((2, *x.shape), LOG_ZERO)
    log_density[is_used], log_errors[is_used] = integrand(line_indices, x[is_used], log_jacobians[is_used])
    panels = replace_fields(panels, log_density=np.maximum(log_density + log_jacobians, LOG_ZERO))
    estimate_panel_integrals(panels, log_errors + log_jacobians, is_integer)
    return panels


def _sum_by_line(panels: Array, log_values: Array) -> Array:
    """Return the log of each line's sum of exp(log_values), for panels sorted by line."""
    return np.logaddexp.reduceat(log_values, np.flatnonzero(mark_line_starts(panels)))
