"""The maximum a posteriori (MAP) estimate."""

import numpy as np

from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import OptimizationState, maximize_bfgs, run_batched_tasks
from mcbayes.numerics.transforms import ElementwiseTransform

MAP_TOLERANCE = 1e-5  # in log-density: under 0.005 standard deviations
MAX_STEP = 4.0  # in transformed coordinates, where the density is a few units wide


@np.errstate(all="ignore")
def find_map_estimate(
    density: PosteriorDensity, transform: ElementwiseTransform, axes: Array, tolerance: float = MAP_TOLERANCE
) -> Array:
    """Maximize the density, without a Jacobian, from the best point in its history. Integers stay fixed.

    Args:
        density: Its history is not empty. Afterwards, the MAP point is the first of `density.history.best`.
        transform: The coordinates in which the optimizer steps.
        axes: A factor of the approximate covariance in those coordinates, shape (d, d).
        tolerance: The predicted gain in log-density at which the optimizer stops.

    Returns:
        The parameter values of the MAP point, shape (d,).
    """
    space, best = density.space, density.history.best[:1]
    transformed, _ = transform.transform_coordinates(space.to_parameter_values(best.points))
    start = OptimizationState(transformed[0], float(best.log_density[0]), axes * ~space.integer[:, None])
    task = maximize_bfgs(start, tolerance=tolerance, max_step=MAX_STEP, has_scaled_axes=True)
    run_batched_tasks([task], lambda points: density.compute_log_density(transform.apply_inverse(points)))
    return space.to_parameter_values(density.history.best.points[:1])[0]
