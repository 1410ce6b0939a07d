"""Adaptive Clenshaw-Curtis integration over x for many parameter sets. No set's result depends on the other sets."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mcbayes.numerics.arrays import TINY, Array
from mcbayes.numerics.quadrature import build_clenshaw_curtis_rule

# Heuristic values.
TOLERANCE = 1e-7  # on the coarse rule's error in one panel, relative to the integral; the fine rule's is far smaller
MIN_INTERVAL_FRACTION = 1e-9  # of the total; a smaller interval's error is measured against this
MIN_RELATIVE_LENGTH = 1e-13  # of a panel's position: about 450 floats, so that its nodes are distinct
SPLIT_COUNT = 4  # subpanels per unresolved panel
MAX_ROUNDS = 40
MAX_UNRESOLVED_PANELS = 2000  # per parameter set and round
NODE_INSET = 1e-9  # in panel lengths, so that a discontinuity on an edge is evaluated on the panel's own side

# These rules are nested and include the ends, so a narrow peak on a panel's edge is detected.
_FINE_RULE, _COARSE_RULE = build_clenshaw_curtis_rule(17), build_clenshaw_curtis_rule(9)
PANEL_NODES = np.clip(_FINE_RULE.nodes, NODE_INSET, 1 - NODE_INSET)
PANEL_WEIGHTS = _FINE_RULE.weights
_ERROR_WEIGHTS = PANEL_WEIGHTS.copy()
_ERROR_WEIGHTS[::2] -= _COARSE_RULE.weights


@dataclass(frozen=True)
class IntegrandPanels:
    """The m panels on which an integrand is resolved.

    Attributes:
        row: Index of each panel's parameter set, shape (m,).
        interval_index: Index of the initial interval that contains it, shape (m,).
        low: Its lower end, shape (m,).
        length: Shape (m,).
        values: The integrand at `nodes`, shape (m, 17); NaN on a panel that could not be resolved.
    """

    row: Array
    interval_index: Array
    low: Array
    length: Array
    values: Array

    @property
    def nodes(self) -> Array:
        """The x of each value, shape (m, 17)."""
        return self.low[:, None] + self.length[:, None] * PANEL_NODES

    def compute_integrals(self, shape: tuple[int, int]) -> Array:
        """Return the integrals, of `shape` (parameter sets, initial intervals)."""
        set_count, interval_count = shape
        areas = np.einsum("pk,k->p", self.values, PANEL_WEIGHTS) * self.length
        flat_indices = self.row * interval_count + self.interval_index
        return np.bincount(flat_indices, areas, set_count * interval_count).reshape(shape)


def insert_breakpoints(edges: Array, breakpoints: list[Array], bounds: Array) -> Array:
    """Add each parameter set's breakpoints to shared edges: a narrow peak or a step usually lies at a parameter value.

    Args:
        edges: Shape (k,).
        breakpoints: Arrays of shape (n, ...), with one row per parameter set.
        bounds: The range to which breakpoints are clipped, shape (2,).

    Returns:
        Sorted edges with n rows, or one row if `breakpoints` is empty.
    """
    set_count = max(map(len, breakpoints), default=1)
    columns = [values.reshape(len(values), -1).clip(*bounds) for values in breakpoints]
    return np.sort(np.hstack([np.tile(edges, (set_count, 1)), *columns]))


def refine_panels(integrand: Callable[[int, Array], Array], edges: Array, *, each_interval: bool) -> IntegrandPanels:
    """Split intervals into panels until the integrand is resolved to TOLERANCE.

    Args:
        integrand: Maps the index of a parameter set and x (k,) to values (k,).
        edges: Sorted edges of the initial intervals of n parameter sets, shape (n, intervals + 1).
        each_interval: Whether the tolerance is relative to each interval's integral, instead of their sum.
    """
    lengths = np.diff(edges)
    shape = (len(lengths), lengths.shape[1])
    row, interval_index = np.nonzero(lengths > 0)
    low, length = edges[row, interval_index], lengths[row, interval_index]
    accepted: list[IntegrandPanels] = []
    accepted_magnitudes = np.zeros(shape)
    for round_number in range(1, MAX_ROUNDS + 1):
        panels = IntegrandPanels(row, interval_index, low, length, np.empty((len(row), len(PANEL_NODES))))
        is_indivisible = length < MIN_RELATIVE_LENGTH * np.abs(low)
        _fill_values(panels, integrand, is_indivisible)

        magnitudes = accepted_magnitudes + np.abs(panels.compute_integrals(shape))
        scales = magnitudes.sum(axis=1)[row]
        if each_interval:
            scales = magnitudes[row, interval_index] + MIN_INTERVAL_FRACTION * scales
        errors = np.abs(np.einsum("pk,k->p", panels.values, _ERROR_WEIGHTS)) * length
        is_unresolved = (errors > TOLERANCE * scales + TINY) & ~is_indivisible
        is_over_limit = (np.bincount(row, is_unresolved)[row] > MAX_UNRESOLVED_PANELS) | (round_number == MAX_ROUNDS)
        panels.values[is_unresolved & is_over_limit] = np.nan
        should_split = is_unresolved & ~is_over_limit
        if not should_split.any():
            accepted.append(panels)
            break

        accepted.append(IntegrandPanels(*(field[~should_split] for field in vars(panels).values())))
        accepted_magnitudes += np.abs(accepted[-1].compute_integrals(shape))
        parents = np.repeat(np.flatnonzero(should_split), SPLIT_COUNT)
        row, interval_index = row[parents], interval_index[parents]
        length = length[parents] / SPLIT_COUNT
        low = low[parents] + length * (np.arange(len(parents)) % SPLIT_COUNT)
    fields = zip(*(vars(panels).values() for panels in accepted), strict=True)
    return IntegrandPanels(*map(np.concatenate, fields))


def _fill_values(panels: IntegrandPanels, integrand: Callable[[int, Array], Array], is_indivisible: Array) -> None:
    """Evaluate the integrand into `panels.values`, with one call per parameter set."""
    nodes, values = panels.nodes, panels.values
    starts = np.flatnonzero(np.diff(panels.row, prepend=-1))
    for start, stop in pairwise([*starts, len(values)]):
        values[start:stop].reshape(-1)[:] = integrand(int(panels.row[start]), nodes[start:stop].ravel())
    if not np.isfinite(values).all():  # at an integrable pole on an edge, use the neighboring node's value
        end_values = values[:, [0, -1]]
        values[:, [0, -1]] = np.where(np.isfinite(end_values), end_values, values[:, [1, -2]])
        values[is_indivisible[:, None] & np.isinf(values)] = 0
