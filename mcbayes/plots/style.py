"""The style shared by all figures: colors, sizes, text escaping and the convergence warning."""

import io
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import matplotlib
import matplotlib.figure
import matplotlib.rcsetup
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.mathtext import MathTextParser
from matplotlib.ticker import ScalarFormatter

from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.results.labels import split_math
from mcbayes.results.posterior import Posterior
from mcbayes.results.rounding import format_offset

# Okabe and Ito's palette, which stays distinct under the common kinds of color blindness.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
LINE_STYLES = ("-", "--", "-.", ":")
INK, GREY = "#222222", "#808080"  # data and text; reference lines and bands
WARNING_COLOR = "#B2182B"
COLUMN, PAGE = 3.4, 7.0  # a journal's column and page widths, in inches
FONT_SIZE, SMALL_FONT_SIZE = 9, 8  # points
LINE_WIDTH, THIN_LINE_WIDTH = 1.2, 0.6  # points
FIGURE_DPI, NOTEBOOK_DPI = 150, 110

REFERENCE_LINE: dict[str, Any] = {"color": GREY, "linewidth": THIN_LINE_WIDTH}
REFERENCE_BAND: dict[str, Any] = {"color": GREY, "alpha": 0.2, "linewidth": 0}
RC_PARAMS: dict[Any, Any] = {
    "font.size": FONT_SIZE,
    "axes.titlesize": FONT_SIZE,
    "axes.labelsize": FONT_SIZE,
    "figure.titlesize": FONT_SIZE,
    "xtick.labelsize": SMALL_FONT_SIZE,
    "ytick.labelsize": SMALL_FONT_SIZE,
    "legend.fontsize": SMALL_FONT_SIZE,
    "legend.frameon": False,
    "axes.linewidth": THIN_LINE_WIDTH,
    "axes.grid": False,
    "axes.formatter.use_mathtext": True,
    "axes.prop_cycle": matplotlib.rcsetup.cycler(color=COLORS),
    "lines.linewidth": LINE_WIDTH,
    "lines.markersize": 3,
    "text.usetex": False,
    "text.parse_math": True,
}


class Figure(matplotlib.figure.Figure):
    """A figure that is not registered with pyplot, and that a notebook still displays."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=NOTEBOOK_DPI)
        return image.getvalue()


class PositionalOffsetFormatter(ScalarFormatter):
    """Writes an axis offset in full: 2459000.1, where matplotlib writes 2.4590001e6 and keeps 11 digits at most."""

    def format_data(self, value: float) -> str:
        return format_offset(value) if value == self.offset else super().format_data(value)  # also the multiplier


def styled[**Arguments, Result](plot: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a plotting function so that it draws with RC_PARAMS and then restores the user's settings."""

    @wraps(plot)
    def plot_with_style(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with matplotlib.rc_context(RC_PARAMS):
            return plot(*args, **kwargs)

    return plot_with_style


@styled
def figure(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float], layout: Any = "constrained", **options: Any
) -> tuple[Figure, Array]:
    """Create a figure with a grid of panels.

    Args:
        rows: The number of rows of panels.
        columns: The number of columns of panels.
        size: The width and height in inches.
        layout: The matplotlib layout engine.
        **options: Passed to `Figure.subplots`.

    Returns:
        The figure, and its `Axes` in an array of shape (rows, columns).
    """
    new_figure = Figure(figsize=size, dpi=FIGURE_DPI, layout=layout)
    FigureCanvasAgg(new_figure)
    panels = new_figure.subplots(rows, columns, squeeze=False, **options)
    for panel in panels.flat:
        panel.xaxis.set_major_formatter(PositionalOffsetFormatter())
        panel.yaxis.set_major_formatter(PositionalOffsetFormatter())
    return new_figure, panels


def escape_text(text: str) -> str:
    """Escape a user's text for matplotlib, so that valid `$math$` is rendered and all else is shown verbatim."""
    parts = []
    for part, is_math in split_math(text):
        source = f"${part}$" if is_math else part
        parts.append(source if is_math and _is_valid_mathtext(source) else source.replace("$", r"\$"))
    return "".join(parts)


def format_label(variable: Variable, *, with_unit: bool = True) -> str:
    """Return a variable's escaped axis label, followed by its unit in brackets."""
    name = escape_text(variable.label or variable.name)
    return f"{name} [{escape_text(variable.unit)}]" if with_unit and variable.unit else name


def mark_unconverged(target: matplotlib.figure.Figure, *posteriors: Posterior, labels: Iterable[str] = ()) -> None:
    """Add a warning to the title of `target` if a posterior has not converged, naming it if `labels` are given."""
    has_failed = [bool(posterior.diagnostics.problems) for posterior in posteriors]
    if not any(has_failed):
        return
    names = ", ".join(escape_text(label) for label, failed in zip(labels, has_failed, strict=False) if failed)
    lines = [f"NOT CONVERGED: {names}" if names else "NOT CONVERGED", target.get_suptitle()]
    target.suptitle("\n".join(filter(None, lines)), color=WARNING_COLOR, weight="bold", size=FONT_SIZE, wrap=True)


def attach_residual_panel(panel: Any, residual_panel: Any) -> None:
    """Share the x axis of `panel` with the panel below it, which alone shows the tick labels."""
    panel.sharex(residual_panel)
    panel.tick_params(labelbottom=False)
    panel.xaxis.get_offset_text().set_visible(False)


def _is_valid_mathtext(source: str) -> bool:
    try:
        MathTextParser("path").parse(source)
    except ValueError:
        return False
    return True
