"""From the optima of the global optimization to Laplace approximations of the modes."""

from dataclasses import replace

import numpy as np

from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.mode_search.label_switching import MAX_MODE_COUNT, add_permuted_modes
from mcbayes.inference.common.mode_search.laplace import (
    LaplaceMode,
    build_laplace_density,
    find_mode_index,
    fit_laplace_mode,
)
from mcbayes.inference.common.mode_search.optimization.optima import (
    NEGLIGIBLE_LOG_RATIO,
    LocalOptimum,
    select_significant_optima,
)
from mcbayes.inference.common.mode_search.optimization.problem import SearchBox
from mcbayes.inference.common.mode_search.optimization.state import GlobalSearchState
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.propriety import check_divergence
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import OptimizationState
from mcbayes.numerics.transforms import build_linear_transform

# All heuristic.
BOUND_MARGIN_WIDTHS, MAX_BOUND_MARGIN_FRACTION = 0.5, 0.25  # in conditional standard deviations, and of the range
MAX_AXIS_LENGTH = 2.0  # in unconstrained coordinates
MAX_ROUGH_MODE_COUNT = 3  # with more, and no smooth one, the density has steps or plateaus


@np.errstate(all="ignore")
def refine_optima(
    state: GlobalSearchState, known_modes: tuple[LaplaceMode, ...], density: PosteriorDensity
) -> tuple[GlobalSearchState, tuple[LaplaceMode, ...]]:
    """Fit a Laplace approximation at each significant optimum that belongs to none of `known_modes`.

    Returns:
        The state with the `refined_point` of those optima, and all modes of non-negligible mass in decreasing order.

    Raises:
        ImproperPosteriorError: An optimization diverged, or a mode is flat in some direction.
    """
    modes, optima = [replace(mode, hit_count=0) for mode in known_modes], list(state.optima)
    significant_ids = set(map(id, select_significant_optima(optima)))
    fit_count = 0
    for optimum_index, optimum in enumerate(state.optima):
        if id(optimum) not in significant_ids:
            continue
        index = find_mode_index(modes, optimum.point if optimum.refined_point is None else optimum.refined_point)
        is_rough = fit_count >= MAX_ROUGH_MODE_COUNT and not any(mode.is_smooth for mode in modes)
        if index is None and optimum.refined_point is None and not is_rough and len(modes) < MAX_MODE_COUNT:
            mode = refine_optimum(optimum, state.box, modes, density)
            optima[optimum_index], fit_count = replace(optimum, refined_point=mode.location), fit_count + 1
            if (index := find_mode_index(modes, mode.location)) is None:
                index = len(modes)
                modes.append(replace(mode, hit_count=0))
        if index is not None:
            modes[index] = replace(modes[index], hit_count=modes[index].hit_count + optimum.hit_count)
    modes.sort(key=lambda mode: -mode.log_mass)
    significant = tuple(mode for mode in modes if not mode.log_mass < modes[0].log_mass - NEGLIGIBLE_LOG_RATIO)
    return replace(state, optima=tuple(optima)), add_permuted_modes(significant, density)


def refine_optimum(
    optimum: LocalOptimum, box: SearchBox, known_modes: list[LaplaceMode], density: PosteriorDensity
) -> LaplaceMode:
    """Fit the Laplace approximation in coordinates without bounds, where the density is zero on a bound."""
    if box.integer.any():
        return _build_conditional_mode(optimum, density.space)
    transform = box.transform
    point = move_off_bounds(optimum, box)
    log_density = optimum.log_density
    if not np.array_equal(point, optimum.point):
        [log_density] = density.compute_log_density(point[None])
    if not np.isfinite(log_density):
        point, log_density = optimum.point, optimum.log_density
    [unconstrained], [log_slopes] = transform.transform_coordinates(point[None])
    check_divergence(density, unconstrained)
    axes = optimum.compute_axes() * np.exp(log_slopes)[:, None]
    axes /= np.maximum(np.abs(axes).max(axis=0) / MAX_AXIS_LENGTH, 1)
    start = OptimizationState(unconstrained, log_density - log_slopes.sum(), axes)
    mode = fit_laplace_mode(density, transform, start, known_modes)
    return replace(mode, is_smooth=mode.is_smooth and not optimum.is_singular)


def move_off_bounds(optimum: LocalOptimum, box: SearchBox) -> Array:
    """Return the point of `optimum`, moved to a fraction of a standard deviation from any bound that is nearer."""
    margins = np.minimum(BOUND_MARGIN_WIDTHS * optimum.widths, MAX_BOUND_MARGIN_FRACTION * box.spans)
    return np.clip(optimum.point, box.lower + margins, box.upper - margins)


def _build_conditional_mode(optimum: LocalOptimum, space: ParameterSpace) -> LaplaceMode:
    """Return the optimizer's own approximation, at fixed integers: their steps would corrupt a finite difference."""
    point, axes = space.to_parameter_values(optimum.point), optimum.compute_axes()
    widths = np.hypot.reduce(np.abs(axes), axis=1)
    transform = build_linear_transform(point, widths, space.bounds, space.periodic)
    state = OptimizationState(np.zeros(len(point)), optimum.log_density + np.log(widths).sum(), axes / widths[:, None])
    approximation, log_mass = build_laplace_density(transform, state)
    is_smooth = optimum.has_converged and not optimum.is_singular
    return LaplaceMode(approximation, point, optimum.log_density, log_mass, is_smooth)
