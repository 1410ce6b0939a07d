"""The figure of a fit: data, model, credible bands and residuals."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mcbayes.analysis.prediction import Prediction
from mcbayes.analysis.residuals import compute_bin_scores, compute_histograms, compute_normal_scores, is_iid_sample
from mcbayes.analysis.simulation import MAX_STORED_VALUES, evaluate_columns
from mcbayes.likelihoods import GaussianProcess
from mcbayes.likelihoods.arguments import count_parameter_sets, select_parameter_sets
from mcbayes.numerics.arrays import Array
from mcbayes.plots import style
from mcbayes.plots.bands import BAND_LEVELS, draw_credible_bands
from mcbayes.validation.data import get_attribute_unit_text, get_unit, validate_column

# Graphical heuristics. Lengths are in inches.
MAX_TERM_COUNT = 12
SINGLE_PANEL_WIDTH, MARGIN_HEIGHT = 4.6, 0.3
POSTERIOR_PANEL_HEIGHT, PRIOR_PANEL_HEIGHT = 3.2, 2.6
MAX_ERROR_BAR_COUNT = 1000
MIN_HISTOGRAM_SAMPLE_SIZE = 30  # a smaller i.i.d. sample is drawn point by point
MIN_TREND_DATA_COUNT = 4  # for a second p-value in the title
MIN_BAND_POINT_COUNT = 5000  # where a band is drawn at a subset of the data; more than a figure resolves
MIN_MEDIAN_DRAW_COUNT = 9  # for the per-datum medians of a data set too large for all draws
LINEAR_GRID_SIZE, LOG_GRID_SIZE = 601, 300
MAX_CURVE_CHECK_COUNT = 300  # data at which the curve on the grid is checked against the fitted values
PROCESS_SET_COUNT, PROCESS_REPEAT_COUNT = 60, 16  # a Gaussian process needs one factorization per parameter set
CURVE_TOLERANCE = 1e-6  # of that check, relative
LOG_AXIS_LIMIT_FACTORS = (0.25, 2)  # times the smallest and the largest value
RESIDUAL_HEADROOM, MIN_RESIDUAL_LIMIT = 1.15, 3
DATA_MARKER, UPPER_LIMIT_MARKER, LOWER_LIMIT_MARKER = DATA_MARKERS = ("o", "v", "^")
SPARSE_DATA_STYLE: dict[str, Any] = {"markersize": 2.5, "zorder": 3}
DENSE_DATA_STYLE: dict[str, Any] = {"markersize": 1, "alpha": 0.3, "zorder": 0.5, "rasterized": True}
LIMIT_STYLE: dict[str, Any] = {"color": style.COLORS[1], "markersize": 4, "fillstyle": "none"}


@style.styled
def plot_prediction(prediction: Prediction, x: Any, xlabel: str | None, ylabel: str | None, log: str) -> style.Figure:
    """Draw one panel per likelihood term, with residuals for a posterior. The arguments are `Prediction.plot`'s."""
    parts, is_posterior = prediction.parts, prediction.posterior is not None
    if len(parts) > MAX_TERM_COUNT:
        raise ValueError(f"{len(parts)} terms are too many for one figure. Plot them singly: .parts[i].plot().")
    data_counts = [part.likelihood.observed.size for part in parts]
    if x is not None and (x := validate_column("x", x)).size != sum(data_counts):
        raise ValueError(f"x has {x.size} values for {sum(data_counts)} data. Give one for each.")
    abscissae = [None] * len(parts) if x is None else np.split(x.ravel(), np.cumsum(data_counts)[:-1])

    column_count, height_ratios = min(len(parts), 2), [3, 1] if is_posterior else [3]
    row_count, stack_size = math.ceil(len(parts) / column_count), len(height_ratios)
    width = SINGLE_PANEL_WIDTH if column_count == 1 else style.PAGE
    height = MARGIN_HEIGHT + row_count * (POSTERIOR_PANEL_HEIGHT if is_posterior else PRIOR_PANEL_HEIGHT)
    figure, grid = style.figure(
        row_count * stack_size, column_count, size=(width, height), height_ratios=height_ratios * row_count
    )
    stacks = grid.reshape(row_count, stack_size, column_count).swapaxes(1, 2).reshape(-1, stack_size)
    for part, part_x, panels in zip(parts, abscissae, stacks.tolist(), strict=False):
        default_xlabel, default_ylabel = _draw_term(panels, part, part_x)
        panels[-1].set_xlabel(style.escape_text(xlabel or default_xlabel))
        panels[0].set_ylabel(style.escape_text(ylabel or default_ylabel))
        _set_log_scales(panels[0], log)
    for unused_panel in stacks[len(parts) :].flat:
        unused_panel.remove()
    handles = {
        label: handle for panel in figure.axes for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    legend_column_count = len(handles) if len(handles) == 4 else 3 * column_count
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=legend_column_count, columnspacing=1.2)
    figure.align_ylabels()
    if prediction.posterior is not None:
        style.mark_unconverged(figure, prediction.posterior)
    return figure


@style.styled
def plot_new_points(prediction: Prediction, x: Any, xlabel: str | None, ylabel: str | None, log: str) -> style.Figure:
    """Draw the bands of a prediction at new x, with the fitted data. The arguments are `Prediction.plot`'s."""
    likelihood, curves = prediction.likelihood, prediction.expected
    source = prediction._new_x if x is None else x
    if np.size(source) != curves.shape[1]:
        raise ValueError(f"The plot needs one abscissa for each of the {curves.shape[1]} new points. Give plot(x=...).")
    unit = get_unit(source) or get_attribute_unit_text(source)
    abscissae = validate_column("x", source, get_unit(source))
    order = np.argsort(abscissae, kind="stable")
    figure, [[panel]] = style.figure(size=(SINGLE_PANEL_WIDTH, POSTERIOR_PANEL_HEIGHT))
    if prediction.simulations:
        _draw_predictive_band(panel, abscissae[order], prediction.draws[:, order], None)
    _draw_curves(panel, abscissae[order], curves[:, order])
    has_events = likelihood.kind == "events"
    if x is None and not unit and not has_events and np.ndim(likelihood.x) == 1:
        _draw_observations([panel], likelihood, likelihood.x, *_compute_median_residuals(prediction))
    panel.set_xlabel(style.escape_text(xlabel or _append_unit("x", unit)))
    default_ylabel = "events per unit x" if has_events else _append_unit("y", likelihood.unit)
    panel.set_ylabel(style.escape_text(ylabel or default_ylabel))
    _set_log_scales(panel, log)
    figure.legend(loc="outside lower center", ncols=3, columnspacing=1.2)
    if prediction.posterior is None:
        panel.set_title("prior prediction")
    else:
        style.mark_unconverged(figure, prediction.posterior)
    return figure


def _draw_term(panels: list[Axes], part: Prediction, x: Array | None) -> tuple[str, str]:
    """Draw one term in its main panel and optional residual panel. Return the default x and y labels."""
    likelihood, data_count = part.likelihood, part.likelihood.observed.size
    has_events = likelihood.kind == "events"
    can_bin = not has_events and x is None and data_count >= MIN_HISTOGRAM_SAMPLE_SIZE
    is_binned_sample = can_bin and is_iid_sample(likelihood, part.values)
    if has_events or is_binned_sample:
        labels = _draw_histogram(panels, part)
    else:
        labels = _draw_pointwise(panels, part, likelihood.x if x is None and np.ndim(likelihood.x) == 1 else x)
    if part.posterior is None:
        panels[0].set_title("prior prediction")
        return labels
    _finish_residual_panel(*panels)
    statistics = ["misfit"] if has_events or data_count else []
    if has_events or data_count >= MIN_TREND_DATA_COUNT:
        statistics.append("shape" if is_binned_sample else "trend")
    panels[0].set_title(", ".join(f"{name} {part.format_p(name)}" for name in statistics))
    return labels


def _draw_histogram(panels: list[Axes], part: Prediction) -> tuple[str, str]:
    likelihood, main_panel = part.likelihood, panels[0]
    edges, observed, simulated = compute_histograms(likelihood, part.simulations[0])
    centers, bin_width = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]
    _draw_predictive_band(main_panel, centers, simulated, edges)
    if likelihood.kind == "events":
        grid = _build_grid(edges[0], edges[-1])[1:-1]
        _draw_curves(main_panel, grid, bin_width * likelihood.curve(part.values, grid))
    else:
        inner_edges = np.floor(edges[1:-1]) if likelihood.kind == "counts" else edges[1:-1]
        with np.errstate(all="ignore"):
            cdf = np.exp(likelihood.build_distribution(part.values).compute_log_tail(inner_edges, True))
        _draw_curves(main_panel, centers, likelihood.observed.size * np.diff(cdf, prepend=0, append=1), edges)
    _draw_data(main_panel, centers, observed, label="data")
    for residual_panel in panels[1:]:
        _draw_data(residual_panel, centers, compute_bin_scores(observed, simulated))
    xlabel = _append_unit("value", likelihood.unit)
    if np.any((likelihood.observed < edges[0]) | (likelihood.observed > edges[-1])):
        xlabel += " (end bins hold the overflow)"
    return xlabel, "number per bin"


def _draw_pointwise(panels: list[Axes], part: Prediction, x: Array | None) -> tuple[str, str]:
    likelihood, observed = part.likelihood, part.likelihood.observed
    xlabel, edges = "x", getattr(likelihood, "edges", None) if x is likelihood.x else None
    if x is None:
        xlabel, x, edges = "index", np.arange(observed.size), np.arange(observed.size + 1) - 0.5
        panels[-1].xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    _draw_model(panels[0], part, x, edges)
    _draw_observations(panels, likelihood, x, *_compute_median_residuals(part))
    return xlabel, "counts" if likelihood.kind == "counts" else _append_unit("y", likelihood.unit)


def _draw_observations(panels: list[Axes], likelihood: Any, x: Array, residuals: Array, y_errors: Array | None) -> None:
    """Draw the data and limits in the main panel, and their residuals in the optional second panel."""
    observed = likelihood.observed
    is_upper, is_lower = (np.zeros(x.size, bool) if m is None else m for m in (likelihood.upper, likelihood.lower))
    is_detected = ~is_upper & ~is_lower
    errors = {"yerr": y_errors, "xerr": likelihood.x_sd if x is likelihood.x else None}
    errors = {key: sd[is_detected] for key, sd in errors.items() if sd is not None and x.size <= MAX_ERROR_BAR_COUNT}
    _draw_data(panels[0], x[is_detected], observed[is_detected], label="data", **errors)
    for residual_panel in panels[1:]:
        _draw_data(residual_panel, x[is_detected], residuals[is_detected])
    for mask, marker, label in ((is_upper, UPPER_LIMIT_MARKER, "upper"), (is_lower, LOWER_LIMIT_MARKER, "lower")):
        if mask.any():
            for panel, y in zip(panels, (observed, residuals), strict=False):
                panel.plot(x[mask], y[mask], marker, label=f"{label} limit", **LIMIT_STYLE)


def _draw_model(panel: Axes, part: Prediction, x: Array, edges: Array | None) -> None:
    """Draw the credible bands of the expected values and, for counts, the predictive band."""
    order = np.argsort(x, kind="stable")
    max_point_count = max(MAX_STORED_VALUES // count_parameter_sets(part.values), MIN_BAND_POINT_COUNT)
    if x.size > max_point_count:
        order, edges = order[np.linspace(0, x.size - 1, max_point_count).astype(int)], None
    if part.likelihood.kind == "counts":
        _draw_predictive_band(panel, x[order], np.array([data[order] for data in part.iterate_data_sets()]), edges)
    gridded = _evaluate_curves_on_grid(part) if x is part.likelihood.x else None
    if isinstance(part.likelihood, GaussianProcess):
        _draw_process(panel, part, x, order, gridded)
    elif gridded is not None:
        _draw_curves(panel, *gridded)
    else:
        _draw_curves(panel, x[order], _evaluate_expected(part, order), edges)


def _draw_process(panel: Axes, part: Prediction, x: Array, order: Array, gridded: tuple[Array, Array] | None) -> None:
    """Draw the mean function, and the bands of its sum with the Gaussian process; on the grid if there is one."""
    likelihood, set_count = part.likelihood, count_parameter_sets(part.values)
    if gridded is None:
        order = order[:: 1 + len(order) // LINEAR_GRID_SIZE]
    abscissae, means = gridded or (x[order], _evaluate_expected(part, order))
    rows = np.linspace(0, set_count - 1, min(set_count, PROCESS_SET_COUNT)).astype(int)
    process = likelihood.draw_process(
        select_parameter_sets(part.values, rows),
        abscissae if gridded else likelihood.x[order],
        np.random.default_rng(0),
        repeat_count=PROCESS_REPEAT_COUNT,
        is_prior=part.posterior is None,
    )
    _draw_curves(panel, abscissae, np.repeat(means[rows], PROCESS_REPEAT_COUNT, axis=0) + process)
    panel.plot(abscissae, np.median(means, axis=0), "--", color=style.COLORS[1], label="mean function", zorder=4)


def _compute_median_residuals(part: Prediction) -> tuple[Array, Array | None]:
    """Return each datum's standardized residual and its vertical error bar, which counts do not have."""
    likelihood, observed = part.likelihood, part.likelihood.observed
    available_count = count_parameter_sets(part.values)
    draw_count = min(available_count, max(MAX_STORED_VALUES // max(observed.size, 1), MIN_MEDIAN_DRAW_COUNT))
    values = select_parameter_sets(part.values, np.linspace(0, available_count - 1, draw_count).round().astype(int))
    if likelihood.kind == "counts":
        return np.median(compute_normal_scores(likelihood, values, observed), axis=0), None
    if isinstance(likelihood, GaussianProcess):  # whitened residuals, and the independent errors
        values = select_parameter_sets(values, slice(None, None, 1 + draw_count // PROCESS_SET_COUNT))
        scores = compute_normal_scores(likelihood, values, observed)
        return np.median(scores, axis=0), np.median(likelihood.compute_noise_sd(values), axis=0)
    sd = np.median(likelihood.spread(values), axis=0)
    residuals = (observed - np.median(likelihood.expected(values), axis=0)) / sd
    if likelihood.x_sd is not None:  # sd includes the errors in x; the vertical bar must not
        sd = np.median(likelihood.arguments["y_sd"].evaluate(values), axis=0)
    return residuals, np.broadcast_to(sd, observed.shape)


def _evaluate_expected(part: Prediction, columns: Array | slice) -> Array:
    return evaluate_columns(part.likelihood.expected, part.values, part.likelihood.width, columns)


def _evaluate_curves_on_grid(part: Prediction) -> tuple[Array, Array] | None:
    """Return a fine grid and the fitted curves on it, or None if the function is not a pointwise function of x."""
    likelihood, x = part.likelihood, part.likelihood.x
    if likelihood.curve is None:
        return None
    subset = slice(None, None, 1 + x.size // MAX_CURVE_CHECK_COUNT)
    grid = np.union1d(_build_grid(x.min(), x.max()), x[subset])
    try:
        curves = likelihood.curve(part.values, grid)
    except ValueError, IndexError:
        return None
    curves_at_data, expected = curves[:, np.searchsorted(grid, x[subset])], _evaluate_expected(part, subset)
    is_consistent = np.allclose(curves_at_data, expected, CURVE_TOLERANCE, CURVE_TOLERANCE * np.ptp(expected))
    return (grid, curves) if is_consistent or likelihood.x_sd is not None else None


def _build_grid(low: float, high: float) -> Array:
    """Return points that resolve a curve on a linear axis and, if it spans over a decade, on a logarithmic one."""
    grid = np.linspace(low, high, LINEAR_GRID_SIZE)
    return np.union1d(grid, np.geomspace(low, high, LOG_GRID_SIZE)) if 0 < 10 * low < high else grid


def _set_log_scales(panel: Axes, log: str) -> None:
    """Make the axes named in `log` logarithmic. Raise if that would hide a datum other than a zero count."""
    if log not in ("", "x", "y", "xy"):
        raise ValueError(f'log must be "x", "y" or "xy", not {log!r}.')
    lines = [line for line in panel.lines if line.get_marker() in DATA_MARKERS] or panel.lines
    x, y = np.vstack([line.get_xydata() for line in lines]).T
    for name, is_hidden in (("x", x <= 0), ("y", (y < 0) | (y.max(initial=0) == 0))):
        if name in log:
            if is_hidden.any():
                raise ValueError(f"log={log!r} would hide {is_hidden.sum()} data whose {name} is not positive.")
            panel.set(**{f"{name}scale": "log"})
    if "y" in log:  # automatic limits would follow a band down to zero
        panel.set_ylim(*np.multiply(LOG_AXIS_LIMIT_FACTORS, [y[y > 0].min(), max(y.max(), panel.dataLim.y1)]))


def _compute_band_quantiles(x: Array, curves: Array, edges: Array | None, **options: Any) -> tuple[Array, Array]:
    """Return abscissae and the quantiles of `curves` (n, len(x)) at BAND_LEVELS; as steps if there are `edges`."""
    with np.errstate(invalid="ignore"):
        quantiles = np.quantile(curves, BAND_LEVELS, axis=0, **options)
    return (x, quantiles) if edges is None else (np.repeat(edges, 2)[1:-1], np.repeat(quantiles, 2, axis=1))


def _draw_curves(panel: Axes, x: Array, curves: Array, edges: Array | None = None) -> None:
    draw_credible_bands(panel, *_compute_band_quantiles(x, curves, edges))


def _draw_predictive_band(panel: Axes, x: Array, simulated: Array, edges: Array | None) -> None:
    x, quantiles = _compute_band_quantiles(x, simulated, edges, method="inverted_cdf")
    panel.fill_between(x, quantiles[0], quantiles[-1], label="95% of simulations", **style.REFERENCE_BAND)


def _draw_data(panel: Axes, x: Array, y: Array, **options: Any) -> None:
    options |= DENSE_DATA_STYLE if x.size > MAX_ERROR_BAR_COUNT else SPARSE_DATA_STYLE
    panel.errorbar(x, y, fmt=DATA_MARKER, color=style.INK, elinewidth=style.THIN_LINE_WIDTH, **options)


def _finish_residual_panel(main_panel: Axes, residual_panel: Axes) -> None:
    style.attach_residual_panel(main_panel, residual_panel)
    residual_panel.axhspan(-1, 1, **style.REFERENCE_BAND)
    residual_panel.axhline(0, color=style.COLORS[0], linewidth=0.8)
    limit = max(MIN_RESIDUAL_LIMIT, RESIDUAL_HEADROOM * np.abs(residual_panel.dataLim.intervaly).max())
    residual_panel.set(ylim=(-limit, limit), ylabel="residual [σ]")


def _append_unit(name: str, unit: Any) -> str:
    return f"{name} [{unit}]" if str(unit or "") else name
