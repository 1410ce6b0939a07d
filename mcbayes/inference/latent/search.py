"""The general mode search, at fixed hyperparameters, where the density has no funnel."""

import numpy as np

from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.mode_search.initializers import PointInitializer
from mcbayes.inference.common.mode_search.optimization.problem import SearchProblem
from mcbayes.inference.common.mode_search.search import find_modes
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.latent.density import LatentDensity
from mcbayes.inference.latent.scales import ScaleTable
from mcbayes.numerics.arrays import Array

# All heuristic.
NEGLIGIBLE_LOG_MASS = 10  # below the best mode
MIN_BARRIER, SEGMENT_POINT_COUNT = 3, 24  # the barrier is in log-density
EFFORT_FACTOR = 0.4  # the budget of a search grows with the dimension, but the coefficients rarely add modes


def find_conditional_modes(
    density: LatentDensity, table: ScaleTable, point: Array, effort: float, rng: np.random.Generator
) -> Array:
    """Return the coordinates of the modes of significant mass at the hyperparameters of `point`, shape (n, d)."""
    transform, space = density.transform, density.space
    columns, is_scaled = np.flatnonzero(~table.is_hyperparameter), table.is_scaled
    log_precisions = table.interpolate_scales(table.split_coordinates(point[None])[0])[1][0]
    units = np.where(is_scaled, transform.scale[columns] * np.exp(-log_precisions / 2), 1)  # the prior's, if scaled
    values, prior_values = transform.apply_inverse(point[None]), transform.apply_inverse(density.prior_draws)

    def expand_rows(rows: Array) -> Array:
        points = np.tile(values, (len(rows), 1))
        points[:, columns] = rows * units
        return points

    def draw_prior(rng: np.random.Generator, count: int) -> Array:
        indices = rng.integers(len(prior_values), size=(count, len(columns)))
        return np.where(is_scaled, rng.standard_normal(indices.shape), prior_values[indices, columns])

    def evaluate_likelihood(rows: Array) -> Array:
        return density.values.evaluate_unrecorded(expand_rows(rows), np.zeros(len(rows))).log_likelihood[:, None]

    conditional_space = ParameterSpace(
        tuple(space.names[column] for column in columns),
        np.where(is_scaled[:, None], [-np.inf, np.inf], space.bounds[columns]),
        space.integer[columns],
        space.periodic[columns],
        space.improper[columns] & ~is_scaled,
        lambda row: space.format_point(expand_rows(row[None])[0]),
    )
    conditional = PosteriorDensity(
        conditional_space, lambda rows: density.values.evaluate_prior(expand_rows(rows)), evaluate_likelihood
    )
    start = values[:, columns] / units
    modes = find_modes(
        SearchProblem(conditional, draw_prior, start[0], (PointInitializer(start),), EFFORT_FACTOR * effort), rng
    ).modes
    locations = [mode.location for mode in modes if mode.log_mass > modes[0].log_mass - NEGLIGIBLE_LOG_MASS]
    coordinates = transform.apply_forward(expand_rows(np.reshape(locations, (-1, len(columns)))))[0]
    return coordinates[
        [not index or _is_separated(density, coordinates[0], each) for index, each in enumerate(coordinates)]
    ]


def _is_separated(density: LatentDensity, first: Array, second: Array) -> bool:
    """Return whether the segment between two maxima has a barrier that chains would rarely cross."""
    values = density.compute_log_target(np.linspace(first, second, SEGMENT_POINT_COUNT))
    return bool(values.min() < min(values[0], values[-1]) - MIN_BARRIER)
