"""Plots of a vector's elements: a forest plot and a credible band."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.plots import style
from mcbayes.plots.bands import BAND_LEVELS, MAX_VECTOR_POINT_COUNT, draw_credible_bands
from mcbayes.results.posterior import Posterior
from mcbayes.results.vector_summary import compute_element_quantiles, describe_vector
from mcbayes.validation.data import get_unit

# Graphical heuristics.
MAX_LABELED_COUNT = 50
ROW_HEIGHT, MARGIN_HEIGHT, UNLABELED_HEIGHT, BAND_HEIGHT = 0.16, 1.0, 4.5, 2.7  # inches
INNER_LINE_WIDTH, MARKER_SIZE = 2.4, 3.5  # points; thinner where the rows are closer
MIN_LINE_WIDTH, MIN_MARKER_SIZE = 0.3, 0.8
OUTER_COLOR = style.COLORS[5]
POINTS_PER_INCH = 72


@style.styled
def plot_forest(posterior: Posterior, name: str, labels: Sequence[str] | None, sort: bool) -> style.Figure:
    """Implement `Posterior.plot_forest`."""
    elements, vector, quantiles = _summarize_vector(posterior, name)
    count = len(elements)
    if labels is not None:
        if isinstance(labels, str) or len(labels) != count:
            raise ValueError(f"labels must be a list with one entry for each of the {count} elements of {name!r}.")
        elements = [replace(element, label=str(label)) for element, label in zip(elements, labels, strict=True)]
    order = np.argsort(quantiles[2], kind="stable") if sort else np.arange(count)
    outer_low, inner_low, median, inner_high, outer_high = quantiles[:, order]

    is_labeled = count <= MAX_LABELED_COUNT
    height = ROW_HEIGHT * count if is_labeled else UNLABELED_HEIGHT
    figure, [[panel]] = style.figure(size=(style.COLUMN, height + MARGIN_HEIGHT))
    row_spacing = POINTS_PER_INCH * height / count
    line_width = float(np.clip(row_spacing / 2, MIN_LINE_WIDTH, INNER_LINE_WIDTH))
    marker_size = float(np.clip(row_spacing, MIN_MARKER_SIZE, MARKER_SIZE))
    rows, rasterized = np.arange(count), count > MAX_VECTOR_POINT_COUNT
    marker_style = {"color": style.INK, "markersize": marker_size, "markeredgewidth": 0, "zorder": 3}
    panel.plot(median, rows, "o", label="median", rasterized=rasterized, **marker_style)
    for low, high, color, width, label, zorder in (
        (inner_low, inner_high, style.COLORS[0], line_width, "68%", 2),
        (outer_low, outer_high, OUTER_COLOR, max(line_width / 2, MIN_LINE_WIDTH), "95%", 1),
    ):
        panel.hlines(rows, low, high, color=color, linewidth=width, label=label, zorder=zorder, rasterized=rasterized)
    margin = max(0.5, count / (2 * MAX_LABELED_COUNT))
    panel.set(xlabel=style.format_label(vector), ylim=(count - 1 + margin, -margin))
    if is_labeled:
        panel.set_yticks(rows, [style.format_label(elements[index], with_unit=not vector.unit) for index in order])
    else:
        panel.set_ylabel("rank of the median" if sort else "index")
    _finish_figure(figure, panel, posterior)
    for handle in figure.legends[0].get_lines():  # thin rows would be invisible in the legend
        handle.set(markersize=MARKER_SIZE, linewidth=max(handle.get_linewidth(), style.LINE_WIDTH))
    return figure


@style.styled
def plot_band(posterior: Posterior, name: str, x: ArrayLike | None, x_label: str | None) -> style.Figure:
    """Implement `Posterior.plot_band`."""
    elements, vector, quantiles = _summarize_vector(posterior, name)
    positions = np.arange(len(elements)) if x is None else np.asarray(x)
    if positions.dtype.kind not in "fiu" or positions.shape != (len(elements),):
        raise ValueError(
            f"x must hold a number for each of the {len(elements)} elements of {name!r}, but it has shape "
            f"{positions.shape} and dtype {positions.dtype}."
        )
    if np.ma.is_masked(x) or not np.isfinite(positions).all():
        raise ValueError("x has a masked or non-finite value. Give a finite coordinate for each element.")
    order = np.argsort(positions, kind="stable")
    figure, [[panel]] = style.figure(size=(style.COLUMN, BAND_HEIGHT))
    draw_credible_bands(panel, positions[order], quantiles[:, order], marker="o" if len(elements) == 1 else "")
    if x is None:
        panel.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    unit = get_unit(x)
    coordinate = Variable(x_label or ("index" if x is None else "x"), unit=None if unit is None else str(unit))
    panel.set(xlabel=style.format_label(coordinate), ylabel=style.format_label(vector))
    panel.margins(x=0)
    _finish_figure(figure, panel, posterior)
    return figure


def _summarize_vector(posterior: Posterior, name: str) -> tuple[Sequence[Variable], Variable, Array]:
    """Return the k elements, a description of the whole vector, and the quantiles at BAND_LEVELS, shape (5, k)."""
    if not isinstance(name, str) or name in posterior:
        raise ValueError(f"name must be the name of a vector, not {name!r}. For scalar quantities, use corner().")
    elements = posterior.select(name)
    quantiles = compute_element_quantiles(posterior, elements, BAND_LEVELS)
    if np.isnan(quantiles).all():
        raise ValueError(f"Every element of {name!r} is NaN or infinite in some draws, so there is nothing to plot.")
    return elements, describe_vector(name, elements), quantiles


def _finish_figure(figure: style.Figure, panel: Axes, posterior: Posterior) -> None:
    handles, labels = panel.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), columnspacing=1, handlelength=1.2)
    style.mark_unconverged(figure, posterior)
