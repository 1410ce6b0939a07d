"""The rank ECDF figure of a simulation-based calibration."""

import math

import numpy as np

from mcbayes.analysis.calibration import P_VALUE_COLUMNS, Calibration
from mcbayes.numerics.arrays import Array
from mcbayes.plots import style
from mcbayes.stats.uniformity import ECDF_GRID, compute_simultaneous_band, count_below_grid

MAX_PANEL_COUNT, MAX_COLUMN_COUNT = 16, 4
THREE_COLUMN_PANEL_COUNTS = (5, 6, 9)  # these fill a grid of three columns better than one of four
PANEL_WIDTH, PANEL_HEIGHT = 2.1, 1.6  # inches
MARGIN_WIDTH, MARGIN_HEIGHT = 0.6, 0.9  # inches


@style.styled
def plot_calibration(calibration: Calibration) -> style.Figure:
    """Draw one panel per quantity, for the MAX_PANEL_COUNT quantities with the smallest p-values."""
    run_count, faults = len(calibration.ranks), calibration.faults
    min_p_values = calibration.table[list(P_VALUE_COLUMNS)].min(axis=1).to_numpy()
    indices = sorted(np.argsort(min_p_values)[:MAX_PANEL_COUNT])
    column_count = 3 if len(indices) in THREE_COLUMN_PANEL_COUNTS else min(len(indices), MAX_COLUMN_COUNT)
    row_count = math.ceil(len(indices) / column_count)
    size = (min(style.PAGE, MARGIN_WIDTH + PANEL_WIDTH * column_count), MARGIN_HEIGHT + PANEL_HEIGHT * row_count)
    figure, panels = style.figure(row_count, column_count, size=size, sharey=True)
    grid, band = np.r_[0, ECDF_GRID, 1], compute_simultaneous_band(run_count, calibration.level)

    def subtract_uniform(counts: Array) -> Array:
        return np.r_[0, counts / run_count - ECDF_GRID, 0]

    for panel, index in zip(panels.flat, indices, strict=False):
        variable = calibration.variables[index]
        fault = faults.get(variable.name)
        panel.fill_between(grid, *map(subtract_uniform, band), **style.REFERENCE_BAND)
        panel.axhline(0, **style.REFERENCE_LINE)
        difference = subtract_uniform(count_below_grid(calibration.ranks[:, index]))
        panel.plot(grid, difference, color=style.WARNING_COLOR if fault else style.COLORS[0])
        title = style.format_label(variable, with_unit=False) + (f"\n{fault}" if fault else "")
        panel.set_title(title, color=style.WARNING_COLOR if fault else style.INK)
        panel.set(xlim=(0, 1), xticks=[0, 0.5, 1])
    for panel in panels.flat[len(indices) :]:
        panel.remove()
    figure.supxlabel("posterior rank of the true value (grey: simultaneous band)", size=style.FONT_SIZE)
    figure.supylabel("ECDF − uniform", size=style.FONT_SIZE)
    title_parts = [f"{'NOT CALIBRATED' if faults else 'Calibrated'} in {run_count} runs"]
    if calibration.unconverged:
        title_parts.append(f"{calibration.unconverged} not converged")
    if len(indices) < len(calibration.variables):
        title_parts.append(f"the worst {len(indices)} are shown")
    figure.suptitle(
        "; ".join(title_parts), color=style.WARNING_COLOR if faults or calibration.unconverged else style.INK
    )
    return figure
