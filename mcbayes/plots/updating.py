"""Figures of Bayesian updating: prior, likelihood and posterior; and the posterior as data accumulate."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from scipy import integrate

from mcbayes.analysis.report import require_model
from mcbayes.distributions.multivariate import Dirichlet
from mcbayes.distributions.truncated import UnnormalizedDensity
from mcbayes.exceptions import ImproperPosteriorError, NotConjugateError
from mcbayes.execution.evaluator import Evaluator
from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.conjugate.dirichlet import compute_prior_concentration
from mcbayes.inference.conjugate.method import compute_updates
from mcbayes.inference.conjugate.priors import PriorStructure
from mcbayes.likelihoods import Multinomial
from mcbayes.model.model import Model
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.plots import style
from mcbayes.plots.bands import BAND_LEVELS, draw_credible_bands
from mcbayes.prior_analysis.reference import get_reference
from mcbayes.results.posterior import Posterior
from mcbayes.validation.arguments import validate_integer

type LogCurve = Callable[[Array], Array]  # an unnormalized log-density of one parameter

# Graphical heuristics. Sizes are in inches.
UPDATE_FIGURE_SIZE, ACCUMULATION_FIGURE_SIZE = (4.4, 3.1), (style.PAGE, 2.8)
HPD_PROBABILITY = 0.95
EVEN_GRID_SIZE = 601
GRID_QUANTILES = np.linspace(0.001, 0.999, 200)  # these resolve a posterior narrower than the even grid
POLE_MARGIN = 0.01  # fraction of the axis at each end in which a pole may exceed the vertical limit
POLE_FREE_QUANTILES = np.linspace(0.05, 0.95, 180)
VERTICAL_HEADROOM = 1.07
MAX_INTERQUARTILE_RANGES = 8  # beyond the quartiles, which limits the range of heavy tails
POSTERIOR_MARGIN, CURVE_MARGIN = 0.15, 0.05  # in widths of the posterior
CURVE_SEARCH_OFFSETS = np.sinh(np.linspace(-5, 5, 401))  # in widths of the posterior, from its center
CURVE_QUANTILES = (0.005, 0.995)
MAX_CURVE_WIDTH_RATIO = 8  # a prior or likelihood wider than this many posteriors is shown only in part
MAX_STAGE_WIDTH_RATIO = 30  # likewise for an early posterior, relative to the narrowest
DEFAULT_STAGE_COUNT, TRAJECTORY_STAGE_COUNT = 4, 60
MAX_MARKED_STAGE_COUNT = 9


@style.styled
def plot_update(posterior: Posterior, name: str | None = None) -> style.Figure:
    """Plot the prior, likelihood and posterior of one parameter, with the 95% HPD region shaded.

    Other parameters are integrated out of the likelihood.

    Args:
        posterior: A result with its model. It must be exact, or have just one parameter.
        name: The parameter, if there are several.

    Returns:
        A matplotlib figure that is not registered with pyplot.

    Raises:
        ValueError: If the posterior is unsuitable, or `name` is needed and missing.
    """
    model = require_model(posterior, "plot_update")
    variable = _select_variable(posterior, name, "plot_update")
    marginal = posterior.marginal(variable.name)
    if posterior.method == "exact":
        log_prior, log_likelihood = _build_conjugate_curves(model, variable.name)
    else:
        log_prior, log_likelihood = _build_numerical_curves(model)
    low, high = _choose_limits(marginal, [log_prior, log_likelihood], variable.bounds)
    grid = np.union1d(np.linspace(low, high, EVEN_GRID_SIZE), marginal.ppf(GRID_QUANTILES))
    grid = grid[(grid > low) & (grid < high)]

    is_improper = any(model.declared.is_unbounded[[free.name == variable.name for free in model.free]])
    with np.errstate(all="ignore"):
        density = marginal.pdf(grid)
        if model.log_prior is None and not is_improper:
            curves = {"prior": np.exp(log_prior(grid))}
        else:
            curves = {"prior (scaled)": _normalize_curve(grid, log_prior)}
    curves["likelihood (scaled)"] = _normalize_curve(grid, log_likelihood)

    figure, [[panel]] = style.figure(size=UPDATE_FIGURE_SIZE)
    for (label, values), color, linestyle in zip(curves.items(), style.COLORS[1:], style.LINE_STYLES[1:], strict=False):
        panel.plot(grid, values, color=color, linestyle=linestyle, label=label)
    panel.plot(grid, density, color=style.COLORS[0], linewidth=2, zorder=1.5, label="posterior")
    in_region = marginal.hpd(HPD_PROBABILITY).contains(grid)
    panel.fill_between(grid, density, where=in_region, color=style.COLORS[0], alpha=0.2, linewidth=0, label="95% HPD")
    is_interior = np.minimum(grid - low, high - grid) > POLE_MARGIN * (high - low)
    height = max(np.median(density), *(values[is_interior].max() for values in (density, *curves.values())))
    panel.set(xlim=(low, high), ylim=(0, VERTICAL_HEADROOM * height))
    panel.set(xlabel=style.format_label(variable), ylabel="density")
    if (weight := _get_prior_weight(posterior, variable.name)) is not None:
        panel.set_title(f"the prior's weight in the mean is {weight:.3g}")
    figure.legend(loc="outside lower center", ncols=4, columnspacing=1, handlelength=1.6, handletextpad=0.5)
    style.mark_unconverged(figure, posterior)
    return figure


@style.styled
def plot_accumulation(
    posterior: Posterior, name: str | None = None, *, sizes: Sequence[int] | None = None
) -> style.Figure:
    """Plot an exact posterior given the first n data for several n, and its credible intervals against n.

    Args:
        posterior: An exact result with its model.
        name: The parameter, if there are several.
        sizes: The numbers of data at which to draw the density. By default, up to five that increase geometrically.

    Returns:
        A matplotlib figure that is not registered with pyplot.

    Raises:
        ValueError: If the posterior is not exact, its data have no order, or no size gives a proper posterior.
    """
    model = require_model(posterior, "plot_accumulation")
    variable = _select_variable(posterior, name, "plot_accumulation")
    if posterior.method != "exact":
        raise ValueError(f"plot_accumulation needs an exact posterior, but this one's method is {posterior.method!r}.")
    if any(isinstance(part, Multinomial) for part in model.likelihood.parts):
        raise ValueError("A Multinomial's counts have no order of arrival. Use plot_update.")
    data_count = sum(part.observed.size for part in model.likelihood.parts)
    if sizes is None:
        sizes = [0, *_choose_geometric_sizes(data_count, DEFAULT_STAGE_COUNT)]
    elif not len(sizes) or max(validate_integer("sizes", size, 0) for size in sizes) > data_count:
        raise ValueError(f"sizes must be numbers of data, from 0 to {data_count}; got {sizes}.")
    marginals = {}
    for size in sorted({*sizes, *_choose_geometric_sizes(data_count, TRAJECTORY_STAGE_COUNT)}):
        try:
            _, updates = compute_updates(model, int(size))
        except ImproperPosteriorError, NotConjugateError:  # too few data
            continue
        block = next(update.posterior for update in updates if variable.name in update.posterior.names)
        marginals[size] = block.get_marginal(block.names.index(variable.name))
    requested = {size: marginal for size, marginal in marginals.items() if size in sizes}
    if not requested:
        raise ValueError(f"There is no proper, exact posterior after so few data as sizes={sizes}. Give larger ones.")

    figure, [[density_panel, interval_panel]] = style.figure(1, 2, size=ACCUMULATION_FIGURE_SIZE)
    label = style.format_label(variable)
    _draw_stage_densities(density_panel, requested)
    density_panel.set(xlabel=label, ylabel="density")
    density_panel.legend()
    counts = np.array([size for size in marginals if size])
    quantiles = np.reshape([marginals[size].ppf(BAND_LEVELS) for size in counts], (-1, len(BAND_LEVELS)))
    draw_credible_bands(interval_panel, counts, quantiles.T, "o" if len(counts) <= MAX_MARKED_STAGE_COUNT else "")
    interval_panel.set(xlim=(1, max(data_count, 2)), xscale="log", xlabel="number of data, n", ylabel=label)
    interval_panel.legend()
    return figure


def _choose_geometric_sizes(data_count: int, stage_count: int) -> list[int]:
    return np.geomspace(1, max(data_count, 1), stage_count).round().astype(int).clip(max=data_count).tolist()


def _draw_stage_densities(panel: Axes, marginals: dict[int, Any]) -> None:
    """Draw the posterior density for each number of data, in increasing order."""
    ranges = np.array([marginal.ppf(GRID_QUANTILES[[0, -1]]) for marginal in marginals.values()])
    widths = np.ptp(ranges, axis=1)
    ranges = ranges[widths <= MAX_STAGE_WIDTH_RATIO * widths.min()]
    low, high = ranges.min(), ranges.max()
    colormap = LinearSegmentedColormap.from_list("", [style.COLORS[4], style.COLORS[2], style.COLORS[0]])
    for position, (size, marginal) in enumerate(marginals.items(), start=1):
        grid = np.union1d(np.linspace(low, high, EVEN_GRID_SIZE), marginal.ppf(GRID_QUANTILES).clip(low, high))
        linestyle = style.LINE_STYLES[(len(marginals) - position) % len(style.LINE_STYLES)]
        label = f"n = {size:,}" if size else "prior"
        panel.plot(grid, marginal.pdf(grid), color=colormap(position / len(marginals)), ls=linestyle, label=label)
    height = max(marginal.pdf(marginal.ppf(POLE_FREE_QUANTILES)).max() for marginal in marginals.values())
    panel.set(xlim=(low, high), ylim=(0, VERTICAL_HEADROOM * height))


def _select_variable(posterior: Posterior, name: str | None, function_name: str) -> Variable:
    free = posterior.free
    if name is None and len(free) > 1:
        raise ValueError(f"The posterior has several parameters. Give the name of one, such as {free[0].name!r}.")
    variable = posterior.variable(free[0].name if name is None else name)
    is_exact = posterior.method == "exact" and posterior.closed_form and variable.name in posterior.closed_form.names
    if not is_exact and (len(free) > 1 or variable.role != "sampled" or variable.integer or variable.periodic):
        raise ValueError(
            f"{function_name} needs a parameter of an exact posterior, or the only one of a model, continuous and not "
            f"periodic; {variable.name!r} is neither. A corner plot can overlay the prior of any."
        )
    return variable


def _build_numerical_curves(model: Model) -> tuple[LogCurve, LogCurve]:
    """Return the log-prior and log-likelihood of a model with one parameter."""
    space = ParameterSpace.from_model(model, get_reference(model))
    density = PosteriorDensity(space, model.evaluate_prior, Evaluator(model).evaluate_likelihood, len(model.blobs))
    return lambda x: density.evaluate_prior(x[:, None]), lambda x: density.evaluate_points(x[:, None]).log_likelihood


def _build_conjugate_curves(model: Model, name: str) -> tuple[LogCurve, LogCurve]:
    """Return the marginal log-prior and log-likelihood of one parameter of a conjugate model."""
    priors, updates = compute_updates(model)
    log_prior = _build_marginal_prior(priors, name)
    update = next(update for update in updates if name in update.posterior.names)
    if len(update.posterior.names) == 1:
        return log_prior, lambda x: update.log_likelihood(x[:, None])
    marginal = update.posterior.get_marginal(update.posterior.names.index(name))
    return log_prior, lambda x: marginal.logpdf(x) - log_prior(x)


def _build_marginal_prior(priors: PriorStructure, name: str) -> LogCurve:
    if name in priors.joints:
        block = priors.joints[name]
        if name in priors.jeffreys:
            block = replace(block, distribution=Dirichlet(compute_prior_concentration(block, priors)))
        return block.get_marginal(block.names.index(name)).logpdf
    jeffreys, components = UnnormalizedDensity(priors.jeffreys.get(name, {})), priors.scalars[name]
    return lambda x: jeffreys.logpdf(x) + np.logaddexp.reduce([c.log_weight + c.logpdf(x) for c in components])


def _get_prior_weight(posterior: Posterior, name: str) -> float | None:
    """Return the weight of the prior mean in a conjugate posterior's mean, if it is defined."""
    if posterior.method != "exact" or posterior.closed_form is None:
        return None
    weight = posterior.closed_form.blocks_by_name[name].hyperparameters["prior_weight"]
    return weight.get(name) if isinstance(weight, dict) else weight


def _normalize_curve(grid: Array, log_curve: LogCurve) -> Array:
    """Return the curve's values, scaled to unit area over `grid`. Poles and undefined values become zero."""
    with np.errstate(all="ignore"):
        log_values = np.nan_to_num(log_curve(grid), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
    values = np.exp(log_values - log_values.max())
    return values / integrate.trapezoid(values, grid)


def _choose_limits(marginal: Any, log_curves: list[LogCurve], bounds: tuple[float, float]) -> tuple[float, float]:
    """Return the posterior's range, extended to the bulk of each curve that is not much wider."""
    low, lower_quartile, upper_quartile, high = marginal.ppf([GRID_QUANTILES[0], 0.25, 0.75, GRID_QUANTILES[-1]])
    max_distance = MAX_INTERQUARTILE_RANGES * (upper_quartile - lower_quartile)
    low, high = max(low, lower_quartile - max_distance), min(high, upper_quartile + max_distance)
    width = high - low
    limits = [low - POSTERIOR_MARGIN * width, high + POSTERIOR_MARGIN * width]
    grid = low + width * (0.5 + CURVE_SEARCH_OFFSETS)
    grid = grid[(grid > bounds[0]) & (grid < bounds[1])]
    for log_curve in log_curves:
        cdf = integrate.cumulative_trapezoid(_normalize_curve(grid, log_curve), grid, initial=0)
        curve_low, curve_high = np.interp(CURVE_QUANTILES, cdf, grid)
        if curve_high - curve_low < MAX_CURVE_WIDTH_RATIO * width:
            limits += [curve_low - CURVE_MARGIN * width, curve_high + CURVE_MARGIN * width]
    return max(min(limits), bounds[0]), min(max(limits), bounds[1])
