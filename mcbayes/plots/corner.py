"""Corner plots: the marginal density of each quantity, and the contours of each pair."""

import math
import numbers
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, cycle
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.lines import Line2D

from mcbayes.inference.prior import draw_prior_samples
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.plots import style
from mcbayes.plots.axis import CornerAxis
from mcbayes.plots.contours import MIN_CONTOUR_DRAW_COUNT, ScaledDraws, draw_contours
from mcbayes.plots.corner_layout import CornerLayout, PanelTitle
from mcbayes.plots.marginals import draw_marginal
from mcbayes.plots.selection import parse_named_option, select_variables
from mcbayes.results.marginal import Marginal
from mcbayes.results.parameter_summary import ParameterSummary, RegionKind, SummaryHeading, check_region_options
from mcbayes.results.posterior import Posterior
from mcbayes.results.rounding import TEX, format_percent
from mcbayes.stats.marginals.antimodes import thin_draws
from mcbayes.stats.region import check_probability

# Graphical heuristics. Lengths are in inches.
MAX_CONTOUR_DRAW_COUNT = 100_000  # titles and marginals use all draws
PRIOR_DRAW_COUNT = 20_000
MAX_PRIOR_HEIGHT_RATIO = 2  # a prior can raise a panel's vertical limit by this factor
VERTICAL_HEADROOM = 1.08
FINE_CELL_COUNT, COARSE_CELL_COUNT = 96, 64  # of a contour grid, along each axis
MAX_FINE_GRID_DIMENSION = 5
DEFAULT_PANEL_WIDTH = 1.7
MIN_WIDTH, MAX_WIDTH = 1.5, 100
MAX_WRAPPED_CAPTION_WIDTH = 4.5  # in a narrower 2 x 2 figure the caption is wrapped to fit the blank cell
WRAPPED_CAPTION_LENGTH = 20  # characters
PRIOR_STYLE: dict[str, Any] = {"color": style.GREY, "linestyle": (0, (1, 1)), "linewidth": 1.4}
TRUTH_LINE_WIDTH = 0.7


@style.styled
def corner(
    posteriors: Posterior | Mapping[str, Posterior],
    names: Sequence[str] | None = None,
    *,
    truths: Mapping[str, Any] | Sequence[float | None] | None = None,
    log: Sequence[str] = (),
    prob: float = 0.68,
    kind: RegionKind = "auto",
    contours: Sequence[float] = (0.68, 0.95),
    prior: bool = False,
    labels: Mapping[str, str] | Sequence[str] | None = None,
    ranges: Mapping[str, tuple[float | None, float | None]] | None = None,
    titles: bool = True,
    width: float | None = None,
) -> style.Figure:
    """Draw a corner plot of one posterior, or of several overlaid and matched by name.

    Args:
        posteriors: A result, or a dict from legend labels to results.
        names: The quantities to show, in order; by default all but fixed ones and vectors of over 12 elements.
        truths: Values to mark, by name or in the order shown.
        log: The names to put on a logarithmic axis.
        prob: The probability of the credible region that is shaded and quoted in the titles.
        kind: "auto", "hpd" or "equal-tailed", as in `Posterior.summary`.
        contours: The fractions of the draws that the contours enclose.
        prior: Whether to draw the first posterior's prior on the diagonal. It needs the model, and a proper prior.
        labels: Labels to replace the declared ones, by name or in the order shown.
        ranges: Axis limits by name; None keeps the default for that limit.
        titles: Whether to write each estimate above its panel.
        width: The printed width in inches. By default 3.4 for one or two quantities, increasing to 7.

    Returns:
        A matplotlib figure that is not registered with pyplot.

    Raises:
        TypeError: If `posteriors` or `log` has the wrong type.
        ValueError: If an option is invalid, or there are over 30 quantities or 6 posteriors.
    """
    labeled_results = _validate_posteriors(posteriors)
    results = list(labeled_results.values())
    check_region_options(prob, kind)
    contour_probs = sorted({check_probability(p, "contours") for p in np.atleast_1d(contours).tolist()}, reverse=True)
    if not contour_probs:
        raise ValueError("contours is empty; give fractions of the draws, such as (0.68, 0.95).")
    if width is not None and not (isinstance(width, numbers.Real) and MIN_WIDTH <= width <= MAX_WIDTH):
        raise ValueError(f"width must be in inches, from {MIN_WIDTH} to {MAX_WIDTH}, not {width!r}.")
    axes, true_values = _build_axes(results, names, labels, truths, log, ranges)
    prior_draws = _draw_prior_columns(results[0]) if prior else {}

    dimension = len(axes)
    width = width or float(np.clip(DEFAULT_PANEL_WIDTH * dimension, style.COLUMN, style.PAGE))
    figure, panels = style.figure(dimension, dimension, size=(width, width), layout="none")
    for panel in panels[np.triu_indices(dimension, 1)]:
        panel.set_visible(False)
    summaries = [_summarize_quantities(result, axes, prob, kind) for result in results]
    all_summaries = [summary for by_index in summaries for summary in by_index.values()]
    heading = SummaryHeading.from_summaries(all_summaries, prob, kind)
    line_styles = [
        {"color": color, "linestyle": linestyle}
        for color, linestyle in zip(style.COLORS[: len(results)], cycle(style.LINE_STYLES))
    ]

    heights = np.zeros(dimension)
    panel_titles: list[list[PanelTitle]] = [[] for _ in axes]
    for result, by_index, line_style in zip(results, summaries, line_styles, strict=True):
        heights = np.maximum(heights, _draw_posterior(panels, axes, result, by_index, contour_probs, line_style))
        title_color = line_style["color"] if len(results) > 1 else rcParams["text.color"]
        for index, summary in by_index.items() if titles else ():
            panel_titles[index].append(_build_title(axes[index].variable, summary, heading, title_color))
    for index, axis in enumerate(axes):
        if (draws := prior_draws.get(axis.variable.name)) is not None:
            marginal = Marginal.from_variable(draws, results[0].variable(axis.variable.name))
            prior_height = draw_marginal(panels[index, index], axis, marginal, draws, (), **PRIOR_STYLE)
            heights[index] = np.clip(prior_height, heights[index], MAX_PRIOR_HEIGHT_RATIO * heights[index])
    truth_style = {"color": rcParams["text.color"], "linewidth": TRUTH_LINE_WIDTH}  # visible on a dark theme too
    _finish_panels(panels, axes, heights, true_values, truth_style)

    legend = [] if isinstance(posteriors, Posterior) else list(zip(labeled_results, line_styles, strict=True))
    if prior:
        legend.append(("prior", PRIOR_STYLE))
    if true_values:
        legend.append(("truth", truth_style))
    caption = [f"{heading.format_title()} (shaded)" if titles else f"Shading: {heading.region}"]
    if any(map(heading.format_kind_suffix, all_summaries)):
        caption.append("† Mode and HPD region" if titles else "HPD region if multimodal, discrete or circular")
    if kind == "auto" and any(summary.limit for summary in all_summaries):
        caption.append(f"Limits: {format_percent(prob)}, one-sided")
    if dimension > 1 and any(math.prod(result.shape) >= MIN_CONTOUR_DRAW_COUNT for result in results):
        caption.append(f"Contours: {' and '.join(map(format_percent, reversed(contour_probs)))} of the draws")
    if dimension == 2 and not legend and width < MAX_WRAPPED_CAPTION_WIDTH:
        caption = [textwrap.fill(line, WRAPPED_CAPTION_LENGTH, break_on_hyphens=False) for line in caption]
    style.mark_unconverged(figure, *results, labels=labeled_results if len(results) > 1 else ())
    layout = CornerLayout(figure, panels, axes, width)
    layout.arrange_figure(panel_titles, _add_annotations(figure, legend, caption, layout))
    return figure


def _validate_posteriors(posteriors: Any) -> dict[str, Posterior]:
    results = {"": posteriors} if isinstance(posteriors, Posterior) else posteriors
    if not (isinstance(results, Mapping) and results and all(isinstance(p, Posterior) for p in results.values())):
        raise TypeError('posteriors must be a Posterior, or a dict of them such as {"before": a, "after": b}.')
    if len(results) > len(style.COLORS):
        raise ValueError(f"posteriors has {len(results)} entries; no more than {len(style.COLORS)} can be told apart.")
    return {str(label): posterior for label, posterior in results.items()}


def _build_axes(
    results: Sequence[Posterior], names: Any, labels: Any, truths: Any, log: Any, ranges: Any
) -> tuple[list[CornerAxis], dict[str, float]]:
    """Validate the per-quantity options of `corner`. Return the axes, and the true values by name."""
    variables = select_variables(results, names)
    new_labels = parse_named_option("labels", labels, variables, results)
    variables = [replace(v, label=str(new_labels[v.name])) if v.name in new_labels else v for v in variables]
    true_values = parse_named_option("truths", truths, variables, results)
    for name, value in true_values.items():
        if not (isinstance(value, numbers.Real) and math.isfinite(value)):
            raise ValueError(f"truths gives {name!r} the value {value!r}; give a finite number, or None.")
        true_values[name] = float(value)
    if not np.iterable(log):
        raise TypeError(f'log must list the names to put on a log axis, such as log=["mass"], not {log!r}.')
    log_names = parse_named_option(
        "log", dict.fromkeys([log] if isinstance(log, str) else log, True), variables, results
    )
    limits = parse_named_option("ranges", ranges, variables, results)
    axes = [_build_default_axis(v, results, true_values.get(v.name), v.name in log_names) for v in variables]
    return [_apply_limits(axis, limits.get(axis.variable.name)) for axis in axes], true_values


def _build_default_axis(variable: Variable, results: Sequence[Posterior], truth: float | None, log: bool) -> CornerAxis:
    name = variable.name
    results = [result for result in results if name in result.names and np.isfinite(result[name]).all()]
    samples = [result[name] for result in results]
    if log and (variable.periodic or min([1 if truth is None else truth, *map(np.min, samples)]) <= 0):
        raise ValueError(f"log names {name!r}, which is periodic or has values of 0 or less; remove it from log.")
    if any(result.marginal(name).discrete and np.ptp(result[name]) for result in results):
        variable = replace(variable, integer=all(np.all(values % 1 == 0) for values in samples))
    samples = [thin_draws(values, MAX_CONTOUR_DRAW_COUNT) for values in samples]
    return CornerAxis.from_samples(variable, samples, truth, log)


def _apply_limits(axis: CornerAxis, limits: Any) -> CornerAxis:
    if limits is None:
        return axis
    if np.shape(limits) == (2,):
        low = axis.low if limits[0] is None else limits[0]
        high = axis.high if limits[1] is None else limits[1]
        is_numeric = all(isinstance(limit, numbers.Real) for limit in (low, high))
        if is_numeric and (0 if axis.log else -math.inf) < low < high < math.inf:
            return replace(axis, low=float(low), high=float(high))
    raise ValueError(
        f"ranges gives {axis.variable.name!r} {limits!r}; give finite (low, high), positive on a log axis."
    )


def _draw_prior_columns(posterior: Posterior) -> dict[str, Array]:
    """Return prior draws of every quantity that does not depend on the likelihood."""
    if (model := posterior.model) is None:
        raise ValueError("prior=True needs the model; pass it to mcbayes.load(path, model=model).")
    points = draw_prior_samples(model, PRIOR_DRAW_COUNT, np.random.default_rng(0))
    columns = model.compute_columns(points, np.full((len(points), len(model.blobs)), np.nan))
    return {name: values for name, values in columns.items() if np.isfinite(values).all()}


def _summarize_quantities(
    posterior: Posterior, axes: Sequence[CornerAxis], prob: float, kind: RegionKind
) -> dict[int, ParameterSummary]:
    """Return the summary of each quantity that the posterior has, by its index in `axes`."""
    return {
        index: ParameterSummary.from_posterior(posterior, posterior.variable(axis.variable.name), prob, kind)
        for index, axis in enumerate(axes)
        if axis.variable.name in posterior.names
    }


def _draw_posterior(
    panels: Array,
    axes: Sequence[CornerAxis],
    posterior: Posterior,
    summaries: Mapping[int, ParameterSummary],
    contour_probs: Sequence[float],
    line_style: dict[str, Any],
) -> Array:
    """Draw one posterior's marginals and contours. Return the vertical limit that each diagonal panel needs."""
    heights, scaled_draws = np.zeros(len(axes)), {}
    for index, summary in summaries.items():
        if summary.marginal is None:
            continue
        panel, axis, draws = panels[index, index], axes[index], posterior[axes[index].variable.name]
        heights[index] = draw_marginal(panel, axis, summary.marginal, draws, summary.intervals, **line_style)
        scaled_draws[index] = ScaledDraws.from_draws(axis, thin_draws(draws, MAX_CONTOUR_DRAW_COUNT), index)
    cell_count = FINE_CELL_COUNT if len(axes) <= MAX_FINE_GRID_DIMENSION else COARSE_CELL_COUNT
    for (column, x), (row, y) in combinations(scaled_draws.items(), 2):
        draw_contours(panels[row, column], x, y, contour_probs, cell_count, **line_style)
    return heights


def _build_title(variable: Variable, summary: ParameterSummary, heading: SummaryHeading, color: str) -> PanelTitle:
    estimates = summary.format_estimates(TEX)
    relation = "" if estimates[0].startswith(("<", ">")) else " ="
    texts = [f"${estimate}$" for estimate in estimates]
    if variable.unit:
        texts[-1] += f" {style.escape_text(variable.unit)}"
    if heading.format_kind_suffix(summary):
        texts[-1] += " †"
    return PanelTitle(style.format_label(variable, with_unit=False) + relation, texts, color)


def _finish_panels(
    panels: Array,
    axes: Sequence[CornerAxis],
    heights: Array,
    true_values: Mapping[str, float],
    truth_style: dict[str, Any],
) -> None:
    """Mark the true values, and set every panel's limits and scales."""
    for row, column in np.transpose(np.tril_indices(len(axes))).tolist():
        panel, x, y = panels[row, column], axes[column], axes[row]
        if x.variable.name in true_values:
            panel.axvline(x.to_positions(true_values[x.variable.name]), **truth_style)
        if y.variable.name in true_values and row != column:
            panel.axhline(y.to_positions(true_values[y.variable.name]), **truth_style)
        panel.set_xlim(x.low, x.high)
        panel.set_ylim((0, VERTICAL_HEADROOM * heights[row] or 1) if row == column else (y.low, y.high))
        if x.log:
            panel.set_xscale("log")
        if y.log and row != column:
            panel.set_yscale("log")


def _add_annotations(
    figure: style.Figure, legend_entries: Sequence[Any], caption: Sequence[str], layout: CornerLayout
) -> list[Artist]:
    """Add the caption, and a legend if there are (label, line style) entries. The layout positions them later."""
    caption_text = figure.text(1, 1, "\n".join(caption), ha="right", va="top", size=layout.small_font_size)
    if not legend_entries:
        return [caption_text]
    handles = [Line2D([], [], **line_style) for _, line_style in legend_entries]
    options: dict[str, Any] = {"borderaxespad": 0, "borderpad": 0, "fontsize": layout.title_font_size}
    legend = figure.legend(handles, ["-"] * len(handles), loc="upper right", **options)
    for text, (label, _) in zip(legend.get_texts(), legend_entries, strict=True):
        text.set_text(style.escape_text(label))  # legend() would drop a label that starts with "_"
    return [caption_text, legend]
