"""Variable projection (Golub & Pereyra 1973): the best linear parameters within their bounds."""

import numpy as np

from mcbayes.inference.common.mode_search.optimization.problem import SearchBox, SearchEvaluations, SearchTask
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.box_quadratic import maximize_box_quadratic

STEP_FRACTION = 0.2  # of the range; differences of a polynomial are exact, so long steps minimize rounding error


def count_projection_calls(linear_count: int, has_residuals: bool) -> int:
    """Return the calls that evaluating and projecting one point take."""
    if not linear_count:
        return 1
    return 2 + (linear_count if has_residuals else linear_count * (linear_count + 3) // 2)


def project_points(centers: SearchEvaluations, box: SearchBox, is_linear: Array) -> SearchTask[SearchEvaluations]:
    """Maximize the likelihood over the linear parameters of each point.

    Args:
        centers: n evaluated points.
        box: The bounds to respect.
        is_linear: Mask of the parameters to solve for, shape (d,).

    Returns:
        For each point, the projected point if its posterior density is higher, and otherwise the point itself.
    """
    if not is_linear.any():
        return centers
    points = centers.points
    point_count, dimension = points.shape
    lower, upper = (box.lower - points)[:, is_linear], (box.upper - points)[:, is_linear]
    steps = np.where(upper > -lower, 1, -1) * STEP_FRACTION * box.spans[is_linear]
    steps[~np.isfinite(centers.log_density)] = np.nan  # costs no calls
    linear_count = steps.shape[1]
    identity = np.eye(linear_count)
    rows, columns = np.triu_indices(linear_count)
    has_residuals = centers.residuals.size > 0
    pattern = identity if has_residuals else np.vstack([identity, identity[rows] + identity[columns]])
    stencil = np.repeat(points[:, None], len(pattern), axis=1)
    stencil[:, :, is_linear] += pattern * steps[:, None]
    probes = yield stencil.reshape(-1, dimension)

    if has_residuals:
        jacobians = probes.residuals.reshape(point_count, linear_count, -1) - centers.residuals[:, None]
        gradients = -np.matvec(jacobians, centers.residuals)
        precisions = jacobians @ jacobians.mT
    else:
        changes = probes.log_likelihood.reshape(point_count, -1) - centers.log_likelihood[:, None]
        singles, pairs = changes[:, :linear_count], changes[:, linear_count:]
        precisions = np.empty((point_count, linear_count, linear_count))
        precisions[:, rows, columns] = precisions[:, columns, rows] = singles[:, rows] + singles[:, columns] - pairs
        gradients = singles + np.einsum("nii->ni", precisions) / 2
    limits = np.sort([lower / steps, upper / steps], axis=0)
    solutions = points.copy()
    solutions[:, is_linear] += steps * maximize_box_quadratic(gradients, precisions, *np.nan_to_num(limits))[0]
    projected = yield box.clip_points(solutions)

    is_better = projected.log_density > centers.log_density
    return SearchEvaluations(
        np.where(is_better[:, None], projected.points, points),
        np.where(is_better, projected.log_density, centers.log_density),
        np.where(is_better, projected.log_likelihood, centers.log_likelihood),
        np.where(is_better[:, None], projected.residuals, centers.residuals),
    )


def evaluate_projected(points: Array, box: SearchBox, is_linear: Array) -> SearchTask[SearchEvaluations]:
    """Evaluate `points` (n, d) and project them."""
    return (yield from project_points((yield points), box, is_linear))
