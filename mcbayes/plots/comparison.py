"""The figure of a comparison: two marginal densities, and their differences in Monte Carlo errors."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mcbayes.analysis.compared_marginals import AnalyticMarginal, ComparedMarginal, compute_z_score
from mcbayes.analysis.comparison import Comparison
from mcbayes.numerics.arrays import Array
from mcbayes.plots import style
from mcbayes.plots.axis import CONSTANT_MARGIN_FRACTION

# Graphical heuristics. Lengths are in inches.
MAX_PANEL_COUNT, MAX_COLUMN_COUNT = 12, 3
PANEL_WIDTH, PANEL_HEIGHT, SINGLE_ROW_HEIGHT = 3, 2.1, 2.7
MARGIN_WIDTH, MARGIN_HEIGHT = 1.2, 0.7
HEIGHT_RATIOS = [3, 1]  # density panel to residual panel
BIN_COUNT, CURVE_POINT_COUNT = 32, 801
RANGE_QUANTILES = (0.001, 0.25, 0.75, 0.999)
MAX_INTERQUARTILE_RANGES = 5  # beyond the quartiles, which limits the range of heavy tails
DENSITY_LIMIT_FACTORS = (1.08, 2)  # bounds on the vertical limit, relative to the highest bin
RESIDUAL_HEADROOM = 1.15
RESIDUAL_LIMIT_BOUNDS = (4, 100)
MAX_RESIDUAL_FRACTION = 0.95  # of the limit; larger residuals are drawn there


@style.styled
def plot_comparison(comparison: Comparison, names: str | Sequence[str] | None) -> style.Figure:
    """Draw one panel per name; by default for the MAX_PANEL_COUNT quantities with the largest differences."""
    shown_names = _select_names(comparison, names)
    column_count = 2 if len(shown_names) == 4 else min(len(shown_names), MAX_COLUMN_COUNT)
    row_count = math.ceil(len(shown_names) / column_count)
    width = min(style.PAGE, MARGIN_WIDTH + PANEL_WIDTH * column_count)
    height = MARGIN_HEIGHT + (SINGLE_ROW_HEIGHT if row_count == 1 else PANEL_HEIGHT * row_count)
    figure, grid = style.figure(
        2 * row_count, column_count, size=(width, height), height_ratios=HEIGHT_RATIOS * row_count
    )
    panel_pairs = list(zip(grid[::2].flat, grid[1::2].flat, strict=True))
    methods = {side: posterior.method for side, posterior in comparison.posteriors.items()}
    labels = [f"{side}: {methods.get(side, 'analytic')}" for side in "ab"]
    failed_names = {name for name, _ in comparison.failures}
    for name, (top, bottom) in zip(shown_names, panel_pairs, strict=False):
        marginals = comparison.sides[name]
        _draw_quantity(top, bottom, marginals, labels)
        color = style.WARNING_COLOR if name in failed_names else style.INK
        bottom.set_xlabel(style.format_label(marginals[0].variable), color=color)
    for top, bottom in panel_pairs[::column_count]:
        top.set_ylabel("density")
        bottom.set_ylabel("a − b\n[errors]")
    for top, bottom in panel_pairs[len(shown_names) :]:
        top.remove()
        bottom.remove()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    title = "The posteriors agree" if comparison.agrees else "The posteriors DIFFER"
    if failed_names and failed_names.isdisjoint(shown_names):
        title += " in " + style.escape_text(" ".join(comparison.failures[0]))
    if names is None and len(shown_names) < len(comparison.sides):
        title += f"; the worst {len(shown_names)} are shown"
    figure.suptitle(title, color=style.INK if comparison.agrees else style.WARNING_COLOR)
    style.mark_unconverged(figure, *comparison.posteriors.values(), labels=comparison.posteriors)
    figure.align_ylabels()
    return figure


def _select_names(comparison: Comparison, names: str | Sequence[str] | None) -> list[str]:
    if names is None:
        ranked_names = list(dict.fromkeys(name for name, _ in comparison.worst_first if name in comparison.sides))
        return [name for name in comparison.sides if name in ranked_names[:MAX_PANEL_COUNT]]
    selected = [variable.name for variable in next(iter(comparison.posteriors.values())).select(names)]
    if unknown := [name for name in selected if name not in comparison.sides]:
        raise ValueError(f"names contains {unknown[0]!r}, which was not compared. Use {', '.join(comparison.sides)}.")
    return selected


def _draw_quantity(top: Axes, bottom: Axes, marginals: Sequence[ComparedMarginal], labels: list[str]) -> None:
    edges, is_integer = _choose_bin_edges(marginals), marginals[0].variable.integer
    bins = [(low, np.nextafter(high, low)) for low, high in pairwise(edges)]
    masses = [[marginal.estimate_mass([interval]) for interval in bins] for marginal in marginals]
    densities = np.array([[mass.value for mass in row] for row in masses]) / np.diff(edges)
    first_is_curve = isinstance(marginals[0], AnalyticMarginal) and not is_integer
    for index, (marginal, label, color) in enumerate(zip(marginals, labels, style.COLORS, strict=False)):
        if isinstance(marginal, AnalyticMarginal) and not is_integer:
            x = np.linspace(edges[0], edges[-1], CURVE_POINT_COUNT)[1:-1]
            linestyle = style.LINE_STYLES[index if first_is_curve else 0]
            top.plot(x, marginal.pdf(x), color=color, linestyle=linestyle, label=label)
        elif index == 0 or first_is_curve:
            top.stairs(densities[index], edges, fill=True, color=color, alpha=0.35, label=label)
        else:
            top.stairs(densities[index], edges, color=color, linewidth=style.LINE_WIDTH, label=label)
    top.set_ylim(0, np.clip(top.get_ylim()[1], *np.multiply(DENSITY_LIMIT_FACTORS, densities.max())))
    style.attach_residual_panel(top, bottom)

    z_scores = np.array([compute_z_score(a.value - b.value, a, b)[1] for a, b in zip(*masses, strict=True)])
    limit = float(np.clip(RESIDUAL_HEADROOM * np.abs(z_scores).max(), *RESIDUAL_LIMIT_BOUNDS))
    z_scores = z_scores.clip(-MAX_RESIDUAL_FRACTION * limit, MAX_RESIDUAL_FRACTION * limit)
    bottom.axhspan(-2, 2, **style.REFERENCE_BAND)
    bottom.axhline(0, **style.REFERENCE_LINE)
    bottom.plot(edges[:-1] + np.diff(edges) / 2, z_scores, "o", color=style.INK, markersize=2)
    bottom.set(xlim=(edges[0], edges[-1]), ylim=(-limit, limit))
    bottom.yaxis.set_major_locator(MaxNLocator(nbins=3, integer=True, symmetric=True))
    bottom.xaxis.set_major_locator(MaxNLocator(nbins=4, integer=is_integer))


def _choose_bin_edges(marginals: Sequence[ComparedMarginal]) -> Array:
    """Return equal bins that cover both marginals, except for heavy tails. Integer bins have half-integer edges."""
    quantiles = np.array([marginal.ppf(RANGE_QUANTILES) for marginal in marginals], float)
    lowest, lower_quartile, upper_quartile, highest = quantiles.T
    max_distance = MAX_INTERQUARTILE_RANGES * (upper_quartile - lower_quartile)
    max_distance[max_distance == 0] = np.inf
    low = np.maximum(lowest, lower_quartile - max_distance).min()
    high = np.minimum(highest, upper_quartile + max_distance).max()
    if marginals[0].variable.integer:
        bin_width = np.ceil((high - low + 1) / BIN_COUNT)
        return np.arange(np.floor(low) - 0.5, high + bin_width, bin_width)
    margin = 0.0 if high > low else CONSTANT_MARGIN_FRACTION * abs(low) or 1.0
    return np.linspace(low - margin, high + margin, BIN_COUNT + 1)
