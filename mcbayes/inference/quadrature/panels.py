"""The geometry of quadrature panels. The panels of many lines are held in one structured array."""

from functools import cache
from typing import NamedTuple

import numpy as np

from mcbayes.numerics.arrays import Array
from mcbayes.numerics.chebyshev_panels import get_chebyshev_nodes, map_t_to_x

MAX_RELATIVE_LOG_DISTANCE = 230.0  # 1e100 times the line's scale, so that squares in a likelihood are finite
MAX_LOG_DISTANCE = 700.0  # its exponential is still finite
MIN_RELATIVE_ANCHOR_DISTANCE = 1e-9  # x - anchor then still has seven digits
MIN_RELATIVE_WIDTH = 1e-13  # the nodes of a narrower panel's halves would not be distinct floats


class Coordinates(NamedTuple):
    """Points in the panel coordinate t and in the parameter x, each of shape (panels, k)."""

    t: Array
    x: Array


@cache
def get_panel_dtype(node_count: int) -> np.dtype:
    """Return the structured dtype of a panel.

    Fields:
        line: The index of the panel's line.
        low, high: Its ends in t. An integer panel includes both.
        anchor, sign: The map from t to x, as in `numerics.chebyshev_panels`.
        open_side: -1 or 1 if the line continues beyond that end and has no panel there yet; otherwise 0.
        log_scale: The log of the width of the line's nearest mode, if that is extreme; otherwise 0.
        log_density: The log-density of t at the nodes.
        log_mass, log_error: The panel's integral and its error.
        log_inner_error: The integrated error of the node values, which may be inner integrals.
        decay_rate: The slope of -log_density at the open end, or 0 if it is not decaying.
        log_tail_mass, log_tail_error: The extrapolated integral beyond the open end, and its error.
    """
    geometry = ("low", "high", "anchor", "sign", "open_side", "log_scale")
    results = ("log_mass", "log_error", "log_inner_error", "decay_rate", "log_tail_mass", "log_tail_error")
    scalars = [(name, float) for name in (*geometry, *results)]
    return np.dtype([("line", int), *scalars, ("log_density", float, node_count)])


def replace_fields(panels: Array, **fields: Array | float) -> Array:
    """Return a copy of the panels with new values of some fields."""
    panels = panels.copy()
    for name, value in fields.items():
        panels[name] = value
    return panels


def get_unit_nodes(panels: Array) -> Array:
    """Return the positions of the nodes in [0, 1], shape (node_count,)."""
    return get_chebyshev_nodes(panels["log_density"].shape[1])


def compute_coordinates(panels: Array, positions: Array) -> Coordinates:
    """Map positions in [0, 1], shape (k,) or (panels, k), onto each panel."""
    t = panels["low"][:, None] + (panels["high"] - panels["low"])[:, None] * positions
    return Coordinates(t, map_t_to_x(t, panels["anchor"][:, None], panels["sign"][:, None]))


def compute_nodes(panels: Array, is_integer: bool) -> tuple[Array, Array]:
    """Return x and log(dx/dt) at the nodes. An enumerated panel has each of its integers, padded with NaN."""
    unit_nodes = get_unit_nodes(panels)
    t, x = compute_coordinates(panels, unit_nodes)
    if is_integer:
        integers = panels["low"][:, None] + np.arange(len(unit_nodes))
        integers[integers > panels["high"][:, None]] = np.nan
        x = np.where(is_enumerated(panels)[:, None], integers, np.round(x))
    return x, panels["sign"][:, None] * t


def compute_widths(panels: Array, is_integer: bool) -> Array:
    """Return each panel's length in t, or its number of integers."""
    return panels["high"] - panels["low"] + is_integer


def get_open_ends(panels: Array) -> Array:
    """Return t at each panel's open end."""
    return np.where(panels["open_side"] < 0, panels["low"], panels["high"])


def mark_line_starts(panels: Array) -> Array:
    """Return whether each panel is the first of its line, for panels sorted by line."""
    return np.r_[True, np.diff(panels["line"]) != 0]


def is_enumerated(panels: Array) -> Array:
    """Return whether each integer panel has a node for every value."""
    return panels["high"] - panels["low"] < panels["log_density"].shape[1]


def can_split(panels: Array) -> Array:
    """Return whether each panel is wide enough to split in floating point."""
    left, right = compute_coordinates(panels, np.array([0, 1])).x.T
    return right - left > MIN_RELATIVE_WIDTH * (np.abs(left) + np.abs(panels["anchor"]))


def is_at_limit(panels: Array) -> Array:
    """Return whether each panel's open end has reached `compute_extension_limits`."""
    return panels["open_side"] * (get_open_ends(panels) - compute_extension_limits(panels)) >= 0


def compute_extension_limits(panels: Array) -> Array:
    """Return the t to which each open end can extend, away from its anchor or toward it, in floating point."""
    farthest = np.minimum(panels["log_scale"] + MAX_RELATIVE_LOG_DISTANCE, MAX_LOG_DISTANCE)
    nearest = np.maximum(panels["log_scale"] - MAX_RELATIVE_LOG_DISTANCE, -MAX_LOG_DISTANCE)
    nearest = np.maximum(np.log(MIN_RELATIVE_ANCHOR_DISTANCE * np.abs(panels["anchor"])), nearest)
    return panels["sign"] * np.where(panels["open_side"] == panels["sign"], farthest, nearest)
