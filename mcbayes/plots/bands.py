"""Pointwise credible bands."""

from typing import Any

from matplotlib.axes import Axes

from mcbayes.numerics.arrays import Array
from mcbayes.plots import style

BAND_LEVELS = (0.025, 0.16, 0.5, 0.84, 0.975)
INNER_BAND_ALPHA, OUTER_BAND_ALPHA = 0.4, 0.18
MAX_VECTOR_POINT_COUNT = 5000  # heuristic: longer curves are rasterized, to keep PDF files small


def draw_credible_bands(panel: Axes, x: Array, quantiles: Array, marker: str = "") -> None:
    """Draw the median and the 68% and 95% bands from the `quantiles` at BAND_LEVELS, shape (5, len(x))."""
    outer_low, inner_low, median, inner_high, outer_high = quantiles
    options: dict[str, Any] = {"color": style.COLORS[0], "rasterized": len(x) > MAX_VECTOR_POINT_COUNT}
    panel.plot(x, median, linewidth=1, marker=marker, label="median", **options)
    panel.fill_between(x, inner_low, inner_high, alpha=INNER_BAND_ALPHA, linewidth=0, label="68% credible", **options)
    panel.fill_between(x, outer_low, outer_high, alpha=OUTER_BAND_ALPHA, linewidth=0, label="95% credible", **options)
