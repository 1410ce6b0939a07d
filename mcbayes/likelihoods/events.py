"""Unbinned likelihoods for lists of events, from a user-defined density."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import gammaln

from mcbayes.likelihoods.arguments import ParameterValues, count_parameter_sets, select_parameter_sets
from mcbayes.likelihoods.base import DataSetLikelihood
from mcbayes.likelihoods.breakpoints import find_breakpoints
from mcbayes.likelihoods.curves import Curve
from mcbayes.likelihoods.derivatives import Direction, estimate_derivative
from mcbayes.likelihoods.predictors import get_abscissa_unit
from mcbayes.model.term import DeclaredUnits
from mcbayes.numerics.adaptive_integration import (
    PANEL_NODES,
    PANEL_WEIGHTS,
    IntegrandPanels,
    insert_breakpoints,
    refine_panels,
)
from mcbayes.numerics.arrays import Array, compute_upper_factor
from mcbayes.validation.data import exponentiate_unit, get_unit, require_elements, validate_column

MAX_SIMULATED_EVENTS = 10**8  # 0.8 GB
UNIFORM_EDGE_COUNT = 33  # heuristic: initial panel edges, evenly spaced in x
QUANTILE_EDGE_COUNT = 17  # heuristic: initial panel edges, at quantiles of the events
TAIL_EDGE_OFFSETS = 4.0 ** np.arange(-2, 30)  # heuristic: edges beyond the events, in units of their range
ENVELOPE_MARGIN = 1.1  # heuristic: covers the density between the nodes of a resolved panel
EXTRA_PROPOSAL_COUNT = 10  # heuristic: makes one rejection round sufficient for few events
MAX_PROPOSAL_COUNT = 2**18  # per rejection round, to bound memory
MIN_NODE_MASS = 1e-30  # relative; the score is numerically undefined where the density underflows
MIN_RELATIVE_SCORE = 1e-8  # the accuracy of the numerical derivatives


class Unbinned(DataSetLikelihood):
    """Events drawn from a user-defined density, which is normalized numerically over the window.

    Args:
        events: The value of each event, shape (data,).
        density: `density(x, ...)`, elementwise in x, with parameters by name. It need not be normalized.
        window: The selection interval `(low, high)`. Either bound may be infinite.

    Raises:
        ValueError: If `window` is not an interval, or an event is outside it.
    """

    kind = "events"

    def __init__(self, events: Any, density: Callable[..., Any], window: Any = (-np.inf, np.inf)) -> None:
        self.unit = get_abscissa_unit("events", events)
        if not hasattr(window, "__len__") or len(window) != 2:
            raise ValueError(f"window must be (low, high), got {window!r}.")
        if get_unit(window) is not None:
            window = validate_column("window", window, self.unit, allow_infinite=True) * self.unit
        low, high = (
            end
            if isinstance(end, float) and np.isinf(end)
            else validate_column("window", end, self.unit, allow_infinite=True).item()
            for end in window
        )
        if not low < high:
            raise ValueError(f"window must be (low, high) with low < high, got {window}.")
        self.window = (float(low), float(high))
        self._density = Curve(density, [])
        self._density.label, self._density.x_unit = "density", self.unit
        self._density.unit = exponentiate_unit(self.unit, -1)
        self._replace_data(events)

    def _replace_data(self, data: Any) -> None:
        self.observed = events = validate_column("events", data, self.unit if get_unit(data) else None)
        low, high = self.window
        require_elements("events", events, (events >= low) & (events <= high), f"inside the window {self.window}")
        self._density = self._density.moved_to(events)
        self.arguments = {"density": self._density}
        finite_points = np.r_[events, [end for end in self.window if np.isfinite(end)]]
        finite_points = finite_points if finite_points.size else np.zeros(1)
        self._event_range = first, last = finite_points.min(), finite_points.max()
        tail_offsets = (last - first or abs(last) or 1) * TAIL_EDGE_OFFSETS
        uniform_edges = np.linspace(first, last, UNIFORM_EDGE_COUNT)
        quantile_edges = np.quantile(finite_points, np.linspace(0, 1, QUANTILE_EDGE_COUNT))
        edges = [uniform_edges, quantile_edges, first - tail_offsets, last + tail_offsets]
        self._edges = np.unique(np.concatenate(edges).clip(low, high))

    def _convert_arguments(self, units: DeclaredUnits) -> None:
        self._density = self._density.with_units(units, any_result_unit=not isinstance(self, Extended))
        self.arguments = {"density": self._density}

    @property
    def width(self) -> int:
        return self.observed.size + self._edges.size * PANEL_NODES.size

    def curve(self, values: ParameterValues, x: Any) -> Array:
        """Return the expected number of events per unit of x, shape (n, len(x))."""
        scale = self._compute_in_chunks(
            lambda chunk: self._compute_count_scale(self._integrate_density(chunk)[0]), values
        )
        return self._density.at(values, x) * scale[:, None]

    def _compute_count_scale(self, integrals: Array) -> Array:
        return self.observed.size / integrals

    def _integrate_density(self, values: ParameterValues) -> tuple[Array, Array, IntegrandPanels]:
        """Return the integrals (inf if the density is negative anywhere), the density at the events, and the panels."""
        set_count = count_parameter_sets(values)
        event_densities = np.broadcast_to(self._density.evaluate(values), (set_count, self.observed.size))
        inputs = self._density.select_inputs(values)
        breakpoints = find_breakpoints(self._density.f, inputs, self.observed, event_densities)
        breakpoints = np.broadcast_to(breakpoints, (set_count, breakpoints.shape[1]))
        # The two outermost intervals at an infinite bound stay whole, for the extrapolation below.
        first_edge = 0 if np.isfinite(self.window[0]) else 2
        last_edge = -1 if np.isfinite(self.window[1]) else -3
        edges = insert_breakpoints(self._edges, [breakpoints], self._edges[[first_edge, last_edge]])
        function = self._density.bind_parameters(values, self._density.f)

        def density(row: int, x: Array) -> Array:
            densities = function(row, x)
            if np.isnan(densities).any():  # outside the range of the events, inf * 0 is treated as 0
                is_outside = (x < self._event_range[0]) | (x > self._event_range[1])
                densities = np.where(np.isnan(densities) & is_outside, 0, densities)
            return densities

        panels = refine_panels(density, edges, each_interval=False)
        interval_integrals = panels.compute_integrals((len(edges), edges.shape[1] - 1))
        integrals = interval_integrals.cumsum(axis=1)[:, -1]  # unlike pairwise summation, unaffected by padding
        for end, outermost, second_outermost in zip(
            self.window, interval_integrals.T[[0, -1]], interval_integrals.T[[1, -2]], strict=True
        ):
            if np.isinf(end):  # beyond the last panel, a power law continues the geometric series
                integrals += np.where(outermost > 0, outermost**2 / np.maximum(second_outermost - outermost, 0), 0)
        is_negative = (np.bincount(panels.row, panels.values.min(axis=1) < 0) > 0) | (event_densities < 0).any(axis=1)
        return np.where(is_negative, np.inf, integrals), event_densities, panels

    def _compute_pointwise(self, values: ParameterValues) -> Array:
        integrals, event_densities, _ = self._integrate_density(values)
        impossible = ((integrals == np.inf) | (integrals == 0))[:, None]
        return np.where(impossible, -np.inf, np.log(event_densities) - self._compute_log_normalizer(integrals)[:, None])

    def _compute_log_normalizer(self, integrals: Array) -> Array:
        return np.log(integrals)

    def _compute_expected(self, values: ParameterValues) -> Array:
        return self._compute_moments(values)[0]

    def _compute_spread(self, values: ParameterValues) -> Array:
        return self._compute_moments(values)[1]

    def _compute_moments(self, values: ParameterValues) -> tuple[Array, Array]:
        integrals, _, panels = self._integrate_density(values)
        masses = panels.values * PANEL_WEIGHTS * (panels.length / integrals[panels.row])[:, None]
        mean = np.bincount(panels.row, (masses * panels.nodes).sum(axis=1))
        variance = np.bincount(panels.row, (masses * (panels.nodes - mean[panels.row, None]) ** 2).sum(axis=1))
        return mean[:, None], np.sqrt(variance)[:, None]

    def _draw_data(self, values: ParameterValues, rng: np.random.Generator) -> Array:
        return np.array(
            [
                self._draw_events(select_parameter_sets(values, [row]), rng)
                for row in range(count_parameter_sets(values))
            ]
        )

    def _draw_event_count(self, integral: float, rng: np.random.Generator) -> int:
        return self.observed.size

    def _draw_events(self, single_set: ParameterValues, rng: np.random.Generator) -> Array:
        """Draw one data set by rejection sampling under a piecewise constant envelope."""
        (integral,), _, panels = self._integrate_density(single_set)
        if not 0 <= integral < np.inf or (integral == 0 and self._draw_event_count(integral, rng)):
            return np.full(max(self.observed.size, 1), np.nan)
        event_count, events = self._draw_event_count(integral, rng), np.empty(0)
        density, envelope_heights = (
            self._density.bind_parameters(single_set, self._density.f),
            ENVELOPE_MARGIN * panels.values.max(axis=1),
        )
        envelope_masses = envelope_heights * panels.length
        while events.size < event_count:
            panel_indices = rng.choice(
                envelope_masses.size,
                min(2 * event_count + EXTRA_PROPOSAL_COUNT, MAX_PROPOSAL_COUNT),
                p=envelope_masses / envelope_masses.sum(),
            )
            x = panels.low[panel_indices] + panels.length[panel_indices] * rng.random(panel_indices.size)
            events = np.r_[events, x[rng.random(x.size) * envelope_heights[panel_indices] < density(0, x)]]
        return events[:event_count]

    def information_root(self, values: ParameterValues, directions: list[Direction]) -> Array:
        roots = [
            self._compute_single_root(select_parameter_sets(values, [row]), directions)
            for row in range(count_parameter_sets(values))
        ]
        return np.array(roots)

    def _compute_single_root(self, single_set: ParameterValues, directions: list[Direction]) -> Array:
        """Return the triangular factor of the scores at the nodes, weighted by the root of their expected counts."""
        (integral,), _, panels = self._integrate_density(single_set)
        masses = panels.values * PANEL_WEIGHTS * panels.length[:, None]
        if not 0 < integral < np.inf:
            return np.full((len(directions),) * 2, np.nan)
        kept = masses > MIN_NODE_MASS * integral
        x, weights = panels.nodes[kept], np.sqrt(masses[kept] / integral)

        def compute_weighted_density(shifted: ParameterValues) -> Array:
            return (self._density.bind_parameters(shifted, self._density.f)(0, x) * weights / panels.values[kept])[None]

        scores = np.column_stack(
            [estimate_derivative(compute_weighted_density, single_set, direction)[0] for direction in directions]
        )
        scores = self._scale_scores(scores, weights, integral)
        return compute_upper_factor(scores) if np.isfinite(scores).all() else np.full((len(directions),) * 2, np.nan)

    def _scale_scores(self, scores: Array, weights: Array, integral: float) -> Array:
        """Subtract the mean score, and zero the rounding residue of parameters that only scale the density."""
        centered = scores - np.outer(weights, weights @ scores) / (weights @ weights)
        is_significant = np.linalg.norm(centered, axis=0) > MIN_RELATIVE_SCORE * np.linalg.norm(scores, axis=0)
        return np.sqrt(self.observed.size) * centered * is_significant


class Extended(Unbinned):
    """The extended likelihood: `Unbinned` times the Poisson probability of the number of events.

    Args:
        events: The value of each event. There may be none.
        density: `density(x, ...)`, the expected number of events per unit of x.
        window: The selection interval `(low, high)`. Either bound may be infinite.
    """

    _outcome_tag = "and their number"

    @property
    def is_empty(self) -> bool:
        return False  # zero events is a measurement

    def _compute_count_scale(self, integrals: Array) -> Array:
        return np.ones_like(integrals)

    def _compute_log_normalizer(self, integrals: Array) -> Array:
        return (integrals + gammaln(self.observed.size + 1)) / self.observed.size

    def _compute_total(self, values: ParameterValues) -> Array:
        return super()._compute_total(values) if self.observed.size else -self._integrate_density(values)[0]

    def simulate(self, values: ParameterValues, rng: Any = None) -> list[Array]:
        rng = np.random.default_rng(rng)
        with np.errstate(all="ignore"):
            return [
                self._draw_events(select_parameter_sets(values, [row]), rng)
                for row in range(count_parameter_sets(values))
            ]

    def _draw_event_count(self, integral: float, rng: np.random.Generator) -> int:
        if integral > MAX_SIMULATED_EVENTS:
            raise ValueError(f"density expects {integral:.3g} events, too many to simulate. Narrow the priors.")
        return int(rng.poisson(integral))

    def _scale_scores(self, scores: Array, weights: Array, integral: float) -> Array:
        return np.sqrt(integral) * scores
