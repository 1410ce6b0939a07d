"""The initial panels of each line, and the refinement of panels by splitting and extension."""

from collections.abc import Callable

import numpy as np

from mcbayes.inference.quadrature.panel_errors import find_panel_peaks
from mcbayes.inference.quadrature.panels import (
    compute_coordinates,
    compute_extension_limits,
    compute_widths,
    get_open_ends,
    get_panel_dtype,
    get_unit_nodes,
    replace_fields,
)
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.chebyshev_panels import LOG_ZERO, map_t_to_x, map_x_to_t

type LineLogDensity = Callable[[Array, Array], Array]  # of line indices and values of x, each of shape (n,)

MODE_PANEL_RADIUS = 6.0  # in standard deviations; a Gaussian has 2e-9 of its mass outside
MAX_ORDINARY_LOG_SCALE = 70.0  # within it, tails end at 1e100, where the squares in a likelihood are still finite
# The rest are heuristics.
INITIAL_TAIL_LENGTH = 3.0  # in log distance
MAX_LINEAR_BOUND_DISTANCE = 4  # in scales; a more remote bound is reached by a logarithmic panel
MAX_NARROW_PEAK_WIDTH, MIN_PEAK_WIDTH = 0.04, 1e-4  # of a panel; a narrow peak gets a panel of its own
SINGULAR_STEP_RATIO, SINGULAR_STEP_OFFSET = 4, 1e-3  # the last step in log-density, relative to the one before
MIN_RELATIVE_LOGARITHMIC_WIDTH = 1e-7  # a narrower panel has too few digits for a logarithmic coordinate


def create_initial_panels(breakpoints: Array, scales: Array, bounds: Array, is_integer: bool, node_count: int) -> Array:
    """Create panels between the breakpoints of each line, and from them to the bounds.

    Args:
        breakpoints: Shape (lines, k); NaN where unused.
        scales: The length scale of each line, shape (lines,).
        bounds: The lower and upper bound.
        is_integer: Whether the parameter is an integer.
        node_count: The number of nodes per panel.
    """
    lower_bound, upper_bound = bounds
    breakpoints = np.clip(np.round(breakpoints) if is_integer else breakpoints, lower_bound, upper_bound)
    extremes = np.column_stack([np.nanmin(breakpoints, axis=1), np.nanmax(breakpoints, axis=1)])
    if is_integer:
        scales = np.maximum(np.ceil(scales), 2 * node_count)
        ends = np.where(np.isfinite(bounds), [lower_bound, upper_bound + 1], extremes + np.outer(scales, [-1, 1]))
    else:
        is_remote = np.abs(bounds - extremes) > MAX_LINEAR_BOUND_DISTANCE * scales[:, None]
        ends = np.where(is_remote, extremes, bounds)
    edges = np.sort(np.column_stack([ends, breakpoints]), axis=1)
    lines, indices = np.nonzero(np.diff(edges) > 0)
    low, high = edges[lines, indices], edges[lines, indices + 1]
    log_scales = np.log(scales)
    templates = np.zeros(len(edges), get_panel_dtype(node_count))
    templates["line"] = np.arange(len(edges))
    templates["log_scale"] = np.where(np.abs(log_scales) > MAX_ORDINARY_LOG_SCALE, log_scales, 0)
    panels = replace_fields(templates[lines], low=low, high=high - is_integer)
    if is_integer:
        is_open_above = np.isinf(upper_bound) & (high == ends[lines, 1])
        is_open_below = np.isinf(lower_bound) & (low == ends[lines, 0])
        panels["open_side"] = is_open_above.astype(float) - is_open_below
        return panels
    for index, side in enumerate((-1, 1)):
        anchors, is_open = extremes[:, index] - side * scales, np.isinf(bounds[index])
        near = side * log_scales
        far = near + side * INITIAL_TAIL_LENGTH if is_open else map_x_to_t(bounds[index], anchors, np.array(side))
        tails = _replace_ends(templates, near, far, anchor=anchors, sign=side, open_side=side * is_open)
        panels = np.concatenate([panels, tails[is_remote[:, index]]])
    return panels


def extend_panels(panels: Array, is_integer: bool) -> Array:
    """Return the panel beyond each open end, twice as long as the last."""
    sides = panels["open_side"]
    lengths = np.maximum(2 * compute_widths(panels, is_integer), INITIAL_TAIL_LENGTH)
    near = get_open_ends(panels) + sides * is_integer
    if is_integer:
        return _replace_ends(panels, near, near + sides * lengths)
    far = sides * np.minimum(sides * near + lengths, sides * compute_extension_limits(panels))
    return _replace_ends(panels, near, far)


def split_panels(panels: Array, is_integer: bool, compute_log_density: LineLogDensity, bisection_count: int) -> Array:
    """Split each panel at an edge of the support, on both sides of a narrow peak, or else in half."""
    log_density, peaks = panels["log_density"], find_panel_peaks(panels)
    peak_offsets = np.outer(np.maximum(peaks.width, MIN_PEAK_WIDTH), [-MODE_PANEL_RADIUS, MODE_PANEL_RADIUS])
    positions = np.where((peaks.width < MAX_NARROW_PEAK_WIDTH)[:, None], peaks.position[:, None] + peak_offsets, 0.5)
    has_edge = np.diff(log_density > LOG_ZERO / 2).any(axis=1) & (not is_integer)
    if has_edge.any():
        positions[has_edge] = _find_discontinuities(panels[has_edge], compute_log_density, bisection_count)
    t = compute_coordinates(panels, np.clip(positions, 0, 1)).t
    edges = np.column_stack([panels["low"], np.ceil(t) if is_integer else t, panels["high"] + is_integer])
    is_kept = np.diff(edges) > 0
    is_kept[has_edge, 1] = False  # the negligible interval that contains the discontinuity
    parents, indices = np.nonzero(is_kept)
    children = replace_fields(
        panels[parents], low=edges[parents, indices], high=edges[parents, indices + 1] - is_integer
    )
    shares_end = {-1: children["low"] == panels["low"][parents], 1: children["high"] == panels["high"][parents]}
    children["open_side"] *= np.where(children["open_side"] < 0, shares_end[-1], shares_end[1])
    if is_integer:
        return children
    for side, inward in ((-1, log_density), (1, log_density[:, ::-1])):
        # An end node is so near the end that a pole or a zero there makes its value an outlier.
        end_steps, inner_steps = np.abs(np.diff(inward[:, :3])).T
        is_singular = (end_steps > SINGULAR_STEP_RATIO * inner_steps + SINGULAR_STEP_OFFSET) & ~has_edge
        _make_logarithmic(children, is_singular[parents] & shares_end[side] & (children["open_side"] == 0), side)
    return children


def _replace_ends(panels: Array, first: Array, second: Array, **fields: Array | float) -> Array:
    return replace_fields(panels, low=np.minimum(first, second), high=np.maximum(first, second), **fields)


def _make_logarithmic(panels: Array, mask: Array, side: int) -> None:
    """Make the panels in `mask` logarithmic in the distance from the end at `side`, and open toward it."""
    left, right = map_t_to_x(np.array([panels["low"], panels["high"]]), panels["anchor"], panels["sign"])
    anchors, log_widths = right if side > 0 else left, np.log(right - left)
    far, near = -side * log_widths, -side * (log_widths - INITIAL_TAIL_LENGTH)
    mask = mask & (right - left > MIN_RELATIVE_LOGARITHMIC_WIDTH * np.abs(anchors))
    panels[mask] = _replace_ends(panels, far, near, anchor=anchors, sign=-side, open_side=side)[mask]


def _find_discontinuities(panels: Array, compute_log_density: LineLogDensity, bisection_count: int) -> Array:
    """Bracket the edge of the support that has the highest density in each panel. Return positions, shape (m, 2)."""
    log_density, nodes = panels["log_density"], get_unit_nodes(panels)
    in_support = log_density > LOG_ZERO / 2
    heights = np.where(np.diff(in_support), np.maximum(log_density[:, :-1], log_density[:, 1:]), -np.inf)
    indices = heights.argmax(axis=1)
    left, right, left_in_support = nodes[indices], nodes[indices + 1], in_support[np.arange(len(panels)), indices]
    for _ in range(bisection_count):
        middle = (left + right) / 2
        x = compute_coordinates(panels, middle[:, None]).x[:, 0]
        matches_left = (compute_log_density(panels["line"], x) > LOG_ZERO / 2) == left_in_support
        left, right = np.where(matches_left, middle, left), np.where(matches_left, right, middle)
    return np.column_stack([np.where(left == nodes[0], 0, left), np.where(right == nodes[-1], 1, right)])
