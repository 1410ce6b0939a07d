"""Batched maximization of concave quadratics within bounds."""

import numpy as np

from mcbayes.numerics.arrays import Array

RELATIVE_RIDGE = 1e-13  # keeps collinear columns solvable in double precision
MAX_ACTIVE_SET_UPDATES = 6  # heuristic: small problems need two or three


def maximize_box_quadratic(gradients: Array, precisions: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Maximize `g @ s - s @ P @ s / 2` over `lower <= s <= upper` by a primal-dual active set method.

    Args:
        gradients: g, shape (n, k).
        precisions: Positive semidefinite P, shape (n, k, k).
        lower: Lower bounds of the steps, at most 0; broadcast to (n, k).
        upper: Upper bounds of the steps, at least 0; broadcast to (n, k).

    Returns:
        The steps, shape (n, k), and their gains, shape (n,). A problem with a non-finite coefficient gets a zero step,
        as does a coordinate without curvature. If the active set cycles, the step is feasible but not optimal.
    """
    diagonals = np.einsum("nii->ni", precisions)
    is_finite = np.isfinite(gradients).all(axis=1) & np.isfinite(precisions).all(axis=(1, 2))
    is_usable = is_finite[:, None] & (diagonals > 0)
    scales = np.sqrt(np.where(is_usable, diagonals, 1))
    identity = np.eye(gradients.shape[1])
    slopes = np.where(is_usable, gradients / scales, 0)
    matrices = precisions / scales[:, :, None] / scales[:, None, :] + RELATIVE_RIDGE * identity
    matrices = np.where(is_usable[:, :, None] & is_usable[:, None, :], matrices, identity)
    lower, upper = lower * scales, upper * scales

    sides = np.zeros(slopes.shape)
    for _ in range(MAX_ACTIVE_SET_UPDATES):
        systems = np.where(sides[:, :, None] == 0, matrices, identity)
        right_sides = np.where(sides == 0, slopes, np.where(sides > 0, upper, lower))
        steps = _solve_systems(systems, right_sides)
        multipliers = slopes - np.matvec(matrices, steps)
        violations = 1.0 * (steps > upper) - (steps < lower)
        new_sides = np.where(sides == 0, violations, sides * (sides * multipliers > 0))
        if np.array_equal(new_sides, sides):
            break
        sides = new_sides
    steps = np.clip(steps, lower, upper)
    return steps / scales, np.vecdot(steps, slopes - np.matvec(matrices, steps) / 2)


def _solve_systems(matrices: Array, right_sides: Array) -> Array:
    """Solve each system; rounding in finite differences can make one exactly singular."""
    try:
        return np.linalg.solve(matrices, right_sides[:, :, None])[:, :, 0]
    except np.linalg.LinAlgError:
        return np.matvec(np.linalg.pinv(matrices), right_sides)
