"""The point from which the walkers start: the maximum of the Laplace approximation of the hyperparameters' marginal.

The joint maximum would be no use, since it lies in the neck of a funnel.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mcbayes.inference.latent.conditionals import QuadraticModel, fit_quadratic_model
from mcbayes.inference.latent.density import LatentDensity
from mcbayes.inference.latent.probes import probe_axes
from mcbayes.inference.latent.scales import ScaleTable, tabulate_scales
from mcbayes.inference.latent.search import NEGLIGIBLE_LOG_MASS
from mcbayes.numerics.arrays import TINY, Array
from mcbayes.numerics.bfgs import OptimizationState, maximize_bfgs, run_batched_tasks

# All heuristic. Lengths are in units of the prior's scale.
MAX_TABLE_COUNT, OPTIMIZATION_COUNT, MAX_ORIGIN_DISTANCE = 5, 2, 0.2
START_LEVELS, MAX_RESTART_OPTIMIZATION_COUNT = (0.05, 0.95), 5
TOLERANCE = 0.05  # in log-density
HYPERPARAMETER_AXIS_LENGTH, MAX_HYPERPARAMETER_STEP = 0.2, 0.5


@dataclass(frozen=True)
class MarginalOptimum:
    """A `point`, shape (d,), a `model` fitted near it, and the Laplace approximation of its `log_marginal`."""

    point: Array
    model: QuadraticModel
    log_marginal: float


def locate_posterior(
    density: LatentDensity, is_hyperparameter: Array, origin: Array, point: Array
) -> MarginalOptimum | None:
    """Optimize from `point`, and tabulate the scales again around the result until it is near the table's origin.

    Args:
        density: The posterior.
        is_hyperparameter: Mask of shape (d,).
        origin: A point whose scaled coordinates are 0, shape (d,).
        point: The start, shape (d,).

    Returns:
        The optimum, or None if the density lacks the expected structure.
    """
    for table_index in range(MAX_TABLE_COUNT):
        if (table := tabulate_scales(density, origin, is_hyperparameter)) is None:
            return None
        for _ in range(OPTIMIZATION_COUNT):
            if (result := _optimize_point(density, table, point)) is None:
                return None
            point, is_hyperparameter = result.point, table.is_hyperparameter
        if table_index and np.abs(point - origin)[is_hyperparameter].max() < MAX_ORIGIN_DISTANCE:
            break
        origin = table.get_origin(point)
    return result


def find_other_optima(
    density: LatentDensity, first: MarginalOptimum, rng: np.random.Generator
) -> list[MarginalOptimum]:
    """Optimize from tails of the hyperparameters' prior, since a short and a long correlation length can both fit."""
    table, optima = first.model.table, []
    low, high = np.quantile(table.split_coordinates(density.prior_draws)[0], START_LEVELS, axis=0)
    is_low = rng.permutation(len(low)) % 2 == 0
    starts = np.unique([low, high, np.where(is_low, low, high), np.where(is_low, high, low)], axis=0)
    starts = np.clip(starts, *np.transpose([nodes[[0, -1]] for nodes in table.nodes]))
    for point in table.join_coordinates(starts, first.model.compute_conditionals(starts).means):
        for _ in range(MAX_RESTART_OPTIMIZATION_COUNT):
            if (result := _optimize_point(density, table, point)) is None:
                break
            step, point = result.point - point, result.point
            if np.abs(point - first.point)[table.is_hyperparameter].max() < MAX_ORIGIN_DISTANCE:
                break
            if np.abs(step[table.is_hyperparameter]).max() < MAX_ORIGIN_DISTANCE:
                optima.append(result)
                break
    return optima


def select_optima(optima: list[MarginalOptimum]) -> list[MarginalOptimum]:
    """Return those of significant mass, the one with the widest prior first: its tables serve the others too."""
    table = optima[0].model.table
    min_log_marginal = max(optimum.log_marginal for optimum in optima) - NEGLIGIBLE_LOG_MASS
    optima = [optimum for optimum in optima if optimum.log_marginal > min_log_marginal]
    hyperparameters, _ = table.split_coordinates(np.array([optimum.point for optimum in optima]))
    return [optima[index] for index in np.argsort(-table.compute_log_volumes(hyperparameters))]


def _optimize_point(density: LatentDensity, table: ScaleTable, point: Array) -> MarginalOptimum | None:
    """Optimize the other coordinates of `point`, fit a model there, and then optimize the hyperparameters.

    Returns:
        The result, or None if the density has no finite differences at the optimum.
    """
    hyperparameters, others = table.split_coordinates(point)
    if not (probe := probe_axes(density, point, np.flatnonzero(~table.is_hyperparameter))).is_finite:
        return None
    others = _maximize_function(
        lambda rows: density.compute_log_target(table.join_coordinates(np.tile(hyperparameters, (len(rows), 1)), rows)),
        others,
        np.diag((np.abs(probe.curvatures) + TINY) ** -0.5),
    )
    model = fit_quadratic_model(density, table, table.join_coordinates(hyperparameters[None], others), 1)
    if model is None:
        return None

    def compute_log_marginal(rows: Array) -> Array:
        conditionals = model.compute_conditionals(rows)
        log_target = density.compute_log_target(table.join_coordinates(rows, conditionals.means))
        return log_target + conditionals.log_determinants

    axes = HYPERPARAMETER_AXIS_LENGTH * np.eye(len(hyperparameters))
    optimum = _maximize_function(compute_log_marginal, hyperparameters, axes, MAX_HYPERPARAMETER_STEP)[None]
    point = table.join_coordinates(optimum, model.compute_conditionals(optimum).means)[0]
    return MarginalOptimum(point, model, float(compute_log_marginal(optimum)[0]))


def _maximize_function(
    function: Callable[[Array], Array], start: Array, axes: Array, max_step: float = np.inf
) -> Array:
    state = OptimizationState(start, float(function(start[None])[0]), axes)
    [optimum] = run_batched_tasks([maximize_bfgs(state, TOLERANCE, max_step=max_step, has_scaled_axes=True)], function)
    return optimum.point
