"""The integrals of panels and of the tails beyond them, with error estimates."""

from typing import NamedTuple

import numpy as np

from mcbayes.inference.quadrature.panels import (
    can_split,
    compute_widths,
    get_open_ends,
    get_unit_nodes,
    is_at_limit,
    is_enumerated,
    mark_line_starts,
)
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.chebyshev_panels import (
    LOG_ZERO,
    MAX_INTERPOLATION_ERROR,
    compute_log_mean_exp,
    estimate_interpolation_error,
    interpolate_panels,
)
from mcbayes.numerics.quadrature import build_gauss_legendre_rule
from mcbayes.numerics.weights import compute_log_sum_exp

# All heuristic.
FINE_RULE, COARSE_RULE = build_gauss_legendre_rule(48), build_gauss_legendre_rule(32)  # applied to the interpolant
MIN_RESOLVED_PEAK_WIDTH = 0.03  # of a panel, for those rules
MAX_LOG_RULE_RATIO = 50  # avoids overflow
MAX_LOG_LINEAR_EXCESS = 1  # in log mass, over those rules
MIN_RELATIVE_ERROR = 1e-15  # rounding
DECAY_NODE_INDICES = [-2, -4]  # the nodes, counted from the open end, that give two estimates of the decay rate
MIN_DECAY_RATE = 0.005  # a tail or pole with a smaller exponent counts as divergent
MIN_RELATIVE_TAIL_ERROR = 1e-9
FLAT_TAIL_LOG_LENGTH = 30  # a tail that is flat at the floating-point limit is assumed to be e^30 long
MIN_STEEP_RISE = 4  # in log-density, between a panel's last two nodes


class PanelPeaks(NamedTuple):
    """Each panel's highest interior maximum. Position and width are fractions of the panel; inf means no maximum."""

    position: Array
    width: Array
    max_log_density: Array


def estimate_panel_integrals(panels: Array, node_log_errors: Array, is_integer: bool) -> None:
    """Set the mass, error and tail fields of `panels` from their `log_density` and its errors (panels, nodes)."""
    log_density, nodes = panels["log_density"], get_unit_nodes(panels)
    log_widths = np.log(compute_widths(panels, is_integer))
    log_gaps = np.log(np.diff(nodes)) + log_widths[:, None]
    left, right = log_density[:, :-1], log_density[:, 1:]
    # Where the polynomial is unreliable, the density is taken as log-linear between nodes, with a 100% error.
    log_mass = compute_log_sum_exp(compute_log_mean_exp(left, right) + log_gaps, axis=1)
    log_error = compute_log_sum_exp(np.maximum(left, right) + log_gaps, axis=1)
    log_inner_error = compute_log_sum_exp(node_log_errors + np.log(np.gradient(nodes)), axis=1) + log_widths

    interpolation_errors = estimate_interpolation_error(log_density)
    log_linear_mass = log_mass.copy()
    is_smooth = (interpolation_errors < MAX_INTERPOLATION_ERROR) & (not is_integer)
    if is_smooth.any():
        fine, coarse = (
            compute_log_sum_exp(interpolate_panels(log_density[is_smooth], rule.nodes) + np.log(rule.weights), axis=1)
            for rule in (FINE_RULE, COARSE_RULE)
        )
        rule_errors = np.abs(np.expm1(np.minimum(coarse - fine, MAX_LOG_RULE_RATIO)))
        relative_errors = interpolation_errors[is_smooth] + rule_errors + MIN_RELATIVE_ERROR
        log_mass[is_smooth] = fine + log_widths[is_smooth]
        log_error[is_smooth] = log_mass[is_smooth] + np.log(relative_errors)
    # Both rules miss a steep decline from a panel's end, which the log-linear estimate includes.
    is_missed = log_linear_mass > log_mass + MAX_LOG_LINEAR_EXCESS
    log_error = np.where(is_missed, np.maximum(log_error, log_linear_mass), log_error)
    peaks = find_panel_peaks(panels)
    is_unresolved = (~is_smooth | (peaks.width < MIN_RESOLVED_PEAK_WIDTH)) & can_split(panels)
    log_error = np.where(is_unresolved, np.maximum(log_error, peaks.max_log_density + log_widths), log_error)
    if is_integer:
        is_exact = is_enumerated(panels)
        log_mass[is_exact], log_error[is_exact] = compute_log_sum_exp(log_density[is_exact], axis=1), LOG_ZERO
        log_inner_error[is_exact] = compute_log_sum_exp(node_log_errors[is_exact], axis=1)
    panels["log_mass"], panels["log_error"], panels["log_inner_error"] = log_mass, log_error, log_inner_error
    _extrapolate_tails(panels, np.exp(log_widths), is_integer)


def _extrapolate_tails(panels: Array, widths: Array, is_integer: bool) -> None:
    """Set the tail fields, by continuing the density beyond each open end as an exponential in t."""
    nodes = get_unit_nodes(panels)
    outward = np.where(panels["open_side"][:, None] < 0, panels["log_density"][:, ::-1], panels["log_density"])
    end_log_density = outward[:, -1]
    distances = widths[:, None] * (nodes[-1] - nodes[DECAY_NODE_INDICES])
    decay_rates, inner_decay_rates = ((outward[:, DECAY_NODE_INDICES] - outward[:, -1:]) / distances).T
    if is_integer:
        decay_rates = np.where(inner_decay_rates > 0, 1 / widths, 0)
    has_tail = (panels["open_side"] != 0) & (end_log_density > LOG_ZERO / 2)
    is_decaying = has_tail & (decay_rates > (0 if is_integer else MIN_DECAY_RATE))
    log_tail_mass = np.where(is_decaying, end_log_density - np.log(decay_rates), LOG_ZERO)
    # A tail that can still be extended has a 100% error if it decays, and an infinite one otherwise.
    is_final = is_at_limit(panels) & (not is_integer)
    relative_errors = np.abs(1 - inner_decay_rates / decay_rates) + MIN_RELATIVE_TAIL_ERROR
    decaying_log_error = log_tail_mass + np.where(is_final, np.log(relative_errors), 0)
    flat_log_error = np.where(is_final, end_log_density + FLAT_TAIL_LOG_LENGTH, np.inf)
    panels["decay_rate"] = np.where(is_decaying, decay_rates, 0)
    panels["log_tail_mass"] = LOG_ZERO if is_integer else log_tail_mass
    panels["log_tail_error"] = np.where(is_decaying, decaying_log_error, np.where(has_tail, flat_log_error, LOG_ZERO))


def find_panel_peaks(panels: Array) -> PanelPeaks:
    """Fit a parabola to the log-density at each panel's highest interior maximum, and bound its height."""
    log_density, nodes = panels["log_density"], get_unit_nodes(panels)
    gaps = np.diff(nodes)
    slopes = np.diff(log_density) / gaps
    left_slopes, right_slopes = slopes[:, :-1], slopes[:, 1:]
    has_nonzero_neighbors = np.minimum(log_density[:, :-2], log_density[:, 2:]) > LOG_ZERO / 2
    is_maximum = (left_slopes > 0) & (right_slopes <= 0) & has_nonzero_neighbors
    # A concave function lies below the extensions of its chords.
    max_rises = np.maximum(left_slopes * gaps[1:], -right_slopes * gaps[:-1])
    upper_bounds = np.where(is_maximum, log_density[:, 1:-1] + max_rises, LOG_ZERO)
    node_indices = upper_bounds.argmax(axis=1)
    best = np.arange(len(panels)), node_indices
    curvatures = (2 * (left_slopes - right_slopes) / (gaps[:-1] + gaps[1:]))[best]
    positions = (nodes[:-1] + gaps / 2)[node_indices] + left_slopes[best] / curvatures
    return PanelPeaks(positions, np.where(is_maximum[best], curvatures**-0.5, np.inf), upper_bounds[best])


def estimate_boundary_errors(panels: Array, is_integer: bool) -> Array:
    """Bound the log mass that the end nodes of adjacent panels, which are sorted along lines, do not resolve.

    It is in a narrow peak toward which both panels rise, or in a tail that ends before the next panel's first node.
    """
    log_density = panels["log_density"]
    end_values, inner_values = log_density[:, [0, -1]], log_density[:, [1, -2]]
    is_interpolated = (inner_values > LOG_ZERO / 2) & ~(is_integer & is_enumerated(panels))[:, None]
    rises = np.where(is_interpolated, end_values - inner_values, 0)
    is_first = mark_line_starts(panels)
    left_rises_too = np.where(is_first, panels["open_side"] >= 0, np.roll(rises[:, 1], 1) >= 0)
    right_rises_too = np.where(np.roll(is_first, -1), panels["open_side"] <= 0, np.roll(rises[:, 0], -1) >= 0)
    is_suspect = np.column_stack([left_rises_too, right_rises_too]) & (rises > MIN_STEEP_RISE)
    upper_bounds = np.where(is_suspect, end_values + rises, LOG_ZERO).max(axis=1)
    if not is_integer:
        adjacent_values = np.column_stack([np.roll(end_values[:, 1], 1), np.roll(end_values[:, 0], -1)])
        adjacent_values[np.column_stack([is_first, np.roll(is_first, -1)])] = LOG_ZERO
        has_tail = (rises > MIN_STEEP_RISE) & (adjacent_values > end_values + MIN_STEEP_RISE)
        tail_bounds = np.where(has_tail, adjacent_values, LOG_ZERO).max(axis=1) + np.log(get_unit_nodes(panels)[0])
        upper_bounds = np.maximum(upper_bounds, tail_bounds)
    return np.where(can_split(panels), upper_bounds, LOG_ZERO) + np.log(compute_widths(panels, is_integer))


def estimate_tail_errors(panels: Array) -> Array:
    """Return the log error beyond each open end, for panels sorted along lines.

    Between a logarithmic panel and its anchor, the density may jump to the value that it has across the anchor.
    """
    signs, sides = panels["sign"], panels["open_side"]
    log_jacobians = signs[:, None] * np.column_stack([panels["low"], panels["high"]])
    first_values, last_values = (panels["log_density"][:, [0, -1]] - log_jacobians).T
    is_first = mark_line_starts(panels)
    adjacent_values = np.where(sides > 0, np.roll(first_values, -1), np.roll(last_values, 1))
    has_adjacent = ~np.where(sides > 0, np.roll(is_first, -1), is_first)
    has_gap = (signs * sides < 0) & has_adjacent & ~is_at_limit(panels)
    log_gap_masses = np.where(has_gap, adjacent_values + signs * get_open_ends(panels), LOG_ZERO)
    return np.maximum(panels["log_tail_error"], log_gap_masses)
