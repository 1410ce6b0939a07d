"""The layout of a corner plot. Every text is measured, so that none overlaps or is clipped. Lengths are in inches."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from mcbayes.numerics.arrays import Array
from mcbayes.plots import style
from mcbayes.plots.axis import CornerAxis
from mcbayes.plots.ticks import Ticks, choose_ticks

# Typographic heuristics.
POINTS_PER_INCH = 72
PADDING = 0.05
TICK_LENGTH_WITH_PADDING = 0.07
TICK_LABEL_PADDING = 0.015
PANEL_GAP = 0.06  # as a fraction of the panel size
MIN_PANEL_SIZE = 0.42
MIN_PANEL_SHRINK_FACTOR = 0.6  # if text needs smaller panels, the figure widens instead
SINGLE_PANEL_ASPECT = 0.62
MAX_TITLE_OVERHANG = 0.15  # as a fraction of the panel size; a longer title is broken into lines
ESTIMATED_MARGIN_WIDTH = 0.9  # for choosing ticks before the margins are known
TICK_COUNT_BY_MIN_PANEL_SIZE = {2: 5, 0.8: 4, 0: 3}
FONT_SCALING_PANEL_SIZES, FONT_SCALING_FONT_SIZES = (0.6, 1.4), (6.5, style.FONT_SIZE)
MIN_FONT_SIZE = 6.0
HINTING_FACTOR = 1.04  # font hinting changes a text's width by a few percent between resolutions
MAX_LAYOUT_ITERATIONS = 8
WIDTH_TOLERANCE = 1e-3


@dataclass(frozen=True)
class PanelTitle:
    """One posterior's estimate of a quantity: the text before the value, and one value per credible interval."""

    prefix: str
    values: Sequence[str]
    color: str


class ColoredText(NamedTuple):
    text: str
    color: str


class Size(NamedTuple):
    width: float
    height: float


class TextLayout(NamedTuple):
    """The axis labels and titles for one panel size."""

    labels: list[str]
    labels_are_parallel: bool  # to their axes
    label_depths: list[float]  # perpendicular to their axes
    left_margin: float
    titles: list[list[ColoredText]]
    title_sizes: Array  # shape (d, 2)
    right_edges: Array  # of each diagonal panel or its title, from the left of the first panel


class CornerLayout:
    """Chooses font sizes for a figure of `width` inches, adds its text, and sets its margins and height."""

    def __init__(self, figure: style.Figure, panels: Array, axes: Sequence[CornerAxis], width: float) -> None:
        self.figure, self.panels, self.axes, self.width = figure, panels, axes, width
        self.grid_length = len(axes) + PANEL_GAP * (len(axes) - 1)  # in panel sizes
        self.panel_offsets = np.arange(len(axes)) * (1 + PANEL_GAP)  # in panel sizes
        self.panel_size = max(MIN_PANEL_SIZE, width / self.grid_length)
        self.font_size = float(np.interp(self.panel_size, FONT_SCALING_PANEL_SIZES, FONT_SCALING_FONT_SIZES))
        self.small_font_size = max(MIN_FONT_SIZE, self.font_size - 1)
        self.title_font_size = self.font_size if len(axes) == 1 or self.panel_size < 1 else self.small_font_size
        self._text_sizes: dict[tuple[str, float], Size] = {}

    def arrange_figure(self, titles: Sequence[Sequence[PanelTitle]], annotations: Sequence[Artist]) -> None:
        """Lay out the figure.

        Args:
            titles: For each diagonal panel, one title per posterior.
            annotations: The caption and legend. They are stacked in the top right corner, below any figure title.
        """
        ticks = self._choose_all_ticks()
        tick_sizes = [self._measure_ticks(axis_ticks) for axis_ticks in ticks]
        y_tick_width = TICK_LENGTH_WITH_PADDING + max((size[:, 0].max(initial=0) for size in tick_sizes[1:]), default=0)
        text = self._shrink_panels_to_fit(ticks, titles, y_tick_width)
        are_horizontal = all(self._ticks_fit(*pair, self.panel_size) for pair in zip(self.axes, ticks, strict=True))
        x_tick_height = TICK_LENGTH_WITH_PADDING + max(
            size[:, int(are_horizontal)].max(initial=0) for size in tick_sizes
        )
        panel_height = self.panel_size * (SINGLE_PANEL_ASPECT if len(self.axes) == 1 else 1)

        self._set_ticks(ticks, are_horizontal)
        self._set_labels(text, (x_tick_height + PADDING) / panel_height, (y_tick_width + PADDING) / self.panel_size)
        for panel, lines in zip(self.panels.diagonal(), text.titles, strict=True):
            self._set_title(panel, lines, is_centered=text.title_sizes[:, 0].max() <= self.panel_size)

        # Each title must clear those annotations that extend over it.
        annotation_widths, annotation_heights = np.transpose([self._measure_artist(artist) for artist in annotations])
        right_edges = text.left_margin + text.right_edges
        width = max(self.width, right_edges.max() + 2 * PADDING, annotation_widths.max() + 2 * PADDING)
        is_overlapped = right_edges[:, None] > width - annotation_widths - 3 * PADDING
        clearances = np.max(is_overlapped * np.cumsum(annotation_heights + PADDING), axis=1)
        top_margin = np.max(text.title_sizes[:, 1] + clearances - self.panel_offsets * panel_height) + PADDING
        bottom_margin = x_tick_height + 2 * PADDING + max(text.label_depths)
        grid_size = self.grid_length * self.panel_size, self.grid_length * panel_height
        self._resize_figure(
            annotations, width, Bbox.from_bounds(text.left_margin, bottom_margin, *grid_size), top_margin
        )

    def _shrink_panels_to_fit(
        self, ticks: Sequence[Ticks], titles: Sequence[Sequence[PanelTitle]], y_tick_width: float
    ) -> TextLayout:
        """Reduce `panel_size` until the text fits the width. The line breaks depend on it in turn, so iterate."""
        min_size = max(MIN_PANEL_SIZE, MIN_PANEL_SHRINK_FACTOR * self.panel_size)
        text = self._lay_out_text(ticks, titles, y_tick_width)
        for _ in range(MAX_LAYOUT_ITERATIONS - 1):
            excess = text.left_margin + text.right_edges.max() + 2 * PADDING - self.width
            if excess < WIDTH_TOLERANCE or self.panel_size == min_size:
                break
            index = text.right_edges.argmax()
            spanned_panel_count = self.panel_offsets[index] + (text.title_sizes[index, 0] <= self.panel_size)
            self.panel_size = max(min_size, self.panel_size - excess / max(1, spanned_panel_count))
            text = self._lay_out_text(ticks, titles, y_tick_width)
        return text

    def _lay_out_text(
        self, ticks: Sequence[Ticks], titles: Sequence[Sequence[PanelTitle]], y_tick_width: float
    ) -> TextLayout:
        dimension = len(self.axes)
        labels, are_parallel = self._break_axis_labels(ticks)
        depths = [self._measure_text(label, self.font_size)[int(are_parallel)] for label in labels]
        left_margin = PADDING + (y_tick_width + PADDING + max(depths[1:]) if dimension > 1 else 0)
        lines = [self._break_titles(group, (dimension - index) * self.panel_size) for index, group in enumerate(titles)]
        title_sizes = np.array([self._measure_title(title_lines) for title_lines in lines])
        right_edges = self.panel_offsets * self.panel_size + np.maximum(title_sizes[:, 0], self.panel_size)
        return TextLayout(labels, are_parallel, depths, left_margin, lines, title_sizes, right_edges)

    def _resize_figure(self, annotations: Sequence[Any], width: float, grid: Bbox, top_margin: float) -> None:
        """Set the figure's size, and position the panels within `grid` and the annotations above it."""
        content_height = grid.y1 + top_margin
        self.figure.set_size_inches(width, content_height)  # the figure title wraps at this width
        headings = [text for text in self.figure.texts if text not in annotations]
        height = content_height + sum(self._measure_artist(text).height + PADDING for text in headings)
        self.figure.set_size_inches(width, height)
        left, bottom, right, top = np.divide(grid.extents, [width, height, width, height])
        self.figure.subplots_adjust(left, bottom, right, top, wspace=PANEL_GAP, hspace=PANEL_GAP)
        for text in headings:
            text.set_y(1 - PADDING / height)
        y = content_height - PADDING
        for artist in annotations:
            set_position = artist.set_position if isinstance(artist, Text) else artist.set_bbox_to_anchor
            set_position((1 - PADDING / width, y / height))
            y -= self._measure_artist(artist).height + PADDING

    def _break_axis_labels(self, ticks: Sequence[Ticks]) -> tuple[list[str], bool]:
        """Return the labels, on as many lines as they need, and whether they all fit parallel to their axes."""
        parallel_labels, perpendicular_labels = [], []
        for axis, axis_ticks in zip(self.axes, ticks, strict=True):
            name = style.format_label(axis.variable, with_unit=False)
            unit = f"[{style.escape_text(axis.variable.unit)}]" if axis.variable.unit else ""
            suffixes = list(filter(None, [unit, axis_ticks.factor]))
            two_lines = "\n".join(filter(None, [name, " ".join(suffixes)]))
            candidates = [" ".join([name, *suffixes]), two_lines, "\n".join([name, *suffixes])]
            fitting = (text for text in candidates if self._measure_text(text, self.font_size).width <= self.panel_size)
            parallel_labels.append(next(fitting, ""))
            perpendicular_labels.append(two_lines)
        return (parallel_labels, True) if all(parallel_labels) else (perpendicular_labels, False)

    def _break_titles(self, titles: Sequence[PanelTitle], available_width: float) -> list[ColoredText]:
        """Return the titles from top to bottom, in the first format that fits the blank cell above the panel."""

        def join_titles(after_prefix: str, between_values: str) -> list[ColoredText]:
            return [ColoredText(t.prefix + after_prefix + between_values.join(t.values), t.color) for t in titles]

        candidates = [join_titles(" ", "\nor "), join_titles(" ", " or ")]
        if self._measure_title(candidates[0]).width > available_width + MAX_TITLE_OVERHANG * self.panel_size:
            candidates.insert(0, join_titles("\n", "\nor "))
        max_height = np.inf if len(self.axes) == 1 else self.panel_size
        return next((lines for lines in candidates if self._measure_title(lines).height <= max_height), [])

    def _set_labels(self, text: TextLayout, x_label_offset: float, y_label_offset: float) -> None:
        """Label the outer panels. The offsets are fractions of a panel."""
        x_rotation = 0 if text.labels_are_parallel else 90
        y_options = {} if text.labels_are_parallel else {"rotation": 0, "ha": "right", "va": "center"}
        for panel, label in zip(self.panels[-1], text.labels, strict=True):
            panel.set_xlabel(label, size=self.font_size, rotation=x_rotation, multialignment="center")
            panel.xaxis.set_label_coords(0.5, -x_label_offset)
        for panel, label in zip(self.panels[1:, 0], text.labels[1:], strict=True):
            panel.set_ylabel(label, size=self.font_size, **y_options)
            panel.yaxis.set_label_coords(-y_label_offset, 0.5)

    def _set_title(self, panel: Any, lines: Sequence[ColoredText], is_centered: bool) -> None:
        x, alignment = (0.5, "center") if is_centered else (0.0, "left")
        offset = PADDING / 2
        for index, (text, color) in enumerate(reversed(lines)):
            options = {"size": self.title_font_size, "color": color, "ha": alignment, "va": "bottom"}
            if index:
                panel.annotate(text, (x, 1), (0, POINTS_PER_INCH * offset), "axes fraction", "offset points", **options)
            else:
                panel.set_title(text, x=x, y=1, pad=POINTS_PER_INCH * offset, **options)
            offset += self._measure_text(text, self.title_font_size).height + PADDING / 2

    def _choose_all_ticks(self) -> list[Ticks]:
        """Use fewer ticks if that lets every label be horizontal, and otherwise the most that the panels allow."""
        panel_size = self.panel_size - ESTIMATED_MARGIN_WIDTH / len(self.axes)
        max_count = next(count for size, count in TICK_COUNT_BY_MIN_PANEL_SIZE.items() if panel_size > size or not size)
        horizontal_ticks = []
        for axis in self.axes:
            candidates = (choose_ticks(axis, count) for count in range(max_count, 1, -1))
            ticks = next((t for t in candidates if len(t.labels) > 1 and self._ticks_fit(axis, t, panel_size)), None)
            if ticks is None:
                return [choose_ticks(axis, max_count) for axis in self.axes]
            horizontal_ticks.append(ticks)
        return horizontal_ticks

    def _ticks_fit(self, axis: CornerAxis, ticks: Ticks, panel_size: float) -> bool:
        """Return whether horizontal tick labels are disjoint, and within their own panel."""
        centers = axis.to_fractions(ticks.positions) * panel_size
        half_widths = self._measure_ticks(ticks)[:, 0] / 2 + TICK_LABEL_PADDING
        overhang = min(PANEL_GAP * panel_size / 2, PADDING)
        label_edges = np.column_stack([centers - half_widths, centers + half_widths]).ravel()
        return all(left <= right for left, right in pairwise([-overhang, *label_edges, panel_size + overhang]))

    def _set_ticks(self, ticks: Sequence[Ticks], are_horizontal: bool) -> None:
        for row, column in np.transpose(np.tril_indices(len(ticks))).tolist():
            panel = self.panels[row, column]
            panel.tick_params(length=2, width=style.THIN_LINE_WIDTH, pad=2, labelsize=self.small_font_size)
            panel.tick_params("y", labelleft=column == 0)
            panel.tick_params("x", labelbottom=row == len(ticks) - 1, labelrotation=0 if are_horizontal else 90)
            y_ticks = Ticks([], []) if row == column else ticks[row]
            for axis, axis_ticks in ((panel.xaxis, ticks[column]), (panel.yaxis, y_ticks)):
                axis.set_ticks(axis_ticks.positions, axis_ticks.labels)
                axis.minorticks_off()

    def _measure_title(self, lines: Sequence[ColoredText]) -> Size:
        sizes = [self._measure_text(line.text, self.title_font_size) for line in lines]
        return Size(max((size.width for size in sizes), default=0), sum(size.height + PADDING / 2 for size in sizes))

    def _measure_ticks(self, ticks: Ticks) -> Array:
        """Return the width and height of each label, shape (n, 2)."""
        return np.array([self._measure_text(label, self.small_font_size) for label in ticks.labels]).reshape(-1, 2)

    def _measure_text(self, text: str, font_size: float) -> Size:
        key = text, font_size
        if key not in self._text_sizes:
            self._text_sizes[key] = self._measure_artist(Text(text=text, fontsize=font_size, figure=self.figure))
        return self._text_sizes[key]

    def _measure_artist(self, artist: Artist) -> Size:
        box = artist.get_window_extent()
        return Size(HINTING_FACTOR * box.width / self.figure.dpi, box.height / self.figure.dpi)
