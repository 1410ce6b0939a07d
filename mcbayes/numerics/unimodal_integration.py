"""Integration of a smooth unimodal density to rounding error, in log space, at any scale and far into the tails."""

from collections.abc import Callable

import numpy as np
from scipy import special

from mcbayes.numerics.arrays import Array
from mcbayes.numerics.quadrature import build_gauss_legendre_rule

RULE = build_gauss_legendre_rule(12)  # reaches rounding error on panels whose widths grow by sqrt(2)
EDGE_OFFSETS = 2.0 ** np.arange(-1000, 500, 0.5)  # from near the smallest float64 to the largest that can be squared
MOMENT_COUNT = 3  # the mass, the mean and the variance
NEGLIGIBLE_LOG_MASS = 60.0  # heuristic: panels this far below the largest are merged
MAX_OUTER_PANEL_FRACTION = 1e-7  # heuristic: an integral whose outermost panel is larger, relatively, diverges
MAX_NEWTON_ITERATIONS = 50  # heuristic
NEWTON_TOLERANCE = 1e-7  # in panel widths; the remaining error is about its square
SLOPE_OFFSET = 1e-9  # avoids 0 / 0 for a constant density


class UnimodalIntegral:
    """Gauss-Legendre quadrature on panels that widen geometrically away from the mode and from each finite end.

    Args:
        log_density: Unnormalized and elementwise. NaN counts as -inf.
        low: Lower end of the range; can be infinite.
        high: Upper end; can be infinite.
        mode: A point within a few standard deviations of the maximum, unless that is at an end.

    Attributes:
        has_pole: Whether the density is infinite at `low` and at `high`, shape (2,).
        has_finite_moment: Whether the moments of order 0, 1 and 2 converge.
        edges: Edges of the m panels, shape (m + 1,).
        nodes: Shape (m, 12).
        weights: Probability at each node, shape (m, 12).
        log_mass: Log of the integral.
    """

    def __init__(self, log_density: Callable[[Array], Array], low: float, high: float, mode: float | None = None):
        self._log_density = log_density
        bounds = np.array([low, high])
        self.has_pole = np.isfinite(bounds) & (self._evaluate_log_density(bounds) == np.inf)
        self.edges, self.has_finite_moment = self._select_edges(bounds, mode)
        self.nodes, log_terms = RULE.compute_log_terms(self._evaluate_log_density, self.edges[:-1], self.edges[1:])
        log_terms[log_terms == np.inf] = -np.inf  # a node was rounded onto a pole
        self.log_mass = float(special.logsumexp(log_terms))
        self.weights = np.exp(log_terms - self.log_mass)
        self._cumulative = np.r_[0.0, np.cumsum(self.weights.sum(axis=1))]

    def cdf(self, x: Array) -> Array:
        """Return the normalized mass below each element of `x`."""
        x = np.clip(x, self.edges[0], self.edges[-1])
        panel = np.searchsorted(self.edges[:-1], x, side="right") - 1
        return np.minimum(self._cumulative[panel] + self._compute_mass(self.edges[panel], x), 1.0)

    def ppf(self, q: Array) -> Array:
        """Invert `cdf`, by Newton's method within the panel that contains each quantile."""
        level = q * self._cumulative[-1]
        panel = np.clip(np.searchsorted(self._cumulative, level) - 1, 0, len(self.edges) - 2)
        low, high = self.edges[panel], self.edges[panel + 1]
        target_mass = level - self._cumulative[panel]
        x = low + (high - low) * self._approximate_position(panel, target_mass)
        for _ in range(MAX_NEWTON_ITERATIONS):
            with np.errstate(all="ignore"):
                density = np.exp(self._evaluate_log_density(x) - self.log_mass)
                step = (target_mass - self._compute_mass(low, x)) / density
            previous = x
            x = np.clip(x + np.nan_to_num(step), low, high)
            if np.all(np.abs(x - previous) <= NEWTON_TOLERANCE * (high - low) + np.abs(np.spacing(x))):
                break
        return x

    def _select_edges(self, bounds: Array, mode: float | None) -> tuple[Array, list[bool]]:
        """Return the edges of the panels that contribute to any moment, and whether each moment converges."""
        low, high = bounds
        anchors = np.array([x for x in (low, high, mode) if x is not None and np.isfinite(x)] or [0.0])
        edges = np.unique(anchors[:, None] + np.r_[-EDGE_OFFSETS, 0.0, EDGE_OFFSETS])
        edges = edges[(edges >= low) & (edges <= high)]
        widths = np.diff(edges)
        midpoints = edges[:-1] + widths / 2
        is_interior = (midpoints > low) & (midpoints < high)
        log_masses = np.where(is_interior, self._evaluate_log_density(midpoints), -np.inf) + np.log(widths)
        distances = np.abs(midpoints - midpoints[np.argmax(log_masses)])

        is_significant = np.zeros(len(midpoints), dtype=bool)
        has_finite_moment = []
        for order in range(MOMENT_COUNT):
            log_terms = log_masses + special.xlogy(order, distances)
            is_significant |= log_terms > log_terms.max() - NEGLIGIBLE_LOG_MASS
            can_diverge = np.isinf(bounds) | (self.has_pole & (order == 0))
            outer_terms = log_terms[log_terms > -np.inf][[0, -1]]
            is_converged = outer_terms <= log_terms.max() + np.log(MAX_OUTER_PANEL_FRACTION)
            has_finite_moment.append(bool(is_converged[can_diverge].all()))
        return edges[np.r_[True, is_significant[:-1] | is_significant[1:], True]], has_finite_moment

    @np.errstate(all="ignore")
    def _approximate_position(self, panel: Array, target_mass: Array) -> Array:
        """Return the position in [0, 1] at which an exponential density on each panel reaches `target_mass`."""
        end_values = np.log(self.weights[:, [0, -1]] / RULE.weights[0])
        slopes = np.diff(end_values)[:, 0] / (RULE.nodes[-1] - RULE.nodes[0]) + SLOPE_OFFSET
        level = target_mass / np.diff(self._cumulative)[panel]
        position = np.log1p(level * np.expm1(slopes[panel])) / slopes[panel]
        return np.where((position >= 0) & (position <= 1), position, 0.5)

    @np.errstate(all="ignore")
    def _evaluate_log_density(self, x: Array) -> Array:
        values = self._log_density(x)
        return np.where(np.isnan(values), -np.inf, values)

    def _compute_mass(self, low: Array, high: Array) -> Array:
        _, log_terms = RULE.compute_log_terms(self._evaluate_log_density, low, high)
        return np.exp(log_terms - self.log_mass).sum(axis=-1)
