"""Trace and rank plots, which show whether the MCMC chains of a run have mixed."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.plots import style
from mcbayes.plots.selection import select_default_names, select_variables
from mcbayes.results.posterior import Posterior

# Graphical heuristics.
MAX_LINE_COUNT = 4  # chains in a trace plot; groups of chains in a rank plot
MAX_STEP_COUNT = 500  # longer chains are thinned
BAND_QUANTILES = (0.05, 0.95)
RANK_BIN_COUNT = 20  # as in Vehtari et al. 2021
RANK_HEADROOM = 1.1
MAX_TICK_INTERVAL_COUNT = 4
COLUMN_COUNT_THRESHOLDS = (4, 15)  # panel counts at which a column is added
PANEL_HEIGHT, MARGIN_HEIGHT = 1.2, 1.0  # inches


@style.styled
def plot_trace(posterior: Posterior, names: Sequence[str] | None = None) -> style.Figure:
    """Plot up to four chains against the step, over the band that contains 90% of all chains.

    Args:
        posterior: A result.
        names: The quantities to plot; by default the sampled parameters.
    """
    figure, panels = _create_panels(posterior, names, "step")
    chain_count, draw_count = posterior.shape
    steps = np.arange(0, draw_count, math.ceil(draw_count / MAX_STEP_COUNT))
    line_count = min(MAX_LINE_COUNT, chain_count)
    chain_indices = np.arange(line_count) * chain_count // line_count
    marker = "." if draw_count == 1 else ""
    for panel, variable, values in _iterate_chains(posterior, panels):
        if chain_count > line_count:
            band = np.quantile(values[:, steps], BAND_QUANTILES, axis=0)
            panel.fill_between(steps, *band, label="90% of chains", **style.REFERENCE_BAND)
        for chain, color in zip(chain_indices, style.COLORS, strict=False):
            panel.plot(steps, values[chain, steps], color=color, linewidth=0.5, marker=marker, label=f"chain {chain}")
        panel.yaxis.set_major_locator(MaxNLocator(MAX_TICK_INTERVAL_COUNT, integer=variable.integer))
        panel.margins(x=0)
    _finish_figure(figure, posterior)
    return figure


@style.styled
def plot_ranks(posterior: Posterior, names: Sequence[str] | None = None) -> style.Figure:
    """Plot the density of the pooled ranks in each of four groups of chains. It is 1 if the chains have mixed.

    The groups are consecutive chains, which matches the sampler's independent ensembles. One chain is split in four.

    Args:
        posterior: A result.
        names: The quantities to plot; by default the sampled parameters.
    """
    figure, panels = _create_panels(posterior, names, "rank among all draws")
    chain_count, draw_count = posterior.shape
    unit_count, unit_name = (chain_count, "chain") if chain_count > 1 else (draw_count, "draw")
    groups = np.array_split(np.arange(unit_count), min(MAX_LINE_COUNT, unit_count))
    edges = np.linspace(0, 1, RANK_BIN_COUNT + 1)
    for panel, _, values in _iterate_chains(posterior, panels):
        bin_indices = _compute_rank_bins(values.ravel()).reshape(unit_count, -1)
        upper_limit = 2.0
        for group, color, linestyle in zip(groups, style.COLORS, style.LINE_STYLES, strict=False):
            counts = np.bincount(bin_indices[group].ravel(), minlength=RANK_BIN_COUNT)
            density = counts / counts.mean()
            label = f"{unit_name}s {group[0]}–{group[-1]}" if len(group) > 1 else f"{unit_name} {group[0]}"
            panel.stairs(density, edges, baseline=None, color=color, linestyle=linestyle, label=label)
            upper_limit = max(upper_limit, RANK_HEADROOM * density.max())
        panel.axhline(1, zorder=0, **style.REFERENCE_LINE)
        panel.set(xlim=(0, 1), ylim=(0, upper_limit), xticks=[0, 0.5, 1])
        panel.yaxis.set_major_locator(MaxNLocator(MAX_TICK_INTERVAL_COUNT - 1, integer=True))
    _finish_figure(figure, posterior)
    return figure


def _compute_rank_bins(values: Array) -> Array:
    """Return each value's rank bin. Ties are broken at random, or integer ranks would follow the chain order."""
    permutation = np.random.default_rng(0).permutation(values.size)
    bin_indices = np.empty(values.size, dtype=int)
    bin_indices[permutation[np.argsort(values[permutation])]] = np.arange(values.size) * RANK_BIN_COUNT // values.size
    return bin_indices


def _create_panels(
    posterior: Posterior, names: Sequence[str] | None, xlabel: str
) -> tuple[style.Figure, dict[Variable, Axes]]:
    variables = select_variables([posterior], select_default_names(posterior, ["sampled"]) if names is None else names)
    column_count = 1 + sum(len(variables) >= threshold for threshold in COLUMN_COUNT_THRESHOLDS)
    row_count = math.ceil(len(variables) / column_count)
    size = (style.COLUMN if column_count == 1 else style.PAGE, MARGIN_HEIGHT + PANEL_HEIGHT * row_count)
    figure, grid = style.figure(row_count, column_count, size=size)
    for unused_panel in grid.ravel()[len(variables) :]:
        unused_panel.remove()
    panels = dict(zip(variables, grid.ravel(), strict=False))
    for index, (variable, panel) in enumerate(panels.items()):
        panel.set_title(style.format_label(variable), wrap=True)
        panel.tick_params(labelsize=style.SMALL_FONT_SIZE)
        panel.xaxis.set_major_locator(MaxNLocator(MAX_TICK_INTERVAL_COUNT, integer=True))
        if index >= len(variables) - column_count:
            panel.set_xlabel(xlabel)
    return figure, panels


def _iterate_chains(posterior: Posterior, panels: dict[Variable, Axes]) -> Iterator[tuple[Axes, Variable, Array]]:
    """Yield each panel with its (chain, draw) values. Periodic values are unwrapped; non-finite ones become NaN."""
    for variable, panel in panels.items():
        values = posterior.chains(variable.name)
        is_finite = np.isfinite(values)
        if not is_finite.all():
            values = np.where(is_finite, values, np.nan)  # a gap in a trace, and the highest rank
            panel.set_title(f"{panel.get_title()} ({100 * np.mean(~is_finite):.3g}% not finite)", wrap=True)
        elif variable.periodic:
            values = posterior.marginal(variable.name).unwrap(values)
        yield panel, variable, values


def _finish_figure(figure: style.Figure, posterior: Posterior) -> None:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    column_count = 2 if figure.get_figwidth() < style.PAGE else len(labels)
    legend = figure.legend(handles, labels, loc="outside lower center", ncols=column_count)
    for line in legend.get_lines():
        line.set_linewidth(style.LINE_WIDTH)
    style.mark_unconverged(figure, posterior)
