"""The diagonal panels of a corner plot: normalized marginal densities, with the credible region shaded."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mcbayes.numerics.arrays import Array
from mcbayes.plots.axis import CornerAxis
from mcbayes.results.marginal import Marginal
from mcbayes.results.parameter_summary import IntervalEstimate

# Graphical heuristics.
GRID_FRACTIONS = np.linspace(1e-4, 1 - 1e-4, 300)  # of the axis; the ends are excluded, as they may be poles
GRID_QUANTILES = np.linspace(0.002, 0.998, 250)  # these resolve modes narrower than the even grid
MAX_BAR_COUNT = 60
STEM_HEIGHT = 0.9  # of the panel, for the most probable of a few discrete values
SHADING_ALPHA = 0.25
POLE_MARGIN = 0.003  # fraction of the axis at each end in which a pole may exceed the vertical limit
MAX_POLE_HEIGHT_RATIO = 3  # the vertical limit, relative to the highest density outside those margins


def draw_marginal(
    panel: Axes,
    axis: CornerAxis,
    marginal: Marginal,
    draws: Array,
    intervals: Sequence[IntervalEstimate],
    **line_style: Any,
) -> float:
    """Draw a marginal density and shade `intervals`. On a logarithmic axis the density is per decade.

    Returns:
        The upper vertical limit that the curve needs.
    """
    quantiles = marginal.ppf(GRID_QUANTILES)
    if marginal.discrete and (np.any(quantiles % 1) or not np.ptp(quantiles)):
        values = np.unique(quantiles)
        masses = marginal.pdf(values)
        heights = STEM_HEIGHT * masses / masses.max()
        panel.vlines(axis.to_positions(values), 0, heights, transform=panel.get_xaxis_transform(), **line_style)
        return 0.0
    spans = [span for interval in intervals for span in _compute_spans(axis, interval, 0.5 * marginal.discrete)]
    if marginal.discrete:
        bar_width = math.ceil((axis.high - axis.low) / MAX_BAR_COUNT)
        edges = np.arange(math.floor(axis.low) - 0.5, axis.high + bar_width, bar_width)
        heights = np.diff(marginal.cdf(edges)) / bar_width
        x, density = np.repeat(edges, 2), np.pad(np.repeat(heights, 2), 1)
    else:
        x = np.unique([*axis.from_fractions(GRID_FRACTIONS), *axis.to_positions(quantiles), *np.ravel(spans)])
        x = x[(x >= axis.low) & (x <= axis.high)]
        density = _compute_density_per_decade(marginal, draws, x) if axis.log else marginal.pdf(x)
        x, density = x[np.isfinite(density)], density[np.isfinite(density)]
    panel.plot(x, density, **line_style)
    for low, high in spans:
        is_shaded = (x >= low) & (x <= high)
        panel.fill_between(x, density, where=is_shaded, color=line_style["color"], alpha=SHADING_ALPHA, linewidth=0)
    is_interior = np.abs(axis.to_fractions(x) - 0.5) < 0.5 - POLE_MARGIN
    max_density = density.max(initial=0)
    return float(min(max_density, MAX_POLE_HEIGHT_RATIO * density[is_interior].max(initial=0)) or max_density)


def _compute_density_per_decade(marginal: Marginal, draws: Array, x: Array) -> Array:
    if marginal.exact:
        return marginal.pdf(x) * (x * math.log(10))
    unbounded = replace(marginal.variable, role="sampled", bounds=(-math.inf, math.inf))
    log_marginal = Marginal.from_variable(np.log10(draws[draws > 0]), unbounded)
    return log_marginal.pdf(np.log10(x)) * np.mean(draws > 0)


def _compute_spans(axis: CornerAxis, interval: IntervalEstimate, padding: float) -> list[tuple[float, float]]:
    """Return the data coordinates of an interval: two spans if it crosses an end of a periodic axis."""
    low, high = axis.to_positions([interval.low, interval.high]).tolist()
    if axis.variable.periodic and (low > high or (interval.low, interval.high) == axis.variable.bounds):
        return [(low, axis.high), (axis.low, high)]
    return [(low - padding, high + padding)]
